"""Telling a file's format from its first bytes, and reading its cells."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from nearkin.files import limits
from nearkin.files.delimited import read_delimited
from nearkin.files.layout import tidy_rows
from nearkin.files.options import ReadOptions
from nearkin.files.source import Block, Source, block_rows
from nearkin.runtime.messages import FileError, quoted

_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old (.xls) or password-protected workbook",
    b"%PDF-": "a PDF document",
    b"SQLite format": "a SQLite database",
    b"ARROW1": "an Arrow file",
    b"\x28\xb5\x2f\xfd": "packed with zstd",
    b"\xfd7zXZ": "packed with xz",
    b"BZh91AY": "packed with bzip2",
}


def identify(path: Path) -> Source:
    """Return the description of a file, which reading it completes."""
    if not path.is_file():
        problem = "is not a plain file" if path.exists() else "does not exist"
        raise FileError(f"{path} {problem}. Give the path of a CSV, TSV, xlsx or Parquet file.")
    with path.open("rb") as stream:
        start = stream.read(16)
    for signature, what in _OTHER_FORMATS.items():
        if start.startswith(signature):
            raise FileError(f"{path} is {what}. Save the table as CSV, xlsx or Parquet.")
    if start.startswith(b"PK\x03\x04"):
        return Source(path, "xlsx")
    is_parquet = start.startswith(b"PAR1\x15") or path.suffix.lower() == ".parquet"
    return Source(path, "parquet" if is_parquet else "text")


def read_cells(source: Source, options: ReadOptions) -> Iterator[Block]:
    """Yield the file's rows in blocks, none of them empty, and at least one."""
    if source.format == "xlsx":
        from nearkin.files.excel import read_sheet  # openpyxl is slow to import.

        blocks = read_sheet(source, options)
    elif source.format == "parquet":
        blocks = _read_parquet(source)
    else:
        blocks = tidy_rows(read_delimited(source, options), source, options)
    rows = 0
    for block in blocks:
        _check_cell_lengths(block, source)
        step = block_rows(block.cells.width)
        for start in range(0, block.cells.height, step):
            yield block.part(start, step)
        rows += block.cells.height
    if not rows:
        raise FileError(f"{source.path} has column names but no rows. Export it again with data.")


def _read_parquet(source: Source) -> Iterator[Block]:
    try:
        scan = pl.scan_parquet(source.path.absolute(), glob=False, hive_partitioning=False)
        source.header = scan.collect_schema().names()
        limits.check_columns(len(source.header), str(source.path))
        row = 1
        for cells in scan.collect_batches(chunk_size=block_rows(len(source.header))):
            cells.columns = source.names
            yield Block(cells, pl.int_range(row, row + cells.height, eager=True))
            row += cells.height
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise FileError(
            f"{source.path} is damaged or is not a Parquet file ({quoted(error, 80)}). "
            "Get a new copy."
        ) from error


def _check_cell_lengths(block: Block, source: Source) -> None:
    limit = limits.MAX_CELL_CHARACTERS
    # Bytes are known without reading the text, and are never fewer than characters.
    sizes = block.cells.select(pl.col(pl.String).str.len_bytes().max().fill_null(0))
    for name in (size.name for size in sizes if size.item() > limit):
        rows = (block.cells[name].str.len_chars() > limit).arg_true()
        if len(rows):
            raise limits.long_cell(source.at(block.lines[rows[0]], name))
