"""Which features are wanted, and what their columns are called."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nearkin.gp.kriging import N_NEIGHBORS
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.checks import check_count, check_option
from nearkin.supervised.targets import Target
from nearkin.table.columns import as_label

FEATURES = ("estimate", "nearest", "mean", "median", "mode", "shares", "distance")
_FIXED_COUNTS = {"estimate": N_NEIGHBORS, "nearest": 1}


@dataclass(frozen=True)
class FeatureSpec:
    features: tuple[str, ...]
    counts: tuple[int, ...]

    @classmethod
    def of(cls, features: Any, n_neighbors: Any) -> "FeatureSpec":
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
    feature: str, target: Target, neighbors: Ints, distances: Floats, prior: Floats
) -> Floats:
    """One feature's columns from the k nearest, where an empty slot has the distance inf.

    A row without any neighbour gets the `prior`.
    """
    found = np.isfinite(distances)
    targets = np.where(found, target.values.take(neighbors, mode="clip"), 0.0)
    weights = np.where(found, target.sample_weights.take(neighbors, mode="clip"), 0.0)
    if feature == "nearest":
        values = targets[:, :1]
    elif feature == "distance":
        values = _summary("mean", np.where(found, distances, 0.0), found * 1.0, 0)
    else:
        values = _summary(feature, targets, weights, target.n_classes)
    return np.where(found[:, :1], values, prior)


def prior_of(feature: str, target: Target) -> Floats:
    """The feature over all these targets; a constant if there are none."""
    n_classes = target.n_classes
    if feature == "distance":
        return np.ones(1)
    if not len(target.values):
        return np.full(n_classes, 1 / n_classes) if feature == "shares" else np.zeros(1)
    feature = feature if feature != "nearest" else "mode" if n_classes else "mean"
    order = np.argsort(target.values) if feature == "mode" else slice(None)  # ties: the first class
    values, weights = target.values[None, order], target.sample_weights[None, order]
    prior: Floats = _summary(feature, values, weights, n_classes)[0]
    return prior


def _summary(feature: str, values: Floats, weights: Floats, n_classes: int) -> Floats:
    """Of each row of weighted values. Running sums add in the same order in any batch."""
    totals = np.maximum(np.cumsum(weights, axis=1)[:, -1:], 1e-300)
    if feature == "mean":
        return np.cumsum(values * weights, axis=1)[:, -1:] / totals
    if feature == "median":
        order = np.argsort(values, axis=1, kind="stable")
        running = np.cumsum(np.take_along_axis(weights, order, 1), axis=1)
        places = (
            is_past.argmax(axis=1)[:, None]
            for is_past in (running >= totals / 2, running > totals / 2)
        )
        low, high = (
            np.take_along_axis(values, np.take_along_axis(order, at, 1), 1) for at in places
        )
        return low / 2 + high / 2
    classes = values.astype(np.int64)
    cells = (np.arange(len(values))[:, None] * n_classes + classes).ravel()
    counts = np.bincount(cells, weights.ravel(), len(values) * n_classes).reshape(-1, n_classes)
    if feature == "shares":
        return counts / totals
    votes = np.take_along_axis(counts, classes, 1) * (weights > 0)  # ties: the nearer row's class
    return np.take_along_axis(values, votes.argmax(axis=1)[:, None], 1)
