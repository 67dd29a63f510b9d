"""`NeighborOutlierDetector`: contextual outlier detection, cell by cell.

Each cell is either sound or, with a small prior chance, an error. Its likelihood ratio has two
factors: how far its value lies outside its column, and how much rarer such values are among the
rows that are nearest in the columns on which that column depends.
"""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy.optimize import nnls
from sklearn.base import OutlierMixin
from sklearn.utils import check_random_state

from nearkin.cleaning.base import Cleaner, subspace, within
from nearkin.metrics import distances
from nearkin.metrics.base import Metric
from nearkin.metrics.geometry import FLAG, LABEL, NUMBER, Geometry, Points
from nearkin.runtime.arrays import Array, Floats, Ints
from nearkin.runtime.messages import InputError, Setting
from nearkin.runtime.progress import stage
from nearkin.runtime.state import Node
from nearkin.runtime.threads import run_blocks, serial_blas
from nearkin.search.index import Index
from nearkin.table.frames import Table, as_table
from nearkin.table.rows import Rows, row_hashes
from nearkin.table.summary import Summary

ODDNESS = "kin_oddness"

_MAX_ROWS = 20_000  # that are kept to compare with
_CONTEXT_COLUMNS = 12
_PAIRS = 20_000  # on which the columns' dependence is measured
_PAIR_CELLS = 2**22
_RIDGE = 0.1
_BLOCK = 4096
_BACKGROUND_ROWS = 256  # that stand for a whole column
_NEIGHBORS = (16, 64)
_BANDWIDTHS = (0.02, 0.1)
_PSEUDOCOUNT = 0.1
_ERROR_ODDS = 0.05
_MAX_RATIO = 1e9
_N_REASONS = 3
_MIN_REASON = 0.3


