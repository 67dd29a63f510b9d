"""Shrinking to the constant where a model has no skill on held-out rows.

A prediction becomes `constant + share * (prediction - constant)`. The share is a posterior mean, as
in Bayesian model averaging. Beforehand, a share of 0 has half the probability, a share of 1 a
quarter, and all others the rest. Clear skill so leaves a prediction as it is.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from nearkin.runtime.arrays import Floats, Ints
from nearkin.supervised.targets import Target, row_losses

_SHARES = np.linspace(0, 1, 11)
_PRIOR = np.array([1 / 2, *[1 / 36] * 9, 1 / 4])


def skill_share(
    target: Target, cv_groups: Ints, predict: Callable[[float], Floats], *, are_later: bool
) -> float:
    """`predict` gives these held-out rows' numbers or class probabilities under a share.

    Rows that `are_later` cannot show a lack of skill. The model that they test has missed the
    latest changes, which the final one knows, and the constant is that of a past that has gone.
    """
    if are_later or not len(cv_groups):
        return 1.0
    return posterior_mean(_SHARES, _PRIOR, predict, target, cv_groups)


def posterior_mean(
    values: Floats,
    prior: Floats,
    predict: Callable[[float], Floats],
    target: Target,
    cv_groups: Ints,
) -> float:
    """Of a parameter that has one of these values, given its predictions for held-out rows."""
    weights = target.sample_weights / target.sample_weights.sum()
    losses = np.array([row_losses(target, predict(value)) for value in values])
    means = losses @ weights
    if not means.all():
        return float(values[means == 0].max())
    log_likelihoods = -means if target.n_classes else -np.log(means) / 2
    gains = (losses[0] - losses[-1]) / means.max()
    # In cross-validation each row also trains the models that the others test. That about doubles
    # the variance of a mean loss.
    n_effective = _effective_rows(gains, weights, cv_groups) / 2
    return float(values @ softmax(np.log(prior) + n_effective * log_likelihoods))


def _effective_rows(gains: Floats, weights: Floats, cv_groups: Ints) -> float:
    """Kish's effective sample size. A CV group whose rows gain alike counts as one row."""
    terms = weights * (gains - weights @ gains)
    codes = np.unique(cv_groups, return_inverse=True)[1]
    by_group = np.bincount(codes, terms)
    design_effect = max(float(by_group @ by_group / (terms @ terms + 1e-300)), 1.0)
    return float(1 / (weights @ weights) / design_effect)
