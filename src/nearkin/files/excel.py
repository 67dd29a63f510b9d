"""Reading one sheet of an xlsx workbook."""

import re
import sys
import warnings
import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import closing
from itertools import islice, zip_longest
from typing import IO, Any

import openpyxl
import polars as pl
from openpyxl.utils import column_index_from_string
from openpyxl.utils.escape import unescape

from nearkin.files import limits
from nearkin.files.layout import SAMPLE_ROWS, Row, find_header, tidy_rows
from nearkin.files.options import Layout, ReadOptions
from nearkin.files.sheet_cells import describe, native_column
from nearkin.files.source import Block, Source
from nearkin.runtime.messages import FileError, listed, quoted

_UNCALCULATED = re.compile(
    rb'<c r="([A-Z]+[0-9]+)"(?![^>]*t="str")[^>]*><f[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>'
)
_MERGED = re.compile(rb'<mergeCell ref="([A-Z]{1,3})([0-9]{1,7}):[A-Z]{1,3}([0-9]{1,7})"')

Merge = tuple[int, int, int]  # a column's position, and the first and the last line


def read_sheet(source: Source, options: ReadOptions) -> Iterator[Block]:
    """Yield the sheet's rows as one block, since a column's type depends on all its cells."""
    rows, styles, merges = _load(source, options.layout)
    width = max((len(row.cells) for row in rows), default=0)
    wanted = SAMPLE_ROWS + (options.layout.header_line or 0)
    sample = [Row(line, cells + [""] * (width - len(cells))) for line, cells in rows[:wanted]]
    header = find_header(sample, source, options.layout)
    start = sum(row.line <= header.line for row in sample)
    rows, styles = rows[start:], styles[start:]
    source.note(
        "gave each row the value of its merged cell", fill_merged(rows, styles, merges), "cell"
    )

    # The first row, of blanks, gives every column its place however short the others are.
    texts = zip_longest([""] * width, *(row.cells for row in rows), fillvalue="")
    looks = zip_longest([None] * width, *styles)
    columns = [
        (name, [cell or None for cell in islice(text, 1, None)], look[1:])
        for name, text, look in zip(header.cells, texts, looks, strict=True)
        if name.strip() or any(text)
    ]
    source.header = [name for name, _, _ in columns]
    schema = dict.fromkeys(source.names, pl.String)
    whole = Block(
        pl.DataFrame([text for _, text, _ in columns], schema, orient="col"),
        pl.Series([row.line for row in rows], dtype=pl.Int64),
        pl.DataFrame([look for _, _, look in columns], schema, orient="col"),
    )
    for block in tidy_rows([whole], source, options):
        assert block.styles is not None
        native = map(native_column, block.cells.get_columns(), block.styles.get_columns())
        yield Block(pl.DataFrame(list(native)), block.lines, block.styles)


def _load(source: Source, layout: Layout) -> tuple[list[Row], list[list[str | None]], list[Merge]]:
    try:
        with source.path.open("rb") as stream, warnings.catch_warnings():
            # openpyxl warns of the styles and extensions that it would lose in saving.
            warnings.simplefilter("ignore")
            archive = zipfile.ZipFile(stream)
            size = sum(member.file_size for member in archive.infolist())
            limits.check_unpacked(source.path, size, limits.MAX_WORKBOOK_BYTES)
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
            with closing(book):
                sheet = _choose_sheet(book.worksheets, source, layout)
                with archive.open(sheet._worksheet_path) as markup:
                    merges = scan_markup(markup, source)
                return *_filled_rows(sheet, source), merges
    except (FileError, MemoryError):
        raise
    except Exception as error:  # A damaged workbook fails in any of zipfile, zlib, XML or openpyxl.
        raise FileError(
            f"{source.path} is damaged or is not an xlsx workbook ({quoted(error, 80)}). "
            "Save it again as xlsx or CSV."
        ) from error


def _choose_sheet(sheets: list[Any], source: Source, layout: Layout) -> Any:
    by_name = {str(number): sheet for number, sheet in enumerate(sheets, start=1)}
    by_name |= {sheet.title.strip().casefold(): sheet for sheet in sheets}
    sheet = by_name.get((layout.sheet or layout.usual_sheet or "").strip().casefold())
    if sheet is None and layout.sheet is not None:
        raise FileError(
            f"{source.path} has no sheet {quoted(layout.sheet)}. "
            f"Give --sheet one of {listed((sheet.title for sheet in sheets), 12)}."
        )
    if sheet is None:
        sheet, *others = [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets
        if others:
            source.sheet_advice = (
                f"sheet {quoted(sheet.title)}, not {listed(o.title for o in others)}; "
                f"--sheet {layout.prefix}NAME chooses another"
            )
            source.note(f"read the {source.sheet_advice}")
    source.sheet = sheet.title
    return sheet


def _filled_rows(sheet: Any, source: Source) -> tuple[list[Row], list[list[str | None]]]:
    # Some programs write a wrong size, and openpyxl would cut the sheet to it.
    sheet.reset_dimensions()
    rows: list[Row] = []
    styles: list[list[str | None]] = []
    width = visited = 0
    for line, cells in enumerate(sheet.iter_rows(), start=1):
        texts: list[str] = []
        looks: list[str | None] = []
        for cell in cells:
            value, look = cell.value, None
            if isinstance(value, str):
                value = unescape(value) if "_x" in value else value
            elif value is not None:
                value, look = describe(value, cell.number_format)
                look = sys.intern(look)
            texts.append(value or "")
            looks.append(look)
        while texts and not texts[-1]:
            del texts[-1], looks[-1]
        if texts:
            rows.append(Row(line, texts))
            styles.append(looks)
            width = max(width, len(texts))
            limits.check_columns(width, source.at(line))
        visited += len(cells)
        if max(visited, len(rows) * width) > limits.MAX_SHEET_CELLS or line > limits.SHEET_ROWS:
            raise FileError(
                f"{source.at(line)}: the sheet is past the limit of {limits.MAX_SHEET_CELLS:,} "
                f"cells or {limits.SHEET_ROWS:,} rows. Give the table as CSV or Parquet."
            )
    return rows, styles


def scan_markup(stream: IO[bytes], source: Source) -> list[Merge]:
    """Return the merged cells, and refuse a formula without a result, which would be a blank."""
    text, merges = b"", set()
    while piece := stream.read(1 << 20):
        text = text[-10_000:] + piece
        if b"<f" in text and (match := _UNCALCULATED.search(text)):
            raise FileError(
                f"{source.path}, cell {match[1].decode()}: its formula has never been "
                "calculated. Open the workbook in a spreadsheet program and save it."
            )
        merges.update(_MERGED.findall(text))
    return sorted((column_index_from_string(c.decode()) - 1, int(a), int(b)) for c, a, b in merges)


def fill_merged(rows: list[Row], styles: list[list[str | None]], merges: list[Merge]) -> int:
    """Give each row the value of a cell that is merged down into it. Return how many got one."""
    lines, n_filled, done = [row.line for row in rows], 0, (-1, 0)
    for column, first, last in merges:
        top = bisect_left(lines, first)
        if (column, first) <= done or lines[top : top + 1] != [first]:
            continue
        done = column, last
        if column >= len(rows[top].cells):
            continue
        for at in range(top + 1, bisect_right(lines, last)):
            cells, looks = rows[at].cells, styles[at]
            cells += [""] * (column + 1 - len(cells))
            looks += [None] * (column + 1 - len(looks))
            cells[column], looks[column] = rows[top].cells[column], styles[top][column]
            n_filled += 1
    return n_filled
