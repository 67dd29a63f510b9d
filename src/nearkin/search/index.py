"""An exact index over points."""

from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from nearkin.metrics.distances import matrix
from nearkin.metrics.geometry import Geometry, Points
from nearkin.runtime.arrays import Floats, Ints, blocks, require_memory
from nearkin.runtime.progress import Advance
from nearkin.runtime.threads import run_blocks
from nearkin.search import ties
from nearkin.search.grid import make_grids
from nearkin.search.kernels import find_leaves
from nearkin.search.plans import empty_plans
from nearkin.search.restrictions import Restriction
from nearkin.search.results import LONGEST_SORTED, Batch
from nearkin.search.stages import (
    COMPARISON_COST,
    MANY_QUERIES,
    MATRIX_CELLS,
    Level,
    Stage,
    Strategy,
    brute_force,
)
from nearkin.search.thresholds import STATE
from nearkin.search.tree import split_rows

_SHORT = 512  # rows. For so few, brute force is quick enough and takes the least to compile.
_LONG = 2**14  # rows, beyond which a tree is made at once
_SCANNED_A_NEIGHBOR = 250  # rows. Up to so many, a tree would save less than it costs to build.
_REPAY_TREE = 2000  # queries, before which that holds for any table that is not long
_CACHED_CODES = 2**19  # a smaller index stays in the cache, in whatever order queries come
_FIRST_RADIUS_GUESS = 32
_UNRESTRICTED = np.empty((0, 2), np.int64)


class _Settled(NamedTuple):
    """Some queries of a radius search, and all their neighbours, query after query."""

    queries: Ints
    distances: Floats
    positions: Ints


