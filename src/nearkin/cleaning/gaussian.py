"""A multivariate normal model of a table with missing values, fitted by EM.

See Little and Rubin, Statistical Analysis with Missing Data. Its conditional means are a linear
regression for every pattern of missing values at once.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nearkin.metrics.base import Metric
from nearkin.metrics.scales import without_wild_values
from nearkin.runtime.arrays import Bools, Floats, Ints
from nearkin.runtime.state import Node
from nearkin.table.rows import Rows
from nearkin.table.summary import Summary

_STEPS = 8
_SAMPLE_CELLS = 500_000
_PRIOR_ROWS = 3  # of unit variance and no correlation, which keep the covariance invertible
_BLOCK_CELLS = 2**21
_INDICATOR_BUDGET, _MAX_INDICATORS = 600, 50  # for all columns, and for one
INDICATOR = 1.5  # so that a common level varies about as much as a standardised number


class Standardised(NamedTuple):
    """A number's z-score, within the range of the values that are not wild."""

    low: float
    high: float
    mean: float  # this and the deviation are in units of that range
    deviation: float

    @classmethod
    def of(cls, summary: Summary) -> "Standardised":
        usual = without_wild_values(summary)
        scale = cls(usual.values[0], usual.values[-1], 0.0, 1.0)
        positions = scale(usual.values)
        mean = np.sum(positions * usual.shares)
        deviation = np.sqrt(np.sum((positions - mean) ** 2 * usual.shares))
        return scale._replace(mean=mean, deviation=deviation or 1.0)

    def __call__(self, values: Floats) -> Floats:
        positions: Floats = (values.clip(self.low, self.high) - self.low) / (
            self.high - self.low or 1.0
        )
        return (positions - self.mean) / self.deviation

    def inverse(self, scores: Floats) -> Floats:
        positions: Floats = (scores * self.deviation + self.mean).clip(0, 1)
        return self.low + positions * (self.high - self.low)

    def is_wild(self, values: Floats) -> Bools:
        return (values < self.low) | (values > self.high)


class Basis:
    """The model's variables for each column, which `owners` gives for each variable.

    A number has its z-score, its rank, and how far that is from the middle. A cyclic one has its
    sine and cosine, and any other column an indicator for each of its commonest levels or members.
    """

    def __init__(self, metric: Metric, rows: Rows) -> None:
        self._fields, self._summaries = metric.space_.schema.used, metric.space_.summaries
        self.numbers: dict[int, Standardised] = {}
        self._codes: dict[int, Ints] = {}
        most = int(np.clip(_INDICATOR_BUDGET // len(self._fields), 2, _MAX_INDICATORS))
        for j, (field, summary) in enumerate(zip(self._fields, self._summaries, strict=True)):
            if field.comparison == "number":
                self.numbers[j] = Standardised.of(summary)
            elif not field.is_quantity:
                counts = np.bincount(self._occurrences(rows, j)[1], minlength=1)
                self._codes[j] = np.argsort(-counts, kind="stable")[:most]
        widths = [
            len(self._codes[j]) if j in self._codes else 2 + (j in self.numbers)
            for j in range(len(self._fields))
        ]
        self.owners = np.repeat(np.arange(len(widths)), widths)

    def of(self, rows: Rows, columns: Ints) -> Floats:
        """These columns' variables, with NaN for a missing value."""
        return np.hstack([self._variables(rows, j) for j in columns.tolist()])

    def _variables(self, rows: Rows, j: int) -> Floats:
        values, summary, period = rows.values[:, j], self._summaries[j], self._fields[j].period
        out: Floats
        if j in self.numbers:
            ranks = np.cumsum(summary.shares) - summary.shares / 2 - 0.5
            rank = np.interp(values, summary.values, ranks) * 12**0.5
            out = np.c_[self.numbers[j](values), rank, np.abs(rank) - 3**0.5 / 2]
        elif period:
            out = np.c_[np.sin(2 * np.pi * values / period), np.cos(2 * np.pi * values / period)]
        else:
            owners, codes = self._occurrences(rows, j)
            occurrence, variable = np.nonzero(codes[:, None] == self._codes[j])
            out = np.zeros((len(rows), len(self._codes[j])))
            out[owners[occurrence], variable] = INDICATOR
        out[np.isnan(values)] = np.nan
        return out

    def _occurrences(self, rows: Rows, j: int) -> tuple[Ints, Ints]:
        """Each label or member of a column: its row and its code."""
        present = np.flatnonzero(~np.isnan(rows.values[:, j]))
        codes = rows.values[present, j].astype(np.int64)
        if self._fields[j].is_set:
            owners, codes = rows.sets.flatten(codes)
            return present[owners], codes
        return present, codes


class Gaussian(NamedTuple):
    means: Floats
    covariance: Floats

    @classmethod
    def load(cls, node: Node, width: int) -> "Gaussian":
        means, covariance = node["means"].floats(width), node["covariance"].floats(width, width)
        is_scaled = max(np.abs(means).max(), np.abs(covariance).max()) < 1e9
        is_symmetric = is_scaled and np.array_equal(covariance, covariance.T)
        is_definite = is_symmetric and np.linalg.eigvalsh(covariance)[0] > 1e-9
        node.require(is_definite, "have a normal model of scaled values")
        return cls(means, covariance)

    def marginal(self, variables: Ints) -> "Gaussian":
        return Gaussian(self.means[variables], self.covariance[np.ix_(variables, variables)])

    def completed(self, values: Floats) -> Floats:
        """The values, with each NaN replaced by its mean given the rest of its row."""
        centred = np.nan_to_num(values - self.means)
        precision = np.linalg.inv(self.covariance)
        pulls = centred @ precision
        for rows, missing in _patterns(values):
            block = precision[missing[:, :, None], missing[:, None, :]]
            centred[rows, missing] = -np.linalg.solve(block, pulls[rows, missing, None])[..., 0]
        completed: Floats = centred + self.means
        return completed


def fit_gaussian(basis: Basis, rows: Rows) -> Gaussian:
    """The model of the first rows, of which a wide table gives fewer."""
    sample = rows.take(slice(int(np.clip(_SAMPLE_CELLS // len(basis.owners), 500, 5000))))
    values = basis.of(sample, np.unique(basis.owners))
    n_rows, width = values.shape
    model = Gaussian(np.zeros(width), np.eye(width))
    for _ in range(_STEPS):
        completed, precision = model.completed(values), np.linalg.inv(model.covariance)
        means = completed.mean(axis=0)
        scatter = (completed - means).T @ (completed - means) + _PRIOR_ROWS * np.eye(width)
        for _, missing in _patterns(values):  # what the completed values vary by
            cells = missing[:, :, None] * width + missing[:, None, :]
            spread = np.linalg.inv(precision.ravel()[cells])
            scatter += np.bincount(cells.ravel(), spread.ravel(), width**2).reshape(width, width)
        model = Gaussian(means, (scatter + scatter.T) / 2 / (n_rows + _PRIOR_ROWS))
    return model


def _patterns(values: Floats) -> Iterator[tuple[Ints, Ints]]:
    """Batches of rows with equally many NaN: the rows as a column, and where each one's are."""
    is_missing = np.isnan(values)
    counts = is_missing.sum(axis=1)
    for count in np.unique(counts[counts > 0]).tolist():
        every, step = np.flatnonzero(counts == count), max(1, _BLOCK_CELLS // count**2)
        for rows in np.split(every, range(step, len(every), step)):
            yield rows[:, None], np.nonzero(is_missing[rows])[1].reshape(-1, count)
