"""Matching without replacement: the assignment of rows to queries with the least total distance.

A small one is solved on its distance matrix. A large one is a transportation problem, solved by
column generation: SciPy's simplex solves it on a few candidate pairs. The dual solution gives each
taken row a price, and each query a budget. A pair whose distance and price come to less than the
budget joins the candidates. Once there is none, the solution is also that of the whole matrix.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import linear_sum_assignment, linprog
from scipy.sparse import coo_array

from nearkin.runtime.arrays import Floats, Ints, blocks
from nearkin.runtime.progress import stage
from nearkin.search.row_index import Queries, RowIndex
from nearkin.search.stages import MATRIX_CELLS

_MAX_DENSE_CELLS = 2**25
_N_SPARE = 8  # candidates that a query may gain in a round
_TOLERANCE = 1e-9  # a smaller gain in distance is rounding error


class Pairs(NamedTuple):
    """Pair i is the query `queries[i]` and the row `rows[i]`."""

    queries: Ints
    rows: Ints
    distances: Floats

    @classmethod
    def join(cls, *parts: Self) -> Self:
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def of_slots(cls, queries: Ints, rows: Ints, distances: Floats) -> Self:
        """From a line of rows and distances for each query, in which inf is an empty slot."""
        is_pair = distances < np.inf
        lines, _ = np.nonzero(is_pair)
        return cls(queries[lines], rows[is_pair], distances[is_pair])

    @property
    def slots(self) -> Ints:
        """Each pair's place among those of its query, which must stand together."""
        places = np.arange(len(self.queries))
        is_first = np.diff(self.queries, prepend=-1) != 0
        return np.asarray(places - np.maximum.accumulate(places * is_first))

    def as_slots(self, n_queries: int) -> tuple[Floats, Ints]:
        """The distances and the rows, as `of_slots` takes them."""
        slots = self.slots
        shape = (n_queries, slots.max(initial=0) + 1)
        distances = np.full(shape, np.inf)
        rows = np.zeros(shape, np.int64)
        distances[self.queries, slots] = self.distances
        rows[self.queries, slots] = self.rows
        return distances, rows

    def take(self, positions: Ints) -> "Pairs":
        return Pairs(self.queries[positions], self.rows[positions], self.distances[positions])


class _Solution(NamedTuple):
    """The best assignment among the candidates, and its dual."""

    chosen: Pairs
    budgets: Floats  # of each query
    prices: Floats  # of each row


def assign(index: RowIndex, queries: Queries, k: int, radius: float, n_jobs: int | None) -> Pairs:
    """Up to k rows for each query and no row twice, by query and then nearest first.

    As many queries as possible get one row, then as many as possible a second, and so on. Of
    those assignments, this has the least total distance.
    """
    n_rows = len(index.rows)
    if k * len(queries.rows) * n_rows <= _MAX_DENSE_CELLS:
        distances = index.subset(np.arange(n_rows)).distances(queries, n_jobs, radius=radius)
        pairs = _solve_dense(distances, k)
    else:
        pairs = _ColumnGeneration(index, queries, k, radius, n_jobs).solve()
    return pairs.take(np.lexsort((pairs.rows, pairs.distances, pairs.queries)))


def _forfeits(n_queries: int, k: int) -> Floats:
    """What it costs a query to lack its first match, its second, and so on.

    Each step is more than any total of distances, since none is above 2.
    """
    step = 2.0 * k * n_queries + 1
    return np.linspace(k * step, step, k)


def _solve_dense(distances: Floats, k: int) -> Pairs:
    n_queries, n_rows = distances.shape
    costs = distances[:, None, :] - _forfeits(n_queries, k)[:, None]
    np.minimum(costs, 0, out=costs)  # A barred pair is as good as none.
    slots, rows = linear_sum_assignment(costs.reshape(-1, n_rows))
    queries = slots // k
    return Pairs.of_slots(queries, rows[:, None], distances[queries, rows, None])


