"""Prediction intervals by normalised conformal prediction from out-of-fold errors.

A gamma regression gives each row's expected absolute error. It goes by the prediction, by how far
the row's comparables lie and disagree, and by a trend of the errors over the row's own columns. A
row's nonconformity score is its error over the expected one. The two ends of an interval come from
the two tails of the held-out rows' scores, so that each is missed equally often.

No held-out error vouches for a row that is unlike all held-out rows, so its interval is widened.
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
from nearkin.supervised.drift import time_blocks
from nearkin.supervised.hot_deck import RARE, rarely_missing
from nearkin.supervised.model import NeighborModel
from nearkin.supervised.saved import load_trend, save_trend
from nearkin.supervised.training_set import TrainingSet
from nearkin.supervised.trend import Trend, fit_trend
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
_MAX_STEP = 20.0  # deviations of the target, so that a width in logs stays finite
_PENALTY = 30.0  # in rows, so that a short table's intervals stay near a constant width


def check_coverage(coverage: Any) -> float:
    if not isinstance(coverage, Real) or not 0 < float(coverage) < 1:
        raise InputError(
            Setting("coverage"), f" must lie between 0 and 1, as 0.9 does; got {coverage!r}."
        )
    return float(coverage)


class Extrapolation(NamedTuple):
    """For each used column, the variance that is in doubt beyond its range, on the trend's scale.

    The trend's line may go on or stop, so that doubt grows with the horizon. What only the
    neighbours explain, such as a season, is lost soon after the range ends.
    """

    of_trend: Floats
    of_neighbors: Floats

    @classmethod
    def fit(cls, comparables: Comparables, noise_share: float) -> "Extrapolation":
        search = comparables.search(comparables.model.folds.full_split)
        space = comparables.model.data.space
        shares = space.geometry.weights[: len(search.strengths)]
        if space.is_additive:
            shares = shares * space.mean_differences
        kriged = max(1 - search.strengths.sum() - search.of_cycles - noise_share, 0)
        return cls(search.strengths, kriged * shares / (shares.sum() or 1))

    def variances(self, horizons: Floats) -> Floats:
        # A line that is spread evenly over a range with variance v rises by sqrt(12 v) across it.
        by_trend = 12 * self.of_trend * horizons**2
        # The last known rows may lie at one extreme of it, two deviations from its mean.
        by_neighbors = 4 * self.of_neighbors * np.minimum(10 * horizons, 1)
        total: Floats = np.cumsum(by_trend + by_neighbors, axis=1)[:, -1]
        return total


class Intervals(NamedTuple):
    """The log of the expected error is linear in `_inputs`, which count from `least` upwards."""

    predicted: Floats  # for the held-out rows
    scores: Floats  # of nonconformity: their errors, over what was expected of them
    is_signed: bool  # otherwise the scores are absolute, and an interval is symmetric
    reach: float  # the farthest that any of them lay from its nearest comparable
    units: Floats  # the mean of each difficulty feature
    error_trend: Trend | None
    least: Floats
    slopes: Floats
    extrapolation: Extrapolation

    @classmethod
    @serial_blas()
    def fit(
        cls, model: NeighborModel, held: Ints, predicted: Floats, n_jobs: int | None
    ) -> "Intervals | None":
        """From training rows and their out-of-fold predictions; None if they are too few."""
        if len(held) < MIN_ROWS:
            return None
        data = model.data
        comparables = Comparables(model)
        errors = data.target.values[held] - predicted
        sizes = np.abs(errors) / (np.abs(errors).mean() or 1)
        roots = np.sqrt(sizes)[:, None]  # which are nearly normal
        roots = (roots - roots.mean()) / (roots.std() or 1)
        by_columns = fit_trend(data, held, roots, logistic=False, n_left_out=len(held))

        found = comparables.find_as_held_out(model.own_inputs(held), N_COMPARABLES, n_jobs)
        difficulty = _difficulty_features(model, found, predicted)
        units = np.where(difficulty.any(axis=0), difficulty.mean(axis=0), 1)
        inputs = np.hstack([_inputs(predicted, difficulty / units, predicted), by_columns.left_out])
        least = inputs.min(axis=0)
        slopes, shifts = _gamma_regression(inputs, sizes + _FLOOR)
        return cls(
            predicted=predicted.copy(),
            scores=errors / np.exp((inputs - least) @ slopes + shifts),
            is_signed=True,
            reach=float(difficulty[:, 0].max()),
            units=units,
            error_trend=by_columns.trend,
            least=least,
            slopes=slopes,
            extrapolation=Extrapolation.fit(comparables, _noise_share(data, held, errors)),
        )

    def around(
        self, comparables: Comparables, rows: Rows, found: Found, predicted: Floats, coverage: float
    ) -> Floats:
        """The lower and upper ends, for rows with these comparables and predictions."""
        model = comparables.model
        difficulty = _difficulty_features(model, found, predicted)
        inputs = _inputs(predicted, difficulty / self.units, self.predicted)
        if self.error_trend is not None:
            inputs = np.hstack([inputs, self.error_trend.scores(rows)])
        # No error vouches for a row that seems easier than every held-out one, such as a copy.
        logs = np.cumsum(np.maximum(inputs - self.least, 0) * self.slopes, axis=1)[:, -1]
        widths = self._critical_scores(predicted, coverage) * np.exp(logs)[:, None]
        _widen_unfamiliar(
            widths, comparables, rows, found, predicted, coverage, difficulty[:, 0] > self.reach
        )

        horizons = _horizons(model.data.space, rows)
        is_beyond = np.count_nonzero(horizons, axis=1) > 0
        if is_beyond.any():
            steps = ndtri((1 + coverage) / 2) * np.sqrt(self.extrapolation.variances(horizons))
            both_ways = np.minimum(steps, _MAX_STEP)[:, None] * [-1, 1]
            search = comparables.search(model.folds.full_split)
            widths = np.hypot(widths, search.changes(predicted[:, None], both_ways))

        stack = model.learned[model.folds.full_split].stack
        assert stack is not None
        lows, highs = stack.bounds.of_rows(is_beyond)
        if self.is_signed:
            # Targets tie at a bound, such as 0, so a range just short of it would miss them all.
            targets = _filled(model, found)[1]
            for side, bound in enumerate((lows, highs)):
                has_ties = np.count_nonzero(targets == bound[:, None], axis=1) > 1
                is_near = np.abs(predicted - bound) <= 2 * widths[:, side]
                widths[has_ties & is_near, side] = np.inf
        lows = np.clip(lows, predicted - widths[:, 0], predicted)
        return np.column_stack([lows, np.clip(highs, predicted, predicted + widths[:, 1])])

    def _critical_scores(self, predicted: Floats, coverage: float) -> Floats:
        """Downwards and upwards. They are raised in a quarter of the predictions that falls short.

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
        critical = np.tile(self._tails(self.scores, coverage), (len(predicted), 1))
        edges = np.quantile(self.predicted, [0.25, 0.5, 0.75])
        held = np.searchsorted(edges, self.predicted)
        asked = np.searchsorted(edges, predicted)
        for quarter in np.flatnonzero(np.bincount(held) >= _MIN_QUARTER):
            own = self._tails(self.scores[held == quarter], coverage**_MAX_MISSES)
            critical[asked == quarter] = np.maximum(critical[asked == quarter], own)
        return critical

    def _tails(self, scores: Floats, coverage: float) -> Floats:
        """Both tails together, if the scores are too few to vouch for each on its own."""
        level = (1 + coverage) / 2
        if not self.is_signed or level > len(scores) / (len(scores) + 1):
            return np.full(2, _conformal_quantile(np.abs(scores), coverage))
        return np.maximum(_conformal_quantile(np.stack([-scores, scores]), level), 0)

    def save(self) -> dict[str, Any]:
        return {
            "predicted": self.predicted,
            "multiples": self.scores,
            "signed": self.is_signed,
            "reach": self.reach,
            "units": self.units,
            "error_trend": None if self.error_trend is None else save_trend(self.error_trend),
            "least": self.least,
            "slopes": self.slopes,
            "extrapolation": np.array(self.extrapolation),
        }

    @classmethod
    def load(cls, node: Node, data: TrainingSet) -> "Intervals":
        predicted = node["predicted"].floats(None)
        node["predicted"].require(len(predicted), "not be empty")
        n_inputs = _N_SEGMENTS + _N_DIFFICULTIES
        error_trend = None
        if entry := node.optional("error_trend"):
            error_trend = load_trend(entry, data, n_outputs=1)
            n_inputs += 1
        return cls(
            predicted=predicted,
            scores=node["multiples"].floats(len(predicted)),
            is_signed=node["signed"].of(bool),
            reach=node["reach"].number(0),
            units=node["units"].floats(_N_DIFFICULTIES, low=5e-324),
            error_trend=error_trend,
            least=node["least"].floats(n_inputs),
            slopes=node["slopes"].floats(n_inputs),
            extrapolation=Extrapolation(
                *node["extrapolation"].floats(2, len(data.space.schema.used), low=0)
            ),
        )


