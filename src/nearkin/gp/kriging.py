"""Local kriging (a nearest-neighbour Gaussian process), and the gradient of its error.

A query's value is predicted as u'y from the values y of its neighbours. With K the covariances
among them, k those to the query, and W their sample weights, the kriging weights u solve

    (K + nugget W^-1) u = k.

The covariance of two rows mixes an exponential kernel of their L1 distance with a Matérn 3/2
kernel of their L2 distance, and adds a constant kernel c:

    (1 - m) exp(-bandwidth L1) + m (1 + r) exp(-r) + c,    r = L2 / length scale.

See Rasmussen and Williams (2006), Gaussian Processes for Machine Learning, chapters 2 and 4; and
for the use of neighbours alone, Vecchia (1988), Estimation and model identification for continuous
spatial processes.
"""

from typing import NamedTuple

import numpy as np

from nearkin.gp.cholesky import factorize, solve
from nearkin.gp.neighborhoods import (
    CELL_STRIDE,
    N_NEIGHBORS,
    QUERY,
    Buffers,
    Neighborhoods,
    SetWorkspace,
    Workspace,
    column_differences,
    fill_distances,
    gather_cells,
    matrix_row,
    set_workspace,
    workspace_buffers,
)
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.compiler import inline, kernel
from nearkin.runtime.vectors import DOUBLE_LANES, Vector, filled, load, minimum, multiply_add, store

N_LEARNING_NEIGHBORS = DOUBLE_LANES  # a row of each matrix is then one vector
_EMPTY = np.empty((0, 0))


class Covariance(NamedTuple):
    """The hyperparameters. Variances are relative to the part that fades with distance."""

    bandwidth: float  # the rate at which the exponential kernel falls
    nugget: float  # the variance that is a row's own
    constant: float  # c, the variance that a whole neighbourhood shares
    mixing_weight: float = 0.0  # m, the share of the Matérn kernel
    inverse_length_scale: float = 1.0  # of the Matérn kernel: r for a unit of L2


N_PARAMETERS = len(Covariance._fields)


class Gradients(NamedTuple):
    """Each query's squared error, and its derivatives.

    The first columns may be learned coordinates, which are plain numbers. The derivatives are by
    the cells of those, and by the weights of the columns after them.
    """

    errors: Floats
    by_parameter: Floats  # by the logs of `Covariance`, but by the logit of the mixing weight
    by_weight: Floats  # by the log of each column's weight
    by_coordinate: Floats  # (query, coordinate, neighbour); the query's own is minus their sum


def fill_weights(near: Neighborhoods, covariance: Covariance, out: Floats) -> None:
    """Write each neighbour's kriging weight."""
    buffers = workspace_buffers(near.geometry)
    sets = set_workspace(near.geometry)
    no_gradients = Gradients(np.empty(0), _EMPTY, _EMPTY, np.empty((0, 0, 0)))
    _krige_all(near, covariance, buffers, sets, out, _EMPTY, _EMPTY, no_gradients)


def fill_gradients(
    near: Neighborhoods, covariance: Covariance, values: Floats, own_values: Floats, out: Gradients
) -> None:
    """Compare the queries' `own_values` with those kriged from the points' `values`.

    A query has `N_LEARNING_NEIGHBORS` at most, and `out` starts as zeros.
    """
    buffers = workspace_buffers(near.geometry)
    sets = set_workspace(near.geometry)
    _krige_all(near, covariance, buffers, sets, _EMPTY, values, own_values, out)


@kernel
def add_weighted(weights: Floats, positions: Ints, values: Floats, out: Floats) -> None:
    """Add each query's `weights` times its neighbours' rows of `values`."""
    for q in range(len(out)):
        for a in range(positions.shape[1]):
            if positions[q, a] < len(values):
                for c in range(out.shape[1]):
                    out[q, c] += weights[q, a] * values[positions[q, a], c]


