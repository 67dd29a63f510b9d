"""The null model: tables that resemble a given one but have no clusters."""

from dataclasses import replace

import numpy as np
from numpy.random import RandomState
from scipy.optimize import isotonic_regression
from scipy.special import ndtr, ndtri
from scipy.stats import rankdata

from nearkin.cluster.redundancy import column_groups
from nearkin.cluster.relevance import MAX_COLUMNS, continuous_columns
from nearkin.metrics.places import unwrapped
from nearkin.metrics.scales import LogScale, without_wild_values
from nearkin.metrics.space import MetricSpace
from nearkin.runtime.arrays import Floats
from nearkin.table.rows import Rows, row_hashes
from nearkin.table.summary import Summary

_MAX_KNOTS = 50
_MIN_SPIKE_SHARE = 0.1  # of the rows
_MIN_SPIKE_RATIO = 5  # to the count of any other value


def null_table(rows: Rows, space: MetricSpace, random: RandomState) -> Rows:
    """Random rows with the same levels, missing cells, spreads, skews and correlations.

    What would make clusters is gone: categories are tied to nothing, each number has one peak on
    the metric's scale, and the numbers move together only as a Gaussian copula's do. Redundant
    columns move as one, and whether a number is at its spike is taken as a category.
    """
    rows, space = _with_longitudes_unwrapped(rows, space)
    columns = _columns_by_content(rows, space)
    values = _shuffle_columns(rows, space, columns, random)
    numbers = [
        j for j in columns if space.schema.used[j].is_quantity and _n_distinct(values[:, j]) > 2
    ]
    if not numbers:
        return Rows(values, rows.sets)
    scales = continuous_columns(space)
    copula = _gaussian_copula(rows.values[:, numbers], random)
    for j, fractions in zip(numbers, copula.T, strict=True):
        _follow_copula(values[:, j], fractions, space.summaries[j], scales.get(j), random)
    return Rows(values, rows.sets)


def _with_longitudes_unwrapped(rows: Rows, space: MetricSpace) -> tuple[Rows, MetricSpace]:
    """Or a town on the date line would have two peaks, and be redrawn all around the Earth."""
    values = rows.values.copy()
    summaries = list(space.summaries)
    for _, j in space.schema.places.values():
        summaries[j] = unwrapped(summaries[j])
        values[values[:, j] < summaries[j].values[0], j] += 360
    return Rows(values, rows.sets), replace(space, summaries=summaries)


def _columns_by_content(rows: Rows, space: MetricSpace) -> list[int]:
    """The columns with weight, in an order that does not depend on the table's.

    They draw their random numbers in this order, so moving a column changes no result.
    """
    hashes = row_hashes(np.ascontiguousarray(rows.identity(space.schema.set_columns).T))
    return [j for j in np.argsort(hashes).tolist() if space.weights[j]]


def _shuffle_columns(
    rows: Rows, space: MetricSpace, columns: list[int], random: RandomState
) -> Floats:
    """The values, with each group of redundant columns shuffled on its own."""
    values = rows.values.copy()
    groups = np.arange(len(columns))
    if len(columns) <= MAX_COLUMNS:
        groups = column_groups([space.schema.used[j] for j in columns], values[:, columns])
    for group in np.unique(groups):
        members = np.compress(groups == group, columns)
        has_value = ~np.isnan(values[:, members]).all(axis=1)
        block = np.ix_(has_value, members)
        values[block] = random.permutation(values[block])
    return values


def _n_distinct(column: Floats) -> int:
    return len(np.unique(column[~np.isnan(column)]))


def _follow_copula(
    column: Floats, fractions: Floats, summary: Summary, scale: LogScale | None, random: RandomState
) -> None:
    """Reorder a column in place, to rank as `fractions` do.

    A continuous column, which has a `scale`, also gets new values with a single peak.
    """
    is_moved = ~np.isnan(column)
    if scale is not None:
        is_moved &= column != _spike(summary)
    fractions = fractions[is_moved]
    ranks = fractions.argsort().argsort()
    cells = np.sort(column[is_moved])[ranks]
    if scale is not None:
        low, high = without_wild_values(summary).values[[0, -1]]
        is_usual = (low <= cells) & (cells <= high)
        cells[is_usual] = _redraw(cells[is_usual], fractions[is_usual], scale, random)
    column[is_moved] = cells


def _spike(summary: Summary) -> float:
    """The value of a continuous column, often 0, that is so common as to be a category; or NaN."""
    second, largest = np.sort(summary.counts)[-2:]
    if largest > max(_MIN_SPIKE_SHARE * summary.counts.sum(), _MIN_SPIKE_RATIO * second):
        return float(summary.values[summary.counts.argmax()])
    return np.nan


def _gaussian_copula(numbers: Floats, random: RandomState) -> Floats:
    """Uniform columns from the Gaussian copula that has these columns' rank correlations."""
    scores = np.column_stack([_normal_scores(column) for column in numbers.T])
    correlations = scores.T @ scores
    np.fill_diagonal(correlations, 1.0)
    variances, axes = np.linalg.eigh(correlations)
    root = (axes * np.sqrt(variances.clip(0))) @ axes.T  # the symmetric one has no arbitrary signs
    root /= np.linalg.norm(root, axis=1, keepdims=True)
    fractions: Floats = ndtr(random.standard_normal(numbers.shape) @ root.T)
    return fractions


def _normal_scores(column: Floats) -> Floats:
    """Scaled so that the dot product of two columns' estimates the Gaussian's correlation.

    Ties and missing values both weaken a plain correlation; the divisor makes up for them.
    """
    is_present = ~np.isnan(column)
    n = np.count_nonzero(is_present)
    tied = ndtri(rankdata(column[is_present]) / (n + 1))
    untied = ndtri(np.arange(1, n + 1) / (n + 1))
    scores = np.zeros(len(column))
    scores[is_present] = tied - tied.mean()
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
    jittered = scale(values + step * random.uniform(-0.5, 0.5, len(values)))
    knots = np.linspace(0, 1, min(_MAX_KNOTS, len(values) // 4) + 1)
    quantiles = _unimodal_quantiles(np.quantile(jittered, knots))
    drawn = scale.inverse(np.interp(fractions, knots, quantiles))
    rounded: Floats = low + np.round((drawn - low) / step) * step
    return rounded


def _unimodal_quantiles(quantiles: Floats) -> Floats:
    """The nearest evenly spaced quantiles whose gaps first shrink and then grow."""
    span = np.ptp(quantiles)
    gaps = np.diff(quantiles) / span
    fits = []
    for mode in range(1, len(gaps)):
        shrinking = isotonic_regression(gaps[:mode], increasing=False).x
        growing = isotonic_regression(gaps[mode:]).x
        fits.append(np.append(shrinking, growing))
    best = min(fits, key=lambda fit: float(np.sum((fit - gaps) ** 2)))
    return np.cumsum(np.append(quantiles[0], span * best))
