"""Exact copies of a training row, in the training table and when the row comes back.

Copies share a fold, so that none sees another's target, and a row that comes back gets that fold.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from nearkin.metrics.geometry import LABEL, NUMBER, SKIP, Points, make_geometry
from nearkin.metrics.space import MetricSpace
from nearkin.runtime.arrays import Bools, Floats, Ints
from nearkin.search.index import Index
from nearkin.table.rows import Rows, SetPool, group_equal_rows

MIN_CELL = 10  # fewer equal rows than this always count as copies
_DEPENDENCE = 2  # how many times fuller than under independence a natural cell may be
_MAX_STEPS = 32  # a number with more values is a measurement, which rows do not share by chance
_SPACING_ROWS = 200
_MISSING_CODE = 2.0**52


def compared_cells(space: MetricSpace, rows: Rows) -> tuple[Floats, Bools]:
    """The cells of the columns with weight, sets as hashes, and which columns are quantities."""
    used = space.schema.used
    columns = space.weighted_columns
    cells = rows.identity(space.schema.set_columns)
    is_quantity = np.array([used[j].is_quantity for j in columns])
    if len(columns) < len(used):
        cells = cells.take(columns, axis=1)
    return cells, is_quantity


class Frequencies:
    """How often a table holds each value of the columns with weight. Counted on first use."""

    def __init__(self, space: MetricSpace, rows: Rows) -> None:
        self._space = space
        self._rows = rows

    @cached_property
    def _tallies(self) -> list[tuple[Floats, Ints]]:
        cells = compared_cells(self._space, self._rows)[0]
        return [np.unique(column, return_counts=True) for column in cells.T]

    def counts(self, rows: Rows) -> Ints:
        """For each cell of other rows."""
        columns = compared_cells(self._space, rows)[0].T
        found = []
        for (values, counts), cells in zip(self._tallies, columns, strict=True):
            first = np.searchsorted(values, cells, "left")
            is_known = np.searchsorted(values, cells, "right") > first
            found.append(np.where(is_known, counts.take(first, mode="clip"), 0))
        return np.column_stack(found)

    def expected(self, rows: Rows, n_own: Ints | int = 0) -> Floats:
        """How many equals independent columns would give each row.

        Its `n_own` copies do not count in a measurement, which rows do not share by chance.
        """
        has_many_values = [len(values) > _MAX_STEPS for values, _ in self._tallies]
        is_measured = compared_cells(self._space, rows)[1] & has_many_values
        counts = self.counts(rows) - np.where(is_measured, np.reshape(n_own, (-1, 1)), 0)
        expected: Floats = len(self._rows) * np.prod(counts / len(self._rows), axis=1)
        return expected


def number_copies(space: MetricSpace, rows: Rows) -> Ints:
    """A number for each row, which its copies share.

    A table of a few categories has large cells of equal rows that are no copies. Those are told by
    their size, which is about what independent columns would give, and their rows stay apart.
    """
    cells = compared_cells(space, rows)[0]
    starts, positions = group_equal_rows(cells)
    sizes = np.diff(starts)
    firsts = positions[starts[:-1]]
    is_natural = sizes >= MIN_CELL
    if is_natural.any():
        expected = Frequencies(space, rows).expected(rows.take(firsts), sizes)
        # Oversampled rows swell every column's counts, which shows in the usual cell being emptier.
        is_expected = expected >= 1
        expected *= min(1, np.median(np.append(sizes[is_expected] / expected[is_expected], 1)))
        is_natural &= expected >= 0.8 * MIN_CELL
        is_natural &= sizes <= _DEPENDENCE * expected + 2 * np.sqrt(expected)
    numbers = np.empty(len(cells), np.int64)
    numbers[positions] = np.where(np.repeat(is_natural, sizes), positions, np.repeat(firsts, sizes))
    return numbers


class PlainIndex:
    """Distinct rows in a random order, under a distance in which every column counts alike."""

    def __init__(self, cells: Floats, is_quantity: Bools) -> None:
        self._spans = np.ones(len(is_quantity))
        for j in np.flatnonzero(is_quantity):
            self._spans[j] = _span(cells[:5000, j])
        ones = np.ones(len(self._spans))
        comparisons = np.where(is_quantity, NUMBER, LABEL)
        self.points = self.project(cells)
        self.index = Index(make_geometry(SKIP, comparisons, 0 * ones, ones, ones), self.points)

    def project(self, cells: Floats) -> Points:
        with np.errstate(over="ignore"):
            coords = np.nan_to_num(cells / self._spans, copy=False, nan=_MISSING_CODE)
        return Points(coords, np.empty((0, coords.shape[1])), *SetPool.of([]))


class Tolerance(NamedTuple):
    """What still counts as a training row."""

    # Its distance, over that between usual nearest rows, and over that to the second nearest.
    ratio: float = 0.25
    max_copies: int = 2**53
    whole_table: bool = True  # whether each row of the training table, in its order, is itself


class KnownRows:
    """Recognises training rows, also after rounding, by a distance that no target has shaped."""

    def __init__(self, space: MetricSpace, rows: Rows, folds: Ints, tolerance: Tolerance) -> None:
        self._space = space
        self._ratio = tolerance.ratio
        self._cells, self._is_quantity = compared_cells(space, rows)
        self._frequencies = Frequencies(space, rows)
        # One row stands for all its equals. It is known if they share a fold.
        starts, positions = group_equal_rows(self._cells)
        self._rows = positions[starts[:-1]]
        lowest = np.minimum.reduceat(folds[positions], starts[:-1])
        highest = np.maximum.reduceat(folds[positions], starts[:-1])
        is_known = (lowest == highest) & (np.diff(starts) <= tolerance.max_copies)
        self._folds = np.where(is_known, lowest, -1)

        self._plain = PlainIndex(self._cells[self._rows], self._is_quantity)
        self._index = self._plain.index
        self._sample = self._plain.points.take(np.arange(min(len(self._rows), _SPACING_ROWS)))

    @cached_property
    def _radius(self) -> float:
        skipped = np.arange(self._sample.n_rows)
        spacings = self._index.nearest(self._sample, 1, skipped=skipped)[0]
        return self._ratio * float(np.median(spacings)) if len(skipped) > 1 else 0.0

    def find(self, rows: Rows, n_jobs: int | None) -> tuple[Ints, Ints]:
        """The training row that each row is, and the fold of all its copies; else -1 for each."""
        cells = compared_cells(self._space, rows)[0]
        points = self._plain.project(cells)
        distances, found = self._index.nearest(points, 1, radius=self._radius, n_jobs=n_jobs)
        distances = distances[:, 0]
        found = found[:, 0]
        unsure = np.flatnonzero((distances > self._radius / 100) & np.isfinite(distances))
        if len(unsure):
            # Where training rows crowd, a new row is near several. Rounding leaves it near one.
            second = self._index.nearest(points.take(unsure), 2, n_jobs=n_jobs)[0][:, 1]
            is_other = self._really_differ(
                rows.take(unsure), self._cells[self._rows[found[unsure]]]
            )
            found[unsure[is_other | (distances[unsure] > self._ratio * second)]] = len(self._rows)
        is_found = found < len(self._rows)
        found = np.minimum(found, len(self._rows) - 1)
        return np.where(is_found, self._rows[found], -1), np.where(is_found, self._folds[found], -1)

    def _really_differ(self, rows: Rows, known: Floats) -> Bools:
        """Whether a cell holds another of its column's values, such as the next hour."""
        cells = compared_cells(self._space, rows)[0]
        differs = (cells != known) & ~np.isnan(cells) & ~np.isnan(known)
        with np.errstate(over="ignore", invalid="ignore"):
            for decimals in range(7):
                differs &= ~self._is_quantity | (cells != known.round(decimals))
        really: Bools = (differs & (self._frequencies.counts(rows) > 0)).any(axis=1)
        return really


def _span(cells: Floats) -> float:
    """The range of a quantity without its wild values, which would hide every other difference."""
    values = np.unique(cells[~np.isnan(cells)])
    if not len(values):
        return 2.0
    n_outer = len(values) // 20
    low, high = values[[n_outer, -1 - n_outer]]
    half = high / 2 - low / 2  # halved first, so that it cannot overflow
    return 2 * float(half or abs(low) or 1.0)
