"""Which rows below the header are data, and which are headings, page numbers, totals or notes."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl

from nearkin.files.layout import (
    AROUND_NAMES,
    SAMPLE_ROWS,
    ColumnPattern,
    FileRow,
    column_patterns,
    heads_figures,
    is_figure,
)
from nearkin.files.options import ReadOptions
from nearkin.files.source import Block, Notices, Source
from nearkin.files.totals import TOTAL_NAME, count_totals, first_subtotals, label_forms
from nearkin.runtime.messages import FileError, Setting, quoted
from nearkin.table.text import MISSING_WORDS, folded

MAX_NOTES = 50
_MAX_HEADINGS = 3
_MAX_FULL_NOTES = 10
_PAGE_NUMBER = (
    r"(?i)^\W*(p[aá]g(e|ina|\.)|seite|blatt|sid[ae]|strona|sivu|стр(аница|\.))"
    r"\W*\d+(\W*(\pL{1,3}\s+)?\d+)?\W*$"
)
_RULE = re.compile(r"[-=:+|]{3,}")  # under the names, in Markdown and from databases
_LINE_BREAK = re.compile(r"\r\n?|\n")


def data_rows(
    read: Callable[[Source], Iterable[Block]], source: Source, options: ReadOptions
) -> Iterator[Block]:
    """Yield the blocks of `read`, less empty rows, headings, page numbers, totals and notes.

    Totals and notes are found at either end, so the last rows wait until the file has ended.
    """

    def again() -> Iterator[Block]:
        copy = replace(source, notices=Notices(), short_rows={})
        return _filled_rows(read(copy), copy, options)

    held, is_top, headings = None, True, _Headings(source, options)
    for block in _filled_rows(read(source), source, options):
        if held is not None and held.cells.height > 2 * SAMPLE_ROWS:
            cut = held.cells.height - SAMPLE_ROWS
            done, held = headings.without(held.part(0, cut)), held.part(cut, SAMPLE_ROWS)
            if is_top:
                done, is_top = _without_top(done, again, source, options), False
            yield _without_short_rows(done, source)
        held = block if held is None else Block.joined([held, block])
    if held is not None:
        held = headings.without(_without_bottom(held, None if is_top else again, source, options))
        held = _without_top(held, None, source, options) if is_top else held
        yield _without_short_rows(held, source)


def _filled_rows(blocks: Iterable[Block], source: Source, options: ReadOptions) -> Iterator[Block]:
    """Leave out skipped lines, empty rows, page numbers and the header where it comes again."""
    is_header_distinct = None

    def without(block: Block, rows: pl.Series, notice: str) -> Block:
        source.note(notice, int(rows.sum()), "row")
        return block.keep(~rows) if rows.any() else block

    for block in blocks:
        if skipped := options.layout.skip_lines:
            block = without(block, block.lines.is_in(skipped), "left out the lines to skip")
        n_filled = _n_filled(block.cells, 2)
        block = without(block, n_filled == 0, "left out empty rows")
        if options.notes != "keep":
            is_page = _page_numbers(block.cells, n_filled.filter(n_filled > 0) == 1)
            block = without(block, is_page, "left out page numbers")
        if not block.cells.height:
            continue
        if is_header_distinct is None:
            is_header_distinct = _is_distinct(source.header, _rows(block.part(0, SAMPLE_ROWS)))
        if is_header_distinct:
            named = zip(block.cells, source.header, strict=True)
            same = (
                column.str.strip_chars(AROUND_NAMES).eq_missing(name.strip(AROUND_NAMES))
                for column, name in named
                if name.strip()
            )
            block = without(block, _in_all(same), "left out repeats of the column names")
        if block.cells.height:
            yield block


def _is_distinct(names: list[str], rows: Sequence[FileRow]) -> bool:
    """Whether a row that equals the header is no data, as it is among words or under ticks."""
    header = FileRow(0, names)
    has_others = (column.values.keys() - {name} for name, column in column_patterns(header, rows))
    return heads_figures(header, rows) or (len(header.filled) > 1 and any(has_others))


def _n_filled(cells: pl.DataFrame, most: int) -> pl.Series:
    """Count each row's cells that are not blank, up to `most`, which spares most columns."""
    counts = np.zeros(cells.height, np.int8)
    rows = np.arange(cells.height)
    for column in cells:
        asked = column if len(rows) == len(column) else column.gather(rows)
        counts[rows] += asked.str.contains(r"[^\s\x1c-\x1f]").fill_null(False).to_numpy()
        if not len(rows := rows[counts[rows] < most]):
            break
    return pl.Series(counts)


def _page_numbers(cells: pl.DataFrame, is_lone: pl.Series) -> pl.Series:
    """Where a row holds nothing but a text such as "Page 2 of 3", unlike any row of data."""
    found = pl.repeat(False, cells.height, eager=True)
    for lone in cells.filter(is_lone) if cells.width > 1 and is_lone.any() else ():
        if lone.str.contains(_PAGE_NUMBER).any():
            is_page = cells[lone.name].str.contains(_PAGE_NUMBER).fill_null(False)
            if not (is_page & ~is_lone).any():
                found |= is_page
    return found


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