class NeighborOutlierDetector(OutlierMixin, Cleaner):
    """Score how odd each row is, and say which of its cells make it so.

    It finds a gross error in one cell, and also a rare combination of usual values. Each cell is
    compared with its whole column, and with the rows that are most like its own in related columns.

    A row is never compared with itself, so training rows and new rows get comparable scores.

    Parameters
    ----------
    metric : Gower, optional
        Copied and fitted on the training table. A column's weight multiplies its part of the score,
        and 0 leaves it out. By default numbers are compared by rank.
    contamination : float, default=0.01
        The share of the training rows that `predict` calls outliers, at most 0.5.
    random_state : int, RandomState or None, default=0
    n_jobs : int, default=-1
        Threads; -1 means one for each core. Results do not depend on it.
    verbose : bool, default=False
        Whether to name each stage on standard error.

    Attributes
    ----------
    metric_ : Gower
    offset_ : float
        The score below which a row is an outlier.

    Examples
    --------
    >>> import nearkin as nk
    >>> cars = nk.datasets.load_auto_mpg(library="polars").drop("name")
    >>> cars[7, "cylinders"] = 4  # in a large, heavy car
    >>> int(nk.NeighborOutlierDetector().fit(cars).score_samples(cars).argmin())
    7
    """

    saved_as = "outliers"

    def __init__(
        self,
        metric: Metric | None = None,
        *,
        contamination: float = 0.01,
        random_state: Any = 0,
        n_jobs: int | None = -1,
        verbose: bool = False,
    ) -> None:
        self.metric = metric
        self.contamination = contamination
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn which columns depend on which, and keep up to 20,000 rows to compare with.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
        y : ignored

        Returns
        -------
        self
        """
        share = self.contamination
        if not (isinstance(share, float | np.floating) and 0 < share <= 0.5):
            raise InputError(
                Setting("contamination"), f" must be above 0 and at most 0.5; got {share!r}."
            )
        random = check_random_state(self.random_state)
        self._keep_rows(as_table(X), _MAX_ROWS, random)
        self._contexts, self._weights = _learn_contexts(self.metric_, self._rows, random)
        self._kept_parts: Floats | None = None
        self._kept_parts = self._parts(self._rows)
        self.offset_ = float(np.quantile(-self._kept_parts.sum(axis=1), share))
        return self

    def score_samples(self, X: Any) -> Floats:
        """Minus each row's oddness: the lower, the odder.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        scores: Floats = -self._parts(self.encode_rows(X)).sum(axis=1)
        return scores

    def decision_function(self, X: Any) -> Floats:
        """`score_samples` less `offset_`, which is negative for outliers.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> Ints:
        """-1 for an outlier, and 1 for any other row.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        return np.where(self.decision_function(X) < 0, -1, 1)

    def explain(self, X: Any) -> Any:
        """Each column's part of each row's oddness.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)

        Returns
        -------
        DataFrame
            Of the same library as `X` and with its index, or Polars for an array. A row sums to
            minus its `score_samples`. A missing cell's part is 0.
        """
        table = as_table(X)
        parts = self._parts(self.encode_rows(table))
        names = (field.name for field in self.metric_.space_.schema.used)
        return table.indexed_like(table.new_frame(dict(zip(names, parts.T, strict=True))))

    def compute_columns(self, table: Table, method: str | None) -> dict[str, Array]:
        """By default the oddness, and the columns that add most to it."""
        if method is not None:
            return super().compute_columns(table, method)
        parts = self._parts(self.encode_rows(table))
        names = np.array([*(str(field.name) for field in self.metric_.space_.schema.used), None])
        order = np.argsort(-parts, axis=1, kind="stable")[:, :_N_REASONS]
        order[np.take_along_axis(parts, order, 1) < _MIN_REASON] = -1
        reasons = {
            f"kin_odd_column_{n}": table.text_column(names[each].tolist())
            for n, each in enumerate(order.T, start=1)
        }
        return {ODDNESS: parts.sum(axis=1), **reasons}

    def _parts(self, rows: Rows) -> Floats:
        """For each cell, the log of its likelihood with errors allowed over that without."""
        metric, parts = self.metric_, np.zeros(rows.values.shape)
        geometry = metric.space_.geometry
        queries, known = metric.space_.project(rows), metric.space_.project(self._rows)
        own = _equal_rows(rows, self._rows, metric.space_.schema.set_columns)
        is_new = np.ones(len(rows), bool)
        if self._kept_parts is not None:  # fit has scored the kept rows
            is_new = own < 0
            parts[~is_new] = self._kept_parts[own[~is_new]]
        weights = geometry.weights / geometry.weights[geometry.active].mean()
        advance = stage("Scoring the columns", len(geometry.active), verbose=self.verbose)

        def score(start: int, stop: int) -> None:
            for j in geometry.active[start:stop].tolist():
                present = np.flatnonzero(is_new & ~np.isnan(rows.values[:, j]))
                rarity = _rarity(rows.values[present, j], metric.space_.summaries[j], geometry, j)
                context = self._contexts[j], self._weights[j]
                misfit = _misfit(geometry, j, *context, known, queries, present, own[present])
                parts[present, j] = weights[j] * np.log1p(_ERROR_ODDS * (1 + rarity) / 2 * misfit)
                advance(1)

        run_blocks(score, len(geometry.active), self.n_jobs, smallest=1, largest=1)
        return parts

    def save_state(self) -> dict[str, Any]:
        return {
            **super().save_state(),
            "context_columns": self._contexts,
            "context_weights": self._weights,
            "offset": self.offset_,
        }

    def load_state(self, node: Node) -> None:
        super().load_state(node)
        width = len(self.metric_.space_.schema.used)
        shape = width, min(width, _CONTEXT_COLUMNS)
        self._contexts = node["context_columns"].integers(*shape, below=width)
        self._weights = node["context_weights"].floats(*shape, low=0)
        self.offset_, self._kept_parts = node["offset"].number(), None

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "offset_")


