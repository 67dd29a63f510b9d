"""A fitted metric, and the rows that an estimator keeps beside it."""

from typing import Any

import numpy as np

from nearkin.metrics.base import Metric
from nearkin.metrics.geometry import COSINE, EXPECTED
from nearkin.metrics.gower import Gower
from nearkin.runtime.state import Node
from nearkin.storage import tables
from nearkin.storage.parameters import METRIC_TYPES, read_unfitted, write_unfitted
from nearkin.table.rows import Rows
from nearkin.table.schema import Schema

_GOWER_RULES = {"scale": ("range", "rank"), "missing": ("skip", "expected")}
_COSINE_JACCARD_RULES = {"numeric": ("cosine", "chord", "euclidean")}


def write_metric(metric: Metric, rows: Rows | None = None) -> dict[str, Any]:
    """Weights and rules as they were resolved, so that "balanced" and "auto" are free to change."""
    used = metric.schema_.used
    return {
        "columns": [tables.write_field(field) for field in metric.schema_.fields],
        "summaries": [
            tables.write_summary(summary, field, None if rows is None else rows.values[:, j])
            for j, (field, summary) in enumerate(zip(used, metric.summaries_, strict=True))
        ],
        "weights": np.array([metric.weights_[field.name] for field in used], np.float64),
        **_fitted_rules(metric),
    }


def read_metric(node: Node, metric: Metric) -> None:
    _fit(node, metric, tables.read_schema(node["columns"]), None)


def write_table(metric: Metric, rows: Rows) -> dict[str, Any]:
    return {
        "metric": {**write_unfitted(metric), "learned": write_metric(metric, rows)},
        "rows": tables.write_rows(rows),
    }


def read_table(node: Node) -> tuple[Metric, Rows]:
    metric, learned = read_unfitted(node["metric"], METRIC_TYPES), node["metric"]["learned"]
    schema = tables.read_schema(learned["columns"])
    rows = tables.read_rows(node["rows"], schema)
    _fit(learned, metric, schema, rows)
    return metric, rows


def _fitted_rules(metric: Metric) -> dict[str, str]:
    geometry = metric.geometry_
    if isinstance(metric, Gower):
        return {
            "scale": "rank" if metric.scales_.is_ranked.any() else "range",
            "missing": "expected" if geometry.form == EXPECTED else "skip",
        }
    if geometry.form == COSINE:
        return {"numeric": "cosine"}
    return {"numeric": "chord" if geometry.weights[-1] else "euclidean"}  # the zero vector's axis


def _fit(node: Node, metric: Metric, schema: Schema, rows: Rows | None) -> None:
    used = schema.used
    summaries = [
        tables.read_summary(summary, used[j], None if rows is None else rows.values[:, j])
        for j, summary in enumerate(node["summaries"].entries(len(used)))
    ]
    weights = node["weights"].floats(len(used), low=0).tolist()
    rules = _GOWER_RULES if isinstance(metric, Gower) else _COSINE_JACCARD_RULES
    given = metric.get_params(deep=False)
    metric.set_params(
        weights={field.name: weight for field, weight in zip(used, weights, strict=True)},
        **{name: node[name].choice(options) for name, options in rules.items()},
    )
    metric.fit_summaries(schema, summaries).set_params(**given)
