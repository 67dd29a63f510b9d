"""Which features are wanted, and what their columns are called."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from nearkin.runtime.checks import check_count, check_option
from nearkin.supervised.kriging import N_NEIGHBORS
from nearkin.supervised.targets import Target
from nearkin.table.cells import as_label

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
            check_option("Each of features", name, FEATURES)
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
