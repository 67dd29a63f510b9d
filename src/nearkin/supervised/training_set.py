"""The rows that a model learns from or predicts, checked and encoded once."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from nearkin.metrics.base import Metric, metric_schema
from nearkin.metrics.estimator import fit_own_metric
from nearkin.metrics.geometry import Points
from nearkin.metrics.space import MetricSpace
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.messages import InputError, Setting
from nearkin.supervised.derived import DerivedColumns
from nearkin.supervised.records import link_by_target, number_records
from nearkin.supervised.targets import Target, check_target_leak, read_target, target_column
from nearkin.table.columns import Column
from nearkin.table.fields import Field
from nearkin.table.frames import Table, as_column, require_column
from nearkin.table.records import Records
from nearkin.table.rows import Rows
from nearkin.table.schema import learn_field, read_target_text


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """Some rows, with all that is known of them but their targets.

    Attributes
    ----------
    rows : Rows
        Their encoded cells.
    groups, times : ndarray or None
        Each row's group code and time, where the model has those.
    own : ndarray or None
        The position of the training row that each row is, or -1 for a new one. A training row is
        predicted without its fold.
    table, positions
        The user's own table and the rows' positions in it, for a model that reads it as it is.
    features : dict
        Columns that have been added to the rows, by name.
    """

    rows: Rows
    groups: Ints | None = None
    times: Floats | None = None
    own: Ints | None = None
    table: Table | None = None
    positions: Ints | None = None
    features: dict[str, Floats] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: Ints) -> Self:
        return replace(self, **self._taken(rows))

    def _taken(self, rows: Ints) -> dict[str, Any]:
        return {
            "rows": self.rows.take(rows),
            "groups": None if self.groups is None else self.groups[rows],
            "times": None if self.times is None else self.times[rows],
            "own": None if self.own is None else self.own[rows],
            "positions": rows if self.positions is None else self.positions[rows],
            "features": {name: values[rows] for name, values in self.features.items()},
        }

    def with_features(self, names: Sequence[str], values: Floats) -> Self:
        return replace(self, features=dict(zip(names, values.T, strict=True)))

    def without_features(self) -> Self:
        return replace(self, features={})

    def own_table(self) -> Table:
        """The rows as the user gave them."""
        assert self.table is not None
        positions = np.arange(len(self)) if self.positions is None else self.positions
        rows = self.table.take(positions)
        return Records(self.table.names, rows) if isinstance(self.table, Records) else Table(rows)

    def frame(self) -> Any:
        """Those, followed by the features."""
        values = np.column_stack([np.empty((len(self), 0)), *self.features.values()])
        return self.own_table().beside(list(self.features), values)


@dataclass(frozen=True, kw_only=True)
class TrainingSet(Inputs):
    """Inputs with their targets.

    Attributes
    ----------
    space : MetricSpace
        The distance between the rows, which no target has shaped.
    derived : DerivedColumns
        The cycles of its dates, and the terms and topics of its texts.
    target : Target
    cv_groups : ndarray
        Rows with the same number belong on the same side of any split. They are the rows of one
        group, or without groups those of one record.
    group_field, time_field : Field or None
        How the groups and the times of later rows are read.
    """

    space: MetricSpace
    derived: DerivedColumns
    target: Target
    cv_groups: Ints
    group_field: Field | None = None
    time_field: Field | None = None

    def _taken(self, rows: Ints) -> dict[str, Any]:
        own = {"target": self.target.take(rows), "cv_groups": self.cv_groups[rows]}
        return super()._taken(rows) | own

    def labelled_except(self, rows: Ints) -> Ints:
        return self.labelled[~np.isin(self.labelled, rows)]

    @cached_property
    def points(self) -> Points:
        return self.space.project(self.rows)

    def expanded(self) -> Self:
        """With the derived columns as if they were the table's own."""
        if self.derived.is_empty:
            return self
        space = self.derived.expanded_space(self.space)
        rows = self.derived.expanded(self.rows)
        return replace(self, rows=rows, space=space, derived=DerivedColumns(space.schema))

    @property
    def labelled(self) -> Ints:
        """The positions of the rows that have a target."""
        return np.flatnonzero(~np.isnan(self.target.values))

    def linked_by_target(self) -> Self:
        """With the records that only their targets reveal, for honest scores and ranges."""
        if self.groups is not None:
            return self
        records = link_by_target(self.space, self.rows, self.target.values, self.cv_groups)
        return replace(self, cv_groups=records)

    def __getstate__(self) -> dict[str, Any]:
        """Without the points, which are quicker to make again than to send."""
        return {each.name: getattr(self, each.name) for each in fields(self)}


