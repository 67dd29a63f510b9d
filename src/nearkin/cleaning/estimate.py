"""One column's values from the other columns of their rows, as the mean of two krigings.

The first is regression kriging. Its regression is the normal model's conditional mean, which also
completes the other numbers for the distance. The second has no trend and takes the rows as they
are, and so follows relations that are far from linear.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nearkin.cleaning.base import subspace
from nearkin.cleaning.gaussian import INDICATOR, Basis, Gaussian, Standardised
from nearkin.gp import learning
from nearkin.gp.kriging import N_NEIGHBORS, Neighborhoods, fill_weights
from nearkin.gp.learning import KernelParameters, LearningRows
from nearkin.metrics import distances
from nearkin.metrics.geometry import NUMBER, Geometry, Points, make_geometry
from nearkin.metrics.gower import Gower
from nearkin.runtime.arrays import Bools, Floats, Ints
from nearkin.runtime.state import Node
from nearkin.search.index import Index
from nearkin.table.rows import Rows

_CONTEXT_COLUMNS = 24
_MAX_OUTPUTS = 10  # of a column's variables, that its weights are learned for
_GUESS_SPAN = 8.0  # in standard deviations
_CANDIDATES = 16  # for a vote
_AGREEMENT = 0.95
_BLOCK = 256


class Known(NamedTuple):
    """The training rows that are kept, and what was learned of all their columns together."""

    metric: Gower
    rows: Rows
    basis: Basis
    gaussian: Gaussian

    def having(self, j: int) -> Ints:
        """The rows in which a column is present."""
        return np.flatnonzero(~np.isnan(self.rows.values[:, j]))


class _Design(NamedTuple):
    """The input of one kriging: some rows' points, and the trend of the column's variables."""

    points: Points
    trend: Floats


@dataclass(frozen=True)
class ColumnEstimate:
    """`columns` is the estimated column, and then those that it is judged by."""

    known: Known
    columns: Ints
    kernels: tuple[KernelParameters, ...] = ()

    @classmethod
    def learn(cls, known: Known, j: int, random: np.random.Generator) -> "ColumnEstimate":
        """Learn each kriging's weights, starting from the metric's."""
        blank = cls(known, _related(known, j))
        given, others = known.metric.space_.geometry.weights, blank.columns[1:]
        geometry = blank._geometry(np.append(given[given > 0].mean(), given[others]))
        differences = np.append(1 / _GUESS_SPAN, known.metric.space_.mean_differences[others])
        start, kernels = learning.starting_kernel(geometry.weights, differences, free=True), []
        sample = known.rows.take(known.having(j)[: learning.MAX_ROWS])
        variables = blank._estimated_variables(sample)
        for points, trend in blank._designs(sample):
            residuals = (variables - trend[:, : variables.shape[1]])[:, :_MAX_OUTPUTS]
            spread = float(residuals.std()) if len(sample) else 0.0
            scaled = np.ascontiguousarray(residuals / (spread or 1))
            rows = LearningRows(scaled, np.ones(len(sample)), np.arange(len(sample)))
            kernels.append(learning.learn_kernel(geometry, points, rows, start, True, random))
        return cls(known, blank.columns, tuple(kernels))

    def values(self, rows: Rows) -> Floats:
        """For each row, an encoded value that the column has in the known rows."""
        known, j = self.known, int(self.columns[0])
        donors = known.rows.take(known.having(j))
        cells, number = donors.values[:, j], known.basis.numbers.get(j)
        krigings = list(
            map(self._kriging, self.kernels, self._designs(donors), self._designs(rows))
        )
        alone = subspace(known.metric.space_.geometry, self.columns[:1], np.ones(1))
        held = known.metric.space_.project_columns(
            Rows(cells[:, None].copy(), donors.sets), self.columns[:1]
        )
        observed, variables = np.unique(cells), self._estimated_variables(donors)
        out = np.empty(len(rows))
        for start in range(0, len(rows), _BLOCK):
            block = slice(start, start + _BLOCK)
            found, solutions, shifts = zip(*(each(block) for each in krigings), strict=True)
            neighbors, weights = np.hstack(found), np.hstack(solutions) / len(krigings)
            shift, bonuses = np.mean(shifts, axis=0), np.zeros(neighbors.shape)
            is_voted = np.ones(len(neighbors), bool)
            if number is not None:
                estimate = shift[:, 0] + np.sum(weights * variables[neighbors, 0], axis=1)
                out[block] = _nearest_values(observed, number.inverse(estimate))
                is_voted = _are_agreed(number, cells[neighbors], weights)
            elif self._is_label:
                bonuses = np.einsum("qnv,qv->qn", variables[neighbors], shift) / INDICATOR**2
            votes = neighbors[is_voted], weights[is_voted], bonuses[is_voted]
            out[block][is_voted] = cells[_medoids(alone, held, *votes)]
        return out

    @property
    def _is_label(self) -> bool:
        return self.known.metric.space_.schema.used[int(self.columns[0])].is_label

    def _estimated_variables(self, rows: Rows) -> Floats:
        """The column's own variables; of a number's, only its z-score."""
        variables = self.known.basis.of(rows, self.columns[:1])
        return variables[:, :1] if self.columns[0] in self.known.basis.numbers else variables

    def _kriging(
        self, kernel: KernelParameters, donors: _Design, queries: _Design
    ) -> Callable[[slice], tuple[Ints, Floats, Floats]]:
        """A function from a block of queries to their neighbours, and those rows' kriging weights.

        It also gives the trend's shift from the neighbours to the query. The estimate is that
        shift plus the weighted sum of the neighbours' variables.
        """
        geometry, covariance = learning.weighted(self._geometry(kernel.weights), kernel, True)
        index = Index(geometry, donors.points)

        def solve(block: slice) -> tuple[Ints, Floats, Floats]:
            points = queries.points.take(block)
            found = index.nearest(points, min(N_NEIGHBORS, index.n_rows))[1]
            weights = np.zeros(found.shape)
            near = Neighborhoods(
                geometry, donors.points, points, found, np.ones(donors.points.n_rows)
            )
            fill_weights(near, covariance, weights)
            around = np.einsum("qn,qnv->qv", weights, donors.trend[found])
            return found, weights, queries.trend[block] - around

        return solve

    def _geometry(self, weights: Floats) -> Geometry:
        """The distance over the related columns. The normal model's guess stands for the first."""
        whole = self.known.metric.space_.geometry
        form, comparisons, lows, spans = subspace(whole, self.columns, weights)[:4]
        comparisons[0], lows[0], spans[0] = NUMBER, -_GUESS_SPAN / 2, _GUESS_SPAN
        return make_geometry(form, comparisons, lows, spans, weights)

    def _designs(self, rows: Rows) -> tuple[_Design, _Design]:
        """For each kriging, with the column masked, so that no cell helps to estimate itself."""
        (metric, _, basis, gaussian), columns = self.known, self.columns
        variables = np.concatenate([np.flatnonzero(basis.owners == each) for each in columns])
        given, owners = basis.of(rows, columns), basis.owners[variables]
        is_own, model = owners == columns[0], gaussian.marginal(variables)
        completed, values = (
            model.completed(np.where(is_own, np.nan, given)),
            rows.values.take(columns, axis=1),
        )
        values[:, 0] = np.nan
        filled = values.copy()
        for at, j in enumerate(columns.tolist()):
            if at and j in basis.numbers:
                guess = basis.numbers[j].inverse(completed[:, np.argmax(owners == j)])
                filled[:, at] = np.where(np.isnan(filled[:, at]), guess, filled[:, at])

        def design(values: Floats, trend: Floats) -> _Design:
            points = metric.space_.project_columns(Rows(values, rows.sets), columns)
            points.coords[:, 0] = completed[:, 0].clip(-_GUESS_SPAN / 2, _GUESS_SPAN / 2)
            points.missing_costs[:, :1] = 0
            return _Design(points, trend[:, is_own])

        means = np.broadcast_to(model.means, given.shape)
        has_trend = self._is_label or columns[0] in basis.numbers
        return design(filled, completed if has_trend else means), design(values, means)

    def save(self) -> dict[str, Any]:
        return {"columns": self.columns, "kernels": [each._asdict() for each in self.kernels]}

    @classmethod
    def load(cls, node: Node, known: Known, j: int) -> "ColumnEstimate":
        columns = node["columns"].integers(None, below=len(known.metric.space_.schema.used))
        are_distinct = len(set(columns.tolist())) == len(columns) > 0
        node["columns"].require(are_distinct and columns[0] == j, "be its own, and then others")
        kernels = []
        for each in node["kernels"].entries(2):
            weights = each["weights"].floats(len(columns), low=0)
            each["weights"].require(weights.any(), "not be all zero")
            kernels.append(
                KernelParameters(weights, each["nugget"].number(0), each["level"].number(0))
            )
        return cls(known, columns, tuple(kernels))


