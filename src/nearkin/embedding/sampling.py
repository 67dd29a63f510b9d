"""Seeded choices of rows."""

from typing import TypeAlias

import numpy as np
from numpy.random import RandomState

from nearkin.runtime.arrays import Ints
from nearkin.table.rows import Rows, SetPool, group_equal_rows
from nearkin.table.schema import Schema

Seed: TypeAlias = int | RandomState | None


def sample_positions(n_rows: int, size: int, random: RandomState) -> Ints:
    """At most `size` different positions, ascending."""
    if n_rows <= size:
        return np.arange(n_rows)
    return np.sort(random.choice(n_rows, size, replace=False)).astype(np.int64)


def sample_distinct(rows: Rows, size: int, random: RandomState) -> Ints:
    """The positions, ascending, of the first `size` distinct rows met in a random order."""
    order = random.permutation(len(rows))
    for head in (
        order[: 8 * size],
        order,
    ):  # the second pass is for tables that are nearly all ties
        starts, positions = group_equal_rows(rows.values[head])
        if len(starts) > size:
            break
    return np.sort(order[np.sort(positions[starts[:-1]])[:size]]).astype(np.int64)


def detached(rows: Rows, positions: Ints, schema: Schema) -> Rows:
    """Those rows with their own sets only, so that a model does not keep the whole table's."""
    values = rows.values[positions]
    cells = values[:, schema.set_columns]
    present = ~np.isnan(cells)
    kept, cells[present] = np.unique(cells[present], return_inverse=True)
    values[:, schema.set_columns] = cells
    return Rows(values, SetPool.of([rows.sets.get(int(cell)).tolist() for cell in kept]))
