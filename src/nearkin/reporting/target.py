"""What a target adds: the weights learned from it, and whether neighbours help to predict it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from nearkin.metrics.base import Metric
from nearkin.metrics.gower import Gower
from nearkin.reporting.cells import LONGEST_NAME, short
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
    if not isinstance(metric, Gower):
        return []
    weights = {name: weight for name, weight in metric.weights_.items() if weight}
    usual = sum(weights.values()) / len(weights)
    return [
        LearnedWeight(short(name, LONGEST_NAME), weights[name] / usual, share)
        for name, share in metric.shares().items()
        if name in weights
    ]
