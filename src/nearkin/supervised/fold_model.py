"""One view: the training rows that some rows may see, and the features that follow from them.

The estimate has two members. The first is a trend whose residuals are kriged under the metric's
learned weights. The second krigs the target itself under a richer learned distance.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit

from nearkin.gp.kriging import (
    N_LEARNING_NEIGHBORS,
    N_NEIGHBORS,
    Covariance,
    Neighborhoods,
    add_weighted,
    fill_weights,
)
from nearkin.gp.learning import KernelParameters, weighted
from nearkin.gp.warping import LearnedDistance, Preparation, learned_points
from nearkin.metrics.base import Metric
from nearkin.metrics.geometry import NUMBER, Geometry, Points
from nearkin.runtime.arrays import Floats, Ints
from nearkin.search.index import Index
from nearkin.supervised.copies import Frequencies
from nearkin.supervised.links import Link
from nearkin.supervised.spec import FeatureSpec, prior_of, summarise_neighbors
from nearkin.supervised.stacking import Stack, all_shares, by_class, class_outputs
from nearkin.supervised.targets import Target
from nearkin.supervised.trend import Trend
from nearkin.table.rows import Rows

_MARGIN = 0.02  # of a number's range
_LONG_TABLE = 200_000  # rows, beyond which the second member's search is most of the work


@dataclass(frozen=True)
class Training:
    """The whole training table. `learns_weights` says whether the metric's may be replaced."""

    metric: Metric
    rows: Rows
    target: Target
    recipe: FeatureSpec
    learns_weights: bool

    @cached_property
    def points(self) -> Points:
        return self.metric.space_.project(self.rows)

    @cached_property
    def frequencies(self) -> Frequencies:
        return Frequencies(self.metric, self.rows)

    @cached_property
    def preparation(self) -> Callable[[tuple[int, ...]], Preparation]:
        """For a learned distance's columns, which most distances share."""
        metric = self.metric
        return cache(lambda columns: Preparation(metric, np.array(columns, np.int64)))

    def __getstate__(self) -> dict[str, object]:
        return {each.name: getattr(self, each.name) for each in fields(self)}


@dataclass(frozen=True)
class Learned:
    """What a view has learned. Without the estimate, or without rows, that is the kernel alone."""

    kernel: KernelParameters
    trend: Trend | None = None
    origin: float | None = None  # of the target's logs
    distances: tuple[LearnedDistance, ...] = ()  # the second member is the mean under these
    stack: Stack | None = None
    prior_rows: Ints | None = None  # of a view that sees no row


class Kriged(NamedTuple):
    """Some rows' neighbours, as training rows, with their kriging weights; 0 in an empty slot."""

    distances: Floats
    neighbors: Ints
    weights: Floats

    def sum(self, values: Floats, weights: Floats | None = None) -> Floats:
        sums = np.zeros((len(self.weights), values.shape[1]))
        add_weighted(self.weights if weights is None else weights, self.neighbors, values, sums)
        return sums


class Space:
    """The visible rows under one distance. `points` are theirs, or else the whole table's."""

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
        self._points, self._covariance, self._is_whole = points, covariance, is_whole
        self._rows = np.append(visible, len(target.values))
        self._sample_weights = target.sample_weights[slice(None) if is_whole else visible]

    def nearest(self, queries: Points, k: int) -> tuple[Floats, Ints]:
        """Distances, and places among the visible rows."""
        return self.index.nearest(queries, min(k, self.index.n_rows))

    def rows(self, places: Ints) -> Ints:
        rows: Ints = self._rows[places]
        return rows

    def krige(self, queries: Points, found: tuple[Floats, Ints] | None = None) -> Kriged:
        distances, places = found or self.nearest(queries, N_NEIGHBORS)
        distances = distances[:, :N_NEIGHBORS]
        places = np.ascontiguousarray(places[:, :N_NEIGHBORS])
        weights, rows = np.empty(places.shape), self.rows(places)
        own = rows if self._is_whole else places
        near = Neighborhoods(self.index.geometry, self._points, queries, own, self._sample_weights)
        fill_weights(near, self._covariance, weights)
        return Kriged(distances, rows, weights)


