"""A sheet's cells as text with a style, from which each can be restored exactly.

A column of a sheet may mix numbers, dates and text, which no frame can hold. So each cell is kept
as text, with a style such as "number:0.00" if it was not text.
"""

import datetime as dt
from collections.abc import Callable
from typing import Any

import polars as pl

BUILT_IN = "built-in "
"""Before its id, this stands for a number format that the workbook does not spell out."""


def clock_text(length: dt.timedelta) -> str:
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
    "time": dt.time.fromisoformat,
    "duration": _duration,
}


def describe(value: Any, number_format: str) -> tuple[str, str]:
    """Return the text and the style of a cell that is neither text nor empty."""
    is_padded = len(number_format) > 1 and not number_format.strip("0")
    if isinstance(value, bool):
        kind, text = "boolean", str(value).upper()
    elif is_padded and isinstance(value, int | float) and value % 1 == 0:
        # The format 00000 is how a spreadsheet shows the leading zeros of a postcode.
        kind, text = "code", str(int(value)).zfill(len(number_format))
    elif isinstance(value, int | float):
        kind, text = "number", repr(value).removesuffix(".0")
    elif isinstance(value, dt.date):
        kind, text = "date", str(value).removesuffix(" 00:00:00")
    elif isinstance(value, dt.time):
        kind, text = "time", str(value)
    else:
        kind, text = "duration", clock_text(value)
    return text, f"{kind}:{number_format}"


def restore(text: str, style: str) -> Any:
    """Return the value that `describe` was given."""
    return _RESTORERS[style.partition(":")[0]](text)


def native_column(texts: pl.Series, styles: pl.Series) -> pl.Series:
    """Return the column in its own type if all its cells have one, and otherwise as text."""
    kinds = {style.partition(":")[0] for style in styles.drop_nulls().unique()}
    if len(kinds) != 1 or kinds == {"code"} or styles.null_count() > texts.null_count():
        return texts
    if kinds == {"number"}:
        whole = texts.cast(pl.Int64, strict=False)
        return whole if whole.null_count() == texts.null_count() else texts.cast(pl.Float64)
    restorer = _RESTORERS[kinds.pop()]
    values = pl.Series(texts.name, [None if text is None else restorer(text) for text in texts])
    dates_alone = values.dtype == pl.Datetime and not texts.str.contains(" ").any()
    return values.cast(pl.Date) if dates_alone else values
