"""The distance of the learned-metric GP: input warping and a linear projection.

A row x gets learned coordinates of two sorts, and keeps its other columns:

    f_j(rank of x_j)    for each number, where the warp f_j is increasing and piecewise linear;
    z(x)' P             where z(x) holds the standardised numbers, the cycles' sines and cosines
                        and the common levels' indicators, and P is the projection;
    x_j                 for each label, set and cycle, and for the flags of missing numbers.

The distance is the sum of the coordinates' absolute differences and the kept columns' weighted
ones. That is again a Gower sum, so the exact search serves it. `learning` fits it to the target.
A place's coordinates are two numbers here, so that it can be stretched and turned like the rest.

See Snoek, Swersky, Zemel and Adams (2014), Input warping for Bayesian optimization of
non-stationary functions; and Weinberger and Tesauro (2007), Metric learning for kernel regression.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nearkin.gp.kriging import Covariance, Gradients
from nearkin.gp.learning import MIN_MEAN_DIFFERENCE, Learner, LearningRows, ParameterGroup
from nearkin.gp.neighborhoods import Neighborhoods
from nearkin.metrics.geometry import (
    CYCLE,
    LABEL,
    NUMBER,
    PLACE,
    SET,
    SKIP,
    Geometry,
    Points,
    make_geometry,
)
from nearkin.metrics.space import MetricSpace
from nearkin.runtime.arrays import Floats, Ints, blocks
from nearkin.runtime.compiler import inline, kernel, natural
from nearkin.runtime.vectors import FEW_LANES, as_vectors, few_zeros, load_like, multiply_add, store
from nearkin.table.rows import Rows, SetPool
from nearkin.table.summary import Summary

N_SEGMENTS = 8  # of a warp
N_PROJECTED = FEW_LANES  # coordinates that the projection gives
_MAX_KNOTS = 256  # between which a number's rank is interpolated
_MIN_LEVEL_SHARE = 0.02  # of the rows, for a level to enter the projection
_BLOCK_ROWS = 8192
_UNCAPPED = 2.0**20  # a span that no difference reaches


class WarpingInputs(NamedTuple):
    """Rows as the warps and the projection take them."""

    ranks: Floats  # of the numbers, from 0 to N_SEGMENTS
    projection_inputs: Floats
    kept: Floats  # the kept columns, none of them missing
    sets: SetPool


class WarpingEncoder:
    """Turns some columns of a Gower metric into `WarpingInputs`. No target plays a part.

    Attributes
    ----------
    numbers : ndarray
        The columns that are warped.
    sources : ndarray
        The table's column behind each warp, and then behind each kept column.
    comparisons, spans : ndarray
        Those of the kept columns, as in a `Geometry`.
    projection_sources : ndarray
        The table's column behind each input of the projection.
    n_projection_inputs, n_projected : int
        The shape of the projection.
    """

    def __init__(self, space: MetricSpace, columns: Ints) -> None:
        geometry = space.geometry
        summaries = space.summaries
        comparisons = geometry.comparisons[columns]
        is_number = (comparisons == NUMBER) | (comparisons == PLACE)
        self.numbers = columns[is_number]
        self._kept = columns[~is_number]
        self._cycles = columns[comparisons == CYCLE]
        self._radians_per_unit = np.pi / geometry.spans[self._cycles]
        flagged = [j for j in (*self.numbers, *self._cycles) if summaries[j].n_missing]
        self._flagged = np.array(flagged, np.int64)
        self.sources = np.concatenate([self.numbers, self._kept, self._flagged])

        # Whatever is kept and is no set or cycle is compared as a label.
        kept = geometry.comparisons[self._kept]
        kept = np.where((kept == SET) | (kept == CYCLE), kept, LABEL)
        kept_spans = np.where(kept == CYCLE, geometry.spans[self._kept], 1)
        self.comparisons = np.append(kept, np.full(len(flagged), LABEL))
        self.spans = np.append(kept_spans, np.ones(len(flagged)))

        self._knots = [_tempered_ranks(summaries[j]) for j in self.numbers]
        centres_and_scales = np.array([_centre_and_scale(summaries[j]) for j in self.numbers])
        self._medians, self._scales = centres_and_scales.reshape(-1, 2).T
        self._levels = _common_levels(summaries, self._kept[kept == LABEL])
        self.projection_sources = np.concatenate(
            [self.numbers, self._cycles, self._cycles, self._levels.columns]
        )
        self.n_projection_inputs = len(self.projection_sources)
        self.n_projected = N_PROJECTED if self.n_projection_inputs > 1 else 0

    def encode(self, rows: Rows) -> WarpingInputs:
        """If missing, a number is the median and sets a flag, a label is 0 and a set is empty."""
        numbers = rows.values.take(self.numbers, axis=1)
        numbers = np.where(np.isnan(numbers), self._medians, numbers)
        ranks = np.empty(numbers.shape)
        for j, (knots, knot_ranks) in enumerate(self._knots):
            ranks[:, j] = np.interp(numbers[:, j], knots, knot_ranks)
        kept, sets = self._kept_cells(rows)
        return WarpingInputs(ranks, self._projection_inputs(rows.values, numbers), kept, sets)

    def _projection_inputs(self, values: Floats, numbers: Floats) -> Floats:
        with np.errstate(over="ignore"):
            scores = np.clip((numbers - self._medians) / self._scales, -1e6, 1e6)
        soft_clipped = scores / np.sqrt(1 + (scores / 4) ** 2)
        angles = values.take(self._cycles, axis=1) * self._radians_per_unit
        circles = np.nan_to_num(np.hstack([np.sin(angles), np.cos(angles)]))
        levels = self._levels
        indicators = (values.take(levels.columns, axis=1) == levels.codes).astype(np.float64)
        indicators -= levels.shares
        return np.hstack([soft_clipped, circles, indicators])

    def _kept_cells(self, rows: Rows) -> tuple[Floats, SetPool]:
        flags = np.isnan(rows.values.take(self._flagged, axis=1))
        kept = np.hstack([rows.values.take(self._kept, axis=1), flags])
        kept += np.where(self.comparisons == LABEL, 1.0, 0.0)  # frees 0 for a missing label
        sets = rows.sets
        is_set = self.comparisons == SET
        empty_set = len(sets.starts) - 1
        if is_set.any():
            sets = SetPool(np.append(sets.starts, sets.starts[-1]), sets.members)
        fills = np.where(is_set, empty_set, 0)
        return np.where(np.isnan(kept), fills, kept), sets


class _Levels(NamedTuple):
    """Arrays with an entry for each level."""

    columns: Ints
    codes: Floats
    shares: Floats  # of the training rows


def _common_levels(summaries: list[Summary], label_columns: Ints) -> _Levels:
    levels = []
    for j in label_columns:
        for code, share in enumerate(summaries[j].shares):
            if _MIN_LEVEL_SHARE < share < 1:
                levels.append((j, code, share))
    columns, codes, shares = np.array(levels).reshape(-1, 3).T
    return _Levels(columns.astype(np.int64), codes, shares)


def _tempered_ranks(summary: Summary) -> tuple[Floats, Floats]:
    """Knots and their mid-ranks.

    A value counts as the square root of its rows, or a common one such as 0 would fill the range.
    """
    counts = np.sqrt(summary.counts)
    ranks = np.cumsum(counts) - counts / 2 - counts[0] / 2
    ranks *= N_SEGMENTS / (ranks[-1] or 1)
    knots = np.unique(np.searchsorted(ranks[:-1], np.linspace(0, N_SEGMENTS, _MAX_KNOTS)))
    return summary.values[knots], ranks[knots]


def _centre_and_scale(summary: Summary) -> tuple[float, float]:
    """The median, and the deviation that a normal column with the same middle 90% has."""
    low, median, high = summary.quantiles(np.array([0.05, 0.5, 0.95]))
    scale = (high - low) / 3.3
    if not scale:
        # Nearly all values are the median, so the few others set the scale.
        mean_deviation = summary.shares @ np.abs(summary.values - median)
        other_share = summary.shares @ (summary.values != median).astype(np.float64)
        scale = mean_deviation / (np.sqrt(other_share) or 1)
    return median, scale or 1.0


class LearnedDistance(NamedTuple):
    """What turns the `WarpingInputs` of some `columns` into points, and their covariance."""

    columns: Ints
    heights: Floats  # by which each warp rises in each segment
    projection: Floats  # P, by input and then by coordinate
    weights: Floats  # of the kept columns
    covariance: Covariance

    def transform(self, inputs: WarpingInputs, rows: Ints) -> Points:
        """Some rows' learned coordinates, and then their kept columns."""
        warps = np.zeros((len(self.heights), N_SEGMENTS + 1))
        np.cumsum(self.heights, axis=1, out=warps[:, 1:])
        n_inputs, n_projected = self.projection.shape
        padded_projection = np.zeros((n_inputs, N_PROJECTED))
        padded_projection[:, :n_projected] = self.projection
        coords = np.empty((len(rows), self._n_coordinates + len(self.weights)))
        _fill_coords(inputs, rows, warps, padded_projection, coords)
        no_missing_costs = np.empty((0, coords.shape[1]))
        return Points(coords, no_missing_costs, inputs.sets.starts, inputs.sets.members)

    def geometry(
        self, encoder: WarpingEncoder, points: Points | None
    ) -> tuple[Geometry, Covariance]:
        """A coordinate's difference counts as it is, since its weight equals its span.

        The span is that of `points`, as a search needs it. Without them nothing is capped.
        """
        if points is None:
            spans = np.full(self._n_coordinates, _UNCAPPED)
        else:
            spans = np.maximum(np.ptp(points.coords[:, : self._n_coordinates], axis=0), 1e-100)
        weights = np.append(spans, self.weights)
        comparisons = np.append(np.full(len(spans), NUMBER), encoder.comparisons)
        lows = np.zeros(len(weights))
        geometry = make_geometry(SKIP, comparisons, lows, np.append(spans, encoder.spans), weights)
        # A geometry rescales its weights, and the covariance undoes that.
        factor = float(weights.max() / geometry.weights.max())
        covariance = self.covariance._replace(
            bandwidth=self.covariance.bandwidth * factor,
            inverse_length_scale=self.covariance.inverse_length_scale * factor,
        )
        return geometry, covariance

    @property
    def _n_coordinates(self) -> int:
        return len(self.heights) + int(self.projection.shape[1])


