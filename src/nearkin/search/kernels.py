"""The two ways through the rows: down a tree, and a scan of them all."""

from typing import NamedTuple

import numpy as np

from nearkin.runtime.arrays import Array, Bools, Ints
from nearkin.runtime.compiler import inline, kernel, natural
from nearkin.runtime.vectors import (
    BYTE_LANES,
    LANES,
    TILE_LANES,
    bits_at_most,
    count_at_most,
    lane_numbers,
    load,
    lowest_bit,
    smallest,
    store,
    tile_lane_numbers,
    where_equal,
)
from nearkin.search.bins import Bins, fill_tables, tile_bounds, weigh_query
from nearkin.search.bounds import leaf_bounds, node_bounds, within_barriers
from nearkin.search.grid import BYTE_SHIFT, Grid
from nearkin.search.plans import Plans, make_plan
from nearkin.search.refining import SPARE, Workspace, finish_query, keep_bounds, refine
from nearkin.search.results import Batch, Reference, distance_to_beat
from nearkin.search.thresholds import MISSING, update_threshold
from nearkin.search.tree import Tree

_KEPT_A_NEIGHBOR = 2  # rows within the threshold that the tree keeps before it refines


@kernel
def search_tree(
    reference: Reference,
    grid: Grid,
    tree: Tree,
    batch: Batch,
    queries: Ints,
    plans: Plans,
    workspace: Workspace,
    is_final: Bools,
) -> int:
    """Branch and bound: depth first, nearest box first. Returns the number of blocks visited."""
    geometry = reference.geometry
    state = workspace.states[0]
    k = batch.distances.shape[1]
    # The stack holds the nodes on the way from the root, and the bounds of their children.
    open_nodes = np.empty(tree.height, np.int64)
    open_bounds = np.empty((tree.height, LANES), np.uint16)
    n_visited = 0
    for i, q in enumerate(queries):
        make_plan(geometry, grid, batch, q, plans, 0)
        update_threshold(state, distance_to_beat(batch, q))
        block = len(tree.first) - 1  # It starts as the root, and is -1 once none is left.
        depth = -1
        n_waiting = 0
        while state.threshold >= 0:
            n_visited += 1
            if block >= len(tree.leaves):
                depth += 1
                open_nodes[depth] = block
                store(open_bounds, depth * LANES, node_bounds(geometry, grid, tree, block, plans))
            elif block >= 0:
                bounds = leaf_bounds(lane_numbers(), geometry, grid, tree, block, plans, 0)
                n_within = count_at_most(bounds, state.threshold)
                # Adding the boolean avoids a branch: a leaf that is not counted is overwritten.
                store(workspace.kept, state.n_kept * LANES, bounds)
                workspace.first_rows[0, natural(state.n_kept)] = tree.first[block]
                state.n_kept += n_within > 0
                n_waiting += n_within
            is_full = n_waiting >= _KEPT_A_NEIGHBOR * k or state.n_kept == workspace.kept.shape[1]
            if is_full or (block < 0 and n_waiting):
                refine(reference, batch, q, workspace, 0)
                n_waiting = 0
            if block < 0:
                break
            block, depth = _next_block(tree, open_nodes, open_bounds, depth, state.threshold)
        is_final[i] = finish_query(batch, q, state)
    return n_visited


@inline
def _next_block(
    tree: Tree, open_nodes: Ints, open_bounds: Array, depth: int, threshold: int
) -> tuple[int, int]:
    """Take the nearest child of the deepest node that has one within the threshold.

    Returns that child, or -1, and the depth of its node.
    """
    while depth >= 0:
        bounds = load(open_bounds, depth * LANES)
        least = smallest(bounds)
        if least <= threshold:
            at = lowest_bit(bits_at_most(bounds, least))
            store(open_bounds, depth * LANES, where_equal(lane_numbers(), at, MISSING, bounds))
            return tree.first[open_nodes[depth]] + at, depth
        depth -= 1
    return -1, depth


class OnGrid(NamedTuple):
    """What a scan needs in order to take its bounds from a grid."""

    grid: Grid
    tiles: Tree
    plans: Plans


