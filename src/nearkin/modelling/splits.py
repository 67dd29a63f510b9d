"""Cross-validation splits that respect groups, copies and time."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv

from nearkin.runtime.arrays import Ints
from nearkin.runtime.checks import check_count
from nearkin.runtime.messages import InputError, Setting
from nearkin.supervised.training_set import TrainingSet

Split = tuple[Ints, Ints]

N_SPLITS = 5


class TooFewRowsError(InputError):
    """The rows cannot be cross-validated."""


def stratified_folds(data: TrainingSet, n_folds: int, seed: int) -> Ints:
    """A fold for each row, which its whole CV group shares. Classes and sizes are spread evenly."""
    _, firsts, members, sizes = np.unique(
        data.cv_groups, return_index=True, return_inverse=True, return_counts=True
    )
    classes = data.target.values[firsts] if data.target.n_classes else np.zeros(len(sizes))
    order = np.lexsort((np.random.default_rng(seed).random(len(sizes)), -sizes, classes))
    folds: Ints = (np.argsort(order) % n_folds)[members]
    return folds


def make_splits(data: TrainingSet, n_splits: int, seed: int) -> list[Split]:
    """Training and test rows, with no group and no row's copies on both sides.

    With times, the later half is tested in consecutive blocks, each on all that came before it.
    """
    folds = stratified_folds(data, n_splits, seed)
    times = data.times
    masks = [(folds != fold, folds == fold) for fold in range(n_splits)]
    if times is not None:
        places = len(times) * (n_splits + np.arange(n_splits)) // (2 * n_splits)
        starts = np.append(np.sort(times)[places], np.inf)
        for fold, (train, test) in enumerate(masks):
            if data.groups is None:
                train[:] = test[:] = True
            train &= times < starts[fold]
            test &= (times >= starts[fold]) & (times < starts[fold + 1])
    splits = [(np.flatnonzero(a), np.flatnonzero(b)) for a, b in masks if a.sum() > 1 and b.any()]
    if len(splits) < 2:
        subject = f"These {len(folds):,} rows" if len(folds) > 1 else "Just one sample"
        raise TooFewRowsError(
            f"{subject} cannot be split into training and test rows twice. "
            "More distinct rows are needed, in more groups or at more distinct times."
        )
    return splits


def read_splits(cv: Any, X: Any, data: TrainingSet, rows: Ints, seed: int) -> list[Split]:
    """The splits that the user's `cv` asks for, kept to `rows`. A splitter sees the whole table."""
    if cv is None or isinstance(cv, Integral):
        n_splits = N_SPLITS if cv is None else check_count("cv", cv, least=2)
        return [(rows[a], rows[b]) for a, b in make_splits(data.take(rows), n_splits, seed)]
    every = np.arange(len(data))
    y = np.nan_to_num(data.target.values)
    splits = []
    for train_side, test_side in check_cv(cv).split(X, y, data.groups):
        train = every[train_side][np.isin(every[train_side], rows)]
        test = every[test_side][np.isin(every[test_side], rows)]
        if np.isin(test, train).any():
            raise InputError(Setting("cv"), " tests rows that it also trains on. Keep them apart.")
        if len(train) > 1 and len(test):
            splits.append((train, test))
    if not splits:
        raise TooFewRowsError(Setting("cv"), " gives no split with training rows and test rows.")
    return splits