def require_intervals(intervals: Intervals | None) -> Intervals:
    if intervals is None:
        raise InputError(
            "This model has no out-of-fold errors to make an interval from. It was saved by "
            f"release 0.1.0, or could hold out fewer than {MIN_ROWS} rows. Fit it again, with "
            "enough rows."
        )
    return intervals


def _conformal_quantile(values: Floats, level: float) -> Floats:
    """Along the last axis, what one more value stays within with that chance; or the largest."""
    n_values = values.shape[-1]
    rank = min(max(math.ceil(level * (n_values + 1) - 1e-9), 1), n_values)
    return np.sort(values)[..., rank - 1]


def _widen_unfamiliar(
    widths: Floats,
    comparables: Comparables,
    rows: Rows,
    found: Found,
    predicted: Floats,
    coverage: float,
    is_far: Bools,
) -> None:
    """Widen in place, for a row that is far from all others or has a cell that training lacked.

    It gets what the trend may make of such cells, and at least the scatter of its comparables.
    """
    model = comparables.model
    are_unknown = _unfamiliar_cells(model.data.space, rows)
    odd = np.flatnonzero(are_unknown.any(axis=1) | is_far)
    if not len(odd):
        return
    search = comparables.search(model.folds.full_split)
    variances = np.where(are_unknown[odd], search.strengths, 0).sum(axis=1)
    steps = ndtri((1 + coverage) / 2) * np.sqrt(variances)
    widened = np.hypot(widths[odd], search.changes(predicted[odd], steps)[:, None])
    gaps = np.abs(_filled(model, found)[1][odd] - predicted[odd, None])
    widths[odd] = np.maximum(widened, _conformal_quantile(gaps, coverage)[:, None])


