"""The model of one training split: its rows' indexes, and the features that follow from them.

The estimate is a stack of two models. *Regression kriging* is a trend whose residuals are kriged
under the metric's learned weights. The *learned-metric GP* krigs the target itself, under a richer
learned distance.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit

from nearkin.gp.kriging import (
    Covariance,
    add_weighted,
    fill_weights,
)
from nearkin.gp.learning import KernelParameters, geometry_and_covariance
from nearkin.gp.neighborhoods import N_NEIGHBORS, Neighborhoods
from nearkin.gp.warping import LearnedDistance, learned_points
from nearkin.gp.warping_inputs import WarpingEncoder
from nearkin.metrics.geometry import Geometry, Points
from nearkin.metrics.space import MetricSpace
from nearkin.runtime.arrays import Bools, Floats, Ints
from nearkin.search.index import Index
from nearkin.supervised.copies import Frequencies
from nearkin.supervised.drift import forecaster
from nearkin.supervised.hot_deck import GapPatterns, HotDeck
from nearkin.supervised.links import Link
from nearkin.supervised.spec import FeatureSpec, prior_of, summarise_neighbors
from nearkin.supervised.stacking import Stack, all_shares, by_class, class_outputs
from nearkin.supervised.targets import Target
from nearkin.supervised.terms import texts_of
from nearkin.supervised.training_set import TrainingSet
from nearkin.supervised.trend import Trend
from nearkin.table.rows import Rows

_MARGIN = 0.02  # of a number's range
_LONG_TABLE = 200_000  # rows, beyond which the learned-metric GP's search is most of the work


class NeighborCounts(NamedTuple):
    """From how many neighbours a row is kriged. The work grows faster than their square."""

    of_residuals: int = 32
    of_target: int = 48  # by the learned-metric GP, if it has one distance
    in_ensemble: int = 32  # under each of several distances


class SharedState:
    """What the models of all splits have in common, some of it built on first use."""

    def __init__(
        self,
        data: TrainingSet,
        spec: FeatureSpec,
        learns_weights: bool,
        averages_gaps: bool = True,
        counts: NeighborCounts | None = None,
    ) -> None:
        self.data = data
        self.spec = spec
        self.learns_weights = learns_weights
        self.averages_gaps = averages_gaps  # see `hot_deck`
        self.counts = counts or NeighborCounts()
        self._encoders: dict[bytes, WarpingEncoder] = {}
        self._frequencies: dict[bytes, Frequencies] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self.data, self.spec, self.learns_weights, self.averages_gaps, self.counts
        return SharedState, arguments

    @cached_property
    def expanded(self) -> TrainingSet:
        """The training set as the models see it. They take new rows from `expand`."""
        return self.data.expanded()

    def expand(self, rows: Rows) -> Rows:
        return self.data.derived.expanded(rows)

    def own_weights(self, kernel: KernelParameters) -> Floats:
        """A kernel's learned weights, for the table's own columns."""
        return self.data.derived.own_weights(kernel.weights, self.expanded.space, self.data.space)

    def copies_space(self, kernel: KernelParameters) -> MetricSpace:
        """The expanded space without the texts that a kernel dropped, in which copies are equal."""
        space = self.expanded.space
        weights = space.weights.copy()
        for j, texts in texts_of(self.expanded.rows).items():
            columns = [j, *texts.coordinates]
            weights[columns] = np.where(kernel.weights[columns] > 0, weights[columns], 0.0)
        return replace(space, weights=weights)

    def frequencies(self, kernel: KernelParameters) -> Frequencies:
        space = self.copies_space(kernel)
        key = space.weighted_columns.tobytes()
        if key not in self._frequencies:
            self._frequencies[key] = Frequencies(space, self.expanded.rows)
        return self._frequencies[key]

    @cached_property
    def gap_patterns(self) -> GapPatterns:
        return GapPatterns(self.expanded.space, self.expanded.rows)

    def warping_encoder(self, columns: Ints) -> WarpingEncoder:
        """For a learned distance's columns, which most distances share."""
        key = columns.tobytes()
        if key not in self._encoders:
            self._encoders[key] = WarpingEncoder(self.expanded.space, columns)
        return self._encoders[key]


