"""What both metrics share: the estimator that the user configures, around its `MetricSpace`."""

from abc import ABC, abstractmethod
from collections.abc import Container, Hashable, Iterable, Mapping
from copy import copy
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from nearkin.metrics import distances
from nearkin.metrics.geometry import Points
from nearkin.metrics.space import MetricSpace
from nearkin.metrics.weights import Weights, weighted_names
from nearkin.runtime.arrays import Floats
from nearkin.runtime.checks import check_option
from nearkin.runtime.messages import InputError
from nearkin.runtime.state import Node
from nearkin.table.estimator import TableEstimator
from nearkin.table.fields import Kind, Kinds, Unseen
from nearkin.table.frames import Row, Table, as_table, cells_of_row
from nearkin.table.pairing import by_column, kind_name
from nearkin.table.places import Place
from nearkin.table.rows import Rows
from nearkin.table.schema import Schema, learn_schema
from nearkin.table.summary import Summary, read_summary, summarise, write_summary


class Metric(TableEstimator, ABC):
    """A distance between rows. All that it learns is in `space_`."""

    kinds: Kinds | None
    weights: Weights
    remainder: str
    space_: MetricSpace
    kinds_: dict[Hashable, str]
    weights_: dict[Hashable, float]

    @abstractmethod
    def _make_space(self, schema: Schema, summaries: list[Summary]) -> MetricSpace:
        """Check the parameters, and learn the scales from the summaries."""

    @abstractmethod
    def _read_settings(self, node: Node) -> dict[str, Any]:
        """The parameters that give a saved space again: the reverse of its `settings`."""

    def _resolve_auto(self, *, supervised: bool) -> Self:
        """Replace "auto" parameters by what they mean inside an estimator."""
        return self

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn each column's kind and scale. Nothing changes after this.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
            The training table.
        y : None
            Not used. It is there for scikit-learn's pipelines.

        Returns
        -------
        self
            The fitted metric.
        """
        self.forget_fit()
        table = as_table(X)
        schema = metric_schema(self, table, roles=None)
        rows = schema.encode(table, type(self).__name__)
        return self._set_space(fit_space(self, schema, summarise(schema, rows)))

    def _set_space(self, space: MetricSpace) -> Self:
        self.space_ = space
        self.kinds_ = {field.name: field.kind for field in space.schema.fields}
        used = space.by_compared(space.weights)
        names = [field.compared_as for field in space.schema.fields if not field.is_ignored]
        self.weights_ = {name: used.get(name, 0.0) for name in names}
        space.schema.describe_input(self)
        return self

    def shares(self) -> dict[Hashable, float]:
        """Each compared column's share of the average distance, largest first. For `Gower` only.

        Returns
        -------
        dict
            From column name, or a place's pair of names, to share. The shares add up to 1, unless
            no column varies.
        """
        return self.space_.shares()

    def pairwise(self, X: Any, Y: Any = None, *, n_jobs: int | None = -1) -> Floats:
        """Every distance from a row of `X` to a row of `Y`.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_x, n_columns)
            The table that gives the result's rows.
        Y : DataFrame or ndarray of shape (n_y, n_columns), optional
            The table that gives its columns. By default `X`, in which case the diagonal is 0.
        n_jobs : int, default=-1
            Threads; -1 means one for each core.

        Returns
        -------
        ndarray of shape (n_x, n_y)
            The distances.

        Raises
        ------
        MemoryError
            At once, if the result cannot fit in memory.
        """
        check_is_fitted(self)
        if Y is None or Y is X:
            points = self.space_.points(X, type(self).__name__)
            return distances.matrix(self.space_.geometry, points, None, n_jobs)
        a, b = self._joint_points(X, Y)
        return distances.matrix(self.space_.geometry, a, b, n_jobs)

    def paired(self, X: Any, Y: Any) -> Floats:
        """The distance from row i of `X` to row i of `Y`.

        Parameters
        ----------
        X, Y : DataFrame or ndarray of shape (n_rows, n_columns)
            Either may be a single row, also as a dict, pandas row or tuple. It is then compared
            with every row of the other.

        Returns
        -------
        ndarray of shape (n_rows,)
            The distances.
        """
        a, b = self._paired_points(self._as_table(X), self._as_table(Y))
        return distances.paired(self.space_.geometry, a, b)

    def explain(self, X: Any, Y: Any) -> Any:
        """Each column's part of each paired distance.

        Parameters
        ----------
        X, Y : DataFrame or ndarray of shape (n_rows, n_columns)
            Either may be a single row, also as a dict, pandas row or tuple. It is then compared
            with every row of the other.

        Returns
        -------
        DataFrame
            Of the library and index of `X`, or of `Y` if only that has several rows; Polars for an
            array. For `Gower` a row sums to the distance. For `CosineJaccard` it sums to the
            squared distance, and one column, "numbers", stands for all the numeric ones. A place
            has one column, with a name such as "lat,long".
        """
        left = self._as_table(X)
        right = self._as_table(Y)
        a, b = self._paired_points(left, right)
        table = left if left.n_rows == a.n_rows and not isinstance(left, Row) else right
        parts, joint = self.space_.parts(a, b)
        columns: dict[Hashable, Floats] = {}
        if joint is not None:
            columns[_unused("numbers", parts)] = joint
        for name, part in parts.items():
            columns[_unused(str(name), parts) if isinstance(name, Place) else name] = part
        return table.indexed_like(table.new_frame(columns))

    def _joint_points(self, X: Any, Y: Any) -> tuple[Points, Points]:
        """Two tables' points, in which a label that `fit` did not see has the same code."""
        unseen: dict[int, Unseen] = {}
        a = self.space_.schema.encode(as_table(X), type(self).__name__, unseen)
        b = self.space_.schema.encode(as_table(Y), type(self).__name__, unseen)
        return self.space_.project(a), self.space_.project(b)

    def _as_table(self, X: Any) -> Table:
        check_is_fitted(self)
        names = self.space_.schema.names
        if (cells := cells_of_row(X, names)) is None:
            return as_table(X)
        return Row({name: cells[name] for name in names if name in cells})

    def _paired_points(self, X: Table, Y: Table) -> tuple[Points, Points]:
        a, b = self._joint_points(X, Y)
        if a.n_rows == 1:
            a = a.take(np.zeros(b.n_rows, np.int64))
        elif b.n_rows == 1:
            b = b.take(np.zeros(a.n_rows, np.int64))
        elif a.n_rows != b.n_rows:
            raise InputError(
                f"X has {a.n_rows} rows and Y has {b.n_rows}, but rows are compared one to one. "
                "Use pairwise for every pair."
            )
        return a, b

    def save_state(self, rows: Rows | None = None) -> dict[str, Any]:
        """Weights and settings as they were resolved, so that "balanced" and "auto" may change.

        A summary is left out if it can be counted again from `rows`, which are saved beside it.
        """
        space = self.space_
        summaries = []
        for j, field in enumerate(space.schema.used):
            column = None if rows is None else rows.values[:, j]
            summaries.append(write_summary(space.summaries[j], field, column))
        return {
            "columns": space.schema.save(),
            "summaries": summaries,
            "weights": space.weights,
            **space.settings,
        }

    def load_state(self, node: Node) -> None:
        self._load_space(node, Schema.load(node["columns"]), None)

    def _load_space(self, node: Node, schema: Schema, rows: Rows | None) -> None:
        used = schema.used
        summaries = []
        for j, entry in enumerate(node["summaries"].entries(len(used))):
            column = None if rows is None else rows.values[:, j]
            summaries.append(read_summary(entry, used[j], column))
        weights = node["weights"].floats(len(used), low=0).tolist()
        resolved = copy(self).set_params(**self._read_settings(node))
        resolved.weights = {field.name: weight for field, weight in zip(used, weights, strict=True)}
        self._set_space(fit_space(resolved, schema, summaries))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "space_")


