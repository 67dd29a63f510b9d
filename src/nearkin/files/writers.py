"""Writing CSV and Parquet a block at a time."""

import codecs
import gzip
from contextlib import ExitStack
from functools import partial
from io import BufferedIOBase, BytesIO
from pathlib import Path

import polars as pl

from nearkin.files.cells import as_text, blank
from nearkin.files.parquet import pandas_metadata
from nearkin.files.rows import OutputRows
from nearkin.files.source import Notices, block_rows
from nearkin.runtime.messages import Setting
from nearkin.table.numbers import CURRENCY, UNIT

_FORMULA = r"^(\s*[=+@-]|[\t\r])"
_DIGITS = r"[.,]?[0-9][0-9.,'\u{2019}\p{Zs}]*([eE][+-]?[0-9]+)?"
_HARMLESS = rf"^\s*(-|[+-](?i:inf|infinity|nan)|[+-]? ?{CURRENCY}? ?{_DIGITS}{UNIT}?)\s*$"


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