class View:
    """Indexes over the `visible` training rows, and those rows' values for each member."""

    def __init__(
        self, training: Training, visible: Ints, learned: Learned, link: Link | None = None
    ) -> None:
        self._training, self._learned, target = training, learned, training.target
        known = visible if learned.prior_rows is None else learned.prior_rows
        self._link = link or Link.of(target, known, learned.origin)
        self._priors = [
            self._link.prior() if name == "estimate" else prior_of(name, target.take(known))
            for name, _ in training.recipe.parts
        ]
        self.space, self.n_rows = None, len(visible)
        self.n_cells = self.n_rows * training.rows.values.shape[1] * (1 + len(learned.distances))
        if not len(visible):
            return
        tuned = weighted(training.metric.space_.geometry, learned.kernel, training.learns_weights)
        self.space = Space(*tuned, training.points, visible, target, is_whole=True)
        if learned.trend is None:
            return
        rows, outputs = training.rows.take(visible), target.outputs(visible)
        self._residuals, self._centred = np.zeros((2, len(training.rows), target.n_outputs))
        self._residuals[visible] = self._link.residuals(outputs, learned.trend.scores(rows))
        self._centred[visible] = self._link.standardised(outputs)
        is_number = (tuned[0].comparisons == NUMBER) & (tuned[0].weights > 0)
        is_number = is_number[: rows.values.shape[1]]
        self._range = [
            np.where(is_number, each.reduce(rows.values), np.nan) for each in (np.fmin, np.fmax)
        ]
        self._distances = [
            (distance, training.preparation(tuple(distance.columns.tolist())))
            for distance in learned.distances
        ]
        self._seconds = [
            Space(*distance.geometry(preparation, points), points, visible, target)
            for (distance, preparation), points in zip(
                self._distances, learned_points(self._distances, rows), strict=True
            )
        ]

    def features(self, rows: Rows, points: Points) -> Floats:
        if self.space is None:
            return np.tile(np.concatenate(self._priors), (len(rows), 1))
        recipe, target = self._training.recipe, self._training.target
        distances, places = found = self.space.nearest(points, recipe.n_searched)
        columns = []
        for (name, k), prior in zip(recipe.parts, self._priors, strict=True):
            if name == "estimate":
                values = self._estimate(rows, self.krige(rows, points, found))
                columns.append(np.where(np.isinf(distances[:, :1]), prior, values))
            else:
                near = self.space.rows(places[:, :k])
                columns.append(summarise_neighbors(name, target, near, distances[:, :k], prior))
        return np.hstack(columns)

    def krige(
        self, rows: Rows, points: Points, found: tuple[Floats, Ints] | None = None
    ) -> list[Kriged]:
        """Under the first member's distance, and then under each of the second's."""
        assert self.space is not None
        k = N_NEIGHBORS if self.n_rows <= _LONG_TABLE else N_LEARNING_NEIGHBORS
        seconds = [
            space.krige(queries, space.nearest(queries, k))
            for space, queries in zip(
                self._seconds, learned_points(self._distances, rows), strict=True
            )
        ]
        return [self.space.krige(points, found), *seconds]

    def outputs(self, rows: Rows, kriged: list[Kriged]) -> Floats:
        """The members' outputs, for the stack."""
        (first, *seconds), link = kriged, self._link
        base, gain = self._base_and_gain(rows)
        own = link.estimate(base + gain * first.sum(self._residuals))
        outputs = [by_class(own) if link.is_classes else own]
        if seconds:
            each = [self._second_outputs(second) for second in seconds]
            outputs += [sum(parts[1:], parts[0]) / len(each) for parts in zip(*each, strict=True)]
        if seconds and not link.is_classes:
            # Beyond the data the second member knows nothing, while the trend carries a drift on.
            outputs[1] += self._beyond(rows)[:, None] * (own - outputs[1])
        return np.stack(outputs, axis=2)

    def contributions(self, rows: Rows, points: Points) -> tuple[Floats, Floats, Kriged, Floats]:
        """The estimate; that without any neighbour; all members' neighbours; and each one's part.

        A neighbour's part is its kriged residual, times its member's weight. What the steps that
        are not linear add to those is spread over the neighbours by the size of their weights.
        """
        if self.space is None:
            prior, empty = np.tile(self._link.prior(), (len(rows), 1)), np.zeros((len(rows), 0))
            return prior, prior, Kriged(empty, empty.astype(np.int64), empty), empty[:, :, None]
        assert self._learned.stack is not None
        kriged, weights = self.krige(rows, points), self._learned.stack.weights
        silent = [
            Kriged(each.distances + np.inf, each.neighbors, 0 * each.weights) for each in kriged
        ]
        estimate, baseline = self._estimate(rows, kriged), self._estimate(rows, silent)
        if estimate.shape[1] > 1:  # from log shares to log-odds
            estimate, baseline = (
                logit(np.exp(each).clip(max=1 - 1e-15)) for each in (estimate, baseline)
            )
        n_seconds = len(kriged) - 1
        shares = np.append(weights[0], np.full(n_seconds, weights[1:].sum() / (n_seconds or 1)))
        gains: list[Any] = [
            self._base_and_gain(rows)[1][:, None],
            *[self._link.scale or 1.0] * n_seconds,
        ]
        values = [self._residuals, *[self._centred] * n_seconds]
        parts = np.hstack(
            [
                share
                * gain
                * each.weights[:, :, None]
                * own.take(each.neighbors, axis=0, mode="clip")
                for each, share, gain, own in zip(kriged, shares, gains, values, strict=True)
            ]
        )
        shares = shares / (shares.sum() or 1)
        distances, neighbors, _ = (np.hstack(part) for part in zip(*kriged, strict=True))
        joined = np.hstack(
            [share * each.weights for each, share in zip(kriged, shares, strict=True)]
        )
        sizes = np.abs(joined) / np.maximum(np.abs(joined).sum(axis=1, keepdims=True), 1e-300)
        if self._link.origin is not None:
            parts *= (baseline - self._link.origin)[:, None]
        parts += sizes[:, :, None] * (estimate - baseline - parts.sum(axis=1))[:, None]
        return estimate, baseline, Kriged(distances, neighbors, joined), parts

    def toward_copies(self, rows: Rows, predicted: Floats) -> Floats:
        """Another model's numbers or shares, drawn towards the rows' copies as the estimate is."""
        if self._learned.stack is None or not self._learned.stack.agreement or not self._seconds:
            return predicted
        space, queries = self._seconds[-1], learned_points(self._distances[-1:], rows)[0]
        distances, places = space.index.nearest(queries, N_NEIGHBORS, radius=0.0)
        return self._toward_copies(
            rows, predicted, Kriged(distances, space.rows(places), distances)
        )

    def _toward_copies(self, rows: Rows, predicted: Floats, near: Kriged) -> Floats:
        link, stack, is_copy = self._link, self._learned.stack, near.distances == 0
        if stack is None or not stack.agreement or not is_copy.any():
            return predicted
        n_copies = is_copy.sum(axis=1)
        mean = near.sum(self._centred, is_copy / np.maximum(n_copies, 1)[:, None])
        copied = link.centre + (link.scale or 1.0) * mean
        copied = all_shares(copied).clip(0, 1) if link.is_classes else link.estimate(copied)
        trust = stack.trust(n_copies * (self._beyond(rows) == 0))
        # A row that is equal by chance says no more than any neighbour.
        trust *= np.exp(-self._training.frequencies.expected(rows))
        return predicted + trust[:, None] * (copied - predicted)

    def _beyond(self, rows: Rows) -> Floats:
        """From 0 for a row within every number's range, to 1 for one that is well outside some."""
        (low, high), values = self._range, rows.values
        with np.errstate(all="ignore"):
            excess = np.maximum(low - values, values - high) / (_MARGIN * (high - low))
        beyond: Floats = np.minimum(np.fmax.reduce(excess, axis=1, initial=0), 1)
        return beyond

    def _base_and_gain(self, rows: Rows) -> tuple[Floats, Floats]:
        assert self._learned.trend is not None
        return self._link.base_and_gain(self._learned.trend.scores(rows))

    def _second_outputs(self, kriged: Kriged) -> list[Floats]:
        link = self._link
        scores = link.centre + (link.scale or 1.0) * kriged.sum(self._centred)
        if not link.is_classes:
            return [link.estimate(scores)]
        sizes = np.abs(kriged.weights) + 1e-4 * np.isfinite(kriged.distances)
        sizes /= np.maximum(np.cumsum(sizes, axis=1)[:, -1:], 1e-300)
        return class_outputs(scores, link.centre + kriged.sum(self._centred, sizes), link)

    def _estimate(self, rows: Rows, kriged: list[Kriged]) -> Floats:
        stack = self._learned.stack
        assert stack is not None
        predicted = stack.predict(self.outputs(rows, kriged))
        return stack.estimate(self._toward_copies(rows, predicted, kriged[-1]))