class InBins(NamedTuple):
    """What a scan needs in order to take its bounds from bins."""

    bins: Bins
    tables: Array  # (n_queries, n_columns, TABLE_SIZE)


@inline
def _scan_group(
    reference: Reference,
    on_grid: OnGrid | None,
    in_bins: InBins | None,
    barriers: OnGrid | None,
    batch: Batch,
    queries: Ints,
    spans: Ints,
    workspace: Workspace,
) -> None:
    """One pass over the tiles, each of which stays in the first-level cache for all the queries."""
    geometry = reference.geometry
    low = spans[0, 0]
    high = 0
    for i in range(len(queries)):
        low = min(low, spans[i, 0])
        high = max(high, spans[i, 1])
        if on_grid is not None:
            make_plan(geometry, on_grid.grid, batch, queries[i], on_grid.plans, i)
        if barriers is not None:  # This comes first, since it writes to the same state.
            make_plan(geometry, barriers.grid, batch, queries[i], barriers.plans, i)
        if in_bins is not None:
            weigh_query(geometry, in_bins.bins, batch.points, queries[i], workspace.states[i])
        update_threshold(workspace.states[i], distance_to_beat(batch, queries[i]))

    # Tiles may be in spatial order, in which every one on the way towards a query would improve
    # its list. So the tiles that fill a query's room are taken from all over the table.
    room = workspace.kept.shape[1] - SPARE - 1
    width = TILE_LANES if in_bins is None else BYTE_LANES
    tiles_in_room = room * LANES // width
    n_left = high - low
    stride = (n_left + tiles_in_room - 1) // tiles_in_room
    for first in range(low, low + stride):
        for tile in range(first, high, stride):
            n_left -= 1
            for i in range(len(queries)):
                state = workspace.states[i]
                q = natural(queries[i])
                if state.threshold >= 0 and spans[i, 0] <= tile < spans[i, 1]:
                    kept = workspace.kept[i]
                    first_rows = workspace.first_rows[i]
                    if on_grid is not None:
                        grid, tiles, plans = on_grid
                        lanes = tile_lane_numbers()
                        bounds = leaf_bounds(lanes, geometry, grid, tiles, tile, plans, i)
                        keep_bounds(bounds, tile, state, kept, first_rows)
                    if in_bins is not None:
                        bins = in_bins.bins
                        tables = in_bins.tables[i]
                        if state.charged != state.tabled:
                            fill_tables(geometry, bins, batch.points, q, state.charged, tables)
                            state.tabled = state.charged
                        bounds = tile_bounds(bins, tile, tables)
                        if barriers is not None:
                            codes = barriers.tiles.leaves[tile]
                            bounds = within_barriers(bounds, codes, barriers.plans, i, BYTE_SHIFT)
                        keep_bounds(bounds, tile, state, kept, first_rows)
                if state.n_kept >= room or (state.n_kept and not n_left):
                    refine(reference, batch, q, workspace, i)


@kernel
def scan(
    reference: Reference,
    on_grid: OnGrid | None,
    in_bins: InBins | None,
    barriers: OnGrid | None,
    batch: Batch,
    queries: Ints,
    spans: Ints,
    workspace: Workspace,
    is_final: Bools,
) -> int:
    """Bound the tiles from `spans[i, 0]` up to `spans[i, 1]` for each query, several at a time.

    Bounds come from either a grid or bins; the way that is None is not compiled. Bins take the
    `barriers` of any restriction from a grid in bytes. Returns the number of exact distances.
    """
    size = len(workspace.kept)
    n_compared = 0
    for start in range(0, len(queries), size):
        group = queries[start : start + size]
        own_spans = spans[start : start + size]
        _scan_group(reference, on_grid, in_bins, barriers, batch, group, own_spans, workspace)
        for i in range(len(group)):
            is_final[start + i] = finish_query(batch, group[i], workspace.states[i])
            n_compared += workspace.states[i].n_compared
    return n_compared


@kernel
def find_leaves(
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
