"""Recognise training rows when they come back through `transform`."""

import numpy as np

from nearkin.runtime.arrays import Floats, Ints
from nearkin.table.rows import row_hashes, rows_equal


class Twins:
    """Finds the training row that a row equals, if all the rows that it equals share a label.

    With a label of its own for each training row, that means exactly one.
    """

    def __init__(self, identity: Floats, labels: Ints) -> None:
        self.identity = identity
        hashes = row_hashes(identity)
        order = np.argsort(hashes, kind="stable")
        self._hashes, starts = np.unique(hashes[order], return_index=True)
        lowest = np.minimum.reduceat(labels[order], starts)
        self._rows = np.where(
            lowest == np.maximum.reduceat(labels[order], starts), order[starts], -1
        )

    @property
    def has_copies(self) -> bool:
        """Whether some training rows can be told apart only by their place in the whole table."""
        return bool((self._rows < 0).any())

    def find(self, identity: Floats) -> Ints:
        """Each row's twin, or -1. The whole training table, in order, is its own twin."""
        if len(identity) == len(self.identity) and rows_equal(identity, self.identity).all():
            return np.arange(len(identity))
        return self.find_each(identity)

    def find_each(self, identity: Floats) -> Ints:
        """Each row's twin, or -1, whatever rows come with it."""
        slots = np.searchsorted(self._hashes, row_hashes(identity))
        rows = self._rows[np.minimum(slots, len(self._rows) - 1)]
        return np.where(rows_equal(identity, self.identity[rows]), rows, -1)
