"""The schema and the metric of a partitioned table, without the table in one place."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import dask
import numpy as np

from nearkin.distributed.tasks import (
    Broadcast,
    Delayed,
    broadcast,
    concat_partitions,
    partition_offsets,
    tree_reduce,
)
from nearkin.metrics.base import Metric, fit_space, metric_schema
from nearkin.metrics.scales import without_wild_values
from nearkin.metrics.space import MetricSpace
from nearkin.runtime.arrays import Floats, Ints
from nearkin.table.frames import Table
from nearkin.table.kinds import WithLevels
from nearkin.table.rows import SetPool
from nearkin.table.schema import Schema
from nearkin.table.summary import Summary, set_sample_positions, summarise

_SAMPLE_ROWS = 100_000  # The columns' kinds are inferred from this many rows.


@dataclass(frozen=True)
class PartitionedSchema:
    """The schema of consecutive partitions, and how much each of them holds.

    Attributes
    ----------
    lengths : list of int
        Each partition's number of rows.
    set_counts : ndarray of shape (n_partitions, n_set_columns)
        How many cells of each set column are not missing.
    """

    schema: Schema
    lengths: list[int]
    set_counts: Ints

    def set_starts(self) -> dict[int, Ints]:
        """For each set column of the schema, how many of its cells precede each partition."""
        columns = zip(self.schema.set_columns, self.set_counts.T.tolist(), strict=True)
        return {j: partition_offsets(counts) for j, counts in columns}


def infer_schema(parts: Sequence[Delayed], metric: Metric) -> PartitionedSchema:
    """Read the table twice: for a sample, which the metric types, and for every column's levels."""
    samples = [dask.delayed(_sample_part)(part, seed) for seed, part in enumerate(parts)]
    sample, _ = tree_reduce(_merge_samples, samples).compute()
    sample_schema = broadcast(metric_schema(metric, Table(sample), roles={}))
    schemas = [dask.delayed(_part_schema)(part, sample_schema) for part in parts]
    whole: PartitionedSchema = tree_reduce(_merge_schemas, schemas).compute()
    return whole


def _sample_part(frame: Any, seed: int) -> tuple[Any, Floats]:
    """Bottom-k sampling: each row gets a random key, and those with the least keys are kept."""
    keys = np.random.default_rng(seed).random(len(frame))
    if len(frame):
        # Each column's first value is kept, so that a nearly empty column does not seem empty.
        first_present = frame.notna().to_numpy().argmax(axis=0)
        keys[first_present] = 0
    return _merge_samples((frame, keys))


def _merge_samples(*samples: tuple[Any, Floats]) -> tuple[Any, Floats]:
    rows = concat_partitions([frame for frame, _ in samples])
    keys = np.concatenate([keys for _, keys in samples])
    kept = np.sort(np.argsort(keys, kind="stable")[:_SAMPLE_ROWS])
    return rows.iloc[kept], keys[kept]


def _part_schema(frame: Any, sample_schema: Broadcast[Schema]) -> PartitionedSchema:
    """The sample's schema, with the levels that only this partition has."""
    schema = sample_schema.open()
    table = Table(frame)
    fields = {field.name: field for field in schema.fields}
    set_counts = []
    for field in schema.used:
        if not isinstance(field, WithLevels):
            continue
        column = field.typed(table[field.name])
        learned = field.learned(column)
        new_levels = tuple(level for level in learned.levels if field.find(level) is None)
        if new_levels:
            fields[field.name] = field.joined([replace(learned, levels=new_levels)])
        if field.is_set:
            set_counts.append(np.count_nonzero(column.coded.codes >= 0))
    schema = replace(schema, fields=tuple(fields.values()))
    return PartitionedSchema(schema, [table.n_rows], np.array([set_counts], np.int64))


def _merge_schemas(*parts: PartitionedSchema) -> PartitionedSchema:
    first, *others = [part.schema for part in parts]
    fields = []
    for j, field in enumerate(first.fields):
        fields.append(field.joined([other.fields[j] for other in others]))
    return PartitionedSchema(
        replace(first, fields=tuple(fields)),
        [length for part in parts for length in part.lengths],
        np.vstack([part.set_counts for part in parts]),
    )


def fit_partitioned_space(
    metric: Metric,
    parts: Sequence[Delayed],
    partitioned: PartitionedSchema,
    max_distinct: int | None,
) -> Delayed:
    """Read the table once, and leave a `Broadcast` of its `MetricSpace` on the workers."""
    schema = broadcast(partitioned.schema)
    set_samples = _set_samples(partitioned)
    summaries = [
        dask.delayed(_summarise_part)(part, schema, sampled, max_distinct)
        for part, sampled, length in zip(parts, set_samples, partitioned.lengths, strict=True)
        if length
    ]
    whole = tree_reduce(_merge_parts, summaries, schema, max_distinct)
    (space,) = dask.persist(dask.delayed(_fit_space)(broadcast(metric), schema, whole))
    dask.delayed(bool)(space).compute()  # This raises any error now, without fetching the space.
    return space


