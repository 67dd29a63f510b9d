"""The definition of a distance, in float64.

`column_sums` compares one cell with a vector of others. Every path adds its results in the order of
the columns, with no fused or reordered arithmetic, so all agree to the last bit.
"""

import numpy as np

from nearkin.metrics.geometry import (
    COSINE,
    CYCLE,
    EXPECTED,
    FLAG,
    NUMBER,
    PLACE,
    SET,
    Geometry,
    Points,
)
from nearkin.metrics.sphere import capped_angles, chords
from nearkin.runtime.arrays import Floats, Ints, require_memory
from nearkin.runtime.compiler import inline, kernel, natural
from nearkin.runtime.threads import run_blocks
from nearkin.runtime.vectors import (
    DOUBLE_LANES,
    FEW_LANES,
    Vector,
    bits_equal,
    broadcast_like,
    count_bits,
    few_zeros,
    filled,
    gap,
    gather,
    lane,
    load,
    minimum,
    n_lanes,
    square_root,
    store,
    where_equal,
    with_lane,
)

_SMALL_SET = 32
TILE = 256  # rows that are turned column by column, and then stay in the cache


@inline
def jaccard(
    a_starts: Ints, a_members: Ints, a: int, b_starts: Ints, b_members: Ints, b: int
) -> float:
    """The Jaccard distance of two sorted sets."""
    i = a_starts[a]
    i_end = a_starts[a + 1]
    j = b_starts[b]
    j_end = b_starts[b + 1]
    sizes = (i_end - i) + (j_end - j)
    shared = 0
    # Each step of a merge waits for the last, so for a small set it is quicker to try every pair.
    while j < j_end and i_end - i <= _SMALL_SET and j + FEW_LANES <= len(b_members):
        found = 0
        for at in range(i, i_end):
            found |= bits_equal(b_members, j, a_members[natural(at)])
        shared += count_bits(found & ((1 << min(j_end - j, FEW_LANES)) - 1))
        j += FEW_LANES
    while i < i_end and j < j_end:  # Adding booleans makes this a merge without branches.
        x = a_members[i]
        y = b_members[j]
        shared += x == y
        i += x <= y
        j += y <= x
    return float((sizes - 2 * shared) / (sizes - shared)) if sizes else 0.0


@inline
def _set_distances(a: Points, x: float, b: Points, ys: Vector) -> Vector:
    """From the set x of `a` to the sets `ys` of `b`. The lane of a missing set means nothing."""
    parts = ys
    previous = np.nan
    part = 0.0
    for at in range(n_lanes(ys)):
        y = lane(ys, at)
        if y == y and y != previous:  # Spare lanes repeat a row.
            part = jaccard(a.set_starts, a.set_members, int(x), b.set_starts, b.set_members, int(y))
            previous = y
        parts = with_lane(parts, part, at)
    return parts


@inline
def _place_differences(
    geometry: Geometry, j: int, a: Points, i: int, us: Vector, vs: Vector
) -> Vector:
    """From the place in row i of `a` to others, and NaN where one of those is missing."""
    span = geometry.spans[j]
    angles = capped_angles(a.coords[i, j], a.coords[i, geometry.partners[j]], us, vs, span)
    return where_equal(us, us, angles / span, us)


@inline
def around_circle(gaps: Vector, span: float) -> Vector:
    """The shorter way round a cycle, whose span is half of its period."""
    return minimum(gaps, gap(gaps, 2 * span))


@inline
def _within_limit(
    geometry: Geometry, c: int, a: Points, i: int, ys: Vector, partner_ys: Vector, sums: Vector
) -> Vector:
    """The sums, with NaN where a cell is missing, or too far from row i of `a` for caliper c."""
    j = geometry.calipers[c]
    gaps = gap(ys, a.coords[i, j])
    if geometry.comparisons[j] == CYCLE:
        gaps = around_circle(gaps, geometry.spans[j])
    elif geometry.comparisons[j] == PLACE:
        gaps = chords(a.coords[i, j], a.coords[i, geometry.partners[j]], ys, partner_ys)
    return where_equal(minimum(gaps, geometry.limits[c]), gaps, sums, np.nan)


