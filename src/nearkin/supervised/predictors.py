"""The estimate as a model of its own: `NeighborRegressor` and `NeighborClassifier`."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from nearkin.metrics.base import Metric
from nearkin.runtime.arrays import Array, Floats, Ints
from nearkin.runtime.checks import check_count
from nearkin.runtime.progress import stage
from nearkin.runtime.state import Node
from nearkin.supervised.base import NeighborEstimator
from nearkin.supervised.explanation import explained
from nearkin.supervised.model import Runner
from nearkin.supervised.recipe import Recipe
from nearkin.supervised.stacking import by_class
from nearkin.supervised.targets import weigh_target
from nearkin.table.frames import Table, as_table
from nearkin.table.rows import Rows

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
        (rows, views), classes = self._views(table), self.model_.target.classes
        most = None if n_neighbors is None else check_count("n_neighbors", n_neighbors)
        columns = explained(self.model_, rows, views, most)
        if classes is not None:
            for name in ("target", "predicted"):
                columns[name] = classes[columns[name].astype(np.int64)].tolist()
        return table.new_frame(columns)

    def _load(self, node: Node) -> None:
        super()._load(node)
        model = self.model_
        node["features"].require(
            model.training.recipe.features == ("estimate",), "be the estimate alone"
        )
        has_classes = model.target.n_classes > 0
        node["classes"].require(is_classifier(self) == has_classes, "be null for a regressor only")

    def _fit(self, X: Any, y: Any, groups: Any, sample_weight: Any, target_type: str) -> Self:
        if isinstance(y, np.ndarray) and y.ndim == 2:
            y = column_or_1d(y, warn=True)
        problem = self._read_as(as_table(X), y, groups, None, Recipe.of("estimate", 1), target_type)
        if (is_missing := np.isnan(problem.target.values)).any():
            raise ValueError(f"Input y contains NaN, in row {is_missing.argmax()}. Drop such rows.")
        if problem.target.classes is not None and problem.target.classes.dtype.kind == "f":
            check_classification_targets(problem.target.classes)  # refuses fractions
        problem = replace(problem, target=weigh_target(problem.target, sample_weight))
        self._adopt(self._learn(problem, Runner(self.n_jobs, None)).finished())
        self._name_entities(problem)
        return self

    def _views(self, table: Table) -> tuple[Rows, Ints]:
        (rows, times), folds = self._encode(table), self.model_.folds
        return rows, folds.views(folds.folds_of(None, len(rows)), times)

    def _estimates(self, X: Any) -> Floats:
        rows, views = self._views(as_table(X))
        advance = stage("Predicting", len(rows), verbose=self.verbose)
        return self.model_.features(rows, views, self.n_jobs, advance)


class NeighborRegressor(RegressorMixin, _Predictor):
    __doc__ = (
        "Predict a number by kriging from the nearest rows, under learned distances."
        + _PARAMETERS.replace(
            "    cv :", '    target_scale : {"auto", "linear", "log"}, default="auto"\n    cv :'
        )
        + 'target_scale_ : {"linear", "log"}\n        The scale that was chosen.\n    '
    )
    _saved_as = "regressor"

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
        )
        self.target_scale = target_scale

    def fit(self, X: Any, y: Any, *, groups: Any = None, sample_weight: Any = None) -> Self:
        """Learn from the training table.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,)
        groups, sample_weight : array-like of shape (n_rows,), optional

        Returns
        -------
        self
        """
        return self._fit(X, y, groups, sample_weight, "regression")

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
        "Predict a class, with probabilities calibrated on held-out rows."
        + _PARAMETERS
        + "classes_ : ndarray\n        The classes, sorted.\n    "
    )
    _saved_as = "classifier"

    def fit(self, X: Any, y: Any, *, groups: Any = None, sample_weight: Any = None) -> Self:
        """Learn from the training table.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,)
        groups, sample_weight : array-like of shape (n_rows,), optional

        Returns
        -------
        self
        """
        return self._fit(X, y, groups, sample_weight, "classification")

    def predict_proba(self, X: Any) -> Floats:
        """Each class's probability.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows, n_classes), in the order of `classes_`
        """
        probabilities: Floats = softmax(by_class(self._estimates(X)), axis=1)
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