@kernel
def _krige_all(
    near: Neighborhoods,
    covariance: Covariance,
    buffers: Buffers,
    sets: SetWorkspace | None,
    weights: Floats,
    values: Floats,
    own_values: Floats,
    gradients: Gradients,
) -> None:
    """Fill `weights` or `gradients`, whichever has rows. One kernel is compiled only once."""
    columns, matrices, lists = buffers
    vectors = matrices[3]
    work = Workspace(
        cells=columns[0],
        missing_costs=columns[1],
        is_plain=lists[0],
        linear_cells=columns[2],
        other_columns=lists[1],
        n_columns=lists[2],
        l1=matrices[0],
        l2=matrices[1],
        factors=matrices[2],
        inverse_pivots=vectors[0],
        lanes=vectors[1],
        adjoint=vectors[2],
    )
    for q in range(max(len(weights), len(gradients.errors))):
        size = _krige(near, q, covariance, work, sets)
        for a in range(weights.shape[1]):
            weights[q, a] = work.factors[QUERY, a]
        if len(gradients.errors):
            rows = near.positions[q]
            _fill_error_and_adjoint(rows, q, size, work, values, own_values, gradients.errors)
            if size:  # without neighbours, the matrices still hold the last query's derivatives
                _fill_by_parameter(near, q, size, covariance, work, gradients.by_parameter)
                _fill_by_column(near, q, size, work, sets, gradients)


@inline
def _exp_of_minus(x: Vector) -> Vector:
    """exp(-x) within 1e-13, as the 64th power of a short series; libm's would not vectorise."""
    x = minimum(x, 32.0) * (-1 / 64)
    series = multiply_add(x, 1 / 5040, 1 / 720)
    for coefficient in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = multiply_add(series, x, coefficient)
    for _ in range(6):
        series = series * series
    return series


@inline
def _krige(
    near: Neighborhoods, q: int, covariance: Covariance, work: Workspace, sets: SetWorkspace | None
) -> int:
    """Leave query q's kriging weights in `work.factors[QUERY]`, and return their number."""
    mixing_weight = covariance.mixing_weight
    nugget = covariance.nugget
    matrix = work.factors
    size = gather_cells(near, q, work)
    fill_distances(near, q, size, mixing_weight > 0, work, sets)
    for _ in range(16):  # cosine distance is no metric, and may need a larger nugget
        for step in range(size + 1):
            a, first = matrix_row(step, size)
            for at in range(a * N_NEIGHBORS + first, a * N_NEIGHBORS + size, DOUBLE_LANES):
                exponential = _exp_of_minus(load(work.l1, at) * covariance.bandwidth)
                entries = multiply_add(exponential, 1 - mixing_weight, covariance.constant)
                if mixing_weight:
                    r = load(work.l2, at) * covariance.inverse_length_scale
                    matern = _exp_of_minus(r) * (r + 1.0)
                    entries = multiply_add(matern, mixing_weight, entries)
                store(matrix, at, entries)
        for a in range(size):
            noise = nugget / near.sample_weights[near.positions[q, a]]
            matrix[a, a] = 1 + covariance.constant + noise
        if factorize(matrix, size, work.inverse_pivots):
            break
        nugget *= 4
    solve(matrix, work.inverse_pivots, size, matrix[QUERY])
    for a in range(size, N_NEIGHBORS):
        matrix[QUERY, a] = 0.0
    return size


@inline
def _sum_lanes(vector: Vector, lanes: Floats) -> float:
    store(lanes, 0, vector)
    total = 0.0
    for lane in range(DOUBLE_LANES):
        total += lanes[lane]
    return total


@inline
def _fill_error_and_adjoint(
    rows: Ints,
    q: int,
    size: int,
    work: Workspace,
    values: Floats,
    own_values: Floats,
    errors: Floats,
) -> None:
    """The first step of the adjoint method, once `_krige` has run.

    A change dK of the matrix and dk of the right-hand side changes the squared error by
    adjoint' (dk - dK u), so this one more solve gives every derivative.
    """
    weights = work.factors[QUERY]
    adjoint = work.adjoint
    store(adjoint, 0, filled(0.0))
    for c in range(values.shape[1]):
        error = -own_values[q, c]
        for a in range(size):
            error += weights[a] * values[rows[a], c]
        errors[q] += error * error
        for a in range(size):
            adjoint[a] += 2 * error * values[rows[a], c]
    solve(work.factors, work.inverse_pivots, size, adjoint)
    for a in range(size, DOUBLE_LANES):
        adjoint[a] = 0.0