@inline
def column_sums(
    geometry: Geometry, j: int, a: Points, i: int, b: Points, ys: Vector, costs: Vector
) -> tuple[Vector, Vector]:
    """What cell (i, j) of `a`, against the cells `ys` of `b`, adds to each of two sums.

    For Gower these are the differences and the weights. Otherwise they are the squares of the other
    columns and of the numbers. `costs` go with `ys`, and are read only if the cell is missing.
    For a place, `ys` are its differences already.
    """
    x = a.coords[i, j]
    weight = geometry.weights[j]
    comparison = geometry.comparisons[j]
    form = geometry.form
    false_share = geometry.false_shares[j]
    zeros = broadcast_like(ys, 0.0)
    weights = broadcast_like(ys, weight)
    gaps = gap(ys, x)
    # Against a missing value, a flag counts with the chance that either is true. At full weight,
    # missing rare flags would be matches, and bring a row close to every other.
    if x != x:
        if form != EXPECTED:
            return zeros, zeros
        counted = where_equal(ys, 0.0, weight * (1 - false_share), weight)
        if false_share > 0:
            counted = where_equal(ys, ys, counted, (costs / 2.0 + (1 - false_share)) * weight)
        return costs * weight, counted
    if comparison < SET:
        if form > EXPECTED and comparison == NUMBER:
            return zeros, gaps * gaps
        terms = minimum(weights, gaps * geometry.slopes[j])  # Codes have a span of 1.
    else:
        if comparison == SET:
            parts = _set_distances(a, x, b, ys)
        elif comparison == PLACE:
            parts = ys
        else:
            span = geometry.spans[j]
            parts = minimum(around_circle(gaps, span), span) / span
        terms = (parts * parts if form > EXPECTED else parts) * weight
    if form > EXPECTED:
        return terms, zeros
    missing_term = missing_weight = 0.0
    if form == EXPECTED:
        missing_term = weight * a.missing_costs[i, j]
        missing_weight = weight
    if comparison == FLAG and x == 0:
        weights = where_equal(ys, 0.0, 0.0, weight)
        missing_weight *= 1 - false_share
    # Only a missing value, which is NaN, does not equal itself.
    return where_equal(ys, ys, terms, missing_term), where_equal(ys, ys, weights, missing_weight)


@inline
def _numbers_part(form: int, squares: Vector) -> Vector:
    return squares * squares / 4.0 if form == COSINE else squares


@inline
def _combine(form: int, first: Vector, second: Vector) -> Vector:
    return first / second if form <= EXPECTED else square_root(first + _numbers_part(form, second))


@inline
def distances(geometry: Geometry, a: Points, i: int, b: Points, rows: Ints) -> Vector:
    """From row i of `a` to the first FEW_LANES of these rows of `b`."""
    firsts = seconds = few_zeros()
    for column in geometry.active:
        j = natural(column)
        ys = costs = gather(b.coords, rows, j)
        if geometry.form == EXPECTED and a.coords[i, j] != a.coords[i, j]:
            costs = gather(b.missing_costs, rows, j)
        if geometry.comparisons[j] == PLACE:
            partner_ys = gather(b.coords, rows, geometry.partners[j])
            ys = _place_differences(geometry, j, a, i, ys, partner_ys)
        first, second = column_sums(geometry, j, a, i, b, ys, costs)
        firsts += first
        seconds += second
    for c, j in enumerate(geometry.calipers):
        ys = gather(b.coords, rows, j)
        partner_ys = gather(b.coords, rows, geometry.partners[j])
        firsts = _within_limit(geometry, c, a, i, ys, partner_ys, firsts)
    return _combine(geometry.form, firsts, seconds)


