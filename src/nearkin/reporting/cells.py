"""A column's cells as the short texts that a page shows, and as the colours of its map."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np

from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.messages import UNPRINTABLE, counted
from nearkin.table.columns import TIME_FAMILIES, Column, family_of, is_missing, time_value
from nearkin.table.fields import Field, number_text, written
from nearkin.table.schema import learn_field

LONGEST_CELL = 200
LONGEST_NAME = 80

_MAX_GROUPS = 8
_N_BANDS = 6


def short(value: object, most: int = LONGEST_CELL) -> str:
    """One line of at most `most` characters."""
    text = str(value)
    if len(text) > most:
        text = text[: most - 1] + "…"
    return UNPRINTABLE.sub(
        lambda match: " " if match[0] in "\t\n\r\u2028\u2029" else "\ufffd", text
    )


@dataclass(frozen=True)
class Cells:
    """A column as one number a row, NaN if missing, and the way from such a number to its text."""

    values: Floats
    write: Callable[[float], str]
    is_ordered: bool

    def texts(self, positions: Ints) -> list[str | None]:
        """The cells of those rows, with None for a missing one."""
        distinct, codes = np.unique(self.values[positions], return_inverse=True)
        texts = [None if np.isnan(value) else self.write(value) for value in distinct.tolist()]
        return [texts[code] for code in codes.tolist()]

    def span(self, low: float, high: float) -> str:
        """A range of ordered values, in words."""
        return " to ".join(short(self.write(end), LONGEST_NAME) for end in sorted({low, high}))


def by_frequency(present: Floats) -> tuple[Floats, Ints]:
    """The distinct values, the commonest first, and each cell's position among them."""
    levels, codes, counts = np.unique(present, return_inverse=True, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    return levels[order], np.argsort(order)[codes]


def read_cells(column: Column, field: Field) -> Cells:
    """Read a column of any kind, an ignored one too."""
    is_ignored = field.kind == "ignore"
    if is_ignored and (levels := column.ordered_levels()):
        field = learn_field(column, levels)
    if field.levels and field.family == "text" and not field.is_set:
        return _coded(field.encode(column, {}, []), field.levels, is_ordered=field.is_quantity)
    column = field.typed(column)
    if field.notation.unit == "%":  # read as fractions
        return Cells(
            column.numbers(), lambda value: f"{number_text(100 * value)}%", is_ordered=True
        )
    is_quantity = field.is_quantity or (is_ignored and not column.is_categorical)
    if is_quantity and (quantities := _quantities(column)):
        return quantities
    coded = column.coded_by_appearance
    return _coded(coded.spread(range(len(coded.cells))), coded.cells, is_ordered=False)


def _coded(values: Floats, cells: Sequence[Any], *, is_ordered: bool) -> Cells:
    return Cells(values, lambda code: _text(cells[int(code)]), is_ordered)


def _quantities(column: Column) -> Cells | None:
    if column.families == {"number"}:
        values = column.numbers()
        if not (np.abs(values) >= 2**53).any():
            return Cells(values, number_text, is_ordered=True)
        # A float would change the last digits of a long identifier.
        cells = column.coded.cells
        order = sorted(range(len(cells)), key=cells.__getitem__)
        ranks = column.coded.spread(np.argsort(order).tolist())
        return _coded(ranks, [cells[i] for i in order], is_ordered=True)
    if len(column.families) == 1 and (family := min(column.families)) in TIME_FAMILIES:
        return Cells(
            column.numbers(), lambda value: written(time_value(value, family)), is_ordered=True
        )
    return None


def _text(cell: Any) -> str:
    if family_of(cell) == "set":
        return short(", ".join(sorted(_text(each) for each in cell if not is_missing(each))))
    if isinstance(cell, float):
        return number_text(cell)
    return short(written(cell))


class Colouring(TypedDict):
    """Each row's position in `names`, or -1 if missing. With `pooled`, the last name is a rest."""

    names: list[str]
    codes: list[int]
    ordered: bool
    pooled: bool


def colouring(cells: Cells, positions: Ints) -> Colouring:
    """Bands of about equal size for an ordered column; otherwise its commonest levels."""
    values = cells.values[positions]
    is_present = ~np.isnan(values)
    codes, pooled = np.full(len(values), -1), False
    if cells.is_ordered:
        names, codes[is_present] = _bands(cells, values[is_present])
    else:
        levels, ranks = by_frequency(values[is_present])
        names = [short(cells.write(level), LONGEST_NAME) for level in levels[:_MAX_GROUPS]]
        codes[is_present] = np.minimum(ranks, _MAX_GROUPS - 1)
        if pooled := len(levels) > _MAX_GROUPS:
            names[-1] = counted(len(levels) - _MAX_GROUPS + 1, "other")
    return Colouring(names=names, codes=codes.tolist(), ordered=cells.is_ordered, pooled=pooled)


def _bands(cells: Cells, present: Floats) -> tuple[list[str], Ints]:
    levels, codes, counts = np.unique(present, return_inverse=True, return_counts=True)
    bands = np.arange(len(levels))
    if len(levels) > _MAX_GROUPS:
        # By mid-rank, so that a value which fills most rows has a band to itself.
        middles = (np.cumsum(counts) - counts / 2) / len(present)
        bands = np.unique((middles * _N_BANDS).astype(np.int64), return_inverse=True)[1]
    members = (levels[bands == band] for band in np.unique(bands))
    return [cells.span(each[0], each[-1]) for each in members], bands[codes]
