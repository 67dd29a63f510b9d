"""An exact index over points."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from nearkin.metrics.distances import matrix
from nearkin.metrics.geometry import SET, Geometry, Points
from nearkin.runtime.arrays import Bools, Floats, Ints, require_memory
from nearkin.runtime.progress import Advance
from nearkin.runtime.threads import run_blocks
from nearkin.runtime.vectors import FEW_LANES, LANES, TABLE_SIZE, TILE_LANES
from nearkin.search import ties
from nearkin.search.cells import Cells, can_look_up, make_cells
from nearkin.search.grid import Grid, make_grids
from nearkin.search.kernels import InCells, OnGrid, Work, fill_homes, make_work, scan, search_tree
from nearkin.search.limits import STATE
from nearkin.search.plans import empty_plans
from nearkin.search.restrictions import Restriction
from nearkin.search.results import LONGEST_SORTED, Batch, Reference, offer_all
from nearkin.search.tree import Shape, Tree, make_tiles, make_tree, split_rows

Strategy: TypeAlias = Literal["auto", "tree", "scan", "cells"]
# Searches for some queries of a batch, and says which of their results are final, and what
# that cost, in leaves of the scan.
Stage: TypeAlias = Callable[[Batch, Ints], tuple[Bools, float]]

_PROBE_SIZE = 8  # queries; four times as many if there are many
_MOST_KEPT: dict[type, int] = {np.uint8: 2**17, np.uint16: 2**14}  # bounds, by a scan for a query
_KEPT_BYTES = 2**21  # for all the queries that share a pass over the tiles
_LONG = 2**14  # rows, beyond which a tree is made at once
_SCANNED_A_NEIGHBOR = 400  # rows. Up to so many, a tree would save less than it costs to build.
# In leaves of the scan on a grid:
_TREE_VISIT_COST = 2.2  # a block reached through the tree
_LOOKUP_COST = 0.5  # a leaf's worth of rows in cells
_EXACT_COST = 0.7  # an exact distance
_COMPARISON_COST = 8  # an exact distance to one row, in entries of a whole matrix
_CACHED_CODES = 2**19  # a smaller index stays in the cache, in whatever order queries come
_MATRIX_CELLS = 2**20
_FIRST_RADIUS_GUESS = 32
_REPAY_CELLS = 1000  # queries
_MANY_FAR = 32  # queries that repay an index of their own
_UNRESTRICTED = np.empty((0, 2), np.int64)


class _Level:
    """The rows on one grid, as a tree and as tiles. Each is made when it is first needed."""

    def __init__(self, reference: Reference, grid: Grid, shape: Shape | None) -> None:
        self.reference, self.grid, self.shape = reference, grid, shape
        self._n_asked = 0
        self._costs: dict[tuple[str, int], float] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Without the tiles, whose width depends on the processor."""
        return {name: value for name, value in vars(self).items() if "tile" not in name}

    @cached_property
    def tree(self) -> Tree:
        assert self.shape is not None
        return make_tree(self.reference, self.grid, self.shape)

    @cached_property
    def tiles(self) -> Tree:
        return make_tiles(self.reference, self.grid)

    @cached_property
    def tiled_cells(self) -> Cells:
        return make_cells(self.reference)

    def descend(self, batch: Batch, queries: Ints) -> tuple[Bools, float]:
        work, is_final = self._work(batch, 1, np.uint16, 32 * LANES), np.empty(len(queries), bool)
        plans = empty_plans(self.reference.geometry, self.grid, work.states)
        n = search_tree(self.reference, self.grid, self.tree, batch, queries, plans, work, is_final)
        return is_final, _TREE_VISIT_COST * n

    def scan(self, batch: Batch, queries: Ints) -> tuple[Bools, float]:
        work, is_final = self._work(batch, len(queries), np.uint16), np.empty(len(queries), bool)
        plans = empty_plans(self.reference.geometry, self.grid, work.states)
        on_grid, spans = OnGrid(self.grid, self.tiles, plans), self._spans(batch, queries)
        scan(self.reference, on_grid, None, batch, queries, spans, work, is_final)
        return is_final, float(np.diff(spans).sum() * TILE_LANES / LANES)

    def look_up(self, batch: Batch, queries: Ints) -> tuple[Bools, float]:
        work, is_final = self._work(batch, len(queries), np.uint8), np.empty(len(queries), bool)
        cells, n_leaves = self.tiled_cells, self.reference.points.n_rows / LANES
        tables = np.empty((len(work.states), len(cells.lowest), TABLE_SIZE), np.uint8)
        spans = np.full((len(queries), 2), [0, len(cells.codes)])
        n = scan(
            self.reference, None, InCells(cells, tables), batch, queries, spans, work, is_final
        )
        n -= len(queries) * (batch.positions.shape[1] + FEW_LANES)  # a grid compares as many
        n_scans = _LOOKUP_COST * len(queries) + np.count_nonzero(~is_final)
        return is_final, _EXACT_COST * n + n_leaves * n_scans

    def stages(
        self, batch: Batch, queries: Ints, strategy: Strategy, is_first: bool
    ) -> list[Stage]:
        """The quickest way for this k, going by a few queries. After cells, the next quickest."""
        has_cells = is_first and can_look_up(self.reference)
        if strategy != "auto":
            first = [self.look_up] if has_cells and strategy == "cells" else []
            return [*first, self.descend if strategy == "tree" else self.scan]
        if len(queries) < 4 * _PROBE_SIZE or self.reference.points.n_rows < 32 * LANES:
            if self.shape:
                return [self.descend]
            return [self.look_up, self.scan] if has_cells else [self.scan]
        self._n_asked += len(queries)
        size = _PROBE_SIZE * (4 if len(queries) > 128 * _PROBE_SIZE else 1)
        probe = queries[np.arange(size) * len(queries) // size]
        cost = scan_cost = np.diff(self._spans(batch, probe)).mean() * TILE_LANES / LANES
        stages: list[Stage] = [self.scan]
        if self.shape and (tree_cost := self._cost(self.descend, batch, probe)) == np.inf:
            stages = []
        elif self.shape and tree_cost <= cost:
            stages, cost = [self.descend], tree_cost
        is_hopeful = has_cells and self._n_asked >= _REPAY_CELLS and cost > _LOOKUP_COST * scan_cost
        if is_hopeful and self._cost(self.look_up, batch, probe) < cost:
            stages.insert(0, self.look_up)
        return stages

    def _cost(self, stage: Stage, batch: Batch, probe: Ints) -> float:
        """For one query. inf if most fail, which is not remembered: others may fare better."""
        key = stage.__name__, batch.positions.shape[1]
        if key not in self._costs:
            is_final, cost = stage(_some(batch, probe), np.arange(len(probe)))
            if is_final.mean() < 1 / 4:
                return np.inf
            self._costs[key] = cost / len(probe)
        return self._costs[key]

    @cached_property
    def _tile_ranks(self) -> tuple[Ints, Ints]:
        """For each tile, the highest rank up to its end and the lowest from its start on."""
        ranks, firsts = self.reference.ranks, self.reference.starts[:-1:TILE_LANES]
        highest, lowest = np.maximum.reduceat(ranks, firsts), np.minimum.reduceat(ranks, firsts)
        return np.maximum.accumulate(highest), np.minimum.accumulate(lowest[::-1])[::-1]

    def _spans(self, batch: Batch, queries: Ints) -> Ints:
        """The first tile that can hold a row for each query, and the one after the last."""
        if not len(batch.ranges):
            return np.tile([0, -(-self.reference.points.n_rows // TILE_LANES)], (len(queries), 1))
        ends = zip(self._tile_ranks, batch.ranges[queries].T, strict=True)
        return np.column_stack([np.searchsorted(ranks, own) for ranks, own in ends])

    def _work(self, batch: Batch, n_queries: int, dtype: type, n_kept: int = 0) -> Work:
        """For bounds of that type. A query gives up once the next stage would have been quicker."""
        geometry, n_rows = self.reference.geometry, self.reference.points.n_rows
        # A matrix compares sets one pair at a time as well.
        cost = 1 if SET in geometry.comparisons[geometry.active] else _COMPARISON_COST
        n_spare = n_rows / (LANES * _EXACT_COST if dtype is np.uint8 else cost)
        most_compared = 4 * (batch.positions.shape[1] + LANES) + int(n_spare)
        n_kept = n_kept or min(_MOST_KEPT[dtype], n_rows)
        n_queries = min(n_queries, 128, _KEPT_BYTES // (n_kept * np.dtype(dtype).itemsize))
        return make_work(n_queries, dtype, n_kept, most_compared)


class Index:
    """The nearest of some fixed points, as a stable sort of their distances would give them.

    A query goes through stages until one settles it: cells, each grid from the finest, and then
    brute force.
    Safe to share between threads.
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
        self._levels = [_Level(reference, grid, None) for grid in make_grids(reference)]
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
        if self._rare:
            self._rare.correct(self.geometry, batch)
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
            step, full = max(1, _MATRIX_CELLS // (self.n_rows if is_sorting else k)), []
            for start in range(0, len(pending), step):
                rows = pending[start : start + step]
                own = _some(whole, rows)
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
            self._for_far_queries._search(own := _some(batch, far), n_jobs, advance)
            batch.distances[far], batch.positions[far] = own.distances, own.positions
            pending = pending[~np.isin(pending, far)]
        if self._strategy != "auto" or k <= max(LONGEST_SORTED, n_distinct / _COMPARISON_COST):
            for level in levels:
                for stage in level.stages(batch, pending, self._strategy, level is levels[0]):
                    pending = self._run(stage, batch, pending, n_jobs, advance)
        self._run(partial(_brute_force, reference), batch, pending, n_jobs, advance)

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

    def _sorted_levels(self) -> list[_Level]:
        """The levels, once their rows are in the order of a tree."""
        levels = self._levels
        if levels[0].shape is None:
            reference, finest = levels[0].reference, levels[0]
            groups = np.zeros(reference.points.n_rows, np.int64)
            if self._restriction:
                groups = self._restriction.groups[reference.positions[reference.starts[:-1]]]
            shape, order = split_rows(self.geometry, finest.grid, finest.tiles, groups)
            reference = ties.reordered(reference, order)
            self._levels = levels = [_Level(reference, each.grid, shape) for each in levels]
        return levels

    def _visit_order(self, batch: Batch, n_jobs: int | None) -> Ints:
        level, n_queries = self._levels[0], batch.points.n_rows
        n_codes = level.reference.points.n_rows * level.grid.n_planes
        if len(batch.ranges) and batch.ranges[:, 0].any():  # by group
            return np.argsort(batch.ranges[:, 0])
        if not level.shape or n_codes < _CACHED_CODES or n_queries < level.shape.n_leaves:
            return np.arange(n_queries)
        homes = np.empty(n_queries, np.int64)

        def find(start: int, stop: int) -> None:
            own, plans = (
                _some(batch, slice(start, stop)),
                empty_plans(self.geometry, level.grid, np.empty(1, STATE)),
            )
            fill_homes(level.reference, level.grid, level.tree, own, plans, homes[start:stop])

        run_blocks(find, n_queries, n_jobs, smallest=2048)
        return np.argsort(homes)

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


def _some(batch: Batch, rows: Ints | slice) -> Batch:
    ranges = batch.ranges[rows] if len(batch.ranges) else batch.ranges
    results = batch.distances[rows], batch.positions[rows]
    return Batch(batch.points.take(rows), batch.skipped[rows], ranges, *results)


def _brute_force(reference: Reference, batch: Batch, queries: Ints) -> tuple[Bools, float]:
    step = max(32, _MATRIX_CELLS // reference.points.n_rows)
    for start in range(0, len(queries), step):
        own = queries[start : start + step]
        offer_all(
            reference,
            batch,
            own,
            matrix(reference.geometry, batch.points.take(own), reference.points),
        )
    return np.ones(len(queries), bool), np.inf
