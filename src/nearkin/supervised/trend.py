"""The global trend of regression kriging: a generalised additive model with some interactions.

For each output, the standardised target or a class's log-odds is modelled as

    intercept + sum_j f_j(x_j) + sum_k b_k g_k(x) h_k(x).

The curves f_j are sums of the terms in `basis`. They are fitted first, and `interactions` then
chooses the factors g_k and h_k for a second fit of everything. Both fits are by `ridge`, where each
column learns its own penalty. The terms of texts get their weights from `text_ridge`, and their sum
joins the second fit. The neighbours later correct what the trend leaves.

See Hastie and Tibshirani (1990), Generalized Additive Models; and Hengl, Heuvelink and Rossiter
(2007), About regression-kriging: from equations to case studies.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from nearkin.runtime.arrays import Floats, Ints, blocks
from nearkin.runtime.compiler import inline, kernel
from nearkin.supervised.basis import (
    LINE,
    SPLINE,
    WAVE,
    Terms,
    choose_terms,
    term_design,
    term_matrix,
)
from nearkin.supervised.design import Design
from nearkin.supervised.interactions import Interactions, choose_interactions
from nearkin.supervised.relevance import column_relevance
from nearkin.supervised.ridge import RidgeFit, fit_ridge
from nearkin.supervised.terms import Texts, texts_of
from nearkin.supervised.text_ridge import Response, TextFit, fit_text
from nearkin.supervised.training_set import TrainingSet
from nearkin.table.rows import Rows
from nearkin.table.schema import Schema

TREND_ROWS = 20_000  # a longer table gives a sample; the neighbours still use every row
_MAX_WORK = 2e9  # rows x terms^2 x classes, which lowers that sample for wide tables
_MIN_ROWS = 5000  # but not below this
_MAX_TERMS = 768
_MAX_OUTPUTS = 10  # with more classes, there are no interactions
_LABEL_SMOOTHING = 0.1  # as in Szegedy and others (2016); 0.05 and 0.2 both did worse
_BLOCK_ROWS = 512
_FACTOR_LIMIT = 3.5  # standard deviations, so that products stay tame

# Coefficients come in families: the shapes of terms, this one, and the kinds of interaction.
_RANK_LINE = WAVE + 1


class _Products(NamedTuple):
    """As in `Trend`, in a form that a kernel takes."""

    loadings: Floats
    offsets: Floats
    pairs: Ints


class Trend(NamedTuple):
    """`intercepts + [terms, products] @ coefficients`, for each output.

    A product is that of two factors, named by a row of `pairs`. The factors are
    `terms @ loadings + offsets`, clipped. A text column adds its TF-IDF times its `text_weights`.
    """

    terms: Terms
    loadings: Floats
    offsets: Floats
    pairs: Ints
    coefficients: Floats
    intercepts: Floats
    is_multinomial: bool
    text_weights: dict[int, Floats]

    def scores(self, rows: Rows) -> Floats:
        """Standardised numbers, or each class's log-odds against the rest."""
        out = np.empty((len(rows), len(self.intercepts)))
        products = _Products(self.loadings, self.offsets, self.pairs)
        for block in blocks(len(rows), _BLOCK_ROWS):
            T = term_matrix(self.terms, rows.take(block))
            scores = np.empty((len(self.intercepts), len(T)))
            _fill_scores(products, self.coefficients, self.intercepts, T.T, scores)
            out[block] = scores.T
        for j, weights in self.text_weights.items():
            out += texts_of(rows)[j].times(weights)
        return _against_rest(out) if self.is_multinomial else out


def _against_rest(scores: Floats) -> Floats:
    """The log-odds that a softmax gives. Running sums add in the same order in any batch."""
    odds = np.exp(np.maximum(scores - scores.max(axis=1, keepdims=True), -30))
    logits: Floats = logit(odds / np.cumsum(odds, axis=1)[:, -1:])
    return logits


