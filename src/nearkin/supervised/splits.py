"""Held-out rows for judging the features: splits that respect groups and time."""

import numpy as np

from nearkin.runtime.arrays import Ints
from nearkin.supervised.base import Problem
from nearkin.supervised.folds import deal_groups

Split = tuple[Ints, Ints]


def make_splits(problem: Problem, rows: Ints, n_splits: int, seed: int) -> list[Split]:
    """Training and test rows out of `rows`.

    With times, the later half is tested in consecutive blocks, each on all that came before it.
    With groups, no group is on both sides. Otherwise classes are spread evenly.
    """
    random = np.random.default_rng(seed)
    structure = problem.structure.take(rows)
    if structure.groups is not None:
        folds = deal_groups(structure.groups, n_splits, random)[structure.groups]
    else:
        order = random.permutation(len(rows))
        if problem.target.n_classes:
            order = order[np.argsort(problem.target.values[rows[order]], kind="stable")]
        folds = np.argsort(order) % n_splits
    masks = [(folds != fold, folds == fold) for fold in range(n_splits)]
    if (times := structure.times) is not None:
        places = len(rows) * (n_splits + np.arange(n_splits)) // (2 * n_splits)
        starts = np.append(np.sort(times)[places], np.inf)
        for fold, (train, test) in enumerate(masks):
            if structure.groups is None:
                train[:] = test[:] = True
            train &= times < starts[fold]
            test &= (times >= starts[fold]) & (times < starts[fold + 1])
    splits = [(rows[train], rows[test]) for train, test in masks if train.sum() > 1 and test.any()]
    if len(splits) < 2:
        raise ValueError(
            f"These {len(rows)} rows cannot be split into training and test rows twice. "
            "More rows are needed, in more groups or at more distinct times."
        )
    return splits
