"""Reading separated text, such as CSV and TSV, in blocks."""

import io
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from typing import IO

import polars as pl

from nearkin.files.layout import SAMPLE_ROWS, FileRow, find_header, usual_length
from nearkin.files.limits import SHEET_COLUMNS, check_columns
from nearkin.files.notes import MAX_NOTES
from nearkin.files.options import Layout, ReadOptions
from nearkin.files.records import Records, split_regular
from nearkin.files.separators import find_separator, hinted_separator
from nearkin.files.source import Block, Source, block_rows
from nearkin.files.text_stream import open_text, read_line, read_lines
from nearkin.runtime.messages import FileError, Setting, counted, quoted
from nearkin.runtime.threads import map_ahead

BLOCK_CHARACTERS = 4_000_000
_SAMPLE_CHARACTERS = 2_000_000


def read_delimited(source: Source, options: ReadOptions) -> Iterator[Block]:
    """Yield the rows below the header, and fill in the layout of `source`."""
    layout = options.layout
    with open_text(source, layout) as stream:
        lines = _first_lines(stream, source, layout)
        if lines and lines[0].endswith("\r\n"):
            source.line_end = "\r\n"
        separator, first_line = find_separator(lines, source, layout)
        sample = _first_rows(lines, stream, separator, source)
        source.separator = separator[0]

        header = find_header(sample, source, layout, first_line)
        below = [row for row in sample if row.line > header.line]
        if _has_row_names(header, below, stream, source):
            header.cells.insert(0, "")
            source.note("took the first cell of each row for its name, as R writes them")
        width = _table_width(header, below)
        check_columns(width, source.at(header.line))
        source.header = header.cells[:width]

        last_line = _seek_past(header, stream, separator, source)
        row_length = max(len(header.cells), usual_length(below))
        body = _Body(source, options, separator, len(header.cells), row_length)
        yield from body.blocks(stream, last_line)


def _first_lines(stream: IO[str], source: Source, layout: Layout) -> list[str]:
    """Return enough lines to find the separator and the header."""
    header_line = layout.header_line or 0
    lines: list[str] = []
    n_characters = 0
    n_filled = 0
    for line in read_lines(stream, source):
        lines.append(line)
        n_characters += len(line)
        if not line.isspace():
            n_filled += 1
        if n_filled >= header_line + SAMPLE_ROWS:
            break
        if n_characters > _SAMPLE_CHARACTERS and len(lines) > header_line:
            break
    if lines and "\0" in lines[0].rstrip("\0\r\n"):
        raise FileError(
            f"{source.path} is not a table of text, or is in UTF-16 without a byte-order mark. "
            "If it is the latter, use ",
            layout.setting("encoding", "utf-16-le"),
            ".",
        )
    return lines


def _first_rows(lines: list[str], stream: IO[str], separator: str, source: Source) -> list[FileRow]:
    """Return the rows that start in `lines`. The last of them may go on in the stream."""
    records = Records(chain(lines, read_lines(stream, source)), separator, source)
    rows = []
    for row in records:
        if len(row.cells) > SHEET_COLUMNS:  # Up to here, the rest may be a sheet's empty columns.
            check_columns(len(row.cells), source.at(row.line))
        rows.append(row)
        if records.line >= len(lines):
            break
    return rows[1:] if hinted_separator(lines) else rows


def _has_row_names(
    header: FileRow, below: Sequence[FileRow], stream: IO[str], source: Source
) -> bool:
    """Whether each row starts with a name of its own that the header lacks, as in R's tables."""
    rows = [row.cells for row in below if row.filled]
    if not rows or any(len(cells) != len(header.cells) + 1 for cells in rows):
        return False
    names = {cells[0] for cells in rows}
    is_last_column_empty = not any(cells[-1].strip() for cells in rows)
    if len(names) < len(rows) or is_last_column_empty:
        return False
    # An unquoted comma in every row gives a spare cell too, but R puts its names in quotes.
    stream.seek(0)
    line = next(islice(read_lines(stream, source), below[0].line - 1, None))
    return source.separator != "," or line.startswith('"')


def _table_width(header: FileRow, below: Sequence[FileRow]) -> int:
    """Return the number of columns. An unnamed one at the end counts only if it holds something."""
    whole_rows = [row for row in below if len(row.cells) == len(header.cells)]
    longest = max((row.filled_length for row in whole_rows), default=0)
    return max(1, header.filled_length, longest)


def _seek_past(header: FileRow, stream: IO[str], separator: str, source: Source) -> int:
    """Move the stream to the first row of data, and return the number of the line before it."""
    stream.seek(0)
    records = Records(read_lines(stream, source), separator, source)
    if header.line > 0:
        for row in records:
            if row.line == header.line:
                break
    return records.line


