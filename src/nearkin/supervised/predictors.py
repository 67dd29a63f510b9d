"""The estimate as a model of its own: `NeighborRegressor` and `NeighborClassifier`."""

from collections.abc import Hashable
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from nearkin.metrics.base import Metric
from nearkin.metrics.estimator import with_space
from nearkin.runtime.arrays import Array, Floats
from nearkin.runtime.checks import check_count
from nearkin.runtime.messages import InputError, Setting
from nearkin.runtime.progress import stage
from nearkin.runtime.state import Node
from nearkin.search.calipers import Within
from nearkin.search.restrictions import Limits, column_list
from nearkin.supervised.base import NeighborEstimator, ProbabilisticClassifier, Regressor
from nearkin.supervised.comparables import Comparables, Found
from nearkin.supervised.explanation import explained
from nearkin.supervised.held_out import cv_scores, held_out_rows
from nearkin.supervised.intervals import N_COMPARABLES, Intervals, check_coverage, require_intervals
from nearkin.supervised.labels import label_column, load_labels, save_labels, training_labels
from nearkin.supervised.model import NeighborModel, fit_neighbor_model
from nearkin.supervised.stacking import probabilities_of
from nearkin.supervised.training_set import Inputs
from nearkin.table.estimator import INTERVAL, PREDICTION
from nearkin.table.frames import Table, as_table

