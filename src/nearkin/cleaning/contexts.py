"""Each column's context, the columns on which it depends, and what its neighbours there say."""

from typing import NamedTuple, Self

import numpy as np
from numpy.random import RandomState
from scipy.optimize import nnls

from nearkin.cleaning.base import BLOCK_CELLS, SAMPLE_ROWS, subspace, subspace_points
from nearkin.metrics import distances
from nearkin.metrics.geometry import NUMBER, Geometry, Points
from nearkin.metrics.space import MetricSpace
from nearkin.runtime.arrays import Floats, Ints, blocks
from nearkin.runtime.state import Node
from nearkin.runtime.threads import serial_blas
from nearkin.search.index import Index
from nearkin.table.prose import is_free_text
from nearkin.table.rows import Rows, group_equal_rows

_CONTEXT_COLUMNS = 12
_RIDGE_PENALTY = 0.1
_BACKGROUND_ROWS = 256  # that stand for a whole column
_NEIGHBORS = (16, 64)
_BANDWIDTHS = (0.02, 0.1)
_PSEUDOCOUNT = 0.1
N_RATIOS = len(_NEIGHBORS) * len(_BANDWIDTHS)


class Contexts(NamedTuple):
    """For each column, some others, and weights under which their distance predicts its difference.

    This is a regression on distance matrices, over random pairs and with no negative weight.
    """

    columns: Ints
    weights: Floats

    @classmethod
    def learn(cls, space: MetricSpace, rows: Rows, random: RandomState) -> Self:
        with serial_blas():
            correlations, norms = _correlate_differences(space, rows, random)
            # A column comes last for itself, and so is in its context only in a narrow table.
            with_others = correlations - 2 * np.eye(len(norms))
            contexts = np.argsort(-with_others, axis=1, kind="stable")[:, :_CONTEXT_COLUMNS].copy()
            weights = np.zeros(contexts.shape)
            # A search by free text would scan every row, for each column.
            norms[[is_free_text(field) for field in space.schema.used]] = np.inf
            for j, columns in enumerate(contexts):
                among = correlations[np.ix_(columns, columns)]
                coefficients = _nonnegative_ridge(among, with_others[j, columns])
                weights[j] = np.where(columns == j, 0.0, coefficients / norms[columns])
        return cls(contexts, weights)

    @classmethod
    def load(cls, node: Node, n_columns: int) -> Self:
        width = min(n_columns, _CONTEXT_COLUMNS)
        return cls(
            node["context_columns"].integers(n_columns, width, below=n_columns),
            node["context_weights"].floats(n_columns, width, low=0),
        )


