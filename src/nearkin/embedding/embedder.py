"""`Embedder`: a fitted embedding, which needs no estimator, and the sampling of its rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import RandomState
from scipy.spatial.distance import squareform

from nearkin.metrics import distances
from nearkin.metrics.geometry import SKIP, Points
from nearkin.metrics.space import MetricSpace
from nearkin.runtime.arrays import Floats, Ints, require_memory
from nearkin.runtime.progress import stage
from nearkin.runtime.threads import run_blocks
from nearkin.table.rows import Rows, group_equal_rows

_BLOCK_CELLS = 2**19  # distances that a thread holds at once


@dataclass(frozen=True, eq=False)
class Embedder(ABC):
    """Gives a row its coordinates, from its distances to a few training rows, the anchors.

    Attributes
    ----------
    space : MetricSpace
        Measures those distances.
    anchors : Rows
    width : int
        How many coordinates a row has.
    """

    space: MetricSpace
    anchors: Rows
    width: int

    @abstractmethod
    def fill_coordinates(self, to_anchors: Floats, out: Floats) -> None:
        """Write coordinates into `out`, which holds zeros. The distances may be overwritten."""

    def embed(self, rows: Rows, n_jobs: int | None) -> Floats:
        """The coordinates of encoded rows."""
        out = allocate_output(len(rows), self.width)
        self.embed_in_blocks(rows, out.__setitem__, n_jobs)
        return out

    def embed_in_blocks(
        self, rows: Rows, use: Callable[[slice, Floats], None], n_jobs: int | None
    ) -> None:
        """Call `use(block, coordinates)` for blocks of the rows, from several threads."""
        points = self.space.project(rows)
        anchor_points = self._anchor_points
        advance = stage("Embedding rows", len(rows))

        def embed_block(start: int, stop: int) -> None:
            block = slice(start, stop)
            to_anchors = defined_distances(self.space, points.take(block), anchor_points)
            coordinates = np.zeros((stop - start, self.width))
            self.fill_coordinates(to_anchors, coordinates)
            use(block, coordinates)
            advance(stop - start)

        largest = max(16, _BLOCK_CELLS // len(self.anchors))
        run_blocks(embed_block, len(rows), n_jobs, smallest=min(64, largest), largest=largest)

    def pair_distances(self, rows: Rows) -> Floats:
        """The metric's distances among the rows, in the order of SciPy's `pdist`."""
        points = self.space.project(rows)
        pairs: Floats = squareform(defined_distances(self.space, points, points), checks=False)
        return pairs

    def estimate_distances(self, euclidean: Floats) -> Floats:
        """The metric's distances, up to a factor, as those between coordinates estimate them."""
        return euclidean

    @cached_property
    def _anchor_points(self) -> Points:
        return self.space.project(self.anchors)


def defined_distances(space: MetricSpace, a: Points, b: Points) -> Floats:
    """From `a` to `b`. Rows with no column to compare get Gower's largest distance, 1."""
    found = distances.matrix(space.geometry, a, b)
    has_flags = any(field.comparison == "flag" for field in space.schema.fields)
    if space.geometry.form == SKIP or has_flags:
        found[np.isnan(found)] = 1.0
    return found


def allocate_output(n_rows: int, width: int) -> Floats:
    """An empty matrix, or a MemoryError at once if it cannot fit."""
    require_memory(
        8 * n_rows * width,
        f"An output of {n_rows:,} rows and {width:,} columns",
        "Transform the table in parts.",
    )
    return np.empty((n_rows, width))


def sample_positions(n_rows: int, size: int, random: RandomState) -> Ints:
    """At most `size` different positions, ascending."""
    if n_rows <= size:
        return np.arange(n_rows)
    return np.sort(random.choice(n_rows, size, replace=False)).astype(np.int64)


def distinct_positions(values: Floats) -> Ints:
    """The positions, ascending, of the rows that equal no earlier row."""
    starts, positions = group_equal_rows(values)
    return np.sort(positions[starts[:-1]])


def sample_distinct(rows: Rows, size: int, random: RandomState) -> Ints:
    """The positions, ascending, of the first `size` distinct rows met in a random order."""
    order = random.permutation(len(rows))
    distinct = distinct_positions(rows.values[order[: 8 * size]])
    if len(distinct) < size:  # only a table that is nearly all ties is read to its end
        distinct = distinct_positions(rows.values[order])
    return np.sort(order[distinct[:size]]).astype(np.int64)


def draw_seed(random: RandomState) -> int:
    return int(random.randint(2**31 - 1))
