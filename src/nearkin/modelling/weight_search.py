"""`WeightSearch`: column weights tuned against the user's own model and score."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize
from sklearn import config_context
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.metrics import check_scoring
from sklearn.pipeline import Pipeline
from sklearn.utils import check_random_state, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from nearkin.metrics.base import Metric
from nearkin.metrics.estimator import with_space
from nearkin.modelling.evaluation import match_target_type
from nearkin.modelling.models import fit_copy, given_weights
from nearkin.modelling.splits import Split, read_splits
from nearkin.runtime.arrays import Floats
from nearkin.runtime.checks import check_count, check_option
from nearkin.runtime.progress import listening, stage
from nearkin.supervised.base import Problem
from nearkin.supervised.features import NeighborFeatures
from nearkin.supervised.targets import scored_target, weigh_target
from nearkin.supervised.tuning import TrendCache
from nearkin.table.estimator import ColumnMaker
from nearkin.table.frames import Table, as_table

_LOG_WEIGHT_LIMIT = 10.0


def _estimator_has(name: str) -> Callable[[Any], bool]:
    return lambda search: hasattr(search.estimator, name)


class WeightSearch(MetaEstimatorMixin, ColumnMaker):
    """Tune the metric's weights for the held-out score of your own model.

    A trial cross-validates `estimator` on the table's columns plus `features`, under one set of
    weights, used as they are. The first trial has equal weights, and the second the metric's own,
    if they differ. A weight of zero stays zero.

    Parameters
    ----------
    features : NeighborFeatures
    estimator : estimator
        It must accept the columns of `X`, followed by the `kin_*` columns.
    method : {"random", "optimize"}, default="random"
        Random draws, or SciPy's COBYLA on the logs of the weights. The latter spends a trial on
        each column before it starts to climb.
    n_iter : int, default=100
        The most trials.
    cv : int, splitter or iterable of splits, default=5
        A number of folds, or None for five, are made as in `evaluate`: shuffled, with the classes
        spread evenly, and with respect for copies and for the groups and time of `features`.
    scoring : str or callable, optional
        As in scikit-learn: greater is better. By default the estimator's `score`.
    random_state : int, RandomState or None, default=0

    Attributes
    ----------
    best_weights_ : dict
        By column name, averaging 1.
    best_score_ : float
        Being the best of many, it flatters. Judge the result on other rows.
    best_index_ : int
        The best row of `trials_`; the earliest of equals.
    best_estimator_ : Pipeline
        The steps "features" and "model", refitted on all rows with the best weights.
    trials_ : DataFrame
        `trial`, `score`, `score_sd` over the folds, and `weight_<column>` for each column.
    """

    def __init__(
        self,
        features: NeighborFeatures,
        estimator: Any,
        method: str = "random",
        n_iter: int = 100,
        cv: Any = 5,
        scoring: Any = None,
        *,
        random_state: Any = 0,
    ) -> None:
        self.features = features
        self.estimator = estimator
        self.method = method
        self.n_iter = n_iter
        self.cv = cv
        self.scoring = scoring
        self.random_state = random_state

    def fit(self, X: Any, y: Any, *, groups: Any = None, sample_weight: Any = None) -> Self:
        """Run the trials, and refit with the best weights.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,)
        groups : array-like of shape (n_rows,), optional
        sample_weight : array-like of shape (n_rows,), optional
            For the features, the model and the scores.

        Returns
        -------
        self
        """
        check_option("method", self.method, ("random", "optimize"))
        n_trials = check_count("n_iter", self.n_iter)
        table, random = as_table(X), check_random_state(self.random_state)
        features = self._fixed_features(random)
        problem = features._read(table, y, groups)
        if np.isnan(problem.target.values).any():
            raise ValueError("Input y contains NaN. Drop the rows without a target.")
        given = {name: weight for name, weight in problem.metric.weights_.items() if weight > 0}
        problem = replace(problem, target=weigh_target(problem.target, sample_weight))
        rows = np.flatnonzero(~np.isnan(problem.target.values))
        splits = read_splits(self.cv, X, problem, rows, int(random.randint(2**31)))
        score = self._scorer(features, table, problem, splits)
        advance = stage("Trying weights", n_trials, verbose=features.verbose)
        tried: dict[tuple[float, ...], tuple[Metric, Floats]] = {}

        def negative_score(logs: Floats) -> float:
            weights = np.exp(np.clip(logs, -_LOG_WEIGHT_LIMIT, _LOG_WEIGHT_LIMIT))
            key = tuple((weights / weights.mean()).tolist())
            if key not in tried:
                if len(tried) == n_trials:
                    return 1e300  # the optimiser may ask for a few more
                trial = problem.metric.weights_ | dict(zip(given, key, strict=True))
                metric = with_space(problem.metric, problem.metric.space_.with_weights(trial))
                with listening(None):
                    tried[key] = clone(metric), score(metric)
                advance(1)
            return -float(np.nan_to_num(tried[key][1].mean(), nan=-1e300))

        own = np.log(list(given.values()))
        start = min((np.zeros(len(given)), own - own.mean()), key=negative_score)
        if self.method == "optimize":
            options = {"rhobeg": 1.5, "maxiter": n_trials + len(given) + 2}
            minimize(negative_score, start, method="COBYLA", options=options)
        else:
            for _ in range(n_trials):
                negative_score(np.log(random.exponential(size=len(given))))

        scores = np.array([each for _, each in tried.values()])
        if np.isnan(scores.mean(axis=1)).all():
            raise ValueError("Every trial scored NaN. Use fewer folds, or another scoring.")
        self.best_index_ = int(np.nanargmax(scores.mean(axis=1)))
        self.best_score_ = float(scores[self.best_index_].mean())
        best = list(tried.values())[self.best_index_][0]
        self.best_weights_ = dict(best.weights)  # type: ignore[arg-type]
        columns = {
            "trial": np.arange(len(tried)),
            "score": scores.mean(1),
            "score_sd": scores.std(1),
        }
        by_name = zip(given, np.array(list(tried)).T, strict=True)
        self.trials_ = table.new_frame(columns | {f"weight_{name}": w for name, w in by_name})
        # Step by step, since how a Pipeline passes groups and weights depends on a global setting.
        features.set_params(metric=best)
        richer = as_table(features.fit_transform(X, y, groups=groups, sample_weight=sample_weight))
        target = problem.target.take(rows)
        model = fit_copy(self.estimator, richer.take(rows), target.labels(), given_weights(target))
        self.best_estimator_ = Pipeline([("features", features), ("model", model)])
        problem.metric.space_.schema.describe_input(self)
        return self

    def _fixed_features(self, random: np.random.RandomState) -> NeighborFeatures:
        if not isinstance(self.features, NeighborFeatures):
            raise TypeError(f"features must be a NeighborFeatures; got {self.features!r}.")
        features: NeighborFeatures = clone(self.features)
        features.set_params(weights="metric", keep_columns=True)
        if not isinstance(features.random_state, Integral):  # every trial needs the same folds
            features.set_params(random_state=int(random.randint(2**31)))
        if features.target_type == "auto":
            match_target_type(features, self.estimator)
        return features

    def _scorer(
        self, features: NeighborFeatures, table: Table, problem: Problem, splits: list[Split]
    ) -> Callable[[Metric], Floats]:
        """A function from a fitted metric to its score in each split, which encodes nothing."""
        quiet = clone(features).set_params(verbose=False, keep_columns=False)
        trends: list[TrendCache] = [{} for _ in splits]

        def score_split(metric: Metric, split: Split, cache: TrendCache) -> float:
            train, test = (replace(problem, metric=metric).take(side) for side in split)
            on_train, on_test = quiet._fit(train, trends=cache), quiet._held_out(test)
            names = list(quiet.get_feature_names_out())
            a, b = (
                Table(table.take(side)).beside(names, values)
                for side, values in zip(split, (on_train, on_test), strict=True)
            )
            fitted = fit_copy(self.estimator, a, train.target.labels(), given_weights(train.target))
            return self._score(fitted, b, test.target.labels(), given_weights(test.target))

        return lambda metric: np.array(
            [score_split(metric, *each) for each in zip(splits, trends, strict=True)]
        )

    def _score(self, model: Any, X: Any, y: Any, weights: Any) -> float:
        scorer = check_scoring(self.estimator, self.scoring)
        with config_context(enable_metadata_routing=False):  # the weights need no request
            return float(
                scorer(model, X, y, **{} if weights is None else {"sample_weight": weights})
            )

    @property
    def classes_(self) -> Any:
        """The classes of the refitted model."""
        return self.best_estimator_.classes_

    def predict(self, X: Any) -> Any:
        """`predict` of `best_estimator_`.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        check_is_fitted(self)
        return self.best_estimator_.predict(X)

    @available_if(_estimator_has("predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        """`predict_proba` of `best_estimator_`.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
        """
        check_is_fitted(self)
        return self.best_estimator_.predict_proba(X)

    @available_if(_estimator_has("decision_function"))  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Any:
        """`decision_function` of `best_estimator_`.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_classes)
        """
        check_is_fitted(self)
        return self.best_estimator_.decision_function(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The score of `best_estimator_` on these rows, by `scoring`.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,)
        sample_weight : array-like of shape (n_rows,), optional

        Returns
        -------
        float
        """
        check_is_fitted(self)
        features, model = self.best_estimator_
        y = scored_target(X, y, getattr(features, "classes_", None))
        return self._score(model, features.transform(X), y, sample_weight)

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.estimator_type, tags.target_tags.required = inner.estimator_type, True
        tags.classifier_tags, tags.regressor_tags = inner.classifier_tags, inner.regressor_tags
        tags.input_tags.allow_nan = inner.input_tags.allow_nan
        return tags
