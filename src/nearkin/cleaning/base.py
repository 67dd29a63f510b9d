"""The training rows that a cleaner keeps, and their distances over a few of the columns."""

from typing import Any, cast

import numpy as np
from numpy.random import RandomState
from sklearn.base import clone

from nearkin.metrics.base import Metric
from nearkin.metrics.estimator import (
    MetricEstimator,
    fit_own_metric,
    load_metric_and_rows,
    save_metric_and_rows,
)
from nearkin.metrics.geometry import FLAG, LABEL, Geometry, Points, make_geometry
from nearkin.metrics.gower import Gower
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.messages import InputError, Setting
from nearkin.runtime.state import Node
from nearkin.runtime.threads import check_jobs
from nearkin.table.estimator import ColumnMaker
from nearkin.table.frames import Table
from nearkin.table.rows import Rows


class Cleaner(MetricEstimator, ColumnMaker):
    """An estimator that judges each column by the training rows that are nearest in the others."""

    metric: Metric | None
    n_jobs: int | None
    metric_: Gower
    _rows: Rows

    def _keep_rows(self, table: Table, most: int, random: RandomState) -> Ints:
        """Fit the metric, keep a sample of the rows, and return their positions.

        They are in random order, so that ties go to random rows and the first few are a sample too.
        """
        check_jobs(self.n_jobs)
        metric = Gower() if self.metric is None else self.metric
        if isinstance(metric, Metric) and not isinstance(metric, Gower):
            raise InputError(
                f"{type(self).__name__} works column by column, which only Gower's distance "
                "allows. Leave out ",
                Setting("metric"),
                ".",
            )
        if getattr(metric, "scale", None) == "auto":
            metric = clone(metric).set_params(scale="rank")
        fitted, rows = fit_own_metric(metric, table)
        self.metric_ = cast(Gower, fitted)
        self.metric_.space_.schema.describe_input(self)
        positions: Ints = random.permutation(len(rows))[:most]
        self._rows = rows.detached(positions, self.metric_.space_.schema.set_columns)
        return positions

    def save_state(self) -> dict[str, Any]:
        return save_metric_and_rows(self.metric_, self._rows)

    def load_state(self, node: Node) -> None:
        metric, self._rows = load_metric_and_rows(node)
        node["metric"].require(metric.space_.is_additive, "be Gower's")
        self.metric_ = cast(Gower, metric)
        self.metric_.space_.schema.describe_input(self)


def subspace(geometry: Geometry, columns: Ints, weights: Floats) -> Geometry:
    """The distance over some columns. Here two false flags are as alike as two true ones."""
    comparisons = np.where(geometry.comparisons == FLAG, LABEL, geometry.comparisons)[columns]
    lows, spans = geometry.lows[columns], geometry.spans[columns]
    return make_geometry(geometry.form, comparisons, lows, spans, weights)


def within(points: Points, rows: Ints, columns: Ints) -> Points:
    """Some rows' points in a subspace."""
    cells, costs = np.ix_(rows, columns), points.missing_costs
    costs = costs[cells] if len(costs) else np.empty((0, len(columns)))
    return points._replace(coords=points.coords[cells], missing_costs=costs)