class Index:
    """The nearest of some fixed points, as a stable sort of their distances would give them.

    A query goes through stages until one settles it: bins, each grid from the finest, and then
    brute force. Safe to share between threads.
    """

    def __init__(
        self,
        geometry: Geometry,
        points: Points,
        strategy: Strategy = "auto",
        restriction: Restriction | None = None,
    ) -> None:
        self.n_rows = points.n_rows
        self.geometry = geometry
        self._n_asked = 0
        self._strategy = strategy
        self._restriction = restriction
        groups = ranks = np.empty(0, np.int64)
        if restriction:
            groups = restriction.groups
            ranks = restriction.ranks
        self._rare = None
        if points.n_rows > _SHORT or strategy != "auto":
            points, self._rare = ties.hide_rare_labels(geometry, points, ranks)
        self._reference = ties.distinct_rows(geometry, points, groups, ranks)
        self._made_levels: list[Level] = []
        is_restricted = restriction is not None or len(geometry.calipers) > 0
        if strategy == "tree" or is_restricted or self._n_distinct > _LONG:
            self._sorted_levels()[0].tree  # noqa: B018 (reading it builds it)

    @property
    def _n_distinct(self) -> int:
        return self._reference.points.n_rows

    @property
    def _levels(self) -> list[Level]:
        """Made on first use, since a short table may never need them."""
        if not self._made_levels:
            reference = self._reference
            self._made_levels = [Level(reference, grid, None) for grid in make_grids(reference)]
        return self._made_levels

    def visit_order(self, queries: Points, n_jobs: int | None = 1) -> Ints:
        """The queries with similar ones side by side, so that they find the same rows cached."""
        return self._visit_order(self._batch(queries, 0, None, None, np.inf), n_jobs)

    def nearest(
        self,
        queries: Points,
        k: int,
        *,
        skipped: Ints | None = None,
        ranges: Ints | None = None,
        radius: float = np.inf,
        n_jobs: int | None = 1,
        advance: Advance | None = None,
    ) -> tuple[Floats, Ints]:
        """Distances and positions, (n_queries, k). An empty slot holds inf and `n_rows`.

        Query i passes over the position `skipped[i]`. An index with a restriction needs the
        `ranges` that this gives for the queries.
        """
        require_memory(16 * queries.n_rows * k, f"Holding {k:,} neighbours a row", "Ask for fewer.")
        assert (ranges is None) == (self._restriction is None)
        batch = self._batch(queries, k, skipped, ranges, radius)
        self._fill_results(batch, n_jobs, advance)
        if radius < np.inf:
            batch.distances[batch.positions == self.n_rows] = np.inf
        return batch.distances, batch.positions

    def within(
        self,
        queries: Points,
        radius: float,
        *,
        skipped: Ints | None = None,
        ranges: Ints | None = None,
        n_jobs: int | None = 1,
    ) -> tuple[Floats, Ints, Ints]:
        """All rows within the radius, nearest first, as CSR data, indices and row starts."""
        whole = self._batch(queries, 0, skipped, ranges, radius)
        settled = []
        sizes = np.zeros(queries.n_rows, np.int64)
        pending = np.arange(queries.n_rows)
        k = _FIRST_RADIUS_GUESS
        while len(pending):  # A query that fills every slot is asked again, with more slots.
            is_sorting = k > max(_FIRST_RADIUS_GUESS, self.n_rows / 32)
            n_slots = self.n_rows if is_sorting else k
            unsettled = []
            for block in blocks(len(pending), max(1, MATRIX_CELLS // n_slots)):
                rows = pending[block]
                own = whole.take(rows)
                if is_sorting:
                    distances, positions = self._sorted_rows(own, radius, n_jobs)
                    is_full = np.zeros(len(rows), bool)
                else:
                    distances, positions = self.nearest(
                        own.points,
                        k,
                        skipped=own.skipped,
                        ranges=None if ranges is None else own.ranges,
                        radius=radius,
                        n_jobs=n_jobs,
                    )
                    is_full = positions[:, -1] < self.n_rows
                is_kept = (distances < np.inf) & ~is_full[:, None]
                sizes[rows] = is_kept.sum(axis=1)
                settled.append(_Settled(rows[~is_full], distances[is_kept], positions[is_kept]))
                unsettled.append(rows[is_full])
                n_pairs = sizes.sum() + k * sum(map(len, unsettled))
                what = f"Holding all the rows within {radius:g}"
                require_memory(32 * n_pairs, what, "Use a smaller radius, or kneighbors.")
            pending = np.concatenate(unsettled)
            k *= 4
        return _as_csr(settled, sizes)

    def _batch(
        self, queries: Points, k: int, skipped: Ints | None, ranges: Ints | None, radius: float
    ) -> Batch:
        shape = (queries.n_rows, k)
        return Batch(
            points=queries,
            skipped=np.full(queries.n_rows, -1) if skipped is None else skipped,
            ranges=_UNRESTRICTED if ranges is None else ranges,
            distances=np.full(shape, float(radius)),
            positions=np.full(shape, self.n_rows),
        )

    def _fill_results(self, batch: Batch, n_jobs: int | None, advance: Advance | None) -> None:
        self._n_asked += batch.points.n_rows
        is_short = self._n_distinct <= _SHORT and self._n_asked < MANY_QUERIES
        if self._strategy == "auto" and is_short:
            pending = np.arange(batch.points.n_rows)
        else:
            pending = self._prune(batch, n_jobs, advance)
        self._run(partial(brute_force, self._reference), batch, pending, n_jobs, advance)
        if self._rare:
            self._rare.correct(self.geometry, batch)

    def _prune(self, batch: Batch, n_jobs: int | None, advance: Advance | None) -> Ints:
        """Go through the stages that use bounds. Returns the queries that none has settled."""
        levels = self._levels
        k = batch.positions.shape[1]
        n_distinct = self._n_distinct
        repays_tree = self._n_asked >= _REPAY_TREE and n_distinct > _SCANNED_A_NEIGHBOR * k
        if self._strategy == "auto" and repays_tree:
            levels = self._sorted_levels()
        pending = self._visit_order(batch, n_jobs)

        far = ties.far_queries(self.geometry, levels[0].grid, batch.points)
        if len(far):
            far_batch = batch.take(far)
            self._for_far_queries._fill_results(far_batch, n_jobs, advance)
            batch.distances[far] = far_batch.distances
            batch.positions[far] = far_batch.positions
            pending = pending[~np.isin(pending, far)]

        is_worth_pruning = k <= max(LONGEST_SORTED, n_distinct / COMPARISON_COST)
        if is_worth_pruning or self._strategy != "auto":
            for level in levels:
                for stage in level.stages(batch, pending, self._strategy, level is levels[0]):
                    pending = self._run(stage, batch, pending, n_jobs, advance)
        return pending

    def _run(
        self, stage: Stage, batch: Batch, queries: Ints, n_jobs: int | None, advance: Advance | None
    ) -> Ints:
        """Returns the queries that are not settled, with what they found as their new radius."""
        if not len(queries):
            return queries
        is_final = np.empty(len(queries), bool)

        def search(start: int, stop: int) -> None:
            is_final[start:stop] = stage(batch, queries[start:stop])[0]
            if advance:
                advance(int(is_final[start:stop].sum()))

        # The first block is as large as is sure to be brief, even if nothing can be pruned.
        points = self._reference.points
        query_work = points.coords.size + 40 * len(points.set_members)
        first_size = max(8, min(2 * 10**8 // query_work, 256))
        run_blocks(search, len(queries), n_jobs, smallest=first_size)
        left = queries[~is_final]
        batch.distances[left] = batch.distances[left, -1:]
        batch.positions[left] = self.n_rows
        return left

    def _sorted_levels(self) -> list[Level]:
        """The levels, once their rows are in the order of a tree."""
        levels = self._levels
        if levels[0].shape is None:
            finest = levels[0]
            reference = finest.reference
            groups = np.zeros(reference.points.n_rows, np.int64)
            if self._restriction:
                groups = self._restriction.groups[reference.positions[reference.starts[:-1]]]
            shape, order = split_rows(self.geometry, finest.grid, finest.tiles, groups)
            reference = ties.reordered(reference, order)
            levels = [Level(reference, each.grid, shape) for each in levels]
            self._made_levels = levels
            self._reference = reference  # which frees the unsorted rows
        return levels

    def _visit_order(self, batch: Batch, n_jobs: int | None) -> Ints:
        n_queries = batch.points.n_rows
        if not self._made_levels:
            return np.arange(n_queries)
        level = self._levels[0]
        n_codes = level.reference.points.n_rows * level.grid.n_planes
        if len(batch.ranges) and batch.ranges[:, 0].any():  # The queries go group by group.
            return np.argsort(batch.ranges[:, 0])
        if not level.shape or n_codes < _CACHED_CODES or n_queries < level.shape.n_leaves:
            return np.arange(n_queries)
        leaves = np.empty(n_queries, np.int64)

        def find(start: int, stop: int) -> None:
            own = batch.take(slice(start, stop))
            plans = empty_plans(self.geometry, level.grid, np.empty(1, STATE))
            find_leaves(level.reference, level.grid, level.tree, own, plans, leaves[start:stop])

        run_blocks(find, n_queries, n_jobs, smallest=2048)
        return np.argsort(leaves)

    @cached_property
    def _for_far_queries(self) -> Self:
        """An index in which rows that differ only in their numbers are copies."""
        level = self._levels[0]
        flat = ties.without_numbers(self.geometry, level.grid, level.reference.points)
        points = flat.take(ties.rows_by_position(level.reference))
        return type(self)(self.geometry, points, self._strategy, self._restriction)

    def _sorted_rows(self, batch: Batch, radius: float, n_jobs: int | None) -> tuple[Floats, Ints]:
        """Every row for each query, nearest first; those that it may not have come last, at inf."""
        distances = self.distances(batch.points, batch.skipped, batch.ranges, radius, n_jobs)
        positions = np.argsort(distances, axis=1, kind="stable")
        return np.take_along_axis(distances, positions, 1), positions

    def distances(
        self, queries: Points, skipped: Ints, ranges: Ints | None, radius: float, n_jobs: int | None
    ) -> Floats:
        """From each query to every row, with inf for a row that it may not have."""
        if self._rare:
            distances = matrix(self.geometry, queries, self._rare.points, n_jobs)
        else:
            reference = self._reference
            distances = matrix(self.geometry, queries, reference.points, n_jobs)
            distances = np.take(distances, ties.rows_by_position(reference), axis=1)
        is_barred = ~(distances <= radius) | (np.arange(self.n_rows) == skipped[:, None])
        if self._restriction and ranges is not None:
            ranks = self._restriction.ranks
            is_barred |= (ranks < ranges[:, :1]) | (ranks >= ranges[:, 1:])
        distances[is_barred] = np.inf
        return distances


def _as_csr(settled: list[_Settled], sizes: Ints) -> tuple[Floats, Ints, Ints]:
    """Put the pieces in the order of their queries, each of which has `sizes[q]` neighbours."""
    starts = np.append(0, np.cumsum(sizes))
    distances = np.empty(starts[-1])
    positions = np.empty(starts[-1], np.int64)
    for piece in settled:
        own_sizes = sizes[piece.queries]
        own_starts = np.cumsum(own_sizes) - own_sizes
        shifts = starts[piece.queries] - own_starts
        places = np.repeat(shifts, own_sizes) + np.arange(len(piece.distances))
        distances[places] = piece.distances
        positions[places] = piece.positions
    return distances, positions, starts
