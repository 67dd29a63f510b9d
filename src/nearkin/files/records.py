"""Splitting separated text into cells: with Polars where the text is regular, else with `csv`."""

import csv
import re
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np
import polars as pl

from nearkin.files import limits
from nearkin.files.header import Row
from nearkin.files.messages import FileError
from nearkin.files.source import Source


def read_line(stream: IO[str], source: Source) -> str:
    """Return the next line, without ever holding one that is past the limit."""
    line = stream.readline(limits.MAX_ROW_CHARACTERS + 1)
    if len(line) > limits.MAX_ROW_CHARACTERS:
        raise FileError(
            f"{source.path}: a line is longer than the limit of {limits.MAX_ROW_CHARACTERS:,} "
            "characters. Check that this is a table with one row a line."
        )
    return line


class Records:
    """The rows in some lines of text, however irregular, each with its line number.

    Attributes
    ----------
    line : int
        The number of the last line taken.
    """

    def __init__(self, lines: Iterable[str], separator: str, source: Source, line: int = 0) -> None:
        self.line = line
        self._lines, self._separator, self._source = lines, separator, source
        self._taken: list[str] = []
        mark = re.escape(separator)
        cell = rf'(?> *+"(?:[^"]++|"")*+" *+|(?! *")[^{mark}\r\n]*+)'
        self._well_quoted = re.compile(rf"{cell}(?:{mark}{cell})*+[\r\n]*")
        self._spaced_quote = re.compile(rf'(?:^|{mark}) +"')
        csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_CELL_CHARACTERS))

    def __iter__(self) -> Iterator[Row]:
        try:
            for cells in csv.reader(self._take(), delimiter=self._separator, skipinitialspace=True):
                row = Row(self.line + 1, self._as_written(cells))
                self.line += len(self._taken)
                self._taken.clear()
                yield row
        except csv.Error as error:
            raise limits.long_cell(self._source.at(self.line + 1)) from error

    def _take(self) -> Iterator[str]:
        size = 0
        for line in self._lines:
            size = size + len(line) if self._taken else len(line)
            if size > limits.MAX_ROW_CHARACTERS:
                raise limits.long_cell(self._source.at(self.line + 1))
            self._taken.append(line)
            yield line

    def _as_written(self, cells: list[str]) -> list[str]:
        """Undo the leniency of `csv`, which drops stray quotes and the spaces before a cell."""
        text = "".join(self._taken)
        if '"' in text and self._well_quoted.fullmatch(text):
            if self._spaced_quote.search(text):
                return cells
            return next(csv.reader([text], delimiter=self._separator))
        if len(self._taken) > 1 or (cells and cells[-1].endswith(("\r", "\n"))):
            raise FileError(
                f"{self._source.at(self.line + 1)}: a quotation mark opens a cell and is not "
                'closed at its end. Close it, or quote the cell and double the mark ("").'
            )
        return text.rstrip("\r\n").split(self._separator)


def split_regular(text: str, separator: str, width: int) -> tuple[pl.DataFrame, pl.Series] | None:
    """Return the cells, and each row's last line, if all rows are whole and properly quoted.

    Polars is many times faster than `csv`, but pads short rows and misreads stray quotes in
    silence, so it gets only text that has neither.
    """
    if not text.endswith("\n") or text.startswith("\ufeff") or not separator.isascii():
        return None
    data = text.encode()
    if '"' in text or "\r" in text:
        mark = f"\\x{ord(separator):02x}"
        regular = rf'\A(?:(?:"(?:[^"\r]|""|\r\n)*"|[^"{mark}\r\n]*)(?:{mark}|\r?\n))*\z'
        if not pl.Series([text]).str.contains(regular).item():
            return None
    codes = np.frombuffer(data, np.uint8)
    separators, breaks = codes == ord(separator), np.flatnonzero(codes == ord("\n"))
    ends = np.arange(1, len(breaks) + 1)
    if '"' in text:
        outside = ~np.logical_xor.accumulate(codes == ord('"'))
        separators &= outside
        ends = ends[outside[breaks]]
    # Polars refuses a long row, so with the right total there is no short one either.
    if np.count_nonzero(separators) != len(ends) * (width - 1):
        return None
    schema = {str(position): pl.String for position in range(width)}
    try:
        # A first row of our own keeps Polars from taking the user's for a packed file's signature.
        cells = pl.read_csv(
            f"{separator.join(schema)}\n".encode() + data, separator=separator, schema=schema
        )
    except pl.exceptions.PolarsError:
        return None
    return (cells, pl.Series(ends)) if cells.height == len(ends) else None
