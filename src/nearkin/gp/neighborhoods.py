"""The distances among one query's neighbours, and from the query to each, as kriging needs them.

With d_j the weighted difference between two rows in column j, there are two:

    L1 = sum_j d_j,    L2 = sqrt(sum_j d_j^2).

L1 is Gower's distance before its division by the total weight. A metric that is no sum over
columns gives its own distance as L1, and has no L2.

A matrix has a row for each neighbour and a last one for the query. Among the neighbours only the
upper triangle is filled, rounded out to whole vectors. `load` and `store` take flat positions.
"""

from typing import NamedTuple

import numpy as np

from nearkin.metrics.distances import around_circle, distances
from nearkin.metrics.geometry import CYCLE, EXPECTED, PLACE, SET, Geometry, Points
from nearkin.metrics.sphere import capped_angles
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.compiler import inline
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
QUERY = N_NEIGHBORS  # the query's place, after its neighbours
CELL_STRIDE = N_NEIGHBORS + 8  # the room for one column's cells, with the query's
_SKIPPED_COST = 0.5  # the smallest fixed cost that keeps the matrix positive definite
_NO_MEMBER = 2**63 - 1  # sorts after every member of a set

Buffers = tuple[Floats, Floats, Ints]


class Neighborhoods(NamedTuple):
    """Query q's neighbours are the rows `positions[q]` of `points`, up to the first empty slot.

    A point's nugget is divided by its sample weight.
    """

    geometry: Geometry
    points: Points
    queries: Points
    positions: Ints
    sample_weights: Floats


class Workspace(NamedTuple):
    """The arrays in which one neighbourhood at a time is worked on.

    A column is *linear* in a neighbourhood if it is plain and no difference there exceeds its cap.
    Such a column is scaled once, and not again for each pair of rows.
    """

    cells: Floats  # by column, then by neighbour
    missing_costs: Floats  # of those cells against a missing one
    is_plain: Ints  # by column: numbers or labels, none of them missing
    linear_cells: Floats  # of the linear columns, less the query's cell, and weighted
    other_columns: Ints  # those that are not linear
    n_columns: Ints  # how many are linear, and how many are not
    l1: Floats
    l2: Floats
    factors: Floats  # the covariance matrix, and then its Cholesky factor
    inverse_pivots: Floats
    lanes: Floats  # one vector, whose entries can be reached singly here
    adjoint: Floats


class SetWorkspace(NamedTuple):
    """None for a table without sets, so that their code is not compiled."""

    jaccards: Floats  # a matrix for each set column
    slots: Ints  # by column: which of those matrices is its own
    cursors: Ints  # for each row's set: its next member, that one's position, and the set's end
    float_heads: Floats  # the next members again, for vectors of floats


def workspace_buffers(geometry: Geometry) -> Buffers:
    """The memory of a `Workspace`: arrays by column and neighbour, matrices, and integer lists."""
    n_columns = len(geometry.weights)
    columns = np.zeros((3, n_columns, CELL_STRIDE))
    matrices = np.zeros((4, QUERY + 1, N_NEIGHBORS))
    lists = np.zeros((3, max(n_columns, 2)), np.int64)
    return columns, matrices, lists


def set_workspace(geometry: Geometry) -> SetWorkspace | None:
    is_set = geometry.comparisons == SET
    if not is_set.any():
        return None
    return SetWorkspace(
        jaccards=np.zeros((np.count_nonzero(is_set), QUERY + 1, N_NEIGHBORS)),
        slots=np.cumsum(is_set) - 1,
        cursors=np.zeros((3, CELL_STRIDE), np.int64),
        float_heads=np.zeros(CELL_STRIDE),
    )


@inline
def matrix_row(step: int, size: int) -> tuple[int, int]:
    """For step 0 to `size`: a matrix row, and the column of its first vector."""
    if step == size:
        return QUERY, 0
    return step, step - step % DOUBLE_LANES


