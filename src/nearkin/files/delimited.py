"""Reading separated text, such as CSV and TSV, in blocks."""

import io
import re
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import IO

import polars as pl

from nearkin.files.data_rows import MAX_NOTES
from nearkin.files.layout import (
    SAMPLE_ROWS,
    FileRow,
    find_header,
    heads_figures,
    usual_length,
)
from nearkin.files.limits import SHEET_COLUMNS, check_columns
from nearkin.files.options import Layout, ReadOptions
from nearkin.files.records import ALIGNED, Records, split_regular
from nearkin.files.source import Block, Source, block_rows
from nearkin.files.text_stream import open_text, read_line, read_lines
from nearkin.runtime.messages import FileError, Setting, counted, quoted
from nearkin.runtime.threads import map_ahead

BLOCK_CHARACTERS = 4_000_000
_SAMPLE_CHARACTERS = 2_000_000
# The comma comes last, because files with the other separators often have commas in their cells.
_SEPARATORS = "\t;|,"
_DECIMAL_COMMA = re.compile(r"(-?[0-9.]+(,[0-9]+)?)?\s*")
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*')
_QUOTED_OR_NUMBER = re.compile(r'(?<!\S)("(?:[^"]|"")*+"|-?[0-9.]+(,[0-9]+)?)(?!\S)')


def read_delimited(source: Source, options: ReadOptions) -> Iterator[Block]:
    """Yield the rows below the header, and fill in the layout of `source`."""
    layout = options.layout
    with open_text(source, layout) as stream:
        separator, sample = _sample(stream, source, layout)
        source.separator = separator[0]
        header = find_header(sample, source, layout)
        below = [row for row in sample if row.line > header.line]
        if _has_row_names(header, below, stream, source):
            header.cells.insert(0, "")
            source.note("took the first cell of each row for its name, as R writes them")
        # An unnamed column at the end counts only if it holds something.
        span = len(header.cells)
        width = max(1, *(row.reach for row in (header, *below) if len(row.cells) == span))
        check_columns(width, source.at(header.line))
        source.header = header.cells[:width]

        stream.seek(0)
        head = Records(read_lines(stream, source), separator, source)
        if header.line:
            next(row for row in head if row.line == header.line)
        body = _Body(source, options, separator, span, max(span, usual_length(below)))
        yield from body.blocks(stream, head.line)


def _has_row_names(
    header: FileRow, below: Sequence[FileRow], stream: IO[str], source: Source
) -> bool:
    """Whether each row starts with a name of its own that the header lacks, as in R's tables."""
    rows = [row.cells for row in below if row.filled]
    if not rows or any(len(cells) != len(header.cells) + 1 for cells in rows):
        return False
    if len({cells[0] for cells in rows}) < len(rows) or not any(c[-1].strip() for c in rows):
        return False
    # An unquoted comma in every row gives a spare cell too, but R puts its names in quotes.
    stream.seek(0)
    line = next(islice(read_lines(stream, source), below[0].line - 1, None))
    return source.separator != "," or line.startswith('"')


