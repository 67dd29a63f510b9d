"""The plain features: summaries of the nearest rows' targets."""

import numpy as np

from nearkin.runtime.arrays import Floats


def summarise_neighbors(
    feature: str, targets: Floats, distances: Floats, n_classes: int, prior: Floats
) -> Floats:
    """One feature's columns from the k nearest, where an empty slot has the distance inf.

    A row without any neighbour gets what `prior_of` gives.
    """
    found = np.isfinite(distances)
    n_found = found.sum(axis=1)
    divisor = np.maximum(n_found, 1)[:, None]
    if feature == "nearest":
        values = targets[:, :1]
    elif feature in ("mean", "distance"):
        # A running sum adds in the same order in any batch.
        terms = np.where(found, targets if feature == "mean" else distances, 0.0)
        values = np.cumsum(terms, axis=1)[:, -1:] / divisor
    elif feature == "median":
        ascending = np.sort(np.where(found, targets, np.inf), axis=1)
        low, high = (np.take_along_axis(ascending, at // 2, 1) for at in (divisor - 1, divisor))
        values = low / 2 + high / 2
    else:
        classes = np.where(found, targets, 0).astype(np.int64)
        cells = (np.arange(len(targets))[:, None] * n_classes + classes)[found]
        counts = np.bincount(cells, minlength=len(targets) * n_classes).reshape(-1, n_classes)
        if feature == "shares":
            values = counts / divisor
        else:  # among equally common classes, that of the nearer row
            votes = np.take_along_axis(counts, classes, 1) * found
            values = np.take_along_axis(targets, votes.argmax(axis=1)[:, None], 1)
    return np.where(n_found[:, None] > 0, values, prior)


def prior_of(feature: str, targets: Floats, n_classes: int) -> Floats:
    """The feature over all these targets; a constant if there are none."""
    if feature == "distance":
        return np.ones(1)
    if n_classes:
        counts = np.bincount(targets.astype(np.int64), minlength=n_classes) + (len(targets) == 0)
        return counts / counts.sum() if feature == "shares" else np.array([counts.argmax() * 1.0])
    if not len(targets):
        return np.zeros(1)
    return np.array([np.median(targets) if feature == "median" else targets.mean()])
