"""Bagging over folds, and stacking with convex weights from out-of-fold predictions."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from nearkin.modelling.models import Inputs, Model, Sample, UsersModel, is_amount
from nearkin.modelling.splits import Split
from nearkin.runtime.arrays import Array, Floats, Ints
from nearkin.runtime.progress import Advance
from nearkin.runtime.threads import run_blocks
from nearkin.supervised.base import Problem
from nearkin.supervised.copies import expected_counts
from nearkin.supervised.targets import Target, loss
from nearkin.table.rows import Rows, row_hashes

MODEL, ESTIMATE, WITH_FEATURES = "model", "estimate", "model with features"

_THREADED_ROWS = 10_000  # on fewer, scikit-learn's trees mostly wait for Python's lock
_LEAST_COPIES = 20
_MOST_BY_CHANCE = 0.05  # rows that would equal a row, if the columns were independent
_WORTHS = np.geomspace(0.1, 1000, 17)
_PULL = 5.0  # towards equal weights, in rows' worth of loss


class Bag:
    """A model fitted on each split. A prediction is their mean.

    With times, the splits' models are stale, so one more is fitted on all rows. A row then gets
    the last model that knows only earlier rows, or NaN if there is none.
    """

    def __init__(
        self,
        model: Model,
        sample: Sample,
        splits: list[Split],
        n_jobs: int | None,
        advance: Advance = lambda steps: None,
    ) -> None:
        self._models = [model] * len(splits)
        held_out: list[Any] = [None] * len(splits)

        def fit(start: int, stop: int) -> None:
            for i in range(start, stop):
                train, test = map(sample.take, splits[i])
                self._models[i] = model.fitted(train, test)
                held_out[i] = self._models[i].predict(test.inputs)
                advance(1)

        # The user's model has threads of its own.
        is_serial = isinstance(model, UsersModel) or len(sample.inputs.rows) < _THREADED_ROWS
        run_blocks(fit, len(splits), 1 if is_serial else n_jobs, smallest=1, largest=1)
        self.out_of_fold: Floats = np.concatenate(held_out)
        self._horizons = None
        if (times := sample.problem.structure.times) is not None:
            self._models.append(self._models[-1].fitted(sample))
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
    """

    bags: dict[str, Bag]
    n_classes: int
    floor: float
    tested: Ints
    weights: dict[str, float]
    copies: "Copies | None" = None

    @classmethod
    def fit(
        cls,
        model: Model,
        sample: Sample,
        splits: list[Split],
        n_jobs: int | None,
        advance: Advance = lambda steps: None,
    ) -> "Ensemble":
        """The sample's features must be out-of-fold."""
        bags = {
            MODEL: Bag(model, sample.adding(), splits, n_jobs, advance),
            WITH_FEATURES: Bag(model, sample, splits, n_jobs, advance),
        }
        target, tested = sample.problem.target, np.concatenate([test for _, test in splits])
        stack = cls(bags, target.n_classes, 0.0 if is_amount(target) else -np.inf, tested, {})
        members = stack.out_of_fold(sample.inputs)
        weights = _convex_weights(np.array(list(members.values())), target.take(tested))
        stack = replace(stack, weights=dict(zip(members, weights.tolist(), strict=True)))
        return replace(
            stack, copies=Copies.fit(sample.problem.take(tested), stack.combine(members))
        )

    def out_of_fold(self, training: Inputs) -> dict[str, Floats]:
        """Each member's predictions for the `tested` rows."""
        found = {name: bag.out_of_fold for name, bag in self.bags.items()}
        return self._with_estimate(found, training.take(self.tested))

    def members(self, inputs: Inputs, times: Floats | None = None) -> dict[str, Floats]:
        """Each member's predictions for new rows."""
        found = {
            name: bag.predict(inputs.adding() if name == MODEL else inputs, times)
            for name, bag in self.bags.items()
        }
        return self._with_estimate(found, inputs)

    def combine(self, members: dict[str, Floats], rows: Rows | None = None) -> Floats:
        """The members' weighted mean. New `rows` are then drawn towards their copies' targets."""
        stacked = np.array(list(members.values()))
        if ESTIMATE in members:  # a row that is earlier than every model gets the estimate alone
            stacked = np.where(np.isnan(stacked), members[ESTIMATE], stacked)
        pooled = _pool(np.array(list(self.weights.values())), stacked)
        return pooled if rows is None or self.copies is None else self.copies.adjust(pooled, rows)

    def _with_estimate(self, found: dict[str, Floats], inputs: Inputs) -> dict[str, Floats]:
        columns = [v for name, v in inputs.features.items() if name.startswith("kin_estimate")]
        if columns and self.n_classes:
            first = [np.zeros_like(columns[0])] if self.n_classes == 2 else []
            found[ESTIMATE] = softmax(np.column_stack([*first, *columns]), axis=1)
        elif columns:
            found[ESTIMATE] = columns[0]
        order = (MODEL, ESTIMATE, WITH_FEATURES)
        return {name: np.maximum(found[name], self.floor) for name in order if name in found}