def _sample(stream: IO[str], source: Source, layout: Layout) -> tuple[str, list[FileRow]]:
    """Return the separator and the first rows."""
    lines: list[str] = []
    size = filled = 0
    wanted = SAMPLE_ROWS + (layout.header_line or 0)
    for line in read_lines(stream, source):
        lines.append(line)
        size += len(line)
        filled += not line.isspace()
        if filled >= wanted or (size > _SAMPLE_CHARACTERS and len(lines) > wanted - SAMPLE_ROWS):
            break
    if lines and "\0" in lines[0].rstrip("\0\r\n"):
        raise FileError(
            f"{source.path} is not a table of text, or is in UTF-16 without a byte-order mark. "
            "If it is the latter, use ",
            layout.setting("encoding", "utf-16-le"),
            ".",
        )
    if lines and lines[0].endswith("\r\n"):
        source.line_end = "\r\n"
    hint = _EXCEL_HINT.fullmatch(lines[0]) if lines else None
    separator = layout.separator or (hint[1] if hint else None)
    if separator is None or separator == " ":
        table = [
            line
            for number, line in enumerate(lines, start=1)
            if number >= (layout.header_line or 0)
            and number not in layout.skip_lines
            and line.strip()
        ]
        spaces = _spacing(table, source)
        rival = None if separator else _likeliest_separator(lines, source)
        if separator is None and _is_spaced(table, spaces, rival, source):
            remedy = layout.setting("separator", ",")
            source.note(("split the lines at spaces; ", remedy, " keeps them whole"))
            separator = " "
        separator = spaces if separator else rival or ","
    records = Records(chain(lines, read_lines(stream, source)), separator, source)
    rows = []
    for row in records:
        if len(row.cells) > SHEET_COLUMNS:  # Up to here, the rest may be a sheet's empty columns.
            check_columns(len(row.cells), source.at(row.line))
        rows.append(row)
        if records.line >= len(lines):
            break
    return separator, rows[1:] if hint else rows


def _split(lines: Sequence[str], separator: str, source: Source) -> list[FileRow]:
    rows: list[FileRow] = []
    # The lines may end inside a quoted cell, and a wrong separator misplaces the quotes.
    with suppress(FileError):
        rows.extend(islice(Records(lines, separator, source), len(lines)))
    return rows


def _spacing(lines: Sequence[str], source: Source) -> str:
    """Return a single space if that gives all rows one length, and otherwise any run of them."""
    header, *below = _split(lines, " ", source) or [FileRow(0, [])]
    spare = {len(row.cells) - len(header.cells) for row in below}
    return " " if spare in ({0}, {1}) and all(header.cells[1:-1]) else ALIGNED


def _is_spaced(lines: Sequence[str], spaces: str, rival: str | None, source: Source) -> bool:
    """Whether spaces separate the cells, and are not just within those of `rival` or of none."""
    rows = _split(lines, spaces, source)
    usual = usual_length(rows[1:])
    # A title may stand above the names, if these plainly are such.
    start = next((at for at, row in enumerate(rows) if len(row.cells) == usual), 0)
    if start and usual > 2 and heads_figures(rows[start], rows[start + 1 :]):
        rows, lines = rows[start:], lines[rows[start].line - 1 :]
    if len(rows) < 2 or len(rows[0].cells) < 2:
        return False
    header, *below = rows
    bare = [_QUOTED_OR_NUMBER.sub("_", line.strip()) for line in lines]
    if rival and any(rival in line for line in bare):
        return False
    if "  " in bare[0]:  # aligned columns, whose gaps will be refused as ragged rows
        return usual > 1
    alike = sum(len(row.cells) == usual for row in below)
    # In a file called CSV, two words a line are more likely one column, such as "full name".
    is_one_column = (
        len(header.cells) == 2
        and ".csv" in source.path.name.lower()
        and '"' not in lines[0]
        and set("".join(bare[1:])) != set("_ ")
    )
    return usual - len(header.cells) in (0, 1) and 5 * alike >= 4 * len(below) and not is_one_column


def _likeliest_separator(lines: Sequence[str], source: Source) -> str | None:
    """Return the separator that splits the most rows, and into the same number of cells."""
    scores = {}
    for separator in _SEPARATORS:
        rows = _split(lines, separator, source)
        split = [row for row in rows if len(row.cells) > 1]
        usual = usual_length(split)
        # One stray semicolon in a single column does not make two columns.
        if len(split) >= min(2, len(rows)) and 5 * len(split) > sum(any(r.cells) for r in rows):
            # Of two alike, the one with fewer rows has found the line breaks within quotes.
            scores[separator] = len(split) + sum(len(r.cells) == usual for r in split), -len(rows)
    # Below a lone name, 1,5 and 2,25 are the numbers of a single column.
    if (
        len(lines) > 1
        and "," not in lines[0]
        and all(map(_DECIMAL_COMMA.fullmatch, lines[1:]))
        and list(scores) == [","]
    ):
        return ";"
    return max(scores, key=scores.__getitem__, default=None)


