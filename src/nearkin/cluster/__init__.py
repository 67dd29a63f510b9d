"""Clusters of a mixed table: their distance, their number, and what sets each apart."""
