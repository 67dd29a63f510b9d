"""For one column, the simple condition that best tells a group of rows from the others."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from nearkin.runtime.arrays import Floats, Ints
from nearkin.table.columns import Label, time_value
from nearkin.table.kinds import QUANTITY_KINDS, SET_KINDS, Field
from nearkin.table.rows import SetPool

Relation = Literal[
    "at least", "at most", "between", "is", "is not", "has", "lacks", "missing", "present"
]

_CUTS = np.linspace(0, 1, 41)
_WORTH_WORDS = 0.05  # how much better a longer condition must be
_MOST_LEVELS = 3
_TIME_STEPS = (86400e6, 3600e6, 60e6, 1e6, 1.0)  # in microseconds, from a day down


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
    field: Field, groups: list[Floats], everyone: Floats, sets: SetPool
) -> Iterator[Condition | None]:
    """For each group of cells, or None where there is nothing to compare.

    `everyone` is the groups together. All are sorted and without holes.
    """
    totals = None if field.kind in QUANTITY_KINDS else _count(field, everyone, sets)
    for cells in groups:
        n_others = len(everyone) - len(cells)
        if not len(cells) or not n_others:
            yield None
        elif totals is None:
            yield _range_condition(field, cells, everyone)
        else:
            counts = _count(field, cells, sets)
            choose = _member_condition if field.kind in SET_KINDS else _level_condition
            yield choose(field, counts / len(cells), (totals - counts) / n_others)


def hole_condition(share: float, share_elsewhere: float) -> Condition:
    if share >= share_elsewhere:
        return Condition("missing", [], share, share_elsewhere)
    return Condition("present", [], 1 - share, 1 - share_elsewhere)


def in_own_units(field: Field, value: float) -> Label:
    """An encoded value as the table had it; a date, time or duration as text."""
    if field.kind == "numeric":
        return int(value) if value == int(value) and abs(value) < 2**53 else float(value)
    if field.kind == "datetime":
        text = str(time_value(value, field.form))
        return text.removesuffix(" 00:00:00").removesuffix(", 0:00:00")
    return field.levels[int(value)] if field.levels else bool(value)


def _count(field: Field, cells: Floats, sets: SetPool) -> Ints:
    """How many cells hold each level or member."""
    codes = cells.astype(np.int64)
    if field.kind not in SET_KINDS:
        return np.bincount(codes, minlength=len(field.levels) or 2)
    sizes = sets.starts[codes + 1] - sets.starts[codes]
    places = np.repeat(sets.starts[codes] - np.cumsum(sizes) + sizes, sizes) + np.arange(
        sizes.sum()
    )
    return np.bincount(sets.members[places], minlength=len(field.levels))


def _level_condition(field: Field, shares: Floats, elsewhere: Floats) -> Condition:
    gains = shares - elsewhere
    ranked = np.argsort(-gains, kind="stable")
    codes = ranked[: 1 + np.count_nonzero(gains[ranked[1:_MOST_LEVELS]] > 2 * _WORTH_WORDS)]
    rarest = ranked[-1]
    if -gains[rarest] > gains[codes].sum() + _WORTH_WORDS:
        levels = [in_own_units(field, rarest)]
        return Condition("is not", levels, 1 - shares[rarest], 1 - elsewhere[rarest])
    levels = [in_own_units(field, code) for code in codes]
    return Condition("is", levels, shares[codes].sum(), elsewhere[codes].sum())


def _member_condition(field: Field, shares: Floats, elsewhere: Floats) -> Condition | None:
    if not field.levels:
        return None
    gains = shares - elsewhere
    common, rare = gains.argmax(), gains.argmin()
    if -gains[rare] > gains[common] + _WORTH_WORDS:
        return Condition("lacks", [field.levels[rare]], 1 - shares[rare], 1 - elsewhere[rare])
    return Condition("has", [field.levels[common]], shares[common], elsewhere[common])


def _range_condition(field: Field, cells: Floats, everyone: Floats) -> Condition:
    lows, highs = _round_bounds(field, cells)
    lows, highs = np.append(-np.inf, lows[lows > everyone[0]]), highs[highs < everyone[-1]]
    highs = np.append(highs, np.inf)
    own, total = (
        (np.searchsorted(each, highs, "right") - np.searchsorted(each, lows)[:, None]).clip(0)
        for each in (cells, everyone)
    )
    shares, elsewhere = own / len(cells), (total - own) / (len(everyone) - len(cells))
    scores = shares - elsewhere
    scores[1:, :-1] -= _WORTH_WORDS
    i, j = np.unravel_index(scores.argmax(), scores.shape)
    bounds = [float(lows[i]), float(highs[j])]
    relation: Relation = "at most" if i == 0 else "at least" if j == len(highs) - 1 else "between"
    # An open range that holds one value of the table is better named by it.
    held = everyone[
        np.searchsorted(everyone, lows[i]) : np.searchsorted(everyone, highs[j], "right")
    ]
    if len(held) and held[0] == held[-1]:
        relation, bounds = "is", [float(held[0])]
    values = [in_own_units(field, bound) for bound in bounds if np.isfinite(bound)]
    return Condition(relation, values, shares[i, j], elsewhere[i, j])


def _round_bounds(field: Field, cells: Floats) -> tuple[Floats, Floats]:
    """Quantiles of the cells, rounded down and up to as few digits as their spread needs."""
    cuts = cells[np.round(_CUTS * (len(cells) - 1)).astype(np.int64)]
    first, lower, upper, last = cuts[[0, 10, 30, 40]]
    precision = ((upper - lower) or (last - first)) / 5
    if field.kind == "ordinal" or not precision:
        return cuts, cuts
    if field.kind == "datetime":
        step = next(step for step in _TIME_STEPS if step <= max(precision, 1))
        return np.floor(cuts / step) * step, np.ceil(cuts / step) * step
    digits = -int(np.floor(np.log10(precision)))
    # Python's `round` gives the float nearest to the decimal, which is what a table would hold.
    nearest, step = [round(cut, digits) for cut in cuts.tolist()], 10.0**-digits
    lows = [round(x - step, digits) if x > cut else x for x, cut in zip(nearest, cuts, strict=True)]
    highs = [
        round(x + step, digits) if x < cut else x for x, cut in zip(nearest, cuts, strict=True)
    ]
    return np.array(lows), np.array(highs)
