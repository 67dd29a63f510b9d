"""Which features are wanted, and what their columns are called."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.checks import check_count, check_option
from nearkin.runtime.messages import InputError, Setting
from nearkin.supervised.targets import Target
from nearkin.table.columns import as_label

FEATURES = ("estimate", "nearest", "mean", "median", "mode", "shares", "distance")
_FIXED_COUNTS = {"estimate": 1, "nearest": 1}  # the estimate has counts of its own
_PLAIN_CHARACTERS = str.maketrans(
    {"[": "(", "]": ")", "{": "(", "}": ")", "<": "under ", ",": ";", ":": ".", '"': "'"}
    | dict.fromkeys("\t\n\r", " ")
)
PREFIX = "kin_"


@dataclass(frozen=True)
class FeatureSpec:
    """The features that are wanted, and the numbers of neighbours for those that take one.

    With `has_plain_names`, a class is spelt in a column's name so that every booster accepts it.
    """

    features: tuple[str, ...]
    counts: tuple[int, ...]
    prefix: str = PREFIX
    has_plain_names: bool = True

    @classmethod
    def of(cls, features: Any, n_neighbors: Any, prefix: Any = PREFIX) -> "FeatureSpec":
        names = _several(features)
        counts = _several(n_neighbors)
        for parameter, values in (("features", names), ("n_neighbors", counts)):
            if not values or len(set(values)) < len(values):
                raise InputError(
                    Setting(parameter), f" needs one or more distinct values; got {values!r}."
                )
        for name in names:
            check_option("features", name, FEATURES)
        if not isinstance(prefix, str):
            raise InputError(Setting("prefix"), f" must be text, such as 'kin_'; got {prefix!r}.")
        return cls(names, tuple(check_count("n_neighbors", k) for k in counts), prefix)

    @cached_property
    def parts(self) -> list[tuple[str, int]]:
        """Each feature with each number of neighbours, in the order of the output."""
        parts = []
        for name in self.features:
            counts = [_FIXED_COUNTS[name]] if name in _FIXED_COUNTS else self.counts
            parts += [(name, k) for k in counts]
        return parts

    @property
    def n_searched(self) -> int:
        return max(k for _, k in self.parts)

    def column_names(self, target: Target) -> list[str]:
        return [name for feature in self.features for name in self.names_of(feature, target)]

    def names_of(self, feature: str, target: Target) -> list[str]:
        """The columns of one feature; none if it is not wanted."""
        classes = [] if target.classes is None else [str(as_label(c)) for c in target.classes]
        if self.has_plain_names:
            classes = plain_names(classes)
        per_class = feature == "shares" or (feature == "estimate" and len(classes) > 2)
        names = []
        for k in (k for name, k in self.parts if name == feature):
            stem = self.prefix + (feature if feature in _FIXED_COUNTS else f"{feature}_{k}")
            names += [f"{stem}_{label}" for label in classes] if per_class else [stem]
        return names


def plain_names(names: Iterable[str]) -> list[str]:
    """Distinct names that LightGBM and XGBoost accept, and as like these as can be."""
    found: dict[str, str] = {}
    for name in names:
        plain = name.translate(_PLAIN_CHARACTERS)
        while plain.replace(" ", "_") in found:  # LightGBM takes a space for an underscore
            plain += "_"
        found[plain.replace(" ", "_")] = plain
    return list(found.values())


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
        values = _summary("mean", np.where(found, distances, 0.0), found.astype(float), 0)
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
    if feature == "nearest":
        feature = "mode" if n_classes else "mean"
    order = np.argsort(target.values) if feature == "mode" else slice(None)  # ties: the first class
    values = target.values[None, order]
    weights = target.sample_weights[None, order]
    prior: Floats = _summary(feature, values, weights, n_classes)[0]
    return prior


def _summary(feature: str, values: Floats, weights: Floats, n_classes: int) -> Floats:
    """Of each row of weighted values. Running sums add in the same order in any batch."""
    totals = np.maximum(np.cumsum(weights, axis=1)[:, -1:], 1e-300)
    if feature == "mean":
        return np.cumsum(values * weights, axis=1)[:, -1:] / totals
    if feature == "median":
        order = np.argsort(values, axis=1, kind="stable")
        ascending = np.take_along_axis(values, order, 1)
        running = np.cumsum(np.take_along_axis(weights, order, 1), axis=1)
        low = np.take_along_axis(ascending, (running >= totals / 2).argmax(1, keepdims=True), 1)
        high = np.take_along_axis(ascending, (running > totals / 2).argmax(1, keepdims=True), 1)
        return low / 2 + high / 2
    classes = values.astype(np.int64)
    cells = (np.arange(len(values))[:, None] * n_classes + classes).ravel()
    counts = np.bincount(cells, weights.ravel(), len(values) * n_classes).reshape(-1, n_classes)
    if feature == "shares":
        return counts / totals
    # Of two classes with as many votes, that of the nearer row wins.
    votes = np.where(weights > 0, np.take_along_axis(counts, classes, 1), 0.0)
    return np.take_along_axis(values, votes.argmax(axis=1)[:, None], 1)
