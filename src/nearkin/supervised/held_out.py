"""The training rows on whose out-of-fold predictions a predictor is scored and calibrated."""

import numpy as np

from nearkin.runtime.arrays import Floats, Ints
from nearkin.supervised.model import NeighborModel
from nearkin.supervised.targets import Target, loss

_MAX_ROWS = 4000  # the coverage of a 90% range then has a standard error of 0.5%


def held_out_rows(model: NeighborModel) -> Ints:
    """A sample of those that are predicted most nearly as new rows will be."""
    folds = model.folds
    rows = folds.visible(folds.full_split)
    if folds.time_field is not None:  # earlier rows had much less to learn from
        times = folds.times[rows]
        rows = rows[times >= np.quantile(times, 2 / 3, method="lower")]
    elif folds.is_plain:  # each fold costs an index, and any fold is a random sample
        rows = rows[np.argsort(folds.folds[rows], kind="stable")]
    rows = rows[:_MAX_ROWS]
    splits = model.own_splits[rows]
    with_rows = [split for split in np.unique(splits) if len(folds.visible(split))]
    return rows[np.isin(splits, with_rows)]


def cv_scores(target: Target, predicted: Floats) -> dict[str, float]:
    """Of numbers or class probabilities. A baseline is the score of the best constant."""
    y = target.values
    weights = target.sample_weights
    if not len(y):
        return {}
    if target.n_classes:
        scores = {
            "log_loss": loss(target, predicted),
            "accuracy": np.average(predicted.argmax(axis=1) == y, weights=weights),
            "baseline_accuracy": np.bincount(y.astype(np.int64), weights).max() / weights.sum(),
        }
    else:
        order = np.argsort(y)
        median = y[order][np.searchsorted(np.cumsum(weights[order]), weights.sum() / 2)]
        scores = {
            "rmse": loss(target, predicted),
            "mae": np.average(np.abs(y - predicted), weights=weights),
            "baseline_mae": np.average(np.abs(y - median), weights=weights),
        }
    return {name: float(score) for name, score in scores.items()} | {"n_rows": len(y)}