@dataclass(frozen=True)
class Hyperparameters:
    """What was learned from a split. Without the estimate, that is the kernel alone.

    Attributes
    ----------
    kernel, trend
        Those of regression kriging.
    origin : float or None
        If the target is learned in logs, what is subtracted before they are taken.
    distances : tuple of LearnedDistance
        The learned-metric GP is the mean of one GP under each of these.
    stack : Stack
        How the two become the estimate.
    prior_rows : ndarray or None
        For a split without rows, the rows whose targets give its prior.
    carry : float or None
        With times, how far a drift carries on: see `drift`.
    """

    kernel: KernelParameters
    trend: Trend | None = None
    origin: float | None = None
    distances: tuple[LearnedDistance, ...] = ()
    stack: Stack | None = None
    prior_rows: Ints | None = None
    carry: float | None = None


class Kriged(NamedTuple):
    """Some rows' neighbours, as training rows, with their kriging weights; 0 in an empty slot."""

    distances: Floats
    neighbors: Ints
    weights: Floats

    def sum(self, values: Floats, weights: Floats | None = None) -> Floats:
        """For each row, its neighbours' values times the kriging weights, or these weights."""
        sums = np.zeros((len(self.weights), values.shape[1]))
        add_weighted(self.weights if weights is None else weights, self.neighbors, values, sums)
        return sums


class LocalGP:
    """Kriging among a split's rows, under one distance.

    `points` are those of the `visible` rows, or with `is_whole` those of the whole table, which
    saves a copy.
    """

    def __init__(
        self,
        geometry: Geometry,
        covariance: Covariance,
        points: Points,
        visible: Ints,
        target: Target,
        *,
        is_whole: bool = False,
    ) -> None:
        self.index = Index(geometry, points.take(visible) if is_whole else points)
        self._points = points
        self._covariance = covariance
        self._is_whole = is_whole
        self._rows = np.append(visible, len(target.values))
        self._sample_weights = target.sample_weights if is_whole else target.sample_weights[visible]

    def nearest(self, queries: Points, k: int) -> tuple[Floats, Ints]:
        """Distances, and places among the visible rows."""
        return self.index.nearest(queries, min(k, self.index.n_rows))

    def rows(self, places: Ints) -> Ints:
        """The training rows at these places among the visible ones."""
        rows: Ints = self._rows[places]
        return rows

    def krige(self, queries: Points, k: int, found: tuple[Floats, Ints] | None = None) -> Kriged:
        """From k neighbours. `found` is the result of `nearest`, if the caller has it."""
        distances, places = found or self.nearest(queries, k)
        distances = distances[:, :k]
        places = np.ascontiguousarray(places[:, :k])
        rows = self.rows(places)
        among_points = rows if self._is_whole else places
        near = Neighborhoods(
            self.index.geometry, self._points, queries, among_points, self._sample_weights
        )
        weights = np.empty(places.shape)
        fill_weights(near, self._covariance, weights)
        return Kriged(distances, rows, weights)


class Decomposition(NamedTuple):
    """An estimate, as that without any neighbour plus a part for each neighbour."""

    estimate: Floats
    baseline: Floats
    neighbors: Kriged
    parts: Floats  # (row, neighbour, output)


