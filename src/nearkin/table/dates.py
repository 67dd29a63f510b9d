"""Dates, times and durations as people write them, read as microseconds."""

import datetime as dt
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from math import nan

import numpy as np

from nearkin.runtime.arrays import Floats
from nearkin.table.columns import EPOCH, MICROSECOND

HOUR = 3_600_000_000
DAY = 24 * HOUR

# The count of days by which a spreadsheet stores a date.
is_serial = re.compile(r"[0-9]{5}(\.[0-9]+)?").fullmatch
# Those of the years 1990 to 2039.
RECENT_SERIALS = range(32_874, 51_136)

_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES.split(), start=1)
    for spelling in (name, name[:3])
} | {"sept": 9}
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_NAME = r"(?P<month>[a-z]{3,9})\.?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_LONG_YEAR = r"(?P<year>\d{4})"
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +")
# Forms such as 1/2/2024, in which day and month could be swapped. 1.2.10 is a version, not a date.
_EITHER_ORDER = [
    re.compile(rf"(?P<day>\d\d?)([-/])(?P<month>\d\d?)\2{_YEAR}"),
    re.compile(
        rf"(?!\d\.\d\d?\.\d\d$|\d\d\.\d\.\d\d$)(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?{_YEAR}\.?"
    ),
]
_ONE_ORDER = [
    re.compile(rf"{_LONG_YEAR}([-/.])(?P<month>\d\d?|[a-z]{{3}})\2(?P<day>\d\d?)"),
    re.compile(rf"{_LONG_YEAR}\. ?(?P<month>\d\d?)\. ?(?P<day>\d\d?)\.?"),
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
_TIME_PART = re.compile(r"[T\s](\d\d?:\d\d.*)")
_UTC_EPOCH = EPOCH.replace(tzinfo=dt.UTC)
# The day that a spreadsheet counts from, 30 December 1899.
_SHEET_EPOCH = -25_569 * DAY
# No date has more characters, and the patterns need not search a longer text.
_MAX_LENGTH = 100


def parse_dates(texts: Sequence[str], *, expected: bool) -> dict[str, Floats]:
    """Read dates, with or without a time, day first and month first. NaN where that fails.

    Times with a zone become UTC. If dates are `expected`, so are 2024, 20240131 and a
    spreadsheet's count of days, which otherwise are numbers.
    """
    # Many cells share their date or their time of day.
    read_date = cache(partial(_date, expected=expected))
    read_clock = cache(parse_clock)

    def both(text: str) -> tuple[float, float]:
        looks_like_iso = text[4:5] == text[7:8] == "-" and text[10:11] in "T "
        if looks_like_iso:
            with suppress(ValueError):
                moment = dt.datetime.fromisoformat(text)
                only = (moment - (_UTC_EPOCH if moment.tzinfo else EPOCH)) / MICROSECOND
                return only, only
        if len(text) > _MAX_LENGTH:
            return nan, nan
        time = _TIME_PART.search(text)
        if time is None:
            return read_date(text)
        day_first, month_first = read_date(text[: time.start()].rstrip(", "))
        since_midnight = read_clock(time[1])
        return day_first + since_midnight, month_first + since_midnight

    values = np.fromiter(map(both, texts), (np.float64, 2), len(texts))
    return {"day": values[:, 0], "month": values[:, 1]}


def has_short_year(date: str) -> bool:
    """Whether the text of a date gives its year with two digits."""
    return re.search(r"\d{4}", _TIME_PART.sub("", date)) is None


def parse_clock(text: str) -> float:
    """Read a cell such as 9:30, 9:30 pm or 130:15:00 as the time since midnight."""
    match = _CLOCK.fullmatch(text.lower())
    if match is None:
        return nan
    hour = int(match["hour"])
    if match["half"]:
        if not 1 <= hour <= 12:
            return nan
        hour %= 12
        if match["half"] == "p":
            hour += 12
    seconds = float((match["second"] or "0").replace(",", "."))
    length = hour * HOUR + int(match["minute"]) * 60_000_000 + round(seconds * 1e6)
    if match["sign"]:
        length = -length
    offset = int(match["hours"] or 0) * HOUR + int(match["minutes"] or 0) * 60_000_000
    return length + offset if match["east"] == "-" else length - offset


def _date(text: str, *, expected: bool) -> tuple[float, float]:
    """The date with the day first, and with the month first."""
    if expected and is_serial(text):
        moment = _SHEET_EPOCH + round(float(text) * 86_400) * 1_000_000
        return moment, moment
    text = _WEEKDAY.sub("", " ".join(text.lower().split()))
    for pattern in _EITHER_ORDER:
        if match := pattern.fullmatch(text):
            year, month, day = match.group("year", "month", "day")
            return _day(year, month, day), _day(year, day, month)
    patterns = [*_ONE_ORDER, _DIGITS_ALONE] if expected else _ONE_ORDER
    for pattern in patterns:
        if match := pattern.fullmatch(text):
            only = _day(match["year"], match["month"] or "1", match.groupdict().get("day") or "1")
            return only, only
    return nan, nan


def _day(year: str, month: str, day: str) -> float:
    full_year = int(year)
    if len(year) == 2:  # As in POSIX, such a year lies from 1969 to 2068.
        full_year += 1900 if full_year >= 69 else 2000
    try:
        date = dt.datetime(full_year, _MONTHS.get(month) or int(month), int(day))
    except ValueError:
        return nan
    return (date - EPOCH) / MICROSECOND
