"""Times that leave a part off: a year without its century, or a duration without its hours.

The training column settles that part, and its notation keeps the choice for later tables.
"""

import datetime as dt
import re

import numpy as np

from nearkin.runtime.arrays import Array, Floats, Ints
from nearkin.runtime.messages import quoted
from nearkin.table.columns import Column, array_microseconds
from nearkin.table.dates import has_short_year
from nearkin.table.durations import has_two_parts, is_stopwatch, lack_hours, seconds_alone
from nearkin.table.notation import Notation
from nearkin.table.parsing import Parsed
from nearkin.table.policy import Readable
from nearkin.table.reader import Reader
from nearkin.table.text import name_words

# `dates` reads a year of two digits as POSIX does, into the hundred years from this one on.
_POSIX_FIRST_YEAR = 1969
_EARLIEST_FIRST_YEAR = 1900
_LATEST_FIRST_YEAR = 2000
# Dates that lie further ahead than this are more likely in the century before.
_YEARS_AHEAD = 10
_is_birth = re.compile(r"birth|\b(born|dob|bday)\b").search
_is_deadline = re.compile(r"\b(matur|expir|expect|retire|due\b|until\b)").search


def completed(
    reader: Reader, field: Readable, column: Column, parsed: Parsed, values: Floats
) -> tuple[Notation, Floats]:
    """The field's notation, and the values of the distinct cells with their missing part."""
    if field.family == "date":
        return _with_centuries(reader, field, column, parsed, values)
    if field.family in ("duration", "time of day"):
        return _with_hours(reader, field, column, parsed, values)
    return field.notation, values


def first_year_for(dates: Floats) -> int | None:
    """Where years of two digits start if a later table has them, for a column of early dates."""
    first, last = _years(np.array([np.nanmin(dates), np.nanmax(dates)])).tolist()
    if first >= _POSIX_FIRST_YEAR or last - first >= 100 or first < _EARLIEST_FIRST_YEAR:
        return None
    return _century_between(last, first + 100)


def _with_centuries(
    reader: Reader, field: Readable, column: Column, parsed: Parsed, values: Floats
) -> tuple[Notation, Floats]:
    notation = field.notation
    read = np.flatnonzero(~np.isnan(values))
    years = _years(values[read])

    def short_among(is_wanted: Array) -> Ints:
        """Which of those that were read have two digits. Few columns need any looked at."""
        wanted = np.flatnonzero(is_wanted)
        return wanted[[has_short_year(str(parsed.cells[i])) for i in read[wanted]]]

    if notation.first_year is None:
        name = name_words(str(column.name))
        is_deadline = bool(_is_deadline(name))
        is_birth = bool(_is_birth(name)) and not is_deadline
        horizon = _this_year() + (0 if is_birth else _YEARS_AHEAD)
        if not len(short_among(years > horizon)):
            return notation, values
        short_years = np.unique(years[short_among(years > 0)])
        if reader.learning and is_deadline:
            notation = notation.but(first_year=min(_this_year() - 50, _LATEST_FIRST_YEAR))
        elif reader.learning:
            may_lie_ahead = not is_birth and short_years[0] <= horizon
            notation = notation.but(
                first_year=_first_year(short_years, may_lie_ahead=may_lie_ahead)
            )
        _note_years(reader, field, column, short_years, notation.first_year or _POSIX_FIRST_YEAR)
    if notation.first_year is None:
        return notation, values
    centuries = (notation.first_year + 99 - years) // 100
    moved = short_among(centuries != 0)
    values = values.copy()
    values[read[moved]] = _centuries_later(values[read[moved]], centuries[moved])
    return notation, values


def _note_years(
    reader: Reader, field: Readable, column: Column, years: Ints, first_year: int
) -> None:
    placed = first_year + (years - first_year) % 100
    span = " to ".join(map(str, sorted({placed.min(), placed.max()})))
    other = _LATEST_FIRST_YEAR if placed.max() < _LATEST_FIRST_YEAR else _EARLIEST_FIRST_YEAR
    reader.note(
        column,
        f"read the two-digit years in {quoted(column.name)} as {span}; ",
        reader.policy.wording.setting(field, column, "first_year", other),
        f" puts them in {other} to {other + 99}",
    )


def _first_year(years: Ints, *, may_lie_ahead: bool) -> int:
    """The first of the hundred years that hold these closest together, as ascending POSIX years.

    Two digits lie on a circle, which is cut at its widest gap.
    """
    before = np.append(years[-1] - 100, years[:-1])
    gaps = np.where(years >= 2000, years - before, 0)
    if may_lie_ahead and years[0] - before[0] >= gaps.max():
        return _POSIX_FIRST_YEAR
    widest = int(gaps.argmax())
    return _century_between(int(before[widest]), int(years[widest]))


def _century_between(kept: int, moved: int) -> int:
    """The first of hundred years that reach `kept` and not `moved`, and end now if they can."""
    last = min(max(_this_year(), kept), moved - 1)
    return min(max(last - 99, _EARLIEST_FIRST_YEAR), _POSIX_FIRST_YEAR)


def _this_year() -> int:
    return dt.date.today().year


def _years(dates: Floats) -> Ints:
    return dates.astype("M8[us]").astype("M8[Y]").astype(np.int64) + 1970


def _centuries_later(dates: Floats, centuries: Ints) -> Floats:
    months = dates.astype("M8[us]").astype("M8[M]")
    moved = months + (1200 * centuries).astype("m8[M]")
    return dates + array_microseconds(moved) - array_microseconds(months)


def _with_hours(
    reader: Reader, field: Readable, column: Column, parsed: Parsed, values: Floats
) -> tuple[Notation, Floats]:
    """Beside 1:02:15, the duration 36:26 has lost its hours and not its seconds."""
    notation = field.notation
    may_learn = reader.learning and field.family == "duration"
    if not (may_learn or notation.short_clock):
        return notation, values
    cells = list(map(str, parsed.cells))
    is_short = np.array([has_two_parts(cell) is not None for cell in cells], bool)
    if not notation.short_clock:
        if lack_hours(column.name, cells, values):
            example = quoted(cells[is_short.argmax()])
            reader.note(column, f"read {example} in {quoted(column.name)} as minutes and seconds")
        elif not any(map(is_stopwatch, cells)):
            return notation, values
    values = np.where(is_short, values / 60, values)
    unread = [i for i in np.flatnonzero(np.isnan(values)) if cells[i] not in notation.holes]
    values[unread] = [seconds_alone(cells[i]) for i in unread]
    return notation.but(short_clock="minutes"), values
