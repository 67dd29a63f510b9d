"""The table that a report is about: its columns, their roles, and its distance."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import clone

from nearkin.metrics.base import Metric, declared_kinds
from nearkin.metrics.estimator import fit_own_metric, own_metric, with_emphasis
from nearkin.metrics.gower import Gower
from nearkin.reporting.cells import Cells, read_cells
from nearkin.reporting.texts import MAX_CELL_LENGTH, distinct_lines
from nearkin.runtime.arrays import Ints
from nearkin.runtime.messages import InputError, Setting
from nearkin.table.columns import Column
from nearkin.table.fields import Field
from nearkin.table.frames import Table, as_column, require_column
from nearkin.table.kinds import Ignored
from nearkin.table.prose import Text, is_worded
from nearkin.table.schema import learn_field, read_target_text

_MAX_COLUMNS = 2000


@dataclass(frozen=True)
class Origin:
    """What only a table's file can tell.

    Attributes
    ----------
    written : callable, optional
        `written(column, positions)` gives those cells as the file has them.
    reasons : dict
        Why each column was read as it was.
    notices : sequence of str
        What the user was told while the file was read.
    first_row : int
        The number by which the first row goes.
    inferred : collection, optional
        The columns to which the user gave neither a kind nor a role, if the metric declares all.
    """

    written: Callable[[str, Ints], list[str]] | None = None
    reasons: Mapping[Any, str] = field(default_factory=dict)
    notices: Sequence[str] = ()
    first_row: int = 0
    inferred: Collection[Hashable] | None = None


@dataclass(frozen=True)
class ShownColumn:
    """A column of the page.

    `extent` is its range or its levels, in words. Its `weight` is 0 if it is no part of the
    distance, and that of its place if it is a coordinate. A label or target that was given as
    values is not of the table, even if it bears a column's name.
    """

    field: Field
    cells: Cells
    extent: str
    roles: list[str]
    weight: float
    is_of_table: bool = True


@dataclass(frozen=True)
class ReportData:
    """A table, as a report reads it.

    Attributes
    ----------
    given_metric : Metric
        The user's metric, which is left as it was.
    emphasis : dict
        The factors that multiply its weights.
    metric : Metric
        A copy with those weights, fitted on the table.
    target : array-like or None
        A value for each row.
    excluded : list
        The columns that are kept out of every distance, such as the label and the target.
    """

    table: Table
    given_metric: Metric
    emphasis: Mapping[Hashable, float]
    metric: Metric
    target: Any
    columns: list[ShownColumn]
    excluded: list[Hashable]
    origin: Origin

    @cached_property
    def shown_names(self) -> dict[Hashable, str]:
        """The name by which the page calls each column, and each place."""
        names = [column.field.name for column in self.columns]
        shown = dict(zip(names, distinct_lines(names), strict=True))
        for place in self.metric.space_.schema.places:
            shown[place] = ", ".join(shown[name] for name in place)
        return shown

    def name_of(self, column: ShownColumn) -> str:
        return self.shown_names[column.field.name]

    def adapt_metric(self, metric: Metric | None) -> Metric:
        """An unfitted copy that reads the columns as they were read here, and no others."""
        copy: Metric = clone(metric or Gower())
        kinds = dict(self.metric.kinds or {})
        if metric is not self.given_metric:
            kinds.update(copy.kinds or {})
        kinds.update(dict.fromkeys(self.excluded, "ignore"))
        copy.kinds = kinds
        copy.remainder = "ignore"
        return copy

    def metric_for_target(self) -> Metric:
        """As `adapt_metric`, but names and titles count by their words, as with any target."""
        metric = self.adapt_metric(self.given_metric)
        inferred = self.origin.inferred
        if inferred is None:
            declared = declared_kinds(self.given_metric, self.table.names) or {}
            inferred = set(self.table.names) - {*declared, *self.excluded}
        kinds = dict(metric.kinds or {})
        for own in self.metric.space_.schema.fields:
            is_label = own.name in inferred and (own.kind == "categorical" or own.is_ignored)
            if is_label and is_worded(self.table[own.name], has_target=True):
                kinds[own.name] = Text.kind
        metric.kinds = kinds
        return with_emphasis(metric, self.emphasis, self.table, supervised=True)

    def column_with(self, role: str) -> ShownColumn | None:
        return next((column for column in self.columns if role in column.roles), None)

    def texts(self, column: ShownColumn, positions: Ints) -> list[str | None]:
        """The cells of those rows, with None for a missing one."""
        if self.origin.written is None:
            whole = column.cells.texts(positions)
        else:
            whole = self.origin.written(str(column.field.name), positions)
        lines = distinct_lines(whole, MAX_CELL_LENGTH)
        are_missing = np.isnan(column.cells.values[positions]).tolist()
        return [
            None if is_missing else line
            for line, is_missing in zip(lines, are_missing, strict=True)
        ]


def read_report_data(
    table: Table,
    metric: Metric,
    emphasis: Mapping[Hashable, float],
    roles: Mapping[str, Any],
    origin: Origin,
) -> ReportData:
    """Fit the metric. Each role is None, a column's name, or a value for each row."""
    _check_size(table)
    by_name: dict[str, Hashable] = {}
    by_values: dict[str, Any] = {}
    for role, given in roles.items():
        if given is None:
            continue
        if isinstance(given, Hashable):
            require_column(given, table.names, role)
            by_name[role] = given
        else:
            by_values[role] = given

    excluded = [name for role, name in by_name.items() if role != "time"]
    for values in by_values.values():
        # A series such as log(X["price"]) still has the name of the column that gives it away.
        name = getattr(values, "name", None)
        if name is not None and name in table.names:
            excluded.append(name)
    own = with_emphasis(own_metric(metric, ignore=excluded), emphasis, table)
    fitted, _ = fit_own_metric(own, table, time_column=by_name.get("time"))

    columns = [_column_of_values(role, values, table.n_rows) for role, values in by_values.items()]
    columns += _table_columns(table, metric, fitted, by_name)
    target = roles["target"]
    if "target" in by_name:
        target = table.without([name for name in table.names if name != target])
    return ReportData(table, metric, emphasis, fitted, target, columns, excluded, origin)


