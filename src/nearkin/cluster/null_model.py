"""The null model: tables that resemble a given one but have no clusters."""

import numpy as np
from numpy.random import RandomState
from scipy.optimize import isotonic_regression
from scipy.special import ndtr, ndtri
from scipy.stats import rankdata

from nearkin.cluster.redundancy import column_groups
from nearkin.cluster.weights import MAX_COLUMNS, continuous_columns, spike
from nearkin.metrics.base import Metric
from nearkin.metrics.scales import LogScale, without_wild_values
from nearkin.runtime.arrays import Floats
from nearkin.table.rows import Rows, row_hashes

_MAX_KNOTS = 50


def null_table(rows: Rows, metric: Metric, random: RandomState) -> Rows:
    """Random rows with the same levels, missing cells, spreads, skews and correlations.

    What would make clusters is gone: categories are tied to nothing, each number has one peak on
    the metric's scale, and the numbers move together only as a Gaussian copula's do. Redundant
    columns move as one, and whether a number is at its spike is taken as a category.
    """
    fields, values = metric.space_.schema.used, rows.values.copy()
    # Columns draw their random numbers in an order that does not depend on the table's.
    hashes = row_hashes(np.ascontiguousarray(rows.identity(metric.space_.schema.set_columns).T))
    order = [j for j in np.argsort(hashes).tolist() if metric.weights_[fields[j].name]]
    groups = np.arange(len(order))
    if len(order) <= MAX_COLUMNS:
        groups = column_groups([fields[j] for j in order], values[:, order])
    for group in np.unique(groups):
        columns = np.compress(groups == group, order)
        block = np.ix_(~np.isnan(values[:, columns]).all(axis=1), columns)
        values[block] = random.permutation(values[block])
    numbers = [
        j for j in order if fields[j].is_quantity and len(np.unique(_present(values[:, j]))) > 2
    ]
    if not numbers:
        return Rows(values, rows.sets)
    scales, copula = continuous_columns(metric), _gaussian_copula(rows.values[:, numbers], random)
    for j, column in zip(numbers, copula.T, strict=True):
        present = ~np.isnan(values[:, j])
        if j in scales:
            present &= values[:, j] != spike(metric.space_.summaries[j])
        fractions = column[present]
        cells = np.sort(values[present, j])[fractions.argsort().argsort()]
        if j in scales:
            low, high = without_wild_values(metric.space_.summaries[j]).values[[0, -1]]
            tame = (low <= cells) & (cells <= high)
            cells[tame] = _redraw(cells[tame], fractions[tame], scales[j], random)
        values[present, j] = cells
    return Rows(values, rows.sets)


def _present(column: Floats) -> Floats:
    return column[~np.isnan(column)]


def _gaussian_copula(numbers: Floats, random: RandomState) -> Floats:
    """Uniform columns from the Gaussian copula that has these columns' rank correlations."""
    scores = np.column_stack([_normal_scores(column) for column in numbers.T])
    correlations = scores.T @ scores
    np.fill_diagonal(correlations, 1.0)
    variances, axes = np.linalg.eigh(correlations)
    mixing = (axes * np.sqrt(variances.clip(0))) @ axes.T  # the root that has no arbitrary signs
    mixing /= np.linalg.norm(mixing, axis=1, keepdims=True)
    fractions: Floats = ndtr(random.standard_normal(numbers.shape) @ mixing.T)
    return fractions


def _normal_scores(column: Floats) -> Floats:
    """Scaled so that the dot product of two columns' estimates the Gaussian's correlation.

    Ties and missing values both weaken a plain correlation; the divisor makes up for them.
    """
    present = ~np.isnan(column)
    n = np.count_nonzero(present)
    tied, untied = ndtri(rankdata(column[present]) / (n + 1)), ndtri(np.arange(1, n + 1) / (n + 1))
    scores = np.zeros(len(column))
    scores[present] = tied - tied.mean()
    scores *= np.sqrt(untied @ untied * len(column) / n) / (np.sort(tied) @ untied)
    return scores


def _redraw(values: Floats, fractions: Floats, scale: LogScale, random: RandomState) -> Floats:
    """New values at these quantiles of a column, with the valleys between its peaks filled in."""
    distinct = np.unique(values)
    if len(distinct) < 8:  # a sample may miss most of a sparse column's values
        return values
    # Rounding makes ties, which raise a silhouette; so it is undone for the fit, then redone.
    low = distinct[0]
    step = max(np.diff(distinct).min(), 1e-12 * (distinct[-1] - low))
    spread = scale(values + step * random.uniform(-0.5, 0.5, len(values)))
    knots = np.linspace(0, 1, min(_MAX_KNOTS, len(values) // 4) + 1)
    drawn = scale.inverse(np.interp(fractions, knots, _single_peaked(np.quantile(spread, knots))))
    redrawn: Floats = low + np.round((drawn - low) / step) * step
    return redrawn


def _single_peaked(quantiles: Floats) -> Floats:
    """The nearest evenly spaced quantiles whose gaps first shrink and then grow."""
    span = np.ptp(quantiles)
    gaps = np.diff(quantiles) / span
    fits = (
        np.append(
            isotonic_regression(gaps[:i], increasing=False).x, isotonic_regression(gaps[i:]).x
        )
        for i in range(1, len(gaps))
    )
    best = min(fits, key=lambda fit: float(np.sum((fit - gaps) ** 2)))
    return np.cumsum(np.append(quantiles[0], span * best))
