"""The scale on which a target is learned: as it is, as a shifted log, or as log-odds for classes.

On any of them a model's score is `base + gain * sum(kriging weight * residual)`.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from nearkin.runtime.arrays import Bools, Floats, Ints
from nearkin.supervised.targets import Target

TARGET_SCALES = ("auto", "linear", "log")
_VARIANCE_FLOOR = 0.01  # keeps one surprise among near-certain rows from dominating
_PRIOR_MIX = 0.002
_MAX_CERTAIN = 1 - 1e-6
_SKEW = 1.5  # the upper tail over the lower one, from which a target counts as skewed
_TIED_AT_BOUND = 0.02


class Link(NamedTuple):
    """What turns the trend's scores into residuals, and corrected scores into the estimate.

    `centre` is the mean of each output, so the prior for classes. `scale` is 0 for classes. With
    an `origin`, both are those of the log of the target less that, which reaches up to `top`.
    """

    centre: Floats
    scale: float
    origin: float | None = None
    top: float = np.inf

    @classmethod
    def of(cls, target: Target, rows: Ints, origin: float | None = None) -> "Link":
        outputs = target.outputs(rows)
        weights = target.sample_weights[rows]
        if target.n_classes:
            return cls((weights @ outputs + 1 / target.n_classes) / (weights.sum() + 1), 0.0)
        if not len(outputs):
            return cls(np.zeros(1), 1.0)
        outputs = outputs if origin is None else np.log(outputs - origin)
        low = outputs.min()
        high = outputs.max()
        if low == high:
            return cls(np.array([low]), 1.0, origin, high)
        scale = float((outputs / (high - low)).std() * (high - low))
        return cls(np.average(outputs, axis=0, weights=weights), scale, origin, high + scale / 2)

    @property
    def is_classes(self) -> bool:
        return self.scale == 0

    def standardised(self, outputs: Floats) -> Floats:
        """Less their mean, and unless they are classes with a deviation of 1."""
        outputs = outputs if self.origin is None else np.log(outputs - self.origin)
        return (outputs - self.centre) / (self.scale or 1.0)

    def residuals(self, outputs: Floats, trend: Floats) -> Floats:
        """Of about equal variance everywhere, as kriging assumes."""
        if not self.is_classes:
            return self.standardised(outputs) - trend
        shares = _probabilities(trend)
        return (outputs - shares) * _inverse_deviation(shares)

    def base_and_gain(self, trend: Floats) -> tuple[Floats, Floats]:
        if not self.is_classes:
            return self.centre + self.scale * trend, np.full(trend.shape, self.scale)
        shares = _probabilities(trend)
        return logit(shares), _inverse_deviation(shares)

    def estimate(self, scores: Floats) -> Floats:
        """A number in its own units, the second class's log-odds, or each class's log share."""
        if self.is_classes:
            return self._logs(_probabilities(scores))
        return scores if self.origin is None else self.origin + np.exp(np.minimum(scores, self.top))

    def prior(self) -> Floats:
        return self._logs(self.centre) if self.is_classes else self.estimate(self.centre)

    def _logs(self, shares: Floats) -> Floats:
        mixed = shares + _PRIOR_MIX * (self.centre - shares)
        logs: Floats = logit(mixed) if len(self.centre) == 1 else np.log(mixed)
        return logs


def _probabilities(scores: Floats) -> Floats:
    shares: Floats = np.clip(expit(scores), 1 - _MAX_CERTAIN, _MAX_CERTAIN)
    return shares if shares.shape[1] == 1 else shares / np.cumsum(shares, axis=1)[:, -1:]


def _inverse_deviation(shares: Floats) -> Floats:
    return 1 / np.sqrt(shares * (1 - shares) + _VARIANCE_FLOOR)


def is_skewed(values: Floats) -> bool:
    """Whether the upper tail is much the longer. It ignores origin and unit."""
    low, median, high = np.quantile(values, [0.025, 0.5, 0.975])
    return bool(high - median > _SKEW * (median - low))


def log_origin(values: Floats, is_asked: bool) -> float:
    """The threshold of the three-parameter lognormal, under which the tails' logs are equally long.

    A positive target gets plain logs if the user asks for them, or if the threshold is near 0.
    Amounts grow and decline by ratios, and only plain logs carry that beyond the training range.
    """
    least = float(values.min())
    low, median, high = np.quantile(values - least, [0.025, 0.5, 0.975])
    bend = low + high - 2 * median
    threshold = (low / bend) * high - (median / bend) * median if bend > 0 else 0.0
    margin = max(-threshold, np.mean(values - least) / 50, np.spacing(abs(least)) * 4) or 1.0
    if least > 0 and (is_asked or least / 2 < margin < 2 * least):
        return 0.0
    return least - float(margin)


class Bounds(NamedTuple):
    """Where a prediction stays. The outer bounds are for a row beyond some number's range."""

    low: float = -np.inf
    high: float = np.inf
    outer_low: float = -np.inf
    outer_high: float = np.inf

    def of_rows(self, is_beyond: Bools) -> tuple[Floats, Floats]:
        lows = np.where(is_beyond, self.outer_low, self.low)
        return lows, np.where(is_beyond, self.outer_high, self.high)


def bounds(values: Floats) -> Bounds:
    """The estimate stays above a skewed target's least value, and within an end where many tie.

    A drift may carry on past either, unless the ties are a spike, as at a real floor or cap.
    """
    distinct, counts = np.unique(values, return_counts=True)
    low, high = distinct[[0, -1]].tolist()
    is_tied = counts[[0, -1]] > max(2, _TIED_AT_BOUND * len(values))
    is_spike = is_tied & (counts[[0, -1]] > 2 * np.median(counts))
    has_floor = is_tied[0] or is_skewed(values)
    outer_low = 0.0 if has_floor and low >= 0 else -np.inf  # an amount is never negative
    return Bounds(
        low=low if has_floor else -np.inf,
        high=high if is_tied[1] else np.inf,
        outer_low=low if is_spike[0] else outer_low,
        outer_high=high if is_spike[1] else np.inf,
    )
