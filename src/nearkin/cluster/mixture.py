"""A latent class model of a table's columns, fitted by expectation-maximisation.

Within a cluster the numbers follow a multivariate t distribution, so that correlated ones count
once and odd rows pull little, and each category or set a multinomial. Missing cells are left out.
"""

from itertools import pairwise
from typing import Any, NamedTuple, Self, TypeGuard, cast

import numpy as np
from numpy.random import RandomState
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.spatial.distance import cdist

from nearkin.cluster.cells import CellEncoder, Cells
from nearkin.cluster.silhouettes import count_distinct, draw_seed, k_means
from nearkin.embedding.kernels import fill_product
from nearkin.metrics.base import Metric
from nearkin.metrics.gower import Gower
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.state import Node
from nearkin.table.rows import Rows

_MAX_CLUSTERS, _MAX_COLUMNS = 30, 300
_FREEDOM = 10  # of the t distribution; saved models depend on it
_SPARE_AXES = 14  # principal axes of the numbers, beyond one for each cluster
# Friedman's regularised discriminant analysis: how much of a cluster's covariance is its own
# rather than the pooled one, and how far the result is drawn towards a sphere. The sphere keeps
# axes of little spread small, so that the metric's weights still hold.
_OWN, _SPHERICAL = 0.4, 0.15
_MIN_VARIANCE = 1e-4  # where the weightiest column has 1
_SMOOTHING = 0.02  # how far a cluster's shares of the levels are drawn towards the table's
_FAITHFUL = 0.7  # the least share of k-means' variance between clusters that a mixture must keep
_SURE = 0.9  # the least probability of a row's own cluster, as a geometric mean
_N_STARTS = 2  # in each view of the rows
_PIECES = 4  # for each cluster, in the start that merges them
_MIN_GAIN, _SHARP = 0.2, 5  # at an elbow: in cost for each row, and in times any later gain
_MAX_STEPS, _ELBOW_STEPS, _LAST_STEPS = 50, 15, 10
_SETTLED = 1e-3  # the share of the rows that a last step moves


class Mixture(NamedTuple):
    """Each array has an entry for each cluster. A cost is -2 times a log probability."""

    encoder: CellEncoder
    means: Floats  # of the numbers
    shapes: Floats  # times a row's deviations from the means, they give standardised ones
    size_costs: Floats
    spread_costs: Floats  # for a row with every number
    level_costs: Floats

    def take(self, clusters: Ints) -> Self:
        return type(self)(self.encoder, *(part[clusters] for part in self[1:]))

    def costs(self, cells: Cells, squares: Floats) -> Floats:
        """Of each cluster and row, given the squared Mahalanobis distances."""
        found: Floats = np.log1p(squares / _FREEDOM)
        found *= _FREEDOM + self.shapes.shape[2] * cells.coverage
        found += self.size_costs[:, None] + self.spread_costs[:, None] * cells.coverage
        found += (cells.levels @ self.level_costs.T).T
        return found

    def distances(self, rows: Rows) -> Floats:
        """From each row to each cluster: the root of the cost, shifted so as not to be negative."""
        cells, squares = self.encoder.encode(rows), np.empty((len(self.means), len(rows)))
        for mean, shape, out in zip(self.means, self.shapes, squares, strict=True):
            standardised = np.zeros((len(out), shape.shape[1]))
            fill_product((cells.numbers - mean) * cells.is_present, shape, standardised)
            out[:] = (standardised**2).sum(axis=1)
        shifted = self._replace(spread_costs=self.spread_costs - self.spread_costs.min())
        return np.sqrt(shifted.costs(cells, squares)).T

    def save(self) -> dict[str, Any]:
        return dict(zip(self._fields[1:], self[1:], strict=True))

    @classmethod
    def load(cls, node: Node, metric: Metric, k: int) -> Self:
        node.require(isinstance(metric, Gower), "go with Gower's distance")
        encoder = CellEncoder(cast(Gower, metric))
        n_numbers = len(encoder.number_columns)
        return cls(
            encoder,
            node["means"].floats(k, n_numbers),
            node["shapes"].floats(k, n_numbers, min(n_numbers, k + _SPARE_AXES)),
            node["size_costs"].floats(k, low=0),
            node["spread_costs"].floats(k),
            node["level_costs"].floats(k, len(encoder.level_columns), low=0),
        )