@dataclass(frozen=True, kw_only=True)
class TableReading:
    """How a training table is to be read.

    `metric` is the estimator's own copy, and `features` are those that the target must suit.
    `group_kind` is what the user declared of the group column, which that copy ignores.
    """

    metric: Metric
    target_type: str
    features: tuple[str, ...]
    group_column: Hashable | None
    group_kind: Any
    time_column: Hashable | None

    def training_set(self, table: Table, y: Any, groups: Any) -> TrainingSet:
        """Check and encode the input, and fit the metric, which needs no target."""
        group_field, group_codes = self._read_groups(table, groups)
        time_field, times = self._read_times(table)
        column = read_target_text(target_column(table, y), table, self.target_type)
        metric, rows = fit_own_metric(
            self.metric, table, supervised=True, time_column=self.time_column
        )
        space = metric.space_
        target = read_target(column, self.target_type, self.features, rows)
        derived, rows = DerivedColumns.learn(space, table, rows)
        check_target_leak(*derived.with_labels(rows), column, target)
        return TrainingSet(
            rows=rows,
            groups=group_codes,
            times=times,
            table=table,
            space=space,
            derived=derived,
            target=target,
            cv_groups=number_records(space, rows) if group_codes is None else group_codes,
            group_field=group_field,
            time_field=time_field,
        )

    def target(self, table: Table, y: Any) -> Target:
        """Only the target of `training_set`, for which no metric needs to be fitted."""
        column = read_target_text(target_column(table, y), table, self.target_type)
        roles = {} if self.time_column is None else {"time": self.time_column}
        schema = metric_schema(self.metric, table, roles, has_target=True)
        rows = schema.encode(table, type(self.metric).__name__)
        return read_target(column, self.target_type, self.features, rows)

    def _read_groups(self, table: Table, groups: Any) -> tuple[Field | None, Ints | None]:
        if groups is not None and self.group_column is not None:
            raise InputError(
                "Both ", Setting("group_column"), " and groups were given. Use one of them."
            )
        if groups is not None:
            column = groups_column(groups, table.n_rows)
        elif self.group_column is not None:
            require_column(self.group_column, table.names, "group_column")
            column = table[self.group_column]
        else:
            return None, None
        group_field = learn_field(column, self.group_kind, "group")
        return group_field, read_groups(group_field, column)

    def _read_times(self, table: Table) -> tuple[Field | None, Floats | None]:
        name = self.time_column
        if name is None:
            return None, None
        require_column(name, table.names, "time_column")
        time_field = learn_field(table[name], (self.metric.kinds or {}).get(name), "time")
        if not time_field.is_quantity and not time_field.is_empty:
            raise InputError(
                f"The time column {name!r} is {time_field.kind}, which has no order. "
                "Convert it to dates or numbers.",
                column=name,
            )
        return time_field, read_times(time_field, table[name])


def groups_column(groups: Any, n_rows: int) -> Column:
    column = as_column(groups, "groups")
    if len(column) != n_rows:
        raise InputError(f"X has {n_rows} rows but groups has {len(column)}. Give one group a row.")
    return column


def read_groups(group_field: Field, column: Column) -> Ints:
    return _read_complete(group_field, column, "group").astype(np.int64)


def read_times(time_field: Field, column: Column) -> Floats:
    return _read_complete(time_field, column, "time")


def _read_complete(field: Field, column: Column, role: str) -> Floats:
    values = np.full(len(column), np.nan) if field.is_empty else field.encode(column, {}, [])
    if np.isnan(values).any():
        raise InputError(
            f"The {role} is missing in row {np.isnan(values).argmax()} of {field.name!r}. "
            f"Every row needs a {role}: fill it in, or drop the row.",
            column=field.name,
        )
    return values
