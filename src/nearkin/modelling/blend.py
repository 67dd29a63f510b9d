"""`BlendRegressor` and `BlendClassifier`: any model and the neighbours, combined by stacking."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from nearkin.metrics.base import Metric
from nearkin.modelling.baselines import default_model
from nearkin.modelling.ensemble import Ensemble
from nearkin.modelling.models import Model
from nearkin.modelling.splits import make_splits
from nearkin.modelling.users_model import UsersModel
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.progress import stage
from nearkin.supervised.base import ProbabilisticClassifier, Regressor
from nearkin.supervised.comparables import Comparables
from nearkin.supervised.features import NeighborFeatures
from nearkin.supervised.held_out import held_out_rows
from nearkin.supervised.intervals import N_COMPARABLES, Intervals, check_coverage, require_intervals
from nearkin.supervised.targets import loss
from nearkin.supervised.training_set import Inputs
from nearkin.table.estimator import ColumnMaker
from nearkin.table.frames import Table, as_table


class _Blend(ColumnMaker):
    target_type: str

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
            The training table, without the target.
        y : array-like of shape (n_rows,)
            The target, which no row may lack.
        sample_weight : array-like of shape (n_rows,), optional
            How much each row's target counts; only their ratios matter.
        groups : array-like of shape (n_rows,), optional
            In place of `group_column`.

        Returns
        -------
        self
            The fitted estimator.
        """
        shared = self.get_params(deep=False)
        del shared["estimator"]
        features = NeighborFeatures(target_type=self.target_type, known_rows="new", **shared)
        table = as_table(X)
        data = features.training_set(table, y, groups, sample_weight, complete=True)
        with_target = data.labelled  # a row of weight 0 counts as one without a target
        data = data.take(with_target)
        seed = check_random_state(self.random_state).randint(2**31)
        make_splits(data, self.cv, seed)  # refuses too few rows before any work is done
        model: Model
        if self.estimator is None:
            model = default_model(data.target, seed)
        else:
            model = UsersModel(self.estimator, data, seed)

        values = features.fit_training_set(data)
        usable = np.setdiff1d(data.labelled, features.wild_rows_)
        data = data.with_features(features.model_.column_names, values).take(usable)
        splits = make_splits(data, self.cv, seed)
        advance = stage("Fitting the models", 2 * len(splits), verbose=self.verbose)
        ensemble = Ensemble.fit(model, data, splits, self.n_jobs, advance)

        members = ensemble.out_of_fold(data)
        predicted = ensemble.combine(members)
        tested = data.target.take(ensemble.tested)
        self._ensemble = ensemble
        self.features_ = features
        self.wild_rows_ = with_target[features.wild_rows_]
        self.members_ = table.new_frame(
            {
                "member": list(members),
                "weight": list(ensemble.weights.values()),
                "loss": [loss(tested, own) for own in members.values()],
            }
        )
        self.loss_ = loss(tested, predicted)
        if data.target.classes is None:
            self._calibrate(usable[ensemble.tested], predicted)
        else:
            self.classes_ = data.target.classes
        data.space.schema.describe_input(self)
        return self

    def _calibrate(self, tested: Ints, predicted: Floats) -> None:
        model = self.features_.model_
        held, places, _ = np.intersect1d(tested, held_out_rows(model), return_indices=True)
        self._intervals = Intervals.fit(model, held, predicted[places], self.n_jobs)
        self._comparables = Comparables(model)

    def _read_inputs(self, X: Any) -> Inputs:
        check_is_fitted(self)
        table = as_table(X)
        inputs = self.features_.read_inputs(table)
        schema = self.features_.metric_.space_.schema
        if table.names != schema.names and schema.matches_by_name(table):
            # The user's model expects the columns of fit, in their order.
            table = Table(table.without([name for name in table.names if name not in schema.names]))
            table = Table(table.with_columns({}, first=schema.names))
        return replace(inputs, table=table)

    def _blend(self, inputs: Inputs) -> Floats:
        if not len(inputs):
            return np.empty((0, len(self.classes_)) if is_classifier(self) else 0)
        model = self.features_.model_
        advance = stage("Features of new rows", len(inputs), verbose=self.verbose)
        values = model.features(inputs.rows, model.new_splits(inputs), self.n_jobs, advance)
        inputs = inputs.with_features(model.column_names, values)
        members = self._ensemble.members(inputs, inputs.times)
        return self._ensemble.blend(members, inputs, model)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


