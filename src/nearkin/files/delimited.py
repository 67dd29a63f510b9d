"""Reading CSV and TSV files in blocks."""

import codecs
import gzip
import io
import re
import zlib
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, cast

import polars as pl
from charset_normalizer import from_bytes

from nearkin.files.layout import SAMPLE_ROWS, Row, find_header, usual_length
from nearkin.files.limits import SHEET_COLUMNS, check_columns, check_unpacked
from nearkin.files.options import Layout, ReadOptions
from nearkin.files.records import Records, read_line, split_regular
from nearkin.files.source import Block, Source, block_rows
from nearkin.files.threads import map_ahead
from nearkin.runtime.messages import FileError, counted, quoted

BLOCK_CHARACTERS = 4_000_000
_SAMPLE_CHARACTERS = 2_000_000
# The comma comes last, because files with the other separators often have commas in their cells.
_SEPARATORS = "\t;|,"
_DECIMAL_COMMA = re.compile(r"(-?[0-9.]+(,[0-9]+)?)?\s*")
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*')


def read_delimited(source: Source, options: ReadOptions) -> Iterator[Block]:
    """Yield the rows below the header, and fill in the layout of `source`."""
    layout = options.layout
    source.encoding = survey(source.path, layout)
    if source.encoding == "cp1252" and layout.encoding is None:
        source.note(f"read as Windows-1252; --encoding {layout.prefix}NAME names another encoding")
    with open_text(source.path, source.encoding, layout) as stream:
        separator, sample = _sample(stream, source, layout)
        source.separator = separator
        header = find_header(sample, source, layout)
        below = [row for row in sample if row.line > header.line]
        # An unnamed column at the end counts only if it holds something.
        span = len(header.cells)
        width = max(1, *(row.reach for row in (header, *below) if len(row.cells) == span))
        check_columns(width, source.at(header.line))
        source.header = header.cells[:width]

        stream.seek(0)
        head = Records(_lines(stream, source), separator, source)
        if header.line:
            next(row for row in head if row.line == header.line)
        body = _Body(source, options, separator, span, max(span, usual_length(below)))
        yield from body.blocks(stream, head.line)


def _lines(stream: IO[str], source: Source) -> Iterator[str]:
    return iter(partial(read_line, stream, source), "")


def _sample(stream: IO[str], source: Source, layout: Layout) -> tuple[str, list[Row]]:
    """Return the separator and the first rows."""
    lines: list[str] = []
    size = filled = 0
    wanted = SAMPLE_ROWS + (layout.header_line or 0)
    for line in _lines(stream, source):
        lines.append(line)
        size += len(line)
        filled += not line.isspace()
        if filled >= wanted or (size > _SAMPLE_CHARACTERS and len(lines) > wanted - SAMPLE_ROWS):
            break
    if lines and "\0" in lines[0].rstrip("\0\r\n"):
        raise FileError(
            f"{source.path} is not a table of text, or is in UTF-16 without a byte-order mark. "
            f"If it is the latter, use --encoding {layout.prefix}utf-16-le."
        )
    if lines and lines[0].endswith("\r\n"):
        source.line_end = "\r\n"
    hint = _EXCEL_HINT.fullmatch(lines[0]) if lines else None
    separator = layout.separator or (hint[1] if hint else _likeliest_separator(lines, source))
    records = Records(chain(lines, _lines(stream, source)), separator, source)
    rows = []
    for row in records:
        if len(row.cells) > SHEET_COLUMNS:  # Up to here, the rest may be a sheet's empty columns.
            check_columns(len(row.cells), source.at(row.line))
        rows.append(row)
        if records.line >= len(lines):
            break
    return separator, rows[1:] if hint else rows


def _likeliest_separator(lines: Sequence[str], source: Source) -> str:
    """Return the separator that splits the most rows, and into the same number of cells."""
    scores = {}
    for separator in _SEPARATORS:
        rows: list[Row] = []
        # The lines may end inside a quoted cell, and a wrong separator misplaces the quotes.
        with suppress(FileError):
            rows.extend(islice(Records(lines, separator, source), len(lines)))
        split = [row for row in rows if len(row.cells) > 1]
        usual = usual_length(split)
        # One stray semicolon in a single column does not make two columns.
        if len(split) >= min(2, len(rows)) and 5 * len(split) > sum(any(r.cells) for r in rows):
            scores[separator] = len(split) + sum(len(row.cells) == usual for row in split)
    # Below a lone name, 1,5 and 2,25 are the numbers of a single column.
    if (
        len(lines) > 1
        and "," not in lines[0]
        and all(map(_DECIMAL_COMMA.fullmatch, lines[1:]))
        and list(scores) == [","]
    ):
        return ";"
    return max(scores, key=scores.__getitem__, default=",")


