"""Reading a column as numbers, dates, times or booleans, whatever type the file gives it."""

from collections.abc import Sequence

import polars as pl

from nearkin.files.column import Column, Parsed, as_text, blank, strip
from nearkin.files.dates import parse_dates, parse_durations, times_of_day
from nearkin.files.labels import parse_booleans
from nearkin.files.numbers import parse_numbers, parse_plain_numbers

NOUNS = {
    "number": "a number",
    "date": "a date",
    "time": "a time of day",
    "duration": "a time or a duration",
    "boolean": "true or false",
}


def stored_form(dtype: pl.DataType) -> str | None:
    """Return the form of a column that the file itself gives a type, and None for text."""
    if dtype.is_numeric():
        return "number"
    forms: dict[object, str | None] = {
        pl.String: None,
        pl.Null: None,
        pl.Boolean: "boolean",
        pl.Date: "date",
        pl.Datetime: "date",
        pl.Time: "time",
        pl.Duration: "duration",
        pl.Categorical: "label",
        pl.Enum: "label",
    }
    if isinstance(dtype, pl.List | pl.Array):
        return "unread" if dtype.inner.is_nested() or dtype.inner == pl.Binary else "set"
    return forms.get(dtype.base_type(), "unread")


def parse_text(text: pl.Series, form: str, *, expected: bool) -> Parsed:
    """Read trimmed text in a form; if that form is `expected`, more spellings are taken."""
    if form == "number":
        return parse_numbers(text)
    if form == "date":
        return parse_dates(text, expected=expected)
    if form == "boolean":
        return parse_booleans(text, expected=expected)
    durations = parse_durations(text)
    return Parsed({"": times_of_day(durations.best)}) if form == "time" else durations


def parse_column(column: Column, form: str, holes: Sequence[str], *, expected: bool) -> Parsed:
    """Read a column in a form, leaving out the texts in `holes`."""
    if stored_form(column.cells.dtype) == form:
        values = column.cells
        if values.dtype.is_float():
            values = blank(values, ~values.is_finite())
        return Parsed({"": blank(values, column.text.is_in(holes)) if holes else values})
    # Most files need no trimming, which would take longer than reading their numbers.
    untrimmed = form == "number" and column.cells.dtype == pl.String and not holes
    if untrimmed and column.stored_numbers is None and (plain := parse_plain_numbers(column.cells)):
        return plain
    text = blank(column.text, column.text.is_in(holes)) if holes else column.text
    if form == "number":
        stored = column.stored_numbers
        return (stored is None and parse_plain_numbers(text)) or parse_numbers(text, stored)
    return parse_text(text, form, expected=expected)


def unread_cells(column: Column, values: pl.Series) -> pl.Series:
    """Return which cells hold something and yet gave no value."""
    unread = values.is_null()
    if values.null_count() == column.cells.null_count():
        return unread & False
    rows = unread.arg_true()
    return unread.scatter(rows, strip(as_text(column.cells.gather(rows))).is_not_null())
