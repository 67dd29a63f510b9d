"""Local kriging (a nearest-neighbour Gaussian process), and the gradient of its error.

With K the kernel among a row's neighbours and k that to the row, the kriging weights u solve

    (K + level + nugget I) u = k + level.

The kernel mixes an exponential one of the columns' summed differences L1 with a Matérn 3/2 of
their Euclidean length L2:

    (1 - smoothness) exp(-bandwidth L1) + smoothness (1 + r) exp(-r),  r = reach L2.
"""

from typing import NamedTuple

import numpy as np

from nearkin.metrics.distances import distances
from nearkin.metrics.geometry import CYCLE, EXPECTED, SET, Geometry, Points
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.compiler import inline, kernel
from nearkin.runtime.vectors import (
    DOUBLE_LANES,
    FEW_LANES,
    Vector,
    bits_at_most,
    filled,
    gap,
    load,
    lowest_bit,
    minimum,
    multiply_add,
    smallest,
    square_root,
    store,
    where_equal,
)

N_NEIGHBORS = 64
N_LEARNING_NEIGHBORS = DOUBLE_LANES  # a row of each matrix is then one vector
# Matrices have a row for each neighbour and a last one for the query. Among the neighbours only
# the upper triangle counts, rounded out to whole vectors.
_QUERY = N_NEIGHBORS
_WIDTH = N_NEIGHBORS + 8  # of a column's cells, with the query's
_EMPTY = np.empty((0, 0))
_SKIPPED_COST = 0.5  # the smallest fixed cost that keeps the matrix positive definite
_NO_MEMBER = 2**63 - 1


class Covariance(NamedTuple):
    """The kernel's parameters. Variances are relative to the part that fades with distance."""

    bandwidth: float
    nugget: float  # the variance that is a row's own
    level: float  # the variance that a whole neighbourhood shares
    smoothness: float = 0.0
    reach: float = 1.0


N_PARAMETERS = len(Covariance._fields)


class Neighborhoods(NamedTuple):
    """Query q's neighbours are the rows `positions[q]` of `points`, up to the first empty slot.

    A point's nugget is divided by its sample weight.
    """

    geometry: Geometry
    points: Points
    queries: Points
    positions: Ints
    sample_weights: Floats


class _Scratch(NamedTuple):
    """One neighbourhood at a time."""

    cells: Floats  # by column, then by neighbour
    costs: Floats  # of those cells against a missing one
    is_plain: Ints  # by column: numbers or labels, none of them missing
    scaled: Floats  # the plain columns that no cap touches here, weighted, less the query's cell
    awkward: Ints  # the other columns
    counts: Ints  # of those two
    sums: Floats  # L1
    lengths: Floats  # L2
    factors: Floats
    inverses: Floats
    lanes: Floats
    adjoint: Floats


class _SetScratch(NamedTuple):
    """None for a table without sets, so that their code is not compiled."""

    jaccards: Floats  # a matrix for each set column
    slots: Ints  # by column: which of those
    cursors: Ints  # for each row's set: its next member, that one's position, and the set's end
    float_heads: Floats  # the next members again, for vectors of floats


@inline
def _row(step: int, size: int) -> tuple[int, int]:
    """For step 0 to `size`: a matrix row, and the column of its first vector."""
    return (_QUERY, 0) if step == size else (step, step - step % DOUBLE_LANES)


