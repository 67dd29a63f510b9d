"""Which rows a query may have: those that equal it, precede it or lie near it in some columns."""

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.messages import InputError, Setting
from nearkin.runtime.state import Node
from nearkin.search.calipers import Caliper, Within, columns_of, read_within
from nearkin.table.columns import Column
from nearkin.table.fields import Kinds
from nearkin.table.frames import Table, require_column
from nearkin.table.places import Place
from nearkin.table.rows import Rows, SetPool
from nearkin.table.schema import Schema, learn_field, learn_place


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
        times = np.zeros(len(same)) if before is None else before
        self._times, codes = np.unique(times, return_inverse=True)
        keys = groups * len(self._times) + codes
        order = np.argsort(keys)
        self._keys = keys[order]
        self.groups = groups
        self.ranks = np.empty_like(order)
        self.ranks[order] = np.arange(len(order))
        self._starts = np.append(0, np.cumsum(np.bincount(groups)))

    def ranges(self, same: Floats, before: Floats | None = None) -> Ints:
        """For each query, the first rank that qualifies and the one after the last."""
        groups = np.zeros(len(same), np.int64)
        is_known = np.ones(len(same), bool)
        for column, (values, pairs) in zip(same.T, self._levels, strict=True):
            codes = np.searchsorted(values, column).clip(max=len(values) - 1)
            wanted = groups * len(values) + codes
            groups = np.searchsorted(pairs, wanted).clip(max=len(pairs) - 1)
            is_known &= (values[codes] == column) & (pairs[groups] == wanted)
        first = self._starts[groups]
        end = self._starts[groups + 1]
        if before is not None:  # Missing times sort last, so none of them is counted.
            n_times = np.searchsorted(self._times, before)
            end = np.searchsorted(self._keys, groups * len(self._times) + n_times)
            is_known &= ~np.isnan(before)
        return np.column_stack([first, np.where(is_known, end, first)])

    def take(self, positions: Ints) -> "Restriction":
        """That of some of the rows, which keep their order of rank."""
        groups = self.groups[positions, None].astype(np.float64)
        return Restriction(groups, self.ranks[positions].astype(np.float64))


class RestrictingColumns:
    """The columns that `same` and then `before` name, whether or not the metric compares them."""

    def __init__(self, schema: Schema, rows: Rows, has_before: bool) -> None:
        self.schema = schema
        self.rows = rows
        self._has_before = has_before
        self.restriction = Restriction(*self._split(rows))

    @classmethod
    def fit(
        cls, table: Table, same: Any, before: Hashable | None, kinds: Kinds | None
    ) -> Self | None:
        """None if there are no such columns."""
        fields = {}
        for name, parameter in _named_by(column_list(same, table), before):
            require_column(name, table.names, Setting(parameter))
            if name in fields:
                raise InputError(
                    f"No row can be both equal to another in {name!r} and before it. Leave out ",
                    Setting("before"),
                    ".",
                    column=name,
                )
            role = "time" if parameter == "before" else "group"
            field = learn_field(table[name], (kinds or {}).get(name), role)
            if not field.is_used:
                raise _unusable(name, parameter, "has no values. Name another.")
            if parameter == "before" and not field.is_quantity:
                problem = "has no order. Name one of numbers or dates, or declare its levels."
                raise _unusable(name, parameter, problem)
            fields[name] = field
        if not fields:
            return None
        schema = Schema(tuple(fields.values()))
        rows = _encode(schema, [table[name] for name in fields])
        return cls(schema, rows, has_before=before is not None)

    def own_ranges(self) -> Ints:
        """`Restriction.ranges` for the training rows."""
        return self.restriction.ranges(*self._split(self.rows))

    def ranges(self, table: Table, fitted: Schema, owner: str) -> Ints:
        """`Restriction.ranges` for the rows of a table like the `fitted` one."""
        rows = _encode(self.schema, fitted.columns_of(table, self.schema.names, owner))
        return self.restriction.ranges(*self._split(rows))

    def _split(self, rows: Rows) -> tuple[Floats, Floats | None]:
        if self._has_before:
            return rows.values[:, :-1], rows.values[:, -1]
        return rows.values, None

    def save(self) -> dict[str, Any]:
        return {"columns": self.schema.save(), "rows": self.rows.save(), "before": self._has_before}

    @classmethod
    def load(cls, node: Node, fitted: Schema, n_rows: int) -> Self:
        schema, rows = _load_columns(node, fitted, n_rows)
        return cls(schema, rows, node["before"].of(bool))


