"""Choosing the trend's interactions, each the product of two factors, from an additive fit.

With f_j the fitted curve of column j, f the sum of all curves, and t a term, the products are

    f_j f_k    among the columns with the strongest curves;
    f_j f      and f f, which bend the sum, as in Tukey (1949), One degree of freedom for
               non-additivity;
    t t'       for pairs of terms that pass a score test on the additive fit's errors.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from nearkin.runtime.arrays import Array, Floats, Ints
from nearkin.supervised.basis import LINE, RARE_SHARE, Terms
from nearkin.supervised.design import Design

# The kinds of interaction.
_TWO_CURVES = 0
_WITH_TOTAL = 1
_TWO_TERMS = 2
_STARTING_VARIANCES = np.array([1e-4, 1e-4, 1e-3])  # of a coefficient of each kind

_SPREAD_ROWS = 5000  # on which a curve's standard deviation is measured
_N_CURVES = 8
_MAX_TERM_PAIRS = 100
_MAX_PER_COLUMN_PAIR = 5  # more would fit each level's own past, which later rows do not repeat
# Times log m, for m tests. The largest of m squared standard normal values is about 2 log m.
_SCORE_THRESHOLD = 2.2


class Interactions(NamedTuple):
    """The factors are `centred terms @ loadings`, and each row of `pairs` names two of them."""

    loadings: Floats
    pairs: Ints
    kinds: Ints

    @property
    def paired_terms(self) -> Ints:
        """The terms that stand in a product with another single term."""
        factors = self.pairs[self.kinds == _TWO_TERMS].ravel()
        return np.flatnonzero(self.loadings[:, factors].any(axis=1))

    @property
    def starting_variances(self) -> Floats:
        """The prior variance of each product's coefficient, before any is learned."""
        return _STARTING_VARIANCES[self.kinds]


def choose_interactions(
    terms: Terms, T: Design, Y: Floats, curves: Floats, scores: Floats, *, logistic: bool
) -> Interactions:
    """`curves` are the coefficients of the centred terms `T` that gave `scores` for `Y`."""
    of_curves = _curve_interactions(terms, T.rows(slice(_SPREAD_ROWS)), curves)
    dense_terms = terms.take(np.arange(T.n_sparse, len(curves)))
    term_pairs = T.n_sparse + _term_interactions(dense_terms, T.dense, Y, scores, logistic)
    # Each term in a pair becomes a factor. Doubled, a balanced indicator has a variance of 1.
    used, factors = np.unique(term_pairs, return_inverse=True)
    term_loadings = np.where(np.arange(len(curves))[:, None] == used, 2.0, 0.0)
    n_curve_factors = of_curves.loadings.shape[1]
    return Interactions(
        loadings=np.hstack([of_curves.loadings, term_loadings]),
        pairs=np.vstack([of_curves.pairs, n_curve_factors + factors.reshape(-1, 2)]),
        kinds=np.append(of_curves.kinds, np.full(len(term_pairs), _TWO_TERMS)),
    )


def _curve_interactions(terms: Terms, T: Design, curves: Floats) -> Interactions:
    """Among the strongest columns' curves and the sum of all curves, each standardised.

    With several classes, a column's curve is that for the class which it moves most, and the sums
    are those of the three classes that vary most.
    """
    membership = (terms.columns[:, None] == np.unique(terms.columns)).astype(np.float64)
    spreads = np.array([(T @ (membership * curve[:, None])).std(axis=0) for curve in curves.T])
    strongest = np.argsort(-spreads.max(axis=0), kind="stable")[:_N_CURVES]
    best_outputs = spreads.argmax(axis=0)[strongest]
    column_curves = membership[:, strongest] * curves[:, best_outputs]
    widest_outputs = np.argsort(-(T @ curves).std(axis=0), kind="stable")[:3]
    loadings = np.ascontiguousarray(np.hstack([column_curves, curves[:, widest_outputs]]))
    loadings /= (T @ loadings).std(axis=0) + 1e-9

    left, right = np.triu_indices(loadings.shape[1])
    has_total = right >= len(strongest)
    kinds = np.where(has_total, _WITH_TOTAL, _TWO_CURVES)
    keep = (left != right) | has_total  # the square of one column's curve is no interaction
    return Interactions(loadings, np.column_stack([left, right])[keep], kinds[keep])


def _term_interactions(terms: Terms, T: Floats, Y: Floats, scores: Floats, logistic: bool) -> Ints:
    """Pairs of terms whose product explains more of the errors than the luckiest of all would.

    They catch rules such as "on this plan and above that many calls", which curves cannot.
    """
    is_common = np.einsum("ij,ij->j", T, T) > RARE_SHARE * len(T)
    candidates = np.flatnonzero(is_common & (terms.shapes != LINE))
    columns = terms.columns[candidates]
    cells = T.astype(np.float32)[:, candidates]
    pairs = np.argwhere(np.triu(columns[:, None] != columns))
    statistics = _score_statistics(cells, Y, scores, logistic)[pairs[:, 0], pairs[:, 1]]
    n_tests = len(pairs) * Y.shape[1]
    significant = np.flatnonzero(statistics > _SCORE_THRESHOLD * np.log(n_tests + 1))

    chosen: list[int] = []
    n_seen: Counter[frozenset[int]] = Counter()
    for pair in significant[np.argsort(-statistics[significant], kind="stable")]:
        column_pair = frozenset(columns[pairs[pair]].tolist())
        n_seen[column_pair] += 1
        if n_seen[column_pair] <= _MAX_PER_COLUMN_PAIR:
            chosen.append(pair)
        if len(chosen) == _MAX_TERM_PAIRS:
            break
    return candidates[pairs[chosen]]


def _score_statistics(T: Array, Y: Floats, scores: Floats, logistic: bool) -> Floats:
    """sum(error t t')^2 / sum(variance (t t')^2) for each two terms, at its largest output."""
    fitted = expit(scores) if logistic else scores
    errors = Y - fitted
    modelled = fitted * (1 - fitted) if logistic else errors.var(axis=0)
    # Half modelled and half observed, so that neither a rare class nor an outlier passes by luck.
    variances = (modelled + errors**2) / 2
    statistics = np.zeros((T.shape[1], T.shape[1]))
    for own_errors, deviations in zip(errors.T, np.sqrt(variances).T, strict=True):
        sums = (T * own_errors.astype(np.float32)[:, None]).T @ T
        squares = T * T * deviations.astype(np.float32)[:, None]
        statistics = np.maximum(statistics, sums**2 / (squares.T @ squares + 1e-9))
    return statistics