@inline
def gather_cells(near: Neighborhoods, q: int, work: Workspace) -> int:
    """Lay out query q's cells and its neighbours', and return how many neighbours it has."""
    geometry = near.geometry
    points = near.points
    rows = near.positions[q]
    size = 0
    while size < len(rows) and rows[size] < len(points.coords):
        size += 1
    padded_size = size + -size % DOUBLE_LANES

    n_linear = 0
    n_other = 0
    for j in geometry.needed:
        own = near.queries.coords[q, j]
        work.cells[j, QUERY] = own
        low = high = own
        has_missing = own != own
        for a in range(size):
            x = points.coords[rows[a], j]
            work.cells[j, a] = x
            low = x if x < low else low
            high = x if x > high else high
            has_missing |= x != x
        for a in range(size, padded_size):  # the unused lanes must hold finite numbers
            work.cells[j, a] = low if low == low else 0.0
            work.missing_costs[j, a] = 0.0
        if geometry.weights[j] == 0:  # the second column of a place
            continue

        is_plain = not has_missing and geometry.comparisons[j] < SET
        work.is_plain[j] = is_plain
        is_linear = is_plain and (high - low) * geometry.slopes[j] <= geometry.weights[j]
        if not is_linear:
            work.other_columns[n_other] = j
            n_other += 1
        elif low < high:  # a constant column adds nothing
            for b in range(0, size, DOUBLE_LANES):
                scaled = (load(work.cells, j * CELL_STRIDE + b) - own) * geometry.slopes[j]
                store(work.linear_cells, n_linear * CELL_STRIDE + b, scaled)
            n_linear += 1

        if has_missing:
            weight = geometry.weights[j]
            is_expected = geometry.form == EXPECTED
            cost = near.queries.missing_costs[q, j] if is_expected else _SKIPPED_COST
            work.missing_costs[j, QUERY] = weight * cost
            for a in range(size):
                cost = points.missing_costs[rows[a], j] if is_expected else _SKIPPED_COST
                work.missing_costs[j, a] = weight * cost
    work.n_columns[0] = n_linear
    work.n_columns[1] = n_other
    return size


@inline
def _member(near: Neighborhoods, a: int, at: int, end: int) -> int:
    """The member at position `at` of row a's set, unless the set has ended."""
    members = near.queries.set_members if a == QUERY else near.points.set_members
    return int(members[at]) if at < end else _NO_MEMBER


@inline
def _fill_jaccards(
    near: Neighborhoods, size: int, j: int, work: Workspace, sets: SetWorkspace
) -> None:
    """Jaccard distances between column j's sets, by one k-way merge in place of one a pair."""
    heads = sets.cursors[0]
    positions = sets.cursors[1]
    ends = sets.cursors[2]
    float_heads = sets.float_heads
    matrix = sets.jaccards[sets.slots[j]]
    holds_member = work.lanes
    set_sizes = work.factors[0]  # which is free until the covariances are filled in

    # Put a cursor at the start of each set.
    for a in range(CELL_STRIDE):
        x = work.cells[j, a]
        heads[a] = _NO_MEMBER
        positions[a] = 0
        ends[a] = 0
        if (a < size or a == QUERY) and x == x:
            starts = near.queries.set_starts if a == QUERY else near.points.set_starts
            positions[a] = starts[int(x)]
            ends[a] = starts[int(x) + 1]
            heads[a] = _member(near, a, positions[a], ends[a])
    for a in range(N_NEIGHBORS):
        set_sizes[a] = ends[a] - positions[a]
        float_heads[a] = heads[a]
    query_size = ends[QUERY] - positions[QUERY]

    # Take the members in ascending order, and count each for all pairs of sets that hold it.
    for at in range(0, matrix.size, DOUBLE_LANES):
        store(matrix, at, filled(0.0))
    while True:
        member = min(smallest(load(heads, 0)), heads[QUERY])
        if member == _NO_MEMBER:
            break
        holders = bits_at_most(load(heads, 0), member)  # a bit for each neighbour
        # What only one set holds would change only the diagonal, which nothing reads.
        is_shared = holders & (holders - 1) != 0 or heads[QUERY] == member
        width = size if is_shared else 0
        for b in range(0, width, DOUBLE_LANES):
            store(holds_member, b, where_equal(load(float_heads, b), member, 1.0, 0.0))
        while holders or heads[QUERY] == member:
            a = lowest_bit(holders)  # without any bit, that is the query
            holders &= holders - 1
            for b in range(0, width, DOUBLE_LANES):
                at = a * N_NEIGHBORS + b
                store(matrix, at, load(matrix, at) + load(holds_member, b))
            positions[a] += 1
            head = _member(near, a, positions[a], ends[a])
            heads[a] = head
            float_heads[a] = head

    # Turn the sizes of the intersections into distances.
    for step in range(size + 1):
        a, first = matrix_row(step, size)
        own_size = query_size if a == QUERY else set_sizes[a]
        for b in range(first, size, DOUBLE_LANES):
            at = a * N_NEIGHBORS + b
            intersection = load(matrix, at)
            union = load(set_sizes, b) + own_size - intersection
            store(matrix, at, where_equal(union, 0.0, 0.0, (union - intersection) / union))


