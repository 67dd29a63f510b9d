"""`WeightSearch`: column weights tuned against the user's own model and score."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.metrics import check_scoring
from sklearn.pipeline import Pipeline
from sklearn.utils import check_random_state, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from nearkin.metrics.estimator import with_space
from nearkin.metrics.space import MetricSpace
from nearkin.modelling.evaluation import add_features, match_target_type
from nearkin.modelling.fitting import Sample, fit_in_place, safe_copy, safe_table, shield_boosters
from nearkin.modelling.models import given_weights
from nearkin.modelling.scoring import weighted_score
from nearkin.modelling.splits import Split, read_splits
from nearkin.runtime.arrays import Floats
from nearkin.runtime.checks import check_count, check_option
from nearkin.runtime.messages import InputError
from nearkin.runtime.progress import Advance, listening, stage
from nearkin.supervised.features import NeighborFeatures
from nearkin.supervised.hyperparameters import TrendCache
from nearkin.supervised.targets import Target, scored_target, weigh_target
from nearkin.supervised.training_set import TrainingSet
from nearkin.table.estimator import ColumnMaker
from nearkin.table.frames import as_table

_LOG_WEIGHT_LIMIT = 10.0


def _estimator_has(name: str) -> Callable[[Any], bool]:
    return lambda search: hasattr(search.estimator, name)


class _Trials:
    """The sets of weights that have been tried, each with its score in every split."""

    def __init__(
        self,
        space: MetricSpace,
        score: Callable[[MetricSpace], Floats],
        limit: int,
        advance: Advance,
    ) -> None:
        self.columns = np.flatnonzero(space.schema.pooled(space.weights))  # A place counts once.
        self.scores: dict[tuple[float, ...], Floats] = {}
        self._given = space
        self._score = score
        self._limit = limit
        self._advance = advance

    def space(self, weights: tuple[float, ...]) -> MetricSpace:
        """Under these weights of the `columns`. The others' stay 0."""
        every = np.zeros(len(self._given.weights))
        every[self.columns] = weights
        return self._given.with_weights(self._given.by_name(every))

    def negative_score(self, logs: Floats) -> float:
        """What an optimiser is to minimise, from the logs of the weights."""
        weights = np.exp(np.clip(logs, -_LOG_WEIGHT_LIMIT, _LOG_WEIGHT_LIMIT))
        key = tuple((weights / weights.mean()).tolist())
        if key not in self.scores:
            if len(self.scores) == self._limit:
                return 1e300  # the optimiser may ask for a few more
            with listening(None):
                self.scores[key] = self._score(self.space(key))
            self._advance(1)
        return -float(np.nan_to_num(self.scores[key].mean(), nan=-1e300))


