"""Prediction intervals by normalised conformal prediction from out-of-fold errors.

A gamma regression gives each row's expected absolute error, from its prediction and from how far
its comparables lie and disagree. The interval is the prediction plus or minus a multiple of that,
the multiple being a quantile of the held-out rows' nonconformity scores.
"""

import math
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import ndtri

from nearkin.metrics.space import MetricSpace
from nearkin.runtime.arrays import Bools, Floats, Ints
from nearkin.runtime.messages import InputError, Setting
from nearkin.runtime.state import Node
from nearkin.runtime.threads import serial_blas
from nearkin.supervised.comparables import Comparables, Found
from nearkin.supervised.model import NeighborModel
from nearkin.table.rows import Rows

N_COMPARABLES = 16
MIN_ROWS = 10
_N_NEAREST = 3
_N_SEGMENTS = 5  # of the linear spline in the prediction
_N_DIFFICULTIES = 5  # the columns of `_difficulty_features`
_FLOOR = 0.03  # of a mean, added before any log, since errors and distances may be 0
_LARGE_ERROR = 10.0  # times the expected one; a row with a larger one pulls no harder
_MAX_MISSES = 1.3  # in a quarter of the predictions, about so many times those allowed
_MIN_QUARTER = 100  # rows
_MIN_FOLDS = 5
_RARE = 0.01  # of a column's cells
_PENALTY = 30.0  # in rows, so that a short table's intervals stay near a constant width


def check_coverage(coverage: Any) -> float:
    if not isinstance(coverage, Real) or not 0 < float(coverage) < 1:
        raise InputError(
            Setting("coverage"), f" must lie between 0 and 1, as 0.9 does; got {coverage!r}."
        )
    return float(coverage)


