"""Stacking: how two models' outputs become one estimate, fitted on rows that neither has seen.

The outputs are an array (row, class, output), with one class for regression. Numbers get a convex
mean. Classes get a multinomial logistic regression with one slope for each output.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from nearkin.runtime.arrays import Bools, Floats, Ints
from nearkin.supervised.copies import MIN_CELL
from nearkin.supervised.links import Bounds, Link
from nearkin.supervised.skill import skill_share
from nearkin.supervised.targets import Target

# The means and deviations of normal priors, by the number of outputs. They matter while few rows
# are held out.
_PRIOR_WEIGHTS = {1: [1.0], 2: [0.45, 0.55]}
_PRIOR_SLOPES = {1: [1.0], 4: [0.5, 1.0, 0.15, 0.2]}
_WEIGHT_DEVIATION = 0.25
_SLOPE_DEVIATIONS = {1: [0.5], 4: [0.2, 0.8, 0.1, 0.15]}
_INTERCEPT_DEVIATION = 0.1


class HeldOut(NamedTuple):
    """The models' outputs for rows that they have not seen, and those rows' targets."""

    outputs: Floats
    targets: Floats
    sample_weights: Floats
    cv_groups: Ints

    @classmethod
    def joined(cls, parts: list["HeldOut"]) -> "HeldOut":
        return cls(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))


class Stack(NamedTuple):
    """`outputs @ weights + intercepts`, drawn towards a row's copies, and kept within bounds.

    `intraclass_correlation` is the share of a row's squared error that its copies have in common.
    `duplicate_share` is the share of copied rows whose copies all have the very same target.
    """

    weights: Floats
    intercepts: Floats
    intraclass_correlation: float = 0.0
    duplicate_share: float = 1.0
    bounds: Bounds = Bounds()

    def scores(self, outputs: Floats) -> Floats:
        scores: Floats = np.cumsum(outputs * self.weights, axis=2)[:, :, -1] + self.intercepts
        return scores

    def predict(self, outputs: Floats) -> Floats:
        """A column of numbers, or of shares for each class."""
        scores = self.scores(outputs)
        if scores.shape[1] == 1:
            return scores
        shares: Floats = np.exp(np.maximum(scores - scores.max(axis=1, keepdims=True), -100))
        shares /= np.cumsum(shares, axis=1)[:, -1:]
        return shares

    def credibility(self, n_copies: Ints) -> Floats:
        """Bühlmann's credibility of the mean target of so many copies, against a prediction."""
        worth = self.intraclass_correlation / (1 - self.intraclass_correlation)
        # Many equal rows may be different cases, however well true copies agree.
        odds: Floats = np.where(n_copies < MIN_CELL, worth, min(worth, 1.0)) * n_copies
        return odds / (odds + 1)

    def estimate(self, predicted: Floats, is_beyond: Bools) -> Floats:
        """A number within its bounds, the second class's log-odds, or each class's log share."""
        if predicted.shape[1] == 1:
            lows, highs = self.bounds.of_rows(is_beyond)
            return np.clip(predicted, lows[:, None], highs[:, None])
        logs: Floats = np.log(predicted)
        return logs if logs.shape[1] > 2 else logs[:, 1:] - logs[:, :1]


def by_class(estimates: Floats) -> Floats:
    """A score for each class, also where two classes share one column of log-odds."""
    return estimates if estimates.shape[1] > 1 else np.hstack([-estimates, estimates]) / 2


def probabilities_of(estimates: Floats) -> Floats:
    """Each class's probability, from the estimate's log-odds or log shares."""
    probabilities: Floats = softmax(by_class(estimates), axis=1)
    return probabilities


def all_shares(shares: Floats) -> Floats:
    """A share for each class, also where two classes share one column."""
    return shares if shares.shape[1] > 1 else np.hstack([1 - shares, shares])


def class_outputs(kriged: Floats, votes: Floats, link: Link) -> list[Floats]:
    """The learned-metric GP's outputs, from its kriged class shares and its neighbours' votes.

    Kriging is linear, so it gives about 0 for every unlikely class. The logs tell those apart.
    """
    floor = np.minimum(0.01, all_shares(link.centre[None]) / 4)
    kriged = all_shares(kriged)
    votes = all_shares(votes)
    return [kriged, np.log(np.clip(kriged, floor, 1)), np.log(np.maximum(votes, 0) + floor / 5)]


