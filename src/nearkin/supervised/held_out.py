"""The training rows on whose out-of-fold predictions a predictor is scored and calibrated."""

import numpy as np

from nearkin.runtime.arrays import Floats, Ints
from nearkin.supervised.model import NeighborModel
from nearkin.supervised.targets import Target, loss

_MAX_ROWS = 4000  # the coverage of a 90% range then has a standard error of 0.5%
_MORE_OF_RARE_CLASSES = 1000  # rows, shared equally by the classes


def held_out_rows(model: NeighborModel) -> tuple[Ints, Floats]:
    """A sample of those that are predicted most nearly as new rows will be, and their weights.

    A rare class gets more than its share of the sample. A row's weight is the number of rows that
    it stands for.
    """
    folds = model.folds
    rows = folds.visible(folds.full_split)
    if folds.time_field is not None:  # earlier rows had much less to learn from
        times = folds.times[rows]
        rows = rows[times >= np.quantile(times, 2 / 3, method="lower")]
    elif folds.is_plain:  # each fold costs an index, and any fold is a random sample
        rows = rows[np.argsort(folds.folds[rows], kind="stable")]
    splits = model.own_splits[rows]
    with_rows = [split for split in np.unique(splits) if len(folds.visible(split))]
    rows = rows[np.isin(splits, with_rows)]

    target = model.data.target
    is_held = np.arange(len(rows)) < _MAX_ROWS
    if not target.n_classes or is_held.all():
        return rows[is_held], np.ones(np.count_nonzero(is_held))
    classes = target.values[rows].astype(np.int64)
    for code in range(target.n_classes):
        is_held[np.flatnonzero(classes == code)[: _MORE_OF_RARE_CLASSES // target.n_classes]] = True
    held = classes[is_held]
    return rows[is_held], np.bincount(classes)[held] / np.bincount(held)[held]


def cv_scores(target: Target, predicted: Floats) -> dict[str, float]:
    """Of numbers or class probabilities. A baseline is the score of the best constant."""
    if not len(target.values):
        return {}
    scores = _of_classes(target, predicted) if target.n_classes else _of_numbers(target, predicted)
    return {name: float(score) for name, score in scores.items()} | {"n_rows": len(target.values)}


def _of_numbers(target: Target, predicted: Floats) -> dict[str, float]:
    y = target.values
    weights = target.sample_weights
    order = np.argsort(y)
    median = y[order][np.searchsorted(np.cumsum(weights[order]), weights.sum() / 2)]
    return {
        "rmse": loss(target, predicted),
        "mae": np.average(np.abs(y - predicted), weights=weights),
        "baseline_mae": np.average(np.abs(y - median), weights=weights),
    }


def _of_classes(target: Target, predicted: Floats) -> dict[str, float]:
    # Imported late, so that a loaded model starts sooner.
    from sklearn.metrics import average_precision_score, roc_auc_score

    y = target.values.astype(np.int64)
    weights = target.sample_weights
    shares = np.bincount(y, weights, target.n_classes) / weights.sum()
    scores = {
        "log_loss": loss(target, predicted),
        "accuracy": np.average(predicted.argmax(axis=1) == y, weights=weights),
        "baseline_accuracy": shares.max(),
    }
    judged = np.flatnonzero(shares)
    if len(judged) < 2:  # one class alone cannot be ranked
        return scores
    if target.n_classes == 2:  # the event of interest is the rarer class
        judged = np.array([1 if shares[1] <= shares[0] else 0])
    for name, measure in (("auc", roc_auc_score), ("average_precision", average_precision_score)):
        by_class = [
            measure(y == code, predicted[:, code], sample_weight=weights) for code in judged
        ]
        scores[name] = np.mean(by_class)
    return scores | {"baseline_average_precision": shares[judged].mean()}
