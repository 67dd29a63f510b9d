"""A query as a plan: a list of terms, one or more for each column, and a limit for their sum.

Gower's denominator varies where columns are left out of a pair. With N the sum of differences, W
the weight of the query's columns and L the weight left out, N / (W - L) <= t exactly when
N + t L <= t W. So a column that is left out is charged t times its weight, t being the distance
to beat, and every lane is held to the same limit.
"""

from typing import NamedTuple

from nearkin.metrics.geometry import EXPECTED, FLAG, NUMBER, SET, Geometry, Points
from nearkin.runtime.arrays import Array
from nearkin.runtime.compiler import inline
from nearkin.runtime.vectors import LANES
from nearkin.search.grid import HOLE, Grid, number_code, signature_bit

# The fields of a term. OFFSET is where its plane starts in a leaf, CAP is the most it can cost.
OPERATION, OFFSET, CODE, CAP, HOLE_COST = range(5)
N_FIELDS = 5
# A plan has three lists of terms. The first two need no check for caps or holes.
GAPS, MISMATCHES, OTHERS = range(3)
# The operations among OTHERS. A set is a MEMBER for each member, and then END_OF_SET.
CAPPED_GAP, MISMATCH, FALSE_FLAG, COST_OF_HOLE, MEMBER, END_OF_SET = range(6)
LEFT_OUT = -1  # as a HOLE_COST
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
    terms: Array, at: int, operation: int, plane: int, code: int, cap: int, hole_cost: int
) -> int:
    terms[at, OPERATION], terms[at, OFFSET], terms[at, CODE] = operation, plane * LANES, code
    terms[at, CAP], terms[at, HOLE_COST] = cap, hole_cost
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
                n_others = _put(others, n_others, COST_OF_HOLE, grid.cost_planes[j], 0, 0, 0)
                weight += quanta
            continue
        weight += quanta
        hole_cost = LEFT_OUT
        if geometry.form == EXPECTED:
            hole_cost = int(queries.hole_costs[q, j] * quanta) if grid.has_holes[j] else 0
        is_false = comparison == FLAG and x == 0
        if is_false or (hole_cost == LEFT_OUT and grid.has_holes[j] and comparison != SET):
            optional_weight += quanta
        if comparison == NUMBER:
            code = number_code(geometry, grid, j, x)
            slack += 1
            reach = max(grid.highest[j] - x, x - grid.lowest[j])
            if geometry.form > EXPECTED or not (grid.has_holes[j] or reach > geometry.spans[j]):
                n_gaps = _put(gaps, n_gaps, CAPPED_GAP, plane, code, cap, 0)
            else:
                n_others = _put(others, n_others, CAPPED_GAP, plane, code, cap, hole_cost)
        elif comparison == SET:
            first = queries.set_starts[int(x)]
            size = queries.set_starts[int(x) + 1] - first
            for at in range(first, first + min(size, MAX_MEMBERS)):
                offset, bit = signature_bit(j, queries.set_members[at])
                n_others = _put(others, n_others, MEMBER, plane + offset, bit, 0, 0)
            # The Jaccard distance is at least the share of the query's members that are absent.
            each = cap // max(1, size if geometry.form <= EXPECTED else size * size)
            n_others = _put(others, n_others, END_OF_SET, plane, 0, each, 0)
        elif is_false or grid.has_holes[j]:
            operation = FALSE_FLAG if is_false else MISMATCH
            n_others = _put(others, n_others, operation, plane, int(x) % HOLE, cap, hole_cost)
        else:
            n_mismatches = _put(mismatches, n_mismatches, MISMATCH, plane, int(x) % HOLE, cap, 0)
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
    return int(min(quanta, HOLE - 1.0))
