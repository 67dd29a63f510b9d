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

from nearkin.gp.cholesky import factorize, row_start, solve
from nearkin.gp.neighborhoods import (
    Columns,
    Neighborhoods,
    column_differences,
    fill_distances,
    gather,
    query_in_lane,
    room_for_pairs,
    survey_columns,
)
from nearkin.gp.pair_tables import pair_tables, tabulated_columns
from nearkin.metrics.geometry import EXPECTED, Geometry
from nearkin.runtime.arrays import Floats, Ints, aligned_empty, blocks
from nearkin.runtime.compiler import inline, kernel, natural
from nearkin.runtime.vectors import (
    FEW_LANES,
    RUN,
    Vector,
    Vectors,
    all_equal,
    as_vectors,
    few_zeros,
    lane,
    minimum,
    multiply_add,
    sign,
    square_root,
    store,
    where_equal,
    with_lane,
)

N_LEARNING_NEIGHBORS = 16
_TABULATED_QUERIES = 128  # whose `pair_tables` stay in the cache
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
    by_coordinate: Floats  # (query, member of its neighbourhood, coordinate)

    def take(self, block: slice) -> "Gradients":
        return Gradients(*(each[block] for each in self))


_NO_GRADIENTS = Gradients(np.empty(0), _EMPTY, _EMPTY, np.empty((0, 0, 0)))


class _System(NamedTuple):
    """One group's linear systems. The first three go by pair, and the others by member."""

    l1: Vectors
    l2: Vectors  # squared
    lower: Vectors  # of the covariance matrix, and then of its Cholesky factor
    diagonal: Vectors
    sample_weights: Vectors
    is_present: Vectors  # 0 for an empty slot, and else 1
    weights: Vectors  # u, and -1 for the query
    adjoint: Vectors
    spare: Vectors


class _Buffers(NamedTuple):
    """The arrays behind `Columns` and `_System`. Their floats have the lanes as their last axis."""

    cells: Floats
    missing_costs: Floats
    is_plain: Ints
    varying: Ints
    tables: Floats  # of every group
    slots: Ints
    sample_weights: Floats
    is_present: Floats
    by_pair: Floats  # three vectors for each pair, and four for each member, to work in
    by_member: Floats


def fill_weights(near: Neighborhoods, covariance: Covariance, out: Floats) -> None:
    """Write each neighbour's kriging weight."""
    _krige_in_blocks(near, covariance, out, _EMPTY, _EMPTY, _NO_GRADIENTS)


def fill_gradients(
    near: Neighborhoods, covariance: Covariance, values: Floats, own_values: Floats, out: Gradients
) -> None:
    """Compare the queries' `own_values` with those kriged from the points' `values`.

    `out.by_weight` starts as zeros. It has no columns unless the distance is a sum over them.
    """
    _krige_in_blocks(near, covariance, _EMPTY, values, own_values, out)


@kernel
def add_weighted(weights: Floats, positions: Ints, values: Floats, out: Floats) -> None:
    """Add each query's `weights` times its neighbours' rows of `values`."""
    for q in range(len(out)):
        for a in range(positions.shape[1]):
            if positions[q, a] < len(values):
                for c in range(out.shape[1]):
                    out[q, c] += weights[q, a] * values[positions[q, a], c]


def _krige_in_blocks(
    near: Neighborhoods,
    covariance: Covariance,
    weights: Floats,
    values: Floats,
    own_values: Floats,
    gradients: Gradients,
) -> None:
    n_queries, size = near.positions.shape
    if not n_queries:
        return
    n_columns = len(near.geometry.weights)
    tabulated = tabulated_columns(near.geometry)
    if len(tabulated) and n_queries > _TABULATED_QUERIES:
        for block in blocks(n_queries, _TABULATED_QUERIES):
            own = own_values[block], gradients.take(block)
            _krige_in_blocks(near.take(block), covariance, weights[block], values, *own)
        return
    slots = np.zeros(n_columns, np.int64)
    for slot, j in enumerate(tabulated):
        slots[j] = slot
    by_cell = aligned_empty((2, n_columns, size + RUN, FEW_LANES), np.float64)
    by_member = aligned_empty((6, size + 1, FEW_LANES), np.float64)
    buffers = _Buffers(
        cells=by_cell[0],
        missing_costs=by_cell[1],
        is_plain=np.empty(n_columns, np.int64),
        varying=np.empty(n_columns, np.int64),
        tables=pair_tables(near, tabulated),
        slots=slots,
        sample_weights=by_member[0],
        is_present=by_member[1],
        by_pair=aligned_empty((3, room_for_pairs(size), FEW_LANES), np.float64),
        by_member=by_member[2:],
    )
    _krige_all(near, covariance, buffers, weights, values, own_values, gradients)


