"""The columns of a training table, and the encoding of any table by them."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nearkin.table.columns import Column
from nearkin.table.frames import Table, require_column
from nearkin.table.kinds import SET_KINDS, Field, Kinds, Unseen, learn_field
from nearkin.table.rows import Rows, SetPool


@dataclass(frozen=True)
class Schema:
    """A field for every training column, in order, ignored and empty ones included."""

    fields: tuple[Field, ...]

    @cached_property
    def names(self) -> list[Hashable]:
        return [field.name for field in self.fields]

    @cached_property
    def used(self) -> list[Field]:
        """The fields that are encoded: one for each column of `Rows.values`."""
        return [field for field in self.fields if field.is_used]

    @cached_property
    def set_columns(self) -> list[int]:
        return [j for j, field in enumerate(self.used) if field.kind in SET_KINDS]

    def columns_of(self, table: Table, names: list[Hashable], owner: str) -> list[Column]:
        """The table's columns for these fitted names: by name, or by position without names."""
        present = set(table.names)
        are_both_named = table.has_names and self.names != list(range(len(self.names)))
        if are_both_named or (table.is_frame and present == set(self.names)):
            if absent := [name for name in names if name not in present]:
                raise ValueError(
                    f"The table lacks the column {absent[0]!r}, which was used in fit"
                    + (f", and {len(absent) - 1} more" if len(absent) > 1 else "")
                    + ". Add it, filled with holes if it is unknown."
                )
            return [table[name] for name in names]
        if len(table.names) != len(self.names):
            raise ValueError(
                f"X has {len(table.names)} features, but {owner} is expecting {len(self.names)} "
                "features as input. Without names, columns are matched by position."
            )
        matched = dict(zip(self.names, table.names, strict=True))
        return [table[matched[name]] for name in names]

    def encode(self, table: Table, owner: str, unseen: dict[int, Unseen] | None = None) -> Rows:
        """Encode a table. Tables that share `unseen` give a new label the same code."""
        unseen = {} if unseen is None else unseen
        columns = self.columns_of(table, [field.name for field in self.used], owner)
        values = np.empty((table.n_rows, len(columns)))
        sets: list[list[int]] = []
        for j, (field, column) in enumerate(zip(self.used, columns, strict=True)):
            values[:, j] = field.encode(column, unseen.setdefault(j, {}), sets)
        return Rows(values, SetPool.of(sets))

    def describe_input(self, estimator: Any) -> None:
        """Set the attributes by which scikit-learn knows what an estimator was fitted on."""
        estimator.n_features_in_ = len(self.names)
        if all(isinstance(name, str) for name in self.names):
            estimator.feature_names_in_ = np.array(self.names, dtype=object)
        else:
            vars(estimator).pop("feature_names_in_", None)


def learn_schema(table: Table, kinds: Kinds | None) -> Schema:
    return make_schema(learn_fields(table, kinds), table.n_rows)


def learn_fields(table: Table, kinds: Kinds | None) -> tuple[Field, ...]:
    if kinds is not None and not isinstance(kinds, Mapping):
        raise ValueError(f"kinds must be a dict from column name to kind; got {kinds!r}.")
    kinds = kinds or {}
    for name in kinds:
        require_column(name, table.names, "kinds")
    return tuple(learn_field(table[name], kinds.get(name)) for name in table.names)


def make_schema(fields: tuple[Field, ...], n_rows: int) -> Schema:
    if n_rows == 0:
        raise ValueError("The table has no rows (0 samples). Fit on at least one row.")
    schema = Schema(fields)
    if not schema.used:
        raise ValueError("Every column is ignored or empty. Give at least one column with values.")
    return schema
