"""What each cluster is like: its medoid, and the conditions that set it apart from other rows."""

from collections.abc import Hashable, Iterator
from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np
from numpy.random import RandomState

from nearkin.embedding.base import defined_distances, sample_positions
from nearkin.metrics.base import Metric
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.messages import figure
from nearkin.table.columns import TIME_FAMILIES, Label, as_label
from nearkin.table.fields import Field, Kind, written
from nearkin.table.frames import as_column
from nearkin.table.rows import Rows, SetPool
from nearkin.table.schema import learn_field

Relation = Literal[
    "at least", "at most", "between", "is", "is not", "has", "lacks", "missing", "present"
]

_CUTS = np.linspace(0, 1, 41)
_WORTH_WORDS = 0.05  # how much better a longer condition must be
_MAX_LEVELS = 3
_TIME_STEPS = (86400e6, 3600e6, 60e6, 1e6, 1.0)  # in microseconds, from a day down

_TYPICAL_SAMPLE = 1000
_WEAKEST, _ALWAYS_SHOWN = 0.15, 0.6  # gaps between two shares
_CHANCE_GAP = 1.8  # Kuiper's test at about 5%, in units of sqrt(1 / n + 1 / m)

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
    field: Field, groups: list[Floats], everyone: Floats, sets: SetPool
) -> Iterator[Condition | None]:
    """For each group of cells, or None where there is nothing to compare.

    `everyone` is the groups together. All are sorted and without missing values.
    """
    totals = None if field.is_quantity else _count(field, everyone, sets)
    for cells in groups:
        n_others = len(everyone) - len(cells)
        if not len(cells) or not n_others:
            yield None
        elif totals is None:
            yield _range_condition(field, cells, everyone)
        else:
            counts = _count(field, cells, sets)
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
    return as_label(cell) if not isinstance(cell, float) or abs(cell) < 2**53 else cell


def _count(field: Field, cells: Floats, sets: SetPool) -> Ints:
    """How many cells hold each level or member."""
    codes = cells.astype(np.int64)
    if not field.is_set:
        return np.bincount(codes, minlength=field.n_codes)
    return np.bincount(sets.flatten(codes)[1], minlength=len(field.levels))


def _level_condition(field: Field, shares: Floats, elsewhere: Floats) -> Condition:
    gains = shares - elsewhere
    ranked = np.argsort(-gains, kind="stable")
    codes = ranked[: 1 + np.count_nonzero(gains[ranked[1:_MAX_LEVELS]] > 2 * _WORTH_WORDS)]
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
    common, rare = int(gains.argmax()), int(gains.argmin())
    if -gains[rare] > gains[common] + _WORTH_WORDS:
        return Condition("lacks", [field.cell(rare)], 1 - shares[rare], 1 - elsewhere[rare])
    return Condition("has", [field.cell(common)], shares[common], elsewhere[common])


