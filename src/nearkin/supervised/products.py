"""Interactions for the trend: which factors to multiply, going by a fit without any."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from nearkin.runtime.arrays import Floats, Ints
from nearkin.supervised.terms import LINE, Terms

# The kinds of product: two columns' curves; a curve and the whole trend; two single terms.
_CURVES, _WITH_TOTAL, _CORNER = range(3)
_STARTING_VARIANCES = np.array([1e-4, 1e-4, 1e-3])

_MOST_OUTPUTS = 10
_SPREAD_ROWS = 5000
_N_CURVES = 8
_MOST_CORNERS = 100
_CORNERS_A_COLUMN_PAIR = 5
# The largest of m squared standard normal values is about 2 log m.
_CORNER_THRESHOLD = 2.2


class Products(NamedTuple):
    """The factors are `centred terms @ loadings`, and each row of `pairs` names two of them."""

    loadings: Floats
    pairs: Ints
    kinds: Ints

    @property
    def starting_variances(self) -> Floats:
        return _STARTING_VARIANCES[self.kinds]


def choose_products(
    terms: Terms, T: Floats, Y: Floats, curves: Floats, scores: Floats, *, logistic: bool
) -> Products:
    """`curves` are the coefficients of the centred terms `T` that gave `scores` for `Y`."""
    if Y.shape[1] > _MOST_OUTPUTS or not len(curves):
        return Products(np.zeros((len(curves), 0)), np.zeros((0, 2), int), np.zeros(0, int))
    smooth = _curve_products(terms, T[:_SPREAD_ROWS], curves)
    corners = _corners(terms, T, Y, scores, logistic)
    used, places = np.unique(corners, return_inverse=True)
    return Products(
        np.hstack([smooth.loadings, 2.0 * (np.arange(len(curves))[:, None] == used)]),
        np.vstack([smooth.pairs, smooth.loadings.shape[1] + places.reshape(-1, 2)]),
        np.append(smooth.kinds, np.full(len(corners), _CORNER)),
    )


def _curve_products(terms: Terms, T: Floats, curves: Floats) -> Products:
    """Among the strongest columns' curves and the sum of all curves, each standardised.

    With several classes, a column's curve is that for the class which it moves most.
    """
    owned = terms.columns[:, None] == np.unique(terms.columns)
    spreads = np.array([(T @ (owned * curve[:, None])).std(axis=0) for curve in curves.T])
    strongest = np.argsort(-spreads.max(axis=0), kind="stable")[:_N_CURVES]
    by_column = owned[:, strongest] * curves[:, spreads.argmax(axis=0)[strongest]]
    totals = curves[:, np.argsort(-(T @ curves).std(axis=0), kind="stable")[:3]]
    loadings = np.ascontiguousarray(np.hstack([by_column, totals]))
    loadings /= (T @ loadings).std(axis=0) + 1e-9
    left, right = np.triu_indices(loadings.shape[1])
    is_total = right >= len(strongest)
    keep = (left != right) | is_total
    kinds = np.where(is_total, _WITH_TOTAL, _CURVES)
    return Products(loadings, np.column_stack([left, right])[keep], kinds[keep])


def _corners(terms: Terms, T: Floats, Y: Floats, scores: Floats, logistic: bool) -> Ints:
    """Pairs of terms whose product explains more of the errors than the luckiest of all would.

    They catch rules such as "on this plan and above that many calls", which curves cannot.
    """
    fitted = expit(scores) if logistic else scores
    errors = Y - fitted
    # Half modelled and half observed, so that neither a rare class nor an outlier passes by luck.
    variances = ((fitted * (1 - fitted) if logistic else errors.var(axis=0)) + errors**2) / 2
    T = T.astype(np.float32)
    evidence = np.zeros((T.shape[1],) * 2)
    for own_errors, deviations in zip(errors.T, np.sqrt(variances).T, strict=True):
        sums = (T * own_errors.astype(np.float32)[:, None]).T @ T
        spread = T * T * deviations.astype(np.float32)[:, None]
        evidence = np.maximum(evidence, sums**2 / (spread.T @ spread + 1e-9))
    is_step = terms.shapes != LINE
    is_candidate = (terms.columns[:, None] != terms.columns) & np.outer(is_step, is_step)
    pairs = np.argwhere(np.triu(is_candidate))
    strengths = evidence[pairs[:, 0], pairs[:, 1]]
    strong = np.flatnonzero(strengths > _CORNER_THRESHOLD * np.log(len(pairs) * Y.shape[1] + 1))
    chosen: list[int] = []
    taken: Counter[frozenset[int]] = Counter()
    for place in strong[np.argsort(-strengths[strong], kind="stable")]:
        columns = frozenset(terms.columns[pairs[place]].tolist())
        taken[columns] += 1
        if taken[columns] <= _CORNERS_A_COLUMN_PAIR:
            chosen.append(place)
        if len(chosen) == _MOST_CORNERS:
            break
    return pairs[chosen]