def _unfamiliar_cells(space: MetricSpace, rows: Rows) -> Bools:
    """Missing values and new labels, in columns where held-out rows had hardly any."""
    are_odd: Bools = np.isnan(rows.values) & rarely_missing(space)
    for j in space.weighted_columns:
        field = space.schema.used[j]
        summary = space.summaries[j]
        few = RARE * summary.counts.sum()
        if field.is_label and np.count_nonzero(summary.counts == 1) <= few:
            are_odd[:, j] |= rows.values[:, j] >= field.n_codes
    return are_odd


def _horizons(space: MetricSpace, rows: Rows) -> Floats:
    """How far each number lies beyond its training range, in such ranges."""
    horizons = np.zeros(rows.values.shape)
    for j in space.weighted_columns:
        low, high = space.summaries[j].values[[0, -1]]
        if space.schema.used[j].comparison == "number" and low < high:
            with np.errstate(over="ignore"):
                excess = np.maximum(low - rows.values[:, j], rows.values[:, j] - high)
                horizons[:, j] = np.fmax(excess / (high - low), 0).clip(max=_MAX_STEP)
    return horizons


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


def _noise_share(data: TrainingSet, held: Ints, errors: Floats) -> float:
    """The errors' share of the target's variance, less what rows near in time have in common."""
    if data.times is not None:
        blocks = time_blocks(data.times[held])
        errors = errors - np.bincount(blocks, errors)[blocks] / np.bincount(blocks)[blocks]
    unit = np.ptp(data.target.values[held]) or 1
    variance = np.var(data.target.values[held] / unit)
    return float(np.mean((errors / unit) ** 2) / variance) if variance else 1.0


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

    limits = [(None, None)] * (1 + _N_SEGMENTS) + [(0, None)] * (inputs.shape[1] - _N_SEGMENTS)
    found = minimize(objective, 0 * penalties, jac=True, method="L-BFGS-B", bounds=limits).x
    leverages = np.sum(X * np.linalg.solve(X.T @ X + np.diag(penalties), X.T).T, axis=1)
    return found[1:] / deviations, -leverages / (1 - leverages) * residuals(found)[1]
