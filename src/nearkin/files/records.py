"""Splitting separated text into cells: with Polars where the text is regular, else with `csv`."""

import csv
import re
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nearkin.files import limits
from nearkin.files.layout import FileRow
from nearkin.files.source import Source
from nearkin.runtime.messages import FileError

ALIGNED = "  "
"""As a separator, any run of spaces. A single space can leave a cell empty, and a run cannot."""

_QUOTED_OR_SPACES = re.compile(r'(?<![^ ])("(?:[^"]|"")*+")| +')


class Records:
    """The rows in some lines of text, however irregular, each with its line number.

    Attributes
    ----------
    line : int
        The number of the last line taken.
    """

    def __init__(self, lines: Iterable[str], separator: str, source: Source, line: int = 0) -> None:
        self.line = line
        if separator == ALIGNED:
            lines = map(_single_spaced, lines)
            separator = " "
        self._lines = lines
        self._separator = separator
        self._source = source
        self._taken: list[str] = []  # the lines of the row that is being read
        self._padded = separator != " "  # whether spaces may stand around a quoted cell
        self._well_quoted = _well_quoted_row(separator, is_padded=self._padded)
        self._spaced_quote = re.compile(rf'(?:^|{re.escape(separator)}) +"')
        csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_CELL_CHARACTERS))

    def __iter__(self) -> Iterator[FileRow]:
        try:
            rows = csv.reader(
                self._take(), delimiter=self._separator, skipinitialspace=self._padded
            )
            for cells in rows:
                row = FileRow(self.line + 1, self._as_written(cells))
                self.line += len(self._taken)
                self._taken.clear()
                yield row
        except csv.Error as error:
            raise limits.long_cell_error(self._source.at(self.line + 1)) from error

    def _take(self) -> Iterator[str]:
        """Hand `csv` its lines, and keep those of the current row."""
        size = 0
        for line in self._lines:
            if not self._taken:
                size = 0
            size += len(line)
            if size > limits.MAX_ROW_CHARACTERS:
                raise limits.long_cell_error(self._source.at(self.line + 1))
            self._taken.append(line)
            yield line

    def _as_written(self, cells: list[str]) -> list[str]:
        """Undo the leniency of `csv`, which drops stray quotes and the spaces before a cell."""
        text = "".join(self._taken)
        if '"' in text and self._well_quoted.fullmatch(text):
            if not self._padded or self._spaced_quote.search(text):
                return cells
            return next(csv.reader([text], delimiter=self._separator))
        if len(self._taken) > 1 or (cells and cells[-1].endswith(("\r", "\n"))):
            raise FileError(
                f"{self._source.at(self.line + 1)}: a quotation mark opens a cell and is not "
                'closed at its end. Close it, or quote the cell and double the mark ("").'
            )
        return text.rstrip("\r\n").split(self._separator)


def _well_quoted_row(separator: str, *, is_padded: bool) -> re.Pattern[str]:
    """Return the pattern of a row in which a cell that opens with a quote also closes with one."""
    mark = re.escape(separator)
    padding = " *+" if is_padded else ""
    quoted_cell = rf'{padding}"(?:[^"]++|"")*+"{padding}'
    plain_cell = rf'(?!{padding}")[^{mark}\r\n]*+'
    cell = f"(?>{quoted_cell}|{plain_cell})"
    return re.compile(rf"{cell}(?:{mark}{cell})*+[\r\n]*")


def _single_spaced(line: str) -> str:
    """Return the line with one space for each run of them, except within quotes."""
    text = line.rstrip("\r\n")
    line_end = line[len(text) :]
    return _QUOTED_OR_SPACES.sub(lambda match: match[1] or " ", text.strip(" ")) + line_end


def _bits(codes: NDArray[np.uint8], character: str) -> NDArray[np.uint8]:
    """Return where a character is, eight places to a byte, which keeps the checks in the cache."""
    return np.packbits(codes == ord(character), bitorder="little")


def _before(bits: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return the places just before the given ones."""
    moved = bits >> np.uint8(1)
    moved[:-1] |= bits[1:] << 7
    return moved


def _inside(quotes: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return the places with an odd number of quotes at or before them, by a prefix XOR."""
    odd = quotes.copy()
    for shift in (1, 2, 4):
        odd ^= odd << shift
    # A byte's last bit now has its own parity. After an odd number of quotes, a whole byte flips.
    parities = np.bitwise_xor.accumulate(odd >> 7)
    odd[1:] ^= parities[:-1] * np.uint8(255)
    return odd


def _row_ends(data: bytes, separator: str, width: int) -> NDArray[np.int64] | None:
    """Return the last line of each row, or None if the text is not regular."""
    codes = np.frombuffer(data, np.uint8)
    separators = _bits(codes, separator)
    breaks = _bits(codes, "\n")
    returns = _bits(codes, "\r")
    quotes = _bits(codes, '"')
    inside = _inside(quotes)

    # A quote opens at the start of a cell and closes at its end; "" does both at once.
    content = ~(quotes | separators | breaks | returns)
    opens_late = content & _before(quotes & inside)
    closes_early = quotes & ~inside & _before(content)
    lone_returns = returns & ~_before(breaks)
    ends_inside = inside[-1] >> 7 == 1
    if ends_inside or (opens_late | closes_early | lone_returns).any():
        return None

    n_lines = int(np.bitwise_count(breaks).sum())
    ends = np.arange(1, n_lines + 1)
    if (breaks & inside).any():
        inside_by_byte = np.unpackbits(inside, bitorder="little")[: len(codes)]
        ends = ends[inside_by_byte[codes == ord("\n")] == 0]
    # Polars refuses a long row, so with the right total there is no short one either.
    n_separators = np.bitwise_count(separators & ~inside).sum()
    return ends if n_separators == len(ends) * (width - 1) else None


def split_regular(text: str, separator: str, width: int) -> tuple[pl.DataFrame, pl.Series] | None:
    """Return the cells, and each row's last line, if all rows are whole and properly quoted.

    Polars is many times faster than `csv`, but pads short rows and misreads stray quotes in
    silence, so it gets only text that has neither.
    """
    if not text.endswith("\n") or separator == ALIGNED or not separator.isascii():
        return None
    data = text.encode()
    ends = _row_ends(data, separator, width)
    if ends is None:
        return None
    schema = {str(position): pl.String for position in range(width)}
    # A first row of our own keeps Polars from taking the user's for a packed file's signature.
    header = f"{separator.join(schema)}\n".encode()
    try:
        cells = pl.read_csv(header + data, separator=separator, schema=schema)
    except pl.exceptions.PolarsError:
        return None
    if cells.height != len(ends):
        return None
    return cells, pl.Series(ends)
