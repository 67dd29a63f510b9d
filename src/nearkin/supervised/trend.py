"""The global trend that the neighbours correct: a curve for each column, and their products."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.compiler import kernel
from nearkin.supervised.design import Design
from nearkin.supervised.ridge import RidgeFit, fit_ridge
from nearkin.table.rows import Rows, SetPool
from nearkin.table.schema import Schema

# A RAMP rises from 0 at `low` to 1 at `high`, and so does a LINE, which spans the whole column and
# more. The others are 1 where the cell is the level `low`, holds the member `low`, or is missing.
RAMP, LINE, LEVEL, MEMBER, MISSING = range(5)

_MAX_RAMPS = 5  # for one column
_RAMP_BUDGET = 400  # for all columns together
_LEVEL_BUDGET = 300
_MIN_COUNT = 2
_RARE = 0.01  # of the rows. A rarer level is held sparse, and has too few rows for a corner.
_MIN_SPARSE_CELLS = 200_000  # that repay SciPy's overhead
_SPARSE_BLOCK = 2048


class Terms(NamedTuple):
    """Arrays with an entry for each term. A missing number counts as `fills`."""

    shapes: Ints
    columns: Ints
    lows: Floats
    highs: Floats
    fills: Floats

    def take(self, chosen: Ints) -> "Terms":
        return Terms(*(part[chosen] for part in self))  # type: ignore[arg-type]


def choose_terms(schema: Schema, rows: Rows, columns: Ints) -> Terms:
    """Terms for these columns, chosen without any target."""
    n_numbers = sum(schema.used[j].is_quantity for j in columns)
    n_ramps = int(np.clip(_RAMP_BUDGET // max(n_numbers, 1), 1, _MAX_RAMPS))
    terms: list[tuple[float, ...]] = []
    levels: list[tuple[int, int, int, float]] = []
    for j in columns:
        field, cells = schema.used[j], rows.values[:, j]
        present = cells[~np.isnan(cells)]
        if not len(present):
            continue
        if len(present) < len(cells):
            terms.append((MISSING, j, 0, 0, 0))
        if field.is_quantity:
            terms += _number_terms(j, np.sort(present), n_ramps)
            continue
        if field.is_set:
            present = rows.sets.flatten(present.astype(np.int64))[1].astype(np.float64)
        shape = MEMBER if field.is_set else LEVEL
        codes, counts = np.unique(present, return_counts=True)
        varies = (counts >= _MIN_COUNT) & (counts < len(cells))
        levels += [
            (-n, shape, j, code) for code, n in zip(codes[varies], counts[varies], strict=True)
        ]
    terms += sorted((shape, j, code, 0, 0) for _, shape, j, code in sorted(levels)[:_LEVEL_BUDGET])
    shapes, owners, lows, highs, fills = np.array(terms, dtype=float).reshape(-1, 5).T.copy()
    return Terms(shapes.astype(np.int64), owners.astype(np.int64), lows, highs, fills)


def _number_terms(j: int, ascending: Floats, n_ramps: int) -> list[tuple[float, ...]]:
    """Ramps between quantiles, and a line that carries a drift on beyond the training range.

    Both end as far from the bulk of the values as that is wide, so that a wild value can neither
    flatten a term nor run away with the estimate.
    """
    last = len(ascending) - 1
    low, median, high = ascending[[last // 20, last // 2, last - last // 20]]
    fences = (low - (high - low), high + (high - low)) if low < high else ascending[[0, -1]]
    knots = np.unique(ascending[np.arange(n_ramps + 1) * last // n_ramps].clip(*fences))
    terms: list[tuple[float, ...]] = [
        (RAMP, j, knots[i], knots[i + 1], median) for i in range(len(knots) - 1)
    ]
    if ((ascending > knots[0]) & (ascending < knots[-1])).any():
        line = (LINE, j, *fences, median)
        return [*terms, line] if n_ramps > 1 else [line]
    return terms


@kernel
def _fill_terms(terms: Terms, values: Floats, sets: SetPool, out: Floats) -> None:
    shapes, columns, lows, highs, fills = terms
    for i in range(len(values)):
        at = end = 0
        for t in range(len(shapes)):
            x, shape, low = values[i, columns[t]], shapes[t], lows[t]
            if shape <= LINE:
                out[i, t] = max(
                    0.0, min(1.0, ((fills[t] if x != x else x) - low) / (highs[t] - low))
                )
            elif shape != MEMBER or x != x:
                out[i, t] = x != x if shape == MISSING else x == low
            else:
                # A column's terms ascend as its members do, so one pass over the set serves all.
                if not (t and shapes[t - 1] == MEMBER and columns[t - 1] == columns[t]) or (
                    lows[t - 1] > low
                ):
                    at, end = sets.starts[int(x)], sets.starts[int(x) + 1]
                while at < end and sets.members[at] < low:
                    at += 1
                out[i, t] = at < end and sets.members[at] == low


def term_matrix(terms: Terms, rows: Rows) -> Floats:
    out = np.empty((len(rows), len(terms.shapes)))
    _fill_terms(terms, rows.values, rows.sets, out)
    return out


def _design(terms: Terms, rows: Rows) -> tuple[Terms, Design]:
    """The terms, with any sparse ones first, and their values."""
    shares = term_matrix(terms, rows.take(slice(_SPARSE_BLOCK))).mean(axis=0)
    is_rare = (terms.shapes > LINE) & (shares < _RARE)
    if is_rare.sum() * len(rows) < _MIN_SPARSE_CELLS:
        return terms, Design(term_matrix(terms, rows))
    rare, common = np.flatnonzero(is_rare), np.flatnonzero(~is_rare)
    blocks = [
        sparse.csr_array(
            term_matrix(terms.take(rare), rows.take(slice(at, at + _SPARSE_BLOCK))) > 0
        )
        for at in range(0, len(rows), _SPARSE_BLOCK)
    ]
    design = Design(term_matrix(terms.take(common), rows), sparse.vstack(blocks, "csr", float))
    return terms.take(np.append(rare, common)), design


# The kinds of product: two columns' curves; a curve and the whole trend; two single terms.
_CURVES, _WITH_TOTAL, _CORNER = range(3)
_STARTING_VARIANCES = np.array([1e-4, 1e-4, 1e-3])

_MAX_OUTPUTS = 10
_SPREAD_ROWS = 5000
_N_CURVES = 8
_MAX_CORNERS = 100
_CORNERS_A_COLUMN_PAIR = 5
# The largest of m squared standard normal values is about 2 log m.
_CORNER_THRESHOLD = 2.2


class Products(NamedTuple):
    """The factors are `centred terms @ loadings`, and each row of `pairs` names two of them."""

    loadings: Floats
    pairs: Ints
    kinds: Ints


def choose_products(
    terms: Terms, T: Design, Y: Floats, curves: Floats, scores: Floats, *, logistic: bool
) -> Products:
    """`curves` are the coefficients of the centred terms `T` that gave `scores` for `Y`."""
    smooth = _curve_products(terms, T.rows(slice(_SPREAD_ROWS)), curves)
    dense = terms.take(np.arange(T.n_sparse, len(curves)))
    corners = T.n_sparse + _corners(dense, T.dense, Y, scores, logistic)
    used, places = np.unique(corners, return_inverse=True)
    return Products(
        np.hstack([smooth.loadings, 2.0 * (np.arange(len(curves))[:, None] == used)]),
        np.vstack([smooth.pairs, smooth.loadings.shape[1] + places.reshape(-1, 2)]),
        np.append(smooth.kinds, np.full(len(corners), _CORNER)),
    )


def _curve_products(terms: Terms, T: Design, curves: Floats) -> Products:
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
    is_common = np.einsum("ij,ij->j", T, T) > _RARE * len(T)
    steps = np.flatnonzero(is_common & (terms.shapes != LINE))
    T, owners = T.take(steps, axis=1).astype(np.float32), terms.columns[steps]
    evidence = np.zeros((T.shape[1],) * 2)
    for own_errors, deviations in zip(errors.T, np.sqrt(variances).T, strict=True):
        sums = (T * own_errors.astype(np.float32)[:, None]).T @ T
        spread = T * T * deviations.astype(np.float32)[:, None]
        evidence = np.maximum(evidence, sums**2 / (spread.T @ spread + 1e-9))
    pairs = np.argwhere(np.triu(owners[:, None] != owners))
    strengths = evidence[pairs[:, 0], pairs[:, 1]]
    strong = np.flatnonzero(strengths > _CORNER_THRESHOLD * np.log(len(pairs) * Y.shape[1] + 1))
    chosen: list[int] = []
    taken: Counter[frozenset[int]] = Counter()
    for place in strong[np.argsort(-strengths[strong], kind="stable")]:
        columns = frozenset(owners[pairs[place]].tolist())
        taken[columns] += 1
        if taken[columns] <= _CORNERS_A_COLUMN_PAIR:
            chosen.append(place)
        if len(chosen) == _MAX_CORNERS:
            break
    return steps[pairs[chosen]]


TREND_ROWS = 20_000  # a longer table gives a sample; the neighbours still use every row
_MAX_WORK = 2e9  # rows x terms^2 x classes, which lowers that sample for wide tables
_MIN_ROWS = 5000
_MAX_TERMS = 768
_SMOOTHING = 0.05
_BLOCK_ROWS = 256
_FACTOR_LIMIT = 3.5  # standard deviations, so that products stay tame

_RANK = MISSING + 1  # a family of coefficients, after the shapes of terms and before the products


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
    is_multinomial: bool

    def scores(self, rows: Rows) -> Floats:
        """Standardised numbers, or each class's log-odds against the rest."""
        out = np.empty((len(rows), len(self.intercepts)))
        for start in range(0, len(rows), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            _fill_scores(self, term_matrix(self.terms, rows.take(block)), out[block])
        return _against_rest(out) if self.is_multinomial else out


def _against_rest(scores: Floats) -> Floats:
    """The log-odds that a softmax gives. Running sums add in the same order in any batch."""
    odds = np.exp(np.maximum(scores - scores.max(axis=1, keepdims=True), -30))
    logits: Floats = logit(odds / np.cumsum(odds, axis=1)[:, -1:])
    return logits


@kernel
def _fill_scores(trend: Trend, T: Floats, out: Floats) -> None:
    """Row by row, because a matrix product's rounding depends on the batch."""
    n_terms, factors = len(trend.loadings), np.empty(len(trend.offsets))
    for i in range(len(T)):
        for f in range(len(factors)):
            factors[f] = trend.offsets[f]
        for c in range(out.shape[1]):
            out[i, c] = trend.intercepts[c]
        for t in range(len(trend.coefficients)):
            if t < n_terms:
                value = T[i, t]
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
    schema: Schema,
    columns: Ints,
    rows: Rows,
    Y: Floats,
    sample_weights: Floats,
    *,
    logistic: bool,
    n_left_out: int,
) -> tuple[Trend, Floats]:
    """Fit shuffled rows to standardised numbers, or to class indicators.

    Also returns the leave-one-out scores of the first rows, at most `n_left_out` of them.
    """
    terms = choose_terms(schema, rows, columns)
    if len(terms.shapes) > _MAX_TERMS:
        terms = _strongest_terms(terms, rows.take(slice(_MIN_ROWS)), Y[:_MIN_ROWS])
    affordable = _MAX_WORK / (Y.shape[1] * (len(terms.shapes) + 50) ** 2)
    sample = slice(int(np.clip(affordable, _MIN_ROWS, TREND_ROWS)))
    (terms, T), Y = _design(terms, rows.take(sample)), Y[sample]
    weights = sample_weights[sample] / sample_weights[sample].mean()
    fit = partial(fit_ridge, logistic=logistic, sample_weights=weights)
    if logistic:  # label smoothing, or the penalties would vanish where classes all but separate
        Y = Y + _SMOOTHING * (Y.mean(axis=0) - Y)
        Y = (Y * len(Y) + 0.5) / (len(Y) + 1)  # also for a class that is absent
    means = np.append(np.zeros(T.n_sparse), T.dense.mean(axis=0))
    T.dense[:] -= means[T.n_sparse :]
    X, mixing, groups, families = _inputs(terms, T)
    is_multinomial = logistic and Y.shape[1] > 1
    has_products = Y.shape[1] <= _MAX_OUTPUTS and len(means) > 0
    additive = partial(fit, X, groups=groups, families=families)
    variances = np.full(len(families), 0.1 if logistic else 0.02)
    fits = _fit_outputs(
        partial(additive, n_left_out=n_left_out * (not has_products)), Y, None, variances, logistic
    )
    loadings, pairs = np.zeros((len(means), 0)), np.zeros((0, 2), np.int64)
    product_means = centres = np.zeros(0)
    if has_products:
        curves = mixing @ np.column_stack([each.coefficients for each in fits])
        scores = np.column_stack([each.scores for each in fits])
        scores = _against_rest(scores) if is_multinomial else scores
        loadings, pairs, kinds = choose_products(terms, T, Y, curves, scores, logistic=logistic)
        factors = np.asfortranarray(T @ loadings)
        centres = factors.mean(axis=0)
        factors = np.clip(factors - centres, -_FACTOR_LIMIT, _FACTOR_LIMIT)
        products = factors[:, pairs[:, 0]] * factors[:, pairs[:, 1]]
        product_means = products.mean(axis=0)
        X = X.beside(products - product_means)
        groups = np.append(groups, len(families) + np.arange(len(pairs)))
        families = np.append(families, _RANK + 1 + kinds)
        fit = partial(fit, X, groups=groups, families=families, n_left_out=n_left_out)
        fits = _fit_outputs(fit, Y, fits, _STARTING_VARIANCES[kinds], logistic)
    fitted = np.column_stack([each.coefficients for each in fits])
    coefficients = np.vstack([mixing @ fitted[: mixing.shape[1]], fitted[mixing.shape[1] :]])
    intercepts = [each.intercept for each in fits] - np.append(means, product_means) @ coefficients
    trend = Trend(
        terms,
        loadings,
        -means @ loadings - centres,
        pairs,
        coefficients,
        intercepts,
        is_multinomial,
    )
    left_out = np.column_stack([each.left_out for each in fits])
    return trend, _against_rest(left_out) if is_multinomial else left_out


