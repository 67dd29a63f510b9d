"""`BlendRegressor` and `BlendClassifier`: any model and the neighbours, combined by stacking."""

from collections.abc import Hashable
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from nearkin.metrics.base import Metric
from nearkin.modelling.baselines import default_model
from nearkin.modelling.ensemble import Ensemble
from nearkin.modelling.models import Inputs, Sample, UsersModel
from nearkin.modelling.splits import make_splits
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.progress import stage
from nearkin.supervised.base import ProbabilisticClassifier, Regressor
from nearkin.supervised.comparables import Comparables
from nearkin.supervised.features import NeighborFeatures
from nearkin.supervised.held_out import held_out_rows
from nearkin.supervised.intervals import N_COMPARABLES, Intervals, check_coverage, require_intervals
from nearkin.supervised.targets import loss
from nearkin.table.estimator import ColumnMaker
from nearkin.table.frames import Table, as_table

_DETAILS = """

    The three members are the model, the estimate of `NeighborFeatures`, and the model with that
    estimate as a feature. Each model is the mean of one fit a fold. The members' weights sum to 1
    and minimise the out-of-fold loss, as in Breiman's stacked regressions.

    Parameters
    ----------
    estimator : estimator, optional
        Any scikit-learn model; a classifier needs `predict_proba`. It gets the columns of `X`, or
        numbers made of them if it refuses those. By default histogram gradient boosting, stopped
        early on the fold that it left out, or a forest for more than ten classes.
    metric : Gower or CosineJaccard, optional
    weights : {"learn", "metric"}, default="learn"
    cv : int, default=5
    group_column, time_column : column name, optional
    random_state : int, RandomState or None, default=0
    n_jobs : int, default=-1
    verbose : bool, default=False
        All as for `NeighborFeatures`. Your own `estimator` keeps its seed and its threads.

    Attributes
    ----------
    members_ : DataFrame
        Each `member`, its `weight` and its out-of-fold `loss`: the RMSE or the log-loss.
    loss_ : float
        The out-of-fold loss of the blend.
    features_ : NeighborFeatures
        The fitted features.
    """


class _Blend(ColumnMaker):
    def __init__(
        self,
        estimator: Any = None,
        *,
        metric: Metric | None = None,
        weights: str = "learn",
        cv: int = 5,
        group_column: Hashable | None = None,
        time_column: Hashable | None = None,
        random_state: Any = 0,
        n_jobs: int | None = -1,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.metric = metric
        self.weights = weights
        self.cv = cv
        self.group_column = group_column
        self.time_column = time_column
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Fit the members, and weigh them.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,)
        sample_weight : array-like of shape (n_rows,), optional
        groups : array-like of shape (n_rows,), optional
            In place of `group_column`.

        Returns
        -------
        self
        """
        shared = {k: v for k, v in self.get_params(deep=False).items() if k != "estimator"}
        target_type = "classification" if is_classifier(self) else "regression"
        features = NeighborFeatures(target_type=target_type, known_rows="new", **shared)
        table = as_table(X)
        problem = features._read_complete(table, y, groups, sample_weight, target_type)
        has_weight = ~np.isnan(problem.target.values)
        sample = Sample.of(table, problem).take(np.flatnonzero(has_weight))
        target, seed = sample.problem.target, check_random_state(self.random_state).randint(2**31)
        splits = make_splits(sample.problem, self.cv, seed)
        model = (
            default_model(target, seed)
            if self.estimator is None
            else UsersModel(self.estimator, sample, seed)
        )
        values = features._fit(sample.problem)
        features._name_entities(sample.problem)
        sample = sample.adding(features.get_feature_names_out(), values)
        advance = stage("Fitting the models", 2 * len(splits), verbose=self.verbose)
        self._stack = stack = Ensemble.fit(model, sample, splits, self.n_jobs, advance)
        members, tested = stack.out_of_fold(sample.inputs), target.take(stack.tested)
        self.members_ = table.new_frame(
            {
                "member": list(members),
                "weight": list(stack.weights.values()),
                "loss": [loss(tested, predicted) for predicted in members.values()],
            }
        )
        predicted = stack.combine(members)
        self.loss_, self.features_ = loss(tested, predicted), features
        if not target.n_classes:
            self._calibrate(stack.tested, predicted)
        problem.metric.space_.schema.describe_input(self)
        if target.classes is not None:
            self.classes_ = target.classes
        return self

    def _calibrate(self, tested: Ints, predicted: Floats) -> None:
        model = self.features_._model
        held, places, _ = np.intersect1d(tested, held_out_rows(model), return_indices=True)
        self._intervals = Intervals.fit(model, held, predicted[places], self.n_jobs)
        self._comparables = Comparables(model)

    def _blend(self, X: Any) -> Floats:
        check_is_fitted(self)
        table, features = as_table(X), self.features_
        rows, times = features._encode(table)
        if not len(rows):
            return np.empty((0, len(self.classes_)) if is_classifier(self) else 0)
        fitted = features.metric_.space_.schema.names
        if table.names != fitted and features.metric_.space_.schema.matches_by_name(table):
            # The user's model expects the columns of fit, in their order.
            table = Table(table.without([name for name in table.names if name not in fitted]))
            table = Table(table.with_columns({}, first=fitted))
        inputs = Inputs(table, np.arange(len(rows)), rows)
        values = features._row_values(rows, None, times)
        inputs = inputs.adding(features.get_feature_names_out(), values)
        pooled = self._stack.combine(self._stack.members(inputs, times))
        return features._model.toward_copies(rows, times, pooled)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


class BlendRegressor(Regressor, _Blend):
    __doc__ = "Predict a number by a model and the nearest rows together." + _DETAILS.replace(
        "    cv :", '    target_scale : {"auto", "linear", "log"}, default="auto"\n    cv :'
    )

    def __init__(
        self,
        estimator: Any = None,
        *,
        metric: Metric | None = None,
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
            estimator,
            metric=metric,
            weights=weights,
            cv=cv,
            group_column=group_column,
            time_column=time_column,
            random_state=random_state,
            n_jobs=n_jobs,
            verbose=verbose,
        )
        self.target_scale = target_scale

    def predict(self, X: Any) -> Floats:
        """Predict each row's target.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        return self._blend(X)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Floats:
        """A range around each prediction, as `NeighborRegressor.predict_interval` gives.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
        coverage : float, default=0.9
            The share of new rows whose target should lie in their range.

        Returns
        -------
        ndarray of shape (n_rows, 2): the lower and the upper end
        """
        table, coverage = as_table(X), check_coverage(coverage)
        predicted, intervals = self._blend(table), require_intervals(self._intervals)
        rows, views = self.features_._views(table)
        found = self._comparables.find(rows, views, N_COMPARABLES, self.n_jobs)
        return intervals.around(self._comparables, rows, found, predicted, coverage)


class BlendClassifier(ProbabilisticClassifier, _Blend):
    __doc__ = (
        "Predict a class by a model and the nearest rows together."
        + _DETAILS
        + "classes_ : ndarray\n        The classes, sorted.\n    "
    )

    def predict_proba(self, X: Any) -> Floats:
        """Each class's probability.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows, n_classes), in the order of `classes_`
        """
        return self._blend(X)
