"""Where clusters lie: a Gaussian mixture that tells them apart, and how far each one reaches."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import softmax

from nearkin.embedding.base import defined_distances, detached
from nearkin.embedding.kernels import fill_mahalanobis
from nearkin.metrics.base import Metric
from nearkin.runtime.arrays import Bools, Floats, Ints
from nearkin.runtime.state import Node
from nearkin.table.rows import Rows

_MOST_STEPS = 50
# Friedman's regularised discriminant analysis: how much of a cluster's covariance is its own
# rather than the pooled one, and how far the result is drawn towards a sphere. The sphere keeps
# axes of little spread small, so that the metric's weights still hold.
_OWN, _SPHERICAL = 0.4, 0.3
_FENCE, _COVERED = 2.0, 0.99
_BLOCK_CELLS = 2**19


class Mixture(NamedTuple):
    """A point's squared distance to cluster c is `offsets[c]` plus its squared distance to
    `centers[c]`, the leading axes of which are first multiplied by `shapes[c]`.

    Without such axes and offsets, the nearest cluster is that of k-means.
    """

    centers: Floats
    shapes: Floats
    offsets: Floats

    @classmethod
    def spherical(cls, centers: Floats) -> Self:
        return cls(centers, np.empty((len(centers), 0, 0)), np.zeros(len(centers)))

    def take(self, clusters: Ints) -> Self:
        return type(self)(*(part[clusters] for part in self))

    def distances(self, points: Floats) -> Floats:
        out = np.empty((len(points), len(self.centers)))
        fill_mahalanobis(points, *self, out)
        return out

    def save(self) -> dict[str, Any]:
        return self._asdict()

    @classmethod
    def load(cls, node: Node, width: int) -> Self:
        centers = node["centers"].floats(None, width)
        shapes = node["shapes"].floats(len(centers), None, None)
        node["shapes"].require(shapes.shape[1] == shapes.shape[2] <= width, "be square, and fit")
        return cls(centers, shapes, node["offsets"].floats(len(centers), low=0))


def refine(points: Floats, centers: Floats, labels: Ints, n_axes: int) -> Mixture:
    """Expectation-maximisation from k-means' result, with covariances on the leading axes.

    k-means' result stands if its clusters have no spread, or if one of them would be lost.
    """
    start, k = Mixture.spherical(centers), len(centers)
    spread = np.mean((points - centers[labels])[:, :n_axes] ** 2) if n_axes else 0.0
    if spread <= 1e-12 * points.var():
        return start
    memberships = np.eye(k)[labels]
    for _ in range(_MOST_STEPS):
        mixture, variance = _maximise(points, memberships, n_axes, 1e-3 * float(spread))
        squares = mixture.distances(points) ** 2
        if len(np.unique(squares.argmin(axis=1))) < k:
            return start
        previous, memberships = memberships, softmax(squares / (-2 * variance), axis=1)
        if np.abs(memberships - previous).max() < 3e-3:
            break
    return mixture


def _maximise(
    points: Floats, memberships: Floats, n_axes: int, least_variance: float
) -> tuple[Mixture, float]:
    """The M step. A squared distance is `-2 * variance` times a log density, plus a constant."""
    sizes = memberships.sum(axis=0)
    centers = memberships.T @ points / sizes[:, None]
    deviations = (points[:, :n_axes] - center[:n_axes] for center in centers)
    scatters = np.array([(d.T * own) @ d for d, own in zip(deviations, memberships.T, strict=True)])
    pooled = scatters.sum(axis=0) / len(points)
    variance = max(float(np.trace(pooled)) / n_axes, least_variance)
    # A cluster with few rows for its axes keeps closer to the pooled covariance.
    own = (_OWN / (sizes + n_axes))[:, None, None]
    covariances = own * scatters + (1 - own * sizes[:, None, None]) * pooled
    covariances = (1 - _SPHERICAL) * covariances / variance + _SPHERICAL * np.eye(n_axes)
    offsets = variance * (np.linalg.slogdet(covariances)[1] - 2 * np.log(sizes))
    shapes = np.ascontiguousarray(np.linalg.cholesky(np.linalg.inv(covariances)))
    return Mixture(centers, shapes, offsets - offsets.min()), variance


class Reach(NamedTuple):
    """Each cluster's medoid, and the distance from it within which a row fits that cluster.

    It is the metric's distance: an embedding draws a strange row towards its centre.
    """

    medoids: Rows
    radii: Floats

    @classmethod
    def learn(cls, metric: Metric, rows: Rows, labels: Ints, medoids: Ints) -> Self:
        """A radius is a Tukey fence on the members' distances, wide enough for 99% of them."""
        own, radii = detached(rows, medoids, metric._schema), np.empty(len(medoids))
        centres = metric._project(own)
        for c in range(len(medoids)):
            members = metric._project(rows.take(np.flatnonzero(labels == c)))
            found = defined_distances(metric, members, centres.take(slice(c, c + 1)))
            lower, upper = np.quantile(found, [0.25, 0.75])
            most = np.quantile(found, _COVERED, method="lower")
            radii[c] = max(most, upper + _FENCE * (upper - lower))
        return cls(own, radii)

    def excludes(self, metric: Metric, rows: Rows) -> Bools:
        centres, out = metric._project(self.medoids), np.empty(len(rows), bool)
        points, step = metric._project(rows), _BLOCK_CELLS // len(self.radii) + 1
        for block in (slice(start, start + step) for start in range(0, len(rows), step)):
            found = defined_distances(metric, points.take(block), centres)
            out[block] = (found > self.radii).all(axis=1)
        return out

    def save(self) -> dict[str, Any]:
        return {"medoids": self.medoids.save(), "radii": self.radii}

    @classmethod
    def load(cls, node: Node, metric: Metric, n_clusters: int) -> Self:
        medoids = metric._schema.load_rows(node["medoids"])
        node["medoids"].require(len(medoids) == n_clusters, "have a row for each cluster")
        return cls(medoids, node["radii"].floats(n_clusters, low=0))
