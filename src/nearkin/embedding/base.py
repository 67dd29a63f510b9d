"""What both embeddings share: a row's coordinates follow from its distances to a few anchors."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.random import RandomState
from scipy.spatial.distance import pdist, squareform
from sklearn.base import TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from nearkin.embedding.faithfulness import Faithfulness, measure_faithfulness
from nearkin.metrics import distances
from nearkin.metrics.base import Metric
from nearkin.metrics.estimator import MetricEstimator, fit_own_metric
from nearkin.metrics.geometry import SKIP, Points
from nearkin.runtime.arrays import Array, Floats, Ints, require_memory
from nearkin.runtime.checks import check_count
from nearkin.runtime.progress import stage
from nearkin.runtime.threads import check_jobs, run_blocks
from nearkin.table.estimator import ColumnMaker
from nearkin.table.frames import Table, as_table
from nearkin.table.rows import Rows, group_equal_rows

Seed: TypeAlias = int | RandomState | None

_BLOCK_CELLS = 2**19  # distances that a thread holds at once
_PAIR_BYTES = 100  # what `faithfulness` needs for a pair of rows


def sample_positions(n_rows: int, size: int, random: RandomState) -> Ints:
    """At most `size` different positions, ascending."""
    if n_rows <= size:
        return np.arange(n_rows)
    return np.sort(random.choice(n_rows, size, replace=False)).astype(np.int64)


def sample_distinct(rows: Rows, size: int, random: RandomState) -> Ints:
    """The positions, ascending, of the first `size` distinct rows met in a random order."""
    order = random.permutation(len(rows))
    for head in (
        order[: 8 * size],
        order,
    ):  # the second pass is for tables that are nearly all ties
        starts, positions = group_equal_rows(rows.values[head])
        if len(starts) > size:
            break
    return np.sort(order[np.sort(positions[starts[:-1]])[:size]]).astype(np.int64)


def defined_distances(metric: Metric, a: Points, b: Points) -> Floats:
    """From `a` to `b`. Rows with no column to compare get Gower's largest distance, 1."""
    found = distances.matrix(metric.space_.geometry, a, b)
    if metric.space_.geometry.form == SKIP or "asymmetric" in metric.kinds_.values():
        found[np.isnan(found)] = 1.0
    return found


