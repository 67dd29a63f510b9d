"""A query as a plan: terms whose sum over a grid's codes bounds its distance to any row."""

from typing import NamedTuple, TypeAlias

import numpy as np

from nearkin.metrics.geometry import CYCLE, EXPECTED, FLAG, NUMBER, PLACE, SET, Geometry, Points
from nearkin.runtime.arrays import Array, Ints
from nearkin.runtime.compiler import inline, natural
from nearkin.runtime.vectors import TILE_LANES
from nearkin.search.axes import n_axes, on_axis
from nearkin.search.grid import (
    LAST_NUMBER,
    SIGNATURE_PLANES,
    Grid,
    as_code,
    axis_code,
    number_code,
    number_scale,
    rank_code,
    signature_bit,
)
from nearkin.search.results import Batch
from nearkin.search.thresholds import MISSING, State, reset_state

# The fields of a term. CAP is the most that it can cost.
OPERATION, COLUMN, PLANE, CODE, CAP, MISSING_COST = range(6)
# A plan has five lists of terms. The first two need no check for caps or missing values. A place is
# a term for each of its three axes. A term among BARRIERS bars the codes outside CODE to CAP.
GAPS, MISMATCHES, OTHERS, PLACES, BARRIERS = range(5)
_N_LISTS = 5
# The operations among OTHERS. A set is a MEMBER for each member, and then END_OF_SET,
# whose CODE is its size.
CAPPED_GAP, CYCLIC_GAP, MISMATCH, FALSE_FLAG, COST_OF_MISSING, MEMBER, END_OF_SET = range(7)
LEFT_OUT = -1  # as a MISSING_COST
_MAX_MEMBERS = 64  # further members of a query's set are left to the exact distance

Term: TypeAlias = tuple[int, int, int, int, int, int]  # with the fields above, in their order


class Plans(NamedTuple):
    """Room for the plans of several queries. `ends[i, c + 1]` ends chunk c in each list."""

    terms: Array
    ends: Ints
    states: Array
    sums: Array  # of the chunks so far, which would otherwise crowd the registers


def empty_plans(geometry: Geometry, grid: Grid, states: Array) -> Plans:
    size = len(states)
    room = len(grid.coded) + np.count_nonzero(geometry.comparisons == SET) * _MAX_MEMBERS
    room += np.count_nonzero(geometry.comparisons == PLACE)  # Its two columns make three terms.
    room += 1  # for a restriction
    terms = np.empty((size, _N_LISTS, room, MISSING_COST + 1), np.int32)
    ends = np.zeros((size, len(grid.chunk_ends) + 1, _N_LISTS), np.int64)
    return Plans(terms, ends, states, np.empty(TILE_LANES, np.uint16))


@inline
def _append_term(terms: Array, sizes: Ints, into: int, term: Term) -> None:
    own = terms[into, natural(sizes[into])]
    own[OPERATION], own[COLUMN], own[PLANE], own[CODE], own[CAP], own[MISSING_COST] = term
    sizes[into] += 1


@inline
def _plan_number(
    geometry: Geometry, grid: Grid, j: int, x: float, missing_cost: int, state: State
) -> tuple[int, Term]:
    """The list for a number's term, and the term."""
    weight = geometry.weights[j]
    slope = geometry.slopes[j]
    lowest = grid.lowest[j]
    highest = grid.highest[j]
    into = GAPS
    cap = as_code(weight * grid.scale)
    if geometry.form <= EXPECTED:
        if grid.has_missing[j] or max(highest - x, x - lowest) > geometry.spans[j]:
            into = OTHERS
        edge = max(lowest, min(x, highest))
        beyond = min(abs(x - edge) * slope, weight)
        is_inside = beyond == 0 and lowest < highest
        if not is_inside and not grid.has_missing[j]:
            # Every row costs the way to the edge, so that part needs no codes.
            state.margin -= beyond * grid.scale
            x = edge
            cap = as_code((weight - beyond) * grid.scale) if lowest < highest else 0
        elif beyond == weight:  # Every value costs the cap, as against a code that none has.
            return OTHERS, (MISMATCH, j, grid.planes[j], LAST_NUMBER + 1, cap, missing_cost)
    code = number_code(x, grid.centres[j], slope, grid.number_scale)
    is_clipped = code == 0 or code == LAST_NUMBER
    state.is_abandoned |= grid.is_zoomed and cap > 0 and is_clipped
    if geometry.form > EXPECTED:
        cap = 1  # Squared gaps have no cap, but a term whose cap is 0 would be dropped.
    return into, (CAPPED_GAP, j, grid.planes[j], code, cap, missing_cost)


@inline
def _plan_members(queries: Points, x: float, j: int, plane: int, terms: Array, sizes: Ints) -> int:
    """Append a term for each member of the set x. Returns the set's size."""
    first = queries.set_starts[int(x)]
    size = queries.set_starts[int(x) + 1] - first
    if size <= LAST_NUMBER:
        for at in range(first, first + min(size, _MAX_MEMBERS)):
            offset, bit = signature_bit(queries.set_members[at])
            _append_term(terms, sizes, OTHERS, (MEMBER, j, plane + offset, bit, 0, 0))
    return int(size)


