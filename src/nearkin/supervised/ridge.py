"""Bayesian ridge regression, linear or logistic, in which each group of inputs learns its penalty.

The coefficients b of a group are normal with mean 0 and one variance v. MacKay's fixed point for
the largest evidence, here shrunk towards the variance of the group's family, is

    v = (sum of b^2 + shrinkage * the family's v) / (effective number of b + shrinkage).

Useless columns so fade away, which is automatic relevance determination. A logistic model takes
one step of iteratively reweighted least squares (IRLS) between two such updates.

See MacKay (1992), Bayesian interpolation; and Bishop (2006), Pattern Recognition and Machine
Learning, sections 3.5 and 4.3.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.special import expit, logit

from nearkin.runtime.arrays import Floats, Ints
from nearkin.supervised.design import Design

_NEWTON_WARM_UP = 2  # more rounds, for a logistic fit that has no start
_MAX_HALVINGS = 6
_STALE_CURVATURE = 0.15  # its mean change, from which the Hessian is made anew
_MIN_NOISE = 1e-6  # of a target with variance 1; keeps the system well conditioned


@dataclass(frozen=True)
class RidgeFit:
    coefficients: Floats
    intercept: float
    variances: Floats  # of each group
    scores: Floats  # of the training rows
    left_out: Floats  # each training row's score, had it been left out


class _Prior(NamedTuple):
    groups: Ints  # of each coefficient
    families: Ints  # of each group
    variances: Floats  # of each group, as the evidence has them
    relevance: Floats  # of each group: a factor up to 1, by which it fades

    @property
    def coefficient_variances(self) -> Floats:
        return (self.variances * self.relevance)[self.groups]


class _Posterior(NamedTuple):
    """The normal distribution of the coefficients, given the prior and the noise's variance."""

    coefficients: Floats
    intercept: float
    root: Floats  # an upper triangle R, of which R R' is the covariance
    noise: float


class _LeastSquares:
    """A weighted least-squares problem, centred so that its intercept has no penalty."""

    def __init__(self, X: Design, weights: Floats, *, in_float32: bool) -> None:
        self._X = X
        self._weights = weights
        self._total_weight = weights.sum()
        self._means = X.sums(weights) / self._total_weight
        centring = self._total_weight * np.outer(self._means, self._means)
        self._gram = X.gram(weights, in_float32=in_float32) - centring

    def set_response(self, response: Floats) -> None:
        self._response = response
        self._response_mean = self._weights @ response / self._total_weight
        centred = response - self._response_mean
        self._moments = self._X.sums(self._weights * centred)
        self._total_squares = self._weights @ centred**2

    def solve(self, prior: _Prior, noise: float) -> _Posterior:
        precision = self._gram / noise
        precision.flat[:: len(precision) + 1] += 1 / prior.coefficient_variances
        root = _inverse_root(precision)
        coefficients = root @ (root.T @ self._moments) / noise
        intercept = self._response_mean - self._means @ coefficients
        return _Posterior(coefficients, intercept, root, noise)

    def scores(self, posterior: _Posterior) -> Floats:
        return self._X @ posterior.coefficients + posterior.intercept

    def residual_squares(self, coefficients: Floats) -> float:
        explained = coefficients @ (2 * self._moments - self._gram @ coefficients)
        return float(self._total_squares - explained)

    def result(self, posterior: _Posterior, prior: _Prior, n_left_out: int) -> RidgeFit:
        """Leaving out a row of leverage h moves its score by h / (1 - h) times its residual."""
        scores = self.scores(posterior)
        first = slice(n_left_out)
        variances = self._X.squared_lengths(self._means, posterior.root, n_left_out)
        leverages = self._weights[first] * (variances / posterior.noise + 1 / self._total_weight)
        leverages = np.minimum(leverages, 0.99)
        residuals = self._response[first] - scores[first]
        left_out = scores[first] - leverages / (1 - leverages) * residuals
        return RidgeFit(
            posterior.coefficients, float(posterior.intercept), prior.variances, scores, left_out
        )


def fit_ridge(
    X: Design,
    y: Floats,
    groups: Ints,
    families: Ints,
    variances: Floats,
    *,
    logistic: bool,
    relevance: Floats | float = 1.0,
    start: Floats | None = None,
    offsets: Floats | float = 0.0,
    n_left_out: int = 0,
    sample_weights: Floats | float = 1.0,
) -> RidgeFit:
    """Fit roughly centred `X` to a standardised `y`, or to probabilities.

    `groups` has an entry for each column of `X`. `families`, the starting `variances` and
    `relevance` have one for each group. Only the first `n_left_out` rows get `left_out`. A logistic
    model goes on from the scores in `start`, and `offsets` are added to its scores.
    """
    prior = _Prior(groups, families, variances, np.ones(len(families)) * relevance)
    weights = np.ones(len(y)) * sample_weights
    if logistic:
        return _fit_logistic(X, y, weights, prior, start, offsets, n_left_out)
    return _fit_linear(X, y, weights, prior, n_left_out)


