"""A fitted metric and its rows, in the plain form that kernels take."""

from typing import NamedTuple, Self

import numpy as np

from nearkin.runtime.arrays import Array, Floats, Ints, take_rows

# How two cells of a column are compared. A CYCLE's cells lie from 0 up to its period, and its span
# is half of that. A PLACE is two columns, projected as in `sphere`. Its span is an angle, and only
# the latitude's column has a weight.
NUMBER, LABEL, FLAG, SET, CYCLE, PLACE = range(6)
COMPARISONS = {"number": NUMBER, "label": LABEL, "flag": FLAG, "set": SET, "circle": CYCLE}

# How the columns' differences become a distance. The first two are Gower's weighted mean. The
# others are the root of a sum of squares, where the numbers add their squared Euclidean distance
# S, or, as unit vectors, their squared cosine distance (S / 2)^2.
SKIP, EXPECTED, EUCLIDEAN, COSINE = range(4)

# The span of a constant column: any other value is at least this far away.
TINY_SPAN = 1e-307


class Points(NamedTuple):
    """Rows on a metric's scales.

    `missing_costs[i, j]` is the difference between cell (i, j), which may itself be missing, and a
    missing value; it has no rows unless the form is EXPECTED. A SET cell is a position in
    `set_starts`.
    """

    coords: Floats
    missing_costs: Floats
    set_starts: Ints
    set_members: Ints

    @property
    def n_rows(self) -> int:
        return len(self.coords)

    def take(self, rows: Array | slice) -> Self:
        costs = self.missing_costs
        if len(costs):
            costs = take_rows(costs, rows)
        return self._replace(coords=take_rows(self.coords, rows), missing_costs=costs)


class Geometry(NamedTuple):
    """How points are compared. Arrays have an entry for each column of `Points.coords`.

    Two points that lie further apart in one of the `calipers` than its limit have no distance: it
    is NaN, as where they have no column to compare.
    """

    form: int
    comparisons: Ints
    lows: Floats
    spans: Floats
    weights: Floats
    slopes: Floats  # weight / span
    active: Ints  # the columns with weight
    total: float  # their weights, summed in order
    false_shares: Floats  # of a FLAG column's training values; 0 for other columns
    partners: Ints  # the other column of a PLACE; for any other column, itself
    calipers: Ints  # the columns with a limit
    limits: Floats  # the largest gap in each of those; for a PLACE, the longest chord
    needed: Ints  # the active columns and the calipers, with their partners


def make_geometry(
    form: int,
    comparisons: Ints,
    lows: Floats,
    spans: Floats,
    weights: Floats,
    false_shares: Floats | None = None,
    partners: Ints | None = None,
) -> Geometry:
    if form <= EXPECTED:
        # A mean ignores the weights' size, and a power of two rescales them without rounding.
        weights = np.ldexp(weights, -np.frexp(weights.max())[1])
    slopes = weights / spans
    # Rounded up where needed, so that the two ends of a range differ by exactly the weight.
    slopes = np.where(slopes * spans < weights, np.nextafter(slopes, np.inf), slopes)
    total = float(np.cumsum(weights)[-1])
    active = np.flatnonzero(weights)
    false_shares = np.zeros(len(weights)) if false_shares is None else false_shares
    partners = np.arange(len(weights)) if partners is None else partners
    is_needed = weights != 0
    is_needed[partners[active]] = True
    return Geometry(
        form,
        comparisons,
        lows,
        spans,
        weights,
        slopes,
        active,
        total,
        false_shares,
        partners,
        calipers=np.empty(0, np.int64),
        limits=np.empty(0),
        needed=np.flatnonzero(is_needed),
    )
