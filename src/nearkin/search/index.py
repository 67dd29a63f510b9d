"""An exact index over points."""

from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from nearkin.metrics.geometry import SET, Geometry, Points
from nearkin.runtime.arrays import Array, Floats, Ints, require_memory
from nearkin.runtime.progress import Advance
from nearkin.runtime.threads import run_blocks
from nearkin.runtime.vectors import LANES
from nearkin.search.bounds import MAX_MEMBERS, N_FIELDS
from nearkin.search.grid import fill_codes, make_grid
from nearkin.search.kernels import Batch, Reference, fill_homes, scan, search_tree
from nearkin.search.tree import Tree, build_tree, full_leaves
from nearkin.table.rows import group_equal_rows

Strategy: TypeAlias = Literal["auto", "tree", "scan"]

_PROBE_SIZE = 8
_SCAN_GROUP = 128  # queries that share each pass over the leaves
_TREE_VISIT_COST = 3  # a block reached through the tree, in leaves of the scan
_CACHED_CODES = 2**19  # a smaller index stays in the cache, in whatever order queries come
_FIRST_RADIUS_GUESS = 32


class Index:
    """The nearest of some fixed points, as a stable sort of their distances would give them.

    Safe to share between threads.
    """

    def __init__(self, geometry: Geometry, points: Points, strategy: Strategy = "auto") -> None:
        self.n_rows = points.n_rows
        self.strategy = strategy
        is_all_active = len(geometry.active) == len(geometry.weights)
        starts, positions = group_equal_rows(
            points.coords if is_all_active else points.coords[:, geometry.active]
        )
        grid = make_grid(geometry, points)
        distinct = positions[starts[:-1]]
        self._codes = np.zeros((len(distinct), grid.n_planes), np.uint16)
        fill_codes(geometry, grid, points, distinct, self._codes)
        self._tree, order = build_tree(geometry, grid, self._codes)
        sizes = np.diff(starts)[order]
        new_starts = np.append(0, np.cumsum(sizes))
        moved = np.repeat(starts[order] - new_starts[:-1], sizes) + np.arange(self.n_rows)
        self._reference = Reference(
            geometry, grid, points.take(distinct[order]), new_starts, positions[moved]
        )
        n_sets = np.count_nonzero(geometry.comparisons == SET)
        self._terms_shape = (3, len(geometry.active) + n_sets * MAX_MEMBERS, N_FIELDS)
        self._scan_wins: dict[int, bool] = {}

    def visit_order(self, queries: Points, n_jobs: int | None = 1) -> Ints:
        """The queries with similar ones side by side, so that they find the same rows cached."""
        if self._codes.size < _CACHED_CODES or queries.n_rows < len(self._tree.leaves):
            return np.arange(queries.n_rows)
        homes = np.empty(queries.n_rows, np.int64)

        def find(start: int, stop: int) -> None:
            block = queries.take(slice(start, stop))
            fill_homes(self._reference, self._tree, block, self._terms(), homes[start:stop])

        run_blocks(find, queries.n_rows, n_jobs, smallest=2048)
        return np.argsort(homes)

    def nearest(
        self,
        queries: Points,
        k: int,
        *,
        skipped: Ints | None = None,
        radius: float = np.inf,
        n_jobs: int | None = 1,
        advance: Advance | None = None,
    ) -> tuple[Floats, Ints]:
        """Distances and positions, (n_queries, k). An empty slot holds inf and `n_rows`.

        Query i passes over the position `skipped[i]`.
        """
        shape = (queries.n_rows, k)
        require_memory(16 * shape[0] * k, f"Holding {k:,} neighbours a row", "Ask for fewer.")
        skipped = np.full(queries.n_rows, -1) if skipped is None else skipped
        batch = Batch(queries, skipped, np.full(shape, float(radius)), np.full(shape, self.n_rows))
        order = self.visit_order(queries, n_jobs)
        use_scan = self._should_scan(batch)

        def search(start: int, stop: int) -> None:
            if use_scan:
                terms = self._terms(_SCAN_GROUP)
                for first in range(start, stop, _SCAN_GROUP):
                    group = order[first : min(first + _SCAN_GROUP, stop)]
                    scan(self._reference, self._full_leaves, batch, group, terms)
            else:
                search_tree(self._reference, self._tree, batch, order[start:stop], self._terms())
            if advance:
                advance(stop - start)

        # The first block is as large as is sure to be brief, even if nothing can be pruned.
        query_work = self._codes.size + 40 * len(self._reference.points.set_members)
        first_block = int(np.clip(2 * 10**8 // query_work, 8, 256))
        run_blocks(search, queries.n_rows, n_jobs, smallest=first_block)
        if radius < np.inf:
            batch.distances[batch.positions == self.n_rows] = np.inf
        return batch.distances, batch.positions

    def within(
        self, queries: Points, radius: float, *, skipped: Ints | None = None, n_jobs: int | None = 1
    ) -> tuple[Floats, Ints, Ints]:
        """All rows within the radius, nearest first, as CSR data, indices and row starts."""
        pieces = [(np.empty(0, np.int64), np.empty(0), np.empty(0, np.int64))]
        pending, k, n_found = np.arange(queries.n_rows), _FIRST_RADIUS_GUESS, 0
        while len(pending):  # ask again, for more, wherever every slot was filled
            k = min(k, self.n_rows + 1)
            is_full = np.zeros(len(pending), bool)
            step = max(1, 2**22 // k)
            for start in range(0, len(pending), step):
                rows = pending[start : start + step]
                own = None if skipped is None else skipped[rows]
                distances, positions = self.nearest(
                    queries.take(rows), k, skipped=own, radius=radius, n_jobs=n_jobs
                )
                is_full[start : start + step] = positions[:, -1] < self.n_rows
                keep = (positions < self.n_rows) & ~is_full[start : start + step, None]
                pieces.append((np.repeat(rows, keep.sum(axis=1)), distances[keep], positions[keep]))
                n_found += len(pieces[-1][0])
            pending = pending[is_full]
            require_memory(
                64 * (n_found + len(pending) * k),
                f"Holding all the rows within {radius:g}",
                "Use a smaller radius, or kneighbors.",
            )
            k *= 4
        owners, distances, positions = (np.concatenate(part) for part in zip(*pieces, strict=True))
        order = np.argsort(owners, kind="stable")
        starts = np.append(0, np.cumsum(np.bincount(owners, minlength=queries.n_rows)))
        return distances[order], positions[order], starts

    @cached_property
    def _full_leaves(self) -> Tree:
        return full_leaves(self._reference.geometry, self._reference.grid, self._codes)

    def _terms(self, *n_plans: int) -> Array:
        return np.empty((*n_plans, *self._terms_shape), np.int32)

    def _should_scan(self, batch: Batch) -> bool:
        """Whether the tree prunes too little for this k, going by a few of the queries."""
        n_queries, k = batch.positions.shape
        if self.strategy != "auto":
            return self.strategy == "scan"
        if n_queries < 4 * _PROBE_SIZE or len(self._codes) < 32 * LANES:
            return False
        if k not in self._scan_wins:
            rows = np.arange(_PROBE_SIZE) * n_queries // _PROBE_SIZE
            results = batch.distances[rows], batch.positions[rows]
            probe = Batch(batch.points.take(rows), batch.skipped[rows], *results)
            queries = np.arange(_PROBE_SIZE)
            visits = search_tree(self._reference, self._tree, probe, queries, self._terms())
            self._scan_wins[k] = _TREE_VISIT_COST * visits / _PROBE_SIZE > len(self._codes) / LANES
        return self._scan_wins[k]