class BlendRegressor(Regressor, _Blend):
    """Predict a number by a model and the nearest rows together.

    There are three members: the model, the estimate of `NeighborFeatures`, and the model with that
    estimate as a feature. Each model is the mean of one fit a fold.

    Parameters
    ----------
    estimator : estimator, optional
        Any scikit-learn regressor. It gets the columns of `X`, or numbers made
        of them if it refuses those, and keeps its own seed and threads. By default histogram
        gradient boosting, stopped early on the fold that it left out.
    metric : Gower or CosineJaccard, optional
        Copied and fitted on the training table. By default `Gower()`.
    weights : {"learn", "metric"}, default="learn"
        Whether to learn the columns' weights from the target, or to use the metric's as they are.
    target_scale : {"auto", "linear", "log"}, default="auto"
        The scale on which the target is learned. "auto" takes logs of a skewed one where they
        predict it better. A prediction is a mean in the target's own units either way.
    cv : int, default=5
        The number of folds, on which the model is tuned and scored.
    group_column : column name, optional
        Rows of one group share a fold, so the scores are those for new groups. The column stays
        out of the distance.
    time_column : column name, optional
        A prediction uses earlier periods only, and the scores are those for later rows.
    random_state : int, RandomState or None, default=0
        Decides the folds and the learning's random batches.
    n_jobs : int, default=-1
        Threads; -1 means one for each core. Results do not depend on it.
    verbose : bool, default=False
        Whether to name each stage on standard error.

    Attributes
    ----------
    members_ : DataFrame
        Each `member`, its `weight` and its out-of-fold `loss`, which is the RMSE.
    loss_ : float
        The out-of-fold loss of the blend.
    features_ : NeighborFeatures
        The fitted features.
    wild_rows_ : ndarray
        The positions of the training rows that were set aside because their target is wild.

    See Also
    --------
    BlendClassifier : The same for classes.
    NeighborRegressor : The nearest rows alone, with comparables.
    evaluate : Compare the blend with its members on your table.

    Notes
    -----
    The members' weights are not negative, sum to 1 and minimise the out-of-fold loss, as in
    stacked regressions [1]_.

    References
    ----------
    .. [1] L. Breiman (1996). Stacked regressions. Machine Learning 24.

    Examples
    --------
    >>> import nearkin as nk
    >>> cars = nk.datasets.load_auto_mpg(library="polars")
    >>> X, y = cars.drop("mpg", "name"), cars["mpg"]
    >>> model = nk.BlendRegressor(cv=2).fit(X[3:], y[3:])
    >>> model.members_["member"].to_list()
    ['model', 'estimate', 'model with features']
    >>> model.predict_interval(X[:3]).shape
    (3, 2)
    """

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
            The rows, with the columns that `fit` saw.

        Returns
        -------
        ndarray of shape (n_rows,)
            The expected target of each row.
        """
        return self._blend(self._read_inputs(X))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Floats:
        """A range around each prediction, as `NeighborRegressor.predict_interval` gives.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
            The rows, with the columns that `fit` saw.
        coverage : float, default=0.9
            The share of new rows whose target should lie in their range.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            The lower and the upper end.
        """
        coverage = check_coverage(coverage)
        inputs = self._read_inputs(X)
        predicted = self._blend(inputs)
        intervals = require_intervals(self._intervals)
        found = self._comparables.find(inputs, N_COMPARABLES, self.n_jobs)
        return intervals.around(self._comparables, inputs.rows, found, predicted, coverage)


class BlendClassifier(ProbabilisticClassifier, _Blend):
    """Predict a class by a model and the nearest rows together.

    There are three members: the model, the estimate of `NeighborFeatures`, and the model with that
    estimate as a feature. Each model is the mean of one fit a fold.

    Parameters
    ----------
    estimator : estimator, optional
        Any classifier with `predict_proba`. It gets the columns of `X`, or numbers made
        of them if it refuses those, and keeps its own seed and threads. By default histogram
        gradient boosting, stopped early on the fold that it left out, or for more than ten
        classes a forest.
    metric : Gower or CosineJaccard, optional
        Copied and fitted on the training table. By default `Gower()`.
    weights : {"learn", "metric"}, default="learn"
        Whether to learn the columns' weights from the target, or to use the metric's as they are.
    cv : int, default=5
        The number of folds, on which the model is tuned and scored.
    group_column : column name, optional
        Rows of one group share a fold, so the scores are those for new groups. The column stays
        out of the distance.
    time_column : column name, optional
        A prediction uses earlier periods only, and the scores are those for later rows.
    random_state : int, RandomState or None, default=0
        Decides the folds and the learning's random batches.
    n_jobs : int, default=-1
        Threads; -1 means one for each core. Results do not depend on it.
    verbose : bool, default=False
        Whether to name each stage on standard error.

    Attributes
    ----------
    members_ : DataFrame
        Each `member`, its `weight` and its out-of-fold `loss`, which is the log-loss.
    loss_ : float
        The out-of-fold loss of the blend.
    features_ : NeighborFeatures
        The fitted features.
    classes_ : ndarray
        The classes, sorted.

    See Also
    --------
    BlendRegressor : The same for numbers.
    NeighborClassifier : The nearest rows alone, with comparables.
    evaluate : Compare the blend with its members on your table.

    Notes
    -----
    The members' weights are not negative, sum to 1 and minimise the out-of-fold loss, as in
    stacked regressions [1]_.

    References
    ----------
    .. [1] L. Breiman (1996). Stacked regressions. Machine Learning 24.

    Examples
    --------
    >>> import nearkin as nk
    >>> cars = nk.datasets.load_auto_mpg(library="polars")
    >>> X, y = cars.drop("origin", "name"), cars["origin"]
    >>> nk.BlendClassifier(cv=2).fit(X[1:], y[1:]).predict(X[:1]).tolist()
    ['USA']
    """

    def predict_proba(self, X: Any) -> Floats:
        """Each class's probability.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
            The rows, with the columns that `fit` saw.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            In the order of `classes_`.
        """
        return self._blend(self._read_inputs(X))
