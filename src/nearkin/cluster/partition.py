"""Fitted clusters as a rule for any row: which cluster is nearest, and whether the row fits any."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.spatial.distance import cdist

from nearkin.cluster.mixture import Mixture
from nearkin.embedding.embedder import Embedder, allocate_output, defined_distances
from nearkin.metrics.geometry import SKIP, Points
from nearkin.metrics.space import MetricSpace
from nearkin.runtime.arrays import Bools, Floats, Ints, blocks
from nearkin.runtime.progress import stage
from nearkin.runtime.state import Node
from nearkin.runtime.threads import run_blocks
from nearkin.table.rows import Rows

_FENCE = 2.0  # interquartile ranges beyond the upper quartile
_MIN_COVERAGE = 0.99  # the share of a cluster's members within its radius
_BLOCK_CELLS = 2**18  # cells or distances that a thread holds at once


class Partition(NamedTuple):
    """Assigns rows by the mixture if there is one, and else to the nearest embedded centre."""

    embedder: Embedder
    centres: Floats
    mixture: Mixture | None

    def take(self, clusters: Ints) -> Self:
        mixture = None if self.mixture is None else self.mixture.take(clusters)
        return self._replace(centres=self.centres[clusters], mixture=mixture)

    def distances(self, rows: Rows, n_jobs: int | None) -> Floats:
        """From each row to each cluster."""
        out = allocate_output(len(rows), len(self.centres))
        self._measure_in_blocks(rows, out.__setitem__, n_jobs)
        return out

    def labels(self, rows: Rows, n_jobs: int | None) -> Ints:
        """Each row's nearest cluster."""
        labels = np.empty(len(rows), np.int64)

        def keep_nearest(block: slice, distances: Floats) -> None:
            labels[block] = distances.argmin(axis=1)

        self._measure_in_blocks(rows, keep_nearest, n_jobs)
        return labels

    def _measure_in_blocks(
        self, rows: Rows, use: Callable[[slice, Floats], None], n_jobs: int | None
    ) -> None:
        """Call `use(block, distances to the clusters)` for blocks of rows, from several threads."""
        mixture = self.mixture
        if mixture is None:

            def measure_to_centres(block: slice, coordinates: Floats) -> None:
                use(block, cdist(coordinates, self.centres))

            self.embedder.embed_in_blocks(rows, measure_to_centres, n_jobs)
            return

        advance = stage("Assigning rows", len(rows))

        def measure_by_mixture(start: int, stop: int) -> None:
            block = slice(start, stop)
            use(block, mixture.distances(rows.take(block)))
            advance(stop - start)

        largest = max(256, _BLOCK_CELLS // rows.values.shape[1])
        run_blocks(measure_by_mixture, len(rows), n_jobs, smallest=256, largest=largest)


class Reach(NamedTuple):
    """Each cluster's medoid, and the distance from it within which a row fits that cluster.

    It is the metric's distance: an embedding draws a strange row towards its centre.
    """

    space: MetricSpace
    medoids: Rows
    radii: Floats

    @classmethod
    def learn(cls, space: MetricSpace, rows: Rows, labels: Ints, medoid_positions: Ints) -> Self:
        """A radius is a Tukey fence on the members' distances, wide enough for 99% of them."""
        medoids = rows.detached(medoid_positions, space.schema.set_columns)
        medoid_points = space.project(medoids)
        radii = np.empty(len(medoids))
        for cluster in range(len(medoids)):
            members = space.project(rows.take(np.flatnonzero(labels == cluster)))
            medoid = medoid_points.take(slice(cluster, cluster + 1))
            distances = _distances_where_present(space, members, medoid)
            lower, upper = np.quantile(distances, [0.25, 0.75])
            covering = np.quantile(distances, _MIN_COVERAGE, method="lower")
            radii[cluster] = max(covering, upper + _FENCE * (upper - lower))
        return cls(space, medoids, radii)

    def excludes(self, rows: Rows) -> Bools:
        """Whether each row lies beyond the radius of every cluster."""
        medoids = self.space.project(self.medoids)
        points = self.space.project(rows)
        is_beyond = np.empty(len(rows), bool)
        for block in blocks(len(rows), _BLOCK_CELLS // len(self.radii) + 1):
            distances = _distances_where_present(self.space, points.take(block), medoids)
            is_beyond[block] = (distances > self.radii).all(axis=1)
        return is_beyond

    def save(self) -> dict[str, Any]:
        return {"medoids": self.medoids.save(), "radii": self.radii}

    @classmethod
    def load(cls, node: Node, space: MetricSpace, n_clusters: int) -> Self:
        medoids = space.schema.load_rows(node["medoids"])
        node["medoids"].require(len(medoids) == n_clusters, "have a row for each cluster")
        return cls(space, medoids, node["radii"].floats(n_clusters, low=0))


def _distances_where_present(space: MetricSpace, points: Points, medoids: Points) -> Floats:
    """The distances if a point's missing values cost nothing."""
    medoids = medoids._replace(missing_costs=np.zeros_like(medoids.missing_costs))
    distances = defined_distances(space, points, medoids)
    geometry = space.geometry
    if geometry.form == SKIP:  # the other columns must not stand in for a missing one
        present_weights = np.where(np.isnan(points.coords), 0.0, geometry.weights).sum(axis=1)
        distances *= present_weights[:, None] / geometry.total
    return distances
