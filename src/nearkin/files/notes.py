"""Recognising rows of text that are no data: page numbers, further headers, headings and notes.

Nothing here leaves a row out. `data_rows` does that, as the user's options say.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import polars as pl

from nearkin.files.layout import (
    SAMPLE_ROWS,
    ColumnPattern,
    FileRow,
    column_patterns,
    file_rows,
    is_figure,
)
from nearkin.files.source import Block, Source
from nearkin.files.totals import TOTAL_NAME
from nearkin.table.text import is_missing_word

MAX_NOTES = 50  # below a table
MAX_FURTHER_HEADERS = 3
_MAX_FULL_NOTES = 10  # So many of the last rows may be notes although they fill a whole row.
_PAGE_NUMBER = (
    r"(?i)^\W*(p[aá]g(e|ina|\.)|seite|blatt|sid[ae]|strona|sivu|стр(аница|\.))"
    r"\W*\d+(\W*(\pL{1,3}\s+)?\d+)?\W*$"
)
_RULE = re.compile(r"[-=:+|]{3,}")  # under the names, in Markdown and from databases
_LINE_BREAK = re.compile(r"\r\n?|\n")


def page_numbers(cells: pl.DataFrame, is_lone: pl.Series) -> pl.Series:
    """Return where a row holds only a text such as "Page 2 of 3", unlike any row of data.

    `is_lone` marks the rows with one filled cell.
    """
    found = pl.repeat(False, cells.height, eager=True)
    if cells.width == 1 or not is_lone.any():
        return found
    for lone_cells in cells.filter(is_lone):
        if not lone_cells.str.contains(_PAGE_NUMBER).any():
            continue
        is_page = cells[lone_cells.name].str.contains(_PAGE_NUMBER).fill_null(False)
        if not (is_page & ~is_lone).any():
            found |= is_page
    return found


def starts_with_rule(rows: Sequence[FileRow]) -> bool:
    """Whether the first row is a drawn line, and not marks that the columns have as values."""
    marks = rows[0].filled if rows else []
    if not marks or not all(_RULE.fullmatch(mark) for mark in marks):
        return False
    return not _has_usual_value(rows[0], rows[1:])


def count_further_headers(rows: Sequence[FileRow]) -> int:
    """Return how many of the first rows go on with the header, as questions or units do."""
    most = min(MAX_FURTHER_HEADERS, len(rows) - 2)
    for count in range(most, 0, -1):
        below = rows[count:]
        if any(_has_usual_value(row, below) for row in rows[:count]):
            continue
        if _is_further_header(rows[count - 1], below):
            return count
    return int(len(rows) > 1 and _names_answers(rows[0], rows[1:]))


def _names_answers(row: FileRow, below: Sequence[FileRow]) -> bool:
    """Whether the row is a survey's second header, which names the parts of each question.

    It lacks the key that every respondent has, and none of its cells is a usual answer.
    """
    if row.cells[0].strip() or not all(other.cells[0].strip() for other in below):
        return False
    # A column of ticks holds the name of its choice and nothing else, so it is no evidence.
    answers = [
        (cell, column)
        for cell, column in column_patterns(row, below)
        if not is_missing_word(cell)
        and (column.values.keys() != {cell} or column.size == len(below))
    ]
    if any(column.fits(cell) for cell, column in answers):
        return False
    is_repeated = len({cell for cell, _ in answers}) < len(answers)
    return is_repeated or any(column.has_figures or column.has_repeats for _, column in answers)


def _has_usual_value(row: FileRow, others: Sequence[FileRow]) -> bool:
    return any(column.fits(cell) for cell, column in column_patterns(row, others))


def _is_further_header(row: FileRow, below: Sequence[FileRow]) -> bool:
    """Whether the row holds questions, units or a note where the others have values."""
    odd_cells = set()
    are_odd_in_regular_columns = []
    for cell, column in column_patterns(row, below):
        stands_out = column.stands_out(cell)
        if stands_out:
            odd_cells.add(cell)
        if column.has_figures or column.has_repeats:
            are_odd_in_regular_columns.append(stands_out)
    n_filled = len(row.filled)
    if n_filled > 0 and len(odd_cells) == n_filled and n_filled <= _max_note_cells(below):
        return True
    is_mostly_odd = 2 * are_odd_in_regular_columns.count(True) > len(are_odd_in_regular_columns)
    return len(odd_cells) > 1 and is_mostly_odd


def _max_note_cells(rows: Sequence[FileRow]) -> int:
    """Return half the number of cells that the fuller of the rows fill."""
    n_filled = sorted(len(row.filled) for row in rows)
    upper_quartile = n_filled[3 * len(rows) // 4]
    return upper_quartile // 2


def look_like_headings(block: Block, is_lone: pl.Series, *, is_top: bool) -> bool:
    """Whether the rows that have only their first cell are headings, and not rows of data.

    There are three signs, of which two must hold: such rows divide the table into groups from its
    first row on; the other rows are full; and their text or a gap sets them apart.
    """
    labels = block.cells[:, 0].fill_null("")
    n_lone = int(is_lone.sum())
    if 2 * n_lone >= len(labels) or (n_lone > 1 and _are_in_sorted_list(labels, is_lone)):
        return False
    others = block.keep(~is_lone)
    step = 1 + others.cells.height // SAMPLE_ROWS
    sample = file_rows(Block(others.cells.gather_every(step), others.lines.gather_every(step)))

    group_sizes = _group_sizes(is_lone) if is_top else []
    are_dividers = len(group_sizes) > 1
    if block.cells.width == 2:  # Any missing value leaves such a row, so the groups must tell.
        others_are_full = are_dividers and min(group_sizes) > 1
    else:
        sparse = [row for row in sample if len(FileRow(row.line, row.cells[1:]).filled) < 2]
        others_are_full = 10 * len(sparse) < len(sample)
    lone_labels = labels.filter(is_lone)
    are_apart = _mostly_stand_out(lone_labels, sample) or _follow_gaps(block.lines, is_lone)
    return [are_dividers, others_are_full, are_apart].count(True) >= 2


def _are_in_sorted_list(labels: pl.Series, is_lone: pl.Series) -> bool:
    """In a sorted list, such as one of countries, a heading would be out of order."""
    n_steps = len(labels) - 1
    ascends = labels.slice(1) >= labels.slice(0, n_steps)
    is_beside_lone = is_lone.slice(1) | is_lone.slice(0, n_steps)
    return 10 * ascends.sum() > 9 * n_steps and ascends.filter(is_beside_lone).all()


def _group_sizes(is_lone: pl.Series) -> list[int]:
    """Return the number of rows under each heading, or nothing if lone rows head no groups."""
    if not is_lone[0]:
        return []
    runs: list[int] = is_lone.rle().struct.field("len").to_list()
    headings = runs[::2]
    groups = runs[1::2]
    # Nested headings stand in runs, and the table then opens with the longest.
    if len(headings) != len(groups) or headings[0] != max(headings):
        return []
    return groups


def _mostly_stand_out(labels: pl.Series, others: Sequence[FileRow]) -> bool:
    column = ColumnPattern(others, 0)
    cells = labels.str.strip_chars().head(SAMPLE_ROWS)
    odd_cells = [cell for cell in cells if column.stands_out(cell)]
    return 2 * len(odd_cells) > len(cells)


def _follow_gaps(lines: pl.Series, is_lone: pl.Series) -> bool:
    """Whether half of the lone rows have an empty line above them, and few other rows do."""
    follows_gap = (lines.diff() > 1).fill_null(False)
    n_lone_after_gap = follows_gap.filter(is_lone).sum()
    n_others_after_gap = follows_gap.filter(~is_lone).sum()
    return 2 * n_lone_after_gap >= is_lone.sum() and 4 * n_others_after_gap < len(lines)


class Notes(NamedTuple):
    """The line on which the notes below a table seem to start, and whether that is beyond doubt."""

    line: int
    is_certain: bool


def end_of_full_rows(rows: Sequence[FileRow]) -> int:
    """Return the position from which all of a table's last rows have the shape of a note."""
    max_cells = _max_note_cells(rows)
    earliest = max(1, len(rows) - MAX_NOTES)
    end = len(rows)
    while end > earliest and _has_note_shape(rows[end - 1], rows[: end - 1], max_cells):
        end -= 1
    return end


