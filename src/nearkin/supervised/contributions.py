"""Contributions: Shapley values of a whole fitted model, against a background of training rows.

A *path* starts at a background row, and takes the explained row's cells one column at a time. A
column's contribution is the mean change that its step makes. Every path ends at the row's own
prediction, so the contributions add up exactly, however few paths there are.

With few columns every order is walked. Otherwise the orders are sampled, each with its reverse,
which is exact for interactions of two columns. See Mitchell, Cooper, Frank and Holmes (2022),
Sampling permutations for Shapley value estimation.
"""

from collections.abc import Hashable
from dataclasses import replace
from functools import lru_cache
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from nearkin.runtime.arrays import Array, Bools, Floats, Ints, blocks
from nearkin.runtime.progress import listening
from nearkin.supervised.background import N_BACKGROUND_ROWS, recombined, stacked
from nearkin.supervised.estimate import Estimate
from nearkin.supervised.settings import Runner
from nearkin.supervised.training_set import Inputs
from nearkin.table.frames import Table
from nearkin.table.places import Place
from nearkin.table.records import Records, cell_matrix

BASELINE = "baseline"

_N_PREDICTIONS = 640  # for one row, unless a pair of paths from each start needs more
_BLOCK_CELLS = 2**19
_MIN_SHARE = 1e-15  # keeps the log-odds of a certain class finite
_IMPORTANCE_PREDICTIONS = 20_000


class Contributions(NamedTuple):
    """For each row, a baseline and what each of the `names` adds to it."""

    names: list[Hashable]
    baselines: Floats
    values: Floats

    def columns(self) -> dict[Hashable, Floats]:
        """Those of the public frame. A place is called "lat,long", as in every other frame."""
        columns: dict[Hashable, Floats] = {BASELINE: self.baselines}
        for name, values in zip(self.titles, self.values.T, strict=True):
            while name in columns:
                name = f"{name}_"
            columns[name] = values
        return columns

    @property
    def titles(self) -> list[Any]:
        return [str(name) if isinstance(name, Place) else name for name in self.names]


class _Paths(NamedTuple):
    """The *hybrids* of a row and the background that have to be predicted, and their order.

    Hybrid h has the row's cells where `from_row[h]`, and the others of background row `starts[h]`.
    Path p visits the hybrids `visits[p]`, and takes column j in its step `steps[p, j]`.
    """

    starts: Ints
    from_row: Bools
    visits: Ints
    steps: Ints