class _Headings:
    """Tells headings and notes within a table from rows of data that have only their first cell.

    There are three signs: such rows divide the table into groups from its first row on; the other
    rows are full; and their text or a gap sets them apart. With two, the user is asked.
    """

    def __init__(self, source: Source, options: ReadOptions) -> None:
        self._source, self._options = source, options
        self._is_top, self._are_found = True, False

    def without(self, block: Block) -> Block:
        """Settle those of the next block. Once some are found, the later ones need no signs."""
        is_top, self._is_top = self._is_top, False
        if self._options.notes == "keep" or block.cells.width == 1:
            return block
        first, is_lone = block.cells[:, 0], _n_filled(block.cells[:, 1:], 1) == 0
        if not is_lone.any() or is_lone.all():
            return block
        # A label of the same form as those of full rows, such as A17 beside A16, is one of them.
        forms = label_forms(first)
        is_lone &= ~forms.is_in(forms.filter(~is_lone).unique().implode())
        is_lone &= ~first.is_in([*MISSING_WORDS, *self._options.holes])
        if is_lone.any() and (self._are_found or _n_signs(block, is_lone, is_top=is_top) >= 2):
            self._are_found = _is_left_out(
                block.keep(is_lone), "headings or notes", "notes", self._source, self._options
            )
            return block.keep(~is_lone)
        return block


def _n_signs(block: Block, is_lone: pl.Series, *, is_top: bool) -> int:
    """Count the signs that `_Headings` names."""
    labels, n_lone = block.cells[:, 0].fill_null(""), int(is_lone.sum())
    # In a sorted list, such as one of countries, a heading would be out of order.
    ascends = labels.slice(1) >= labels.slice(0, len(labels) - 1)
    is_beside = is_lone.slice(1) | is_lone.slice(0, len(labels) - 1)
    is_sorted = 10 * ascends.sum() > 9 * len(ascends) and ascends.filter(is_beside).all()
    if 2 * n_lone >= len(labels) or (is_sorted and n_lone > 1):
        return 0
    full = block.keep(~is_lone)
    step = 1 + full.cells.height // SAMPLE_ROWS
    rows = _rows(Block(full.cells.gather_every(step), full.lines.gather_every(step)))
    # Nested headings stand in runs, and the table then opens with the longest.
    runs = is_lone.rle().struct.field("len").to_list()
    headings, groups = runs[::2], runs[1::2]
    divides = (
        is_top and is_lone[0] and len(headings) == len(groups) > 1 and headings[0] == max(headings)
    )
    if block.cells.width == 2:  # Any missing value leaves such a row, so the groups must tell.
        are_full = divides and min(groups) > 1
    else:
        are_full = 10 * sum(len(FileRow(0, row.cells[1:]).filled) < 2 for row in rows) < len(rows)
    column, follows_gap = ColumnPattern(rows, 0), (block.lines.diff() > 1).fill_null(False)
    cells = labels.filter(is_lone).str.strip_chars().head(SAMPLE_ROWS)
    are_apart = 2 * sum(map(column.stands_out, cells)) > len(cells) or (
        2 * follows_gap.filter(is_lone).sum() >= n_lone
        and 4 * follows_gap.filter(~is_lone).sum() < len(labels)
    )
    return sum([divides, are_full, are_apart])


def _without_top(
    block: Block, again: Callable[[], Iterable[Block]] | None, source: Source, options: ReadOptions
) -> Block:
    """Settle further header rows, and then totals. `again` reads a file of several blocks."""
    rows = _rows(block.part(0, SAMPLE_ROWS))
    # Cells that the user has already explained are no evidence.
    declared = set(map(folded, [*options.coerce, *options.kinds]))
    for position, name in enumerate(source.names):
        is_explained = folded(name) in declared and ColumnPattern(rows, position).has_figures
        for row in rows[:_MAX_HEADINGS]:
            cell = row.cells[position].strip()
            if cell in options.holes or (is_explained and not is_figure(cell)):
                row.cells[position] = ""
    if _is_rule(rows) and _is_left_out(
        block.part(0, 1), "rule", "notes", source, options, sure=True
    ):
        block, rows = block.part(1, block.cells.height), rows[1:]
    for count in range(min(_MAX_HEADINGS, len(rows) - 2), 0, -1):
        below = rows[count:]
        fits = (
            column.fits(cell)
            for row in rows[:count]
            for cell, column in column_patterns(row, below)
        )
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
        and not any(column.fits(cell) for cell, column in column_patterns(rows[0], rows[1:]))
    )


def _is_heading(row: FileRow, below: Sequence[FileRow]) -> bool:
    """Whether the row holds questions, units or a note where the others have values."""
    odd, regular = set(), []
    for cell, column in column_patterns(row, below):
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
    while end > max(1, len(rows) - MAX_NOTES) and _may_be_note(rows[end - 1], rows[: end - 1], few):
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
        and not any(c.has_figures and is_figure(cell) for cell, c in column_patterns(row, above))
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
    for at in range(end if n_totals else max(1, end - _MAX_FULL_NOTES), len(rows)):
        above = rows[: min(at, end - n_totals)]
        cell, column = next(column_patterns(rows[at], above))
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
        looks = "looks" if len(lines) == 1 else f"and {len(lines) - 1:,} more look"
        by_line = (" or ", options.layout.setting("skip_lines", lines)) if len(lines) <= 3 else ()
        them, are = ("it", "it is") if len(lines) == 1 else (f"these {len(lines)}", "they are")
        raise FileError(
            f"{source.at(lines[0])}: the row that starts with {first} {looks} like {what}. Use ",
            Setting(option, "skip"),
            *by_line,
            f" to leave {them} out, or ",
            Setting(option, "keep"),
            f" if {are} data.",
        )
    if choice != "keep":
        source.note(f"left out the {what} from line {lines[0]}, {first}", len(lines), "row")
    return bool(choice != "keep")
