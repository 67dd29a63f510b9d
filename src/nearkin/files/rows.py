"""Rows on their way to a file of any format."""

from dataclasses import dataclass, field

import polars as pl

from nearkin.files.cells import blank
from nearkin.files.reading import FileTable

_WHOLE = r"^(0|-?[1-9][0-9]{0,17})$"
_DECIMAL = (
    r"^-?(0|[1-9][0-9]{0,14})(\.([0-9]{0,19}[1-9]|0))?(e[+-][0-9]{1,2})?$"  # not version 1.10
)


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


def input_rows(table: FileTable, new: pl.DataFrame) -> OutputRows:
    """Return a table's cells as they were, followed by new columns."""
    cells = table.cells.hstack(_without_nan(new))
    return OutputRows([*table.source.header, *new.columns], cells, table, table.cells.width)


def result_rows(results: pl.DataFrame, like: FileTable | None) -> OutputRows:
    """Return rows that are all new."""
    return OutputRows(results.columns, _without_nan(results), like)


def _without_nan(new: pl.DataFrame) -> pl.DataFrame:
    return new.with_columns(pl.selectors.float().fill_nan(None))
