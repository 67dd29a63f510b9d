"""Reading one sheet of an xlsx workbook."""

import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import islice, zip_longest

import polars as pl

from nearkin.files import limits
from nearkin.files.cells import native_column
from nearkin.files.data_rows import data_rows
from nearkin.files.layout import SAMPLE_ROWS, FileRow, find_header
from nearkin.files.options import Layout, ReadOptions
from nearkin.files.source import Block, Source
from nearkin.files.workbook import Merge, Sheet, Workbook
from nearkin.runtime.messages import FileError, Setting, listed, quoted


def read_sheet(source: Source, options: ReadOptions) -> Iterator[Block]:
    """Yield the sheet's rows as one block, since a column's type depends on all its cells."""
    rows, styles, merges = _load_sheet(source, options.layout)
    width = max((len(row.cells) for row in rows), default=0)
    n_sampled = SAMPLE_ROWS + (options.layout.header_line or 0)
    sample = [
        FileRow(line, cells + [""] * (width - len(cells))) for line, cells in rows[:n_sampled]
    ]
    header = find_header(sample, source, options.layout)
    start = len([row for row in sample if row.line <= header.line])
    rows = rows[start:]
    styles = styles[start:]
    n_merged = _fill_merged(rows, styles, merges)
    source.note("gave each row the value of its merged cell", n_merged, "cell")

    whole = _as_block(header, rows, styles, source)
    for block in data_rows(lambda _: [whole], source, options):
        assert block.styles is not None
        native = map(native_column, block.cells.get_columns(), block.styles.get_columns())
        yield Block(pl.DataFrame(list(native)), block.lines, block.styles)


def _as_block(
    header: FileRow, rows: list[FileRow], styles: list[list[str | None]], source: Source
) -> Block:
    """Return the columns that have a name or a cell, and fill in the header of `source`."""
    # With the header as their first row, all columns appear, however short the other rows are.
    text_columns = zip_longest(header.cells, *(row.cells for row in rows), fillvalue="")
    style_columns = zip_longest(header.cells, *styles)
    source.header = []
    kept_texts = []
    kept_styles = []
    for named_texts, named_styles in zip(text_columns, style_columns, strict=True):
        name = named_texts[0]
        texts = [cell or None for cell in islice(named_texts, 1, None)]
        if name.strip() or any(texts):
            source.header.append(name)
            kept_texts.append(texts)
            kept_styles.append(named_styles[1:])
    schema = dict.fromkeys(source.names, pl.String)
    return Block(
        pl.DataFrame(kept_texts, schema, orient="col"),
        pl.Series([row.line for row in rows], dtype=pl.Int64),
        pl.DataFrame(kept_styles, schema, orient="col"),
    )


def _load_sheet(
    source: Source, layout: Layout
) -> tuple[list[FileRow], list[list[str | None]], list[Merge]]:
    """Return the chosen sheet's rows, the styles of their cells, and its merged cells."""
    rows: list[FileRow] = []
    styles: list[list[str | None]] = []
    width = 0
    try:
        with zipfile.ZipFile(source.path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            limits.check_unpacked(source.path, size, limits.MAX_WORKBOOK_BYTES)
            book = Workbook(archive, source)
            sheet = _choose_sheet(book.sheets, source, layout)
            source.sheet = sheet.title
            for row, row_styles in book.rows(sheet):
                rows.append(row)
                styles.append(row_styles)
                width = max(width, len(row.cells))
                place = source.at(row.line)
                limits.check_columns(width, place)
                limits.check_sheet(place, len(rows) * width, row.line)
        return rows, styles, sorted(book.merges)
    except (FileError, MemoryError):
        raise
    except Exception as error:  # A damaged workbook fails in any of zipfile, zlib or the XML.
        raise FileError(
            f"{source.path} is damaged or is not an xlsx workbook ({quoted(error, 80)}). "
            "Save it again as xlsx or CSV."
        ) from error


def _choose_sheet(sheets: list[Sheet], source: Source, layout: Layout) -> Sheet:
    by_name = {str(number): sheet for number, sheet in enumerate(sheets, start=1)}
    by_name |= {sheet.title.strip().casefold(): sheet for sheet in sheets}
    wanted = (layout.sheet or layout.usual_sheet or "").strip().casefold()
    if wanted in by_name:
        return by_name[wanted]
    if layout.sheet is not None:
        raise FileError(
            f"{source.path} has no sheet {quoted(layout.sheet)}. Give ",
            Setting("sheet"),
            f" one of {listed((sheet.title for sheet in sheets), 12)}.",
        )
    visible = [sheet for sheet in sheets if sheet.is_visible]
    first, *others = visible or sheets
    if others:
        chosen = f"sheet {quoted(first.title)}, not {listed(other.title for other in others)}"
        remedy = layout.setting("sheet", others[0].title)
        source.sheet_advice = f"{chosen}; to read another, give the sheet as {remedy.value!r}"
        source.note((f"read the {chosen}; ", remedy, " chooses another"))
    return first


def _fill_merged(rows: list[FileRow], styles: list[list[str | None]], merges: list[Merge]) -> int:
    """Give each row the value of a cell that is merged down into it. Return how many got one."""
    lines = [row.line for row in rows]
    n_filled = 0
    previous_end = (-1, 0)  # The merges are sorted, so this finds those that overlap.
    for column, first, last in merges:
        top = bisect_left(lines, first)
        starts_in_a_row = top < len(lines) and lines[top] == first
        if (column, first) <= previous_end or not starts_in_a_row:
            continue
        previous_end = (column, last)
        if column >= len(rows[top].cells):
            continue
        for below in range(top + 1, bisect_right(lines, last)):
            cells = rows[below].cells
            n_lacking = column + 1 - len(cells)
            cells += [""] * n_lacking
            styles[below] += [None] * n_lacking
            cells[column] = rows[top].cells[column]
            styles[below][column] = styles[top][column]
            n_filled += 1
    return n_filled
