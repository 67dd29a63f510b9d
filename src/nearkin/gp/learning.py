"""Metric learning: stochastic gradient descent on the leave-one-out error of local kriging.

With e_i the error of row i when it is kriged from its neighbours, the n rows' objective is

    log(mean of e_i^2) / 2 + (the negative log of the prior) / n,

in which large errors are damped as in Huber's loss. `Learner` minimises it with Adam (Kingma and
Ba, 2015, Adam: a method for stochastic optimization), and searches for the neighbours anew every
few steps. `WeightLearner` gives each column a weight, which for a Gaussian process is known as
automatic relevance determination (Rasmussen and Williams, 2006, Gaussian Processes for Machine
Learning, chapter 5).
"""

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
    fill_gradients,
)
from nearkin.gp.neighborhoods import Neighborhoods
from nearkin.metrics.geometry import Geometry, Points, make_geometry
from nearkin.runtime.arrays import Floats, Ints, blocks
from nearkin.search.index import Index

MAX_ROWS = 8000  # a longer table gives a sample
MIN_MEAN_DIFFERENCE = 0.05  # so that a rare flag does not start with a huge weight
_STEPS_PER_SEARCH = 20
_MOMENTUM = 0.8  # Adam's beta 1
_HUBER_THRESHOLD = 2.0  # times the root mean squared error
_LARGE_GROUP = 4  # rows, from which a row's own CV group would crowd its neighbourhood

# The logs of `Covariance`, but the logit of its mixing weight: at the start, and at their bounds.
_START = np.log([1.0, 0.3, 1.0, 1.0, 1.0])
_LOWEST = np.log([1e-9, 1e-3, 1e-3, 1e-3, 1e-3])
_HIGHEST = np.log([1e9, 1e4, 1e3, 1e3, 1e3])


class LearningRows(NamedTuple):
    """The rows to learn from. None is a neighbour of a row of its own CV group."""

    values: Floats  # what is kriged
    sample_weights: Floats
    cv_groups: Ints


class ParameterGroup(NamedTuple):
    """Parameters of one kind."""

    start: Floats
    learning_rate: float


class _Adam:
    """Adam, with learning rates that fall linearly to 0 over the second half of the steps."""

    def __init__(self, learning_rates: Floats, n_steps: int) -> None:
        self._learning_rates = learning_rates
        self._n_steps = n_steps
        self._first_moment = np.zeros(len(learning_rates))
        self._second_moment = np.zeros(len(learning_rates))

    def update(self, gradient: Floats, step: int) -> Floats:
        """What to subtract from the parameters. Steps count from 0."""
        self._first_moment += (1 - _MOMENTUM) * (gradient - self._first_moment)
        self._second_moment += 0.01 * (gradient**2 - self._second_moment)
        schedule = min(1.0, 2 * (1 - step / self._n_steps))
        # Both moments start at 0, and are corrected for that bias.
        rates = schedule / (1 - _MOMENTUM ** (step + 1)) * self._learning_rates
        second_moment = self._second_moment / (1 - 0.99 ** (step + 1))
        change: Floats = rates * self._first_moment / (np.sqrt(second_moment) + 1e-12)
        return change


