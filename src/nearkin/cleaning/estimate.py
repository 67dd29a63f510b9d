"""One column's values from the other columns of their rows, as the mean of two krigings.

The first is regression kriging. Its regression is the normal model's conditional mean, which also
completes the other numbers for the distance. The second has no trend and takes the rows as they
are, and so follows relations that are far from linear.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from nearkin.cleaning.base import subspace
from nearkin.cleaning.gaussian import INDICATOR_SCALE, TableModel, ZScore
from nearkin.gp import learning
from nearkin.gp.kriging import fill_weights
from nearkin.gp.learning import KernelParameters, LearningRows
from nearkin.gp.neighborhoods import N_NEIGHBORS, Neighborhoods
from nearkin.metrics import distances
from nearkin.metrics.geometry import NUMBER, Geometry, Points, make_geometry
from nearkin.runtime.arrays import Bools, Floats, Ints, blocks
from nearkin.runtime.state import Node
from nearkin.search.index import Index
from nearkin.table.prose import is_free_text
from nearkin.table.rows import Rows

_MAX_OUTPUTS = 10  # of a column's variables, that its weights are learned for
_GUESS_SPAN = 8.0  # of the normal model's guess, in standard deviations
_N_CANDIDATES = 16  # for a vote
_MIN_CONSENSUS = 0.95  # the weight of the neighbours with one value, for a vote on a number
_BLOCK = 256


class _Design(NamedTuple):
    """The input of one kriging: some rows' points, and the trend of the column's variables."""

    points: Points
    trend: Floats


class _Context:
    """How rows look when one column is to be estimated.

    `columns` is that column, and then those that it is estimated from. In the distance, the normal
    model's guess takes the place of the first.
    """

    def __init__(self, model: TableModel, columns: Ints) -> None:
        self.model = model
        self.columns = columns
        self.target = int(columns[0])
        self.z_score = model.basis.z_scores.get(self.target)  # None unless it is a number
        self.is_label = model.space.schema.used[self.target].is_label

    def outputs(self, rows: Rows) -> Floats:
        """What is kriged: the column's own variables, or of a number's only its z-score."""
        variables = self.model.basis.expand(rows, self.columns[:1])
        return variables if self.z_score is None else variables[:, :1]

    def geometry(self, weights: Floats) -> Geometry:
        own = subspace(self.model.space.geometry, self.columns, weights)
        own.comparisons[0] = NUMBER
        own.lows[0] = -_GUESS_SPAN / 2
        own.spans[0] = _GUESS_SPAN
        return make_geometry(own.form, own.comparisons, own.lows, own.spans, weights)

    def designs(self, rows: Rows) -> tuple[_Design, _Design]:
        """For each kriging, with the column masked, so that no cell helps to estimate itself."""
        basis = self.model.basis
        variables = np.concatenate([np.flatnonzero(basis.owners == j) for j in self.columns])
        owners = basis.owners[variables]
        is_own = owners == self.target
        gaussian = self.model.gaussian.marginal(variables)
        completed = gaussian.completed_without(basis.expand(rows, self.columns), is_own)

        values = rows.values.take(self.columns, axis=1)
        values[:, 0] = np.nan
        filled = self._fill_numbers(values, completed, owners)
        guesses = completed[:, 0]
        means = np.broadcast_to(gaussian.means, completed.shape)
        has_trend = self.is_label or self.z_score is not None
        trend = completed if has_trend else means
        return (
            _Design(self._project(Rows(filled, rows.sets), guesses), trend[:, is_own]),
            _Design(self._project(Rows(values, rows.sets), guesses), means[:, is_own]),
        )

    def _fill_numbers(self, values: Floats, completed: Floats, owners: Ints) -> Floats:
        """The values, with the normal model's guess for each missing number of another column."""
        filled = values.copy()
        for at, j in enumerate(self.columns.tolist()):
            z_score = self.model.basis.z_scores.get(j)
            if z_score is not None and j != self.target:
                guesses = z_score.inverse(completed[:, np.argmax(owners == j)])
                filled[:, at] = np.where(np.isnan(values[:, at]), guesses, values[:, at])
        return filled

    def _project(self, rows: Rows, guesses: Floats) -> Points:
        points = self.model.space.project_columns(rows, self.columns)
        points.coords[:, 0] = guesses.clip(-_GUESS_SPAN / 2, _GUESS_SPAN / 2)
        points.missing_costs[:, :1] = 0
        return points