class _Body:
    """The rows below the header, which has `span` cells; rows usually have `usual`."""

    def __init__(
        self, source: Source, options: ReadOptions, separator: str, span: int, usual: int
    ) -> None:
        self._source, self._options, self._separator = source, options, separator
        self._span, self._usual, self._width = span, usual, len(source.header)

    def blocks(self, stream: IO[str], line: int) -> Iterator[Block]:
        texts = iter(lambda: self._to_end_of_row(stream.read(BLOCK_CHARACTERS), stream), "")
        pieces = map_ahead(lambda text: (text, self._split(text)), texts, pl.thread_pool_size())
        for text, split in pieces:
            if split is None:
                line = yield from self._irregular(text, (later for later, _ in pieces), line)
            else:
                cells, ends = split
                yield Block(cells, ends.shift(1, fill_value=0) + line + 1)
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
            if self._fit(row):
                rows.append(row)
            if not waiting:
                break
            if len(rows) == block_rows(self._width):
                yield self._block(rows)
                rows = []
        yield self._block(rows)
        return records.line

    def _to_end_of_row(self, text: str, stream: IO[str]) -> str:
        """Read on to where the quotes balance, if that is near, so that Polars can take over."""
        pieces = [text, read_line(stream, self._source)]
        quotes = sum(piece.count('"') for piece in pieces if '"' in piece)
        while quotes % 2 and pieces[-1] and len(pieces) < 20:
            pieces.append(read_line(stream, self._source))
            quotes += pieces[-1].count('"')
        return "".join(pieces)

    def _split(self, text: str) -> tuple[pl.DataFrame, pl.Series] | None:
        ended = text if text.endswith("\n") else text + "\n"
        if (split := split_regular(ended, self._separator, self._usual)) is None:
            return None
        columns = split[0].get_columns()
        if any(column.null_count() < len(column) for column in columns[self._width :]):
            return None
        return pl.DataFrame(dict(zip(self._source.names, columns, strict=False))), split[1]

    def _fit(self, row: FileRow) -> bool:
        """Give the row the table's width, or say that it is to be left out."""
        cells, width, ragged = row.cells, self._width, self._options.ragged
        if len(cells) == width:
            return True
        spills = row.reach > width
        # A spare empty cell in one row alone may be the trace of an unquoted separator.
        fits = len(cells) in (self._span, self._usual) and not spills
        if not (fits or row.line in self._options.layout.skip_lines or not row.reach):
            if ragged == "skip":
                self._source.note("left out rows with too few or too many cells", 1, "row")
                return False
            if ragged is None or spills:
                waiting = self._source.short_rows
                waiting[row.line] = self._ragged(row)
                if len(cells) > width or len(waiting) > MAX_NOTES:
                    raise waiting[min(waiting)]
            else:
                notice = "evened out rows with too few cells or spare empty ones"
                self._source.note(notice, 1, "row")
        cells[:] = cells[:width] + [""] * (width - len(cells))
        return True

    def _ragged(self, row: FileRow) -> FileError:
        names, count = self._source.names, len(row.cells)
        if count < len(names):
            found = f"it ends before column {quoted(names[count])}"
        else:
            found = f"{quoted(row.cells[len(names)])} follows the last column, {quoted(names[-1])}"
        pad = (Setting("ragged", "pad"), " to even it out with missing values, or ")
        return FileError(
            f"{self._source.at(row.line)}: the row has {counted(count, 'cell')} and the header "
            f"{len(names):,}; {found}. Correct it (a cell that holds {self._separator[0]!r} "
            "needs quotes), or use ",
            *(() if row.reach > len(names) else pad),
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
