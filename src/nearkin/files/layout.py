"""Finding the header of a text file or a sheet, by what its columns are like below."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from nearkin.files.limits import check_columns
from nearkin.files.options import Layout
from nearkin.files.source import Block, Source
from nearkin.runtime.messages import FileError, Setting, listed, quoted
from nearkin.table.text import SPACES, is_missing_word

SAMPLE_ROWS = 200
# Where files were joined, a byte-order mark may stand before a repeated name and its quotes.
AROUND_NAMES = SPACES + '"'
MAX_TITLE_ROWS = 30
_FIGURE = re.compile(r"[-+($€£ ]*\d[-+\d.,:/' eET]*[%)$€£]?")
_MARKS_OF_PROSE = set(":?*#=()[]{}©†‡")


class FileRow(NamedTuple):
    """The cells of one row, and the line on which it starts."""

    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        """The cells that hold more than spaces."""
        return [text for text in map(str.strip, self.cells) if text]

    @property
    def filled_length(self) -> int:
        """How many cells there are up to the last filled one."""
        return max((end for end, cell in enumerate(self.cells, 1) if cell.strip()), default=0)


def file_rows(block: Block) -> list[FileRow]:
    """Return the rows of a short block of text, to be looked at one by one."""
    cells = block.cells.fill_null("").rows()
    return [FileRow(line, list(row)) for line, row in zip(block.lines, cells, strict=True)]


def usual_length(rows: Sequence[FileRow]) -> int:
    """Return the commonest number of cells, not counting rows of one cell such as titles."""
    lengths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return max(lengths, key=lambda length: (lengths[length], length), default=1)


def find_header(
    sample: Sequence[FileRow], source: Source, layout: Layout, first_line: int = 0
) -> FileRow:
    """Return the row of column names; a table without one gets empty names on line 0.

    The lines before `first_line` are known to be prose.
    """
    rows = [row for row in sample if row.line not in layout.skip_lines and row.filled]
    if not rows:
        raise FileError(f"{source.path} is empty. It needs a row of column names and rows of data.")
    if layout.header_line == 0:
        return FileRow(0, [""] * usual_length(rows))
    if layout.header_line is None:
        return _infer_header(rows, source, layout, first_line)
    for row in rows:
        if row.line == layout.header_line:
            return row
    raise FileError(
        f"{source.at(layout.header_line)}: there are no column names here. Check ",
        Setting("header_line"),
        ".",
    )


def _infer_header(
    rows: Sequence[FileRow], source: Source, layout: Layout, first_line: int
) -> FileRow:
    n_prose = len([row for row in rows[:-1] if row.line < first_line])
    position = n_prose + _likeliest_header(rows[n_prose:])
    header = rows[position]
    check_columns(header.filled_length, source.at(header.line))
    if _is_data(header, rows[position + 1 :]):
        raise FileError(
            f"{source.at(header.line)}: {listed(header.filled, 3)} look like data, not column "
            "names. Use ",
            layout.setting("header_line", 0),
            " if the table has no names, or ",
            layout.setting("header_line", header.line),
            " if these are they.",
        )
    if position > 0:
        taken = f"took the column names from line {header.line}, below "
        title = quoted(rows[0].filled[0])
        source.note((f"{taken}{title}; ", Setting("header_line"), " names another line"))
    return header


def _likeliest_header(rows: Sequence[FileRow]) -> int:
    """Pass over titles, export details and group names, which all fill fewer cells."""
    usual = usual_length(rows)
    n_filled = [len(row.filled) for row in rows]
    width = max(n for n, row in zip(n_filled, rows, strict=True) if len(row.cells) <= usual)
    for position in range(1, min(len(rows), MAX_TITLE_ROWS)):
        row = rows[position]
        is_fullest_yet = n_filled[position] > max(width // 2, *n_filled[:position])
        if not is_fullest_yet or len(row.cells) > usual:
            continue
        has_values = any(is_figure(cell) or is_missing_word(cell) for cell in row.filled)
        if not has_values and heads_figures(row, rows[position + 1 :]):
            return position
    # The second test admits the unnamed index column that pandas writes beside one named column.
    return next(
        position
        for position, row in enumerate(rows)
        if 2 * n_filled[position] > width or row.filled_length == width == 2
    )


def is_figure(cell: str) -> bool:
    """Whether the cell looks like a number, an amount, a date or a time."""
    return _FIGURE.fullmatch(cell.strip()) is not None


class ColumnPattern:
    """What the cells of one column are like, judged from some of its rows.

    Attributes
    ----------
    values : dict of str to int
        How often each cell occurs, of those that are not missing.
    size : int
        The number of those cells.
    has_figures : bool
        Whether most of them are figures.
    has_repeats : bool
        Whether any occurs twice.
    """

    def __init__(self, rows: Sequence[FileRow], position: int) -> None:
        cells = Counter([row.cells[position].strip() for row in rows if position < len(row.cells)])
        self.values = {cell: n for cell, n in cells.items() if cell and not is_missing_word(cell)}
        self.size = sum(self.values.values())
        n_figures = sum(n for cell, n in self.values.items() if is_figure(cell))
        self.has_figures = 2 * n_figures > self.size
        self.has_repeats = len(self.values) < self.size

    def fits(self, cell: str) -> bool:
        """Whether the cell is plainly one of the column's values."""
        return cell in self.values or (self.has_figures and is_figure(cell))

    def stands_out(self, cell: str) -> bool:
        """Whether the cell is plainly something else, in a way that holds in any language."""
        if self.size < 2 or self.fits(cell) or is_missing_word(cell):
            return False
        has_few_levels = 10 * len(self.values) <= self.size
        if self.has_figures or has_few_levels or self.new_marks(cell):
            return True
        # A sentence among labels is longer than each, both in characters and in words.
        n_words = len(cell.split())
        return all(len(cell) > len(value) and n_words > len(value.split()) for value in self.values)

    def new_marks(self, cell: str) -> set[str]:
        """Return the marks of prose that the cell has, and no other cell does."""
        own = unicodedata.normalize("NFKC", cell)
        others = unicodedata.normalize("NFKC", "".join(self.values))
        return _MARKS_OF_PROSE.intersection(own).difference(others)