def _fit_outputs(
    fit: Callable[..., RidgeFit],
    Y: Floats,
    earlier: list[RidgeFit] | None,
    variances: Floats,
    logistic: bool,
) -> list[RidgeFit]:
    """Fit each output, going on from its `earlier` fit, to whose variances these are added.

    Several classes form a multinomial model, and take one sweep of block coordinate descent.
    Fitted against the rest, a class that lies around the others would be no sum of curves.
    """
    odds = np.tile(Y.mean(axis=0), (len(Y), 1))
    if earlier:
        odds = _odds(np.column_stack([each.scores for each in earlier]))
    fits: dict[int, RidgeFit] = {}
    for c in np.argsort(Y.sum(axis=0), kind="stable").tolist():
        odds[:, c] = 0
        fits[c] = fit(
            Y[:, c],
            variances=np.append(earlier[c].variances, variances) if earlier else variances,
            start=earlier[c].scores if earlier else None,
            offsets=-np.log(odds.sum(axis=1)) if logistic and Y.shape[1] > 1 else 0.0,
        )
        odds[:, c] = _odds(fits[c].scores)
    return [fits[c] for c in range(len(fits))]


def _odds(scores: Floats) -> Floats:
    odds: Floats = np.exp(scores.clip(-300, 300))
    return odds


