"""An exact index over points."""

from functools import cached_property, partial
from typing import Self

import numpy as np

from nearkin.metrics.distances import matrix
from nearkin.metrics.geometry import Geometry, Points
from nearkin.runtime.arrays import Bools, Floats, Ints, require_memory
from nearkin.runtime.progress import Advance
from nearkin.runtime.threads import run_blocks
from nearkin.search import ties
from nearkin.search.grid import make_grids
from nearkin.search.kernels import find_leaves
from nearkin.search.plans import empty_plans
from nearkin.search.restrictions import Restriction
from nearkin.search.results import LONGEST_SORTED, Batch
from nearkin.search.stages import COMPARISON_COST, MATRIX_CELLS, Level, Stage, Strategy, brute_force
from nearkin.search.thresholds import STATE
from nearkin.search.tree import split_rows

_LONG = 2**14  # rows, beyond which a tree is made at once
_SCANNED_A_NEIGHBOR = 400  # rows. Up to so many, a tree would save less than it costs to build.
_CACHED_CODES = 2**19  # a smaller index stays in the cache, in whatever order queries come
_FIRST_RADIUS_GUESS = 32
_MANY_FAR = 32  # queries that repay an index of their own
_UNRESTRICTED = np.empty((0, 2), np.int64)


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
        self.n_rows, self.geometry = points.n_rows, geometry
        self._strategy, self._restriction = strategy, restriction
        none = np.empty(0, np.int64)
        groups, ranks = (restriction.groups, restriction.ranks) if restriction else (none, none)
        points, self._rare = ties.hide_rare_labels(geometry, points, ranks)
        reference = ties.distinct_rows(geometry, points, groups, ranks)
        self._levels = [Level(reference, grid, None) for grid in make_grids(reference)]
        if strategy == "tree" or restriction or reference.points.n_rows > _LONG:
            self._sorted_levels()[0].tree  # noqa: B018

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
        self._search(batch, n_jobs, advance)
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
        pieces, sizes = [], np.zeros(queries.n_rows, np.int64)
        pending, k = np.arange(queries.n_rows), _FIRST_RADIUS_GUESS
        while len(pending):  # ask again, for more, wherever every slot was filled
            is_sorting = k > max(_FIRST_RADIUS_GUESS, self.n_rows / 32)
            step, full = max(1, MATRIX_CELLS // (self.n_rows if is_sorting else k)), []
            for start in range(0, len(pending), step):
                rows = pending[start : start + step]
                own = whole.take(rows)
                if is_sorting:
                    distances, positions, is_full = self._sorted_rows(own, radius, n_jobs)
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
                pieces.append((rows[~is_full], distances[is_kept], positions[is_kept]))
                full.append(rows[is_full])
                n_pairs = sizes.sum() + k * sum(map(len, full))
                what = f"Holding all the rows within {radius:g}"
                require_memory(32 * n_pairs, what, "Use a smaller radius, or kneighbors.")
            pending, k = np.concatenate(full), 4 * k
        starts = np.append(0, np.cumsum(sizes))
        distances, positions = np.empty(starts[-1]), np.empty(starts[-1], np.int64)
        for rows, *found in pieces:
            shifts = starts[rows] - (np.cumsum(sizes[rows]) - sizes[rows])
            places = np.repeat(shifts, sizes[rows]) + np.arange(len(found[0]))
            distances[places], positions[places] = found
        return distances, positions, starts

    def _batch(
        self, queries: Points, k: int, skipped: Ints | None, ranges: Ints | None, radius: float
    ) -> Batch:
        shape = (queries.n_rows, k)
        return Batch(
            queries,
            np.full(queries.n_rows, -1) if skipped is None else skipped,
            _UNRESTRICTED if ranges is None else ranges,
            np.full(shape, float(radius)),
            np.full(shape, self.n_rows),
        )

    def _search(self, batch: Batch, n_jobs: int | None, advance: Advance | None) -> None:
        levels, k = self._levels, batch.positions.shape[1]
        n_distinct = levels[0].reference.points.n_rows
        if self._strategy == "auto" and n_distinct > _SCANNED_A_NEIGHBOR * k:
            levels = self._sorted_levels()
        reference = levels[0].reference
        pending = self._visit_order(batch, n_jobs)
        if len(far := ties.far_queries(self.geometry, levels[0].grid, batch.points)) >= _MANY_FAR:
            self._for_far_queries._search(own := batch.take(far), n_jobs, advance)
            batch.distances[far], batch.positions[far] = own.distances, own.positions
            pending = pending[~np.isin(pending, far)]
        if self._strategy != "auto" or k <= max(LONGEST_SORTED, n_distinct / COMPARISON_COST):
            for level in levels:
                for stage in level.stages(batch, pending, self._strategy, level is levels[0]):
                    pending = self._run(stage, batch, pending, n_jobs, advance)
        self._run(partial(brute_force, reference), batch, pending, n_jobs, advance)
        if self._rare:
            self._rare.correct(self.geometry, batch)

    def _run(
        self, stage: Stage, batch: Batch, queries: Ints, n_jobs: int | None, advance: Advance | None
    ) -> Ints:
        """Returns the queries that are not settled, with what they found as their new radius."""
        if not len(queries):
            return queries
        is_final, points = np.empty(len(queries), bool), self._levels[0].reference.points

        def search(start: int, stop: int) -> None:
            is_final[start:stop] = stage(batch, queries[start:stop])[0]
            if advance:
                advance(int(is_final[start:stop].sum()))

        # The first block is as large as is sure to be brief, even if nothing can be pruned.
        query_work = points.coords.size + 40 * len(points.set_members)
        run_blocks(search, len(queries), n_jobs, smallest=max(8, min(2 * 10**8 // query_work, 256)))
        left = queries[~is_final]
        batch.distances[left], batch.positions[left] = batch.distances[left, -1:], self.n_rows
        return left

    def _sorted_levels(self) -> list[Level]:
        """The levels, once their rows are in the order of a tree."""
        levels = self._levels
        if levels[0].shape is None:
            reference, finest = levels[0].reference, levels[0]
            groups = np.zeros(reference.points.n_rows, np.int64)
            if self._restriction:
                groups = self._restriction.groups[reference.positions[reference.starts[:-1]]]
            shape, order = split_rows(self.geometry, finest.grid, finest.tiles, groups)
            reference = ties.reordered(reference, order)
            self._levels = levels = [Level(reference, each.grid, shape) for each in levels]
        return levels

    def _visit_order(self, batch: Batch, n_jobs: int | None) -> Ints:
        level, n_queries = self._levels[0], batch.points.n_rows
        n_codes = level.reference.points.n_rows * level.grid.n_planes
        if len(batch.ranges) and batch.ranges[:, 0].any():  # by group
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
        level = self._levels[0]
        flat = ties.without_numbers(self.geometry, level.grid, level.reference.points)
        points = flat.take(ties.rows_by_position(level.reference))
        return type(self)(self.geometry, points, self._strategy, self._restriction)

    def _sorted_rows(
        self, batch: Batch, radius: float, n_jobs: int | None
    ) -> tuple[Floats, Ints, Bools]:
        """Every row for each query, nearest first; those that it may not have come last, at inf."""
        if self._rare:
            distances = matrix(self.geometry, batch.points, self._rare.points, n_jobs)
        else:
            reference = self._levels[0].reference
            distances = matrix(self.geometry, batch.points, reference.points, n_jobs)
            distances = np.take(distances, ties.rows_by_position(reference), axis=1)
        is_barred = ~(distances <= radius) | (np.arange(self.n_rows) == batch.skipped[:, None])
        if self._restriction:
            ranks = self._restriction.ranks
            is_barred |= (ranks < batch.ranges[:, :1]) | (ranks >= batch.ranges[:, 1:])
        distances[is_barred] = np.inf
        positions = np.argsort(distances, axis=1, kind="stable")
        return (
            np.take_along_axis(distances, positions, 1),
            positions,
            np.zeros(len(distances), bool),
        )
