"""What a metric needs to know of each training column. A metric is fitted from these alone."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nearkin.runtime.arrays import Floats, Ints
from nearkin.table.kinds import QUANTITY_KINDS, SET_KINDS
from nearkin.table.rows import Rows, SetPool
from nearkin.table.schema import Schema

SET_SAMPLE_SIZE = 128


@dataclass(frozen=True)
class Summary:
    """A column's distinct values in ascending order, how often each occurs, and its holes.

    For labels the values are all the codes, 0, 1, 2, ... For sets they are the positions in
    `sample`, which holds the cells of evenly spaced rows.
    """

    values: Floats
    counts: Ints
    n_missing: int
    sample: SetPool | None = None

    @property
    def shares(self) -> Floats:
        shares: Floats = self.counts / self.counts.sum()
        return shares

    def quantiles(self, fractions: Floats) -> Floats:
        """As `np.quantile` of the column's values."""
        running = np.cumsum(self.counts)
        position = fractions * (running[-1] - 1)
        low = self.values[np.searchsorted(running, np.floor(position), "right")]
        high = self.values[np.searchsorted(running, np.ceil(position), "right")]
        between: Floats = low + (high - low) * (position % 1)
        return between


def set_sample_positions(n_present: int) -> Ints:
    """Which of a set column's cells, holes not counted, make up its sample."""
    size = min(n_present, SET_SAMPLE_SIZE)
    return np.arange(size) * n_present // max(size, 1)


def summarise(
    schema: Schema, rows: Rows, sampled: Mapping[int, Ints] | None = None
) -> list[Summary]:
    """For a part of a table, `sampled` holds its share of each set column's sample positions."""
    summaries = []
    for j, (field, column) in enumerate(zip(schema.used, rows.values.T, strict=True)):
        present = column[~np.isnan(column)]
        sample = None
        if field.kind in QUANTITY_KINDS:
            values, counts = np.unique(present, return_counts=True)
        else:
            if field.kind in SET_KINDS:
                chosen = present[sampled[j] if sampled else set_sample_positions(len(present))]
                sample = SetPool.of([rows.sets.get(int(cell)).tolist() for cell in chosen])
                counts = np.ones(len(chosen), np.int64)
            else:
                counts = np.bincount(present.astype(np.int64), minlength=len(field.levels) or 2)
            values = np.arange(len(counts), dtype=np.float64)
        summaries.append(Summary(values, counts, len(column) - len(present), sample))
    return summaries