def _correlate_differences(
    space: MetricSpace, rows: Rows, random: RandomState
) -> tuple[Floats, Floats]:
    """The correlations of the columns' differences in random pairs of rows, and their norms."""
    width = len(space.geometry.weights)
    n_pairs = int(np.clip(2 * BLOCK_CELLS // width, SAMPLE_ROWS, 10 * SAMPLE_ROWS))
    first, second = random.randint(len(rows), size=(2, n_pairs))
    are_two = first != second  # a row and itself agree in all columns
    points = space.project(rows)
    unweighted = subspace(space.geometry, np.arange(width), np.sign(space.geometry.weights))
    parts = distances.parts(unweighted, points.take(first[are_two]), points.take(second[are_two]))
    differences = np.nan_to_num(parts[:, :-1])
    differences -= differences.sum(axis=0) / max(1, len(differences))
    norms = np.linalg.norm(differences, axis=0)
    norms[norms < 1e-9] = np.inf
    differences /= norms
    return differences.T @ differences, norms


def _nonnegative_ridge(among_inputs: Floats, with_output: Floats) -> Floats:
    """From correlations, as least squares on the Cholesky factor of the normal equations."""
    factor = np.linalg.cholesky(among_inputs + _RIDGE_PENALTY * np.eye(len(among_inputs)))
    coefficients: Floats = nnls(factor.T, np.linalg.solve(factor, with_output))[0]
    return coefficients


class Evidence(NamedTuple):
    """What their neighbours say of some cells.

    Attributes
    ----------
    ratios : ndarray of shape (n_cells, N_RATIOS)
        How many neighbours should have a value like the cell's, by chance, over how many do.
    deviations, spreads : ndarray
        For a number, how far it lies from the neighbours' median, and how far they do. Else NaN.
    """

    ratios: Floats
    deviations: Floats
    spreads: Floats

    def local_residuals(self, min_spread: float) -> Floats:
        with np.errstate(all="ignore"):
            return self.deviations / (self.spreads + min_spread)


class Comparison:
    """Some rows, set against the reference rows.

    Attributes
    ----------
    own_rows : ndarray
        For each row, the first reference row that equals it, or -1. It is left out of that row's
        neighbours.
    """

    def __init__(self, space: MetricSpace, contexts: Contexts, reference: Rows, rows: Rows) -> None:
        self._space = space
        self._contexts = contexts
        self._cells = rows.values
        self._reference_cells = reference.values
        self._reference_points = space.project(reference)
        self._query_points = space.project(rows)
        set_columns = space.schema.set_columns
        self.own_rows = _find_equal(rows.identity(set_columns), reference.identity(set_columns))

    def evidence(self, j: int, asked: Ints) -> Evidence:
        """About these rows' cells in a column, which must be present."""
        geometry = self._space.geometry
        donors = np.flatnonzero(~np.isnan(self._reference_points.coords[:, j]))
        has_weight = self._contexts.weights[j] > 0
        ratios = np.ones((len(asked), N_RATIOS))
        deviations, spreads = np.full((2, len(asked)), np.nan)
        if not has_weight.any() or not len(donors) or not len(asked):
            return Evidence(ratios, deviations, spreads)

        context = self._contexts.columns[j, has_weight]
        in_context = subspace(geometry, context, self._contexts.weights[j, has_weight])
        index = Index(in_context, subspace_points(self._reference_points, donors, context))
        own = self.own_rows[asked]
        skipped = np.where(own < 0, -1, np.searchsorted(donors, own))

        column = np.array([j])
        in_column = subspace(geometry, column, np.ones(1))
        donor_cells = subspace_points(self._reference_points, donors, column)
        for block in blocks(len(asked), BLOCK_CELLS // _BACKGROUND_ROWS):
            queries = subspace_points(self._query_points, asked[block], context)
            _, neighbors = index.nearest(queries, max(_NEIGHBORS), skipped=skipped[block])
            cells = subspace_points(self._query_points, asked[block], column)
            ratios[block] = _expected_over_observed(in_column, cells, donor_cells, neighbors)
            if geometry.comparisons[j] == NUMBER:
                nearby = np.append(self._reference_cells[donors, j], np.nan)[neighbors]
                deviations[block], spreads[block] = _deviations(
                    self._cells[asked[block], j], nearby
                )
        return Evidence(ratios, deviations, spreads)


def _deviations(cells: Floats, nearby: Floats) -> tuple[Floats, Floats]:
    """From the neighbours' median to each cell, and to their last decile on that side."""
    last = np.maximum(np.sum(~np.isnan(nearby), axis=1) - 1, 0)
    places = np.rint(last[:, None] * np.array([0.1, 0.5, 0.9])).astype(np.int64)
    low, median, high = np.take_along_axis(np.sort(nearby, axis=1), places, 1).T
    return cells - median, np.where(cells > median, high - median, median - low)


def _find_equal(values: Floats, known: Floats) -> Ints:
    """For each row of `values`, the first row of `known` that equals it, or -1."""
    starts, positions = group_equal_rows(np.vstack([known, values]))
    firsts = np.empty(len(positions), np.int64)
    firsts[positions] = np.repeat(positions[starts[:-1]], np.diff(starts))
    found = firsts[len(known) :]
    return np.where(found < len(known), found, -1)


def _expected_over_observed(
    geometry: Geometry, cells: Points, donor_cells: Points, neighbors: Ints
) -> Floats:
    """Both counts are kernel sums. There is a ratio for each number of neighbours and width."""
    is_found = neighbors < donor_cells.n_rows
    queries, _ = np.nonzero(is_found)
    to_neighbors = np.full(neighbors.shape, np.inf)
    to_neighbors[is_found] = distances.paired(
        geometry, cells.take(queries), donor_cells.take(neighbors[is_found])
    )
    _, distinct, inverse = np.unique(cells.coords[:, 0], return_index=True, return_inverse=True)
    background = donor_cells.take(slice(_BACKGROUND_ROWS))
    to_background = distances.matrix(geometry, cells.take(distinct), background)

    n_found = {k: np.count_nonzero(is_found[:, :k], axis=1) for k in _NEIGHBORS}
    ratios = []
    for bandwidth in _BANDWIDTHS:
        chance = _likeness(to_background, bandwidth).mean(axis=1)[inverse]
        likeness = _likeness(to_neighbors, bandwidth)
        for k in _NEIGHBORS:
            expected = chance * n_found[k]
            observed = likeness[:, :k].sum(axis=1)
            ratios.append((expected + _PSEUDOCOUNT) / (observed + _PSEUDOCOUNT))
    return np.column_stack(ratios)


def _likeness(differences: Floats, bandwidth: float) -> Floats:
    """The Laplacian kernel. It works in place, since allocating costs more than computing."""
    likeness = differences / -bandwidth
    np.exp(likeness, out=likeness)
    return likeness
