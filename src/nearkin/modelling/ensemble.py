"""Bagging over folds, and stacking with convex weights from out-of-fold predictions."""

from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from scipy.optimize import minimize

from nearkin.modelling.baselines import TreeModel, default_model
from nearkin.modelling.models import Model
from nearkin.modelling.splits import Split
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.progress import Advance
from nearkin.runtime.state import Node
from nearkin.runtime.threads import run_blocks, serial_blas
from nearkin.supervised.links import bounds
from nearkin.supervised.model import NeighborModel
from nearkin.supervised.skill import skill_share
from nearkin.supervised.stacking import probabilities_of
from nearkin.supervised.targets import Target, loss
from nearkin.supervised.training_set import Inputs, TrainingSet

SomeInputs = TypeVar("SomeInputs", bound=Inputs)

MODEL = "model"
ESTIMATE = "estimate"
WITH_FEATURES = "model with features"
MEMBERS = (MODEL, ESTIMATE, WITH_FEATURES)

_THREADED_ROWS = 2000  # on fewer, the trees mostly wait for Python's lock


@dataclass(frozen=True)
class Bag:
    """A model fitted on each split. A prediction is their mean.

    With times, the splits' models are stale, so one more is fitted on all rows. A row then gets
    the last model whose `horizon` is earlier than the row, or NaN if there is none.
    """

    models: list[Model]
    horizons: Floats | None
    n_classes: int

    @classmethod
    def fit(
        cls,
        model: Model,
        data: TrainingSet,
        splits: list[Split],
        n_jobs: int | None,
        advance: Advance = lambda steps: None,
    ) -> tuple["Bag", Floats]:
        """The bag, and its predictions for the splits' test rows."""
        models = [model] * len(splits)
        held_out: list[Any] = [None] * len(splits)

        def fit(start: int, stop: int) -> None:
            for i in range(start, stop):
                train, test = map(data.take, splits[i])
                models[i] = model.fitted(train, test)
                held_out[i] = models[i].predict(test)
                advance(1)

        # The user's model has threads of its own.
        is_threaded = isinstance(model, TreeModel) and len(data) >= _THREADED_ROWS
        run_blocks(fit, len(splits), n_jobs if is_threaded else 1, smallest=1, largest=1)
        horizons = None
        times = data.times
        if times is not None:
            models.append(models[-1].fitted(data))
            latest = [*(times[train].max() for train, _ in splits), times.max()]
            horizons = np.maximum.accumulate(latest)
        return cls(models, horizons, data.target.n_classes), np.concatenate(held_out)

    def predict(self, inputs: Inputs, times: Floats | None = None) -> Floats:
        if self.horizons is None:
            total: Any = sum(model.predict(inputs) for model in self.models)
            return np.asarray(total / len(self.models))
        if times is None:
            return self.models[-1].predict(inputs)
        return self.predict_by(inputs, np.searchsorted(self.horizons, times) - 1)

    def predict_by(self, inputs: Inputs, chosen: Ints) -> Floats:
        """Each row by the one model that is chosen for it, and NaN where that is -1."""
        shape = (len(inputs), self.n_classes) if self.n_classes else (len(inputs),)
        predicted = np.full(shape, np.nan)
        for i in np.unique(chosen[chosen >= 0]):
            rows = np.flatnonzero(chosen == i)
            predicted[rows] = self.models[i].predict(inputs.take(rows))
        return predicted

    def save(self) -> dict[str, Any]:
        return {"models": [model.save() for model in self.models], "horizons": self.horizons}

    @classmethod
    def load(cls, node: Node, data: TrainingSet, n_features: int) -> "Bag":
        entries = node["models"].entries()
        node["models"].require(entries, "not be empty")
        unfitted = default_model(data.target, 0)
        models: list[Model] = [unfitted.loaded(entry, data, n_features) for entry in entries]
        horizons = None if data.time_field is None else node["horizons"].floats(len(models))
        return cls(models, horizons, data.target.n_classes)


