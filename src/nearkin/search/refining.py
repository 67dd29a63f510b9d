"""Filter and refine: a query keeps blocks of bounds, and exact distances rank the lowest.

It keeps them for a while before it refines any, since the lowest of many bounds are far more often
true neighbours than the lowest of a few.
"""

from typing import NamedTuple

import numpy as np

from nearkin.metrics.distances import distances
from nearkin.runtime.arrays import Array, Ints
from nearkin.runtime.compiler import inline, natural
from nearkin.runtime.vectors import (
    BYTE_LANES,
    FEW_LANES,
    LANES,
    Vector,
    any_at_most,
    bits_between,
    count_at_most,
    count_bits,
    filled,
    first_block,
    lane,
    load,
    lowest_bit,
    minimum,
    n_lanes,
    next_blocks,
    prefetch,
    store,
)
from nearkin.search.results import Batch, Reference, deheap_sort, distance_to_beat, heap_push
from nearkin.search.thresholds import (
    MISSING,
    STATE,
    State,
    is_in_reach,
    tighten_threshold,
    update_threshold,
)
from nearkin.search.tree import aligned_empty

SPARE = BYTE_LANES // LANES  # blocks, for a tile that arrives when the room is nearly full
_BATCH = 4  # blocks' worth of candidates that are sorted together


class Workspace(NamedTuple):
    """Room for the bounds that each of several queries keeps, and for one query's candidates."""

    states: Array
    kept: Array  # (n_queries, n_blocks, LANES)
    first_rows: Ints  # of each kept block
    minima: Array  # of each lane of the kept blocks
    marked: Ints  # the blocks that hold candidates, and their lanes as bits
    bounds: Array  # of the candidates
    found: Ints  # their rows
    n_placed: Ints  # in sorting, how many of them share each place
    sorted_rows: Ints
    sorted_bounds: Ints
    max_compared: int  # exact distances, after which another way would be quicker


