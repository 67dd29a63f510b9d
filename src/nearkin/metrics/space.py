"""`MetricSpace`: all that a metric has learned, as the other packages use it."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from nearkin.metrics.geometry import Geometry, Points
from nearkin.metrics.places import PlaceScale
from nearkin.metrics.weights import Weights
from nearkin.runtime.arrays import Floats, Ints
from nearkin.table.frames import as_table
from nearkin.table.rows import Rows
from nearkin.table.schema import Schema
from nearkin.table.summary import Summary


@dataclass(frozen=True, eq=False)
class MetricSpace(ABC):
    """A fitted distance, which never changes.

    A table reaches a distance in two steps: `encode` turns its cells into `Rows`, and `project`
    puts those on the metric's scales as `Points`. The kernels compare points by the `geometry`.

    Attributes
    ----------
    title : str
        The metric's name, for people.
    is_additive : bool
        Whether the distance is a weighted mean of column differences. Then it embeds in L1, it has
        `mean_differences`, and its weights can be learned one by one.
    schema : Schema
        The training table's columns.
    summaries : list of Summary
        The training values of each used column.
    weights : ndarray
        The weight of each used column. A place's two coordinates each have half of its weight.
    geometry : Geometry
        How two points are compared. Here a place's whole weight is at its latitude.
    places : list of PlaceScale
        The scale of each place.
    """

    title: ClassVar[str]
    is_additive: ClassVar[bool]

    schema: Schema
    summaries: list[Summary]
    weights: Floats
    geometry: Geometry
    places: list[PlaceScale]

    def encode(self, X: Any, owner: str = "The metric") -> Rows:
        """A table's cells as numbers. Errors name `owner` as the one that was given the table."""
        return self.schema.encode(as_table(X), owner)

    @abstractmethod
    def project(self, rows: Rows, n_jobs: int | None = 1) -> Points:
        """Encoded rows as the points that kernels compare, on `n_jobs` threads at most."""

    def points(self, X: Any, owner: str = "The metric") -> Points:
        """`encode` and then `project`."""
        return self.project(self.encode(X, owner))

    @abstractmethod
    def with_weights(self, weights: Weights) -> Self:
        """The same scales under other weights."""

    @abstractmethod
    def for_columns(
        self, schema: Schema, summaries: list[Summary], weights: Weights
    ) -> "MetricSpace":
        """A distance with the same settings, for a table that has these columns and then more."""

    @abstractmethod
    def parts(self, a: Points, b: Points) -> tuple[dict[Hashable, Floats], Floats | None]:
        """Each column's own part of each paired distance, and any that numbers have jointly."""

    @abstractmethod
    def column_parts(self, a: Points, b: Points) -> Floats:
        """What each used column adds to each paired distance, with no part left joint.

        A place's part is at its latitude.
        """

    @property
    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """What the metric's choices, such as `scale="auto"`, came to mean in `fit`."""

    @property
    @abstractmethod
    def description(self) -> str:
        """How two rows are compared, in sentences for a report."""

    @property
    def mean_differences(self) -> Floats:
        """Each used column's mean difference between two training values, if `is_additive`.

        Both coordinates of a place have the place's.
        """
        raise NotImplementedError

    @property
    def used_names(self) -> list[Hashable]:
        return [field.name for field in self.schema.used]

    @property
    def weighted_columns(self) -> Ints:
        """The positions of the used columns whose weight is not 0."""
        return np.flatnonzero(self.weights)

    def by_name(self, values: Floats) -> dict[Hashable, float]:
        """One value for each used column, under that column's name."""
        return dict(zip(self.used_names, values.tolist(), strict=True))

    def by_compared(self, amounts: Floats) -> dict[Hashable, float]:
        """As `by_name`, but a place has one entry: the sum of its coordinates' amounts."""
        pooled = self.schema.pooled(amounts)
        return {name: float(pooled[j]) for name, j in self.schema.compared.items()}

    def shares(self) -> dict[Hashable, float]:
        """Each column's share of the average distance, largest first, if `is_additive`."""
        parts = self.geometry.weights * self.mean_differences
        shares = self.by_compared(parts / (parts.sum() or 1.0))
        return dict(sorted(shares.items(), key=lambda item: -item[1]))


def periods_of(schema: Schema) -> Floats:
    """The period of each used column, which is 0 unless it is cyclic."""
    return np.array([field.period or 0.0 for field in schema.used])