class FoldModel:
    """The model of the split that holds the `visible` training rows. It takes expanded rows."""

    def __init__(
        self, shared: SharedState, visible: Ints, learned: Hyperparameters, link: Link | None = None
    ) -> None:
        data = shared.expanded
        self._shared = shared
        self._learned = learned
        known = visible if learned.prior_rows is None else learned.prior_rows
        self._link = link or Link.of(data.target, known, learned.origin)
        self._priors = [
            self._link.prior() if name == "estimate" else prior_of(name, data.target.take(known))
            for name, _ in shared.spec.parts
        ]
        self.n_rows = len(visible)
        self.n_cells = self.n_rows * data.rows.values.shape[1] * (1 + len(learned.distances))
        self.residual_gp: LocalGP | None = None
        if not len(visible):
            return
        geometry, covariance = geometry_and_covariance(
            data.space.geometry, learned.kernel, shared.learns_weights
        )
        self.residual_gp = LocalGP(
            geometry, covariance, data.points, visible, data.target, is_whole=True
        )
        if learned.trend is not None:
            self._prepare_estimate(visible, learned.trend, geometry)

    def _prepare_estimate(self, visible: Ints, trend: Trend, geometry: Geometry) -> None:
        data = self._shared.expanded
        rows = data.rows.take(visible)
        outputs = data.target.outputs(visible)
        # What each model krigs. Both are 0 for the rows outside the split.
        self._residuals = np.zeros((len(data), data.target.n_outputs))
        self._residuals[visible] = self._link.residuals(outputs, trend.scores(rows))
        self._centred = np.zeros_like(self._residuals)
        self._centred[visible] = self._link.standardised(outputs)

        schema = data.space.schema
        is_number = np.array([field.comparison == "number" for field in schema.used])
        is_number &= schema.larger_of_pairs(geometry.weights[: len(schema.used)]) > 0
        is_number[len(self._shared.data.space.schema.used) :] = False  # a topic has no drift
        self._lows = np.where(is_number, np.fmin.reduce(rows.values), np.nan)
        self._highs = np.where(is_number, np.fmax.reduce(rows.values), np.nan)

        self._hot_deck = HotDeck(data, visible, trend, self._link)
        if self._learned.carry is not None:
            self._forecaster = forecaster(data, trend, visible)

        self._distances = [
            (distance, self._shared.warping_encoder(distance.columns))
            for distance in self._learned.distances
        ]
        self._metric_gps = []
        all_points = learned_points(self._distances, rows)
        for (distance, encoder), points in zip(self._distances, all_points, strict=True):
            geometry, covariance = distance.geometry(encoder, points)
            self._metric_gps.append(LocalGP(geometry, covariance, points, visible, data.target))

    def features(self, rows: Rows, points: Points) -> Floats:
        if self.residual_gp is None:
            return np.tile(np.concatenate(self._priors), (len(rows), 1))
        spec = self._shared.spec
        target = self._shared.expanded.target
        n_kriged = self._shared.counts.of_residuals if "estimate" in spec.features else 1
        distances, places = self.residual_gp.nearest(points, max(spec.n_searched, n_kriged))
        columns = []
        for (name, k), prior in zip(spec.parts, self._priors, strict=True):
            if name == "estimate":
                values = self._averaged_estimate(
                    rows, self.krige(rows, points, (distances, places))
                )
                columns.append(np.where(np.isinf(distances[:, :1]), prior, values))
            else:
                near = self.residual_gp.rows(places[:, :k])
                columns.append(summarise_neighbors(name, target, near, distances[:, :k], prior))
        return np.hstack(columns)

    def krige(
        self, rows: Rows, points: Points, found: tuple[Floats, Ints] | None = None
    ) -> list[Kriged]:
        """Under the distance of regression kriging, and then under each learned one."""
        assert self.residual_gp is not None
        counts = self._shared.counts
        kriged = [self.residual_gp.krige(points, counts.of_residuals, found)]
        k = counts.of_target if len(self._distances) == 1 else counts.in_ensemble
        if self.n_rows > _LONG_TABLE:
            k = min(k, N_NEIGHBORS // 2)
        if self._learned.carry is not None:
            rows = self._forecaster.within_range(rows)
        all_queries = learned_points(self._distances, rows)
        for gp, queries in zip(self._metric_gps, all_queries, strict=True):
            kriged.append(gp.krige(queries, k))
        return kriged

    def outputs(self, rows: Rows, kriged: list[Kriged]) -> Floats:
        """What the two models give the stack, as an array (row, class, output)."""
        link = self._link
        base, gain = self._base_and_gain(rows)
        regression = link.estimate(base + gain * kriged[0].sum(self._residuals))
        outputs = [by_class(regression) if link.is_classes else regression]
        drift = self._drift(rows, base)
        if by_distance := [self._metric_gp_outputs(each, drift) for each in kriged[1:]]:
            for same_output in zip(*by_distance, strict=True):
                outputs.append(sum(same_output[1:], same_output[0]) / len(by_distance))
            if not link.is_classes and self._learned.carry is None:
                # Beyond the data the GP knows nothing, while the trend carries a drift on.
                outputs[1] += self.beyond(rows)[:, None] * (regression - outputs[1])
        return np.stack(outputs, axis=2)

    def decompose(self, rows: Rows, points: Points) -> Decomposition:
        """A neighbour's part is its kriged residual, times its model's weight in the stack.

        What the steps that are not linear add to those is spread over the neighbours by the size
        of their weights.
        """
        if self.residual_gp is None:
            prior = np.tile(self._link.prior(), (len(rows), 1))
            empty = np.zeros((len(rows), 0))
            nobody = Kriged(empty, empty.astype(np.int64), empty)
            return Decomposition(prior, prior, nobody, empty[:, :, None])
        kriged = self.krige(rows, points)
        silent = [
            Kriged(each.distances + np.inf, each.neighbors, 0 * each.weights) for each in kriged
        ]
        estimate = _as_log_odds(self._averaged_estimate(rows, kriged))
        baseline = _as_log_odds(self._as_estimate(rows, self._predict(rows, silent)))

        assert self._learned.stack is not None
        weights = self._learned.stack.weights
        n_gps = len(kriged) - 1
        shares = np.append(weights[0], np.full(n_gps, weights[1:].sum() / max(n_gps, 1)))
        parts = self._linear_parts(rows, kriged, shares)
        if self._link.origin is not None:
            parts *= (baseline - self._link.origin)[:, None]

        shares = shares / (shares.sum() or 1)
        joined = Kriged(
            np.hstack([each.distances for each in kriged]),
            np.hstack([each.neighbors for each in kriged]),
            np.hstack([share * each.weights for each, share in zip(kriged, shares, strict=True)]),
        )
        sizes = np.abs(joined.weights)
        sizes /= np.maximum(sizes.sum(axis=1, keepdims=True), 1e-300)
        remainder = estimate - baseline - parts.sum(axis=1)
        parts += sizes[:, :, None] * remainder[:, None]
        return Decomposition(estimate, baseline, joined, parts)

    def _linear_parts(self, rows: Rows, kriged: list[Kriged], shares: Floats) -> Floats:
        def parts_of(own: Kriged, factor: Any, values: Floats) -> Floats:
            of_neighbors = values.take(own.neighbors, axis=0, mode="clip")
            parts: Floats = factor * own.weights[:, :, None] * of_neighbors
            return parts

        gain = self._base_and_gain(rows)[1][:, None]
        parts = [parts_of(kriged[0], shares[0] * gain, self._residuals)]
        for own, share in zip(kriged[1:], shares[1:], strict=True):
            parts.append(parts_of(own, share * (self._link.scale or 1.0), self._centred))
        return np.hstack(parts)

    def toward_copies(self, rows: Rows, predicted: Floats) -> Floats:
        """Another model's numbers or shares, drawn towards the rows' copies as the estimate is."""
        stack = self._learned.stack
        if stack is None or not stack.intraclass_correlation or not self._metric_gps:
            return predicted
        gp = self._metric_gps[-1]
        (queries,) = learned_points(self._distances[-1:], rows)
        distances, places = gp.index.nearest(queries, N_NEIGHBORS, radius=0.0)
        return self._toward_copies(rows, predicted, Kriged(distances, gp.rows(places), distances))

    def _toward_copies(self, rows: Rows, predicted: Floats, near: Kriged) -> Floats:
        link = self._link
        stack = self._learned.stack
        is_copy = near.distances == 0
        if stack is None or not stack.intraclass_correlation or not is_copy.any():
            return predicted
        n_copies = np.count_nonzero(is_copy, axis=1)
        equal_weights = np.where(is_copy, 1 / np.maximum(n_copies, 1)[:, None], 0.0)
        copied = link.centre + (link.scale or 1.0) * near.sum(self._centred, equal_weights)
        copied = all_shares(copied).clip(0, 1) if link.is_classes else link.estimate(copied)
        credibility = stack.credibility(np.where(self.beyond(rows) == 0, n_copies, 0))
        # That duplicates agree says nothing of a row that is equal to them by chance.
        is_no_chance = np.exp(-self._shared.frequencies(self._learned.kernel).expected(rows))
        credibility *= stack.duplicate_share * is_no_chance + (1 - stack.duplicate_share)
        return predicted + credibility[:, None] * (copied - predicted)

    def beyond(self, rows: Rows) -> Floats:
        """From 0 for a row within every number's range, to 1 for one that is well outside some."""
        with np.errstate(all="ignore"):
            excess = np.maximum(self._lows - rows.values, rows.values - self._highs)
            excess /= _MARGIN * (self._highs - self._lows)
        beyond: Floats = np.minimum(np.fmax.reduce(excess, axis=1, initial=0), 1)
        return beyond

    def _base_and_gain(self, rows: Rows) -> tuple[Floats, Floats]:
        assert self._learned.trend is not None
        if self._learned.carry is None:
            return self._link.base_and_gain(self._learned.trend.scores(rows))
        return self._link.base_and_gain(self._forecaster.forecast(rows, self._learned.carry))

    def _drift(self, rows: Rows, base: Floats) -> Floats | float:
        """What the trend's forecast adds to the naive one, which is all that the GP can make."""
        if self._learned.carry is None:
            return 0.0
        naive = self._link.base_and_gain(self._forecaster.naive(rows))[0]
        return expit(base) - expit(naive) if self._link.is_classes else base - naive

    def _metric_gp_outputs(self, kriged: Kriged, drift: Floats | float) -> list[Floats]:
        link = self._link
        scores = link.centre + (link.scale or 1.0) * kriged.sum(self._centred) + drift
        if not link.is_classes:
            return [link.estimate(scores)]
        # The neighbours also vote, each by the size of its weight and none with nothing.
        votes = np.abs(kriged.weights) + np.where(np.isfinite(kriged.distances), 1e-4, 0.0)
        votes /= np.maximum(np.cumsum(votes, axis=1)[:, -1:], 1e-300)
        return class_outputs(scores, link.centre + kriged.sum(self._centred, votes), link)

    def gaps(self, rows: Rows) -> Bools:
        """The missing cells over which a prediction is averaged."""
        is_complete = not np.isnan(rows.values).any()
        if is_complete or not self._shared.averages_gaps or self.residual_gp is None:
            return np.zeros(rows.values.shape, bool)
        return self._hot_deck.worth_filling(self._shared.gap_patterns.unfamiliar(rows))

    def _averaged_estimate(self, rows: Rows, kriged: list[Kriged]) -> Floats:
        predicted = self._predict(rows, kriged)
        gaps = self.gaps(rows)
        lacking = np.flatnonzero(gaps.any(axis=1))
        if len(lacking):
            completions = self._hot_deck.completed(rows.take(lacking), gaps[lacking])
            predicted[lacking] = 0
            for completed in completions:
                own = self.krige(completed, self._shared.expanded.space.project(completed))
                predicted[lacking] += self._predict(completed, own) / len(completions)
        return self._as_estimate(rows, predicted)

    def _predict(self, rows: Rows, kriged: list[Kriged]) -> Floats:
        """A column of numbers, or of probabilities for each class."""
        assert self._learned.stack is not None
        predicted = self._learned.stack.predict(self.outputs(rows, kriged))
        return self._toward_copies(rows, predicted, kriged[-1])

    def _as_estimate(self, rows: Rows, predicted: Floats) -> Floats:
        assert self._learned.stack is not None
        return self._learned.stack.estimate(predicted, self.beyond(rows) > 0)


def _as_log_odds(estimate: Floats) -> Floats:
    """Several classes' log shares as log-odds. Any other estimate stays as it is."""
    if estimate.shape[1] == 1:
        return estimate
    log_odds: Floats = logit(np.exp(estimate).clip(max=1 - 1e-15))
    return log_odds
