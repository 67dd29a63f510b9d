"""How far out in its tails a number lies, on one scale for every column.

Each tail is a generalised Pareto distribution above a threshold (peaks over threshold), whose shape
is Pickands' estimate from three quantiles. A few wrong values hardly move those.
"""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from nearkin.cleaning.base import RARE, most_slips
from nearkin.metrics.scales import without_wild_values
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.state import LARGEST_COUNT, Node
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
        spacing = max(half - threshold, (quarter - half) / 2, step / 2, np.finfo(float).tiny)
        growth = max((quarter - half) / spacing, 2**_MIN_SHAPE)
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
    weight: float  # all rows over those that the tails describe
    log_lower: Tail | None = None
    least: float = 1.0  # A smaller value, such as 0, has the logarithm of this one.

    @classmethod
    def of(cls, values: Floats, step: float, *, is_amount: bool = False) -> Self:
        """From values of which at least one is finite."""
        summary = Summary(*np.unique(values[np.isfinite(values)], return_counts=True), 0)
        n_rows = summary.counts.sum()
        mode = summary.counts.argmax()
        n_others = n_rows - summary.counts[mode]
        # More than a handful of others would be a second tariff.
        is_fixed = n_others <= max(most_slips(n_rows), min(5, RARE * n_rows))
        if is_amount and is_fixed and summary.values[mode]:
            # A fixed fee has no spread, so only its own size can say how far off another is.
            summary = summary.take(slice(mode, mode + 1))
            step = abs(summary.values[0])
        usual = _without_repeated_errors(without_wild_values(summary), step)
        # Where one value has most rows, as zero often has, the others must still give the scale.
        usual = replace(usual, counts=np.minimum(usual.counts, max(1, int(RARE * n_rows))))
        mirrored = _mirrored(usual)
        tails = cls(
            Tail.of(usual, step), Tail.of(mirrored, step), float(n_rows / usual.counts.sum())
        )
        (low,) = usual.quantiles(np.array([RARE]))
        if not is_amount or low <= 0:
            return tails
        # Zero may be a slip of the decimal mark, or just the next count below 1.
        least = max(low / 100, step / 2, np.finfo(float).tiny)
        logs = replace(mirrored, values=-np.log(np.maximum(-mirrored.values, least)))
        # Whatever the quantiles show, values may thin out towards 0 as slowly as in a triangle.
        return tails._replace(log_lower=Tail.of(logs, float(np.log(2))), least=float(least))

    def for_dates(self) -> Self:
        """Time moves on, so a date may lie beyond the others by as much as they span."""
        span = max(self.upper.threshold + self.lower.threshold, self.upper.scale)
        return self._replace(upper=self.upper._replace(scale=span / 4, shape=0.5))

    def ratios(self, values: Floats) -> Floats:
        """As `Tail.ratios`, and 1 for NaN."""
        ratios = np.fmax(self.upper.ratios(values), self.lower.ratios(-values))
        if self.log_lower:
            logs = -np.log(np.maximum(values, self.least))
            ratios = np.fmax(ratios, self.log_lower.ratios(logs))
        return np.asarray(1 + self.weight * (np.fmax(ratios, 1) - 1))

    def save(self) -> dict[str, Any]:
        tails = [list(tail) for tail in (self.upper, self.lower, self.log_lower) if tail]
        return {"tails": tails, "weight": self.weight, "least": self.least}

    @classmethod
    def load(cls, node: Node) -> Self:
        tails = list(map(Tail.load, node["tails"].entries()))
        node["tails"].require(len(tails) in (2, 3), "be two or three")
        upper, lower, *others = tails
        weight = node["weight"].number(1, LARGEST_COUNT)
        return cls(
            upper, lower, weight, others[0] if others else None, node["least"].number(1e-320)
        )


def gap_ratios(values: Floats, summary: Summary, step: float) -> Floats:
    """As `Tail.ratios`, from the empty gaps that part a few values from all the rest.

    Even a long tail thins out by degrees. A gap is measured against the range of the values on its
    inner side, as in Dixon's test, and judged as if the tail were the lightest Pareto.
    """
    above = _upper_gap_ratios(values, summary, step)
    return np.asarray(np.fmax(above, _upper_gap_ratios(-values, _mirrored(summary), step)))


def _upper_gap_ratios(values: Floats, summary: Summary, step: float) -> Floats:
    known = summary.values
    n_rows = summary.counts.sum()
    n_above = np.maximum(n_rows - np.cumsum(summary.counts), 1)

    def of_gap(inner: Ints, outer: Floats) -> Floats:
        with np.errstate(over="ignore"):
            widths = (outer - known[inner] - step) / (known[inner] - known[0] + step)
        odds = (1 + widths.clip(0, 1e20)) ** (1 / _MIN_SHAPE) - 1
        are_few = n_above[inner] <= most_slips(n_rows)
        return np.asarray(are_few * odds * RARE * n_rows / n_above[inner])

    # A value is as odd as the widest gap below it.
    of_known = np.append(0, np.maximum.accumulate(of_gap(np.arange(len(known) - 1), known[1:])))
    inner = np.maximum(np.searchsorted(known, values) - 1, 0)
    return np.asarray(np.maximum(of_known[inner], of_gap(inner, values)))


def _mirrored(summary: Summary) -> Summary:
    return Summary(-summary.values[::-1], summary.counts[::-1], 0)


def _without_repeated_errors(summary: Summary, step: float) -> Summary:
    """One wrong value in many rows would pass for the tail, but not if each value counts once."""
    once = replace(summary, counts=np.ones_like(summary.counts))
    upper = Tail.of(once, step).ratios(summary.values)
    lower = Tail.of(_mirrored(once), step).ratios(-summary.values)
    return summary.take(np.maximum(upper, lower) < 1 / RARE)
