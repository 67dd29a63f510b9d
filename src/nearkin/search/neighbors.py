"""`NearestNeighbors`: exact search in a mixed table."""

from collections.abc import Hashable
from itertools import pairwise
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.utils.validation import check_is_fitted

from nearkin.metrics.base import Metric
from nearkin.metrics.estimator import (
    MetricEstimator,
    fit_own_metric,
    load_metric_and_rows,
    save_metric_and_rows,
)
from nearkin.runtime.arrays import Array, Floats, Ints
from nearkin.runtime.checks import check_count, check_option
from nearkin.runtime.progress import Advance, stage
from nearkin.runtime.state import Node
from nearkin.runtime.threads import check_jobs
from nearkin.search.index import Index
from nearkin.search.restrictions import RestrictingColumns
from nearkin.table.frames import as_table
from nearkin.table.rows import Rows


class Queries(NamedTuple):
    """Encoded rows, and which training rows each may have: see `Index.nearest`."""

    rows: Rows
    skipped: Ints | None
    ranges: Ints | None

    def take(self, positions: Ints) -> "Queries":
        limits = (None if each is None else each[positions] for each in (self.skipped, self.ranges))
        return Queries(self.rows.take(positions), *limits)


class NearestNeighbors(MetricEstimator):
    """The exact nearest rows of a mixed table.

    Results equal a stable sort of `metric_.pairwise`, so ties go to the lower row position, but
    the matrix is never held.

    Parameters
    ----------
    n_neighbors : int, default=5
    metric : Gower or CosineJaccard, optional
        Copied and fitted on the training table. By default `Gower()`.
    n_jobs : int, default=-1
        Threads; -1 means one for each core. Results do not depend on it.
    radius : float, default=0.1
        For `radius_neighbors` and its graph.
    same : column name or list of names, default=()
        A row's neighbours must equal it in these columns.
    before : column name, optional
        A row's neighbours must be strictly earlier, or less, in this column. Under either
        restriction, a row that has a missing value there has no neighbours and is nobody's.

    Attributes
    ----------
    metric_ : Gower or CosineJaccard
        The fitted metric.
    n_samples_fit_ : int
        The number of training rows.
    """

    saved_as = "neighbors"

    def __init__(
        self,
        n_neighbors: int = 5,
        metric: Metric | None = None,
        n_jobs: int | None = -1,
        *,
        radius: float = 0.1,
        same: Any = (),
        before: Hashable | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.n_jobs = n_jobs
        self.radius = radius
        self.same = same
        self.before = before

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the metric and index the rows.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
        y : ignored

        Returns
        -------
        self
        """
        check_count("n_neighbors", self.n_neighbors)
        check_jobs(self.n_jobs)
        table = as_table(X)
        metric, rows = fit_own_metric(self.metric, table)
        limits = RestrictingColumns.fit(table, self.same, self.before, metric.kinds)
        return self._index_rows(metric, rows, limits)

    def _index_rows(self, metric: Metric, rows: Rows, limits: RestrictingColumns | None) -> Self:
        self.metric_, self.n_samples_fit_ = metric, len(rows)
        self._rows, self._limits = rows, limits
        restriction = limits.restriction if limits else None
        self._index = Index(
            metric.space_.geometry, metric.space_.project(rows), restriction=restriction
        )
        metric.space_.schema.describe_input(self)
        return self

    def save_state(self) -> dict[str, Any]:
        limits = self._limits.save() if self._limits else None
        return {**save_metric_and_rows(self.metric_, self._rows), "restriction": limits}

    def load_state(self, node: Node) -> None:
        (metric, rows), saved = load_metric_and_rows(node), node.optional("restriction")
        limits = RestrictingColumns.load(saved, metric.space_.schema, len(rows)) if saved else None
        self._index_rows(metric, rows, limits)

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """The nearest training rows of each row, nearest first.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_queries, n_columns), optional
            By default each training row, itself left out.
        n_neighbors : int, optional
            By default the constructor's.
        return_distance : bool, default=True

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            `inf` in a slot that no row can fill. Only with `return_distance`.
        positions : ndarray of shape (n_queries, n_neighbors)
            Row positions in the training table; its length in a slot that no row can fill.
        """
        k = check_count("n_neighbors", self.n_neighbors if n_neighbors is None else n_neighbors)
        queries = self._queries(X)
        found = self._nearest(queries, k, stage("Finding neighbours", len(queries.rows)))
        return found if return_distance else found[1]

    def radius_neighbors(
        self, X: Any = None, radius: float | None = None, return_distance: bool = True
    ) -> Any:
        """The training rows at or within a distance of each row, nearest first.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_queries, n_columns), optional
            By default each training row, itself left out.
        radius : float, optional
            By default the constructor's.
        return_distance : bool, default=True

        Returns
        -------
        distances : ndarray of shape (n_queries,), holding arrays
            Only with `return_distance`.
        positions : ndarray of shape (n_queries,), holding arrays
        """
        distances, positions, starts = self._within(X, radius)
        ragged = _ragged(positions, starts)
        return (_ragged(distances, starts), ragged) if return_distance else ragged

    def kneighbors_graph(
        self,
        X: Any = None,
        n_neighbors: int | None = None,
        mode: str = "distance",
        *,
        include_self: bool = True,
    ) -> csr_matrix:
        """`kneighbors` as a sparse graph, ready for `metric="precomputed"` in TSNE and others.

        Parameters
        ----------
        X, n_neighbors
            As for `kneighbors`.
        mode : {"distance", "connectivity"}, default="distance"
            Whether an edge holds its distance or 1.
        include_self : bool, default=True
            Without `X`, whether each row begins with itself, as an explicit distance of 0,
            before its `n_neighbors` others.

        Returns
        -------
        CSR matrix of shape (n_queries, n_samples_fit_), each row sorted by distance
        """
        distances, positions = self.kneighbors(X, n_neighbors)
        found = positions < self.n_samples_fit_
        starts = np.append(0, np.cumsum(found.sum(axis=1)))
        with_self = X is None and include_self
        return self._graph(distances[found], positions[found], starts, mode, with_self)

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: float | None = None,
        mode: str = "distance",
        *,
        include_self: bool = True,
    ) -> csr_matrix:
        """`radius_neighbors` as a sparse graph: the one that DBSCAN needs, with `eps <= radius`.

        Parameters
        ----------
        X, radius
            As for `radius_neighbors`.
        mode, include_self
            As for `kneighbors_graph`.

        Returns
        -------
        CSR matrix of shape (n_queries, n_samples_fit_), each row sorted by distance
        """
        return self._graph(*self._within(X, radius), mode, X is None and include_self)

    def _queries(self, X: Any) -> Queries:
        check_is_fitted(self)
        schema, owner = self.metric_.space_.schema, type(self).__name__
        table = None if X is None else as_table(X)
        ranges = self._limits.ranges(table, schema, owner) if self._limits else None
        if table is None:
            return Queries(self._rows, np.arange(self.n_samples_fit_), ranges)
        return Queries(schema.encode(table, owner), None, ranges)

    def _nearest(self, queries: Queries, k: int, advance: Advance) -> tuple[Floats, Ints]:
        rows, skipped, ranges = queries
        points = self.metric_.space_.project(rows, self.n_jobs)
        return self._index.nearest(
            points, k, skipped=skipped, ranges=ranges, n_jobs=self.n_jobs, advance=advance
        )

    def _within(self, X: Any, radius: float | None) -> tuple[Floats, Ints, Ints]:
        radius = self.radius if radius is None else radius
        if not isinstance(radius, Real) or not radius >= 0:
            raise ValueError(f"radius must be a number, 0 or more; got {radius!r}.")
        rows, skipped, ranges = self._queries(X)
        points = self.metric_.space_.project(rows, self.n_jobs)
        return self._index.within(
            points, radius, skipped=skipped, ranges=ranges, n_jobs=self.n_jobs
        )

    def _graph(
        self, distances: Floats, positions: Ints, starts: Ints, mode: str, with_self: bool
    ) -> csr_matrix:
        check_option("mode", mode, ("distance", "connectivity"))
        n_queries = len(starts) - 1
        if with_self:
            distances = np.insert(distances, starts[:-1], 0.0)
            positions = np.insert(positions, starts[:-1], np.arange(n_queries))
            starts = starts + np.arange(n_queries + 1)
        data = distances if mode == "distance" else np.ones(len(distances))
        return csr_matrix((data, positions, starts), shape=(n_queries, self.n_samples_fit_))


def _ragged(values: Array, starts: Ints) -> Array:
    rows = (values[start:stop] for start, stop in pairwise(starts))
    return np.fromiter(rows, object, len(starts) - 1)
