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
    rows, styles, merges = load_state(source, options.layout)
    width = max((len(row.cells) for row in rows), default=0)
    wanted = SAMPLE_ROWS + (options.layout.header_line or 0)
    sample = [FileRow(line, cells + [""] * (width - len(cells))) for line, cells in rows[:wanted]]
    header = find_header(sample, source, options.layout)
    start = sum(row.line <= header.line for row in sample)
    rows, styles = rows[start:], styles[start:]
    source.note(
        "gave each row the value of its merged cell", _fill_merged(rows, styles, merges), "cell"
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
    for block in data_rows(lambda _: [whole], source, options):
        assert block.styles is not None
        native = map(native_column, block.cells.get_columns(), block.styles.get_columns())
        yield Block(pl.DataFrame(list(native)), block.lines, block.styles)


def load_state(
    source: Source, layout: Layout
) -> tuple[list[FileRow], list[list[str | None]], list[Merge]]:
    rows: list[FileRow] = []
    styles: list[list[str | None]] = []
    width = 0
    try:
        with zipfile.ZipFile(source.path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            limits.check_unpacked(source.path, size, limits.MAX_WORKBOOK_BYTES)
            book = Workbook(archive, source)
            for row, looks in book.rows(_choose_sheet(book.sheets, source, layout)):
                rows.append(row)
                styles.append(looks)
                width, place = max(width, len(looks)), source.at(row.line)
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
    sheet = by_name.get((layout.sheet or layout.usual_sheet or "").strip().casefold())
    if sheet is None and layout.sheet is not None:
        raise FileError(
            f"{source.path} has no sheet {quoted(layout.sheet)}. Give ",
            Setting("sheet"),
            f" one of {listed((sheet.title for sheet in sheets), 12)}.",
        )
    if sheet is None:
        sheet, *others = [sheet for sheet in sheets if sheet.is_visible] or sheets
        if others:
            chosen = f"sheet {quoted(sheet.title)}, not {listed(o.title for o in others)}"
            other = layout.setting("sheet", others[0].title)
            source.sheet_advice = f"{chosen}; to read another, give the sheet as {other.value!r}"
            source.note((f"read the {chosen}; ", other, " chooses another"))
    source.sheet = sheet.title
    return sheet


def _fill_merged(rows: list[FileRow], styles: list[list[str | None]], merges: list[Merge]) -> int:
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
