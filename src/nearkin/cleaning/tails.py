"""How far out in its tails a number lies, on one scale for every column.

Each tail is a generalised Pareto distribution above a threshold (peaks over threshold), whose shape
is Pickands' estimate from three quantiles. A few wrong values hardly move those.
"""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from nearkin.cleaning.base import RARE
from nearkin.metrics.scales import without_wild_values
from nearkin.runtime.arrays import Floats
from nearkin.runtime.state import Node
from nearkin.table.summary import Summary

_MIN_SHAPE = 0.2  # The estimate is noisy, and too light a tail would give false alarms.


class Tail(NamedTuple):
    """The upper tenth of some values."""

    threshold: float
    scale: float
    shape: float

    @classmethod
    def of(cls, summary: Summary, step: float) -> Self:
        """`step` is the least difference that the values can show."""
        threshold, half, quarter = summary.quantiles(1 - RARE * np.array([2, 1, 0.5])).tolist()
        spacing = max(half - threshold, step / 2, np.finfo(float).tiny)
        growth = np.clip((quarter - half) / spacing, 2**_MIN_SHAPE, 2)
        shape = float(np.log2(growth))
        return cls(threshold, float(spacing * shape / (growth - 1)), shape)

    def ratios(self, values: Floats) -> Floats:
        """1 up to the threshold. Beyond it, one in this many of the tail's values lies as far."""
        with np.errstate(over="ignore"):
            beyond = np.maximum(values - self.threshold, 0) / self.scale
        # The limit only keeps the power finite.
        return np.asarray(np.minimum(1 + self.shape * beyond, 1e20) ** (1 / self.shape))

    @classmethod
    def load(cls, node: Node) -> Self:
        threshold, scale, shape = node.entries(3)
        return cls(threshold.number(), scale.number(1e-320), shape.number(_MIN_SHAPE / 2, 1))


class Tails(NamedTuple):
    """Both tails, and for a positive amount also the lower one of its logarithm.

    Such a value may be far too small for its column, and yet not far from it.
    """

    upper: Tail
    lower: Tail
    log_lower: Tail | None = None

    @classmethod
    def of(cls, values: Floats, step: float, *, is_amount: bool = False) -> Self:
        """From values of which at least one is finite."""
        summary = Summary(*np.unique(values[np.isfinite(values)], return_counts=True), 0)
        n_rows = summary.counts.sum()
        mode = summary.counts.argmax()
        is_fixed = len(summary.values) <= 3 and summary.counts[mode] > (1 - 2 * RARE) * n_rows
        if is_amount and is_fixed and summary.values[mode]:
            # A fixed fee has no spread, so only its own size can say how far off another is.
            summary = summary.take(slice(mode, mode + 1))
            step = abs(summary.values[0])
        usual = without_wild_values(summary)
        # Where one value has most rows, as zero often has, the others must still give the scale.
        usual = replace(usual, counts=np.minimum(usual.counts, max(1, int(RARE * n_rows))))
        mirrored = Summary(-usual.values[::-1], usual.counts[::-1], 0)
        tails = cls(Tail.of(usual, step), Tail.of(mirrored, step))
        (low,) = usual.quantiles(np.array([RARE]))
        if not is_amount or low <= 0:
            return tails
        logs = replace(mirrored, values=_minus_log(-mirrored.values, low))
        return tails._replace(log_lower=Tail.of(logs, step / (low + step)))

    def for_dates(self) -> Self:
        """Time moves on, so a date may lie beyond the others by as much as they span."""
        span = max(self.upper.threshold + self.lower.threshold, self.upper.scale)
        return self._replace(upper=self.upper._replace(scale=span / 4, shape=0.5))

    def ratios(self, values: Floats) -> Floats:
        """As `Tail.ratios`, and 1 for NaN."""
        ratios = np.fmax(self.upper.ratios(values), self.lower.ratios(-values))
        if self.log_lower:
            logs = _minus_log(values, np.exp(-self.log_lower.threshold))
            ratios = np.fmax(ratios, self.log_lower.ratios(logs))
        return np.asarray(np.fmax(ratios, 1))

    def save(self) -> list[Any]:
        return [list(tail) for tail in self if tail]

    @classmethod
    def load(cls, node: Node) -> Self:
        node.require(len(node.entries()) in (2, 3), "be two or three tails")
        return cls(*map(Tail.load, node.entries()))


def _minus_log(values: Floats, low: float) -> Floats:
    """Zero and less count as a hundredth of a low value, as if the decimal mark had slipped."""
    return np.asarray(-np.log(np.maximum(values, max(low / 100, np.finfo(float).tiny))))
