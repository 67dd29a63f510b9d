"""The global trend that the neighbours correct: a curve for each column, and their products."""

from typing import NamedTuple

import numpy as np

from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.compiler import kernel
from nearkin.supervised.products import choose_products
from nearkin.supervised.ridge import fit_ridge
from nearkin.supervised.terms import HOLE, LINE, RAMP, Terms, choose_terms, term_matrix, term_value
from nearkin.table.rows import Rows, SetPool
from nearkin.table.schema import Schema

TREND_ROWS = 20_000  # a longer table gives a sample; the neighbours still use every row
_MOST_WORK = 2e9  # rows x terms^2 x classes, which lowers that sample for wide tables
_LEAST_ROWS = 5000
_MOST_TERMS = 768
_FACTOR_LIMIT = 3.5  # standard deviations, so that products stay tame

_RANK = HOLE + 1  # a family of coefficients, after the shapes of terms and before the products


class Trend(NamedTuple):
    """`intercepts + [terms, products] @ coefficients`, for each output.

    A product is that of two factors, named by a row of `pairs`. The factors are
    `terms @ loadings + offsets`, clipped.
    """

    terms: Terms
    loadings: Floats
    offsets: Floats
    pairs: Ints
    coefficients: Floats
    intercepts: Floats

    def scores(self, rows: Rows) -> Floats:
        out = np.empty((len(rows), len(self.intercepts)))
        _fill_scores(self, rows.values, rows.sets, out)
        return out


@kernel
def _fill_scores(trend: Trend, values: Floats, sets: SetPool, out: Floats) -> None:
    """Row by row, because a matrix product's rounding depends on the batch."""
    n_terms, factors = len(trend.loadings), np.empty(len(trend.offsets))
    for i in range(len(values)):
        cells = values[i]
        for f in range(len(factors)):
            factors[f] = trend.offsets[f]
        for c in range(out.shape[1]):
            out[i, c] = trend.intercepts[c]
        for t in range(len(trend.coefficients)):
            if t < n_terms:
                value = term_value(trend.terms, t, cells, sets)
                for f in range(len(factors) if value else 0):
                    factors[f] += value * trend.loadings[t, f]
            else:
                value = 1.0
                for side in range(2):
                    factor = factors[trend.pairs[t - n_terms, side]]
                    value *= max(-_FACTOR_LIMIT, min(factor, _FACTOR_LIMIT))
            for c in range(out.shape[1] if value else 0):
                out[i, c] += value * trend.coefficients[t, c]


def fit_trend(
    schema: Schema, columns: Ints, rows: Rows, Y: Floats, *, logistic: bool, n_left_out: int
) -> tuple[Trend, Floats]:
    """Fit shuffled rows to standardised numbers, or to each class against the rest.

    Also returns the leave-one-out scores of the first rows, at most `n_left_out` of them.
    """
    terms = choose_terms(schema, rows, columns)
    if len(terms.shapes) > _MOST_TERMS:
        terms = _strongest_terms(terms, rows.take(slice(_LEAST_ROWS)), Y[:_LEAST_ROWS])
    affordable = _MOST_WORK / (Y.shape[1] * (len(terms.shapes) + 50) ** 2)
    sample = slice(int(np.clip(affordable, _LEAST_ROWS, TREND_ROWS)))
    T, Y = term_matrix(terms, rows.take(sample)), Y[sample]
    if logistic:  # half a row of doubt keeps a class that is absent, or certain, finite
        Y = (Y * len(Y) + 0.5) / (len(Y) + 1)
    means = T.mean(axis=0)
    T -= means
    mixing, groups, families = _inputs(terms, T)
    X = T @ mixing
    variances = np.full(len(families), 0.1 if logistic else 0.02)
    fits = [
        fit_ridge(X, y, groups, families, variances, logistic=logistic, n_left_out=n_left_out)
        for y in Y.T
    ]
    curves = mixing @ np.column_stack([fit.coefficients for fit in fits])
    scores = np.column_stack([fit.scores for fit in fits])
    chosen = choose_products(terms, T, Y, curves, scores, logistic=logistic)
    loadings, pairs, _ = chosen
    product_means = np.zeros(0)
    if len(pairs):
        factors = np.clip(T @ loadings, -_FACTOR_LIMIT, _FACTOR_LIMIT)
        products = factors[:, pairs[:, 0]] * factors[:, pairs[:, 1]]
        product_means = products.mean(axis=0)
        X = np.hstack([X, products - product_means])
        groups = np.append(groups, len(families) + np.arange(len(pairs)))
        families = np.append(families, _RANK + 1 + chosen.kinds)
        fits = [
            fit_ridge(
                X,
                y,
                groups,
                families,
                np.append(fit.variances, chosen.starting_variances),
                logistic=logistic,
                start=fit.scores,
                n_left_out=n_left_out,
            )
            for y, fit in zip(Y.T, fits, strict=True)
        ]
    fitted = np.column_stack([fit.coefficients for fit in fits])
    coefficients = np.vstack([mixing @ fitted[: mixing.shape[1]], fitted[mixing.shape[1] :]])
    intercepts = [fit.intercept for fit in fits] - np.append(means, product_means) @ coefficients
    trend = Trend(terms, loadings, -means @ loadings, pairs, coefficients, intercepts)
    return trend, np.column_stack([fit.left_out for fit in fits])


def _strongest_terms(terms: Terms, rows: Rows, Y: Floats) -> Terms:
    """Those most correlated with the target, since the fit is cubic in their number."""
    T = term_matrix(terms, rows)
    strength = np.sum((T.T @ (Y - Y.mean(axis=0))) ** 2, axis=1) / (T.var(axis=0) + 1e-12)
    return terms.take(np.sort(np.argsort(-strength, kind="stable")[:_MOST_TERMS]))


def _inputs(terms: Terms, T: Floats) -> tuple[Floats, Ints, Ints]:
    """The ridge's inputs as mixtures of the centred terms, their groups, and the groups' families.

    Beside each column's ramps stands their sum, a line in the column's ranks. Both kinds of line
    are standardised and penalised on their own, so that a straight relation costs little.
    """
    is_ramp = terms.shapes == RAMP
    curved = np.flatnonzero(np.bincount(terms.columns[is_ramp]) > 1)
    mixing = np.hstack(
        [np.eye(len(is_ramp)), is_ramp[:, None] & (terms.columns[:, None] == curved)]
    )
    shapes = np.append(terms.shapes, np.full(len(curved), _RANK))
    is_line = (shapes == LINE) | (shapes == _RANK)
    mixing[:, is_line] /= 2 * (T @ mixing[:, is_line]).std(axis=0) + 1e-12
    keys = np.append(terms.columns, curved) * (_RANK + 1) + shapes
    distinct, groups = np.unique(keys, return_inverse=True)
    return mixing, groups, distinct % (_RANK + 1)
