"""Rows at one distance from a query, which no bound can tell apart.

Compared one by one they would take quadratic time, so the index makes them copies of one row.
"""

from typing import NamedTuple

import numpy as np

from nearkin.metrics.distances import distances
from nearkin.metrics.geometry import EXPECTED, LABEL, NUMBER, Geometry, Points
from nearkin.runtime.arrays import Bools, Floats, Ints
from nearkin.runtime.compiler import kernel
from nearkin.runtime.vectors import FEW_LANES, lane
from nearkin.search.grid import Grid
from nearkin.search.results import COPIES_A_RUN, Batch, Reference, precedes, replace_sorted
from nearkin.table.rows import group_equal_rows

_NONE = np.empty(0, np.int64)
_SAMPLED = 16  # one row in so many shows whether looking for copies would pay
_RARE = 64  # the most rows that a rare label has
_MANY_FAR = 32
_MANY_LABELS = 128
_RARE_SHARE = 0.5  # of the rows must have a rare label, for hiding those to pay


def distinct_rows(geometry: Geometry, points: Points, groups: Ints, ranks: Ints) -> Reference:
    """Each row once for each group that has it, unless there are only a few copies."""
    if copies := _find_copies(geometry, points.coords, groups):
        starts, positions = copies
        points = points.take(positions[starts[:-1]])
    else:
        starts = np.arange(points.n_rows + 1)
        positions = np.arange(points.n_rows)
    if len(ranks):
        ranks = ranks[positions]
    return _reference(geometry, points, starts, positions, ranks)


def reordered(reference: Reference, order: Ints) -> Reference:
    """The distinct rows in that order, each with its copies."""
    geometry, points, starts, positions, ranks, _ = reference
    sizes = np.diff(starts)[order]
    new_starts = np.append(0, np.cumsum(sizes))
    moved = np.repeat(starts[order] - new_starts[:-1], sizes) + np.arange(len(positions))
    if len(ranks):
        ranks = ranks[moved]
    return _reference(geometry, points.take(order), new_starts, positions[moved], ranks)


def rows_by_position(reference: Reference) -> Ints:
    """For each position, the distinct row of which it is a copy."""
    rows = np.empty_like(reference.positions)
    n_copies = np.diff(reference.starts)
    rows[reference.positions] = np.repeat(np.arange(reference.points.n_rows), n_copies)
    return rows


def _reference(
    geometry: Geometry, points: Points, starts: Ints, positions: Ints, ranks: Ints
) -> Reference:
    least = np.minimum.reduceat(ranks, np.arange(0, len(ranks), COPIES_A_RUN))
    return Reference(geometry, points, starts, positions, ranks, least)


def _find_copies(geometry: Geometry, coords: Floats, groups: Ints) -> tuple[Ints, Ints] | None:
    """As `group_equal_rows`, or None if a sample holds no two equal rows."""

    def compared(rows: Ints | slice) -> Floats:
        cells = coords[rows]
        if len(geometry.needed) < cells.shape[1]:
            cells = cells[:, geometry.needed]
        return np.column_stack([cells, groups[rows]]) if len(groups) else cells

    sample = np.flatnonzero(np.random.default_rng(0).random(len(coords)) < 1 / _SAMPLED)
    starts, _ = group_equal_rows(compared(sample))
    if len(starts) - 1 == len(sample):
        return None
    return group_equal_rows(compared(slice(None)))


class RareLabels(NamedTuple):
    """Labels that few rows have, such as names. They make rows tie, and no box can bound them.

    The index sees a label that equals nothing in their place, and so overstates the distance to the
    few rows that share one with the query. An inverted list for each column finds those rows.
    """

    points: Points  # as they are
    ranks: Ints
    lists: list[tuple[int, Floats, Ints]]  # a column, its rare cells in order, and their rows

    def correct(self, geometry: Geometry, batch: Batch) -> None:
        """Mend sorted results."""
        for j, labels, rows in self.lists:
            own = batch.points.coords[:, j]
            firsts = np.searchsorted(labels, own, "left")
            ends = np.searchsorted(labels, own, "right")
            _merge_rows(geometry, self.points, self.ranks, batch, rows, firsts, ends)


