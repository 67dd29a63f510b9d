"""Cosine distance for the numbers, mismatches for categories and Jaccard distance for sets."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from nearkin.metrics import distances
from nearkin.metrics.base import Metric
from nearkin.metrics.geometry import (
    COSINE,
    CYCLE,
    EUCLIDEAN,
    FLAG,
    LABEL,
    NUMBER,
    SET,
    Geometry,
    Points,
    make_geometry,
)
from nearkin.metrics.places import PlaceScale, comparisons_of, learn_places
from nearkin.metrics.space import MetricSpace, periods_of
from nearkin.metrics.weights import Weights, inverse_weights, resolve_weights
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.checks import check_option
from nearkin.runtime.messages import InputError
from nearkin.runtime.state import Node
from nearkin.table.fields import Kinds
from nearkin.table.rows import Rows, SetPool
from nearkin.table.schema import Schema
from nearkin.table.summary import Summary

_NUMERIC = ("cosine", "chord", "euclidean")
_MISSING = -1  # the category, and the only set member, of a missing cell
_BALANCE_SAMPLE = 2000
_FARTHEST = 1e100  # in standard deviations; keeps sums of squares finite


class Standardiser(NamedTuple):
    """The numeric columns, by their positions among the used ones, and what standardises them."""

    columns: Ints
    medians: Floats
    means: Floats
    deviations: Floats

    def factors(self, weights: Floats) -> Floats:
        """What each standardised number is multiplied by: its weight, or 0 if it never varies."""
        return np.where(self.deviations > 0, weights[self.columns], 0.0)


@dataclass(frozen=True, eq=False)
class CosineJaccardSpace(MetricSpace):
    """A fitted `CosineJaccard`.

    Its points have one more axis than there are columns. That axis marks a row whose numbers are
    all at their means, since such a row has no direction of its own.
    """

    title = "Cosine-Jaccard"
    is_additive = False

    numeric: str
    numbers: Standardiser

    @property
    def has_angle(self) -> bool:
        """Whether the numbers are compared as unit vectors."""
        return bool(self.geometry.weights[-1])

    @property
    def settings(self) -> dict[str, Any]:
        return {"numeric": self.numeric if self.has_angle else "euclidean"}

    @property
    def description(self) -> str:
        return (
            f"The numbers are standardised and compared together ({self.numeric} distance), so "
            "they share one part. Parts are shares of the squared distance."
        )

    @property
    def _comparisons(self) -> Ints:
        return self.geometry.comparisons[:-1]

    def with_weights(self, weights: Weights) -> Self:
        resolved = resolve_weights(weights, self.schema, self._balanced_weights)
        for name, weight in self.by_name(resolved).items():
            if weight and not 1e-50 <= weight <= 1e50:  # Beyond, squares vanish or overflow.
                raise InputError(
                    f"The weight of column {name!r} is {weight:g}. "
                    "Use 0, or a number from 1e-50 to 1e50.",
                    column=name,
                )
        geometry = _geometry(self.schema, self.numbers, self.places, self.numeric, resolved)
        return replace(self, weights=resolved, geometry=geometry)

    def for_columns(
        self, schema: Schema, summaries: list[Summary], weights: Weights
    ) -> MetricSpace:
        # The settings are those that a saved model keeps.
        return CosineJaccard(weights=weights, **self.settings)._make_space(schema, summaries)

    def _balanced_weights(self) -> Floats:
        """Measured under equal weights, between rows drawn from the summaries column by column."""
        equal = self.with_weights(None)
        drawn = [equal.project(_drawn_rows(self.summaries, seed)) for seed in (0, 1)]
        mean_parts = distances.parts(equal.geometry, *drawn).mean(axis=0)
        n_numbers = np.count_nonzero(self.numbers.factors(equal.weights))
        per_number = mean_parts[-1] / max(1, n_numbers)
        means = mean_parts[:-2]  # without the extra axis and the numbers' joint part
        for j in np.flatnonzero(self._comparisons == LABEL):  # known exactly, however rare
            counts = np.append(self.summaries[j].counts, self.summaries[j].n_missing)
            means[j] = 1 - np.sum((counts / counts.sum()) ** 2)
        if per_number == 0:
            return inverse_weights(means, self.schema)
        weights = np.ones(len(means))
        np.divide(per_number, means, out=weights, where=means > 0)
        return weights

    def project(self, rows: Rows, n_jobs: int | None = 1) -> Points:
        coords = np.zeros((len(rows), rows.values.shape[1] + 1))
        coords[:, :-1] = np.where(np.isnan(rows.values), self._fills(rows), rows.values)
        for place in self.places:
            projected = place.project(rows.values)
            coords[:, place.columns] = np.where(np.isnan(projected), place.centre, projected)

        numbers = self.numbers
        factors = numbers.factors(self.weights)
        squares = np.zeros(len(rows))
        for at, j in enumerate(numbers.columns):
            if not factors[at]:
                coords[:, j] = 0.0
                continue
            with np.errstate(over="ignore"):
                standard = (coords[:, j] - numbers.means[at]) / numbers.deviations[at]
            coords[:, j] = np.clip(standard, -_FARTHEST, _FARTHEST) * factors[at]
            squares += coords[:, j] ** 2
        if self.has_angle:
            # Rounding leaves a row at the means a hair away from them, in a meaningless direction.
            is_zero = squares <= (1e-12 * factors.max()) ** 2
            coords[:, numbers.columns] /= np.where(is_zero, np.inf, np.sqrt(squares))[:, None]
            coords[:, -1] = is_zero

        # The pool gains one last set, which stands for a missing one.
        starts = np.append(rows.sets.starts, rows.sets.starts[-1] + 1)
        members = np.append(rows.sets.members, _MISSING)
        return Points(coords, np.empty((0, coords.shape[1])), starts, members)

    def _fills(self, rows: Rows) -> Floats:
        """What stands for a missing cell in each used column."""
        missing_set = rows.sets.n_sets
        fills = np.where(self._comparisons == SET, float(missing_set), _MISSING)
        fills[self.numbers.columns] = self.numbers.medians
        # More than half a period from every value, whichever way round.
        return np.where(self._comparisons == CYCLE, -2 * periods_of(self.schema), fills)

    def parts(self, a: Points, b: Points) -> tuple[dict[Hashable, Floats], Floats | None]:
        parts = distances.parts(self.geometry, a, b)
        others = {
            name: parts[:, j]
            for name, j in self.schema.compared.items()
            if self._comparisons[j] != NUMBER
        }
        joint = parts[:, -1] if len(self.numbers.columns) else None
        return others, joint

    def column_parts(self, a: Points, b: Points) -> Floats:
        """The numbers' joint part is divided among them by their squared differences."""
        parts = distances.parts(self.geometry, a, b)
        columns = self.numbers.columns
        squares = (a.coords[:, columns] - b.coords[:, columns]) ** 2
        totals = squares.sum(axis=1, keepdims=True)
        parts[:, columns] = squares * (parts[:, -1:] / np.where(totals > 0, totals, 1))
        return parts[:, :-2]


