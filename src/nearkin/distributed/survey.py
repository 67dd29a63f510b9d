"""The schema of a partitioned table: the one that the whole table would give."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import dask
import numpy as np

from nearkin.distributed.partitions import starts_of
from nearkin.distributed.tasks import Delayed, merged
from nearkin.runtime.arrays import Ints
from nearkin.table.frames import Table
from nearkin.table.kinds import SET_KINDS, Field, Kinds
from nearkin.table.schema import Schema, learn_fields, make_schema


@dataclass(frozen=True)
class Survey:
    """The fields of consecutive partitions, and each one's rows and its sets in every column."""

    fields: tuple[Field, ...]
    lengths: list[int]
    set_counts: Ints

    @property
    def schema(self) -> Schema:
        return make_schema(self.fields, sum(self.lengths))

    def set_starts(self) -> dict[int, Ints]:
        """For each set column of the schema, how many of its cells precede each partition."""
        used = self.set_counts[:, [field.is_used for field in self.fields]]
        return {j: starts_of(used[:, j].tolist()) for j in self.schema.set_columns}


def survey(parts: Sequence[Delayed], kinds: Kinds | None) -> Survey:
    """Read the table once."""
    surveys = [dask.delayed(_survey_part)(part, kinds) for part in parts]
    whole: Survey = merged(_merge, surveys).compute()
    return whole


def _survey_part(frame: Any, kinds: Kinds | None) -> Survey:
    table = Table(frame)
    fields = learn_fields(table, kinds)
    set_counts = [
        np.count_nonzero(table[field.name].coded.codes >= 0) if field.kind in SET_KINDS else 0
        for field in fields
    ]
    return Survey(fields, [table.n_rows], np.array([set_counts], np.int64))


def _merge(*surveys: Survey) -> Survey:
    return Survey(
        tuple(map(_merge_fields, zip(*(each.fields for each in surveys), strict=True))),
        [length for each in surveys for length in each.lengths],
        np.vstack([each.set_counts for each in surveys]),
    )


def _merge_fields(fields: Sequence[Field]) -> Field:
    filled = [field for field in fields if not field.is_empty]
    if not filled:
        return fields[0]
    first, kinds = filled[0], sorted({field.kind for field in filled})
    if kinds == ["boolean", "numeric"]:
        return Field(first.name, "numeric")
    if len(kinds) > 1:
        raise ValueError(
            f"Column {first.name!r} is {kinds[0]} in one partition and {kinds[1]} in another. "
            f"Give it one type, or declare kinds={{{first.name!r}: 'categorical'}}."
        )
    levels = tuple(dict.fromkeys(chain.from_iterable(field.levels for field in filled)))
    if first.kind in SET_KINDS:
        return replace(first, levels=tuple(sorted(levels, key=repr)))
    if first.kind != "ordinal":
        return replace(first, levels=levels)
    if all(field.form for field in filled):
        return replace(first, levels=tuple(sorted(levels)))
    if any(field != first for field in filled):
        raise ValueError(
            f"Column {first.name!r} has different ordered levels in different partitions. "
            f"List them all, lowest first, in kinds={{{first.name!r}: [...]}}."
        )
    return first