@kernel
def _fill_scores(
    products: _Products, coefficients: Floats, intercepts: Floats, T: Floats, out: Floats
) -> None:
    """`T` and `out` have a column for each row. A matrix product would round by the batch."""
    n_terms, n_rows = T.shape
    factors = np.empty((len(products.offsets), n_rows))
    product = np.empty(n_rows)
    for f in range(len(factors)):
        _set(factors[f], products.offsets[f])
    for c in range(len(out)):
        _set(out[c], intercepts[c])
    for t in range(n_terms):
        _add_multiples(T[t], products.loadings[t], factors)
        _add_multiples(T[t], coefficients[t], out)
    for p in range(len(products.pairs)):
        left = factors[products.pairs[p, 0]]
        right = factors[products.pairs[p, 1]]
        for i in range(n_rows):
            product[i] = _tamed(left[i]) * _tamed(right[i])
        _add_multiples(product, coefficients[n_terms + p], out)


@inline
def _set(out: Floats, value: float) -> None:
    for i in range(len(out)):
        out[i] = value


@inline
def _tamed(factor: float) -> float:
    factor = factor if factor < _FACTOR_LIMIT else _FACTOR_LIMIT
    return factor if factor > -_FACTOR_LIMIT else -_FACTOR_LIMIT


@inline
def _add_multiples(values: Floats, multiples: Floats, out: Floats) -> None:
    """Add a multiple of the values to each row of `out`. Most loadings are 0."""
    for row in range(len(multiples)):
        multiple = multiples[row]
        if multiple != 0:
            for i in range(len(values)):
                out[row, i] += values[i] * multiple


def column_strengths(trend: Trend, rows: Rows) -> Floats:
    """For each column of the rows, the variance of its own curve."""
    T = term_matrix(trend.terms, rows)
    strengths = np.zeros(rows.values.shape[1])
    for j in np.unique(trend.terms.columns):
        own = np.flatnonzero(trend.terms.columns == j)
        strengths[j] = (T[:, own] @ trend.coefficients[own]).var(axis=0).sum()
    for j, weights in trend.text_weights.items():
        strengths[j] += texts_of(rows)[j].times(weights).var(axis=0).sum()
    return strengths


def column_curve(trend: Trend, rows: Rows, j: int) -> Floats:
    """What the terms of column j add to each row's outputs."""
    own = np.flatnonzero(trend.terms.columns == j)
    return term_matrix(trend.terms.take(own), rows) @ trend.coefficients[own]


class _Regressors(NamedTuple):
    """The inputs of `fit_ridge`, with each input's group, and each group's family and relevance."""

    X: Design
    groups: Ints
    families: Ints
    relevance: Floats

    def with_products(self, products: Floats, kinds: Ints, relevance: Floats) -> "_Regressors":
        """Each product is a group of its own."""
        return _Regressors(
            self.X.beside(products),
            np.append(self.groups, len(self.families) + np.arange(len(kinds))),
            np.append(self.families, _RANK_LINE + 1 + kinds),
            np.append(self.relevance, relevance),
        )

    def with_text(self, scores: Floats) -> "_Regressors":
        """The texts' score is one more regressor, and a family of its own."""
        return _Regressors(
            self.X.beside(scores[:, None]),
            np.append(self.groups, len(self.families)),
            np.append(self.families, self.families.max(initial=0) + 1),
            np.append(self.relevance, 1.0),
        )


def _is_multinomial(response: Response) -> bool:
    return response.logistic and response.Y.shape[1] > 1


def _joined(response: Response, scores: list[Floats]) -> Floats:
    """The outputs' scores side by side, as `Trend.scores` gives them."""
    joined = np.column_stack(scores)
    return _against_rest(joined) if _is_multinomial(response) else joined


class TrendFit(NamedTuple):
    trend: Trend
    left_out: Floats  # the leave-one-out scores of the first rows
    relevance: Floats  # for each column, the probability that it has any effect