def column_patterns(row: FileRow, others: Sequence[FileRow]) -> Iterator[tuple[str, ColumnPattern]]:
    """Yield each filled cell of the row, and what its column is like in the other rows."""
    for position, cell in enumerate(row.cells):
        if cell.strip():
            yield cell.strip(), ColumnPattern(others, position)


def heads_figures(row: FileRow, below: Sequence[FileRow]) -> bool:
    """Whether some word of the row stands above a column of numbers or dates."""
    return any(
        column.has_figures and not is_figure(cell) for cell, column in column_patterns(row, below)
    )


def could_be_names(row: FileRow) -> bool:
    """Whether the row has no missing value, and no figures but such as years in their order."""
    figures = [cell for cell in row.filled if is_figure(cell)]
    has_values = bool(figures) and not _are_numbered_names(figures)
    return not (has_values or any(map(is_missing_word, row.filled)))


def _is_data(row: FileRow, below: Sequence[FileRow]) -> bool:
    """Whether the row that should hold the names is plainly a row of values."""
    if heads_figures(row, below):
        return False
    figures = [cell for cell in row.filled if is_figure(cell)]
    if figures:
        return not _are_numbered_names(figures)
    return _recurs_as_values(row, below)


def _are_numbered_names(figures: Sequence[str]) -> bool:
    """Years in ascending order, or 0, 1, 2, ... across the top, are names."""
    if not all(cell.isdecimal() and len(cell) < 6 for cell in figures):
        return False
    numbers = [int(cell) for cell in figures]
    steps = {after - before for before, after in pairwise(numbers)}
    are_years = all(1800 < number < 2200 for number in numbers) and min(steps, default=0) > 0
    are_positions = steps == {1} and numbers[0] == 0
    return are_years or are_positions


def _recurs_as_values(row: FileRow, below: Sequence[FileRow]) -> bool:
    """Whether most of the row's words come again in their columns, as names would not."""
    # A header may be repeated on each page. Where many rows are equal, that explains nothing.
    others = [other for other in below if _bare_cells(other) != _bare_cells(row)]
    n_distinct = len({tuple(other.cells) for other in others})
    if 2 * n_distinct > len(others) and len(row.filled) > 1:
        below = others
    # A column of ticks may hold its own name and nothing else, so it is no evidence.
    recurs = [
        column.fits(cell)
        for cell, column in column_patterns(row, below)
        if len(column.values) > 1 and (column.has_repeats or column.fits(cell))
    ]
    return 2 * recurs.count(True) > len(recurs)


def _bare_cells(row: FileRow) -> list[str]:
    return [cell.strip(AROUND_NAMES) for cell in row.filled]