def _set_samples(partitioned: PartitionedSchema) -> list[dict[int, Ints]]:
    """For each partition, its share of the cells that one machine samples from each set column."""
    samples: list[dict[int, Ints]] = [{} for _ in partitioned.lengths]
    for j, starts in partitioned.set_starts().items():
        positions = set_sample_positions(int(starts[-1]))
        for sampled, (start, stop) in zip(samples, pairwise(starts), strict=True):
            is_within = (start <= positions) & (positions < stop)
            sampled[j] = positions[is_within] - start
    return samples


def _summarise_part(
    frame: Any,
    shared_schema: Broadcast[Schema],
    sampled: Mapping[int, Ints],
    max_distinct: int | None,
) -> list[Summary]:
    schema = shared_schema.open()
    rows = schema.encode(Table(frame), "kneighbors")
    return _thin_quantities(summarise(schema, rows, sampled), schema, max_distinct)


def _merge_parts(
    schema: Broadcast[Schema], max_distinct: int | None, *parts: list[Summary]
) -> list[Summary]:
    summaries = [merge_summaries(column) for column in zip(*parts, strict=True)]
    return _thin_quantities(summaries, schema.open(), max_distinct)


def _fit_space(
    metric: Broadcast[Metric], schema: Broadcast[Schema], summaries: list[Summary]
) -> Broadcast[MetricSpace]:
    return Broadcast(fit_space(metric.open(), schema.open(), summaries))


def merge_summaries(parts: Sequence[Summary]) -> Summary:
    """One column's summary from those of consecutive parts."""
    n_missing = sum(part.n_missing for part in parts)
    counts = np.concatenate([part.counts for part in parts])
    pools = [part.sample for part in parts if part.sample is not None]
    if pools:
        sets = []
        for pool in pools:
            sets += [pool.get(i).tolist() for i in range(pool.n_sets)]
        return Summary(np.arange(len(sets), dtype=np.float64), counts, n_missing, SetPool.of(sets))
    all_values = np.concatenate([part.values for part in parts])
    values, positions = np.unique(all_values, return_inverse=True)
    totals = np.zeros(len(values), np.int64)
    np.add.at(totals, positions, counts)
    return Summary(values, totals, n_missing)


def _thin_quantities(
    summaries: list[Summary], schema: Schema, max_distinct: int | None
) -> list[Summary]:
    if max_distinct is None:
        return summaries
    return [
        thinned(summary, max_distinct) if field.is_quantity else summary
        for field, summary in zip(schema.used, summaries, strict=True)
    ]


def thinned(summary: Summary, max_distinct: int) -> Summary:
    """A quantity's summary, with runs of close values pooled at their mean if there are too many.

    A run spans at most 4 / `max_distinct` both of the rows and of the range. The extremes stay as
    they are, with and without wild values, and so does any value that alone has as many rows.
    """
    values = summary.values
    counts = summary.counts
    if len(values) <= max_distinct:
        return summary
    starts = _run_starts(summary, n_bins=max_distinct // 4)
    sizes = np.diff(starts, append=len(values))
    totals = np.add.reduceat(counts, starts)
    # Means are measured from each run's first value, so that a run of one value stays exact.
    offsets = values - np.repeat(values[starts], sizes)
    shares = counts / np.repeat(totals, sizes)
    means = values[starts] + np.add.reduceat(offsets * shares, starts)
    last_values = values[starts + sizes - 1]
    return replace(summary, values=np.minimum(means, last_values), counts=totals)


def _run_starts(summary: Summary, n_bins: int) -> Ints:
    """Where each run begins, if none may leave a bin of equal rows or a bin of equal width."""
    values = summary.values
    rows_below = np.append(0, np.cumsum(summary.counts))
    row_bins = np.floor(rows_below / summary.counts.sum() * n_bins)
    halves = values / 2  # Differences of halves cannot overflow.
    width_bins = np.floor((halves - halves[0]) / (halves[-1] - halves[0]) * n_bins)

    is_alone = np.diff(row_bins) > 0
    is_alone[[0, -1]] = True
    ordinary_extremes = without_wild_values(summary).values[[0, -1]]
    is_alone[np.searchsorted(values, ordinary_extremes)] = True

    starts_run = is_alone[1:] | is_alone[:-1] | (np.diff(width_bins) > 0)
    return np.flatnonzero(np.append(True, starts_run))
