"""The distances among a query's neighbours, and from the query to each, as kriging needs them.

With d_j the weighted difference between two rows in column j, there are two:

    L1 = sum_j d_j,    L2 = sqrt(sum_j d_j^2).

L1 is Gower's distance before its division by the total weight. A metric that is no sum over
columns gives its own distance as L1.

A *group* of FEW_LANES queries is worked on at once, one in each lane of a vector. A query's result
never depends on the others of its group. The *members* of a neighbourhood are the neighbours and
then the query, and their pairs are packed as in `cholesky`.
"""

from typing import NamedTuple

from nearkin.gp.cholesky import row_start
from nearkin.metrics.distances import around_circle
from nearkin.metrics.geometry import CYCLE, EXPECTED, PLACE, SET, Geometry, Points
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.compiler import inline, natural
from nearkin.runtime.vectors import (
    FEW_LANES,
    RUN,
    Vector,
    Vectors,
    all_equal,
    broadcast_like,
    few_zeros,
    gap,
    load_run,
    minimum,
    multiply_add,
    repeated,
    store,
    where_equal,
)

N_NEIGHBORS = 64  # the most that any model krigs from
_SKIPPED_COST = 0.5  # the smallest fixed cost that keeps the matrix positive definite


class Neighborhoods(NamedTuple):
    """Query q's neighbours are the rows `positions[q]` of `points`. An empty slot lies beyond them.

    A point's nugget is divided by its sample weight.
    """

    geometry: Geometry
    points: Points
    queries: Points
    positions: Ints
    sample_weights: Floats

    def take(self, block: slice) -> "Neighborhoods":
        return self._replace(queries=self.queries.take(block), positions=self.positions[block])


class Columns(NamedTuple):
    """What one group's members hold in each column."""

    cells: Vectors  # by column, then by member
    missing_costs: Vectors  # of those cells against a missing one
    is_plain: Ints  # by column: numbers or labels, none of them missing
    varying: Ints  # a list of the columns in which any two members may differ
    tables: Vectors  # the differences that `pair_tables` gives: by table, then by pair
    slots: Ints  # by column: which of those tables is its own


def room_for_pairs(size: int) -> int:
    """Those of `size` neighbours and their query, and what the last run spills."""
    return size * (size + 1) // 2 + RUN


@inline
def query_in_lane(near: Neighborhoods, group: int, lane: int) -> int:
    """The spare lanes of the last group repeat its last query."""
    return natural(min(group * FEW_LANES + lane, len(near.positions) - 1))


@inline
def gather(
    near: Neighborhoods, group: int, of_points: Floats, of_queries: Floats, out: Floats
) -> None:
    """Write the members' cells to `out[column, member, lane]`. An empty slot gets the query's."""
    size = near.positions.shape[1]
    for lane in range(FEW_LANES):
        q = query_in_lane(near, group, lane)
        for a in range(size + 1):
            is_neighbor = a < size and near.positions[q, a] < len(of_points)
            cells = of_points[natural(near.positions[q, a])] if is_neighbor else of_queries[q]
            for j in near.geometry.active:
                out[natural(j), a, lane] = cells[natural(j)]


@inline
def survey_columns(geometry: Geometry, columns: Columns, size: int) -> tuple[int, bool]:
    """Fill `is_plain` and `varying`. Returns how many vary, and whether any cell is missing."""
    n_varying = 0
    has_missing = False
    for j in geometry.active:
        cells = columns.cells[natural(j)]
        spread = few_zeros()
        for a in range(size):
            spread += gap(cells[a], cells[size])
        is_complete = all_equal(spread, spread)
        has_missing |= not is_complete
        columns.is_plain[j] = is_complete and geometry.comparisons[j] < SET
        if not (columns.is_plain[j] and all_equal(spread, 0.0)):
            columns.varying[n_varying] = j
            n_varying += 1
    return n_varying, has_missing


@inline
def column_differences(geometry: Geometry, columns: Columns, j: int, a: int, b: int) -> Vector:
    """Column j's weighted differences from member a to the run of members from b on."""
    weight = geometry.weights[j]
    x = repeated(columns.cells[j, a])
    ys = load_run(columns.cells[j], b)
    gaps = gap(x, ys)
    if columns.is_plain[j]:
        return minimum(gaps * geometry.slopes[j], weight)
    if geometry.comparisons[j] == CYCLE:
        gaps = around_circle(gaps, geometry.spans[j])
    differences = minimum(gaps * geometry.slopes[j], weight)
    if geometry.comparisons[j] == SET or geometry.comparisons[j] == PLACE:
        differences = load_run(columns.tables[columns.slots[j]], row_start(a) + b) * weight
    without_x = without_y = broadcast_like(x, _SKIPPED_COST)
    if geometry.form == EXPECTED:
        without_x = load_run(columns.missing_costs[j], b)
        without_y = repeated(columns.missing_costs[j, a])
    # A missing cell is the only one that differs from itself.
    differences = where_equal(ys, ys, differences, without_y * weight)
    return where_equal(x, x, differences, without_x * weight)


@inline
def fill_distances(
    geometry: Geometry, columns: Columns, n_varying: int, size: int, l1: Vectors, l2: Vectors
) -> None:
    """For each pair of `size` neighbours and their query. `l2` gets the squares."""
    for a in range(size + 1):
        for b in range(0, a, RUN):  # What a run spills into the next row is overwritten there.
            pair = row_start(a) + b
            sums = squares = repeated(few_zeros())
            if geometry.form > EXPECTED:  # the distance is no sum over columns
                sums = load_run(columns.tables[0], pair)
            else:
                for at in range(n_varying):
                    j = natural(columns.varying[at])
                    differences = column_differences(geometry, columns, j, a, natural(b))
                    sums += differences
                    squares = multiply_add(differences, differences, squares)
            store(l1, pair, sums)
            store(l2, pair, squares)
