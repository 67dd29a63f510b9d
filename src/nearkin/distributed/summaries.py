"""The schema and the metric of a partitioned table, without the table in one place."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask
import numpy as np

from nearkin.distributed.tasks import Broadcast, Delayed, merged, partition_offsets, send, stack
from nearkin.metrics.base import Metric, fit_space, metric_schema
from nearkin.metrics.estimator import with_space
from nearkin.metrics.scales import without_wild_values
from nearkin.runtime.arrays import Floats, Ints
from nearkin.table.frames import Table
from nearkin.table.kinds import WithLevels
from nearkin.table.rows import SetPool
from nearkin.table.schema import Schema
from nearkin.table.summary import Summary, set_sample_positions, summarise

_SAMPLE_ROWS = 100_000  # from which the columns' kinds are inferred


@dataclass(frozen=True)
class Survey:
    """The schema of consecutive partitions, and each one's rows and its sets in every column."""

    schema: Schema
    lengths: list[int]
    set_counts: Ints

    def set_starts(self) -> dict[int, Ints]:
        """For each set column of the schema, how many of its cells precede each partition."""
        counts = zip(self.schema.set_columns, self.set_counts.T.tolist(), strict=True)
        return {j: partition_offsets(each) for j, each in counts}


def survey(parts: Sequence[Delayed], metric: Metric) -> Survey:
    """Read the table twice: for a sample, which the metric types, and for every column's levels."""
    samples = [dask.delayed(_sample_part)(part, seed) for seed, part in enumerate(parts)]
    sample, _ = merged(_merge_samples, samples).compute()
    schema = send(metric_schema(metric, Table(sample), roles={}))
    surveys = [dask.delayed(_survey_part)(part, schema) for part in parts]
    whole: Survey = merged(_merge_surveys, surveys).compute()
    return whole


def _sample_part(frame: Any, seed: int) -> tuple[Any, Floats]:
    """Bottom-k sampling: each row gets a random key, and those with the least keys are kept."""
    keys = np.random.default_rng(seed).random(len(frame))
    if len(frame):  # a column that is nearly empty must not seem to be so
        keys[frame.notna().to_numpy().argmax(axis=0)] = 0
    return _merge_samples((frame, keys))


def _merge_samples(*samples: tuple[Any, Floats]) -> tuple[Any, Floats]:
    keys = np.concatenate([keys for _, keys in samples])
    kept = np.sort(np.argsort(keys, kind="stable")[:_SAMPLE_ROWS])
    return stack([frame for frame, _ in samples]).iloc[kept], keys[kept]


def _survey_part(frame: Any, parcel: Broadcast[Schema]) -> Survey:
    """The sample's schema, with the levels that only this partition has."""
    schema, table = parcel.open(), Table(frame)
    fields, set_counts = {field.name: field for field in schema.fields}, []
    for field in schema.used:
        if isinstance(field, WithLevels):
            column = field.typed(table[field.name])
            own = field.learned(column)
            if new := tuple(level for level in own.levels if field.find(level) is None):
                fields[field.name] = field.joined([replace(own, levels=new)])
            if field.is_set:
                set_counts.append(np.count_nonzero(column.coded.codes >= 0))
    schema = replace(schema, fields=tuple(fields.values()))
    return Survey(schema, [table.n_rows], np.array([set_counts], np.int64))


def _merge_surveys(*surveys: Survey) -> Survey:
    columns = zip(*(each.schema.fields for each in surveys), strict=True)
    fields = tuple(first.joined(others) for first, *others in columns)
    return Survey(
        replace(surveys[0].schema, fields=fields),
        [length for each in surveys for length in each.lengths],
        np.vstack([each.set_counts for each in surveys]),
    )


