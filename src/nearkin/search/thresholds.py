"""The threshold that a query sets for the lower bounds of rows, in quanta.

Gower's denominator varies where columns are left out of a pair. With N the sum of differences, W
the weight of the query's columns and L the weight left out, N / (W - L) <= t exactly when
N + t L <= t W. So a column that is left out is charged t times its weight, t being the distance
to beat, and every row is held to the same threshold.
"""

from typing import Any, TypeAlias

import numpy as np

from nearkin.runtime.compiler import inline

MISSING = 65535  # the bound of a lane that is empty, barred or already taken

State: TypeAlias = Any  # of one query's search: a record of the type STATE
STATE = np.dtype(
    [
        ("weight", "f8"),  # W; outside Gower, the quanta in a unit of distance
        ("optional_weight", "f8"),  # the most that L can be
        ("margin", "f8"),  # the most that rounding adds to a bound, less what every row costs
        ("farthest", "f8"),  # of all distances
        ("charged", "f8"),  # t, when the bounds that wait were computed
        ("tabled", "f8"),  # t, when the lookup tables were filled
        ("ceiling", "i8"),  # the most that the threshold can be
        ("threshold", "i8"),  # the largest bound that may still be worth an exact distance
        ("n_kept", "i8"),  # blocks of bounds that wait
        ("n_taken", "i8"),  # rows that were pushed onto the heap
        ("n_compared", "i8"),  # exact distances
        ("is_zoomed", "?"),  # whether the threshold may lie beyond what a bound can hold
        ("is_abandoned", "?"),  # whether these bounds are of no use to the query
    ],
    align=True,
)


@inline
def reset_state(state: State, ceiling: int) -> None:
    state.ceiling = ceiling
    state.weight = state.optional_weight = 0.0
    state.margin = 0.01
    state.farthest = 1.0
    state.tabled = -1.0
    state.n_kept = state.n_taken = state.n_compared = 0
    state.is_zoomed = state.is_abandoned = False


@inline
def _quanta(state: State, to_beat: float, charged: float) -> float:
    """The largest bound of a row within `to_beat`, if left-out columns were charged so."""
    weight = state.weight * (1 + 1e-12)  # On a fine grid, float64's rounding can be many quanta.
    overcharge = max(0.0, charged - to_beat) * state.optional_weight
    return float(min(to_beat, state.farthest) * weight + overcharge + state.margin)


@inline
def is_in_reach(state: State, to_beat: float) -> bool:
    """Whether every row within `to_beat` gets a bound that the threshold can admit."""
    return not state.is_zoomed or _quanta(state, to_beat, 0.0) < state.ceiling


@inline
def tighten_threshold(state: State, to_beat: float) -> None:
    """Set the threshold, with the charge as it is. It is -1 if no row can be a neighbour."""
    threshold = max(-1.0, min(_quanta(state, to_beat, state.charged), float(state.ceiling)))
    state.threshold = int(threshold) if state.weight > 0 and not state.is_abandoned else -1


@inline
def update_threshold(state: State, to_beat: float) -> None:
    """Set the charge for left-out columns, and then the threshold. No bounds may be waiting."""
    state.charged = to_beat if to_beat < 1 and is_in_reach(state, to_beat) else 0.0
    tighten_threshold(state, to_beat)