def make_workspace(n_queries: int, dtype: type, n_rows: int, max_compared: int) -> Workspace:
    """With room for each query to keep the bounds of `n_rows` rows."""
    # An odd number keeps the queries' bounds from all falling into the same cache sets.
    shape = n_queries, -(-n_rows // BYTE_LANES) * SPARE + SPARE + 1
    size = _BATCH * LANES
    return Workspace(
        np.zeros(n_queries, STATE),
        aligned_empty((*shape, LANES), dtype),
        np.empty(shape, np.int64),
        aligned_empty((size,), dtype),
        np.empty((2, shape[1]), np.int64),
        aligned_empty((size + LANES,)),
        np.empty(size, np.int64),
        np.empty(size, np.int64),
        np.empty(size, np.int64),
        np.empty(size, np.int64),
        max_compared,
    )


@inline
def keep_bounds(bounds: Vector, tile: int, state: State, kept: Array, first_rows: Ints) -> None:
    """Those blocks of a tile's bounds that have a row within the threshold."""
    n_kept, limit = natural(state.n_kept), state.threshold
    if not any_at_most(bounds, limit):
        return
    for block in range(n_lanes(bounds) // LANES):
        own, bounds = first_block(bounds), next_blocks(bounds)
        store(kept, n_kept * LANES, own)
        first_rows[n_kept] = tile * n_lanes(bounds) + block * LANES
        n_kept += any_at_most(own, limit)
    state.n_kept = n_kept


@inline
def _count(bounds: Array, n_blocks: int, most: int) -> int:
    count = 0
    for block in range(n_blocks):
        count += count_at_most(load(bounds, block * LANES), most)
    return count


@inline
def _first_cut(kept: Array, state: State, k: int, minima: Array) -> int:
    """A bound that a few more than k kept rows meet, by bisection on the lanes' minima."""
    n_blocks = min(state.n_kept, _BATCH)
    for block in range(n_blocks):
        least = load(kept, block * LANES)
        for later in range(block + _BATCH, state.n_kept, _BATCH):
            least = minimum(least, load(kept, later * LANES))
        store(minima, block * LANES, least)
    low, cut, high = -1, state.threshold, state.threshold
    while cut > low:
        count = _count(minima, n_blocks, cut)
        if count <= k:
            low = cut
        else:
            high = cut
            if count <= (k + k // 8) | (FEW_LANES - 1):  # they are compared in whole vectors
                break
        cut = (low + high) >> 1
    return int(high)


@inline
def _compare(
    reference: Reference, batch: Batch, q: int, workspace: Workspace, state: State, size: int
) -> None:
    """Offer the candidates at their exact distances, lowest bound first, up to the threshold."""
    n_there, ordered, bounds = workspace.n_placed, workspace.sorted_rows, workspace.sorted_bounds
    store(workspace.bounds, size, filled(np.uint16(MISSING)))
    for at in range(size):
        n_there[at] = 0
    for at in range(size):  # a candidate's place is the number of lower bounds
        bound = int(workspace.bounds[at])
        first = natural(
            _count(workspace.bounds, (size + LANES - 1) // LANES, bound - 1) if bound else 0
        )
        place = natural(first + n_there[first])
        ordered[place], bounds[place] = workspace.found[at], bound
        n_there[first] += 1
    n_fetched, width = 0, reference.points.coords.shape[1]
    for first in range(0, size, FEW_LANES):
        if bounds[first] > state.threshold:
            break
        while n_fetched < min(first + 2 * FEW_LANES, size) and bounds[n_fetched] <= state.threshold:
            row = ordered[n_fetched]
            for at in range(row * width, (row + 1) * width + 7, 8):
                prefetch(reference.points.coords, at)
            prefetch(reference.starts, row)
            prefetch(reference.positions, row)  # where its copies are, unless rows have many
            n_fetched += 1
        rows = ordered[first : min(first + FEW_LANES, size)]
        exact = distances(reference.geometry, batch.points, q, reference.points, rows)
        for at in range(len(rows)):
            row = natural(rows[at])
            state.n_taken = heap_push(reference, row, lane(exact, at), batch, q, state.n_taken)
        state.n_compared += len(rows)
        tighten_threshold(state, distance_to_beat(batch, q))
    if state.n_compared > workspace.max_compared:
        state.is_abandoned, state.threshold = True, -1


@inline
def refine(reference: Reference, batch: Batch, q: int, workspace: Workspace, i: int) -> None:
    """Compare query q with the rows that it has kept: about k of the best first, then the rest."""
    q, i = natural(q), natural(i)
    state, kept, found = workspace.states[i], workspace.kept[i], workspace.found
    k = batch.distances.shape[1]
    done, cut = -1, _first_cut(kept, state, k, workspace.minima)
    blocks, lanes = workspace.marked[0], workspace.marked[1]
    while done < state.threshold:
        cut, n_marked, n_found, size = min(cut, state.threshold), 0, 0, 0
        for block in range(state.n_kept):  # without a branch, which would often be mispredicted
            bits = bits_between(load(kept, block * LANES), done + 1, cut)
            blocks[natural(n_marked)], lanes[natural(n_marked)] = block, bits
            n_marked += bits != 0
            n_found += count_bits(bits)
        if n_found > 2 * (k + LANES) and cut > done + 1:  # the better half may rule out the rest
            cut = (done + 1 + cut) >> 1
            continue
        for m in range(n_marked):
            block, bits = natural(blocks[m]), lanes[m]
            while bits:
                at, size = lowest_bit(bits) & (LANES - 1), natural(size)
                workspace.bounds[size], found[size] = (
                    kept[block, at],
                    workspace.first_rows[i, block] + at,
                )
                size += 1
                bits &= bits - 1
            if size > (_BATCH - 1) * LANES or m == n_marked - 1:
                _compare(reference, batch, q, workspace, state, size)
                size = 0
                if state.threshold <= done:
                    break
        done, cut = cut, state.threshold
    state.n_kept = 0
    update_threshold(state, distance_to_beat(batch, q))


@inline
def finish_query(batch: Batch, q: int, state: State) -> bool:
    """Whether the query's result is final."""
    to_beat = distance_to_beat(batch, q)
    deheap_sort(batch, q)
    return not state.is_abandoned and is_in_reach(state, to_beat)
