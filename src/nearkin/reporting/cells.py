"""A column's cells as the texts that a page shows, and as the colours of its map."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np

from nearkin.reporting.texts import distinct_lines
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.messages import counted
from nearkin.table.columns import TIME_FAMILIES, Column, family_of, is_missing, time_value
from nearkin.table.fields import Field, number_text, written
from nearkin.table.schema import learn_field

_MAX_COLOURS = 8
_N_BANDS = 6  # into which an ordered column is cut if it has more values than colours


@dataclass(frozen=True)
class Cells:
    """A column as one number a row, NaN if missing, and the way from such a number to its text."""

    values: Floats
    write: Callable[[float], str]
    is_ordered: bool
    is_percent: bool = False  # then the values are fractions

    def texts(self, positions: Ints) -> list[str]:
        """The cells of those rows. A missing one is empty."""
        distinct, codes = np.unique(self.values[positions], return_inverse=True)
        texts = ["" if np.isnan(value) else self.write(value) for value in distinct.tolist()]
        return [texts[code] for code in codes.tolist()]

    def span(self, low: float, high: float) -> str:
        """A range of ordered values, in words."""
        return " to ".join(distinct_lines(self.write(end) for end in sorted({low, high})))


def read_cells(column: Column, field: Field) -> Cells:
    """Read a column of any kind, an ignored one too."""
    is_ignored = field.is_ignored
    if is_ignored:
        levels = column.ordered_levels()
        if levels:
            field = learn_field(column, levels)
    if field.levels and field.family == "text" and not field.is_set:
        codes = field.encode(column, {}, [])
        return _coded(codes, field.levels, is_ordered=field.is_quantity)
    column = field.typed(column)
    if field.notation.unit == "%":
        return Cells(column.numbers(), _percent_text, is_ordered=True, is_percent=True)
    may_be_ordered = field.is_quantity or (is_ignored and not column.is_categorical)
    if may_be_ordered and column.families == {"number"}:
        return _numbers(column)
    if may_be_ordered and len(column.families) == 1:
        (family,) = column.families
        if family in TIME_FAMILIES:
            return _times(column, family)
    coded = column.coded_by_appearance
    return _coded(coded.spread(range(len(coded.cells))), coded.cells, is_ordered=False)


def _coded(codes: Floats, levels: Sequence[Any], *, is_ordered: bool) -> Cells:
    return Cells(codes, lambda code: _text(levels[int(code)]), is_ordered)


def _numbers(column: Column) -> Cells:
    values = column.numbers()
    if not (np.abs(values) >= 2**53).any():
        return Cells(values, number_text, is_ordered=True)
    # A float would change the last digits of a long identifier, so its rank stands for it.
    cells = column.coded.cells
    order = sorted(range(len(cells)), key=cells.__getitem__)
    ranks = column.coded.spread(np.argsort(order).tolist())
    return _coded(ranks, [cells[i] for i in order], is_ordered=True)


def _times(column: Column, family: str) -> Cells:
    def write(value: float) -> str:
        return written(time_value(value, family))

    return Cells(column.numbers(), write, is_ordered=True)


def _percent_text(fraction: float) -> str:
    return f"{number_text(100 * fraction)}%"


def _text(cell: Any) -> str:
    if family_of(cell) == "set":
        members = sorted(_text(member) for member in cell if not is_missing(member))
        return ", ".join(members)
    if isinstance(cell, float):
        return number_text(cell)
    return written(cell)


class Colouring(TypedDict):
    """A legend's `names`, and each row's position among them, or -1 if its cell is missing.

    If `pooled`, the last name stands for all the rarer levels together.
    """

    names: list[str]
    codes: list[int]
    ordered: bool
    pooled: bool


def colouring(cells: Cells, positions: Ints) -> Colouring:
    """Bands of about equal size for an ordered column; otherwise its commonest levels."""
    values = cells.values[positions]
    is_present = ~np.isnan(values)
    present = values[is_present]
    if cells.is_ordered:
        names, present_codes = _quantile_bands(cells, present)
        is_pooled = False
    else:
        names, present_codes, is_pooled = _commonest_levels(cells, present)
    codes = np.full(len(values), -1)
    codes[is_present] = present_codes
    return Colouring(names=names, codes=codes.tolist(), ordered=cells.is_ordered, pooled=is_pooled)


def _commonest_levels(cells: Cells, present: Floats) -> tuple[list[str], Ints, bool]:
    """The names, the commonest first, each cell's code, and whether rare levels were pooled."""
    levels, codes, counts = np.unique(present, return_inverse=True, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    ranks = np.argsort(order)[codes]
    shown = levels[order[:_MAX_COLOURS]]
    names = distinct_lines(cells.write(level) for level in shown)
    is_pooled = len(levels) > _MAX_COLOURS
    if is_pooled:
        names[-1] = counted(len(levels) - _MAX_COLOURS + 1, "other")
    return names, np.minimum(ranks, _MAX_COLOURS - 1), is_pooled


def _quantile_bands(cells: Cells, present: Floats) -> tuple[list[str], Ints]:
    """The bands' names, and each cell's band."""
    levels, codes, counts = np.unique(present, return_inverse=True, return_counts=True)
    bands = np.arange(len(levels))
    if len(levels) > _MAX_COLOURS:
        # Values are cut by mid-rank, so that one which fills most rows has a band to itself.
        mid_ranks = (np.cumsum(counts) - counts / 2) / len(present)
        _, bands = np.unique((mid_ranks * _N_BANDS).astype(np.int64), return_inverse=True)
    names = []
    for band in np.unique(bands):
        members = levels[bands == band]
        names.append(cells.span(members[0], members[-1]))
    return names, bands[codes]
