"""What a metric needs to know of each training column. A metric is fitted from these alone."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from nearkin.runtime.arrays import Bools, Floats, Ints
from nearkin.runtime.state import LARGEST_COUNT, Node
from nearkin.table.fields import Field
from nearkin.table.rows import Rows, SetPool, read_sets
from nearkin.table.schema import Schema

SET_SAMPLE_SIZE = 128
# The most that a saved model may hold, since each is compared with every other.
_MAX_SAMPLED_SETS = 1024


@dataclass(frozen=True)
class Summary:
    """A column's distinct values in ascending order, how often each occurs, and its missing cells.

    For labels the values are all the codes, 0, 1, 2, ... For sets they are the positions in
    `sample`, which holds the cells of evenly spaced rows.
    """

    values: Floats
    counts: Ints
    n_missing: int
    sample: SetPool | None = None

    @property
    def shares(self) -> Floats:
        shares: Floats = self.counts / self.counts.sum()
        return shares

    def take(self, kept: Bools | slice) -> Self:
        """A quantity's summary with only some of its distinct values."""
        return replace(self, values=self.values[kept], counts=self.counts[kept])

    def quantiles(self, fractions: Floats) -> Floats:
        """As `np.quantile` of the column's values."""
        running = np.cumsum(self.counts)
        position = fractions * (running[-1] - 1)
        low = self.values[np.searchsorted(running, np.floor(position), "right")]
        high = self.values[np.searchsorted(running, np.ceil(position), "right")]
        between: Floats = low + (high - low) * (position % 1)
        return between


def set_sample_positions(n_present: int) -> Ints:
    """Which of a set column's cells, missing ones not counted, make up its sample."""
    size = min(n_present, SET_SAMPLE_SIZE)
    return np.arange(size) * n_present // max(size, 1)


def summarise(
    schema: Schema, rows: Rows, sampled: Mapping[int, Ints] | None = None
) -> list[Summary]:
    """For a part of a table, `sampled` holds its share of each set column's sample positions."""
    summaries = []
    for j, (field, column) in enumerate(zip(schema.used, rows.values.T, strict=True)):
        if field.is_set:
            summaries.append(_sample_sets(column, rows.sets, sampled[j] if sampled else None))
        else:
            summaries.append(_count(field, column))
    return summaries


def _count(field: Field, column: Floats) -> Summary:
    """The summary of a column of quantities or labels."""
    present = column[~np.isnan(column)]
    if field.is_quantity:
        values, counts = np.unique(present, return_counts=True)
    else:
        counts = np.bincount(present.astype(np.int64), minlength=field.n_codes)
        values = np.arange(len(counts), dtype=np.float64)
    return Summary(values, counts, len(column) - len(present))


def _sample_sets(column: Floats, sets: SetPool, positions: Ints | None) -> Summary:
    present = column[~np.isnan(column)]
    if positions is None:
        positions = set_sample_positions(len(present))
    sample = sets.take(present[positions].astype(np.int64))
    return _of_sample(sample, len(column) - len(present))


def _of_sample(sample: SetPool, n_missing: int) -> Summary:
    n_sets = sample.n_sets
    values = np.arange(n_sets, dtype=np.float64)
    return Summary(values, np.ones(n_sets, np.int64), n_missing, sample)


def write_summary(summary: Summary, field: Field, column: Floats | None) -> dict[str, Any] | None:
    """None if the summary can be counted again from the stored column."""
    if summary.sample is not None:
        return {"sample": summary.sample.save(), "holes": int(summary.n_missing)}
    if column is not None and len(column) == summary.counts.sum() + summary.n_missing:
        counted = _count(field, column)
        has_same_values = np.array_equal(counted.values, summary.values)
        if has_same_values and np.array_equal(counted.counts, summary.counts):
            return None
    values = {"values": summary.values} if field.is_quantity else {}
    return {**values, "counts": summary.counts, "holes": int(summary.n_missing)}


def read_summary(node: Node, field: Field, column: Floats | None) -> Summary:
    """What `write_summary` gave, checked against the field and the stored column."""
    if field.is_set:
        sample = read_sets(node["sample"], below=len(field.levels))
        node.require(sample.n_sets <= _MAX_SAMPLED_SETS, f"hold {_MAX_SAMPLED_SETS} at most")
        summary = _of_sample(sample, node["holes"].integer())
    elif node.data is None and column is not None:
        summary = _count(field, column)
    elif field.is_quantity:
        values = node["values"].ascending(node["values"].floats(None))
        counts = node["counts"].integers(len(values), low=1)
        summary = Summary(values, counts, node["holes"].integer())
    else:
        counts = node["counts"].integers(field.n_codes)
        summary = Summary(np.arange(len(counts), dtype=np.float64), counts, node["holes"].integer())
    node.require(0 < summary.counts.sum(dtype=float) < LARGEST_COUNT, "count the column's cells")
    low, high = summary.values[[0, -1]]
    if field.is_quantity and field.levels:
        node.require(low >= 0 and high <= len(field.levels) - 1, "lie within the column's levels")
    if field.period:
        node.require(low >= 0 and high < field.period, "lie within the column's period")
    if field.is_quantity and column is not None:
        node.require(not ((column < low) | (column > high)).any(), "span the stored rows")
    return summary
