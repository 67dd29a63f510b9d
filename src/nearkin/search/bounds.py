"""Lower bounds, in quanta, from one query's plan to every lane of a block."""

from nearkin.metrics.geometry import COSINE, EXPECTED, Geometry
from nearkin.runtime.arrays import Array, Ints
from nearkin.runtime.compiler import inline, natural
from nearkin.runtime.vectors import (
    Vector,
    broadcast_like,
    gap,
    lane_numbers,
    load_like,
    minimum,
    multiply_add,
    square_root,
    store,
    to_float32,
    to_uint16,
    where_equal,
)
from nearkin.search.grid import FULL_SCALE, Grid, as_code
from nearkin.search.plans import (
    BARRIERS,
    CAP,
    CAPPED_GAP,
    CODE,
    COLUMN,
    COST_OF_MISSING,
    CYCLIC_GAP,
    FALSE_FLAG,
    GAPS,
    LEFT_OUT,
    MEMBER,
    MISMATCHES,
    MISSING_COST,
    OPERATION,
    OTHERS,
    PLACES,
    PLANE,
    Plans,
)
from nearkin.search.thresholds import MISSING, State
from nearkin.search.tree import HIGH, LOW, NONE_MISSING, Tree


@inline
def _root_of_sum(geometry: Geometry, grid: Grid, others: Vector, squares: Vector) -> Vector:
    """CosineJaccard's bound. float32 rounding is covered by the factor just below 1."""
    ratio = grid.distance_scale / grid.number_scale
    if geometry.form == COSINE:
        squares = squares * squares * (ratio / grid.number_scale / 2) ** 2
    else:
        squares = squares * ratio**2
    # The cap only lowers the bound, and keeps a sum of 0 from meeting inf.
    others_ratio = min(grid.distance_scale**2 / grid.scale, float(FULL_SCALE) ** 2)
    total = multiply_add(to_float32(others), others_ratio, squares)
    return to_uint16(minimum(square_root(total) * 0.999, MISSING - 1))


@inline
def _set_cost(geometry: Geometry, n_absent: Vector, sizes: Vector, size: int, cap: int) -> Vector:
    """The Jaccard distance if sets of these sizes had every member that is not surely absent."""
    shared = minimum(broadcast_like(sizes, size) - n_absent, sizes)
    either = sizes - shared + size
    part = to_float32(either - shared) / (to_float32(either) + 0.001)  # Two empty sets give 0.
    if geometry.form > EXPECTED:
        part = part * part
    return to_uint16(part * (0.999 * cap))


@inline
def _place_cost(geometry: Geometry, grid: Grid, term: Array, squares: Vector) -> Vector:
    """From the squared gaps on a place's axes. float32 rounding is covered by the factor."""
    j = term[COLUMN]
    codes_in_span = grid.axes.resolutions[j] * geometry.spans[j]
    rate = 0.999 * geometry.weights[j] * grid.scale / codes_in_span
    if geometry.form > EXPECTED:
        rate /= codes_in_span
    else:
        squares = square_root(squares)
    return to_uint16(minimum(squares * min(rate, float(MISSING)), term[CAP]))


@inline
def _left_out_cost(geometry: Geometry, grid: Grid, term: Array, state: State) -> int:
    return as_code(state.charged * geometry.weights[term[COLUMN]] * grid.scale)


@inline
def _outside(low: Vector, high: Vector, first: int, last: int) -> Vector:
    """How far the codes from `first` to `last` lie from those between `low` and `high`."""
    return (low - last) | (broadcast_like(high, first) - high)


@inline
def barred(bounds: Vector, barriers: Vector) -> Vector:
    """MISSING, which no threshold admits, wherever there is a barrier."""
    return where_equal(barriers, 0, bounds, MISSING)


@inline
def _in_chunk(ends: Ints, chunk: int, which: int) -> range:
    """The places of a chunk's terms in one list. A slice would take as long as a few terms."""
    return range(natural(ends[chunk, which]), ends[chunk + 1, which])


@inline
def _other_costs(
    zeros: Vector,
    geometry: Geometry,
    grid: Grid,
    leaf: Array,
    terms: Array,
    own: range,
    state: State,
) -> Vector:
    """What the terms among OTHERS add, for the rows of a leaf."""
    total = n_absent = zeros
    for t in own:
        operation = terms[t, OPERATION]
        code = terms[t, CODE]
        cap = terms[t, CAP]
        codes = load_like(zeros, leaf, terms[t, PLANE])
        if operation <= FALSE_FLAG:
            left_out = _left_out_cost(geometry, grid, terms[t], state)
            missing_cost = terms[t, MISSING_COST]
            if missing_cost == LEFT_OUT:
                missing_cost = left_out
            if operation == CAPPED_GAP:
                cost = minimum(gap(codes, code), cap)
            elif operation == CYCLIC_GAP:
                cost = minimum(gap(codes, code), broadcast_like(zeros, cap) - gap(codes, code))
            else:
                match_cost = left_out if operation == FALSE_FLAG else 0
                cost = where_equal(codes, code, match_cost, cap)
            total += where_equal(codes, MISSING, missing_cost, cost)
        elif operation == COST_OF_MISSING:
            total += codes
        elif operation == MEMBER:
            n_absent += where_equal(codes & code, 0, 1, 0)
        else:
            cost = _set_cost(geometry, n_absent, codes, code, cap)
            total += where_equal(codes, MISSING, terms[t, MISSING_COST], cost)
            n_absent = zeros
    return total


