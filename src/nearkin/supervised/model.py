"""All that the supervised estimators learn, view by view."""

from concurrent.futures import Executor
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from nearkin.metrics.base import Metric
from nearkin.metrics.geometry import Geometry, Points
from nearkin.runtime.arrays import Floats, Ints, require_memory
from nearkin.runtime.progress import Advance
from nearkin.runtime.threads import run_blocks, serial_blas
from nearkin.search.index import Index
from nearkin.supervised import learning
from nearkin.supervised.folds import Folds
from nearkin.supervised.kriging import (
    N_NEIGHBORS,
    Covariance,
    Neighborhoods,
    add_weighted,
    fill_shares,
)
from nearkin.supervised.learning import Tuning
from nearkin.supervised.recipe import Recipe, prior_of, summarise_neighbors
from nearkin.supervised.targets import Link, Target
from nearkin.supervised.trend import TREND_ROWS, Trend, fit_trend
from nearkin.table.rows import Rows


@dataclass(frozen=True)
class Training:
    """The whole training table."""

    rows: Rows
    points: Points
    target: Target


class Correction(NamedTuple):
    """The parts of some rows' scores. `neighbors` are training rows, or their number if empty."""

    distances: Floats
    neighbors: Ints
    shares: Floats
    base: Floats
    gain: Floats


class View:
    """An index over the `visible` training rows, with their residuals from the trend."""

    def __init__(
        self,
        training: Training,
        visible: Ints,
        prior_rows: Ints,
        recipe: Recipe,
        geometry: Geometry,
        covariance: Covariance,
        trend: Trend | None,
    ) -> None:
        self._training, self._recipe = training, recipe
        self._geometry, self._covariance, self._trend = geometry, covariance, trend
        self._positions = np.append(visible, len(training.rows))
        self.index = Index(geometry, training.points.take(visible)) if len(visible) else None
        target = training.target
        self._link = Link.of(target.outputs(prior_rows), target.n_classes > 0)
        self._priors = [
            self._link.prior()
            if name == "estimate"
            else prior_of(name, target.values[prior_rows], target.n_classes)
            for name, _ in recipe.parts
        ]
        if trend is not None:
            self.residuals = np.zeros((len(training.rows), target.n_outputs))
            ascending = np.sort(visible)
            scores = trend.scores(training.rows.take(ascending))
            self.residuals[ascending] = self._link.residuals(target.outputs(ascending), scores)

    def features(self, rows: Rows, points: Points) -> Floats:
        if self.index is None:
            return np.tile(np.concatenate(self._priors), (len(rows), 1))
        distances, neighbors = self._nearest(points, self._recipe.n_searched)
        target = self._training.target
        columns = []
        for (name, k), prior in zip(self._recipe.parts, self._priors, strict=True):
            if name == "estimate":
                parts = self._correction(rows, points, distances[:, :k], neighbors[:, :k])
                columns.append(self._estimate(parts, prior))
            else:
                targets = target.values.take(neighbors[:, :k], mode="clip")
                columns.append(
                    summarise_neighbors(name, targets, distances[:, :k], target.n_classes, prior)
                )
        return np.hstack(columns)

    def correction(self, rows: Rows, points: Points) -> Correction:
        return self._correction(rows, points, *self._nearest(points, N_NEIGHBORS))

    def _nearest(self, points: Points, k: int) -> tuple[Floats, Ints]:
        assert self.index is not None
        distances, found = self.index.nearest(points, min(k, self.index.n_rows))
        return distances, self._positions[found]

    def _correction(
        self, rows: Rows, points: Points, distances: Floats, neighbors: Ints
    ) -> Correction:
        assert self._trend is not None
        neighbors, shares = np.ascontiguousarray(neighbors), np.zeros(neighbors.shape)
        near = Neighborhoods(self._geometry, self._training.points, points, neighbors)
        fill_shares(near, self._covariance, shares)
        base, gain = self._link.base_and_gain(self._trend.scores(rows))
        return Correction(distances, neighbors, shares, base, gain)

    def _estimate(self, parts: Correction, prior: Floats) -> Floats:
        sums = np.zeros(parts.base.shape)
        add_weighted(parts.shares, parts.neighbors, self.residuals, sums)
        estimate = self._link.feature(parts.base + parts.gain * sums)
        return np.where(np.isinf(parts.distances[:, :1]), prior, estimate)


# By view: the trend, and the leave-one-out residuals of the first visible rows.
TrendCache = dict[int, tuple[Trend, Floats]]


