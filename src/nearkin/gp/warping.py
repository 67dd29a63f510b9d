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
from nearkin.gp.learning import (
    MIN_MEAN_DIFFERENCE,
    Learner,
    LearningRows,
    ParameterGroup,
    less_their_mean,
    reweighted,
)
from nearkin.gp.neighborhoods import Neighborhoods
from nearkin.gp.warping_inputs import N_SEGMENTS, WarpingEncoder, WarpingInputs
from nearkin.metrics.geometry import (
    Geometry,
    Points,
)
from nearkin.metrics.space import MetricSpace
from nearkin.runtime.arrays import Floats, Ints, blocks
from nearkin.runtime.compiler import inline, kernel, natural
from nearkin.runtime.vectors import as_vectors, few_zeros, load_like, multiply_add, store
from nearkin.search.grid import extents
from nearkin.table.rows import Rows

_BLOCK_ROWS = 8192
_UNCAPPED = 2.0**20  # a span that no difference reaches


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
        coords = np.empty((len(rows), self._n_coordinates + len(self.weights)))
        _fill_coords(inputs, rows, warps, self.projection, coords)
        no_missing_costs = np.empty((0, coords.shape[1]))
        return Points(coords, no_missing_costs, inputs.sets.starts, inputs.sets.members)

    def geometry(self, encoder: WarpingEncoder, points: Points) -> tuple[Geometry, Covariance]:
        """A coordinate's difference counts as it is, since its weight is its span in `points`."""
        lowest, highest, _ = extents(points.coords)
        spans = np.maximum((highest - lowest)[: self._n_coordinates], 1e-100)
        geometry = encoder.geometry(spans, self.weights)
        return geometry, self.covariance_under(geometry, np.append(spans, self.weights))

    def covariance_under(self, geometry: Geometry, weights: Floats) -> Covariance:
        """A geometry rescales the weights that it is made of, and the covariance undoes that."""
        factor = float(weights.max() / geometry.weights.max())
        return self.covariance._replace(
            bandwidth=self.covariance.bandwidth * factor,
            inverse_length_scale=self.covariance.inverse_length_scale * factor,
        )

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
        if projection.shape[1]:
            projected = few_zeros()
            for f in range(len(loadings)):
                projected = multiply_add(loadings[f], inputs.projection_inputs[row, f], projected)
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
            if by_projection.shape[1]:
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
        self._width = max(self._input_scales.sum(), 1)
        root_width = np.sqrt(self._width)
        noise = random.normal(size=(encoder.n_projection_inputs, encoder.n_projected))
        log_weights = ParameterGroup(np.zeros(len(shares)), 0.15)
        log_slopes = ParameterGroup(np.zeros((len(encoder.numbers), N_SEGMENTS)), 0.15)
        projection = ParameterGroup(noise * 0.3 / (8 * root_width), 0.03 / root_width)
        super().__init__(
            [log_weights, log_slopes, projection],
            n_coordinates=len(encoder.numbers) + encoder.n_projected,
            n_weights=len(encoder.comparisons),
        )
        self._uncapped = np.full(len(encoder.numbers) + encoder.n_projected, _UNCAPPED)
        self._geometry = encoder.geometry(self._uncapped, np.ones(len(encoder.comparisons)))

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
        weights = np.concatenate([self._uncapped, distance.weights])
        geometry = reweighted(self._geometry, weights)
        covariance = distance.covariance_under(geometry, weights)
        points = distance.transform(self._inputs, members)
        queries = points._replace(coords=points.coords[places[:, -1]])
        near = Neighborhoods(geometry, points, queries, positions, sample.sample_weights[members])
        return near, covariance, sample.values.take(members, axis=0)

    def backpropagate(self, by_row: Gradients, loss_weights: Floats) -> Floats:
        _, log_slopes, projection = self.parts
        by_warp = np.zeros((len(log_slopes), N_SEGMENTS + 1))
        by_projection = np.zeros(projection.shape)
        _add_gradients(
            self._inputs, self._members, by_row.by_coordinate, loss_weights, by_warp, by_projection
        )

        # A segment's height lifts the warp at every later knot.
        by_height = np.cumsum(by_warp[:, :0:-1], axis=1)[:, ::-1]
        by_log_slope = by_height * self._heights
        by_number_weight = by_log_slope.sum(axis=1)
        by_kept_weight = loss_weights @ by_row.by_weight
        by_projection *= self._input_scales
        return np.concatenate(
            [by_number_weight, by_kept_weight, by_log_slope.ravel(), by_projection.ravel()]
        )

    def prior_gradient(self) -> Floats:
        """The prior favours equal weights, straight warps, and a small projection at any width."""
        log_weights, log_slopes, projection = self.parts
        bends = log_slopes[:, 1:] - log_slopes[:, :-1]
        by_log_weight = less_their_mean(log_weights)
        by_log_slope = log_slopes.copy()
        by_log_slope[:, :-1] -= 2 * bends
        by_log_slope[:, 1:] += 2 * bends
        by_projection = 16 * self._width * projection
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