class _Body:
    """The rows below the header, which has `span` cells; rows usually have `usual`."""

    def __init__(
        self, source: Source, options: ReadOptions, separator: str, span: int, usual: int
    ) -> None:
        self._source, self._options, self._separator = source, options, separator
        self._span, self._usual, self._width = span, usual, len(source.header)

    def blocks(self, stream: IO[str], line: int) -> Iterator[Block]:
        texts = iter(lambda: self._to_end_of_row(stream.read(BLOCK_CHARACTERS), stream), "")
        pieces = map_ahead(lambda text: (text, self._split(text)), texts)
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

    def _fit(self, row: Row) -> bool:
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
                raise self._ragged(row)
            self._source.note("evened out rows with too few cells or spare empty ones", 1, "row")
        cells[:] = cells[:width] + [""] * (width - len(cells))
        return True

    def _ragged(self, row: Row) -> FileError:
        names, count = self._source.names, len(row.cells)
        if count < len(names):
            found = f"it ends before column {quoted(names[count])}"
        else:
            found = f"{quoted(row.cells[len(names)])} follows the last column, {quoted(names[-1])}"
        pad = "" if row.reach > len(names) else "--ragged pad to even it out with holes, or "
        return FileError(
            f"{self._source.at(row.line)}: the row has {counted(count, 'cell')} and the header "
            f"{len(names):,}; {found}. Correct it (a cell that holds {self._separator!r} needs "
            f"quotes), or use {pad}--ragged skip to leave such rows out."
        )

    def _block(self, rows: Sequence[Row]) -> Block:
        names = self._source.names
        columns = zip(*(row.cells for row in rows), strict=True) if rows else [()] * len(names)
        cells = pl.DataFrame(
            dict(zip(names, columns, strict=True)), schema=dict.fromkeys(names, pl.String)
        )
        return Block(cells, pl.Series([row.line for row in rows], dtype=pl.Int64))


_SAMPLE_BYTES = 1 << 20
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


@contextmanager
def _open_bytes(path: Path) -> Iterator[IO[bytes]]:
    with path.open("rb") as stream:
        try:
            packed = stream.peek(2).startswith(b"\x1f\x8b")
            yield cast(IO[bytes], gzip.GzipFile(fileobj=stream)) if packed else stream
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise FileError(
                f"{path}: the gzip file is damaged or cut short ({error}). Get a new copy."
            ) from error


def survey(path: Path, layout: Layout) -> str:
    """Check the unpacked size before any of the file is kept, and return its encoding."""
    sample = b""
    with _open_bytes(path) as stream:
        while piece := stream.read(_SAMPLE_BYTES):
            check_unpacked(path, stream.tell())
            # ASCII says nothing about the encoding, and the first accent may come late.
            if not sample and not piece.isascii():
                # A line ends between characters, but for UTF-16, in which the piece does.
                sample = piece if 0 in piece[:100] else piece + stream.readline(_SAMPLE_BYTES)
    if layout.encoding is not None:
        return layout.encoding
    # Tables are full of signs and codes, so what decodes counts, not how much it looks like prose.
    matches = from_bytes(
        sample, cp_isolation=_ENCODINGS, threshold=10.0, preemptive_behaviour=False
    )
    fitting = {encoding for match in matches for encoding in match.could_be_from_charset}
    encoding = next((encoding for encoding in _ENCODINGS if encoding in fitting), None)
    if encoding is None:
        raise _undecodable(path, "UTF-8, UTF-16 or Windows-1252", layout)
    return "utf_8_sig" if sample.startswith(codecs.BOM_UTF8) else encoding


@contextmanager
def open_text(path: Path, encoding: str, layout: Layout) -> Iterator[IO[str]]:
    """Open the file with its line ends as they are."""
    with _open_bytes(path) as stream:
        try:
            text = io.TextIOWrapper(stream, encoding, newline="")
        except LookupError as error:
            raise FileError(
                f"There is no text encoding {quoted(encoding)}. "
                "Give --encoding a name such as utf-8, utf-16 or cp1250."
            ) from error
        try:
            with text:
                yield text
        except UnicodeError as error:
            raise _undecodable(path, encoding.replace("_", "-"), layout) from error


def _undecodable(path: Path, tried: str, layout: Layout) -> FileError:
    return FileError(
        f"{path} is not {tried} text throughout. Save it as CSV in UTF-8, or name its encoding, "
        f"as in --encoding {layout.prefix}cp1250."
    )
