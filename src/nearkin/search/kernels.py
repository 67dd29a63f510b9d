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
    first_lane,
    lane_numbers,
    load,
    smallest,
    store,
    where_equal,
)
from nearkin.search.best import finish, insert, precedes, worst_slot
from nearkin.search.bounds import Plan, leaf_bounds, limit_for, make_plan, node_bounds
from nearkin.search.grid import HOLE, Grid
from nearkin.search.tree import Tree

_SCAN_RUN_CODES = 2**14  # a run of leaves that stays in the first-level cache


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


@inline
def _take_lane(bounds: Vector, least: int) -> tuple[int, Vector]:
    lane = first_lane(bounds, least)
    return lane, where_equal(lane_numbers(), lane, HOLE, bounds)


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
    geometry, grid = reference.geometry, reference.grid
    distances, positions = batch.distances[q], batch.positions[q]
    worst = worst_slot(len(distances))
    charged = distances[worst] if distances[worst] < 1 else 0.0
    bounds = leaf_bounds(geometry, grid, tree, leaf, plan, terms, charged)
    while True:
        least = smallest(bounds)
        if least > limit_for(geometry, grid, plan, distances[worst], charged):
            return n_inserted
        lane, bounds = _take_lane(bounds, least)
        row = tree.first[leaf] + lane
        exact = distance(geometry, batch.points, q, reference.points, row)
        for at in range(reference.starts[row], reference.starts[row + 1]):
            position = reference.positions[at]
            if not precedes(exact, position, distances[worst], positions[worst]):
                break
            if position != batch.skipped[q]:
                insert(distances, positions, n_inserted, exact, position)
                n_inserted += 1


@kernel
def search_tree(reference: Reference, tree: Tree, batch: Batch, queries: Ints, terms: Array) -> int:
    """Depth first, nearest box first. Returns the number of blocks visited."""
    geometry, grid = reference.geometry, reference.grid
    open_bounds, open_nodes = (
        np.empty(tree.height * LANES, np.uint16),
        np.empty(tree.height, np.int64),
    )
    worst, n_visited = worst_slot(batch.distances.shape[1]), 0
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
            limit = limit_for(geometry, grid, plan, batch.distances[q, worst], 0.0)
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


@kernel
def scan(reference: Reference, tree: Tree, batch: Batch, queries: Ints, terms: Array) -> None:
    """Every query against one cached run of leaves, and then the next run."""
    geometry, grid = reference.geometry, reference.grid
    plans = [make_plan(geometry, grid, batch.points, q, terms[i]) for i, q in enumerate(queries)]
    n_inserted = np.zeros(len(queries), np.int64)
    n_leaves = len(tree.leaves)
    run = max(1, _SCAN_RUN_CODES // (len(geometry.active) * LANES))
    # Leaves are in spatial order, in which every leaf on the way towards a query would improve
    # its list. An odd stride modulo a power of two visits each once, far from the last.
    period = 1
    while period < n_leaves:
        period *= 2
    stride = int(period * 0.618) | 1
    for step in range(0, period, run):
        for i, q in enumerate(queries):
            plan, own_terms, inserted = plans[i], terms[i], n_inserted[i]
            for visit in range(step, min(step + run, period) if plan.weight > 0 else step):
                leaf = visit * stride & (period - 1)
                if leaf < n_leaves:
                    inserted = _search_leaf(
                        reference, tree, leaf, batch, q, plan, own_terms, inserted
                    )
            n_inserted[i] = inserted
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
