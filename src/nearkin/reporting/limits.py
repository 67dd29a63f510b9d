"""A report's limits. Nothing is imported, so that the command line can state them at once."""

DEFAULT_MAX_ROWS = 10_000
MOST_NEIGHBORS = 20
MOST_CLUSTERS = 50
MOST_COLUMNS = 2000
SUFFIXES = (".html", ".htm")