class Learner(ABC):
    """A covariance and its distance as one vector of `parameters`, in that order.

    `parts` are views of that vector, one for each of the distance's parameter groups.
    """

    def __init__(
        self, groups: Sequence[ParameterGroup], n_coordinates: int, n_weights: int
    ) -> None:
        """The distance has `n_coordinates` learned columns, and then `n_weights` weighted ones."""
        self._n_coordinates = n_coordinates
        self._n_weights = n_weights
        every_group = [ParameterGroup(_START, groups[0].learning_rate), *groups]
        self.parameters = np.concatenate([group.start.ravel() for group in every_group])
        self._learning_rates = np.concatenate(
            [np.full(group.start.size, group.learning_rate) for group in every_group]
        )
        if n_coordinates or n_weights:
            # The columns' own scales can do all that the bandwidth does, so it stays fixed.
            self._learning_rates[0] = 0.0
        self.parts: list[Floats] = []
        offset = N_PARAMETERS
        for group in groups:
            part = self.parameters[offset : offset + group.start.size]
            self.parts.append(part.reshape(group.start.shape))
            offset += group.start.size

    @abstractmethod
    def current_points(self) -> tuple[Geometry, Points]:
        """Where the sample's rows now lie."""

    @abstractmethod
    def batch(
        self, rows: Ints, neighbors: Ints, sample: LearningRows
    ) -> tuple[Neighborhoods, Covariance, Floats]:
        """Some rows' neighbourhoods, and the values at their points."""

    @abstractmethod
    def backpropagate(self, by_row: Gradients, loss_weights: Floats) -> Floats:
        """The gradient of the last batch's weighted squared errors, by the distance's own."""

    @abstractmethod
    def prior_gradient(self) -> Floats:
        """The gradient of the prior's negative log, by the distance's parameters."""

    @property
    def covariance(self) -> Covariance:
        bandwidth, nugget, constant, _, scale = np.exp(self.parameters[:N_PARAMETERS]).tolist()
        mixing_weight = float(expit(self.parameters[3]))
        return Covariance(bandwidth, nugget, constant, mixing_weight, scale)

    def errors(self, rows: Ints, neighbors: Ints, sample: LearningRows) -> Gradients:
        """Each row's squared error when it is kriged from its `neighbors`, with derivatives."""
        by_row = Gradients(
            errors=np.zeros(len(rows)),
            by_parameter=np.zeros((len(rows), N_PARAMETERS)),
            by_weight=np.zeros((len(rows), self._n_weights)),
            by_coordinate=np.empty((len(rows), N_LEARNING_NEIGHBORS + 1, self._n_coordinates)),
        )
        near, covariance, values = self.batch(rows, neighbors, sample)
        fill_gradients(near, covariance, values, sample.values[rows], by_row)
        return by_row

    def gradient(self, by_row: Gradients, loss_weights: Floats) -> Floats:
        """The gradient of the weighted sum of the last `errors`, by all parameters."""
        by_covariance = loss_weights @ by_row.by_parameter
        return np.concatenate([by_covariance, self.backpropagate(by_row, loss_weights)])

    def learn(
        self, sample: LearningRows, n_steps: int, batch_size: int, random: np.random.Generator
    ) -> None:
        """Take `n_steps`, each on a batch of rows that are drawn by their sample weights."""
        n_rows = len(sample.values)
        largest = np.abs(sample.values).max(initial=0)
        if n_rows < 3 or not largest:
            return
        # Learning magnifies rounding, such as that of a target in other units, so it sees none.
        sample = sample._replace(values=np.round(sample.values / largest * 2**20) / 2**20)
        optimizer = _Adam(self._learning_rates, n_steps)
        n_drawn = _STEPS_PER_SEARCH * batch_size
        batches = blocks(n_drawn, batch_size)
        running_error = 0.0
        for step in range(n_steps):
            turn = step % _STEPS_PER_SEARCH
            if turn == 0:
                geometry, points = self.current_points()
                drawn_rows, drawn_neighbors = _draw(geometry, points, sample, n_drawn, random)
            rows = drawn_rows[batches[turn]]
            neighbors = drawn_neighbors[batches[turn]]
            by_row = self.errors(rows, neighbors, sample)

            error = by_row.errors.sum() / batch_size
            running_error = 0.9 * running_error + 0.1 * error if step else error
            running_error += 1e-300
            damping = np.maximum(1, np.sqrt(by_row.errors / running_error) / _HUBER_THRESHOLD)
            loss_weights = 1 / (damping * 2 * running_error * batch_size)

            gradient = self.gradient(by_row, loss_weights)
            gradient[N_PARAMETERS:] += self.prior_gradient() / n_rows
            self.parameters -= optimizer.update(gradient, step)
            bounded = self.parameters[:N_PARAMETERS]
            bounded[:] = np.minimum(np.maximum(bounded, _LOWEST), _HIGHEST)


def _draw(
    geometry: Geometry,
    points: Points,
    sample: LearningRows,
    size: int,
    random: np.random.Generator,
) -> tuple[Ints, Ints]:
    """Rows for the next steps in a random order, and their neighbours from other CV groups."""
    cv_groups = sample.cv_groups
    _, codes, group_sizes = np.unique(cv_groups, return_inverse=True, return_counts=True)
    n_groups = len(group_sizes)
    empty_slot = points.n_rows
    if n_groups > 1 and group_sizes[codes].mean() > _LARGE_GROUP:
        # A row's own group would fill its neighbourhood, so a fifth of the groups query the rest.
        is_held = random.permutation(n_groups)[codes] * 5 < n_groups
        chances = np.where(is_held, sample.sample_weights, 0.0)
        rows, draws = _systematic_sample(chances, size, random)
        others = np.flatnonzero(~is_held)
        index = Index(geometry, points.take(others))
        _, found = index.nearest(points.take(rows), N_LEARNING_NEIGHBORS)
    else:
        rows, draws = _systematic_sample(sample.sample_weights, size, random)
        others = np.arange(points.n_rows)
        index = Index(geometry, points)
        _, found = index.nearest(points.take(rows), N_LEARNING_NEIGHBORS, skipped=rows)
    neighbors = np.append(others, empty_slot)[found]
    if 1 < n_groups < len(cv_groups):
        is_own_group = cv_groups.take(neighbors, mode="clip") == cv_groups[rows, None]
        neighbors = np.sort(np.where(is_own_group, empty_slot, neighbors), axis=1)
    draws = random.permutation(draws)
    return rows[draws], neighbors[draws]


def _systematic_sample(
    chances: Floats, size: int, random: np.random.Generator
) -> tuple[Ints, Ints]:
    """The distinct rows of a systematic sample, and which of those each of its draws is."""
    cumulative = np.cumsum(chances)
    marks = (np.arange(size) + random.random()) * (cumulative[-1] / size)
    return np.unique(np.searchsorted(cumulative[:-1], marks, "right"), return_inverse=True)


