"""Local kriging: how much each neighbour's residual says about a row's own.

With D the distances among the neighbours and d those to the row, the neighbours' shares u solve

    (exp(-bandwidth D) + level + nugget I) u = exp(-bandwidth d) + level.

Under Gower, D is the weighted sum of differences. Its matrix is then positive definite.
"""

from typing import NamedTuple

import numpy as np

from nearkin.metrics.distances import distance, jaccard
from nearkin.metrics.geometry import CYCLE, EXPECTED, SET, Geometry, Points
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.compiler import inline, kernel
from nearkin.runtime.vectors import (
    DOUBLE_LANES,
    Vector,
    filled,
    gap,
    load,
    minimum,
    multiply_add,
    store,
    where_equal,
)

N_NEIGHBORS = 64
# Matrices have a row for each neighbour and a last one for the query. Among the neighbours only
# the upper triangle counts, rounded out to whole vectors.
_QUERY = N_NEIGHBORS
_SKIPPED_COST = 0.5  # the smallest fixed cost that keeps the matrix positive definite


class Covariance(NamedTuple):
    """Relative to the variance of the part of the residuals that fades with distance."""

    bandwidth: float
    nugget: float  # the variance that is a row's own
    level: float  # the variance that a whole neighbourhood shares


class Neighborhoods(NamedTuple):
    """Query q's neighbours are the rows `positions[q]` of `points`, up to the first empty slot."""

    geometry: Geometry
    points: Points
    queries: Points
    positions: Ints


@inline
def _size(near: Neighborhoods, q: int) -> int:
    size = 0
    while size < near.positions.shape[1] and near.positions[q, size] < len(near.points.coords):
        size += 1
    return size


@inline
def _row(step: int, size: int) -> tuple[int, int]:
    """For step 0 to `size`: a matrix row, and the column of its first vector."""
    return (_QUERY, 0) if step == size else (step, step - step % DOUBLE_LANES)


@inline
def _clear(matrix: Floats, size: int) -> None:
    for step in range(size + 1):
        a, first = _row(step, size)
        for b in range(first, size, DOUBLE_LANES):
            store(matrix, a * N_NEIGHBORS + b, filled(0.0))


@inline
def _add_column(near: Neighborhoods, q: int, size: int, j: int, cells: Floats, out: Floats) -> None:
    """Add column j's weighted differences to the matrix `out`."""
    geometry, points, queries = near.geometry, near.points, near.queries
    weight, slope = geometry.weights[j], geometry.slopes[j]
    values, costs = cells[0], cells[1]
    values[_QUERY] = queries.coords[q, j]
    has_missing = values[_QUERY] != values[_QUERY]
    for a in range(size):
        values[a] = points.coords[near.positions[q, a], j]
        has_missing |= values[a] != values[a]
    if has_missing:
        expected = geometry.form == EXPECTED
        costs[_QUERY] = weight * (queries.missing_costs[q, j] if expected else _SKIPPED_COST)
        for a in range(size):
            cost = points.missing_costs[near.positions[q, a], j] if expected else _SKIPPED_COST
            costs[a] = weight * cost
    for step in range(size + 1):
        a, first = _row(step, size)
        x = values[a]
        if geometry.comparisons[j] == SET and x == x:
            starts = queries.set_starts if a == _QUERY else points.set_starts
            members = queries.set_members if a == _QUERY else points.set_members
            for b in range(0 if a == _QUERY else a, size):
                y = values[b]
                if y == y:
                    part = jaccard(
                        starts, members, int(x), points.set_starts, points.set_members, int(y)
                    )
                    out[a, b] += weight * part
                else:
                    out[a, b] += costs[a]
            continue
        for b in range(first, size, DOUBLE_LANES):
            others = load(values, b)
            apart = gap(others, x)
            if geometry.comparisons[j] == CYCLE:
                apart = minimum(apart, gap(apart, 2 * geometry.spans[j]))
            term = minimum(apart * slope, weight)
            if has_missing:
                term = load(costs, b) if x != x else where_equal(others, others, term, costs[a])
            store(out, a * N_NEIGHBORS + b, load(out, a * N_NEIGHBORS + b) + term)


@inline
def _fill_distances(near: Neighborhoods, q: int, size: int, cells: Floats, out: Floats) -> None:
    _clear(out, size)
    geometry, rows = near.geometry, near.positions[q]
    if geometry.form <= EXPECTED:
        for j in geometry.active:
            _add_column(near, q, size, j, cells, out)
        return
    for b in range(size):
        out[_QUERY, b] = distance(geometry, near.queries, q, near.points, rows[b])
        for a in range(b):
            out[a, b] = distance(geometry, near.points, rows[a], near.points, rows[b])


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
def _factorize(matrix: Floats, size: int, inverses: Floats) -> bool:
    """Overwrite with U, where the matrix is U' diag(inverses) U. False if it is not definite."""
    for a in range(size):
        for b in range(a - a % DOUBLE_LANES, size, DOUBLE_LANES):
            row = load(matrix, a * N_NEIGHBORS + b)
            for i in range(a):
                above = load(matrix, i * N_NEIGHBORS + b)
                row = multiply_add(above, -matrix[i, a] * inverses[i], row)
            store(matrix, a * N_NEIGHBORS + b, row)
        if not matrix[a, a] > 0:
            return False
        inverses[a] = 1 / matrix[a, a]
    return True


