"""Do 90% sets of classes hold, and how quick and how exact are contributions?

    python benchmarks/answers.py sets|contributions [--tables FOLDER] [--only NAME ...]

`sets` runs on the classification tables of lift.py, with all their splits pooled. `worst class` is
the least coverage among the classes that have 5% of the rows or more. The peer has one threshold
for all classes, from the same out-of-fold probabilities.

`contributions` times one row on one thread, on lift.py's first split. `error` is the mean absolute
difference from the values of 16 times as many paths, and `noise` is what a planted column of noise
gets. Both are shares of the largest column's mean absolute contribution.
"""

import argparse
import warnings
from pathlib import Path
from unittest.mock import patch

import numpy as np
from lift_tables import load, splits, table_names
from timing import fastest, show

import nearkin as nk
from nearkin.supervised import contributions as shapley

COVERAGE = 0.9
COMMON = 0.05
EXPLAINED = ["king_county", "credit_data", "mlc_churn", "hotel_rates", "attrition", "diamonds"]
N_EXPLAINED = 8


def coverages(sets, y):
    is_covered = sets[np.arange(len(y)), y]
    common = np.flatnonzero(np.bincount(y) >= COMMON * len(y))
    return is_covered.mean(), min((is_covered[y == code].mean() for code in common), default=np.nan)


def sets_of(kind, name, folder):
    ours, peers, truths = [], [], []
    for split in splits(name, folder):
        model = kind(n_jobs=1).fit(split.train, split.y)
        own = model.cv_predictions_[
            np.arange(len(split.y)), np.searchsorted(model.classes_, split.y)
        ]
        for found, sets in (
            (ours, model.predict_set(split.test, COVERAGE)),
            (peers, model.predict_proba(split.test) >= np.quantile(own, 1 - COVERAGE)),
        ):
            found.append(np.zeros((len(sets), split.n_classes), bool))
            found[-1][:, model.classes_] = sets
        truths.append(split.y_test)
    ours, peers, y = map(np.concatenate, (ours, peers, truths))
    covered, worst = coverages(ours, y)
    return {
        "table": name,
        "test rows": f"{len(y):,}",
        "covered": covered,
        "worst class": worst,
        "peer's worst class": coverages(peers, y)[1],
        "classes in a set": ours.sum(axis=1).mean(),
        "empty": np.mean(~ours.any(axis=1)),
    }


def sets(names, folder):
    names = [name for name in names or table_names(folder) if load(name, folder)[2]]
    for kind in (nk.NeighborClassifier, nk.BlendClassifier):
        show(kind.__name__, [sets_of(kind, name, folder) for name in names])


def contributions_of(kind, split):
    random = np.random.default_rng(0)
    train, test = (
        side.assign(noise=random.random(len(side))) for side in (split.train, split.test)
    )
    model = kind(n_jobs=1).fit(train, split.y)
    seconds = np.median(
        [fastest(model.contributions, test[i : i + 1], repeats=2) for i in range(5)]
    )
    found = model.contributions(test[:N_EXPLAINED]).drop(columns="baseline")
    n_predictions = 16 * max(shapley._N_PREDICTIONS, 2 * found.shape[1] * shapley.N_BACKGROUND_ROWS)
    with (
        patch.object(shapley, "_N_PREDICTIONS", n_predictions),
        patch.object(shapley, "_paths", shapley._paths.__wrapped__),
    ):
        finer = model.contributions(test[:N_EXPLAINED]).drop(columns="baseline")
    unit = finer.abs().mean().max()
    return {
        "model": kind.__name__,
        "rows": f"{len(train):,}",
        "columns": str(found.shape[1]),
        "seconds": seconds,
        "error": (found - finer).abs().mean().mean() / unit,
        "noise": found["noise"].abs().mean() / unit,
    }


def contributions(names, folder):
    rows = []
    for name in names or [name for name in EXPLAINED if name in table_names(folder)]:
        split = splits(name, folder)[0]
        if split.n_classes:
            kinds = nk.NeighborClassifier, nk.BlendClassifier
        else:
            kinds = nk.NeighborRegressor, nk.BlendRegressor
        rows += [{"table": name} | contributions_of(kind, split) for kind in kinds]
    show("Contributions", rows)


def main():
    parts = {"sets": sets, "contributions": contributions}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", nargs="?", choices=parts)
    parser.add_argument("--tables", type=Path)
    parser.add_argument("--only", nargs="*")
    options = parser.parse_args()
    warnings.simplefilter("ignore", nk.TableWarning)
    for part in [options.part] if options.part else parts:
        parts[part](options.only, options.tables)


if __name__ == "__main__":
    main()
