"""What single Python values mean, for columns whose dtype does not say."""

import datetime as dt
import sys
from decimal import Decimal
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from nearkin.runtime.arrays import Array, Floats

Label: TypeAlias = str | int | float | bool

TIME_FAMILIES = ("date", "duration", "time of day")
COLLECTIONS = (list, tuple, set, frozenset, np.ndarray)

_EPOCH = dt.datetime(1970, 1, 1)
_MICROSECOND = dt.timedelta(microseconds=1)


def is_hole(cell: Any) -> bool:
    if cell is None or ("pandas" in sys.modules and cell is sys.modules["pandas"].NA):
        return True
    return bool(cell != cell)  # NaN and NaT


def family_of(cell: Any) -> str:
    """One of text, boolean, number, set and the time families."""
    if isinstance(cell, str):
        return "text"
    if isinstance(cell, bool | np.bool_):
        return "boolean"
    if isinstance(cell, dt.timedelta | np.timedelta64):
        return "duration"
    if isinstance(cell, Real | Decimal):
        return "number"
    if isinstance(cell, dt.date | np.datetime64) or hasattr(cell, "to_timestamp"):
        return "date"
    if isinstance(cell, dt.time):
        return "time of day"
    return "set" if isinstance(cell, COLLECTIONS) else "text"


def array_microseconds(times: Array) -> Floats:
    """Dates or durations as microseconds, which float64 holds exactly from 1685 to 2255."""
    whole = times.astype(f"{times.dtype.kind}8[us]")
    result = whole.view(np.int64).astype(np.float64)
    if np.datetime_data(times.dtype)[0] == "ns":
        result += times.view(np.int64) % 1000 / 1000
    result[np.isnat(times)] = np.nan
    return result


def microseconds(cell: Any) -> float:
    """A date since 1970 in UTC, a duration, or a time since midnight."""
    if hasattr(cell, "to_timestamp"):  # a pandas Period
        cell = cell.to_timestamp()
    if hasattr(cell, "to_numpy"):  # pandas scalars, which carry nanoseconds
        cell = cell.to_numpy()
    if isinstance(cell, np.generic):
        return float(array_microseconds(np.array([cell]))[0])
    if isinstance(cell, dt.time):
        cell = dt.datetime.combine(_EPOCH, cell)
    elif isinstance(cell, dt.date) and not isinstance(cell, dt.datetime):
        cell = dt.datetime.combine(cell, dt.time())
    if isinstance(cell, dt.datetime):
        cell = cell.replace(tzinfo=None) - _EPOCH - (cell.utcoffset() or dt.timedelta())
    return float(cell / _MICROSECOND)


def time_value(value: float, family: str) -> dt.datetime | dt.timedelta | dt.time:
    """The inverse of `microseconds`."""
    elapsed = dt.timedelta(microseconds=value)
    if family == "duration":
        return elapsed
    return _EPOCH + elapsed if family == "date" else (_EPOCH + elapsed).time()


def as_label(cell: Any) -> Label:
    """A category as a JSON scalar that is the same whichever library held it."""
    if type(cell) is str:
        return cell
    family = family_of(cell)
    if family == "boolean":
        return bool(cell)
    if family == "number":
        return int(cell) if abs(cell) != np.inf and cell == int(cell) else float(cell)
    if family in TIME_FAMILIES:
        return str(time_value(microseconds(cell), family)).removesuffix(" 00:00:00")
    return str(sorted(map(as_label, cell), key=repr)) if family == "set" else str(cell)
