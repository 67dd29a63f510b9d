"""Which training rows a row may see.

Every row belongs to a *view*: a period and a fold. The view sees the rows with a target that lie
in earlier periods and in other folds, and all that is learned from targets is learned view by view.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nearkin.runtime.arrays import Bools, Floats, Ints
from nearkin.table.columns import Column
from nearkin.table.fields import Field, Kinds
from nearkin.table.frames import Table, as_column, require_column
from nearkin.table.schema import learn_field

_FIRST_PERIOD_ROWS = 4  # these rows see nothing, so they are kept few


@dataclass(frozen=True)
class Folds:
    """The views of a training table, numbered `period * (n_folds + 1) + fold`.

    Attributes
    ----------
    order : ndarray
        The rows with a target, shuffled. Ties in distance go to the earlier one.
    n_folds : int
        Also the fold of a row that may see every fold. With times but no groups, folds count in
        the first period only, whose rows have nothing earlier to see.
    folds, times : ndarray
        Of each training row. Times are 0 where there are none.
    cutoffs : ndarray
        Period p sees the times up to `cutoffs[p]`, ascending.
    group_field, group_folds
        The groups, if any, and the fold of each.
    time_field
        How the time column is read, if there is one.
    """

    order: Ints
    n_folds: int
    folds: Ints
    times: Floats
    cutoffs: Floats
    group_field: Field | None
    group_folds: Ints
    time_field: Field | None

    @property
    def full_view(self) -> int:
        """The view that sees every training row."""
        return len(self.cutoffs) * (self.n_folds + 1) - 1

    @property
    def is_plain(self) -> bool:
        return self.group_field is None and self.time_field is None

    @property
    def _has_periods_only(self) -> bool:
        return self.group_field is None and self.time_field is not None

    @property
    def all_views(self) -> list[int]:
        """Every view that a row can fall in, ascending."""
        step = self.n_folds + 1
        if self._has_periods_only:
            return [*range(self.n_folds), *range(self.n_folds, self.full_view + 1, step)]
        return list(range(self.full_view + 1))

    @property
    def reachable(self) -> list[int]:
        """The views that a row can fall in after `fit`."""
        return [self.full_view] if self.is_plain else self.all_views

    def is_latest(self, view: int) -> bool:
        """Whether it is a view of rows that are later than every training row."""
        return view >= self.full_view - self.n_folds

    def fold_views(self, view: int) -> range:
        """The views of the same period that each leave one fold out; none if this is one."""
        is_whole = view % (self.n_folds + 1) == self.n_folds and not self._has_periods_only
        return range(view - self.n_folds if is_whole else view, view)

    def views(self, folds: Ints, times: Floats | None) -> Ints:
        """The views of rows in these folds, at these times."""
        if times is None or self.time_field is None:
            return folds
        periods = np.searchsorted(self.cutoffs, times) - 1
        if self._has_periods_only:
            folds = np.where(periods > 0, self.n_folds, folds)
        return periods * (self.n_folds + 1) + folds

    def new_views(self, n_rows: int, times: Floats | None) -> Ints:
        """The views of rows that may see every fold."""
        return self.views(self.folds_of(None, n_rows), times)

    def earliest(self, view: int) -> Ints:
        """What gives a view that sees no row its prior: the first rows outside its fold."""
        fold = view % (self.n_folds + 1)
        others = self.order[self.folds[self.order] != fold]
        periods = np.searchsorted(self.cutoffs, self.times[others])
        rows: Ints = others[periods == periods.min(initial=len(self.cutoffs))]
        return rows

    def visible(self, view: int) -> Ints:
        period, fold = divmod(view, self.n_folds + 1)
        is_seen = self.times[self.order] <= self.cutoffs[period]
        if fold < self.n_folds:
            is_seen &= self.folds[self.order] != fold
        seen: Ints = self.order[is_seen]
        return seen

    def folds_of(self, groups: Ints | None, n_rows: int) -> Ints:
        """The folds of new rows: their group's, if it is known."""
        if groups is None:
            return np.full(n_rows, self.n_folds)
        folds: Ints = np.append(self.group_folds, self.n_folds).take(groups, mode="clip")
        return folds


