"""The estimate as a model of its own: `NeighborRegressor` and `NeighborClassifier`."""

from collections.abc import Hashable
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from nearkin.metrics.base import Metric
from nearkin.runtime.arrays import Array, Floats, Ints
from nearkin.runtime.checks import check_count
from nearkin.runtime.progress import stage
from nearkin.runtime.state import Node
from nearkin.supervised.base import NeighborEstimator
from nearkin.supervised.model import NeighborModel
from nearkin.supervised.recipe import Recipe
from nearkin.supervised.saved import read_model, write_model
from nearkin.table.frames import Table, as_table
from nearkin.table.rows import Rows

_CALIBRATION_ROWS = 50_000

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

    Attributes
    ----------
    metric_ : Gower or CosineJaccard
        The fitted metric. `metric_.weights_` holds the learned weights by column name.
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
    ) -> None:
        self.metric = metric
        self.weights = weights
        self.cv = cv
        self.group_column = group_column
        self.time_column = time_column
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def explain(self, X: Any, n_neighbors: int | None = None) -> Any:
        """The training rows behind each prediction, and what each contributed.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
        n_neighbors : int, optional
            Show only this many for each row, those that contributed most. By default all 64.

        Returns
        -------
        DataFrame
            A row for each neighbour, largest contribution first, with the columns `query` and
            `neighbor` (row positions), `distance`, `target`, `weight` (the neighbour's share in
            the correction), `contribution` and `trend`. For a regressor, `trend` plus all of a
            query's contributions is its prediction. For a classifier that sum is the log-odds of
            the class in the column `predicted`, before calibration.
        """
        table = as_table(X)
        (rows, views), model = self._views(table), self.model_
        parts, residuals = model.corrections(rows, views)
        every, (outputs, signs, extra) = np.arange(len(rows)), self._explained_outputs(table)
        found = np.isfinite(parts.distances)
        residuals = residuals[every, :, outputs]
        contributions = (signs * parts.gain[every, outputs])[:, None] * parts.shares * residuals
        order = np.argsort(np.where(found, -np.abs(contributions), 1), axis=1, kind="stable")
        if n_neighbors is not None:
            order = order[:, : check_count("n_neighbors", n_neighbors)]
        queries, places = np.nonzero(np.take_along_axis(found, order, 1))
        cells = queries, order[queries, places]
        targets, classes = model.target.values[parts.neighbors[cells]], model.target.classes
        columns = {
            "query": queries,
            "neighbor": parts.neighbors[cells],
            "distance": parts.distances[cells],
            "target": targets if classes is None else classes[targets.astype(np.int64)].tolist(),
            "weight": parts.shares[cells],
            "contribution": contributions[cells],
            "trend": (signs * parts.base[every, outputs])[queries],
        }
        return table.new_frame(columns | {name: v[queries].tolist() for name, v in extra.items()})

    def _save(self) -> dict[str, Any]:
        return write_model(self.model_)

    def _load(self, node: Node) -> None:
        model = read_model(node, self.time_column)
        node["features"].require(model.recipe.features == ("estimate",), "be the estimate alone")
        has_classes = model.target.n_classes > 0
        node["classes"].require(is_classifier(self) == has_classes, "be null for a regressor only")
        self._adopt(model)

    def _explained_outputs(self, table: Table) -> tuple[Ints, Floats, dict[str, Array]]:
        """For each row, the output to explain, its sign, and further columns to show."""
        return np.zeros(table.n_rows, np.int64), np.ones(table.n_rows), {}

    def _learn_from(self, X: Any, y: Any, groups: Any, target_type: str) -> NeighborModel:
        if isinstance(y, np.ndarray) and y.ndim == 2:
            y = column_or_1d(y, warn=True)
        problem = self._read_as(as_table(X), y, groups, None, Recipe.of("estimate", 1), target_type)
        if (is_missing := np.isnan(problem.target.values)).any():
            raise ValueError(f"Input y contains NaN, in row {is_missing.argmax()}. Drop such rows.")
        if problem.target.classes is not None and problem.target.classes.dtype.kind == "f":
            check_classification_targets(problem.target.classes)  # refuses fractions
        return self._learn(problem)

    def _finish(self, model: NeighborModel) -> Self:
        model.forget_folds()
        self._adopt(model)
        return self

    def _views(self, table: Table) -> tuple[Rows, Ints]:
        (rows, times), folds = self._encode(table), self.model_.folds
        return rows, folds.views(folds.folds_of(None, len(rows)), times)

    def _estimates(self, X: Any) -> Floats:
        rows, views = self._views(as_table(X))
        advance = stage("Predicting", len(rows), verbose=self.verbose)
        return self.model_.features(rows, views, self.n_jobs, advance)


