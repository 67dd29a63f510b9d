"""Exact search in a table that no single worker can hold."""

import pickle
from collections.abc import Sequence
from typing import Any

import dask
import numpy as np
import pandas as pd

from nearkin.distributed.summaries import fit_metric, survey
from nearkin.distributed.tasks import (
    Broadcast,
    Delayed,
    check_frame,
    joined,
    merged,
    partition_offsets,
    require_repeated,
)
from nearkin.metrics.base import Metric
from nearkin.metrics.estimator import own_metric
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.checks import check_count
from nearkin.search.index import Index
from nearkin.table.frames import Table
from nearkin.table.rows import Rows, SetPool

Found = tuple[Floats, Ints]

_BATCH_SLOTS = 2**20  # neighbours that a search returns, at 16 bytes each
_MIN_SEARCHES = 16


def kneighbors(
    reference: Any,
    queries: Any = None,
    n_neighbors: int = 5,
    *,
    metric: Metric | None = None,
    max_distinct: int | None = 100_000,
) -> Any:
    """The nearest reference rows of each query, as `NearestNeighbors` finds them.

    The call reads the reference three times, to fit the metric, and counts the queries. The
    search is lazy: each partition is indexed on its own, and the partitions' results are merged.

    Parameters
    ----------
    reference : dask.dataframe.DataFrame
    queries : dask.dataframe.DataFrame, optional
        By default each reference row, itself left out.
    n_neighbors : int, default=5
    metric : Gower or CosineJaccard, optional
        Copied and fitted on the reference. By default `Gower()`.
    max_distinct : int or None, default=100_000
        A column with more distinct numbers or dates is summarised by fewer. Its range stays exact,
        but its ranks, its median and its missing costs become approximate. None keeps every
        value, at 100 bytes each on every worker.

    Returns
    -------
    dask.dataframe.DataFrame
        `n_neighbors` rows for each query, in order, with the columns `query` and `neighbor` (row
        positions, from 0), `rank` (from 1) and `distance`. Ties go to the lower position. A slot
        that no row can fill holds the distance `inf` and the position `len(reference)`.
    """
    check_frame("reference", reference)
    columns = check_frame("queries", reference if queries is None else queries)
    k = check_count("n_neighbors", n_neighbors)
    if max_distinct is not None:
        check_count("max_distinct", max_distinct, least=100)
    metric = own_metric(metric)
    parts = reference.to_delayed()
    found = survey(parts, metric)
    schema, starts = found.schema, partition_offsets(found.lengths)
    schema.columns_of(columns, [field.name for field in schema.used], "kneighbors")
    fitted = fit_metric(metric, parts, found, max_distinct)
    indexes = [
        (dask.delayed(_index)(fitted, part, length), int(start))
        for part, length, start in zip(parts, found.lengths, starts[:-1], strict=True)
        if length
    ]
    query_parts, lengths = parts, found.lengths
    if queries is not None:
        query_parts = queries.to_delayed()
        lengths = dask.compute(*map(dask.delayed(len), query_parts))
    results, n_rows = [], int(starts[-1])
    for first, length, frames in _batches(query_parts, lengths, k, len(indexes)):
        points = dask.delayed(_points)(fitted, length, *frames)
        searches = [
            dask.delayed(_search)(index, points, k, start, first if queries is None else None)
            for index, start in indexes
        ]
        results.append(dask.delayed(_long_form)(merged(_merge, searches, k), first, k, n_rows))
    return joined(results, _long_form((np.empty((0, k)), np.empty((0, k), np.int64)), 0, k, n_rows))


def _batches(
    parts: Sequence[Delayed], lengths: Sequence[int], k: int, n_indexes: int
) -> list[tuple[int, int, list[Delayed]]]:
    """Runs of query partitions, each with its first position and its number of rows.

    Every batch visits every index, which may have to come from disk, so batches are few.
    """
    starts = partition_offsets(lengths)
    size = max(1, min(_BATCH_SLOTS // k, -(-int(starts[-1]) * n_indexes // _MIN_SEARCHES)))
    firsts = np.unique(starts[:-1] // size, return_index=True)[1].tolist()
    return [
        (int(starts[i]), int(starts[stop] - starts[i]), list(parts[i:stop]))
        for i, stop in zip(firsts, [*firsts[1:], len(parts)], strict=True)
    ]


# Indexes and points are passed as bytes, whose size Dask knows when it decides what to spill.
def _index(parcel: Broadcast[Metric], frame: Any, length: int) -> bytes:
    require_repeated(len(frame) == length)
    metric = parcel.open()
    return pickle.dumps(Index(metric.space_.geometry, metric.space_.points(frame)), protocol=5)


def _points(parcel: Broadcast[Metric], length: int, *frames: Any) -> bytes:
    metric = parcel.open()
    parts = [metric.space_.schema.encode(Table(frame), "kneighbors") for frame in frames]
    rows = _stacked(parts, metric.space_.schema.set_columns)
    require_repeated(len(rows) == length)
    return pickle.dumps(metric.space_.project(rows), protocol=5)


def _search(packed: bytes, points: bytes, k: int, start: int, own_first: int | None) -> Found:
    """Search the partition that begins at `start`, for queries that may be reference rows."""
    index, queries = pickle.loads(packed), pickle.loads(points)
    skipped = None if own_first is None else np.arange(queries.n_rows) + (own_first - start)
    distances, positions = index.nearest(queries, min(k, index.n_rows), skipped=skipped)
    return distances, positions + start


def _merge(k: int, *parts: Found) -> Found:
    """The parts come in the table's order, so a stable sort gives ties to the lower position."""
    distances, positions = (np.hstack(each) for each in zip(*parts, strict=True))
    best = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, best, 1), np.take_along_axis(positions, best, 1)


def _long_form(found: Found, first: int, k: int, n_rows: int) -> Any:
    n_queries, width = found[0].shape
    distances, positions = np.full((n_queries, k), np.inf), np.full((n_queries, k), n_rows)
    distances[:, :width], positions[:, :width] = found
    columns = {
        "query": np.repeat(np.arange(first, first + n_queries), k),
        "rank": np.tile(np.arange(1, k + 1), n_queries),
        "neighbor": np.where(np.isinf(distances), n_rows, positions).ravel(),
        "distance": distances.ravel(),
    }
    return pd.DataFrame(columns, index=pd.RangeIndex(first * k, (first + n_queries) * k))


def _stacked(parts: Sequence[Rows], set_columns: Sequence[int]) -> Rows:
    """The parts one under another. Equal sets of a column share a position in the pool."""
    values = np.concatenate([part.values for part in parts])
    sets: list[tuple[int, ...]] = []
    for j in set_columns:
        positions: dict[tuple[int, ...], int] = {}
        start = 0
        for part in parts:
            present = np.flatnonzero(~np.isnan(part.values[:, j]))
            old, inverse = np.unique(part.values[present, j].astype(np.int64), return_inverse=True)
            keys = (tuple(part.sets.get(each).tolist()) for each in old)
            new = np.array([positions.setdefault(key, len(sets) + len(positions)) for key in keys])
            values[start + present, j] = new[inverse]
            start += len(part)
        sets += positions
    return Rows(values, SetPool.of(sets))
