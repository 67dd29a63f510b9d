"""`Estimate`: what a fitted predictor predicts by. A blend's is a subclass with more members."""

from functools import cached_property
from typing import Any

import numpy as np

from nearkin.runtime.arrays import Floats, Ints
from nearkin.supervised.background import background_rows
from nearkin.supervised.model import NeighborModel
from nearkin.supervised.settings import Runner
from nearkin.supervised.stacking import probabilities_of
from nearkin.supervised.training_set import Inputs


class Estimate:
    """The prediction of a neighbour model alone.

    Attributes
    ----------
    model : NeighborModel
    raw_background : table or None
        The `background` as the user gave it, if some member reads the user's own table.
    """

    raw_background: Any = None

    def __init__(self, model: NeighborModel) -> None:
        self.model = model

    @cached_property
    def background(self) -> Ints:
        """The training rows against which a prediction is explained."""
        return background_rows(self.model)

    def predict(self, inputs: Inputs, runner: Runner) -> Floats:
        """A number for each row, or a probability for each row and class."""
        values = self.features(inputs, runner)
        return probabilities_of(values) if self.model.data.target.n_classes else values[:, 0]

    def features(self, inputs: Inputs, runner: Runner) -> Floats:
        advance = runner.stage("Predicting", len(inputs))
        splits = self.model.new_splits(inputs)
        return self.model.features(inputs.rows, splits, runner.n_jobs, advance)

    def out_of_fold(self, runner: Runner, rows: Ints | None = None) -> Floats:
        """The predictions of all training rows, or of some, each without its own fold."""
        if rows is None:
            rows = np.arange(len(self.model.data))
        predicted = self.predict(self.model.own_inputs(rows), runner)
        self.model.drop_fold_indexes()
        return predicted
