"""`NeighborFeatures`: the targets of similar rows as model features that do not leak."""

from collections.abc import Hashable, Sequence
from concurrent.futures import Executor
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from nearkin.metrics.base import Metric
from nearkin.runtime.arrays import Array, Floats, Ints
from nearkin.runtime.checks import check_option
from nearkin.runtime.progress import stage
from nearkin.runtime.state import Node
from nearkin.supervised.base import Encoded, NeighborEstimator, Problem
from nearkin.supervised.folds import groups_column, read_complete
from nearkin.supervised.model import NeighborModel, TrendCache
from nearkin.supervised.recipe import Recipe
from nearkin.supervised.saved import read_model, write_model
from nearkin.supervised.twins import Identities, Twins
from nearkin.table.estimator import class_labels
from nearkin.table.frames import Table, as_table
from nearkin.table.rows import Rows


class NeighborFeatures(TransformerMixin, NeighborEstimator):
    """Features from the targets of each row's nearest training rows.

    A training row's features come from the other folds only, and so do the weights and the trend
    behind them. New rows use all training rows. A training row without a target gets features
    but is nobody's neighbour.

    Parameters
    ----------
    features : sequence of str, default=("estimate",)
        - "estimate": a global trend, corrected by the neighbours' residuals. One column for
          regression or two classes (the log-odds of the second), else a log share for each class.
        - "nearest": the nearest row's target.
        - "mean", "median": of the nearest targets, for regression.
        - "mode", "shares": the commonest class, and each class's share.
        - "distance": the mean distance to the nearest rows.

        A class appears as its position in `classes_`.
    n_neighbors : int or sequence of int, default=5
        For "mean", "median", "mode", "shares" and "distance".
    metric : Gower or CosineJaccard, optional
        Copied and fitted on the training table. By default `Gower()`.
    weights : {"learn", "metric"}, default="learn"
        Learn Gower's weights from the target, starting from the metric's, where a zero stays
        zero; or use the metric's as they are, which is what `CosineJaccard` always does.
    target_type : {"auto", "regression", "classification"}, default="auto"
        "auto" reads text, booleans and categories as classes, and also two values or up to 20
        repeated whole numbers, unless `features` implies otherwise.
    cv : int, default=5
        The number of folds.
    group_column : column name, optional
        A row sees no row of its own group. The column stays out of the distance.
    time_column : column name, optional
        A row sees strictly earlier rows only.
    known_rows : {"out_of_fold", "new"}, default="out_of_fold"
        Whether `transform` recognises training rows and gives them their out-of-fold features.
    keep_columns : bool, default=False
        Whether to return the input table with the features as further columns.
    random_state : int, RandomState or None, default=0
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
    n_blind_rows_ : int
        The training rows that have no earlier row or other group to see, and get constants.

    Examples
    --------
    >>> import nearkin as nk
    >>> cars = nk.datasets.load_auto_mpg(library="polars")
    >>> nk.NeighborFeatures().fit_transform(cars.drop("mpg", "name"), cars["mpg"]).shape
    (398, 1)
    """

    _saved_as = "features"

    def __init__(
        self,
        features: Sequence[str] = ("estimate",),
        n_neighbors: int | Sequence[int] = 5,
        *,
        metric: Metric | None = None,
        weights: str = "learn",
        target_type: str = "auto",
        cv: int = 5,
        group_column: Hashable | None = None,
        time_column: Hashable | None = None,
        known_rows: str = "out_of_fold",
        keep_columns: bool = False,
        random_state: Any = 0,
        n_jobs: int | None = -1,
        verbose: bool = False,
    ) -> None:
        self.features = features
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.weights = weights
        self.target_type = target_type
        self.cv = cv
        self.group_column = group_column
        self.time_column = time_column
        self.known_rows = known_rows
        self.keep_columns = keep_columns
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any, y: Any, *, groups: Any = None, executor: Executor | None = None) -> Self:
        """Learn from the training table.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,)
        groups : array-like of shape (n_rows,), optional
            In place of `group_column`.
        executor : concurrent.futures.Executor, optional
            Its `map` runs the folds, in place of this process's threads. The result is the same.

        Returns
        -------
        self
        """
        self._fit(self._read(as_table(X), y, groups), executor)
        return self

    def fit_transform(
        self, X: Any, y: Any, *, groups: Any = None, executor: Executor | None = None
    ) -> Any:
        """Learn from the training table, and return its out-of-fold features.

        Parameters
        ----------
        X, y, groups, executor
            As for `fit`.

        Returns
        -------
        ndarray of shape (n_rows, n_features), or a table with `keep_columns`
        """
        table = as_table(X)
        return self.output(table, self._fit(self._read(table, y, groups), executor))

    def fit_new_columns(
        self, X: Any, y: Any, method: str | None = None, *, executor: Executor | None = None
    ) -> Any:
        """`fit_transform`, with the features in the form that `new_columns` gives.

        Parameters
        ----------
        X, y, executor
            As for `fit`.
        method : {"transform"}, optional
            As for `new_columns`.

        Returns
        -------
        DataFrame
        """
        table = as_table(X)
        values = self._fit(self._read(table, y, None), executor)
        return table.indexed_like(table.new_frame(self._named(values, method)))

    def transform(self, X: Any, *, groups: Any = None) -> Any:
        """The features of new rows. None sees its own group, or the future.

        A row that equals exactly one training row gets that row's out-of-fold features, and so
        does the whole training table, in order. Otherwise a row that equals several counts as new.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
        groups : array-like of shape (n_rows,), optional
            The rows' groups, if `fit` was given `groups`.

        Returns
        -------
        ndarray of shape (n_rows, n_features), or a table with `keep_columns`
        """
        check_is_fitted(self)
        table = as_table(X)
        rows = self.metric_.schema_.encode(table, type(self).__name__)
        return self.output(table, self.values_of(rows, self.views_of(table, rows, groups)))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the output's columns.

        Parameters
        ----------
        input_features : array-like of str, optional
            Must equal the names seen in `fit`, if there were any.

        Returns
        -------
        ndarray of str
        """
        check_is_fitted(self)
        inputs = self.input_names(input_features)
        return np.array((inputs if self.keep_columns else []) + self.model_.column_names, object)

    def _new_columns(self, table: Table, method: str | None) -> dict[str, Array]:
        rows = self.metric_.schema_.encode(table, type(self).__name__)
        return self._named(self.values_of(rows, self.views_of(table, rows, None)), method)

    def _named(self, values: Floats, method: str | None) -> dict[str, Array]:
        columns = dict(zip(self.model_.column_names, values.T, strict=True))
        for name in columns if method is None and hasattr(self, "classes_") else ():
            if name.startswith(("kin_nearest", "kin_mode_")):
                columns[name] = class_labels(self.classes_)[columns[name].astype(np.int64)]
        return columns

    def _save(self) -> dict[str, Any]:
        return {**write_model(self.model_, all_views=True), "out_of_fold": self.out_of_fold_}

    def _load(self, node: Node) -> None:
        model = read_model(node, all_views=True)
        names, folds = model.metric.schema_.names, model.folds
        has_time = folds.time_field is None or self.time_column in names
        node.require(has_time and self.group_column in [None, *names], "have its group and time")
        self.adopt(model)
        self.out_of_fold_ = None
        if values := node.optional("out_of_fold"):
            values.require(folds.is_plain, "be null with groups or times")
            self.out_of_fold_ = values.floats(len(model.rows), len(model.column_names))

    def _read(self, table: Table, y: Any, groups: Any) -> Problem:
        return self.problem(table, y, groups)

    def _fit(
        self, problem: Problem, executor: Executor | None = None, trends: TrendCache | None = None
    ) -> Floats:
        """The one fit. Returns the training rows' out-of-fold features."""
        model = self.learn_model(problem, trends, executor)
        values = self.out_of_fold(model, executor)
        self.fit_model(model, values)
        return values

    def _held_out(self, problem: Problem) -> Floats:
        """The features of other rows of the problem that was fitted on."""
        folds = self.model_.folds
        own = folds.folds_of(problem.structure.groups, len(problem.rows))
        return self.values_of(problem.rows, folds.views(own, problem.structure.times))

    def problem(self, table: Table, y: Any, groups: Any, encoded: Encoded | None = None) -> Problem:
        """The checked and encoded input, before anything is learned from it."""
        check_option("known_rows", self.known_rows, ("out_of_fold", "new"))
        recipe = Recipe.of(self.features, self.n_neighbors)
        problem = self.read_problem(table, y, groups, recipe, self.target_type, encoded)
        if self.keep_columns:
            table.refuse_taken(recipe.column_names(problem.target))
        return problem

    def fit_model(self, model: NeighborModel, out_of_fold: Floats | None) -> Self:
        """Become fitted, from a learned model and its training rows' features."""
        self.adopt(model)
        is_kept = out_of_fold is not None and self._needs_values(model)
        self.out_of_fold_ = np.array(out_of_fold) if is_kept else None
        self.__dict__.pop("twins", None)
        if model.folds.is_plain:
            model.forget(range(model.folds.full_view))
        return self

    def views_of(self, table: Table, rows: Rows, groups: Any, twins: Ints | None = None) -> Ints:
        """The view of each row of a table, which `rows` encodes."""
        folds, times = self.model_.folds, None
        in_folds = self._folds_of(table, rows, groups, twins)
        if folds.time_field is not None:
            times = read_complete(folds.time_field, self._column(table, self.time_column), "time")
        return folds.views(in_folds, times)

    def values_of(self, rows: Rows, views: Ints, twins: Ints | None = None) -> Floats:
        """The features of encoded rows, in their views; twins of training rows get stored ones.

        A part of a table comes with its `twins`, since they depend on the whole.
        """
        model = self.model_
        values = np.empty((len(rows), len(model.column_names)))
        is_new = np.ones(len(rows), bool)
        if self.out_of_fold_ is not None and self.known_rows == "out_of_fold":
            twins = self._find_twins(rows) if twins is None else twins
            is_new = twins < 0
            values[~is_new] = self.out_of_fold_[twins[~is_new]]
        advance = stage("Features of new rows", int(is_new.sum()), verbose=self.verbose)
        values[is_new] = model.features(rows.take(is_new), views[is_new], self.n_jobs, advance)
        return values

    def output(self, table: Table, values: Floats) -> Any:
        """The features, in the form that `keep_columns` asks for."""
        if not self.keep_columns:
            return values
        fitted = self.metric_.schema_.names
        is_swapped = len(table.names) == len(fitted) and set(table.names) != set(fitted)
        if is_swapped and table.has_names and hasattr(self, "feature_names_in_"):
            # set_output names columns by position, and would silently give these the wrong names.
            raise ValueError(
                f"The table has {min(set(table.names) - set(fitted), key=str)!r} in place of "
                f"{min(set(fitted) - set(table.names), key=str)!r}. With keep_columns=True, pass "
                "the columns that fit saw."
            )
        return table.beside(self.model_.column_names, values, first=fitted)

    @property
    def n_blind_rows_(self) -> int:
        """How many training rows have no earlier row or other group to see, and get constants."""
        return self.model_.count_blind_rows()

    def _needs_values(self, model: NeighborModel) -> bool:
        """With groups or times a training row finds its own view again, so nothing is stored."""
        return self.known_rows == "out_of_fold" and model.folds.is_plain

    @property
    def uses_twins(self) -> bool:
        """Whether `transform` without `groups` tells training rows by their cells."""
        lacks_groups = self.model_.folds.group_field is not None and self.group_column is None
        return self.known_rows == "out_of_fold" and (self.out_of_fold_ is not None or lacks_groups)

    @cached_property
    def twins(self) -> Twins:
        model = self.model_
        # Copies within one fold of groups have the same features, so any of them will do.
        labels = np.arange(len(model.rows)) if model.folds.is_plain else model.folds.folds
        return Twins(model.rows.identity(model.metric.schema_.set_columns), labels)

    def _find_twins(self, rows: Rows) -> Ints:
        return self.twins.find(Identities(self.metric_).of(rows))

    def _column(self, table: Table, name: Hashable) -> Any:
        return self.metric_.schema_.columns_of(table, [name], type(self).__name__)[0]

    def _folds_of(self, table: Table, rows: Rows, groups: Any, twins: Ints | None) -> Ints:
        folds = self.model_.folds
        if groups is not None and (folds.group_field is None or self.group_column is not None):
            raise ValueError("transform takes groups only if fit was given groups too.")
        if folds.group_field is None:
            return folds.folds_of(None, len(rows))
        if groups is not None:
            column = groups_column(groups, len(rows))
        elif self.group_column is not None:
            column = self._column(table, self.group_column)
        else:  # without their groups, training rows can still be recognised
            twins = self._find_twins(rows) if twins is None else twins
            is_known = (twins >= 0) & (self.known_rows == "out_of_fold")
            return np.where(is_known, folds.folds[twins], folds.n_folds)
        codes = read_complete(folds.group_field, column, "group").astype(np.int64)
        return folds.folds_of(codes, len(rows))
