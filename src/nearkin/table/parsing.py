"""A column's distinct cells as numbers, times or booleans, under each convention."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from math import isnan
from typing import Any

import numpy as np

from nearkin.runtime.arrays import Bools, Floats, Ints
from nearkin.table import dates, text
from nearkin.table.columns import Coded, Column, family_of, number_of, time_value
from nearkin.table.durations import parse_durations
from nearkin.table.numbers import PADDED_ZERO, parse_numbers

# The families that text can be parsed as, in the order in which they are tried.
NOUNS = {
    "number": "a number",
    "date": "a date",
    "time of day": "a time of day",
    "duration": "a time or a duration",
    "boolean": "true or false",
}
_SAMPLE_SIZE = 32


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
        The currency, percent sign or unit that most rows have.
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

    @cached_property
    def is_read(self) -> Bools:
        """Which cells have a value in the best reading."""
        return ~np.isnan(self.best)

    @property
    def n_values(self) -> int:
        """How many distinct cells were read."""
        return int(self.is_read.sum())

    @property
    def n_rows_read(self) -> int:
        return int(self.counts[self.is_read].sum())

    @property
    def values_repeat(self) -> bool:
        """Whether the cells that were read have two rows each, on average."""
        return 2 * self.n_values <= self.n_rows_read

    def where(self, mask: Bools) -> dict[Any, int]:
        """Those cells, with their counts."""
        found: dict[Any, int] = {}
        for i in np.flatnonzero(mask).tolist():
            found[self.cells[i]] = found.get(self.cells[i], 0) + int(self.counts[i])
        return found

    def unread(self, holes: Sequence[str]) -> dict[Any, int]:
        """The cells that gave no value and do not stand for a missing one, with their counts."""
        cells = self.where(~self.is_read)
        return {cell: count for cell, count in cells.items() if not is_absent(cell, holes)}


def parse(column: Column, family: str, holes: Sequence[str], *, expected: bool) -> Parsed:
    """Read a column's text as a family; if that is `expected`, more spellings are taken."""
    coded = column.coded_by_appearance
    cells = list(map(trimmed, coded.cells))
    texts = [cell if isinstance(cell, str) and cell not in holes else "" for cell in cells]
    counts = coded.counts()
    unit = None
    if family == "number":
        if PADDED_ZERO in coded.cells and "-" not in holes:
            texts[coded.cells.index(PADDED_ZERO)] = "0"
        readings, unit = parse_numbers(texts, counts)
    elif family == "date":
        readings = dates.parse_dates(texts, expected=expected)
    elif family == "boolean":
        truths = text.EXPECTED_TRUTHS if expected else text.TRUTHS
        readings = {"": np.array([truths.get(each.lower(), np.nan) for each in texts], np.float64)}
    elif family == "duration":
        readings = {"": parse_durations(texts, expected=expected)}
    else:
        clock = np.fromiter(map(dates.parse_clock, texts), np.float64)
        clock[(clock < 0) | (clock >= dates.DAY)] = np.nan
        readings = {"": clock}
    if column.families != {"text"}:  # Some cells are values already.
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
    cell_of: Callable[[float], Any] = partial(time_value, family=family)
    if family == "boolean":
        cell_of = bool
    cells = (None if isnan(value) else cell_of(value) for value in values.tolist())
    return Column(name, coded.replaced(cells))


def sample_cells(column: Column, holes: Sequence[str]) -> list[Any]:
    """A few distinct cells from all over the column, less those that stand for none."""
    cells = column.coded_by_appearance.cells
    spread = cells[:: 1 + len(cells) // _SAMPLE_SIZE]
    return [cell for cell in map(trimmed, spread) if not is_absent(cell, holes)]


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