@inline
def column_differences(
    near: Neighborhoods, work: Workspace, sets: SetWorkspace | None, j: int, a: int, b: int
) -> Vector:
    """Column j's weighted differences from row a to a vector of rows from b on."""
    geometry = near.geometry
    x = work.cells[j, a]
    others = load(work.cells, j * CELL_STRIDE + b)
    gaps = gap(others, x)
    if work.is_plain[j]:
        return minimum(gaps * geometry.slopes[j], geometry.weights[j])
    if geometry.comparisons[j] == CYCLE:
        gaps = around_circle(gaps, geometry.spans[j])
    elif geometry.comparisons[j] == PLACE:
        partner = geometry.partners[j]
        partner_cells = load(work.cells, partner * CELL_STRIDE + b)
        gaps = capped_angles(x, work.cells[partner, a], others, partner_cells, geometry.spans[j])
    terms = minimum(gaps * geometry.slopes[j], geometry.weights[j])
    if x != x:
        return load(work.missing_costs, j * CELL_STRIDE + b)
    if sets is not None and geometry.comparisons[j] == SET:
        terms = load(sets.jaccards[sets.slots[j]], a * N_NEIGHBORS + b) * geometry.weights[j]
    # A missing cell is the only one that differs from itself.
    return where_equal(others, others, terms, work.missing_costs[j, a])


@inline
def fill_distances(
    near: Neighborhoods,
    q: int,
    size: int,
    needs_l2: bool,
    work: Workspace,
    sets: SetWorkspace | None,
) -> None:
    """Fill `work.l1`, and `work.l2` if it is needed, once `gather_cells` has run."""
    geometry = near.geometry
    rows = near.positions[q]
    if geometry.form > EXPECTED:  # the distance is no sum over columns
        for step in range(size + 1):
            a, first = matrix_row(step, size)
            source = near.queries if a == QUERY else near.points
            row = q if a == QUERY else rows[a]
            for b in range(first, size, FEW_LANES):
                between = distances(geometry, source, row, near.points, rows[b:size])
                store(work.l1, a * N_NEIGHBORS + b, between)
        return

    for j in geometry.active:
        if sets is not None and geometry.comparisons[j] == SET:
            _fill_jaccards(near, size, j, work, sets)
    for step in range(size + 1):
        a, first = matrix_row(step, size)
        for b in range(first, size, DOUBLE_LANES):
            sums = squares = filled(0.0)
            for j in range(work.n_columns[0]):
                terms = gap(load(work.linear_cells, j * CELL_STRIDE + b), work.linear_cells[j, a])
                sums = sums + terms
                squares = multiply_add(terms, terms, squares)
            for place in range(work.n_columns[1]):
                terms = column_differences(near, work, sets, work.other_columns[place], a, b)
                sums = sums + terms
                squares = multiply_add(terms, terms, squares)
            store(work.l1, a * N_NEIGHBORS + b, sums)
            if needs_l2:
                store(work.l2, a * N_NEIGHBORS + b, square_root(squares))
