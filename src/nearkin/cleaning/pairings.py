"""Two columns whose values occur only in certain pairs, as a town does with its region.

That covers a functional dependency, and also pairs that never occur (structural zeros).
"""

from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from nearkin.cleaning.base import MAX_LEVELS, SAMPLE_ROWS, are_slips, beats_chance
from nearkin.cleaning.gaussian import TableModel
from nearkin.runtime.arrays import Bools, Floats, Ints


class Pairing:
    """The values of a `column` that the reference rows have beside each value of the `key`."""

    def __init__(self, reference: Floats, key: int, column: int) -> None:
        self.key = key
        self.column = column
        self._reference = reference

    @cached_property
    def _pairs(self) -> tuple[Floats, Floats]:
        """The keys and the values of the distinct pairs, in ascending order."""
        # Complex numbers sort by their real and then their imaginary part.
        pairs = self._reference[:, self.key] + 1j * self._reference[:, self.column]
        distinct = np.unique(pairs[~np.isnan(pairs)])
        return distinct.real.copy(), distinct.imag.copy()

    def _spans(self, keys: Floats) -> tuple[Ints, Ints]:
        known, _ = self._pairs
        return np.searchsorted(known, keys), np.searchsorted(known, keys, "right")

    def determined(self, keys: Floats) -> Floats:
        """For each key, its one value; NaN if it has none or several."""
        starts, stops = self._spans(keys)
        return np.where(stops - starts == 1, np.append(self._pairs[1], np.nan)[starts], np.nan)

    def allows(self, keys: Floats, values: Floats) -> Bools:
        """Whether each pair is known. A key that is missing or new allows any value."""
        known_keys, known_values = self._pairs
        starts, stops = self._spans(keys)
        is_known = np.isin(keys + 1j * values, known_keys + 1j * known_values)
        return np.asarray(is_known | (starts == stops))

    def nearest(self, pairs: Floats) -> Floats:
        """For pairs of two numbers, the known pairs that are nearest in standard deviations."""
        known = np.column_stack(self._pairs)
        if not len(known):
            return pairs
        spans = np.maximum(np.nanstd(self._reference[:, [self.key, self.column]], axis=0), 1e-300)
        _, found = KDTree(known / spans).query(pairs / spans)
        return np.asarray(known[found])

    def options(self, key: float) -> Floats:
        (start,), (stop,) = self._spans(np.array([key]))
        return self._pairs[1][start:stop]


def paired_columns(model: TableModel) -> Ints:
    """Each key, and a column that it restricts."""
    fields = model.space.schema.used
    codes = {}
    for j, field in enumerate(fields):
        if not field.is_set:  # Its cells mean nothing in another table.
            codes[j] = _repeated_codes(model.rows.values[:SAMPLE_ROWS, j])
    related = {
        (min(j, k), max(j, k))
        for j in codes
        for k in model.related_columns(j).tolist()
        if k in codes
    }
    found = []
    for a, b in sorted(related):
        if _are_paired(codes[a], codes[b]):
            both_ways = [(a, b), (b, a)]
            found += [each for each in both_ways if _restricts(model, codes, *each)]
    return np.array(found, np.int64).reshape(-1, 2)


def _restricts(model: TableModel, codes: dict[int, Ints], key: int, column: int) -> bool:
    """Whether the pairs would hold for a new record too.

    Copies, or one person's visits, repeat any pair of their values. But an age does not thereby
    restrict a new person to the few incomes that others of that age have.
    """
    if _determines(codes[key], codes[column]):
        return True
    summaries = model.space.summaries
    has_few_keys, has_few_values = (len(summaries[j].values) <= MAX_LEVELS for j in (key, column))
    if _determines(codes[column], codes[key]):
        return has_few_keys or model.space.schema.used[column].is_label
    return has_few_keys and has_few_values


def _determines(keys: Ints, values: Ints) -> bool:
    """Whether all rows with one key have one value, but for slips (a functional dependency)."""
    has_both = (keys >= 0) & (values >= 0)
    pairs, counts = np.unique(keys[has_both] * SAMPLE_ROWS + values[has_both], return_counts=True)
    usual_counts = np.zeros(SAMPLE_ROWS, np.int64)
    np.maximum.at(usual_counts, pairs // SAMPLE_ROWS, counts)
    return are_slips(counts.sum() - usual_counts.sum(), counts.sum())


def _repeated_codes(cells: Floats) -> Ints:
    """A code for each cell, or -1 if no other row has its value."""
    _, codes, counts = np.unique(cells, return_inverse=True, return_counts=True)
    return np.where((counts[codes] > 1) & ~np.isnan(cells), codes, -1)


def _are_paired(a: Ints, b: Ints) -> bool:
    """Whether a row hardly ever has a pair that no other has, by the Good-Turing estimate."""
    has_both = (a >= 0) & (b >= 0)
    a = a[has_both]
    b = b[has_both]
    # A row tests nothing if it is the only one that shows what goes with its value.
    is_test = (np.bincount(a)[a] > 1) & (np.bincount(b)[b] > 1)
    pairs, codes, counts = np.unique(a * SAMPLE_ROWS + b, return_inverse=True, return_counts=True)
    n_broken = np.sum(is_test & (counts[codes] == 1))
    if not beats_chance(n_broken, is_test.sum()):
        return False
    # The rows are in random order, so the next row's value is a random one.
    shuffled = a[is_test] * SAMPLE_ROWS + np.roll(b[is_test], 1)
    return beats_chance(n_broken, np.sum(~np.isin(shuffled, pairs)))
