"""`RowIndex`: the search among a table's encoded rows, which needs no estimator."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from nearkin.metrics.base import Metric
from nearkin.metrics.estimator import fit_own_metric
from nearkin.metrics.geometry import Geometry, Points
from nearkin.metrics.space import MetricSpace
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.progress import Advance
from nearkin.search.calipers import Within, with_calipers, with_cells
from nearkin.search.index import Index
from nearkin.search.restrictions import CaliperColumns, RestrictingColumns
from nearkin.table.frames import Table
from nearkin.table.rows import Rows


class Queries(NamedTuple):
    """Encoded rows, and which of the index's rows each may have: see `Index.nearest`.

    `cells` are those of the columns that `within` names.
    """

    rows: Rows
    skipped: Ints | None = None
    ranges: Ints | None = None
    cells: Floats | None = None

    def take(self, positions: Ints) -> "Queries":
        skipped = None if self.skipped is None else self.skipped[positions]
        ranges = None if self.ranges is None else self.ranges[positions]
        cells = None if self.cells is None else self.cells[positions]
        return Queries(self.rows.take(positions), skipped, ranges, cells)


class RowIndex:
    """Rows in a metric space, with an exact index of them and the columns that restrict it."""

    def __init__(
        self,
        space: MetricSpace,
        rows: Rows,
        limits: RestrictingColumns | None = None,
        near: CaliperColumns | None = None,
    ) -> None:
        self.space = space
        self.rows = rows
        self.limits = limits
        self.near = near
        restriction = limits.restriction if limits else None
        geometry = space.geometry
        if near:
            geometry = with_calipers(geometry, near.calipers, near.schema)
        points = self.points(Queries(rows, cells=self._own_cells), n_jobs=1)
        self._index = Index(geometry, points, restriction=restriction)

    @property
    def _own_cells(self) -> Floats | None:
        return self.near.rows.values if self.near else None

    def points(self, queries: Queries, n_jobs: int | None) -> Points:
        """As the index compares them, with the cells that `within` names."""
        points = self.space.project(queries.rows, n_jobs)
        if self.near is None or queries.cells is None:
            return points
        return with_cells(points, self.near.calipers, queries.cells)

    def own_queries(self) -> Queries:
        """Each of the index's own rows, which is not its own neighbour."""
        ranges = self.limits.own_ranges() if self.limits else None
        return Queries(self.rows, np.arange(len(self.rows)), ranges, self._own_cells)

    def queries(self, table: Table, owner: str) -> Queries:
        """The rows of another table. Errors name `owner` as the one that was given it."""
        ranges = self.limits.ranges(table, self.space.schema, owner) if self.limits else None
        cells = self.near.cells(table, self.space.schema, owner) if self.near else None
        return Queries(self.space.encode(table, owner), None, ranges, cells)

    def nearest(
        self,
        queries: Queries,
        k: int,
        n_jobs: int | None,
        advance: Advance | None = None,
        *,
        radius: float = np.inf,
    ) -> tuple[Floats, Ints]:
        """Distances and positions, (n_queries, k). An empty slot holds inf and `len(rows)`."""
        _, skipped, ranges, _ = queries
        points = self.points(queries, n_jobs)
        return self._index.nearest(
            points, k, skipped=skipped, ranges=ranges, radius=radius, n_jobs=n_jobs, advance=advance
        )

    def within(
        self, queries: Queries, radius: float, n_jobs: int | None
    ) -> tuple[Floats, Ints, Ints]:
        """All rows within the radius, nearest first, as CSR data, indices and row starts."""
        _, skipped, ranges, _ = queries
        points = self.points(queries, n_jobs)
        return self._index.within(points, radius, skipped=skipped, ranges=ranges, n_jobs=n_jobs)

    def subset(self, positions: Ints) -> "RowSubset":
        """The search among only the rows at these ascending positions."""
        return RowSubset(self, self._index.geometry, positions)


class RowSubset:
    """Some rows of a `RowIndex`. Its queries and the positions it gives are those of the whole."""

    def __init__(self, whole: RowIndex, geometry: Geometry, positions: Ints) -> None:
        self._whole = whole
        n_rows = len(whole.rows)
        self._positions = np.append(positions, n_rows)  # the last is for an empty slot
        self._places = np.full(n_rows, -1)
        self._places[positions] = np.arange(len(positions))
        restriction = None
        if whole.limits:
            restriction = whole.limits.restriction.take(positions)
            self._ranks = np.sort(whole.limits.restriction.ranks[positions])
        cells = whole.near.rows.values[positions] if whole.near else None
        points = whole.points(Queries(whole.rows.take(positions), cells=cells), n_jobs=1)
        self._index = Index(geometry, points, restriction=restriction)

    def nearest(
        self, queries: Queries, k: int, n_jobs: int | None, *, radius: float
    ) -> tuple[Floats, Ints]:
        """As `RowIndex.nearest`."""
        points, skipped, ranges = self._translated(queries, n_jobs)
        distances, places = self._index.nearest(
            points, k, skipped=skipped, ranges=ranges, radius=radius, n_jobs=n_jobs
        )
        return distances, self._positions[places]

    def distances(self, queries: Queries, n_jobs: int | None, *, radius: float) -> Floats:
        """From each query to each row of the subset, with inf for one that it may not have."""
        return self._index.distances(*self._translated(queries, n_jobs), radius, n_jobs)

    def _translated(self, queries: Queries, n_jobs: int | None) -> tuple[Points, Ints, Ints | None]:
        skipped = np.full(len(queries.rows), -1)
        if queries.skipped is not None:
            skipped = self._places[queries.skipped]
        ranges = None if queries.ranges is None else np.searchsorted(self._ranks, queries.ranges)
        return self._whole.points(queries, n_jobs), skipped, ranges


def index_table(
    metric: Metric | None, table: Table, same: Any, before: Hashable | None, within: Within
) -> tuple[Metric, RowIndex]:
    """A copy of the metric that is fitted on the table, and the index of the table's rows."""
    fitted, rows = fit_own_metric(metric, table)
    limits = RestrictingColumns.fit(table, same, before, fitted.kinds)
    near = CaliperColumns.fit(table, within, fitted.space_.schema, fitted.kinds)
    return fitted, RowIndex(fitted.space_, rows, limits, near)
