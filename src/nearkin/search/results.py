"""Each query's k best (distance, position) pairs: a bounded heap, and how a row is pushed onto it.

The pairs are kept in the rows of the result, which start as (radius, a position beyond every row).
A short heap is kept as a sorted list, which is quicker.
"""

from typing import NamedTuple

import numpy as np

from nearkin.metrics.geometry import Geometry, Points
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.compiler import inline, kernel, natural

LONGEST_SORTED = 128  # a longer list is a binary heap, with the worst pair on top
_N_BISECTIONS = 16
COPIES_A_RUN = 64  # consecutive copies that a restriction can pass over at once


class Reference(NamedTuple):
    """The distinct rows. Row u stands for its copies, `positions[starts[u]:starts[u + 1]]`.

    Under a `Restriction`, `ranks` goes with `positions`, and `least_ranks` with each run of them.
    Otherwise both are empty.
    """

    geometry: Geometry
    points: Points
    starts: Ints
    positions: Ints
    ranks: Ints
    least_ranks: Ints


class Batch(NamedTuple):
    """Queries, which rows each may have, and their results."""

    points: Points
    skipped: Ints  # a position, or -1
    ranges: Ints  # under a restriction, the first rank and the one after the last
    distances: Floats
    positions: Ints

    def take(self, rows: Ints | slice) -> "Batch":
        ranges = self.ranges[rows] if len(self.ranges) else self.ranges
        points = self.points.take(rows)
        return Batch(points, self.skipped[rows], ranges, self.distances[rows], self.positions[rows])


@inline
def _worst_slot(k: int) -> int:
    return k - 1 if k <= LONGEST_SORTED else 0


@inline
def distance_to_beat(batch: Batch, q: int) -> float:
    return float(batch.distances[q, _worst_slot(batch.distances.shape[1])])


@inline
def loses_tie_at_zero(reference: Reference, row: int, batch: Batch, q: int) -> bool:
    """Whether query q has k rows at distance 0 that all come before this one.

    Where many cells are skipped, hundreds of rows tie there, and no bound can rule any out.
    """
    worst = _worst_slot(batch.distances.shape[1])
    if batch.distances[q, worst] > 0:
        return False
    first_copy = reference.positions[natural(reference.starts[natural(row)])]
    return bool(first_copy > batch.positions[q, worst])


@inline
def precedes(distance: float, position: int, other_distance: float, other_position: int) -> bool:
    """Whether the first pair is the better one. False for a distance of NaN."""
    wins_tie = (distance == other_distance) & (position < other_position)
    return (distance < other_distance) | wins_tie


@inline
def _sift_down(
    distances: Floats, positions: Ints, size: int, distance: float, position: int
) -> None:
    """Replace the top of a binary heap."""
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        right = min(child + 1, size - 1)
        # Adding the boolean picks the worse child without a branch.
        child += precedes(distances[child], positions[child], distances[right], positions[right])
        if not precedes(distance, position, distances[child], positions[child]):
            break
        distances[at] = distances[child]
        positions[at] = positions[child]
        at = child
    distances[at] = distance
    positions[at] = position


@inline
def replace_sorted(
    distances: Floats, positions: Ints, at: int, distance: float, position: int
) -> None:
    """Replace a pair of a sorted list by a better one."""
    at = natural(at)
    while at > 0 and precedes(distance, position, distances[at - 1], positions[at - 1]):
        earlier_position = positions[at - 1]
        distances[at] = distances[at - 1]
        positions[at] = earlier_position
        at -= 1
    distances[at] = distance
    positions[at] = position


@inline
def heap_push(
    reference: Reference, row: int, exact: float, batch: Batch, q: int, n_taken: int
) -> int:
    """Push those copies of a row, at that distance, that query q may have and that beat its worst.

    `n_taken` counts the pushes so far. Returns the new count.
    """
    distances = batch.distances[q]
    positions = batch.positions[q]
    k = len(distances)
    worst = _worst_slot(k)
    if exact > distances[worst]:  # This spares fetching its copies from memory.
        return n_taken
    is_restricted = len(reference.ranks) > 0
    at = natural(reference.starts[row])
    end = reference.starts[row + 1]
    while at < end and precedes(exact, reference.positions[at], distances[worst], positions[worst]):
        position = reference.positions[at]
        if is_restricted and reference.ranks[at] < batch.ranges[q, 0]:
            break  # All copies are of one group, and it is an earlier one than the query's.
        if is_restricted and reference.ranks[at] >= batch.ranges[q, 1]:
            if reference.least_ranks[at // COPIES_A_RUN] >= batch.ranges[q, 1]:
                at |= COPIES_A_RUN - 1  # No copy of this run qualifies, so go to its last.
        elif position != batch.skipped[q]:
            if k > LONGEST_SORTED:
                _sift_down(distances, positions, k, exact, position)
            else:
                replace_sorted(distances, positions, min(n_taken, k - 1), exact, position)
            n_taken += 1
        at += 1
    return n_taken


@inline
def deheap_sort(batch: Batch, q: int) -> None:
    """Leave the pairs of query q sorted."""
    distances = batch.distances[q]
    positions = batch.positions[q]
    if len(distances) > LONGEST_SORTED:
        for last in range(len(distances) - 1, 0, -1):
            distance = distances[last]
            position = positions[last]
            distances[last] = distances[0]
            positions[last] = positions[0]
            _sift_down(distances, positions, last, distance, position)


@kernel
def heap_push_all(reference: Reference, batch: Batch, queries: Ints, matrix: Floats) -> None:
    """Brute force: `matrix[i, u]` is the distance from `queries[i]` to the distinct row u."""
    k = batch.distances.shape[1]
    for i, q in enumerate(queries):
        n_taken = 0
        to_beat = distance_to_beat(batch, q)
        # If the nearest rows come first, few that are pushed have to make way again.
        low = -1.0
        high = min(_distance_with_k_below(matrix[i], k), to_beat)
        while low < to_beat:
            for row in range(matrix.shape[1]):
                if (low < matrix[i, row]) & (matrix[i, row] <= high):
                    n_taken = heap_push(reference, row, matrix[i, row], batch, q, n_taken)
            low = high
            high = to_beat = distance_to_beat(batch, q)
        deheap_sort(batch, q)


@inline
def _distance_with_k_below(distances: Floats, k: int) -> float:
    """A distance that a few more than k rows are within, by bisection. inf if none is found."""
    low = 0.0
    high = np.inf
    cut = 0.5  # the middle of Gower's range
    for _ in range(_N_BISECTIONS):
        n_within = 0
        for row in range(len(distances)):
            n_within += distances[row] <= cut
        if n_within <= k:
            low = cut
        else:
            high = cut
            if n_within <= k + k // 4 + 2:
                break
        cut = min((low + high) / 2, 2 * cut)
    return high
