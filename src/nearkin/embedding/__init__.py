"""Rows as vectors that keep their distances, and clusters of those vectors."""
