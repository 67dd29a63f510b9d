"""Recognise training rows when they come back through `transform`."""

from typing import Any

import numpy as np

from nearkin.metrics.base import Metric
from nearkin.runtime.arrays import Floats, Ints
from nearkin.table.frames import as_table
from nearkin.table.rows import Rows, row_hashes, rows_equal

_FILE_ROUNDING = 1e-12  # spreadsheets keep 15 digits, and some CSV readers miss the last
_SINGLE_ROUNDING = 2.0**-23


class Identities:
    """Rows in the form in which they are compared with the training rows."""

    def __init__(self, metric: Metric) -> None:
        self._schema = metric.schema_
        columns = enumerate(zip(self._schema.used, metric.summaries_, strict=True))
        self._numbers = {j: own.values for j, (field, own) in columns if field.kind == "numeric"}

    def of(self, rows: Rows) -> Floats:
        """A number that is a training value but for rounding, or a cast to float32, becomes it."""
        identity = np.array(rows.identity(self._schema.set_columns))
        for j, known in self._numbers.items():
            cells = identity[:, j]
            after = np.searchsorted(known, cells)
            low, high = known.take(after - 1, mode="clip"), known.take(after, mode="clip")
            with np.errstate(over="ignore"):
                nearest = np.where(cells - low < high - cells, low, high)
                is_single = cells.astype(np.float32) == cells
                leeway = np.where(is_single, _SINGLE_ROUNDING, _FILE_ROUNDING) * np.abs(cells)
                identity[:, j] = np.where(np.abs(cells - nearest) <= leeway, nearest, cells)
        return identity

    def of_table(self, X: Any) -> Floats:
        return self.of(self._schema.encode(as_table(X), "NeighborFeatures"))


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

    def count_equals(self, identity: Floats) -> tuple[int, int]:
        """How many rows have a twin, and how many equal training rows that give them none."""
        hashes = row_hashes(identity)
        is_known = self._hashes.take(np.searchsorted(self._hashes, hashes), mode="clip") == hashes
        n_twins = int(np.count_nonzero(self.find(identity) >= 0))
        return n_twins, int(np.count_nonzero(is_known)) - n_twins

    def find_each(self, identity: Floats) -> Ints:
        """Each row's twin, or -1, whatever rows come with it."""
        slots = np.searchsorted(self._hashes, row_hashes(identity))
        rows = self._rows[np.minimum(slots, len(self._rows) - 1)]
        return np.where(rows_equal(identity, self.identity[rows]), rows, -1)
