"""Everything that a report shows, computed by the library's estimators."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import pdist, squareform
from sklearn.base import clone

from nearkin.cluster.kmeans import EmbeddedKMeans
from nearkin.cluster.silhouettes import silhouette
from nearkin.embedding.maps import RowMap, map_rows
from nearkin.metrics.base import Metric
from nearkin.metrics.gower import Gower
from nearkin.modelling.evaluation import Evaluation, evaluate
from nearkin.reporting.cells import LONGEST_NAME, short
from nearkin.reporting.sample import PageRows, choose_sample
from nearkin.reporting.subject import ReportData
from nearkin.runtime.progress import stage
from nearkin.search.similar import RowSearch
from nearkin.supervised.features import NeighborFeatures

WEAK_SILHOUETTE = 0.2
_JUDGED_ROWS = 1000


class LearnedWeight(NamedTuple):
    """`weight` averages 1 over the columns. `share` is of the distance between two random rows."""

    name: str
    weight: float
    share: float


@dataclass(frozen=True)
class TargetResults:
    """Without an `evaluation`, `obstacle` says why there is none."""

    n_classes: int
    metric: Metric
    evaluation: Evaluation | None = None
    obstacle: str = ""

    @property
    def weights(self) -> list[LearnedWeight]:
        """By share. A constant column has none, whatever weight it was left with."""
        if not isinstance(self.metric, Gower):
            return []
        shares = {name: share for name, share in self.metric.shares().items() if share}
        total = sum(self.metric.weights_[name] for name in shares)
        return [
            LearnedWeight(
                short(name, LONGEST_NAME), self.metric.weights_[name] * len(shares) / total, share
            )
            for name, share in shares.items()
        ]


@dataclass(frozen=True)
class ReportResults:
    """The results from which a page is made.

    A view is a map and the nearest rows under one set of weights: the "own" ones of the report's
    metric, those of the "clusters", or the "learned" ones. The page opens on `opening`.
    """

    subject: ReportData
    clusters: EmbeddedKMeans
    target: TargetResults | None
    sample: PageRows
    maps: dict[str, RowMap]
    opening: str


def study_target(subject: ReportData, features: NeighborFeatures) -> TargetResults:
    """Raise for a target that is wrong in itself, but not for one that has too few rows."""
    table, y = subject.table, subject.target
    n_classes = len(getattr(features.fit(table, y), "classes_", ()))
    shared = ("metric", "target_type", "group_column", "time_column", "random_state", "n_jobs")
    try:
        evaluation = evaluate(table, y, **{name: getattr(features, name) for name in shared})
    except ValueError as error:
        return TargetResults(n_classes, features.metric_, obstacle=short(error, 400))
    return TargetResults(n_classes, features.metric_, evaluation)


def find_clusters(subject: ReportData, given: EmbeddedKMeans) -> EmbeddedKMeans:
    """Fit a copy on the subject's columns, or check that fitted clusters are this table's."""
    if not hasattr(given, "labels_"):
        clusters: EmbeddedKMeans = clone(given).set_params(metric=subject.adapted(given.metric))
        return clusters.fit(subject.table)
    if seen := [name for name in subject.outside if given.metric_.weights_.get(name)]:
        raise ValueError(
            f"These clusters compare {seen[0]!r}, which must stay out. Fit without it."
        )
    if not np.array_equal(given.predict(subject.table), given.labels_):
        raise ValueError("These clusters were fitted on other rows. Fit them on this table.")
    return given


def study(
    subject: ReportData,
    clusters: EmbeddedKMeans,
    target: TargetResults | None,
    *,
    layout: str,
    n_neighbors: int,
    max_rows: int,
    seed: int,
    n_jobs: int | None,
) -> ReportResults:
    """Choose the page's rows, and find their neighbours and their maps."""
    metrics = {"own": subject.metric}
    if clusters.has_clusters_:
        metrics["clusters"] = clusters.metric_
    if target and target.weights:
        metrics["learned"] = target.metric
    table = subject.table
    views = {name: RowSearch(each, table, n_jobs) for name, each in metrics.items()}

    # Typical rows lead, so that every cluster is on the map, however short the sample.
    shuffled = np.random.default_rng(seed).permutation(table.n_rows)
    wanted = np.append(clusters.typical_rows_, shuffled[~np.isin(shuffled, clusters.typical_rows_)])
    advance = stage("Finding neighbours", 1)
    k = min(n_neighbors, table.n_rows - 1)
    sample = choose_sample(subject, list(views.values()), wanted[:max_rows], k)
    advance(1)

    maps, advance = {}, stage("Drawing the maps", len(views))
    for name, view in views.items():
        rows = view.rows.take(sample.positions)
        maps[name] = map_rows(view.metric, rows, sample.n_mapped, layout, seed)
        advance(1)
    opening = "own"
    if clusters.has_clusters_ and clusters.silhouette_ >= WEAK_SILHOUETTE:
        # Clear clusters should be seen at once, so their map opens if the other scatters them.
        labels = clusters.labels_[sample.positions[: min(sample.n_mapped, _JUDGED_ROWS)]]
        on_own, on_theirs = (
            silhouette(squareform(pdist(maps[name].coordinates[: len(labels)])), labels)
            for name in ("own", "clusters")
        )
        opening = "clusters" if on_own < on_theirs / 2 else "own"
    return ReportResults(subject, clusters, target, sample, maps, opening)
