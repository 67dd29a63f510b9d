"""Rows as vectors that keep their distances, and maps of them."""
