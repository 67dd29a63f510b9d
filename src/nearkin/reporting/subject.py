"""The table that a report is about: its columns, their roles, and its distance."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nearkin.metrics.base import Metric, fit_own_metric
from nearkin.reporting.cells import LONGEST_NAME, Cells, read_cells, short
from nearkin.reporting.limits import MOST_COLUMNS
from nearkin.runtime.arrays import Ints
from nearkin.runtime.messages import InputError
from nearkin.table.columns import Column
from nearkin.table.fields import Field
from nearkin.table.frames import Table, as_column, require_column
from nearkin.table.kinds import Ignored
from nearkin.table.rows import Rows
from nearkin.table.schema import learn_field, read_target_text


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
class Subject:
    """A table, encoded by `metric`. `outside` names the columns kept out of every distance."""

    table: Table
    metric: Metric
    rows: Rows
    columns: list[ShownColumn]
    outside: list[Hashable]
    origin: Origin

    def column_with(self, role: str) -> ShownColumn | None:
        return next((column for column in self.columns if role in column.roles), None)

    def texts(self, column: ShownColumn, positions: Ints) -> list[str | None]:
        """The cells of those rows, with None for a hole."""
        if self.origin.written is None:
            return column.cells.texts(positions)
        written = self.origin.written(str(column.field.name), positions)
        holes = np.isnan(column.cells.values[positions]).tolist()
        return [None if hole else short(text) for text, hole in zip(written, holes, strict=True)]


def read_subject(table: Table, metric: Metric, roles: Mapping[str, Any], origin: Origin) -> Subject:
    """Fit the metric. Each role is None, a column's name, or a value for each row."""
    if table.n_rows < 2:
        raise ValueError(f"A report compares rows, so it needs two; the table has {table.n_rows}.")
    if len(table.names) > MOST_COLUMNS:
        raise ValueError(
            f"A report holds at most {MOST_COLUMNS:,} columns; the table has "
            f"{len(table.names):,}. Make it from a table with fewer."
        )
    named = {role: given for role, given in roles.items() if is_name(given)}
    for role, name in named.items():
        require_column(name, table.names, role)
    outside = [name for role, name in named.items() if role != "time"]
    # A series such as log(X["price"]) still has the name of the column that gives it away.
    sources = [getattr(given, "name", None) for role, given in roles.items() if role not in named]
    outside += [name for name in sources if name is not None and name in table.names]
    fitted, rows = fit_own_metric(metric, table, ignore=outside)
    columns = [
        _beside(role, given, table.n_rows)
        for role, given in roles.items()
        if given is not None and role not in named
    ]
    for each in fitted.schema_.fields:
        own_roles = [role for role, name in named.items() if name == each.name]
        column, declared = table[each.name], (metric.kinds or {}).get(each.name)
        # The distance ignores a target, but its declared levels still order its colours.
        own = learn_field(column, declared) if "target" in own_roles and declared else each
        weight = fitted.weights_.get(each.name, 0.0)
        columns.append(ShownColumn(each, *_cells(column, own, own_roles), own_roles, weight))
    return Subject(table, fitted, rows, columns, outside, origin)


def is_name(given: Any) -> bool:
    """Whether a role is given as a column's name, rather than as values."""
    return given is not None and isinstance(given, Hashable)


def _beside(role: str, values: Any, n_rows: int) -> ShownColumn:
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
        return read_cells(column, own), own.overview(column)[1]
    except TypeError:  # only an ignored column gets this far with nested cells
        return Cells(np.zeros(len(column)), lambda _: "(nested)", is_ordered=False), ""
