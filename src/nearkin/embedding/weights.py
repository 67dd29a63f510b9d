"""Balanced weights as clusters need them."""

from collections.abc import Hashable

import numpy as np

from nearkin.metrics.base import Metric, inverse_weights

_LEAST_MEAN_DIFFERENCE = 0.05


def cluster_weights(balanced: Metric) -> dict[Hashable, float]:
    """A fitted metric's balanced weights, capped for columns in which few rows differ.

    Balancing a rare flag, or a column with one wild value, would put its few rows so far away that
    k-means spends a cluster on them.
    """
    if not balanced._is_additive:
        return balanced.weights_
    means = balanced._mean_differences
    weights = inverse_weights(np.where(means > 0, np.maximum(means, _LEAST_MEAN_DIFFERENCE), 0))
    names = (field.name for field in balanced.schema_.used)
    return balanced.weights_ | dict(zip(names, weights.tolist(), strict=True))
