"""How much a file may hold. Each limit is far above real use and is checked before the work."""

from pathlib import Path

from nearkin.runtime.messages import FileError

MAX_COLUMNS = 10_000
MAX_CELL_CHARACTERS = 1_000_000
MAX_ROW_CHARACTERS = 16_000_000
MAX_SHEET_CELLS = 50_000_000
MAX_WORKBOOK_BYTES = 2 << 30
ENCODING_BYTES = 16 << 20  # how much of a text file decides its encoding

# What the xlsx format itself can hold.
SHEET_ROWS = 1_048_576
SHEET_COLUMNS = 16_384
SHEET_CELL_CHARACTERS = 32_767

# Real tables pack 3 to 30 times. Small files may pack as well as they like.
MAX_PACKING_RATIO = 100
ALWAYS_UNPACKED_BYTES = 128 << 20


def check_columns(count: int, where: str) -> None:
    """Refuse a table that is too wide."""
    if count > MAX_COLUMNS:
        raise FileError(
            f"{where}: {count:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Save the table with fewer columns."
        )


def check_sheet(where: str, cells: int, line: int) -> None:
    """Refuse a sheet that is too large to be read whole."""
    if cells > MAX_SHEET_CELLS or line > SHEET_ROWS:
        raise FileError(
            f"{where}: the sheet is past the limit of {MAX_SHEET_CELLS:,} cells or "
            f"{SHEET_ROWS:,} rows. Give the table as CSV or Parquet."
        )


def long_cell_error(where: str) -> FileError:
    """Return the refusal of a cell that is too long."""
    return FileError(
        f"{where}: a cell is longer than the limit of {MAX_CELL_CHARACTERS:,} characters. "
        "Shorten it, or close its quotation mark if one is open."
    )


def unpacked_limit(path: Path) -> int:
    """Return how many bytes a packed file may grow to."""
    return max(ALWAYS_UNPACKED_BYTES, MAX_PACKING_RATIO * path.stat().st_size)


def check_unpacked(path: Path, size: int, ceiling: int | None = None) -> None:
    """Refuse a packed file that grows to `size` bytes, if that is out of all proportion."""
    limit = unpacked_limit(path)
    if ceiling is not None:
        limit = min(limit, ceiling)
    if size > limit:
        raise FileError(
            f"{path}: unpacks to more than {limit >> 20:,} MiB, the limit for a packed file of "
            "this size. If it is a real table, give it as plain CSV or Parquet."
        )