@inline
def _solve(factors: Floats, inverses: Floats, size: int, x: Floats) -> None:
    """Overwrite the right-hand side `x` with the solution."""
    for a in range(size):
        multiple = x[a] * inverses[a]
        for b in range(a + 1, size):
            x[b] -= multiple * factors[a, b]
    for b in range(size - 1, -1, -1):
        solved = x[b] = x[b] * inverses[b]
        for a in range(b):
            x[a] -= solved * factors[a, b]


@inline
def _solve_shares(
    distances: Floats, size: int, covariance: Covariance, factors: Floats, inverses: Floats
) -> None:
    """Leave the shares in `factors[_QUERY]`."""
    nugget = covariance.nugget
    for _ in range(16):  # cosine distance is no metric, and may need a larger nugget
        for step in range(size + 1):
            a, first = _row(step, size)
            for b in range(first, size, DOUBLE_LANES):
                scaled = load(distances, a * N_NEIGHBORS + b) * covariance.bandwidth
                store(factors, a * N_NEIGHBORS + b, _exp_of_minus(scaled) + covariance.level)
        for a in range(size):
            factors[a, a] = 1 + covariance.level + nugget
        if _factorize(factors, size, inverses):
            break
        nugget *= 4
    _solve(factors, inverses, size, factors[_QUERY])


@kernel
def fill_shares(near: Neighborhoods, covariance: Covariance, out: Floats) -> None:
    """Write each neighbour's share u. `out` starts as zeros."""
    distances, factors = np.zeros((_QUERY + 1, N_NEIGHBORS)), np.zeros((_QUERY + 1, N_NEIGHBORS))
    cells, inverses = np.zeros((2, N_NEIGHBORS + 8)), np.zeros(N_NEIGHBORS)
    for q in range(len(out)):
        size = _size(near, q)
        _fill_distances(near, q, size, cells, distances)
        _solve_shares(distances, size, covariance, factors, inverses)
        for a in range(size):
            out[q, a] = factors[_QUERY, a]


@kernel
def add_weighted(shares: Floats, positions: Ints, values: Floats, out: Floats) -> None:
    """Add each query's `shares` times its neighbours' rows of `values`."""
    for q in range(len(out)):
        for a in range(positions.shape[1]):
            if positions[q, a] < len(values):
                for c in range(out.shape[1]):
                    out[q, c] += shares[q, a] * values[positions[q, a], c]


@inline
def _dot(left: Floats, right: Floats, size: int, lanes: Floats) -> float:
    sums = filled(0.0)
    for step in range(size + 1):
        a, first = _row(step, size)
        for b in range(first, size, DOUBLE_LANES):
            at = a * N_NEIGHBORS + b
            sums = multiply_add(load(left, at), load(right, at), sums)
    store(lanes, 0, sums)
    total = 0.0
    for lane in range(DOUBLE_LANES):
        total += lanes[lane]
    return total


@kernel
def fill_gradients(
    near: Neighborhoods,
    covariance: Covariance,
    residuals: Floats,
    own_residuals: Floats,
    by_column: bool,
    out: Floats,
) -> None:
    """Each query's squared error, and its gradient. `out` starts as zeros.

    A row of `out` holds the error; its derivatives by the logs of the bandwidth, the nugget and
    the level; and, with `by_column`, those by the log of each column's weight.
    """
    shape = (_QUERY + 1, N_NEIGHBORS)
    distances, factors, pulls = np.zeros(shape), np.zeros(shape), np.zeros(shape)
    cells, inverses = np.zeros((2, N_NEIGHBORS + 8)), np.zeros(N_NEIGHBORS)
    adjoint, lanes, shares = np.zeros(N_NEIGHBORS), np.zeros(DOUBLE_LANES), factors[_QUERY]
    for q in range(len(out)):
        size, rows = _size(near, q), near.positions[q]
        _fill_distances(near, q, size, cells, distances)
        _solve_shares(distances, size, covariance, factors, inverses)
        for a in range(N_NEIGHBORS):
            adjoint[a] = 0.0
            shares[a] = shares[a] if a < size else 0.0
        for c in range(residuals.shape[1]):
            error = -own_residuals[q, c]
            for a in range(size):
                error += shares[a] * residuals[rows[a], c]
            out[q, 0] += error * error
            for a in range(size):
                adjoint[a] += 2 * error * residuals[rows[a], c]
        # A change dK of the matrix and dk of the right-hand side changes the squared error by
        # adjoint' (dk - dK u). `pulls` is that change per unit of each distance.
        _solve(factors, inverses, size, adjoint)
        unexplained = 1.0
        for a in range(size):
            out[q, 2] -= covariance.nugget * adjoint[a] * shares[a]
            unexplained -= shares[a]
        for a in range(size):
            out[q, 3] += covariance.level * adjoint[a] * unexplained
        for step in range(size + 1):
            a, first = _row(step, size)
            for b in range(first, size, DOUBLE_LANES):
                pull = load(adjoint, b) * -1.0
                if a != _QUERY:
                    pull = load(adjoint, b) * shares[a] + load(shares, b) * adjoint[a]
                scaled = load(distances, a * N_NEIGHBORS + b) * covariance.bandwidth
                pull = pull * _exp_of_minus(scaled) * covariance.bandwidth
                store(pulls, a * N_NEIGHBORS + b, pull)
            for b in range(first, 0 if a == _QUERY else a + 1):
                pulls[a, b] = 0.0
        out[q, 1] = _dot(pulls, distances, size, lanes)
        for j in near.geometry.active[: len(near.geometry.active) * by_column]:
            _clear(distances, size)
            _add_column(near, q, size, j, cells, distances)
            out[q, 4 + j] = _dot(pulls, distances, size, lanes)
