"""Rows as 16-bit codes, from which a lower bound of any distance follows.

A row is a code in each of several planes:

- A number's code is its weighted value in quanta, rounded down and clipped. Clipping only brings
  values closer, and rounding moves two of them apart by less than one quantum.
- A label's code is its own, modulo 65,535. A collision only hides a difference.
- A set is a signature of 64 bits in four planes. A member whose bit is clear is surely absent.
- Under `missing="expected"`, each column has one more plane, of costs against a hole.
"""

from typing import NamedTuple

import numpy as np

from nearkin.metrics.geometry import COSINE, EXPECTED, NUMBER, SET, Geometry, Points
from nearkin.runtime.arrays import Array, Bools, Floats, Ints
from nearkin.runtime.compiler import inline, kernel

MISSING = 65535  # also the bound of a lane that is empty or already taken
FULL_SCALE = 65000  # quanta in the largest possible distance
SIGNATURE_PLANES = 4
_CENTRE = 16384  # numbers take the codes up to twice this, so that differences fit a signed lane
_NUMBER_SCALE = 16000  # the most quanta in one number's span, which leaves room beyond its range


class Grid(NamedTuple):
    """Arrays have an entry for each column of the geometry."""

    scale: float  # quanta in a unit of weight
    number_scale: float  # the same for Gower; otherwise quanta in a unit of coordinate
    distance_scale: float  # outside Gower, quanta in a unit of distance
    planes: Ints
    cost_planes: Ints
    n_planes: int
    centres: Floats
    lowest: Floats
    highest: Floats
    has_missing: Bools


def make_grid(geometry: Geometry, points: Points) -> Grid:
    n_columns = len(geometry.weights)
    lowest, highest = np.full(n_columns, np.inf), np.full(n_columns, -np.inf)
    has_missing = np.zeros(n_columns, bool)
    _fill_extents(points.coords, lowest, highest, has_missing)
    lowest[lowest == np.inf] = highest[highest == -np.inf] = 0.0
    is_active = geometry.weights > 0
    is_number = is_active & (geometry.comparisons == NUMBER)
    if geometry.form <= EXPECTED:
        heaviest = geometry.weights[is_number].max(initial=1e-30)
        scale = number_scale = min(FULL_SCALE / geometry.total, _NUMBER_SCALE / heaviest)
        distance_scale = 0.0
    else:
        extents = (highest - lowest)[is_number]
        others = geometry.weights[~is_number].sum()
        farthest = np.sqrt(others + (4.0 if geometry.form == COSINE else np.sum(extents**2)))
        scale = FULL_SCALE / (others or 1.0)
        number_scale = _NUMBER_SCALE / max(extents.max(initial=0.0), 1e-100)
        distance_scale = FULL_SCALE / max(farthest, 1e-100)
    widths = np.where(geometry.comparisons == SET, SIGNATURE_PLANES, 1) * is_active
    n_costs = is_active.sum() if geometry.form == EXPECTED else 0
    return Grid(
        float(scale),
        float(number_scale),
        float(distance_scale),
        np.cumsum(widths) - widths,
        widths.sum() + np.cumsum(is_active) - 1,
        int(widths.sum() + n_costs),
        lowest / 2 + highest / 2,
        lowest,
        highest,
        has_missing,
    )


@kernel
def _fill_extents(coords: Floats, lowest: Floats, highest: Floats, has_missing: Bools) -> None:
    for i in range(len(coords)):
        for j in range(coords.shape[1]):
            x = coords[i, j]
            lowest[j] = x if x < lowest[j] else lowest[j]
            highest[j] = x if x > highest[j] else highest[j]
            has_missing[j] |= x != x


@inline
def number_code(geometry: Geometry, grid: Grid, j: int, x: float) -> int:
    quanta = (x - grid.centres[j]) * geometry.slopes[j] * grid.number_scale + _CENTRE
    return int(max(0.0, min(quanta, 2.0 * _CENTRE - 1)))


@inline
def signature_bit(j: int, member: int) -> tuple[int, int]:
    """A set member's plane, counted from its column's first, and its bit there."""
    slot = (((member + j) * 2654435761) >> 16) & 63
    return slot >> 4, 1 << (slot & 15)


@kernel
def fill_codes(geometry: Geometry, grid: Grid, points: Points, rows: Ints, out: Array) -> None:
    """Write the codes of `rows` into `out`, which starts as zeros."""
    for i in range(len(rows)):
        for j in geometry.active:
            x, plane = points.coords[rows[i], j], grid.planes[j]
            if geometry.form == EXPECTED:
                cost = points.missing_costs[rows[i], j] * geometry.weights[j] * grid.scale
                out[i, grid.cost_planes[j]] = int(cost)
            if x != x:
                for offset in range(SIGNATURE_PLANES if geometry.comparisons[j] == SET else 1):
                    out[i, plane + offset] = MISSING
            elif geometry.comparisons[j] == NUMBER:
                out[i, plane] = number_code(geometry, grid, j, x)
            elif geometry.comparisons[j] != SET:
                out[i, plane] = int(x) % MISSING
            else:
                for at in range(points.set_starts[int(x)], points.set_starts[int(x) + 1]):
                    offset, bit = signature_bit(j, points.set_members[at])
                    out[i, plane + offset] |= bit