@dataclass
class NeighborModel:
    """A training table, its folds, and a tuning and a trend for each view.

    `learns_weights` says whether the tunings' weights replace the metric's, or only scale them.
    A view that sees no row has no trend, and neither has a recipe without the estimate.
    """

    metric: Metric
    rows: Rows
    target: Target
    folds: Folds
    recipe: Recipe
    learns_weights: bool
    tunings: dict[int, Tuning] = field(default_factory=dict)
    trends: dict[int, Trend] = field(default_factory=dict)
    prior_rows: dict[int, Ints] = field(default_factory=dict)  # of the views that see no row

    def __post_init__(self) -> None:
        self._views: dict[int, View] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Without the points and the indexes, which are larger than all the rest."""
        return {each.name: getattr(self, each.name) for each in fields(self)} | {"_views": {}}

    @cached_property
    def training(self) -> Training:
        return Training(self.rows, self.metric.project(self.rows), self.target)

    @cached_property
    def column_names(self) -> list[str]:
        return self.recipe.column_names(self.target)

    def learn(
        self,
        views: list[int],
        seed: int,
        groups: Ints,
        n_jobs: int | None,
        advance: Advance,
        cache: TrendCache | None = None,
        executor: Executor | None = None,
    ) -> None:
        """Fit each view from its own rows' targets alone. `advance` counts views.

        A view that leaves no fold out takes the average of its fold views' tunings, which is
        steadier than one more run and costs nothing. `cache` keeps trends between models that
        differ in their weights only.
        """
        points = self.training.points

        def learn_views(start: int, stop: int) -> None:
            for view in views[start:stop]:
                self._learn_view(view, points, seed, groups, {} if cache is None else cache)
                advance(1)

        if executor is None:
            run_blocks(learn_views, len(views), n_jobs, smallest=1, largest=1)
        else:
            learned = executor.map(partial(replace(self)._learned_view, seed, groups), views)
            for view, (self.tunings[view], trend) in zip(views, learned, strict=True):
                if trend is not None:
                    self.trends[view] = trend
                advance(1)
        for view in views:
            if not len(self.folds.visible(view)):
                self.prior_rows[view] = self.folds.earliest(view)
            if fold_views := self.folds.fold_views(view):
                self.tunings[view] = learning.average([self.tunings[each] for each in fold_views])
        if self.learns_weights:
            names = (each.name for each in self.metric.schema_.used)
            weights = self.tunings[self.folds.full_view].weights.tolist()
            self.metric = self.metric.reweighted(dict(zip(names, weights, strict=True)))

    def _learned_view(self, seed: int, groups: Ints, view: int) -> tuple[Tuning, Trend | None]:
        self._learn_view(view, self.training.points, seed, groups, {})
        return self.tunings[view], self.trends.get(view)

    def features_by(self, executor: Executor, advance: Advance) -> Floats:
        """Every training row's out-of-fold features, a part of one view to a task."""
        views, out = (
            self.folds.views(self.folds.folds, self.folds.times),
            self._new_output(len(self.rows)),
        )
        members = (np.flatnonzero(views == view) for view in np.unique(views))
        tasks = [
            part for each in members for part in np.array_split(each, -(-len(each) // 100_000))
        ]
        for task, values in zip(tasks, executor.map(self._task_features, tasks), strict=True):
            out[task] = values
            advance(len(task))
        return out

    def _task_features(self, positions: Ints) -> Floats:
        return self.training_features(positions, 1, lambda steps: None)

    def count_blind_rows(self) -> int:
        """How many training rows see no row, and so get constants."""
        views, counts = np.unique(
            self.folds.views(self.folds.folds, self.folds.times), return_counts=True
        )
        return sum(
            int(n)
            for view, n in zip(views, counts, strict=True)
            if not len(self.folds.visible(view))
        )

    def view(self, view: int, *, keep: bool = True) -> View:
        """Built on first use. Two threads may both build one, which is harmless."""
        if view in self._views:
            return self._views[view]
        tuned = learning.weighted(self.metric.geometry_, self.tunings[view], self.learns_weights)
        visible = self.folds.visible(view)
        built = View(
            self.training,
            visible,
            self.prior_rows.get(view, visible),
            self.recipe,
            *tuned,
            self.trends.get(view),
        )
        if keep:
            self._views[view] = built
        return built

    def features(self, rows: Rows, views: Ints, n_jobs: int | None, advance: Advance) -> Floats:
        """The features of each row in its view. `advance` counts rows.

        An index is as large as the table, so only those of the last period are kept.
        """
        out = self._new_output(len(rows))
        for view in np.unique(views).tolist():
            members = np.flatnonzero(views == view)
            own = rows.take(members)
            built = self.view(view, keep=self.folds.is_latest(view))
            out[members] = self._fill(built, own, self.metric.project(own), n_jobs, advance)
        return out

    def training_features(self, positions: Ints, n_jobs: int | None, advance: Advance) -> Floats:
        """The out-of-fold features of these training rows."""
        views = self.folds.views(self.folds.folds[positions], self.folds.times[positions])
        out = self._new_output(len(positions))
        for view in np.unique(views).tolist():
            own = positions[views == view]
            rows, points = self.rows.take(own), self.training.points.take(own)
            out[views == view] = self._fill(
                self.view(view, keep=False), rows, points, n_jobs, advance
            )
        return out

    def corrections(self, rows: Rows, views: Ints) -> tuple[Correction, Floats]:
        """The parts of each row's estimate in its view, and its neighbours' residuals."""
        n_rows, shape = len(rows), (len(rows), N_NEIGHBORS)
        scores = np.zeros((2, n_rows, self.target.n_outputs))
        out = Correction(
            np.full(shape, np.inf), np.zeros(shape, np.int64), np.zeros(shape), *scores
        )
        residuals = np.zeros((*shape, self.target.n_outputs))
        for view in set(views.tolist()) - set(self.prior_rows):
            members, built = np.flatnonzero(views == view), self.view(view)
            own = rows.take(members)
            parts = built.correction(own, self.metric.project(own))
            for whole, part in zip(out, parts, strict=True):
                whole[members, : part.shape[1]] = part
            residuals[members] = built.residuals.take(out.neighbors[members], axis=0, mode="clip")
        return out, residuals

    def forget_folds(self) -> None:
        """Drop what was learned for views that no later row can fall in."""
        for view in range(self.folds.full_view) if self.folds.is_plain else ():
            self.tunings.pop(view, None)
            self.trends.pop(view, None)
            self.prior_rows.pop(view, None)

    def _new_output(self, n_rows: int) -> Floats:
        width = len(self.column_names)
        require_memory(8 * n_rows * width, f"A table of {width:,} features", "Pass fewer rows.")
        return np.empty((n_rows, width))

    def _fill(
        self, view: View, rows: Rows, points: Points, n_jobs: int | None, advance: Advance
    ) -> Floats:
        order = view.index.visit_order(points, n_jobs) if view.index else np.arange(len(rows))
        out = np.empty((len(rows), len(self.column_names)))

        def fill(start: int, stop: int) -> None:
            block = order[start:stop]
            out[block] = view.features(rows.take(block), points.take(block))
            advance(len(block))

        run_blocks(fill, len(rows), n_jobs, smallest=64)
        return out

    @serial_blas()
    def _learn_view(
        self, view: int, points: Points, seed: int, groups: Ints, cache: TrendCache
    ) -> None:
        geometry, visible = self.metric.geometry_, self.folds.visible(view)
        if self.metric._is_additive:
            differences = self.metric._mean_differences
        else:
            differences = np.full(len(geometry.weights), 1 / len(geometry.active))
        self.tunings[view] = learning.starting_tuning(geometry, differences, self.learns_weights)
        is_tuned = not self.folds.fold_views(view)
        if not len(visible):
            return
        if "estimate" in self.recipe.features:
            if view not in cache:
                cache[view] = self._fit_trend(visible, learning.MOST_ROWS if is_tuned else 0)
            self.trends[view], residuals = cache[view]
        elif self.learns_weights:
            # Without a trend, the neighbours have the whole target to explain.
            outputs = self.target.outputs(visible[: learning.MOST_ROWS])
            residuals = Link.of(outputs, is_classes=False).standardised(outputs)
        else:
            return
        if is_tuned:
            sample = visible[: len(residuals)]
            self.tunings[view] = learning.learn_tuning(
                geometry,
                points.take(sample),
                residuals,
                groups[sample],
                self.tunings[view],
                self.learns_weights,
                np.random.default_rng([seed, view]),
            )

    def _fit_trend(self, visible: Ints, n_left_out: int) -> tuple[Trend, Floats]:
        outputs = self.target.outputs(visible)
        link = Link.of(outputs, self.target.n_classes > 0)
        schema = self.metric.schema_
        columns = np.flatnonzero([self.metric.weights_[each.name] for each in schema.used])
        sample = slice(TREND_ROWS)
        trend, left_out = fit_trend(
            schema,
            columns,
            self.rows.take(visible[sample]),
            link.standardised(outputs[sample]),
            logistic=link.is_classes,
            n_left_out=n_left_out,
        )
        return trend, link.residuals(outputs[: len(left_out)], left_out)