@kernel
def fill_matrix(geometry: Geometry, a: Points, b: Points, out: Floats) -> None:
    """`out[i, k]` = distance from row i of `a` to row k of `b`."""
    n_columns = b.coords.shape[1]
    has_costs = geometry.form == EXPECTED
    tile = np.empty((TILE // DOUBLE_LANES, 2, n_columns, DOUBLE_LANES))  # cells, and their costs
    row = np.empty(TILE)
    for start in range(0, len(b.coords), TILE):
        width = min(TILE, len(b.coords) - start)
        n_vectors = (width + DOUBLE_LANES - 1) // DOUBLE_LANES
        for k in range(n_vectors * DOUBLE_LANES):
            own = tile[k // DOUBLE_LANES]
            source = start + min(k, width - 1)  # Spare lanes repeat the last row.
            for j in geometry.needed:
                own[0, j, k % DOUBLE_LANES] = b.coords[source, j]
                if has_costs:
                    own[1, j, k % DOUBLE_LANES] = b.missing_costs[source, j]
        for i in range(len(a.coords)):
            for k in range(0, width, DOUBLE_LANES):
                firsts = seconds = filled(0.0)
                cells = 2 * k * n_columns
                for column in geometry.active:
                    j = natural(column)
                    ys = load(tile, cells + j * DOUBLE_LANES)
                    costs = load(tile, cells + (n_columns + j) * DOUBLE_LANES)
                    if geometry.comparisons[j] == PLACE:
                        partner_ys = load(tile, cells + geometry.partners[j] * DOUBLE_LANES)
                        ys = _place_differences(geometry, j, a, i, ys, partner_ys)
                    first, second = column_sums(geometry, j, a, i, b, ys, costs)
                    firsts += first
                    seconds += second
                for c, j in enumerate(geometry.calipers):
                    ys = load(tile, cells + j * DOUBLE_LANES)
                    partner_ys = load(tile, cells + geometry.partners[j] * DOUBLE_LANES)
                    firsts = _within_limit(geometry, c, a, i, ys, partner_ys, firsts)
                store(row, k, _combine(geometry.form, firsts, seconds))
            for k in range(width):
                out[i, natural(start + k)] = row[k]


@kernel
def fill_paired(geometry: Geometry, a: Points, b: Points, out: Floats, parts: Floats) -> None:
    """If `parts` has rows, also each column's part of the distance; of its square, outside Gower.

    `parts` starts as zeros. Its extra, last column gets the numbers' joint part. Calipers serve
    only the search, and are not applied.
    """
    for i in range(len(out)):
        firsts = seconds = few_zeros()
        for j in geometry.active:
            cost = b.missing_costs[i, j] if geometry.form == EXPECTED else 0.0
            ys = broadcast_like(firsts, b.coords[i, j])
            costs = broadcast_like(firsts, cost)
            if geometry.comparisons[j] == PLACE:
                partner_ys = broadcast_like(firsts, b.coords[i, geometry.partners[j]])
                ys = _place_differences(geometry, j, a, i, ys, partner_ys)
            first, second = column_sums(geometry, j, a, i, b, ys, costs)
            firsts += first
            seconds += second
            if len(parts):
                parts[i, j] = lane(first, 0)
        out[i] = lane(_combine(geometry.form, firsts, seconds), 0)
        if len(parts) and geometry.form <= EXPECTED:
            for j in range(parts.shape[1]):
                parts[i, j] /= lane(seconds, 0)
        elif len(parts):
            parts[i, -1] = lane(_numbers_part(geometry.form, seconds), 0)


def matrix(
    geometry: Geometry, a: Points, b: Points | None = None, n_jobs: int | None = 1
) -> Floats:
    """Every distance from `a` to `b`; without `b`, among `a`, with a diagonal of zeros."""
    other = a if b is None else b
    require_memory(
        8 * a.n_rows * other.n_rows,
        f"A matrix of {a.n_rows:,} x {other.n_rows:,} distances",
        "Use NearestNeighbors.kneighbors, which never holds the matrix, or pass fewer rows.",
    )
    out = np.empty((a.n_rows, other.n_rows))

    def fill(start: int, stop: int) -> None:
        fill_matrix(geometry, a.take(slice(start, stop)), other, out[start:stop])

    # A block shares the cost of turning `other` into tiles, unless one row is already long work.
    row_work = 1 + other.coords.size + 10 * len(other.set_members)
    run_blocks(fill, a.n_rows, n_jobs, smallest=max(1, min(64, 5 * 10**8 // row_work)))
    if b is None:
        np.fill_diagonal(out, 0.0)
    return out


def paired(geometry: Geometry, a: Points, b: Points) -> Floats:
    """From row i of `a` to row i of `b`."""
    out = np.empty(a.n_rows)
    fill_paired(geometry, a, b, out, np.empty((0, 0)))
    return out


def parts(geometry: Geometry, a: Points, b: Points) -> Floats:
    """What each column adds to each paired distance, and in a last column the joint numbers."""
    out = np.zeros((a.n_rows, a.coords.shape[1] + 1))
    fill_paired(geometry, a, b, np.empty(a.n_rows), out)
    return out