@kernel
def _krige_all(
    near: Neighborhoods,
    covariance: Covariance,
    buffers: _Buffers,
    weights: Floats,
    values: Floats,
    own_values: Floats,
    gradients: Gradients,
) -> None:
    """Fill `weights` or `gradients`, whichever has rows. Two kernels would compile twice."""
    geometry = near.geometry
    size = near.positions.shape[1]
    by_pair = as_vectors(buffers.by_pair)
    by_member = as_vectors(buffers.by_member)
    system = _System(
        l1=by_pair[0],
        l2=by_pair[1],
        lower=by_pair[2],
        diagonal=by_member[0],
        sample_weights=as_vectors(buffers.sample_weights),
        is_present=as_vectors(buffers.is_present),
        weights=by_member[1],
        adjoint=by_member[2],
        spare=by_member[3],
    )
    for group in range(len(buffers.tables)):
        columns = Columns(
            cells=as_vectors(buffers.cells),
            missing_costs=as_vectors(buffers.missing_costs),
            is_plain=buffers.is_plain,
            varying=buffers.varying,
            tables=as_vectors(buffers.tables)[group],
            slots=buffers.slots,
        )
        gather(near, group, near.points.coords, near.queries.coords, buffers.cells)
        n_varying, has_missing = survey_columns(geometry, columns, size)
        if has_missing and geometry.form == EXPECTED:
            costs = buffers.missing_costs
            gather(near, group, near.points.missing_costs, near.queries.missing_costs, costs)
        _gather_sample_weights(near, group, buffers.sample_weights, buffers.is_present)
        fill_distances(geometry, columns, n_varying, size, system.l1, system.l2)
        _solve_for_weights(covariance, system)
        for a in range(weights.shape[1]):
            _write(system.weights[a], weights[:, a], group)
        if len(gradients.errors):
            errors = _errors_and_adjoint(near, group, system, values, own_values)
            _write(errors, gradients.errors, group)
            _fill_by_parameter(covariance, system, gradients.by_parameter, group)
            _fill_by_column(geometry, columns, system, gradients, group)


@inline
def _write(vector: Vector, out: Floats, group: int) -> None:
    """Each lane to the place of its query."""
    first = natural(group * FEW_LANES)
    for at in range(FEW_LANES):
        if first + at < len(out):
            out[first + at] = lane(vector, at)


@inline
def _gather_sample_weights(
    near: Neighborhoods, group: int, out: Floats, is_present: Floats
) -> None:
    size = near.positions.shape[1]
    for at in range(FEW_LANES):
        rows = near.positions[query_in_lane(near, group, at)]
        for a in range(size):
            is_there = rows[a] < len(near.points.coords)
            is_present[a, at] = is_there
            out[a, at] = near.sample_weights[natural(rows[a])] if is_there else 1.0
        is_present[size, at] = 1.0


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
def _solve_for_weights(covariance: Covariance, system: _System) -> None:
    """An empty slot has no covariance with any other member, and so gets a weight of 0."""
    size = len(system.weights) - 1
    mixing_weight = covariance.mixing_weight
    nuggets = few_zeros() + covariance.nugget
    for _ in range(16):  # cosine distance is no metric, and may need a larger nugget
        for a in range(size + 1):
            for b in range(a):
                pair = row_start(a) + b
                exponential = _exp_of_minus(system.l1[pair] * covariance.bandwidth)
                entry = multiply_add(exponential, 1 - mixing_weight, covariance.constant)
                if mixing_weight:
                    r = square_root(system.l2[pair]) * covariance.inverse_length_scale
                    entry = multiply_add(_exp_of_minus(r) * (r + 1.0), mixing_weight, entry)
                system.lower[pair] = entry * (system.is_present[a] * system.is_present[b])
        for a in range(size):
            system.diagonal[a] = nuggets / system.sample_weights[a] + (1 + covariance.constant)
        failures = factorize(system.lower, system.diagonal, size) * 0.0  # NaN or 0
        if all_equal(failures, 0.0):
            break
        nuggets = where_equal(failures, 0.0, nuggets, nuggets * 4.0)

    for b in range(size):
        system.weights[b] = system.lower[row_start(size) + b]
    solve(system.lower, system.diagonal, size, system.weights)
    system.weights[size] = few_zeros() - 1.0