def column_strengths(trend: Trend, rows: Rows) -> Floats:
    """For each column of the rows, the variance of its own curve."""
    T, strengths = term_matrix(trend.terms, rows), np.zeros(rows.values.shape[1])
    for j in np.unique(trend.terms.columns):
        own = np.flatnonzero(trend.terms.columns == j)
        strengths[j] = (T[:, own] @ trend.coefficients[own]).var(axis=0).sum()
    return strengths


def _strongest_terms(terms: Terms, rows: Rows, Y: Floats) -> Terms:
    """Those most correlated with the target, since the fit is cubic in their number."""
    T = term_matrix(terms, rows)
    strength = np.sum((T.T @ (Y - Y.mean(axis=0))) ** 2, axis=1) / (T.var(axis=0) + 1e-12)
    return terms.take(np.sort(np.argsort(-strength, kind="stable")[:_MAX_TERMS]))


def _inputs(terms: Terms, T: Design) -> tuple[Design, Floats, Ints, Ints]:
    """The ridge's inputs, how they mix the centred terms, their groups, and the groups' families.

    Beside each column's ramps stands their sum, a line in the column's ranks. Both kinds of line
    are standardised and penalised on their own, so that a straight relation costs little.
    """
    is_ramp = terms.shapes == RAMP
    curved = np.flatnonzero(np.bincount(terms.columns[is_ramp]) > 1)
    sums = is_ramp[:, None] & (terms.columns[:, None] == curved)
    X, shapes = T.beside(T @ (1.0 * sums)), np.append(terms.shapes, np.full(len(curved), _RANK))
    squares = np.einsum("ij,ij->j", X.dense, X.dense)
    deviations = np.append(np.zeros(X.n_sparse), np.sqrt(squares / len(X.dense)))
    scales = np.where((shapes == LINE) | (shapes == _RANK), 1 / (2 * deviations + 1e-12), 1.0)
    X.dense[:] *= scales[X.n_sparse :]
    keys = np.append(terms.columns, curved) * (_RANK + 1) + shapes
    distinct, groups = np.unique(keys, return_inverse=True)
    return X, np.hstack([np.eye(len(sums)), sums]) * scales, groups, distinct % (_RANK + 1)
