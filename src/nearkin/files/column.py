"""One column of a block, as the parsers see it."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

import polars as pl

from nearkin.files.sheet_cells import clock_text
from nearkin.files.source import Block, Source
from nearkin.runtime.messages import FileError, quoted

# Neither "-" nor "none" is here: both often stand for zero.
HOLE_WORDS = (
    "na",
    "n/a",
    "n.a.",
    "#n/a",
    "#na",
    "<na>",
    "?",
    "null",
    "(null)",
    "\\n",
    "nan",
    "nat",
)
_SPACES = " \t\r\n\0\xa0\u2002\u2003\u2007\u2009\u200b\u202f\u3000\ufeff"


def strip(text: pl.Series) -> pl.Series:
    """Return the text without spaces around it, and null where nothing is left."""
    stripped = text.str.strip_chars(_SPACES)
    return blank(stripped, stripped == "")


def blank(values: pl.Series, where: pl.Series) -> pl.Series:
    """Return the values with nulls where the mask is true."""
    if not where.any():
        return values
    return pl.select(pl.when(~where.fill_null(False)).then(values)).to_series()


def is_hole_word(text: pl.Series) -> pl.Series:
    """Return which cells are a usual way of writing that there is no value."""
    return text.str.to_lowercase().is_in(HOLE_WORDS)


def spread_sample(values: pl.Series, size: int = 500) -> pl.Series:
    """Return `size` values from all over the column, less those that are null."""
    if len(values) > size:
        # Even steps could keep landing on the holes of a table that repeats itself.
        values = values.sample(size, seed=0)
    return values.drop_nulls()


def by_distinct(
    text: pl.Series, parse: Callable[[str], object], dtype: pl.DataType | type[pl.DataType]
) -> pl.Series:
    """Apply a Python function to each cell, calling it once for each distinct text."""
    distinct = text.drop_nulls().unique()
    return looked_up(text, distinct, pl.Series([parse(cell) for cell in distinct], dtype=dtype))


def looked_up(text: pl.Series, old: pl.Series, new: pl.Series) -> pl.Series:
    """Return `new` in the place of each `old`, and null for any other text."""
    if old.is_empty():
        return new.extend_constant(None, len(text))
    return text.replace_strict(old, new, default=None, return_dtype=new.dtype)


def as_text(values: pl.Series) -> pl.Series:
    """Return cells of any type as a person would write them."""
    if values.dtype.is_float():
        return values.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if values.dtype == pl.Datetime:
        zone = "%:z" if getattr(values.dtype, "time_zone", None) else ""
        return values.dt.to_string(f"%Y-%m-%d %H:%M:%S%.f{zone}")
    if values.dtype == pl.Time:
        return values.dt.to_string("%H:%M:%S%.f")
    write: Callable[..., str]
    if values.dtype == pl.Duration:
        write = clock_text
    elif values.dtype == pl.Binary:
        write = bytes.hex
    elif values.dtype.is_nested():
        write = json.JSONEncoder(ensure_ascii=False, default=str).encode
    else:
        return values.cast(pl.String)
    texts = [None if value is None else write(value) for value in values.to_list()]
    return pl.Series(values.name, texts, dtype=pl.String)


@dataclass
class Column:
    """The cells of the column `name`, with their places in the file.

    Attributes
    ----------
    parsed : Parsed or None
        The values, once they have been read.
    notes : list of str
        Notices that wait here so that their order does not depend on threads.
    """

    name: str
    block: Block
    source: Source
    parsed: "Parsed | None" = None
    notes: list[str] = field(default_factory=list)
    # Before Python 3.12, cached_property would make all threads wait on one lock.
    _text: pl.Series | None = None

    @property
    def cells(self) -> pl.Series:
        """The cells as they were."""
        return self.block.cells.get_column(self.name)

    @property
    def text(self) -> pl.Series:
        """The cells as trimmed text, null where empty."""
        if self._text is None:
            self._text = strip(as_text(self.cells))
        return self._text

    @property
    def stored_numbers(self) -> pl.Series | None:
        """Which cells a sheet stores as numbers, so that their decimal mark is not in doubt."""
        styles = self.block.styles
        if styles is None:
            return None
        return styles.get_column(self.name).str.starts_with("number:").fill_null(False)

    def first(self, where: pl.Series) -> str:
        """Return the text of the first cell where the mask is true."""
        return str(self.text[where.arg_true()[0]])

    def error(self, where: pl.Series, problem: str) -> FileError:
        """Return an error about the first cell where the mask is true."""
        place = self.source.at(self.block.lines[where.arg_true()[0]], self.name)
        return FileError(f"{place}: {quoted(self.first(where))} {problem}")


@dataclass
class Parsed:
    """A column's values, null where a cell could not be read.

    Attributes
    ----------
    readings : dict of str to polars.Series
        The values under each convention, such as day first and month first. There is one entry,
        under "", if no convention matters.
    unit : str or None
        The currency, percent sign or unit beside the numbers.
    """

    readings: dict[str, pl.Series] = field(default_factory=dict)
    unit: str | None = None

    @property
    def best(self) -> pl.Series:
        """The reading that makes sense of the most cells."""
        return min(self.readings.values(), key=pl.Series.null_count)

    @property
    def proof(self) -> str | None:
        """The convention that makes sense of more cells than the other, if one does."""
        failures = {name: values.null_count() for name, values in self.readings.items()}
        return min(failures, key=failures.__getitem__) if len(set(failures.values())) > 1 else None

    @property
    def doubtful(self) -> pl.Series:
        """Which cells the conventions read differently."""
        readings = list(self.readings.values())
        return readings[0].ne_missing(readings[-1])
