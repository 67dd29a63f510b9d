"""Which rows a query may have: those that equal it in some columns, and precede it in another."""

from collections.abc import Hashable, Iterable
from typing import Any, Self

import numpy as np

from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.messages import InputError, Setting
from nearkin.runtime.state import Node
from nearkin.table.columns import Column
from nearkin.table.fields import Kinds
from nearkin.table.frames import Table, require_column
from nearkin.table.rows import Rows, SetPool
from nearkin.table.schema import Schema, learn_field


class Restriction:
    """Rows ranked by group and then by time, so that those of any query are one range of ranks.

    A missing value is neither equal to another nor before it.

    Parameters
    ----------
    same : ndarray of shape (n_rows, n_columns)
        Encoded cells that must be equal. It may have no columns.
    before : ndarray of shape (n_rows,), optional
        Encoded cells that must be strictly less than the query's.
    """

    def __init__(self, same: Floats, before: Floats | None = None) -> None:
        # Each column's values, and the pairs that they form with the group of the columns so far.
        self._levels: list[tuple[Floats, Ints]] = []
        groups = np.zeros(len(same), np.int64)
        for column in same.T:
            values, codes = np.unique(column, return_inverse=True)
            pairs, groups = np.unique(groups * len(values) + codes, return_inverse=True)
            self._levels.append((values, pairs))
        self._times, codes = np.unique(
            np.zeros(len(same)) if before is None else before, return_inverse=True
        )
        keys = groups * len(self._times) + codes
        order = np.argsort(keys)
        self.groups, self.ranks, self._keys = groups, np.empty_like(order), keys[order]
        self.ranks[order] = np.arange(len(order))
        self._starts = np.append(0, np.cumsum(np.bincount(groups)))

    def ranges(self, same: Floats, before: Floats | None = None) -> Ints:
        """For each query, the first rank that qualifies and the one after the last."""
        groups, is_known = np.zeros(len(same), np.int64), np.ones(len(same), bool)
        for column, (values, pairs) in zip(same.T, self._levels, strict=True):
            codes = np.searchsorted(values, column).clip(max=len(values) - 1)
            wanted = groups * len(values) + codes
            groups = np.searchsorted(pairs, wanted).clip(max=len(pairs) - 1)
            is_known &= (values[codes] == column) & (pairs[groups] == wanted)
        first, end = self._starts[groups], self._starts[groups + 1]
        if before is not None:  # missing times sort last, so none of them is counted
            n_times = np.searchsorted(self._times, before)
            end = np.searchsorted(self._keys, groups * len(self._times) + n_times)
            is_known &= ~np.isnan(before)
        return np.column_stack([first, np.where(is_known, end, first)])


class RestrictingColumns:
    """The columns that `same` and then `before` name, whether or not the metric compares them."""

    def __init__(self, schema: Schema, rows: Rows, has_before: bool) -> None:
        self.schema, self.rows, self._has_before = schema, rows, has_before
        self.restriction = Restriction(*self._split(rows))

    @classmethod
    def fit(
        cls, table: Table, same: Any, before: Hashable | None, kinds: Kinds | None
    ) -> Self | None:
        """None if there are no such columns."""
        roles = [(name, "same", "group") for name in column_list(same, table)]
        roles += [] if before is None else [(before, "before", "time")]
        fields = {}
        for name, parameter, role in roles:
            require_column(name, table.names, parameter)
            if name in fields:
                raise InputError(
                    f"No row can be both equal to another in {name!r} and before it. Leave out ",
                    Setting("before"),
                    ".",
                    column=name,
                )
            fields[name] = field = learn_field(table[name], (kinds or {}).get(name), role)
            if not field.is_used:
                problem = "has no values. Name another."
            elif role == "time" and not field.is_quantity:
                problem = "has no order. Name one of numbers or dates, or declare its levels."
            else:
                continue
            raise InputError(
                f"Column {name!r}, given as ", Setting(parameter), f", {problem}", column=name
            )
        if not fields:
            return None
        schema = Schema(tuple(fields.values()))
        return cls(schema, _encode(schema, [table[name] for name in fields]), before is not None)

    def ranges(self, table: Table | None, fitted: Schema, owner: str) -> Ints:
        """For the rows of a table like the `fitted` one, or else for the training rows."""
        rows = self.rows
        if table is not None:
            rows = _encode(self.schema, fitted.columns_of(table, self.schema.names, owner))
        return self.restriction.ranges(*self._split(rows))

    def _split(self, rows: Rows) -> tuple[Floats, Floats | None]:
        return (
            (rows.values[:, :-1], rows.values[:, -1]) if self._has_before else (rows.values, None)
        )

    def save(self) -> dict[str, Any]:
        return {"columns": self.schema.save(), "rows": self.rows.save(), "before": self._has_before}

    @classmethod
    def load(cls, node: Node, fitted: Schema, n_rows: int) -> Self:
        schema = Schema.load(node["columns"])
        are_known = all(field.is_used and field.name in fitted.names for field in schema.fields)
        node["columns"].require(are_known, "be columns of the table that have values")
        rows = schema.load_rows(node["rows"])
        node["rows"].require(len(rows) == n_rows, "be as many as the training rows")
        return cls(schema, rows, node["before"].of(bool))


def column_list(names: Any, table: Table) -> list[Hashable]:
    """One name or several, as a list."""
    is_one = isinstance(names, str) or not isinstance(names, Iterable)
    if is_one or (isinstance(names, tuple) and names in set(table.names)):
        return [] if names is None else [names]
    return list(dict.fromkeys(names))


def _encode(schema: Schema, columns: list[Column]) -> Rows:
    cells = [
        field.encode(column, {}, []) for field, column in zip(schema.fields, columns, strict=True)
    ]
    return Rows(np.column_stack(cells), SetPool.of([]))
