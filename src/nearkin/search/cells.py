"""Rows as 4-bit codes, and bounds from lookup tables: a VA-file, scanned as in PQ Fast Scan.

A column's values are cut into 15 cells, and missing values make a 16th. A query holds a byte for
each cell: the least that a row there adds to the distance. One instruction looks up a whole vector
of rows, so this is twice as fast as a 16-bit grid. Its bounds let a few more rows through, and too
many where a table is wide or very dense.
"""

from typing import NamedTuple

import numpy as np

from nearkin.metrics.distances import column_sums
from nearkin.metrics.geometry import EXPECTED, SET, Geometry, Points
from nearkin.runtime.arrays import Array, Floats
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
from nearkin.search.limits import State, start
from nearkin.search.results import Reference
from nearkin.search.tree import aligned_empty

_N_CUTS = TABLE_SIZE - 2
_SAMPLE_ROWS = 512
_GROUP = 12  # the most columns that are summed in bytes, before the sum is widened
_TYPICAL = 200  # what a group adds between two random rows. Near rows stay well below saturation.
_MOST_COLUMNS = 128
_CEILING = 254  # one below the bound of an empty lane


class Cells(NamedTuple):
    """Arrays go by the geometry's active columns."""

    codes: Array  # (n_tiles, n_columns, BYTE_LANES)
    lowest: Floats  # (n_columns, TABLE_SIZE), of the values in each cell
    highest: Floats
    missing_costs: Floats  # the least in each cell
    barriers: (
        Array  # (2, BYTE_LANES): nothing, and the highest bound in the last tile's empty lanes
    )
    n_groups: int
    shift: int  # of each group's sum, to the right
    scale: float  # quanta in a unit of weight, before the shift


def can_look_up(reference: Reference) -> bool:
    geometry = reference.geometry
    return bool(
        CAN_LOOK_UP
        and geometry.form <= EXPECTED
        and len(geometry.active) <= _MOST_COLUMNS
        and geometry.comparisons[geometry.active].max() < SET
        and not len(reference.ranks)
    )


def make_cells(reference: Reference) -> Cells:
    geometry, points = reference.geometry, reference.points
    active, n_rows = geometry.active, points.n_rows
    rows = np.arange(min(n_rows, _SAMPLE_ROWS)) * 2654435761 % n_rows  # a prime, to shuffle them
    sample = np.ascontiguousarray(points.coords[rows].T[active])
    slopes, weights = geometry.slopes[active, None], geometry.weights[active, None]

    def differences(values: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.minimum(np.fmax(np.abs(np.diff(values)) * slopes, 0), weights)

    sums = np.sort(differences(sample).sum(axis=0))
    typical = sums[(len(sums) + (sums == 0).sum()) // 2] if sums.any() else geometry.total
    n_groups = -(-len(active) // _GROUP)
    sample.sort()
    shape = len(active), TABLE_SIZE
    cells = Cells(
        aligned_empty((-(-n_rows // BYTE_LANES), len(active), BYTE_LANES), np.uint8),
        np.full(shape, np.inf),
        np.full(shape, -np.inf),
        np.full(shape, np.inf),
        np.array([[0], [255]], np.uint8) * (np.arange(BYTE_LANES) > (n_rows - 1) % BYTE_LANES),
        n_groups,
        n_groups.bit_length() - 1,
        _TYPICAL * n_groups / max(float(typical), 1e-100),
    )
    cells.codes[-1] = 0
    _fill_cells(geometry, points, _cuts(sample, differences(sample)), cells)
    cells.lowest[:, -1] = cells.highest[:, -1] = np.nan
    return cells


def _cuts(ordered: Floats, gaps: Floats) -> Floats:
    """For each row of sorted values, the last value of each cell but the highest.

    Their density follows the root of the values' density, which gives the least mean error
    (Panter and Dite). Where there are few values, each gets a cell.
    """
    is_step = np.pad(gaps > 0, ((0, 0), (0, 1)))
    places = np.arange(1, ordered.shape[1] + 1)
    counts = np.diff(np.maximum.accumulate(is_step * places, axis=1), prepend=0)
    shares = np.sqrt(counts[:, :-1] * gaps)
    shares = np.minimum(shares, shares.sum(axis=1, keepdims=True) / _N_CUTS)  # or cuts would meet
    is_few = is_step.sum(axis=1, keepdims=True) <= _N_CUTS
    running = np.cumsum(np.where(is_few, gaps > 0, shares), axis=1)
    steps = np.where(is_few, 1, running[:, -1:].sum(axis=1, keepdims=True) / (_N_CUTS + 1))
    marks = steps * np.arange(1, _N_CUTS + 1)
    at = [own.searchsorted(wanted) for own, wanted in zip(running, marks, strict=True)]
    return np.take_along_axis(ordered, np.array(at), axis=1)


@kernel
def _fill_cells(geometry: Geometry, points: Points, cuts: Floats, cells: Cells) -> None:
    for row in range(len(points.coords)):
        for c in range(len(cuts)):
            j = natural(geometry.active[c])
            x, cell = points.coords[row, j], 0
            for at in range(_N_CUTS):
                cell += x > cuts[c, at]
            cell = cell if x == x else TABLE_SIZE - 1
            cells.codes[row // BYTE_LANES, c, row % BYTE_LANES] = cell
            cells.lowest[c, cell] = min(cells.lowest[c, cell], x)
            cells.highest[c, cell] = max(cells.highest[c, cell], x)
            if geometry.form == EXPECTED:
                cost = points.missing_costs[row, j]
                cells.missing_costs[c, cell] = min(cells.missing_costs[c, cell], cost)


@inline
def weigh_query(geometry: Geometry, cells: Cells, queries: Points, q: int, state: State) -> None:
    start(state, _CEILING)
    for j in geometry.active:
        if geometry.form == EXPECTED or queries.coords[q, j] == queries.coords[q, j]:
            state.weight += geometry.weights[j] * cells.scale / (1 << cells.shift)
    state.optional_weight = state.weight


@inline
def fill_tables(
    geometry: Geometry, cells: Cells, queries: Points, q: int, charged: float, tables: Array
) -> None:
    """The difference to each cell's nearest value, plus the charge for any weight left out."""
    for half in range(len(cells.lowest) * TABLE_SIZE // FEW_LANES):
        j, zeros = natural(geometry.active[half // (TABLE_SIZE // FEW_LANES)]), few_zeros()
        x = queries.coords[q, j]
        nearest = minimum(broadcast_like(zeros, x), load_like(zeros, cells.highest, half))
        nearest = maximum(nearest, load_like(zeros, cells.lowest, half))
        costs = load_like(zeros, cells.missing_costs, half)
        terms, weights = column_sums(geometry, j, queries, q, queries, nearest, costs)
        terms += (weights - geometry.weights[j]) * (-charged if x == x else 0.0)
        store(tables, half * FEW_LANES, to_uint8(minimum(terms * cells.scale, 255.0)))


@inline
def tile_bounds(cells: Cells, tile: int, tables: Array) -> Vector:
    total, codes = zero_bytes(), cells.codes[tile]
    for group in range(cells.n_groups):
        sums, column = zero_bytes(), group
        while column < len(codes):  # neighbouring columns are often alike, so groups take turns
            sums += look_up(load_like(sums, codes, column), tables, column)
            column += cells.n_groups
        total += sums >> cells.shift
    return minimum(total, _CEILING) | load_like(total, cells.barriers, tile == len(cells.codes) - 1)
