"""Rows and columns that repeat others, and so are no further evidence of clusters."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.stats import rankdata

from nearkin.runtime.arrays import Bools, Floats, Ints
from nearkin.table.fields import Field
from nearkin.table.rows import group_equal_rows, row_hashes

_RARE = 0.08  # a value's share of its column
_UNLIKELY = 0.1  # the share of a row's repeats that chance would give
_SAME = 0.995  # a rank correlation; ten clusters in a line reach 0.99
_MIN_ROWS, _MAX_ROWS = 20, 1000
_ROWS_A_LEVEL = 10  # with fewer, one column may seem to fix another by chance


def original_rows(values: Floats, continuous: Sequence[int]) -> Ints:
    """The positions, ascending, of the rows that are not copies of an earlier one.

    Equal rows are copies if they share a rare value of a continuous column, and independent columns
    would hardly repeat them. Other ties are natural: among categories, or rows that are all zeros.
    """
    starts, positions = group_equal_rows(values)
    sizes, is_kept = np.diff(starts), np.ones(len(values), bool)
    if continuous and (repeated := np.flatnonzero(sizes > 1)).size:
        shares = values[positions[starts[repeated]]]
        for column, cells in zip(np.sort(values.T), shares.T, strict=True):
            counts = np.searchsorted(column, cells, "right") - np.searchsorted(column, cells)
            cells[:] = counts / len(values)
        is_copied = np.zeros(len(sizes), bool)
        is_copied[repeated] = (shares[:, continuous].min(axis=1) < _RARE) & (
            len(values) * shares.prod(axis=1) < _UNLIKELY * sizes[repeated]
        )
        is_kept[positions[np.repeat(is_copied, sizes)]] = False
        is_kept[positions[starts[:-1]]] = True
    return np.flatnonzero(is_kept)


def column_groups(fields: Sequence[Field], values: Floats) -> Ints:
    """A number for each column, shared by those that say the same or are one category's dummies."""
    is_linked = _say_the_same(fields, values)
    is_one = values.T == 1
    dummies: list[int] = []
    is_flag = ((values == 0) | is_one.T | np.isnan(values)).all(axis=0) & is_one.any(axis=1)
    # Commonest first, each flag joins the first set of flags with which it shares no row.
    for j in np.lexsort((row_hashes(np.ascontiguousarray(values.T)), -is_one.sum(axis=1))):
        if is_flag[j] and fields[j].kind != "categorical" and not fields[j].is_set:
            first = next((i for i in dummies if not (is_one[i] & is_one[j]).any()), j)
            dummies += [j] if first == j else []
            is_one[first] |= is_one[j]
            is_linked[first, j] = True
    groups: Ints = connected_components(is_linked, directed=False)[1]
    return groups


def are_derived(fields: Sequence[Field], values: Floats) -> Bools:
    """Whether one of each two columns is fixed by the other: a city's region, or an age's band."""
    values = values[:_MAX_ROWS]
    n_levels = (np.diff(np.sort(values, axis=0), axis=0) > 0).sum(axis=0) + 1
    is_coarse = _ROWS_A_LEVEL * n_levels <= (~np.isnan(values)).sum(axis=0)
    coarse, fixes = values[:, is_coarse].T.copy(), np.zeros((len(fields), len(fields)), bool)
    for j, column in enumerate(values.T):
        order = np.argsort(column)[: np.count_nonzero(~np.isnan(column))]
        steps = np.abs(np.diff(coarse[:, order]))
        changes, is_tie = steps > 0, np.diff(column[order]) == 0
        are_bands = fields[j].is_quantity & (changes.sum(axis=1) < n_levels[is_coarse])
        fixes[j, is_coarse] = (
            (is_coarse[j] | are_bands)
            & ~(changes & is_tie).any(axis=1)
            & ((steps == 0).sum(axis=1) >= _MIN_ROWS)
        )
    return fixes | fixes.T


def _say_the_same(fields: Sequence[Field], values: Floats) -> Bools:
    """Whether each two columns have nearly the same or opposite ranks, where both have a value."""
    has, ranks = 1.0 - np.isnan(values), np.zeros(values.shape)
    for field, column, present, out in zip(fields, values.T, has.T > 0, ranks.T, strict=True):
        cells = column[present]
        if not field.is_quantity:  # in order of appearance, levels rank alike under any names
            _, firsts, levels = np.unique(cells, return_index=True, return_inverse=True)
            cells = firsts[levels]
        out[present] = rankdata(cells)
    n, sums = has.T @ has, ranks.T @ has
    spreads = n * ((ranks**2).T @ has) - sums**2
    covariances = n * (ranks.T @ ranks) - sums * sums.T
    are_same: Bools = (n >= _MIN_ROWS) & (covariances**2 > _SAME**2 * spreads * spreads.T)
    return are_same
