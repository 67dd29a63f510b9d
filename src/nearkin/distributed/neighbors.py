"""Exact search in a table that no single worker can hold."""

import math
import pickle
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import dask
import numpy as np
import pandas as pd

from nearkin.distributed.summaries import fit_partitioned_space, infer_schema
from nearkin.distributed.tasks import (
    Broadcast,
    Delayed,
    check_frame,
    check_same_length,
    from_partitions,
    partition_offsets,
    tree_reduce,
)
from nearkin.metrics.base import Metric
from nearkin.metrics.estimator import own_metric
from nearkin.metrics.space import MetricSpace
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.checks import check_count
from nearkin.search.index import Index
from nearkin.table.rows import Rows, SetPool

# The distances and the positions of each query's nearest rows.
Neighbors: TypeAlias = tuple[Floats, Ints]

_BATCH_SLOTS = 2**20  # One search returns about this many neighbours at most, of 16 bytes each.
_MIN_SEARCHES = 16  # A small job is still cut into enough tasks to keep the workers busy.


class _Batch(NamedTuple):
    """Consecutive query partitions, the position of their first row, and their number of rows."""

    parts: list[Delayed]
    start: int
    n_rows: int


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
        The table to search. It must give the same rows in the same order each time it is read.
    queries : dask.dataframe.DataFrame, optional
        By default each reference row, itself left out.
    n_neighbors : int, default=5
        How many rows to find for each query.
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

    See Also
    --------
    nearkin.NearestNeighbors : The same search on one machine.
    local_cluster : Start workers on this machine.

    Examples
    --------
    >>> import dask.dataframe as dd
    >>> import pandas as pd
    >>> from nearkin.distributed import kneighbors
    >>> table = pd.DataFrame({"size": [0.0, 1.0, 7.0, 10.0]})
    >>> kneighbors(dd.from_pandas(table, npartitions=2), n_neighbors=1).compute()
       query  rank  neighbor  distance
    0      0     1         1       0.1
    1      1     1         0       0.1
    2      2     1         3       0.3
    3      3     1         2       0.3
    """
    check_frame("reference", reference)
    query_columns = check_frame("queries", reference if queries is None else queries)
    k = check_count("n_neighbors", n_neighbors)
    if max_distinct is not None:
        check_count("max_distinct", max_distinct, least=100)
    metric = own_metric(metric)

    parts = reference.to_delayed()
    partitioned = infer_schema(parts, metric)
    schema = partitioned.schema
    # Queries that lack a column are refused now, and not when the result is computed.
    schema.columns_of(query_columns, [field.name for field in schema.used], "kneighbors")
    space = fit_partitioned_space(metric, parts, partitioned, max_distinct)
    indexes = _partition_indexes(space, parts, partitioned.lengths)
    n_reference = sum(partitioned.lengths)

    if queries is None:
        batches = _batches(parts, partitioned.lengths, k, len(indexes))
    else:
        query_parts = queries.to_delayed()
        lengths = dask.compute(*[dask.delayed(len)(part) for part in query_parts])
        batches = _batches(query_parts, lengths, k, len(indexes))

    results = []
    for batch in batches:
        points = dask.delayed(_project_queries)(space, batch.n_rows, *batch.parts)
        own_start = batch.start if queries is None else None
        searches = [
            dask.delayed(_search)(index, points, k, start, own_start)
            for start, index in indexes.items()
        ]
        nearest = tree_reduce(_merge_nearest, searches, k)
        results.append(dask.delayed(_long_form)(nearest, batch.start, k, n_reference))
    no_neighbors = (np.empty((0, k)), np.empty((0, k), np.int64))
    return from_partitions(results, meta=_long_form(no_neighbors, 0, k, n_reference))


def _partition_indexes(
    space: Delayed, parts: Sequence[Delayed], lengths: Sequence[int]
) -> dict[int, Delayed]:
    """An index of each partition that has rows, by the position of its first row."""
    starts = partition_offsets(lengths)[:-1].tolist()
    return {
        start: dask.delayed(_build_index)(space, part, length)
        for start, part, length in zip(starts, parts, lengths, strict=True)
        if length
    }


def _batches(
    parts: Sequence[Delayed], lengths: Sequence[int], k: int, n_indexes: int
) -> list[_Batch]:
    """Every batch visits every index, which may have to come from disk, so batches are few."""
    starts = partition_offsets(lengths)
    n_queries = int(starts[-1])
    size = math.ceil(n_queries * n_indexes / _MIN_SEARCHES)
    size = max(1, min(size, _BATCH_SLOTS // k))
    # A partition belongs to the batch in which its first row falls.
    _, first_parts = np.unique(starts[:-1] // size, return_index=True)
    batches = []
    for first, stop in pairwise([*first_parts.tolist(), len(parts)]):
        n_rows = int(starts[stop] - starts[first])
        batches.append(_Batch(list(parts[first:stop]), int(starts[first]), n_rows))
    return batches


# Indexes and points are passed as bytes, whose size Dask knows when it decides what to spill.
def _build_index(shared_space: Broadcast[MetricSpace], frame: Any, n_rows: int) -> bytes:
    check_same_length(len(frame), n_rows)
    space = shared_space.open()
    return pickle.dumps(Index(space.geometry, space.points(frame)), protocol=5)


def _project_queries(shared_space: Broadcast[MetricSpace], n_rows: int, *frames: Any) -> bytes:
    space = shared_space.open()
    parts = [space.encode(frame, "kneighbors") for frame in frames]
    rows = _concat_rows(parts, space.schema.set_columns)
    check_same_length(len(rows), n_rows)
    return pickle.dumps(space.project(rows), protocol=5)


def _search(
    packed_index: bytes, packed_queries: bytes, k: int, start: int, own_start: int | None
) -> Neighbors:
    """Search the partition that begins at `start`.

    If the queries are the reference rows from `own_start` on, each is left out of its own result.
    """
    index = pickle.loads(packed_index)
    queries = pickle.loads(packed_queries)
    skipped = None
    if own_start is not None:
        skipped = np.arange(queries.n_rows) + (own_start - start)
    distances, positions = index.nearest(queries, min(k, index.n_rows), skipped=skipped)
    return distances, positions + start


def _merge_nearest(k: int, *parts: Neighbors) -> Neighbors:
    """The parts come in the table's order, so a stable sort gives ties to the lower position."""
    distances = np.hstack([distances for distances, _ in parts])
    positions = np.hstack([positions for _, positions in parts])
    best = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, best, 1), np.take_along_axis(positions, best, 1)