def suits(metric: Metric, k: int) -> TypeGuard[Gower]:
    n_columns = len(metric.space_.geometry.active)
    return isinstance(metric, Gower) and 1 < k <= _MAX_CLUSTERS and n_columns <= _MAX_COLUMNS


def find_elbow(metric: Gower, rows: Rows, points: Floats, centres: list[Floats]) -> int | None:
    """Which of k-means' results, for rising numbers of clusters, is the last to gain much.

    The gain is in Biernacki's completed likelihood, which overlapping clusters do not raise. Most
    real tables go on gaining, and have no elbow.
    """
    sample = _Sample(CellEncoder(metric), rows, len(centres[-1]))
    costs = (
        sample.fit(cdist(points, own).argmin(axis=1), len(own), _ELBOW_STEPS).completed_cost
        for own in reversed(centres)
    )
    later: list[float] = []
    for more, fewer in pairwise(costs):
        if (gain := (fewer - more) / len(rows)) > _MIN_GAIN:
            is_sharp = len(later) > 1 and gain > _SHARP * max(later)
            return len(centres) - 1 - len(later) if is_sharp else None
        later.append(gain)
    return None


def refine(
    metric: Gower, rows: Rows, points: Floats, centres: Floats, random: RandomState
) -> Mixture | None:
    """The likeliest mixture from several starts, or None if k-means' `centres` should stand.

    The likeliest of all may split the rows by a tail or a gap in columns that hardly count. So only
    a mixture whose clusters also lie apart among `points`, the embedded rows, is taken.
    """
    k = len(centres)
    sample, own = _Sample(CellEncoder(metric), rows, k), cdist(points, centres).argmin(axis=1)
    # On axes of one length, groups that differ in proportions are not hidden by a spread in size.
    leading = sample.scores[:, : k + 2]
    starts = [own] + [
        k_means(view, k, 1, draw_seed(random))[1]
        for view in (points, sample.scores, leading / (leading.std(axis=0) + 0.1))
        if view.size and count_distinct(view) >= k
        for _ in range(_N_STARTS)
    ]
    # k-means would rather halve a large cluster than spend a centre on a small one far away.
    if count_distinct(points) >= _PIECES * k:
        middles, pieces = k_means(points, _PIECES * k, 1, draw_seed(random))
        starts.append(cut_tree(linkage(middles, "average"), k)[pieces, 0])
    # The same clusters, however they are numbered, are tried once.
    distinct = {(each == np.c_[:k]).argmax(axis=1)[each].tobytes(): each for each in starts}
    least = _FAITHFUL * _variance_between(points, own)
    fits = (sample.fit(labels, k, _MAX_STEPS) for labels in distinct.values())
    for fit in sorted(fits, key=lambda fit: fit.cost):
        if len(np.unique(fit.labels)) == k and _variance_between(points, fit.labels) >= least:
            # Clusters that overlap much drift to any sizes, where k-means cuts even slices.
            sureness = np.exp((fit.cost - fit.completed_cost) / (2 * len(rows)))
            return fit.mixture if sureness >= _SURE else None
    return None


def refit(mixture: Mixture, rows: Rows) -> Mixture:
    """A few more steps, on more rows."""
    k, labels = len(mixture.means), mixture.distances(rows).argmin(axis=1)
    return _Sample(mixture.encoder, rows, k).fit(labels, k, _LAST_STEPS).mixture


def cluster_means(points: Floats, labels: Ints) -> Floats:
    return np.array([points[labels == c].mean(axis=0) for c in np.unique(labels)])


def _variance_between(points: Floats, labels: Ints) -> float:
    _, labels = np.unique(labels, return_inverse=True)
    return float(cluster_means(points, labels)[labels].var(axis=0).sum())


class _Fit(NamedTuple):
    mixture: Mixture
    labels: Ints
    cost: float  # of all the rows
    completed_cost: float  # of the rows and their labels


