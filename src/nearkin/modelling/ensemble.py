"""Bagging over folds, and stacking with convex weights from out-of-fold predictions."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from nearkin.modelling.models import Model
from nearkin.modelling.splits import Split
from nearkin.modelling.users_model import UsersModel
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.progress import Advance
from nearkin.runtime.threads import run_blocks, serial_blas
from nearkin.supervised.links import bounds
from nearkin.supervised.model import NeighborModel
from nearkin.supervised.skill import skill_share
from nearkin.supervised.targets import Target, loss
from nearkin.supervised.training_set import Inputs, TrainingSet

MODEL = "model"
ESTIMATE = "estimate"
WITH_FEATURES = "model with features"

_THREADED_ROWS = 10_000  # on fewer, scikit-learn's trees mostly wait for Python's lock


class Bag:
    """A model fitted on each split. A prediction is their mean.

    With times, the splits' models are stale, so one more is fitted on all rows. A row then gets
    the last model that knows only earlier rows, or NaN if there is none.
    """

    def __init__(
        self,
        model: Model,
        data: TrainingSet,
        splits: list[Split],
        n_jobs: int | None,
        advance: Advance = lambda steps: None,
    ) -> None:
        self._models = [model] * len(splits)
        held_out: list[Any] = [None] * len(splits)

        def fit(start: int, stop: int) -> None:
            for i in range(start, stop):
                train, test = map(data.take, splits[i])
                self._models[i] = model.fitted(train, test)
                held_out[i] = self._models[i].predict(test)
                advance(1)

        # The user's model has threads of its own.
        is_serial = isinstance(model, UsersModel) or len(data) < _THREADED_ROWS
        run_blocks(fit, len(splits), 1 if is_serial else n_jobs, smallest=1, largest=1)
        self.out_of_fold: Floats = np.concatenate(held_out)
        self._horizons = None
        times = data.times
        if times is not None:
            self._models.append(self._models[-1].fitted(data))
            latest = [*(times[train].max() for train, _ in splits), times.max()]
            self._horizons = np.maximum.accumulate(latest)

    def predict(self, inputs: Inputs, times: Floats | None = None) -> Floats:
        if self._horizons is None:
            total: Any = sum(model.predict(inputs) for model in self._models)
            return np.asarray(total / len(self._models))
        if times is None:
            return self._models[-1].predict(inputs)
        chosen = np.searchsorted(self._horizons, times) - 1
        predicted = np.full((len(times), *self.out_of_fold.shape[1:]), np.nan)
        for i in np.unique(chosen[chosen >= 0]):
            rows = np.flatnonzero(chosen == i)
            predicted[rows] = self._models[i].predict(inputs.take(rows))
        return predicted


@dataclass(frozen=True)
class Ensemble:
    """A model, the estimate and the model with the features, under weights that sum to 1.

    `tested` are the rows that have out-of-fold predictions, and `floor` the least prediction.
    The weighted mean is shrunk to the `constant` as far as it lacks `skill`. `hedge` is the plain
    model's share for a row beyond the training range.
    """

    bags: dict[str, Bag]
    n_classes: int
    floor: float
    tested: Ints
    weights: dict[str, float]
    constant: Floats
    skill: float = 1.0
    hedge: float = 0.0

    @classmethod
    def fit(
        cls,
        model: Model,
        data: TrainingSet,
        splits: list[Split],
        n_jobs: int | None,
        advance: Advance = lambda steps: None,
    ) -> "Ensemble":
        """The rows' features must be out-of-fold."""
        bags = {
            MODEL: Bag(model, data.without_features(), splits, n_jobs, advance),
            WITH_FEATURES: Bag(model, data, splits, n_jobs, advance),
        }
        target = data.target
        tested = np.concatenate([test for _, test in splits])
        floor = 0.0 if not target.n_classes and bounds(target.values).low >= 0 else -np.inf
        ensemble = cls(bags, target.n_classes, floor, tested, {}, _constant(target))
        members = ensemble.out_of_fold(data)
        weights = _convex_weights(np.array(list(members.values())), target.take(tested))
        ensemble = replace(ensemble, weights=dict(zip(members, weights.tolist(), strict=True)))
        skill = skill_share(
            target.take(tested),
            data.cv_groups[tested],
            lambda share: replace(ensemble, skill=share).combine(members),
            are_later=data.times is not None,
        )
        # Half, unless the plain model is far behind, as on a target that follows a formula.
        of_blend = loss(target.take(tested), ensemble.combine(members))
        hedge = min(of_blend / (loss(target.take(tested), members[MODEL]) or 1), 0.5)
        return replace(ensemble, skill=skill, hedge=hedge)

    def out_of_fold(self, training: Inputs) -> dict[str, Floats]:
        """Each member's predictions for the `tested` rows."""
        found = {name: bag.out_of_fold for name, bag in self.bags.items()}
        return self._with_estimate(found, training.take(self.tested))

    def members(self, inputs: Inputs, times: Floats | None = None) -> dict[str, Floats]:
        """Each member's predictions for new rows."""
        found = {
            name: bag.predict(inputs.without_features() if name == MODEL else inputs, times)
            for name, bag in self.bags.items()
        }
        return self._with_estimate(found, inputs)

    def combine(self, members: dict[str, Floats]) -> Floats:
        """The members' weighted mean. The estimate stands in for a member that gives NaN."""
        stacked = np.array(list(members.values()))
        if ESTIMATE in members:
            stacked = np.where(np.isnan(stacked), members[ESTIMATE], stacked)
        return self._shrunk(_pool(np.array(list(self.weights.values())), stacked))

    def _shrunk(self, predicted: Floats) -> Floats:
        return predicted + (1 - self.skill) * (self.constant - predicted)

    def blend(self, members: dict[str, Floats], inputs: Inputs, neighbors: NeighborModel) -> Floats:
        """The prediction for new rows, from their members and the model behind their features."""
        if ESTIMATE in members:
            members = {name: predicted.copy() for name, predicted in members.items()}
            has_gaps = neighbors.has_gaps(inputs)  # over which only the estimate can average
            members[MODEL][has_gaps] = np.nan
            members[WITH_FEATURES][has_gaps] = np.nan
        pooled = self.combine(members)
        if ESTIMATE in members and inputs.times is None:
            # No held-out row lay beyond the training range, as a later date does. There the plain
            # model, which carries no drift on, is a hedge.
            plain = np.where(np.isnan(members[MODEL]), pooled, self._shrunk(members[MODEL]))
            shares = self.hedge * neighbors.beyond(inputs)
            if self.n_classes:
                shares = shares[:, None]
            pooled = pooled + shares * (plain - pooled)
        return neighbors.toward_copies(inputs, pooled)

    def _with_estimate(self, found: dict[str, Floats], inputs: Inputs) -> dict[str, Floats]:
        columns = [v for name, v in inputs.features.items() if name.startswith("kin_estimate")]
        if columns and self.n_classes:
            if self.n_classes == 2:  # the one column is the second class's log-odds
                columns.insert(0, np.zeros_like(columns[0]))
            found[ESTIMATE] = softmax(np.column_stack(columns), axis=1)
        elif columns:
            found[ESTIMATE] = columns[0]
        order = (MODEL, ESTIMATE, WITH_FEATURES)
        return {name: np.maximum(found[name], self.floor) for name in order if name in found}


def _constant(target: Target) -> Floats:
    """The mean, or each class's share."""
    weights = target.sample_weights / target.sample_weights.sum()
    if not target.n_classes:
        return np.asarray(weights @ target.values)
    return np.bincount(target.values.astype(np.int64), weights, target.n_classes).astype(float)


def _pool(weights: Floats, members: Floats) -> Floats:
    pooled: Any = sum(weight * member for weight, member in zip(weights, members, strict=True))
    return np.asarray(pooled)


@serial_blas()  # the optimiser magnifies any rounding that depends on the number of threads
def _convex_weights(members: Floats, target: Target) -> Floats:
    """The weights of least loss: none is negative, and they add up to 1."""
    equal = np.full(len(members), 1 / len(members))
    losses = np.array([loss(target, member) for member in members])
    least = losses.min()
    if least == 0:
        return np.where(losses == 0, 1 / np.count_nonzero(losses == 0), 0.0)

    def objective(weights: Floats) -> float:
        return float(loss(target, _pool(weights, members)) / least)

    found = minimize(
        objective,
        equal,
        method="SLSQP",
        bounds=[(0, 1)] * len(members),
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
        tol=1e-9,
    ).x.clip(0)
    return np.asarray(found / found.sum())
