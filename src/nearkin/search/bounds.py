"""Lower bounds, in quanta, from one query's plan to the 64 lanes of a block.

A query is turned into a plan: a list of terms, one or more for each column, and a limit for their
sum. Gower's denominator varies where columns are left out of a pair. With N the sum of differences,
W the weight of the query's columns and L the weight left out, N / (W - L) <= t exactly when
N + t L <= t W. So a column that is left out is charged t times its weight, t being the distance
to beat, and every lane is held to the same limit.
"""

from typing import NamedTuple

import numpy as np

from nearkin.metrics.geometry import COSINE, CYCLE, EXPECTED, FLAG, NUMBER, SET, Geometry, Points
from nearkin.runtime.arrays import Array
from nearkin.runtime.compiler import inline
from nearkin.runtime.vectors import (
    LANES,
    Vector,
    filled,
    gap,
    lane_numbers,
    load,
    minimum,
    multiply_add,
    smallest,
    square_root,
    store,
    to_float32,
    to_uint16,
    where_equal,
)
from nearkin.search.grid import FULL_SCALE, MISSING, Grid, number_code, signature_bit
from nearkin.search.tree import HIGH, LOW, NONE_MISSING, TILE, Tree

# The fields of a term. OFFSET is where its plane starts in a leaf, CAP is the most it can cost.
OPERATION, OFFSET, CODE, CAP, MISSING_COST = range(5)
N_FIELDS = 5
# A plan has three lists of terms. The first two need no check for caps or holes.
GAPS, MISMATCHES, OTHERS = range(3)
# The operations among OTHERS. A set is a MEMBER for each member, and then END_OF_SET.
CAPPED_GAP, MISMATCH, FALSE_FLAG, COST_OF_MISSING, MEMBER, END_OF_SET = range(6)
LEFT_OUT = -1  # as a MISSING_COST
MAX_MEMBERS = 32  # further members of a query's set are left to the exact distance


class Plan(NamedTuple):
    """Goes with an array of terms, of shape (3, room, N_FIELDS)."""

    n_gaps: int
    n_mismatches: int
    n_others: int
    mismatch_caps: int  # their sum
    weight: float  # W, in quanta
    optional_weight: float  # the most that L can be, in quanta
    slack: int  # the most that rounding adds to a bound


class Cutoff(NamedTuple):
    charged: float  # t
    limit: int  # the largest bound that may still be worth an exact distance


@inline
def _put(
    terms: Array, at: int, operation: int, plane: int, code: int, cap: int, missing_cost: int
) -> int:
    terms[at, OPERATION], terms[at, OFFSET], terms[at, CODE] = operation, plane * LANES, code
    terms[at, CAP], terms[at, MISSING_COST] = cap, missing_cost
    return at + 1


@inline
def make_plan(geometry: Geometry, grid: Grid, queries: Points, q: int, terms: Array) -> Plan:
    n_gaps = n_mismatches = n_others = mismatch_caps = 0
    weight = optional_weight = 0.0
    slack = 1
    gaps, mismatches, others = terms[GAPS], terms[MISMATCHES], terms[OTHERS]
    for j in geometry.active:
        x, plane, comparison = queries.coords[q, j], grid.planes[j], geometry.comparisons[j]
        quanta = geometry.weights[j] * grid.scale
        cap = int(quanta)
        if x != x:
            if geometry.form == EXPECTED:
                n_others = _put(others, n_others, COST_OF_MISSING, grid.cost_planes[j], 0, 0, 0)
                weight += quanta
            continue
        weight += quanta
        missing_cost = LEFT_OUT
        if geometry.form == EXPECTED:
            missing_cost = int(queries.missing_costs[q, j] * quanta) if grid.has_missing[j] else 0
        is_false = comparison == FLAG and x == 0
        if is_false or (missing_cost == LEFT_OUT and grid.has_missing[j] and comparison != SET):
            optional_weight += quanta
        if comparison == CYCLE:
            optional_weight += quanta
        elif comparison == NUMBER:
            code = number_code(geometry, grid, j, x)
            slack += 1
            reach = max(grid.highest[j] - x, x - grid.lowest[j])
            if geometry.form > EXPECTED or not (grid.has_missing[j] or reach > geometry.spans[j]):
                n_gaps = _put(gaps, n_gaps, CAPPED_GAP, plane, code, cap, 0)
            else:
                n_others = _put(others, n_others, CAPPED_GAP, plane, code, cap, missing_cost)
        elif comparison == SET:
            first = queries.set_starts[int(x)]
            size = queries.set_starts[int(x) + 1] - first
            for at in range(first, first + min(size, MAX_MEMBERS)):
                offset, bit = signature_bit(j, queries.set_members[at])
                n_others = _put(others, n_others, MEMBER, plane + offset, bit, 0, 0)
            # The Jaccard distance is at least the share of the query's members that are absent.
            each = cap // max(1, size if geometry.form <= EXPECTED else size * size)
            n_others = _put(others, n_others, END_OF_SET, plane, 0, each, 0)
        elif is_false or grid.has_missing[j]:
            operation = FALSE_FLAG if is_false else MISMATCH
            n_others = _put(others, n_others, operation, plane, int(x) % MISSING, cap, missing_cost)
        else:
            n_mismatches = _put(mismatches, n_mismatches, MISMATCH, plane, int(x) % MISSING, cap, 0)
            mismatch_caps += cap
    return Plan(n_gaps, n_mismatches, n_others, mismatch_caps, weight, optional_weight, slack)


