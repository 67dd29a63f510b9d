"""Telling a file's format from its first bytes, and reading its cells."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import polars as pl

from nearkin.files import limits
from nearkin.files.data_rows import data_rows
from nearkin.files.delimited import read_delimited
from nearkin.files.json_lines import read_json_lines
from nearkin.files.options import ReadOptions
from nearkin.files.parquet import read_parquet
from nearkin.files.source import Block, Source, block_rows
from nearkin.files.text_stream import open_bytes
from nearkin.runtime.arrays import blocks
from nearkin.runtime.messages import FileError

_SAVE = "Save the table as CSV, xlsx or Parquet"
_UNPACK = "Unpack it first"
_CONVERT = "Save the table as CSV or Parquet, in Python with pandas.{}(path).to_parquet(out)".format
# How other formats begin (their magic numbers), what they are called, and the way out.
_OTHER_FORMATS = [
    (rb"\xd0\xcf\x11\xe0", "an old (.xls) or password-protected workbook", _SAVE),
    (rb"PK\x03\x04.{26}mimetypeapplication/vnd\.oasis", "an OpenDocument file", _SAVE),
    (rb"%PDF-", "a PDF document", _SAVE),
    (rb"SQLite format 3\0", "a SQLite database", _SAVE),
    (rb".{8}DUCK.\0", "a DuckDB database", _SAVE),
    (rb"\0\x01\0\0Standard (Jet|ACE) DB", "an Access database", _SAVE),
    (rb"ARROW1\0|FEA1\0", "an Arrow or Feather file", _CONVERT("read_feather")),
    (rb"ORC[\0-\x08\x11-\x1f]|ORC\n[\0-\x08]", "an ORC file", _CONVERT("read_orc")),
    (rb"Obj\x01", "an Avro file", _SAVE),
    (rb"<stata_dta>|[f-s][\x01\x02]\x01.", "a Stata file", _CONVERT("read_stata")),
    (rb"\$FL[23]@", "an SPSS file", _CONVERT("read_spss")),
    (rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}", "a SAS file", _CONVERT("read_sas")),
    (rb"(RD[XA][23]\n)?X\n\0\0\0", "an R data file", "Save the table with write.csv in R"),
    (rb"MATLAB \d\.\d MAT-file", "a MATLAB file", _SAVE),
    (rb"\x89HDF\r\n", "an HDF5 file", _SAVE),
    (rb"\x93NUMPY", "a NumPy array", _SAVE),
    (rb"\x80[\x02-\x05]", "a Python pickle, which could run code when it is opened", _SAVE),
    (rb"\x28\xb5\x2f\xfd", "packed with zstd", _UNPACK),
    (rb"\xfd7zXZ", "packed with xz", _UNPACK),
    (rb"BZh[1-9]1AY", "packed with bzip2", _UNPACK),
    (rb"7z\xbc\xaf|Rar!\x1a|.{257}ustar[\0 ]", "an archive", _UNPACK),
]
_OTHER_TEXT_FORMATS = [
    (rb"(?i)(%[^\n]*+\s++)*+@relation\s", "an ARFF file", "Save it as CSV, as Weka can"),
    (rb"(?i)<(\?xml|!doctype|html|table)[\s>]", "XML or HTML", _SAVE),
    (rb'\[\s*([{[\n]|"[^"\n]*"\s*,)', "a JSON array", _CONVERT("read_json")),
]


def require_file(path: Path, remedy: str) -> None:
    if not path.is_file():
        problem = "is not a plain file" if path.exists() else "does not exist"
        raise FileError(f"{path} {problem}. {remedy}")


def identify(path: Path) -> Source:
    """Return the description of a file, which reading it completes."""
    require_file(path, "Give the path of a CSV, TSV, JSON Lines, xlsx or Parquet file.")
    with open_bytes(path) as stream:
        start = stream.read(1 << 16)
    # Without byte-order marks and zero bytes, ASCII looks the same in UTF-8 and in UTF-16.
    text = start.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff \t\r\n")
    _check_not_among(_OTHER_FORMATS, start, path)
    _check_not_among(_OTHER_TEXT_FORMATS, text, path)
    if start.startswith(b"PK\x03\x04"):
        return Source(path, "xlsx")
    if start.startswith(b"PAR1\x15") or path.suffix.lower() == ".parquet":
        return Source(path, "parquet")
    if re.match(rb'\{\s*["}]', text):
        return Source(path, "jsonl")
    return Source(path, "text")


def _check_not_among(formats: list[tuple[bytes, str, str]], start: bytes, path: Path) -> None:
    for signature, what, way_out in formats:
        if re.match(signature, start, re.DOTALL):
            raise FileError(f"{path} is {what}. {way_out}.")


def read_cells(source: Source, options: ReadOptions) -> Iterator[Block]:
    """Yield the file's rows in blocks, none of them empty, and at least one."""
    has_rows = False
    for block in _read_format(source, options):
        if not block.cells.height:
            continue
        has_rows = True
        _check_cell_lengths(block, source)
        for rows in blocks(block.cells.height, block_rows(block.cells.width)):
            yield block.part(rows.start, rows.stop - rows.start)
    if not has_rows:
        raise FileError(f"{source.path} has column names but no rows. Export it again with data.")


def _read_format(source: Source, options: ReadOptions) -> Iterator[Block]:
    if source.format == "xlsx":
        from nearkin.files.excel import read_sheet  # openpyxl is slow to import.

        return read_sheet(source, options)
    if source.format == "parquet":
        return read_parquet(source)
    if source.format == "jsonl":
        return read_json_lines(source, options)
    return data_rows(partial(read_delimited, options=options), source, options)


def _check_cell_lengths(block: Block, source: Source) -> None:
    limit = limits.MAX_CELL_CHARACTERS
    # Bytes are known without reading the text, and are never fewer than characters.
    longest = block.cells.select(pl.col(pl.String).str.len_bytes().max().fill_null(0))
    for n_bytes in longest:
        if n_bytes.item() <= limit:
            continue
        rows = (block.cells[n_bytes.name].str.len_chars() > limit).arg_true()
        if len(rows):
            raise limits.long_cell_error(source.at(block.lines[rows[0]], n_bytes.name))
