"""Which features are wanted, and what their columns are called."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nearkin.runtime.arrays import Floats
from nearkin.runtime.checks import check_count, check_option
from nearkin.supervised.kriging import N_NEIGHBORS
from nearkin.supervised.targets import Target
from nearkin.table.columns import as_label

FEATURES = ("estimate", "nearest", "mean", "median", "mode", "shares", "distance")
_FIXED_COUNTS = {"estimate": N_NEIGHBORS, "nearest": 1}


@dataclass(frozen=True)
class Recipe:
    features: tuple[str, ...]
    counts: tuple[int, ...]

    @classmethod
    def of(cls, features: Any, n_neighbors: Any) -> "Recipe":
        names, counts = _several(features), _several(n_neighbors)
        for parameter, values in (("features", names), ("n_neighbors", counts)):
            if not values or len(set(values)) < len(values):
                raise ValueError(f"{parameter} needs one or more distinct values; got {values!r}.")
        for name in names:
            check_option("features", name, FEATURES)
        return cls(names, tuple(check_count("n_neighbors", k) for k in counts))

    @cached_property
    def parts(self) -> list[tuple[str, int]]:
        """Each feature with each number of neighbours, in the order of the output."""
        return [
            (name, k)
            for name in self.features
            for k in ([_FIXED_COUNTS[name]] if name in _FIXED_COUNTS else self.counts)
        ]

    @property
    def n_searched(self) -> int:
        return max(k for _, k in self.parts)

    def column_names(self, target: Target) -> list[str]:
        classes = [] if target.classes is None else [as_label(label) for label in target.classes]
        names = []
        for name, k in self.parts:
            stem = f"kin_{name}" if name in _FIXED_COUNTS else f"kin_{name}_{k}"
            per_class = name == "shares" or (name == "estimate" and len(classes) > 2)
            names += [f"{stem}_{label}" for label in classes] if per_class else [stem]
        return names


def _several(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)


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