@inline
def limit_for(geometry: Geometry, grid: Grid, plan: Plan, to_beat: float, charged: float) -> int:
    """The largest bound of a row within `to_beat`, if left-out columns were charged so."""
    if geometry.form > EXPECTED:
        quanta = to_beat * grid.distance_scale + 2
    else:
        overcharge = max(0.0, charged - to_beat) * plan.optional_weight
        quanta = min(to_beat, 1.0) * plan.weight + overcharge + plan.slack
    return int(min(quanta, MISSING - 1.0))


@inline
def _empty_lanes(size: int) -> Vector:
    """MISSING in the lanes from `size` on, which saturating sums never leave."""
    return where_equal(filled(np.uint16(size)) - lane_numbers(), 0, MISSING, 0)


@inline
def _root_of_sum(geometry: Geometry, grid: Grid, others: Vector, squares: Vector) -> Vector:
    """CosineJaccard's bound. float32 rounding is covered by the factor just below 1."""
    ratio = grid.distance_scale / grid.number_scale
    if geometry.form == COSINE:
        squares = squares * squares * (ratio / grid.number_scale / 2) ** 2
    else:
        squares = squares * ratio**2
    # The cap binds only where there are no other columns, and keeps their 0 from meeting inf.
    others_ratio = min(grid.distance_scale**2 / grid.scale, FULL_SCALE)
    total = multiply_add(to_float32(others), others_ratio, squares)
    bounds = to_uint16(minimum(square_root(total) * 0.999, MISSING - 1))
    return where_equal(others, MISSING, MISSING, bounds)


@inline
def _set_cost(geometry: Geometry, n_absent: Vector, each: int) -> Vector:
    return n_absent * each if geometry.form <= EXPECTED else n_absent * n_absent * each


@inline
def _other_costs(
    geometry: Geometry, grid: Grid, tree: Tree, leaf: int, plan: Plan, terms: Array, charged: float
) -> Vector:
    base = leaf * grid.n_planes * LANES
    total = _empty_lanes(tree.sizes[leaf])
    n_absent = filled(np.uint16(0))
    for t in range(plan.n_others):
        term = terms[OTHERS, t]
        operation, code, cap = term[OPERATION], term[CODE], term[CAP]
        codes = load(tree.leaves, base + term[OFFSET])
        if operation <= FALSE_FLAG:
            left_out = int(charged * cap)
            if operation == CAPPED_GAP:
                cost = minimum(gap(codes, code), cap)
            else:
                cost = where_equal(codes, code, left_out if operation == FALSE_FLAG else 0, cap)
            missing_cost = left_out if term[MISSING_COST] == LEFT_OUT else term[MISSING_COST]
            total += where_equal(codes, MISSING, missing_cost, cost)
        elif operation == COST_OF_MISSING:
            total += codes
        elif operation == MEMBER:
            n_absent += where_equal(codes & code, 0, 1, 0)
        else:
            total += _set_cost(geometry, n_absent, cap)
            n_absent = filled(np.uint16(0))
    return total


@inline
def leaf_bounds(
    geometry: Geometry, grid: Grid, tree: Tree, leaf: int, plan: Plan, terms: Array, charged: float
) -> Vector:
    base = leaf * grid.n_planes * LANES
    total = _other_costs(geometry, grid, tree, leaf, plan, terms, charged)
    for t in range(plan.n_mismatches):
        codes = load(tree.leaves, base + terms[MISMATCHES, t, OFFSET])
        total += where_equal(codes, terms[MISMATCHES, t, CODE], 0, terms[MISMATCHES, t, CAP])
    if geometry.form <= EXPECTED:
        for t in range(plan.n_gaps):
            total += gap(load(tree.leaves, base + terms[GAPS, t, OFFSET]), terms[GAPS, t, CODE])
        return total
    squares = filled(np.float32(0))
    for t in range(plan.n_gaps):
        codes = load(tree.leaves, base + terms[GAPS, t, OFFSET])
        apart = to_float32(gap(codes, terms[GAPS, t, CODE]) - 1)
        squares = multiply_add(apart, apart, squares)
    return _root_of_sum(geometry, grid, total, squares)