def _has_note_shape(row: FileRow, above: Sequence[FileRow], max_cells: int) -> bool:
    """Whether the row fills few cells, and has no figure where figures belong."""
    if len(row.filled) > max_cells or TOTAL_NAME.fullmatch(row.filled[0]):
        return False
    return not any(
        column.has_figures and is_figure(cell) for cell, column in column_patterns(row, above)
    )


def find_notes(rows: Sequence[FileRow], end: int, n_totals: int, source: Source) -> Notes | None:
    """Look for notes among a table's last rows, of which `n_totals` before `end` are totals.

    There are three signs: a row may be a note by its shape, as those from `end` on may; it is set
    off, by the totals or by the table's only gap; and its first cell is unlike those above. With
    all three it is a note, with two it is in doubt, and with fewer it is data.
    """
    steps = [_lines_below(above, row, source) for above, row in pairwise(rows)]
    start = end if n_totals else max(1, end - _MAX_FULL_NOTES)
    for position in range(start, len(rows)):
        row = rows[position]
        above = rows[: min(position, end - n_totals)]
        first_cell, column = next(column_patterns(row, above))

        has_shape = position >= end
        # A comma can spread "Source: survey, 2024" over a whole row.
        is_spread = (
            position == end - 1 and ":" in column.new_marks(first_cell) and len(row.cells) > 1
        )
        widest_step_above = max(steps[: len(above) - 1], default=1)
        is_set_off = n_totals > 0 or steps[position - 1] > widest_step_above
        # A short row that is not set off may be where the file was cut, and is refused as ragged.
        is_unlike = column.stands_out(first_cell) or (is_set_off and row.line in source.short_rows)

        if [has_shape or is_spread, is_set_off, is_unlike].count(True) >= 2:
            return Notes(row.line, is_certain=has_shape and is_set_off and is_unlike)
    return None


def _lines_below(above: FileRow, row: FileRow, source: Source) -> int:
    """Return how many lines the row starts below the end of the one above."""
    last_line = above.line
    if source.format == "text":
        last_line += len(_LINE_BREAK.findall(" ".join(above.cells)))
    return row.line - last_line
