"""Parts of a table that were encoded apart, joined."""

from collections.abc import Sequence

import numpy as np

from nearkin.table.rows import Rows, SetPool


def stacked(parts: Sequence[Rows], set_columns: Sequence[int]) -> Rows:
    """The parts one under another. Equal sets of a column share a place in the pool."""
    values = np.concatenate([part.values for part in parts])
    sets: list[tuple[int, ...]] = []
    for j in set_columns:
        places: dict[tuple[int, ...], int] = {}
        start = 0
        for part in parts:
            present = np.flatnonzero(~np.isnan(part.values[:, j]))
            old, inverse = np.unique(part.values[present, j].astype(np.int64), return_inverse=True)
            keys = (tuple(part.sets.get(position).tolist()) for position in old)
            new = np.array([places.setdefault(key, len(sets) + len(places)) for key in keys])
            values[start + present, j] = new[inverse]
            start += len(part)
        sets += places
    return Rows(values, SetPool.of(sets))