@inline
def _is_within(bounds: Array, limit: int) -> bool:
    lowest = load(bounds, 0)
    for i in range(1, TILE):
        lowest = minimum(lowest, load(bounds, i * LANES))
    return bool(smallest(lowest) <= limit)


@inline
def tile_bounds(
    geometry: Geometry,
    grid: Grid,
    tree: Tree,
    leaf: int,
    plan: Plan,
    terms: Array,
    cutoff: Cutoff,
    out: Array,
) -> bool:
    """Whether a tile of leaves has a bound within the limit. If so, `out` holds their bounds.

    The leaves' sums overlap in time, and share the reading of each term.
    """
    charged, limit = cutoff
    if geometry.form > EXPECTED:
        for i in range(TILE):
            store(out, i * LANES, leaf_bounds(geometry, grid, tree, leaf + i, plan, terms, charged))
        return _is_within(out, limit)
    # Taking back the matches needs one masked instruction, where adding mismatches needs two.
    a = b = c = d = filled(np.uint16(plan.mismatch_caps))
    leaves, step = tree.leaves, grid.n_planes * LANES
    for t in range(plan.n_mismatches):
        term = terms[MISMATCHES, t]
        at, code, cap = leaf * step + term[OFFSET], term[CODE], term[CAP]
        a = where_equal(load(leaves, at), code, a - cap, a)
        b = where_equal(load(leaves, at + step), code, b - cap, b)
        c = where_equal(load(leaves, at + 2 * step), code, c - cap, c)
        d = where_equal(load(leaves, at + 3 * step), code, d - cap, d)
    for t in range(plan.n_gaps):
        at, code = leaf * step + terms[GAPS, t, OFFSET], terms[GAPS, t, CODE]
        a += gap(load(leaves, at), code)
        b += gap(load(leaves, at + step), code)
        c += gap(load(leaves, at + 2 * step), code)
        d += gap(load(leaves, at + 3 * step), code)
    if smallest(minimum(minimum(a, b), minimum(c, d))) > limit:
        return False
    store(out, 0, a)
    store(out, LANES, b)
    store(out, 2 * LANES, c)
    store(out, 3 * LANES, d)
    if plan.n_others or tree.sizes[leaf + TILE - 1] < LANES:
        for i in range(TILE):
            costs = _other_costs(geometry, grid, tree, leaf + i, plan, terms, charged)
            store(out, i * LANES, load(out, i * LANES) + costs)
    return _is_within(out, limit)


@inline
def _outside(tree: Tree, base: int, term: Array) -> Vector:
    """How far the term's code lies outside each box."""
    box = base + 3 * term[OFFSET]
    below = load(tree.boxes, box + LOW * LANES) - term[CODE]
    return below | (filled(np.uint16(term[CODE])) - load(tree.boxes, box + HIGH * LANES))


@inline
def node_bounds(
    geometry: Geometry, grid: Grid, tree: Tree, node: int, plan: Plan, terms: Array
) -> Vector:
    """Left-out columns are charged nothing, so these stay valid as the limit falls."""
    base = (node - len(tree.leaves)) * grid.n_planes * 3 * LANES
    total = _empty_lanes(tree.sizes[node])
    for t in range(plan.n_mismatches):
        term = terms[MISMATCHES, t]
        total = where_equal(_outside(tree, base, term), 0, total, total + term[CAP])
    n_absent = filled(np.uint16(0))
    for t in range(plan.n_others):
        term = terms[OTHERS, t]
        operation, cap, box = term[OPERATION], term[CAP], base + 3 * term[OFFSET]
        if operation <= FALSE_FLAG:
            outside = _outside(tree, base, term)
            cost = (
                minimum(outside, cap)
                if operation == CAPPED_GAP
                else where_equal(outside, 0, 0, cap)
            )
            missing_cost = load(tree.boxes, box + NONE_MISSING * LANES) | max(0, term[MISSING_COST])
            total += minimum(cost, missing_cost)
        elif operation == COST_OF_MISSING:
            total += load(tree.boxes, box + LOW * LANES)
        elif operation == MEMBER:
            n_absent += where_equal(load(tree.boxes, box + HIGH * LANES) & term[CODE], 0, 1, 0)
        else:
            total += _set_cost(geometry, n_absent, cap)
            n_absent = filled(np.uint16(0))
    if geometry.form <= EXPECTED:
        for t in range(plan.n_gaps):
            total += _outside(tree, base, terms[GAPS, t])
        return total
    squares = filled(np.float32(0))
    for t in range(plan.n_gaps):
        apart = to_float32(_outside(tree, base, terms[GAPS, t]) - 1)
        squares = multiply_add(apart, apart, squares)
    return _root_of_sum(geometry, grid, total, squares)
