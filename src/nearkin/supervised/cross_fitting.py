"""Cross-fitted features: out of fold for a training row, also when it comes back later."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nearkin.runtime.arrays import Floats, Ints
from nearkin.supervised.copies import KnownRows, Tolerance, compared_cells
from nearkin.supervised.hyperparameters import TrendCache
from nearkin.supervised.model import NeighborModel, fit_neighbor_model
from nearkin.supervised.settings import Runner, Settings
from nearkin.supervised.training_set import Inputs, TrainingSet
from nearkin.table.rows import Rows, rows_equal

_TIME_ROUNDING = 1e-3  # as a share of the training times' range


@dataclass(frozen=True)
class FittedFeatures:
    """A finished model, and what it needs to give a training row its out-of-fold features.

    With groups or times a training row finds its own split again, so none are `stored`.
    """

    model: NeighborModel
    stored: Floats | None
    tolerance: Tolerance

    @cached_property
    def _known_rows(self) -> KnownRows:
        data = self.model.data
        return KnownRows(data.space, data.rows, self.model.folds.folds, self.tolerance)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_known_rows"}

    def transform(self, inputs: Inputs, runner: Runner, *, recognise: bool) -> Floats:
        """The rows' features. With `recognise`, a training row gets its out-of-fold ones."""
        model = self.model
        if recognise and self.stored is not None and self._is_training_table(inputs.rows):
            return self.stored.copy()
        values = np.empty((len(inputs), len(model.column_names)))
        folds = model.folds.folds_of(inputs.groups, len(inputs))
        times = inputs.times
        is_new = np.ones(len(inputs), bool)
        if recognise and self.tolerance.max_copies:
            found, known_folds = self._known_rows.find(inputs.rows, runner.n_jobs)
            if self.stored is not None:
                is_new = known_folds < 0
                values[~is_new] = self.stored[found[~is_new]]
            elif not model.folds.is_plain:  # a group's code or a time may have been rounded too
                is_unplaced = folds == model.folds.n_folds
                folds = np.where(is_unplaced & (known_folds >= 0), known_folds, folds)
                times = None if times is None else self._training_times(times, found)
        splits = model.folds.splits(folds, times)[is_new]
        advance = runner.stage("Features of new rows", len(splits))
        values[is_new] = model.features(inputs.rows.take(is_new), splits, runner.n_jobs, advance)
        return values

    def _is_training_table(self, rows: Rows) -> bool:
        """Only its place tells a row from its equals in other folds, whose features differ."""
        data = self.model.data
        if not self.tolerance.whole_table or len(rows) != len(data):
            return False
        cells = compared_cells(data.space, rows)[0]
        return bool(rows_equal(cells, compared_cells(data.space, data.rows)[0]).all())

    def _training_times(self, times: Floats, found: Ints) -> Floats:
        """The times, but none later than that of the training row which the row was `found` as."""
        folds = self.model.folds
        space = self.model.data.space
        assert folds.time_field is not None
        is_same = found >= 0
        earlier = np.minimum(times, folds.times[found])
        if not space.by_name(space.weights).get(folds.time_field.name):
            # The match says nothing of the time, and a later row is another case.
            is_same &= times - earlier <= _TIME_ROUNDING * np.ptp(folds.times)
        return np.where(is_same, earlier, times)


def fit_features(
    data: TrainingSet, settings: Settings, *, recognise: bool, trends: TrendCache | None = None
) -> tuple[FittedFeatures, Floats]:
    """The fitted features, and the training rows' out-of-fold values."""
    model = fit_neighbor_model(data, settings, trends)
    advance = settings.runner.stage("Features of the training rows", len(data))
    values = model.out_of_fold(settings.runner, advance)
    stored = values.copy() if recognise and model.folds.is_plain else None
    return FittedFeatures(model.finished(), stored, Tolerance()), values
