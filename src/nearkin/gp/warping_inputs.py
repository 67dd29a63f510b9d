"""Rows as the learned distance of `warping` takes them. No target plays a part."""

from typing import NamedTuple

import numpy as np

from nearkin.metrics.geometry import CYCLE, LABEL, NUMBER, PLACE, SET, SKIP, Geometry, make_geometry
from nearkin.metrics.space import MetricSpace
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.bisection import fill_last_at_most
from nearkin.runtime.compiler import kernel, natural
from nearkin.runtime.vectors import FEW_LANES
from nearkin.table.rows import Rows, SetPool
from nearkin.table.summary import Summary

N_SEGMENTS = 8  # of a warp
N_PROJECTED = FEW_LANES  # coordinates that the projection gives, which are one vector
_MAX_KNOTS = 256  # between which a number's rank is interpolated
_BLOCK_ROWS = 128
_MIN_LEVEL_SHARE = 0.02  # of the rows, for a level to enter the projection


class WarpingInputs(NamedTuple):
    """Rows as the warps and the projection take them."""

    ranks: Floats  # of the numbers, from 0 to N_SEGMENTS
    projection_inputs: Floats
    kept: Floats  # the kept columns, none of them missing
    sets: SetPool


class WarpingEncoder:
    """Turns some columns of a Gower metric into `WarpingInputs`. No target plays a part.

    Attributes
    ----------
    numbers : ndarray
        The columns that are warped.
    sources : ndarray
        The table's column behind each warp, and then behind each kept column.
    comparisons, spans : ndarray
        Those of the kept columns, as in a `Geometry`.
    projection_sources : ndarray
        The table's column behind each input of the projection.
    n_projection_inputs, n_projected : int
        The shape of the projection.
    """

    def __init__(self, space: MetricSpace, columns: Ints) -> None:
        geometry = space.geometry
        summaries = space.summaries
        comparisons = geometry.comparisons[columns]
        is_number = (comparisons == NUMBER) | (comparisons == PLACE)
        self.numbers = columns[is_number]
        self._kept = columns[~is_number]
        self._cycles = columns[comparisons == CYCLE]
        self._radians_per_unit = np.pi / geometry.spans[self._cycles]
        flagged = [j for j in (*self.numbers, *self._cycles) if summaries[j].n_missing]
        self._flagged = np.array(flagged, np.int64)
        self.sources = np.concatenate([self.numbers, self._kept, self._flagged])

        # Whatever is kept and is no set or cycle is compared as a label.
        kept = geometry.comparisons[self._kept]
        kept = np.where((kept == SET) | (kept == CYCLE), kept, LABEL)
        kept_spans = np.where(kept == CYCLE, geometry.spans[self._kept], 1)
        self.comparisons = np.append(kept, np.full(len(flagged), LABEL))
        self.spans = np.append(kept_spans, np.ones(len(flagged)))

        self._number_scales = _number_scales(summaries, self.numbers)
        self._levels = _common_levels(summaries, self._kept[kept == LABEL])
        self.projection_sources = np.concatenate(
            [self.numbers, self._cycles, self._cycles, self._levels.columns]
        )
        self.n_projection_inputs = len(self.projection_sources)
        self.n_projected = N_PROJECTED if self.n_projection_inputs > 1 else 0

    def encode(self, rows: Rows) -> WarpingInputs:
        """If missing, a number is the median and sets a flag, a label is 0 and a set is empty."""
        ranks = np.empty((len(rows), len(self.numbers)))
        inputs = np.empty((len(rows), self.n_projection_inputs))
        _fill_inputs(rows.values, self._number_scales, self._levels, ranks, inputs)
        if len(self._cycles):
            angles = rows.values.take(self._cycles, axis=1) * self._radians_per_unit
            circles = np.nan_to_num(np.hstack([np.sin(angles), np.cos(angles)]))
            inputs[:, len(self.numbers) : len(self.numbers) + circles.shape[1]] = circles
        return WarpingInputs(ranks, inputs, *self._kept_cells(rows))

    def geometry(self, spans: Floats, weights: Floats) -> Geometry:
        """Of learned coordinates with these spans, and of the kept columns with these weights."""
        comparisons = np.append(np.full(len(spans), NUMBER), self.comparisons)
        lows = np.zeros(len(comparisons))
        return make_geometry(
            SKIP, comparisons, lows, np.append(spans, self.spans), np.append(spans, weights)
        )

    def _kept_cells(self, rows: Rows) -> tuple[Floats, SetPool]:
        kept = rows.values.take(self.sources[len(self.numbers) :], axis=1)
        flags = kept[:, len(self._kept) :]
        flags[:] = np.isnan(flags)
        kept += self.comparisons == LABEL  # frees 0 for a missing label
        sets = rows.sets
        is_set = self.comparisons == SET
        empty_set = sets.n_sets
        if is_set.any():
            sets = SetPool(np.append(sets.starts, sets.starts[-1]), sets.members)
        return np.where(np.isnan(kept), is_set * empty_set, kept), sets


