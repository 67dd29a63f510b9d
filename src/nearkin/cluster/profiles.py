"""What each cluster is like: its medoid, and the conditions that set it apart from other rows."""

from collections.abc import Hashable
from typing import TypedDict

import numpy as np
from numpy.random import RandomState

from nearkin.cluster.conditions import (
    Condition,
    Relation,
    in_own_units,
    missing_condition,
    phrase,
    value_conditions,
)
from nearkin.embedding.embedder import defined_distances, sample_positions
from nearkin.metrics.space import MetricSpace
from nearkin.runtime.arrays import Floats, Ints
from nearkin.table.columns import Label
from nearkin.table.fields import Field
from nearkin.table.rows import Rows, SetPool

_MEDOID_ROWS = 1000  # a larger cluster is sampled
# The gap between a condition's share in a cluster and its share elsewhere.
_MIN_GAP = 0.15  # a smaller one is dull
_SUFFICIENT_GAP = 0.6  # is shown however few the rows, so that a few odd rows get their traits
_CHANCE_GAP = 1.8  # Kuiper's test at about 5%, in units of sqrt(1 / n + 1 / m)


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


def make_profiles(
    space: MetricSpace, rows: Rows, labels: Ints, random: RandomState
) -> list[Profile]:
    """A profile for each label from 0 up, all of which must occur."""
    ends = np.cumsum(np.bincount(labels))
    members = np.split(np.argsort(labels, kind="stable"), ends[:-1])
    traits: list[list[Trait]] = [[] for _ in members]
    if len(members) > 1:
        for field, column in zip(space.schema.used, rows.values.T, strict=True):
            for cluster, trait in _column_traits(field, column, rows.sets, members).items():
                traits[cluster].append(trait)
    return [
        make_profile(
            cluster,
            size=len(own),
            n_rows=len(rows),
            typical_row=_medoid(space, rows, own, random),
            traits=sorted(traits[cluster], key=lambda t: t["share_elsewhere"] - t["share"]),
        )
        for cluster, own in enumerate(members)
    ]


def make_profile(
    cluster: int, *, size: int, n_rows: int, typical_row: int, traits: list[Trait]
) -> Profile:
    return Profile(
        cluster=cluster, size=size, share=size / n_rows, typical_row=typical_row, traits=traits
    )


def _medoid(space: MetricSpace, rows: Rows, members: Ints, random: RandomState) -> int:
    """The member with the least mean distance to the members, sampled in a large cluster.

    Not the one nearest the centre: that is where the embedding puts rows that are mostly missing.
    """
    members = members[sample_positions(len(members), _MEDOID_ROWS, random)]
    own = rows.detached(members, space.schema.set_columns)
    points = space.project(own)
    n_missing = np.isnan(own.values).sum(axis=1)
    candidates = np.flatnonzero(n_missing <= np.median(n_missing))
    means = defined_distances(space, points.take(candidates), points).mean(axis=1)
    return int(members[candidates[means.argmin()]])


def _column_traits(
    field: Field, column: Floats, sets: SetPool, members: list[Ints]
) -> dict[int, Trait]:
    """This column's trait for each cluster that it sets apart."""
    groups = []
    for own in members:
        cells = column[own]
        groups.append(np.sort(cells[~np.isnan(cells)]))
    all_cells = np.sort(np.concatenate(groups))

    traits = {}
    for cluster, of_values in enumerate(value_conditions(field, groups, all_cells, sets)):
        cells = groups[cluster]
        size = len(members[cluster])
        n_others = len(column) - size
        n_other_cells = len(all_cells) - len(cells)
        of_missing = missing_condition(1 - len(cells) / size, 1 - n_other_cells / n_others)
        clear = []
        if of_values is not None and _is_clear(of_values, len(cells), n_other_cells):
            clear.append(of_values)
        if _is_clear(of_missing, size, n_others):
            clear.append(of_missing)
        if clear:
            best = max(clear, key=lambda condition: condition.strength)
            traits[cluster] = _trait(field, best, size, cells, all_cells)
    return traits


def _is_clear(condition: Condition, n_inside: int, n_outside: int) -> bool:
    """Whether the gap between its two shares is neither dull nor likely to be chance."""
    by_chance = _CHANCE_GAP * np.sqrt(1 / n_inside + 1 / n_outside)
    return bool(condition.strength >= np.clip(by_chance, _MIN_GAP, _SUFFICIENT_GAP))


def _trait(
    field: Field, condition: Condition, size: int, cells: Floats, all_cells: Floats
) -> Trait:
    median = None
    median_elsewhere = None
    if field.is_quantity and 0 < len(cells) < len(all_cells):
        median = in_own_units(field, cells[(len(cells) - 1) // 2])
        median_elsewhere = in_own_units(field, _median_without(cells, all_cells))
    words = phrase(field, condition)
    share = float(condition.share)
    elsewhere = float(condition.share_elsewhere)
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


def _median_without(cells: Floats, all_cells: Floats) -> float:
    """The lower median of sorted values, with some of them, also sorted, taken out."""
    middle = (len(all_cells) - len(cells) - 1) // 2
    window = all_cells[middle : middle + len(cells) + 1]
    n_others = np.searchsorted(all_cells, window, "right") - np.searchsorted(cells, window, "right")
    return float(window[np.argmax(n_others > middle)])
