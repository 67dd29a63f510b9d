"""The bases of the estimators that turn rows into vectors."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.random import RandomState
from scipy.spatial.distance import pdist
from sklearn.base import TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from nearkin.embedding.embedder import Embedder, sample_positions
from nearkin.embedding.faithfulness import Faithfulness, measure_faithfulness
from nearkin.metrics.base import Metric
from nearkin.metrics.estimator import MetricEstimator, fit_own_metric
from nearkin.metrics.space import MetricSpace
from nearkin.runtime.arrays import Array, require_memory
from nearkin.runtime.checks import check_count
from nearkin.runtime.messages import InputError
from nearkin.runtime.threads import check_jobs
from nearkin.table.estimator import ColumnMaker
from nearkin.table.frames import Table, as_table
from nearkin.table.rows import Rows

Seed: TypeAlias = int | RandomState | None

_PAIR_BYTES = 100  # what `faithfulness` needs for a pair of rows


class VectorEstimator(MetricEstimator, ColumnMaker):
    """An estimator whose `transform` gives columns named `output_prefix` and then 0, 1, 2, ..."""

    output_prefix: ClassVar[str]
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
        names = [f"{self.output_prefix}{j}" for j in range(self.n_features_out_)]
        return np.array(names, dtype=object)

    def compute_columns(self, table: Table, method: str | None) -> dict[str, Array]:
        values = np.asarray(self.transform(table))
        return dict(zip(self.get_feature_names_out(), values.T, strict=True))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_features_out_")


class Embedding(TransformerMixin, VectorEstimator, ABC):
    """The estimator that the user configures, around its `Embedder`."""

    n_jobs: int | None
    embedder_: Embedder
    n_components_: int

    @abstractmethod
    def learn_embedder(self, space: MetricSpace, rows: Rows) -> Embedder:
        """What these parameters learn from encoded rows. The estimator itself does not change."""

    @abstractmethod
    def _set_embedder(self, embedder: Any) -> None:
        """Take it as `embedder_`, and set the attributes that show its parts."""

    @abstractmethod
    def _check_parameters(self) -> None: ...

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the metric and choose the training rows that all rows are measured against.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
            The training table.
        y : None
            Ignored.

        Returns
        -------
        self
        """
        self._fit_and_encode(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """As `fit` and then `transform`, reading the table once.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
            The training table.
        y : None
            Ignored.

        Returns
        -------
        ndarray of shape (n_rows, n_features_out_)
        """
        rows = self._fit_and_encode(X)
        return self.embedder_.embed(rows, self.n_jobs)

    def fit_encoded(self, metric: Metric, rows: Rows) -> Self:
        """As `fit`, for an estimator that has fitted the metric and read the table itself.

        Parameters
        ----------
        metric : Gower or CosineJaccard
            A fitted metric, which becomes `metric_` as it is.
        rows : Rows
            The training rows, as that metric encodes them.

        Returns
        -------
        self
        """
        self._set_embedder(self.learn_embedder(metric.space_, rows))
        self.set_metric(metric)
        return self

    def transform(self, X: Any) -> Any:
        """The rows' coordinates. Each row's are the same, to the last bit, in any batch.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
            The rows to embed.

        Returns
        -------
        ndarray of shape (n_rows, n_features_out_)
        """
        rows = self.encode_rows(X)
        return self.embedder_.embed(rows, self.n_jobs)

    def compute_columns(self, table: Table, method: str | None) -> dict[str, Array]:
        """By default without the padding of zeros."""
        columns = super().compute_columns(table, method)
        if method is not None:
            return columns
        names = list(columns)[: max(1, self.n_components_)]
        return {name: columns[name] for name in names}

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
        n_neighbors = check_count("n_neighbors", n_neighbors)
        max_rows = check_count("max_rows", max_rows, 2)
        rows = self.encode_rows(X)
        if len(rows) < 2:
            raise InputError(f"Faithfulness compares pairs, so needs 2 rows; got {len(rows)}.")
        rows = rows.take(sample_positions(len(rows), max_rows, check_random_state(random_state)))
        require_memory(
            _PAIR_BYTES * len(rows) ** 2 // 2, f"Comparing {len(rows):,} rows", "Lower max_rows."
        )
        coordinates = self.embedder_.embed(rows, self.n_jobs)
        embedded = self.embedder_.estimate_distances(pdist(coordinates))
        return measure_faithfulness(self.embedder_.pair_distances(rows), embedded, n_neighbors)

    def _fit_and_encode(self, X: Any) -> Any:
        self.forget_fit()
        self._check_parameters()
        check_jobs(self.n_jobs)
        return self._fit_input(X)

    def _fit_input(self, X: Any) -> Any:
        """Fit, with the parameters checked, and return `X` encoded."""
        metric, rows = fit_own_metric(self.metric, as_table(X))
        self.fit_encoded(metric, rows)
        return rows
