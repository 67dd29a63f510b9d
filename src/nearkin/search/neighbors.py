"""`NearestNeighbors`: exact search in a mixed table."""

from collections.abc import Hashable
from itertools import pairwise
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.utils.validation import check_is_fitted

from nearkin.metrics.base import Metric
from nearkin.metrics.estimator import MetricEstimator, load_metric_and_rows, save_metric_and_rows
from nearkin.runtime.arrays import Array, Floats, Ints
from nearkin.runtime.checks import check_count, check_option
from nearkin.runtime.messages import InputError, Setting
from nearkin.runtime.progress import stage
from nearkin.runtime.state import Node
from nearkin.runtime.threads import check_jobs
from nearkin.search.calipers import Within
from nearkin.search.restrictions import CaliperColumns, RestrictingColumns
from nearkin.search.row_index import Queries, RowIndex, index_table
from nearkin.table.frames import as_table


class NearestNeighbors(MetricEstimator):
    """The exact nearest rows of a mixed table.

    Results equal a stable sort of `metric_.pairwise`, so ties go to the lower row position, but
    the matrix is never held.

    Parameters
    ----------
    n_neighbors : int, default=5
        The neighbours of each row, for `kneighbors` and its graph.
    metric : Gower or CosineJaccard, optional
        Copied and fitted on the training table. By default `Gower()`.
    n_jobs : int, default=-1
        Threads; -1 means one for each core. Results do not depend on it.
    radius : float, default=0.1
        The largest distance of a neighbour, for `radius_neighbors` and its graph.
    same : column name or list of names, default=()
        A row's neighbours must equal it in these columns.
    before : column name, optional
        A row's neighbours must be strictly earlier, or less, in this column.
    within : dict, optional
        Column name to the most by which a row's neighbours may differ from it there: a number,
        or a `timedelta` for dates. For a place, the pair of its names to kilometres. Under any
        restriction, a row that has a missing value there has no neighbours and is nobody's.

    Attributes
    ----------
    metric_ : Gower or CosineJaccard
        The fitted metric.
    n_samples_fit_ : int
        The number of training rows.
    n_features_in_ : int
        The number of columns in the training table.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if all are strings.

    See Also
    --------
    similar : The same search, with its result as a frame.
    Gower : The default distance.
    sklearn.neighbors.NearestNeighbors : The like for tables of numbers.

    Notes
    -----
    The method is filter and refine. Quantised copies of the rows give lower bounds of the
    distances, and only a row whose bound could beat the k-th best so far gets its exact distance.
    The bounds come from a k-d tree [1]_ where that prunes well. Elsewhere they come from a scan of
    a vector-approximation file [2]_, which may use lookup tables as in PQ Fast Scan [3]_.

    References
    ----------
    .. [1] J. H. Friedman, J. L. Bentley and R. A. Finkel, "An algorithm for finding best matches
       in logarithmic expected time", ACM Transactions on Mathematical Software, 1977.
    .. [2] R. Weber, H.-J. Schek and S. Blott, "A quantitative analysis and performance study for
       similarity-search methods in high-dimensional spaces", VLDB, 1998.
    .. [3] F. André, A.-M. Kermarrec and N. Le Scouarnec, "Cache locality is not enough:
       high-performance nearest neighbor search with product quantization fast scan", Proceedings
       of the VLDB Endowment, 2015.

    Examples
    --------
    >>> import nearkin as nk
    >>> import polars as pl
    >>> homes = pl.DataFrame({"town": ["Ash", "Ash", "Elm", "Elm"], "size": [50, 90, 60, 100]})
    >>> search = nk.NearestNeighbors(n_neighbors=2).fit(homes)
    >>> distances, positions = search.kneighbors(pl.DataFrame({"town": ["Elm"], "size": [70]}))
    >>> positions
    array([[2, 3]])
    >>> distances
    array([[0.1, 0.3]])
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
        within: Within = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.n_jobs = n_jobs
        self.radius = radius
        self.same = same
        self.before = before
        self.within = within

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the metric and index the rows.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
            The training table.
        y : None
            Not used. It is there for scikit-learn's pipelines.

        Returns
        -------
        self
            The fitted search.
        """
        check_count("n_neighbors", self.n_neighbors)
        check_jobs(self.n_jobs)
        self._set_index(*index_table(self.metric, as_table(X), self.same, self.before, self.within))
        return self

    def _set_index(self, metric: Metric, index: RowIndex) -> None:
        self.set_metric(metric)
        self.n_samples_fit_ = len(index.rows)
        self._row_index = index

    def save_state(self) -> dict[str, Any]:
        index = self._row_index
        state = save_metric_and_rows(self.metric_, index.rows)
        state["restriction"] = index.limits.save() if index.limits else None
        if index.near:
            state["within"] = index.near.save()
        return state

    def load_state(self, node: Node) -> None:
        metric, rows = load_metric_and_rows(node)
        limits = None
        if saved := node.optional("restriction"):
            limits = RestrictingColumns.load(saved, metric.space_.schema, len(rows))
        near = None
        if "within" in node.of(dict):
            near = CaliperColumns.load(node["within"], metric.space_.schema, len(rows))
        self._set_index(metric, RowIndex(metric.space_, rows, limits, near))

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """The nearest training rows of each row, nearest first.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_queries, n_columns), optional
            The queries. By default each training row, itself left out.
        n_neighbors : int, optional
            The neighbours of each query. By default the constructor's.
        return_distance : bool, default=True
            Whether to return the distances as well as the positions.

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            `inf` in a slot that no row can fill. Only with `return_distance`.
        positions : ndarray of shape (n_queries, n_neighbors)
            Row positions in the training table; its length in a slot that no row can fill.
        """
        k = check_count("n_neighbors", self.n_neighbors if n_neighbors is None else n_neighbors)
        queries = self._queries(X)
        advance = stage("Finding neighbours", len(queries.rows))
        distances, positions = self._row_index.nearest(queries, k, self.n_jobs, advance)
        return (distances, positions) if return_distance else positions

    def radius_neighbors(
        self, X: Any = None, radius: float | None = None, return_distance: bool = True
    ) -> Any:
        """The training rows at or within a distance of each row, nearest first.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_queries, n_columns), optional
            The queries. By default each training row, itself left out.
        radius : float, optional
            The largest distance of a neighbour. By default the constructor's.
        return_distance : bool, default=True
            Whether to return the distances as well as the positions.

        Returns
        -------
        distances : ndarray of shape (n_queries,), holding arrays
            The distances to each query's neighbours. Only with `return_distance`.
        positions : ndarray of shape (n_queries,), holding arrays
            Their row positions in the training table.
        """
        distances, positions, starts = self._in_radius(X, radius)
        if return_distance:
            return _ragged(distances, starts), _ragged(positions, starts)
        return _ragged(positions, starts)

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
        X : DataFrame or ndarray of shape (n_queries, n_columns), optional
            The queries. By default each training row, itself left out.
        n_neighbors : int, optional
            The neighbours of each query. By default the constructor's.
        mode : {"distance", "connectivity"}, default="distance"
            Whether an edge holds its distance or 1.
        include_self : bool, default=True
            Without `X`, whether each row begins with itself, as an explicit distance of 0,
            before its neighbours.

        Returns
        -------
        scipy.sparse.csr_matrix of shape (n_queries, n_samples_fit_)
            An entry for each neighbour. Each row is sorted by distance.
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
        X : DataFrame or ndarray of shape (n_queries, n_columns), optional
            The queries. By default each training row, itself left out.
        radius : float, optional
            The largest distance of a neighbour. By default the constructor's.
        mode : {"distance", "connectivity"}, default="distance"
            Whether an edge holds its distance or 1.
        include_self : bool, default=True
            Without `X`, whether each row begins with itself, as an explicit distance of 0,
            before its neighbours.

        Returns
        -------
        scipy.sparse.csr_matrix of shape (n_queries, n_samples_fit_)
            An entry for each neighbour. Each row is sorted by distance.
        """
        distances, positions, starts = self._in_radius(X, radius)
        with_self = X is None and include_self
        return self._graph(distances, positions, starts, mode, with_self)

    def _queries(self, X: Any) -> Queries:
        check_is_fitted(self)
        if X is None:
            return self._row_index.own_queries()
        return self._row_index.queries(as_table(X), type(self).__name__)

    def _in_radius(self, X: Any, radius: float | None) -> tuple[Floats, Ints, Ints]:
        radius = check_radius(self.radius if radius is None else radius)
        queries = self._queries(X)
        return self._row_index.within(queries, radius, self.n_jobs)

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


def check_radius(radius: Any) -> float:
    if not isinstance(radius, Real) or not float(radius) >= 0:
        raise InputError(Setting("radius"), f" must be a number, 0 or more; got {radius!r}.")
    return float(radius)
