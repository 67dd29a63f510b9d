"""Differences within neighbourhoods that are no gap between two cells, worked out beforehand.

These are those of sets and of places, and whole distances that are no sum over columns. Each has a
kernel of its own, which only a table that needs it has to compile. A table is laid out as in
`neighborhoods`. What it holds for an empty slot or a missing cell means nothing.
"""

from typing import NamedTuple

import numpy as np

from nearkin.gp.cholesky import row_start
from nearkin.gp.neighborhoods import Neighborhoods, query_in_lane, room_for_pairs
from nearkin.metrics.distances import distances
from nearkin.metrics.geometry import EXPECTED, PLACE, SET, Geometry
from nearkin.metrics.sphere import capped_angles
from nearkin.runtime.arrays import Array, Floats, Ints
from nearkin.runtime.compiler import inline, kernel, natural
from nearkin.runtime.vectors import FEW_LANES, as_vectors, bit_counts, few_zeros, lane, maximum

_WORD = 64  # bits


def tabulated_columns(geometry: Geometry) -> list[int]:
    """Those that have a table. The first stands for all where the distance is no sum."""
    if geometry.form > EXPECTED:
        return [int(geometry.active[0])]
    if geometry.comparisons.max() < SET:
        return []
    comparisons = geometry.comparisons.tolist()
    return [j for j in geometry.active.tolist() if comparisons[j] in (SET, PLACE)]


def pair_tables(near: Neighborhoods, columns: list[int]) -> Floats:
    """The differences from 0 to 1 in those columns, as an array (group, table, pair, lane)."""
    n_queries, size = near.positions.shape
    n_groups = -(-n_queries // FEW_LANES)
    tables = np.zeros((n_groups, len(columns), room_for_pairs(size), FEW_LANES))
    geometry = near.geometry
    for slot, j in enumerate(columns):
        if geometry.form > EXPECTED:
            _fill_whole_distances(near, tables)
        elif geometry.comparisons[j] == SET:
            sets = _sets(near, j)
            _fill_jaccards(near, sets, _in_lanes(sets.sizes), tables, slot)
        else:
            us = _in_lanes(_cells(near, j))
            vs = _in_lanes(_cells(near, geometry.partners[j]))
            _fill_angles(us, vs, geometry.spans[j], tables, slot)
    return tables


def _cells(near: Neighborhoods, j: int) -> Floats:
    """Column j, by query and member. An empty slot gets those of the last point."""
    rows = np.minimum(near.positions, near.points.n_rows - 1)
    return np.column_stack([near.points.coords[rows, j], near.queries.coords[:, j]])


def _in_lanes(cells: Array) -> Floats:
    """From (query, member) to (group, member, lane). Spare lanes repeat the last query."""
    padded = np.vstack([cells, *[cells[-1]] * (-len(cells) % FEW_LANES)], dtype=np.float64)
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


class _Sets(NamedTuple):
    """The sets of one column, by query and member, and room for a group's as strings of bits.

    A neighbourhood's labels are numbered anew, so that those strings are short. The numbers form a
    sparse set (Briggs and Torczon, 1993), which needs no clearing: one counts if it leads back.
    """

    starts: Ints  # in their pools
    sizes: Ints  # 0 for a missing set
    numbers: Ints  # by label
    labels: Ints  # by number
    bits: Ints  # (word, member, lane)


def _sets(near: Neighborhoods, j: int) -> _Sets:
    cells = _cells(near, j)
    starts = np.zeros(cells.shape, np.int64)
    ends = np.zeros(cells.shape, np.int64)
    n_labels = 1
    for side, own in ((near.points, np.s_[:, :-1]), (near.queries, np.s_[:, -1])):
        is_present = ~np.isnan(cells[own])
        places = np.where(is_present, cells[own], 0).astype(np.int64)
        starts[own] = side.set_starts[places]
        ends[own] = side.set_starts[places + is_present]
        if len(side.set_members):  # A set's last label is its largest.
            n_labels = max(n_labels, side.set_members[ends[own] - 1].max() + 1)
    sizes = ends - starts
    most = sizes.sum(axis=1).max()
    bits = np.empty((most // _WORD + 1, cells.shape[1], FEW_LANES), np.int64)
    return _Sets(starts, sizes, np.empty(n_labels, np.int64), np.empty(most, np.int64), bits)


@inline
def _set_bits(near: Neighborhoods, sets: _Sets, q: int, at: int, n_words: int) -> int:
    """Write query q's sets to lane `at`. Returns how many words the group now has in use."""
    n_members = sets.sizes.shape[1]
    n_numbered = 0
    for a in range(n_members):
        pool = near.points.set_members if a < n_members - 1 else near.queries.set_members
        for place in range(sets.starts[q, a], sets.starts[q, a] + sets.sizes[q, a]):
            label = natural(pool[natural(place)])
            number = natural(sets.numbers[label])
            if number >= n_numbered or sets.labels[number] != label:
                number = natural(n_numbered)
                n_numbered += 1
                sets.numbers[label] = number
                sets.labels[number] = label
            if number == n_words * _WORD:
                for b in range(n_members):
                    for other in range(FEW_LANES):
                        sets.bits[n_words, b, other] = 0
                n_words += 1
            sets.bits[number // _WORD, a, at] |= 1 << (number % _WORD)
    return n_words


@kernel
def _fill_jaccards(
    near: Neighborhoods, sets: _Sets, sizes: Floats, tables: Floats, slot: int
) -> None:
    bits = as_vectors(sets.bits)
    for group in range(len(tables)):
        n_words = 0
        for at in range(FEW_LANES):
            n_words = _set_bits(near, sets, query_in_lane(near, group, at), at, n_words)
        own_sizes = as_vectors(sizes)[group]
        out = as_vectors(tables)[group, slot]
        for a in range(len(own_sizes)):
            for b in range(a):
                shared = few_zeros()
                for word in range(n_words):
                    shared += bit_counts(bits[word, a] & bits[word, b])
                either = own_sizes[a] + own_sizes[b] - shared
                out[row_start(a) + b] = (either - shared) / maximum(either, 1.0)