def fit_trend(
    data: TrainingSet,
    positions: Ints,
    Y: Floats,
    *,
    logistic: bool,
    n_left_out: int,
    columns: Ints | None = None,
) -> TrendFit:
    """Fit the shuffled rows at `positions` to standardised numbers, or to class indicators.

    The `columns` are by default all that have a weight.
    """
    if columns is None:
        columns = data.space.weighted_columns
    targets = _smoothed_labels(Y) if logistic else Y
    weights = data.target.sample_weights[positions]
    response = Response(targets, weights, data.cv_groups[positions], logistic)
    rows = data.rows.take(positions)
    fit = partial(_fit_columns, data.space.schema, rows, Y, response)
    texts = {j: own for j, own in texts_of(rows).items() if j in columns}
    if texts:
        return _fit_with_texts(fit, columns, texts, response, n_left_out)
    return fit(columns, None, n_left_out)


def _fit_with_texts(
    fit: Callable[[Ints, TextFit | None, int], TrendFit],
    columns: Ints,
    texts: dict[int, Texts],
    response: Response,
    n_left_out: int,
) -> TrendFit:
    """Each text is judged on what the other columns leave, so a useless one changes nothing."""
    coordinates = [at for own in texts.values() for at in own.coordinates]
    plain_columns = columns[~np.isin(columns, coordinates)]
    found = fit(plain_columns, None, len(response.Y))

    sample = slice(len(found.left_out))
    texts = {j: own.take(sample) for j, own in texts.items()}
    text = fit_text(texts, response.take(sample), found.left_out)
    if text.weights:
        useful = np.array([at for j in text.weights for at in texts[j].coordinates], np.int64)
        found = fit(np.union1d(plain_columns, useful), text, n_left_out)

    # Of a useless text, only whether it is missing has a term, and can matter.
    relevance = found.relevance.copy()
    for j in {*texts, *coordinates} - set(found.trend.terms.columns):
        relevance[j] = 0.0
    relevance[list(text.weights)] = 1.0
    return TrendFit(found.trend, found.left_out[:n_left_out], relevance)


def _fit_columns(
    schema: Schema,
    rows: Rows,
    Y: Floats,
    response: Response,
    columns: Ints,
    text: TextFit | None,
    n_left_out: int,
) -> TrendFit:
    """Choose these columns' terms, and fit them on as many of the rows as can be afforded."""
    terms = choose_terms(schema, rows, columns)
    if len(terms.shapes) > _MAX_TERMS:
        terms = _strongest_terms(terms, rows.take(slice(_MIN_ROWS)), Y[:_MIN_ROWS])
    affordable_rows = _MAX_WORK / (Y.shape[1] * (len(terms.shapes) + 50) ** 2)
    n_rows = int(np.clip(affordable_rows, _MIN_ROWS, TREND_ROWS))
    if text is not None:
        n_rows = min(n_rows, len(text.held_out))
        text = text._replace(held_out=text.held_out[:n_rows])
    response = response.take(slice(n_rows))
    terms, T = term_design(terms, rows.take(slice(n_rows)))
    relevance = column_relevance(
        terms, T, Y[:n_rows], response.sample_weights, response.cv_groups, len(schema.used)
    )
    return _fit_terms(terms, T, text, response, relevance, n_left_out)


def _strongest_terms(terms: Terms, rows: Rows, Y: Floats) -> Terms:
    """Those most correlated with the target, since the fit is cubic in their number."""
    T = term_matrix(terms, rows)
    covariances = T.T @ (Y - Y.mean(axis=0))
    strengths = np.sum(covariances**2, axis=1) / (T.var(axis=0) + 1e-12)
    strongest = np.argsort(-strengths, kind="stable")[:_MAX_TERMS]
    return terms.take(np.sort(strongest))


def _smoothed_labels(Y: Floats) -> Floats:
    """Label smoothing, without which the penalties would vanish where classes all but separate."""
    Y = Y + _LABEL_SMOOTHING * (Y.mean(axis=0) - Y)
    smoothed: Floats = (Y * len(Y) + 0.5) / (len(Y) + 1)  # also for a class that is absent
    return smoothed