@inline
def _plan_column(
    geometry: Geometry,
    grid: Grid,
    queries: Points,
    q: int,
    j: int,
    terms: Array,
    sizes: Ints,
    state: State,
) -> None:
    """Append the terms of cell (q, j), and count its weight in the state."""
    x = queries.coords[q, j]
    plane = grid.planes[j]
    comparison = geometry.comparisons[j]
    quanta = geometry.weights[j] * grid.scale
    if x != x and geometry.form != EXPECTED:
        return
    state.weight += quanta
    cap = as_code(quanta)
    missing_cost = LEFT_OUT
    if geometry.form == EXPECTED:
        missing_cost = as_code(queries.missing_costs[q, j] * quanta) if grid.has_missing[j] else 0
    is_false = comparison == FLAG and x == 0
    if is_false or (missing_cost == LEFT_OUT and grid.has_missing[j] and comparison != SET):
        state.optional_weight += quanta
    into = OTHERS
    if x != x:
        term = COST_OF_MISSING, j, grid.cost_planes[j], 0, cap, 0
    elif comparison == NUMBER:
        into, term = _plan_number(geometry, grid, j, x, missing_cost, state)
    elif comparison == CYCLE:
        scale = number_scale(geometry, grid, j)
        code = number_code(x, grid.centres[j], geometry.slopes[j], scale)
        period = int(2 * geometry.weights[j] * scale) if geometry.form <= EXPECTED else 0
        term = CYCLIC_GAP, j, plane, code, period, missing_cost
    elif comparison == PLACE:
        for axis in range(3):
            position = on_axis(geometry, grid.axes, queries.coords, q, j, axis)
            code = axis_code(grid.axes, j, axis, position)
            _append_term(terms, sizes, PLACES, (0, j, plane + axis, code, cap, missing_cost))
        return
    elif comparison == SET:
        if cap == 0:
            return
        size = _plan_members(queries, x, j, plane, terms, sizes)
        if size > LAST_NUMBER:  # Such a size may not fit a code.
            return
        term = END_OF_SET, j, plane + SIGNATURE_PLANES, size, cap, max(0, missing_cost)
    else:
        if not (is_false or grid.has_missing[j]):
            into = MISMATCHES
            if geometry.form <= EXPECTED and not grid.lowest[j] <= x <= grid.highest[j]:
                state.margin -= quanta  # No row has this label, so all cost the same.
                return
        operation = FALSE_FLAG if is_false else MISMATCH
        term = operation, j, plane, int(x) % MISSING, cap, missing_cost
    if term[CAP] > 0:
        if term[OPERATION] <= CYCLIC_GAP:
            state.margin += 1  # Rounding can widen a gap by one quantum.
        _append_term(terms, sizes, into, term)


@inline
def _plan_caliper(
    geometry: Geometry, grid: Grid, queries: Points, q: int, c: int, terms: Array, sizes: Ints
) -> None:
    """Append a barrier on each axis of caliper c, beyond which no row is within its limit."""
    j = geometry.calipers[c]
    reach = geometry.limits[c] * (1 + 1e-9) + 1e-14  # This allows for rounding.
    for axis in range(n_axes(geometry, j)):
        position = on_axis(geometry, grid.axes, queries.coords, q, j, axis)
        low = position - reach
        high = position + reach
        if geometry.comparisons[j] == CYCLE and (low <= 0 or high >= 2 * geometry.spans[j]):
            continue  # The codes within reach lie at both ends.
        first = axis_code(grid.axes, j, axis, low)
        last = axis_code(grid.axes, j, axis, high)
        _append_term(terms, sizes, BARRIERS, (0, j, grid.planes[j] + axis, first, last, 0))


@inline
def make_plan(geometry: Geometry, grid: Grid, batch: Batch, q: int, plans: Plans, i: int) -> None:
    """Write query q's plan into slot i."""
    state = plans.states[i]
    ends = plans.ends[i]
    terms = plans.terms[i]
    ceiling = MISSING - 2 if grid.is_zoomed else MISSING - 1  # A fine grid admits no saturated sum.
    reset_state(state, ceiling)
    state.margin = 1.0
    state.is_zoomed = grid.is_zoomed
    first = 0
    for chunk, end in enumerate(grid.chunk_ends):
        for each in range(_N_LISTS):
            ends[chunk + 1, each] = ends[chunk, each]
        sizes = ends[chunk + 1]
        for j in geometry.active[first:end]:
            _plan_column(geometry, grid, batch.points, q, natural(j), terms, sizes, state)
        first = end
    if geometry.form > EXPECTED:
        state.weight = grid.distance_scale if state.weight > 0 else 0.0
        state.optional_weight = 0.0
        state.margin = 2.0
        state.farthest = np.inf
    state.weight /= 1 << grid.shift
    state.optional_weight /= 1 << grid.shift
    state.margin /= 1 << grid.shift
    for c, j in enumerate(geometry.calipers):
        _plan_caliper(geometry, grid, batch.points, q, c, terms, ends[-1])
        if batch.points.coords[q, j] != batch.points.coords[q, j]:
            state.weight = 0.0  # No row is near a missing value, and this ends the search.
    if len(batch.ranges):
        first = rank_code(grid, batch.ranges[q, 0])
        last = rank_code(grid, batch.ranges[q, 1] - 1)
        _append_term(terms, ends[-1], BARRIERS, (0, 0, grid.n_planes - 1, first, last, 0))
        if batch.ranges[q, 0] >= batch.ranges[q, 1]:
            state.weight = 0.0  # No row qualifies, and this ends the search.