def _related(known: Known, j: int) -> Ints:
    """A column, and then those of the others that correlate most with it."""
    owners, covariance = known.basis.owners, known.gaussian.covariance
    deviations, is_own = np.sqrt(covariance.diagonal()), owners == j
    correlations = covariance[is_own] / deviations / deviations[is_own, None]
    strengths = np.bincount(owners, np.sum(correlations**2, axis=0))
    others = np.setdiff1d(known.metric.space_.geometry.active, j)
    return np.append(j, others[np.argsort(-strengths[others], kind="stable")[:_CONTEXT_COLUMNS]])


def _are_agreed(number: Standardised, cells: Floats, weights: Floats) -> Bools:
    """Where a vote serves a number better than the estimate.

    Nearly all of the neighbours may have one value, such as 0, which a mean would miss by a
    little. Or most of them may have wild values, of which the estimate knows nothing.
    """
    heaviest = np.take_along_axis(cells, weights.argmax(axis=1)[:, None], 1)
    same, wild = (
        np.sum(weights * each, axis=1) for each in (cells == heaviest, number.is_wild(cells))
    )
    return np.asarray((same > _AGREEMENT) | (wild > 0.5))


def _nearest_values(ascending: Floats, wanted: Floats) -> Floats:
    nearest: Floats = ascending[np.searchsorted(ascending[:-1] / 2 + ascending[1:] / 2, wanted)]
    return nearest


def _medoids(
    geometry: Geometry, points: Points, neighbors: Ints, weights: Floats, bonuses: Floats
) -> Ints:
    """Of the weightiest neighbours, the one whose cell differs least from those of all, by weight.

    For labels this is a vote, to which the trend adds a bonus for the labels that it favours.
    """
    heaviest = np.argsort(-weights, axis=1, kind="stable")[:, :_CANDIDATES]
    candidates = np.take_along_axis(neighbors, heaviest, 1)
    left, right = np.broadcast_arrays(candidates[:, :, None], neighbors[:, None, :])
    differences = distances.paired(geometry, points.take(left.ravel()), points.take(right.ravel()))
    costs = np.sum(differences.reshape(left.shape) * weights[:, None, :], axis=2)
    costs -= np.take_along_axis(bonuses, heaviest, 1)
    chosen: Ints = candidates[np.arange(len(candidates)), costs.argmin(axis=1)]
    return chosen