@serial_blas()
def _learn_contexts(metric: Metric, rows: Rows, random: Any) -> tuple[Ints, Floats]:
    """For each column, some others, and weights under which their distance predicts its difference.

    This is a regression on distance matrices, over random pairs and with no negative weight.
    """
    geometry, points = metric.space_.geometry, metric.space_.project(rows)
    width = len(geometry.weights)
    every = subspace(geometry, np.arange(width), np.sign(geometry.weights))
    pairs = random.randint(len(rows), size=(2, min(_PAIRS, max(2000, _PAIR_CELLS // width))))
    pairs = pairs[:, pairs[0] != pairs[1]]  # a row and itself agree in all columns
    differences = np.nan_to_num(distances.parts(every, *map(points.take, pairs))[:, :-1])
    differences -= differences.sum(axis=0) / max(1, len(differences))
    norms = np.linalg.norm(differences, axis=0)
    norms[norms < 1e-9] = np.inf
    differences /= norms
    correlations = differences.T @ differences
    others = correlations - 2 * np.eye(width)
    contexts = np.argsort(-others, axis=1, kind="stable")[:, :_CONTEXT_COLUMNS].copy()
    weights = np.zeros(contexts.shape)
    for j, columns in enumerate(contexts):
        # Ridge regression, as least squares on the Cholesky factor of its normal equations.
        factor = np.linalg.cholesky(
            correlations[np.ix_(columns, columns)] + _RIDGE * np.eye(len(columns))
        )
        wanted = np.linalg.solve(factor, others[j, columns])
        weights[j] = nnls(factor.T, wanted)[0] / norms[columns] * (columns != j)
    return contexts, weights


def _equal_rows(rows: Rows, known: Rows, set_columns: list[int]) -> Ints:
    """For each row, a known row that equals it, or -1."""
    hashes, firsts = np.unique(row_hashes(known.identity(set_columns)), return_index=True)
    wanted = row_hashes(rows.identity(set_columns))
    found = np.searchsorted(hashes, wanted) % len(hashes)
    return np.where(hashes[found] == wanted, firsts[found], -1)


def _misfit(
    geometry: Geometry,
    j: int,
    context: Ints,
    weights: Floats,
    known: Points,
    queries: Points,
    asked: Ints,
    own: Ints,
) -> Floats:
    """How many neighbours should have a value like each query's, by chance, over how many do.

    Both counts are kernel sums. The ratio is averaged over numbers of neighbours and bandwidths.
    """
    donors = np.flatnonzero(~np.isnan(known.coords[:, j]))
    ratios = np.ones(len(asked))
    if not (weights.any() and len(donors) and len(asked)):
        return ratios
    context, weights = context[weights > 0], weights[weights > 0]
    index = Index(subspace(geometry, context, weights), within(known, donors, context))
    column = np.array([j])
    alone, values = subspace(geometry, column, np.ones(1)), within(known, donors, column)
    background = values.take(slice(_BACKGROUND_ROWS))
    skipped = np.where(own < 0, -1, np.searchsorted(donors, own))
    for start in range(0, len(asked), _BLOCK):
        block = slice(start, start + _BLOCK)
        found = index.nearest(
            within(queries, asked[block], context), max(_NEIGHBORS), skipped=skipped[block]
        )[1]
        cells, is_found = within(queries, asked[block], column), found < len(donors)
        near = np.full(found.shape, np.inf)
        near[is_found] = distances.paired(
            alone, cells.take(np.nonzero(is_found)[0]), values.take(found[is_found])
        )
        _, firsts, inverse = np.unique(cells.coords[:, 0], return_index=True, return_inverse=True)
        anywhere = distances.matrix(alone, cells.take(firsts), background)
        each = []
        for bandwidth in _BANDWIDTHS:
            chance = np.exp(-anywhere / bandwidth).mean(axis=1)[inverse]
            alike = np.exp(-near / bandwidth)
            for k in _NEIGHBORS:
                expected = chance * is_found[:, :k].sum(axis=1)
                each.append((expected + _PSEUDOCOUNT) / (alike[:, :k].sum(axis=1) + _PSEUDOCOUNT))
        ratios[block] = np.mean(each, axis=0)
    return ratios


def _rarity(values: Floats, summary: Summary, geometry: Geometry, j: int) -> Floats:
    """How much likelier each value is as an arbitrary one than as one of its column's."""
    if geometry.comparisons[j] in (LABEL, FLAG):
        counts = np.append(summary.counts, 0)[np.minimum(values, len(summary.counts)).astype(int)]
        return np.asarray(summary.counts.mean() / np.maximum(counts, 0.5))
    if geometry.comparisons[j] != NUMBER:
        return np.ones(len(values))
    # Where one value has most rows, as zero often has, the others must still give the scale.
    counts = np.minimum(summary.counts, max(1, summary.counts.sum() // 10))
    low, middle, high = replace(summary, counts=counts).quantiles(np.array([0.05, 0.5, 0.95]))
    least = max((high - low) / 10, 1e-300)
    with np.errstate(over="ignore"):
        above = (values - high) / max(high - middle, least)
        below = (low - values) / max(middle - low, least)
        if low > 0:  # a value may be far too small for its column, and yet not far from it
            shrunk = np.log(low / np.maximum(values, low / 100))
            below = np.maximum(
                below, shrunk / max(np.log(middle / low), np.log(high / low) / 10, 1e-300)
            )
        beyond = np.maximum(above, below).clip(0, _MAX_RATIO**0.5)
    return np.asarray(1 + beyond**2)
