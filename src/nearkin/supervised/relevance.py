"""A prior that fades useless columns: the probability that each has any effect on the target.

This is Bayesian variable selection with a spike-and-slab prior. A column's Bayes factor is that of
Zellner's g-prior on its terms, both alone and beside the other columns. The share of useful columns
is learned from the table, so among a hundred columns of noise each needs strong evidence, and where
most columns matter hardly any fades.

See Liang, Paulo, Molina, Clyde and Berger (2008), Mixtures of g priors for Bayesian variable
selection; and Scott and Berger (2010), Bayes and empirical-Bayes multiplicity adjustment in the
variable-selection problem.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit

from nearkin.runtime.arrays import Floats, Ints
from nearkin.supervised.basis import LINE, Terms
from nearkin.supervised.design import Design

# What a useful column may add to its chi-squared statistic. Each is equally likely beforehand.
_EFFECT_SIZES = 4.0 ** np.arange(1, 9)
_USEFUL_COLUMNS = 4  # imagined beside the table's own, so that those of a narrow table hardly fade
_N_SWEEPS = 3
_MIN_RELEVANCE = 1e-3  # from which strong evidence can still bring a column back


class _Column(NamedTuple):
    """A column's terms, and two orthonormal bases: for a line alone, and for all of them."""

    terms: Ints
    line: Floats
    basis: Floats
    design_effect: float
    gram: Floats  # between all terms and its own
    # By basis and effect size. A log Bayes factor is a statistic times a rate, less a penalty.
    rates: Floats
    penalties: Floats


def column_relevance(
    terms: Terms, T: Design, Y: Floats, weights: Floats, cv_groups: Ints, n_columns: int
) -> Floats:
    """For each of the table's columns, from 0 to 1. One without terms is not judged, and gets 1."""
    relevance = np.ones(n_columns)
    Y = Y - np.average(Y, axis=0, weights=weights)
    Y = Y[:, Y.any(axis=0)]
    judged = np.unique(terms.columns)
    if not Y.size or not len(judged):
        return relevance
    Y = Y / np.sqrt(np.average(Y**2, axis=0, weights=weights))
    means = T.sums(weights) / weights.sum()
    gram = T.gram(weights, in_float32=True) - weights.sum() * np.outer(means, means)
    moments = np.column_stack([T.sums(weights * y) for y in Y.T])
    effects = _design_effects(T, Y, cv_groups)
    columns = [_column(terms, j, gram, effects, Y.shape[1]) for j in judged]

    alone = np.array([_log_bayes_factor(each, moments[each.terms], 1.0) for each in columns])
    evidence = alone.copy()
    # Backfitting, strongest first: each column is judged on what the others leave unexplained.
    coefficients = np.zeros_like(moments)
    unexplained = moments.copy()
    noise = 1.0
    for _ in range(_N_SWEEPS):
        prior = _prior_log_odds(evidence)
        for at in np.argsort(-evidence, kind="stable"):
            column = columns[at]
            own = column.terms
            unexplained += column.gram @ coefficients[own]
            partial = unexplained[own]
            beside = _log_bayes_factor(column, partial, noise)
            evidence[at] = np.logaddexp(alone[at], beside) - math.log(2)
            fitted = expit(prior + beside) * _shrunk_fit(column, partial, noise)
            unexplained -= column.gram @ fitted
            coefficients[own] = fitted
        # The posterior mean's inner product with the moments allows for what was fitted by luck.
        explained = np.sum(coefficients * moments) / (weights.sum() * Y.shape[1])
        noise = max(1 - explained, 1e-4)
    relevance[judged] = np.maximum(expit(_prior_log_odds(evidence) + evidence), _MIN_RELEVANCE)
    return relevance


