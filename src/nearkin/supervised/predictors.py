"""The estimate as a model of its own: `NeighborRegressor` and `NeighborClassifier`."""

from collections.abc import Hashable
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from nearkin.metrics.base import Metric
from nearkin.runtime.arrays import Array, Floats, Ints
from nearkin.runtime.checks import check_count
from nearkin.runtime.messages import InputError, Setting
from nearkin.runtime.progress import stage
from nearkin.runtime.state import Node
from nearkin.search.restrictions import column_list
from nearkin.supervised.base import NeighborEstimator, ProbabilisticClassifier, Regressor
from nearkin.supervised.comparables import (
    Comparables,
    Found,
    Limits,
    label_column,
    load_labels,
    training_labels,
    write_labels,
)
from nearkin.supervised.explanation import explained
from nearkin.supervised.held_out import cv_scores, held_out_rows
from nearkin.supervised.intervals import N_COMPARABLES, Intervals, check_coverage, require_intervals
from nearkin.supervised.model import NeighborModel, Runner
from nearkin.supervised.stacking import by_class
from nearkin.table.estimator import INTERVAL, PREDICTION
from nearkin.table.frames import Table, as_table
from nearkin.table.rows import Rows

_MAX_COMPARABLES = 100
_PARAMETERS = """

    Parameters
    ----------
    metric : Gower or CosineJaccard, optional
    weights : {"learn", "metric"}, default="learn"
    cv : int, default=5
    group_column, time_column : column name, optional
    random_state : int, RandomState or None, default=0
    n_jobs : int, default=-1
    verbose : bool, default=False
        All as for `NeighborFeatures`. Folds and groups shape what is learned in `fit`. A
        prediction uses every training row, or with `time_column` every earlier period.
    n_comparables : int, default=3
        How many comparables `new_columns` and `nearkin apply` name for each row.

    Attributes
    ----------
    metric_ : Gower or CosineJaccard
        The fitted metric. `metric_.weights_` holds the learned weights by column name.
    cv_scores_ : dict
        Out-of-fold scores of `n_rows` training rows, at most 4,000: `rmse`, `mae` and
        `baseline_mae`, or `log_loss`, `accuracy` and `baseline_accuracy`. A baseline is the score
        of the best constant. Empty if no row could be held out.
    comparables_metric_ : Gower or CosineJaccard
        The distance of `comparables`.
    entity_column_ : column name or None
        As for `NeighborFeatures`.
    """


