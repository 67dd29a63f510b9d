"""Dates, times and durations as people write them."""

import datetime as dt
import re

import polars as pl

from nearkin.files.column import Parsed, blank, by_distinct, looked_up, spread_sample

_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES.split(), start=1)
    for spelling in (name, name[:3])
} | {"sept": 9}
_DAY, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th)?", r"(?P<year>\d{4}|\d\d)"
_NAME, _LONG_YEAR = r"(?P<month>[a-z]{3,9})\.?", r"(?P<year>\d{4})"
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +")
# 1.2.10 is a version, not a date.
_EITHER_ORDER = [
    re.compile(rf"(?P<day>\d\d?)([-/])(?P<month>\d\d?)\2{_YEAR}"),
    re.compile(
        rf"(?!\d\.\d\d?\.\d\d$|\d\d\.\d\.\d\d$)(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?{_YEAR}"
    ),
]
_ONE_ORDER = [
    re.compile(rf"{_LONG_YEAR}([-/.])(?P<month>\d\d?|[a-z]{{3}})\2(?P<day>\d\d?)"),
    re.compile(rf"{_DAY}\.?[-/ ]?{_NAME},?[-/ ]?{_YEAR}"),
    re.compile(rf"{_NAME}[-/ ]{_DAY},?[-/ ]{_YEAR}"),
    re.compile(rf"{_NAME}[- ]{_LONG_YEAR}"),
    re.compile(r"(?P<year>(?:19|20)\d\d)[-/](?P<month>\d\d)"),
    re.compile(r"(?P<month>\d\d)/(?P<year>(?:19|20)\d\d)"),
]
_DIGITS_ALONE = re.compile(rf"{_LONG_YEAR}(?:(?P<month>\d\d)(?P<day>\d\d))?")
_CLOCK = re.compile(
    r"(?P<sign>-?)(?P<hour>\d{1,6}):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?"
    r"(?:\s?(?P<half>[ap])\.?m\.?)?"
    r"(?:\s?(?:z|utc|gmt))?(?: ?(?P<east>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?"
)
_SHEET_EPOCH = dt.datetime(1899, 12, 30)
_MICROSECONDS = pl.Duration("us")
SERIAL = r"^[0-9]{5}(\.[0-9]+)?$"


def parse_dates(text: pl.Series, *, expected: bool = False) -> Parsed:
    """Read the cells as dates, with or without a time, day first and month first.

    Times with a zone become UTC. If dates are `expected`, so are 2024, 20240131 and a
    spreadsheet's count of days, which otherwise are numbers.
    """
    if (iso := _iso(text)) is not None:
        return Parsed({"": iso})
    distinct = text.drop_nulls().unique()
    clocks = distinct.str.extract(r"[T\s][0-9]{1,2}:[0-9]{2}.*$", 0)
    days = distinct.str.strip_suffix(clocks.fill_null("")).str.strip_chars_end(", ")
    offsets = by_distinct(clocks.str.slice(1), _clock, _MICROSECONDS)
    offsets = offsets.zip_with(clocks.is_not_null(), pl.Series([0], dtype=_MICROSECONDS))
    both = {day: _date(day, expected=expected) for day in days.unique()}
    readings = {
        "day": by_distinct(days, lambda day: both[day][0], pl.Datetime("us")) + offsets,
        "month": by_distinct(days, lambda day: both[day][1], pl.Datetime("us")) + offsets,
    }
    if all((values == values.dt.truncate("1d")).all() for values in readings.values()):
        readings = {order: values.cast(pl.Date) for order, values in readings.items()}
    rows = looked_up(text, distinct, pl.int_range(len(distinct), eager=True))
    return Parsed({order: values.gather(rows) for order, values in readings.items()})


def parse_durations(text: pl.Series) -> Parsed:
    """Read cells such as 9:30, 9:30 pm or 130:15:00 as the time since midnight."""
    return Parsed({"": by_distinct(text, _clock, _MICROSECONDS)})


def times_of_day(durations: pl.Series) -> pl.Series:
    """Return durations as times of day, null where they do not fit in a day."""
    outside = (durations < dt.timedelta(0)) | (durations >= dt.timedelta(days=1))
    return blank(durations, outside).dt.total_nanoseconds().cast(pl.Time)


def _iso(text: pl.Series) -> pl.Series | None:
    """Take the short way for a column in one of the forms that programs write."""
    first = next(iter(spread_sample(text).str.extract(r"^\d{4}-\d\d-\d\d.*", 0).drop_nulls()), None)
    if first is None:
        return None
    if len(first) == 10:
        values = text.str.to_date("%Y-%m-%d", strict=False)
    else:
        zone = "%#z" if re.search(r"Z$|[+-]\d\d(:?\d\d)?$", first[11:]) else ""
        form = f"%Y-%m-%d{'T' if first[10] == 'T' else ' '}%H:%M:%S%.f{zone}"
        values = text.str.to_datetime(form, time_unit="us", strict=False, cache=False)
        values = values.dt.replace_time_zone(None)
    # Polars would take 24-01-02 for the year 24.
    unread = text.filter(values.is_null() | (values.dt.year() < 100))
    return None if unread.str.contains(r"\d").any() else values


def _date(text: str, *, expected: bool) -> tuple[dt.datetime | None, dt.datetime | None]:
    """Return the date with the day first, and with the month first."""
    if expected and re.match(SERIAL, text):
        moment = _SHEET_EPOCH + dt.timedelta(seconds=round(float(text) * 86_400))
        return moment, moment
    text = _WEEKDAY.sub("", " ".join(text[:60].lower().split()))
    for pattern in _EITHER_ORDER:
        if match := pattern.fullmatch(text):
            year, month, day = match.group("year", "month", "day")
            return _day(year, month, day), _day(year, day, month)
    for pattern in [*_ONE_ORDER, _DIGITS_ALONE] if expected else _ONE_ORDER:
        if match := pattern.fullmatch(text):
            only = _day(match["year"], match["month"] or "1", match.groupdict().get("day") or "1")
            return only, only
    return None, None


def _day(year: str, month: str, day: str) -> dt.datetime | None:
    century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000
    try:
        return dt.datetime(century + int(year), _MONTHS.get(month) or int(month), int(day))
    except ValueError:
        return None


def _clock(text: str) -> dt.timedelta | None:
    match = _CLOCK.fullmatch(text.lower())
    if match is None or (match["half"] and not 1 <= int(match["hour"]) <= 12):
        return None
    hour = int(match["hour"])
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"] == "p")
    seconds = float((match["second"] or "0").replace(",", "."))
    length = dt.timedelta(hours=hour, minutes=int(match["minute"]), seconds=seconds)
    zone = dt.timedelta(hours=int(match["hours"] or 0), minutes=int(match["minutes"] or 0))
    return (-length if match["sign"] else length) + (zone if match["east"] == "-" else -zone)
