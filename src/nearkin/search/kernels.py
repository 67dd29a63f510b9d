"""The two ways to search: down the tree, and a scan of every leaf."""

from typing import NamedTuple

import numpy as np

from nearkin.metrics.geometry import Geometry, Points
from nearkin.metrics.kernels import distance
from nearkin.runtime.arrays import Array, Floats, Ints
from nearkin.runtime.compiler import inline, kernel
from nearkin.runtime.vectors import (
    LANES,
    Vector,
    filled,
    first_lane,
    lane_numbers,
    load,
    minimum,
    smallest,
    store,
    where_equal,
)
from nearkin.search.best import finish, insert, precedes, worst_slot
from nearkin.search.bounds import Plan, leaf_bounds, limit_for, make_plan, node_bounds, tile_bounds
from nearkin.search.grid import HOLE, Grid
from nearkin.search.tree import TILE, Tree

_ROUND = LANES // TILE  # tiles whose bounds the scan holds at once: a lane for each leaf


class Reference(NamedTuple):
    """The distinct rows, in leaf order. Row u stands for `positions[starts[u]:starts[u + 1]]`."""

    geometry: Geometry
    grid: Grid
    points: Points
    starts: Ints
    positions: Ints


class Batch(NamedTuple):
    """Queries, the position that each must pass over (or -1), and their results."""

    points: Points
    skipped: Ints
    distances: Floats
    positions: Ints


class _Work(NamedTuple):
    """The scan's state, by query. Plans are rows of numbers, as a list would count references."""

    plans: Floats
    bounds: Array
    n_inserted: Ints


@inline
def _take_lane(bounds: Vector, least: int) -> tuple[int, Vector]:
    lane = first_lane(bounds, least)
    return lane, where_equal(lane_numbers(), lane, HOLE, bounds)


@inline
def _charge(batch: Batch, q: int) -> float:
    """What a left-out column is charged, by weight: the distance to beat, once there is one."""
    to_beat: float = batch.distances[q, worst_slot(batch.distances.shape[1])]
    return to_beat if to_beat < 1 else 0.0


@inline
def _limit(reference: Reference, batch: Batch, q: int, plan: Plan, charged: float) -> int:
    to_beat = batch.distances[q, worst_slot(batch.distances.shape[1])]
    return limit_for(reference.geometry, reference.grid, plan, to_beat, charged)


@inline
def _offer(reference: Reference, row: int, batch: Batch, q: int, n_inserted: int) -> int:
    """Offer a row and its copies to query q. Returns the new `n_inserted`."""
    distances, positions = batch.distances[q], batch.positions[q]
    worst = worst_slot(len(distances))
    exact = distance(reference.geometry, batch.points, q, reference.points, row)
    for at in range(reference.starts[row], reference.starts[row + 1]):
        position = reference.positions[at]
        if not precedes(exact, position, distances[worst], positions[worst]):
            break
        if position != batch.skipped[q]:
            insert(distances, positions, n_inserted, exact, position)
            n_inserted += 1
    return n_inserted


@inline
def _search_leaf(
    reference: Reference,
    tree: Tree,
    leaf: int,
    batch: Batch,
    q: int,
    plan: Plan,
    terms: Array,
    n_inserted: int,
) -> int:
    """Offer the leaf's rows to query q, lowest bound first. Returns the new `n_inserted`."""
    charged = _charge(batch, q)
    bounds = leaf_bounds(reference.geometry, reference.grid, tree, leaf, plan, terms, charged)
    while True:
        least = smallest(bounds)
        if least > _limit(reference, batch, q, plan, charged):
            return n_inserted
        lane, bounds = _take_lane(bounds, least)
        n_inserted = _offer(reference, tree.first[leaf] + lane, batch, q, n_inserted)


@kernel
def search_tree(reference: Reference, tree: Tree, batch: Batch, queries: Ints, terms: Array) -> int:
    """Depth first, nearest box first. Returns the number of blocks visited."""
    geometry, grid = reference.geometry, reference.grid
    open_bounds, open_nodes = (
        np.empty(tree.height * LANES, np.uint16),
        np.empty(tree.height, np.int64),
    )
    n_visited = 0
    for q in queries:
        plan = make_plan(geometry, grid, batch.points, q, terms)
        block, depth, n_inserted = len(tree.first) - 1, -1, 0
        while plan.weight > 0:
            n_visited += 1
            if block < len(tree.leaves):
                n_inserted = _search_leaf(reference, tree, block, batch, q, plan, terms, n_inserted)
            else:
                depth += 1
                open_nodes[depth] = block
                store(
                    open_bounds,
                    depth * LANES,
                    node_bounds(geometry, grid, tree, block, plan, terms),
                )
            limit = _limit(reference, batch, q, plan, 0.0)
            while depth >= 0:
                bounds = load(open_bounds, depth * LANES)
                least = smallest(bounds)
                if least <= limit:
                    lane, bounds = _take_lane(bounds, least)
                    store(open_bounds, depth * LANES, bounds)
                    block = tree.first[open_nodes[depth]] + lane
                    break
                depth -= 1
            if depth < 0:
                break
        finish(batch.distances[q], batch.positions[q])
    return n_visited


