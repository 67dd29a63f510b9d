"""`within`: how far a row may lie from its query in some columns.

Each limit is a *caliper*, as in the matching of treated rows with controls. Its cells join the
points as further columns without weight, so the whole exact search applies it.
"""

import datetime as dt
import re
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from nearkin.metrics.geometry import COMPARISONS, PLACE, Geometry, Points
from nearkin.metrics.sphere import EARTH_RADIUS, stereographic
from nearkin.runtime.arrays import Floats
from nearkin.runtime.messages import InputError, Setting
from nearkin.runtime.state import Node
from nearkin.table.dates import DAY, HOUR
from nearkin.table.fields import Field, short
from nearkin.table.frames import require_column
from nearkin.table.pairing import checked_place
from nearkin.table.places import Place
from nearkin.table.schema import Schema

Within: TypeAlias = Mapping[Any, Any] | None
# The spellings of each unit, and its size.
Units: TypeAlias = Mapping[tuple[str, ...], float]

_YEAR = 365.25 * DAY
_MICROSECONDS: Units = {
    ("s", "second"): HOUR / 3600,
    ("min", "minute"): HOUR / 60,
    ("h", "hour"): HOUR,
    ("d", "day"): DAY,
    ("w", "week"): 7 * DAY,
    ("mo", "month"): _YEAR / 12,
    ("y", "year"): _YEAR,
}
_KILOMETRES: Units = {("", "km"): 1.0, ("m",): 0.001, ("mi", "mile"): 1.609344}
_NO_UNIT: Units = {("",): 1.0}
_AMOUNT = re.compile(r"\s*(\d*\.?\d+(?:e[+-]?\d+)?)\s*([a-z]*)\s*")


class Caliper(NamedTuple):
    """One limit, on encoded cells.

    Attributes
    ----------
    columns : tuple of int
        Its column's position among a schema's used ones, or the two of a place.
    limit : float
        The largest gap between two cells; for a place, in kilometres.
    """

    columns: tuple[int, ...]
    limit: float

    @property
    def is_place(self) -> bool:
        return len(self.columns) == 2

    @classmethod
    def of(cls, schema: Schema, key: Hashable, given: Any) -> Self:
        """From an entry of `read_within`, whose columns the schema uses."""
        if isinstance(key, Place):
            if key not in schema.places:
                raise InputError(
                    f"The columns {key!r}, given as ",
                    Setting("within"),
                    ", were not a place in fit. Fit with ",
                    Setting("kinds", "place", key),
                    ".",
                    column=key.latitude,
                )
            needed = "kilometres, or text such as '500 m'"
            return cls(
                schema.places[key], _checked(_amount(given, _KILOMETRES), key, given, needed)
            )
        j = [field.name for field in schema.used].index(key)
        return cls((j,), _limit_of(schema.used[j], given))

    def save(self) -> dict[str, Any]:
        # JSON has no infinity, and no gap is wider than this.
        return {"columns": list(self.columns), "limit": min(self.limit, np.finfo(float).max)}

    @classmethod
    def load(cls, node: Node, schema: Schema) -> Self:
        entries = node["columns"].entries()
        columns = tuple(entry.integer(0, len(schema.used) - 1) for entry in entries)
        is_quantity = len(columns) == 1 and schema.used[columns[0]].is_quantity
        node["columns"].require(
            is_quantity or columns in schema.places.values(), "be a quantity or a place"
        )
        return cls(columns, node["limit"].number(0))


def read_within(within: Within, names: Sequence[Hashable]) -> dict[Hashable, Any]:
    """The limits as they were given, by column name or by `Place`. The names are checked."""
    if within is None:
        return {}
    if not isinstance(within, Mapping):
        raise InputError(
            Setting("within"), f" must be a dict from column name to limit; got {short(within)}."
        )
    limits = {}
    for given, limit in within.items():
        is_pair = isinstance(given, tuple) and given not in set(names)
        key = checked_place(given, Setting("within")) if is_pair else given
        for name in columns_of(key):
            require_column(name, names, Setting("within"))
        limits[key] = limit
    return limits


def columns_of(*keys: Hashable) -> list[Hashable]:
    """The names of the columns behind some keys of `read_within`."""
    names = [name for key in keys for name in (key if isinstance(key, Place) else [key])]
    return list(dict.fromkeys(names))