_MAX_COMPARABLES = 100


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

    def fit(
        self, X: Any, y: Any, *, groups: Any = None, sample_weight: Any = None, labels: Any = None
    ) -> Self:
        """Learn from the training table.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
            The training table, without the target.
        y : array-like of shape (n_rows,)
            The target, which no row may lack.
        groups : array-like of shape (n_rows,), optional
            In place of `group_column`.
        sample_weight : array-like of shape (n_rows,), optional
            How much each row's target counts; only their ratios matter.
        labels : array-like of shape (n_rows,), optional
            What names a row as a comparable. By default its pandas index label, or its position.

        Returns
        -------
        self
            The fitted estimator.
        """
        table = as_table(X)
        data = self.training_set(table, y, groups, sample_weight, complete=True)
        labels = training_labels(table, labels)
        settings = self.fit_settings()
        model = fit_neighbor_model(data, settings)
        held = held_out_rows(model)
        advance = settings.runner.stage("Predicting held-out rows", len(held))
        estimates = model.out_of_fold(settings.runner, advance, held)

        self._set_model(model.finished())
        self._labels = labels
        self._intervals = None
        if data.target.n_classes:
            predicted = probabilities_of(estimates)
        else:
            predicted = estimates[:, 0]
            self._intervals = Intervals.fit(self.model_, held, predicted, self.n_jobs)
        self.cv_scores_ = cv_scores(data.target.take(held), predicted)
        self._report_findings(data, labels)
        return self

    def comparables(
        self,
        X: Any,
        n_neighbors: int = 5,
        *,
        same: Any = (),
        before: Hashable | None = None,
        within: Within = None,
    ) -> Any:
        """The training rows that are most like each row, in the columns that matter for the target.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
            The rows, with the columns that `fit` compared.
        n_neighbors : int, default=5
            For each row. There are fewer where too few qualify.
        same : column name or list of names, default=()
            A comparable must equal the row in these columns.
        before : column name, optional
            A comparable must be strictly earlier, or less, in this column.
        within : dict, optional
            Column name to the most by which a comparable may differ from the row there: a number,
            or a `timedelta` for dates. For a place, the pair of its names to kilometres.

        Returns
        -------
        DataFrame
            Laid out as that of `nearkin.similar`, with each comparable's `target`. A regressor
            adds `adjusted`: that target, moved by the trend's difference between the two rows.
        """
        table = as_table(X)
        k = check_count("n_neighbors", n_neighbors)
        inputs = self.read_inputs(table)
        limits = Limits.of(self.metric_.space_.schema, column_list(same, table), before, within)
        return self._comparables.frame(inputs, k, self.n_jobs, limits, self._labels)

    @property
    def comparables_metric_(self) -> Metric:
        """The distance of `comparables`."""
        check_is_fitted(self)
        return with_space(
            self.metric_, self._comparables.search(self.model_.folds.full_split).space
        )

    def explain(self, X: Any, n_neighbors: int | None = None) -> Any:
        """The training rows behind each prediction, and what each contributed.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
            The rows, with the columns that `fit` compared.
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
        inputs = self.read_inputs(table)
        most = None if n_neighbors is None else check_count("n_neighbors", n_neighbors)
        columns = explained(self.model_, inputs, most)
        if hasattr(self, "classes_"):
            for name in ("target", "predicted"):
                columns[name] = self.classes_[columns[name].astype(np.int64)].tolist()
        return table.new_frame(columns)

    def save_state(self) -> dict[str, Any]:
        return super().save_state() | {
            "labels": save_labels(self._labels),
            "cv_scores": self.cv_scores_,
            "intervals": None if self._intervals is None else self._intervals.save(),
        }

    def load_state(self, node: Node) -> None:
        super().load_state(node)
        self._check_columns()
        self._labels = load_labels(node.optional("labels"), len(self.model_.data))
        self.cv_scores_ = node["cv_scores"].of(dict[str, int | float])
        saved = node.optional("intervals")
        self._intervals = Intervals.load(saved, self.model_.data) if saved else None
        node["features"].require(
            self.model_.shared.spec.features == ("estimate",), "be the estimate alone"
        )
        has_classes = hasattr(self, "classes_")
        node["classes"].require(is_classifier(self) == has_classes, "be null for a regressor only")

    def _check_parameters(self) -> None:
        self._check_columns()
        super()._check_parameters()

    def _check_columns(self) -> None:
        """Check the parameters of `new_columns`, which may be set after `fit`."""
        if check_count("n_comparables", self.n_comparables, least=0) > _MAX_COMPARABLES:
            raise InputError(
                Setting("n_comparables"),
                f" adds a column for each, so the limit is {_MAX_COMPARABLES}. Ask for fewer.",
            )

    def _set_model(self, model: NeighborModel, metric: Metric | None = None) -> None:
        super()._set_model(model, metric)
        self._comparables = Comparables(model)

    def _estimates(self, inputs: Inputs) -> Floats:
        advance = stage("Predicting", len(inputs), verbose=self.verbose)
        splits = self.model_.new_splits(inputs)
        return self.model_.features(inputs.rows, splits, self.n_jobs, advance)

    def _comparable_columns(self, table: Table, found: Found) -> dict[str, Any]:
        columns = {}
        for slot in range(self.n_comparables):
            is_found = np.isfinite(found.distances[:, slot])
            labels = label_column(table, self._labels, found.rows[:, slot], is_found)
            columns[f"kin_comparable_{slot + 1}"] = labels
        return columns


class NeighborRegressor(Regressor, _Predictor):
    """Predict a number by kriging from the nearest rows, under learned distances.

    Parameters
    ----------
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
    coverage : float, default=0.9
        The share of true values that a range should hold.
    n_comparables : int, default=3
        How many comparables `new_columns` and `nearkin apply` name for each row.

    Attributes
    ----------
    metric_ : Gower or CosineJaccard
        The fitted metric. `metric_.weights_` holds the learned weights by column name.
    cv_scores_ : dict
        The out-of-fold `rmse` and `mae` of `n_rows` training rows, at most 4,000, and the
        `baseline_mae` of the best constant. Empty if no row could be held out.
    target_scale_ : {"linear", "log"}
        The scale that was chosen.
    wild_rows_ : ndarray
        The positions of the training rows that were set aside because their target is wild.
    comparables_metric_ : Gower or CosineJaccard
        The distance of `comparables`.
    entity_column_ : column name or None
        A column of repeated entities, such as customers, on which the accuracy rests.

    See Also
    --------
    NeighborClassifier : The same for classes.
    BlendRegressor : This estimate together with a booster.
    NeighborFeatures : This estimate as a feature for your own model.

    Notes
    -----
    The prediction is the estimate of `NeighborFeatures`: a stack of nearest-neighbour Gaussian
    processes [1]_. The ranges come from normalised conformal prediction [2]_.

    References
    ----------
    .. [1] A. Datta, S. Banerjee, A. O. Finley and A. E. Gelfand (2016). Hierarchical
       nearest-neighbor Gaussian process models for large geostatistical datasets. JASA 111.
    .. [2] J. Lei, M. G'Sell, A. Rinaldo, R. J. Tibshirani and L. Wasserman (2018).
       Distribution-free predictive inference for regression. JASA 113.

    Examples
    --------
    >>> import nearkin as nk
    >>> cars = nk.datasets.load_auto_mpg(library="polars")
    >>> X, y = cars.drop("mpg", "name"), cars["mpg"]
    >>> model = nk.NeighborRegressor().fit(X[1:], y[1:])
    >>> low, high = model.predict_interval(X[:1])[0]
    >>> bool(low < model.predict(X[:1])[0] < high)
    True
    >>> model.comparables(X[:1], n_neighbors=3).height
    3
    """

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

    def predict(self, X: Any) -> Floats:
        """Predict each row's target.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
            The rows, with the columns that `fit` compared.

        Returns
        -------
        ndarray of shape (n_rows,)
            The expected target of each row.
        """
        return self._estimates(self.read_inputs(as_table(X)))[:, 0]

    def predict_interval(self, X: Any, coverage: float | None = None) -> Floats:
        """A range around each prediction, by normalised conformal prediction.

        It is wider where the row's comparables are far or disagree.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
            The rows, with the columns that `fit` compared.
        coverage : float, optional
            The share of new rows whose target should lie in their range. By default the
            constructor's, which is 0.9.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            The lower and the upper end.
        """
        inputs = self.read_inputs(as_table(X))
        coverage = check_coverage(self.coverage if coverage is None else coverage)
        intervals = require_intervals(self._intervals)
        found = self._comparables.find(inputs, N_COMPARABLES, self.n_jobs)
        predicted = self._estimates(inputs)[:, 0]
        return intervals.around(self._comparables, inputs.rows, found, predicted, coverage)

    def _check_columns(self) -> None:
        super()._check_columns()
        check_coverage(self.coverage)

    def compute_columns(self, table: Table, method: str | None) -> dict[str, Array]:
        if method is not None:
            return super().compute_columns(table, method)
        self._check_columns()
        inputs = self.read_inputs(table)
        predicted = self._estimates(inputs)[:, 0]
        columns = {PREDICTION: predicted}
        if not self._intervals and not self.n_comparables:
            return columns
        found = self._comparables.find(inputs, max(N_COMPARABLES, self.n_comparables), self.n_jobs)
        if self._intervals:
            ends = self._intervals.around(
                self._comparables, inputs.rows, found, predicted, self.coverage
            )
            columns.update(zip(INTERVAL, ends.T, strict=True))
        return columns | self._comparable_columns(table, found)


class NeighborClassifier(ProbabilisticClassifier, _Predictor):
    """Predict a class from the nearest rows, with probabilities calibrated on held-out rows.

    Parameters
    ----------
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
    n_comparables : int, default=3
        How many comparables `new_columns` and `nearkin apply` name for each row.

    Attributes
    ----------
    metric_ : Gower or CosineJaccard
        The fitted metric. `metric_.weights_` holds the learned weights by column name.
    classes_ : ndarray
        The classes, sorted.
    cv_scores_ : dict
        The out-of-fold `log_loss` and `accuracy` of `n_rows` training rows, at most 4,000, and the
        `baseline_accuracy` of the commonest class. Empty if no row could be held out.
    comparables_metric_ : Gower or CosineJaccard
        The distance of `comparables`.
    entity_column_ : column name or None
        A column of repeated entities, such as customers, on which the accuracy rests.

    See Also
    --------
    NeighborRegressor : The same for numbers.
    BlendClassifier : This estimate together with a booster.
    NeighborFeatures : This estimate as a feature for your own model.

    Notes
    -----
    The prediction is the estimate of `NeighborFeatures`. Nearest-neighbour Gaussian processes [1]_
    krig the classes' indicators, and a multinomial logistic regression on held-out rows turns
    their outputs into probabilities.

    References
    ----------
    .. [1] A. Datta, S. Banerjee, A. O. Finley and A. E. Gelfand (2016). Hierarchical
       nearest-neighbor Gaussian process models for large geostatistical datasets. JASA 111.

    Examples
    --------
    >>> import nearkin as nk
    >>> cars = nk.datasets.load_auto_mpg(library="polars")
    >>> X, y = cars.drop("origin", "name"), cars["origin"]
    >>> model = nk.NeighborClassifier().fit(X[1:], y[1:])
    >>> model.predict(X[:1]).tolist()
    ['USA']
    """

    saved_as = "classifier"

    def predict_proba(self, X: Any) -> Floats:
        """Each class's probability.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
            The rows, with the columns that `fit` compared.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            In the order of `classes_`.
        """
        return probabilities_of(self._estimates(self.read_inputs(as_table(X))))

    def compute_columns(self, table: Table, method: str | None) -> dict[str, Array]:
        self._check_columns()
        columns = super().compute_columns(table, method)
        if method is None and self.n_comparables:
            found = self._comparables.find(self.read_inputs(table), self.n_comparables, self.n_jobs)
            columns |= self._comparable_columns(table, found)
        return columns