class WeightSearch(MetaEstimatorMixin, ColumnMaker):
    """Tune the metric's weights for the held-out score of your own model.

    A trial cross-validates `estimator` on the table's columns plus `features`, under one set of
    weights, used as they are. The first trial has equal weights, and the second the metric's own,
    if they differ. A weight of zero stays zero.

    Parameters
    ----------
    features : NeighborFeatures
        The features whose metric's weights are tuned.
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
        Decides the folds and the random draws.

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

    See Also
    --------
    NeighborFeatures : Learns weights from the target by itself, in much less time.

    Notes
    -----
    The methods are random search [1]_, and Powell's derivative-free COBYLA [2]_.

    References
    ----------
    .. [1] J. Bergstra and Y. Bengio (2012). Random search for hyper-parameter optimization.
       Journal of Machine Learning Research 13.
    .. [2] M. J. D. Powell (1994). A direct search optimization method that models the objective
       and constraint functions by linear interpolation. Advances in Optimization and Numerical
       Analysis.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> import nearkin as nk
    >>> cars = nk.datasets.load_auto_mpg(library="polars")
    >>> search = nk.WeightSearch(nk.NeighborFeatures(["mean"]), Ridge(), n_iter=3, cv=2)
    >>> list(search.fit(cars["weight", "year"], cars["mpg"]).best_weights_)
    ['weight', 'year']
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
            The training table, without the target.
        y : array-like of shape (n_rows,)
            The target, which no row may lack.
        groups : array-like of shape (n_rows,), optional
            In place of the features' `group_column`.
        sample_weight : array-like of shape (n_rows,), optional
            For the features, the model and the scores.

        Returns
        -------
        self
            The fitted search.
        """
        check_option("method", self.method, ("random", "optimize"))
        n_trials = check_count("n_iter", self.n_iter)
        table = as_table(X)
        random = check_random_state(self.random_state)
        features = self._fixed_features(random)
        data = features.training_set(table, y, groups, None)
        if np.isnan(data.target.values).any():
            raise InputError("Input y contains NaN. Drop the rows without a target.")
        data = replace(data, target=weigh_target(data.target, sample_weight))
        rows = data.labelled
        splits = read_splits(self.cv, X, data, rows, int(random.randint(2**31)))
        advance = stage("Trying weights", n_trials, verbose=features.verbose)
        trials = _Trials(data.space, self._scorer(features, data, splits), n_trials, advance)
        schema = data.space.schema
        self._try_weights(trials, schema.pooled(data.space.weights)[trials.columns], random)

        tried = list(trials.scores)
        scores = np.array(list(trials.scores.values()))
        means = scores.mean(axis=1)
        if np.isnan(means).all():
            raise ValueError("Every trial scored NaN. Use fewer folds, or another scoring.")
        self.best_index_ = int(np.nanargmax(means))
        self.best_score_ = float(scores[self.best_index_].mean())
        best = with_space(features.own_metric(), trials.space(tried[self.best_index_]))
        self.best_weights_ = dict(best.weights_)
        columns = {"trial": np.arange(len(tried)), "score": means, "score_sd": scores.std(axis=1)}
        for j, weights in zip(trials.columns, np.array(tried).T, strict=True):
            columns[f"weight_{schema.used[j].compared_as}"] = weights
        self.trials_ = table.new_frame(columns)

        # Step by step, since how a Pipeline passes groups and weights depends on a global setting.
        features.set_params(metric=clone(best))
        richer = as_table(features.fit_transform(X, y, groups=groups, sample_weight=sample_weight))
        model = self._fitted_model(richer.take(rows), data.target.take(rows))
        self.best_estimator_ = Pipeline([("features", features), ("model", model)])
        if richer.is_frame and richer.library != "pandas":
            shield_boosters(self.best_estimator_)
        data.space.schema.describe_input(self)
        return self

    def _try_weights(self, trials: _Trials, given: Floats, random: np.random.RandomState) -> None:
        """First equal weights and the given ones, and then those of the method."""
        logs = np.log(given)
        start = min((np.zeros(len(given)), logs - logs.mean()), key=trials.negative_score)
        if self.method == "optimize":
            options = {"rhobeg": 1.5, "maxiter": self.n_iter + len(given) + 2}
            minimize(trials.negative_score, start, method="COBYLA", options=options)
        else:
            for _ in range(self.n_iter):
                trials.negative_score(np.log(random.exponential(size=len(given))))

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
        self, features: NeighborFeatures, data: TrainingSet, splits: list[Split]
    ) -> Callable[[MetricSpace], Floats]:
        """A function from a distance to its score in each split, which encodes nothing."""
        quiet = clone(features).set_params(verbose=False)
        trends: list[TrendCache] = [{} for _ in splits]

        def score(space: MetricSpace) -> Floats:
            weighted = replace(data, space=space)
            scores = []
            for (train_rows, test_rows), cache in zip(splits, trends, strict=True):
                train, test, _ = add_features(
                    quiet, weighted.take(train_rows), weighted.take(test_rows), cache
                )
                model = self._fitted_model(train.frame(), train.target)
                scores.append(self._score(model, self._sample(test.frame(), test.target)))
            return np.array(scores)

        return score

    def _sample(self, X: Any, target: Target) -> Sample:
        return Sample(safe_table(self.estimator, X), target.labels(), given_weights(target))

    def _fitted_model(self, X: Any, target: Target) -> Any:
        return fit_in_place(safe_copy(self.estimator), self._sample(X, target))

    def _score(self, model: Any, test: Sample) -> float:
        return weighted_score(check_scoring(self.estimator, self.scoring), model, test)

    @property
    def classes_(self) -> Any:
        """The classes of the refitted model."""
        return self.best_estimator_.classes_

    def predict(self, X: Any) -> Any:
        """Call `predict` of `best_estimator_`.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
            The rows, with the columns that `fit` saw.

        Returns
        -------
        ndarray of shape (n_rows,)
            The predictions.
        """
        check_is_fitted(self)
        return self.best_estimator_.predict(X)

    @available_if(_estimator_has("predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        """Call `predict_proba` of `best_estimator_`.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
            The rows, with the columns that `fit` saw.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            As the model gives them.
        """
        check_is_fitted(self)
        return self.best_estimator_.predict_proba(X)

    @available_if(_estimator_has("decision_function"))  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Any:
        """Call `decision_function` of `best_estimator_`.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
            The rows, with the columns that `fit` saw.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_classes)
            As the model gives them.
        """
        check_is_fitted(self)
        return self.best_estimator_.decision_function(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The score of `best_estimator_` on these rows, by `scoring`.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
            The rows, with the columns that `fit` saw.
        y : array-like of shape (n_rows,)
            Their targets.
        sample_weight : array-like of shape (n_rows,), optional
            How much each row counts.

        Returns
        -------
        float
            Greater is better.
        """
        check_is_fitted(self)
        features = self.best_estimator_["features"]
        y = scored_target(as_table(X), y, getattr(features, "classes_", None))
        richer = safe_table(self.estimator, features.transform(X))
        return self._score(self.best_estimator_["model"], Sample(richer, y, sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inner = get_tags(self.estimator)
        tags.target_tags.required = True
        tags.estimator_type = inner.estimator_type
        tags.classifier_tags = inner.classifier_tags
        tags.regressor_tags = inner.regressor_tags
        tags.input_tags.allow_nan = inner.input_tags.allow_nan
        return tags
