"""Rows on their way to a file of any format, and the writers of CSV and Parquet."""

import codecs
import gzip
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from io import BufferedIOBase, BytesIO
from pathlib import Path

import polars as pl

from nearkin.files.cells import FORMULA_START, NUMBER_STYLE, as_text, blank
from nearkin.files.parquet import output_metadata, scan_file
from nearkin.files.reading import FileTable
from nearkin.files.source import Notices, Source, block_rows
from nearkin.runtime.messages import Setting
from nearkin.table.numbers import CURRENCY, UNIT

# Texts that lose nothing as numbers, unlike the code 007 or the version 1.10.
_WHOLE = r"^(0|-?[1-9][0-9]{0,17})$"
_DECIMAL = r"^-?(0|[1-9][0-9]{0,14})(\.([0-9]{0,19}[1-9]|0))?(e[+-][0-9]{1,2})?$"
# Texts that start as a formula does, and those among them that are only a signed number.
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
    n_copied : int
        How many columns, from the first on, are the cells of `like`.
    number_formats : dict of str to str
        How a sheet is to show the numbers of some of the other columns.
    """

    header: list[str]
    cells: pl.DataFrame
    like: FileTable | None = field(default=None, repr=False)
    n_copied: int = 0
    number_formats: dict[str, str] = field(default_factory=dict)

    def styles(self, name: str) -> pl.Series | None:
        """Return the styles of a column that was copied from a sheet or from JSON Lines."""
        if self.like is None or not self.n_copied:
            return None
        return self.like.block.styles_of(name)

    def plain_values(self) -> dict[str, pl.Series]:
        """Return the values of cells copied from a text file that are plainly what they seem.

        A format with types can hold 12, 2.5, 2024-01-31 or true as such and lose nothing. Other
        cells, such as $5, NA or 007, are null here, and stay text.
        """
        table = self.like
        if table is None or table.source.format != "text" or not self.n_copied:
            return {}
        typed = {name: table.typed.get_column(first) for first, name in table.found.items()}
        label = table.found.get(table.roles.get("label", ""))
        values = {}
        for text in table.cells.iter_columns():
            column = typed.get(text.name)
            if column is None or (text.name == label and column.dtype == pl.String):
                plain = _plain_untyped(text, has_points=table.source.separator != ";")
            else:
                plain = _plain(text, column)
            values[text.name] = plain
        return values


def _plain(text: pl.Series, typed: pl.Series) -> pl.Series:
    """Return a column's typed values where its text is the usual way to write them."""
    if typed.dtype.is_numeric():
        return _where_matching(typed, text, r"^-?(0|[1-9][0-9]*)([.,][0-9]+)?([eE][+-]?[0-9]+)?$")
    if typed.dtype in (pl.Date, pl.Datetime):
        # A time with a zone stays text, since the typed value has been moved to UTC.
        return _where_matching(
            typed, text, r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?$"
        )
    if typed.dtype == pl.Boolean:
        return _where_matching(typed, text, "(?i)^(true|false)$")
    return text.clear(len(text))


def _plain_untyped(text: pl.Series, *, has_points: bool) -> pl.Series:
    """For a column that nothing has typed: the reading that fits most cells and changes none."""
    days = blank(text, ~text.str.contains(r"^\d{4}-\d\d-\d\d$"))
    readings = [
        _where_matching(text.cast(pl.Int64, strict=False), text, _WHOLE),
        days.str.to_date("%Y-%m-%d", strict=False).alias(text.name),
        _plain(text, text.str.to_lowercase() == "true"),
    ]
    if has_points:
        readings.append(_where_matching(text.cast(pl.Float64, strict=False), text, _DECIMAL))
    return max(readings, key=pl.Series.count)