@dataclass(frozen=True)
class Copies:
    """Bühlmann credibility: the targets of a row's copies in training, against its prediction.

    Copies share a fold, so the members' weights say nothing of a row that has some. Leaving one
    copy out at a time tells how many rows the prediction is `worth` beside the others.
    """

    set_columns: list[int]
    hashes: Array  # of the distinct rows, ascending
    totals: Floats  # for each, its copies' weight, and the weighted sum of their outputs
    worth: float

    @classmethod
    def fit(cls, problem: Problem, out_of_fold: Floats) -> "Copies | None":
        target, structure = problem.target, problem.structure
        if structure.groups is not None or structure.times is not None:
            return None  # a row may not see its own group, or its own time
        sets = problem.metric._schema.set_columns
        values = problem.rows.identity(sets)
        hashes, firsts, cells, sizes = np.unique(
            row_hashes(values), return_index=True, return_inverse=True, return_counts=True
        )
        # In a coarse table, rows are equal by chance too, and then say no more than neighbours.
        is_telling = (
            expected_counts(values, firsts, sizes, np.zeros(values.shape[1], bool))
            < _MOST_BY_CHANCE
        )
        copied = np.flatnonzero((is_telling & (sizes > 1))[cells])
        if len(copied) < _LEAST_COPIES:
            return None
        y = target.values[:, None]
        outputs = y == np.arange(target.n_classes) if target.n_classes else y
        own = target.sample_weights[:, None] * np.hstack([np.ones_like(y), outputs])
        totals = np.array([np.bincount(cells, column) for column in own.T], float).T
        others, known = totals[cells[copied]] - own[copied], target.take(copied)
        losses = [loss(known, _credible(out_of_fold[copied], others, each)) for each in _WORTHS]
        return cls(sets, hashes[is_telling], totals[is_telling], float(_WORTHS[np.argmin(losses)]))

    def adjust(self, predicted: Floats, rows: Rows) -> Floats:
        hashes = row_hashes(rows.identity(self.set_columns))
        places = np.searchsorted(self.hashes, hashes).clip(max=len(self.hashes) - 1)
        is_copy = self.hashes[places] == hashes
        predicted[is_copy] = _credible(predicted[is_copy], self.totals[places[is_copy]], self.worth)
        return predicted


def _credible(predicted: Floats, totals: Floats, worth: float) -> Floats:
    weights, sums = (totals[:, :1], totals[:, 1:]) if predicted.ndim == 2 else totals.T
    return np.asarray((worth * predicted + sums) / (worth + weights))


def _pool(weights: Floats, members: Floats) -> Floats:
    pooled: Any = sum(weight * member for weight, member in zip(weights, members, strict=True))
    return np.asarray(pooled)


def _convex_weights(members: Floats, target: Target) -> Floats:
    """The weights of least loss, shrunk towards equal ones as far as the rows are few."""
    equal = np.full(len(members), 1 / len(members))
    losses = np.array([loss(target, member) for member in members])
    if (least := losses.min()) == 0:
        return np.asarray((losses == 0) / np.sum(losses == 0))

    def objective(weights: Floats) -> float:
        penalty = _PULL / len(target.values) * np.sum((weights - equal) ** 2)
        return float(loss(target, _pool(weights, members)) / least + penalty)

    found = minimize(
        objective,
        equal,
        method="SLSQP",
        bounds=[(0, 1)] * len(members),
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
        tol=1e-9,
    ).x.clip(0)
    return np.asarray(found / found.sum())