@inline
def _gather(near: Neighborhoods, q: int, work: _Scratch) -> int:
    """Lay out query q's cells and its neighbours', and return how many neighbours it has."""
    geometry, points, rows, size = near.geometry, near.points, near.positions[q], 0
    while size < len(rows) and rows[size] < len(points.coords):
        size += 1
    n_scaled = n_awkward = 0
    for j in geometry.active:
        own = work.cells[j, _QUERY] = near.queries.coords[q, j]
        low, high, has_missing = own, own, own != own
        for a in range(size):
            x = work.cells[j, a] = points.coords[rows[a], j]
            low, high = x if x < low else low, x if x > high else high
            has_missing |= x != x
        for a in range(size, size + -size % DOUBLE_LANES):
            work.cells[j, a], work.costs[j, a] = low if low == low else 0.0, 0.0
        work.is_plain[j] = not has_missing and geometry.comparisons[j] < SET
        if not work.is_plain[j] or not (high - low) * geometry.slopes[j] <= geometry.weights[j]:
            work.awkward[n_awkward] = j
            n_awkward += 1
        elif low < high:
            for b in range(0, size, DOUBLE_LANES):
                scaled = (load(work.cells, j * _WIDTH + b) - own) * geometry.slopes[j]
                store(work.scaled, n_scaled * _WIDTH + b, scaled)
            n_scaled += 1
        if has_missing:
            weight, expected = geometry.weights[j], geometry.form == EXPECTED
            cost = near.queries.missing_costs[q, j] if expected else _SKIPPED_COST
            work.costs[j, _QUERY] = weight * cost
            for a in range(size):
                cost = points.missing_costs[rows[a], j] if expected else _SKIPPED_COST
                work.costs[j, a] = weight * cost
    work.counts[0], work.counts[1] = n_scaled, n_awkward
    return size


@inline
def _fill_jaccards(
    near: Neighborhoods, size: int, j: int, work: _Scratch, sets: _SetScratch
) -> None:
    """Between all of column j's sets, by one merge of them all in place of one for each pair."""
    heads, ats, ends, float_heads = (
        sets.cursors[0],
        sets.cursors[1],
        sets.cursors[2],
        sets.float_heads,
    )
    shared, holds = sets.jaccards[sets.slots[j]], work.lanes
    sizes = work.factors[0]  # which is free until the kernel is filled in
    for a in range(_WIDTH):
        x, heads[a], ats[a], ends[a] = work.cells[j, a], _NO_MEMBER, 0, 0
        if (a < size or a == _QUERY) and x == x:
            starts = near.queries.set_starts if a == _QUERY else near.points.set_starts
            ats[a], ends[a] = starts[int(x)], starts[int(x) + 1]
            heads[a] = _member(near, a, ats[a], ends[a])
    for a in range(N_NEIGHBORS):
        sizes[a], float_heads[a] = ends[a] - ats[a], heads[a]
    own_size = ends[_QUERY] - ats[_QUERY]
    for at in range(0, shared.size, DOUBLE_LANES):
        store(shared, at, filled(0.0))
    while True:
        least = min(smallest(load(heads, 0)), heads[_QUERY])
        if least == _NO_MEMBER:
            break
        holders = bits_at_most(load(heads, 0), least)
        # What only one set holds would change only the diagonal, which nothing reads.
        width = size if holders & (holders - 1) or heads[_QUERY] == least else 0
        for b in range(0, width, DOUBLE_LANES):
            store(holds, b, where_equal(load(float_heads, b), least, 1.0, 0.0))
        while holders or heads[_QUERY] == least:
            a = lowest_bit(holders)  # without any bit, that is the query
            holders &= holders - 1
            for b in range(0, width, DOUBLE_LANES):
                at = a * N_NEIGHBORS + b
                store(shared, at, load(shared, at) + load(holds, b))
            ats[a] += 1
            float_heads[a] = heads[a] = _member(near, a, ats[a], ends[a])
    for step in range(size + 1):
        a, first = _row(step, size)
        for b in range(first, size, DOUBLE_LANES):
            both = load(shared, a * N_NEIGHBORS + b)
            either = load(sizes, b) + (own_size if a == _QUERY else sizes[a]) - both
            store(
                shared, a * N_NEIGHBORS + b, where_equal(either, 0.0, 0.0, (either - both) / either)
            )


@inline
def _member(near: Neighborhoods, a: int, at: int, end: int) -> int:
    members = near.queries.set_members if a == _QUERY else near.points.set_members
    return int(members[at]) if at < end else _NO_MEMBER


@inline
def _differences(
    near: Neighborhoods, work: _Scratch, sets: _SetScratch | None, j: int, a: int, b: int
) -> Vector:
    """Column j's weighted differences from row a to a vector of rows from b on."""
    geometry, x, others = near.geometry, work.cells[j, a], load(work.cells, j * _WIDTH + b)
    gaps = gap(others, x)
    if work.is_plain[j]:
        return minimum(gaps * geometry.slopes[j], geometry.weights[j])
    if geometry.comparisons[j] == CYCLE:
        gaps = minimum(gaps, gap(gaps, 2 * geometry.spans[j]))
    terms = minimum(gaps * geometry.slopes[j], geometry.weights[j])
    if x != x:
        return load(work.costs, j * _WIDTH + b)
    if sets is not None and geometry.comparisons[j] == SET:
        terms = load(sets.jaccards[sets.slots[j]], a * N_NEIGHBORS + b) * geometry.weights[j]
    return where_equal(others, others, terms, work.costs[j, a])


