"""Durations as people write them, read as microseconds, and what tells them from times of day."""

import re
from collections.abc import Hashable, Sequence
from itertools import compress
from math import nan

import numpy as np

from nearkin.runtime.arrays import Floats, Ints
from nearkin.table.dates import DAY, HOUR, parse_clock
from nearkin.table.text import name_words

_SECOND = 1_000_000
_MINUTE = 60 * _SECOND

_AMOUNT = r"[0-9]{1,9}(?:[.,][0-9]{1,2}|\.[0-9]{4,9})?"
_SECONDS = r"[0-9]{1,9}(?:[.,][0-9]{1,2}|\.[0-9]{3,9})?"
_JOINT = r"\.?,? ?(?:and )?"
# A capital alone is a code, as in 3D or 2H.
_WITH_UNITS = re.compile(
    rf"(?=[0-9])(?:(?P<weeks>{_AMOUNT}) ?(?:w|(?i:wks?|weeks?)){_JOINT})?"
    rf"(?:(?P<days>{_AMOUNT}) ?(?:d|(?i:days?)){_JOINT})?"
    rf"(?:(?P<hours>{_AMOUNT}) ?(?:h|(?i:hrs?|hours?)){_JOINT})?"
    rf"(?:(?P<minutes>{_AMOUNT}) ?(?:m|(?i:mins?|minutes?)){_JOINT})?"
    rf"(?:(?P<seconds>{_SECONDS}) ?(?:s|(?i:secs?|seconds?))\.?)?"
)
_ISO_8601 = re.compile(
    rf"P(?=T[0-9]|[0-9]+DT)(?:(?P<days>[0-9]{{1,9}})D)?T(?:(?P<hours>{_AMOUNT})H)?"
    rf"(?:(?P<minutes>{_AMOUNT})M)?(?:(?P<seconds>{_SECONDS})S)?"
)
_HOURS_AND_MINUTES = re.compile(r"(?P<hours>[0-9]{1,6}) ?h ?(?P<minutes>[0-5][0-9])")
# A stopwatch shows fractions of a second, and no hours.
is_stopwatch = re.compile(
    r"(?P<minutes>[0-9]{1,6}):(?P<seconds>[0-5][0-9][.,][0-9]{1,9})"
).fullmatch
_SECONDS_ALONE = re.compile(r"(?P<seconds>[0-5]?[0-9][.,][0-9]{1,9})")
# As Python and pandas print them: 1 day, 2:03:04 and -1 days +02:03:04.
_DAYS_AND_CLOCK = re.compile(r"(?P<days>-?[0-9]{1,6}) days?,? \+?(?P<clock>[0-9]+:[0-9:.]+)")
_LENGTHS = {"weeks": 7 * DAY, "days": DAY, "hours": HOUR, "minutes": _MINUTE, "seconds": _SECOND}
# Alone, these may be metres, millions or decades, as in "in their 30s".
_is_doubtful = re.compile(r"[0-9.,]+ ?[wdms]").fullmatch
_has_capital_units = re.compile(r"([0-9]+ ?[DHMS] ?){2,4}").fullmatch
# Beside days or weeks, 3m is months unless another cell has 2h 3m or 3m 20s.
_is_months = re.compile(r"[0-9.,]+ ?m").fullmatch
_has_days = re.compile(r"[0-9] ?[dwDW]").search
_has_joined_minutes = re.compile(r"h ?[0-9]+ ?m|m ?[0-9]+ ?s").search

has_two_parts = re.compile(r"[0-9]+:[0-9]{2}").fullmatch
_has_three_parts = re.compile(r"[0-9]+:[0-9]{2}:[0-9.,]+").fullmatch
_is_plain_clock = re.compile(r"[0-9:.,]+").fullmatch
_DURATION_NAMES = re.compile(
    r"\b(duration|elapsed|pace|runtime|length)$"
    r"|\b(lap|split|chip|gun|net|running|elapsed|wait|waiting|travel) time$"
)
_MINUTE_NAMES = re.compile(r"\b(pace|(lap|split) time)$")
# Few things happen only at night, and mostly before this hour.
_DAWN = 6 * HOUR


