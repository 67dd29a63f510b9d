"""Cosine distance for the numbers, mismatches for categories and Jaccard distance for sets."""

from collections.abc import Hashable
from typing import ClassVar

import numpy as np

from nearkin.metrics import distances
from nearkin.metrics.base import Metric, Weights, inverse_weights, resolve_weights
from nearkin.metrics.geometry import (
    COMPARISONS,
    COSINE,
    CYCLE,
    EUCLIDEAN,
    FLAG,
    LABEL,
    NUMBER,
    SET,
    Points,
    make_geometry,
)
from nearkin.runtime.arrays import Floats
from nearkin.runtime.checks import check_option
from nearkin.table.fields import Kinds
from nearkin.table.rows import Rows, SetPool
from nearkin.table.summary import Summary

_MISSING = -1  # the category, and the only set member, of a missing cell
_BALANCE_SAMPLE = 2000
_FARTHEST = 1e100  # in standard deviations; keeps sums of squares finite


class CosineJaccard(Metric):
    """The root of a weighted sum of squared parts: the numbers, each category, each set.

    Numbers, dates and ordinals are standardised and compared together. A missing number is the
    training median; a missing category, set or cyclic value equals only another missing one.

    Parameters
    ----------
    kinds : dict, optional
        As for `Gower`. An asymmetric column counts as a category.
    weights : dict or "balanced", optional
        As for `Gower`. A numeric column's weight scales its coordinate. With "balanced", each
        category or set adds about as much to the average squared distance as one number does.
    numeric : {"cosine", "chord", "euclidean"}, default="cosine"
        The numbers' part: 1 - cos, from 0 to 2; the Euclidean distance between unit vectors; or
        that between the standardised values. Only the last two are true metrics. A row whose
        numbers are all at their means is at right angles to every other row. With a single
        number that varies there is no angle, so all three are "euclidean".
    remainder : {"infer", "ignore"}, default="infer"
        As for `Gower`.

    Attributes
    ----------
    kinds_ : dict
        Each column's kind.
    weights_ : dict
        The weight of each column that is not ignored; 0 for a column that was empty.
    """

    _saved_as = "cosine-jaccard"
    _rules: ClassVar = {"numeric": ("cosine", "chord", "euclidean")}
    _title = "Cosine-Jaccard"
    _is_additive = False

    def __init__(
        self,
        kinds: Kinds | None = None,
        weights: Weights = None,
        numeric: str = "cosine",
        *,
        remainder: str = "infer",
    ) -> None:
        self.kinds = kinds
        self.weights = weights
        self.numeric = numeric
        self.remainder = remainder

    def _learn(self) -> None:
        check_option("numeric", self.numeric, ("cosine", "chord", "euclidean"))
        comparisons = np.array([COMPARISONS[field.comparison] for field in self._schema.used])
        self._comparisons = np.where(comparisons == FLAG, LABEL, comparisons)
        self._numbers = np.flatnonzero(comparisons == NUMBER)
        moments = [_median_mean_deviation(self._summaries[j]) for j in self._numbers]
        self._medians, self._means, self._deviations = np.reshape(moments, (-1, 3)).T

    def _weigh(self) -> Floats:
        weights = resolve_weights(self.weights, self._schema, self._balanced_weights)
        for field, weight in zip(self._schema.used, weights, strict=True):
            if weight and not 1e-50 <= weight <= 1e50:  # beyond, squares vanish or overflow
                raise ValueError(
                    f"The weight of column {field.name!r} is {weight:g}. "
                    "Use 0, or a number from 1e-50 to 1e50."
                )
        self._set_weights(weights)
        return weights

    def _fitted_rules(self) -> dict[str, str]:
        if self._geometry.form == COSINE:
            return {"numeric": "cosine"}
        has_zero_axis = self._geometry.weights[-1]
        return {"numeric": "chord" if has_zero_axis else "euclidean"}

    def _rules_text(self) -> str:
        return (
            f"The numbers are standardised and compared together ({self.numeric} distance), so "
            "they share one part. Parts are shares of the squared distance."
        )

    def _set_weights(self, weights: Floats) -> None:
        varies = self._deviations > 0
        self._factors = np.where(varies, weights[self._numbers], 0.0)
        self._has_angle = self.numeric != "euclidean" and np.count_nonzero(self._factors) > 1
        # One more numeric axis holds the zero vector, which has no direction of its own.
        part_weights = np.append(weights, float(self._has_angle))
        part_weights[self._numbers] = weights[self._numbers] > 0
        self._geometry = make_geometry(
            COSINE if self._has_angle and self.numeric == "cosine" else EUCLIDEAN,
            np.append(self._comparisons, NUMBER),
            np.zeros(len(part_weights)),
            np.append(np.where(self._comparisons == CYCLE, self._periods / 2, 1.0), 1.0),
            part_weights,
        )

    def _balanced_weights(self) -> Floats:
        """Measured between rows drawn from the summaries, column by column."""
        weights = np.ones(len(self._summaries))
        self._set_weights(weights)
        means = distances.parts(self._geometry, *map(self._drawn_points, (0, 1))).mean(axis=0)
        per_number = means[-1] / max(1, np.count_nonzero(self._factors))
        for j in np.flatnonzero(self._comparisons == LABEL):  # known exactly, however rare
            counts = np.append(self._summaries[j].counts, self._summaries[j].n_missing)
            means[j] = 1 - np.sum((counts / counts.sum()) ** 2)
        if per_number == 0:
            return inverse_weights(means[:-2])
        np.divide(per_number, means[:-2], out=weights, where=means[:-2] > 0)
        return weights

    def _drawn_points(self, seed: int) -> Points:
        random = np.random.default_rng(seed)
        columns, sets = [], list[list[int]]()
        for summary in self._summaries:
            drawn = random.choice(summary.values, _BALANCE_SAMPLE, p=summary.shares)
            if summary.sample is not None:
                drawn += len(sets)
                sets += [summary.sample.get(i).tolist() for i in range(len(summary.values))]
            columns.append(drawn)
        return self._project(Rows(np.column_stack(columns), SetPool.of(sets)))

    def _project(self, rows: Rows, n_jobs: int | None = 1) -> Points:
        coords = np.zeros((len(rows), rows.values.shape[1] + 1))
        missing_set = len(rows.sets.starts) - 1
        fill = np.where(self._comparisons == SET, float(missing_set), _MISSING)
        fill[self._numbers] = self._medians
        # More than half a period from every value, whichever way round.
        fill = np.where(self._comparisons == CYCLE, -2 * self._periods, fill)
        coords[:, :-1] = np.where(np.isnan(rows.values), fill, rows.values)
        squares = np.zeros(len(rows))
        for j, mean, deviation, factor in zip(
            self._numbers, self._means, self._deviations, self._factors, strict=True
        ):
            with np.errstate(over="ignore"):
                standard = (coords[:, j] - mean) / deviation if factor else 0.0
            coords[:, j] = np.clip(standard, -_FARTHEST, _FARTHEST) * factor
            squares += coords[:, j] ** 2
        if self._has_angle:
            # Rounding leaves a row at the means a hair away from them, in a meaningless direction.
            is_zero = squares <= (1e-12 * self._factors.max()) ** 2
            coords[:, self._numbers] /= np.where(is_zero, np.inf, np.sqrt(squares))[:, None]
            coords[:, -1] = is_zero
        starts, members = rows.sets
        pool = np.append(starts, starts[-1] + 1), np.append(members, _MISSING)
        return Points(coords, np.empty((0, coords.shape[1])), *pool)

    def _parts(self, a: Points, b: Points) -> tuple[dict[Hashable, Floats], Floats | None]:
        parts = distances.parts(self._geometry, a, b)
        others = {
            field.name: parts[:, j]
            for j, field in enumerate(self._schema.used)
            if self._comparisons[j] != NUMBER
        }
        return others, parts[:, -1] if len(self._numbers) else None

    def _column_parts(self, a: Points, b: Points) -> Floats:
        """The numbers' joint part is divided among them by their squared differences."""
        parts = distances.parts(self._geometry, a, b)
        squares = (a.coords[:, self._numbers] - b.coords[:, self._numbers]) ** 2
        totals = squares.sum(axis=1, keepdims=True)
        parts[:, self._numbers] = squares * (parts[:, -1:] / np.where(totals > 0, totals, 1))
        return parts[:, :-2]


def _median_mean_deviation(summary: Summary) -> tuple[float, float, float]:
    """The median, and the mean and standard deviation once it has filled the missing cells."""
    median = float(summary.quantiles(np.array([0.5]))[0])
    offsets = np.append(summary.values, median) - median
    counts = np.append(summary.counts, summary.n_missing)
    unit = np.abs(offsets).max() or 1.0  # so that squares neither overflow nor vanish
    mean = np.average(offsets / unit, weights=counts)
    variance = np.average((offsets / unit - mean) ** 2, weights=counts)
    return median, median + mean * unit, np.sqrt(variance) * unit