class _Solution(NamedTuple):
    """For each query, the estimate is `shifts` plus the weighted sum of its neighbours' outputs."""

    neighbors: Ints
    weights: Floats
    shifts: Floats  # of the trend, from the neighbours to the query


class _Kriging:
    """Kriging of some queries from their nearest donors."""

    def __init__(
        self, context: _Context, kernel: KernelParameters, donors: _Design, queries: _Design
    ) -> None:
        self.geometry, self.covariance = learning.geometry_and_covariance(
            context.geometry(kernel.weights), kernel, True
        )
        self.donors = donors
        self.queries = queries
        self.index = Index(self.geometry, donors.points)

    def solve(self, block: slice) -> _Solution:
        points = self.queries.points.take(block)
        n_donors = self.donors.points.n_rows
        _, neighbors = self.index.nearest(points, min(N_NEIGHBORS, n_donors))
        neighborhoods = Neighborhoods(
            self.geometry, self.donors.points, points, neighbors, np.ones(n_donors)
        )
        weights = np.zeros(neighbors.shape)
        fill_weights(neighborhoods, self.covariance, weights)
        trend_nearby = np.einsum("qn,qnv->qv", weights, self.donors.trend[neighbors])
        return _Solution(neighbors, weights, self.queries.trend[block] - trend_nearby)


def _average(solutions: list[_Solution]) -> _Solution:
    return _Solution(
        np.hstack([each.neighbors for each in solutions]),
        np.hstack([each.weights for each in solutions]) / len(solutions),
        np.mean([each.shifts for each in solutions], axis=0),
    )


class _DonorCells:
    """The values that a column has in the donors, one of which stands in for each estimate."""

    def __init__(self, context: _Context, donors: Rows) -> None:
        space = context.model.space
        column = context.columns[:1]
        self.context = context
        self.cells = donors.values[:, context.target]
        self.distinct = np.unique(self.cells)
        self.outputs = context.outputs(donors)
        # By these, two cells of the column are compared.
        self.geometry = subspace(space.geometry, column, np.ones(1))
        self.points = space.project_columns(Rows(self.cells[:, None].copy(), donors.sets), column)

    def choose(self, solution: _Solution) -> Floats:
        neighbors, weights, shifts = solution
        if self.context.z_score is not None:
            return self._choose_numbers(solution, self.context.z_score)
        bonuses = np.zeros(neighbors.shape)
        if self.context.is_label:  # the trend adds votes for the labels that it favours
            bonuses = np.einsum("qnv,qv->qn", self.outputs[neighbors], shifts) / INDICATOR_SCALE**2
        return self._vote(neighbors, weights, bonuses)

    def _choose_numbers(self, solution: _Solution, z_score: ZScore) -> Floats:
        """The observed value nearest to each estimate, as in predictive mean matching."""
        neighbors, weights, shifts = solution
        scores = shifts[:, 0] + np.sum(weights * self.outputs[neighbors, 0], axis=1)
        midpoints = self.distinct[:-1] / 2 + self.distinct[1:] / 2
        chosen: Floats = self.distinct[np.searchsorted(midpoints, z_score.inverse(scores))]
        is_voted = _needs_vote(z_score, self.cells[neighbors], weights)
        voters = neighbors[is_voted]
        chosen[is_voted] = self._vote(voters, weights[is_voted], np.zeros(voters.shape))
        return chosen

    def _vote(self, neighbors: Ints, weights: Floats, bonuses: Floats) -> Floats:
        """The weighted medoid: the cell that differs least from those of all the neighbours."""
        heaviest = np.argsort(-weights, axis=1, kind="stable")[:, :_N_CANDIDATES]
        candidates = np.take_along_axis(neighbors, heaviest, 1)
        left, right = np.broadcast_arrays(candidates[:, :, None], neighbors[:, None, :])
        differences = distances.paired(
            self.geometry, self.points.take(left.ravel()), self.points.take(right.ravel())
        )
        costs = np.sum(differences.reshape(left.shape) * weights[:, None, :], axis=2)
        costs -= np.take_along_axis(bonuses, heaviest, 1)
        winners = candidates[np.arange(len(candidates)), costs.argmin(axis=1)]
        chosen: Floats = self.cells[winners]
        return chosen


