"""The axes along which a grid codes places and calipers.

A place has three, for its unit vector: the straight line between two places is never longer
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

    directions: Floats  # (n_columns, 3, 3); for a place, a row for each axis
    origins: Floats  # (n_columns, 3), which get the middle code
    resolutions: Floats  # codes in a unit


def make_axes(geometry: Geometry, sample: Floats) -> Axes:
    """From the coordinates of some rows."""
    n_columns = len(geometry.weights)
    axes = Axes(np.zeros((n_columns, 3, 3)), np.zeros((n_columns, 3)), np.zeros(n_columns))
    for j in geometry.active[geometry.comparisons[geometry.active] == PLACE]:
        _lay_axes(geometry, sample, j, axes)
        axes.resolutions[j] = _CODES / geometry.spans[j]
    for j, limit in zip(geometry.calipers, geometry.limits, strict=True):
        extent = _lay_axes(geometry, sample, j, axes)
        axes.resolutions[j] = _CODES / np.clip(max(extent, limit), 1e-300, 1e300)
    return axes


def _lay_axes(geometry: Geometry, sample: Floats, j: int, axes: Axes) -> float:
    """Set column j's directions and origin. Returns its widest range, less the outermost rows."""
    present = sample[~np.isnan(sample[:, j])]
    if not len(present):
        return 0.0
    values = present[:, [j]]
    if geometry.comparisons[j] == PLACE:
        vectors = unit_vectors(present[:, [j, geometry.partners[j]]])
        # Two axes then lie along the ground, so that a box around a town is no wider than it.
        upwards = np.median(vectors, axis=0, keepdims=True)
        axes.directions[j] = np.linalg.svd(upwards).Vh
        values = vectors @ axes.directions[j].T
    low, axes.origins[j], high = np.quantile(values, [0.01, 0.5, 0.99], axis=0, method="nearest")
    with np.errstate(over="ignore"):
        return float((high - low).max())


@inline
def n_axes(geometry: Geometry, j: int) -> int:
    return 3 if geometry.comparisons[j] == PLACE else 1


@inline
def on_axis(geometry: Geometry, axes: Axes, coords: Floats, row: int, j: int, axis: int) -> float:
    """Where a cell lies on one of its column's axes. NaN if it is missing."""
    if geometry.comparisons[j] != PLACE:
        return float(coords[row, j])
    x, y, z = unit_vector(coords[row, j], coords[row, geometry.partners[j]])
    direction = axes.directions[j, axis]
    return float(x * direction[0] + y * direction[1] + z * direction[2])