class _Predictor(NeighborEstimator):
    def __init__(
        self,
        metric: Metric | None = None,
        *,
        weights: str = "learn",
        cv: int = 5,
        group_column: Hashable | None = None,
        time_column: Hashable | None = None,
        random_state: Any = 0,
        n_jobs: int | None = -1,
        verbose: bool = False,
        n_comparables: int = 3,
    ) -> None:
        self.metric = metric
        self.weights = weights
        self.cv = cv
        self.group_column = group_column
        self.time_column = time_column
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.n_comparables = n_comparables

    def comparables(
        self, X: Any, n_neighbors: int = 5, *, same: Any = (), before: Hashable | None = None
    ) -> Any:
        """The training rows that are most like each row, in the columns that matter for the target.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
        n_neighbors : int, default=5
            For each row. There are fewer where too few qualify.
        same : column name or list of names, default=()
            A comparable must equal the row in these columns.
        before : column name, optional
            A comparable must be strictly earlier, or less, in this column.

        Returns
        -------
        DataFrame
            Laid out as that of `nearkin.similar`, with each comparable's `target`. A regressor
            adds `adjusted`: that target, moved by the trend's difference between the two rows.
        """
        table, k = as_table(X), check_count("n_neighbors", n_neighbors)
        rows, views = self._views(table)
        limits = Limits.of(self.metric_.space_.schema, column_list(same, table), before)
        return self._comparables.frame(table, rows, views, k, self.n_jobs, limits, self._labels)

    @property
    def comparables_metric_(self) -> Metric:
        check_is_fitted(self)
        return self._comparables.search(self._model.folds.full_view).metric

    def explain(self, X: Any, n_neighbors: int | None = None) -> Any:
        """The training rows behind each prediction, and what each contributed.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
        n_neighbors : int, optional
            Show only this many for each row, those that contributed most. By default all.

        Returns
        -------
        DataFrame
            A row for each neighbour, largest contribution first, with the columns `query` and
            `neighbor` (row positions), `distance`, `target`, `weight` (the neighbour's kriging
            weight), `contribution` and `trend` (the prediction without any neighbour). For a
            regressor, `trend` plus all of a query's contributions is its prediction. For a
            classifier that sum is the log-odds of the class in the column `predicted`.
        """
        table = as_table(X)
        (rows, views), classes = self._views(table), self._model.target.classes
        most = None if n_neighbors is None else check_count("n_neighbors", n_neighbors)
        columns = explained(self._model, rows, views, most)
        if classes is not None:
            for name in ("target", "predicted"):
                columns[name] = classes[columns[name].astype(np.int64)].tolist()
        return table.new_frame(columns)

    def save_state(self) -> dict[str, Any]:
        return {
            **super().save_state(),
            "labels": write_labels(self._labels),
            "cv_scores": self.cv_scores_,
            "intervals": self._intervals and self._intervals._asdict(),
        }

    def load_state(self, node: Node) -> None:
        super().load_state(node)
        model = self._model
        self._check_parameters()
        self._labels = load_labels(node.optional("labels"), len(model.rows))
        self.cv_scores_ = node["cv_scores"].of(dict[str, int | float])
        self._intervals = Intervals.load(saved) if (saved := node.optional("intervals")) else None
        node["features"].require(
            model.training.recipe.features == ("estimate",), "be the estimate alone"
        )
        has_classes = model.target.n_classes > 0
        node["classes"].require(is_classifier(self) == has_classes, "be null for a regressor only")

    def _check_parameters(self) -> None:
        if check_count("n_comparables", self.n_comparables, least=0) > _MAX_COMPARABLES:
            raise InputError(
                Setting("n_comparables"),
                f" adds a column for each, so the limit is {_MAX_COMPARABLES}. Ask for fewer.",
            )

    def _adopt(self, model: NeighborModel) -> None:
        super()._adopt(model)
        self._comparables = Comparables(model)

    def _fit(
        self, X: Any, y: Any, groups: Any, sample_weight: Any, labels: Any, target_type: str
    ) -> Self:
        self._check_parameters()
        table = as_table(X)
        problem = self._read_complete(table, y, groups, sample_weight, target_type)
        labels, runner = training_labels(table, labels), Runner(self.n_jobs, None)
        model = self._learn(problem, runner)
        held = held_out_rows(model)
        advance = stage("Predicting held-out rows", len(held), verbose=self.verbose)
        estimates = model.out_of_fold(runner, advance, held)
        self._adopt(model.finished())
        self._labels, self._intervals = labels, None
        if model.target.n_classes:
            predicted = _probabilities(estimates)
        else:
            predicted = estimates[:, 0]
            self._intervals = Intervals.fit(self._model, held, predicted, self.n_jobs)
        self.cv_scores_ = cv_scores(model.target.take(held), predicted)
        self._name_entities(problem)
        return self

    def _estimates(self, rows: Rows, views: Ints) -> Floats:
        advance = stage("Predicting", len(rows), verbose=self.verbose)
        return self._model.features(rows, views, self.n_jobs, advance)

    def _comparable_columns(self, table: Table, found: Found) -> dict[str, Any]:
        return {
            name: label_column(table, self._labels, rows, np.isfinite(distances))
            for name, distances, rows in zip(
                comparable_names(self.n_comparables), found.distances.T, found.rows.T, strict=False
            )
        }


def comparable_names(n_comparables: int) -> list[str]:
    return [f"kin_comparable_{rank + 1}" for rank in range(n_comparables)]


def _probabilities(estimates: Floats) -> Floats:
    probabilities: Floats = softmax(by_class(estimates), axis=1)
    return probabilities


