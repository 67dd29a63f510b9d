"""Learn the column weights and the covariance that let neighbours explain the residuals best."""

from typing import NamedTuple

import numpy as np

from nearkin.metrics.geometry import Geometry, Points, make_geometry
from nearkin.runtime.arrays import Floats, Ints
from nearkin.search.index import Index
from nearkin.supervised.kriging import Covariance, Neighborhoods, fill_gradients

MOST_ROWS = 8000  # a longer table gives a sample
_STEPS = 60
_FIXED_WEIGHT_STEPS = 30
_BATCH = 48
_NEIGHBORS = 32
_STEPS_PER_SEARCH = 10
_RATE = 0.25
_LARGE_ERROR = 2.0  # times the usual; a row with a larger one pulls no harder
_LEAST_MEAN_DIFFERENCE = 0.05
_N_COVARIANCE = len(Covariance._fields)
# The logs of the nugget and the level, at the start and at their bounds.
_START, _LOWEST, _HIGHEST = np.log([[0.3, 1.0], [1e-3, 1e-3], [1e4, 1e3]])


class Tuning(NamedTuple):
    """The kernel is exp(-sum(weights * differences)); see `weighted` for CosineJaccard."""

    weights: Floats
    nugget: float
    level: float


def weighted(geometry: Geometry, tuning: Tuning, free: bool) -> tuple[Geometry, Covariance]:
    """The geometry and covariance of a tuning. Unless `free`, only its overall size counts."""
    if free:
        form, comparisons, lows, spans = geometry[:4]
        shares = geometry.false_shares
        geometry = make_geometry(form, comparisons, lows, spans, tuning.weights, shares)
    bandwidth = float(tuning.weights.max() / geometry.weights.max())
    return geometry, Covariance(bandwidth, float(tuning.nugget), float(tuning.level))


def average(tunings: list[Tuning]) -> Tuning:
    """The geometric mean, since tunings are learned in logs."""
    with np.errstate(divide="ignore"):
        parts = [np.exp(np.log(part).mean(axis=0)) for part in zip(*tunings, strict=True)]
    return Tuning(parts[0], float(parts[1]), float(parts[2]))


def starting_tuning(geometry: Geometry, mean_differences: Floats, free: bool) -> Tuning:
    """Weights under which two random rows are about 1 apart.

    If they are `free`, each column's part in that follows the user's weight alone.
    """
    differences = np.maximum(mean_differences, _LEAST_MEAN_DIFFERENCE)
    if free:
        weights = geometry.weights / geometry.total / differences
    else:
        weights = geometry.weights / np.sum(geometry.weights * differences)
    return Tuning(weights, *np.exp(_START))


def learn_tuning(
    geometry: Geometry,
    points: Points,
    residuals: Floats,
    groups: Ints,
    start: Tuning,
    free: bool,
    random: np.random.Generator,
) -> Tuning:
    """Minimise the log of the leave-one-out kriging error with Adam.

    The parameters are the logs of a common factor, the nugget, the level and, if `free`, a factor
    for each column. A weak penalty on the spread of the last keeps a small table from overfitting.
    """
    n_rows, n_steps = len(residuals), _STEPS if free else _FIXED_WEIGHT_STEPS
    if n_rows < 3 or not residuals.any():
        return start
    logs = np.concatenate([[0.0], _START, np.zeros(len(start.weights))])
    is_active = start.weights > 0
    momentum, energy = np.zeros_like(logs), np.zeros_like(logs)
    tuning, typical_error = start, 0.0
    for step in range(n_steps):
        current, covariance = weighted(geometry, tuning, free)
        if step % _STEPS_PER_SEARCH == 0:
            rows, neighbors = _draw_neighborhoods(current, points, groups, random)
        batch = slice(step % _STEPS_PER_SEARCH * _BATCH, (step % _STEPS_PER_SEARCH + 1) * _BATCH)
        near = Neighborhoods(current, points, points.take(rows[batch]), neighbors[batch])
        per_row = np.zeros((_BATCH, 1 + len(logs)))
        fill_gradients(near, covariance, residuals, residuals[rows[batch]], free, per_row)
        errors = per_row[:, :1]
        typical_error = (
            0.9 * typical_error + 0.1 * errors.mean() if step else errors.mean()
        ) + 1e-300
        damping = np.maximum(1, np.sqrt(errors / typical_error) / _LARGE_ERROR)
        gradient = (per_row[:, 1:] / damping).mean(axis=0) / (2 * typical_error)
        if free:
            own = logs[_N_COVARIANCE:]
            gradient[0] = 0.0  # the columns' own factors cover it
            gradient[_N_COVARIANCE:] += is_active * (own - own[is_active].mean()) / n_rows
        momentum += 0.1 * (gradient - momentum)
        energy += 0.01 * (gradient**2 - energy)
        pace = np.sqrt(energy / (1 - 0.99 ** (step + 1))) + 1e-12
        rate = _RATE * min(1.0, 2 * (1 - step / n_steps))
        logs -= rate * momentum / (1 - 0.9 ** (step + 1)) / pace
        logs[1:_N_COVARIANCE] = np.clip(logs[1:_N_COVARIANCE], _LOWEST, _HIGHEST)
        factors = np.exp(logs[0] + logs[_N_COVARIANCE:])
        tuning = Tuning(start.weights * factors, *np.exp(logs[1:_N_COVARIANCE]))
    return tuning


def _draw_neighborhoods(
    geometry: Geometry, points: Points, groups: Ints, random: np.random.Generator
) -> tuple[Ints, Ints]:
    """Rows for the next steps, and their neighbours; with groups, from other groups only."""
    size = _STEPS_PER_SEARCH * _BATCH
    distinct = np.unique(groups)
    if len(distinct) in (1, len(groups)):
        rows = np.resize(random.permutation(points.n_rows), size)
        return rows, Index(geometry, points).nearest(points.take(rows), _NEIGHBORS, skipped=rows)[1]
    is_held = np.isin(groups, random.permutation(distinct)[: -(-len(distinct) // 5)])
    rows, others = random.choice(np.flatnonzero(is_held), size), np.flatnonzero(~is_held)
    found = Index(geometry, points.take(others)).nearest(points.take(rows), _NEIGHBORS)[1]
    return rows, np.append(others, points.n_rows)[found]