def _column(terms: Terms, j: int, gram: Floats, design_effects: Floats, n_outputs: int) -> _Column:
    own = np.flatnonzero(terms.columns == j)
    with_all = gram[:, own]
    block = with_all[own]
    variances, axes = np.linalg.eigh(block)
    is_kept = variances > 1e-3 * max(variances[-1], 1e-9)
    basis = axes[:, is_kept] / np.sqrt(variances[is_kept])
    line = basis
    rises = np.where(terms.shapes[own] <= LINE, 1.0, 0.0)
    if (size := rises @ block @ rises) > 1e-9:
        line = rises[:, None] / np.sqrt(size)

    design_effect = float(design_effects[own].sum() / len(own))
    sizes = np.array([[line.shape[1]], [basis.shape[1]]]) * n_outputs
    g = _EFFECT_SIZES / np.maximum(sizes, 1)
    rates = g / (1 + g) / (2 * design_effect)
    penalties = sizes * np.log1p(g) / 2 + math.log(g.size)
    return _Column(own, line, basis, design_effect, with_all, rates, penalties)


def _log_bayes_factor(column: _Column, moments: Floats, noise: float) -> float:
    """For an effect against none, averaged over its size and over a line and a curve."""
    of_line = column.line.T @ moments
    of_curve = column.basis.T @ moments
    statistics = [[np.vdot(of_line, of_line) / noise], [np.vdot(of_curve, of_curve) / noise]]
    logs = column.rates * statistics - column.penalties
    return float(np.logaddexp.reduce(logs.ravel()))


def _shrunk_fit(column: _Column, moments: Floats, noise: float) -> Floats:
    """The column's least-squares coefficients, shrunk as by James and Stein."""
    scores = column.basis.T @ moments
    by_chance = scores.size * noise * column.design_effect
    shrinkage = max(1 - by_chance / (np.vdot(scores, scores) + 1e-300), 0)
    fitted: Floats = shrinkage * (column.basis @ scores)
    return fitted


def _prior_log_odds(evidence: Floats) -> float:
    """Of a column's being useful: the likeliest, given all columns' log Bayes factors."""
    log_odds = np.linspace(-8, 8, 65)
    shares = expit(log_odds)
    mixed = np.logaddexp(0, log_odds[:, None] + evidence) + np.log1p(-shares)[:, None]
    posterior = mixed.sum(axis=1) + _USEFUL_COLUMNS * np.log(shares)
    return float(log_odds[posterior.argmax()])


def _design_effects(T: Design, Y: Floats, cv_groups: Ints) -> Floats:
    """Moulton's factor for each term: by how much the rows of one CV group repeat its evidence."""
    n_rows = len(Y)
    _, codes, sizes = np.unique(cv_groups, return_inverse=True, return_counts=True)
    effects = np.ones(T.n_sparse + T.dense.shape[1])
    if len(sizes) == n_rows:
        return effects
    membership = csr_array((np.ones(n_rows), (codes, np.arange(n_rows))))
    of_target = np.sum((membership @ Y) ** 2) / np.sum(Y**2)
    intraclass_correlation = np.clip((of_target - 1) / (sizes[codes].mean() - 1), 0, 1)
    if not intraclass_correlation:
        return effects
    centred = T.dense - T.dense.mean(axis=0)
    squares = np.einsum("ij,ij->j", centred, centred)
    # A row that is alone in its group adds as much to the groups' squares as to the rows'.
    grouped = np.flatnonzero(sizes[codes] > 1)
    of_groups = membership[sizes > 1][:, grouped] @ centred[grouped]
    excess = np.sum(of_groups**2, axis=0) - np.sum(centred[grouped] ** 2, axis=0)
    within = 1 + excess / (squares + 1e-300)
    if T.sparse is not None:  # these indicators are too rare to need centring
        sums = membership @ T.sparse
        within = np.append((sums * sums).sum(axis=0) / np.maximum(T.sparse.sum(axis=0), 1), within)
    effects += intraclass_correlation * np.maximum(within - 1, 0)
    return effects
