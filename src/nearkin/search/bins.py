"""Rows as 4-bit codes, and bounds from lookup tables: a VA-file, scanned as in PQ Fast Scan.

A column's values are cut into 15 bins, and missing values make a 16th. A query holds a byte for
each bin: the least that a row there adds to the distance. One instruction looks up a whole vector
of rows, so this is twice as fast as a 16-bit grid. Its bounds let a few more rows through, and too
many where a table is wide or very dense. A place has no bins, and adds nothing to a bound.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.metrics.distances import column_sums
from nearkin.metrics.geometry import EXPECTED, PLACE, SET, Geometry, Points
from nearkin.runtime.arrays import Array, Floats, Ints, aligned_empty
from nearkin.runtime.compiler import inline, kernel, natural
from nearkin.runtime.vectors import (
    BYTE_LANES,
    CAN_LOOK_UP,
    FEW_LANES,
    TABLE_SIZE,
    Vector,
    broadcast_like,
    few_zeros,
    load_like,
    look_up,
    maximum,
    minimum,
    store,
    to_uint8,
    zero_bytes,
)
from nearkin.search.results import Reference
from nearkin.search.thresholds import State, reset_state

_N_CUTS = TABLE_SIZE - 2
_SAMPLE_ROWS = 512
_GROUP = 12  # the most columns that are summed in bytes, before the sum is widened
_TYPICAL = 200  # what a group adds between two random rows. Near rows stay well below saturation.
_MAX_COLUMNS = 128
_CEILING = 254  # one below the bound of an empty lane


class Bins(NamedTuple):
    """Arrays go by `columns`."""

    columns: Ints  # the geometry's active ones, but for places
    codes: Array  # (n_tiles, n_columns, BYTE_LANES)
    lowest: Floats  # (n_columns, TABLE_SIZE), of the values in each bin
    highest: Floats
    missing_costs: Floats  # the least in each bin
    barriers: Array  # for any tile but the last, zeros; for that, 255 in its empty lanes
    n_groups: int
    shift: int  # of each group's sum, to the right
    scale: float  # quanta in a unit of weight, before the shift


def _binned_columns(geometry: Geometry) -> Ints:
    columns: Ints = geometry.active[geometry.comparisons[geometry.active] != PLACE]
    return columns


def can_look_up(reference: Reference) -> bool:
    geometry = reference.geometry
    columns = _binned_columns(geometry)
    return bool(
        CAN_LOOK_UP
        and geometry.form <= EXPECTED
        and 0 < len(columns) <= _MAX_COLUMNS
        and geometry.comparisons[columns].max() < SET
    )


def make_bins(reference: Reference) -> Bins:
    geometry = reference.geometry
    points = reference.points
    columns = _binned_columns(geometry)
    n_columns = len(columns)
    # Multiplying by a large prime shuffles the rows.
    rows = np.arange(min(points.n_rows, _SAMPLE_ROWS)) * 2654435761 % points.n_rows
    sample = np.ascontiguousarray(points.coords[rows].T[columns])
    typical = _typical_sum(geometry, sample)
    n_groups = math.ceil(n_columns / _GROUP)
    n_tiles = math.ceil(points.n_rows / BYTE_LANES)
    barriers = np.zeros((2, BYTE_LANES), np.uint8)
    n_in_last_tile = points.n_rows - (n_tiles - 1) * BYTE_LANES
    barriers[1, n_in_last_tile:] = 255
    shape = n_columns, TABLE_SIZE
    bins = Bins(
        columns=columns,
        codes=aligned_empty((n_tiles, n_columns, BYTE_LANES), np.uint8),
        lowest=np.full(shape, np.inf),
        highest=np.full(shape, -np.inf),
        missing_costs=np.full(shape, np.inf),
        barriers=barriers,
        n_groups=n_groups,
        shift=n_groups.bit_length() - 1,
        scale=_TYPICAL * n_groups / max(typical, 1e-100),
    )
    bins.codes[-1] = 0
    sample.sort()
    _fill_bins(geometry, points, _cuts(sample, _differences(geometry, sample)), bins)
    bins.lowest[:, -1] = bins.highest[:, -1] = np.nan  # The last bin is for missing values.
    return bins


def _differences(geometry: Geometry, sample: Floats) -> Floats:
    """Weighted, between consecutive values. The sample has a row for each binned column."""
    columns = _binned_columns(geometry)
    slopes = geometry.slopes[columns, None]
    weights = geometry.weights[columns, None]
    with np.errstate(over="ignore"):
        return np.minimum(np.fmax(np.abs(np.diff(sample)) * slopes, 0), weights)


def _typical_sum(geometry: Geometry, sample: Floats) -> float:
    """The median sum of differences between two random rows that differ at all."""
    sums = np.sort(_differences(geometry, sample).sum(axis=0))
    sums = sums[sums > 0]
    return float(sums[len(sums) // 2]) if len(sums) else geometry.total


def _cuts(ordered: Floats, gaps: Floats) -> Floats:
    """For each row of sorted values, the last value of each bin but the highest.

    Their density follows the root of the values' density, which gives the least mean error
    (Panter and Dite). Where there are few values, each gets a bin.
    """
    is_step = np.pad(gaps > 0, ((0, 0), (0, 1)))
    places = np.arange(1, ordered.shape[1] + 1)
    last_steps = np.maximum.accumulate(np.where(is_step, places, 0), axis=1)
    counts = np.diff(last_steps, prepend=0)
    shares = np.sqrt(counts[:, :-1] * gaps)
    # No gap may take more than one cut's share, or several cuts would meet in it.
    shares = np.minimum(shares, shares.sum(axis=1, keepdims=True) / _N_CUTS)
    is_few = is_step.sum(axis=1, keepdims=True) <= _N_CUTS
    running = np.cumsum(np.where(is_few, gaps > 0, shares), axis=1)
    steps = np.where(is_few, 1, running[:, -1:].sum(axis=1, keepdims=True) / (_N_CUTS + 1))
    marks = steps * np.arange(1, _N_CUTS + 1)
    at = [own.searchsorted(wanted) for own, wanted in zip(running, marks, strict=True)]
    return np.take_along_axis(ordered, np.array(at), axis=1)


@kernel
def _fill_bins(geometry: Geometry, points: Points, cuts: Floats, bins: Bins) -> None:
    for row in range(len(points.coords)):
        for c in range(len(cuts)):
            j = natural(bins.columns[c])
            x = points.coords[row, j]
            code = 0
            for at in range(_N_CUTS):
                code += x > cuts[c, at]  # Adding the boolean avoids a branch.
            code = code if x == x else TABLE_SIZE - 1
            bins.codes[row // BYTE_LANES, c, row % BYTE_LANES] = code
            bins.lowest[c, code] = min(bins.lowest[c, code], x)
            bins.highest[c, code] = max(bins.highest[c, code], x)
            if geometry.form == EXPECTED:
                cost = points.missing_costs[row, j]
                bins.missing_costs[c, code] = min(bins.missing_costs[c, code], cost)


@inline
def weigh_query(geometry: Geometry, bins: Bins, queries: Points, q: int, state: State) -> None:
    """Begin the query's state, with the weight of its columns in the quanta of the bins."""
    reset_state(state, _CEILING)
    for j in geometry.active:
        if geometry.form == EXPECTED or queries.coords[q, j] == queries.coords[q, j]:
            state.weight += geometry.weights[j] * bins.scale / (1 << bins.shift)
    state.optional_weight = state.weight


