"""Finding the table in a text file or a sheet: its header, and which rows are data."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import polars as pl

from nearkin.files.limits import check_columns
from nearkin.files.options import Layout, ReadOptions
from nearkin.files.source import Block, Notices, Source
from nearkin.files.totals import TOTAL_NAME, count_totals, first_subtotals
from nearkin.runtime.messages import FileError, Setting, listed, quoted
from nearkin.table.text import folded, is_missing_word

SAMPLE_ROWS = 200
MOST_NOTES = 50
_MOST_TITLE_ROWS = 30
_MOST_HEADINGS = 3
_MOST_FULL_NOTES = 10
_FIGURE = re.compile(r"[-+($€£ ]*\d[-+\d.,:/' eET]*[%)$€£]?")
_RULE = re.compile(r"[-=:+|]{3,}")  # under the names, in Markdown and from databases
_LINE_BREAK = re.compile(r"\r\n?|\n")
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
    for position in range(1, min(len(rows), _MOST_TITLE_ROWS)):
        row = rows[position]
        if (
            counts[position] > max(width // 2, *counts[:position])
            and len(row.cells) <= usual
            and not any(_is_figure(cell) or is_missing_word(cell) for cell in row.filled)
            and heads_figures(row, rows[position + 1 :])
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


class _Pattern:
    """What the cells of one column are like, judged from some of its rows."""

    def __init__(self, rows: Sequence[FileRow], position: int) -> None:
        cells = Counter([row.cells[position].strip() for row in rows if position < len(row.cells)])
        self.values = {cell: n for cell, n in cells.items() if cell and not is_missing_word(cell)}
        self.size = sum(self.values.values())
        self.has_figures = 2 * sum(n for c, n in self.values.items() if _is_figure(c)) > self.size
        self.has_repeats = len(self.values) < self.size

    def fits(self, cell: str) -> bool:
        """Whether the cell is plainly one of the column's values."""
        return cell in self.values or (self.has_figures and _is_figure(cell))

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


def _patterns(row: FileRow, others: Sequence[FileRow]) -> Iterator[tuple[str, _Pattern]]:
    """Yield each filled cell of the row, and what its column is like in the other rows."""
    for position, cell in enumerate(row.cells):
        if cell.strip():
            yield cell.strip(), _Pattern(others, position)


def heads_figures(row: FileRow, below: Sequence[FileRow]) -> bool:
    """Whether some word of the row stands above a column of numbers or dates."""
    return any(
        column.has_figures and not _is_figure(cell) for cell, column in _patterns(row, below)
    )


def _is_data(row: FileRow, below: Sequence[FileRow]) -> bool:
    if heads_figures(row, below):
        return False
    figures = [cell for cell in row.filled if _is_figure(cell)]
    if not figures:
        # Names do not come again as values, except in a column of ticks, which holds no other.
        again = [
            column.fits(cell)
            for cell, column in _patterns(row, below)
            if len(column.values) > 1 and (column.has_repeats or column.fits(cell))
        ]
        return 2 * sum(again) > len(again)
    # Years, or 0, 1, 2, ... across the top are names.
    numbers = [int(cell) for cell in figures if cell.isdecimal() and len(cell) < 6]
    steps = {after - before for before, after in pairwise(numbers)}
    years = all(1800 < number < 2200 for number in numbers) and min(steps, default=0) > 0
    return not (len(numbers) == len(figures) and (years or (steps == {1} and numbers[0] == 0)))


def data_rows(
    read: Callable[[Source], Iterable[Block]], source: Source, options: ReadOptions
) -> Iterator[Block]:
    """Yield the blocks that `read` gives, less empty rows, further headers, totals and notes.

    Only the rows at either end are in doubt, so the last ones wait until the file has ended.
    """

    def again() -> Iterator[Block]:
        copy = replace(source, notices=Notices(), short_rows={})
        return _filled_rows(read(copy), copy, options)

    held, is_top = None, True
    for block in _filled_rows(read(source), source, options):
        if held is not None and held.cells.height > 2 * SAMPLE_ROWS:
            if is_top:
                held, is_top = _without_top(held, again, source, options), False
            cut = held.cells.height - SAMPLE_ROWS
            yield _without_short_rows(held.part(0, cut), source)
            held = held.part(cut, SAMPLE_ROWS)
        held = block if held is None else Block.joined([held, block])
    if held is not None:
        held = _without_bottom(held, None if is_top else again, source, options)
        held = _without_top(held, None, source, options) if is_top else held
        yield _without_short_rows(held, source)