@inline
def _fill_by_parameter(
    near: Neighborhoods, q: int, size: int, covariance: Covariance, work: Workspace, out: Floats
) -> None:
    """The error's derivatives by the hyperparameters.

    `work.l1` and `work.l2` are then left with its derivatives by each L1, and by each L2^2 / 2.
    """
    mixing_weight = covariance.mixing_weight
    weights = work.factors[QUERY]
    adjoint = work.adjoint
    weight_vector = load(weights, 0)
    adjoint_vector = load(adjoint, 0)

    by_nugget = 0.0
    for a in range(size):
        by_nugget -= adjoint[a] * weights[a] / near.sample_weights[near.positions[q, a]]
    adjoint_sum = _sum_lanes(adjoint_vector, work.lanes)
    by_constant = adjoint_sum * (1 - _sum_lanes(weight_vector, work.lanes))

    by_bandwidth = by_mixing_weight = by_scale = filled(0.0)
    for step in range(size + 1):
        a = matrix_row(step, size)[0]
        at = a * N_NEIGHBORS
        by_entry = adjoint_vector
        if a != QUERY:
            # Each pair of neighbours stands twice in the square, so each place takes half.
            store(work.lanes, 0, (adjoint_vector * weights[a] + weight_vector * adjoint[a]) * -0.5)
            work.lanes[a] = 0.0
            by_entry = load(work.lanes, 0)
        l1 = load(work.l1, at)
        r = load(work.l2, at) * covariance.inverse_length_scale
        exponential = _exp_of_minus(l1 * covariance.bandwidth) * by_entry
        decay = _exp_of_minus(r) * by_entry
        by_mixing_weight += decay * (r + 1.0) - exponential
        by_l1 = exponential * (covariance.bandwidth * (mixing_weight - 1))
        by_half_square = decay * -mixing_weight  # by r^2 / 2
        by_bandwidth += by_l1 * l1
        by_scale += by_half_square * r * r
        store(work.l1, at, by_l1)
        store(work.l2, at, by_half_square * covariance.inverse_length_scale**2)

    out[q, 0] = _sum_lanes(by_bandwidth, work.lanes)
    out[q, 1] = covariance.nugget * by_nugget
    out[q, 2] = covariance.constant * by_constant
    out[q, 3] = mixing_weight * (1 - mixing_weight) * _sum_lanes(by_mixing_weight, work.lanes)
    out[q, 4] = _sum_lanes(by_scale, work.lanes)


@inline
def _fill_by_column(
    near: Neighborhoods,
    q: int,
    size: int,
    work: Workspace,
    sets: SetWorkspace | None,
    out: Gradients,
) -> None:
    """Carry the derivatives that `_fill_by_parameter` left on to the coordinates and weights."""
    geometry = near.geometry
    n_coordinates = out.by_coordinate.shape[1]
    for j in geometry.active:
        if j >= n_coordinates + out.by_weight.shape[1]:
            break
        sums = filled(0.0)
        for step in range(size + 1):
            a = matrix_row(step, size)[0]
            by_l1 = load(work.l1, a * N_NEIGHBORS)
            by_half_square = load(work.l2, a * N_NEIGHBORS)
            if j < n_coordinates:
                gaps = (load(work.cells, j * CELL_STRIDE) - work.cells[j, a]) * geometry.slopes[j]
                # A huge multiple of a number, clipped to [-1, 1], is its sign.
                minus_signs = minimum(minimum(gaps * 1e300, 1.0) * -1.0, 1.0)
                change = by_half_square * gaps - by_l1 * minus_signs
                n_places = 1.0 if a == QUERY else 2.0
                sums = multiply_add(change, n_places, sums)
            else:
                terms = column_differences(near, work, sets, j, a, 0)
                sums = multiply_add(multiply_add(by_half_square, terms, by_l1), terms, sums)
        if j < n_coordinates:
            at = (q * n_coordinates + j) * DOUBLE_LANES
            store(out.by_coordinate, at, sums * geometry.slopes[j])
        else:
            out.by_weight[q, j - n_coordinates] = _sum_lanes(sums, work.lanes)
