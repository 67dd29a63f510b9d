"""Linear and logistic regression in which each group of inputs learns its own penalty.

A group's coefficients are taken as draws with one variance, which is set by MacKay's updates of
the evidence and drawn towards that of the group's family. Useless columns so fade away.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack
from scipy.special import expit, logit

from nearkin.runtime.arrays import Floats, Ints
from nearkin.supervised.design import Design

# For numbers and for classes. Where few columns tell classes apart, the others must fade fully.
_ROUNDS = 5, 7
_FAMILY_PULLS = 0.5, 0.05  # the family's variance counts as this many coefficients of each group
_NEWTON_WARM_UP = 2
_MAX_HALVINGS = 6
_MIN_NOISE = 1e-6  # of a target with variance 1; keeps the system well conditioned


@dataclass(frozen=True)
class RidgeFit:
    coefficients: Floats
    intercept: float
    variances: Floats  # of each group
    scores: Floats  # of the training rows
    left_out: Floats  # each training row's score, had it been left out


def fit_ridge(
    X: Design,
    y: Floats,
    groups: Ints,
    families: Ints,
    variances: Floats,
    *,
    logistic: bool,
    start: Floats | None = None,
    offsets: Floats | float = 0.0,
    n_left_out: int = 0,
    sample_weights: Floats | float = 1.0,
) -> RidgeFit:
    """Fit roughly centred `X` to a standardised `y`, or to probabilities.

    `groups` has an entry for each column of `X`; `families` and the starting `variances` have one
    for each group. `start` holds earlier scores. Only the first `n_left_out` rows get `left_out`.
    `offsets` are added to a logistic model's scores.
    """
    n_rows = len(y)
    scores = np.full(n_rows, logit(y.mean()) if logistic else 0.0) if start is None else start
    noise, weights, response = 1.0 if logistic else 0.3, np.ones(n_rows) * sample_weights, y
    pull = _FAMILY_PULLS[logistic]
    n_rounds = _ROUNDS[logistic] + _NEWTON_WARM_UP * (logistic and start is None)
    for round_ in range(n_rounds):
        if logistic:
            fitted = expit(scores + offsets)
            curvatures = np.maximum(fitted * (1 - fitted), 1e-4)
            weights, response = curvatures * sample_weights, scores + (y - fitted) / curvatures
        if logistic or round_ == 0:
            total = weights.sum()
            means, mean = X.sums(weights) / total, weights @ response / total
            # A logistic model needs its Hessian anew in each round, and only roughly.
            gram = X.gram(weights, is_rough=logistic) - total * np.outer(means, means)
            moments = X.sums(weights * (response - mean))
            squares = weights @ (response - mean) ** 2
        root = _inverse_root(gram / noise + np.diag(1 / variances[groups]))
        coefficients = root @ (root.T @ moments) / noise
        if logistic or round_ == n_rounds - 1:
            intercept = mean - means @ coefficients
            earlier, scores = scores, X @ coefficients + intercept
        if round_ == n_rounds - 1:
            break
        if logistic:
            scores = _damped(earlier + offsets, scores + offsets, y, sample_weights) - offsets
        # How many coefficients of each group the data determine, and their sum of squares.
        uncertain = np.einsum("ij,ij->i", root, root) / variances[groups]
        determined = np.bincount(groups, np.maximum(1 - uncertain, 0))
        sizes = np.bincount(groups, coefficients**2)
        shared = (np.bincount(families, sizes) + 1e-4) / (np.bincount(families, determined) + 1e-2)
        variances = (sizes + pull * shared[families]) / (determined + pull)
        if not logistic:
            residual = squares - coefficients @ (2 * moments - gram @ coefficients)
            noise = max(residual / max(n_rows - determined.sum() - 1, 1), _MIN_NOISE)
    first = slice(n_left_out)
    leverage = weights[first] * (X.squared_lengths(means, root, n_left_out) / noise + 1 / total)
    leverage = np.minimum(leverage, 0.99)
    left_out = scores[first] - leverage / (1 - leverage) * (response - scores)[first]
    return RidgeFit(coefficients, float(intercept), variances, scores, left_out)


def _damped(earlier: Floats, scores: Floats, y: Floats, weights: Floats | float) -> Floats:
    """Halve Newton's step while that fits much better, since for a rare class it overshoots."""

    def deviance(each: Floats) -> float:
        return float(
            np.sum(weights * (np.maximum(each, 0) + np.log1p(np.exp(-abs(each))) - y * each))
        )

    best = deviance(scores)
    for _ in range(_MAX_HALVINGS):
        if (halved := deviance((earlier + scores) / 2)) > best * 0.95:
            break
        scores, best = (earlier + scores) / 2, halved
    return scores


def _inverse_root(matrix: Floats) -> Floats:
    """R with R R' the inverse of a positive definite matrix."""
    root: Floats = lapack.dtrtri(np.linalg.cholesky(matrix).T)[0] if len(matrix) else matrix
    return root
