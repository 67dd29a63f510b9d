"""Keeping the rows of data below a header, as the user's options say.

`notes` and `totals` recognise the other rows. A row in doubt is refused until an option settles it.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from nearkin.files.layout import (
    AROUND_NAMES,
    SAMPLE_ROWS,
    ColumnPattern,
    FileRow,
    column_patterns,
    file_rows,
    heads_figures,
    is_figure,
)
from nearkin.files.notes import (
    MAX_FURTHER_HEADERS,
    count_further_headers,
    end_of_full_rows,
    find_notes,
    look_like_headings,
    page_numbers,
    starts_with_rule,
)
from nearkin.files.options import ReadOptions
from nearkin.files.source import Block, Notices, Source
from nearkin.files.totals import Reread, count_totals, first_subtotals, label_forms
from nearkin.runtime.messages import FileError, Setting, quoted
from nearkin.table.text import MISSING_WORDS, folded


def data_rows(
    read: Callable[[Source], Iterable[Block]], source: Source, options: ReadOptions
) -> Iterator[Block]:
    """Yield the blocks of `read`, less empty rows, headings, page numbers, totals and notes.

    Totals and notes are found at either end, so the last rows wait until the file has ended.
    """

    def reread() -> Iterator[Block]:
        copy = replace(source, notices=Notices(), short_rows={})
        return _filled_rows(read(copy), copy, options)

    row_filter = _RowFilter(source, options)
    waiting = None
    is_top = True
    for block in _filled_rows(read(source), source, options):
        if waiting is not None and waiting.cells.height > 2 * SAMPLE_ROWS:
            cut = waiting.cells.height - SAMPLE_ROWS
            ready = row_filter.without_headings(waiting.part(0, cut), is_top=is_top)
            if is_top:
                ready = row_filter.without_top(ready, reread)
                is_top = False
            _check_no_short_rows(ready, source)
            yield ready
            waiting = waiting.part(cut, SAMPLE_ROWS)
        waiting = block if waiting is None else Block.joined([waiting, block])
    if waiting is None:
        return
    # If these rows are still the top, they are the whole table, and it need not be read again.
    ready = row_filter.without_bottom(waiting, None if is_top else reread)
    ready = row_filter.without_headings(ready, is_top=is_top)
    if is_top:
        ready = row_filter.without_top(ready, None)
    _check_no_short_rows(ready, source)
    yield ready


def _check_no_short_rows(block: Block, source: Source) -> None:
    """Raise the error that waits for a short row, now that the row has proved to be no note."""
    if not source.short_rows:
        return
    lines = block.lines.filter(block.lines.is_in(list(source.short_rows)))
    if len(lines):
        raise source.short_rows[lines[0]]


def _filled_rows(blocks: Iterable[Block], source: Source, options: ReadOptions) -> Iterator[Block]:
    """Leave out skipped lines, empty rows, page numbers and the header where it comes again."""

    def without(block: Block, rows: pl.Series, notice: str) -> Block:
        source.note(notice, int(rows.sum()), "row")
        return block.keep(~rows) if rows.any() else block

    skipped = options.layout.skip_lines
    is_header_distinct = None
    for block in blocks:
        if skipped:
            block = without(block, block.lines.is_in(skipped), "left out the lines to skip")
        n_filled = _count_filled(block.cells, most=2)
        block = without(block, n_filled == 0, "left out empty rows")
        if options.notes != "keep":
            is_lone = n_filled.filter(n_filled > 0) == 1
            block = without(block, page_numbers(block.cells, is_lone), "left out page numbers")
        if not block.cells.height:
            continue
        if is_header_distinct is None:
            first_rows = file_rows(block.part(0, SAMPLE_ROWS))
            is_header_distinct = _is_distinct(source.header, first_rows)
        if is_header_distinct:
            is_repeat = _equals_header(block.cells, source.header)
            block = without(block, is_repeat, "left out repeats of the column names")
        if block.cells.height:
            yield block


def _count_filled(cells: pl.DataFrame, most: int) -> pl.Series:
    """Count each row's cells that are not blank, up to `most`, which spares most columns."""
    counts = np.zeros(cells.height, np.int8)
    open_rows = np.arange(cells.height)
    for column in cells:
        asked = column if len(open_rows) == len(column) else column.gather(open_rows)
        is_filled = asked.str.contains(r"[^\s\x1c-\x1f]").fill_null(False)
        counts[open_rows] += is_filled.to_numpy().astype(np.int8)
        open_rows = open_rows[counts[open_rows] < most]
        if not len(open_rows):
            break
    return pl.Series(counts)


def _is_distinct(names: list[str], rows: Sequence[FileRow]) -> bool:
    """Whether a row that equals the header is no data.

    It may be data in a single column of words, and in columns of ticks that hold only their names.
    """
    header = FileRow(0, names)
    if heads_figures(header, rows):
        return True
    if len(header.filled) < 2:
        return False
    return any(column.values.keys() - {name} for name, column in column_patterns(header, rows))


def _equals_header(cells: pl.DataFrame, header: Sequence[str]) -> pl.Series:
    """Return where a row has each column's name as its cell."""
    is_equal = pl.repeat(True, cells.height, eager=True)
    for column, name in zip(cells, header, strict=True):
        if not name.strip():
            continue
        is_equal &= column.str.strip_chars(AROUND_NAMES).eq_missing(name.strip(AROUND_NAMES))
        if not is_equal.any():  # Usually the first column settles it, and spares the rest.
            break
    return is_equal