def _check_size(table: Table) -> None:
    if table.n_rows < 2:
        raise InputError(f"A report compares rows, so it needs two; the table has {table.n_rows}.")
    if len(table.names) > _MAX_COLUMNS:
        raise InputError(
            f"A report holds at most {_MAX_COLUMNS:,} columns; the table has "
            f"{len(table.names):,}. Make it from a table with fewer."
        )


def _table_columns(
    table: Table, given: Metric, fitted: Metric, named_roles: Mapping[str, Hashable]
) -> list[ShownColumn]:
    declared_kinds = given.kinds or {}
    columns = []
    for fitted_field in fitted.space_.schema.fields:
        name = fitted_field.name
        column = table[name]
        roles = [role for role, holder in named_roles.items() if holder == name]
        shown_as = fitted_field
        if "target" in roles and declared_kinds.get(name):
            # The distance ignores a target, but its declared levels still order its colours.
            shown_as = learn_field(column, declared_kinds[name])
        cells, extent = _cells_and_extent(column, shown_as, roles)
        weight = fitted.weights_.get(fitted_field.compared_as, 0.0)
        columns.append(ShownColumn(fitted_field, cells, extent, roles, weight))
    return columns


def _column_of_values(role: str, values: Any, n_rows: int) -> ShownColumn:
    column = as_column(values, role)
    if len(column) != n_rows:
        raise InputError(
            f"X has {n_rows:,} rows but ",
            Setting(role),
            f" has {len(column):,}. Give a column's name, or one value a row.",
        )
    ignored = Ignored(getattr(values, "name", None) or role)
    cells, extent = _cells_and_extent(column, ignored, [role])
    return ShownColumn(ignored, cells, extent, [role], weight=0.0, is_of_table=False)


def _cells_and_extent(column: Column, shown_as: Field, roles: Sequence[str]) -> tuple[Cells, str]:
    try:
        if "target" in roles and not shown_as.is_used:
            # If the target is evaluated, the evaluation says what is wrong with it.
            with suppress(InputError):
                as_read = learn_field(column) if column.holds_text else shown_as
                if as_read.notation.unit == "%":  # As numbers, it would be shown in fractions.
                    shown_as = as_read
                else:
                    column = read_target_text(column)
        cells = read_cells(column, shown_as)
        _, extent = shown_as.overview(column)
        if shown_as.notation.unit == "%" and shown_as.is_used:
            extent = cells.span(np.nanmin(cells.values), np.nanmax(cells.values))
        return cells, extent
    except TypeError:  # Only an ignored column gets this far with nested cells.
        return Cells(np.zeros(len(column)), lambda _: "(nested)", is_ordered=False), ""
