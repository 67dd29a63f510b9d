"""Wild targets: slips such as a price with two zeros too many, which must move no prediction.

A target is wild if it is both influential and implausible. It is *influential* if it holds a
notable share of the target's variance. It is *implausible* if it lies beyond a gap that the tail
of the other targets cannot explain, or if the same holds for its residual from a trend of the other
rows. A real heavy tail has no such gap, and so keeps its mean. Slips are also few and unrelated: a
whole cluster beyond a gap, or one that the columns foretell, is a part of the data.

Both are measured on an inverse hyperbolic sine scale, on which a Pareto tail is exponential. Then
the k-th gap from the top, times k, is exponential too, with the same mean for every k. See
Bhattacharya, Kallitsis and Stoev (2019), Data-adaptive trimming of the Hill estimator and detection
of outliers in the extremes of heavy-tailed data.
"""

import re

import numpy as np

from nearkin.runtime.arrays import Array, Bools, Floats, Ints
from nearkin.runtime.messages import counted, first_few, warn
from nearkin.runtime.threads import serial_blas
from nearkin.supervised.training_set import TrainingSet
from nearkin.supervised.trend import fit_trend
from nearkin.table.fields import number_text

_MIN_INFLUENCE = 0.05  # of the other rows' variance
_MAX_SHARE = 0.025  # of the rows; more are a part of the data
_MAX_SLIPS = 3  # beyond one gap
_CODE = re.compile(r"0|-1|-?99+")  # as people write an unknown value
_FORETOLD = 0.25  # the chance of being wild, given the columns, from which a row is not
_TAIL_ROWS = 20  # whose residuals show the tail
_SIGNIFICANCE = 0.001
_TREND_ROWS = 2000


@serial_blas()
def find_wild_rows(data: TrainingSet, rows: Ints) -> Ints:
    """Those of these shuffled rows whose target is wild, judged by these rows alone."""
    if data.target.n_classes or len(rows) < _TAIL_ROWS:
        return rows[:0]
    deviations = data.target.values[rows] - np.median(data.target.values[rows])
    is_suspect = _are_suspects(deviations)
    suspects = np.flatnonzero(is_suspect)
    if not len(suspects):
        return rows[:0]
    others = np.flatnonzero(~is_suspect)[:_TREND_ROWS]
    spread = np.median(np.abs(deviations[deviations != 0]))
    tamed = np.arcsinh(deviations / spread)
    of_others, of_suspects = _residuals(
        data, rows[others], tamed[others], rows[suspects], tamed[suspects]
    )

    # A code such as 999999 is one slip, in however many rows.
    targets = data.target.values[rows[suspects]]
    is_code = np.array([bool(_CODE.fullmatch(number_text(target))) for target in targets])

    is_wild = np.zeros(len(suspects), bool)
    for side in (1, -1):
        own = side * deviations[suspects] > 0
        # Rows at the median, such as the zeros of a rare amount, say nothing of either tail.
        tail_of_targets = np.unique(side * tamed[~is_suspect & (side * deviations > 0)])
        tail_of_residuals = side * of_others[side * deviations[others] > 0]
        for sizes, tail in ((tamed[suspects], tail_of_targets), (of_suspects, tail_of_residuals)):
            is_wild[own] |= _beyond_a_gap(side * sizes[own], targets[own], is_code[own], tail)
    wild = rows[suspects[is_wild]]
    return np.sort(wild[~_are_foretold(data, wild, rows[others])])


def _are_suspects(deviations: Floats) -> Bools:
    """Which rows hold an influential value.

    Equal values are judged as one, since a code such as 999999 is one slip in many rows.
    """
    values, codes, counts = np.unique(deviations, return_inverse=True, return_counts=True)
    order = np.argsort(-np.abs(values), kind="stable")
    squares = counts[order] * (values[order] / (abs(values[order[0]]) or 1)) ** 2
    less_extreme = np.append(np.cumsum(squares[::-1])[-2::-1], 0)
    is_influential = squares > _MIN_INFLUENCE * less_extreme
    is_influential &= np.cumsum(counts[order]) <= max(2, _MAX_SHARE * len(deviations))
    # Several slips may hide each other, so all that are more extreme than one are suspects too.
    n_suspects = np.flatnonzero(is_influential).max(initial=-1) + 1
    return np.isin(codes, order[:n_suspects])