class _NumberScales(NamedTuple):
    """Arrays with an entry for each number. Its spare knots are inf."""

    columns: Ints
    knots: Floats
    ranks: Floats  # of those
    medians: Floats
    deviations: Floats


def _number_scales(summaries: list[Summary], columns: Ints) -> _NumberScales:
    scales = _NumberScales(
        columns,
        knots=np.full((len(columns), _MAX_KNOTS + 1), np.inf),
        ranks=np.zeros((len(columns), _MAX_KNOTS + 1)),
        medians=np.empty(len(columns)),
        deviations=np.empty(len(columns)),
    )
    for at, j in enumerate(columns):
        knots, ranks = _tempered_ranks(summaries[j])
        scales.knots[at, : len(knots)] = knots
        scales.ranks[at, : len(knots)] = ranks
        scales.medians[at], scales.deviations[at] = _centre_and_scale(summaries[j])
    return scales


class _Levels(NamedTuple):
    """Arrays with an entry for each level."""

    columns: Ints
    codes: Floats
    shares: Floats  # of the training rows


def _common_levels(summaries: list[Summary], label_columns: Ints) -> _Levels:
    levels = []
    for j in label_columns:
        for code, share in enumerate(summaries[j].shares):
            if _MIN_LEVEL_SHARE < share < 1:
                levels.append((j, code, share))
    columns, codes, shares = np.array(levels, float).reshape(-1, 3).T.copy()
    return _Levels(columns.astype(np.int64), codes, shares)


def _tempered_ranks(summary: Summary) -> tuple[Floats, Floats]:
    """Knots and their mid-ranks.

    A value counts as the square root of its rows, or a common one such as 0 would fill the range.
    """
    counts = np.sqrt(summary.counts)
    ranks = np.cumsum(counts) - counts / 2 - counts[0] / 2
    ranks *= N_SEGMENTS / (ranks[-1] or 1)
    knots = np.unique(np.searchsorted(ranks[:-1], np.linspace(0, N_SEGMENTS, _MAX_KNOTS)))
    return summary.values[knots], ranks[knots]


def _centre_and_scale(summary: Summary) -> tuple[float, float]:
    """The median, and the deviation that a normal column with the same middle 90% has."""
    low, median, high = summary.quantiles(np.array([0.05, 0.5, 0.95]))
    scale = (high - low) / 3.3
    if not scale:
        # Nearly all values are the median, so the few others set the scale.
        mean_deviation = summary.shares @ np.abs(summary.values - median)
        other_share = summary.shares @ (summary.values != median).astype(np.float64)
        scale = mean_deviation / (np.sqrt(other_share) or 1)
    return median, scale or 1.0


@kernel
def _fill_inputs(
    values: Floats, scales: _NumberScales, levels: _Levels, ranks: Floats, inputs: Floats
) -> None:
    """The numbers' ranks, and the projection's first and last inputs: scores and indicators."""
    cells = np.empty(_BLOCK_ROWS)
    places = np.empty(_BLOCK_ROWS, np.int64)
    for first in range(0, len(values), _BLOCK_ROWS):
        first = natural(first)
        n_rows = min(_BLOCK_ROWS, len(values) - first)
        for j in range(len(scales.columns)):
            median = scales.medians[j]
            for i in range(n_rows):
                x = values[first + i, natural(scales.columns[j])]
                cells[i] = x if x == x else median
            knots = scales.knots[j]
            heights = scales.ranks[j]
            fill_last_at_most(knots[:_MAX_KNOTS], cells[:n_rows], places)
            for i in range(n_rows):
                at = natural(places[i])
                # Halves cannot overflow.
                part = (cells[i] / 2 - knots[at] / 2) / (knots[at + 1] / 2 - knots[at] / 2)
                part = part if part > 0 else 0.0
                ranks[first + i, j] = heights[at] + part * (heights[at + 1] - heights[at])
                score = max(-1e6, min((cells[i] - median) / scales.deviations[j], 1e6))
                inputs[first + i, j] = score / np.sqrt(1 + (score / 4) ** 2)  # a soft clip at 4

    first_level = natural(inputs.shape[1] - len(levels.columns))
    for i in range(len(values)):
        for at in range(len(levels.columns)):
            is_level = values[i, natural(levels.columns[at])] == levels.codes[at]
            inputs[i, first_level + at] = is_level - levels.shares[at]