def _fit_linear(X: Design, y: Floats, weights: Floats, prior: _Prior, n_left_out: int) -> RidgeFit:
    problem = _LeastSquares(X, weights, in_float32=False)
    problem.set_response(y)
    posterior = problem.solve(prior, noise=0.3)
    for _ in range(4):
        prior, n_effective = _updated_prior(prior, posterior, shrinkage=0.5)
        degrees_of_freedom = max(len(y) - n_effective - 1, 1)
        noise = problem.residual_squares(posterior.coefficients) / degrees_of_freedom
        posterior = problem.solve(prior, max(noise, _MIN_NOISE))
    return problem.result(posterior, prior, n_left_out)


def _fit_logistic(
    X: Design,
    y: Floats,
    weights: Floats,
    prior: _Prior,
    start: Floats | None,
    offsets: Floats | float,
    n_left_out: int,
) -> RidgeFit:
    # Where few columns tell classes apart, the others must fade fully. That takes more updates
    # than a linear fit has, and less shrinkage.
    n_updates = 6
    scores = start
    if scores is None:
        scores = np.full(len(y), logit(y.mean()))
        n_updates += _NEWTON_WARM_UP
    newton = _NewtonSteps(X, y, weights)
    problem = newton.problem(scores, offsets)
    posterior = problem.solve(prior, noise=1.0)
    for _ in range(n_updates):
        proposed = problem.scores(posterior)
        scores = _halve_step(scores + offsets, proposed + offsets, y, weights) - offsets
        prior, _ = _updated_prior(prior, posterior, shrinkage=0.05)
        problem = newton.problem(scores, offsets)
        posterior = problem.solve(prior, noise=1.0)
    return problem.result(posterior, prior, n_left_out)


class _NewtonSteps:
    """The problems whose solutions are Newton's steps for the log-loss.

    The Hessian is most of the work, and is needed only roughly. So it is kept while the rows'
    curvatures change little, which is the chord method, and leads to the same solution.
    """

    def __init__(self, X: Design, y: Floats, weights: Floats) -> None:
        self._X = X
        self._y = y
        self._weights = weights
        self._curvatures = np.zeros(len(y))

    def problem(self, scores: Floats, offsets: Floats | float) -> _LeastSquares:
        fitted = expit(scores + offsets)
        curvatures = np.maximum(fitted * (1 - fitted), 1e-4)
        change = self._weights @ np.abs(curvatures - self._curvatures)
        if change > _STALE_CURVATURE * (self._weights @ curvatures):
            self._curvatures = curvatures
            self._problem = _LeastSquares(self._X, curvatures * self._weights, in_float32=True)
        self._problem.set_response(scores + (self._y - fitted) / self._curvatures)
        return self._problem


def _updated_prior(prior: _Prior, posterior: _Posterior, shrinkage: float) -> tuple[_Prior, float]:
    """MacKay's update, and the effective number of all coefficients: those that the data determine.

    The family's variance counts as `shrinkage` coefficients of each group.
    """
    groups, families, *_ = prior
    posterior_variances = np.einsum("ij,ij->i", posterior.root, posterior.root)
    n_effective = np.bincount(
        groups, np.maximum(1 - posterior_variances / prior.coefficient_variances, 0)
    )
    squares = np.bincount(groups, posterior.coefficients**2)
    family_squares = np.bincount(families, squares) + 1e-4
    family_variances = family_squares / (np.bincount(families, n_effective) + 1e-2)
    variances = (squares + shrinkage * family_variances[families]) / (n_effective + shrinkage)
    return prior._replace(variances=variances), float(n_effective.sum())


def _halve_step(earlier: Floats, scores: Floats, y: Floats, weights: Floats) -> Floats:
    """Halve Newton's step while that fits much better, since for a rare class it overshoots."""
    loss = _log_loss(scores, y, weights)
    for _ in range(_MAX_HALVINGS):
        halved = (earlier + scores) / 2
        halved_loss = _log_loss(halved, y, weights)
        if halved_loss > loss * 0.95:
            break
        scores = halved
        loss = halved_loss
    return scores


def _log_loss(scores: Floats, y: Floats, weights: Floats) -> float:
    return float(weights @ (softplus(scores) - y * scores))


def softplus(scores: Floats) -> Floats:
    """log(1 + exp(scores)), several times as fast as `np.logaddexp`."""
    values: Floats = np.maximum(scores, 0) + np.log1p(np.exp(-abs(scores)))
    return values


def _inverse_root(matrix: Floats) -> Floats:
    """The upper triangle R with R R' the inverse of a positive definite matrix, which it ruins."""
    if not len(matrix):
        return matrix
    # Transposed, the symmetric matrix is in Fortran's order, so LAPACK works in place.
    factor, failure = lapack.dpotrf(matrix.T, overwrite_a=True)
    if failure:
        raise np.linalg.LinAlgError("The matrix is not positive definite.")
    root: Floats = lapack.dtrtri(factor, overwrite_c=True)[0]
    return root
