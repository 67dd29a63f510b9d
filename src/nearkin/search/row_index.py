"""`RowIndex`: the search among a table's encoded rows, which needs no estimator."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from nearkin.metrics.base import Metric
from nearkin.metrics.estimator import fit_own_metric
from nearkin.metrics.space import MetricSpace
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.progress import Advance
from nearkin.search.index import Index
from nearkin.search.restrictions import RestrictingColumns
from nearkin.table.frames import Table
from nearkin.table.rows import Rows


class Queries(NamedTuple):
    """Encoded rows, and which of the index's rows each may have: see `Index.nearest`."""

    rows: Rows
    skipped: Ints | None = None
    ranges: Ints | None = None

    def take(self, positions: Ints) -> "Queries":
        skipped = None if self.skipped is None else self.skipped[positions]
        ranges = None if self.ranges is None else self.ranges[positions]
        return Queries(self.rows.take(positions), skipped, ranges)


class RowIndex:
    """Rows in a metric space, with an exact index of them and the columns that restrict it."""

    def __init__(
        self, space: MetricSpace, rows: Rows, limits: RestrictingColumns | None = None
    ) -> None:
        self.space = space
        self.rows = rows
        self.limits = limits
        restriction = limits.restriction if limits else None
        self._index = Index(space.geometry, space.project(rows), restriction=restriction)

    def own_queries(self) -> Queries:
        """Each of the index's own rows, which is not its own neighbour."""
        ranges = self.limits.own_ranges() if self.limits else None
        return Queries(self.rows, np.arange(len(self.rows)), ranges)

    def queries(self, table: Table, owner: str) -> Queries:
        """The rows of another table. Errors name `owner` as the one that was given it."""
        ranges = self.limits.ranges(table, self.space.schema, owner) if self.limits else None
        return Queries(self.space.encode(table, owner), None, ranges)

    def nearest(
        self, queries: Queries, k: int, n_jobs: int | None, advance: Advance | None = None
    ) -> tuple[Floats, Ints]:
        """Distances and positions, (n_queries, k). An empty slot holds inf and `len(rows)`."""
        rows, skipped, ranges = queries
        points = self.space.project(rows, n_jobs)
        return self._index.nearest(
            points, k, skipped=skipped, ranges=ranges, n_jobs=n_jobs, advance=advance
        )

    def within(
        self, queries: Queries, radius: float, n_jobs: int | None
    ) -> tuple[Floats, Ints, Ints]:
        """All rows within the radius, nearest first, as CSR data, indices and row starts."""
        rows, skipped, ranges = queries
        points = self.space.project(rows, n_jobs)
        return self._index.within(points, radius, skipped=skipped, ranges=ranges, n_jobs=n_jobs)


def index_table(
    metric: Metric | None, table: Table, same: Any, before: Hashable | None
) -> tuple[Metric, RowIndex]:
    """A copy of the metric that is fitted on the table, and the index of the table's rows."""
    fitted, rows = fit_own_metric(metric, table)
    limits = RestrictingColumns.fit(table, same, before, fitted.kinds)
    return fitted, RowIndex(fitted.space_, rows, limits)
