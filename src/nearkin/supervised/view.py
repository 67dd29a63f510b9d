"""The features of rows that may see one set of training rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nearkin.metrics.geometry import Geometry, Points
from nearkin.runtime.arrays import Floats, Ints
from nearkin.search.index import Index
from nearkin.supervised.estimate import Link
from nearkin.supervised.kriging import (
    N_NEIGHBORS,
    Covariance,
    Neighborhoods,
    add_weighted,
    fill_shares,
)
from nearkin.supervised.plain import prior_of, summarise_neighbors
from nearkin.supervised.recipe import Recipe
from nearkin.supervised.targets import Target
from nearkin.supervised.trend import Trend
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
        self._link = Link.of(target.outputs(visible), target.n_classes > 0)
        self._priors = [
            self._link.prior()
            if name == "estimate"
            else prior_of(name, target.values[visible], target.n_classes)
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