def _needs_vote(z_score: ZScore, cells: Floats, weights: Floats) -> Bools:
    """Where a vote serves a number better than the estimate.

    Nearly all of the neighbours may have one value, such as 0, which a mean would miss by a
    little. Or most of them may have wild values, of which the estimate knows nothing.
    """
    heaviest = np.take_along_axis(cells, weights.argmax(axis=1)[:, None], 1)
    weight_of_same = np.where(cells == heaviest, weights, 0.0).sum(axis=1)
    weight_of_wild = np.where(z_score.is_wild(cells), weights, 0.0).sum(axis=1)
    return np.asarray((weight_of_same > _MIN_CONSENSUS) | (weight_of_wild > 0.5))


class ColumnEstimate(NamedTuple):
    """What fills one column: the columns that it is estimated from, and each kriging's kernel."""

    context: _Context
    kernels: list[KernelParameters]

    @classmethod
    def learn(cls, model: TableModel, j: int, random: np.random.Generator) -> Self:
        """Learn each kriging's weights, starting from the metric's."""
        others = model.related_columns(j)
        context = _Context(model, np.append(j, others))
        weights = model.space.geometry.weights
        # A search by free text would scan every row, so only the normal model reads its words.
        is_text = np.array([is_free_text(field) for field in model.space.schema.used])
        searched = np.where(is_text, 0.0, weights)
        geometry = context.geometry(np.append(weights[weights > 0].mean(), searched[others]))
        differences = np.append(1 / _GUESS_SPAN, model.space.mean_differences[others])
        start = learning.starting_kernel(geometry.weights, differences, free=True)

        sample = model.rows.take(model.donors(j)[: learning.MAX_ROWS])
        outputs = context.outputs(sample)
        kernels = []
        for design in context.designs(sample):
            rows = _scaled_residuals(outputs, design.trend)
            kernel = learning.learn_kernel(geometry, design.points, rows, start, True, random)
            kernels.append(kernel)
        return cls(context, kernels)

    def values(self, rows: Rows) -> Floats:
        """For each row, an encoded value that the column has in the reference rows."""
        donors = self._donors()
        cells = _DonorCells(self.context, donors)
        return np.concatenate([cells.choose(each) for each in self._solutions(donors, rows)])

    def votes(self, rows: Rows) -> tuple[Floats, Floats]:
        """For each row, its neighbours' cells in the column and their weights."""
        donors = self._donors()
        solutions = list(self._solutions(donors, rows))
        neighbors = np.vstack([each.neighbors for each in solutions])
        weights = np.vstack([each.weights for each in solutions])
        return donors.values[neighbors, self.context.target], weights

    def _donors(self) -> Rows:
        model = self.context.model
        return model.rows.take(model.donors(self.context.target))

    def _solutions(self, donors: Rows, rows: Rows) -> Iterator[_Solution]:
        """For one block of the rows after another."""
        context = self.context
        krigings = [
            _Kriging(context, kernel, of_donors, of_queries)
            for kernel, of_donors, of_queries in zip(
                self.kernels, context.designs(donors), context.designs(rows), strict=True
            )
        ]
        for block in blocks(len(rows), _BLOCK):
            yield _average([kriging.solve(block) for kriging in krigings])

    def save(self) -> dict[str, Any]:
        kernels = [
            {"weights": weights, "nugget": nugget, "level": constant}
            for weights, nugget, constant in self.kernels
        ]
        return {"columns": self.context.columns, "kernels": kernels}

    @classmethod
    def load(cls, node: Node, model: TableModel, j: int) -> Self:
        columns = node["columns"].integers(None, below=len(model.space.schema.used))
        starts_with_own = len(columns) > 0 and columns[0] == j
        are_distinct = len(np.unique(columns)) == len(columns)
        node["columns"].require(starts_with_own and are_distinct, "be its own, and then others")
        kernels = []
        for entry in node["kernels"].entries(2):
            weights = entry["weights"].floats(len(columns), low=0)
            entry["weights"].require(weights.any(), "not be all zero")
            nugget = entry["nugget"].number(0)
            constant = entry["level"].number(0)
            kernels.append(KernelParameters(weights, nugget, constant))
        return cls(_Context(model, columns), kernels)


def _scaled_residuals(outputs: Floats, trend: Floats) -> LearningRows:
    """What a kernel is learned from. All rows weigh the same, and each is a group of its own."""
    n_rows, n_outputs = outputs.shape
    residuals = (outputs - trend[:, :n_outputs])[:, :_MAX_OUTPUTS]
    deviation = float(residuals.std()) if n_rows else 0.0
    scaled = np.ascontiguousarray(residuals / (deviation or 1))
    return LearningRows(scaled, np.ones(n_rows), np.arange(n_rows))
