"""A metric fitted from the summaries of partitions, without the table in one place."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import dask
import numpy as np

from nearkin.distributed.survey import Survey
from nearkin.distributed.tasks import Delayed, Parcel, merged, run, send
from nearkin.metrics.base import Metric
from nearkin.runtime.arrays import Ints
from nearkin.table.frames import Table
from nearkin.table.kinds import QUANTITY_KINDS
from nearkin.table.rows import SetPool
from nearkin.table.schema import Schema
from nearkin.table.summary import Summary, set_sample_positions, summarise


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
    return run("Fitting the metric", [dask.delayed(_fit)(send(metric), schema, whole)])[0]


def merge_summaries(parts: Sequence[Summary]) -> Summary:
    """One column's summary from those of consecutive parts."""
    n_missing = sum(part.n_missing for part in parts)
    counts = np.concatenate([part.counts for part in parts])
    if pools := [part.sample for part in parts if part.sample is not None]:
        sets = [pool.get(i).tolist() for pool in pools for i in range(len(pool.starts) - 1)]
        return Summary(np.arange(len(sets), dtype=np.float64), counts, n_missing, SetPool.of(sets))
    values, places = np.unique(np.concatenate([part.values for part in parts]), return_inverse=True)
    totals = np.zeros(len(values), np.int64)
    np.add.at(totals, places, counts)
    return Summary(values, totals, n_missing)


def thinned(summary: Summary, max_distinct: int) -> Summary:
    """A quantity's summary, with runs of close values pooled at their mean if there are too many.

    A run spans at most 4 / `max_distinct` both of the rows and of the range. The extremes stay as
    they are, and so does any value that alone has as many rows.
    """
    values, counts = summary.values, summary.counts
    if len(values) <= max_distinct:
        return summary
    n_cells = max_distinct // 4
    by_share = np.floor(np.append(0, np.cumsum(counts)) / counts.sum() * n_cells)
    halves = values / 2  # their differences cannot overflow
    by_width = np.floor((halves - halves[0]) / (halves[-1] - halves[0]) * n_cells)
    is_alone = np.diff(by_share) > 0
    is_alone[[0, -1]] = True
    firsts = np.flatnonzero(np.append(True, is_alone[1:] | is_alone[:-1] | (np.diff(by_width) > 0)))
    sizes, totals = np.diff(firsts, append=len(values)), np.add.reduceat(counts, firsts)
    offsets = (values - np.repeat(values[firsts], sizes)) * (counts / np.repeat(totals, sizes))
    means = values[firsts] + np.add.reduceat(offsets, firsts)
    return replace(summary, values=np.minimum(means, values[firsts + sizes - 1]), counts=totals)


def _within(positions: Ints, start: int, stop: int) -> Ints:
    return positions[(start <= positions) & (positions < stop)] - start


def _bounded(summaries: list[Summary], schema: Schema, max_distinct: int | None) -> list[Summary]:
    return [
        thinned(summary, max_distinct) if max_distinct and field.kind in QUANTITY_KINDS else summary
        for field, summary in zip(schema.used, summaries, strict=True)
    ]


def _summarise_part(
    frame: Any, parcel: Parcel[Schema], sampled: Mapping[int, Ints], max_distinct: int | None
) -> list[Summary]:
    schema = parcel.open()
    rows = schema.encode(Table(frame), "kneighbors")
    return _bounded(summarise(schema, rows, sampled), schema, max_distinct)


def _merge(
    schema: Parcel[Schema], max_distinct: int | None, *parts: list[Summary]
) -> list[Summary]:
    summaries = [merge_summaries(column) for column in zip(*parts, strict=True)]
    return _bounded(summaries, schema.open(), max_distinct)


def _fit(
    metric: Parcel[Metric], schema: Parcel[Schema], summaries: list[Summary]
) -> Parcel[Metric]:
    return Parcel(metric.open().fit_summaries(schema.open(), summaries))