class CosineJaccard(Metric):
    """The root of a weighted sum of squared parts: the numbers, each category, each set.

    Numbers, dates and ordinals are standardised and compared together. A missing number is the
    training median; a missing category, set or cyclic value equals only another missing one. A
    place has a part of its own, as under `Gower`, and a missing one lies at the median coordinates.

    Parameters
    ----------
    kinds : dict, optional
        Column name to kind, as for `Gower`. An asymmetric column counts as a category.
    weights : dict or "balanced", optional
        Column name to weight; other columns get 1. A numeric column's weight scales its
        coordinate. With "balanced", each category or set adds about as much to the average
        squared distance as one number does.
    numeric : {"cosine", "chord", "euclidean"}, default="cosine"
        The numbers' part: 1 - cos, from 0 to 2; the Euclidean distance between unit vectors; or
        that between the standardised values. Only the last two are true metrics. A row whose
        numbers are all at their means is at right angles to every other row. With a single
        number that varies there is no angle, so all three are "euclidean".
    remainder : {"infer", "ignore"}, default="infer"
        Whether the columns that `kinds` does not name are compared.

    Attributes
    ----------
    kinds_ : dict
        Each column's kind.
    weights_ : dict
        The weight of each column that is not ignored; 0 for a column that was empty. A place has
        one entry, under its pair of names.
    space_ : MetricSpace
        All that was learned, in the form that nearkin's estimators use.
    n_features_in_ : int
        The number of columns in the training table.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if all are strings.

    See Also
    --------
    Gower : The default distance, a weighted mean of column differences.
    NearestNeighbors : The nearest rows under this distance, without the whole matrix.

    Notes
    -----
    The distance joins the cosine distance of the vector space model [1]_, simple matching of
    categories, and the Jaccard distance of sets [2]_, as the sides of a box give its diagonal.

    References
    ----------
    .. [1] G. Salton and M. J. McGill, "Introduction to Modern Information Retrieval",
       McGraw-Hill, 1983.
    .. [2] P. Jaccard, "The distribution of the flora in the alpine zone", New Phytologist, 1912.

    Examples
    --------
    The first two rows have the same numbers and share one of their two words. The numbers of the
    third point the opposite way.

    >>> import nearkin as nk
    >>> import polars as pl
    >>> homes = pl.DataFrame(
    ...     {"size": [50, 50, 110], "rooms": [2, 2, 5], "note": ["sunny", "sunny flat", "sunny"]}
    ... )
    >>> metric = nk.CosineJaccard(kinds={"note": "words"}).fit(homes)
    >>> metric.pairwise(homes[0], homes)
    array([[0. , 0.5, 2. ]])
    """

    saved_as = "cosine-jaccard"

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

    def _make_space(self, schema: Schema, summaries: list[Summary]) -> CosineJaccardSpace:
        check_option("numeric", self.numeric, _NUMERIC)
        columns = np.flatnonzero(comparisons_of(schema) == NUMBER)
        moments = [_median_mean_deviation(summaries[j]) for j in columns]
        medians, means, deviations = np.reshape(moments, (-1, 3)).T
        numbers = Standardiser(columns, medians, means, deviations)
        equal = np.ones(len(summaries))
        places = learn_places(schema, summaries)
        geometry = _geometry(schema, numbers, places, self.numeric, equal)
        space = CosineJaccardSpace(
            schema, summaries, equal, geometry, places, self.numeric, numbers
        )
        return space.with_weights(self.weights)

    def _read_settings(self, node: Node) -> dict[str, Any]:
        return {"numeric": node["numeric"].choice(_NUMERIC)}