def _range_condition(field: Field, cells: Floats, everyone: Floats) -> Condition:
    lows, highs = _round_bounds(field, cells)
    lows, highs = np.append(-np.inf, lows[lows > everyone[0]]), highs[highs < everyone[-1]]
    highs = np.append(highs, np.inf)
    wraps = (lows[:, None] > highs) & bool(field.period)  # as from 22:00 round to 02:00
    own, total = (
        (
            np.searchsorted(each, highs, "right")
            - np.searchsorted(each, lows)[:, None]
            + wraps * len(each)
        ).clip(0)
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
    if field.levels or not precision:
        return cuts, cuts
    if field.family in TIME_FAMILIES:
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


class Trait(TypedDict):
    """One column's condition that is commoner in a cluster than in the other rows.

    Attributes
    ----------
    column : str
    relation : str
        "at least", "at most" or "between", bounds included; "is" one of the values, or "is not";
        "has" or "lacks" a set member; "missing" or "present". On a circle, "between" may run from
        a higher bound round to a lower one.
    values : list
        The bounds, levels or member, in the table's units. Dates are ISO text, in UTC.
    share, share_elsewhere : float
        How many of the cluster's rows, and of the others, meet the condition. Missing values
        are not counted, unless the condition is about them.
    n_counted : int or None
        The cluster's rows of which `share` is a share. None in a model of format 1.
    median, median_elsewhere : number, str or None
        For numbers, dates and ordinals; the lower one where two are in the middle.
    condition : str
        In words, such as "weight is 3600 or more".
    text : str
        The same, followed by both shares.
    """

    column: Hashable
    relation: Relation
    values: list[Label]
    share: float
    share_elsewhere: float
    n_counted: int | None
    median: Label | None
    median_elsewhere: Label | None
    condition: str
    text: str


class Profile(TypedDict):
    """A cluster of the training table.

    Attributes
    ----------
    cluster : int
    size : int
    share : float
        Of all rows.
    typical_row : int
        A position in the training table.
    traits : list of Trait
        At most one for each column, the widest gap between the two shares first.
    """

    cluster: int
    size: int
    share: float
    typical_row: int
    traits: list[Trait]


def make_profiles(metric: Metric, rows: Rows, labels: Ints, random: RandomState) -> list[Profile]:
    """A profile for each label from 0 up, all of which must occur."""
    members = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    by_column = [
        _column_traits(field, column, members, rows) if len(members) > 1 else [None]
        for field, column in zip(metric.space_.schema.used, rows.values.T, strict=True)
    ]
    return [
        Profile(
            cluster=cluster,
            size=len(own),
            share=len(own) / len(rows),
            typical_row=_typical_row(metric, rows, own, random),
            traits=sorted(filter(None, traits), key=lambda t: t["share_elsewhere"] - t["share"]),
        )
        for cluster, (own, *traits) in enumerate(zip(members, *by_column, strict=True))
    ]


def summarise_target(target: Any, labels: Ints, kind: Kind | None = None) -> list[str]:
    """Each cluster's mean, median date or commonest class, beside the same for all rows."""
    column = as_column(target, "target")
    if len(column) != len(labels):
        raise ValueError(
            f"The table has {len(labels):,} rows but the target has {len(column):,}. "
            "Give one value a training row."
        )
    if (field := learn_field(column, kind)).is_set:
        field = learn_field(column, "categorical")
    values = field.encode(column, {}, []) if field.is_used else np.full(len(labels), np.nan)
    is_known = ~np.isnan(values)
    values, groups = values[is_known], labels[is_known]

    def summary(own: Floats) -> str:
        if not len(own):
            return "missing"
        if field.is_amount:
            factor, sign = (100, "%") if field.notation.unit == "%" else (1, "")
            mean, of_all = (f"{figure(factor * each.mean(), 4)}{sign}" for each in (own, values))
            return f"mean {mean}; overall {of_all}"
        if field.family in TIME_FAMILIES:
            here, overall = (np.quantile(each, 0.5, method="lower") for each in (own, values))
            return f"median {in_own_units(field, here)}; overall {in_own_units(field, overall)}"
        code = int(np.bincount(own.astype(np.int64)).argmax())
        name = _readable(in_own_units(field, code))
        return f"{np.mean(own == code):.0%} {name}; overall {np.mean(values == code):.0%}"

    return [summary(values[groups == c]) for c in range(labels.max() + 1)]


def _typical_row(metric: Metric, rows: Rows, members: Ints, random: RandomState) -> int:
    """The member with the least mean distance to the members, sampled in a large cluster.

    Not the one nearest the centre: that is where the embedding puts rows that are mostly missing.
    """
    members = members[sample_positions(len(members), _TYPICAL_SAMPLE, random)]
    own = rows.detached(members, metric.space_.schema.set_columns)
    points = metric.space_.project(own)
    n_missing = np.isnan(own.values).sum(axis=1)
    candidates = np.flatnonzero(n_missing <= np.median(n_missing))
    means = defined_distances(metric, points.take(candidates), points).mean(axis=1)
    return int(members[candidates[means.argmin()]])


def _column_traits(
    field: Field, column: Floats, members: list[Ints], rows: Rows
) -> list[Trait | None]:
    groups = [np.sort(cells[~np.isnan(cells)]) for cells in (column[own] for own in members)]
    everyone = np.sort(np.concatenate(groups))
    conditions = value_conditions(field, groups, everyone, rows.sets)
    traits: list[Trait | None] = []
    for own, cells, of_values in zip(members, groups, conditions, strict=True):
        n_others, n_other_cells = len(rows) - len(own), len(everyone) - len(cells)
        of_missing = missing_condition(1 - len(cells) / len(own), 1 - n_other_cells / n_others)
        options = [(of_values, len(cells), n_other_cells), (of_missing, len(own), n_others)]
        clear = [each for each, n, m in options if each and each.strength >= _least_gap(n, m)]
        best = max(clear, key=lambda condition: condition.strength, default=None)
        traits.append(_trait(field, best, len(own), cells, everyone) if best else None)
    return traits


def _least_gap(n: int, m: int) -> float:
    """Smaller gaps are dull, or could be chance. A few odd rows still get their plainest traits."""
    return float(np.clip(_CHANCE_GAP * np.sqrt(1 / n + 1 / m), _WEAKEST, _ALWAYS_SHOWN))


def _trait(field: Field, condition: Condition, size: int, cells: Floats, everyone: Floats) -> Trait:
    median = median_elsewhere = None
    if field.is_quantity and 0 < len(cells) < len(everyone):
        median = in_own_units(field, cells[(len(cells) - 1) // 2])
        median_elsewhere = in_own_units(field, _median_without(cells, everyone))
    words = f"{_readable(str(field.name))} {_phrase(field, condition)}"
    share, elsewhere = float(condition.share), float(condition.share_elsewhere)
    n_counted = size if condition.relation in ("missing", "present") else len(cells)
    of_whom = f" of the {n_counted:,} with a value" if n_counted < size else ""
    return Trait(
        column=field.name,
        relation=condition.relation,
        values=condition.values,
        share=share,
        share_elsewhere=elsewhere,
        n_counted=n_counted,
        median=median,
        median_elsewhere=median_elsewhere,
        condition=words,
        text=f"{words} ({share:.0%}{of_whom}, against {elsewhere:.0%} elsewhere)",
    )


def _median_without(cells: Floats, everyone: Floats) -> float:
    """The lower median of sorted values, with some of them, also sorted, taken out."""
    middle = (len(everyone) - len(cells) - 1) // 2
    window = everyone[middle : middle + len(cells) + 1]
    others = np.searchsorted(everyone, window, "right") - np.searchsorted(cells, window, "right")
    return float(window[np.argmax(others > middle)])


def _phrase(field: Field, condition: Condition) -> str:
    values = [_readable(value, is_amount=field.is_amount) for value in condition.values]
    if field.notation.unit == "%":  # read as fractions
        values = [f"{100 * float(value):.10g}%" for value in condition.values]
    if condition.relation == "is":
        return "is " + " or ".join(filter(None, [", ".join(values[:-1]), values[-1]]))
    phrases = _PHRASES
    if field.is_quantity and field.levels:
        phrases = _PHRASES | _ORDINAL_PHRASES
    elif field.form in ("date", "time of day"):
        phrases = _PHRASES | _MOMENT_PHRASES
    return phrases[condition.relation].format(*values)


def _readable(value: Label, *, is_amount: bool = False) -> str:
    if isinstance(value, str):  # control characters must not reach a terminal
        return value if value.isprintable() and value.strip() else repr(value)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and abs(value) < 2**24 and value == float(np.float32(value)):
        value = float(str(np.float32(value)))  # 0.1 in a float32 column is 0.10000000149...
    return f"{value:,}" if is_amount and abs(value) >= 10_000 else str(value)  # 1970 may be a year
