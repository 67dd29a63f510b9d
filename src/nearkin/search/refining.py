"""Filter and refine: a query keeps blocks of bounds, and exact distances rank the lowest.

It keeps them for a while before it refines any, since the lowest of many bounds are far more often
true neighbours than the lowest of a few.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.metrics.distances import distances
from nearkin.runtime.arrays import Array, Ints, aligned_empty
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
from nearkin.search.results import (
    Batch,
    Reference,
    deheap_sort,
    distance_to_beat,
    heap_push,
    loses_tie_at_zero,
)
from nearkin.search.thresholds import (
    MISSING,
    STATE,
    State,
    is_in_reach,
    tighten_threshold,
    update_threshold,
)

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
    n_blocks = math.ceil(n_rows / BYTE_LANES) * SPARE + SPARE + 1
    n_candidates = _BATCH * LANES
    return Workspace(
        states=np.zeros(n_queries, STATE),
        kept=aligned_empty((n_queries, n_blocks, LANES), dtype),
        first_rows=np.empty((n_queries, n_blocks), np.int64),
        minima=aligned_empty((n_candidates,), dtype),
        marked=np.empty((2, n_blocks), np.int64),
        bounds=aligned_empty((n_candidates + LANES,)),
        found=np.empty(n_candidates, np.int64),
        n_placed=np.empty(n_candidates, np.int64),
        sorted_rows=np.empty(n_candidates, np.int64),
        sorted_bounds=np.empty(n_candidates, np.int64),
        max_compared=max_compared,
    )


@inline
def keep_bounds(bounds: Vector, tile: int, state: State, kept: Array, first_rows: Ints) -> None:
    """Keep those blocks of a tile's bounds that have a row within the threshold."""
    n_kept = natural(state.n_kept)
    threshold = state.threshold
    if not any_at_most(bounds, threshold):
        return
    for block in range(n_lanes(bounds) // LANES):
        own = first_block(bounds)
        bounds = next_blocks(bounds)
        store(kept, n_kept * LANES, own)
        first_rows[n_kept] = tile * n_lanes(bounds) + block * LANES
        # Adding the boolean avoids a branch: a block that is not counted is overwritten.
        n_kept += any_at_most(own, threshold)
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
    low = -1
    high = state.threshold
    cut = high
    while cut > low:
        count = _count(minima, n_blocks, cut)
        if count <= k:
            low = cut
        else:
            high = cut
            if count <= (k + k // 8) | (FEW_LANES - 1):  # Rows are compared in whole vectors.
                break
        cut = (low + high) >> 1
    return int(high)


@inline
def _sort_candidates(workspace: Workspace, size: int) -> None:
    """Rank sort: a candidate's place is the number of lower bounds, which vectors count quickly."""
    n_placed = workspace.n_placed
    n_blocks = (size + LANES - 1) // LANES
    store(workspace.bounds, size, filled(np.uint16(MISSING)))
    for at in range(size):
        n_placed[at] = 0
    for at in range(size):
        bound = int(workspace.bounds[at])
        n_lower = natural(_count(workspace.bounds, n_blocks, bound - 1) if bound else 0)
        place = natural(n_lower + n_placed[n_lower])
        workspace.sorted_rows[place] = workspace.found[at]
        workspace.sorted_bounds[place] = bound
        n_placed[n_lower] += 1


@inline
def _prefetch_row(reference: Reference, row: int) -> None:
    width = reference.points.coords.shape[1]
    for at in range(row * width, (row + 1) * width + 7, 8):  # A cache line holds eight cells.
        prefetch(reference.points.coords, at)
    prefetch(reference.starts, row)
    prefetch(reference.positions, row)  # Its copies are there, unless rows have many.


@inline
def _compare(
    reference: Reference, batch: Batch, q: int, workspace: Workspace, state: State, size: int
) -> None:
    """Push the candidates at their exact distances, lowest bound first, up to the threshold."""
    _sort_candidates(workspace, size)
    candidates = workspace.sorted_rows
    bounds = workspace.sorted_bounds
    n_fetched = 0
    for first in range(0, size, FEW_LANES):
        if bounds[first] > state.threshold:
            break
        n_wanted = min(first + 2 * FEW_LANES, size)
        while n_fetched < n_wanted and bounds[n_fetched] <= state.threshold:
            _prefetch_row(reference, candidates[n_fetched])
            n_fetched += 1
        rows = candidates[first : min(first + FEW_LANES, size)]
        exact = distances(reference.geometry, batch.points, q, reference.points, rows)
        for at in range(len(rows)):
            row = natural(rows[at])
            state.n_taken = heap_push(reference, row, lane(exact, at), batch, q, state.n_taken)
        state.n_compared += len(rows)
        tighten_threshold(state, distance_to_beat(batch, q))
    if state.n_compared > workspace.max_compared:
        state.is_abandoned = True
        state.threshold = -1


@inline
def _mark_blocks(
    kept: Array, n_kept: int, low: int, high: int, blocks: Ints, lanes: Ints
) -> tuple[int, int]:
    """List the blocks and lanes with a bound from `low` to `high`. Returns how many of each."""
    n_marked = 0
    n_found = 0
    for block in range(n_kept):
        bits = bits_between(load(kept, block * LANES), low, high)
        blocks[natural(n_marked)] = block
        lanes[natural(n_marked)] = bits
        # Adding the boolean avoids a branch, which would often be mispredicted.
        n_marked += bits != 0
        n_found += count_bits(bits)
    return n_marked, n_found


@inline
def refine(reference: Reference, batch: Batch, q: int, workspace: Workspace, i: int) -> None:
    """Compare query q with the rows that it has kept: about k of the best first, then the rest."""
    q = natural(q)
    i = natural(i)
    state = workspace.states[i]
    kept = workspace.kept[i]
    blocks = workspace.marked[0]
    lanes = workspace.marked[1]
    k = batch.distances.shape[1]
    done = -1  # Each round compares the rows whose bounds lie above `done`, up to `cut`.
    cut = _first_cut(kept, state, k, workspace.minima)
    while done < state.threshold:
        cut = min(cut, state.threshold)
        n_marked, n_found = _mark_blocks(kept, state.n_kept, done + 1, cut, blocks, lanes)
        if n_found > 2 * (k + LANES) and cut > done + 1:  # The better half may rule out the rest.
            cut = (done + 1 + cut) >> 1
            continue
        # Equal bounds gain nothing by being sorted together.
        most = min(k, LANES) if cut == done + 1 else (_BATCH - 1) * LANES
        size = 0
        for m in range(n_marked):
            block = natural(blocks[m])
            bits = lanes[m]
            while bits:
                at = lowest_bit(bits) & (LANES - 1)
                size = natural(size)
                row = workspace.first_rows[i, block] + at
                workspace.bounds[size] = kept[block, at]
                workspace.found[size] = row
                size += not loses_tie_at_zero(reference, row, batch, q)
                bits &= bits - 1
            if size > most or (size and m == n_marked - 1):
                _compare(reference, batch, q, workspace, state, size)
                size = 0
                if state.threshold <= done:
                    break
        done = cut
        cut = state.threshold
    state.n_kept = 0
    update_threshold(state, distance_to_beat(batch, q))


@inline
def finish_query(batch: Batch, q: int, state: State) -> bool:
    """Sort the query's result, and say whether it is final."""
    to_beat = distance_to_beat(batch, q)
    deheap_sort(batch, q)
    return not state.is_abandoned and is_in_reach(state, to_beat)
