"""Filter and refine: bounds from a tree or a scan choose rows, and exact distances rank them.

Both keep blocks of bounds for a while before they refine any, since the lowest of many bounds are
far more often true neighbours than the lowest of a few.
"""

from typing import NamedTuple

import numpy as np

from nearkin.metrics.distances import distance, plain_distances
from nearkin.runtime.arrays import Array, Bools, Floats, Ints
from nearkin.runtime.compiler import inline, kernel, natural
from nearkin.runtime.vectors import (
    LANES,
    TILE_LANES,
    bits_at_most,
    count_at_most,
    filled,
    lane_numbers,
    load,
    lowest_bit,
    minimum,
    smallest,
    store,
    tile_lane_numbers,
    where_equal,
)
from nearkin.search.bounds import leaf_bounds, node_bounds
from nearkin.search.grid import MISSING, Grid
from nearkin.search.plans import Plans, State, is_in_reach, make_plan, recharge, tighten
from nearkin.search.results import Batch, Reference, distance_to_beat, finish, offer
from nearkin.search.tree import Tree, aligned_zeros

_TILE = TILE_LANES // LANES
_BATCH = 4  # blocks' worth of candidates that are sorted together
_KEPT_A_NEIGHBOR = 2  # rows within the limit that the tree keeps before it refines


class Work(NamedTuple):
    """Room for the bounds that each of several queries keeps, and for one query's candidates."""

    plans: Plans
    kept: Array  # (n_queries, n_blocks, LANES)
    first_rows: Ints  # of each kept block
    bounds: Array  # of the candidates
    rows: Ints  # the candidates as found; how many share each place; and then in order of bound
    exact: Floats
    most_compared: int  # exact distances, after which brute force would be quicker


