"""A column's distinct cells as numbers, times or booleans, under each convention."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from nearkin.runtime.arrays import Bools, Floats, Ints
from nearkin.table import dates, text
from nearkin.table.columns import Coded, Column, family_of, number_of, time_value
from nearkin.table.numbers import parse_numbers

# The families that text can be parsed as, in the order in which they are tried.
NOUNS = {
    "number": "a number",
    "date": "a date",
    "time of day": "a time of day",
    "duration": "a time or a duration",
    "boolean": "true or false",
}


@dataclass
class Parsed:
    """A column's distinct cells as values of one family.

    Attributes
    ----------
    cells, counts
        The cells, trimmed if they are text, and how many rows hold each.
    readings : dict
        Their values under each convention, such as day first and month first; NaN for none.
    unit : str or None
    column : callable
        Makes the whole column from one of the readings.
    """

    cells: list[Any]
    counts: Ints
    readings: dict[str, Floats]
    unit: str | None
    column: Callable[[Floats], Column]

    @cached_property
    def _failures(self) -> dict[str, int]:
        return {name: self.counts[np.isnan(each)].sum() for name, each in self.readings.items()}

    @property
    def best(self) -> Floats:
        """The reading that makes sense of the most rows."""
        return self.readings[min(self._failures, key=self._failures.__getitem__)]

    @property
    def proof(self) -> str | None:
        """The convention that makes sense of more rows than the other, if one does."""
        failures = self._failures
        return min(failures, key=failures.__getitem__) if len(set(failures.values())) > 1 else None

    def where(self, mask: Bools) -> dict[Any, int]:
        """Those cells, with their counts."""
        found: dict[Any, int] = {}
        for i in np.flatnonzero(mask).tolist():
            found[self.cells[i]] = found.get(self.cells[i], 0) + int(self.counts[i])
        return found

    def unread(self, holes: Sequence[str]) -> dict[Any, int]:
        """The cells that gave no value and do not stand for a missing one, with their counts."""
        cells = self.where(np.isnan(self.best))
        return {cell: count for cell, count in cells.items() if not is_absent(cell, holes)}


def parse(column: Column, family: str, holes: Sequence[str], *, expected: bool) -> Parsed:
    """Read a column's text as a family; if that is `expected`, more spellings are taken."""
    coded = column.coded_by_appearance
    cells = list(map(trimmed, coded.cells))
    texts = [cell if isinstance(cell, str) and cell not in holes else "" for cell in cells]
    counts, unit = coded.counts(), None
    if family == "number":
        readings, unit = parse_numbers(texts, counts)
    elif family == "date":
        readings = dates.parse_dates(texts, expected=expected)
    elif family == "boolean":
        truths = text.EXPECTED_TRUTHS if expected else text.TRUTHS
        readings = {"": np.array([truths.get(each.lower(), np.nan) for each in texts], np.float64)}
    else:
        clock = np.fromiter(map(dates.parse_clock, texts), np.float64)
        is_outside = (family == "time of day") & ((clock < 0) | (clock >= dates.DAY))
        readings = {"": np.where(is_outside, np.nan, clock)}
    if column.families != {"text"}:  # some cells are values already
        for i, cell in enumerate(cells):
            if family_of(cell) == family:
                for values in readings.values():
                    values[i] = number_of(cell)
    return Parsed(cells, counts, readings, unit, partial(_typed, column.name, coded, family))


def _typed(name: Hashable, coded: Coded, family: str, values: Floats) -> Column:
    if family == "number":
        return Column(name, coded.spread(values))
    if family in ("date", "duration"):
        times = values.astype("M8[us]" if family == "date" else "m8[us]")
        return Column(name, np.append(times, times.dtype.type("NaT", "us"))[coded.codes])
    cell = bool if family == "boolean" else lambda value: time_value(value, family)
    cells = (None if value != value else cell(value) for value in values.tolist())
    return Column(name, coded.replaced(cells))


def is_absent(cell: Any, holes: Sequence[str]) -> bool:
    """Whether a trimmed cell among numbers, dates or booleans stands for a missing value."""
    return isinstance(cell, str) and (not cell or cell in holes or text.is_missing_word(cell))


def trimmed(cell: Any) -> Any:
    return cell.strip(text.SPACES) if isinstance(cell, str) else cell


def first_row(column: Column, cell: Any) -> int:
    """The position of the first row that holds a cell, whatever spaces are around it."""
    codes, cells = column.coded
    is_cell = [trimmed(each) == trimmed(cell) for each in cells]
    return int(np.append(is_cell, False)[codes].argmax())