def _fit_terms(
    terms: Terms,
    T: Design,
    text: TextFit | None,
    response: Response,
    relevance: Floats,
    n_left_out: int,
) -> TrendFit:
    """Fit the curves, and then the curves with their interactions. `T` is centred in place."""
    term_means = np.append(np.zeros(T.n_sparse), T.dense.mean(axis=0))
    T.dense[:] -= term_means[T.n_sparse :]
    regressors, to_terms = _additive_regressors(terms, T, relevance)
    variances = np.full(len(regressors.families), 0.1 if response.logistic else 0.02)

    if response.Y.shape[1] > _MAX_OUTPUTS or not len(term_means):
        fits = _fit_outputs(regressors, response, variances, n_left_out, text=text)
        loadings = np.zeros((len(term_means), 0))
        pairs = np.zeros((0, 2), np.int64)
        factor_means = product_means = np.zeros(0)
    else:
        additive = _fit_outputs(regressors, response, variances, n_left_out=0)
        curves = to_terms @ np.column_stack([fit.coefficients for fit in additive])
        scores = _joined(response, [fit.scores for fit in additive])
        chosen = choose_interactions(
            terms, T, response.Y, curves, scores, logistic=response.logistic
        )
        products, factor_means = _products(T, chosen)
        product_means = products.mean(axis=0)
        # A pair of terms has passed a test of its own, which vouches for both its columns.
        relevance = relevance.copy()
        relevance[terms.columns[chosen.paired_terms]] = 1.0
        of_terms = relevance[terms.columns, None]
        of_factors = np.where(chosen.loadings != 0, of_terms, of_terms.min()).max(axis=0)
        of_products = of_factors[chosen.pairs].min(axis=1)
        products -= product_means
        regressors = regressors.with_products(products, chosen.kinds, of_products)
        fits = _fit_outputs(
            regressors, response, chosen.starting_variances, n_left_out, additive, text
        )
        loadings = chosen.loadings
        pairs = chosen.pairs

    # Express the fit in the terms and products as they are, neither centred nor scaled.
    fitted = np.column_stack([fit.coefficients for fit in fits])
    text_weights = {}
    if text:  # The last regressor is its score.
        text_weights = {j: own * fitted[-1] for j, own in text.weights.items()}
        fitted = fitted[:-1]
    n_additive = to_terms.shape[1]
    coefficients = np.vstack([to_terms @ fitted[:n_additive], fitted[n_additive:]])
    intercepts = np.array([fit.intercept for fit in fits])
    intercepts -= np.append(term_means, product_means) @ coefficients
    offsets = -term_means @ loadings - factor_means
    trend = Trend(
        terms,
        loadings,
        offsets,
        pairs,
        coefficients,
        intercepts,
        _is_multinomial(response),
        text_weights,
    )
    return TrendFit(trend, _joined(response, [fit.left_out for fit in fits]), relevance)