def hide_rare_labels(
    geometry: Geometry, points: Points, ranks: Ints
) -> tuple[Points, RareLabels | None]:
    """The points without the rare labels of columns that have many."""
    labels = geometry.active[geometry.comparisons[geometry.active] == LABEL]
    sample = points.coords[:: 1 + points.n_rows // 64, labels]
    has_many = (sample >= _MANY_LABELS).any(axis=0)
    coords = points.coords
    lists: list[tuple[int, Floats, Ints]] = []
    for j in labels[has_many]:
        _, inverse, counts = np.unique(coords[:, j], return_inverse=True, return_counts=True)
        rows = np.flatnonzero((counts[inverse] <= _RARE) & (coords[:, j] >= 0))
        if len(rows) < _RARE_SHARE * points.n_rows:
            continue
        if coords is points.coords:
            coords = coords.copy()
        rows = rows[np.argsort(inverse[rows])]
        lists.append((j, coords[rows, j], rows))
        coords[rows, j] = -2  # No query has a code below -1.
        if geometry.form == EXPECTED:  # Rows that cost a missing value differently stay apart.
            coords[rows, j] -= points.missing_costs[rows, j]
    if not lists:
        return points, None
    return points._replace(coords=coords), RareLabels(points, ranks, lists)


@kernel
def _merge_rows(
    geometry: Geometry,
    points: Points,
    ranks: Ints,
    batch: Batch,
    rows: Ints,
    firsts: Ints,
    ends: Ints,
) -> None:
    """Give query q `rows[firsts[q]:ends[q]]`, of which it may hold some at too large a distance."""
    for q in range(len(firsts)):
        found = batch.distances[q]
        positions = batch.positions[q]
        for first in range(firsts[q], ends[q], FEW_LANES):
            some = rows[first : min(first + FEW_LANES, ends[q])]
            exact = distances(geometry, batch.points, q, points, some)
            for i, row in enumerate(some):
                is_barred = len(ranks) and not batch.ranges[q, 0] <= ranks[row] < batch.ranges[q, 1]
                if is_barred or row == batch.skipped[q]:
                    continue
                if precedes(lane(exact, i), row, found[-1], positions[-1]):
                    at = 0  # The row takes its own old place, or else the last.
                    while at < len(positions) - 1 and positions[at] != row:
                        at += 1
                    replace_sorted(found, positions, at, lane(exact, i), row)


def far_queries(geometry: Geometry, grid: Grid, queries: Points) -> Ints:
    """The queries whose every number is at its cap from all rows, so that none of them counts.

    It gives none unless there are enough to repay an index of their own.
    """
    if queries.n_rows < _MANY_FAR:
        return _NONE
    numbers = geometry.active[geometry.comparisons[geometry.active] == NUMBER]
    if geometry.form > EXPECTED or (grid.lowest == grid.highest)[numbers].all():
        return _NONE
    far = np.arange(queries.n_rows)
    for j in numbers:
        x = queries.coords[far, j]
        with np.errstate(over="ignore"):
            beyond = np.maximum(x - grid.highest[j], grid.lowest[j] - x) * geometry.slopes[j]
        far = far[beyond >= geometry.weights[j]]
        if len(far) < _MANY_FAR:
            return _NONE
    return far


def without_numbers(geometry: Geometry, grid: Grid, points: Points) -> Points:
    """The points as far queries see them: in each column, all numbers are one."""
    is_compared = (geometry.comparisons == NUMBER) & (geometry.weights > 0)
    is_flat: Bools = is_compared & ~np.isnan(points.coords)
    return points._replace(coords=np.where(is_flat, grid.lowest, points.coords))
