"""Binary search for kernels. With many cells it is several times as fast as `np.searchsorted`."""

from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.compiler import inline, natural


@inline
def fill_last_at_most(ascending: Floats, cells: Floats, out: Ints) -> None:
    """For each cell, the position of the last value that is at most the cell, or else 0.

    All cells take each step in turn and without a branch, so that none waits for its own last step.
    """
    for i in range(len(cells)):
        out[i] = 0
    size = len(ascending)
    while size > 1:
        half = size >> 1
        for i in range(len(cells)):
            out[i] += half * (ascending[natural(out[i] + half)] <= cells[i])
        size -= half
