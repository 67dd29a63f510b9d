"""The table that a report is about: its columns, their roles, and its distance."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import clone

from nearkin.metrics.base import Metric
from nearkin.metrics.estimator import fit_own_metric
from nearkin.metrics.gower import Gower
from nearkin.reporting.cells import LONGEST_NAME, Cells, read_cells, short
from nearkin.runtime.arrays import Ints
from nearkin.runtime.messages import InputError
from nearkin.table.columns import Column
from nearkin.table.fields import Field
from nearkin.table.frames import Table, as_column, require_column
from nearkin.table.kinds import Ignored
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
    first_row : int
        The number by which the first row goes.
    """

    written: Callable[[str, Ints], list[str]] | None = None
    reasons: Mapping[Any, str] = field(default_factory=dict)
    notices: Sequence[str] = ()
    first_row: int = 0


@dataclass(frozen=True)
class ShownColumn:
    """A column of the page. Its weight is 0 if it is no part of the distance."""

    field: Field
    cells: Cells
    extent: str
    roles: list[str]
    weight: float

    @property
    def name(self) -> str:
        return short(self.field.name, LONGEST_NAME)


@dataclass(frozen=True)
class ReportData:
    """A table with its fitted `metric`, a copy of the one `given`.

    `outside` names the columns kept out of every distance. `target` is a value for each row.
    """

    table: Table
    given: Metric
    metric: Metric
    target: Any
    columns: list[ShownColumn]
    outside: list[Hashable]
    origin: Origin

    def adapted(self, metric: Metric | None) -> Metric:
        """An unfitted copy that reads the columns as they were read here, and no others."""
        copy: Metric = clone(metric or Gower())
        own = {} if metric is self.given else copy.kinds or {}
        copy.kinds = {**(self.metric.kinds or {}), **own, **dict.fromkeys(self.outside, "ignore")}
        copy.remainder = "ignore"
        return copy

    def column_with(self, role: str) -> ShownColumn | None:
        return next((column for column in self.columns if role in column.roles), None)

    def texts(self, column: ShownColumn, positions: Ints) -> list[str | None]:
        """The cells of those rows, with None for a missing one."""
        if self.origin.written is None:
            return column.cells.texts(positions)
        written = self.origin.written(str(column.field.name), positions)
        missing = np.isnan(column.cells.values[positions]).tolist()
        return [None if gap else short(text) for text, gap in zip(written, missing, strict=True)]


def read_subject(
    table: Table, metric: Metric, roles: Mapping[str, Any], origin: Origin
) -> ReportData:
    """Fit the metric. Each role is None, a column's name, or a value for each row."""
    if table.n_rows < 2:
        raise ValueError(f"A report compares rows, so it needs two; the table has {table.n_rows}.")
    if len(table.names) > _MAX_COLUMNS:
        raise ValueError(
            f"A report holds at most {_MAX_COLUMNS:,} columns; the table has "
            f"{len(table.names):,}. Make it from a table with fewer."
        )
    named = {role: given for role, given in roles.items() if _is_name(given)}
    for role, name in named.items():
        require_column(name, table.names, role)
    outside = [name for role, name in named.items() if role != "time"]
    # A series such as log(X["price"]) still has the name of the column that gives it away.
    sources = [getattr(given, "name", None) for role, given in roles.items() if role not in named]
    outside += [name for name in sources if name is not None and name in table.names]
    fitted = fit_own_metric(metric, table, ignore=outside, time_column=named.get("time"))[0]
    columns = [
        _column_of_values(role, given, table.n_rows)
        for role, given in roles.items()
        if given is not None and role not in named
    ]
    for each in fitted.space_.schema.fields:
        own_roles = [role for role, name in named.items() if name == each.name]
        column, declared = table[each.name], (metric.kinds or {}).get(each.name)
        # The distance ignores a target, but its declared levels still order its colours.
        own = learn_field(column, declared) if "target" in own_roles and declared else each
        weight = fitted.weights_.get(each.name, 0.0)
        columns.append(ShownColumn(each, *_cells(column, own, own_roles), own_roles, weight))
    target = roles["target"]
    if "target" in named:
        target = table.without([name for name in table.names if name != target])
    return ReportData(table, metric, fitted, target, columns, outside, origin)


def _is_name(given: Any) -> bool:
    """Whether a role is given as a column's name, rather than as values."""
    return given is not None and isinstance(given, Hashable)


def _column_of_values(role: str, values: Any, n_rows: int) -> ShownColumn:
    column = as_column(values, role)
    if len(column) != n_rows:
        raise ValueError(
            f"X has {n_rows:,} rows but {role} has {len(column):,}. "
            "Give a column's name, or one value a row."
        )
    own = Ignored(getattr(values, "name", None) or role)
    return ShownColumn(own, *_cells(column, own, [role]), [role], 0.0)


def _cells(column: Column, own: Field, roles: Sequence[str]) -> tuple[Cells, str]:
    """A column's cells and their extent."""
    try:
        if "target" in roles and not own.is_used:
            with suppress(InputError):  # the evaluation says what is wrong, if there is one
                column = read_target_text(column)
        cells, extent = read_cells(column, own), own.overview(column)[1]
        if own.notation.unit == "%" and own.is_used:
            extent = cells.span(np.nanmin(cells.values), np.nanmax(cells.values))
        return cells, extent
    except TypeError:  # only an ignored column gets this far with nested cells
        return Cells(np.zeros(len(column)), lambda _: "(nested)", is_ordered=False), ""
