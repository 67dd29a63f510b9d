"""Differences within neighbourhoods that are no gap between two cells, worked out beforehand.

These are those of sets and of places, and whole distances that are no sum over columns. Each has a
kernel of its own, which only a table that needs it has to compile. A table is laid out as in
`neighborhoods`. What it holds for an empty slot or a missing cell means nothing.
"""

import numpy as np

from nearkin.gp.cholesky import row_start
from nearkin.gp.neighborhoods import Neighborhoods, room_for_pairs
from nearkin.metrics.distances import distances
from nearkin.metrics.geometry import EXPECTED, PLACE, SET, Geometry
from nearkin.metrics.sphere import capped_angles
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.compiler import inline, kernel, natural
from nearkin.runtime.vectors import FEW_LANES, as_vectors, count_bits, lane

_WORD = 64  # bits


def tabulated_columns(geometry: Geometry) -> Ints:
    """Those that have a table. The first stands for all where the distance is no sum."""
    if geometry.form > EXPECTED:
        return geometry.active[:1]
    comparisons = geometry.comparisons[geometry.active]
    columns: Ints = geometry.active[(comparisons == SET) | (comparisons == PLACE)]
    return columns


def pair_tables(near: Neighborhoods, columns: Ints) -> Floats:
    """The differences from 0 to 1 in those columns, as an array (group, table, pair, lane)."""
    n_queries, size = near.positions.shape
    n_groups = -(-n_queries // FEW_LANES)
    tables = np.zeros((n_groups, len(columns), room_for_pairs(size), FEW_LANES))
    geometry = near.geometry
    for slot, j in enumerate(columns):
        if geometry.form > EXPECTED:
            _fill_whole_distances(near, tables)
        elif geometry.comparisons[j] == SET:
            _fill_jaccards(near, _cells(near, j), tables, slot)
        else:
            us = _in_lanes(_cells(near, j))
            vs = _in_lanes(_cells(near, geometry.partners[j]))
            _fill_angles(us, vs, geometry.spans[j], tables, slot)
    return tables


def _cells(near: Neighborhoods, j: int) -> Floats:
    """Column j, by query and member. An empty slot gets those of the last point."""
    rows = np.minimum(near.positions, near.points.n_rows - 1)
    return np.column_stack([near.points.coords[rows, j], near.queries.coords[:, j]])


def _in_lanes(cells: Floats) -> Floats:
    """From (query, member) to (group, member, lane)."""
    padded = np.vstack([cells, np.zeros((-len(cells) % FEW_LANES, cells.shape[1]))])
    return np.ascontiguousarray(padded.reshape(-1, FEW_LANES, cells.shape[1]).transpose(0, 2, 1))


@kernel
def _fill_angles(us: Floats, vs: Floats, span: float, tables: Floats, slot: int) -> None:
    u = as_vectors(us)
    v = as_vectors(vs)
    out = as_vectors(tables)
    for group in range(len(u)):
        for a in range(u.shape[1]):
            for b in range(a):
                angles = capped_angles(u[group, a], v[group, a], u[group, b], v[group, b], span)
                out[group, slot, row_start(a) + b] = angles / span


@kernel
def _fill_whole_distances(near: Neighborhoods, tables: Floats) -> None:
    size = near.positions.shape[1]
    rows = np.empty(size, np.int64)
    for q in range(len(near.positions)):
        out = tables[q // FEW_LANES, 0]
        for a in range(size):
            rows[a] = min(near.positions[q, a], len(near.points.coords) - 1)
        for a in range(size + 1):
            source = near.points if a < size else near.queries
            row = rows[a] if a < size else q
            for first in range(0, a, FEW_LANES):
                found = distances(near.geometry, source, row, near.points, rows[first:a])
                for at in range(min(FEW_LANES, a - first)):
                    out[row_start(a) + first + at, q % FEW_LANES] = lane(found, at)


@inline
def _set_of(near: Neighborhoods, cells: Floats, a: int) -> tuple[int, int]:
    """Where member a's set starts and ends in its pool. A missing one is empty."""
    starts = near.points.set_starts if a < len(cells) - 1 else near.queries.set_starts
    if cells[a] != cells[a]:
        return 0, 0
    return starts[int(cells[a])], starts[int(cells[a]) + 1]


@kernel
def _fill_jaccards(near: Neighborhoods, cells: Floats, tables: Floats, slot: int) -> None:
    """A neighbourhood's labels are numbered anew, so that its sets become short strings of bits."""
    n_members = cells.shape[1]
    n_labels = 1
    most_labels = 1  # in one neighbourhood
    for q in range(len(cells)):
        total = 0
        for a in range(n_members):
            labels = near.points.set_members if a < n_members - 1 else near.queries.set_members
            start, end = _set_of(near, cells[q], a)
            total += end - start
            if end > start:
                n_labels = max(n_labels, labels[end - 1] + 1)
        most_labels = max(most_labels, total)
    # A sparse set (Briggs and Torczon, 1993) needs no clearing: a number counts if it leads back.
    numbers = np.empty(n_labels, np.int64)
    numbered = np.empty(most_labels, np.int64)
    bits = np.empty((most_labels // _WORD + 1, n_members), np.int64)
    sizes = np.empty(n_members)
    shared = np.empty(n_members, np.int64)

    for q in range(len(cells)):
        n_numbered = 0
        for a in range(n_members):
            labels = near.points.set_members if a < n_members - 1 else near.queries.set_members
            start, end = _set_of(near, cells[q], a)
            sizes[a] = end - start
            for at in range(start, end):
                label = natural(labels[natural(at)])
                number = natural(numbers[label])
                if number >= n_numbered or numbered[number] != label:
                    number = n_numbered
                    n_numbered += 1
                    numbers[label] = number
                    numbered[number] = label
                    if number % _WORD == 0:
                        for b in range(n_members):
                            bits[number // _WORD, b] = 0
                bits[number // _WORD, a] |= 1 << (number % _WORD)

        out = tables[q // FEW_LANES, slot]
        for a in range(n_members):
            for b in range(a):
                shared[b] = 0
            for word in range((n_numbered + _WORD - 1) // _WORD):
                own = bits[word, a]
                for b in range(a if own else 0):
                    shared[b] += count_bits(own & bits[word, b])
            for b in range(a):
                either = sizes[a] + sizes[b] - shared[b]
                out[row_start(a) + b, q % FEW_LANES] = (either - shared[b]) / max(either, 1.0)