@dataclass(frozen=True)
class Ensemble:
    """A model, the estimate and the model with the features, under weights that sum to 1.

    Attributes
    ----------
    bags : dict
        The two members that are models.
    estimate_names : list of str
        The features that are the estimate. Without any, that is no member.
    floor : float
        The least prediction.
    constant, skill
        The weighted mean is shrunk to the constant as far as it lacks skill.
    hedge : float
        The plain model's share for a row beyond the training range.
    weights, losses : dict
        Each member's weight, and its out-of-fold loss.
    loss : float
        The out-of-fold loss of the whole.
    """

    bags: dict[str, Bag]
    estimate_names: list[str]
    floor: float
    constant: Floats
    weights: dict[str, float]
    losses: dict[str, float]
    loss: float = 0.0
    skill: float = 1.0
    hedge: float = 0.0

    @classmethod
    def fit(
        cls,
        model: Model,
        data: TrainingSet,
        estimate_names: list[str],
        splits: list[Split],
        n_jobs: int | None,
        advance: Advance = lambda steps: None,
    ) -> "Ensemble":
        """The rows' features must be out-of-fold."""
        model = model.rising_with(estimate_names)
        bags = {}
        held_out = {}
        for name in (MODEL, WITH_FEATURES):
            bags[name], held_out[name] = Bag.fit(
                model, _seen_by(name, data), splits, n_jobs, advance
            )
        is_amount = not data.target.n_classes and bounds(data.target.values).low >= 0
        floor = 0.0 if is_amount else -np.inf
        ensemble = cls(bags, estimate_names, floor, _constant(data.target), {}, {})

        tested = data.take(np.concatenate([test for _, test in splits]))
        target = tested.target
        members = ensemble._with_estimate(held_out, tested)
        weights = _convex_weights(np.array(list(members.values())), target)
        ensemble = replace(
            ensemble,
            weights=dict(zip(members, weights.tolist(), strict=True)),
            losses={name: loss(target, predicted) for name, predicted in members.items()},
        )
        skill = skill_share(
            target,
            tested.cv_groups,
            lambda share: replace(ensemble, skill=share).combine(members),
            are_later=data.times is not None,
        )
        # Half, unless the plain model is far behind, as on a target that follows a formula.
        hedge = min(loss(target, ensemble.combine(members)) / (ensemble.losses[MODEL] or 1), 0.5)
        ensemble = replace(ensemble, skill=skill, hedge=hedge)
        return replace(ensemble, loss=loss(target, ensemble.combine(members)))

    def members(self, inputs: Inputs, times: Floats | None = None) -> dict[str, Floats]:
        """Each member's predictions for new rows."""
        found = {
            name: bag.predict(_seen_by(name, inputs), times) for name, bag in self.bags.items()
        }
        return self._with_estimate(found, inputs)

    def out_of_fold(self, inputs: Inputs, splits: Ints) -> Floats:
        """For training rows, by the split that tested each. With -1 it gets the estimate alone."""
        found = {
            name: bag.predict_by(_seen_by(name, inputs), splits) for name, bag in self.bags.items()
        }
        return self.combine(self._with_estimate(found, inputs))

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
            if pooled.ndim == 2:
                shares = shares[:, None]
            pooled = pooled + shares * (plain - pooled)
        return neighbors.toward_copies(inputs, pooled)

    def _with_estimate(self, found: dict[str, Floats], inputs: Inputs) -> dict[str, Floats]:
        if self.estimate_names:
            values = np.column_stack([inputs.features[name] for name in self.estimate_names])
            has_classes = self.bags[MODEL].n_classes > 0
            found[ESTIMATE] = probabilities_of(values) if has_classes else values[:, 0]
        return {name: np.maximum(found[name], self.floor) for name in MEMBERS if name in found}

    def save(self) -> dict[str, Any]:
        return {
            "bags": {name: bag.save() for name, bag in self.bags.items()},
            "floor": None if np.isinf(self.floor) else self.floor,
            "constant": self.constant,
            "weights": self.weights,
            "losses": self.losses,
            "loss": self.loss,
            "skill": self.skill,
            "hedge": self.hedge,
        }

    @classmethod
    def load(cls, node: Node, neighbors: NeighborModel) -> "Ensemble":
        """One of the default model, beside the estimate of these neighbours."""
        data = neighbors.data
        names = neighbors.estimate_names
        floor = node.optional("floor")
        weights = {name: node["weights"][name].number(0, 1) for name in MEMBERS}
        node["weights"].require(np.isclose(sum(weights.values()), 1), "add up to 1")
        return cls(
            bags={
                MODEL: Bag.load(node["bags"][MODEL], data, 0),
                WITH_FEATURES: Bag.load(node["bags"][WITH_FEATURES], data, len(names)),
            },
            estimate_names=names,
            floor=floor.number(0, 0) if floor else -np.inf,
            constant=node["constant"].floats(data.target.n_classes or 1),
            weights=weights,
            losses={name: node["losses"][name].number() for name in MEMBERS},
            loss=node["loss"].number(),
            skill=node["skill"].number(0, 1),
            hedge=node["hedge"].number(0, 1),
        )


def _seen_by(member: str, inputs: SomeInputs) -> SomeInputs:
    return inputs.without_features() if member == MODEL else inputs


def _constant(target: Target) -> Floats:
    """The mean, or each class's share."""
    weights = target.sample_weights / target.sample_weights.sum()
    if not target.n_classes:
        return np.array([weights @ target.values])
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
