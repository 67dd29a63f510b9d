"""Column weights: from what the user gives to one number for each used column."""

from collections.abc import Callable, Hashable, Mapping
from numbers import Real
from typing import Any, Literal, TypeAlias

import numpy as np

from nearkin.runtime.arrays import Floats
from nearkin.runtime.messages import InputError, Setting
from nearkin.table.frames import require_column
from nearkin.table.schema import Schema

Weights: TypeAlias = Mapping[Any, float] | Literal["balanced"] | None


def resolve_weights(weights: Weights, schema: Schema, balanced: Callable[[], Floats]) -> Floats:
    """The weight of each used column, of which a place's two coordinates each have half.

    `balanced` gives them for `weights="balanced"`, with a place's whole weight at its latitude.
    """
    if isinstance(weights, str) and weights == "balanced":
        return halved(balanced(), schema)
    if weights is not None and not isinstance(weights, Mapping):
        raise InputError(
            Setting("weights"), f" must be a dict by column name, or 'balanced'; got {weights!r}."
        )
    given = _by_column(weights or {}, schema)
    whole = np.array([given.get(field.name, 1.0) for field in schema.used])
    for place, (latitude, _) in schema.places.items():
        if given.keys() & set(place):
            whole[latitude] = sum(given.get(name, 0.0) for name in place)
    resolved = halved(whole, schema)
    if not resolved.any():
        raise InputError(
            f"All weights are zero. Give at least one column, such as {schema.used[0].name!r}, "
            "a positive weight."
        )
    return resolved


def halved(weights: Floats, schema: Schema) -> Floats:
    """With each latitude's weight divided between it and its longitude."""
    halves = weights.copy()
    for latitude, longitude in schema.places.values():
        halves[[latitude, longitude]] = weights[latitude] / 2
    return halves


def _by_column(weights: Mapping[Any, float], schema: Schema) -> dict[Hashable, float]:
    """The given weights, checked, with that of a tuple of columns divided among them."""
    given: dict[Hashable, float] = {}
    known = set(schema.names)
    for key, weight in weights.items():
        if not isinstance(weight, Real) or not 0 <= weight < np.inf:
            problem = f"The weight of column {key!r} is {weight!r}. Use a finite number, 0 or more."
            raise InputError(problem, column=key)
        names = key if isinstance(key, tuple) and key not in known else (key,)
        for name in names:
            if name not in known:
                require_column(name, schema.names, Setting("weights"))
            if name in given:
                problem = f"Column {name!r} is given two weights. Name it once."
                raise InputError(problem, column=name)
            given[name] = float(weight) / len(names)
    return given


def inverse_weights(mean_parts: Floats, schema: Schema) -> Floats:
    """Weights, averaging 1, that make these means equal. A constant column keeps the weight 1.

    A place counts once, at its latitude.
    """
    weights = np.ones(len(mean_parts))
    varies = (mean_parts > 0) & np.isin(np.arange(len(weights)), list(schema.compared.values()))
    if varies.any():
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
                if isinstance(key, tuple):  # It is either one column's name or a group of names.
                    names.update(key)
    return names