@inline
def _fill_distances(
    near: Neighborhoods,
    q: int,
    size: int,
    is_smooth: bool,
    work: _Scratch,
    sets: _SetScratch | None,
) -> None:
    geometry, rows = near.geometry, near.positions[q]
    if geometry.form > EXPECTED:  # no sum over columns
        for step in range(size + 1):
            a, first = _row(step, size)
            own, i = (near.queries, q) if a == _QUERY else (near.points, rows[a])
            for b in range(first, size, FEW_LANES):
                between = distances(geometry, own, i, near.points, rows[b:size])
                store(work.sums, a * N_NEIGHBORS + b, between)
        return
    for j in geometry.active:
        if sets is not None and geometry.comparisons[j] == SET:
            _fill_jaccards(near, size, j, work, sets)
    for step in range(size + 1):
        a, first = _row(step, size)
        for b in range(first, size, DOUBLE_LANES):
            sums = squares = filled(0.0)
            for j in range(work.counts[0]):
                terms = gap(load(work.scaled, j * _WIDTH + b), work.scaled[j, a])
                sums, squares = sums + terms, multiply_add(terms, terms, squares)
            for place in range(work.counts[1]):
                terms = _differences(near, work, sets, work.awkward[place], a, b)
                sums, squares = sums + terms, multiply_add(terms, terms, squares)
            store(work.sums, a * N_NEIGHBORS + b, sums)
            if is_smooth:
                store(work.lengths, a * N_NEIGHBORS + b, square_root(squares))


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
    """Cholesky: overwrite with U, where the matrix is U' diag(inverses) U. False if indefinite."""
    for a in range(0, size, 2):  # two rows share each load, and wait for each other less
        first, at = a - a % DOUBLE_LANES, a * N_NEIGHBORS
        for b in range(first, size, DOUBLE_LANES):
            row, below = load(matrix, at + b), load(matrix, at + N_NEIGHBORS + b)
            for i in range(a):
                above = load(matrix, i * N_NEIGHBORS + b)
                row = multiply_add(above, -matrix[i, a] * inverses[i], row)
                below = multiply_add(above, -matrix[i, a + 1] * inverses[i], below)
            store(matrix, at + b, row)
            if a + 1 < size:
                multiple = -matrix[a, a + 1] / matrix[a, a]
                store(matrix, at + N_NEIGHBORS + b, multiply_add(row, multiple, below))
        for i in range(a, min(a + 2, size)):
            if not matrix[i, i] > 0:
                return False
            inverses[i] = 1 / matrix[i, i]
    return True


@inline
def _solve(factors: Floats, inverses: Floats, size: int, x: Floats) -> None:
    """Overwrite the right-hand side `x` with the solution."""
    for first in range(0, size, DOUBLE_LANES):
        rest = load(x, first)
        for a in range(first):
            rest = multiply_add(load(factors, a * N_NEIGHBORS + first), -x[a] * inverses[a], rest)
        store(x, first, rest)
        last = min(first + DOUBLE_LANES, size)
        for a in range(first, last):
            multiple = x[a] * inverses[a]
            for b in range(a + 1, last):
                x[b] -= multiple * factors[a, b]
    for b in range(size - 1, -1, -1):
        solved = x[b] = x[b] * inverses[b]
        for a in range(b):
            x[a] -= solved * factors[a, b]