@inline
def _errors_and_adjoint(
    near: Neighborhoods, group: int, system: _System, values: Floats, own_values: Floats
) -> Vector:
    """The squared errors, and the first step of the adjoint method.

    A change dK of the matrix and dk of the right-hand side changes the squared error by
    adjoint' (dk - dK u), so this one more solve gives every derivative.
    """
    size = len(system.weights) - 1
    squares = few_zeros()
    for a in range(size + 1):
        system.adjoint[a] = few_zeros()
    for c in range(values.shape[1]):
        error = few_zeros()
        for a in range(size + 1):
            own = few_zeros()
            for at in range(FEW_LANES):
                q = query_in_lane(near, group, at)
                if a == size:
                    own = with_lane(own, own_values[q, c], at)
                elif near.positions[q, a] < len(values):
                    own = with_lane(own, values[natural(near.positions[q, a]), c], at)
            system.spare[a] = own
            error = multiply_add(system.weights[a], own, error)
        squares = multiply_add(error, error, squares)
        for a in range(size):
            system.adjoint[a] += error * system.spare[a] * 2.0
    solve(system.lower, system.diagonal, size, system.adjoint)
    return squares


@inline
def _fill_by_parameter(covariance: Covariance, system: _System, out: Floats, group: int) -> None:
    """The error's derivatives by the hyperparameters.

    `l1` and `l2` are then left with its derivatives by each L1, and by each L2^2 / 2.
    """
    size = len(system.weights) - 1
    mixing_weight = covariance.mixing_weight
    weights = system.weights
    adjoint = system.adjoint

    by_bandwidth = by_nugget = by_constant = by_mixing_weight = by_scale = few_zeros()
    for a in range(size):
        by_nugget -= adjoint[a] * weights[a] / system.sample_weights[a]
        by_constant -= adjoint[a] * weights[a]
    for a in range(size + 1):
        for b in range(a):
            pair = row_start(a) + b
            by_entry = (adjoint[a] * weights[b] + weights[a] * adjoint[b]) * -1.0
            by_constant += by_entry
            l1 = system.l1[pair]
            exponential = _exp_of_minus(l1 * covariance.bandwidth) * by_entry
            by_l1 = exponential * (covariance.bandwidth * (mixing_weight - 1))
            by_bandwidth += by_l1 * l1
            r = square_root(system.l2[pair]) * covariance.inverse_length_scale
            decay = _exp_of_minus(r) * by_entry
            by_mixing_weight += decay * (r + 1.0) - exponential
            by_half_square = decay * -mixing_weight  # by r^2 / 2
            by_scale += by_half_square * r * r
            system.l1[pair] = by_l1
            system.l2[pair] = by_half_square * covariance.inverse_length_scale**2

    derivatives = (
        by_bandwidth,
        by_nugget * covariance.nugget,
        by_constant * covariance.constant,
        by_mixing_weight * (mixing_weight * (1 - mixing_weight)),
        by_scale,
    )
    for at in range(N_PARAMETERS):
        _write(derivatives[at], out[:, at], group)


@inline
def _fill_by_column(
    geometry: Geometry, columns: Columns, system: _System, out: Gradients, group: int
) -> None:
    """Carry the derivatives that `_fill_by_parameter` left on to the coordinates and weights."""
    n_members = len(system.weights)
    n_coordinates = out.by_coordinate.shape[2]
    by_cell = system.spare
    for j in range(n_coordinates):
        slope = geometry.slopes[j]
        for a in range(n_members):
            own = few_zeros()
            for b in range(a):
                pair = row_start(a) + b
                apart = (columns.cells[j, a] - columns.cells[j, b]) * slope
                change = multiply_add(system.l2[pair], apart, system.l1[pair] * sign(apart))
                own += change
                by_cell[b] -= change
            by_cell[a] = own
        for a in range(n_members):
            _write(by_cell[a] * slope, out.by_coordinate[:, a, j], group)

    differences = system.lower  # whose factor is no longer needed
    for at in range(out.by_weight.shape[1]):
        j = natural(n_coordinates + at)
        if not geometry.weights[j]:
            continue
        for a in range(n_members):
            for b in range(0, a, RUN):
                run = column_differences(geometry, columns, j, a, natural(b))
                store(differences, row_start(a) + b, run)
        total = few_zeros()
        for pair in range(row_start(n_members)):
            by_difference = multiply_add(system.l2[pair], differences[pair], system.l1[pair])
            total += by_difference * differences[pair]
        _write(total, out.by_weight[:, at], group)
