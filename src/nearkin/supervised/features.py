"""`NeighborFeatures`: the targets of similar rows as model features that do not leak."""

from collections.abc import Hashable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from nearkin.metrics.base import Metric
from nearkin.runtime.arrays import Array, Floats
from nearkin.runtime.checks import check_option
from nearkin.runtime.messages import InputError, warn
from nearkin.runtime.state import Node
from nearkin.supervised.base import NeighborEstimator
from nearkin.supervised.copies import Tolerance
from nearkin.supervised.cross_fitting import FittedFeatures, fit_features
from nearkin.supervised.model import NeighborModel
from nearkin.supervised.settings import Runner
from nearkin.supervised.spec import FeatureSpec
from nearkin.supervised.training_set import TrainingSet, groups_column, read_groups
from nearkin.table.estimator import class_labels
from nearkin.table.fields import Field
from nearkin.table.frames import Table, as_table
from nearkin.table.parameters import as_output
from nearkin.table.records import as_rows


class NeighborFeatures(TransformerMixin, NeighborEstimator):
    """Features from the targets of each row's nearest training rows.

    A training row's features come from the other folds only, and so do the weights and the trend
    behind them. New rows use all training rows. A training row without a target gets features
    but is nobody's neighbour.

    Parameters
    ----------
    features : sequence of str, default=("estimate",)
        The features to make. A class appears in them as its position in `classes_`.

        - "estimate": the target as kriged from the nearest rows, under learned distances. One
          column for regression or two classes (the log-odds of the second), else a log share for
          each class.
        - "nearest": the nearest row's target.
        - "mean", "median": of the nearest targets, for regression.
        - "mode", "shares": the commonest class, and each class's share.
        - "distance": the mean distance to the nearest rows.
    n_neighbors : int or sequence of int, default=5
        For "mean", "median", "mode", "shares" and "distance".
    metric : Gower or CosineJaccard, optional
        Copied and fitted on the training table. By default `Gower()`.
    weights : {"learn", "metric"}, default="learn"
        Learn Gower's weights from the target, starting from the metric's, where a zero stays
        zero; or use the metric's as they are, which is what `CosineJaccard` always does.
    target_type : {"auto", "regression", "classification"}, default="auto"
        "auto" reads text, booleans, categories and any two values as classes. Whole numbers are
        classes if similar rows show that their order means nothing, or if `features` implies it.
    target_scale : {"auto", "linear", "log"}, default="auto"
        The scale on which a numeric target is learned. "auto" takes logs of a skewed one where
        they predict it better. The estimate is a mean in the target's own units either way.
    cv : int, default=5
        The number of folds.
    group_column : column name, optional
        A row sees no row of its own group. The column stays out of the distance.
    time_column : column name, optional
        A row sees the rows of earlier periods only. The first period has none, so its few rows get
        the mean target of its other rows.
    known_rows : {"out_of_fold", "new"}, default="out_of_fold"
        Whether `transform` recognises training rows and gives them their out-of-fold features.
    keep_columns : bool, default=False
        Whether to return the input table with the features as further columns.
    prefix : str, default="kin_"
        What the features' names begin with. Two steps for two targets each need their own.
    random_state : int, RandomState or None, default=0
        Decides the folds and the learning's random batches.
    n_jobs : int, default=-1
        Threads; -1 means one for each core. Results do not depend on it.
    verbose : bool, default=False
        Whether to name each stage on standard error.

    Attributes
    ----------
    metric_ : Gower or CosineJaccard
        The fitted metric. `metric_.weights_` holds the learned weights by column name.
    classes_ : ndarray
        Only for classification.
    target_scale_ : {"linear", "log"}
        Only for regression: the scale on which new rows are estimated.
    entity_column_ : column name or None
        A column of repeated entities, such as customers, on which the gain rests.
    wild_rows_ : ndarray
        The positions of the training rows that were set aside because their target is wild.
    n_blind_rows_ : int
        The training rows that have no earlier row or other group to see, and get a prior.

    See Also
    --------
    NeighborRegressor, NeighborClassifier : The estimate as a model of its own.
    evaluate : Measure whether the features help on your table.

    Notes
    -----
    The estimate stacks two nearest-neighbour Gaussian processes [1]_. One is regression kriging
    [2]_: a smooth trend, whose residuals are kriged under the learned column weights. The other
    krigs the target itself, under a distance that also warps and mixes the columns. The training
    rows' features are cross-fitted, as in stacked generalization [3]_.

    References
    ----------
    .. [1] A. Datta, S. Banerjee, A. O. Finley and A. E. Gelfand (2016). Hierarchical
       nearest-neighbor Gaussian process models for large geostatistical datasets. JASA 111.
    .. [2] T. Hengl, G. B. M. Heuvelink and D. G. Rossiter (2007). About regression-kriging: from
       equations to case studies. Computers & Geosciences 33.
    .. [3] D. H. Wolpert (1992). Stacked generalization. Neural Networks 5.

    Examples
    --------
    >>> import nearkin as nk
    >>> cars = nk.datasets.load_auto_mpg(library="polars")
    >>> nk.NeighborFeatures().fit_transform(cars.drop("mpg", "name"), cars["mpg"]).shape
    (398, 1)
    """

    saved_as = "features"

    def __init__(
        self,
        features: Sequence[str] = ("estimate",),
        n_neighbors: int | Sequence[int] = 5,
        *,
        metric: Metric | None = None,
        weights: str = "learn",
        target_type: str = "auto",
        target_scale: str = "auto",
        cv: int = 5,
        group_column: Hashable | None = None,
        time_column: Hashable | None = None,
        known_rows: str = "out_of_fold",
        keep_columns: bool = False,
        prefix: str = "kin_",
        random_state: Any = 0,
        n_jobs: int | None = -1,
        verbose: bool = False,
    ) -> None:
        self.features = features
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.weights = weights
        self.target_type = target_type
        self.target_scale = target_scale
        self.cv = cv
        self.group_column = group_column
        self.time_column = time_column
        self.known_rows = known_rows
        self.keep_columns = keep_columns
        self.prefix = prefix
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        groups: Any = None,
        sample_weight: Any = None,
        executor: Executor | None = None,
    ) -> Self:
        """Learn from the training table.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
            The training table, without the target.
        y : array-like of shape (n_rows,)
            The target: numbers or classes, and missing where it is not known.
        groups : array-like of shape (n_rows,), optional
            In place of `group_column`.
        sample_weight : array-like of shape (n_rows,), optional
            How much each row's target counts; only their ratios matter.
        executor : concurrent.futures.Executor, optional
            Its `map` runs the folds, in place of this process's threads. The result is the same.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._fit_table(as_table(X), y, groups, sample_weight, executor)
        return self

    def fit_transform(
        self,
        X: Any,
        y: Any,
        *,
        groups: Any = None,
        sample_weight: Any = None,
        executor: Executor | None = None,
    ) -> Any:
        """Learn from the training table, and return its out-of-fold features.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
            The training table, without the target.
        y : array-like of shape (n_rows,)
            The target.
        groups, sample_weight : array-like of shape (n_rows,), optional
            As for `fit`.
        executor : concurrent.futures.Executor, optional
            As for `fit`.

        Returns
        -------
        ndarray of shape (n_rows, n_features), or DataFrame
            The features; with `keep_columns`, after the table's own columns.
        """
        table = as_table(X)
        return self._output(table, self._fit_table(table, y, groups, sample_weight, executor))

    def fit_new_columns(
        self, X: Any, y: Any, method: str | None = None, *, executor: Executor | None = None
    ) -> Any:
        """`fit_transform`, with the features in the form that `new_columns` gives.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
            The training table, without the target.
        y : array-like of shape (n_rows,)
            The target.
        method : {"transform"}, optional
            As for `new_columns`.
        executor : concurrent.futures.Executor, optional
            As for `fit`.

        Returns
        -------
        DataFrame
            The training rows' features, under their names.
        """
        table = as_table(X)
        values = self._fit_table(table, y, None, None, executor)
        return table.indexed_like(table.new_frame(self._named(values, method)))

    def new_column_names(self, X: Any, y: Any) -> list[str]:
        """The names that `fit_new_columns` would give, without the work of learning.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
            The training table, without the target.
        y : array-like of shape (n_rows,)
            The target.

        Returns
        -------
        list of str
            The names, in order.
        """
        return self._spec().column_names(self._reading().target(as_table(X), y))

    def resolve_target_type(self, X: Any, y: Any) -> str:
        """What `fit` would take the target for, without the work of learning.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
            The training table, without the target.
        y : array-like of shape (n_rows,)
            The target.

        Returns
        -------
        str
            "regression" or "classification".
        """
        target = self._reading().target(as_table(X), y)
        return "classification" if target.n_classes else "regression"

    def transform(self, X: Any, *, groups: Any = None) -> Any:
        """The features of new rows. None sees its own group, or the future.

        A training row, even a rounded one, gets its out-of-fold features. A row's features do not
        depend on the other rows of `X`, except that the whole training table is known as such.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
            The rows, with the columns that `fit` compared.
        groups : array-like of shape (n_rows,), optional
            The rows' groups, if `fit` was given `groups`.

        Returns
        -------
        ndarray of shape (n_rows, n_features), or DataFrame
            The features; with `keep_columns`, after the table's own columns.
        """
        table = as_table(X) if self.keep_columns else as_rows(X)
        return self._output(table, self._values(table, groups))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the output's columns.

        Parameters
        ----------
        input_features : array-like of str, optional
            Must equal the names seen in `fit`, if there were any.

        Returns
        -------
        ndarray of str
            The names, in order.
        """
        check_is_fitted(self)
        inputs = self.input_names(input_features)
        kept = inputs if self.keep_columns else []
        return np.array(kept + self.model_.column_names, object)

    @property
    def n_blind_rows_(self) -> int:
        """How many training rows have no earlier row or other group to see, and get a prior."""
        splits, counts = np.unique(self.model_.own_splits, return_counts=True)
        is_empty = [not len(self.model_.folds.visible(split)) for split in splits]
        return int(counts[is_empty].sum())

    # Fitting

    def _spec(self) -> FeatureSpec:
        return FeatureSpec.of(self.features, self.n_neighbors, self.prefix)

    def _check_parameters(self) -> None:
        check_option("known_rows", self.known_rows, ("out_of_fold", "new"))
        super()._check_parameters()

    def _fit_table(
        self, table: Table, y: Any, groups: Any, sample_weight: Any, executor: Executor | None
    ) -> Floats:
        data = self.training_set(table, y, groups, sample_weight)
        if self.keep_columns:
            table.refuse_taken(self._spec().column_names(data.target))
        return self.fit_training_set(data, executor)

    def fit_training_set(self, data: TrainingSet, executor: Executor | None = None) -> Floats:
        """Fit on what `training_set` gave, and return those rows' out-of-fold features."""
        recognise = self.known_rows == "out_of_fold"
        fitted, values = fit_features(data, self.fit_settings(executor), recognise=recognise)
        self._set_model(fitted.model)
        self._fitted_features = fitted
        self._report_findings(data)
        return values

    def fitted_as(self, model: NeighborModel) -> Self:
        """Take a finished model as this one's own. No training row is then recognised."""
        self._set_model(model)
        self._fitted_features = FittedFeatures(model, None, Tolerance())
        return self

    def save_state(self) -> dict[str, Any]:
        tolerance = self._fitted_features.tolerance
        return super().save_state() | {
            "out_of_fold": self._fitted_features.stored,
            "leeway": {
                "ratio": tolerance.ratio,
                "most_copies": tolerance.max_copies,
                "whole_table": tolerance.whole_table,
            },
        }

    def load_state(self, node: Node) -> None:
        super().load_state(node)
        model = self.model_
        node.require(self.group_column in [None, *model.data.space.schema.names], "have its groups")
        stored = None
        if entry := node.optional("out_of_fold"):
            entry.require(model.folds.is_plain, "be null with groups or times")
            stored = entry.floats(len(model.data), len(model.column_names))
        entry = node["leeway"]
        tolerance = Tolerance(
            entry["ratio"].number(0, 1),
            entry["most_copies"].integer(),
            entry["whole_table"].of(bool),
        )
        self._fitted_features = FittedFeatures(model, stored, tolerance)

    # New rows

    @property
    def rows_together(self) -> int:
        return len(self.model_.data)

    def compute_columns(self, table: Table, method: str | None) -> dict[str, Array]:
        folds = self.model_.folds
        if method is None and folds.group_field and self.group_column is None:
            warn(
                "The model's groups were given apart from its table, so a new row may see rows of "
                "its own group. To prevent that, fit it with group_column."
            )
        elif method is None and self.known_rows == "new" and folds.is_plain:
            warn("The model has known_rows='new', so a training row would see its own target.")
        return self._named(self._values(table, None), method)

    def _role_columns(self) -> dict[str, tuple[Hashable, Field | None]]:
        """Only features keep a row from its own group; a predictor may use it."""
        group = (self.group_column, self.model_.folds.group_field)
        return {"group": group} | super()._role_columns()

    def _values(self, table: Table, groups: Any) -> Floats:
        inputs = self.read_inputs(table)
        group_field = self.model_.folds.group_field
        if groups is not None:
            if group_field is None or self.group_column is not None:
                raise InputError("transform takes groups only if fit was given groups too.")
            column = groups_column(groups, len(inputs))
            inputs = replace(inputs, groups=read_groups(group_field, column))
        elif group_field is not None and self.group_column is not None:
            column = self._column(table, self.group_column)
            inputs = replace(inputs, groups=read_groups(group_field, column))
        runner = Runner(self.n_jobs, self.verbose)
        recognise = self.known_rows == "out_of_fold"
        return self._fitted_features.transform(inputs, runner, recognise=recognise)

    def _named(self, values: Floats, method: str | None) -> dict[str, Array]:
        """By name. Unless a method is asked for, a class is its label rather than its position."""
        columns = dict(zip(self.model_.column_names, values.T, strict=True))
        if method is None and hasattr(self, "classes_"):
            spec = self.model_.shared.spec
            target = self.model_.data.target
            for name in spec.names_of("nearest", target) + spec.names_of("mode", target):
                columns[name] = class_labels(self.classes_)[columns[name].astype(np.int64)]
        return columns

    def _output(self, table: Table, values: Floats) -> Any:
        """The features, in the form that `keep_columns` asks for."""
        if not self.keep_columns:
            return values
        fitted = self.metric_.space_.schema.names
        is_swapped = len(table.names) == len(fitted) and set(table.names) != set(fitted)
        if is_swapped and table.has_names and hasattr(self, "feature_names_in_"):
            # set_output names columns by position, and would silently give these the wrong names.
            new = min(set(table.names) - set(fitted), key=str)
            absent = min(set(fitted) - set(table.names), key=str)
            raise InputError(
                f"The table has {new!r} in place of {absent!r}. With keep_columns=True, pass "
                "the columns that fit saw.",
                column=absent,
            )
        return as_output(self, table.beside(self.model_.column_names, values, first=fitted))