@inline
def _krige(
    near: Neighborhoods, q: int, covariance: Covariance, work: _Scratch, sets: _SetScratch | None
) -> int:
    """Leave query q's kriging weights in `work.factors[_QUERY]`, and return their number."""
    size = _gather(near, q, work)
    _fill_distances(near, q, size, covariance.smoothness > 0, work, sets)
    nugget, smoothness, factors = covariance.nugget, covariance.smoothness, work.factors
    for _ in range(16):  # cosine distance is no metric, and may need a larger nugget
        for step in range(size + 1):
            a, first = _row(step, size)
            for at in range(a * N_NEIGHBORS + first, a * N_NEIGHBORS + size, DOUBLE_LANES):
                rough = _exp_of_minus(load(work.sums, at) * covariance.bandwidth)
                values = multiply_add(rough, 1 - smoothness, covariance.level)
                if smoothness:
                    r = load(work.lengths, at) * covariance.reach
                    values = multiply_add(_exp_of_minus(r) * (r + 1.0), smoothness, values)
                store(factors, at, values)
        for a in range(size):
            own = nugget / near.sample_weights[near.positions[q, a]]
            factors[a, a] = 1 + covariance.level + own
        if _factorize(factors, size, work.inverses):
            break
        nugget *= 4
    _solve(factors, work.inverses, size, factors[_QUERY])
    for a in range(size, N_NEIGHBORS):
        factors[_QUERY, a] = 0.0
    return size


@kernel
def add_weighted(weights: Floats, positions: Ints, values: Floats, out: Floats) -> None:
    """Add each query's `weights` times its neighbours' rows of `values`."""
    for q in range(len(out)):
        for a in range(positions.shape[1]):
            if positions[q, a] < len(values):
                for c in range(out.shape[1]):
                    out[q, c] += weights[q, a] * values[positions[q, a], c]


class Gradients(NamedTuple):
    """Each query's squared error, and its derivatives."""

    errors: Floats
    by_parameter: Floats  # by the logs of `Covariance`, but by the logit of the smoothness
    by_weight: Floats  # by the log of each column's weight, after the moving columns
    by_cell: Floats  # (query, moving column, neighbour); the query's own is minus their sum


@inline
def _total(vector: Vector, lanes: Floats) -> float:
    store(lanes, 0, vector)
    total = 0.0
    for lane in range(DOUBLE_LANES):
        total += lanes[lane]
    return total


@inline
def _differentiate(
    near: Neighborhoods,
    q: int,
    size: int,
    covariance: Covariance,
    work: _Scratch,
    sets: _SetScratch | None,
    values: Floats,
    own_values: Floats,
    out: Gradients,
) -> None:
    """Query q's error and its derivatives, once `_krige` has run.

    A change dK of the matrix and dk of the right-hand side changes the squared error by
    adjoint' (dk - dK u), so one more solve gives every derivative.
    """
    geometry, n_moving, rows = near.geometry, out.by_cell.shape[1], near.positions[q]
    weights, smoothness, adjoint = work.factors[_QUERY], covariance.smoothness, work.adjoint
    store(adjoint, 0, filled(0.0))
    for c in range(values.shape[1]):
        error = -own_values[q, c]
        for a in range(size):
            error += weights[a] * values[rows[a], c]
        out.errors[q] += error * error
        for a in range(size):
            adjoint[a] += 2 * error * values[rows[a], c]
    if not size:  # the matrices still hold the last query's derivatives
        return
    _solve(work.factors, work.inverses, size, adjoint)
    for a in range(size, DOUBLE_LANES):
        adjoint[a] = 0.0
    adjoints, solved = load(adjoint, 0), load(weights, 0)
    by_nugget = 0.0
    for a in range(size):
        by_nugget -= adjoint[a] * weights[a] / near.sample_weights[rows[a]]
    by_level = _total(adjoints, work.lanes) * (1 - _total(solved, work.lanes))
    by_bandwidth = by_smoothness = by_reach = filled(0.0)
    for step in range(size + 1):
        # Each pair of neighbours stands twice in the square, so each place takes half.
        a = _row(step, size)[0]
        at, pulls = a * N_NEIGHBORS, adjoints
        if a != _QUERY:
            store(work.lanes, 0, (adjoints * weights[a] + solved * adjoint[a]) * -0.5)
            work.lanes[a] = 0.0
            pulls = load(work.lanes, 0)
        sums, r = load(work.sums, at), load(work.lengths, at) * covariance.reach
        rough = _exp_of_minus(sums * covariance.bandwidth) * pulls
        smooth = _exp_of_minus(r) * pulls
        by_smoothness += smooth * (r + 1.0) - rough
        rough, smooth = rough * (covariance.bandwidth * (smoothness - 1)), smooth * -smoothness
        by_bandwidth += rough * sums
        by_reach += smooth * r * r
        # From here on: the change for a unit of L1, and for a unit of L2 squared, halved.
        store(work.sums, at, rough)
        store(work.lengths, at, smooth * covariance.reach**2)
    out.by_parameter[q, 0] = _total(by_bandwidth, work.lanes)
    out.by_parameter[q, 1] = covariance.nugget * by_nugget
    out.by_parameter[q, 2] = covariance.level * by_level
    out.by_parameter[q, 3] = smoothness * (1 - smoothness) * _total(by_smoothness, work.lanes)
    out.by_parameter[q, 4] = _total(by_reach, work.lanes)
    for j in geometry.active:
        if j >= n_moving + out.by_weight.shape[1]:
            break
        sums = filled(0.0)
        for step in range(size + 1):
            a = _row(step, size)[0]
            rough = load(work.sums, a * N_NEIGHBORS)
            smooth = load(work.lengths, a * N_NEIGHBORS)
            if j < n_moving:
                steps = (load(work.cells, j * _WIDTH) - work.cells[j, a]) * geometry.slopes[j]
                minus_signs = minimum(minimum(steps * 1e300, 1.0) * -1.0, 1.0)
                change = smooth * steps - rough * minus_signs
                sums = multiply_add(change, 1.0 if a == _QUERY else 2.0, sums)
            else:
                terms = _differences(near, work, sets, j, a, 0)
                sums = multiply_add(multiply_add(smooth, terms, rough), terms, sums)
        if j < n_moving:
            store(out.by_cell, (q * n_moving + j) * DOUBLE_LANES, sums * geometry.slopes[j])
        else:
            out.by_weight[q, j - n_moving] = _total(sums, work.lanes)