class CaliperColumns(NamedTuple):
    """The columns that `within` names, whether or not the metric compares them."""

    schema: Schema
    rows: Rows
    calipers: tuple[Caliper, ...]

    @classmethod
    def fit(cls, table: Table, within: Within, fitted: Schema, kinds: Kinds | None) -> Self | None:
        """None if there are no such columns. Those that `fitted` uses are read as it reads them."""
        limits = read_within(within, table.names)
        if not limits:
            return None
        kinds = kinds or {}
        fields = {field.name: field for field in fitted.used}
        for key in limits:
            if isinstance(key, Place) and key not in fitted.places:
                fields.update(zip(key, learn_place(table, key, kinds), strict=True))
            elif not isinstance(key, Place) and key not in fields:
                fields[key] = learn_field(table[key], kinds.get(key), "limit")
        names = columns_of(*limits)
        for name in names:
            if not fields[name].is_used:
                raise _unusable(name, "within", "has no values. Name another.")
        schema = Schema(tuple(fields[name] for name in names)).with_places(limits)
        calipers = tuple(Caliper.of(schema, key, limit) for key, limit in limits.items())
        return cls(schema, _encode(schema, [table[name] for name in names]), calipers)

    def cells(self, table: Table, fitted: Schema, owner: str) -> Floats:
        """Those of a table like the `fitted` one."""
        return _encode(self.schema, fitted.columns_of(table, self.schema.names, owner)).values

    def save(self) -> dict[str, Any]:
        calipers = [caliper.save() for caliper in self.calipers]
        return {"columns": self.schema.save(), "rows": self.rows.save(), "calipers": calipers}

    @classmethod
    def load(cls, node: Node, fitted: Schema, n_rows: int) -> Self:
        schema, rows = _load_columns(node, fitted, n_rows)
        calipers = tuple(Caliper.load(entry, schema) for entry in node["calipers"].entries())
        return cls(schema, rows, calipers)


def _load_columns(node: Node, fitted: Schema, n_rows: int) -> tuple[Schema, Rows]:
    schema = Schema.load(node["columns"])
    are_known = all(field.is_used and field.name in fitted.names for field in schema.fields)
    node["columns"].require(are_known, "be columns of the table that have values")
    rows = schema.load_rows(node["rows"])
    node["rows"].require(len(rows) == n_rows, "be as many as the training rows")
    return schema, rows


class Limits(NamedTuple):
    """The columns of `same`, `before` and `within`, as positions among a schema's used ones.

    These restrict a search among rows that are already encoded, after their table is gone.
    """

    same: tuple[int, ...] = ()
    before: int | None = None
    calipers: tuple[Caliper, ...] = ()

    @classmethod
    def of(
        cls, schema: Schema, same: list[Hashable], before: Hashable | None, within: Within = None
    ) -> Self:
        used = [field.name for field in schema.used]
        limits = read_within(within, schema.names)
        near = [(name, "within") for name in columns_of(*limits)]
        for name, parameter in _named_by(same, before) + near:
            require_column(name, schema.names, Setting(parameter))
            if name not in used:
                problem = (
                    "was left out of fit, so the model lacks its cells. To keep it without "
                    "comparing it, fit with the metric's "
                )
                raise _unusable(name, parameter, problem, Setting("weights", 0, name), ".")
        positions = tuple(used.index(name) for name in same)
        calipers = tuple(Caliper.of(schema, key, limit) for key, limit in limits.items())
        if before is None:
            return cls(positions, None, calipers)
        if before in same:
            conflict = ("is in ", Setting("same"), " too. No row can satisfy both.")
            raise _unusable(before, "before", *conflict)
        if not schema.used[used.index(before)].is_quantity:
            raise _unusable(before, "before", "has no order. Name one of numbers or dates.")
        return cls(positions, used.index(before), calipers)

    @property
    def has_ranks(self) -> bool:
        """Whether they need a `Restriction`."""
        return bool(self.same) or self.before is not None

    def cells(self, schema: Schema, rows: Rows) -> tuple[Floats, Floats | None]:
        """As `Restriction` takes them."""
        cells = rows.identity(schema.set_columns)
        times = None if self.before is None else cells[:, self.before]
        return cells[:, list(self.same)], times


def column_list(names: Any, table: Table) -> list[Hashable]:
    """One name or several, as a list."""
    if names is None:
        return []
    is_one = isinstance(names, str) or not isinstance(names, Iterable)
    if is_one or (isinstance(names, tuple) and names in set(table.names)):
        return [names]
    return list(dict.fromkeys(names))


def _named_by(same: list[Hashable], before: Hashable | None) -> list[tuple[Hashable, str]]:
    """Each restricting column, and the parameter that names it."""
    named = [(name, "same") for name in same]
    if before is not None:
        named.append((before, "before"))
    return named


def _unusable(name: Hashable, parameter: str, *problem: str | Setting) -> InputError:
    return InputError(
        f"Column {name!r}, given as ", Setting(parameter), ", ", *problem, column=name
    )


def _encode(schema: Schema, columns: list[Column]) -> Rows:
    cells = [
        field.encode(column, {}, []) for field, column in zip(schema.fields, columns, strict=True)
    ]
    return Rows(np.column_stack(cells), SetPool.of([]))
