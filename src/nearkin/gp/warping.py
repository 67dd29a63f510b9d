"""The second member's distance: a Gower sum over learned columns, so the exact search serves it.

Each number goes through a monotone warp of its rank. Further columns are linear mixtures of the
numbers and the common levels. Labels, sets and cycles keep a weight each.
"""

from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from nearkin.gp.kriging import Covariance, Gradients, Neighborhoods
from nearkin.gp.learning import MIN_MEAN_DIFFERENCE, Learner, LearningRows
from nearkin.metrics.base import Metric
from nearkin.metrics.geometry import (
    CYCLE,
    LABEL,
    NUMBER,
    SET,
    SKIP,
    Geometry,
    Points,
    make_geometry,
)
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.compiler import kernel, natural
from nearkin.runtime.vectors import DOUBLE_LANES, filled, lane, load, multiply_add
from nearkin.table.rows import Rows, SetPool
from nearkin.table.summary import Summary

N_SEGMENTS = 8  # of a warp
N_MIXTURES = 8
_MAX_KNOTS = 256
_MIN_LEVEL_SHARE = 0.02
_BLOCK = 8192
_UNCAPPED = 2.0**20


class Unwarped(NamedTuple):
    """Rows before anything is learned of them."""

    ranks: Floats  # from 0 to N_SEGMENTS
    ingredients: Floats  # of the mixtures
    kept: Floats
    sets: SetPool


class Preparation:
    """How some columns of a fitted Gower metric become `Unwarped`. No target plays a part."""

    def __init__(self, metric: Metric, columns: Ints) -> None:
        geometry, summaries = metric.space_.geometry, metric.space_.summaries
        comparisons = geometry.comparisons[columns]
        self.numbers, self._kept = columns[comparisons == NUMBER], columns[comparisons != NUMBER]
        self._cycles = columns[comparisons == CYCLE]
        self._turns = np.pi / geometry.spans[self._cycles]
        gaps = [j for j in (*self.numbers, *self._cycles) if summaries[j].n_missing]
        self._flagged = np.array(gaps, np.int64)
        # For each column with a weight of its own: the numbers, then the kept ones.
        self.sources = np.concatenate([self.numbers, self._kept, self._flagged])
        kept = geometry.comparisons[self._kept]
        kept = np.where((kept == SET) | (kept == CYCLE), kept, LABEL)
        self.comparisons = np.append(kept, np.full(len(gaps), LABEL))
        self.spans = np.append(
            np.where(kept == CYCLE, geometry.spans[self._kept], 1), np.ones(len(gaps))
        )
        self._knots = [_tempered_ranks(summaries[j]) for j in self.numbers]
        centres = np.array([_centre_and_scale(summaries[j]) for j in self.numbers])
        self._medians, self._scales = centres.reshape(-1, 2).T
        levels = [
            (j, code, share)
            for j in self._kept[kept == LABEL]
            for code, share in enumerate(summaries[j].shares)
            if _MIN_LEVEL_SHARE < share < 1
        ]
        owners, self._codes, self._shares = np.array(levels).reshape(-1, 3).T
        self._owners = owners.astype(np.int64)
        self.n_ingredients = len(self.numbers) + 2 * len(self._cycles) + len(levels)
        self.n_mixtures = N_MIXTURES if self.n_ingredients > 1 else 0

    def cells(self, rows: Rows) -> Unwarped:
        """If missing, a number is the median and sets a flag, a label is 0 and a set is empty."""
        values, sets = rows.values, rows.sets
        numbers = values.take(self.numbers, axis=1)
        numbers = np.where(np.isnan(numbers), self._medians, numbers)
        ranks = np.empty(numbers.shape)
        for j, (knots, own) in enumerate(self._knots):
            ranks[:, j] = np.interp(numbers[:, j], knots, own)
        with np.errstate(over="ignore"):
            scores = np.clip((numbers - self._medians) / self._scales, -1e6, 1e6)
        angles = values.take(self._cycles, axis=1) * self._turns
        ingredients = [
            scores / np.sqrt(1 + (scores / 4) ** 2),
            np.nan_to_num(np.hstack([np.sin(angles), np.cos(angles)])),
            (values.take(self._owners, axis=1) == self._codes) - self._shares,
        ]
        kept = np.hstack(
            [values.take(self._kept, axis=1), np.isnan(values.take(self._flagged, axis=1))]
        )
        kept += self.comparisons == LABEL
        kept = np.where(np.isnan(kept), (len(sets.starts) - 1) * (self.comparisons == SET), kept)
        if (self.comparisons == SET).any():
            sets = SetPool(np.append(sets.starts, sets.starts[-1]), sets.members)
        return Unwarped(ranks, np.hstack(ingredients), kept, sets)


def _tempered_ranks(summary: Summary) -> tuple[Floats, Floats]:
    """Knots and their ranks. A value counts as the root of its rows, or zeros would fill it."""
    counts = np.sqrt(summary.counts)
    ranks = np.cumsum(counts) - counts / 2 - counts[0] / 2
    ranks *= N_SEGMENTS / (ranks[-1] or 1)
    knots = np.unique(np.searchsorted(ranks[:-1], np.linspace(0, N_SEGMENTS, _MAX_KNOTS)))
    return summary.values[knots], ranks[knots]