class NeighborRegressor(Regressor, _Predictor):
    __doc__ = (
        "Predict a number by kriging from the nearest rows, under learned distances."
        + _PARAMETERS.replace(
            "    cv :", '    target_scale : {"auto", "linear", "log"}, default="auto"\n    cv :'
        ).replace(
            "    n_comparables :",
            "    coverage : float, default=0.9\n"
            "        Of the interval that `new_columns` and `nearkin apply` give.\n"
            "    n_comparables :",
        )
        + 'target_scale_ : {"linear", "log"}\n        The scale that was chosen.\n    '
    )
    saved_as = "regressor"

    def __init__(
        self,
        metric: Metric | None = None,
        *,
        weights: str = "learn",
        target_scale: str = "auto",
        cv: int = 5,
        group_column: Hashable | None = None,
        time_column: Hashable | None = None,
        random_state: Any = 0,
        n_jobs: int | None = -1,
        verbose: bool = False,
        coverage: float = 0.9,
        n_comparables: int = 3,
    ) -> None:
        super().__init__(
            metric,
            weights=weights,
            cv=cv,
            group_column=group_column,
            time_column=time_column,
            random_state=random_state,
            n_jobs=n_jobs,
            verbose=verbose,
            n_comparables=n_comparables,
        )
        self.target_scale = target_scale
        self.coverage = coverage

    def fit(
        self, X: Any, y: Any, *, groups: Any = None, sample_weight: Any = None, labels: Any = None
    ) -> Self:
        """Learn from the training table.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,)
        groups, sample_weight : array-like of shape (n_rows,), optional
        labels : array-like of shape (n_rows,), optional
            What names a row as a comparable. By default its pandas index label, or its position.

        Returns
        -------
        self
        """
        return self._fit(X, y, groups, sample_weight, labels, "regression")

    def predict(self, X: Any) -> Floats:
        """Predict each row's target.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        return self._estimates(*self._views(as_table(X)))[:, 0]

    def predict_interval(self, X: Any, coverage: float | None = None) -> Floats:
        """A range around each prediction, by normalised conformal prediction.

        It is wider where the row's comparables are far or disagree.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
        coverage : float, optional
            The share of new rows whose target should lie in their range. By default the
            constructor's, which is 0.9.

        Returns
        -------
        ndarray of shape (n_rows, 2): the lower and the upper end
        """
        rows, views = self._views(as_table(X))
        coverage = check_coverage(self.coverage if coverage is None else coverage)
        intervals = require_intervals(self._intervals)
        found = self._comparables.find(rows, views, N_COMPARABLES, self.n_jobs)
        return intervals.around(
            self._comparables, rows, found, self._estimates(rows, views)[:, 0], coverage
        )

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_coverage(self.coverage)

    def compute_columns(self, table: Table, method: str | None) -> dict[str, Array]:
        if method is not None:
            return super().compute_columns(table, method)
        self._check_parameters()
        rows, views = self._views(table)
        columns = {PREDICTION: self._estimates(rows, views)[:, 0]}
        if not self._intervals and not self.n_comparables:
            return columns
        found = self._comparables.find(
            rows, views, max(N_COMPARABLES, self.n_comparables), self.n_jobs
        )
        if self._intervals:
            ends = self._intervals.around(
                self._comparables, rows, found, columns[PREDICTION], self.coverage
            )
            columns.update(zip(INTERVAL, ends.T, strict=True))
        return columns | self._comparable_columns(table, found)


class NeighborClassifier(ProbabilisticClassifier, _Predictor):
    __doc__ = (
        "Predict a class, with probabilities calibrated on held-out rows."
        + _PARAMETERS
        + "classes_ : ndarray\n        The classes, sorted.\n    "
    )
    saved_as = "classifier"

    def fit(
        self, X: Any, y: Any, *, groups: Any = None, sample_weight: Any = None, labels: Any = None
    ) -> Self:
        """Learn from the training table.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,)
        groups, sample_weight : array-like of shape (n_rows,), optional
        labels : array-like of shape (n_rows,), optional
            What names a row as a comparable. By default its pandas index label, or its position.

        Returns
        -------
        self
        """
        return self._fit(X, y, groups, sample_weight, labels, "classification")

    def predict_proba(self, X: Any) -> Floats:
        """Each class's probability.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows, n_classes), in the order of `classes_`
        """
        return _probabilities(self._estimates(*self._views(as_table(X))))

    def compute_columns(self, table: Table, method: str | None) -> dict[str, Array]:
        self._check_parameters()
        columns = super().compute_columns(table, method)
        if method is None and self.n_comparables:
            found = self._comparables.find(*self._views(table), self.n_comparables, self.n_jobs)
            columns |= self._comparable_columns(table, found)
        return columns