@inline
def _place_costs(
    zeros: Vector,
    geometry: Geometry,
    grid: Grid,
    leaf: Array,
    terms: Array,
    own: range,
    state: State,
) -> Vector:
    """What the terms among PLACES add, for the rows of a leaf."""
    total = zeros
    for first in range(own.start, own.stop, 3):
        squares = to_float32(zeros)
        for t in range(first, first + 3):
            apart = to_float32(gap(load_like(zeros, leaf, terms[t, PLANE]), terms[t, CODE]) - 1)
            squares = multiply_add(apart, apart, squares)
        term = terms[first]
        missing_cost = term[MISSING_COST]
        if missing_cost == LEFT_OUT:
            missing_cost = _left_out_cost(geometry, grid, term, state)
        cost = _place_cost(geometry, grid, term, squares)
        total += where_equal(load_like(zeros, leaf, term[PLANE]), MISSING, missing_cost, cost)
    return total


@inline
def within_barriers(bounds: Vector, leaf: Array, plans: Plans, i: int, shift: int) -> Vector:
    """A leaf's bounds, barred by the BARRIERS of plan i. Its codes lack their `shift` last bits."""
    terms = plans.terms[i, BARRIERS]
    for t in range(plans.ends[i, -1, BARRIERS]):
        codes = load_like(bounds, leaf, terms[t, PLANE])
        first = terms[t, CODE] >> shift
        last = terms[t, CAP] >> shift
        bounds = barred(bounds, _outside(codes, codes, first, last))
    return bounds


@inline
def _mismatch_costs(zeros: Vector, grid: Grid, leaf: Array, terms: Array, own: range) -> Vector:
    """What the terms among MISMATCHES add, for the rows of a leaf."""
    total = zeros
    if grid.is_zoomed:
        for t in own:
            codes = load_like(zeros, leaf, terms[t, PLANE])
            total += where_equal(codes, terms[t, CODE], 0, terms[t, CAP])
        return total
    # Summing the matches takes one masked instruction less, but loses all where the caps saturate.
    caps = 0
    for t in own:
        codes = load_like(zeros, leaf, terms[t, PLANE])
        total = where_equal(codes, terms[t, CODE], total + terms[t, CAP], total)
        caps += terms[t, CAP]
    return broadcast_like(zeros, min(caps, MISSING)) - total


@inline
def leaf_bounds(
    lanes: Vector, geometry: Geometry, grid: Grid, tree: Tree, at: int, plans: Plans, i: int
) -> Vector:
    """To the rows of a leaf, whose width is that of `lanes`, the lanes' numbers."""
    state = plans.states[i]
    ends = plans.ends[i]
    terms = plans.terms[i]
    at = natural(at)
    leaf = tree.leaves[at]
    gaps = terms[GAPS]
    total = zeros = broadcast_like(lanes, 0)
    for chunk in range(len(ends) - 1):
        own = _in_chunk(ends, chunk, OTHERS)
        part = _other_costs(zeros, geometry, grid, leaf, terms[OTHERS], own, state)
        own = _in_chunk(ends, chunk, PLACES)
        if own.start < own.stop:
            part += _place_costs(zeros, geometry, grid, leaf, terms[PLACES], own, state)
        own = _in_chunk(ends, chunk, MISMATCHES)
        if own.start < own.stop:
            part += _mismatch_costs(zeros, grid, leaf, terms[MISMATCHES], own)
        if geometry.form <= EXPECTED:
            for t in _in_chunk(ends, chunk, GAPS):
                part += gap(load_like(lanes, leaf, gaps[t, PLANE]), gaps[t, CODE])
        else:
            squares = to_float32(zeros)
            for t in _in_chunk(ends, chunk, GAPS):
                apart = to_float32(gap(load_like(lanes, leaf, gaps[t, PLANE]), gaps[t, CODE]) - 1)
                squares = multiply_add(apart, apart, squares)
            part = _root_of_sum(geometry, grid, part, squares)
        total = part
        if grid.shift:
            earlier = load_like(lanes, plans.sums, 0) if chunk else zeros
            total = (part >> grid.shift) + earlier
            store(plans.sums, 0, total)
    total = within_barriers(total, leaf, plans, i, 0)
    if tree.sizes[at] < leaf.shape[1]:
        total = barred(total, lanes - (tree.sizes[at] - 1))
    return total


