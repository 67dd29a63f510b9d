"""What both metrics share, and how an estimator makes one its own."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping
from numbers import Real
from typing import Any, ClassVar, Literal, Self, TypeAlias

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from nearkin.metrics import distances
from nearkin.metrics.geometry import Geometry, Points
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.checks import check_option
from nearkin.runtime.state import Node
from nearkin.table.estimator import TableEstimator
from nearkin.table.fields import Kind, Kinds, Unseen
from nearkin.table.frames import Row, Table, as_table, cells_of_row, require_column
from nearkin.table.parameters import read_unfitted, write_unfitted
from nearkin.table.rows import Rows
from nearkin.table.schema import Schema, learn_schema
from nearkin.table.summary import Summary, read_summary, summarise, write_summary

Weights: TypeAlias = Mapping[Any, float] | Literal["balanced"] | None


def resolve_weights(weights: Weights, schema: Schema, balanced: Callable[[], Floats]) -> Floats:
    if isinstance(weights, str) and weights == "balanced":
        return balanced()
    if weights is not None and not isinstance(weights, Mapping):
        raise ValueError(f"weights must be a dict by column name, or 'balanced'; got {weights!r}.")
    given: dict[Hashable, float] = {}
    known = set(schema.names)
    for key, weight in (weights or {}).items():
        if not isinstance(weight, Real) or not 0 <= weight < np.inf:
            raise ValueError(
                f"The weight of column {key!r} is {weight!r}. Use a finite number, 0 or more."
            )
        names = key if isinstance(key, tuple) and key not in known else (key,)
        for name in names:
            if name not in known:
                require_column(name, schema.names, "weights")
            if name in given:
                raise ValueError(f"Column {name!r} is given two weights. Name it once.")
            given[name] = float(weight) / len(names)
    resolved = np.array([given.get(field.name, 1.0) for field in schema.used])
    if not resolved.any():
        raise ValueError(
            f"All weights are zero. Give at least one column, such as {schema.used[0].name!r}, "
            "a positive weight."
        )
    return resolved


def inverse_weights(mean_parts: Floats) -> Floats:
    """Weights, averaging 1, that make these means equal. A constant column keeps the weight 1."""
    weights = np.ones(len(mean_parts))
    if (varies := mean_parts > 0).any():
        weights[varies] = 1 / mean_parts[varies]
        weights[varies] /= weights[varies].mean()
    return weights


def ignores(kind: Kind | None) -> bool:
    named = kind.get("kind") if isinstance(kind, Mapping) else kind
    return isinstance(named, str) and named == "ignore"


class Metric(TableEstimator, ABC):
    """A distance between rows. All that it learns is `_schema` and `_summaries`."""

    _rules: ClassVar[dict[str, tuple[str, ...]]]
    _title: ClassVar[str]
    # Whether the distance is a weighted mean of column differences. Then it embeds in L1, it has
    # `_mean_differences`, and its weights can be learned one by one.
    _is_additive: ClassVar[bool]
    # Inside an estimator, its columns with a role. There, identifiers and their like are left out.
    _roles: Mapping[str, Hashable] | None = None
    kinds: Kinds | None
    weights: Weights
    remainder: str
    _schema: Schema
    _summaries: list[Summary]
    _geometry: Geometry
    weights_: dict[Hashable, float]

    @abstractmethod
    def _learn(self) -> None:
        """Learn from the schema and summaries all that does not depend on the weights."""

    @abstractmethod
    def _weigh(self) -> Floats:
        """Set `_geometry`, and return the used columns' weights."""

    @abstractmethod
    def _project(self, rows: Rows, n_jobs: int | None = 1) -> Points:
        """Encoded rows as the points that kernels compare, on `n_jobs` threads at most."""

    @abstractmethod
    def _parts(self, a: Points, b: Points) -> tuple[dict[Hashable, Floats], Floats | None]:
        """Each column's own part of each paired distance, and any that numbers have jointly."""

    @abstractmethod
    def _column_parts(self, a: Points, b: Points) -> Floats:
        """What each used column adds to each paired distance, with no part left joint."""

    @abstractmethod
    def _fitted_rules(self) -> dict[str, str]:
        """What each parameter in `_rules` came to mean in `fit`."""

    @abstractmethod
    def _rules_text(self) -> str:
        """How two rows are compared, in sentences for a report."""

    @property
    def _mean_differences(self) -> Floats:
        """Each used column's mean difference between two training values, if `_is_additive`."""
        raise NotImplementedError

    @property
    def _weighted_columns(self) -> Ints:
        """The used columns whose weight is not 0."""
        return np.flatnonzero([self.weights_[field.name] for field in self._schema.used])

    @property
    def _periods(self) -> Floats:
        """Of each used column; 0 unless it is cyclic."""
        return np.array([field.period or 0.0 for field in self._schema.used])

    def _declared_kinds(self, names: Iterable[Hashable]) -> Kinds | None:
        """`kinds` for a table of these columns, with `remainder` applied."""
        check_option("remainder", self.remainder, ("infer", "ignore"))
        if self.remainder == "infer" or not isinstance(self.kinds or {}, Mapping):
            return self.kinds
        # The table need not have a column that is ignored.
        compared = {name: kind for name, kind in (self.kinds or {}).items() if not ignores(kind)}
        return dict.fromkeys(names, "ignore") | compared

    def _resolve_auto(self, *, supervised: bool) -> Self:
        """Replace "auto" parameters by what they mean inside an estimator."""
        return self

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn each column's kind and scale. Nothing changes after this.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
        y : ignored

        Returns
        -------
        self
        """
        self._fit_rows(as_table(X))
        return self

    def _fit_rows(self, table: Table) -> Rows:
        """Fit, and return the table as it was encoded on the way."""
        schema = self._learn_schema(table)
        rows = schema.encode(table, type(self).__name__)
        self._fit_summaries(schema, summarise(schema, rows))
        return rows

    def _learn_schema(self, table: Table) -> Schema:
        weights = self.weights if isinstance(self.weights, Mapping) else {}
        keys = [key for key, weight in weights.items() if weight]
        weighted = {*keys, *(name for key in keys if isinstance(key, tuple) for name in key)}
        return learn_schema(table, self._declared_kinds(table.names), self._roles, weighted)

    def _fit_summaries(self, schema: Schema, summaries: list[Summary]) -> Self:
        """Fit without the table."""
        for field, summary in zip(schema.used, summaries, strict=True):
            if np.isinf(float(summary.values[-1]) - float(summary.values[0])):
                raise ValueError(f"The range of column {field.name!r} overflows. Scale it down.")
        if hasattr(self, "weights_"):
            del self.weights_  # if learning fails, the earlier fit must not seem to stand
        self._schema, self._summaries = schema, summaries
        self.kinds_ = {field.name: field.kind for field in schema.fields}
        schema.describe_input(self)
        self._learn()
        return self._apply_weights()

    def _apply_weights(self) -> Self:
        names = (field.name for field in self._schema.used)
        used = dict(zip(names, self._weigh().tolist(), strict=True))
        self.weights_ = {
            name: used.get(name, 0.0) for name, kind in self.kinds_.items() if kind != "ignore"
        }
        return self

    def _freeze(self) -> Self:
        """Write the fitted columns and weights into the parameters, so that `clone` keeps them."""
        kinds: dict[Hashable, Kind | None] = dict(self.kinds or {})
        kinds.update((field.name, field.declaration) for field in self._schema.used)
        self.kinds, self.weights, self.remainder = kinds, dict(self.weights_), "ignore"
        return self

    def _reweighted(self, weights: Weights) -> Self:
        """A fitted copy with other weights. It shares the scales, which may be large."""
        copy: Self = clone(self)
        copy.__dict__.update(vars(self), weights=weights)
        return copy._apply_weights()._freeze()

    def shares(self) -> dict[Hashable, float]:
        """Each compared column's share of the average distance, largest first. For `Gower` only."""
        parts = self._geometry.weights * self._mean_differences
        shares = (parts / (parts.sum() or 1.0)).tolist()
        return {self._schema.used[j].name: shares[j] for j in np.argsort(-parts, kind="stable")}

    def _points(self, X: Any, owner: object = None, n_jobs: int | None = 1) -> Points:
        """A table as points to compare with training rows; errors name `owner`."""
        return self._project(self._schema.encode(as_table(X), type(owner or self).__name__), n_jobs)

    def pairwise(self, X: Any, Y: Any = None, *, n_jobs: int | None = -1) -> Floats:
        """Every distance from a row of `X` to a row of `Y`.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_x, n_columns)
        Y : DataFrame or ndarray of shape (n_y, n_columns), optional
            By default `X` itself, in which case the diagonal is 0.
        n_jobs : int, default=-1
            Threads; -1 means one for each core.

        Returns
        -------
        ndarray of shape (n_x, n_y)

        Raises
        ------
        MemoryError
            At once, if the result cannot fit in memory.
        """
        check_is_fitted(self)
        if Y is None or Y is X:
            return distances.matrix(self._geometry, self._points(X), None, n_jobs)
        return distances.matrix(self._geometry, *self._joint_points(X, Y), n_jobs)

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
        """
        a, b = self._paired_points(self._as_table(X), self._as_table(Y))
        return distances.paired(self._geometry, a, b)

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
            squared distance, and one column, "numbers", stands for all the numeric ones.
        """
        left, right = self._as_table(X), self._as_table(Y)
        a, b = self._paired_points(left, right)
        table = left if left.n_rows == a.n_rows and not isinstance(left, Row) else right
        own, joint = self._parts(a, b)
        name = "numbers"
        while name in own:
            name += "_"
        return table.indexed_like(table.new_frame(own if joint is None else {name: joint, **own}))

    def _joint_points(self, X: Any, Y: Any) -> tuple[Points, Points]:
        unseen: dict[int, Unseen] = {}
        a, b = (self._schema.encode(as_table(each), type(self).__name__, unseen) for each in (X, Y))
        return self._project(a), self._project(b)

    def _as_table(self, X: Any) -> Table:
        check_is_fitted(self)
        names = self._schema.names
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
            raise ValueError(
                f"X has {a.n_rows} rows and Y has {b.n_rows}, but rows are compared one to one. "
                "Use pairwise for every pair."
            )
        return a, b

    def _save(self, rows: Rows | None = None) -> dict[str, Any]:
        """Weights and rules as they were resolved, so that "balanced" and "auto" may change."""
        used = self._schema.used
        return {
            "columns": self._schema.save(),
            "summaries": [
                write_summary(summary, field, None if rows is None else rows.values[:, j])
                for j, (field, summary) in enumerate(zip(used, self._summaries, strict=True))
            ],
            "weights": np.array([self.weights_[field.name] for field in used], np.float64),
            **self._fitted_rules(),
        }

    def _load(self, node: Node) -> None:
        self._load_with(node, Schema.load(node["columns"]), None)

    def _load_with(self, node: Node, schema: Schema, rows: Rows | None) -> None:
        used = schema.used
        summaries = [
            read_summary(summary, used[j], None if rows is None else rows.values[:, j])
            for j, summary in enumerate(node["summaries"].entries(len(used)))
        ]
        weights = node["weights"].floats(len(used), low=0).tolist()
        given = self.get_params(deep=False)
        self.set_params(
            weights={field.name: weight for field, weight in zip(used, weights, strict=True)},
            **{name: node[name].choice(options) for name, options in self._rules.items()},
        )
        self._fit_summaries(schema, summaries).set_params(**given)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "weights_")


