"""A multivariate normal model of a table with missing values, fitted by EM.

See Little and Rubin, Statistical Analysis with Missing Data. Its conditional means are a linear
regression for every pattern of missing values at once.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from nearkin.cleaning.base import BLOCK_CELLS
from nearkin.metrics.gower import GowerSpace
from nearkin.metrics.scales import without_wild_values
from nearkin.metrics.space import MetricSpace
from nearkin.runtime.arrays import Bools, Floats, Ints, blocks
from nearkin.runtime.state import Node
from nearkin.table.expansion import indicators, occurrences, sine_and_cosine
from nearkin.table.rows import Rows
from nearkin.table.summary import Summary

_CONTEXT_COLUMNS = 24
_EM_STEPS = 8
_SAMPLE_CELLS = 500_000
_PRIOR_ROWS = 3  # of unit variance and no correlation, which keep the covariance invertible
_INDICATOR_BUDGET = 600  # for all columns together
_MAX_INDICATORS = 50  # for one column
INDICATOR_SCALE = 1.5  # so that a common level varies about as much as a standardised number


class ZScore(NamedTuple):
    """Standardises a number, within the range of the values that are not wild."""

    low: float
    high: float
    mean: float  # this and the deviation are in units of that range
    deviation: float

    @classmethod
    def of(cls, summary: Summary) -> Self:
        usual = without_wild_values(summary)
        to_range = cls(usual.values[0], usual.values[-1], mean=0.0, deviation=1.0)
        positions = to_range(usual.values)
        mean = np.sum(positions * usual.shares)
        deviation = np.sqrt(np.sum((positions - mean) ** 2 * usual.shares))
        return to_range._replace(mean=mean, deviation=deviation or 1.0)

    def __call__(self, values: Floats) -> Floats:
        span = (self.high - self.low) or 1.0
        positions: Floats = (values.clip(self.low, self.high) - self.low) / span
        return (positions - self.mean) / self.deviation

    def inverse(self, scores: Floats) -> Floats:
        positions: Floats = (scores * self.deviation + self.mean).clip(0, 1)
        return self.low + positions * (self.high - self.low)

    def is_wild(self, values: Floats) -> Bools:
        return (values < self.low) | (values > self.high)


class Basis:
    """The normal model's variables for each column.

    A number has its z-score, its rank, and how far that is from the middle. A cyclic one has its
    sine and cosine, and any other column an indicator for each of its commonest levels or members.

    Attributes
    ----------
    z_scores : dict
        For each number, by its position among the used columns.
    owners : ndarray
        The column of each variable.
    """

    def __init__(self, space: MetricSpace, rows: Rows) -> None:
        self._space = space
        self.z_scores: dict[int, ZScore] = {}
        self._common_codes: dict[int, Ints] = {}
        fields = space.schema.used
        max_codes = int(np.clip(_INDICATOR_BUDGET // len(fields), 2, _MAX_INDICATORS))
        widths = []
        for j, field in enumerate(fields):
            if field.comparison == "number":
                self.z_scores[j] = ZScore.of(space.summaries[j])
                widths.append(3)
            elif field.period:
                widths.append(2)
            else:
                _, codes = occurrences(field, rows.values[:, j], rows.sets)
                counts = np.bincount(codes, minlength=1)
                self._common_codes[j] = np.argsort(-counts, kind="stable")[:max_codes]
                widths.append(len(self._common_codes[j]))
        self.owners = np.repeat(np.arange(len(fields)), widths)

    def expand(self, rows: Rows, columns: Ints) -> Floats:
        """These columns' variables, with NaN for a missing value."""
        return np.hstack([self._expand_column(rows, j) for j in columns.tolist()])

    def _expand_column(self, rows: Rows, j: int) -> Floats:
        field = self._space.schema.used[j]
        cells = rows.values[:, j]
        if j in self.z_scores:
            ranks = _standardised_ranks(cells, self._space.summaries[j])
            from_middle = np.abs(ranks) - 3**0.5 / 2  # less its mean
            variables = np.column_stack([self.z_scores[j](cells), ranks, from_middle])
        elif field.period:
            variables = np.column_stack(sine_and_cosine(cells, field.period))
        else:
            variables = indicators(field, cells, rows.sets, self._common_codes[j])
            variables *= INDICATOR_SCALE
        variables[np.isnan(cells)] = np.nan
        return variables


def _standardised_ranks(cells: Floats, summary: Summary) -> Floats:
    """Among the training values. A uniform distribution of width 1 has the variance 1 / 12."""
    centred = np.cumsum(summary.shares) - summary.shares / 2 - 0.5
    ranks: Floats = np.interp(cells, summary.values, centred) * 12**0.5
    return ranks


