"""Rows as a mixture model reads them: a matrix of numbers, and one of levels."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from nearkin.metrics.gower import Gower
from nearkin.runtime.arrays import Floats, Ints
from nearkin.table.rows import Rows

_RARE = 0.01  # a column's levels with a smaller share are taken as one; saved models depend on it


class Cells(NamedTuple):
    numbers: Floats  # 0 where missing
    is_present: Floats
    coverage: Floats  # the share of the numbers that a row has, by importance
    levels: csr_array  # how much of each level a row has


class CellEncoder:
    """Which numbers and levels stand for the columns that count under a metric.

    A quantity is its position in its range, or a point on a circle. A category is a level. A set
    is a level for each member, or one for being empty. A column's importance is its share of the
    average distance, over the largest share.
    """

    def __init__(self, metric: Gower) -> None:
        self._metric, fields = metric, metric.space_.schema.used
        shares = metric.space_.geometry.weights * metric.space_.mean_differences
        self.importances = shares / (shares.max() or 1.0)
        counted = np.flatnonzero(shares).tolist()
        self._lines = [j for j in counted if fields[j].is_quantity and not fields[j].period]
        self._circles = [j for j in counted if fields[j].period]
        self._slots = {j: self._level_slots(j) for j in counted if not fields[j].is_quantity}
        self._sizes = [slots.max() + 1 for slots in self._slots.values()]
        self.number_columns = np.array(self._lines + 2 * self._circles, np.int64)
        self.level_columns = np.repeat(np.array(list(self._slots), np.int64), self._sizes)

    def _level_slots(self, j: int) -> Ints:
        """Each code's level. Two more are for unseen codes, which share 0 with rare ones, and for
        the empty set.
        """
        summary, n_codes = (
            self._metric.space_.summaries[j],
            self._metric.space_.schema.used[j].n_codes,
        )
        counts = summary.counts
        if summary.sample is not None:
            counts = np.bincount(summary.sample.members, minlength=n_codes)
        is_common = np.append(counts >= _RARE * summary.counts.sum(), [False, True])
        slots: Ints = np.cumsum(is_common) * is_common
        return slots

    def encode(self, rows: Rows) -> Cells:
        scales, coords = self._metric.space_.scales, self._metric.space_.project(rows).coords
        with np.errstate(over="ignore"):
            lines, circles = (
                (coords[:, js] - scales.lows[js]) / scales.spans[js]
                for js in (self._lines, self._circles)
            )
        numbers = np.hstack([lines.clip(0, 1), np.cos(np.pi * circles), np.sin(np.pi * circles)])
        # In C order a row is summed in the same way in any batch.
        numbers, own = np.ascontiguousarray(numbers), self.importances[self.number_columns]
        is_present = 1.0 - np.isnan(numbers)
        coverage = (is_present * (own / own.sum())).sum(axis=1)
        return Cells(np.nan_to_num(numbers), is_present, coverage, self._levels(rows))

    def _levels(self, rows: Rows) -> csr_array:
        none, first = np.empty(0, np.int64), 0
        entries: list[tuple[Floats, Ints, Ints]] = [(np.empty(0), none, none)]
        for (j, slots), size in zip(self._slots.items(), self._sizes, strict=True):
            owners = np.flatnonzero(~np.isnan(rows.values[:, j]))
            codes = rows.values[owners, j].astype(np.int64)
            amounts: Floats = np.ones(len(owners))
            if self._metric.space_.schema.used[j].is_set:
                places, codes = rows.sets.flatten(codes)
                n_members = np.bincount(places, minlength=len(owners))
                empty = owners[n_members == 0]
                entries.append((np.ones(len(empty)), empty, np.full(len(empty), first + size - 1)))
                owners, amounts = owners[places], amounts[places] / np.sqrt(n_members[places])
            entries.append((amounts, owners, first + slots[codes.clip(max=len(slots) - 2)]))
            first += size
        amounts, owners, levels = map(np.concatenate, zip(*entries, strict=True))
        return csr_array((amounts, (owners, levels)), shape=(len(rows), first))
