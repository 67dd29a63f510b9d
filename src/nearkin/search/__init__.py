"""Exact neighbour search: 16-bit lower bounds choose candidates, and the float64 distance ranks."""
