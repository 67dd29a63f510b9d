"""Gower's scales: where a value lies in its column, and what it costs against a missing one."""

from typing import NamedTuple, Self

import numpy as np

from nearkin.metrics.distances import jaccard
from nearkin.metrics.geometry import CYCLE, NUMBER, SET, TINY_SPAN, Points
from nearkin.runtime.arrays import Bools, Floats, Ints
from nearkin.runtime.compiler import inline, kernel
from nearkin.runtime.threads import run_blocks
from nearkin.table.rows import SetPool
from nearkin.table.summary import Summary

# The columns of `Scales.knots`. SHARE and MOMENT are sums over the earlier knots: of their shares,
# and of share times position, the position being in spans from the column's low end.
COORD, OWN_SHARE, SHARE, MOMENT = range(4)

_BLOCK = 256
_MAX_WILD = 0.1  # of the rows, at each end
_MANY_VALUES = 10
_WILD_GAP = 2  # in ranges of the other values


class Scales(NamedTuple):
    """Column j has a knot for each distinct training value, and a closing one, from `starts[j]`."""

    comparisons: Ints
    is_ranked: Bools
    lows: Floats
    spans: Floats
    mean_differences: Floats  # between two training values (Gini's mean difference)
    both_missing_costs: Floats
    starts: Ints
    values: Floats
    knots: Floats