def _additive_regressors(terms: Terms, T: Design, relevance: Floats) -> tuple[_Regressors, Floats]:
    """The regressors, and the matrix that turns their coefficients into those of the terms.

    Beside each column's splines stands their sum, a line in the column's ranks. Both kinds of line
    are standardised and penalised on their own, so that a straight relation costs little.
    """
    is_spline = terms.shapes == SPLINE
    curved_columns = np.flatnonzero(np.bincount(terms.columns[is_spline]) > 1)
    in_sum = is_spline[:, None] & (terms.columns[:, None] == curved_columns)
    rank_lines = T @ in_sum.astype(np.float64)
    is_needed = np.ones(len(curved_columns), np.bool_)
    for at, j in enumerate(curved_columns.tolist()):
        is_needed[at] = not _is_straight(terms, T, j, rank_lines[:, at])
    curved_columns = curved_columns[is_needed]
    sums = in_sum[:, is_needed].astype(np.float64)
    X = T.beside(rank_lines[:, is_needed])
    shapes = np.append(terms.shapes, np.full(len(curved_columns), _RANK_LINE))
    columns = np.append(terms.columns, curved_columns)

    squares = np.einsum("ij,ij->j", X.dense, X.dense)
    deviations = np.append(np.zeros(X.n_sparse), np.sqrt(squares / len(X.dense)))
    is_line = (shapes == LINE) | (shapes == _RANK_LINE)
    scales = np.where(is_line, 1 / (2 * deviations + 1e-12), 1.0)
    X.dense[:] *= scales[X.n_sparse :]
    to_terms = np.hstack([np.eye(len(sums)), sums]) * scales

    # A group is one column's regressors of one shape, and that shape is its family.
    n_shapes = _RANK_LINE + 1
    keys, groups = np.unique(columns * n_shapes + shapes, return_inverse=True)
    return _Regressors(X, groups, keys % n_shapes, relevance[keys // n_shapes]), to_terms


def _is_straight(terms: Terms, T: Design, j: int, rank_line: Floats) -> bool:
    """Whether column j is spread so evenly, as times are, that its ranks are its own line.

    The two would share the slope, and only the line's part would go on beyond the training range.
    """
    own = np.flatnonzero((terms.columns == j) & (terms.shapes == LINE))
    if not len(own):
        return False
    line = T.dense[:, own[0] - T.n_sparse]
    return bool(line @ rank_line > 0.995 * np.sqrt((line @ line) * (rank_line @ rank_line)))


def _products(T: Design, interactions: Interactions) -> tuple[Floats, Floats]:
    """Each row's products of the centred and clipped factors, and the factors' means."""
    factors = T @ interactions.loadings
    means = factors.mean(axis=0)
    factors -= means
    factors.clip(-_FACTOR_LIMIT, _FACTOR_LIMIT, out=factors)
    products = np.empty((len(factors), len(interactions.pairs)), order="F")
    for p, (left, right) in enumerate(interactions.pairs.tolist()):
        np.multiply(factors[:, left], factors[:, right], out=products[:, p])
    return products, means


def _fit_outputs(
    regressors: _Regressors,
    response: Response,
    variances: Floats,
    n_left_out: int,
    earlier: list[RidgeFit] | None = None,
    text: TextFit | None = None,
) -> list[RidgeFit]:
    """Fit each output, going on from its `earlier` fit, to whose variances these are appended.

    Several classes form a multinomial model, and take one sweep of block coordinate descent.
    Fitted against the rest, a class that lies around the others would be no sum of curves.
    """
    Y = response.Y
    if earlier:
        odds = _odds(np.column_stack([fit.scores for fit in earlier]))
    else:
        odds = np.tile(Y.mean(axis=0), (len(Y), 1))
    if text:  # Its score is already on the right scale.
        variances = np.append(variances, 1.0)
    fits: dict[int, RidgeFit] = {}
    rarest_first = np.argsort(Y.sum(axis=0), kind="stable").tolist()
    for c in rarest_first:
        odds[:, c] = 0  # so that a row's sum is that of the other classes
        own = regressors if text is None else regressors.with_text(text.held_out[:, c])
        fits[c] = fit_ridge(
            own.X,
            Y[:, c],
            own.groups,
            own.families,
            np.append(earlier[c].variances, variances) if earlier else variances,
            relevance=own.relevance**2,  # it scales a coefficient, so its variance twice
            logistic=response.logistic,
            start=earlier[c].scores if earlier else None,
            offsets=-np.log(odds.sum(axis=1)) if _is_multinomial(response) else 0.0,
            n_left_out=n_left_out,
            sample_weights=response.sample_weights,
        )
        odds[:, c] = _odds(fits[c].scores)
    return [fits[c] for c in range(len(fits))]


def _odds(scores: Floats) -> Floats:
    odds: Floats = np.exp(scores.clip(-300, 300))
    return odds
