"""Filter and refine: bounds from a tree or a scan choose rows, and exact distances rank them.

Both keep blocks of bounds for a while before they refine any, since the lowest of many bounds are
far more often true neighbours than the lowest of a few.
"""

from typing import NamedTuple

import numpy as np

from nearkin.metrics.distances import distances
from nearkin.runtime.arrays import Array, Bools, Ints
from nearkin.runtime.compiler import inline, kernel, natural
from nearkin.runtime.vectors import (
    BYTE_LANES,
    FEW_LANES,
    LANES,
    TILE_LANES,
    Vector,
    any_at_most,
    bits_at_most,
    bits_between,
    count_at_most,
    filled,
    first_block,
    lane,
    lane_numbers,
    load,
    lowest_bit,
    minimum,
    n_lanes,
    next_blocks,
    prefetch,
    smallest,
    store,
    tile_lane_numbers,
    where_equal,
)
from nearkin.search.bounds import leaf_bounds, node_bounds
from nearkin.search.cells import Cells, fill_tables, tile_bounds, weigh_query
from nearkin.search.grid import Grid
from nearkin.search.limits import MISSING, STATE, State, is_in_reach, recharge, tighten
from nearkin.search.plans import Plans, make_plan
from nearkin.search.results import Batch, Reference, distance_to_beat, finish, offer
from nearkin.search.tree import Tree, aligned_empty

_SPARE = BYTE_LANES // LANES  # blocks, for a tile that arrives when the room is nearly full
_BATCH = 4  # blocks' worth of candidates that are sorted together
_KEPT_A_NEIGHBOR = 2  # rows within the limit that the tree keeps before it refines


class Work(NamedTuple):
    """Room for the bounds that each of several queries keeps, and for one query's candidates."""

    states: Array
    kept: Array  # (n_queries, n_blocks, LANES)
    first_rows: Ints  # of each kept block
    minima: Array  # of each lane of the kept blocks
    marked: Ints  # the blocks that hold candidates, and their lanes as bits
    bounds: Array  # of the candidates
    rows: Ints  # the candidates as found; how many share each place; in order; and their bounds
    most_compared: int  # exact distances, after which another way would be quicker