def _where_matching(values: pl.Series, text: pl.Series, pattern: str) -> pl.Series:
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
    """Writes UTF-8 in the input's dialect.

    Against CSV injection, text that a spreadsheet would run as a formula gets a ' before it,
    unless `keep_formulas` is true.
    """

    def __init__(self, path: Path, notices: Notices, *, keep_formulas: bool) -> None:
        super().__init__(path)
        self._notices = notices
        self._keep_formulas = keep_formulas
        self._open = ExitStack()
        self._stream: BufferedIOBase | None = None
        self._separator = ","
        self._line_end = "\n"
        self._decimal_comma = False

    def append(self, rows: OutputRows) -> None:
        stream = self._stream or self._start(rows)
        columns = [self._text(rows, column) for column in rows.cells.iter_columns()]
        self._write(pl.DataFrame(columns), stream)

    def release(self) -> None:
        self._open.close()

    def _start(self, rows: OutputRows) -> BufferedIOBase:
        stream: BufferedIOBase = self._open.enter_context(self.path.open("wb"))
        if self.path.suffix.lower() == ".gz":
            # Without a name and a time, the same table gives the same bytes.
            packed = gzip.GzipFile("", "wb", compresslevel=6, fileobj=stream, mtime=0)
            stream = self._open.enter_context(packed)
        if rows.like is not None:
            self._follow_dialect(rows.like)
            # Without the mark, Excel garbles the accents that it read well in the input.
            if rows.like.source.encoding not in (None, "utf_8", "utf-8", "utf8", "ascii"):
                stream.write(codecs.BOM_UTF8)
        if _is_tsv(self.path):
            self._separator = "\t"
        header = self._guarded(pl.Series(rows.header, dtype=pl.String))
        self._write(header.to_frame().transpose(), stream)
        self._stream = stream
        return stream

    def _follow_dialect(self, table: FileTable) -> None:
        source = table.source
        self._line_end = source.line_end
        self._decimal_comma = table.decimal_comma
        if source.separator not in (None, " ") and not _is_tsv(source.path):
            self._separator = str(source.separator)
        elif self._decimal_comma:
            self._separator = ";"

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
        if column.dtype.is_temporal():
            return as_text(column)
        if styles is not None and self._decimal_comma:
            is_number = styles.str.starts_with(NUMBER_STYLE).fill_null(False)
            column = column.str.replace(".", ",", literal=True).zip_with(is_number, column)
        return self._guarded(as_text(column))

    def _guarded(self, text: pl.Series) -> pl.Series:
        """Return the text with a ' before each formula."""
        text = blank(text, text == "")  # Polars would write an empty text in quotes.
        if self._keep_formulas:
            return text
        risky = text.str.contains(_FORMULA)
        if not risky.any():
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
    """Sets blocks aside and joins them at the end, when it is known which columns are plain.

    Until then a column from a text file is kept twice: as its cells, and as its plain values.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._parts: list[Path] = []
        self._names: list[str] = []
        self._source: Source | None = None
        # By a column's position: the type of its first plain values, and whether all were such.
        self._plain_types: dict[int, object] = {}
        self._is_plain: dict[int, bool] = {}

    def append(self, rows: OutputRows) -> None:
        if rows.like is not None and rows.n_copied:
            self._source = rows.like.source
        # Parquet needs distinct names.
        are_distinct = len(set(rows.header)) == len(rows.header)
        self._names = rows.header if are_distinct else rows.cells.columns
        columns = {f"cells {j}": column for j, column in enumerate(rows.cells.iter_columns())}
        for j, (name, values) in enumerate(rows.plain_values().items()):
            n_filled = int((rows.cells.get_column(name) != "").sum())
            if n_filled:
                self._track_plain(j, values, n_filled)
                columns[f"plain {j}"] = values
            else:  # A column without a type can be joined to any other.
                columns[f"plain {j}"] = pl.Series([None] * len(values))
        part = self.path.with_name(f"{len(self._parts)}.part")
        self._parts.append(part)
        pl.DataFrame(columns).write_parquet(part, compression="lz4")

    def _track_plain(self, position: int, values: pl.Series, n_filled: int) -> None:
        """Record whether a column is still plain, with the values of one more block."""
        # Blocks of a column that nothing has typed may differ: numbers here, dates there.
        own_type = pl.Float64 if values.dtype.is_numeric() else values.dtype
        first_type = self._plain_types.setdefault(position, own_type)
        was_plain = self._is_plain.get(position, True)
        is_plain = first_type == own_type and values.count() == n_filled
        self._is_plain[position] = was_plain and is_plain

    def finish(self) -> None:
        chosen = []
        for j, name in enumerate(self._names):
            stored = f"plain {j}" if self._is_plain.get(j) else f"cells {j}"
            chosen.append(pl.col(stored).alias(name))
        parts = [scan_file(part).select(chosen) for part in self._parts]
        # A column of whole numbers in one block may have fractions in the next.
        joined = pl.concat(parts, how="vertical_relaxed")
        source = self._source
        metadata = None
        if source is not None and (source.pandas or source.kinds):
            metadata = partial(output_metadata, source)
        joined.sink_parquet(self.path, metadata=metadata)