class _ColumnGeneration:
    def __init__(
        self, index: RowIndex, queries: Queries, k: int, radius: float, n_jobs: int | None
    ) -> None:
        self.index = index
        self.queries = queries
        self.k = k
        self.radius = radius
        self.n_jobs = n_jobs
        self.n_rows = len(index.rows)
        self.n_queries = len(queries.rows)
        self.random = np.random.default_rng(0)

    def solve(self) -> Pairs:
        everyone = np.arange(self.n_queries)
        advance = stage("Finding candidates", self.n_queries)
        distances, rows = self.index.nearest(
            self.queries, self.k + _N_SPARE, self.n_jobs, advance, radius=self.radius
        )
        nearest = Pairs.of_slots(everyone, rows, distances)
        if not len(nearest.rows):
            return nearest
        reaches = distances[:, -1]  # every nearer row is a candidate

        no_limits = np.full(self.n_queries, np.inf)
        greedy = self._free_rows(everyone, no_limits, taken=np.empty(0, np.int64))
        candidates = self._distinct(Pairs.join(nearest, *greedy))
        while True:
            chosen, budgets, prices = _solve_among(candidates, self.n_queries, self.n_rows, self.k)
            budgets -= _TOLERANCE
            doubtful = np.flatnonzero(budgets > reaches)
            free = self._free_rows(doubtful, budgets, chosen.rows)
            taken = self._taken_rows(doubtful, budgets, np.sort(chosen.rows), prices)
            n_known = len(candidates.rows)
            candidates = self._distinct(Pairs.join(candidates, *free, *taken))
            is_gain = candidates.distances + prices[candidates.rows] < budgets[candidates.queries]
            if not is_gain[n_known:].any():
                return chosen

    def _distinct(self, pairs: Pairs) -> Pairs:
        """The first of each pair, in their order."""
        _, firsts = np.unique(pairs.queries * self.n_rows + pairs.rows, return_index=True)
        return pairs.take(np.sort(firsts))

    def _free_rows(self, asking: Ints, budgets: Floats, taken: Ints) -> Iterator[Pairs]:
        """Each query in turn claims the k nearest rows within its budget that nobody has.

        Queries that are alike would otherwise all propose the same few rows.
        """
        is_free = np.ones(self.n_rows + 1, bool)
        is_free[taken] = False
        is_free[self.n_rows] = False  # stands for an empty slot
        n_wanted = np.full(self.n_queries, self.k)
        width = self.k + _N_SPARE
        while len(asking) and is_free.any():
            free = self.index.subset(np.flatnonzero(is_free))
            width = min(width, int(is_free.sum()) + 1)
            may_find_more = []
            for block in blocks(len(asking), max(1, MATRIX_CELLS // width)):
                own = asking[block]
                distances, rows = free.nearest(
                    self.queries.take(own), width, self.n_jobs, radius=self.radius
                )
                is_affordable = distances < budgets[own, None]
                claimed = np.full(distances.shape, np.inf)
                for line, query in enumerate(own.tolist()):
                    slots = np.flatnonzero(is_affordable[line] & is_free[rows[line]])
                    slots = slots[: n_wanted[query]]
                    is_free[rows[line, slots]] = False
                    claimed[line, slots] = distances[line, slots]
                    n_wanted[query] -= len(slots)
                yield Pairs.of_slots(own, rows, claimed)
                may_find_more.append(own[is_affordable[:, -1] & (n_wanted[own] > 0)])
            asking = np.concatenate(may_find_more)
            width *= 2

    def _taken_rows(
        self, asking: Ints, budgets: Floats, taken: Ints, prices: Floats
    ) -> Iterator[Pairs]:
        """For each query, the taken rows that cost least with their prices.

        Those just beyond its budget save rounds, since the prices will move. Noise on the gains
        makes equal queries propose different rows.
        """
        if not len(asking):
            return
        subset = self.index.subset(taken)
        n_best = min(self.k + _N_SPARE, len(taken))
        advance = stage("Improving the matches", len(asking))
        for block in blocks(len(asking), max(1, MATRIX_CELLS // len(taken))):
            own = asking[block]
            distances = subset.distances(self.queries.take(own), self.n_jobs, radius=self.radius)
            gains = budgets[own, None] - prices[taken] - distances
            is_gain = gains > 0
            gains[is_gain] *= self.random.uniform(0.5, 1, is_gain.sum())
            best = np.argpartition(gains, -n_best, axis=1)[:, -n_best:]
            yield Pairs.of_slots(own, taken[best], np.take_along_axis(distances, best, 1))
            advance(len(own))


def _solve_among(candidates: Pairs, n_queries: int, n_rows: int, k: int) -> _Solution:
    n_pairs = len(candidates.rows)
    rows, row_of_pair = np.unique(candidates.rows, return_inverse=True)
    forfeits = np.tile(_forfeits(n_queries, k), n_queries)
    costs = np.append(candidates.distances, forfeits)
    query_of_variable = np.append(candidates.queries, np.repeat(np.arange(n_queries), k))
    # A row's own constraint bounds its pairs. A second bound would take over some of its price.
    most = np.append(np.full(n_pairs, np.inf), np.ones(len(forfeits)))
    result = linprog(
        costs,
        A_ub=_incidence(row_of_pair, len(costs)),
        b_ub=np.ones(len(rows)),
        A_eq=_incidence(query_of_variable, len(costs)),
        b_eq=np.full(n_queries, k),
        bounds=np.column_stack([np.zeros(len(costs)), most]),
        method="highs-ds",
        options={"dual_feasibility_tolerance": _TOLERANCE, "presolve": False},
    )
    if not result.success:
        raise RuntimeError(f"SciPy's solver could not match the rows: {result.message}")
    prices = np.zeros(n_rows)
    prices[rows] = -result.ineqlin.marginals
    chosen = candidates.take(np.flatnonzero(result.x[:n_pairs] > 0.5))
    return _Solution(chosen, result.eqlin.marginals, prices)


def _incidence(constraints: Ints, n_variables: int) -> coo_array:
    """The matrix by which variable i counts towards `constraints[i]`."""
    variables = np.arange(len(constraints))
    shape = (constraints.max() + 1, n_variables)
    return coo_array((np.ones(len(constraints)), (constraints, variables)), shape)
