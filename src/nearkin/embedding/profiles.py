"""What each cluster is like: its most typical row, and what sets it apart from the other rows."""

from collections.abc import Hashable
from typing import TypedDict

import numpy as np
from numpy.random import RandomState

from nearkin.embedding.base import defined_distances
from nearkin.embedding.conditions import (
    Condition,
    Relation,
    hole_condition,
    in_own_units,
    value_conditions,
)
from nearkin.embedding.sampling import detached, sample_positions
from nearkin.metrics.base import Metric
from nearkin.runtime.arrays import Floats, Ints
from nearkin.table.columns import Label
from nearkin.table.kinds import QUANTITY_KINDS, Field
from nearkin.table.rows import Rows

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


class Trait(TypedDict):
    """One column's condition that is commoner in a cluster than in the other rows.

    Attributes
    ----------
    column : str
    relation : str
        "at least", "at most" or "between", bounds included; "is" one of the values, or "is not";
        "has" or "lacks" a set member; "missing" or "present".
    values : list
        The bounds, levels or member, in the table's units. Dates are ISO text, in UTC.
    share, share_elsewhere : float
        How many of the cluster's rows, and of the others, meet the condition. Holes are not
        counted, unless the condition is about them.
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
        for field, column in zip(metric.schema_.used, rows.values.T, strict=True)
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


def _typical_row(metric: Metric, rows: Rows, members: Ints, random: RandomState) -> int:
    """The member with the least mean distance to the members, sampled in a large cluster.

    Not the one nearest the centre: that is where the embedding puts rows that are mostly holes.
    """
    members = members[sample_positions(len(members), _TYPICAL_SAMPLE, random)]
    own = detached(rows, members, metric.schema_)
    points = metric.project(own)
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
        of_holes = hole_condition(1 - len(cells) / len(own), 1 - n_other_cells / n_others)
        options = [(of_values, len(cells), n_other_cells), (of_holes, len(own), n_others)]
        clear = [each for each, n, m in options if each and each.strength >= _least_gap(n, m)]
        best = max(clear, key=lambda condition: condition.strength, default=None)
        traits.append(_trait(field, best, cells, everyone) if best else None)
    return traits


def _least_gap(n: int, m: int) -> float:
    """Smaller gaps are dull, or could be chance. A few odd rows still get their plainest traits."""
    return float(np.clip(_CHANCE_GAP * np.sqrt(1 / n + 1 / m), _WEAKEST, _ALWAYS_SHOWN))


def _trait(field: Field, condition: Condition, cells: Floats, everyone: Floats) -> Trait:
    median = median_elsewhere = None
    if field.kind in QUANTITY_KINDS and 0 < len(cells) < len(everyone):
        median = in_own_units(field, cells[(len(cells) - 1) // 2])
        median_elsewhere = in_own_units(field, _median_without(cells, everyone))
    words = f"{_readable(str(field.name))} {_phrase(field, condition)}"
    share, elsewhere = float(condition.share), float(condition.share_elsewhere)
    return Trait(
        column=field.name,
        relation=condition.relation,
        values=condition.values,
        share=share,
        share_elsewhere=elsewhere,
        median=median,
        median_elsewhere=median_elsewhere,
        condition=words,
        text=f"{words} ({share:.0%}, against {elsewhere:.0%} elsewhere)",
    )


def _median_without(cells: Floats, everyone: Floats) -> float:
    """The lower median of sorted values, with some of them, also sorted, taken out."""
    middle = (len(everyone) - len(cells) - 1) // 2
    window = everyone[middle : middle + len(cells) + 1]
    others = np.searchsorted(everyone, window, "right") - np.searchsorted(cells, window, "right")
    return float(window[np.argmax(others > middle)])


def _phrase(field: Field, condition: Condition) -> str:
    values = [_readable(value, is_amount=field.kind == "numeric") for value in condition.values]
    if condition.relation == "is":
        return "is " + " or ".join(filter(None, [", ".join(values[:-1]), values[-1]]))
    phrases = _PHRASES
    if field.kind == "ordinal":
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
