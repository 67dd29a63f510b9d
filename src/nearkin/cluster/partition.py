"""How far each cluster reaches, which tells the rows that fit none."""

from typing import Any, NamedTuple, Self

import numpy as np

from nearkin.embedding.base import defined_distances
from nearkin.metrics.base import Metric
from nearkin.metrics.geometry import SKIP, Points
from nearkin.runtime.arrays import Bools, Floats, Ints
from nearkin.runtime.state import Node
from nearkin.table.rows import Rows

_FENCE, _COVERED = 2.0, 0.99
_BLOCK_CELLS = 2**19


class Reach(NamedTuple):
    """Each cluster's medoid, and the distance from it within which a row fits that cluster.

    It is the metric's distance: an embedding draws a strange row towards its centre.
    """

    medoids: Rows
    radii: Floats

    @classmethod
    def learn(cls, metric: Metric, rows: Rows, labels: Ints, medoids: Ints) -> Self:
        """A radius is a Tukey fence on the members' distances, wide enough for 99% of them."""
        own, radii = (
            rows.detached(medoids, metric.space_.schema.set_columns),
            np.empty(len(medoids)),
        )
        centres = metric.space_.project(own)
        for c in range(len(medoids)):
            members = metric.space_.project(rows.take(np.flatnonzero(labels == c)))
            found = _known_distances(metric, members, centres.take(slice(c, c + 1)))
            lower, upper = np.quantile(found, [0.25, 0.75])
            most = np.quantile(found, _COVERED, method="lower")
            radii[c] = max(most, upper + _FENCE * (upper - lower))
        return cls(own, radii)

    def excludes(self, metric: Metric, rows: Rows) -> Bools:
        centres, out = metric.space_.project(self.medoids), np.empty(len(rows), bool)
        points, step = metric.space_.project(rows), _BLOCK_CELLS // len(self.radii) + 1
        for block in (slice(start, start + step) for start in range(0, len(rows), step)):
            found = _known_distances(metric, points.take(block), centres)
            out[block] = (found > self.radii).all(axis=1)
        return out

    def save(self) -> dict[str, Any]:
        return {"medoids": self.medoids.save(), "radii": self.radii}

    @classmethod
    def load(cls, node: Node, metric: Metric, n_clusters: int) -> Self:
        medoids = metric.space_.schema.load_rows(node["medoids"])
        node["medoids"].require(len(medoids) == n_clusters, "have a row for each cluster")
        return cls(medoids, node["radii"].floats(n_clusters, low=0))


def _known_distances(metric: Metric, points: Points, medoids: Points) -> Floats:
    """The distances if a point's missing values cost nothing."""
    free = medoids._replace(missing_costs=np.zeros_like(medoids.missing_costs))
    found, geometry = defined_distances(metric, points, free), metric.space_.geometry
    if geometry.form == SKIP:  # the other columns must not stand in for a missing one
        found *= (~np.isnan(points.coords) * geometry.weights).sum(axis=1)[:, None] / geometry.total
    return found