def fit_metric(
    metric: Metric, parts: Sequence[Delayed], found: Survey, max_distinct: int | None
) -> Delayed:
    """Read the table once, and leave a parcel of the fitted metric on the workers."""
    schema, set_starts = send(found.schema), found.set_starts()
    samples = {j: set_sample_positions(int(starts[-1])) for j, starts in set_starts.items()}
    summaries = []
    for i in np.flatnonzero(found.lengths).tolist():
        sampled = {j: _within(samples[j], *starts[i : i + 2]) for j, starts in set_starts.items()}
        summaries.append(dask.delayed(_summarise_part)(parts[i], schema, sampled, max_distinct))
    whole = merged(_merge, summaries, schema, max_distinct)
    (fitted,) = dask.persist(dask.delayed(_fit)(send(metric), schema, whole))
    dask.delayed(bool)(fitted).compute()  # raises any error now, without fetching the metric
    return fitted


def merge_summaries(parts: Sequence[Summary]) -> Summary:
    """One column's summary from those of consecutive parts."""
    n_missing = sum(part.n_missing for part in parts)
    counts = np.concatenate([part.counts for part in parts])
    if pools := [part.sample for part in parts if part.sample is not None]:
        sets = [pool.get(i).tolist() for pool in pools for i in range(len(pool.starts) - 1)]
        return Summary(np.arange(len(sets), dtype=np.float64), counts, n_missing, SetPool.of(sets))
    values, positions = np.unique(
        np.concatenate([part.values for part in parts]), return_inverse=True
    )
    totals = np.zeros(len(values), np.int64)
    np.add.at(totals, positions, counts)
    return Summary(values, totals, n_missing)


def thinned(summary: Summary, max_distinct: int) -> Summary:
    """A quantity's summary, with runs of close values pooled at their mean if there are too many.

    A run spans at most 4 / `max_distinct` both of the rows and of the range. The extremes stay as
    they are, with and without wild values, and so does any value that alone has as many rows.
    """
    values, counts = summary.values, summary.counts
    if len(values) <= max_distinct:
        return summary
    n_cells = max_distinct // 4
    by_share = np.floor(np.append(0, np.cumsum(counts)) / counts.sum() * n_cells)
    halves = values / 2  # their differences cannot overflow
    by_width = np.floor((halves - halves[0]) / (halves[-1] - halves[0]) * n_cells)
    is_alone = np.diff(by_share) > 0
    is_alone[[0, -1, *np.searchsorted(values, without_wild_values(summary).values[[0, -1]])]] = True
    firsts = np.flatnonzero(np.append(True, is_alone[1:] | is_alone[:-1] | (np.diff(by_width) > 0)))
    sizes, totals = np.diff(firsts, append=len(values)), np.add.reduceat(counts, firsts)
    offsets = (values - np.repeat(values[firsts], sizes)) * (counts / np.repeat(totals, sizes))
    means = values[firsts] + np.add.reduceat(offsets, firsts)
    return replace(summary, values=np.minimum(means, values[firsts + sizes - 1]), counts=totals)


def _within(positions: Ints, start: int, stop: int) -> Ints:
    return positions[(start <= positions) & (positions < stop)] - start


def _bounded(summaries: list[Summary], schema: Schema, max_distinct: int | None) -> list[Summary]:
    return [
        thinned(summary, max_distinct) if max_distinct and field.is_quantity else summary
        for field, summary in zip(schema.used, summaries, strict=True)
    ]


def _summarise_part(
    frame: Any, parcel: Broadcast[Schema], sampled: Mapping[int, Ints], max_distinct: int | None
) -> list[Summary]:
    schema = parcel.open()
    rows = schema.encode(Table(frame), "kneighbors")
    return _bounded(summarise(schema, rows, sampled), schema, max_distinct)


def _merge(
    schema: Broadcast[Schema], max_distinct: int | None, *parts: list[Summary]
) -> list[Summary]:
    summaries = [merge_summaries(column) for column in zip(*parts, strict=True)]
    return _bounded(summaries, schema.open(), max_distinct)


def _fit(
    metric: Broadcast[Metric], schema: Broadcast[Schema], summaries: list[Summary]
) -> Broadcast[Metric]:
    given = metric.open()
    return Broadcast(with_space(given, fit_space(given, schema.open(), summaries)))
