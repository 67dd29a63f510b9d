"""Columns, encoded rows and column summaries, to and from the file."""

from itertools import pairwise
from typing import Any

import numpy as np

from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.state import LARGEST_COUNT, Node, read_labels, read_name, write_value
from nearkin.table.kind_names import KINDS
from nearkin.table.kinds import QUANTITY_KINDS, SET_KINDS, Field
from nearkin.table.rows import Rows, SetPool
from nearkin.table.schema import Schema
from nearkin.table.summary import Summary, summarise

_FORMS = {"datetime": ("date", "duration", "time of day"), "ordinal": ("", "numbers")}
_KINDS_WITH_LEVELS = ("categorical", "ordinal", *SET_KINDS)
_MOST_SAMPLED_SETS = 1024  # each is compared with every other


def write_field(field: Field) -> dict[str, Any]:
    return {
        "name": write_value(field.name),
        "kind": field.kind,
        "levels": write_value(list(field.levels)),
        "form": field.form,
        "empty": field.is_empty,
    }


def read_field(node: Node, kinds: tuple[str, ...] = KINDS) -> Field:
    kind, is_empty = node["kind"].choice(kinds), node["empty"].of(bool)
    form = node["form"].choice([""] if is_empty else _FORMS.get(kind, [""]))
    if form == "numbers":
        levels = read_labels(node["levels"], (int, float, bool))
        node["levels"].require(all(a < b for a, b in pairwise(levels)), "ascend")
        node["levels"].require(np.isfinite(np.array(levels, np.float64)).all(), "be finite")
    else:
        levels = read_labels(node["levels"])
        node["levels"].require(len(set(levels)) == len(levels), "be distinct")
    node["levels"].require(kind in _KINDS_WITH_LEVELS or not levels, "be empty for this kind")
    needs_levels = kind in ("categorical", "ordinal") and not is_empty
    node["levels"].require(levels or not needs_levels, "not be empty")
    return Field(read_name(node["name"]), kind, tuple(levels), form, is_empty)


def read_schema(node: Node) -> Schema:
    schema = Schema(tuple(map(read_field, node.entries())))
    node.require(len(set(schema.names)) == len(schema.names), "have distinct names")
    node.require(schema.used, "include a column that is neither ignored nor empty")
    return schema


def write_sets(sets: SetPool) -> dict[str, Any]:
    return {"starts": sets.starts, "members": sets.members}


def read_sets(node: Node, below: int = LARGEST_COUNT) -> SetPool:
    members = node["members"].integers(None, below=below)
    starts = node["starts"].integers(None, below=len(members) + 1)
    covers = len(starts) and starts[0] == 0 and starts[-1] == len(members)
    node["starts"].require(covers and (np.diff(starts) >= 0).all(), "run from 0 to the end")
    falls = np.flatnonzero(np.diff(members) <= 0) + 1
    node["members"].require(np.isin(falls, starts).all(), "ascend within each set")
    return SetPool(starts, members)


def write_rows(rows: Rows) -> dict[str, Any]:
    return {"cells": rows.values, "sets": write_sets(rows.sets)}


def read_rows(node: Node, schema: Schema) -> Rows:
    cells = node["cells"]
    values, sets = cells.floats(None, len(schema.used), holes=True), read_sets(node["sets"])
    cells.require(len(values), "have a row")
    highest = np.where(np.diff(sets.starts) > 0, np.append(-1, sets.members)[sets.starts[1:]], -1)
    for field, column in zip(schema.used, values.T, strict=True):
        if field.kind in SET_KINDS:
            used = read_codes(cells, column, len(highest), f"column {field.name!r:.40}")
            node["sets"].require((highest[used] < len(field.levels)).all(), "hold known members")
        elif field.kind not in QUANTITY_KINDS:
            read_codes(cells, column, _n_codes(field), f"column {field.name!r:.40}")
    return Rows(values, sets)


def read_codes(node: Node, column: Floats, n_codes: int, what: str) -> Ints:
    """The cells that are not holes, each of which must be a code below `n_codes`."""
    present = column[~np.isnan(column)]
    are_codes = (present >= 0) & (present < n_codes) & (present == np.floor(present))
    node.require(are_codes.all(), f"hold whole numbers from 0 to {n_codes - 1} for {what}")
    return present.astype(np.int64)


def write_summary(summary: Summary, field: Field, column: Floats | None) -> dict[str, Any] | None:
    """None if the summary can be counted again from the stored column."""
    if summary.sample is not None:
        return {"sample": write_sets(summary.sample), "holes": int(summary.n_missing)}
    if column is not None and len(column) == summary.counts.sum() + summary.n_missing:
        counted = _count(field, column)
        if np.array_equal(counted.values, summary.values) and np.array_equal(
            counted.counts, summary.counts
        ):
            return None
    values = {"values": summary.values} if field.kind in QUANTITY_KINDS else {}
    return {**values, "counts": summary.counts, "holes": int(summary.n_missing)}


def read_summary(node: Node, field: Field, column: Floats | None) -> Summary:
    if node.data is None and column is not None and field.kind not in SET_KINDS:
        summary = _count(field, column)
    elif field.kind in QUANTITY_KINDS:
        values = node["values"].ascending(node["values"].floats(None))
        counts = node["counts"].integers(len(values), low=1)
        summary = Summary(values, counts, node["holes"].integer())
    else:
        if field.kind in SET_KINDS:
            sample = read_sets(node["sample"], below=len(field.levels))
            counts = np.ones(len(sample.starts) - 1, np.int64)
            node.require(len(counts) <= _MOST_SAMPLED_SETS, f"hold {_MOST_SAMPLED_SETS} at most")
        else:
            sample, counts = None, node["counts"].integers(_n_codes(field))
        summary = Summary(np.arange(float(len(counts))), counts, node["holes"].integer(), sample)
    node.require(0 < summary.counts.sum(dtype=float) < LARGEST_COUNT, "count the column's cells")
    low, high = summary.values[[0, -1]]
    if field.kind == "ordinal":
        node.require(low >= 0 and high <= len(field.levels) - 1, "lie within the column's levels")
    if field.kind in QUANTITY_KINDS and column is not None:
        node.require(not ((column < low) | (column > high)).any(), "span the stored rows")
    return summary


def _n_codes(field: Field) -> int:
    return len(field.levels) if field.kind == "categorical" else 2


def _count(field: Field, column: Floats) -> Summary:
    return summarise(Schema((field,)), Rows(column[:, None], SetPool.of([])))[0]
