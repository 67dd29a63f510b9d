"""Column weights: from what the user gives to one number for each used column."""

from collections.abc import Callable, Hashable, Mapping
from numbers import Real
from typing import Any, Literal, TypeAlias

import numpy as np

from nearkin.runtime.arrays import Floats
from nearkin.table.frames import require_column
from nearkin.table.schema import Schema

Weights: TypeAlias = Mapping[Any, float] | Literal["balanced"] | None


def resolve_weights(weights: Weights, schema: Schema, balanced: Callable[[], Floats]) -> Floats:
    if isinstance(weights, str) and weights == "balanced":
        return balanced()
    if weights is not None and not isinstance(weights, Mapping):
        raise ValueError(f"weights must be a dict by column name, or 'balanced'; got {weights!r}.")
    given: dict[Hashable, float] = {}
    known = set(schema.names)
    for key, weight in (weights or {}).items():
        if not isinstance(weight, Real) or not 0 <= weight < np.inf:
            raise ValueError(
                f"The weight of column {key!r} is {weight!r}. Use a finite number, 0 or more."
            )
        names = key if isinstance(key, tuple) and key not in known else (key,)
        for name in names:
            if name not in known:
                require_column(name, schema.names, "weights")
            if name in given:
                raise ValueError(f"Column {name!r} is given two weights. Name it once.")
            given[name] = float(weight) / len(names)
    resolved = np.array([given.get(field.name, 1.0) for field in schema.used])
    if not resolved.any():
        raise ValueError(
            f"All weights are zero. Give at least one column, such as {schema.used[0].name!r}, "
            "a positive weight."
        )
    return resolved


def inverse_weights(mean_parts: Floats) -> Floats:
    """Weights, averaging 1, that make these means equal. A constant column keeps the weight 1."""
    weights = np.ones(len(mean_parts))
    if (varies := mean_parts > 0).any():
        weights[varies] = 1 / mean_parts[varies]
        weights[varies] /= weights[varies].mean()
    return weights


def weighted_names(weights: Weights) -> set[Hashable]:
    """The columns to which the user gave a weight above 0."""
    names: set[Hashable] = set()
    if isinstance(weights, Mapping):
        for key, weight in weights.items():
            if weight:
                names.add(key)
            if weight and isinstance(key, tuple):
                names.update(key)
    return names
