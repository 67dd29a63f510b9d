"""Finding the header of a text file or a sheet, by what its columns are like below."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from nearkin.files.limits import check_columns
from nearkin.files.options import Layout
from nearkin.files.source import Source
from nearkin.runtime.messages import FileError, Setting, listed, quoted
from nearkin.table.text import SPACES, is_missing_word

SAMPLE_ROWS = 200
# Where files were joined, a byte-order mark may stand before a repeated name and its quotes.
AROUND_NAMES = SPACES + '"'
_MAX_TITLE_ROWS = 30
_FIGURE = re.compile(r"[-+($€£ ]*\d[-+\d.,:/' eET]*[%)$€£]?")
_MARKS_OF_PROSE = set(":?*#=()[]{}©†‡")


class FileRow(NamedTuple):
    """The cells of one row, and the line on which it starts."""

    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        """The cells that hold more than spaces."""
        return [text for cell in self.cells if (text := cell.strip())]

    @property
    def reach(self) -> int:
        """How many cells there are up to the last filled one."""
        return max((end for end, cell in enumerate(self.cells, 1) if cell.strip()), default=0)


def usual_length(rows: Sequence[FileRow]) -> int:
    """Return the commonest number of cells, not counting rows of one cell such as titles."""
    lengths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return max(lengths, key=lambda length: (lengths[length], length), default=1)


def find_header(sample: Sequence[FileRow], source: Source, layout: Layout) -> FileRow:
    """Return the row of column names; a table without one gets empty names on line 0."""
    rows = [row for row in sample if row.line not in layout.skip_lines and row.filled]
    if not rows:
        raise FileError(f"{source.path} is empty. It needs a row of column names and rows of data.")
    if layout.header_line == 0:
        return FileRow(0, [""] * usual_length(rows))
    if layout.header_line is not None:
        header = next((row for row in rows if row.line == layout.header_line), None)
        if header is None:
            raise FileError(
                f"{source.at(layout.header_line)}: there are no column names here. Check ",
                Setting("header_line"),
                ".",
            )
    else:
        position = _likeliest(rows)
        header = rows[position]
        check_columns(header.reach, source.at(header.line))
        if _is_data(header, rows[position + 1 :]):
            raise FileError(
                f"{source.at(header.line)}: {listed(header.filled, 3)} look like data, not column "
                "names. Use ",
                layout.setting("header_line", 0),
                " if the table has no names, or ",
                layout.setting("header_line", header.line),
                " if these are they.",
            )
        if position:
            taken = f"took the column names from line {header.line}, below "
            title = quoted(rows[0].filled[0])
            source.note((f"{taken}{title}; ", Setting("header_line"), " names another line"))
    return header


def _likeliest(rows: Sequence[FileRow]) -> int:
    """Pass over titles, export details and group names, which all fill fewer cells."""
    usual = usual_length(rows)
    counts = [len(row.filled) for row in rows]
    width = max(n for n, row in zip(counts, rows, strict=True) if len(row.cells) <= usual)
    for position in range(1, min(len(rows), _MAX_TITLE_ROWS)):
        row = rows[position]
        if (
            counts[position] > max(width // 2, *counts[:position])
            and len(row.cells) <= usual
            and not any(is_figure(cell) or is_missing_word(cell) for cell in row.filled)
            and heads_figures(row, rows[position + 1 :])
        ):
            return position
    # The second test admits the unnamed index column that pandas writes beside one named column.
    return next(
        position
        for position, row in enumerate(rows)
        if 2 * counts[position] > width or row.reach == width == 2
    )


def is_figure(cell: str) -> bool:
    return _FIGURE.fullmatch(cell.strip()) is not None


class ColumnPattern:
    """What the cells of one column are like, judged from some of its rows."""

    def __init__(self, rows: Sequence[FileRow], position: int) -> None:
        cells = Counter([row.cells[position].strip() for row in rows if position < len(row.cells)])
        self.values = {cell: n for cell, n in cells.items() if cell and not is_missing_word(cell)}
        self.size = sum(self.values.values())
        self.has_figures = 2 * sum(n for c, n in self.values.items() if is_figure(c)) > self.size
        self.has_repeats = len(self.values) < self.size

    def fits(self, cell: str) -> bool:
        """Whether the cell is plainly one of the column's values."""
        return cell in self.values or (self.has_figures and is_figure(cell))

    def stands_out(self, cell: str) -> bool:
        """Whether the cell is plainly something else, in a way that holds in any language."""
        if self.size < 2 or self.fits(cell) or is_missing_word(cell):
            return False
        return (
            self.has_figures
            or 10 * len(self.values) <= self.size
            or bool(self.new_marks(cell))
            or all(len(cell) > len(v) and len(cell.split()) > len(v.split()) for v in self.values)
        )

    def new_marks(self, cell: str) -> set[str]:
        """Return the marks of prose that the cell has, and no other."""
        own, others = (unicodedata.normalize("NFKC", text) for text in (cell, "".join(self.values)))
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


def _bare(row: FileRow) -> list[str]:
    return [cell.strip(AROUND_NAMES) for cell in row.filled]


def _is_data(row: FileRow, below: Sequence[FileRow]) -> bool:
    if heads_figures(row, below):
        return False
    figures = [cell for cell in row.filled if is_figure(cell)]
    if not figures:
        # A header may be repeated on each page. Where many rows are equal, that explains nothing.
        others = [other for other in below if _bare(other) != _bare(row)]
        if 2 * len({tuple(other.cells) for other in others}) > len(others) and len(row.filled) > 1:
            below = others
        # Names do not come again as values, except in a column of ticks, which holds no other.
        again = [
            column.fits(cell)
            for cell, column in column_patterns(row, below)
            if len(column.values) > 1 and (column.has_repeats or column.fits(cell))
        ]
        return 2 * sum(again) > len(again)
    # Years, or 0, 1, 2, ... across the top are names.
    numbers = [int(cell) for cell in figures if cell.isdecimal() and len(cell) < 6]
    steps = {after - before for before, after in pairwise(numbers)}
    years = all(1800 < number < 2200 for number in numbers) and min(steps, default=0) > 0
    return not (len(numbers) == len(figures) and (years or (steps == {1} and numbers[0] == 0)))
