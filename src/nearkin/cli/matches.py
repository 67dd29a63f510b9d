"""Each row's nearest rows, with the columns in which they differ most."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from nearkin.files.reading import FileTable
from nearkin.files.source import block_rows
from nearkin.metrics.base import Metric
from nearkin.metrics.geometry import Points
from nearkin.metrics.gower import Gower
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.progress import listening, stage
from nearkin.search.neighbors import NearestNeighbors
from nearkin.table.frames import as_table
from nearkin.table.rows import rows_equal

_DIFFERENCES = 3


@dataclass(frozen=True)
class Matches:
    """Pairs of a query row and one of its nearest rows, by query and then nearest first.

    Attributes
    ----------
    queries, neighbors : ndarray
        Positions in their files.
    ranks : ndarray
        From 1 for each query.
    distances : ndarray
    differences : list of polars.Series
        The column that adds most to the distance, then the next; null where no other differs.
    """

    queries: Ints
    neighbors: Ints
    ranks: Ints
    distances: Floats
    differences: list[pl.Series]


def find_matches(
    index: NearestNeighbors, queries: FileTable, positions: Ints, *, is_indexed: bool
) -> Iterator[Matches]:
    """Yield the matches of some rows, in blocks. A row that `is_indexed` is not its own match."""
    metric, k, inputs = index.metric_, index.n_neighbors, queries.inputs
    known, sets = metric.project(index._rows), metric.schema_.set_columns
    known_cells = index._rows.identity(sets)
    names = pl.Series([field.name for field in metric.schema_.used] + [None], dtype=pl.String)
    advance, step = stage("Finding similar rows", len(positions)), block_rows(k * len(names))
    for start in range(0, len(positions), step):
        chosen = positions[start : start + step]
        with listening(None):
            distances, found = index.kneighbors(inputs[chosen], k + is_indexed)
        is_match = np.isfinite(distances) & ~(is_indexed & (found == chosen[:, None]))
        ranks = is_match.cumsum(axis=1)
        is_match &= ranks <= k
        own, neighbors = np.nonzero(is_match)[0], found[is_match]
        rows = metric.schema_.encode(as_table(inputs[chosen]), "similar")
        parts = _column_parts(metric, metric.project(rows).take(own), known.take(neighbors))
        # Two holes have a cost, and so may equal numbers in rows of different lengths.
        cells = rows.identity(sets)[own], known_cells[neighbors]
        parts[rows_equal(*(each.reshape(-1, 1) for each in cells)).reshape(parts.shape)] = 0
        differences = [names.gather(each) for each in _largest(parts).T]
        yield Matches(chosen[own], neighbors, ranks[is_match], distances[is_match], differences)
        advance(len(chosen))


def _column_parts(metric: Metric, a: Points, b: Points) -> Floats:
    """What each column adds. Numbers that are compared together count as their share of that."""
    fields, parts = metric.schema_.used, metric.parts(a, b)
    if isinstance(metric, Gower):
        return np.column_stack(list(parts.values()))
    is_number = np.array([field.is_quantity for field in fields])
    columns = np.zeros((a.n_rows, len(fields)))
    for j in np.flatnonzero(~is_number):
        columns[:, j] = parts.pop(fields[j].name)
    for together in parts.values():
        squares = (a.coords - b.coords)[:, np.flatnonzero(is_number)] ** 2
        totals = squares.sum(axis=1)
        columns[:, is_number] = squares * (together / np.where(totals > 0, totals, 1))[:, None]
    return columns


def _largest(parts: Floats) -> Ints:
    """Each row's largest parts, with the width of `parts` in the place of one that is zero."""
    order = np.argsort(-parts, axis=1, kind="stable")[:, :_DIFFERENCES]
    return np.where(np.take_along_axis(parts, order, 1) > 0, order, parts.shape[1])