def make_work(n_queries: int, dtype: type, n_rows: int, most_compared: int) -> Work:
    """With room for each query to keep the bounds of `n_rows` rows."""
    # An odd number keeps the queries' bounds from all falling into the same cache sets.
    shape = n_queries, -(-n_rows // BYTE_LANES) * _SPARE + _SPARE + 1
    return Work(
        np.zeros(n_queries, STATE),
        aligned_empty((*shape, LANES), dtype),
        np.empty(shape, np.int64),
        aligned_empty((_BATCH * LANES,), dtype),
        np.empty((2, shape[1]), np.int64),
        aligned_empty(((_BATCH + 1) * LANES,)),
        np.empty((4, _BATCH * LANES), np.int64),
        most_compared,
    )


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
            if count <= (k + k // 8) | FEW_LANES - 1:
                break
        cut = (low + high) >> 1
    return int(high)


@inline
def _compare(
    reference: Reference, batch: Batch, q: int, work: Work, state: State, size: int
) -> None:
    """Offer the candidates at their exact distances, lowest bound first, up to the limit."""
    n_there, ordered, bounds = work.rows[1], work.rows[2], work.rows[3]
    store(work.bounds, size, filled(np.uint16(MISSING)))
    for at in range(size):
        n_there[at] = 0
    for at in range(size):  # a candidate's place is the number of lower bounds
        bound = int(work.bounds[at])
        first = natural(_count(work.bounds, (size + LANES - 1) // LANES, bound - 1) if bound else 0)
        place = natural(first + n_there[first])
        ordered[place], bounds[place] = work.rows[0, at], bound
        n_there[first] += 1
    n_fetched, width = 0, reference.points.coords.shape[1]
    for first in range(0, size, FEW_LANES):
        if bounds[first] > state.limit:
            break
        while n_fetched < min(first + 2 * FEW_LANES, size) and bounds[n_fetched] <= state.limit:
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
            state.n_taken = offer(reference, row, lane(exact, at), batch, q, state.n_taken)
        state.n_compared += len(rows)
        tighten(state, distance_to_beat(batch, q))
    if state.n_compared > work.most_compared:
        state.is_abandoned, state.limit = True, -1


@inline
def _refine(reference: Reference, batch: Batch, q: int, work: Work, i: int) -> None:
    """Compare query q with the rows that it has kept: about k of the best first, then the rest."""
    q, i = natural(q), natural(i)
    state, kept, found = work.states[i], work.kept[i], work.rows[0]
    done, cut = -1, _first_cut(kept, state, batch.distances.shape[1], work.minima)
    blocks, lanes = work.marked[0], work.marked[1]
    while done < state.limit:
        cut, n_marked, size = min(cut, state.limit), 0, 0
        for block in range(state.n_kept):  # without a branch, which would often be mispredicted
            bits = bits_between(load(kept, block * LANES), done + 1, cut)
            blocks[natural(n_marked)], lanes[natural(n_marked)] = block, bits
            n_marked += bits != 0
        for m in range(n_marked):
            block, bits = natural(blocks[m]), lanes[m]
            while bits:
                at, size = lowest_bit(bits) & LANES - 1, natural(size)
                work.bounds[size], found[size] = kept[block, at], work.first_rows[i, block] + at
                size += 1
                bits &= bits - 1
            if size > (_BATCH - 1) * LANES or m == n_marked - 1:
                _compare(reference, batch, q, work, state, size)
                size = 0
                if state.limit <= done:
                    break
        done, cut = cut, state.limit
    state.n_kept = 0
    recharge(state, distance_to_beat(batch, q))


@inline
def _end(batch: Batch, q: int, state: State) -> bool:
    """Whether the query's result is final."""
    to_beat = distance_to_beat(batch, q)
    finish(batch, q)
    return not state.is_abandoned and is_in_reach(state, to_beat)


@kernel
def search_tree(
    reference: Reference,
    grid: Grid,
    tree: Tree,
    batch: Batch,
    queries: Ints,
    plans: Plans,
    work: Work,
    is_final: Bools,
) -> int:
    """Branch and bound: depth first, nearest box first. Returns the number of blocks visited."""
    geometry, state, k = reference.geometry, work.states[0], batch.distances.shape[1]
    open_bounds = np.empty((tree.height, LANES), np.uint16)
    open_nodes = np.empty(tree.height, np.int64)
    n_visited = 0
    for i, q in enumerate(queries):
        make_plan(geometry, grid, batch, q, plans, 0)
        recharge(state, distance_to_beat(batch, q))
        block, depth, n_waiting = len(tree.first) - 1, -1, 0
        while state.limit >= 0:
            n_visited += 1
            if block >= len(tree.leaves):
                depth += 1
                open_nodes[depth] = block
                store(open_bounds, depth * LANES, node_bounds(geometry, grid, tree, block, plans))
            elif block >= 0:
                bounds = leaf_bounds(lane_numbers(), geometry, grid, tree, block, plans, 0)
                n_within = count_at_most(bounds, state.limit)
                if n_within > 0:
                    store(work.kept, state.n_kept * LANES, bounds)
                    work.first_rows[0, state.n_kept] = tree.first[block]
                    state.n_kept += 1
                    n_waiting += n_within
            is_full = n_waiting >= _KEPT_A_NEIGHBOR * k or state.n_kept == work.kept.shape[1]
            if is_full or (block < 0 and n_waiting):
                _refine(reference, batch, q, work, 0)
                n_waiting = 0
            if block < 0:
                break
            block = -1
            while depth >= 0 and block < 0:
                bounds = load(open_bounds, depth * LANES)
                if smallest(bounds) <= state.limit:
                    at = lowest_bit(bits_at_most(bounds, smallest(bounds)))
                    store(
                        open_bounds,
                        depth * LANES,
                        where_equal(lane_numbers(), at, MISSING, bounds),
                    )
                    block = tree.first[open_nodes[depth]] + at
                else:
                    depth -= 1
        is_final[i] = _end(batch, q, state)
    return n_visited


class OnGrid(NamedTuple):
    grid: Grid
    tiles: Tree
    plans: Plans


class InCells(NamedTuple):
    cells: Cells
    tables: Array  # (n_queries, n_columns, TABLE_SIZE)


@inline
def _keep(bounds: Vector, tile: int, state: State, kept: Array, first_rows: Ints) -> None:
    """Those blocks of a tile's bounds that have a row within the limit."""
    n_kept, limit = natural(state.n_kept), state.limit
    if not any_at_most(bounds, limit):
        return
    for block in range(n_lanes(bounds) // LANES):
        own, bounds = first_block(bounds), next_blocks(bounds)
        store(kept, n_kept * LANES, own)
        first_rows[n_kept] = tile * n_lanes(bounds) + block * LANES
        n_kept += any_at_most(own, limit)
    state.n_kept = n_kept


@inline
def _scan_group(
    reference: Reference,
    on_grid: OnGrid | None,
    in_cells: InCells | None,
    batch: Batch,
    queries: Ints,
    spans: Ints,
    work: Work,
) -> None:
    geometry, low, high, room = reference.geometry, spans[0, 0], 0, work.kept.shape[1] - _SPARE - 1
    for i in range(len(queries)):
        low, high = min(low, spans[i, 0]), max(high, spans[i, 1])
        if on_grid is not None:
            make_plan(geometry, on_grid.grid, batch, queries[i], on_grid.plans, i)
        if in_cells is not None:
            weigh_query(geometry, in_cells.cells, batch.points, queries[i], work.states[i])
        recharge(work.states[i], distance_to_beat(batch, queries[i]))
    width = TILE_LANES if in_cells is None else BYTE_LANES
    stride, n_left = -((low - high) // (room * LANES // width)), high - low
    for first in range(low, low + stride):
        for tile in range(first, high, stride):
            n_left -= 1
            for i in range(len(queries)):  # the tile stays in the first-level cache
                state, q = work.states[i], natural(queries[i])
                if state.limit >= 0 and spans[i, 0] <= tile < spans[i, 1]:
                    kept, first_rows = work.kept[i], work.first_rows[i]
                    if on_grid is not None:
                        (grid, tiles, plans), lanes = on_grid, tile_lane_numbers()
                        bounds = leaf_bounds(lanes, geometry, grid, tiles, tile, plans, i)
                        _keep(bounds, tile, state, kept, first_rows)
                    if in_cells is not None:
                        cells, tables = in_cells.cells, in_cells.tables[i]
                        if state.charged != state.tabled:
                            fill_tables(geometry, cells, batch.points, q, state.charged, tables)
                            state.tabled = state.charged
                        _keep(tile_bounds(cells, tile, tables), tile, state, kept, first_rows)
                if state.n_kept >= room or (state.n_kept and not n_left):
                    _refine(reference, batch, q, work, i)


@kernel
def scan(
    reference: Reference,
    on_grid: OnGrid | None,
    in_cells: InCells | None,
    batch: Batch,
    queries: Ints,
    spans: Ints,
    work: Work,
    is_final: Bools,
) -> int:
    """Bound the tiles from `spans[i, 0]` up to `spans[i, 1]` for each query, several at a time.

    Bounds come from either a grid or cells; the way that is None is not compiled. Tiles may be in
    spatial order, in which every one on the way towards a query would improve its list. So
    consecutive tiles are taken from all over the table. Returns the number of exact distances.
    """
    size, n_compared = len(work.kept), 0
    for start in range(0, len(queries), size):
        group, own = queries[start : start + size], spans[start : start + size]
        _scan_group(reference, on_grid, in_cells, batch, group, own, work)
        for i in range(len(group)):
            is_final[start + i] = _end(batch, group[i], work.states[i])
            n_compared += work.states[i].n_compared
    return n_compared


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
