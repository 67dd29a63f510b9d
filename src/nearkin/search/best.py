"""The k best (distance, position) pairs so far, kept in the rows of the result.

A short list stays sorted. A long one is a heap with the worst on top until `finish`.
Both start filled with (radius, a position beyond every row).
"""

from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.compiler import inline

_LONGEST_SORTED = 128


@inline
def worst_slot(k: int) -> int:
    return k - 1 if k <= _LONGEST_SORTED else 0


@inline
def precedes(distance: float, position: int, other_distance: float, other_position: int) -> bool:
    """False for a distance of NaN."""
    return (distance < other_distance) | (
        (distance == other_distance) & (position < other_position)
    )


@inline
def _sift_down(
    distances: Floats, positions: Ints, size: int, distance: float, position: int
) -> None:
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        right = min(child + 1, size - 1)
        child += precedes(distances[child], positions[child], distances[right], positions[right])
        if not precedes(distance, position, distances[child], positions[child]):
            break
        distances[at], positions[at] = distances[child], positions[child]
        at = child
    distances[at], positions[at] = distance, position


@inline
def insert(
    distances: Floats, positions: Ints, n_inserted: int, distance: float, position: int
) -> None:
    """Replace the worst pair by a better one."""
    k = len(distances)
    if k > _LONGEST_SORTED:
        _sift_down(distances, positions, k, distance, position)
        return
    at = min(n_inserted, k - 1)
    while at > 0 and precedes(distance, position, distances[at - 1], positions[at - 1]):
        distances[at], positions[at] = distances[at - 1], positions[at - 1]
        at -= 1
    distances[at], positions[at] = distance, position


@inline
def finish(distances: Floats, positions: Ints) -> None:
    """Leave the pairs sorted."""
    if len(distances) > _LONGEST_SORTED:
        for last in range(len(distances) - 1, 0, -1):
            distance, position = distances[last], positions[last]
            distances[last], positions[last] = distances[0], positions[0]
            _sift_down(distances, positions, last, distance, position)
