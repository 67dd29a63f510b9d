"""Frames to typed, encoded columns: the only package of the library that knows frame libraries."""
