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
_SAME_RANKS = 0.995  # a rank correlation; ten clusters in a line reach 0.99
_MIN_ROWS = 20  # that must bear out a tie between two columns
_MAX_ROWS = 1000  # that are searched for derived columns
_MIN_ROWS_A_LEVEL = 10  # with fewer, one column may seem to fix another by chance


def original_rows(values: Floats, continuous: Sequence[int]) -> Ints:
    """The positions, ascending, of the rows that are not copies of an earlier one.

    Equal rows are copies if they share a rare value of a continuous column, and independent columns
    would hardly repeat them. Other ties are natural: among categories, or rows that are all zeros.
    """
    starts, positions = group_equal_rows(values)
    sizes = np.diff(starts)
    firsts = positions[starts[:-1]]
    repeated = np.flatnonzero(sizes > 1)
    if not continuous or not len(repeated):
        return np.arange(len(values))

    shares = _shares_of_cells(values[firsts[repeated]], values)
    has_rare_value = shares[:, continuous].min(axis=1) < _RARE
    n_by_chance = len(values) * shares.prod(axis=1)
    are_copies = np.zeros(len(sizes), bool)
    are_copies[repeated] = has_rare_value & (n_by_chance < _UNLIKELY * sizes[repeated])

    is_original = np.ones(len(values), bool)
    is_original[positions[np.repeat(are_copies, sizes)]] = False
    is_original[firsts] = True
    return np.flatnonzero(is_original)


def _shares_of_cells(cells: Floats, values: Floats) -> Floats:
    """For each of the cells, the share of the table's rows that have its value in its column."""
    shares = np.empty(cells.shape)
    for j, column in enumerate(np.sort(values.T)):
        first = np.searchsorted(column, cells[:, j], "left")
        end = np.searchsorted(column, cells[:, j], "right")
        shares[:, j] = (end - first) / len(values)
    return shares


def column_groups(fields: Sequence[Field], values: Floats) -> Ints:
    """A number for each column, shared by those that say the same or are one category's dummies."""
    is_linked = _rank_alike(fields, values) | _link_dummies(fields, values)
    groups: Ints = connected_components(is_linked, directed=False)[1]
    return groups


def _link_dummies(fields: Sequence[Field], values: Floats) -> Bools:
    """Links from the first dummy of each one-hot encoded category to its others.

    Commonest first, each 0/1 column joins the first category with which it shares no row.
    """
    is_one = values.T == 1
    is_flag = ((values == 0) | is_one.T | np.isnan(values)).all(axis=0) & is_one.any(axis=1)
    # Hashes break ties, so that the order of the columns does not.
    hashes = row_hashes(np.ascontiguousarray(values.T))
    commonest = np.lexsort((hashes, -is_one.sum(axis=1)))

    is_linked = np.zeros((len(fields), len(fields)), bool)
    taken_rows: dict[int, Bools] = {}  # by a category's first dummy
    for j in commonest.tolist():
        if not is_flag[j] or fields[j].kind == "categorical" or fields[j].is_set:
            continue
        for first, is_taken in taken_rows.items():
            if not (is_taken & is_one[j]).any():
                is_taken |= is_one[j]
                is_linked[first, j] = True
                break
        else:
            taken_rows[j] = is_one[j].copy()
    return is_linked


def _rank_alike(fields: Sequence[Field], values: Floats) -> Bools:
    """Whether each two columns have nearly the same or opposite ranks, where both have a value."""
    is_present = ~np.isnan(values)
    ranks = np.zeros(values.shape)
    for j, field in enumerate(fields):
        cells = values[is_present[:, j], j]
        if not field.is_quantity:  # in order of appearance, levels rank alike under any names
            _, firsts, levels = np.unique(cells, return_index=True, return_inverse=True)
            cells = firsts[levels]
        ranks[is_present[:, j], j] = rankdata(cells)

    # Each product sums over the rows in which both columns of a pair have a value.
    present = is_present.astype(np.float64)
    n = present.T @ present
    sums = ranks.T @ present
    variances = n * ((ranks**2).T @ present) - sums**2
    covariances = n * (ranks.T @ ranks) - sums * sums.T
    are_alike: Bools = covariances**2 > _SAME_RANKS**2 * variances * variances.T
    return are_alike & (n >= _MIN_ROWS)


def are_derived(fields: Sequence[Field], values: Floats) -> Bools:
    """Whether one of each two columns is fixed by the other: a city's region, or an age's band.

    This is a functional dependency: with the rows sorted by the source, the derived column changes
    only where the source does.
    """
    values = values[:_MAX_ROWS]
    n_levels = (np.diff(np.sort(values, axis=0), axis=0) > 0).sum(axis=0) + 1
    n_present = (~np.isnan(values)).sum(axis=0)
    is_coarse = _MIN_ROWS_A_LEVEL * n_levels <= n_present
    coarse = values[:, is_coarse].T.copy()

    fixes = np.zeros((len(fields), len(fields)), bool)
    for j, source in enumerate(values.T):
        order = np.argsort(source)[: n_present[j]]
        is_tie = np.diff(source[order]) == 0
        steps = np.abs(np.diff(coarse[:, order]))
        changes = steps > 0
        are_consistent = ~(changes & is_tie).any(axis=1)
        have_evidence = (steps == 0).sum(axis=1) >= _MIN_ROWS
        # A source with hardly any ties would fix every column, so only its bands count.
        are_bands = fields[j].is_quantity & (changes.sum(axis=1) < n_levels[is_coarse])
        fixes[j, is_coarse] = (is_coarse[j] | are_bands) & are_consistent & have_evidence
    return fixes | fixes.T