@lru_cache(maxsize=4)
def _paths(n_columns: int, n_starts: int) -> _Paths:
    """The same for every row, so that a row's contributions do not depend on the other rows."""
    if 2**n_columns * N_BACKGROUND_ROWS <= _N_PREDICTIONS:
        steps = np.array([list(permutations(range(n_columns)))] * n_starts)
    else:
        n_pairs = max(1, _N_PREDICTIONS // (2 * n_columns * n_starts))
        forward = np.random.default_rng(0).random((n_starts, n_pairs, n_columns)).argsort(axis=2)
        steps = np.concatenate([forward, n_columns - 1 - forward], axis=1)
    starts = np.repeat(np.arange(n_starts), steps.shape[1] * (n_columns + 1))
    steps = steps.reshape(-1, n_columns)
    from_row = (steps[:, None, :] < np.arange(n_columns + 1)[:, None]).reshape(-1, n_columns)
    starts[from_row.all(axis=1)] = 0  # the row itself, where all paths end

    keys = np.column_stack([starts.astype(np.uint8), np.packbits(from_row, axis=1)])
    _, firsts, visits = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    return _Paths(starts[firsts], from_row[firsts], visits.reshape(len(steps), -1), steps)


def contributions_of(estimate: Estimate, inputs: Inputs, runner: Runner) -> Contributions:
    """In the target's units, or in the log-odds of each row's predicted class."""
    schema = estimate.model.data.space.schema
    names = list(dict.fromkeys(field.compared_as for field in schema.fields))
    game = _Game(estimate, replace(runner, verbose=False))
    places = np.array([names.index(name) for name in game.players])
    baselines = np.zeros(len(inputs))
    values = np.zeros((len(inputs), len(names)))

    advance = runner.stage("Explaining", len(inputs))
    # Rows of one training split go together, since each split has its own search index.
    order = np.argsort(estimate.model.new_splits(inputs), kind="stable")
    for block in blocks(len(inputs), max(1, game.block_hybrids // game.n_hybrids)):
        rows = order[block]
        if len(rows):
            with listening(None):
                baselines[rows], values[np.ix_(rows, places)] = game.play(inputs.take(rows))
        advance(len(rows))
    return Contributions(names, baselines, values)


def importance(estimate: Estimate, runner: Runner) -> dict[Hashable, float]:
    """Each compared column's mean absolute contribution to some training rows, largest first."""
    model = estimate.model
    n_rows = _IMPORTANCE_PREDICTIONS // _Game(estimate, runner).n_hybrids
    rows = model.folds.visible(model.folds.full_split)[: max(n_rows, len(estimate.background))]
    times = None if model.folds.time_field is None else np.full(len(rows), np.inf)
    inputs = Inputs(rows=model.data.rows.take(rows), times=times)
    found = contributions_of(estimate, inputs, runner)
    sizes = dict(zip(found.names, np.abs(found.values).mean(axis=0).tolist(), strict=True))
    largest_first = sorted(model.data.space.schema.compared, key=lambda name: -sizes[name])
    return {name: sizes[name] for name in largest_first}


class _Game:
    """A model as a cooperative game, whose players are the columns that the model reads."""

    def __init__(self, estimate: Estimate, runner: Runner) -> None:
        self._estimate = estimate
        self._runner = runner
        self._schema = estimate.model.data.space.schema
        self._fields = self._schema.used if estimate.raw_background is None else self._schema.fields
        self.players = list(dict.fromkeys(field.compared_as for field in self._fields))
        self._player_of = [self.players.index(field.compared_as) for field in self._fields]
        self._paths = _paths(len(self.players), len(estimate.background))
        self.n_hybrids = len(self._paths.starts)
        n_cells = len(self._fields) + estimate.model.data.target.n_outputs
        self.block_hybrids = _BLOCK_CELLS // n_cells

    def play(self, inputs: Inputs) -> tuple[Floats, Floats]:
        """Some rows' baselines, and their contributions by player."""
        predicted = self._predict_hybrids(inputs)
        if predicted.ndim == 3:
            own = predicted[:, self._paths.visits[0, -1]]
            predicted = _log_odds(predicted, own.argmax(axis=1))
        baselines = np.zeros(len(inputs))
        values = np.zeros((len(inputs), len(self.players)))
        for visits, steps in zip(self._paths.visits, self._paths.steps, strict=True):
            along_path = predicted[:, visits]
            baselines += along_path[:, 0]
            values += np.diff(along_path, axis=1)[:, steps]
        n_paths = len(self._paths.visits)
        return baselines / n_paths, values / n_paths

    def _predict_hybrids(self, inputs: Inputs) -> Floats:
        """An array (row, hybrid), or for classes (row, hybrid, class)."""
        estimate = self._estimate
        background = estimate.model.data.rows.take(estimate.background)
        rows = stacked(background, inputs.rows, self._schema.set_columns)
        cells = None if estimate.raw_background is None else self._raw_cells(inputs)
        is_used = [field.is_used for field in self._fields]

        parts = []
        for block in blocks(len(inputs) * self.n_hybrids, self.block_hybrids):
            owners, hybrids = np.divmod(np.arange(block.start, block.stop), self.n_hybrids)
            from_row = self._paths.from_row[hybrids][:, self._player_of]
            own = len(background) + owners
            sources = np.where(from_row, own[:, None], self._paths.starts[hybrids, None])
            table = None
            if cells is not None:
                table = Records(self._schema.names, np.take_along_axis(cells, sources, axis=0))
            # A hybrid may see the training rows that its row may see.
            mixed = Inputs(
                rows=recombined(rows, np.ascontiguousarray(sources[:, is_used])),
                times=None if inputs.times is None else inputs.times[owners],
                own=None if inputs.own is None else inputs.own[owners],
                table=table,
            )
            parts.append(estimate.predict(mixed, self._runner))
        predicted = np.concatenate(parts)
        return predicted.reshape(len(inputs), self.n_hybrids, *predicted.shape[1:])

    def _raw_cells(self, inputs: Inputs) -> Array:
        """Those of the background and then of the rows, for a model that reads the user's table."""
        background = Table(self._estimate.raw_background)
        tables = (background, inputs.own_table())
        return np.vstack([cell_matrix(table, self._schema, background) for table in tables])


def _log_odds(shares: Floats, classes: Ints) -> Floats:
    """Of one class for each row, from an array (row, hybrid, class)."""
    is_own = (np.arange(shares.shape[2]) == classes[:, None])[:, None, :]
    own = np.where(is_own, shares, 0).sum(axis=2)
    others = np.where(is_own, 0, shares).sum(axis=2)
    log_odds: Floats = np.log(np.maximum(own, _MIN_SHARE) / np.maximum(others, _MIN_SHARE))
    return log_odds
