"""The definition of a distance, in float64.

`distance` takes one pair, `plain_distances` four and `fill_matrix` a tile of pairs. They add the
same terms in the same order, with no fused or reordered arithmetic, so they agree to the last bit.
"""

import numpy as np

from nearkin.metrics.geometry import (
    COSINE,
    EXPECTED,
    FLAG,
    LABEL,
    NUMBER,
    SET,
    Geometry,
    Points,
)
from nearkin.runtime.arrays import Floats, Ints, require_memory
from nearkin.runtime.compiler import inline, kernel, natural
from nearkin.runtime.threads import run_blocks

TILE = 512  # rows whose running sums stay in the first-level cache


@inline
def jaccard(
    a_starts: Ints, a_members: Ints, a: int, b_starts: Ints, b_members: Ints, b: int
) -> float:
    """The Jaccard distance of two sorted sets, by merging them."""
    i, i_end, j, j_end = a_starts[a], a_starts[a + 1], b_starts[b], b_starts[b + 1]
    sizes = (i_end - i) + (j_end - j)
    shared = 0
    while i < i_end and j < j_end:
        x, y = a_members[i], b_members[j]
        shared += x == y
        i += x <= y
        j += y <= x
    return float((sizes - 2 * shared) / (sizes - shared)) if sizes else 0.0


@inline
def _capped(x: float, y: float, slope: float, weight: float) -> float:
    """The weighted difference of two numbers, or of two codes, whose span is 1. NaN stays NaN."""
    term = abs(x - y) * slope
    return weight if weight < term else term


@inline
def _term(geometry: Geometry, j: int, a: Points, x: float, b: Points, y: float) -> float:
    """What two present cells add to the sum; see `_is_squared_gap` for the exception."""
    weight: float = geometry.weights[j]
    if geometry.comparisons[j] < SET:
        return _capped(x, y, geometry.slopes[j], weight)
    if geometry.comparisons[j] == SET:
        part = jaccard(a.set_starts, a.set_members, int(x), b.set_starts, b.set_members, int(y))
    else:
        span, one_way = geometry.spans[j], abs(x - y)
        part = min(one_way, abs(2 * span - one_way), span) / span
    return weight * (part * part if geometry.form > EXPECTED else part)


@inline
def _is_squared_gap(geometry: Geometry, j: int) -> bool:
    """Whether a column belongs to the numbers that CosineJaccard takes together."""
    return bool(geometry.form > EXPECTED and geometry.comparisons[j] == NUMBER)


@inline
def _counted_against_missing(x: float, cost: float, false_share: float, weight: float) -> float:
    """The weight that a cell and a missing value add: for a flag, the chance that either is true.

    At full weight, missing rare flags would be matches, and bring a row close to every other.
    """
    if x != x and false_share > 0:
        return weight * (1 - false_share + cost / 2)
    return weight * (1 - false_share) if x == 0 else weight


@inline
def gower_part(
    geometry: Geometry, j: int, a: Points, i: int, b: Points, k: int
) -> tuple[float, float]:
    """What column j adds to the sum of differences, and to the sum of weights."""
    x, y, weight = a.coords[i, j], b.coords[k, j], geometry.weights[j]
    if x != x or y != y:
        if geometry.form != EXPECTED:
            return 0.0, 0.0
        cell, cost = (y, b.missing_costs[k, j]) if x != x else (x, a.missing_costs[i, j])
        return weight * cost, _counted_against_missing(cell, cost, geometry.false_shares[j], weight)
    if geometry.comparisons[j] == FLAG and x + y == 0:
        return 0.0, 0.0
    return _term(geometry, j, a, x, b, y), weight


@inline
def _numbers_part(form: int, squares: float) -> float:
    return squares * squares / 4 if form == COSINE else squares


@inline
def distance(geometry: Geometry, a: Points, i: int, b: Points, k: int) -> float:
    """From row i of `a` to row k of `b`."""
    terms = other = 0.0
    if geometry.form <= EXPECTED:
        xs, ys = a.coords[i], b.coords[k]
        for column in geometry.active:
            j = natural(column)
            weight = geometry.weights[j]
            term = _capped(xs[j], ys[j], geometry.slopes[j], weight)
            if term != term or geometry.comparisons[j] > LABEL:
                term, weight = gower_part(geometry, j, a, i, b, k)
            terms += term
            other += weight
        return terms / other
    for j in geometry.active:
        x, y = a.coords[i, j], b.coords[k, j]
        if _is_squared_gap(geometry, j):
            other += (x - y) * (x - y)
        else:
            terms += _term(geometry, j, a, x, b, y)
    return float(np.sqrt(terms + _numbers_part(geometry.form, other)))


@inline
def plain_distances(
    geometry: Geometry, a: Points, i: int, b: Points, rows: tuple[int, int, int, int], out: Floats
) -> None:
    """`distance` to four rows at once, for Gower over numbers and labels; NaN if one is missing."""
    first = second = third = fourth = 0.0
    own, others = a.coords[i], b.coords
    ys = others[rows[0]], others[rows[1]], others[rows[2]], others[rows[3]]
    for column in geometry.active:
        j = natural(column)
        x, slope, weight = own[j], geometry.slopes[j], geometry.weights[j]
        first += _capped(x, ys[0][j], slope, weight)
        second += _capped(x, ys[1][j], slope, weight)
        third += _capped(x, ys[2][j], slope, weight)
        fourth += _capped(x, ys[3][j], slope, weight)
    total = geometry.total
    out[0], out[1], out[2], out[3] = first / total, second / total, third / total, fourth / total


