"""Dirty tables: a flaw is planted in 1,000 training rows, and clean rows are tested.

Targets are in their own units. Each flaw is a function of a split and a model, and gives a ratio
in which 1 is no harm.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from lift_models import default_booster
from lift_tables import Split, is_logged, load, loss
from sklearn.model_selection import KFold

import nearkin as nk

N_ROWS = 1000
MAX_TEST_ROWS = 2000
N_NOISE_COLUMNS = 100
N_ROWS_BESIDE_NOISE = 200


def dirty_split(name, folder, seed):
    X, y, n_classes = load(name, folder)
    if not n_classes and is_logged(name, folder):
        y = np.exp(y).round(6)
    order = np.random.default_rng(seed).permutation(len(X))
    n_rows = min(N_ROWS, 2 * len(X) // 3)
    train = order[:n_rows]
    test = order[n_rows:][:MAX_TEST_ROWS]
    return Split(name, X.iloc[train], y[train], X.iloc[test], y[test], n_classes, seed)


def error(split, predicted):
    """The mean absolute error, which shows the typical row; or the log-loss."""
    return loss(split, predicted) if split.n_classes else np.abs(split.y_test - predicted).mean()


def first_rows(split, n_rows):
    return replace(split, train=split.train[:n_rows], y=split.y[:n_rows])


def one_target_times_100(split):
    y = split.y.copy()
    y[np.flatnonzero(y)[0]] *= 100
    return replace(split, y=y)


def wrong_targets(split):
    """2% of the rows have another row's target."""
    y = split.y.copy()
    n_wrong = len(y) // 50
    y[:n_wrong] = y[-n_wrong:]
    return replace(split, y=y)


def sentinel_targets(split):
    """1% of the rows have the target 0."""
    y = split.y.copy()
    y[: len(y) // 100] = 0
    return replace(split, y=y)


def noise_columns(split):
    random = np.random.default_rng(split.seed)

    def widened(X):
        noise = random.normal(size=(len(X), N_NOISE_COLUMNS))
        return X.join(pd.DataFrame(noise, X.index).add_prefix("noise "))

    return replace(split, train=widened(split.train), test=widened(split.test))


def random_words(split):
    """A column of 20 made-up words a row, drawn by Zipf's law."""
    random = np.random.default_rng(split.seed)
    words = np.array(["".join(each) for each in random.choice(list("abcdefghijklm"), (3000, 6))])

    def widened(X):
        drawn = (len(words) ** random.random((len(X), 20))).astype(int)
        return X.assign(words=[" ".join(row) for row in words[drawn]])

    return replace(split, train=widened(split.train), test=widened(split.test))


def loaded_twice(split):
    """Half the records, each twice, with a random day of loading."""
    random = np.random.default_rng(split.seed)
    rows = np.repeat(np.arange(len(split.y) // 2), 2)
    train = split.train.iloc[rows].assign(load=random.integers(365, size=len(rows)))
    test = split.test.assign(load=random.integers(365, size=len(split.test)))
    return replace(split, train=train, y=split.y[rows], test=test)


def strongest_column(split):
    """The column whose shuffling costs the default booster most."""
    random = np.random.default_rng(split.seed)
    tests = [
        split.test.assign(**{name: split.test[name].array[random.permutation(len(split.test))]})
        for name in split.test
    ]
    predicted = default_booster(replace(split, test=pd.concat(tests)))
    losses = [loss(split, each) for each in np.split(predicted, len(tests))]
    return split.test.columns[np.argmax(losses)]


def missing_in_new_rows(split, model):
    """Over a fit that never had the column."""
    name = strongest_column(split)
    blank = split.test.assign(**{name: split.test[name].where(np.zeros(len(split.test), bool))})
    without = replace(split, train=split.train.drop(columns=name), test=blank.drop(columns=name))
    return loss(split, model(replace(split, test=blank))) / loss(split, model(without))


def beside_noise(split, model):
    short = first_rows(split, N_ROWS_BESIDE_NOISE)
    return loss(split, model(noise_columns(short))) / loss(split, model(short))


def reported_error(split):
    """The error that the predictor reports for itself, over its true one."""
    kind = nk.NeighborClassifier if split.n_classes else nk.NeighborRegressor
    model = kind(n_jobs=1).fit(split.train, split.y)
    if split.n_classes:
        return model.cv_scores_["log_loss"] / loss(split, model.predict_proba(split.test))
    return model.cv_scores_["mae"] / error(split, model.predict(split.test))


def boosters_reported_error(split):
    """Shuffled cross-validation of the default booster, over its true error."""
    errors = []
    for a, b in KFold(5, shuffle=True, random_state=0).split(split.y):
        sides = {"train": split.train.iloc[a], "test": split.train.iloc[b]}
        fold = replace(split, y=split.y[a], y_test=split.y[b], **sides)
        errors.append(error(fold, default_booster(fold)))
    return np.mean(errors) / error(split, default_booster(split))


def tails(split):
    """The percentages of the test rows below and above the regressor's 90% range."""
    model = nk.NeighborRegressor(n_jobs=1).fit(split.train, split.y)
    low, high = model.predict_interval(split.test).T
    return 100 * np.mean(split.y_test < low), 100 * np.mean(split.y_test > high)


def dirty_ratios(name, folder, seed, model):
    split = dirty_split(name, folder, seed)
    clean = error(split, model(split))
    row = {}
    if not split.n_classes:
        row["one target times 100 / clean"] = (
            error(split, model(one_target_times_100(split))) / clean
        )
        row["1% of targets 0 / clean"] = error(split, model(sentinel_targets(split))) / clean
    row["2% wrong targets / clean"] = error(split, model(wrong_targets(split))) / clean
    row["noise columns / none"] = beside_noise(split, model)
    row["column missing / refit"] = missing_in_new_rows(split, model)
    if model is not default_booster:  # which takes no text
        row["random words / none"] = error(split, model(random_words(split))) / clean
    if model is default_booster:
        row["loaded twice: reported / true"] = boosters_reported_error(loaded_twice(split))
    elif model.__name__ == "predictor":
        row["loaded twice: reported / true"] = reported_error(loaded_twice(split))
        if not split.n_classes:
            row["% below the range"], row["% above"] = tails(split)
    return row