@inline
def fill_tables(
    geometry: Geometry, bins: Bins, queries: Points, q: int, charged: float, tables: Array
) -> None:
    """The difference to each bin's nearest value, plus the charge for any weight left out."""
    for half in range(len(bins.lowest) * TABLE_SIZE // FEW_LANES):
        j = natural(bins.columns[half // (TABLE_SIZE // FEW_LANES)])
        zeros = few_zeros()
        x = queries.coords[q, j]
        nearest = minimum(broadcast_like(zeros, x), load_like(zeros, bins.highest, half))
        nearest = maximum(nearest, load_like(zeros, bins.lowest, half))
        costs = load_like(zeros, bins.missing_costs, half)
        terms, weights = column_sums(geometry, j, queries, q, queries, nearest, costs)
        terms += (weights - geometry.weights[j]) * (-charged if x == x else 0.0)
        store(tables, half * FEW_LANES, to_uint8(minimum(terms * bins.scale, 255.0)))


@inline
def tile_bounds(bins: Bins, tile: int, tables: Array) -> Vector:
    """Lower bounds from the query whose tables these are to the rows of a tile."""
    codes = bins.codes[tile]
    total = zero_bytes()
    for group in range(bins.n_groups):
        sums = zero_bytes()
        column = group
        while column < len(codes):  # Neighbouring columns are often alike, so groups take turns.
            sums += look_up(load_like(sums, codes, column), tables, column)
            column += bins.n_groups
        total += sums >> bins.shift
    barrier_row = 1 if tile == len(bins.codes) - 1 else 0
    return minimum(total, _CEILING) | load_like(total, bins.barriers, barrier_row)
