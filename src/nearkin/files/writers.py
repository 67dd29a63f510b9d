"""Rows on their way to a file of any format, and the writers of CSV and Parquet."""

import codecs
import gzip
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from io import BufferedIOBase, BytesIO
from pathlib import Path

import polars as pl

from nearkin.files.cells import FORMULA_START, as_text, blank
from nearkin.files.parquet import pandas_metadata
from nearkin.files.reading import FileTable
from nearkin.files.source import Notices, block_rows
from nearkin.runtime.messages import Setting
from nearkin.table.numbers import CURRENCY, UNIT

_WHOLE = r"^(0|-?[1-9][0-9]{0,17})$"
_DECIMAL = (
    r"^-?(0|[1-9][0-9]{0,14})(\.([0-9]{0,19}[1-9]|0))?(e[+-][0-9]{1,2})?$"  # not version 1.10
)
_FORMULA = f"^({FORMULA_START})"
_DIGITS = r"[.,]?[0-9][0-9.,'\u{2019}\p{Zs}]*([eE][+-]?[0-9]+)?"
_HARMLESS = rf"^\s*(-|[+-](?i:inf|infinity|nan)|[+-]? ?{CURRENCY}? ?{_DIGITS}{UNIT}?)\s*$"


@dataclass(frozen=True)
class OutputRows:
    """Cells to write.

    Attributes
    ----------
    header : list of str
        The column names as they are to be shown, which may be empty or repeat.
    cells : polars.DataFrame
    like : FileTable or None
        The table whose layout the file should follow.
    copied : int
        How many columns, from the first on, are the cells of `like`.
    """

    header: list[str]
    cells: pl.DataFrame
    like: FileTable | None = field(default=None, repr=False)
    copied: int = 0

    def styles(self, name: str) -> pl.Series | None:
        """Return the styles of a column that was copied from a sheet."""
        styles = self.like.block.styles if self.like is not None and self.copied else None
        return styles.get_column(name) if styles is not None and name in styles else None

    def plain_values(self) -> dict[str, pl.Series]:
        """Return the values of cells copied from a text file that are plainly what they seem.

        A format with types can hold 12, 2.5, 2024-01-31 or true as such and lose nothing. Other
        cells, such as $5, NA or 007, are null here, and stay text.
        """
        table = self.like
        if table is None or table.source.format != "text" or not self.copied:
            return {}
        typed = {name: table.typed.get_column(first) for first, name in table.found.items()}
        shown = table.found.get(table.roles.get("label", ""))
        values = {}
        for text in table.cells.iter_columns():
            column = typed.get(text.name)
            if column is None or (text.name == shown and column.dtype == pl.String):
                plain = _plain_untyped(text, has_points=table.source.separator != ";")
            else:
                plain = _plain(text, column)
            values[text.name] = plain
        return values


