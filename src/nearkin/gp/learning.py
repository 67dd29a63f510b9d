"""Metric learning: Adam on the log of the leave-one-out kriging error, with analytic gradients."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from nearkin.gp.kriging import (
    N_LEARNING_NEIGHBORS,
    N_PARAMETERS,
    Covariance,
    Gradients,
    Neighborhoods,
    fill_gradients,
)
from nearkin.metrics.geometry import Geometry, Points, make_geometry
from nearkin.runtime.arrays import Floats, Ints
from nearkin.search.index import Index

MAX_ROWS = 8000  # a longer table gives a sample
MIN_MEAN_DIFFERENCE = 0.05  # so that a rare flag does not start with a huge weight
_STEPS_PER_SEARCH = 20
_MOMENTUM = 0.8
_LARGE_ERROR = 2.0  # times the usual; a row with a larger one pulls no harder
_LARGE_UNIT = 4
# The logs of `Covariance`, but the logit of its smoothness: at the start, and at their bounds.
_START, _LOWEST, _HIGHEST = np.log(
    [[1.0, 0.3, 1.0, 1.0, 1.0], [1e-9, 1e-3, 1e-3, 1e-3, 1e-3], [1e9, 1e4, 1e3, 1e3, 1e3]]
)


class LearningRows(NamedTuple):
    """The rows to learn from. None is a neighbour of a row of its own unit."""

    values: Floats  # what is kriged
    sample_weights: Floats
    units: Ints


class Learner(ABC):
    """A distance and its kernel as one vector of parameters, which begins with the kernel's."""

    def __init__(
        self, blocks: Sequence[tuple[Floats, float]], n_moving: int, n_weights: int
    ) -> None:
        """`blocks` are each kind of parameter at its start, with its learning rate."""
        blocks = [(_START, blocks[0][1]), *blocks]
        self.parameters = np.concatenate([start.ravel() for start, _ in blocks])
        self._rates = np.concatenate([np.full(start.size, rate) for start, rate in blocks])
        self._rates[0] *= not n_moving + n_weights  # the columns' own weights cover the bandwidth
        edges = np.cumsum([start.size for start, _ in blocks])
        # Views, which follow the parameters.
        self.parts = [
            part.reshape(start.shape)
            for part, (start, _) in zip(np.split(self.parameters, edges[:-1]), blocks, strict=True)
        ][1:]
        self._shapes = n_moving, n_weights

    @abstractmethod
    def space(self) -> tuple[Geometry, Points]:
        """Where the sample's rows now lie."""

    @abstractmethod
    def batch(
        self, rows: Ints, neighbors: Ints, sample: LearningRows
    ) -> tuple[Neighborhoods, Covariance, Floats]:
        """Some rows' neighbourhoods, and the values at their points."""

    @abstractmethod
    def chain(self, by_row: Gradients, pulls: Floats, rows: Ints, neighbors: Ints) -> Floats:
        """The gradient of the sum of `pulls` times errors, by the parameters after the kernel's."""

    @abstractmethod
    def penalty(self) -> Floats:
        """The gradient of the prior's negative log, by the same parameters."""

    @property
    def covariance(self) -> Covariance:
        bandwidth, nugget, level, _, reach = np.exp(self.parameters[:N_PARAMETERS]).tolist()
        return Covariance(bandwidth, nugget, level, float(expit(self.parameters[3])), reach)

    def errors(self, rows: Ints, neighbors: Ints, sample: LearningRows) -> Gradients:
        (n_moving, n_weights), n = self._shapes, len(rows)
        shapes = (n,), (n, N_PARAMETERS), (n, n_weights), (n, n_moving, N_LEARNING_NEIGHBORS)
        by_row = Gradients(*(np.zeros(shape) for shape in shapes))
        fill_gradients(*self.batch(rows, neighbors, sample), sample.values[rows], by_row)
        return by_row

    def gradient(self, by_row: Gradients, pulls: Floats, rows: Ints, neighbors: Ints) -> Floats:
        return np.append(pulls @ by_row.by_parameter, self.chain(by_row, pulls, rows, neighbors))

    def learn(
        self,
        sample: LearningRows,
        n_steps: int,
        size: int,
        random: np.random.Generator,
    ) -> None:
        """Take `n_steps` of `size` rows each, drawn by their sample weights."""
        n_rows, spread = len(sample.values), np.abs(sample.values).max(initial=0)
        if n_rows < 3 or not spread:
            return
        # Learning magnifies rounding, such as that of a target in other units, so it sees none.
        sample = sample._replace(values=np.round(sample.values / spread * 2**20) / 2**20)
        momentum, energy = np.zeros((2, len(self.parameters)))
        usual = 0.0
        for step in range(n_steps):
            if not (turn := step % _STEPS_PER_SEARCH):
                drawn = _draw(*self.space(), sample, _STEPS_PER_SEARCH * size, random)
            rows, neighbors = (each[turn * size : (turn + 1) * size] for each in drawn)
            by_row = self.errors(rows, neighbors, sample)
            error = by_row.errors.mean()
            usual = (0.9 * usual + 0.1 * error if step else error) + 1e-300
            damping = np.maximum(1, np.sqrt(by_row.errors / usual) / _LARGE_ERROR)
            gradient = self.gradient(by_row, 1 / (damping * 2 * usual * size), rows, neighbors)
            gradient[N_PARAMETERS:] += self.penalty() / n_rows
            momentum += (1 - _MOMENTUM) * (gradient - momentum)
            energy += 0.01 * (gradient**2 - energy)
            paces = energy / (1 - 0.99 ** (step + 1))
            rate = min(1.0, 2 * (1 - step / n_steps)) / (1 - _MOMENTUM ** (step + 1))
            self.parameters -= rate * self._rates * momentum / (np.sqrt(paces) + 1e-12)
            kernel = self.parameters[:N_PARAMETERS]
            np.clip(kernel, _LOWEST, _HIGHEST, out=kernel)