def _centre_and_scale(summary: Summary) -> tuple[float, float]:
    """The median, and the deviation that a normal column with the same middle 90% has."""
    low, median, high = summary.quantiles(np.array([0.05, 0.5, 0.95]))
    mean_deviation = summary.shares @ np.abs(summary.values - median)
    rarity = np.sqrt(summary.shares @ (summary.values != median))
    return median, (high - low) / 3.3 or mean_deviation / (rarity or 1) or 1.0


class LearnedDistance(NamedTuple):
    """What turns the `Unwarped` of some `columns` into points, and the kernel between them."""

    columns: Ints
    heights: Floats  # by which each warp rises in each segment
    mixing: Floats
    weights: Floats  # of the kept columns
    covariance: Covariance

    def place(self, cells: Unwarped, rows: Ints) -> Points:
        warps = np.zeros((len(self.heights), N_SEGMENTS + 1))
        np.cumsum(self.heights, axis=1, out=warps[:, 1:])
        mixing = np.zeros((len(self.mixing), DOUBLE_LANES))
        mixing[:, : self.mixing.shape[1]] = self.mixing
        coords = np.empty((len(rows), self._n_moving + len(self.weights)))
        _fill_coords(cells, rows, warps, mixing, coords)
        return Points(coords, np.empty((0, coords.shape[1])), *cells.sets)

    def geometry(
        self, preparation: Preparation, points: Points | None
    ) -> tuple[Geometry, Covariance]:
        """A learned column counts as it is, up to the span of `points`, which a search wants."""
        spans = np.full(self._n_moving, _UNCAPPED)
        if points is not None:
            spans = np.maximum(np.ptp(points.coords[:, : self._n_moving], axis=0), 1e-100)
        weights = np.append(spans, self.weights)
        comparisons = np.append(np.full(len(spans), NUMBER), preparation.comparisons)
        geometry = make_geometry(
            SKIP, comparisons, 0 * weights, np.append(spans, preparation.spans), weights
        )
        unit, own = float(weights.max() / geometry.weights.max()), self.covariance
        return geometry, own._replace(bandwidth=own.bandwidth * unit, reach=own.reach * unit)

    @property
    def _n_moving(self) -> int:
        return len(self.heights) + int(self.mixing.shape[1])


def learned_points(
    distances: Sequence[tuple[LearnedDistance, Preparation]], rows: Rows
) -> list[Points]:
    """Under each distance. In blocks, since the ingredients may be far wider than the table."""
    found: list[Points] = []
    for start in range(0, max(len(rows), 1), _BLOCK):
        block = rows.take(slice(start, start + _BLOCK))
        cells = cache(partial(Preparation.cells, rows=block))
        for i, (distance, preparation) in enumerate(distances):
            points = distance.place(cells(preparation), np.arange(len(block)))
            if not start:
                found.append(points._replace(coords=np.empty((len(rows), points.coords.shape[1]))))
            found[i].coords[start : start + _BLOCK] = points.coords
    return found


@kernel
def _fill_coords(cells: Unwarped, rows: Ints, warps: Floats, mixing: Floats, out: Floats) -> None:
    """Row by row, because a matrix product's rounding depends on the batch."""
    n_numbers, first_kept = len(warps), out.shape[1] - cells.kept.shape[1]
    for i in range(len(rows)):
        row, mixtures = rows[i], filled(0.0)
        for j in range(n_numbers):
            rank = cells.ranks[row, j]
            at = natural(min(int(rank), N_SEGMENTS - 1))
            out[i, j] = warps[j, at] + (rank - at) * (warps[j, at + 1] - warps[j, at])
        for f in range(len(mixing)):
            mixtures = multiply_add(
                load(mixing, f * DOUBLE_LANES), cells.ingredients[row, f], mixtures
            )
        for j in range(n_numbers, first_kept):
            out[i, j] = lane(mixtures, j - n_numbers)
        for j in range(first_kept, out.shape[1]):
            out[i, j] = cells.kept[row, j - first_kept]


@kernel
def _add_gradients(
    ranks: Floats,
    members: Ints,
    by_cell: Floats,
    pulls: Floats,
    by_warp: Floats,
    by_mixture: Floats,
) -> None:
    """Carry the gradient back through `_fill_coords`. `members` are neighbours, then the query."""
    n_numbers, n_moving = len(by_warp), by_cell.shape[1]
    own, totals = np.empty(n_moving), np.empty(n_moving)
    for q in range(len(members)):
        for j in range(n_moving):
            totals[j] = 0.0
        for a in range(members.shape[1]):
            row = members[q, a]
            for j in range(n_moving):
                own[j] = pulls[q] * by_cell[q, j, a] if a < by_cell.shape[2] else -totals[j]
                totals[j] += own[j]
            for j in range(n_numbers):
                rank = ranks[row, j]
                at = natural(min(int(rank), N_SEGMENTS - 1))
                by_warp[j, at] += own[j] * (at + 1 - rank)
                by_warp[j, at + 1] += own[j] * (rank - at)
            for j in range(n_numbers, n_moving):
                by_mixture[q, a, j - n_numbers] = own[j]


