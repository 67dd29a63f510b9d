"""A place's scale: its span, its centre, and what it costs against a missing one.

A metric is fitted from each column's own summary, so all of this follows from the latitudes and
the longitudes, and nothing from how they are paired in the rows.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from nearkin.metrics.distances import matrix
from nearkin.metrics.geometry import COMPARISONS, PLACE, SKIP, Points, make_geometry
from nearkin.metrics.scales import without_wild_values
from nearkin.metrics.sphere import stereographic, unit_vectors
from nearkin.runtime.arrays import Floats, Ints, blocks
from nearkin.table.rows import SetPool
from nearkin.table.schema import Schema
from nearkin.table.summary import Summary

_MIN_SPAN = 1e-7  # radians, or 64 cm. That of a table whose rows are all in one place.
_N_QUANTILES = 8  # of each coordinate
_BLOCK = 4096


class PlaceScale(NamedTuple):
    """What was learned of one place.

    Attributes
    ----------
    columns : list of int
        The positions of its latitude and its longitude among the used columns.
    span : float
        The angle, in radians, at which two places differ by 1.
    centre : ndarray of shape (1, 2)
        The median latitude and longitude, projected.
    typical : ndarray of shape (n, 2)
        The projected places that stand for a missing one: a grid of the two coordinates' quantiles.
    """

    columns: list[int]
    span: float
    centre: Floats
    typical: Floats

    @classmethod
    def learn(cls, columns: list[int], summaries: list[Summary]) -> Self:
        latitudes = summaries[columns[0]]
        longitudes = unwrapped(summaries[columns[1]])
        span = _diameter(without_wild_values(latitudes), without_wild_values(longitudes))
        centre = _quantile_grid(latitudes, longitudes, 1)
        typical = _quantile_grid(latitudes, longitudes, _N_QUANTILES)
        return cls(columns, max(span, _MIN_SPAN), centre, typical)

    def project(self, values: Floats) -> Floats:
        """From the cells of all used columns to this place's two columns of points."""
        return stereographic(values[:, self.columns[0]], values[:, self.columns[1]])

    def offsets(self, projected: Floats) -> Floats:
        """From the centre, in three dimensions and in spans, for models that want a flat space."""
        offsets: Floats = (unit_vectors(projected) - unit_vectors(self.centre)) / self.span
        return offsets

    def missing_costs(self, projected: Floats) -> Floats:
        """The mean difference from each place to the typical ones; NaN for a missing place."""
        geometry = make_geometry(
            SKIP,
            comparisons=np.full(2, PLACE),
            lows=np.zeros(2),
            spans=np.full(2, self.span),
            weights=np.array([1.0, 0.0]),
            partners=np.array([1, 0]),
        )
        typical = _points(self.typical)
        costs = np.empty(len(projected))
        for block in blocks(len(projected), _BLOCK):
            costs[block] = matrix(geometry, _points(projected[block]), typical).mean(axis=1)
        return costs


def learn_places(schema: Schema, summaries: list[Summary]) -> list[PlaceScale]:
    return [PlaceScale.learn(list(columns), summaries) for columns in schema.places.values()]


def comparisons_of(schema: Schema) -> Ints:
    """How the distance compares each used column."""
    comparisons = np.array([COMPARISONS[field.comparison] for field in schema.used])
    comparisons[schema.are_coordinates] = PLACE
    return comparisons


def _points(projected: Floats) -> Points:
    return Points(projected, np.empty((0, 2)), *SetPool.of([]))


def unwrapped(longitudes: Summary) -> Summary:
    """On a line that is cut at their widest gap, so that 179 and -179 become 179 and 181."""
    values = longitudes.values
    gaps = np.diff(values, prepend=values[-1] - 360)
    start = int(gaps.argmax())
    line = np.append(values[start:], values[:start] + 360)
    return replace(longitudes, values=line, counts=np.roll(longitudes.counts, -start))


def _diameter(latitudes: Summary, longitudes: Summary) -> float:
    """The largest angle between two points of the box that these coordinates span."""
    corners = latitudes.values[[0, -1]]
    width = min(float(np.ptp(longitudes.values)), 180.0)
    # It runs from a corner to another, or to where the far side turns back towards that corner.
    turns = np.arctan(np.tan(np.radians(corners)) / np.cos(np.radians(width)))
    ends = np.append(corners, np.clip(np.degrees(turns), *corners))
    west = unit_vectors(stereographic(ends, np.zeros(len(ends))))[:, None]
    east = unit_vectors(stereographic(ends, np.full(len(ends), width)))[None]
    halves = np.arctan2(np.linalg.norm(west - east, axis=2), np.linalg.norm(west + east, axis=2))
    return 2 * float(halves.max())


def _quantile_grid(latitudes: Summary, longitudes: Summary, size: int) -> Floats:
    fractions = (np.arange(size) + 0.5) / size
    down, across = (
        np.quantile(each.values, fractions, weights=each.counts, method="inverted_cdf")
        for each in (latitudes, longitudes)
    )
    return stereographic(np.repeat(down, size), np.tile(across, size))