class _Body:
    """The rows below the header.

    The header has `header_length` cells, and rows usually have `row_length`. Either may be more
    than the table's width, by empty cells at the end.
    """

    def __init__(
        self,
        source: Source,
        options: ReadOptions,
        separator: str,
        header_length: int,
        row_length: int,
    ) -> None:
        self._source = source
        self._options = options
        self._separator = separator
        self._header_length = header_length
        self._row_length = row_length
        self._width = len(source.header)

    def blocks(self, stream: IO[str], line: int) -> Iterator[Block]:
        """Yield the rest of the stream, which follows the line of that number."""
        texts = iter(lambda: self._read_piece(stream), "")
        pieces = map_ahead(lambda text: (text, self._split(text)), texts, pl.thread_pool_size())
        # After an error the threads must stop at once. Left to the garbage collector, they may be
        # joined from within a thread that is just starting, which deadlocks.
        with closing(pieces):
            for text, split in pieces:
                if split is None:
                    later_texts = (later for later, _ in pieces)
                    line = yield from self._irregular(text, later_texts, line)
                else:
                    cells, ends = split
                    starts = ends.shift(1, fill_value=0) + 1
                    yield Block(cells, starts + line)
                    line += ends[-1]

    def _irregular(self, text: str, later: Iterator[str], line: int) -> Generator[Block, None, int]:
        """Go row by row until a row ends where a piece of text does, and return its line."""
        waiting: deque[str] = deque()

        def lines() -> Iterator[str]:
            for piece in chain([text], later):
                waiting.extend(io.StringIO(piece, newline=""))
                while waiting:
                    yield waiting.popleft()

        records = Records(lines(), self._separator, self._source, line)
        rows = []
        for row in records:
            if self._even_out(row):
                rows.append(row)
            if not waiting:
                break
            if len(rows) == block_rows(self._width):
                yield self._block(rows)
                rows = []
        yield self._block(rows)
        return records.line

    def _read_piece(self, stream: IO[str]) -> str:
        """Read a block's text, and on to where the quotes balance if that is near.

        Polars can then split it.
        """
        parts = [stream.read(BLOCK_CHARACTERS), read_line(stream, self._source)]
        # Looking for a quote is much quicker than counting them, and most files have none.
        n_quotes = sum(part.count('"') for part in parts if '"' in part)
        while n_quotes % 2 == 1 and parts[-1] and len(parts) < 20:
            parts.append(read_line(stream, self._source))
            n_quotes += parts[-1].count('"')
        return "".join(parts)

    def _split(self, text: str) -> tuple[pl.DataFrame, pl.Series] | None:
        """As `split_regular`, less the empty cells beyond the table's width."""
        if not text.endswith("\n"):
            text += "\n"
        split = split_regular(text, self._separator, self._row_length)
        if split is None:
            return None
        cells, ends = split
        columns = cells.get_columns()
        if any(column.null_count() < len(column) for column in columns[self._width :]):
            return None
        return pl.DataFrame(dict(zip(self._source.names, columns, strict=False))), ends

    def _even_out(self, row: FileRow) -> bool:
        """Give the row the table's width, or return False if it is to be left out."""
        cells = row.cells
        if len(cells) == self._width:
            return True
        if self._is_ragged(row):
            ragged = self._options.ragged
            if ragged == "skip":
                self._source.note("left out rows with too few or too many cells", 1, "row")
                return False
            if ragged == "pad" and row.filled_length <= self._width:
                notice = "evened out rows with too few cells or spare empty ones"
                self._source.note(notice, 1, "row")
            else:
                self._refuse_ragged(row)
        del cells[self._width :]
        cells += [""] * (self._width - len(cells))
        return True

    def _is_ragged(self, row: FileRow) -> bool:
        filled_length = row.filled_length
        if filled_length == 0 or row.line in self._options.layout.skip_lines:
            return False
        # A spare empty cell in one row alone may be the trace of an unquoted separator.
        has_usual_length = len(row.cells) in (self._header_length, self._row_length)
        return filled_length > self._width or not has_usual_length

    def _refuse_ragged(self, row: FileRow) -> None:
        """Raise for a long row. The error of a short one waits, in case the row is a footnote."""
        waiting = self._source.short_rows
        waiting[row.line] = self._ragged_error(row)
        if len(row.cells) > self._width or len(waiting) > MAX_NOTES:
            raise waiting[min(waiting)]

    def _ragged_error(self, row: FileRow) -> FileError:
        names = self._source.names
        count = len(row.cells)
        if count < len(names):
            found = f"it ends before column {quoted(names[count])}"
        else:
            found = f"{quoted(row.cells[len(names)])} follows the last column, {quoted(names[-1])}"
        padding: list[str | Setting] = []
        if row.filled_length <= len(names):
            padding = [Setting("ragged", "pad"), " to even it out with missing values, or "]
        return FileError(
            f"{self._source.at(row.line)}: the row has {counted(count, 'cell')} and the header "
            f"{len(names):,}; {found}. Correct it (a cell that holds {self._separator[0]!r} "
            "needs quotes), or use ",
            *padding,
            Setting("ragged", "skip"),
            " to leave such rows out.",
        )

    def _block(self, rows: Sequence[FileRow]) -> Block:
        names = self._source.names
        columns = zip(*(row.cells for row in rows), strict=True) if rows else [()] * len(names)
        cells = pl.DataFrame(
            dict(zip(names, columns, strict=True)), schema=dict.fromkeys(names, pl.String)
        )
        return Block(cells, pl.Series([row.line for row in rows], dtype=pl.Int64))