def make_work(plans: Plans, n_rows: int, most_compared: int) -> Work:
    """With room for each query to keep the bounds of `n_rows` rows."""
    # A spare tile keeps the queries' bounds from all falling into the same cache sets.
    shape = len(plans.states), (-(-n_rows // TILE_LANES) + 1) * _TILE
    kept, bounds = aligned_zeros((*shape, LANES)), aligned_zeros(((_BATCH + 1) * LANES,))
    rows = np.empty((3, _BATCH * LANES), np.int64)
    return Work(plans, kept, np.empty(shape, np.int64), bounds, rows, np.empty(4), most_compared)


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
    low, cut, high = -1, state.limit, state.limit
    while cut > low:
        count = _count(minima, n_blocks, cut)
        if count <= k:
            low = cut
        else:
            high = cut
            if count <= k + k // 4 + 2:
                break
        cut = (low + high) >> 1
    return int(high)


@inline
def _sort_candidates(work: Work, size: int) -> None:
    """Each candidate's place is the number of lower bounds. It is stored with its bound."""
    found, n_there, ordered = work.rows[0], work.rows[1], work.rows[2]
    store(work.bounds, size, filled(np.uint16(MISSING)))
    for at in range(size):
        n_there[at] = 0
    for at in range(size):
        bound = int(work.bounds[at])
        place = _count(work.bounds, (size + LANES - 1) // LANES, bound - 1) if bound else 0
        ordered[place + n_there[place]] = found[at] << 16 | bound
        n_there[place] += 1


@inline
def _compare(
    reference: Reference, grid: Grid, batch: Batch, q: int, work: Work, state: State, size: int
) -> None:
    """Offer the candidates at their exact distances, lowest bound first, up to the limit."""
    _sort_candidates(work, size)
    geometry, ordered, last = reference.geometry, work.rows[2], size - 1
    for at in range(size):
        if ordered[at] & MISSING > state.limit:
            break
        row = natural(ordered[at] >> 16)
        if state.is_plain and at & 3 == 0:
            second, third = ordered[min(at + 1, last)] >> 16, ordered[min(at + 2, last)] >> 16
            rows = row, second, third, ordered[min(at + 3, last)] >> 16
            plain_distances(geometry, batch.points, q, reference.points, rows, work.exact)
        exact = work.exact[at & 3] if state.is_plain else np.nan
        if exact != exact:
            exact = distance(geometry, batch.points, q, reference.points, row)
        state.n_taken = offer(reference, row, exact, batch, q, state.n_taken)
        state.n_compared += 1
        if state.n_taken >= batch.distances.shape[1]:
            tighten(geometry, grid, state, distance_to_beat(batch, q))
    if state.n_compared > work.most_compared:
        state.is_abandoned, state.limit = True, -1


@inline
def _refine(reference: Reference, grid: Grid, batch: Batch, q: int, work: Work, i: int) -> None:
    """Compare query q with the rows that it has kept: about k of the best first, then the rest."""
    q, i = natural(q), natural(i)
    state, kept, found = work.plans.states[i], work.kept[i], work.rows[0]
    done, cut = -1, _first_cut(kept, state, batch.distances.shape[1], work.bounds)
    block = 0
    while done < state.limit:
        size = 0
        while block < state.n_kept and size <= (_BATCH - 1) * LANES:
            bounds = load(kept, block * LANES)
            bits = bits_at_most(bounds, min(cut, state.limit))
            bits &= bits_at_most(filled(np.uint16(done + 1)), bounds)
            while bits:
                lane = lowest_bit(bits) & LANES - 1
                work.bounds[size], found[size] = kept[block, lane], work.first_rows[i, block] + lane
                size += 1
                bits &= bits - 1
            block += 1
        _compare(reference, grid, batch, q, work, state, size)
        if block == state.n_kept:
            done, cut, block = cut, state.limit, 0
    state.n_kept = 0
    recharge(reference.geometry, grid, state, distance_to_beat(batch, q))


@inline
def _begin(reference: Reference, grid: Grid, batch: Batch, q: int, plans: Plans, i: int) -> None:
    make_plan(reference.geometry, grid, batch, q, plans, i)
    recharge(reference.geometry, grid, plans.states[i], distance_to_beat(batch, q))


@inline
def _end(reference: Reference, grid: Grid, batch: Batch, q: int, state: State) -> bool:
    """Whether the query's result is final."""
    to_beat = distance_to_beat(batch, q)
    finish(batch, q)
    return not state.is_abandoned and is_in_reach(reference.geometry, grid, state, to_beat)


@kernel
def search_tree(
    reference: Reference,
    grid: Grid,
    tree: Tree,
    batch: Batch,
    queries: Ints,
    work: Work,
    is_final: Bools,
) -> int:
    """Branch and bound: depth first, nearest box first. Returns the number of blocks visited."""
    geometry, state, k = reference.geometry, work.plans.states[0], batch.distances.shape[1]
    open_bounds = np.empty((tree.height, LANES), np.uint16)
    open_nodes = np.empty(tree.height, np.int64)
    n_visited = 0
    for i, q in enumerate(queries):
        _begin(reference, grid, batch, q, work.plans, 0)
        block, depth, n_waiting = len(tree.first) - 1, -1, 0
        while state.limit >= 0:
            n_visited += 1
            if block >= len(tree.leaves):
                depth += 1
                open_nodes[depth] = block
                store(
                    open_bounds, depth * LANES, node_bounds(geometry, grid, tree, block, work.plans)
                )
            elif block >= 0:
                bounds = leaf_bounds(lane_numbers(), geometry, grid, tree, block, work.plans, 0)
                n_within = count_at_most(bounds, state.limit)
                if n_within > 0:
                    store(work.kept, state.n_kept * LANES, bounds)
                    work.first_rows[0, state.n_kept] = tree.first[block]
                    state.n_kept += 1
                    n_waiting += n_within
            is_full = n_waiting >= _KEPT_A_NEIGHBOR * k or state.n_kept == work.kept.shape[1]
            if is_full or (block < 0 and n_waiting):
                _refine(reference, grid, batch, q, work, 0)
                n_waiting = 0
            if block < 0:
                break
            block = -1
            while depth >= 0 and block < 0:
                bounds = load(open_bounds, depth * LANES)
                if smallest(bounds) <= state.limit:
                    lane = lowest_bit(bits_at_most(bounds, smallest(bounds)))
                    store(
                        open_bounds,
                        depth * LANES,
                        where_equal(lane_numbers(), lane, MISSING, bounds),
                    )
                    block = tree.first[open_nodes[depth]] + lane
                else:
                    depth -= 1
        is_final[i] = _end(reference, grid, batch, q, state)
    return n_visited


@inline
def _scan_tile(
    reference: Reference,
    grid: Grid,
    tiles: Tree,
    tile: int,
    batch: Batch,
    queries: Ints,
    spans: Ints,
    work: Work,
    is_last: bool,
) -> None:
    for i in range(len(queries)):  # the tile stays in the first-level cache
        state = work.plans.states[i]
        if state.limit >= 0 and spans[i, 0] <= tile < spans[i, 1]:
            lanes = tile_lane_numbers()
            bounds = leaf_bounds(lanes, reference.geometry, grid, tiles, tile, work.plans, i)
            if smallest(bounds) <= state.limit:
                store(work.kept[i], state.n_kept * LANES, bounds)
                for block in range(_TILE):
                    work.first_rows[i, state.n_kept + block] = tiles.first[tile] + block * LANES
                state.n_kept += _TILE
        if state.n_kept == work.kept.shape[1] - _TILE or (is_last and state.n_kept):
            _refine(reference, grid, batch, queries[i], work, i)


@kernel
def scan(
    reference: Reference,
    grid: Grid,
    tiles: Tree,
    batch: Batch,
    queries: Ints,
    spans: Ints,
    work: Work,
    is_final: Bools,
) -> None:
    """Bound the tiles from `spans[i, 0]` up to `spans[i, 1]` for each query, several at a time.

    Tiles may be in spatial order, in which every one on the way towards a query would improve its
    list. So consecutive tiles are taken from all over the table.
    """
    size = len(work.kept)
    for start in range(0, len(queries), size):
        group, own = queries[start : start + size], spans[start : start + size]
        low, high = len(tiles.leaves), 0
        for i, q in enumerate(group):
            _begin(reference, grid, batch, q, work.plans, i)
            low, high = min(low, own[i, 0]), max(high, own[i, 1])
        stride, n_left = -((low - high) // (work.kept.shape[1] // _TILE - 1)), high - low
        for first in range(low, low + stride):
            for tile in range(first, high, stride):
                n_left -= 1
                _scan_tile(reference, grid, tiles, tile, batch, group, own, work, n_left == 0)
        for i, q in enumerate(group):
            is_final[start + i] = _end(reference, grid, batch, q, work.plans.states[i])


@kernel
def fill_homes(
    reference: Reference, grid: Grid, tree: Tree, batch: Batch, plans: Plans, out: Ints
) -> None:
    """The leaf that the search of each query visits first."""
    for q in range(len(out)):
        make_plan(reference.geometry, grid, batch, q, plans, 0)
        block = len(tree.first) - 1
        while block >= len(tree.leaves):
            bounds = node_bounds(reference.geometry, grid, tree, block, plans)
            block = tree.first[block] + lowest_bit(bits_at_most(bounds, smallest(bounds)))
        out[q] = block
