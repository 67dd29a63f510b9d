"""Encoded cells as the plain numbers that a model reads: indicators, and points on a circle.

Each model chooses its own levels and scales. These are the steps that all of them share.
"""

import numpy as np

from nearkin.runtime.arrays import Floats, Ints
from nearkin.table.dates import DAY
from nearkin.table.fields import Field
from nearkin.table.rows import SetPool

CYCLES = {"week": 7.0, "year": 365.2425, "day": 1.0}  # of the calendar, in days


def occurrences(field: Field, cells: Floats, sets: SetPool) -> tuple[Ints, Ints]:
    """The row and the code of each label in a column, or of each member of its sets.

    The rows ascend. A missing cell has no entry, and neither has an empty set.
    """
    present = np.flatnonzero(~np.isnan(cells))
    codes = cells[present].astype(np.int64)
    if not field.is_set:
        return present, codes
    owners, members = sets.flatten(codes)
    return present[owners], members


def indicators(field: Field, cells: Floats, sets: SetPool, codes: Ints) -> Floats:
    """One-hot encoding: a column for each of `codes`, with 1 where a cell is or holds that code.

    The codes are distinct, and in any order. A missing cell gives a row of zeros.
    """
    rows, found = occurrences(field, cells, sets)
    is_listed = np.isin(found, codes)
    order = np.argsort(codes)
    columns = order[np.searchsorted(codes, found[is_listed], sorter=order)]
    out = np.zeros((len(cells), len(codes)))
    out[rows[is_listed], columns] = 1.0
    return out


def sine_and_cosine(cells: Floats, period: float) -> tuple[Floats, Floats]:
    """Cyclic values as points on the unit circle. A missing cell stays NaN."""
    angles = 2 * np.pi * cells / period
    return np.sin(angles), np.cos(angles)


def is_date(field: Field) -> bool:
    """Whether the cells are points in time, and not durations or times of day."""
    return field.kind == "datetime" and field.family == "date"


def calendar(dates: Floats) -> dict[str, Floats]:
    """Where encoded dates lie in each of the `CYCLES`, in days. A week begins on Monday.

    They are not rounded to whole days, since a day in UTC may hold parts of two local ones.
    """
    days = dates / DAY
    weekdays = (days + 3) % CYCLES["week"]  # day 0 was a Thursday
    return {"week": weekdays, "year": days % CYCLES["year"], "day": days % CYCLES["day"]}