class LogScale(NamedTuple):
    """The inverse hyperbolic sine of `x / unit`: a logarithm that also takes 0 and below.

    A unit of 0 leaves values as they are.
    """

    unit: float = 0.0

    @classmethod
    def of(cls, summary: Summary) -> Self:
        """The unit is half the 5th percentile of the magnitudes that are not 0."""
        sizes, counts = np.abs(summary.values), summary.counts * (summary.values != 0)
        if not counts.any():
            return cls()
        return cls(float(np.quantile(sizes, 0.05, weights=counts, method="inverted_cdf")) / 2)

    def __call__(self, values: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.arcsinh(np.clip(values / self.unit, -1e300, 1e300)) if self.unit else values

    def inverse(self, logs: Floats) -> Floats:
        return self.unit * np.sinh(logs) if self.unit else logs


def without_wild_values(summary: Summary) -> Summary:
    """A quantity's summary less the few values that a wide gap parts from all the rest.

    The range grows outwards from the middle values, across every gap that is not wide beside the
    range so far. So a long tail stays, and a code such as 999999 or a slipped decimal mark goes.
    """
    values, running = summary.values, np.cumsum(summary.counts)
    n_outer = int(_MAX_WILD * running[-1])
    low, high = np.searchsorted(running, [n_outer, running[-1] - 1 - n_outer], "right")
    if len(values) >= _MANY_VALUES:  # a code such as 999 may fill up to half the rows
        median = np.searchsorted(running, (running[-1] - 1) // 2, "right")
        low, high = max(low, min(1, median)), min(high, max(len(values) - 2, median))
    # Where one value has most rows, as zero often has, the others must still give a range.
    low, high = min(low, (len(values) - 1) // 2), max(high, len(values) // 2)
    steps = np.diff(values) / _WILD_GAP
    while low < high:
        is_wide_below = steps[:low] > values[high] - values[1 : low + 1]
        is_wide_above = steps[high:] > values[high:-1] - values[low]
        n_below, n_above = (
            np.append(w, True).argmax() for w in (is_wide_below[::-1], is_wide_above)
        )
        if not n_below + n_above:
            return summary.take(slice(low, high + 1))
        low, high = low - n_below, high + n_above
    return summary


def learn_scales(
    comparisons: Ints, summaries: list[Summary], wants_rank: Bools, periods: Floats
) -> Scales:
    n_columns = len(summaries)
    lows, spans, means = np.zeros(n_columns), np.ones(n_columns), np.zeros(n_columns)
    # A constant column has no ranks, and still tells its value from any other.
    is_ranked = wants_rank & np.array([len(summary.values) > 1 for summary in summaries])
    starts = np.cumsum([0] + [len(summary.values) + 1 for summary in summaries])
    values, knots = np.full(starts[-1], np.inf), np.zeros((starts[-1], 4))
    for j, summary in enumerate(summaries):
        own, shares = knots[starts[j] : starts[j + 1]], summary.shares
        values[starts[j] : starts[j + 1] - 1] = summary.values
        own[:-1, OWN_SHARE] = shares
        if summary.sample is not None:
            means[j] = set_missing_costs(
                summary.sample, np.arange(len(shares)), summary.sample
            ).mean()
        elif comparisons[j] not in (NUMBER, CYCLE):
            means[j] = max(0.0, 1 - np.sum(shares**2))
        else:
            counts = summary.counts
            coords = np.cumsum(counts) - counts / 2 if is_ranked[j] else summary.values
            if comparisons[j] == CYCLE:
                spans[j] = periods[j] / 2
            else:
                lows[j], spans[j] = coords[0], max(float(coords[-1]) - float(coords[0]), TINY_SPAN)
            positions = (coords - lows[j]) / spans[j]
            own[:-1, COORD] = coords
            own[1:, SHARE] = np.cumsum(counts) / counts.sum()
            own[1:, MOMENT] = np.cumsum(shares * positions)
            to_lower = positions * own[:-1, SHARE] - own[:-1, MOMENT]
            if comparisons[j] == CYCLE:  # beyond one span, the other way round is shorter
                far = own[np.searchsorted(positions, positions - 1)]
                to_lower -= 2 * ((positions - 1) * far[:, SHARE] - far[:, MOMENT])
            means[j] = 2 * np.sum(shares * to_lower)
    both_missing = np.zeros(n_columns)
    return Scales(comparisons, is_ranked, lows, spans, means, both_missing, starts, values, knots)


def set_missing_costs(pool: SetPool, chosen: Ints, sample: SetPool) -> Floats:
    """The mean Jaccard distance from each chosen set to the sets of the sample."""
    out = np.empty(len(chosen))

    def fill(start: int, stop: int) -> None:
        _fill_set_costs(pool, chosen[start:stop], sample, out[start:stop])

    run_blocks(fill, len(chosen), 1, smallest=128)  # so that Ctrl-C is heard
    return out


@kernel
def _fill_set_costs(pool: SetPool, chosen: Ints, sample: SetPool, out: Floats) -> None:
    size = len(sample.starts) - 1
    for i in range(len(chosen)):
        total = 0.0
        for k in range(size):
            total += jaccard(pool.starts, pool.members, chosen[i], sample.starts, sample.members, k)
        out[i] = total / size


@inline
def _knot_after(scales: Scales, j: int, x: float) -> int:
    """The first knot of column j whose value exceeds x, found without branches."""
    at, size = scales.starts[j], scales.starts[j + 1] - scales.starts[j] - 1
    while size > 1:
        half = size >> 1
        at += half * (scales.values[at + half - 1] <= x)
        size -= half
    return int(at + (scales.values[at] <= x))


@inline
def _find_knots(scales: Scales, j: int, values: Floats, at: int, out: Ints) -> None:
    """`_knot_after` for column j, which is `values[:, at]`, in step, to overlap cache misses."""
    size = scales.starts[j + 1] - scales.starts[j] - 1
    for i in range(len(values)):
        out[i] = scales.starts[j]
    while size > 0:
        half = max(1, size >> 1)
        for i in range(len(values)):
            out[i] += half * (scales.values[out[i] + half - 1] <= values[i, at])
        size -= half


@inline
def _rank(scales: Scales, j: int, x: float, after: int) -> float:
    """The mid-rank of x, interpolated between the training values."""
    if after == scales.starts[j]:
        return float(scales.knots[after, COORD])
    below = scales.knots[after - 1, COORD]
    if after == scales.starts[j + 1] - 1:
        return float(below)
    along = (x - scales.values[after - 1]) / (scales.values[after] - scales.values[after - 1])
    return float(below + along * (scales.knots[after, COORD] - below))


@inline
def _expected_difference(scales: Scales, j: int, coord: float, after: int) -> float:
    """The mean difference from `coord` to the training values, by their running sums."""
    position = max(-1.0, min(2.0, (coord - scales.lows[j]) / scales.spans[j]))
    # Knots outside [first, last) are more than a span away. On a line they cost 1.
    first, end = scales.starts[j], scales.starts[j + 1] - 1
    last, is_cycle = end, scales.comparisons[j] == CYCLE
    if position > 1:
        first = _knot_after(scales, j, coord - scales.spans[j])
    elif position < 0 or is_cycle:
        last = _knot_after(scales, j, coord + scales.spans[j])
    knots = scales.knots
    share_below = knots[after, SHARE] - knots[first, SHARE]
    share_above = knots[last, SHARE] - knots[after, SHARE]
    below = position * share_below - (knots[after, MOMENT] - knots[first, MOMENT])
    above = (knots[last, MOMENT] - knots[after, MOMENT]) - position * share_above
    beyond = 1 - (knots[last, SHARE] - knots[first, SHARE])
    if is_cycle:
        beyond = (2 - position) * knots[first, SHARE] + knots[first, MOMENT]
        beyond += (2 + position) * (1 - knots[last, SHARE])
        beyond -= knots[end, MOMENT] - knots[last, MOMENT]
    return float(max(0.0, min(1.0, below + above + beyond)))


@kernel
def fill_points(scales: Scales, columns: Ints, values: Floats, points: Points) -> None:
    """Write the coordinates, and the missing costs if `points` has room, except those of sets."""
    with_costs = len(points.missing_costs) > 0
    afters = np.empty(_BLOCK, np.int64)
    for first in range(0, len(values), _BLOCK):  # column by column, so that its knots stay cached
        for at in range(len(columns)):
            j = columns[at]
            n_codes = scales.starts[j + 1] - scales.starts[j] - 1
            is_quantity = scales.comparisons[j] == NUMBER or scales.comparisons[j] == CYCLE
            if is_quantity:
                _find_knots(scales, j, values[first : first + _BLOCK], at, afters)
            for i in range(first, min(first + _BLOCK, len(values))):
                x, cost = values[i, at], scales.both_missing_costs[j]
                if x != x or scales.comparisons[j] == SET:
                    pass
                elif not is_quantity:
                    cost = 1 - scales.knots[scales.starts[j] + min(int(x), n_codes), OWN_SHARE]
                else:
                    after = afters[i - first]
                    if scales.is_ranked[j]:
                        x = _rank(scales, j, x, after)
                    cost = _expected_difference(scales, j, x, after)
                points.coords[i, at] = x
                if with_costs:
                    points.missing_costs[i, at] = cost