def fit_stack(
    held: HeldOut, link: Link, target: Target, copy_errors: Floats, *, are_later: bool
) -> Stack:
    """`target` is that of all the split's rows, which gives the constant.

    `copy_errors` are squared differences between the targets of copies, halved.
    """
    outputs, targets, sample_weights, cv_groups = held
    if link.is_classes:
        full = _fit_classes(held, link)
        constant = by_class(link.prior()[None])[0]
    else:
        full = _fit_numbers(held, link)
        constant = np.average(target.values, weights=target.sample_weights, keepdims=True)

    def shrunk(share: float) -> Stack:
        return Stack(share * full.weights, share * full.intercepts + (1 - share) * constant)

    def predict(share: float) -> Floats:
        predicted = shrunk(share).predict(outputs)
        return predicted if link.is_classes else predicted[:, 0]

    share = skill_share(
        Target(targets, target.classes, sample_weights), cv_groups, predict, are_later=are_later
    )
    stack = shrunk(share)
    errors = stack.predict(outputs)
    if link.is_classes:
        errors[np.arange(len(errors)), targets.astype(np.int64)] -= 1
    else:
        errors -= targets[:, None]
    usual = sample_weights @ (errors**2).sum(axis=1) / (sample_weights.sum() or 1)
    if not usual:
        return stack
    # As if two more pairs of copies had agreed no better than any two rows' errors do.
    apart = (copy_errors.sum() / usual + 2) / (len(copy_errors) + 2)
    return stack._replace(intraclass_correlation=float(np.clip(1 - apart, 0, 0.98)))


def _fit_numbers(held: HeldOut, link: Link) -> Stack:
    _, targets, sample_weights, _ = held
    members = held.outputs[:, 0]
    weights = np.array(_PRIOR_WEIGHTS[members.shape[1]])
    smearing = np.ones(members.shape[1])
    if link.origin is not None and len(targets):
        # Duan's smearing, as a ratio: the mean of logs would come back as a median.
        smearing = (
            sample_weights @ (targets - link.origin) / (sample_weights @ (members - link.origin))
        )
        members = link.origin + smearing * (members - link.origin)
    errors = targets - members @ weights
    unit = np.abs(errors).max(initial=0)
    if len(weights) == 2 and unit:
        errors = errors / unit
        gaps = (members[:, 1] - members[:, 0]) / unit
        # The least-squares step from the prior weights, shrunk by its own sandwich variance.
        terms = sample_weights * gaps * errors
        size = sample_weights @ gaps**2
        step = terms.sum() * size / (size**2 + terms @ terms / _WEIGHT_DEVIATION**2 + 1e-300)
        weights = np.clip(weights + np.array([-step, step]), 0, 1)
    weights *= smearing
    return Stack(weights, np.array([(link.origin or 0.0) * (1 - weights.sum())]))


def _fit_classes(held: HeldOut, link: Link) -> Stack:
    """Each output counts by what it adds to the prior, so that slopes of 0 give the prior."""
    n_rows, n_classes, n_outputs = held.outputs.shape
    prior = link.centre[None]
    neutral = [by_class(link.prior()[None]), *class_outputs(prior, prior, link)]
    offsets = np.stack(neutral[:n_outputs], axis=2)[0]
    evidence = held.outputs - offsets
    own = np.arange(n_rows), held.targets.astype(np.int64)
    usual = np.append(_PRIOR_SLOPES[n_outputs], np.zeros(n_classes))
    deviations = np.append(_SLOPE_DEVIATIONS[n_outputs], np.full(n_classes, _INTERCEPT_DEVIATION))

    def loss(changes: Floats) -> tuple[float, Floats]:
        slopes, intercepts = np.split(usual + deviations * changes, [n_outputs])
        logs = log_softmax(evidence @ slopes + offsets[:, 0] + intercepts, axis=1)
        errors = np.exp(logs)
        errors[own] -= 1
        errors *= held.sample_weights[:, None]
        gradient = np.append(errors.ravel() @ evidence.reshape(-1, n_outputs), errors.sum(axis=0))
        return changes @ changes / 2 - held.sample_weights @ logs[
            own
        ], deviations * gradient + changes

    limits = [(low, None) for low in -usual[:n_outputs] / deviations[:n_outputs]]
    limits += [(None, None)] * n_classes
    found = minimize(loss, 0 * usual, jac=True, method="L-BFGS-B", bounds=limits, tol=1e-6).x
    slopes, intercepts = np.split(usual + deviations * found, [n_outputs])
    return Stack(slopes, offsets[:, 0] - offsets @ slopes + intercepts)
