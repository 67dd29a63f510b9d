"""Training rows that come back with their targets, and so have to be predicted out of fold."""

import numpy as np

from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.messages import warn
from nearkin.supervised.copies import MIN_CELL, Frequencies, compared_cells
from nearkin.supervised.model import NeighborModel
from nearkin.supervised.training_set import TrainingSet
from nearkin.table.rows import Rows, group_equal_rows

_MAX_CHANCE = 0.05  # the usual level of significance


def training_positions(data: TrainingSet, rows: Rows, targets: Floats) -> Ints:
    """The training row that each row is, or -1.

    It has that row's cells and target. In a table of a few categories a new row may have them by
    chance, so there the other rows have to show that this is the training table, or a part of it.
    """
    known = data.labelled
    matches = _matches(
        _keys(data, data.rows, data.target.values)[known], _keys(data, rows, targets)
    )
    found = np.flatnonzero(matches >= 0)
    n_matched = len(np.unique(matches[found]))
    if n_matched < len(known):
        n_equal = Frequencies(data.space, data.rows).expected(rows.take(found))
        if n_matched == np.count_nonzero(~np.isnan(targets)):
            # Among many equal rows, one's own target has little say, and any table would match.
            found = found[n_equal < MIN_CELL]
        else:
            _, codes, counts = np.unique(
                data.target.values, return_inverse=True, return_counts=True
            )
            shares = counts[codes[known[matches[found]]]] / len(known)
            found = found[shares * n_equal < _MAX_CHANCE]
    positions = np.full(len(rows), -1)
    positions[found] = known[matches[found]]
    return positions


def warn_of_training_rows(model: NeighborModel, rows: Rows, nearest: Floats) -> None:
    """If most of some rows without targets equal a training row, and not by chance.

    `nearest` is each row's distance to its first comparable.
    """
    equal = np.flatnonzero(nearest == 0)
    if len(rows) < MIN_CELL or 2 * len(equal) <= len(rows):
        return
    frequencies = model.shared.frequencies(model.learned[model.folds.full_split].kernel)
    by_chance = frequencies.expected(model.shared.expand(rows.take(equal)), n_own=1)
    if 2 * np.count_nonzero(by_chance < _MAX_CHANCE) > len(rows):
        warn(
            "Most of these rows are training rows, so they are predicted partly from their own "
            "targets, which flatters. To judge them, give nearkin predict the training file alone, "
            "or in Python use cv_predictions_."
        )


def _keys(data: TrainingSet, rows: Rows, targets: Floats) -> Floats:
    """A row's compared cells and its target, which may have been through float32."""
    with np.errstate(over="ignore"):
        cells = compared_cells(data.space, rows)[0]
        return np.column_stack([cells, targets.astype(np.float32)])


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