def learned_points(
    distances: Sequence[tuple[LearnedDistance, WarpingEncoder]], rows: Rows
) -> list[Points]:
    """The rows under each distance. Their inputs, which may be very wide, are made in blocks."""
    found: list[Points] = []
    for block in blocks(len(rows), _BLOCK_ROWS):
        block_rows = rows.take(block)
        inputs: dict[WarpingEncoder, WarpingInputs] = {}  # distances often share their encoder
        for i, (distance, encoder) in enumerate(distances):
            if encoder not in inputs:
                inputs[encoder] = encoder.encode(block_rows)
            points = distance.transform(inputs[encoder], np.arange(len(block_rows)))
            if block.start == 0:
                coords = np.empty((len(rows), points.coords.shape[1]))
                found.append(points._replace(coords=coords))
            found[i].coords[block] = points.coords
    return found


@inline
def _segment(rank: float) -> int:
    return natural(min(int(rank), N_SEGMENTS - 1))


@kernel
def _fill_coords(
    inputs: WarpingInputs, rows: Ints, warps: Floats, projection: Floats, out: Floats
) -> None:
    """Row by row, because a matrix product's rounding depends on the batch."""
    n_numbers = len(warps)
    n_kept = inputs.kept.shape[1]
    first_kept = natural(out.shape[1] - n_kept)
    loadings = as_vectors(projection)
    for i in range(len(rows)):
        row = natural(rows[i])
        for j in range(n_numbers):
            rank = inputs.ranks[row, j]
            at = _segment(rank)
            out[i, j] = warps[j, at] + (rank - at) * (warps[j, at + 1] - warps[j, at])
        projected = few_zeros()
        for f in range(len(loadings)):
            projected = multiply_add(loadings[f], inputs.projection_inputs[row, f], projected)
        if first_kept > n_numbers:
            store(out, i * out.shape[1] + n_numbers, projected)
        for j in range(n_kept):
            out[i, first_kept + j] = inputs.kept[row, j]


