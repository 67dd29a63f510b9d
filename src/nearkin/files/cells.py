"""A file's cells, as Polars series.

A column of a sheet may mix numbers, dates and text, which no frame can hold. So each such cell is
kept as text, with a style such as "number:0.00" from which it can be restored exactly.
"""

import datetime as dt
import json
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np
import polars as pl

from nearkin.table.columns import Coded, Column
from nearkin.table.fields import Field
from nearkin.table.text import SPACES

_FAMILIES: dict[object, str] = {
    **dict.fromkeys((pl.String, pl.Null, pl.Categorical, pl.Enum), "text"),
    pl.Boolean: "boolean",
    pl.Date: "date",
    pl.Datetime: "date",
    pl.Time: "time of day",
    pl.Duration: "duration",
}
_DTYPES = {"boolean": pl.Boolean(), "time of day": pl.Time(), "set": pl.List(pl.String)}
BUILT_IN = "built-in "
"""Before its id, this stands for a number format that the workbook does not spell out."""
NUMBER_STYLE = "number:"
"""The start of the style of a cell that the file stores as a number."""
FORMULA_START = r"\s*[=+@-]|[\t\r]"
"""A spreadsheet may run a text that starts so as a formula."""


def stored_family(dtype: pl.DataType) -> str | None:
    """Return what a column's type says of its cells, and None if they are nested or binary."""
    if isinstance(dtype, pl.List | pl.Array):
        has_plain_members = not dtype.inner.is_nested() and dtype.inner != pl.Binary
        return "set" if has_plain_members else None
    return "number" if dtype.is_numeric() else _FAMILIES.get(dtype.base_type())


def strip(text: pl.Series) -> pl.Series:
    """Return the text without spaces around it, and null where nothing is left."""
    stripped = text.str.strip_chars(SPACES)
    return blank(stripped, stripped == "")


def blank(values: pl.Series, where: pl.Series) -> pl.Series:
    """Return the values with nulls where the mask is true."""
    if not where.any():
        return values
    return pl.select(pl.when(~where.fill_null(False)).then(values)).to_series()


def unguarded(text: pl.Series) -> pl.Series:
    """Return a text file's cells without the ' that keeps a spreadsheet from running them."""
    if not text.str.starts_with("'").any():
        return text
    return text.str.replace(f"^'({FORMULA_START})", "${1}")


def spread_sample(values: pl.Series, size: int = 500) -> pl.Series:
    """Return `size` values from all over the column, less those that are null."""
    if len(values) > size:
        # Even steps could keep landing on the missing cells of a table that repeats itself.
        values = values.sample(size, seed=0)
    return values.drop_nulls()


def unwrapped(values: pl.Series) -> pl.Series:
    """Return an Arrow extension type's cells as they are stored, and periods as their starts."""
    dtype = values.dtype
    if not isinstance(dtype, pl.BaseExtension):
        return values
    stored = values.ext.storage()
    if dtype.ext_name() != "pandas.period" or not find_spec("pandas"):
        return stored
    import pandas as pd

    period = pd.PeriodDtype(json.loads(dtype.ext_metadata() or "")["freq"])
    ordinals = stored.fill_null(pd.NaT.value).to_numpy()
    starts = pd.arrays.PeriodArray(ordinals, period).to_timestamp()
    return _days_if_whole(pl.Series(values.name, starts.to_numpy().astype("M8[us]")))


def _days_if_whole(times: pl.Series) -> pl.Series:
    are_midnights = (times == times.dt.truncate("1d")).all()
    return times.cast(pl.Date) if are_midnights else times


def as_text(values: pl.Series) -> pl.Series:
    """Return cells of any type as a person would write them."""
    values = unwrapped(values)
    if values.dtype.is_float():
        return values.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if values.dtype == pl.Datetime:
        zone = "%:z" if getattr(values.dtype, "time_zone", None) else ""
        return values.dt.to_string(f"%Y-%m-%d %H:%M:%S%.f{zone}")
    if values.dtype == pl.Time:
        return values.dt.to_string("%H:%M:%S%.f")
    write: Callable[..., str]
    if values.dtype == pl.Duration:
        write = _clock_text
    elif values.dtype == pl.Binary:
        write = bytes.hex
    elif values.dtype.is_nested():
        write = json.JSONEncoder(ensure_ascii=False, default=str).encode
    else:
        return values.cast(pl.String)
    texts = [None if value is None else write(value) for value in values.to_list()]
    return pl.Series(values.name, texts, dtype=pl.String)


