"""`fit_neighbor_model`: all that the supervised estimators learn, with no estimator needed."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from nearkin.metrics.geometry import Points
from nearkin.runtime.arrays import Bools, Floats, Ints, blocks, require_memory
from nearkin.runtime.progress import Advance
from nearkin.runtime.threads import count_threads, run_blocks
from nearkin.supervised.fold_model import FoldModel, Hyperparameters, SharedState
from nearkin.supervised.folds import Folds, make_folds
from nearkin.supervised.hyperparameters import TrendCache, learn_hyperparameters
from nearkin.supervised.settings import Runner, Settings
from nearkin.supervised.training_set import Inputs, TrainingSet
from nearkin.supervised.wild_targets import find_wild_rows
from nearkin.table.rows import Rows

Key = TypeVar("Key")
Kept = TypeVar("Kept")

_TASK_ROWS = 100_000
_KEPT_CELLS = 2**24  # in the indexes of earlier periods; about 400 MB


def fit_neighbor_model(
    data: TrainingSet, settings: Settings, trends: TrendCache | None = None
) -> "NeighborModel":
    """Deal the rows into folds, and learn each split's hyperparameters.

    Fits that differ only in the metric's weights may share their `trends`.
    """
    data = replace(data, table=None, positions=None, features={})  # a model keeps none of these
    folds = make_folds(data, settings.cv, settings.seed)
    folds = _without_wild_rows(data, folds, settings.runner)
    shared = SharedState(data, settings.spec, settings.learns_weights and data.space.is_additive)
    learned = learn_hyperparameters(shared, folds, settings, {} if trends is None else trends)
    return NeighborModel(shared, folds, learned)


def _without_wild_rows(data: TrainingSet, folds: Folds, runner: Runner) -> Folds:
    """Each split judges its own rows, so that no target outside it has a say."""
    splits = folds.all_splits
    threads = Runner(runner.n_jobs)
    found = threads.map(lambda split: find_wild_rows(data, folds.visible(split)), splits)
    set_aside = {split: rows for split, rows in zip(splits, found, strict=True) if len(rows)}
    return replace(folds, set_aside=set_aside)


@dataclass
class NeighborModel:
    """A training set, its folds, and the hyperparameters of each split."""

    shared: SharedState
    folds: Folds
    learned: dict[int, Hyperparameters]

    def __post_init__(self) -> None:
        self._fold_models: dict[int, FoldModel] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Without the indexes, which are larger than all the rest."""
        return vars(self) | {"_fold_models": {}}

    @property
    def data(self) -> TrainingSet:
        return self.shared.data

    @cached_property
    def column_names(self) -> list[str]:
        return self.shared.spec.column_names(self.data.target)

    @property
    def estimate_names(self) -> list[str]:
        """Those of the `column_names` that are the estimate's."""
        return self.shared.spec.names_of("estimate", self.data.target)

    @cached_property
    def own_splits(self) -> Ints:
        """The split of each training row."""
        return self.folds.splits(self.folds.folds, self.folds.times)

    def new_splits(self, inputs: Inputs) -> Ints:
        """The splits of a predictor's rows: a new row may see every fold, a training row not."""
        splits = self.folds.new_splits(len(inputs), inputs.times)
        if inputs.own is None:
            return splits
        return np.where(inputs.own >= 0, self.own_splits[inputs.own], splits)

    def own_inputs(self, positions: Ints) -> Inputs:
        """Some training rows, to be predicted out of fold."""
        times = None if self.folds.time_field is None else self.folds.times[positions]
        return Inputs(rows=self.data.rows.take(positions), times=times, own=positions)

    @property
    def has_folds(self) -> bool:
        """Whether it can predict its training rows out of fold."""
        return len(self.learned) == len(self.folds.all_splits)

    def finished(self, *, keeps_folds: bool = False) -> "NeighborModel":
        """With the learned weights in its space, and only the splits that later rows can have.

        With `keeps_folds`, those of the training rows stay too.
        """
        data = self.data
        splits = self.folds.all_splits if keeps_folds else self.folds.splits_after_fit
        learned = {split: self.learned[split] for split in splits}
        space = data.space
        if self.shared.learns_weights:
            weights = self.shared.own_weights(learned[self.folds.full_split].kernel)
            space = space.with_weights(space.by_name(weights))
        shared = SharedState(
            replace(data, space=space), self.shared.spec, self.shared.learns_weights
        )
        return NeighborModel(shared, self.folds, learned)

    def fold_models(self, splits: Ints) -> Iterator[tuple[FoldModel, Ints]]:
        """The model of each split that occurs, with its rows' positions.

        A model's index is as large as the table. Those of the last period are always kept. Another
        is kept, within a budget, if it served too few rows to repay its building. Two threads may
        both build the same one, which does no harm.
        """
        for split in np.unique(splits).tolist():
            members = np.flatnonzero(splits == split)
            model = self._fold_models.get(split)
            if model is None:
                model = self._fold_model(split)
                if self.folds.is_latest(split) or 100 * len(members) < model.n_rows + 1000:
                    newest_first = {split: model} | self._fold_models
                    self._fold_models = within_budget(newest_first, self._n_cells)
            yield model, members

    def drop_fold_indexes(self) -> None:
        """Free the memory of every model but that of new rows."""
        kept = self._fold_models.items()
        self._fold_models = {split: each for split, each in kept if split == self.folds.full_split}

    def _fold_model(self, split: int) -> FoldModel:
        return FoldModel(self.shared, self.folds.visible(split), self.learned[split])

    def _n_cells(self, split: int, model: FoldModel) -> int:
        return 0 if self.folds.is_latest(split) else model.n_cells

    def toward_copies(self, inputs: Inputs, predicted: Floats) -> Floats:
        """Another model's predictions for new rows, drawn towards their copies' targets."""
        drawn = predicted.reshape(len(inputs), -1).copy()
        for model, members in self.fold_models(self.new_splits(inputs)):
            rows = self.shared.expand(inputs.rows.take(members))
            drawn[members] = model.toward_copies(rows, drawn[members])
        return drawn.reshape(predicted.shape)

    def has_gaps(self, inputs: Inputs) -> Bools:
        """Which new rows lack a cell that training hardly ever lacked, and that matters."""
        has_gaps = np.zeros(len(inputs), bool)
        if np.isnan(inputs.rows.values).any():
            for model, members in self.fold_models(self.new_splits(inputs)):
                rows = self.shared.expand(inputs.rows.take(members))
                has_gaps[members] = model.gaps(rows).any(axis=1)
        return has_gaps

    def beyond(self, inputs: Inputs) -> Floats:
        """From 0 for a new row within every number's range, to 1 for one well outside some."""
        model, _ = next(self.fold_models(np.array([self.folds.full_split])))
        return model.beyond(self.shared.expand(inputs.rows))

    def features(self, rows: Rows, splits: Ints, n_jobs: int | None, advance: Advance) -> Floats:
        """The features of each row from its split. `advance` counts rows."""
        out = self._new_output(len(rows))
        for model, members in self.fold_models(splits):
            own = self.shared.expand(rows.take(members))
            points = self.shared.expanded.space.project(own)
            out[members] = self._fill(model, own, points, n_jobs, advance)
        return out

    def out_of_fold(self, runner: Runner, advance: Advance) -> Floats:
        """The features of the training rows. `advance` counts rows."""
        out = self._new_output(len(self.data))
        splits = self.own_splits
        by_split = [np.flatnonzero(splits == split) for split in np.unique(splits)]
        if runner.executor is None:
            # One thread builds a model, so several are built at once if memory allows.
            n_affordable = _KEPT_CELLS // (2 * self.shared.expanded.rows.values.size + 1)
            n_at_once = max(1, min(count_threads(runner.n_jobs), n_affordable))
            for block in blocks(len(by_split), n_at_once):
                self._fill_own(by_split[block], out, runner, advance)
            return out
        tasks = []
        for members in by_split:
            tasks += np.array_split(members, math.ceil(len(members) / _TASK_ROWS))
        results = runner.executor.map(self._task_features, tasks)
        for task, values in zip(tasks, results, strict=True):
            out[task] = values
            advance(len(task))
        return out

    def _fill_own(
        self, by_split: list[Ints], out: Floats, runner: Runner, advance: Advance
    ) -> None:
        """The features of the training rows of some splits, whose models are not kept."""
        for model, members in zip(runner.map(self._own_model, by_split), by_split, strict=True):
            out[members] = self._own_features(model, members, runner.n_jobs, advance)

    def _task_features(self, positions: Ints) -> Floats:
        """Of training rows that share a split, as one task of an executor."""
        return self._own_features(self._own_model(positions), positions, n_jobs=1, advance=None)

    def _own_features(
        self, model: FoldModel, positions: Ints, n_jobs: int | None, advance: Advance | None
    ) -> Floats:
        data = self.shared.expanded
        rows = data.rows.take(positions)
        points = data.points.take(positions)
        return self._fill(model, rows, points, n_jobs, advance)

    def _own_model(self, positions: Ints) -> FoldModel:
        return self._fold_model(int(self.own_splits[positions[0]]))

    def _new_output(self, n_rows: int) -> Floats:
        width = len(self.column_names)
        require_memory(8 * n_rows * width, f"A table of {width:,} features", "Use fewer rows.")
        return np.empty((n_rows, width))

    def _fill(
        self,
        model: FoldModel,
        rows: Rows,
        points: Points,
        n_jobs: int | None,
        advance: Advance | None,
    ) -> Floats:
        if model.residual_gp is None:
            order = np.arange(len(rows))
        else:  # similar rows in turn find their neighbours in the cache
            order = model.residual_gp.index.visit_order(points, n_jobs)
        out = np.empty((len(rows), len(self.column_names)))

        def fill(start: int, stop: int) -> None:
            block = order[start:stop]
            out[block] = model.features(rows.take(block), points.take(block))
            if advance:
                advance(len(block))

        run_blocks(fill, len(rows), n_jobs, smallest=256)
        return out


def within_budget(indexes: dict[Key, Kept], n_cells: Callable[[Key, Kept], int]) -> dict[Key, Kept]:
    """The first of them, those that count for nothing, and as many as fit of the others."""
    kept: dict[Key, Kept] = {}
    total = 0
    for key, index in indexes.items():
        size = n_cells(key, index)
        total += size
        if not kept or size == 0 or total <= _KEPT_CELLS:
            kept[key] = index
    return kept
