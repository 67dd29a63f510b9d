"""Training rows that come back with their targets, and so have to be predicted out of fold."""

import numpy as np

from nearkin.runtime.arrays import Floats, Ints
from nearkin.supervised.copies import Frequencies, compared_cells
from nearkin.supervised.training_set import TrainingSet
from nearkin.table.rows import Rows, group_equal_rows

_MAX_CHANCE = 0.05  # the usual level of significance


def training_positions(data: TrainingSet, rows: Rows, targets: Floats) -> Ints:
    """The training row that each row is, or -1.

    It has that row's cells and target. In a table of a few categories a new row may have them by
    chance, so there a match counts only if the whole training table has come back.
    """
    known = data.labelled
    of_training = np.column_stack([compared_cells(data.space, data.rows)[0], data.target.values])
    of_rows = np.column_stack([compared_cells(data.space, rows)[0], targets])
    matches = _matches(of_training[known], of_rows)
    found = np.flatnonzero(matches >= 0)
    if len(np.unique(matches[found])) < len(known):
        values, counts = np.unique(data.target.values[known], return_counts=True)
        shares = counts[np.searchsorted(values, targets[found])] / len(known)
        by_chance = shares * Frequencies(data.space, data.rows).expected(rows.take(found))
        found = found[by_chance < _MAX_CHANCE]
    positions = np.full(len(rows), -1)
    positions[found] = known[matches[found]]
    return positions


def _matches(first: Floats, second: Floats) -> Ints:
    """For each row of the second, an equal row of the first, or -1. Equals pair off in order."""
    starts, positions = group_equal_rows(np.vstack([first, second]))
    groups = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    is_second = positions >= len(first)
    n_in_first = np.bincount(groups[~is_second], minlength=len(starts) - 1)

    places = np.flatnonzero(is_second & (n_in_first[groups] > 0))
    own_starts = starts[groups[places]]
    turns = (places - own_starts) % n_in_first[groups[places]]
    matches = np.full(len(second), -1)
    matches[positions[places] - len(first)] = positions[own_starts + turns]
    return matches
