"""Weights for the terms of texts: sparse ridge regressions, stacked on held-out rows.

Each text column gets a few ridge regressions, which differ in their response and their penalty.
Each is fitted once on all rows, and once without each of some folds. Non-negative least squares on
the held-out scores then weighs them all. So every column in effect has a penalty of its own, and
text that explains no more than luck would gets no weight at all.

See Breiman (1996), Stacked regressions.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls
from scipy.sparse import csr_array
from scipy.special import expit

from nearkin.runtime.arrays import Array, Floats, Ints
from nearkin.supervised.terms import Texts

_N_FOLDS = 4
_PENALTIES = (0.3, 3.0)  # a third between them gained nothing
_N_ITERATIONS = 20  # 12 fell short on short texts
_SOLVED = 1e-12  # a squared residual, for a response of at most 1
_MIN_CURVATURE = 0.01


class Response(NamedTuple):
    """What a model is fitted to: numbers, or with `logistic` shares. `Y` has a column an output."""

    Y: Floats
    sample_weights: Floats
    cv_groups: Ints
    logistic: bool

    def take(self, rows: slice) -> "Response":
        """With sample weights whose mean is 1."""
        weights = self.sample_weights[rows]
        return Response(self.Y[rows], weights / weights.mean(), self.cv_groups[rows], self.logistic)


class TextFit(NamedTuple):
    """All arrays have a column for each output."""

    weights: dict[int, Floats]  # of the terms, for each text column that has any
    held_out: Floats  # each row's score, from the folds without it


def fit_text(texts: dict[int, Texts], response: Response, known: Floats | None = None) -> TextFit:
    """What the texts add to another model's `known` scores, if any."""
    ridges = {j: _Ridges(own, response) for j, own in texts.items()}
    weights = {j: np.zeros((own.n_terms, response.Y.shape[1])) for j, own in texts.items()}
    held_out = np.zeros(response.Y.shape)
    # Schwarz's penalty for using a text at all, over all outputs. It is doubled, since each row
    # also trains the models that the others test, which doubles the variance of a gain by luck.
    min_gain = 2 * np.log(response.Y.size)
    for output, y in enumerate(response.Y.T):
        scores = np.zeros(len(y)) if known is None else known[:, output]
        fitted = expit(scores) if response.logistic else scores
        errors = y - fitted
        curvatures = np.ones(len(y))
        if response.logistic:
            curvatures = np.maximum(fitted * (1 - fitted), _MIN_CURVATURE)

        # The errors show what is new in a text. The target is a more stable guide to its terms.
        responses = np.column_stack([y] if known is None else [y, errors])
        fits = [own.fit(responses) for own in ridges.values()]
        candidates = np.hstack([fit.held_out for fit in fits])
        row_weights = curvatures * response.sample_weights
        shares = _stack(candidates, errors / curvatures, scores, row_weights, len(fits), min_gain)
        held_out[:, output] = candidates @ shares
        for j, fit, own_shares in zip(texts, fits, np.split(shares, len(fits)), strict=True):
            weights[j][:, output] = fit.coefficients @ own_shares
    return TextFit({j: own for j, own in weights.items() if own.any()}, held_out)


