"""The axes along which a grid codes places and calipers.

A place has three, those of its unit vector: the straight line between two places is never longer
than the way along the surface. Any other column has one, its own. Unlike those of a number, these
codes are the same on every grid.
"""

from typing import NamedTuple

import numpy as np

from nearkin.metrics.geometry import PLACE, Geometry
from nearkin.metrics.sphere import unit_vector, unit_vectors
from nearkin.runtime.arrays import Floats
from nearkin.runtime.compiler import inline

_CODES = 16000  # in a place's span, or in the extent of a caliper's column


class Axes(NamedTuple):
    """Arrays have an entry for each column of the geometry."""

    origins: Floats  # (n_columns, 3), which get the middle code
    resolutions: Floats  # codes in a unit


def make_axes(geometry: Geometry, sample: Floats) -> Axes:
    """From the coordinates of some rows."""
    n_columns = len(geometry.weights)
    axes = Axes(np.zeros((n_columns, 3)), np.zeros(n_columns))
    for j in geometry.active[geometry.comparisons[geometry.active] == PLACE]:
        axes.origins[j], _ = _middle_and_extent(geometry, sample, j)
        axes.resolutions[j] = _CODES / geometry.spans[j]
    for j, limit in zip(geometry.calipers, geometry.limits, strict=True):
        axes.origins[j], extent = _middle_and_extent(geometry, sample, j)
        axes.resolutions[j] = _CODES / np.clip(max(extent, limit), 1e-300, 1e300)
    return axes


def _middle_and_extent(geometry: Geometry, sample: Floats, j: int) -> tuple[Floats, float]:
    """The median on each axis, and the widest range without the outermost rows."""
    present = sample[~np.isnan(sample[:, j])]
    if not len(present):
        return np.zeros(1), 0.0
    values = present[:, [j]]
    if geometry.comparisons[j] == PLACE:
        values = unit_vectors(present[:, [j, geometry.partners[j]]])
    low, middle, high = np.quantile(values, [0.01, 0.5, 0.99], axis=0, method="nearest")
    with np.errstate(over="ignore"):
        return middle, float((high - low).max())


@inline
def n_axes(geometry: Geometry, j: int) -> int:
    return 3 if geometry.comparisons[j] == PLACE else 1


@inline
def on_axes(geometry: Geometry, coords: Floats, row: int, j: int) -> tuple[float, float, float]:
    """Where a cell lies on each of its column's axes. NaN if it is missing."""
    x = coords[row, j]
    if geometry.comparisons[j] == PLACE:
        return unit_vector(x, coords[row, geometry.partners[j]])
    return x, x, x
