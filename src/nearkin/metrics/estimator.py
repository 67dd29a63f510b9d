"""How an estimator makes a metric its own, and the base of the estimators that have one."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from nearkin.metrics.base import Metric, fit_space, metric_schema
from nearkin.metrics.gower import Gower
from nearkin.metrics.space import MetricSpace
from nearkin.runtime.state import Node
from nearkin.table.estimator import TableEstimator
from nearkin.table.fields import Kind
from nearkin.table.frames import Table
from nearkin.table.pairing import by_column
from nearkin.table.parameters import read_unfitted, write_unfitted
from nearkin.table.rows import Rows
from nearkin.table.schema import Schema
from nearkin.table.summary import summarise


class MetricEstimator(TableEstimator):
    """An estimator that takes a `metric`, and keeps a fitted copy of it as `metric_`."""

    metric: Metric | None
    metric_: Metric

    def set_metric(self, metric: Metric) -> None:
        """Take a fitted metric as `metric_`, and its columns as this estimator's input."""
        self.metric_ = metric
        metric.space_.schema.describe_input(self)

    def encode_rows(self, X: Any) -> Rows:
        """A table's cells as numbers, read as they were in `fit`."""
        check_is_fitted(self)
        return self.metric_.space_.encode(X, type(self).__name__)

    def input_schema(self) -> Schema:
        return Schema(tuple(self.metric_.space_.schema.used))


def own_metric(
    metric: Metric | None, *, supervised: bool = False, ignore: Iterable[Hashable] = ()
) -> Metric:
    """An unfitted copy for an estimator's own use, with "auto" resolved and columns left out."""
    if metric is None:
        metric = Gower()
    if not isinstance(metric, Metric):
        raise TypeError(f"metric must be Gower(...), CosineJaccard(...) or None; got {metric!r}.")
    own: Metric = clone(metric)._resolve_auto(supervised=supervised)
    if ignored := dict.fromkeys(ignore, "ignore"):
        own.kinds = {**(own.kinds or {}), **ignored}
    return own


def fit_own_metric(
    metric: Metric | None,
    table: Table,
    *,
    supervised: bool = False,
    ignore: Iterable[Hashable] = (),
    time_column: Hashable | None = None,
    places: bool = True,
) -> tuple[Metric, Rows]:
    """An estimator's `metric_`, and its training table, encoded.

    Without `places`, a latitude and a longitude are two numbers.
    """
    own = own_metric(metric, supervised=supervised, ignore=ignore)
    roles = {} if time_column is None else {"time": time_column}
    schema = metric_schema(own, table, roles, has_target=supervised)
    if not places:
        schema = schema.with_places(())
    rows = schema.encode(table, type(own).__name__)
    space = fit_space(own, schema, summarise(schema, rows))
    return with_space(own, space), rows


def with_emphasis(
    metric: Metric, factors: Mapping[Hashable, float], table: Table, *, supervised: bool = False
) -> Metric:
    """An unfitted copy whose weights are multiplied by some columns' factors."""
    emphasised: Metric = clone(metric).set_params(weights=factors or metric.weights)
    if factors and metric.weights:
        # Only a fit can give balanced weights, and they depend on the scale that a target brings.
        own, _ = fit_own_metric(metric, table, supervised=supervised)
        given = own.space_.by_compared(own.space_.with_weights(factors).weights)
        emphasised.weights = {name: own.weights_[name] * given[name] for name in given}
    return emphasised


def with_space(metric: Metric, space: MetricSpace) -> Metric:
    """A copy of the metric that is fitted to this space.

    The space's columns and weights are written into its parameters, so that `clone` keeps them.
    """
    fitted: Metric = type(metric)(**metric.get_params(deep=False))._set_space(space)
    kinds: dict[Hashable, Kind | None] = dict(by_column(metric.kinds) or {})
    kinds.update((field.name, field.declaration) for field in space.schema.used)
    fitted.kinds = kinds
    fitted.weights = dict(fitted.weights_)
    fitted.remainder = "ignore"
    return fitted


def save_metric_and_rows(metric: Metric, rows: Rows) -> dict[str, Any]:
    """The saved state of an estimator's metric, and of the rows that it keeps beside it."""
    return {
        "metric": {**write_unfitted(metric), "learned": metric.save_state(rows)},
        "rows": rows.save(),
    }


def load_metric_and_rows(node: Node) -> tuple[Metric, Rows]:
    metric = read_unfitted(node["metric"], Metric)  # type: ignore[type-abstract]
    learned = node["metric"]["learned"]
    schema = Schema.load(learned["columns"])
    rows = schema.load_rows(node["rows"])
    metric._load_space(learned, schema, rows)
    return metric, rows