def _unused(name: str, taken: Container[Hashable]) -> str:
    while name in taken:
        name += "_"
    return name


def is_ignored(kind: Kind | None) -> bool:
    return kind_name(kind) == "ignore"


def declared_kinds(metric: Metric, names: Iterable[Hashable]) -> Kinds | None:
    """The metric's `kinds` for a table of these columns, with its `remainder` applied."""
    check_option("remainder", metric.remainder, ("infer", "ignore"))
    kinds = by_column({} if metric.kinds is None else metric.kinds)
    if metric.remainder == "infer" or not isinstance(kinds, Mapping):
        return kinds
    # The table need not have a column that is ignored.
    compared = {name: kind for name, kind in kinds.items() if not is_ignored(kind)}
    return dict.fromkeys(names, "ignore") | compared


def metric_schema(
    metric: Metric, table: Table, roles: Mapping[str, Hashable] | None, *, has_target: bool = False
) -> Schema:
    """How the metric reads a table: for itself if `roles` is None, and else for an estimator."""
    kinds = declared_kinds(metric, table.names)
    return learn_schema(table, kinds, roles, weighted_names(metric.weights), has_target=has_target)


def fit_space(metric: Metric, schema: Schema, summaries: list[Summary]) -> MetricSpace:
    """What the metric learns from a table that has these summaries."""
    for field, summary in zip(schema.used, summaries, strict=True):
        if np.isinf(float(summary.values[-1]) - float(summary.values[0])):
            problem = f"The range of column {field.name!r} overflows. Scale it down."
            raise InputError(problem, column=field.name)
    return metric._make_space(schema, summaries)