def _stack(
    candidates: Floats,
    errors: Floats,
    known: Floats,
    row_weights: Floats,
    n_texts: int,
    min_gain: float,
) -> Floats:
    """The candidates' weights beside the `known` scores. Each text has as many.

    The weakest text is dropped until each gains `min_gain`, which is backward elimination.
    """
    columns = np.column_stack([np.ones(len(known)), known, candidates, known + errors])
    # This small triangle has the same least squares as the rows have, less their intercept.
    triangle = np.asarray(np.linalg.qr(np.sqrt(row_weights)[:, None] * columns, mode="r"))[1:, 1:]
    owners = np.repeat(np.arange(n_texts), candidates.shape[1] // n_texts)
    if len(columns) <= columns.shape[1]:  # too few rows
        return np.zeros(len(owners))

    def fitted(texts: set[int]) -> tuple[Floats, float]:
        """The weights, and their deviance with Akaike's penalty."""
        is_used = np.append(True, np.isin(owners, list(texts)))
        inputs = np.where(is_used, triangle[:, :-1], 0.0)
        weights, left = nnls(inputs, triangle[:, -1], maxiter=100 * len(is_used))
        shares = weights[1:]
        return shares, len(errors) * np.log(left**2 + 1e-300) + 2 * np.count_nonzero(shares)

    kept = set(range(n_texts))
    while kept:
        shares, deviance = fitted(kept)
        without, weakest = min((fitted(kept - {text})[1], text) for text in kept)
        if without - deviance > min_gain:
            return shares
        kept.remove(weakest)
    return np.zeros(len(owners))


class _RidgeFits(NamedTuple):
    """Both have a column for each response and penalty."""

    coefficients: Array
    held_out: Array


class _Ridges:
    """The ridge regressions of one text column, which are solved side by side in float32."""

    def __init__(self, texts: Texts, response: Response) -> None:
        # Rows with the same text share their products.
        distinct, self._places = np.unique(texts.places, return_inverse=True)
        self._tfidf = texts.tfidf[distinct].astype(np.float32)
        self._by_term = self._tfidf.T.tocsr()
        n_rows = len(self._places)
        self._rows_of_text = csr_array((np.ones(n_rows, "f4"), (self._places, np.arange(n_rows))))

        # The CV groups are dealt in turn, in the order in which they appear.
        _, firsts, codes = np.unique(response.cv_groups, return_index=True, return_inverse=True)
        self._folds = np.argsort(np.argsort(firsts))[codes] % _N_FOLDS
        self._weights = response.sample_weights
        is_used = self._folds[:, None] != np.arange(_N_FOLDS + 1)  # The last fit uses every row.
        self._roots = np.where(is_used, np.sqrt(self._weights)[:, None], 0).astype(np.float32)

    def fit(self, responses: Floats) -> _RidgeFits:
        centred = responses - np.average(responses, axis=0, weights=self._weights)
        scale = np.abs(centred).max() or 1.0  # so that float32 cannot overflow
        # A column for each response, within that for each penalty, and within that for each fold.
        n_fits = responses.shape[1] * len(_PENALTIES)
        n_each = _N_FOLDS + 1
        Y = np.repeat(centred / scale, len(_PENALTIES) * n_each, axis=1).astype(np.float32)
        penalties = np.tile(np.repeat(np.array(_PENALTIES, np.float32), n_each), responses.shape[1])
        coefficients = self._solve(Y, np.tile(self._roots, n_fits), penalties)

        scores = (self._tfidf @ coefficients).reshape(-1, n_fits, n_each)
        of_all_rows = coefficients[:, _N_FOLDS::n_each]
        return _RidgeFits(scale * of_all_rows, scale * scores[self._places, :, self._folds])

    def _solve(self, Y: Array, roots: Array, penalties: Array) -> Array:
        """By conjugate gradients on the dual: (R X X' R + penalty) a = R y, and b = X' R a."""
        duals = np.zeros_like(Y)
        residuals = roots * Y
        directions = residuals.copy()
        squares = _column_products(residuals, residuals)
        for _ in range(_N_ITERATIONS):
            scores = self._tfidf @ self._term_sums(roots * directions)
            mapped = roots * scores[self._places] + penalties * directions
            steps = _ratios(squares, _column_products(directions, mapped))
            duals += steps * directions
            residuals -= steps * mapped
            earlier = squares
            squares = _column_products(residuals, residuals)
            directions = residuals + _ratios(squares, earlier) * directions
        return self._term_sums(roots * duals)

    def _term_sums(self, values: Array) -> Array:
        """X' values."""
        sums: Array = self._by_term @ (self._rows_of_text @ values)
        return sums


def _column_products(a: Array, b: Array) -> Array:
    products: Array = np.einsum("ij,ij->j", a, b)
    return products


def _ratios(a: Array, b: Array) -> Array:
    """0 for a system that is solved, which then stays as it is."""
    ratios: Array = np.divide(a, b, out=np.zeros_like(a), where=b > _SOLVED)
    return ratios