def _draw(
    geometry: Geometry,
    points: Points,
    sample: LearningRows,
    size: int,
    random: np.random.Generator,
) -> tuple[Ints, Ints]:
    """Rows for the next steps, by systematic sampling, and their neighbours from other units."""
    units, chances = sample.units, sample.sample_weights
    distinct, members, sizes = np.unique(units, return_inverse=True, return_counts=True)
    others = np.arange(points.n_rows)
    if is_split := len(distinct) > 1 and sizes[members].mean() > _LARGE_UNIT:
        # A row's own unit would fill its neighbourhood, so a fifth of the units ask the rest.
        is_held = random.permutation(len(distinct))[members] * 5 < len(distinct)
        chances, others = chances * is_held, np.flatnonzero(~is_held)
    running = np.cumsum(chances)
    marks = (np.arange(size) + random.random()) * (running[-1] / size)
    rows, places = np.unique(np.searchsorted(running[:-1], marks, "right"), return_inverse=True)
    index = Index(geometry, points.take(others) if is_split else points)
    found = index.nearest(
        points.take(rows), N_LEARNING_NEIGHBORS, skipped=None if is_split else rows
    )[1]
    found = np.append(others, points.n_rows)[found]
    if 1 < len(distinct) < len(units):
        is_own = units.take(found, mode="clip") == units[rows, None]
        found = np.sort(np.where(is_own, points.n_rows, found), axis=1)
    places = random.permutation(places)
    return rows[places], found[places]


class KernelParameters(NamedTuple):
    """The kernel is exp(-sum(weights * differences)); see `weighted` for CosineJaccard."""

    weights: Floats
    nugget: float
    level: float


def weighted(
    geometry: Geometry, kernel: KernelParameters, free: bool
) -> tuple[Geometry, Covariance]:
    """The geometry and covariance of a kernel. Unless `free`, only its overall size counts."""
    if free:
        form, comparisons, lows, spans = geometry[:4]
        shares = geometry.false_shares
        geometry = make_geometry(form, comparisons, lows, spans, kernel.weights, shares)
    bandwidth = float(kernel.weights.max() / geometry.weights.max())
    return geometry, Covariance(bandwidth, float(kernel.nugget), float(kernel.level))


def average(kernels: list[KernelParameters]) -> KernelParameters:
    """The geometric mean, since they are learned in logs. A column that some lack counts less."""
    weights, nuggets, levels = (np.array(part) for part in zip(*kernels, strict=True))
    n_having = (weights > 0).sum(axis=0)
    logs = np.log(np.where(weights > 0, weights, 1)).sum(axis=0) / np.maximum(n_having, 1)
    nugget, level = np.exp(np.log([nuggets, levels]).mean(axis=1)).tolist()
    return KernelParameters(np.exp(logs) * n_having / len(kernels), nugget, level)


def starting_kernel(weights: Floats, mean_differences: Floats, free: bool) -> KernelParameters:
    """Weights under which two random rows are about 1 apart.

    If they are `free`, each column's part in that follows its given weight alone.
    """
    differences = np.maximum(mean_differences, MIN_MEAN_DIFFERENCE)
    divisor = weights.sum() * differences if free else np.sum(weights * differences)
    return KernelParameters(weights / divisor, *np.exp(_START[1:3]).tolist())


class WeightLearner(Learner):
    """A factor for each column of a metric if `free`, and else one for all."""

    def __init__(
        self, geometry: Geometry, points: Points, start: KernelParameters, free: bool
    ) -> None:
        self._geometry, self._points, self._start, self._free = geometry, points, start, free
        self._active = np.flatnonzero(start.weights * free)
        super().__init__([(np.zeros(len(self._active)), 0.25)], 0, len(start.weights) * free)

    @property
    def kernel(self) -> KernelParameters:
        bandwidth, nugget, level, *_ = self.covariance
        weights = self._start.weights * bandwidth
        weights[self._active] *= np.exp(self.parts[0])
        return KernelParameters(weights, nugget, level)

    def space(self) -> tuple[Geometry, Points]:
        return weighted(self._geometry, self.kernel, self._free)[0], self._points

    def batch(
        self, rows: Ints, neighbors: Ints, sample: LearningRows
    ) -> tuple[Neighborhoods, Covariance, Floats]:
        geometry, covariance = weighted(self._geometry, self.kernel, self._free)
        queries = self._points.take(rows)
        near = Neighborhoods(geometry, self._points, queries, neighbors, sample.sample_weights)
        return near, covariance, sample.values

    def chain(self, by_row: Gradients, pulls: Floats, rows: Ints, neighbors: Ints) -> Floats:
        gradient: Floats = (pulls @ by_row.by_weight)[self._active]
        return gradient

    def penalty(self) -> Floats:
        """On the spread of the weights' logs, which keeps a small table from overfitting."""
        logs: Floats = self.parts[0]
        return logs - logs.mean() if len(logs) else logs


def learn_kernel(
    geometry: Geometry,
    points: Points,
    sample: LearningRows,
    start: KernelParameters,
    free: bool,
    random: np.random.Generator,
) -> KernelParameters:
    learner = WeightLearner(geometry, points, start, free)
    learner.learn(sample, 60 if free else 40, 40, random)
    return learner.kernel
