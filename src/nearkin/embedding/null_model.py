"""The null model: tables that resemble a given one but have no clusters."""

import numpy as np
from numpy.random import RandomState
from scipy.optimize import isotonic_regression
from scipy.special import ndtr, ndtri
from scipy.stats import rankdata

from nearkin.runtime.arrays import Floats
from nearkin.table.kinds import QUANTITY_KINDS
from nearkin.table.rows import Rows
from nearkin.table.schema import Schema

_FEW_VALUES = 12  # up to here a number's values are levels, and the gaps between them mean nothing
_MOST_KNOTS = 50


def without_clusters(rows: Rows, schema: Schema, random: RandomState) -> Rows:
    """Random rows with the same levels, holes, spreads, skews and correlations between numbers.

    What would make clusters is gone: categories are tied to nothing, each number has one peak,
    and the numbers move together only as a single Gaussian cloud's do.
    """
    values = np.column_stack([random.permutation(column) for column in rows.values.T])
    numbers = [
        j
        for j, field in enumerate(schema.used)
        if field.kind in QUANTITY_KINDS and len(np.unique(_present(values[:, j]))) > 2
    ]
    if numbers:
        fractions = _correlated_fractions(rows.values[:, numbers], random)
        for j, column in zip(numbers, fractions.T, strict=True):
            present = ~np.isnan(values[:, j])
            values[present, j] = _redraw(values[present, j], column[present], random)
    return Rows(values, rows.sets)


def _present(column: Floats) -> Floats:
    return column[~np.isnan(column)]


def _correlated_fractions(numbers: Floats, random: RandomState) -> Floats:
    """Uniform columns from the Gaussian copula that has these columns' rank correlations."""
    scores = np.column_stack([_normal_scores(column) for column in numbers.T])
    correlations = scores.T @ scores
    np.fill_diagonal(correlations, 1.0)
    variances, axes = np.linalg.eigh(correlations)
    mixing = axes * np.sqrt(variances.clip(0))
    mixing /= np.linalg.norm(mixing, axis=1, keepdims=True)
    fractions: Floats = ndtr(random.standard_normal(numbers.shape) @ mixing.T)
    return fractions


def _normal_scores(column: Floats) -> Floats:
    """Scaled so that the dot product of two columns' estimates the Gaussian's correlation.

    Ties and holes both weaken a plain correlation; the divisor makes up for them.
    """
    present = ~np.isnan(column)
    n = np.count_nonzero(present)
    tied, untied = ndtri(rankdata(column[present]) / (n + 1)), ndtri(np.arange(1, n + 1) / (n + 1))
    scores = np.zeros(len(column))
    scores[present] = tied - tied.mean()
    scores *= np.sqrt(untied @ untied * len(column) / n) / (np.sort(tied) @ untied)
    return scores


def _redraw(values: Floats, fractions: Floats, random: RandomState) -> Floats:
    """New values at these quantiles of a column, with the valleys between its peaks filled in."""
    distinct = np.unique(values)
    if len(distinct) <= _FEW_VALUES:
        return np.sort(values)[fractions.argsort().argsort()]
    # Rounding makes ties, which raise a silhouette; so it is undone for the fit, then redone.
    low, span = distinct[0], distinct[-1] - distinct[0]
    step = max(np.diff(distinct).min() / span, 1e-12)
    spread = (values - low) / span + random.uniform(-step / 2, step / 2, len(values))
    knots = np.linspace(0, 1, min(_MOST_KNOTS, len(values) // 4) + 1)
    drawn = np.interp(fractions, knots, _single_peaked(np.quantile(spread, knots)))
    redrawn: Floats = low + span * np.round(drawn / step) * step
    return redrawn


def _single_peaked(quantiles: Floats) -> Floats:
    """The nearest evenly spaced quantiles whose gaps first shrink and then grow."""
    gaps = np.diff(quantiles)
    fits = (
        np.append(
            isotonic_regression(gaps[:i], increasing=False).x, isotonic_regression(gaps[i:]).x
        )
        for i in range(1, len(gaps))
    )
    best = min(fits, key=lambda fit: float(np.sum((fit - gaps) ** 2)))
    return np.cumsum(np.append(quantiles[0], best))