class _RowFilter:
    """Leaves out the rows of one file that look like no data, keeps them, or refuses them."""

    def __init__(self, source: Source, options: ReadOptions) -> None:
        self._source = source
        self._options = options
        self._has_headings = False

    def without_headings(self, block: Block, *, is_top: bool) -> Block:
        """Settle the headings within a block. Once some are found, later ones need no evidence."""
        if self._options.notes == "keep" or block.cells.width == 1:
            return block
        is_lone = _count_filled(block.cells[:, 1:], most=1) == 0
        if not is_lone.any() or is_lone.all():
            return block
        # A label of the same form as those of full rows, such as A17 beside A16, is one of them.
        labels = block.cells[:, 0]
        forms = label_forms(labels)
        is_lone &= ~forms.is_in(forms.filter(~is_lone).unique().implode())
        is_lone &= ~labels.is_in([*MISSING_WORDS, *self._options.holes])
        if not is_lone.any():
            return block
        if self._has_headings or look_like_headings(block, is_lone, is_top=is_top):
            self._has_headings = self._leaves_out(block.keep(is_lone), "headings or notes", "notes")
            return block.keep(~is_lone)
        return block

    def without_top(self, block: Block, reread: Reread | None) -> Block:
        """Settle a rule, further header rows and then totals at the top of the table."""
        rows = file_rows(block.part(0, SAMPLE_ROWS))
        self._blank_explained_cells(rows)
        if starts_with_rule(rows):
            rule = block.part(0, 1)
            if self._leaves_out(rule, "rule", "notes", is_certain=True):
                block = block.part(1, block.cells.height)
                rows = rows[1:]
        block = self._without_first(block, count_further_headers(rows), "further headers", "notes")
        n_totals = count_totals(block, reread, top=True)
        block = self._without_first(block, n_totals, "totals", "totals")
        self._check_no_subtotals(block)
        return block

    def without_bottom(self, block: Block, reread: Reread | None) -> Block:
        """Settle the totals at the bottom of the table, and the notes below them."""
        offset = max(0, block.cells.height - SAMPLE_ROWS)
        rows = file_rows(block.part(offset, SAMPLE_ROWS))
        end = end_of_full_rows(rows)
        n_totals = count_totals(block.part(0, offset + end), reread, top=False)
        totals = block.part(offset + end - n_totals, n_totals)
        if n_totals and self._leaves_out(totals, "totals", "totals"):
            block = block.keep(~block.lines.is_in(totals.lines.to_list()))
        notes = find_notes(rows, end, n_totals, self._source)
        if notes is not None:
            is_note = block.lines >= notes.line
            if self._leaves_out(block.keep(is_note), "notes", "notes", is_certain=notes.is_certain):
                block = block.keep(~is_note)
        return block

    def _blank_explained_cells(self, rows: list[FileRow]) -> None:
        """Cells that the user's options have already explained are no evidence of a header."""
        options = self._options
        declared = {folded(name) for name in [*options.coerce, *options.kinds]}
        for position, name in enumerate(self._source.names):
            is_explained = folded(name) in declared and ColumnPattern(rows, position).has_figures
            for row in rows[:MAX_FURTHER_HEADERS]:
                cell = row.cells[position].strip()
                if cell in options.holes or (is_explained and not is_figure(cell)):
                    row.cells[position] = ""

    def _without_first(self, block: Block, n_rows: int, what: str, option: str) -> Block:
        if n_rows and self._leaves_out(block.part(0, n_rows), what, option):
            return block.part(n_rows, block.cells.height)
        return block

    def _check_no_subtotals(self, block: Block) -> None:
        if self._options.totals == "keep":
            return
        lines = first_subtotals(block)
        if lines:
            raise FileError(
                f"{self._source.at(lines[0])}: this row and a later one ({lines[1]}) add up groups "
                "of others. Remove all subtotals, or leave them out with ",
                Setting("skip_lines"),
                ", or use ",
                Setting("totals", "keep"),
                " if they are data.",
            )

    def _leaves_out(self, rows: Block, what: str, option: str, *, is_certain: bool = False) -> bool:
        """Whether rows that look like `what` are to go, by the option of that name.

        If the option was not given, they go when that is certain, and are refused otherwise.
        """
        choice = getattr(self._options, option)
        if choice == "keep":
            return False
        lines = rows.lines.to_list()
        (first_row,) = file_rows(rows.part(0, 1))
        first_cell = quoted(first_row.filled[0])
        if choice is None and not is_certain:
            raise self._doubt_error(lines, first_cell, what, option)
        notice = f"left out the {what} from line {lines[0]}, {first_cell}"
        self._source.note(notice, len(lines), "row")
        return True

    def _doubt_error(self, lines: list[int], first_cell: str, what: str, option: str) -> FileError:
        if len(lines) == 1:
            look = "looks"
            them = "it"
            they_are = "it is"
        else:
            look = f"and {len(lines) - 1:,} more look"
            them = f"these {len(lines)}"
            they_are = "they are"
        by_line: list[str | Setting] = []
        if len(lines) <= 3:
            by_line = [" or ", self._options.layout.setting("skip_lines", lines)]
        place = self._source.at(lines[0])
        return FileError(
            f"{place}: the row that starts with {first_cell} {look} like {what}. Use ",
            Setting(option, "skip"),
            *by_line,
            f" to leave {them} out, or ",
            Setting(option, "keep"),
            f" if {they_are} data.",
        )