@inline
def _add_column(
    geometry: Geometry, j: int, a: Points, i: int, b: Points, tile: Floats, sums: Floats
) -> None:
    """Add column j to the running sums. Each branch is one loop, so that it vectorises."""
    x, slope, weight = a.coords[i, j], geometry.slopes[j], geometry.weights[j]
    ys, costs, terms, other = tile[0, j], tile[1, j], sums[0], sums[1]
    expected, false_share = geometry.form == EXPECTED, geometry.false_shares[j]
    if _is_squared_gap(geometry, j):
        for k in range(TILE):
            other[k] += (x - ys[k]) * (x - ys[k])
        return
    counted = weight if geometry.form <= EXPECTED else 0.0
    if x != x:
        for k in range(TILE if expected else 0):
            terms[k] += weight * costs[k]
            other[k] += _counted_against_missing(ys[k], costs[k], false_share, weight)
        return
    missing_term = weight * a.missing_costs[i, j] if expected else 0.0
    missing_counted = _counted_against_missing(x, 0.0, false_share, weight) if expected else 0.0
    if geometry.comparisons[j] >= SET:
        for k in range(TILE):
            y = ys[k]
            terms[k] += missing_term if y != y else _term(geometry, j, a, x, b, y)
            other[k] += missing_counted if y != y else counted
        return
    left_out = 0.0 if geometry.comparisons[j] == FLAG and x == 0 else np.nan
    for k in range(TILE):
        y = ys[k]
        terms[k] += missing_term if y != y else _capped(x, y, slope, weight)
        other[k] += missing_counted if y != y else (0.0 if y == left_out else counted)


@kernel
def fill_matrix(geometry: Geometry, a: Points, b: Points, is_plain: bool, out: Floats) -> None:
    """`out[i, k]` = distance from row i of `a` to row k of `b`.

    `is_plain` promises Gower over complete numbers and labels, which needs one running sum.
    """
    # Padded, or the cells of a row would all fall into one set of the cache.
    tile = np.empty((1 if is_plain else 2, b.coords.shape[1], TILE + 8))
    sums = np.empty((2, TILE))
    terms, other = sums[0], sums[1]
    for first in range(0, len(b.coords), TILE):
        width = min(TILE, len(b.coords) - first)
        for k in range(TILE):
            for j in geometry.active:
                tile[0, j, k] = b.coords[first + k, j] if k < width else np.nan
            for j in geometry.active[: 0 if is_plain else len(geometry.active)]:
                has_cost = k < width and geometry.form == EXPECTED
                tile[1, j, k] = b.missing_costs[first + k, j] if has_cost else 0.0
        for i in range(len(a.coords)):
            for k in range(TILE):
                terms[k] = 0.0
                other[k] = geometry.total if is_plain else 0.0
            for j in geometry.active:
                if is_plain:
                    x, slope, weight = a.coords[i, j], geometry.slopes[j], geometry.weights[j]
                    for k in range(TILE):
                        terms[k] += _capped(x, tile[0, j, k], slope, weight)
                else:
                    _add_column(geometry, j, a, i, b, tile, sums)
            row = out[i, first : first + width]
            if geometry.form <= EXPECTED:
                for k in range(width):
                    row[k] = terms[k] / other[k]
            else:
                for k in range(width):
                    row[k] = np.sqrt(terms[k] + _numbers_part(geometry.form, other[k]))


@kernel
def fill_paired(geometry: Geometry, a: Points, b: Points, out: Floats) -> None:
    for i in range(len(out)):
        out[i] = distance(geometry, a, i, b, i)


@kernel
def fill_parts(geometry: Geometry, a: Points, b: Points, out: Floats) -> None:
    """Each column's part of each paired distance; of its square, outside Gower.

    `out` starts as zeros. Its extra, last column gets the numbers' joint part.
    """
    for i in range(len(out)):
        other = 0.0
        for j in geometry.active:
            x, y = a.coords[i, j], b.coords[i, j]
            if geometry.form <= EXPECTED:
                out[i, j], weight = gower_part(geometry, j, a, i, b, i)
                other += weight
            elif _is_squared_gap(geometry, j):
                other += (x - y) * (x - y)
            else:
                out[i, j] = _term(geometry, j, a, x, b, y)
        if geometry.form <= EXPECTED:
            for j in range(out.shape[1]):
                out[i, j] /= other
        else:
            out[i, -1] = _numbers_part(geometry.form, other)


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
    is_plain = bool(
        geometry.form <= EXPECTED
        and (geometry.comparisons <= LABEL).all()
        and not (np.isnan(a.coords).any() or np.isnan(other.coords).any())
    )

    def fill(start: int, stop: int) -> None:
        fill_matrix(geometry, a.take(slice(start, stop)), other, is_plain, out[start:stop])

    # A block shares the cost of turning `other` into tiles, unless one row is already long work.
    row_work = 1 + other.coords.size + 10 * len(other.set_members)
    run_blocks(fill, a.n_rows, n_jobs, smallest=max(1, min(64, 5 * 10**8 // row_work)))
    if b is None:
        np.fill_diagonal(out, 0.0)
    return out


def paired(geometry: Geometry, a: Points, b: Points) -> Floats:
    """From row i of `a` to row i of `b`."""
    out = np.empty(a.n_rows)
    fill_paired(geometry, a, b, out)
    return out


def parts(geometry: Geometry, a: Points, b: Points) -> Floats:
    """What each column adds to each paired distance, and in a last column the joint numbers."""
    out = np.zeros((a.n_rows, a.coords.shape[1] + 1))
    fill_parts(geometry, a, b, out)
    return out
