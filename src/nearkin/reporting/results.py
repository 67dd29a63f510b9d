"""Everything that a report shows, computed by the library's estimators."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import pdist, squareform
from sklearn.base import clone

from nearkin.cluster.kmeans import EmbeddedKMeans
from nearkin.cluster.outcomes import summarise_target
from nearkin.cluster.silhouettes import silhouette
from nearkin.embedding.maps import RowMap, map_rows
from nearkin.metrics.base import Metric
from nearkin.modelling.evaluation import evaluate
from nearkin.modelling.verdict import Evaluation
from nearkin.reporting.data import ReportData
from nearkin.reporting.sample import PageRows, choose_sample
from nearkin.reporting.texts import one_line
from nearkin.runtime.arrays import Ints
from nearkin.runtime.messages import InputError
from nearkin.runtime.progress import stage
from nearkin.search.similar import RowSearch
from nearkin.supervised.contributions import importance
from nearkin.supervised.estimate import Estimate
from nearkin.supervised.features import NeighborFeatures
from nearkin.supervised.settings import Runner

WEAK_SILHOUETTE = 0.2  # Below this, the page says that the clusters overlap.
_SILHOUETTE_ROWS = 1000  # A silhouette needs the distance of every pair.


class LearnedWeight(NamedTuple):
    """`weight` averages 1 over the columns. `share` is of the distance between two random rows."""

    name: Hashable
    weight: float
    share: float


@dataclass(frozen=True)
class TargetResults:
    """What was learned from the target. Without an `evaluation`, `error` says why there is none.

    `importances` has each column's mean absolute contribution to the estimate, largest first.
    """

    n_classes: int
    metric: Metric
    importances: dict[Hashable, float]
    evaluation: Evaluation | None = None
    error: str = ""

    @property
    def weights(self) -> list[LearnedWeight]:
        """By share. A constant column has none, whatever weight it was left with."""
        space = self.metric.space_
        if not space.is_additive:
            return []
        weights = self.metric.weights_
        shares = {name: share for name, share in space.shares().items() if share}
        total = sum(weights[name] for name in shares)
        learned = []
        for name, share in shares.items():
            weight = weights[name] * len(shares) / total
            learned.append(LearnedWeight(name, weight, share))
        return learned


@dataclass(frozen=True)
class ReportResults:
    """The results from which a page is made.

    The reader can switch between views. Each is a map and the nearest rows under one set of
    weights: the "own" ones of the report's metric, those of the "clusters", or the "learned" ones.
    `metrics` and `maps` have them by those names, and the page opens on `opening_view`. `outcomes`
    has the target within each cluster, in words.
    """

    data: ReportData
    clusters: EmbeddedKMeans
    target: TargetResults | None
    target_type: str
    outcomes: list[str]
    sample: PageRows
    metrics: dict[str, Metric]
    maps: dict[str, RowMap]
    opening_view: str


def evaluate_target(data: ReportData, **parameters: Any) -> TargetResults:
    """Learn weights and importances from the target, and measure whether the features help.

    `parameters` go to both `NeighborFeatures` and `evaluate`. A target that is wrong in itself
    raises an error, but one that has too few rows to be evaluated does not.
    """
    metric = data.metric_for_target()
    features = NeighborFeatures(metric=metric, **parameters).fit(data.table, data.target)
    n_classes = len(getattr(features, "classes_", ()))
    importances = importance(Estimate(features.model_), Runner(features.n_jobs))
    try:
        evaluation = evaluate(data.table, data.target, metric=metric, **parameters)
    except ValueError as error:
        return TargetResults(n_classes, features.metric_, importances, error=one_line(error, 400))
    return TargetResults(n_classes, features.metric_, importances, evaluation)


def find_clusters(data: ReportData, given: EmbeddedKMeans) -> EmbeddedKMeans:
    """Fit a copy on the report's columns, or check that fitted clusters are this table's."""
    if not hasattr(given, "labels_"):
        clusters: EmbeddedKMeans = clone(given).set_params(metric=data.adapt_metric(given.metric))
        return clusters.fit(data.table)
    space = given.metric_.space_
    weights = space.by_name(space.weights)
    for name in data.excluded:
        if weights.get(name):
            raise InputError(
                f"These clusters compare {name!r}, which must stay out. Fit without it.",
                column=name,
            )
    if not np.array_equal(given.predict(data.table), given.labels_):
        raise InputError("These clusters were fitted on other rows. Fit them on this table.")
    return given


def compute_results(
    data: ReportData,
    clusters: EmbeddedKMeans,
    target: TargetResults | None,
    *,
    target_type: str,
    layout: str,
    n_neighbors: int,
    max_rows: int,
    seed: int,
    n_jobs: int | None,
) -> ReportResults:
    """Choose the page's rows, and find their neighbours and their maps."""
    table = data.table
    metrics = {"own": data.metric}
    if clusters.has_clusters_:
        metrics["clusters"] = clusters.metric_
    if target and target.weights:
        metrics["learned"] = target.metric
    searches = {view: RowSearch(metric, table, n_jobs) for view, metric in metrics.items()}

    wanted = _sampling_order(table.n_rows, clusters.typical_rows_, seed)[:max_rows]
    k = min(n_neighbors, table.n_rows - 1)
    advance = stage("Finding neighbours", 1)
    sample = choose_sample(data, list(searches.values()), wanted, k)
    advance(1)

    maps = {}
    advance = stage("Drawing the maps", len(searches))
    for view, search in searches.items():
        rows = search.rows.take(sample.positions)
        maps[view] = map_rows(search.metric.space_, rows, sample.n_mapped, layout, seed)
        advance(1)
    opening_view = _opening_view(clusters, sample, maps)
    if target and target.n_classes:  # Learning can tell more codes from amounts than counting can.
        target_type = "classification"
    outcomes = _outcomes(data, clusters, target_type)
    return ReportResults(
        data, clusters, target, target_type, outcomes, sample, metrics, maps, opening_view
    )


def _outcomes(data: ReportData, clusters: EmbeddedKMeans, target_type: str) -> list[str]:
    column = data.column_with("target")
    if column is None:
        return []
    kind = (data.given_metric.kinds or {}).get(column.field.name)
    if kind == "ignore":
        kind = None
    try:
        summaries = summarise_target(data.target, clusters.labels_, target_type, kind)
    except (TypeError, InputError):
        if target_type != "auto":
            raise
        return []  # A target that is only shown may hold anything.
    return [one_line(summary, 400) for summary in summaries]


def _sampling_order(n_rows: int, typical_rows: Ints, seed: int) -> Ints:
    """All rows at random, but the typical ones first, so that any sample has every cluster."""
    shuffled = np.random.default_rng(seed).permutation(n_rows)
    others = shuffled[~np.isin(shuffled, typical_rows)]
    return np.append(typical_rows, others)


def _opening_view(clusters: EmbeddedKMeans, sample: PageRows, maps: dict[str, RowMap]) -> str:
    """Clear clusters should be seen at once, so their map opens if the other scatters them."""
    are_clear = clusters.has_clusters_ and clusters.silhouette_ >= WEAK_SILHOUETTE
    if not are_clear:
        return "own"
    n_rows = min(sample.n_mapped, _SILHOUETTE_ROWS)
    labels = clusters.labels_[sample.positions[:n_rows]]

    def silhouette_on(view: str) -> float:
        distances = squareform(pdist(maps[view].coordinates[:n_rows]))
        return silhouette(distances, labels)

    return "clusters" if silhouette_on("own") < silhouette_on("clusters") / 2 else "own"