def _residuals(
    data: TrainingSet, usual: Ints, usual_values: Floats, suspects: Ints, suspect_values: Floats
) -> tuple[Floats, Floats]:
    """From a trend of the usual rows: their leave-one-out residuals, and those of the suspects."""
    mean = usual_values.mean()
    unit = usual_values.std() or 1.0
    outputs = (usual_values[:, None] - mean) / unit
    fit = fit_trend(data, usual, outputs, logistic=False, n_left_out=len(usual))
    rows = data.rows.take(suspects)
    of_suspects = suspect_values - mean - unit * fit.trend.scores(rows)[:, 0]
    # A row with an extreme number, such as the largest town, may well have an extreme target.
    known = data.rows.take(usual).values
    is_extreme = (rows.values < np.fmin.reduce(known)) | (rows.values > np.fmax.reduce(known))
    is_quantity = [field.is_quantity for field in data.space.schema.used]
    of_suspects[(is_extreme & is_quantity & (fit.relevance > 0.5)).any(axis=1)] = 0.0
    return unit * (outputs - fit.left_out)[:, 0], of_suspects


def _beyond_a_gap(sizes: Floats, targets: Floats, is_code: Bools, tail: Floats) -> Bools:
    """Which few suspects' sizes lie above a gap that is too wide for the sizes below it."""
    distinct, places = np.unique(targets, return_inverse=True)
    typical = np.array([np.median(sizes[targets == target]) for target in distinct])
    descending = np.sort(np.append(typical, tail))[::-1]
    gaps = -np.diff(descending) * np.arange(1, len(descending))
    n_above_tail = np.count_nonzero(typical > tail.max(initial=-np.inf))
    for k in range(n_above_tail, 0, -1):
        is_above: Bools = typical[places] >= descending[k - 1]
        below = gaps[k : k + _TAIL_ROWS]
        if np.count_nonzero(is_above & ~is_code) > _MAX_SLIPS or not below.sum() > 0:
            continue
        # The chance of so large a ratio of one exponential value to a sum of others.
        if (1 + gaps[k - 1] / below.sum()) ** -len(below) < _SIGNIFICANCE:
            return is_above
    return np.zeros(len(sizes), bool)


def _are_foretold(data: TrainingSet, wild: Ints, others: Ints) -> Bools:
    """Whether a trend, left to learn from the other wild rows, expects each to be one of them."""
    if len(wild) < 2:
        return np.zeros(len(wild), bool)
    n_examples = min(len(wild), round(_MAX_SHARE * _TREND_ROWS))  # so that they stay rare
    rows = np.append(wild[:n_examples], others)
    is_wild = (np.arange(len(rows)) < n_examples).astype(np.float64)[:, None]
    outputs = (is_wild - is_wild.mean()) / is_wild.std()
    fit = fit_trend(data, rows, outputs, logistic=False, n_left_out=n_examples)
    scores = fit.trend.scores(data.rows.take(wild))
    scores[:n_examples] = fit.left_out
    are_foretold: Bools = is_wild.mean() + is_wild.std() * scores[:, 0] > _FORETOLD
    return are_foretold


def warn_of_wild_rows(data: TrainingSet, rows: Ints, labels: Array | None = None) -> None:
    """Name the rows that were set aside, by their labels or else by their positions."""
    if not len(rows):
        return
    positions = rows if data.positions is None else data.positions[rows]
    if labels is None:
        names = [f"position {position} from 0" for position in positions]
    else:
        names = [f"row {label}" for label in labels[positions]]
    targets = map(number_text, data.target.values[rows])
    named = [f"{target} ({name})" for target, name in zip(targets, names, strict=True)]
    warn(
        f"Set aside {counted(len(rows), 'row')} with a target that is far from all that its "
        f"columns and the other rows suggest: {first_few(named)}. Check for a slip."
    )