class Gaussian(NamedTuple):
    means: Floats
    covariance: Floats

    @classmethod
    def load(cls, node: Node, width: int) -> Self:
        means = node["means"].floats(width)
        covariance = node["covariance"].floats(width, width)
        is_valid = (
            max(np.abs(means).max(), np.abs(covariance).max()) < 1e9
            and np.array_equal(covariance, covariance.T)
            and np.linalg.eigvalsh(covariance)[0] > 1e-9
        )
        node.require(is_valid, "have a normal model of scaled values")
        return cls(means, covariance)

    def marginal(self, variables: Ints) -> "Gaussian":
        return Gaussian(self.means[variables], self.covariance[np.ix_(variables, variables)])

    def completed(self, values: Floats) -> Floats:
        """The values, with each NaN replaced by its mean given the rest of its row."""
        centred = np.where(np.isnan(values), 0.0, values - self.means)
        precision = np.linalg.inv(self.covariance)
        # With P the precision, the missing part m of a row solves P[m, m] x = -P[m, o] row[o].
        products = centred @ precision
        for rows, missing in _missing_patterns(values):
            block = precision.take(missing[:, :, None] * len(precision) + missing[:, None, :])
            centred[rows, missing] = -np.linalg.solve(block, products[rows, missing, None])[..., 0]
        completed: Floats = centred + self.means
        return completed

    def completed_without(self, values: Floats, is_hidden: Bools) -> Floats:
        """As `completed`, if these variables were missing in every row.

        Their means are linear in the completed others, which leaves each row a smaller system.
        """
        shown = np.flatnonzero(~is_hidden)
        others = self.marginal(shown)
        completed = np.empty(values.shape)
        completed[:, shown] = others.completed(values[:, shown])
        slopes = np.linalg.solve(others.covariance, self.covariance[shown][:, is_hidden])
        completed[:, is_hidden] = (
            self.means[is_hidden] + (completed[:, shown] - others.means) @ slopes
        )
        return completed


class TableModel(NamedTuple):
    """The reference rows, and what was learned of all their columns together."""

    space: GowerSpace
    rows: Rows
    basis: Basis
    gaussian: Gaussian

    @classmethod
    def fit(cls, space: GowerSpace, rows: Rows) -> Self:
        basis = Basis(space, rows)
        return cls(space, rows, basis, _fit_gaussian(basis, rows))

    @classmethod
    def load(cls, node: Node, space: GowerSpace, rows: Rows) -> Self:
        basis = Basis(space, rows)
        return cls(space, rows, basis, Gaussian.load(node, len(basis.owners)))

    def distinct_values(self, j: int) -> tuple[Floats, Ints]:
        """A column's values in ascending order, and how many rows have each."""
        return np.unique(self.rows.values[self.donors(j), j], return_counts=True)

    def donors(self, j: int) -> Ints:
        """The positions of the rows in which a column is present."""
        return np.flatnonzero(~np.isnan(self.rows.values[:, j]))

    def related_columns(self, j: int) -> Ints:
        """The other columns that correlate most with this one, the closest first."""
        owners = self.basis.owners
        covariance = self.gaussian.covariance
        deviations = np.sqrt(covariance.diagonal())
        is_own = owners == j
        correlations = covariance[is_own] / deviations / deviations[is_own, None]
        strengths = np.bincount(owners, np.sum(correlations**2, axis=0))
        others = np.setdiff1d(self.space.geometry.active, j)
        return others[np.argsort(-strengths[others], kind="stable")[:_CONTEXT_COLUMNS]]


def _fit_gaussian(basis: Basis, rows: Rows) -> Gaussian:
    """The model of the first rows, of which a wide table gives fewer."""
    width = len(basis.owners)
    max_rows = int(np.clip(_SAMPLE_CELLS // width, 500, 5000))
    values = basis.expand(rows.take(slice(max_rows)), np.unique(basis.owners))
    model = Gaussian(np.zeros(width), np.eye(width))
    for _ in range(_EM_STEPS):
        model = _em_step(model, values)
    return model


def _em_step(model: Gaussian, values: Floats) -> Gaussian:
    n_rows, width = values.shape
    completed = model.completed(values)
    means = completed.mean(axis=0)
    scatter = (completed - means).T @ (completed - means) + _PRIOR_ROWS * np.eye(width)
    # Completed values vary less than real ones, by their conditional covariance.
    precision = np.linalg.inv(model.covariance)
    for _, missing in _missing_patterns(values):
        entries = missing[:, :, None] * width + missing[:, None, :]
        conditional = np.linalg.inv(precision.take(entries))
        scatter += np.bincount(entries.ravel(), conditional.ravel(), width**2).reshape(width, width)
    return Gaussian(means, (scatter + scatter.T) / 2 / (n_rows + _PRIOR_ROWS))


def _missing_patterns(values: Floats) -> Iterator[tuple[Ints, Ints]]:
    """Batches of rows with equally many NaN: the rows as a column, and where each one's are."""
    is_missing = np.isnan(values)
    counts = is_missing.sum(axis=1)
    for count in np.unique(counts[counts > 0]).tolist():
        alike = np.flatnonzero(counts == count)
        for block in blocks(len(alike), max(1, BLOCK_CELLS // count**2)):
            rows = alike[block]
            missing = np.flatnonzero(is_missing[rows]) % values.shape[1]  # quicker than nonzero
            yield rows[:, None], missing.reshape(-1, count)