def _filled_rows(blocks: Iterable[Block], source: Source, options: ReadOptions) -> Iterator[Block]:
    """Leave out skipped lines, empty rows and the header where it comes again."""
    is_header_distinct = None

    def without(block: Block, rows: pl.Series, notice: str) -> Block:
        source.note(notice, int(rows.sum()), "row")
        return block.keep(~rows) if rows.any() else block

    for block in blocks:
        if skipped := options.layout.skip_lines:
            block = without(block, block.lines.is_in(skipped), "left out the lines to skip")
        empty = (~column.str.contains(r"[^\s\x1c-\x1f]").fill_null(False) for column in block.cells)
        block = without(block, _in_all(empty), "left out empty rows")
        if not block.cells.height:
            continue
        if is_header_distinct is None:
            sample = _rows(block.part(0, SAMPLE_ROWS))
            is_header_distinct = heads_figures(FileRow(0, source.header), sample)
        if is_header_distinct:
            named = zip(block.cells, source.header, strict=True)
            same = (column.eq_missing(name) for column, name in named if name)
            block = without(block, _in_all(same), "left out repeats of the column names")
        if block.cells.height:
            yield block


def _in_all(masks: Iterator[pl.Series]) -> pl.Series:
    """Return where all masks are true. Usually the first is true nowhere, and spares the rest."""
    both = next(masks)
    while both.any() and (mask := next(masks, None)) is not None:
        both &= mask
    return both


def _rows(block: Block) -> list[FileRow]:
    cells = block.cells.fill_null("").rows()
    return [FileRow(line, list(row)) for line, row in zip(block.lines, cells, strict=True)]


def _without_short_rows(block: Block, source: Source) -> Block:
    if source.short_rows and (short := block.lines.is_in(list(source.short_rows))).any():
        raise source.short_rows[block.lines.filter(short)[0]]
    return block


def _without_top(
    block: Block, again: Callable[[], Iterable[Block]] | None, source: Source, options: ReadOptions
) -> Block:
    """Settle further header rows, and then totals. `again` reads a file of several blocks."""
    rows = _rows(block.part(0, SAMPLE_ROWS))
    # Cells that the user has already explained are no evidence.
    declared = set(map(folded, [*options.coerce, *options.kinds]))
    for position, name in enumerate(source.names):
        is_explained = folded(name) in declared and _Pattern(rows, position).has_figures
        for row in rows[:_MOST_HEADINGS]:
            cell = row.cells[position].strip()
            if cell in options.holes or (is_explained and not _is_figure(cell)):
                row.cells[position] = ""
    if _is_rule(rows) and _is_left_out(
        block.part(0, 1), "rule", "notes", source, options, sure=True
    ):
        block, rows = block.part(1, block.cells.height), rows[1:]
    for count in range(min(_MOST_HEADINGS, len(rows) - 2), 0, -1):
        below = rows[count:]
        fits = (column.fits(cell) for row in rows[:count] for cell, column in _patterns(row, below))
        if not any(fits) and _is_heading(rows[count - 1], below):
            headings = block.part(0, count)
            if _is_left_out(headings, "further headers", "notes", source, options):
                block = block.part(count, block.cells.height)
            break
    count = count_totals(block, again, top=True)
    if count and _is_left_out(block.part(0, count), "totals", "totals", source, options):
        block = block.part(count, block.cells.height)
    if options.totals != "keep" and (lines := first_subtotals(block)):
        raise FileError(
            f"{source.at(lines[0])}: this row and a later one ({lines[1]}) add up groups of "
            "others. Remove all subtotals, or leave them out with ",
            Setting("skip_lines"),
            ", or use ",
            Setting("totals", "keep"),
            " if they are data.",
        )
    return block


def _is_rule(rows: Sequence[FileRow]) -> bool:
    """Whether the first row is a drawn line, and not marks that the columns have as values."""
    marks = rows[0].filled if rows else []
    return (
        bool(marks)
        and all(map(_RULE.fullmatch, marks))
        and not any(column.fits(cell) for cell, column in _patterns(rows[0], rows[1:]))
    )


def _is_heading(row: FileRow, below: Sequence[FileRow]) -> bool:
    """Whether the row holds questions, units or a note where the others have values."""
    odd, regular = set(), []
    for cell, column in _patterns(row, below):
        if stands_out := column.stands_out(cell):
            odd.add(cell)
        if column.has_figures or column.has_repeats:
            regular.append(stands_out)
    is_note = len(odd) == len(row.filled) > 0 and len(row.filled) <= _few(below)
    return is_note or (len(odd) > 1 and 2 * sum(regular) > len(regular))


