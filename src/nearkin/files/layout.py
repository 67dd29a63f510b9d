"""Finding the table in a text file or a sheet: its header, and which rows are data."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import polars as pl

from nearkin.files.limits import check_columns
from nearkin.files.options import Layout, ReadOptions
from nearkin.files.source import Block, Source
from nearkin.runtime.messages import FileError, listed, quoted

SAMPLE_ROWS = 200
_MOST_TITLE_ROWS = 30
_FIGURE = re.compile(r"[-+($€£ ]*\d[-+\d.,:/' eET]*[%)$€£]?")
_NO_VALUE = {"na", "n/a", "#n/a", "?", "null", "nan"}


class Row(NamedTuple):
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


def usual_length(rows: Sequence[Row]) -> int:
    """Return the commonest number of cells, not counting rows of one cell such as titles."""
    lengths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return max(lengths, key=lambda length: (lengths[length], length), default=1)


def find_header(sample: Sequence[Row], source: Source, layout: Layout) -> Row:
    """Return the row of column names; a table without one gets empty names on line 0."""
    rows = [row for row in sample if row.line not in layout.skip_lines and row.filled]
    if not rows:
        raise FileError(f"{source.path} is empty. It needs a row of column names and rows of data.")
    if layout.header_line == 0:
        return Row(0, [""] * usual_length(rows))
    if layout.header_line is not None:
        header = next((row for row in rows if row.line == layout.header_line), None)
        if header is None:
            raise FileError(
                f"{source.at(layout.header_line)}: there are no column names here. "
                "Check --header-line."
            )
    else:
        position = _likeliest(rows)
        header = rows[position]
        check_columns(header.reach, source.at(header.line))
        if _is_data(header, rows[position + 1 :]):
            raise FileError(
                f"{source.at(header.line)}: {listed(header.filled, 3)} look like data, not column "
                f"names. Use --header-line {layout.prefix}0 if the table has no names, or "
                f"--header-line {layout.prefix}{header.line} if these are they."
            )
        if position:
            source.note(
                f"took the column names from line {header.line}, below "
                f"{quoted(rows[0].filled[0])}; --header-line {layout.prefix}N names another line"
            )
    return header


def _likeliest(rows: Sequence[Row]) -> int:
    """Pass over titles, export details and group names, which all fill fewer cells."""
    usual = usual_length(rows)
    counts = [len(row.filled) for row in rows]
    width = max(n for n, row in zip(counts, rows, strict=True) if len(row.cells) <= usual)
    for position in range(1, min(len(rows), _MOST_TITLE_ROWS)):
        row = rows[position]
        if (
            counts[position] > max(width // 2, *counts[:position])
            and len(row.cells) <= usual
            and not any(_is_figure(cell) or cell.lower() in _NO_VALUE for cell in row.filled)
            and _heads_figures(row, rows[position + 1 :])
        ):
            return position
    # The second test admits the unnamed index column that pandas writes beside one named column.
    return next(
        position
        for position, row in enumerate(rows)
        if 2 * counts[position] > width or row.reach == width == 2
    )


def _is_figure(cell: str) -> bool:
    return _FIGURE.fullmatch(cell.strip()) is not None


def _heads_figures(row: Row, below: Sequence[Row]) -> bool:
    """Whether some word of the row stands above a column of numbers or dates."""
    for position, cell in enumerate(row.cells):
        if cell.strip() and not _is_figure(cell):
            column = [
                text for other in below for text in other.cells[position : position + 1] if text
            ]
            if 2 * sum(map(_is_figure, column)) > len(column):
                return True
    return False


def _is_data(row: Row, below: Sequence[Row]) -> bool:
    figures = [cell for cell in row.filled if _is_figure(cell)]
    if not figures or _heads_figures(row, below):
        return False
    # Years, or 0, 1, 2, ... across the top are names.
    numbers = [int(cell) for cell in figures if cell.isdecimal() and len(cell) < 6]
    steps = {after - before for before, after in pairwise(numbers)}
    years = all(1800 < number < 2200 for number in numbers) and min(steps, default=0) > 0
    return not (len(numbers) == len(figures) and (years or (steps == {1} and numbers[0] == 0)))


_TOTAL = re.compile(
    r"((grand |sub)?totals?|sum(me)?|gesamt(summe|ergebnis)?|average|avg|mean)(\s*[:(0-9].*)?",
    re.IGNORECASE,
)
_FEWEST_SUMMED = 5  # fewer may add up to the next by chance


def tidy_rows(blocks: Iterable[Block], source: Source, options: ReadOptions) -> Iterator[Block]:
    """Yield the blocks without empty rows, skipped lines and a final row of totals."""
    last = None
    for block in blocks:
        if options.layout.skip_lines:
            skipped = block.lines.is_in(options.layout.skip_lines)
            source.note("left out the lines given to --skip-line", int(skipped.sum()), "row")
            block = block.keep(~skipped)
        if (empty := _empty_rows(block.cells)).any():
            source.note("left out empty rows", int(empty.sum()), "row")
            block = block.keep(~empty)
        if block.cells.height:
            if last is not None:
                yield last
            last = block
    if last is not None:
        yield _without_totals(last, source, options)


def _empty_rows(cells: pl.DataFrame) -> pl.Series:
    empty = pl.repeat(True, cells.height, eager=True)
    for column in cells.iter_columns():
        empty &= ~column.str.contains(r"\S").fill_null(False)
        if not empty.any():
            break
    return empty


def _without_totals(block: Block, source: Source, options: ReadOptions) -> Block:
    last = block.cells.row(-1, named=True)
    name = next((name for name, cell in last.items() if cell and cell.strip()), "")
    label = last.get(name, "").strip()
    # A label that other rows have too is a category, and a single row is no total of anything.
    is_named = _TOTAL.fullmatch(label) and (block.cells[name].str.strip_chars() == label).sum() == 1
    has_blanks = not all(cell and cell.strip() for cell in last.values())
    if (
        options.totals == "keep"
        or block.cells.height == 1
        or not (is_named or (has_blanks and any(map(_ends_in_sum, block.cells.iter_columns()))))
    ):
        return block
    if options.totals is None:
        raise FileError(
            f"{source.at(block.lines[-1], name)}: the last row, {quoted(label)}, looks like "
            "totals. Use --totals skip to leave it out, or --totals keep if it is data."
        )
    source.note("left out the totals", 1, "row")
    return block.part(0, block.cells.height - 1)


def _ends_in_sum(cells: pl.Series) -> bool:
    if not re.search(r"[1-9]", cells[-1] or ""):
        return False
    numbers = cells.str.replace_all(r"[\p{Sc},\s]", "").cast(pl.Float64, strict=False)
    last, above = numbers[-1], numbers[:-1]
    is_long = (above > 0).sum() >= _FEWEST_SUMMED and not (above < 0).any()
    return bool(is_long and last and math.isclose(last, above.sum(), rel_tol=1e-9))
