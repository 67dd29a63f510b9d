"""The estimate's two scales: numbers as they are, and classes as log-odds against the rest.

On either, a row's score is `base + gain * sum(share * residual)` over its neighbours.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from nearkin.runtime.arrays import Floats

_VARIANCE_FLOOR = 0.01  # keeps one surprise among near-certain rows from dominating
_PRIOR_MIX = 0.002
_MOST_CERTAIN = 1 - 1e-6


class Link(NamedTuple):
    """What turns the trend's scores into residuals, and corrected scores into the feature.

    `centre` is the mean of each output, so the prior for classes. `scale` is 0 for classes.
    """

    centre: Floats
    scale: float

    @classmethod
    def of(cls, outputs: Floats, is_classes: bool) -> "Link":
        if is_classes:
            n_classes = max(2, outputs.shape[1])
            return cls((outputs.sum(axis=0) + 1 / n_classes) / (len(outputs) + 1), 0.0)
        if not len(outputs):
            return cls(np.zeros(1), 1.0)
        low, high = outputs.min(), outputs.max()
        if low == high:
            return cls(np.array([low]), 1.0)
        return cls(outputs.mean(axis=0), float((outputs / (high - low)).std() * (high - low)))

    @property
    def is_classes(self) -> bool:
        return self.scale == 0

    def standardised(self, outputs: Floats) -> Floats:
        return outputs if self.is_classes else (outputs - self.centre) / self.scale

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

    def feature(self, scores: Floats) -> Floats:
        """The number; the log-odds of the second class; or each class's log share."""
        return self._logs(_probabilities(scores)) if self.is_classes else scores

    def prior(self) -> Floats:
        return self._logs(self.centre) if self.is_classes else self.centre

    def _logs(self, shares: Floats) -> Floats:
        mixed = shares + _PRIOR_MIX * (self.centre - shares)
        logs: Floats = logit(mixed) if len(self.centre) == 1 else np.log(mixed)
        return logs


def _probabilities(scores: Floats) -> Floats:
    shares: Floats = np.clip(expit(scores), 1 - _MOST_CERTAIN, _MOST_CERTAIN)
    return shares if shares.shape[1] == 1 else shares / np.cumsum(shares, axis=1)[:, -1:]


def _inverse_deviation(shares: Floats) -> Floats:
    return 1 / np.sqrt(shares * (1 - shares) + _VARIANCE_FLOOR)
