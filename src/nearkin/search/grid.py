"""Rows as 16-bit codes (scalar quantisation), from which a lower bound of any distance follows.

A row is a code in each of several planes:

- A number's code is its weighted value in quanta, rounded down and clipped. Clipping only brings
  values closer, and rounding moves two of them apart by less than one quantum.
- A label's code is its own, modulo 65,535. A collision only hides a difference.
- A set is a signature of 256 bits (a Bloom filter) in 16 planes, and its size in one more. A
  member whose bit is clear is surely absent.
- A place has a code on each of three `axes`, and so has a caliper on one. Any other caliper has
  one code.
- Under `missing="expected"`, each column has one more plane, of costs against a missing value.
- Under a restriction, a last plane holds the row's rank, scaled to the codes of a number.

The coarsest grid spans every possible distance. Where skew or a wild value squeezes most rows into
a few of its codes, finer grids magnify the middle, and answer the queries that lie there.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.metrics.geometry import COSINE, CYCLE, EXPECTED, NUMBER, PLACE, SET, Geometry, Points
from nearkin.runtime.arrays import Array, Bools, Floats, Ints
from nearkin.runtime.compiler import inline, kernel
from nearkin.search.axes import Axes, make_axes, n_axes, on_axis
from nearkin.search.results import Reference
from nearkin.search.thresholds import MISSING

FULL_SCALE = 65000  # the largest distance on the coarsest grid; rounding may add _CHUNK_COLUMNS
LAST_NUMBER = 32767  # numbers take the codes up to this, so that differences fit a signed lane
BYTE_SHIFT = 7  # which fits those codes into a byte
SIGNATURE_PLANES = 16
_NUMBER_SCALE = 16000  # the most quanta in one number's span, which leaves room beyond its range
_CHUNK_COLUMNS = 128  # more columns than this would each get too few of one sum's quanta

_SAMPLE_ROWS = 256
_SHARP = 50  # quanta a number between typical rows, beside the one that rounding may cost
_MIN_ZOOM = 8
_COVERED = (0.99, 0.9, 0.5)  # the shares of the rows that finer grids may hold unclipped


class Grid(NamedTuple):
    """Arrays have an entry for each column of the geometry, except `chunk_ends` and `coded`."""

    scale: float  # quanta in a unit of weight
    number_scale: float  # the same for Gower; otherwise quanta in a unit of coordinate
    distance_scale: float  # outside Gower, quanta in a unit of distance
    is_zoomed: bool
    # A wide table is summed in chunks of the active columns, and each sum shifted to the right.
    chunk_ends: Ints
    shift: int
    planes: Ints
    cost_planes: Ints
    n_planes: int
    rank_scale: float  # codes for one rank
    centres: Floats
    lowest: Floats
    highest: Floats
    has_missing: Bools
    axes: Axes
    coded: Ints  # the columns with planes: the active ones, and then the calipers


def make_grids(reference: Reference) -> list[Grid]:
    """Finest first."""
    geometry = reference.geometry
    coords = reference.points.coords
    coarse = _coarse_grid(reference)
    numbers = geometry.active[geometry.comparisons[geometry.active] == NUMBER]
    sample = _sample(coords)[:, numbers]
    middles = (~np.isnan(sample)).sum(axis=0) // 2
    medians = np.nan_to_num(np.sort(sample, axis=0)[middles, np.arange(len(numbers))])
    slopes = geometry.slopes[numbers]
    with np.errstate(over="ignore", invalid="ignore"):
        ranges = (coarse.highest - coarse.lowest)[numbers]
        is_clipped = ranges * slopes * coarse.number_scale > LAST_NUMBER
        deviations = np.fmax(np.abs(sample - medians) * slopes * coarse.number_scale, 0)
        zooms = _zooms(deviations, coarse.shift)
    centres = coarse.centres.copy()
    centres[numbers] = medians
    coarse.centres[numbers[is_clipped]] = medians[is_clipped]
    finer = [_zoomed(geometry, coarse, zoom, centres) for zoom in reversed(zooms)]
    return [*finer, coarse]


def _sample(coords: Floats) -> Floats:
    return coords[:: math.ceil(len(coords) / _SAMPLE_ROWS)]


def _zoomed(geometry: Geometry, coarse: Grid, zoom: float, centres: Floats) -> Grid:
    """The grid, magnified about these centres."""
    weight_zoom = zoom if geometry.form <= EXPECTED else 1
    distance_zoom = zoom**2 if geometry.form == COSINE else zoom
    return coarse._replace(
        scale=coarse.scale * weight_zoom,
        number_scale=coarse.number_scale * zoom,
        distance_scale=coarse.distance_scale * distance_zoom,
        is_zoomed=True,
        centres=centres,
    )


def _zooms(deviations: Floats, shift: int) -> list[float]:
    """Rising magnifications, from some rows' gaps to the medians in quanta of the coarsest grid."""
    sums = deviations.sum(axis=1)
    is_apart = sums > 0
    if not is_apart.any():
        return []
    sums = sums[is_apart]
    # One code must hold a row's largest gap, and one sum its distance to a row like it.
    sizes = np.sort(np.maximum(deviations[is_apart].max(axis=1), sums / 2 ** (shift + 1)))
    typical = np.sort(sums)[len(sums) // 2] / deviations.shape[1]
    zooms = [1.0]
    for share in _COVERED:
        zoom = min(_NUMBER_SCALE / float(sizes[int(share * len(sizes))]), 1e30)
        if typical * zooms[-1] < _SHARP and zoom >= _MIN_ZOOM * zooms[-1]:
            zooms.append(zoom)
    return zooms[1:]


def _coarse_grid(reference: Reference) -> Grid:
    geometry = reference.geometry
    weights = geometry.weights
    comparisons = geometry.comparisons
    lowest, highest, has_missing = extents(reference.points.coords)
    is_active = weights > 0
    is_number = is_active & (comparisons == NUMBER)

    shift = 0
    chunk_ends = np.array([len(geometry.active)])
    if geometry.form <= EXPECTED:
        shift = ((len(geometry.active) - 1) // _CHUNK_COLUMNS).bit_length()
        heaviest = weights[is_number | (comparisons == CYCLE)].max(initial=1e-30)
        largest_sum = max(geometry.total / 2**shift, weights.max())
        scale = number_scale = min(FULL_SCALE / largest_sum, _NUMBER_SCALE / heaviest)
        distance_scale = 0.0
        chunks = np.cumsum(weights[is_active]) * scale // MISSING
        chunk_ends = np.append(np.flatnonzero(np.diff(chunks)) + 1, chunk_ends)
    else:
        ranges = (highest - lowest)[is_number]
        others = weights[~is_number].sum()
        numbers = 4.0 if geometry.form == COSINE else np.sum(ranges**2)
        scale = FULL_SCALE / (others or 1.0)
        number_scale = _NUMBER_SCALE / max(ranges.max(initial=0.0), 1e-100)
        distance_scale = FULL_SCALE / max(np.sqrt(others + numbers), 1e-100)

    widths = np.where(comparisons == SET, SIGNATURE_PLANES + 1, 1)
    widths[comparisons == PLACE] = 3
    coded = np.append(geometry.active, geometry.calipers)
    widths[~np.isin(np.arange(len(widths)), coded)] = 0
    n_planes = int(widths.sum())
    if geometry.form == EXPECTED:
        n_planes += len(geometry.active)
    if len(reference.ranks):
        n_planes += 1
    return Grid(
        scale=float(scale),
        number_scale=float(number_scale),
        distance_scale=float(distance_scale),
        is_zoomed=False,
        chunk_ends=chunk_ends,
        shift=shift,
        planes=np.cumsum(widths) - widths,
        cost_planes=widths.sum() + np.cumsum(is_active) - 1,
        n_planes=n_planes,
        rank_scale=LAST_NUMBER / max(len(reference.ranks), 1),
        centres=np.where(comparisons == CYCLE, geometry.spans, lowest / 2 + highest / 2),
        lowest=lowest,
        highest=highest,
        has_missing=has_missing,
        axes=make_axes(geometry, _sample(reference.points.coords)),
        coded=coded,
    )


def extents(coords: Floats) -> tuple[Floats, Floats, Bools]:
    """Each column's lowest and highest value, or 0 if it has none, and whether any is missing."""
    n_columns = coords.shape[1]
    lowest = np.full(n_columns, np.inf)
    highest = np.full(n_columns, -np.inf)
    has_missing = np.zeros(n_columns, bool)
    _fill_extents(coords, lowest, highest, has_missing)
    lowest[lowest == np.inf] = 0.0
    highest[highest == -np.inf] = 0.0
    return lowest, highest, has_missing


@kernel
def _fill_extents(coords: Floats, lowest: Floats, highest: Floats, has_missing: Bools) -> None:
    for i in range(len(coords)):
        for j in range(coords.shape[1]):
            x = coords[i, j]
            lowest[j] = x if x < lowest[j] else lowest[j]
            highest[j] = x if x > highest[j] else highest[j]
            has_missing[j] |= x != x


@inline
def number_scale(geometry: Geometry, grid: Grid, j: int) -> float:
    """A cycle is never magnified so far that it is clipped, since that would lengthen one way."""
    if geometry.comparisons[j] == CYCLE:
        return float(min(grid.number_scale, _NUMBER_SCALE / geometry.weights[j]))
    return grid.number_scale


@inline
def number_code(x: float, centre: float, slope: float, scale: float) -> int:
    quanta = (x - centre) * slope * scale + (LAST_NUMBER + 1) // 2
    return int(min(quanta, float(LAST_NUMBER)) if quanta > 0 else 0.0)


@inline
def axis_code(axes: Axes, j: int, axis: int, x: float) -> int:
    return number_code(x, axes.origins[j, axis], axes.resolutions[j], 1.0)


@inline
def rank_code(grid: Grid, rank: int) -> int:
    return int(rank * grid.rank_scale)


@inline
def as_code(quanta: float) -> int:
    """A cost, rounded down into a lane."""
    return int(min(quanta, MISSING - 1.0))


@inline
def signature_bit(member: int) -> tuple[int, int]:
    """A set member's plane, counted from its column's first, and its bit there."""
    # Members are numbered in a row, so a column with few of them has no collisions.
    slot = member % (16 * SIGNATURE_PLANES)
    return slot >> 4, 1 << (slot & 15)


@inline
def _fill_signature(points: Points, x: float, leaf: Array, plane: int, lane: int) -> None:
    """Write the Bloom filter and the size of the set x."""
    if x != x:
        for offset in range(SIGNATURE_PLANES + 1):
            leaf[plane + offset, lane] = MISSING
        return
    start = points.set_starts[int(x)]
    stop = points.set_starts[int(x) + 1]
    leaf[plane + SIGNATURE_PLANES, lane] = min(stop - start, MISSING - 1)
    for at in range(start, stop):
        offset, bit = signature_bit(points.set_members[at])
        leaf[plane + offset, lane] |= bit


@inline
def _fill_axes(geometry: Geometry, grid: Grid, j: int, rows: Floats, leaf: Array) -> None:
    for lane in range(len(rows)):
        for axis in range(n_axes(geometry, j)):
            x = on_axis(geometry, grid.axes, rows, lane, j, axis)
            code = MISSING if x != x else axis_code(grid.axes, j, axis, x)
            leaf[grid.planes[j] + axis, lane] = code


@inline
def _fill_column(
    reference: Reference, grid: Grid, j: int, first: int, size: int, leaf: Array
) -> None:
    geometry = reference.geometry
    points = reference.points
    rows = points.coords[first : first + size]
    plane = grid.planes[j]
    codes = leaf[plane]
    is_caliper = geometry.weights[j] == 0
    if is_caliper or geometry.comparisons[j] == PLACE:
        _fill_axes(geometry, grid, j, rows, leaf)
    elif geometry.comparisons[j] == NUMBER or geometry.comparisons[j] == CYCLE:
        centre = grid.centres[j]
        slope = geometry.slopes[j]
        scale = number_scale(geometry, grid, j)
        for lane in range(size):
            x = rows[lane, j]
            codes[lane] = MISSING if x != x else number_code(x, centre, slope, scale)
    elif geometry.comparisons[j] == SET:
        for lane in range(size):
            _fill_signature(points, rows[lane, j], leaf, plane, lane)
    else:
        for lane in range(size):
            x = rows[lane, j]
            codes[lane] = MISSING if x != x else int(x) % MISSING
    if geometry.form == EXPECTED and not is_caliper:
        costs = points.missing_costs[first : first + size]
        codes = leaf[grid.cost_planes[j]]
        quanta = geometry.weights[j] * grid.scale
        for lane in range(size):
            codes[lane] = as_code(costs[lane, j] * quanta)


@kernel
def fill_codes(reference: Reference, grid: Grid, first: Ints, sizes: Ints, leaves: Array) -> None:
    """Write the codes of each leaf's rows. `leaves` starts as zeros."""
    for leaf in range(len(leaves)):
        for j in grid.coded:
            _fill_column(reference, grid, j, first[leaf], sizes[leaf], leaves[leaf])
        if not len(reference.ranks):
            continue
        for lane in range(sizes[leaf]):
            # A row qualifies as soon as the earliest of its copies does.
            row = first[leaf] + lane
            least = len(reference.ranks)
            for at in range(reference.starts[row], reference.starts[row + 1]):
                least = min(least, reference.ranks[at])
            leaves[leaf, grid.n_planes - 1, lane] = rank_code(grid, least)
