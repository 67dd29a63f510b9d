"""The condition on one column that best tells a group of rows from the others, and its words."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from nearkin.runtime.arrays import Floats, Ints
from nearkin.table.columns import TIME_FAMILIES, Label, as_label
from nearkin.table.expansion import occurrences
from nearkin.table.fields import Field, written
from nearkin.table.rows import SetPool

Relation = Literal[
    "at least", "at most", "between", "is", "is not", "has", "lacks", "missing", "present"
]

_CUTS = np.linspace(0, 1, 41)  # the quantiles that are tried as bounds
_LENGTH_PENALTY = 0.05  # how much better a longer condition must be
_MAX_LEVELS = 3
_TIME_STEPS = (86400e6, 3600e6, 60e6, 1e6, 1.0)  # in microseconds, from a day down

_PHRASES = {
    "at least": "is {} or more",
    "at most": "is {} or less",
    "between": "is {} to {}",
    "is not": "is not {}",
    "has": "has {}",
    "lacks": "lacks {}",
    "missing": "is missing",
    "present": "is present",
}
_ORDINAL_PHRASES = {"at least": "is {} or higher", "at most": "is {} or lower"}
_MOMENT_PHRASES = {"at least": "is {} or later", "at most": "is {} or earlier"}


class Condition(NamedTuple):
    """A statement about a cell, and the shares of the group and of the others that meet it."""

    relation: Relation
    values: list[Label]
    share: float
    share_elsewhere: float

    @property
    def strength(self) -> float:
        return self.share - self.share_elsewhere


def value_conditions(
    field: Field, groups: list[Floats], all_cells: Floats, sets: SetPool
) -> Iterator[Condition | None]:
    """For each group of cells, or None where there is nothing to compare.

    `all_cells` is the groups together. All are sorted and without missing values.
    """
    totals = None if field.is_quantity else _count_codes(field, all_cells, sets)
    for cells in groups:
        n_others = len(all_cells) - len(cells)
        if not len(cells) or not n_others:
            yield None
        elif totals is None:
            yield _range_condition(field, cells, all_cells)
        else:
            counts = _count_codes(field, cells, sets)
            choose = _member_condition if field.is_set else _level_condition
            yield choose(field, counts / len(cells), (totals - counts) / n_others)


def missing_condition(share: float, share_elsewhere: float) -> Condition:
    if share >= share_elsewhere:
        return Condition("missing", [], share, share_elsewhere)
    return Condition("present", [], 1 - share, 1 - share_elsewhere)


def in_own_units(field: Field, value: float) -> Label:
    """An encoded value as the table had it; a date, time or duration as text."""
    cell = field.cell(value)
    if field.family in TIME_FAMILIES:
        return written(cell)
    if isinstance(cell, float) and abs(cell) >= 2**53:  # as an integer it would show false digits
        return cell
    return as_label(cell)


def _count_codes(field: Field, cells: Floats, sets: SetPool) -> Ints:
    """How many cells hold each level or member."""
    _, codes = occurrences(field, cells, sets)
    return np.bincount(codes, minlength=len(field.levels) if field.is_set else field.n_codes)


def _level_condition(field: Field, shares: Floats, elsewhere: Floats) -> Condition:
    gains = shares - elsewhere
    ranked = np.argsort(-gains, kind="stable")
    n_further = np.count_nonzero(gains[ranked[1:_MAX_LEVELS]] > 2 * _LENGTH_PENALTY)
    codes = ranked[: 1 + n_further]
    rarest = ranked[-1]
    if -gains[rarest] > gains[codes].sum() + _LENGTH_PENALTY:
        levels = [in_own_units(field, rarest)]
        return Condition("is not", levels, 1 - shares[rarest], 1 - elsewhere[rarest])
    levels = [in_own_units(field, code) for code in codes]
    return Condition("is", levels, shares[codes].sum(), elsewhere[codes].sum())


def _member_condition(field: Field, shares: Floats, elsewhere: Floats) -> Condition | None:
    if not field.levels:
        return None
    gains = shares - elsewhere
    common = int(gains.argmax())
    rare = int(gains.argmin())
    if -gains[rare] > gains[common] + _LENGTH_PENALTY:
        return Condition("lacks", [field.cell(rare)], 1 - shares[rare], 1 - elsewhere[rare])
    return Condition("has", [field.cell(common)], shares[common], elsewhere[common])


def _range_condition(field: Field, cells: Floats, all_cells: Floats) -> Condition:
    """The best of all ranges from a lower bound to an upper one, either of which may be open."""
    lows, highs = _round_bounds(field, cells)
    lows = np.append(-np.inf, lows[lows > all_cells[0]])
    highs = np.append(highs[highs < all_cells[-1]], np.inf)
    own = _count_in_ranges(field, cells, lows, highs)
    total = _count_in_ranges(field, all_cells, lows, highs)
    shares = own / len(cells)
    elsewhere = (total - own) / (len(all_cells) - len(cells))
    scores = shares - elsewhere
    scores[1:, :-1] -= _LENGTH_PENALTY  # these ranges have two bounds
    i, j = np.unravel_index(scores.argmax(), scores.shape)
    relation, bounds = _name_range(float(lows[i]), float(highs[j]), all_cells)
    values = [in_own_units(field, bound) for bound in bounds if np.isfinite(bound)]
    return Condition(relation, values, shares[i, j], elsewhere[i, j])


def _count_in_ranges(field: Field, ascending: Floats, lows: Floats, highs: Floats) -> Ints:
    """How many cells lie from each of `lows` to each of `highs`, both included."""
    counts = np.searchsorted(ascending, highs, "right") - np.searchsorted(ascending, lows)[:, None]
    if field.period:  # a range may wrap, as from 22:00 round to 02:00
        counts[lows[:, None] > highs] += len(ascending)
    return counts.clip(0)


def _name_range(low: float, high: float, ascending: Floats) -> tuple[Relation, list[float]]:
    inside = ascending[np.searchsorted(ascending, low) : np.searchsorted(ascending, high, "right")]
    # A range that holds one value of the table is better named by it.
    if len(inside) and inside[0] == inside[-1]:
        return "is", [float(inside[0])]
    if low == -np.inf:
        return "at most", [high]
    if high == np.inf:
        return "at least", [low]
    return "between", [low, high]


def _round_bounds(field: Field, cells: Floats) -> tuple[Floats, Floats]:
    """Quantiles of the cells, rounded down and up to as few digits as their spread needs."""
    cuts = cells[np.round(_CUTS * (len(cells) - 1)).astype(np.int64)]
    first, lower_quartile, upper_quartile, last = cuts[[0, 10, 30, 40]]
    spread = (upper_quartile - lower_quartile) or (last - first)
    precision = spread / 5
    if field.levels or not precision:
        return cuts, cuts
    if field.family in TIME_FAMILIES:
        step = max(step for step in _TIME_STEPS if step <= max(precision, 1))
        return np.floor(cuts / step) * step, np.ceil(cuts / step) * step

    digits = -int(np.floor(np.log10(precision)))
    step = 10.0**-digits
    lows = []
    highs = []
    for cut in cuts.tolist():
        # Python's `round` gives the float nearest to the decimal, which is what a table would hold.
        nearest = round(cut, digits)
        lows.append(round(nearest - step, digits) if nearest > cut else nearest)
        highs.append(round(nearest + step, digits) if nearest < cut else nearest)
    return np.array(lows), np.array(highs)


def phrase(field: Field, condition: Condition) -> str:
    """The condition in words, such as "weight is 3600 or more"."""
    name = readable(str(field.name))
    if field.notation.unit == "%":  # read as fractions
        values = [f"{100 * float(value):.10g}%" for value in condition.values]
    else:
        values = [readable(value, is_amount=field.is_amount) for value in condition.values]
    if condition.relation == "is":
        if len(values) == 1:
            return f"{name} is {values[0]}"
        return f"{name} is {', '.join(values[:-1])} or {values[-1]}"
    phrases = _PHRASES
    if field.is_quantity and field.levels:
        phrases = _PHRASES | _ORDINAL_PHRASES
    elif field.form in ("date", "time of day"):
        phrases = _PHRASES | _MOMENT_PHRASES
    return f"{name} {phrases[condition.relation].format(*values)}"


def readable(value: Label, *, is_amount: bool = False) -> str:
    if isinstance(value, str):  # control characters must not reach a terminal
        return value if value.isprintable() and value.strip() else repr(value)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and abs(value) < 2**24 and value == float(np.float32(value)):
        value = float(str(np.float32(value)))  # 0.1 in a float32 column is 0.10000000149...
    return f"{value:,}" if is_amount and abs(value) >= 10_000 else str(value)  # 1970 may be a year