def _few(rows: Sequence[FileRow]) -> int:
    """Return half the number of cells that the fuller of the rows fill."""
    return sorted(len(row.filled) for row in rows)[3 * len(rows) // 4] // 2


def _without_bottom(
    block: Block, again: Callable[[], Iterable[Block]] | None, source: Source, options: ReadOptions
) -> Block:
    """Settle the totals and the notes below them."""
    offset = max(0, block.cells.height - SAMPLE_ROWS)
    rows = _rows(block.part(offset, SAMPLE_ROWS))
    end, few = len(rows), _few(rows)
    while end > max(1, len(rows) - MOST_NOTES) and _may_be_note(
        rows[end - 1], rows[: end - 1], few
    ):
        end -= 1
    n_totals = count_totals(block.part(0, offset + end), again, top=False)
    totals = block.part(offset + end - n_totals, n_totals)
    if n_totals and _is_left_out(totals, "totals", "totals", source, options):
        block = block.keep(~block.lines.is_in(totals.lines.to_list()))
    if found := _first_note(rows, end, n_totals, source):
        is_note = block.lines >= found[0]
        if _is_left_out(block.keep(is_note), "notes", "notes", source, options, sure=found[1]):
            block = block.keep(~is_note)
    return block


def _may_be_note(row: FileRow, above: Sequence[FileRow], few: int) -> bool:
    """Whether the row fills `few` cells, and has no figure where figures belong."""
    return (
        len(row.filled) <= few
        and not TOTAL_NAME.fullmatch(row.filled[0])
        and not any(c.has_figures and _is_figure(cell) for cell, c in _patterns(row, above))
    )


def _first_note(
    rows: Sequence[FileRow], end: int, n_totals: int, source: Source
) -> tuple[int, bool] | None:
    """Return the line on which notes seem to start, and whether that is beyond doubt.

    There are three signs: a row may be a note by its shape, as those from `end` on may; it is set
    off, by the totals or by the table's only gap; and its first cell is unlike those above. With
    all three it is a note, with two the user is asked, and with fewer it is data.
    """
    steps = [_step(above, row, source) for above, row in pairwise(rows)]
    for at in range(end if n_totals else max(1, end - _MOST_FULL_NOTES), len(rows)):
        above = rows[: min(at, end - n_totals)]
        cell, column = next(_patterns(rows[at], above))
        is_set_off = bool(n_totals) or steps[at - 1] > max(steps[: len(above) - 1], default=1)
        # A short row that is not set off may be where the file was cut, and is refused as ragged.
        is_unlike = column.stands_out(cell) or (is_set_off and rows[at].line in source.short_rows)
        # A comma can spread "Source: survey, 2024" over a whole row.
        is_labelled = at == end - 1 and ":" in column.new_marks(cell) and len(rows[at].cells) > 1
        if (at >= end or is_labelled) + is_set_off + is_unlike >= 2:
            return rows[at].line, at >= end and is_set_off and is_unlike
    return None


def _step(above: FileRow, row: FileRow, source: Source) -> int:
    """Return how many lines the row starts below the end of the one above."""
    breaks = len(_LINE_BREAK.findall(" ".join(above.cells))) if source.format == "text" else 0
    return row.line - above.line - breaks


def _is_left_out(
    block: Block,
    what: str,
    option: str,
    source: Source,
    options: ReadOptions,
    *,
    sure: bool = False,
) -> bool:
    """Return what the option says about rows that look like `what`, or refuse if it is open."""
    choice, lines = getattr(options, option), block.lines.to_list()
    first = quoted(_rows(block.part(0, 1))[0].filled[0])
    if choice is None and not sure:
        rows = (
            "the row that starts with {} looks" if len(lines) == 1 else "the rows from {} on look"
        )
        by_line = (" or ", options.layout.setting("skip_lines", lines)) if len(lines) <= 3 else ()
        them, are = ("it", "it is") if len(lines) == 1 else (f"these {len(lines)}", "they are")
        raise FileError(
            f"{source.at(lines[0])}: {rows.format(first)} like {what}. Use ",
            Setting(option, "skip"),
            *by_line,
            f" to leave {them} out, or ",
            Setting(option, "keep"),
            f" if {are} data.",
        )
    if choice != "keep":
        source.note(f"left out the {what} from line {lines[0]}, {first}", len(lines), "row")
    return bool(choice != "keep")