class Intervals(NamedTuple):
    """The log of the expected error is linear in `_inputs`, which count from `least` upwards."""

    predicted: Floats  # for the held-out rows
    scores: Floats  # of nonconformity: their errors, over what was expected of them
    reach: float  # the farthest that any of them lay from its nearest comparable
    units: Floats  # the mean of each difficulty feature
    least: Floats
    slopes: Floats

    @classmethod
    def fit(
        cls, model: NeighborModel, held: Ints, predicted: Floats, n_jobs: int | None
    ) -> "Intervals | None":
        """From training rows and their out-of-fold predictions; None if they are too few."""
        if len(held) < MIN_ROWS:
            return None
        difficulty = _difficulty_features(
            model, _held_out_comparables(model, held, n_jobs), predicted
        )
        units = np.where(difficulty.any(axis=0), difficulty.mean(axis=0), 1)
        inputs = _inputs(predicted, difficulty / units, predicted)
        least = inputs.min(axis=0)
        errors = np.abs(model.data.target.values[held] - predicted)
        slopes, shifts = _gamma_regression(inputs, errors / (errors.mean() or 1) + _FLOOR)
        scores = errors / np.exp((inputs - least) @ slopes + shifts)
        return cls(predicted.copy(), scores, float(difficulty[:, 0].max()), units, least, slopes)

    def around(
        self, comparables: Comparables, rows: Rows, found: Found, predicted: Floats, coverage: float
    ) -> Floats:
        """The lower and upper ends, for rows with these comparables and predictions."""
        model = comparables.model
        difficulty = _difficulty_features(model, found, predicted)
        inputs = _inputs(predicted, difficulty / self.units, self.predicted)
        # No error vouches for a row that seems easier than every held-out one, such as a copy.
        logs = np.cumsum(np.maximum(inputs - self.least, 0) * self.slopes, axis=1)[:, -1]
        half = self._critical_scores(predicted, coverage) * np.exp(logs)
        # Nor for one unlike all of them. It gets what the trend may make of its unknown cells, and
        # at least the scatter of its comparables' own targets.
        are_unknown = _unfamiliar_cells(model.data.space, rows)
        odd = np.flatnonzero(are_unknown.any(axis=1) | (difficulty[:, 0] > self.reach))
        if len(odd):
            search = comparables.search(model.folds.full_split)
            deviations = ndtri((1 + coverage) / 2)
            steps = deviations * np.sqrt(
                np.where(are_unknown[odd], search.strengths, 0).sum(axis=1)
            )
            gaps = np.abs(_filled(model, found)[1][odd] - predicted[odd, None])
            widened = np.hypot(half[odd], search.changes(predicted[odd], steps))
            half[odd] = np.maximum(widened, _conformal_quantile(gaps, coverage))
        stack = model.learned[model.folds.full_split].stack
        assert stack is not None
        lows = np.clip(stack.low, predicted - half, predicted)
        return np.column_stack([lows, np.clip(stack.high, predicted, predicted + half)])

    def _critical_scores(self, predicted: Floats, coverage: float) -> Floats:
        """That of all held-out rows, raised in a quarter of the predictions where it falls short.

        Otherwise rows that are predicted exactly, such as the zeros of a count, would let the rest
        miss more often.
        """
        n_rows = len(self.scores)
        if coverage > n_rows / (n_rows + 1):
            raise InputError(
                f"The errors of {n_rows:,} held-out rows cannot vouch for ",
                Setting("coverage", coverage),
                f". Ask for {math.floor(1e4 * n_rows / (n_rows + 1)) / 1e4} or less.",
            )
        scores = np.full(len(predicted), _conformal_quantile(self.scores, coverage))
        edges = np.quantile(self.predicted, [0.25, 0.5, 0.75])
        held = np.searchsorted(edges, self.predicted)
        asked = np.searchsorted(edges, predicted)
        for quarter in np.flatnonzero(np.bincount(held) >= _MIN_QUARTER):
            own = _conformal_quantile(self.scores[held == quarter], coverage**_MAX_MISSES)
            scores[asked == quarter] = np.maximum(scores[asked == quarter], own)
        return scores

    def save(self) -> dict[str, Any]:
        return {
            "predicted": self.predicted,
            "multiples": self.scores,
            "reach": self.reach,
            "units": self.units,
            "least": self.least,
            "slopes": self.slopes,
        }

    @classmethod
    def load(cls, node: Node) -> "Intervals":
        predicted = node["predicted"].floats(None)
        n_inputs = _N_SEGMENTS + _N_DIFFICULTIES
        node["predicted"].require(len(predicted), "not be empty")
        return cls(
            predicted,
            node["multiples"].floats(len(predicted), low=0),
            node["reach"].number(0),
            node["units"].floats(_N_DIFFICULTIES, low=5e-324),
            node["least"].floats(n_inputs),
            node["slopes"].floats(n_inputs),
        )


def require_intervals(intervals: Intervals | None) -> Intervals:
    if intervals is None:
        raise InputError(
            "This model has no out-of-fold errors to make an interval from. It was saved by "
            f"release 0.1.0, or could hold out fewer than {MIN_ROWS} rows. Fit it again, with "
            "enough rows."
        )
    return intervals


def _held_out_comparables(model: NeighborModel, held: Ints, n_jobs: int | None) -> Found:
    """Those of the other folds, which were all that the prediction had.

    Under few folds those are so sparse that every new row would seem easy. Then a row gets all but
    itself, which errs on the wide side.
    """
    comparables = Comparables(model)
    rows = model.data.rows.take(held)
    folds = model.folds
    if folds.n_folds >= _MIN_FOLDS or not folds.is_plain:
        return comparables.find_in(model.own_splits[held], rows, N_COMPARABLES, n_jobs)
    splits = np.full(len(held), folds.full_split)
    found = comparables.find_in(splits, rows, N_COMPARABLES + 1, n_jobs)
    return Found(found.distances[:, 1:], found.rows[:, 1:], found.adjusted[:, 1:])


def _conformal_quantile(values: Floats, level: float) -> Floats:
    """Along the last axis, what one more value stays within with that chance; or the largest."""
    n_values = values.shape[-1]
    rank = min(max(math.ceil(level * (n_values + 1) - 1e-9), 1), n_values)
    return np.sort(values)[..., rank - 1]