def _limit_of(field: Field, given: Any) -> float:
    """In the units of the field's encoded cells."""
    if not field.is_quantity:
        raise InputError(
            f"Column {field.name!r}, given as ",
            Setting("within"),
            ", has no order. Name one of numbers or dates, or use ",
            Setting("same"),
            ".",
            column=field.name,
        )
    if field.family in ("number", "text"):  # The text is that of ordinal levels.
        needed = "a number"
        if isinstance(given, str) and _amount(given, _KILOMETRES) >= 0:
            needed = "kilometres for a latitude and a longitude together, or else a number"
        return _checked(_amount(given, _NO_UNIT), field.name, given, needed)
    needed = "a span of time, such as '365 days' or '12h'"
    return _checked(_microseconds(given), field.name, given, needed)


def _microseconds(given: Any) -> float:
    """NaN for a bare number, which could be days as well as seconds."""
    if isinstance(given, dt.timedelta):
        return given / dt.timedelta(microseconds=1)
    if isinstance(given, np.timedelta64):
        with suppress(TypeError):  # NumPy gives months and years no length.
            return float(given / np.timedelta64(1, "us"))
    return _amount(given, _MICROSECONDS) if isinstance(given, str) else np.nan


def _amount(given: Any, units: Units) -> float:
    """A number as it is, or text with one of these units. NaN for anything else."""
    if isinstance(given, Real) and not isinstance(given, bool | np.timedelta64):
        return float(given)
    match = _AMOUNT.fullmatch(given.lower()) if isinstance(given, str) else None
    if match is not None:
        number, unit = match.groups()
        for spellings, size in units.items():
            if unit in spellings or unit in [f"{word}s" for word in spellings if len(word) > 2]:
                return float(number) * size
    return np.nan


def _checked(limit: float, key: Hashable, given: Any, needed: str) -> float:
    if not limit >= 0:
        raise InputError(
            Setting("within"),
            f" has the limit {short(given)} for {key!r}. Give {needed}, 0 or more.",
            column=columns_of(key)[0],
        )
    return limit


def with_calipers(geometry: Geometry, calipers: Sequence[Caliper], schema: Schema) -> Geometry:
    """The geometry with the calipers' columns after its own. `schema` is that of their cells."""
    first = len(geometry.weights)
    comparisons: list[int] = []
    spans = []
    partners: list[int] = []
    columns = []
    limits = []
    for caliper in calipers:
        j = first + len(comparisons)
        columns.append(j)
        if caliper.is_place:
            comparisons += [PLACE, PLACE]
            spans += [1.0, 1.0]
            partners += [j + 1, j]
            limits.append(2 * np.sin(min(caliper.limit / EARTH_RADIUS, np.pi) / 2))
        else:
            field = schema.used[caliper.columns[0]]
            comparisons.append(COMPARISONS[field.comparison])
            spans.append(field.period / 2 if field.period else 1.0)
            partners.append(j)
            limits.append(caliper.limit)
    if not columns:
        return geometry
    zeros = np.zeros(len(comparisons))
    return geometry._replace(
        comparisons=np.append(geometry.comparisons, comparisons),
        lows=np.append(geometry.lows, zeros),
        spans=np.append(geometry.spans, spans),
        weights=np.append(geometry.weights, zeros),
        slopes=np.append(geometry.slopes, zeros),
        false_shares=np.append(geometry.false_shares, zeros),
        partners=np.append(geometry.partners, partners),
        calipers=np.array(columns),
        limits=np.array(limits),
        needed=np.append(geometry.needed, first + np.arange(len(comparisons))),
    )


def with_cells(points: Points, calipers: Sequence[Caliper], values: Floats) -> Points:
    """The points for `with_calipers`, given the same rows' cells under the calipers' schema."""
    if not calipers:
        return points
    parts = [points.coords]
    for caliper in calipers:
        cells = values.take(caliper.columns, axis=1)
        parts.append(stereographic(cells[:, 0], cells[:, 1]) if caliper.is_place else cells)
    coords = np.hstack(parts)
    n_added = coords.shape[1] - points.coords.shape[1]
    costs = np.pad(points.missing_costs, ((0, 0), (0, n_added)))
    return points._replace(coords=coords, missing_costs=costs)