def as_series(field: Field, column: Column) -> pl.Series:
    """Return a column that has been read, under its field's name."""
    values = column.native
    if isinstance(values, Coded):
        cells = values.cells
        if field.family == "set":
            cells = [sorted(str(each) for each in cell if each is not None) for cell in cells]
        distinct = pl.Series(cells, dtype=_DTYPES.get(field.family, pl.String))
        # The code of a missing cell is -1, which finds the null at the end.
        values = distinct.extend_constant(None, 1).gather(values.codes)
    elif isinstance(values, np.ndarray):
        values = pl.Series(values)
        if values.dtype == pl.Datetime:
            values = _days_if_whole(values)
    elif field.is_ignored:
        values = strip(as_text(values))
    series: pl.Series = _narrowed(values) if field.family == "number" else values
    return series.alias(str(field.name))


def _narrowed(values: pl.Series) -> pl.Series:
    """Int64 if every number is whole, so that 12.0 reads as 12 does, and else Float64."""
    if values.dtype.is_integer():
        whole = values.cast(pl.Int64, strict=False)
        # As floats, integers beyond Int64 would lose their last digits.
        return whole if whole.null_count() == values.null_count() else values
    values = values.cast(pl.Float64).fill_nan(None)
    # The first values usually show a fraction, and spare a pass over the column.
    if _are_whole(values.head(100)) and _are_whole(values) and (values.abs() < 2**53).all():
        return values.cast(pl.Int64)
    return values


def _are_whole(values: pl.Series) -> bool:
    return (values == values.floor()).all()


def _int_or_float(values: pl.Series) -> pl.Series:
    """Return the values as Int64 if that holds each of them, and else as Float64."""
    whole = values.cast(pl.Int64, strict=False)
    return whole if whole.null_count() == values.null_count() else values.cast(pl.Float64)


def _clock_text(length: dt.timedelta) -> str:
    """Return a duration as hours, minutes and seconds, such as 30:05:00."""
    minutes, rest = divmod(abs(length), dt.timedelta(minutes=1))
    fraction = f".{rest.microseconds:06}".rstrip(".0")
    sign = "-" if length < dt.timedelta(0) else ""
    return f"{sign}{minutes // 60}:{minutes % 60:02}:{rest.seconds:02}{fraction}"


def _duration(text: str) -> dt.timedelta:
    hours, minutes, seconds = map(float, text.lstrip("-").split(":"))
    length = dt.timedelta(hours=hours, minutes=minutes, seconds=seconds)
    return -length if text.startswith("-") else length


_RESTORERS: dict[str, Callable[[str], Any]] = {
    "number": lambda text: int(text) if text.lstrip("-").isdigit() else float(text),
    "code": int,
    "boolean": lambda text: text == "TRUE",
    "date": dt.datetime.fromisoformat,
    "time": lambda text: (dt.datetime.min + _duration(text)).time(),
    "duration": _duration,
}


def text_and_style(value: Any, number_format: str) -> tuple[str, str]:
    """Return the text and the style of a cell that is neither text nor empty."""
    is_padded = len(number_format) > 1 and not number_format.strip("0")
    if isinstance(value, bool):
        return str(value).upper(), f"boolean:{number_format}"
    if is_padded and isinstance(value, int | float) and value % 1 == 0:
        # The format 00000 is how a spreadsheet shows the leading zeros of a postcode.
        return str(int(value)).zfill(len(number_format)), f"code:{number_format}"
    if isinstance(value, int | float):
        return repr(value).removesuffix(".0"), NUMBER_STYLE + number_format
    if isinstance(value, dt.date):
        return str(value).removesuffix(" 00:00:00"), f"date:{number_format}"
    if isinstance(value, dt.time):
        return str(value), f"time:{number_format}"
    return _clock_text(value), f"duration:{number_format}"


def restore(text: str, style: str) -> Any:
    """Return the value that `text_and_style` was given."""
    return _RESTORERS[style.partition(":")[0]](text)


def native_column(texts: pl.Series, styles: pl.Series) -> pl.Series:
    """Return the column in its own type if all its cells have one, and otherwise as text."""
    kinds = {style.partition(":")[0] for style in styles.drop_nulls().unique()}
    has_text = styles.null_count() > texts.null_count()
    if has_text or len(kinds) != 1 or kinds == {"code"}:
        return texts
    if kinds == {"number"}:
        return _int_or_float(texts)
    restorer = _RESTORERS[kinds.pop()]
    values = pl.Series(texts.name, [None if text is None else restorer(text) for text in texts])
    dates_alone = values.dtype == pl.Datetime and not texts.str.contains(" ").any()
    return values.cast(pl.Date) if dates_alone else values