class VectorEstimator(TransformerMixin, MetricEstimator, ColumnMaker):
    """A transformer whose columns are `_prefix` followed by 0, 1, 2, ..."""

    _prefix: str
    metric_: Any
    n_features_out_: int

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the output's columns.

        Parameters
        ----------
        input_features : array-like of str, optional
            Only checked against the columns seen in `fit`.

        Returns
        -------
        ndarray of str
        """
        check_is_fitted(self)
        self.input_names(input_features)
        return np.array([f"{self._prefix}{j}" for j in range(self.n_features_out_)], dtype=object)

    def compute_columns(self, table: Table, method: str | None) -> dict[str, Array]:
        values = np.asarray(self.transform(table))
        return dict(zip(self.get_feature_names_out(), values.T, strict=True))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_features_out_")

    def _new_output(self, n_rows: int) -> Floats:
        require_memory(
            8 * n_rows * self.n_features_out_,
            f"An output of {n_rows:,} rows and {self.n_features_out_:,} columns",
            "Transform the table in parts.",
        )
        return np.empty((n_rows, self.n_features_out_))


class Embedding(VectorEstimator, ABC):
    """An embedding. It keeps `metric_` and some training rows, `anchors_`."""

    metric: Any
    n_jobs: int | None
    anchors_: Any
    n_components_: int

    @abstractmethod
    def _check_parameters(self) -> None: ...

    @abstractmethod
    def _learn(self, rows: Rows) -> None:
        """Set `anchors_` and the other learned attributes; `metric_` is there."""

    @abstractmethod
    def _fill(self, to_anchors: Floats, out: Floats) -> None:
        """Turn distances to the anchors, which may be overwritten, into coordinates."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the metric and choose the training rows that all rows are measured against.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
        y : ignored

        Returns
        -------
        self
        """
        self._fit(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """As `fit` and then `transform`, reading the table once.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
        y : ignored

        Returns
        -------
        ndarray of shape (n_rows, n_features_out_)
        """
        return self._embed(self._fit(X))

    def transform(self, X: Any) -> Any:
        """The rows' coordinates. Each row's are the same, to the last bit, in any batch.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows, n_features_out_)
        """
        return self._embed(self.encode_rows(X))

    def compute_columns(self, table: Table, method: str | None) -> dict[str, Array]:
        """By default without the padding of zeros."""
        columns = list(super().compute_columns(table, method).items())
        return dict(columns if method else columns[: max(1, self.n_components_)])

    def faithfulness(
        self, X: Any, *, n_neighbors: int = 10, max_rows: int = 1000, random_state: Seed = 0
    ) -> Faithfulness:
        """How well the distances among these rows are kept.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
            Rows that `fit` has not seen give the fairest figures.
        n_neighbors : int, default=10
            For the recall.
        max_rows : int, default=1000
            A longer table is sampled. Every pair is compared.
        random_state : int, RandomState or None, default=0
            For that sample.

        Returns
        -------
        Faithfulness
            A named tuple with `spearman`, `stress`, `distortion`, `typical_distortion`, `recall`,
            `n_neighbors` and `n_rows`.
        """
        k, size = check_count("n_neighbors", n_neighbors), check_count("max_rows", max_rows, 2)
        rows = self.encode_rows(X)
        if len(rows) < 2:
            raise ValueError(f"Faithfulness compares pairs, so needs 2 rows; got {len(rows)}.")
        rows = rows.take(sample_positions(len(rows), size, check_random_state(random_state)))
        require_memory(
            _PAIR_BYTES * len(rows) ** 2 // 2, f"Comparing {len(rows):,} rows", "Lower max_rows."
        )
        embedded = self._estimate_distances(pdist(self._embed(rows)))
        return measure_faithfulness(self._pair_distances(rows), embedded, k)

    def _fit_encoded(self, metric: Metric, rows: Rows) -> Self:
        """Fit on rows that a fitted metric has encoded."""
        self.metric_ = metric
        self._learn(rows)
        return self._restore()

    def _restore(self) -> Self:
        """Rebuild all that follows from the learned attributes."""
        self._anchor_points = self.metric_.space_.project(self.anchors_)
        self.metric_.space_.schema.describe_input(self)
        return self

    def _embed(self, rows: Rows) -> Floats:
        """The coordinates of encoded rows."""
        out = self._new_output(len(rows))
        self._visit(rows, out.__setitem__, self.n_jobs)
        return out

    def _visit(self, rows: Rows, use: Callable[[slice, Floats], None], n_jobs: int | None) -> None:
        """Call `use(block, coordinates)` for blocks of the rows, from several threads."""
        points = self.metric_.space_.project(rows)
        advance = stage("Embedding rows", len(rows))

        def work(start: int, stop: int) -> None:
            block = slice(start, stop)
            out = np.zeros((stop - start, self.n_features_out_))
            self._fill(
                defined_distances(self.metric_, points.take(block), self._anchor_points), out
            )
            use(block, out)
            advance(stop - start)

        largest = max(16, _BLOCK_CELLS // len(self.anchors_))
        run_blocks(work, len(rows), n_jobs, smallest=min(64, largest), largest=largest)

    def _fit(self, X: Any) -> Any:
        """Fit, and return `X` encoded."""
        self.forget_fit()
        self._check_parameters()
        check_jobs(self.n_jobs)
        return self._fit_checked(X)

    def _fit_checked(self, X: Any) -> Any:
        metric, rows = fit_own_metric(self.metric, as_table(X))
        self._fit_encoded(metric, rows)
        return rows

    def _pair_distances(self, rows: Rows) -> Floats:
        points = self.metric_.space_.project(rows)
        pairs: Floats = squareform(defined_distances(self.metric_, points, points), checks=False)
        return pairs

    def _estimate_distances(self, euclidean: Floats) -> Floats:
        """What stands for the metric's distance, up to a factor."""
        return euclidean