@inline
def _leaf_minima(bounds: Array, n_leaves: int, limit: int) -> Vector:
    """Each leaf's least bound, in a lane of its own, unless its whole tile is beyond the limit."""
    minima = filled(np.uint16(HOLE))
    for first in range(0, n_leaves, TILE):
        lowest = filled(np.uint16(HOLE))
        for i in range(TILE):
            lowest = minimum(lowest, load(bounds, (first + i) * LANES))
        if smallest(lowest) <= limit:
            for leaf in range(first, first + TILE):
                least = smallest(load(bounds, leaf * LANES))
                minima = where_equal(lane_numbers(), leaf, least, minima)
    return minima


@inline
def _stored_plan(plans: Floats, i: int) -> Plan:
    own = plans[i]
    return Plan(int(own[0]), int(own[1]), int(own[2]), int(own[3]), own[4], own[5], int(own[6]))


@inline
def _scan_rounds(
    reference: Reference, tree: Tree, batch: Batch, queries: Ints, terms: Array, work: _Work
) -> None:
    geometry, grid = reference.geometry, reference.grid
    plans, bounds, n_inserted = work
    n_rounds = -(-len(tree.leaves) // (TILE * _ROUND))
    for round_ in range(n_rounds):
        n_tiles = 0
        for leaf in range(round_ * TILE, len(tree.leaves), n_rounds * TILE):
            for i in range(len(queries)):  # the tile stays in the first-level cache
                plan, charged = _stored_plan(plans, i), _charge(batch, queries[i])
                tile_bounds(geometry, grid, tree, leaf, plan, terms[i], charged, bounds[i, n_tiles])
            n_tiles += 1
        for i in range(len(queries)):
            q, plan = queries[i], _stored_plan(plans, i)
            charged = _charge(batch, q)
            limit = _limit(reference, batch, q, plan, charged) if plan.weight > 0 else -1
            minima = _leaf_minima(bounds[i], n_tiles * TILE, limit)
            while smallest(minima) <= limit:
                least = smallest(minima)
                slot = first_lane(minima, least)
                lane, rest = _take_lane(load(bounds[i], slot * LANES), least)
                store(bounds[i], slot * LANES, rest)
                minima = where_equal(lane_numbers(), slot, smallest(rest), minima)
                leaf = (round_ + slot // TILE * n_rounds) * TILE + slot % TILE
                n_inserted[i] = _offer(reference, tree.first[leaf] + lane, batch, q, n_inserted[i])
                limit = _limit(reference, batch, q, plan, charged)


@kernel
def scan(reference: Reference, tree: Tree, batch: Batch, queries: Ints, terms: Array) -> None:
    """In rounds: bound some tiles for every query, then offer their rows, lowest bound first.

    Leaves are in spatial order, in which every leaf on the way towards a query would improve its
    list. So a round takes its tiles from all over the table.
    """
    size = len(queries)
    # A spare tile keeps the queries' bounds from all falling into the same cache sets.
    bounds = np.empty((size, _ROUND + 1, TILE, LANES), np.uint16)
    work = _Work(np.empty((size, 7)), bounds, np.zeros(size, np.int64))
    for i, q in enumerate(queries):
        plan = make_plan(reference.geometry, reference.grid, batch.points, q, terms[i])
        own = work.plans[i]
        own[0], own[1], own[2], own[3], own[4], own[5], own[6] = plan
    _scan_rounds(reference, tree, batch, queries, terms, work)
    for q in queries:
        finish(batch.distances[q], batch.positions[q])


@kernel
def fill_homes(reference: Reference, tree: Tree, queries: Points, terms: Array, out: Ints) -> None:
    """The leaf that the search of each query visits first."""
    for q in range(len(out)):
        plan = make_plan(reference.geometry, reference.grid, queries, q, terms)
        block = len(tree.first) - 1
        while block >= len(tree.leaves):
            bounds = node_bounds(reference.geometry, reference.grid, tree, block, plan, terms)
            block = tree.first[block] + first_lane(bounds, smallest(bounds))
        out[q] = block
