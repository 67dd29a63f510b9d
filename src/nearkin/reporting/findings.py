"""Everything that a report shows, computed."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from nearkin.embedding.clusters import EmbeddedKMeans
from nearkin.metrics.base import Metric, own_metric
from nearkin.metrics.gower import Gower
from nearkin.reporting.cells import LONGEST_NAME, short
from nearkin.reporting.layout import MapLayout, check_layout, make_layout
from nearkin.reporting.limits import MOST_CLUSTERS, MOST_NEIGHBORS
from nearkin.reporting.sample import Sample, choose_sample
from nearkin.reporting.subject import Origin, Subject, is_name, read_subject
from nearkin.runtime.checks import check_count
from nearkin.runtime.progress import stage
from nearkin.runtime.threads import check_jobs
from nearkin.supervised.evaluation import Evaluation, evaluate
from nearkin.supervised.features import NeighborFeatures
from nearkin.table.frames import Table


class LearnedWeight(NamedTuple):
    """`weight` averages 1 over the columns. `share` is of the distance between two random rows."""

    name: str
    weight: float
    share: float


@dataclass(frozen=True)
class TargetFindings:
    """Without an `evaluation`, `obstacle` says why there is none."""

    n_classes: int
    weights: list[LearnedWeight]
    evaluation: Evaluation | None = None
    obstacle: str = ""


def study_target(table: Table, y: Any, features: NeighborFeatures, seed: int) -> TargetFindings:
    """Raise for a target that is wrong in itself, but not for one that has too few rows."""
    n_classes = len(getattr(features.fit(table, y), "classes_", ()))
    weights = _learned_weights(features.metric_)
    try:
        evaluation = evaluate(
            table,
            y,
            metric=features.metric,
            target_type=features.target_type,
            group_column=features.group_column,
            time_column=features.time_column,
            random_state=seed,
            n_jobs=features.n_jobs,
        )
    except ValueError as error:
        return TargetFindings(n_classes, weights, obstacle=short(error, 400))
    return TargetFindings(n_classes, weights, evaluation)


def _learned_weights(metric: Metric) -> list[LearnedWeight]:
    """By share, since a column that hardly varies can have a high weight and no effect."""
    if not metric._is_additive:
        return []
    weights = {name: weight for name, weight in metric.weights_.items() if weight}
    usual = sum(weights.values()) / len(weights)
    return [
        LearnedWeight(short(name, LONGEST_NAME), weights[name] / usual, share)
        for name, share in metric.shares().items()
        if name in weights
    ]


@dataclass(frozen=True)
class Request:
    """The parameters of `report`."""

    metric: Metric
    clusters: EmbeddedKMeans
    target: Any
    label: Any
    layout: str
    n_neighbors: int
    max_rows: int
    evaluate: bool
    target_type: str
    group_column: Any
    time_column: Any
    seed: int
    n_jobs: int | None

    def __post_init__(self) -> None:
        check_layout(self.layout)
        check_count("max_rows", self.max_rows, 2)
        check_jobs(self.n_jobs)
        if check_count("n_neighbors", self.n_neighbors) > MOST_NEIGHBORS:
            raise ValueError(f"A report shows at most {MOST_NEIGHBORS} neighbours. Ask for fewer.")
        n_clusters = self.clusters.n_clusters
        if n_clusters != "auto" and check_count("n_clusters", n_clusters) > MOST_CLUSTERS:
            raise ValueError(f"A report shows at most {MOST_CLUSTERS} clusters. Ask for fewer.")


@dataclass(frozen=True)
class Findings:
    """The results from which a page is made."""

    request: Request
    subject: Subject
    clusters: EmbeddedKMeans
    sample: Sample
    layout: MapLayout
    target: TargetFindings | None


def study(table: Table, request: Request, origin: Origin) -> Findings:
    """Do all of a report's computing."""
    roles = {
        "label": request.label,
        "target": request.target,
        "group": request.group_column,
        "time": request.time_column,
    }
    subject = read_subject(table, request.metric, roles, origin)
    # The target comes first, as the likeliest to be refused.
    target = _target(subject, request) if request.target is not None and request.evaluate else None
    clusters = _clusters(subject, request)

    # Typical rows lead, so that every cluster is on the map, however short the sample.
    shuffled = np.random.default_rng(request.seed).permutation(table.n_rows)
    wanted = np.append(clusters.typical_rows_, shuffled[~np.isin(shuffled, clusters.typical_rows_)])
    k = min(request.n_neighbors, table.n_rows - 1)
    advance = stage("Finding neighbours", 1)
    sample = choose_sample(subject, wanted[: request.max_rows], k, request.n_jobs)
    advance(1)
    layout = make_layout(subject, sample, request.layout, request.seed, request.n_jobs)
    return Findings(request, subject, clusters, sample, layout, target)


def _clusters(subject: Subject, request: Request) -> EmbeddedKMeans:
    clusters: EmbeddedKMeans = clone(request.clusters)
    metric = clusters.metric or Gower()
    metric.kinds = {**(metric.kinds or {}), **dict.fromkeys(subject.outside, "ignore")}
    clusters.metric = metric
    return clusters.fit(subject.table)


def _target(subject: Subject, request: Request) -> TargetFindings:
    table, y = subject.table, request.target
    if is_name(y):
        y = table.without([name for name in table.names if name != y])
    features = NeighborFeatures(
        metric=own_metric(request.metric, supervised=True, ignore=subject.outside),
        target_type=request.target_type,
        group_column=request.group_column,
        time_column=request.time_column,
        random_state=request.seed,
        n_jobs=request.n_jobs,
    )
    return study_target(table, y, features, request.seed)