def _long_form(nearest: Neighbors, start: int, k: int, n_reference: int) -> Any:
    """A frame of `k` rows for each query from `start` on, even if fewer neighbours were found."""
    found_distances, found_positions = nearest
    n_queries, n_found = found_distances.shape
    stop = start + n_queries
    distances = np.full((n_queries, k), np.inf)
    distances[:, :n_found] = found_distances
    positions = np.full((n_queries, k), n_reference)
    positions[:, :n_found] = found_positions
    positions[np.isinf(distances)] = n_reference
    columns = {
        "query": np.repeat(np.arange(start, stop), k),
        "rank": np.tile(np.arange(1, k + 1), n_queries),
        "neighbor": positions.ravel(),
        "distance": distances.ravel(),
    }
    return pd.DataFrame(columns, index=pd.RangeIndex(start * k, stop * k))


def _concat_rows(parts: Sequence[Rows], set_columns: Sequence[int]) -> Rows:
    """The parts one under another. Equal sets of a column share a position in the pool."""
    values = np.concatenate([part.values for part in parts])
    starts = partition_offsets([len(part) for part in parts])[:-1]
    sets: list[tuple[int, ...]] = []
    for j in set_columns:
        position_of: dict[tuple[int, ...], int] = {}
        for part, start in zip(parts, starts, strict=True):
            present = np.flatnonzero(~np.isnan(part.values[:, j]))
            cells = part.values[present, j].astype(np.int64)
            old_positions, inverse = np.unique(cells, return_inverse=True)
            new_positions = []
            for old in old_positions:
                members = tuple(part.sets.get(old).tolist())
                if members not in position_of:
                    position_of[members] = len(sets)
                    sets.append(members)
                new_positions.append(position_of[members])
            values[start + present, j] = np.array(new_positions)[inverse]
    return Rows(values, SetPool.of(sets))
