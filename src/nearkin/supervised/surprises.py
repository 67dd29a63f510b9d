"""Which of some rows' known targets a model did not expect."""

from typing import Any, NamedTuple

import numpy as np

from nearkin.runtime.arrays import Floats, Ints
from nearkin.supervised.predicting import Predictor
from nearkin.supervised.returning import training_positions
from nearkin.supervised.targets import known_targets
from nearkin.table.estimator import INTERVAL, probability_names
from nearkin.table.frames import Table


class Surprises(NamedTuple):
    """`rows` lie outside their range or are not of their predicted class, the farthest first."""

    rows: Ints
    n_judged: int
    n_training_rows: int


def find_surprises(model: Predictor, X: Any, y: Any, new_columns: Any) -> Surprises:
    """From what `model.new_columns(X, y=y)` gave.

    With times, the ranges come from the later rows. The earlier half had too little to go by, so
    it is not judged.
    """
    table = Table(X)
    inputs = model.read_inputs(table)
    data = model.model_.data
    targets = known_targets(table, y, data.target.classes)
    is_judged = ~np.isnan(targets)
    if inputs.times is not None:
        is_judged &= inputs.times >= np.median(model.model_.folds.times)
    excess = _excess(Table(new_columns), targets, data.target.classes)
    rows = np.flatnonzero(is_judged & (excess > 0))
    return Surprises(
        rows=rows[np.argsort(-excess[rows], kind="stable")],
        n_judged=int(is_judged.sum()),
        n_training_rows=int(np.count_nonzero(training_positions(data, inputs.rows, targets) >= 0)),
    )


def _excess(columns: Table, targets: Floats, classes: Any) -> Floats:
    """How far a target is outside its range, in widths; or how much likelier another class is."""
    excess: Floats = np.zeros(len(targets))
    if classes is not None:
        shares = np.column_stack([columns[name].numbers() for name in probability_names(classes)])
        own = np.where(targets[:, None] == np.arange(len(classes)), shares, 0).sum(axis=1)
        excess = shares.max(axis=1) - own
    elif INTERVAL[0] in columns.names:
        low, high = (columns[name].numbers() for name in INTERVAL)
        with np.errstate(divide="ignore", invalid="ignore"):
            excess = np.maximum(low - targets, targets - high) / (high - low)
    return excess
