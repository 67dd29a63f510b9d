"""Arithmetic on rows in a fixed order.

A BLAS product rounds a row differently according to its batch and the thread count. These loops
do not, so a row gets the same bits wherever it stands.
"""

import numpy as np

from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.compiler import kernel

_ROWS = 16  # whose running sums stay in the first-level cache


@kernel
def fill_product(a: Floats, b: Floats, out: Floats) -> None:
    """Add `a @ b` to the first columns of `out`."""
    depth, width = b.shape
    for first in range(0, len(a), _ROWS):
        last = min(first + _ROWS, len(a))
        for k in range(0, depth - 3, 4):  # four terms for each load and store of a sum
            b0 = b[k]
            b1 = b[k + 1]
            b2 = b[k + 2]
            b3 = b[k + 3]
            for i in range(first, last):
                a0 = a[i, k]
                a1 = a[i, k + 1]
                a2 = a[i, k + 2]
                a3 = a[i, k + 3]
                sums = out[i]
                for j in range(width):
                    sums[j] += (a0 * b0[j] + a1 * b1[j]) + (a2 * b2[j] + a3 * b3[j])
        for k in range(depth - depth % 4, depth):
            for i in range(first, last):
                for j in range(width):
                    out[i, j] += a[i, k] * b[k, j]


@kernel
def stretch_rows(offsets: Floats, base: float, max_factor: float, out: Floats) -> None:
    """Lengthen row i of `out` towards a squared length of `base + mean(offsets[i])`.

    No row is shortened, and no squared length grows by more than `max_factor`.
    """
    for i in range(len(out)):
        total = 0.0
        for k in range(offsets.shape[1]):
            total += offsets[i, k]
        square = 0.0
        for j in range(out.shape[1]):
            square += out[i, j] * out[i, j]
        wanted = base + total / offsets.shape[1]
        if 0 < square < wanted:
            factor = np.sqrt(min(wanted / square, max_factor))
            for j in range(out.shape[1]):
                out[i, j] *= factor


@kernel
def fill_minima(distances: Floats, starts: Ints, members: Ints, out: Floats) -> None:
    """`out[i, s]` = the least of `distances[i, members[starts[s]:starts[s + 1]]]`."""
    tile = np.zeros((distances.shape[1], _ROWS))  # transposed, so that rows fill vector lanes
    least = np.empty(_ROWS)
    for first in range(0, len(distances), _ROWS):
        height = min(_ROWS, len(distances) - first)
        for k in range(distances.shape[1]):
            for i in range(height):
                tile[k, i] = distances[first + i, k]
        for s in range(len(starts) - 1):
            least[:] = np.inf
            for member in members[starts[s] : starts[s + 1]]:
                for i in range(_ROWS):
                    least[i] = tile[member, i] if tile[member, i] < least[i] else least[i]
            for i in range(height):
                out[first + i, s] = least[i]