@kernel
def _add_gradients(
    inputs: WarpingInputs,
    members: Ints,
    by_coordinate: Floats,
    loss_weights: Floats,
    by_warp: Floats,
    by_projection: Floats,
) -> None:
    """Carry the gradient back through `_fill_coords`."""
    n_numbers = len(by_warp)
    by_loadings = as_vectors(by_projection)
    for q in range(len(members)):
        for a in range(members.shape[1]):
            row = natural(members[q, a])
            own = by_coordinate[q, a]
            for j in range(n_numbers):
                rank = inputs.ranks[row, j]
                at = _segment(rank)
                change = loss_weights[q] * own[j]
                by_warp[j, at] += change * (at + 1 - rank)
                by_warp[j, at + 1] += change * (rank - at)
            if len(own) > n_numbers:
                by_projected = load_like(few_zeros(), own[n_numbers:], 0) * loss_weights[q]
                for f in range(len(by_loadings)):
                    cell = inputs.projection_inputs[row, f]
                    by_loadings[f] = multiply_add(by_projected, cell, by_loadings[f])


class DistanceLearner(Learner):
    """Learns the logs of the columns' weights and of the warps' slopes, and the projection."""

    def __init__(
        self, space: MetricSpace, weights: Floats, rows: Rows, random: np.random.Generator
    ) -> None:
        """`weights` are the columns' parts at the start, and `rows` are shuffled."""
        weights = space.schema.larger_of_pairs(weights)
        self._columns = np.flatnonzero(weights)
        encoder = WarpingEncoder(space, self._columns)
        self._encoder = encoder
        self._inputs = encoder.encode(rows)

        # Each row is compared with the next, which is a random one.
        rank_differences = np.abs(np.diff(self._inputs.ranks, axis=0)).mean(axis=0) / N_SEGMENTS
        kept_differences = (np.diff(self._inputs.kept, axis=0) != 0).mean(axis=0)
        differences = np.append(rank_differences, kept_differences)
        shares = weights[encoder.sources] / weights.sum()
        self._start_weights = shares / np.maximum(differences, MIN_MEAN_DIFFERENCE)

        # A column with little weight enters the projection as little, and counts as little.
        relative = weights / weights.max()
        self._n_effective = relative.sum()
        self._input_scales = relative[encoder.projection_sources, None]
        root_width = np.sqrt(max(self._input_scales.sum(), 1))
        noise = random.normal(size=(encoder.n_projection_inputs, encoder.n_projected))
        log_weights = ParameterGroup(np.zeros(len(shares)), 0.15)
        log_slopes = ParameterGroup(np.zeros((len(encoder.numbers), N_SEGMENTS)), 0.15)
        projection = ParameterGroup(noise * 0.3 / (8 * root_width), 0.03 / root_width)
        super().__init__(
            [log_weights, log_slopes, projection],
            n_coordinates=len(encoder.numbers) + encoder.n_projected,
            n_weights=len(encoder.comparisons),
        )

    @property
    def distance(self) -> LearnedDistance:
        log_weights, log_slopes, projection = self.parts
        n_numbers = len(log_slopes)
        weights = self._start_weights * np.exp(log_weights)
        heights = weights[:n_numbers, None] * np.exp(log_slopes) / N_SEGMENTS
        # L2 is smaller than L1 by about the square root of the number of columns.
        covariance = self.covariance
        covariance = covariance._replace(
            inverse_length_scale=covariance.inverse_length_scale * self._n_effective**0.5
        )
        return LearnedDistance(
            self._columns, heights, projection * self._input_scales, weights[n_numbers:], covariance
        )

    def current_points(self) -> tuple[Geometry, Points]:
        distance = self.distance
        points = distance.transform(self._inputs, np.arange(len(self._inputs.ranks)))
        geometry, _ = distance.geometry(self._encoder, points)
        return geometry, points

    def batch(
        self, rows: Ints, neighbors: Ints, sample: LearningRows
    ) -> tuple[Neighborhoods, Covariance, Floats]:
        """Only the rows in these neighbourhoods are transformed."""
        n_rows = len(sample.values)
        # An empty slot is never read and has no gradient, so any row may stand in it.
        self._members = np.minimum(np.column_stack([neighbors, rows]), n_rows - 1)
        members = self._members.ravel()
        places = np.arange(len(members)).reshape(self._members.shape)
        positions = np.where(neighbors < n_rows, places[:, :-1], len(members))

        distance = self.distance
        self._heights = distance.heights  # for `backpropagate`, as the members are
        geometry, covariance = distance.geometry(self._encoder, None)
        points = distance.transform(self._inputs, members)
        queries = points._replace(coords=points.coords[places[:, -1]])
        near = Neighborhoods(geometry, points, queries, positions, sample.sample_weights[members])
        return near, covariance, sample.values.take(members, axis=0)

    def backpropagate(self, by_row: Gradients, loss_weights: Floats) -> Floats:
        _, log_slopes, projection = self.parts
        by_warp = np.zeros((len(log_slopes), N_SEGMENTS + 1))
        padded = np.zeros((len(projection), N_PROJECTED))
        _add_gradients(
            self._inputs, self._members, by_row.by_coordinate, loss_weights, by_warp, padded
        )

        # A segment's height lifts the warp at every later knot.
        by_height = np.cumsum(by_warp[:, :0:-1], axis=1)[:, ::-1]
        by_log_slope = by_height * self._heights
        by_number_weight = by_log_slope.sum(axis=1)
        by_kept_weight = loss_weights @ by_row.by_weight
        by_projection = padded[:, : projection.shape[1]] * self._input_scales
        return np.concatenate(
            [by_number_weight, by_kept_weight, by_log_slope.ravel(), by_projection.ravel()]
        )

    def prior_gradient(self) -> Floats:
        """The prior favours equal weights, straight warps, and a small projection at any width."""
        log_weights, log_slopes, projection = self.parts
        bends = log_slopes[:, 1:] - log_slopes[:, :-1]
        by_log_weight = log_weights - log_weights.mean()
        by_log_slope = log_slopes.copy()
        by_log_slope[:, :-1] -= 2 * bends
        by_log_slope[:, 1:] += 2 * bends
        by_projection = 16 * max(self._input_scales.sum(), 1) * projection
        return np.concatenate([by_log_weight, by_log_slope.ravel(), by_projection.ravel()])


def learn_distance(
    space: MetricSpace,
    weights: Floats,
    rows: Rows,
    sample: LearningRows,
    random: np.random.Generator,
) -> LearnedDistance:
    """The distance under which the neighbours of `rows` best predict the sample's values."""
    # Few rows say less of a distance, and more steps would only fit their noise.
    n_steps = 20 * int(np.clip(np.sqrt(len(rows)) / 9, 2, 6))
    learner = DistanceLearner(space, weights, rows, random)
    learner.learn(sample, n_steps, batch_size=64, random=random)
    return learner.distance