def _unfamiliar_cells(space: MetricSpace, rows: Rows) -> Bools:
    """Missing values and new labels, in columns where held-out rows had hardly any."""
    are_odd = np.zeros(rows.values.shape, bool)
    for j in space.weighted_columns:
        field = space.schema.used[j]
        summary = space.summaries[j]
        few = _RARE * summary.counts.sum()
        if summary.n_missing <= few:
            are_odd[:, j] |= np.isnan(rows.values[:, j])
        if field.is_label and np.count_nonzero(summary.counts == 1) <= few:
            are_odd[:, j] |= rows.values[:, j] >= field.n_codes
    return are_odd


def _filled(model: NeighborModel, found: Found) -> tuple[Floats, Floats, Floats]:
    """Distances, targets and adjusted targets. An empty slot gets a far and random row."""
    distances = found.distances[:, :N_COMPARABLES]
    adjusted = found.adjusted[:, :N_COMPARABLES]
    is_found = np.isfinite(distances)
    others = np.resize(model.folds.order[:N_COMPARABLES], N_COMPARABLES)
    targets = model.data.target.values[np.where(is_found, found.rows[:, :N_COMPARABLES], others)]
    return np.where(is_found, distances, 1.0), targets, np.where(is_found, adjusted, targets)


def _difficulty_features(model: NeighborModel, found: Found, predicted: Floats) -> Floats:
    """Signs of a large error: far comparables, and targets that stray or disagree when adjusted."""
    distances, targets, adjusted = _filled(model, found)
    gaps = np.abs(targets - predicted[:, None])
    return np.column_stack(
        [
            distances[:, 0],
            distances.mean(axis=1),
            gaps[:, :_N_NEAREST].mean(axis=1),
            gaps.mean(axis=1),
            adjusted.std(axis=1),
        ]
    )


def _inputs(predicted: Floats, difficulty: Floats, held_out: Floats) -> Floats:
    """A spline with knots at quantiles of the `held_out` predictions, and the features' logs."""
    knots = np.quantile(held_out, np.linspace(0, 1, _N_SEGMENTS + 1))
    ramps = predicted[:, None].clip(knots[:-1], knots[1:]) - knots[:-1]
    return np.hstack([ramps / (np.ptp(knots) or 1), np.log(difficulty + _FLOOR)])


@serial_blas()
def _gamma_regression(inputs: Floats, errors: Floats) -> tuple[Floats, Floats]:
    """The slopes under a log link, and how each row's fit would shift if it were left out.

    No difficulty feature may have a negative slope, which would narrow a far row's interval.
    """
    deviations = np.maximum(inputs.std(axis=0), 1e-6)
    X = np.column_stack([np.ones(len(inputs)), (inputs - inputs.mean(axis=0)) / deviations])
    penalties = np.append(0, np.full(inputs.shape[1], _PENALTY))
    logs = np.log(errors)

    def residuals(coefficients: Floats) -> tuple[Floats, Floats]:
        """Each row's Huberised deviance, and its derivative by the log of its error."""
        gaps = logs - X @ coefficients
        capped = np.minimum(gaps, np.log(_LARGE_ERROR))
        return np.exp(capped) * (1 + gaps - capped) - gaps, np.expm1(capped)

    def objective(coefficients: Floats) -> tuple[float, Floats]:
        deviances, gradients = residuals(coefficients)
        shrinkage = penalties * coefficients
        total = deviances.sum() + shrinkage @ coefficients / 2
        return total / len(X), (shrinkage - gradients @ X) / len(X)

    limits = [(None, None)] * (1 + _N_SEGMENTS) + [(0, None)] * _N_DIFFICULTIES
    found = minimize(objective, 0 * penalties, jac=True, method="L-BFGS-B", bounds=limits).x
    leverages = np.sum(X * np.linalg.solve(X.T @ X + np.diag(penalties), X.T).T, axis=1)
    return found[1:] / deviations, -leverages / (1 - leverages) * residuals(found)[1]
