"""The two ways to search: down the tree, and a scan of every leaf."""

from typing import NamedTuple

import numpy as np

from nearkin.metrics.distances import distance
from nearkin.metrics.geometry import Geometry, Points
from nearkin.runtime.arrays import Array, Floats, Ints
from nearkin.runtime.compiler import inline, kernel
from nearkin.runtime.vectors import (
    LANES,
    Vector,
    filled,
    first_lane,
    lane_numbers,
    load,
    smallest,
    store,
    where_equal,
)
from nearkin.search.bounds import (
    Cutoff,
    Plan,
    leaf_bounds,
    limit_for,
    make_plan,
    node_bounds,
    tile_bounds,
)
from nearkin.search.grid import MISSING, Grid
from nearkin.search.tree import TILE, Tree

# The k best (distance, position) pairs so far are kept in the rows of the result, which start as
# (radius, a position beyond every row). A longer list than this is a heap, with the worst on top.
_LONGEST_SORTED = 128


@inline
def worst_slot(k: int) -> int:
    return k - 1 if k <= _LONGEST_SORTED else 0


@inline
def precedes(distance: float, position: int, other_distance: float, other_position: int) -> bool:
    """False for a distance of NaN."""
    return (distance < other_distance) | (
        (distance == other_distance) & (position < other_position)
    )


@inline
def _sift_down(
    distances: Floats, positions: Ints, size: int, distance: float, position: int
) -> None:
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        right = min(child + 1, size - 1)
        child += precedes(distances[child], positions[child], distances[right], positions[right])
        if not precedes(distance, position, distances[child], positions[child]):
            break
        distances[at], positions[at] = distances[child], positions[child]
        at = child
    distances[at], positions[at] = distance, position


@inline
def insert(
    distances: Floats, positions: Ints, n_inserted: int, distance: float, position: int
) -> None:
    """Replace the worst pair by a better one."""
    k = len(distances)
    if k > _LONGEST_SORTED:
        _sift_down(distances, positions, k, distance, position)
        return
    at = min(n_inserted, k - 1)
    while at > 0 and precedes(distance, position, distances[at - 1], positions[at - 1]):
        distances[at], positions[at] = distances[at - 1], positions[at - 1]
        at -= 1
    distances[at], positions[at] = distance, position


@inline
def finish(distances: Floats, positions: Ints) -> None:
    """Leave the pairs sorted."""
    if len(distances) > _LONGEST_SORTED:
        for last in range(len(distances) - 1, 0, -1):
            distance, position = distances[last], positions[last]
            distances[last], positions[last] = distances[0], positions[0]
            _sift_down(distances, positions, last, distance, position)


_MOST_KEPT = LANES // TILE  # tiles that the scan holds for a query: a lane for each leaf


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
    limits: Ints
    n_inserted: Ints
    n_kept: Ints
    kept: Ints  # each kept tile's first leaf
    bounds: Array  # of the kept tiles


@inline
def _take_lane(bounds: Vector, least: int) -> tuple[int, Vector]:
    lane = first_lane(bounds, least)
    return lane, where_equal(lane_numbers(), lane, MISSING, bounds)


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
def _leaf_minima(bounds: Array, n_tiles: int) -> Vector:
    """Each leaf's least bound, in a lane of its own."""
    minima = filled(np.uint16(MISSING))
    for leaf in range(n_tiles * TILE):
        least = smallest(load(bounds, leaf * LANES))
        minima = where_equal(lane_numbers(), leaf, least, minima)
    return minima


@inline
def _stored_plan(plans: Floats, i: int) -> Plan:
    own = plans[i]
    return Plan(int(own[0]), int(own[1]), int(own[2]), int(own[3]), own[4], own[5], int(own[6]))


@inline
def _offer_tiles(
    reference: Reference, tree: Tree, batch: Batch, q: int, work: _Work, i: int
) -> None:
    """Offer the rows of the tiles that query q has kept, lowest bound first."""
    plan, charged, bounds = _stored_plan(work.plans, i), _charge(batch, q), work.bounds[i]
    minima = _leaf_minima(bounds, work.n_kept[i])
    work.n_kept[i] = 0
    while True:
        least = smallest(minima)
        if least > _limit(reference, batch, q, plan, charged):
            break
        slot = first_lane(minima, least)
        lane, rest = _take_lane(load(bounds, slot * LANES), least)
        store(bounds, slot * LANES, rest)
        minima = where_equal(lane_numbers(), slot, smallest(rest), minima)
        row = tree.first[work.kept[i, slot // TILE] + slot % TILE] + lane
        work.n_inserted[i] = _offer(reference, row, batch, q, work.n_inserted[i])
    work.limits[i] = _limit(reference, batch, q, plan, _charge(batch, q))


@inline
def _scan_tiles(
    reference: Reference, tree: Tree, batch: Batch, queries: Ints, terms: Array, work: _Work
) -> None:
    geometry, grid = reference.geometry, reference.grid
    stride = TILE * -(-len(tree.leaves) // (TILE * _MOST_KEPT))
    for first in range(0, stride, TILE):
        for leaf in range(first, len(tree.leaves), stride):
            for i in range(len(queries)):  # the tile stays in the first-level cache
                plan, slot = _stored_plan(work.plans, i), work.n_kept[i]
                cutoff, out = (
                    Cutoff(_charge(batch, queries[i]), work.limits[i]),
                    work.bounds[i, slot],
                )
                if tile_bounds(geometry, grid, tree, leaf, plan, terms[i], cutoff, out):
                    work.kept[i, slot] = leaf
                    work.n_kept[i] += 1
                    if work.n_kept[i] == _MOST_KEPT:
                        _offer_tiles(reference, tree, batch, queries[i], work, i)
    for i in range(len(queries)):
        _offer_tiles(reference, tree, batch, queries[i], work, i)


@kernel
def scan(reference: Reference, tree: Tree, batch: Batch, queries: Ints, terms: Array) -> None:
    """Bound every tile for every query. A query keeps the near tiles, and searches several at once.

    Leaves are in spatial order, in which every leaf on the way towards a query would improve its
    list. So consecutive tiles are taken from all over the table.
    """
    size = len(queries)
    # A spare tile keeps the queries' bounds from all falling into the same cache sets.
    bounds = np.empty((size, _MOST_KEPT + 1, TILE, LANES), np.uint16)
    counts, kept = np.zeros((3, size), np.int64), np.empty((size, _MOST_KEPT), np.int64)
    work = _Work(np.empty((size, 7)), counts[0], counts[1], counts[2], kept, bounds)
    for i, q in enumerate(queries):
        plan = make_plan(reference.geometry, reference.grid, batch.points, q, terms[i])
        own = work.plans[i]
        own[0], own[1], own[2], own[3], own[4], own[5], own[6] = plan
        limit = _limit(reference, batch, q, plan, _charge(batch, q))
        work.limits[i] = limit if plan.weight > 0 else -1
    _scan_tiles(reference, tree, batch, queries, terms, work)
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