class _Sample:
    """Rows to which mixtures of up to k clusters are fitted.

    Each quantity is scaled to a variance of its importance, and the log probabilities of a
    category are multiplied by the root of its importance.
    """

    def __init__(self, encoder: CellEncoder, rows: Rows, k: int) -> None:
        self._encoder = encoder
        self._cells = numbers, is_present, _, levels = encoder.encode(rows)
        n_present, columns = is_present.sum(axis=0).clip(1), encoder.number_columns
        self._means = numbers.sum(axis=0) / n_present
        centred = (numbers - self._means) * is_present
        variances = (centred**2).sum(axis=0) / n_present
        of_column = np.bincount(columns, variances)[columns]  # a circle has two numbers
        factors = np.sqrt(encoder.importances[columns] / np.where(of_column > 1e-12, of_column, 1))
        principal = np.linalg.eigh(factors[:, None] * (centred.T @ centred) * factors)[1][:, ::-1]
        self._axes = factors[:, None] * principal[:, : k + _SPARE_AXES]
        self.scores, self._projected = centred @ self._axes, numbers @ self._axes
        # A value that many rows share would make a cluster of no spread, and so of any likelihood.
        # Ties hide this share of the variance of ranks, which each cluster gets back.
        tied = [
            np.sum((np.unique(column[has > 0], return_counts=True)[1] / n) ** 3)
            for column, has, n in zip(numbers.T, is_present.T, n_present, strict=True)
        ]
        self._hidden = (self._axes.T * variances * tied) @ self._axes
        self._level_shares = (levels.sum(axis=0) + 0.5) / len(rows)
        self._by_level = levels.T

    def fit(self, labels: Ints, k: int, most_steps: int) -> _Fit:
        """Expectation-maximisation, from these clusters."""
        cells, memberships, pulls = self._cells, np.eye(k)[:, labels], np.ones(1)
        for _ in range(most_steps):
            mixture, squares = self._maximise(memberships, memberships * pulls)
            costs = mixture.costs(cells, squares)
            least = costs.min(axis=0)
            likelihoods = np.exp(np.maximum((least - costs) / 2, -50))
            totals = likelihoods.sum(axis=0)
            previous, memberships = memberships, likelihoods / totals
            if np.abs(memberships - previous).sum() < _SETTLED * len(labels):
                break
            # Under a t distribution a far row pulls less at the mean and covariance.
            pulls = (_FREEDOM + mixture.shapes.shape[2] * cells.coverage) / (_FREEDOM + squares)
            pulls *= len(labels) / np.vdot(memberships, pulls)
        cost = float(np.sum(least - 2 * np.log(totals)))
        return _Fit(mixture, costs.argmin(axis=0), cost, float(least.sum()))

    def _maximise(self, memberships: Floats, pulls: Floats) -> tuple[Mixture, Floats]:
        """The M step, and the squared Mahalanobis distances under its result."""
        numbers, is_present, coverage, _ = self._cells
        axes, n_axes, sizes = self._axes, len(self._hidden), memberships.sum(axis=1) + 1e-9
        # A cluster that never has some number gets the table's mean for it.
        means = (pulls @ numbers + 1e-9 * self._means) / (pulls @ is_present + 1e-9)
        # A missing number is taken to be at the cluster's mean.
        has = is_present[:1] if is_present.all() else is_present
        deviations = self._projected - has @ (means[..., None] * axes)
        scatters = (deviations * pulls[..., None]).mT @ deviations
        counts = (memberships @ coverage + 1e-9)[:, None, None]
        pooled = scatters.sum(axis=0) / counts.sum()
        # A cluster with few rows for its axes keeps closer to the pooled covariance.
        own = _OWN / (counts + n_axes)
        sphere = (_SPHERICAL * np.trace(pooled) / max(n_axes, 1) + _MIN_VARIANCE) * np.eye(n_axes)
        covariances = (1 - _SPHERICAL) * (own * scatters + (1 - own * counts) * pooled)
        precisions = np.linalg.inv(covariances + sphere + self._hidden)
        roots = np.linalg.cholesky(precisions)
        spread_costs = np.tensordot(precisions, self._hidden) - np.linalg.slogdet(precisions)[1]
        size_costs = 2 * np.log(sizes.sum() / sizes)
        level_costs = self._level_costs(memberships, sizes)
        standardised = deviations @ roots
        return (
            Mixture(self._encoder, means, axes @ roots, size_costs, spread_costs, level_costs),
            np.einsum("kij,kij->ki", standardised, standardised),
        )

    def _level_costs(self, memberships: Floats, sizes: Floats) -> Floats:
        columns, priors = self._encoder.level_columns, 1 + _SMOOTHING * sizes[:, None]
        counts = (self._by_level @ memberships.T).T + priors * self._level_shares
        totals = np.array([np.bincount(columns, each)[columns] for each in counts])
        costs: Floats = 2 * np.sqrt(self._encoder.importances[columns]) * np.log(totals / counts)
        return costs
