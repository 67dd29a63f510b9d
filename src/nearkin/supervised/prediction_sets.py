"""Conformal prediction sets, from the out-of-fold probabilities of the training rows.

A class is in a row's set if its probability reaches that class's threshold. The threshold is a low
quantile of what the class's own held-out rows got, so a rare class is covered as often as a common
one. See Sadinle, Lei and Wasserman (2019), Least ambiguous set-valued classifiers with bounded
error levels.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin.runtime.arrays import Bools, Floats, Ints
from nearkin.runtime.state import Node
from nearkin.supervised.targets import Target


class PredictionSets(NamedTuple):
    """Each held-out row's class, and the probability that it was given."""

    classes: Ints
    probabilities: Floats

    @classmethod
    def fit(cls, target: Target, predicted: Floats) -> "PredictionSets":
        classes = target.values.astype(np.int64)
        return cls(classes, predicted[np.arange(len(classes)), classes])

    def of(self, probabilities: Floats, coverage: float) -> Bools:
        """Whether each class is in each row's set."""
        n_classes = probabilities.shape[1]
        counts = np.bincount(self.classes, minlength=n_classes)
        # Classes with too few rows for a threshold of their own share one.
        is_rare = ~_are_enough(counts, coverage)
        thresholds = np.full(n_classes, self._threshold(is_rare[self.classes], coverage))
        for code in np.flatnonzero(~is_rare):
            thresholds[code] = self._threshold(self.classes == code, coverage)
        is_member: Bools = probabilities >= thresholds
        return is_member

    def _threshold(self, is_counted: Bools, coverage: float) -> float:
        """0 if the rows are too few to rule anything out."""
        own = self.probabilities[is_counted]
        if not _are_enough(len(own), coverage):
            return 0.0
        # One more row falls below the k-th of n with the chance k / (n + 1), as in this quantile.
        return float(np.quantile(own, 1 - coverage, method="weibull"))

    def save(self) -> dict[str, Any]:
        return {"classes": self.classes, "probabilities": self.probabilities}

    @classmethod
    def load(cls, node: Node, n_classes: int) -> "PredictionSets":
        classes = node["classes"].integers(None, below=n_classes)
        return cls(classes, node["probabilities"].floats(len(classes), low=0))


def _are_enough(n_rows: Any, coverage: float) -> Any:
    return n_rows / (n_rows + 1) >= coverage