class KernelParameters(NamedTuple):
    """The kernel exp(-sum(weights * differences)), with two variances as in `Covariance`.

    The weights are `free` if each is learned on its own. Otherwise the metric keeps its weights,
    and these give only the bandwidth. That is always so where the distance is no sum over columns.
    """

    weights: Floats
    nugget: float
    constant: float


def geometry_and_covariance(
    geometry: Geometry, kernel: KernelParameters, free: bool
) -> tuple[Geometry, Covariance]:
    """The geometry and covariance of a kernel. Unless `free`, only its overall size counts."""
    if free:
        geometry = make_geometry(
            geometry.form,
            geometry.comparisons,
            geometry.lows,
            geometry.spans,
            kernel.weights,
            geometry.false_shares,
            geometry.partners,
        )
    return geometry, _covariance_of(geometry, kernel)


def _covariance_of(geometry: Geometry, kernel: KernelParameters) -> Covariance:
    """A geometry rescales its weights, and the bandwidth undoes that."""
    bandwidth = float(kernel.weights.max() / geometry.weights.max())
    return Covariance(bandwidth, float(kernel.nugget), float(kernel.constant))


def reweighted(geometry: Geometry, weights: Floats) -> Geometry:
    """With other weights for its active columns. It is quick to make, and serves only kriging."""
    weights = weights / weights.max()
    return geometry._replace(weights=weights, slopes=weights / geometry.spans)


def average_kernels(kernels: list[KernelParameters]) -> KernelParameters:
    """The geometric mean, since they are learned in logs. A column that some lack counts less."""
    weights = np.array([kernel.weights for kernel in kernels])
    n_having = np.count_nonzero(weights > 0, axis=0)
    mean_logs = np.log(np.where(weights > 0, weights, 1)).sum(axis=0) / np.maximum(n_having, 1)
    nuggets = [kernel.nugget for kernel in kernels]
    constants = [kernel.constant for kernel in kernels]
    nugget, constant = np.exp(np.log([nuggets, constants]).mean(axis=1)).tolist()
    return KernelParameters(np.exp(mean_logs) * n_having / len(kernels), nugget, constant)


def starting_kernel(weights: Floats, mean_differences: Floats, free: bool) -> KernelParameters:
    """Weights under which two random rows are about 1 apart.

    If they are `free`, each column's part in that follows its given weight alone.
    """
    differences = np.maximum(mean_differences, MIN_MEAN_DIFFERENCE)
    divisor = weights.sum() * differences if free else np.sum(weights * differences)
    nugget, constant = np.exp(_START[1:3]).tolist()
    return KernelParameters(weights / divisor, nugget, constant)


class WeightLearner(Learner):
    """Learns the log of a factor for each column of a metric if `free`, and else one for all."""

    def __init__(
        self, geometry: Geometry, points: Points, start: KernelParameters, free: bool
    ) -> None:
        self._geometry, _ = geometry_and_covariance(geometry, start, free)
        self._points = points
        self._start = start
        self._free = free
        n_weights = len(start.weights) if free else 0
        self._learned_columns = np.flatnonzero(start.weights[:n_weights])
        log_factors = ParameterGroup(np.zeros(len(self._learned_columns)), 0.25)
        super().__init__([log_factors], n_coordinates=0, n_weights=n_weights)

    @property
    def kernel(self) -> KernelParameters:
        covariance = self.covariance
        weights = self._start.weights * covariance.bandwidth
        weights[self._learned_columns] *= np.exp(self.parts[0])
        return KernelParameters(weights, covariance.nugget, covariance.constant)

    def current_points(self) -> tuple[Geometry, Points]:
        geometry, _ = geometry_and_covariance(self._geometry, self.kernel, self._free)
        return geometry, self._points

    def batch(
        self, rows: Ints, neighbors: Ints, sample: LearningRows
    ) -> tuple[Neighborhoods, Covariance, Floats]:
        kernel = self.kernel
        geometry = reweighted(self._geometry, kernel.weights) if self._free else self._geometry
        covariance = _covariance_of(geometry, kernel)
        queries = self._points.take(rows)
        near = Neighborhoods(geometry, self._points, queries, neighbors, sample.sample_weights)
        return near, covariance, sample.values

    def backpropagate(self, by_row: Gradients, loss_weights: Floats) -> Floats:
        gradient: Floats = (loss_weights @ by_row.by_weight)[self._learned_columns]
        return gradient

    def prior_gradient(self) -> Floats:
        """The log factors are normal about their mean, so that a small table does not overfit."""
        log_factors = self.parts[0]
        return less_their_mean(log_factors)


def less_their_mean(values: Floats) -> Floats:
    centred: Floats = values - values.sum() / max(len(values), 1)
    return centred


def learn_kernel(
    geometry: Geometry,
    points: Points,
    sample: LearningRows,
    start: KernelParameters,
    free: bool,
    random: np.random.Generator,
) -> KernelParameters:
    """The kernel under which the neighbours of `points` best predict the sample's values."""
    learner = WeightLearner(geometry, points, start, free)
    learner.learn(sample, n_steps=60 if free else 40, batch_size=40, random=random)
    return learner.kernel