def _plain(text: pl.Series, typed: pl.Series) -> pl.Series:
    if typed.dtype.is_numeric():
        return _only(typed, text, r"^-?(0|[1-9][0-9]*)([.,][0-9]+)?([eE][+-]?[0-9]+)?$")
    if typed.dtype in (pl.Date, pl.Datetime):
        # A time with a zone stays text, since the typed value has been moved to UTC.
        return _only(typed, text, r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?$")
    if typed.dtype == pl.Boolean:
        return _only(typed, text, "(?i)^(true|false)$")
    return text.clear(len(text))


def _plain_untyped(text: pl.Series, *, has_points: bool) -> pl.Series:
    """For a column that nothing has typed: the reading that fits most cells and changes none."""
    days = blank(text, ~text.str.contains(r"^\d{4}-\d\d-\d\d$"))
    readings = [
        _only(text.cast(pl.Int64, strict=False), text, _WHOLE),
        days.str.to_date("%Y-%m-%d", strict=False).alias(text.name),
        _plain(text, text.str.to_lowercase() == "true"),
    ]
    if has_points:
        readings.append(_only(text.cast(pl.Float64, strict=False), text, _DECIMAL))
    return max(readings, key=pl.Series.count)


def _only(values: pl.Series, text: pl.Series, pattern: str) -> pl.Series:
    return blank(values, ~text.str.contains(pattern)).alias(text.name)


class Writer:
    """Writes blocks of rows to `path`."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def check_size(self, rows: int, columns: int) -> None:
        """Refuse a table that the format cannot hold."""

    def append(self, rows: OutputRows) -> None:
        """Write a block; the first one brings the header."""
        raise NotImplementedError

    def finish(self) -> None:
        """Complete the file."""
        self.release()

    def release(self) -> None:
        """Close whatever is open, whether or not the file is complete."""


class CsvWriter(Writer):
    """Writes UTF-8 in the input's dialect. Formulas are neutralised if there are `notices`."""

    def __init__(self, path: Path, notices: Notices | None) -> None:
        super().__init__(path)
        self._notices = notices
        self._open = ExitStack()
        self._stream: BufferedIOBase | None = None
        self._separator, self._line_end, self._decimal_comma = ",", "\n", False

    def append(self, rows: OutputRows) -> None:
        stream = self._stream or self._start(rows)
        columns = [self._text(rows, column) for column in rows.cells.iter_columns()]
        self._write(pl.DataFrame(columns), stream)

    def release(self) -> None:
        self._open.close()

    def _start(self, rows: OutputRows) -> BufferedIOBase:
        stream: BufferedIOBase = self._open.enter_context(self.path.open("wb"))
        if self.path.suffix.lower() == ".gz":
            stream = self._open.enter_context(gzip.GzipFile("", "wb", 6, stream, mtime=0))
        if rows.like is not None:
            source = rows.like.source
            self._line_end, self._decimal_comma = source.line_end, rows.like.decimal_comma
            if source.separator not in (None, " ") and not _is_tsv(source.path):
                self._separator = str(source.separator)
            elif self._decimal_comma:
                self._separator = ";"
            # Without the mark, Excel garbles the accents that it read well in the input.
            if source.encoding not in (None, "utf_8", "utf-8", "utf8", "ascii"):
                stream.write(codecs.BOM_UTF8)
        if _is_tsv(self.path):
            self._separator = "\t"
        header = self._safe(pl.Series(rows.header, dtype=pl.String))
        self._write(header.to_frame().transpose(), stream)
        self._stream = stream
        return stream

    def _write(self, cells: pl.DataFrame, stream: BufferedIOBase) -> None:
        for part in cells.iter_slices(block_rows(cells.width)):
            # Polars writes past a gzip stream to the file beneath it.
            buffer = BytesIO()
            part.write_csv(
                buffer,
                include_header=False,
                separator=self._separator,
                line_terminator=self._line_end,
            )
            stream.write(buffer.getbuffer())

    def _text(self, rows: OutputRows, column: pl.Series) -> pl.Series:
        styles = rows.styles(column.name)
        if styles is not None and column.dtype == pl.Boolean:
            return as_text(column).str.to_uppercase()
        if column.dtype.is_numeric():
            # A sheet does not tell 12 from 12.0, and shows neither with a point.
            text = column.cast(pl.String) if styles is None else as_text(column)
            return text.str.replace(".", ",", literal=True) if self._decimal_comma else text
        return as_text(column) if column.dtype.is_temporal() else self._safe(as_text(column))

    def _safe(self, text: pl.Series) -> pl.Series:
        text = blank(text, text == "")
        if self._notices is None or not (risky := text.str.contains(_FORMULA)).any():
            return text
        risky = (risky & ~text.str.contains(_HARMLESS)).fill_null(False)
        self._notices.add(
            (
                f"{self.path.name}: put ' before text that a spreadsheet would run as a formula; ",
                Setting("keep_formulas"),
                " writes it as it was",
            ),
            int(risky.sum()),
            "cell",
        )
        return ("'" + text).zip_with(risky, text).alias(text.name)


def _is_tsv(path: Path) -> bool:
    return path.name.lower().endswith((".tsv", ".tsv.gz", ".tab", ".txt"))


class ParquetWriter(Writer):
    """Sets blocks aside and joins them at the end, when it is known which columns are plain."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._parts: list[Path] = []
        self._names: list[str] = []
        self._plain: dict[str, bool] = {}
        self._families: dict[str, object] = {}
        self._pandas: str | None = None

    def append(self, rows: OutputRows) -> None:
        if rows.like is not None and rows.copied:
            self._pandas = rows.like.source.pandas
        # Parquet needs distinct names.
        distinct = len(set(rows.header)) == len(rows.header)
        self._names = rows.header if distinct else rows.cells.columns
        columns = {f"cells {n}": column for n, column in enumerate(rows.cells.iter_columns())}
        for position, (name, values) in enumerate(rows.plain_values().items()):
            filled = (rows.cells.get_column(name) != "").sum()
            key = f"plain {position}"
            # Blocks of a column that nothing has typed may differ: numbers here, dates there.
            family = pl.Float64 if values.dtype.is_numeric() else values.dtype
            agrees = not filled or self._families.setdefault(key, family) == family
            self._plain[key] = self._plain.get(key, True) and agrees and values.count() == filled
            columns[key] = values if filled else pl.Series([None] * len(values))
        self._parts.append(self.path.with_name(f"{len(self._parts)}.part"))
        pl.DataFrame(columns).write_parquet(self._parts[-1], compression="lz4")

    def finish(self) -> None:
        plain = {key for key in self._families if self._plain[key]}
        chosen = [
            pl.col(f"{'plain' if f'plain {n}' in plain else 'cells'} {n}").alias(name)
            for n, name in enumerate(self._names)
        ]
        parts = [pl.scan_parquet(part, glob=False, hive_partitioning=False) for part in self._parts]
        # A column of whole numbers in one block may have fractions in the next.
        joined = pl.concat([part.select(chosen) for part in parts], how="vertical_relaxed")
        metadata = partial(pandas_metadata, self._pandas) if self._pandas else None
        joined.sink_parquet(self.path, metadata=metadata)