def _geometry(
    schema: Schema, numbers: Standardiser, places: list[PlaceScale], numeric: str, weights: Floats
) -> Geometry:
    """Each array has an entry for each used column, and one for the extra axis."""
    comparisons = np.append(comparisons_of(schema), NUMBER)
    comparisons[comparisons == FLAG] = LABEL
    has_angle = numeric != "euclidean" and np.count_nonzero(numbers.factors(weights)) > 1
    form = COSINE if has_angle and numeric == "cosine" else EUCLIDEAN
    spans = np.where(comparisons == CYCLE, np.append(periods_of(schema), 0.0) / 2, 1.0)
    for place in places:
        spans[place.columns] = place.span
    part_weights = np.append(schema.pooled(weights), 1.0 if has_angle else 0.0)
    # A number's weight is already in its coordinate.
    part_weights[numbers.columns] = np.where(weights[numbers.columns] > 0, 1.0, 0.0)
    lows = np.zeros(len(spans))
    partners = np.append(schema.partners, len(weights))
    return make_geometry(form, comparisons, lows, spans, part_weights, partners=partners)


def _drawn_rows(summaries: list[Summary], seed: int) -> Rows:
    """Rows whose cells are drawn from each column's training values, independently."""
    random = np.random.default_rng(seed)
    columns = []
    sets: list[list[int]] = []
    for summary in summaries:
        drawn = random.choice(summary.values, _BALANCE_SAMPLE, p=summary.shares)
        if summary.sample is not None:
            drawn += len(sets)
            sets += [summary.sample.get(i).tolist() for i in range(len(summary.values))]
        columns.append(drawn)
    return Rows(np.column_stack(columns), SetPool.of(sets))


def _median_mean_deviation(summary: Summary) -> tuple[float, float, float]:
    """The median, and the mean and standard deviation once it has filled the missing cells."""
    median = float(summary.quantiles(np.array([0.5]))[0])
    offsets = np.append(summary.values, median) - median
    counts = np.append(summary.counts, summary.n_missing)
    unit = np.abs(offsets).max() or 1.0  # so that squares neither overflow nor vanish
    mean = np.average(offsets / unit, weights=counts)
    variance = np.average((offsets / unit - mean) ** 2, weights=counts)
    return median, median + mean * unit, np.sqrt(variance) * unit
