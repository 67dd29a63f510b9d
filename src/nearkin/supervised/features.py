"""`NeighborFeatures`: the targets of similar rows as model features that do not leak."""

from collections.abc import Hashable, Sequence
from concurrent.futures import Executor
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from nearkin.metrics.base import Metric
from nearkin.runtime.arrays import Array, Floats, Ints
from nearkin.runtime.checks import check_option
from nearkin.runtime.messages import warn
from nearkin.runtime.progress import stage
from nearkin.runtime.state import Node
from nearkin.supervised.base import NeighborEstimator, Problem
from nearkin.supervised.copies import Tolerance
from nearkin.supervised.folds import groups_column, read_complete
from nearkin.supervised.model import Runner
from nearkin.supervised.spec import FeatureSpec
from nearkin.supervised.tuning import TrendCache
from nearkin.table.estimator import class_labels
from nearkin.table.frames import Table, as_table
from nearkin.table.parameters import as_output
from nearkin.table.rows import Rows

_TIME_ROUNDING = 1e-3  # as a share of the training times' range


class NeighborFeatures(TransformerMixin, NeighborEstimator):
    """Features from the targets of each row's nearest training rows.

    A training row's features come from the other folds only, and so do the weights and the trend
    behind them. New rows use all training rows. A training row without a target gets features
    but is nobody's neighbour.

    Parameters
    ----------
    features : sequence of str, default=("estimate",)
        - "estimate": the target as kriged from the nearest rows, under learned distances. One
          column for regression or two classes (the log-odds of the second), else a log share for
          each class.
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
    target_scale_ : {"linear", "log"}
        Only for regression: the scale on which new rows are estimated.
    entity_column_ : column name or None
        A column of repeated entities, such as customers, on which the gain rests.
    n_blind_rows_ : int
        The training rows that have no earlier row or other group to see, and get a prior.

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
        y : array-like of shape (n_rows,)
        groups : array-like of shape (n_rows,), optional
            In place of `group_column`.
        sample_weight : array-like of shape (n_rows,), optional
            How much each row's target counts; only their ratios matter.
        executor : concurrent.futures.Executor, optional
            Its `map` runs the folds, in place of this process's threads. The result is the same.

        Returns
        -------
        self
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
        X, y, groups, sample_weight, executor
            As for `fit`.

        Returns
        -------
        ndarray of shape (n_rows, n_features), or a table with `keep_columns`
        """
        table = as_table(X)
        return self._output(table, self._fit_table(table, y, groups, sample_weight, executor))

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
        values = self._fit_table(table, y, None, None, executor)
        return table.indexed_like(table.new_frame(self._named(values, method)))

    def new_column_names(self, X: Any, y: Any) -> list[str]:
        """The names that `fit_new_columns` would give, without the work of learning.

        Parameters
        ----------
        X, y
            As for `fit`.

        Returns
        -------
        list of str
        """
        problem = self._read(as_table(X), y, None)
        return problem.recipe.column_names(problem.target)

    def resolve_target_type(self, X: Any, y: Any) -> str:
        """What `fit` would take the target for, without the work of learning.

        Parameters
        ----------
        X, y
            As for `fit`.

        Returns
        -------
        {"regression", "classification"}
        """
        has_classes = self._read(as_table(X), y, None).target.n_classes
        return "classification" if has_classes else "regression"

    def transform(self, X: Any, *, groups: Any = None) -> Any:
        """The features of new rows. None sees its own group, or the future.

        A training row, even a rounded one, gets its out-of-fold features. A row's features never
        depend on the other rows of `X`.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
        groups : array-like of shape (n_rows,), optional
            The rows' groups, if `fit` was given `groups`.

        Returns
        -------
        ndarray of shape (n_rows, n_features), or a table with `keep_columns`
        """
        table = as_table(X)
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
        """
        check_is_fitted(self)
        inputs = self.input_names(input_features)
        return np.array((inputs if self.keep_columns else []) + self._model.column_names, object)

    def compute_columns(self, table: Table, method: str | None) -> dict[str, Array]:
        folds = self._model.folds
        if method is None and folds.group_field and self.group_column is None:
            warn(
                "The model's groups were given apart from its table, so a new row may see rows of "
                "its own group. To prevent that, fit it with group_column."
            )
        elif method is None and self.known_rows == "new" and folds.is_plain:
            warn("The model has known_rows='new', so a training row would see its own target.")
        return self._named(self._values(table, None), method)

    @property
    def _roles(self) -> dict[str, tuple[Hashable, Any]]:
        """Only features keep a row from its own group; a predictor may use it."""
        return {"group": (self.group_column, self._model.folds.group_field)} | super()._roles

    def _named(self, values: Floats, method: str | None) -> dict[str, Array]:
        columns = dict(zip(self._model.column_names, values.T, strict=True))
        for name in columns if method is None and hasattr(self, "classes_") else ():
            if name.startswith(("kin_nearest", "kin_mode_")):
                columns[name] = class_labels(self.classes_)[columns[name].astype(np.int64)]
        return columns

    def save_state(self) -> dict[str, Any]:
        stored = {"out_of_fold": self._out_of_fold, "leeway": self._leeway._asdict()}
        return {**super().save_state(), **stored}

    def load_state(self, node: Node) -> None:
        super().load_state(node)
        model = self._model
        node.require(
            self.group_column in [None, *model.metric.space_.schema.names], "have its groups"
        )
        stored, leeway = None, node["leeway"]
        if values := node.optional("out_of_fold"):
            values.require(model.folds.is_plain, "be null with groups or times")
            stored = values.floats(len(model.rows), len(model.column_names))
        self._keep(stored, Tolerance(leeway["ratio"].number(0, 1), leeway["most_copies"].integer()))

    def _read(self, table: Table, y: Any, groups: Any, sample_weight: Any = None) -> Problem:
        """The checked and encoded input, before anything is learned from it."""
        check_option("known_rows", self.known_rows, ("out_of_fold", "new"))
        recipe = FeatureSpec.of(self.features, self.n_neighbors)
        problem = self._read_as(table, y, groups, sample_weight, recipe, self.target_type)
        if self.keep_columns:
            table.refuse_taken(recipe.column_names(problem.target))
        return problem

    def _fit_table(
        self, table: Table, y: Any, groups: Any, sample_weight: Any, executor: Executor | None
    ) -> Floats:
        problem = self._read(table, y, groups, sample_weight)
        values = self._fit(problem, executor)
        self._name_entities(problem)
        return values

    def _fit(
        self, problem: Problem, executor: Executor | None = None, trends: TrendCache | None = None
    ) -> Floats:
        """The one fit. Returns the training rows' out-of-fold features."""
        runner = Runner(self.n_jobs, executor)
        model = self._learn(problem, runner, trends)
        advance = stage("Features of the training rows", len(model.rows), verbose=self.verbose)
        values = model.out_of_fold(runner, advance)
        # With groups or times a training row finds its own view again, so nothing is stored.
        is_stored = self.known_rows == "out_of_fold" and model.folds.is_plain
        self._adopt(model.finished())
        self._keep(values.copy() if is_stored else None, Tolerance())
        return values

    def _keep(self, out_of_fold: Floats | None, leeway: Tolerance) -> None:
        self._out_of_fold, self._leeway = out_of_fold, leeway

    def _held_out(self, problem: Problem) -> Floats:
        """The features of other rows of the problem that was fitted on."""
        return self._row_values(problem.rows, problem.structure.groups, problem.structure.times)

    def _values(self, table: Table, groups: Any) -> Floats:
        (rows, times), field = self._encode(table), self._model.folds.group_field
        if groups is not None and (field is None or self.group_column is not None):
            raise ValueError("transform takes groups only if fit was given groups too.")
        if field is None or (groups is None and self.group_column is None):
            return self._row_values(rows, None, times)
        if groups is None:
            column = self._column(table, self.group_column)
        else:
            column = groups_column(groups, len(rows))
        return self._row_values(rows, read_complete(field, column, "group").astype(np.int64), times)

    def _row_values(self, rows: Rows, groups: Ints | None, times: Floats | None) -> Floats:
        model, folds = self._model, self._model.folds
        values = np.empty((len(rows), len(model.column_names)))
        own = folds.folds_of(groups, len(rows))
        is_new = np.ones(len(rows), bool)
        if self.known_rows == "out_of_fold" and self._leeway.most_copies:
            found, known = model.known_rows(self._leeway).find(rows, self.n_jobs)
            if self._out_of_fold is not None:
                is_new = known < 0
                values[~is_new] = self._out_of_fold[found[~is_new]]
            elif not folds.is_plain:  # a group's code or a time may have been rounded too
                own = np.where((own == folds.n_folds) & (known >= 0), known, own)
                if times is not None:
                    is_same, earlier = found >= 0, np.minimum(times, folds.times[found])
                    if not self.metric_.weights_.get(self.time_column):
                        # The match says nothing of the time, and a later row is another case.
                        is_same &= times - earlier <= _TIME_ROUNDING * np.ptp(folds.times)
                    times = np.where(is_same, earlier, times)
        views = folds.views(own, times)[is_new]
        advance = stage("Features of new rows", len(views), verbose=self.verbose)
        values[is_new] = model.features(rows.take(is_new), views, self.n_jobs, advance)
        return values

    def _output(self, table: Table, values: Floats) -> Any:
        """The features, in the form that `keep_columns` asks for."""
        if not self.keep_columns:
            return values
        fitted = self.metric_.space_.schema.names
        is_swapped = len(table.names) == len(fitted) and set(table.names) != set(fitted)
        if is_swapped and table.has_names and hasattr(self, "feature_names_in_"):
            # set_output names columns by position, and would silently give these the wrong names.
            raise ValueError(
                f"The table has {min(set(table.names) - set(fitted), key=str)!r} in place of "
                f"{min(set(fitted) - set(table.names), key=str)!r}. With keep_columns=True, pass "
                "the columns that fit saw."
            )
        return as_output(self, table.beside(self._model.column_names, values, first=fitted))

    @property
    def n_blind_rows_(self) -> int:
        """How many training rows have no earlier row or other group to see, and get a prior."""
        model = self._model
        blind = [view for view in np.unique(model.own_views) if not len(model.folds.visible(view))]
        return int(np.isin(model.own_views, blind).sum())