@dataclass(frozen=True)
class Structure:
    """The groups and times of a training table, where it has them.

    Rows of one unit belong on the same side of any split: a group, or else a row and its copies.
    """

    group_field: Field | None
    groups: Ints | None
    time_field: Field | None
    times: Floats | None
    units: Ints

    def take(self, rows: Ints) -> "Structure":
        groups = None if self.groups is None else self.groups[rows]
        times = None if self.times is None else self.times[rows]
        return Structure(self.group_field, groups, self.time_field, times, self.units[rows])


def read_structure(
    table: Table,
    groups: Any,
    group_column: Hashable | None,
    time_column: Hashable | None,
    kinds: Kinds | None,
) -> Structure:
    """Without groups each row is a unit, until its copies are known."""
    group_field = codes = time_field = times = None
    if groups is not None and group_column is not None:
        raise ValueError("Both group_column and groups were given. Use one of them.")
    if group_column is not None:
        require_column(group_column, table.names, "group_column")
    if groups is not None or group_column is not None:
        column = table[group_column] if groups is None else groups_column(groups, table.n_rows)
        group_field = learn_field(column, (kinds or {}).get(group_column), "group")
        codes = read_complete(group_field, column, "group").astype(np.int64)
    if time_column is not None:
        require_column(time_column, table.names, "time_column")
        time_field = learn_field(table[time_column], (kinds or {}).get(time_column), "time")
        if not time_field.is_quantity and not time_field.is_empty:
            raise ValueError(
                f"The time column {time_column!r} is {time_field.kind}, which has no order. "
                "Convert it to dates or numbers."
            )
        times = read_complete(time_field, table[time_column], "time")
    units = np.arange(table.n_rows) if codes is None else codes
    return Structure(group_field, codes, time_field, times, units)


def groups_column(groups: Any, n_rows: int) -> Column:
    column = as_column(groups, "groups")
    if len(column) != n_rows:
        raise ValueError(f"X has {n_rows} rows but groups has {len(column)}. Give one group a row.")
    return column


def read_complete(field: Field, column: Column, role: str) -> Floats:
    values = np.full(len(column), np.nan) if field.is_empty else field.encode(column, {}, [])
    if np.isnan(values).any():
        raise ValueError(
            f"The {role} is missing in row {np.isnan(values).argmax()} of {field.name!r}. "
            f"Every row needs a {role}: fill it in, or drop the row."
        )
    return values


def make_folds(has_target: Bools, structure: Structure, cv: int, seed: int) -> Folds:
    """Folds never depend on the targets' values: stratifying would tie a row's view to its own."""
    random = np.random.default_rng(seed)
    order = random.permutation(np.flatnonzero(has_target))
    units, field = structure.units, structure.group_field
    n_units = len(field.levels) if field else units.max() + 1
    sizes = np.bincount(units[order], minlength=n_units)
    n_folds = min(cv, int(np.count_nonzero(sizes)))
    unit_folds = deal(sizes, n_folds, random)
    times = np.zeros(len(has_target)) if structure.times is None else structure.times
    cutoffs = np.zeros(1) if structure.times is None else _cutoffs(np.sort(times[order]), cv)
    fields = field, unit_folds if field else np.empty(0, np.int64), structure.time_field
    return Folds(order, n_folds, unit_folds[units], times, cutoffs, *fields)


def deal(sizes: Ints, n_folds: int, random: np.random.Generator) -> Ints:
    """A fold for each unit: the largest first, dealt back and forth to even the folds' sizes."""
    shuffled = random.permutation(len(sizes))
    turn = np.arange(len(sizes)) % (2 * n_folds)
    folds = np.empty(len(sizes), np.int64)
    folds[shuffled[np.argsort(-sizes[shuffled], kind="stable")]] = np.minimum(
        turn, 2 * n_folds - 1 - turn
    )
    folds[sizes == 0] = n_folds
    return folds


def _cutoffs(times: Floats, cv: int) -> Floats:
    """Periods that start small and double, up to 1 / (4 cv) of the rows, so that none is stale."""
    cutoffs, seen = [-np.inf], 0
    while seen < len(times):
        size = max(_FIRST_PERIOD_ROWS, min(seen, len(times) // (4 * cv)))
        cutoffs.append(times[min(seen + size, len(times)) - 1])
        seen = int(np.searchsorted(times, cutoffs[-1], "right"))
    return np.array(cutoffs)
