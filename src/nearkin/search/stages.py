"""The ways to search for a batch of queries, what each costs, and the choice among them."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from nearkin.metrics.distances import matrix
from nearkin.metrics.geometry import SET
from nearkin.runtime.arrays import Bools, Ints, blocks
from nearkin.runtime.vectors import BYTE_LANES, FEW_LANES, LANES, TABLE_SIZE, TILE_LANES
from nearkin.search.bins import Bins, can_look_up, make_bins
from nearkin.search.grid import Grid
from nearkin.search.kernels import InBins, OnGrid, scan, search_tree
from nearkin.search.plans import empty_plans
from nearkin.search.refining import Workspace, make_workspace
from nearkin.search.results import Batch, Reference, heap_push_all
from nearkin.search.tree import Shape, Tree, in_bytes, make_tiles, make_tree

Strategy: TypeAlias = Literal["auto", "tree", "scan", "bins"]
# Searches for some queries of a batch. It says which results are final, and what they cost.
Stage: TypeAlias = Callable[[Batch, Ints], tuple[Bools, float]]

# The unit of cost is the bounding of LANES rows in the scan of a grid.
_TREE_VISIT_COST = 2.2  # of a block reached through the tree
_LOOKUP_COST = 0.5  # of as many rows in bins
_EXACT_COST = 0.7  # of an exact distance
COMPARISON_COST = 8  # of an exact distance, in entries of a whole matrix

_PROBE_SIZE = 8  # queries; four times as many if there are many
MANY_QUERIES = 1000  # Fewer repay neither codes for a short table, nor bins for any.
_REPAY_BINS = 4 * 10**7  # queries times rows, for the same reason
_CLEAR_GAIN = 0.8  # the costs are rough, and flatter bins where values are missing
_MAX_KEPT: dict[type, int] = {np.uint8: 2**17, np.uint16: 2**14}  # bounds, by a scan for a query
_KEPT_BYTES = 2**21  # for all the queries that share a pass over the tiles
MATRIX_CELLS = 2**20
_IN_TILES = {"tiles", "bins", "_byte_tiles", "_tile_ranks"}


class Level:
    """The rows on one grid, as a tree or as tiles, and in bins. Each is made when first needed."""

    def __init__(self, reference: Reference, grid: Grid, shape: Shape | None) -> None:
        self.reference = reference
        self.grid = grid
        self.shape = shape
        self._n_asked = 0
        self._costs: dict[tuple[str, int], float] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Without what is in tiles, whose width depends on the processor."""
        kept = vars(self).copy()  # Another thread may add to it.
        return {name: kept[name] for name in kept.keys() - _IN_TILES}

    @cached_property
    def tree(self) -> Tree:
        assert self.shape is not None
        return make_tree(self.reference, self.grid, self.shape)

    @cached_property
    def tiles(self) -> Tree:
        return make_tiles(self.reference, self.grid)

    @cached_property
    def bins(self) -> Bins:
        return make_bins(self.reference)

    @cached_property
    def _byte_tiles(self) -> Tree:
        return in_bytes(self.tiles)

    @cached_property
    def _has_sets(self) -> bool:
        geometry = self.reference.geometry
        return SET in geometry.comparisons[geometry.active]

    @cached_property
    def _discount(self) -> float:
        """On the cost of bins and exact distances, since missing values slow only a grid."""
        share_with_missing = self.grid.has_missing[self.reference.geometry.active].mean()
        return float(1 / (1 + 1.5 * share_with_missing))

    def descend(self, batch: Batch, queries: Ints) -> tuple[Bools, float]:
        """The stage that searches the tree."""
        workspace = self._workspace(batch, 1, np.uint16, 32 * LANES)
        plans = empty_plans(self.reference.geometry, self.grid, workspace.states)
        is_final = np.empty(len(queries), bool)
        n_visited = search_tree(
            self.reference, self.grid, self.tree, batch, queries, plans, workspace, is_final
        )
        return is_final, _TREE_VISIT_COST * n_visited

    def scan(self, batch: Batch, queries: Ints) -> tuple[Bools, float]:
        """The stage that scans the grid."""
        workspace = self._workspace(batch, len(queries), np.uint16)
        plans = empty_plans(self.reference.geometry, self.grid, workspace.states)
        on_grid = OnGrid(self.grid, self.tiles, plans)
        spans = self._spans(batch, queries)
        is_final = np.empty(len(queries), bool)
        scan(self.reference, on_grid, None, None, batch, queries, spans, workspace, is_final)
        return is_final, 0.0  # Its cost follows from the spans, and is never probed.

    def look_up(self, batch: Batch, queries: Ints) -> tuple[Bools, float]:
        """The stage that scans the bins."""
        workspace = self._workspace(batch, len(queries), np.uint8)
        bins = self.bins
        tables = np.empty((len(workspace.states), len(bins.lowest), TABLE_SIZE), np.uint8)
        grid_spans = self._spans(batch, queries)
        spans = (grid_spans + np.array([0, 1])) // 2  # The tiles of bins are twice as wide.
        is_final = np.empty(len(queries), bool)
        barriers = None
        if len(self.reference.geometry.calipers) or len(batch.ranges):
            plans = empty_plans(self.reference.geometry, self.grid, workspace.states)
            barriers = OnGrid(self.grid, self._byte_tiles, plans)
        in_bins = InBins(bins, tables)
        n_compared = scan(
            self.reference, None, in_bins, barriers, batch, queries, spans, workspace, is_final
        )
        # Only the exact distances beyond those that a grid would need count as a cost.
        n_extra = n_compared - len(queries) * (batch.positions.shape[1] + FEW_LANES)
        n_leaves = self.reference.points.n_rows / LANES
        n_looked_up = np.diff(spans).sum() * BYTE_LANES / LANES
        cost = self._discount * (_EXACT_COST * n_extra + _LOOKUP_COST * n_looked_up)
        return is_final, cost + n_leaves * np.count_nonzero(~is_final)

    def stages(
        self, batch: Batch, queries: Ints, strategy: Strategy, is_first: bool
    ) -> list[Stage]:
        """The quickest way for this k, going by a few queries. After bins, the next quickest."""
        if strategy == "tree":
            return [self.descend]
        if strategy == "bins" and is_first and can_look_up(self.reference):
            return [self.look_up, self.scan]
        if strategy != "auto":
            return [self.scan]
        n_rows = self.reference.points.n_rows
        self._n_asked += len(queries)
        if len(queries) < 4 * _PROBE_SIZE or n_rows < 32 * LANES:
            return [self.descend if self.shape else self.scan]
        repays_bins = self._n_asked >= max(MANY_QUERIES, _REPAY_BINS / n_rows)
        has_bins = is_first and repays_bins and can_look_up(self.reference)
        return self._probed_stages(batch, queries, has_bins)

    def _probed_stages(self, batch: Batch, queries: Ints, has_bins: bool) -> list[Stage]:
        """Choose by what each way costs for a few evenly spaced queries."""
        size = 4 * _PROBE_SIZE if len(queries) > 128 * _PROBE_SIZE else _PROBE_SIZE
        probe = queries[np.arange(size) * len(queries) // size]
        scan_cost = np.diff(self._spans(batch, probe)).mean() * TILE_LANES / LANES

        stages: list[Stage] = [self.scan]
        cost = scan_cost
        if self.shape:
            tree_cost = self._cost(self.descend, batch, probe)
            if tree_cost == np.inf:  # This grid does not suit the queries, however it is read.
                stages = []
            elif tree_cost <= scan_cost:
                stages = [self.descend]
                cost = tree_cost

        least_bins_cost = _LOOKUP_COST * self._discount * scan_cost
        is_hopeful = has_bins and cost > least_bins_cost
        if is_hopeful and self._cost(self.look_up, batch, probe) < _CLEAR_GAIN * cost:
            stages.insert(0, self.look_up)
        return stages

    def _cost(self, stage: Stage, batch: Batch, probe: Ints) -> float:
        """For one query. inf if most fail, which is not remembered: others may fare better."""
        key = stage.__name__, batch.positions.shape[1]
        if key not in self._costs:
            is_final, cost = stage(batch.take(probe), np.arange(len(probe)))
            if is_final.mean() < 1 / 4:
                return np.inf
            self._costs[key] = cost / len(probe)
        return self._costs[key]

    @cached_property
    def _tile_ranks(self) -> tuple[Ints, Ints]:
        """For each tile, the highest rank up to its end and the lowest from its start on."""
        firsts = self.reference.starts[:-1:TILE_LANES]
        highest = np.maximum.reduceat(self.reference.ranks, firsts)
        lowest = np.minimum.reduceat(self.reference.ranks, firsts)
        return np.maximum.accumulate(highest), np.minimum.accumulate(lowest[::-1])[::-1]

    def _spans(self, batch: Batch, queries: Ints) -> Ints:
        """The first tile that can hold a row for each query, and the one after the last."""
        if not len(batch.ranges):
            spans = np.zeros((len(queries), 2), np.int64)
            spans[:, 1] = math.ceil(self.reference.points.n_rows / TILE_LANES)
            return spans
        highest, lowest = self._tile_ranks
        firsts, ends = batch.ranges[queries].T
        return np.column_stack([np.searchsorted(highest, firsts), np.searchsorted(lowest, ends)])

    def _workspace(self, batch: Batch, n_queries: int, dtype: type, n_kept: int = 0) -> Workspace:
        """For bounds of that type. A query gives up once the next stage would have been quicker."""
        n_rows = self.reference.points.n_rows
        if dtype is np.uint8:  # After bins comes the scan of a grid.
            n_spare = n_rows / (LANES * _EXACT_COST)
        elif self._has_sets:  # A matrix is no quicker for sets.
            n_spare = n_rows
        else:
            n_spare = n_rows / COMPARISON_COST
        max_compared = 4 * (batch.positions.shape[1] + LANES) + int(n_spare)
        n_kept = n_kept or min(_MAX_KEPT[dtype], n_rows)
        n_queries = min(n_queries, 128, _KEPT_BYTES // (n_kept * np.dtype(dtype).itemsize))
        return make_workspace(n_queries, dtype, n_kept, max_compared)


def brute_force(reference: Reference, batch: Batch, queries: Ints) -> tuple[Bools, float]:
    """The last stage, which settles any query by its row of the distance matrix."""
    size = max(32, MATRIX_CELLS // reference.points.n_rows)
    for block in blocks(len(queries), size):
        own = queries[block]
        distances = matrix(reference.geometry, batch.points.take(own), reference.points)
        heap_push_all(reference, batch, own, distances)
    return np.ones(len(queries), bool), np.inf