def own_metric(
    metric: Metric,
    *,
    supervised: bool = False,
    ignore: Iterable[Hashable] = (),
    time_column: Hashable | None = None,
) -> Metric:
    """An unfitted copy for an estimator's own use, with "auto" resolved and columns left out."""
    if not isinstance(metric, Metric):
        raise TypeError(f"metric must be Gower(...), CosineJaccard(...) or None; got {metric!r}.")
    copy: Metric = clone(metric)._resolve_auto(supervised=supervised)
    copy._roles = {} if time_column is None else {"time": time_column}
    if ignored := dict.fromkeys(ignore, "ignore"):
        copy.kinds = {**(copy.kinds or {}), **ignored}
    return copy


def fit_own_metric(
    metric: Metric,
    table: Table,
    *,
    ignore: Iterable[Hashable] = (),
    time_column: Hashable | None = None,
) -> tuple[Metric, Rows]:
    """An estimator's `metric_`, and its training table, encoded."""
    copy = own_metric(metric, ignore=ignore, time_column=time_column)
    rows = copy._fit_rows(table)
    return copy._freeze(), rows


def write_table(metric: Metric, rows: Rows) -> dict[str, Any]:
    """The saved state of an estimator's metric, and of the rows that it keeps beside it."""
    return {
        "metric": {**write_unfitted(metric), "learned": metric._save(rows)},
        "rows": rows.save(),
    }


def read_table(node: Node) -> tuple[Metric, Rows]:
    metric = read_unfitted(node["metric"], Metric)  # type: ignore[type-abstract]
    schema = Schema.load(node["metric"]["learned"]["columns"])
    rows = schema.load_rows(node["rows"])
    metric._load_with(node["metric"]["learned"], schema, rows)
    return metric, rows