class NeighborRegressor(RegressorMixin, _Predictor):
    __doc__ = "Predict a number: a global trend, corrected by the nearest rows." + _PARAMETERS
    _saved_as = "regressor"

    def fit(self, X: Any, y: Any, *, groups: Any = None) -> Self:
        """Learn from the training table.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,)
        groups : array-like of shape (n_rows,), optional

        Returns
        -------
        self
        """
        return self._finish(self._learn_from(X, y, groups, "regression"))

    def predict(self, X: Any) -> Floats:
        """Predict each row's target.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        return self._estimates(X)[:, 0]


class NeighborClassifier(ClassifierMixin, _Predictor):
    __doc__ = (
        "Predict a class, with probabilities calibrated on out-of-fold estimates."
        + _PARAMETERS
        + "classes_ : ndarray\n        The classes, sorted.\n    "
    )
    _saved_as = "classifier"

    def fit(self, X: Any, y: Any, *, groups: Any = None) -> Self:
        """Learn from the training table, and calibrate.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,)
        groups : array-like of shape (n_rows,), optional

        Returns
        -------
        self
        """
        model = self._learn_from(X, y, groups, "classification")
        sample = model.folds.order[:_CALIBRATION_ROWS]
        advance = stage("Calibrating", len(sample), verbose=self.verbose)
        scores = _class_scores(model.training_features(sample, self.n_jobs, advance))
        self.calibration_ = _calibrate(scores, model.target.values[sample].astype(np.int64))
        return self._finish(model)

    def predict_proba(self, X: Any) -> Floats:
        """Each class's probability.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows, n_classes), in the order of `classes_`
        """
        scores = _class_scores(self._estimates(X))
        probabilities: Floats = softmax(
            self.calibration_[0] * scores + self.calibration_[1:], axis=1
        )
        return probabilities

    def predict(self, X: Any) -> Array:
        """Each row's most probable class.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        positions = self.predict_proba(X).argmax(axis=1)
        labels: Array = self.classes_[positions]
        return labels

    def _save(self) -> dict[str, Any]:
        return {**super()._save(), "calibration": self.calibration_}

    def _load(self, node: Node) -> None:
        super()._load(node)
        self.calibration_ = node["calibration"].floats(1 + len(self.classes_))

    def _explained_outputs(self, table: Table) -> tuple[Ints, Floats, dict[str, Array]]:
        predicted = self.predict_proba(table).argmax(axis=1)
        extra = {"predicted": self.classes_[predicted]}
        if len(self.classes_) > 2:
            return predicted, np.ones(len(predicted)), extra
        return np.zeros_like(predicted), 2.0 * predicted - 1, extra


def _class_scores(estimates: Floats) -> Floats:
    """A score for each class, also where two classes share one column of log-odds."""
    return estimates if estimates.shape[1] > 1 else np.hstack([-estimates, estimates]) / 2


def _calibrate(scores: Floats, classes: Ints) -> Floats:
    """Logistic regression with one slope, then an intercept for each class.

    A penalty draws it towards changing nothing, which is what a rare class needs.
    """
    rows = np.arange(len(scores))
    unchanged = np.append(1.0, np.zeros(scores.shape[1]))

    def loss(parameters: Floats) -> tuple[float, Floats]:
        logs = log_softmax(parameters[0] * scores + parameters[1:], axis=1)
        errors = np.exp(logs)
        errors[rows, classes] -= 1
        change = parameters - unchanged
        gradient = np.append(np.sum(errors * scores), errors.sum(axis=0)) + 4 * change
        return 2 * np.sum(change**2) - logs[rows, classes].sum(), gradient

    bounds = [(0.0, None)] + [(None, None)] * scores.shape[1]
    fitted: Floats = minimize(loss, unchanged, jac=True, method="L-BFGS-B", bounds=bounds).x
    return fitted