def parse_durations(texts: Sequence[str], *, expected: bool) -> Floats:
    """Read texts such as `130:15:00`, `2h 50m` and `1:46.70`. NaN where that fails.

    `5m` and `30s` count only beside other durations or if those are `expected`, and `59.80` only
    beside a stopwatch's times.
    """
    if any(map(_has_capital_units, texts)):
        texts = [text.lower() for text in texts]
    values = np.fromiter(map(_duration, texts), np.float64, len(texts))
    read = list(compress(texts, ~np.isnan(values)))
    if not expected and all(map(_is_doubtful, read)):
        return np.full(len(texts), nan)
    if any(map(_has_days, read)) and not any(map(_has_joined_minutes, read)):
        values[[_is_months(text) is not None for text in texts]] = nan
    unread = np.flatnonzero(np.isnan(values)).tolist()
    if unread and any(map(is_stopwatch, texts)):
        values[unread] = [seconds_alone(texts[i]) for i in unread]
    return values


def seconds_alone(text: str) -> float:
    """Read a stopwatch's time of less than a minute, such as `59.80`."""
    return _length(_SECONDS_ALONE.fullmatch(text))


def _duration(text: str) -> float:
    if ":" not in text:
        forms = (_WITH_UNITS, _HOURS_AND_MINUTES, _ISO_8601)
        return _length(next(filter(None, (form.fullmatch(text) for form in forms)), None))
    if match := _DAYS_AND_CLOCK.fullmatch(text):
        return int(match["days"]) * DAY + parse_clock(match["clock"])
    if match := is_stopwatch(text):
        return _length(match)
    return parse_clock(text)


def _length(match: re.Match[str] | None) -> float:
    """The sum of the parts that a pattern found."""
    if match is None:
        return nan
    parts = {unit: amount for unit, amount in match.groupdict().items() if amount}
    return round(sum(_LENGTHS[unit] * float(parts[unit].replace(",", ".")) for unit in parts))


def are_running_times(name: Hashable, cells: Sequence[object], times: Floats, counts: Ints) -> bool:
    """Whether cells such as 00:36:26, which could be these times of day, say how long it took.

    They do if the column's name says so, if some lack their hours, or if they are given to the
    second and lie before noon, most before dawn.
    """
    is_read = ~np.isnan(times)
    read = list(compress(cells, is_read))
    if not all(isinstance(cell, str) and _is_plain_clock(cell) for cell in read):
        return False
    texts = list(map(str, read))
    if _DURATION_NAMES.search(name_words(str(name))) or lack_hours(name, texts, times[is_read]):
        return True
    is_night = 2 * counts[times < _DAWN].sum() > counts[is_read].sum()
    return bool(is_night and times[is_read].max() < DAY / 2 and all(map(_has_three_parts, texts)))


def lack_hours(name: Hashable, texts: Sequence[str], values: Floats) -> bool:
    """Whether texts such as 36:26, whose `values` are hours and minutes, are minutes and seconds.

    They are in a column of paces or laps, and where that brings them nearer to its 1:02:15.
    """
    short = values[[has_two_parts(text) is not None for text in texts]]
    short = short[short > 0]
    if not len(short):
        return False
    if _MINUTE_NAMES.search(name_words(str(name))):
        return True
    long = values[[_has_three_parts(text) is not None for text in texts]]
    long = long[long > 0]
    # Sixty minutes or more would have been written with an hour.
    if not len(long) or short.max() >= 60 * HOUR:
        return False
    # On a logarithmic scale, the root of 60 lies halfway between the two readings.
    return bool(np.median(short) > 60**0.5 * np.median(long))