@kernel
def _krige_all(
    near: Neighborhoods,
    covariance: Covariance,
    room: tuple[Floats, Floats, Ints],
    sets: _SetScratch | None,
    weights: Floats,
    values: Floats,
    own_values: Floats,
    gradients: Gradients,
) -> None:
    """Weights and gradients share this kernel, which is then compiled only once."""
    columns, matrices, lists = room
    rows = matrices[3]
    work = _Scratch(
        columns[0],
        columns[1],
        lists[0],
        columns[2],
        lists[1],
        lists[2],
        matrices[0],
        matrices[1],
        matrices[2],
        rows[0],
        rows[1],
        rows[2],
    )
    for q in range(max(len(weights), len(gradients.errors))):
        size = _krige(near, q, covariance, work, sets)
        for a in range(weights.shape[1]):
            weights[q, a] = work.factors[_QUERY, a]
        if len(gradients.errors):
            _differentiate(near, q, size, covariance, work, sets, values, own_values, gradients)


def _scratch(geometry: Geometry) -> tuple[tuple[Floats, Floats, Ints], _SetScratch | None]:
    n_columns, is_set = len(geometry.weights), geometry.comparisons == SET
    columns, matrices = np.zeros((3, n_columns, _WIDTH)), np.zeros((4, _QUERY + 1, N_NEIGHBORS))
    room = columns, matrices, np.zeros((3, max(n_columns, 2)), np.int64)
    if not is_set.any():
        return room, None
    jaccards = np.zeros((is_set.sum(), _QUERY + 1, N_NEIGHBORS))
    return room, _SetScratch(
        jaccards, np.cumsum(is_set) - 1, np.zeros((3, _WIDTH), np.int64), np.zeros(_WIDTH)
    )


def fill_weights(near: Neighborhoods, covariance: Covariance, out: Floats) -> None:
    """Write each neighbour's kriging weight."""
    none = Gradients(np.empty(0), _EMPTY, _EMPTY, np.empty((0, 0, 0)))
    _krige_all(near, covariance, *_scratch(near.geometry), out, _EMPTY, _EMPTY, none)


def fill_gradients(
    near: Neighborhoods, covariance: Covariance, values: Floats, own_values: Floats, out: Gradients
) -> None:
    """For `N_LEARNING_NEIGHBORS` at most. The first columns, plain numbers, are the moving ones.

    `out` starts as zeros.
    """
    _krige_all(near, covariance, *_scratch(near.geometry), _EMPTY, values, own_values, out)
