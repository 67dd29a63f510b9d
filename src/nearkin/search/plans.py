"""A query as a plan: terms whose sum over a grid's codes bounds its distance to any row."""

from typing import NamedTuple

import numpy as np

from nearkin.metrics.geometry import CYCLE, EXPECTED, FLAG, NUMBER, SET, Geometry, Points
from nearkin.runtime.arrays import Array, Ints
from nearkin.runtime.compiler import inline, natural
from nearkin.runtime.vectors import TILE_LANES
from nearkin.search.grid import (
    LAST_NUMBER,
    SIGNATURE_PLANES,
    Grid,
    as_code,
    number_code,
    number_scale,
    signature_bit,
)
from nearkin.search.results import Batch
from nearkin.search.thresholds import MISSING, State, reset_state

# The fields of a term. CAP is the most that it can cost.
OPERATION, COLUMN, PLANE, CODE, CAP, MISSING_COST = range(6)
# A plan has three lists of terms. The first two need no check for caps or missing values.
GAPS, MISMATCHES, OTHERS = range(3)
# The operations among OTHERS. A set is a MEMBER for each member, and then END_OF_SET,
# whose CODE is its size.
CAPPED_GAP, CYCLIC_GAP, MISMATCH, FALSE_FLAG, COST_OF_MISSING, MEMBER, END_OF_SET = range(7)
LEFT_OUT = -1  # as a MISSING_COST
_MAX_MEMBERS = 64  # further members of a query's set are left to the exact distance


class Plans(NamedTuple):
    """Room for the plans of several queries. `ends[i, c + 1]` ends chunk c in each list."""

    terms: Array
    ends: Ints
    states: Array
    sums: Array  # of the chunks so far, which would otherwise crowd the registers


def empty_plans(geometry: Geometry, grid: Grid, states: Array) -> Plans:
    size = len(states)
    room = len(geometry.active) + np.count_nonzero(geometry.comparisons == SET) * _MAX_MEMBERS
    terms = np.empty((size, 3, room, MISSING_COST + 1), np.int32)
    ends = np.zeros((size, len(grid.chunk_ends) + 1, 3), np.int64)
    return Plans(terms, ends, states, np.empty(TILE_LANES, np.uint16))


@inline
def _put(terms: Array, sizes: Ints, into: int, term: tuple[int, int, int, int, int, int]) -> None:
    own = terms[into, natural(sizes[into])]
    own[OPERATION], own[COLUMN], own[PLANE], own[CODE], own[CAP], own[MISSING_COST] = term
    sizes[into] += 1


@inline
def _plan_number(
    geometry: Geometry, grid: Grid, j: int, x: float, missing_cost: int, state: State
) -> tuple[int, tuple[int, int, int, int, int, int]]:
    """The list for a number's term, and the term."""
    weight, slope, lowest, highest = (
        geometry.weights[j],
        geometry.slopes[j],
        grid.lowest[j],
        grid.highest[j],
    )
    into, cap = GAPS, as_code(weight * grid.scale)
    if geometry.form <= EXPECTED:
        if grid.has_missing[j] or max(highest - x, x - lowest) > geometry.spans[j]:
            into = OTHERS
        edge = max(lowest, min(x, highest))
        beyond = min(abs(x - edge) * slope, weight)
        if beyond == 0 and lowest < highest:
            pass
        elif not grid.has_missing[j]:  # every row costs the way to the edge, so it needs no codes
            state.margin -= beyond * grid.scale
            x, cap = edge, as_code((weight - beyond) * grid.scale) * (lowest < highest)
        elif beyond == weight:
            return OTHERS, (MISMATCH, j, grid.planes[j], LAST_NUMBER + 1, cap, missing_cost)
    code = number_code(x, grid.centres[j], slope, grid.number_scale)
    state.is_abandoned |= grid.is_zoomed and cap > 0 and (code == 0 or code == LAST_NUMBER)
    return into, (
        CAPPED_GAP,
        j,
        grid.planes[j],
        code,
        cap if geometry.form <= EXPECTED else 1,
        missing_cost,
    )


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
    x, plane, comparison = queries.coords[q, j], grid.planes[j], geometry.comparisons[j]
    quanta = geometry.weights[j] * grid.scale
    if x != x and geometry.form != EXPECTED:
        return
    state.weight += quanta
    cap, missing_cost = as_code(quanta), LEFT_OUT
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
    elif comparison == SET:
        first = queries.set_starts[int(x)]
        size = queries.set_starts[int(x) + 1] - first
        cap *= size <= LAST_NUMBER  # a larger size may not fit a code
        for at in range(first, first + min(size, _MAX_MEMBERS) * (cap > 0)):
            offset, bit = signature_bit(queries.set_members[at])
            _put(terms, sizes, OTHERS, (MEMBER, j, plane + offset, bit, 0, 0))
        term = END_OF_SET, j, plane + SIGNATURE_PLANES, size, cap, max(0, missing_cost)
    else:
        if not (is_false or grid.has_missing[j]):
            into = MISMATCHES
            if geometry.form <= EXPECTED and not grid.lowest[j] <= x <= grid.highest[j]:
                state.margin -= quanta
                return
        term = FALSE_FLAG if is_false else MISMATCH, j, plane, int(x) % MISSING, cap, missing_cost
    if term[CAP] > 0:
        state.margin += term[OPERATION] <= CYCLIC_GAP
        _put(terms, sizes, into, term)


@inline
def make_plan(geometry: Geometry, grid: Grid, batch: Batch, q: int, plans: Plans, i: int) -> None:
    """Write query q's plan into slot i."""
    state, ends = plans.states[i], plans.ends[i]
    reset_state(state, MISSING - 1 - grid.is_zoomed)  # a fine grid admits no saturated sum
    state.margin, state.is_zoomed = 1.0, grid.is_zoomed
    first = 0
    for chunk, end in enumerate(grid.chunk_ends):
        for each in range(3):
            ends[chunk + 1, each] = ends[chunk, each]
        terms, sizes = plans.terms[i], ends[chunk + 1]
        for j in geometry.active[first:end]:
            _plan_column(geometry, grid, batch.points, q, natural(j), terms, sizes, state)
        first = end
    if geometry.form > EXPECTED:
        state.weight, state.optional_weight = grid.distance_scale * (state.weight > 0), 0.0
        state.margin, state.farthest = 2.0, np.inf
    state.weight /= 1 << grid.shift
    state.optional_weight /= 1 << grid.shift
    state.margin /= 1 << grid.shift
    state.first_rank, state.last_rank = -1, -1
    if len(batch.ranges):
        state.first_rank = batch.ranges[q, 0] >> grid.rank_shift
        state.last_rank = (batch.ranges[q, 1] - 1) >> grid.rank_shift
        state.weight *= batch.ranges[q, 0] < batch.ranges[q, 1]