@inline
def _side(boxes: Array, plane: int, side: int) -> Vector:
    return load_like(lane_numbers(), boxes, 3 * plane + side)


@inline
def _outside_boxes(boxes: Array, plane: int, first: int, last: int) -> Vector:
    return _outside(_side(boxes, plane, LOW), _side(boxes, plane, HIGH), first, last)


@inline
def _outside_term(boxes: Array, term: Array) -> Vector:
    return _outside_boxes(boxes, term[PLANE], term[CODE], term[CODE])


@inline
def _other_box_costs(geometry: Geometry, boxes: Array, terms: Array, own: range) -> Vector:
    """What the terms among OTHERS add at least, for any row in each of a node's boxes."""
    total = n_absent = zeros = broadcast_like(lane_numbers(), 0)
    for t in own:
        operation = terms[t, OPERATION]
        plane = terms[t, PLANE]
        code = terms[t, CODE]
        cap = terms[t, CAP]
        if operation <= FALSE_FLAG:
            cost = _outside_boxes(boxes, plane, code, code)
            if operation == CAPPED_GAP:
                cost = minimum(cost, cap)
            elif operation == CYCLIC_GAP:
                up = _side(boxes, plane, HIGH) - code
                down = broadcast_like(zeros, code) - _side(boxes, plane, LOW)
                period = broadcast_like(zeros, cap)
                cost = minimum(cost, minimum(period - up, period - down))
            else:
                cost = where_equal(cost, 0, 0, cap)
            missing_cost = _side(boxes, plane, NONE_MISSING) | max(0, terms[t, MISSING_COST])
            total += minimum(cost, missing_cost)
        elif operation == COST_OF_MISSING:
            total += _side(boxes, plane, LOW)
        elif operation == MEMBER:
            n_absent += where_equal(_side(boxes, plane, HIGH) & code, 0, 1, 0)
        else:
            # Of the sizes in a box, that nearest to the members left gives the least distance.
            n_left = broadcast_like(zeros, code) - n_absent
            low = _side(boxes, plane, LOW)
            high = _side(boxes, plane, HIGH)
            sizes = low + (minimum(n_left, high) - low)
            cost = _set_cost(geometry, n_absent, sizes, code, cap)
            total += minimum(cost, _side(boxes, plane, NONE_MISSING) | terms[t, MISSING_COST])
            n_absent = zeros
    return total


@inline
def _place_box_costs(
    geometry: Geometry, grid: Grid, boxes: Array, terms: Array, own: range
) -> Vector:
    """What the terms among PLACES add at least, for any row in each of a node's boxes."""
    total = zeros = broadcast_like(lane_numbers(), 0)
    for first in range(own.start, own.stop, 3):
        squares = to_float32(zeros)
        for t in range(first, first + 3):
            apart = _outside_term(boxes, terms[t])
            away = to_float32(apart - 1)
            squares = multiply_add(away, away, squares)
        term = terms[first]
        missing_cost = _side(boxes, term[PLANE], NONE_MISSING) | max(0, term[MISSING_COST])
        total += minimum(_place_cost(geometry, grid, term, squares), missing_cost)
    return total


@inline
def node_bounds(geometry: Geometry, grid: Grid, tree: Tree, node: int, plans: Plans) -> Vector:
    """To the boxes of a node, by the first plan.

    Left-out columns are charged nothing, so these bounds outlast any change of the threshold.
    """
    ends = plans.ends[0]
    terms = plans.terms[0]
    boxes = tree.boxes[node - len(tree.leaves)]
    lanes = lane_numbers()
    total = zeros = broadcast_like(lanes, 0)
    for chunk in range(len(ends) - 1):
        part = _other_box_costs(geometry, boxes, terms[OTHERS], _in_chunk(ends, chunk, OTHERS))
        own = _in_chunk(ends, chunk, PLACES)
        part += _place_box_costs(geometry, grid, boxes, terms[PLACES], own)
        for t in _in_chunk(ends, chunk, MISMATCHES):
            apart = _outside_term(boxes, terms[MISMATCHES, t])
            part = where_equal(apart, 0, part, part + terms[MISMATCHES, t, CAP])
        if geometry.form <= EXPECTED:
            for t in _in_chunk(ends, chunk, GAPS):
                part += _outside_term(boxes, terms[GAPS, t])
        else:
            squares = to_float32(zeros)
            for t in _in_chunk(ends, chunk, GAPS):
                apart = _outside_term(boxes, terms[GAPS, t])
                away = to_float32(apart - 1)
                squares = multiply_add(away, away, squares)
            part = _root_of_sum(geometry, grid, part, squares)
        total += part >> grid.shift
    for t in range(ends[-1, BARRIERS]):
        term = terms[BARRIERS, t]
        total = barred(total, _outside_boxes(boxes, term[PLANE], term[CODE], term[CAP]))
    return barred(total, lanes - (tree.sizes[node] - 1))
