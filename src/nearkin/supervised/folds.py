"""Which training rows a row may see.

Every row has a period and a fold. Together they name its *training split*: the rows with a target
that lie in earlier periods and in other folds. All that is learned from targets is learned for each
split apart, so a row's own target never reaches its features.
"""

from dataclasses import dataclass, field

import numpy as np

from nearkin.runtime.arrays import Floats, Ints
from nearkin.supervised.training_set import TrainingSet
from nearkin.table.fields import Field

_FIRST_PERIOD_ROWS = 4  # these rows see nothing, so they are kept few


@dataclass(frozen=True)
class Folds:
    """The splits of a training table, numbered `period * (n_folds + 1) + fold`.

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
    set_aside : dict
        By split, the rows that it leaves out because it finds their targets wild.
    """

    order: Ints
    n_folds: int
    folds: Ints
    times: Floats
    cutoffs: Floats
    group_field: Field | None
    group_folds: Ints
    time_field: Field | None
    set_aside: dict[int, Ints] = field(default_factory=dict)

    @property
    def full_split(self) -> int:
        """The split that holds every training row."""
        return len(self.cutoffs) * (self.n_folds + 1) - 1

    @property
    def wild_rows(self) -> Ints:
        """The rows that no later row sees."""
        return self.set_aside.get(self.full_split, np.empty(0, np.int64))

    @property
    def is_plain(self) -> bool:
        """Whether there are neither groups nor times."""
        return self.group_field is None and self.time_field is None

    @property
    def _has_periods_only(self) -> bool:
        return self.group_field is None and self.time_field is not None

    @property
    def all_splits(self) -> list[int]:
        """Every split that a row can have, ascending."""
        if self._has_periods_only:
            of_first_period = range(self.n_folds)
            whole = range(self.n_folds, self.full_split + 1, self.n_folds + 1)
            return [*of_first_period, *whole]
        return list(range(self.full_split + 1))

    @property
    def splits_after_fit(self) -> list[int]:
        """The splits that a row can have after `fit`."""
        return [self.full_split] if self.is_plain else self.all_splits

    def fold_of(self, split: int) -> int:
        return split % (self.n_folds + 1)

    def is_latest(self, split: int) -> bool:
        """Whether it serves new rows that are later than every training row."""
        if self.is_plain:
            return split == self.full_split
        return split >= self.full_split - self.n_folds

    def cross_validation_splits(self, split: int) -> range:
        """The splits of the same period that each leave one fold out; none if this is one."""
        if self.fold_of(split) < self.n_folds or self._has_periods_only:
            return range(0)
        return range(split - self.n_folds, split)

    def splits(self, folds: Ints, times: Floats | None) -> Ints:
        """The splits of rows in these folds, at these times."""
        if times is None or self.time_field is None:
            return folds
        periods = np.searchsorted(self.cutoffs, times) - 1
        if self._has_periods_only:
            folds = np.where(periods > 0, self.n_folds, folds)
        return periods * (self.n_folds + 1) + folds

    def new_splits(self, n_rows: int, times: Floats | None) -> Ints:
        """The splits of rows that may see every fold."""
        return self.splits(self.folds_of(None, n_rows), times)

    def earliest(self, split: int) -> Ints:
        """What gives an empty split its prior: the first period's rows outside its fold."""
        others = self.order[self.folds[self.order] != self.fold_of(split)]
        periods = np.searchsorted(self.cutoffs, self.times[others])
        rows: Ints = others[periods == periods.min(initial=len(self.cutoffs))]
        return rows

    def visible(self, split: int) -> Ints:
        """The training rows of a split, in the shuffled order."""
        period, fold = divmod(split, self.n_folds + 1)
        is_seen = self.times[self.order] <= self.cutoffs[period]
        if fold < self.n_folds:
            is_seen &= self.folds[self.order] != fold
        if split in self.set_aside:
            is_seen &= ~np.isin(self.order, self.set_aside[split])
        seen: Ints = self.order[is_seen]
        return seen

    def folds_of(self, groups: Ints | None, n_rows: int) -> Ints:
        """The folds of new rows: their group's, if it is known."""
        if groups is None:
            return np.full(n_rows, self.n_folds)
        folds: Ints = np.append(self.group_folds, self.n_folds).take(groups, mode="clip")
        return folds


def make_folds(data: TrainingSet, cv: int, seed: int) -> Folds:
    """Folds never depend on the targets' values: stratifying would tie a row's split to its own."""
    random = np.random.default_rng(seed)
    order = random.permutation(data.labelled)
    n_cv_groups = len(data.group_field.levels) if data.group_field else data.cv_groups.max() + 1
    sizes = np.bincount(data.cv_groups[order], minlength=n_cv_groups)
    n_folds = min(cv, int(np.count_nonzero(sizes)))
    cv_group_folds = deal(sizes, n_folds, random)
    if data.times is None:
        times = np.zeros(len(data))
        cutoffs = np.zeros(1)
    else:
        times = data.times
        cutoffs = _cutoffs(np.sort(times[order]), cv)
    return Folds(
        order=order,
        n_folds=n_folds,
        folds=cv_group_folds[data.cv_groups],
        times=times,
        cutoffs=cutoffs,
        group_field=data.group_field,
        group_folds=cv_group_folds if data.group_field else np.empty(0, np.int64),
        time_field=data.time_field,
    )


def deal(sizes: Ints, n_folds: int, random: np.random.Generator) -> Ints:
    """A fold for each group: the largest first, dealt back and forth to even the folds' sizes."""
    shuffled = random.permutation(len(sizes))
    largest_first = shuffled[np.argsort(-sizes[shuffled], kind="stable")]
    turn = np.arange(len(sizes)) % (2 * n_folds)
    folds = np.empty(len(sizes), np.int64)
    folds[largest_first] = np.minimum(turn, 2 * n_folds - 1 - turn)
    folds[sizes == 0] = n_folds
    return folds


def _cutoffs(times: Floats, cv: int) -> Floats:
    """Periods that start small and double, up to 1 / (4 cv) of the rows, so that none is stale."""
    cutoffs = [-np.inf]
    n_seen = 0
    while n_seen < len(times):
        size = max(_FIRST_PERIOD_ROWS, min(n_seen, len(times) // (4 * cv)))
        cutoffs.append(times[min(n_seen + size, len(times)) - 1])
        n_seen = int(np.searchsorted(times, cutoffs[-1], "right"))
    # A row of the last training time, such as today, sees every earlier row.
    return np.unique([*cutoffs, *times[times < times[-1]][-1:]])
