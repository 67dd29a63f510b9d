"""Distances on the Earth, taken as a sphere.

A place is held as its stereographic projection, the complex number p = u + iv. For the angle
between two places,

    tan(angle / 2) = |p - q| / |1 + conj(p) q|,

which is accurate from a metre to the antipodes and needs no sine or cosine for each pair.
"""

import numpy as np

from nearkin.runtime.arrays import Floats
from nearkin.runtime.compiler import inline
from nearkin.runtime.vectors import Vector, broadcast_like, minimum, square_root

EARTH_RADIUS = 6371.0088  # the mean radius, in kilometres

# The arctangent's series, highest power first. It has float64's accuracy up to _SMALL_ANGLE.
_SERIES = tuple((-1) ** n / (2 * n + 1) for n in range(10, -1, -1))
_SMALL_ANGLE = 0.19
_SMALL_SQUARE = 0.04  # a little above the squared tangent of that angle


def stereographic(latitudes: Floats, longitudes: Floats) -> Floats:
    """u and v, of shape (n, 2), from degrees. Both are NaN if either coordinate is."""
    radii = np.tan(np.radians(90 - latitudes) / 2)
    # All longitudes meet at a pole, and -180 is 180. Equal places must get equal numbers.
    turned = np.where(np.abs(latitudes) == 90, 0 * longitudes, np.mod(longitudes, 360))
    angles = np.radians(turned)
    return np.column_stack([radii * np.cos(angles), radii * np.sin(angles)])


def unit_vectors(projected: Floats) -> Floats:
    """x, y and z, of shape (n, 3), from u and v."""
    squares = (projected**2).sum(axis=1, keepdims=True)
    vectors: Floats = np.hstack([2 * projected, 1 - squares]) / (1 + squares)
    return vectors


@inline
def unit_vector(u: float, v: float) -> tuple[float, float, float]:
    """As `unit_vectors`, for one place in a kernel."""
    square = u * u + v * v
    return 2 * u / (1 + square), 2 * v / (1 + square), (1 - square) / (1 + square)


@inline
def _squared_tangents(u: float, v: float, us: Vector, vs: Vector) -> Vector:
    """Of half the angles from one place to others."""
    along_u = us - u
    along_v = vs - v
    real = us * u + vs * v + 1.0
    imaginary = vs * u - us * v
    return (along_u * along_u + along_v * along_v) / (real * real + imaginary * imaginary)


@inline
def chords(u: float, v: float, us: Vector, vs: Vector) -> Vector:
    """The straight lines from one place to others, in radii of the Earth."""
    ones = broadcast_like(us, 1.0)
    return (ones * 2.0) / square_root(ones / _squared_tangents(u, v, us, vs) + 1.0)


@inline
def capped_angles(u: float, v: float, us: Vector, vs: Vector, cap: float) -> Vector:
    """The angles from one place to others, up to `cap`. That to a missing place means nothing."""
    squares = minimum(_squared_tangents(u, v, us, vs), 1e40)  # The antipodes' is infinite.
    # Processors have no vector arctangent, so the angles are halved until its series serves.
    multiple = 2.0
    while cap > multiple * _SMALL_ANGLE:
        divisors = square_root(squares + 1.0) + 1.0
        squares = squares / (divisors * divisors)
        multiple *= 2
    squares = minimum(squares, _SMALL_SQUARE)
    series = broadcast_like(us, 0.0)
    for coefficient in _SERIES:
        series = series * squares + coefficient
    return minimum(square_root(squares) * series * multiple, cap)
