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
        sizes = np.abs(summary.values)
        counts = np.where(sizes > 0, summary.counts, 0)
        if not counts.any():
            return cls()
        return cls(float(np.quantile(sizes, 0.05, weights=counts, method="inverted_cdf")) / 2)

    def __call__(self, values: Floats) -> Floats:
        if not self.unit:
            return values
        with np.errstate(over="ignore"):
            return np.arcsinh(np.clip(values / self.unit, -1e300, 1e300))

    def inverse(self, logs: Floats) -> Floats:
        return self.unit * np.sinh(logs) if self.unit else logs


def without_wild_values(summary: Summary) -> Summary:
    """A quantity's summary less the few values that a wide gap parts from all the rest.

    The range grows outwards from the middle values, across every gap that is not wide beside the
    range so far. So a long tail stays, and a code such as 999999 or a slipped decimal mark goes.
    """
    values = summary.values
    low, high = _middle_values(summary)
    steps = np.diff(values) / _WILD_GAP
    while low < high:
        is_wide_below = steps[:low] > values[high] - values[1 : low + 1]
        is_wide_above = steps[high:] > values[high:-1] - values[low]
        n_below = _count_before_true(is_wide_below[::-1])
        n_above = _count_before_true(is_wide_above)
        if n_below == 0 and n_above == 0:
            return summary.take(slice(low, high + 1))
        low -= n_below
        high += n_above
    return summary


def _middle_values(summary: Summary) -> tuple[int, int]:
    """The positions of the first and the last distinct value that cannot be wild."""
    n_values = len(summary.values)
    running = np.cumsum(summary.counts)
    n_rows = running[-1]
    n_outer = int(_MAX_WILD * n_rows)
    low, high = np.searchsorted(running, [n_outer, n_rows - 1 - n_outer], "right")
    if n_values >= _MANY_VALUES:  # A code such as 999 may fill up to half the rows.
        median = np.searchsorted(running, (n_rows - 1) // 2, "right")
        low = max(low, min(1, median))
        high = min(high, max(n_values - 2, median))
    # Where one value has most rows, as zero often has, the others must still give a range.
    return int(min(low, (n_values - 1) // 2)), int(max(high, n_values // 2))


def _count_before_true(flags: Bools) -> int:
    return int(flags.argmax()) if flags.any() else len(flags)


def learn_scales(
    comparisons: Ints, summaries: list[Summary], wants_rank: Bools, periods: Floats
) -> Scales:
    n_columns = len(summaries)
    lows = np.zeros(n_columns)
    spans = np.ones(n_columns)
    means = np.zeros(n_columns)
    # A constant column has no ranks, and still tells its value from any other.
    is_ranked = wants_rank & np.array([len(summary.values) > 1 for summary in summaries])
    starts = np.cumsum([0] + [len(summary.values) + 1 for summary in summaries])
    values = np.full(starts[-1], np.inf)
    knots = np.zeros((starts[-1], 4))
    for j, summary in enumerate(summaries):
        own = knots[starts[j] : starts[j + 1]]
        shares = summary.shares
        values[starts[j] : starts[j + 1] - 1] = summary.values
        own[:-1, OWN_SHARE] = shares
        if summary.sample is not None:
            every_set = np.arange(len(shares))
            means[j] = set_missing_costs(summary.sample, every_set, summary.sample).mean()
        elif comparisons[j] not in (NUMBER, CYCLE):
            means[j] = max(0.0, 1 - np.sum(shares**2))
        else:
            counts = summary.counts
            coords = np.cumsum(counts) - counts / 2 if is_ranked[j] else summary.values
            if comparisons[j] == CYCLE:
                spans[j] = periods[j] / 2
            else:
                lows[j] = coords[0]
                spans[j] = max(float(coords[-1]) - float(coords[0]), TINY_SPAN)
            positions = (coords - lows[j]) / spans[j]
            own[:-1, COORD] = coords
            own[1:, SHARE] = np.cumsum(counts) / counts.sum()
            own[1:, MOMENT] = np.cumsum(shares * positions)
            means[j] = _mean_difference(own, positions, is_cycle=comparisons[j] == CYCLE)
    both_missing = np.zeros(n_columns)
    return Scales(comparisons, is_ranked, lows, spans, means, both_missing, starts, values, knots)


def _mean_difference(knots: Floats, positions: Floats, *, is_cycle: bool) -> float:
    """Gini's mean difference of one column, from the running sums in its knots."""
    to_lower = positions * knots[:-1, SHARE] - knots[:-1, MOMENT]
    if is_cycle:  # Beyond one span, the other way round is shorter.
        far = knots[np.searchsorted(positions, positions - 1)]
        to_lower -= 2 * ((positions - 1) * far[:, SHARE] - far[:, MOMENT])
    return float(2 * np.sum(knots[:-1, OWN_SHARE] * to_lower))


def set_missing_costs(pool: SetPool, chosen: Ints, sample: SetPool) -> Floats:
    """The mean Jaccard distance from each chosen set to the sets of the sample."""
    out = np.empty(len(chosen))

    def fill(start: int, stop: int) -> None:
        _fill_set_costs(pool, chosen[start:stop], sample, out[start:stop])

    run_blocks(fill, len(chosen), 1, smallest=128)  # Ctrl-C is heard between blocks.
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
    """The first knot of column j whose value exceeds x, by binary search."""
    at = scales.starts[j]
    size = scales.starts[j + 1] - scales.starts[j] - 1
    while size > 1:  # Booleans count as numbers here, to avoid unpredictable branches.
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
        for i in range(len(values)):  # Multiplying by the boolean avoids a branch.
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
    first = scales.starts[j]
    end = scales.starts[j + 1] - 1
    last = end
    is_cycle = scales.comparisons[j] == CYCLE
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
    # A block of rows goes column by column, so that the column's knots stay in the cache.
    for first in range(0, len(values), _BLOCK):
        for at in range(len(columns)):
            j = columns[at]
            n_codes = scales.starts[j + 1] - scales.starts[j] - 1
            is_quantity = scales.comparisons[j] == NUMBER or scales.comparisons[j] == CYCLE
            if is_quantity:
                _find_knots(scales, j, values[first : first + _BLOCK], at, afters)
            for i in range(first, min(first + _BLOCK, len(values))):
                x = values[i, at]
                if x != x or scales.comparisons[j] == SET:
                    cost = scales.both_missing_costs[j]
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
