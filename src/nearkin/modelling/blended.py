"""`Blended`: what a fitted blend predicts by, which is an ensemble beside its neighbour model."""

from dataclasses import replace
from typing import Any

import numpy as np

from nearkin.modelling.baselines import default_model
from nearkin.modelling.ensemble import Ensemble
from nearkin.modelling.models import Model
from nearkin.modelling.splits import make_splits
from nearkin.modelling.users_model import UsersModel
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.state import Node
from nearkin.supervised.estimate import Estimate
from nearkin.supervised.model import NeighborModel, fit_neighbor_model
from nearkin.supervised.settings import Runner, Settings
from nearkin.supervised.training_set import Inputs, TrainingSet
from nearkin.table.frames import Table
from nearkin.table.records import Records, cell_matrix, table_like


class Blended(Estimate):
    """The estimate and a bagged model, stacked.

    `test_splits` holds the split of the bags in which each training row was tested, or -1.
    """

    def __init__(self, model: NeighborModel, ensemble: Ensemble, test_splits: Ints) -> None:
        super().__init__(model)
        self.ensemble = ensemble
        self.test_splits = test_splits
        self._of_training_rows: Floats | None = None

    @classmethod
    def fit(cls, estimator: Any, data: TrainingSet, settings: Settings) -> "Blended":
        """With the user's estimator, or for None the default model."""
        seed = settings.seed
        runner = settings.runner
        make_splits(data.take(data.labelled), settings.cv, seed)  # refuses too few rows at once
        member: Model
        if estimator is None:
            member = default_model(data.target, seed)
        else:
            member = UsersModel(estimator, data, seed)

        model = fit_neighbor_model(data, settings).finished(keeps_folds=True)
        values = model.out_of_fold(runner, runner.stage("Features of the training rows", len(data)))
        data = data.with_features(model.column_names, values)
        usable = data.labelled_except(model.folds.wild_rows)
        training = data.take(usable)
        splits = make_splits(training, settings.cv, seed)
        advance = runner.stage("Fitting the models", 2 * len(splits))
        names = model.estimate_names
        ensemble = Ensemble.fit(member, training, names, splits, runner.n_jobs, advance)

        test_splits = np.full(len(data), -1)
        for i, (_, tested) in enumerate(splits):
            test_splits[usable[tested]] = i
        blended = cls(model, ensemble, test_splits)
        # The features are at hand now, and so is the table that a user's model needs.
        blended._of_training_rows = ensemble.out_of_fold(data, test_splits)
        if estimator is not None:
            assert data.table is not None
            blended.raw_background = data.table.take(blended.background)
        return blended

    def predict(self, inputs: Inputs, runner: Runner) -> Floats:
        n_classes = self.model.data.target.n_classes
        predicted = np.empty((len(inputs), n_classes) if n_classes else len(inputs))
        if not len(inputs):
            return predicted
        inputs = self._with_training_columns(inputs)
        inputs = inputs.with_features(self.model.column_names, self.features(inputs, runner))
        own = np.full(len(inputs), -1) if inputs.own is None else inputs.own
        known = np.flatnonzero(own >= 0)
        if len(known):
            splits = self.test_splits[own[known]]
            predicted[known] = self.ensemble.out_of_fold(inputs.take(known), splits)
        if len(known) < len(inputs):
            new = inputs.take(np.flatnonzero(own < 0)) if len(known) else inputs
            members = self.ensemble.members(new, new.times)
            predicted[own < 0] = self.ensemble.blend(members, new, self.model)
        return predicted

    def _with_training_columns(self, inputs: Inputs) -> Inputs:
        """A user's model expects a table with the columns of fit, in their order."""
        table = inputs.table
        if self.raw_background is None or table is None:
            return inputs
        schema = self.model.data.space.schema
        schema.columns_of(table, schema.names, "Your model")  # refuses a table that lacks one
        if isinstance(table, Records):
            example = Table(self.raw_background)
            table = table_like(example, cell_matrix(table, schema, example))
        elif table.names != schema.names and schema.matches_by_name(table):
            table = Table(table.without([name for name in table.names if name not in schema.names]))
            table = Table(table.with_columns({}, first=schema.names))
        return replace(inputs, table=table)

    def out_of_fold(self, runner: Runner, rows: Ints | None = None) -> Floats:
        if self._of_training_rows is None:
            return super().out_of_fold(runner, rows)
        return self._of_training_rows if rows is None else self._of_training_rows[rows]

    def save(self) -> dict[str, Any]:
        return self.ensemble.save() | {"test_splits": self.test_splits}

    @classmethod
    def load(cls, node: Node, model: NeighborModel) -> "Blended":
        ensemble = Ensemble.load(node, model)
        n_models = min(len(bag.models) for bag in ensemble.bags.values())
        test_splits = node["test_splits"].integers(len(model.data), low=-1, below=n_models)
        node["test_splits"].require((test_splits >= 0).any(), "have a tested row")
        return cls(model, ensemble, test_splits)
