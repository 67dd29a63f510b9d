"""What both cleaners share: the training rows that they keep, and distances over a few columns."""

from collections.abc import Hashable
from typing import Any, cast

import numpy as np
from numpy.random import RandomState
from sklearn.base import clone

from nearkin.metrics.base import Metric
from nearkin.metrics.estimator import (
    MetricEstimator,
    fit_own_metric,
    load_metric_and_rows,
    own_metric,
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

RARE = 0.05  # a share of rows, or a chance, that is small
MAX_LEVELS = 20  # A column with no more values may hold codes, even if they are numbers.
_MAX_SLIPS = 0.01  # of the rows
SAMPLE_ROWS = 2000  # in which patterns are sought
BLOCK_CELLS = 2**21  # of a temporary array


class Cleaner(MetricEstimator, ColumnMaker):
    """An estimator that judges each column by the training rows that are nearest in the others.

    The training rows that it keeps for that are its reference rows. A latitude and a longitude
    stay two numbers, since each cell is filled or judged on its own.
    """

    n_jobs: int | None
    metric_: Gower
    _reference: Rows

    def _fit_reference(
        self, table: Table, max_rows: int, random: RandomState
    ) -> tuple[Gower, Ints]:
        """Start a fit: keep a sample of the rows, and return the metric and their positions.

        They are in random order, so that ties go to random rows and the first few are a sample too.
        """
        self.forget_fit()
        check_jobs(self.n_jobs)
        metric, rows = fit_own_metric(self._metric_by_rank(), table, places=False)
        if codes := _blurred_codes(metric, table):
            again = own_metric(self._metric_by_rank())
            again.kinds = {**(again.kinds or {}), **dict.fromkeys(codes, "categorical")}
            metric, rows = fit_own_metric(again, table, places=False)
        positions = random.permutation(len(rows))[:max_rows]
        self._reference = rows.detached(positions, metric.space_.schema.set_columns)
        return cast(Gower, metric), positions

    def _metric_by_rank(self) -> Metric | None:
        """`metric`, for which `scale="auto"` means ranks here."""
        if self.metric is None:
            return Gower(scale="rank")
        if isinstance(self.metric, Gower) and self.metric.scale == "auto":
            return cast(Gower, clone(self.metric).set_params(scale="rank"))
        if isinstance(self.metric, Metric) and not isinstance(self.metric, Gower):
            raise InputError(
                f"{type(self).__name__} works column by column, which only Gower's distance "
                "allows. Leave out ",
                Setting("metric"),
                ".",
            )
        return self.metric

    def save_state(self) -> dict[str, Any]:
        return save_metric_and_rows(self.metric_, self._reference)

    def load_state(self, node: Node) -> None:
        metric, self._reference = load_metric_and_rows(node)
        node["metric"].require(isinstance(metric, Gower), "be Gower's")
        self.set_metric(metric)


def _blurred_codes(metric: Metric, table: Table) -> list[Hashable]:
    """The columns of integers so long that floats confuse some of them. Those are no amounts."""
    space = metric.space_
    codes = []
    for field, summary in zip(space.schema.used, space.summaries, strict=True):
        if field.is_amount and np.abs(summary.values).max() >= 2 / np.finfo(float).eps:
            cells = table[field.name].coded.cells
            if len(cells) > len(summary.values) and all(type(cell) is int for cell in cells):
                codes.append(field.name)
    return codes


def most_slips(n_rows: int) -> float:
    """Up to so many rows that break a rule are errors, and no rule of their own."""
    return 1 + _MAX_SLIPS * n_rows


def are_slips(n_exceptions: Any, n_rows: Any) -> bool:
    return bool(n_exceptions <= most_slips(n_rows))


def beats_chance(n_broken: Any, n_by_chance: Any) -> bool:
    """Whether a rule is real: far fewer rows break it than do once its columns are shuffled."""
    return bool(n_broken + 0.5 <= RARE * n_by_chance)


def subspace(geometry: Geometry, columns: Ints, weights: Floats) -> Geometry:
    """The distance over some columns. Here two false flags are as alike as two true ones."""
    comparisons = np.where(geometry.comparisons == FLAG, LABEL, geometry.comparisons)
    return make_geometry(
        geometry.form,
        comparisons[columns],
        geometry.lows[columns],
        geometry.spans[columns],
        weights,
    )


def subspace_points(points: Points, rows: Ints, columns: Ints) -> Points:
    """Some rows' points in a subspace."""
    cells = np.ix_(rows, columns)
    has_costs = len(points.missing_costs) > 0
    costs = points.missing_costs[cells] if has_costs else np.empty((0, len(columns)))
    return points._replace(coords=points.coords[cells], missing_costs=costs)