class DistanceLearner(Learner):
    """The logs of the columns' weights and of the warps' slopes, and the mixing matrix."""

    def __init__(
        self, metric: Metric, weights: Floats, rows: Rows, random: np.random.Generator
    ) -> None:
        """`weights` are the columns' parts at the start."""
        self._columns = np.flatnonzero(weights)
        preparation = self._preparation = Preparation(metric, self._columns)
        cells = self._cells = preparation.cells(rows)
        # Between each row and the next, which is a random one.
        differences = np.append(
            np.abs(np.diff(cells.ranks, axis=0)).mean(axis=0) / N_SEGMENTS,
            (np.diff(cells.kept, axis=0) != 0).mean(axis=0),
        )
        shares = weights[preparation.sources] / weights.sum()
        self._start = shares / np.maximum(differences, MIN_MEAN_DIFFERENCE)
        root = np.sqrt(max(preparation.n_ingredients, 1))
        mixing = (
            random.normal(size=(preparation.n_ingredients, preparation.n_mixtures))
            * 0.3
            / (8 * root)
        )
        slopes = np.zeros((len(preparation.numbers), N_SEGMENTS))
        blocks = [(np.zeros(len(shares)), 0.15), (slopes, 0.15), (mixing, 0.03 / root)]
        super().__init__(blocks, len(slopes) + preparation.n_mixtures, len(preparation.comparisons))

    @property
    def distance(self) -> LearnedDistance:
        (logs, slopes, mixing), covariance = self.parts, self.covariance
        weights, n_numbers = self._start * np.exp(logs), len(slopes)
        heights = weights[:n_numbers, None] * np.exp(slopes) / N_SEGMENTS
        # A Euclidean length is about that many times smaller than the sum.
        covariance = covariance._replace(reach=covariance.reach * len(self._columns) ** 0.5)
        return LearnedDistance(
            self._columns, heights, mixing.copy(), weights[n_numbers:], covariance
        )

    def space(self) -> tuple[Geometry, Points]:
        distance = self.distance
        points = distance.place(self._cells, np.arange(len(self._cells.ranks)))
        return distance.geometry(self._preparation, points)[0], points

    def batch(
        self, rows: Ints, neighbors: Ints, sample: LearningRows
    ) -> tuple[Neighborhoods, Covariance, Floats]:
        """Only the rows in these neighbourhoods are placed."""
        distance, is_used = self.distance, np.zeros(len(sample.values) + 1, bool)
        is_used[neighbors] = is_used[-1] = True
        used, positions = np.flatnonzero(is_used[:-1]), (np.cumsum(is_used) - 1)[neighbors]
        geometry, covariance = distance.geometry(self._preparation, None)
        self._heights = distance.heights
        points, queries = (distance.place(self._cells, each) for each in (used, rows))
        near = Neighborhoods(geometry, points, queries, positions, sample.sample_weights[used])
        return near, covariance, sample.values.take(used, axis=0)

    def chain(self, by_row: Gradients, pulls: Floats, rows: Ints, neighbors: Ints) -> Floats:
        _, slopes, mixing = self.parts
        # An empty slot has no gradient, so any row may stand in it.
        members = np.minimum(np.column_stack([neighbors, rows]), len(self._cells.ranks) - 1)
        by_warp = np.zeros((len(slopes), N_SEGMENTS + 1))
        by_mixture = np.empty((*members.shape, mixing.shape[1]))
        _add_gradients(self._cells.ranks, members, by_row.by_cell, pulls, by_warp, by_mixture)
        by_slope = np.cumsum(by_warp[:, :0:-1], axis=1)[:, ::-1] * self._heights
        by_mixing = np.tensordot(
            self._cells.ingredients.take(members, axis=0), by_mixture, ((0, 1), (0, 1))
        )
        parts = by_slope.sum(axis=1), pulls @ by_row.by_weight, by_slope.ravel(), by_mixing.ravel()
        return np.concatenate(parts)

    def penalty(self) -> Floats:
        """Towards equal weights, straight warps, and mixtures that are short at any width."""
        logs, slopes, mixing = self.parts
        bends = np.diff(slopes, axis=1, prepend=slopes[:, :1], append=slopes[:, -1:])
        by_slope = slopes - 2 * np.diff(bends, axis=1)
        return np.concatenate(
            [logs - logs.mean(), by_slope.ravel(), 16 * len(mixing) * mixing.ravel()]
        )


def learn_distance(
    metric: Metric,
    weights: Floats,
    rows: Rows,
    sample: LearningRows,
    random: np.random.Generator,
) -> LearnedDistance:
    """Few rows say less of a distance, and more steps would only fit their noise."""
    n_steps = 20 * int(np.clip(np.sqrt(len(rows)) / 9, 2, 6))
    learner = DistanceLearner(metric, weights, rows, random)
    learner.learn(sample, n_steps, 64, random)
    return learner.distance
