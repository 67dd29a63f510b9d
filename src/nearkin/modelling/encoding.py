"""A mixed table as a matrix for scikit-learn's models: one-hot and cross-fitted target encoding."""

from collections.abc import Callable
from functools import partial

import numpy as np

from nearkin.modelling.splits import stratified_folds
from nearkin.runtime.arrays import Floats, Ints
from nearkin.supervised.training_set import TrainingSet
from nearkin.table.expansion import indicators, occurrences, sine_and_cosine
from nearkin.table.fields import Field
from nearkin.table.rows import Rows

FEW_LEVELS = 16

_N_FOLDS = 10
_PRIOR_ROWS = 3  # a level's mean is shrunk as if it had this many more rows of the overall mean
_MAX_OUTPUTS = 10
_MAX_MEMBERS = 300  # of all set columns together
_MICROSECONDS_A_DAY = 86_400e6

# From a table's rows and the position of a column to the columns that stand for it.
_Step = Callable[[Rows, int], Floats]


class Encoder:
    """Numbers stay, dates add their calendar, sets become indicators, and NaN stays NaN.

    A category of up to `one_hot` levels becomes indicators. Otherwise it becomes its level's mean
    target, which is cross-fitted for the training rows if there are many levels.
    """

    def __init__(self, one_hot: int = 0) -> None:
        self._one_hot = one_hot

    def fit_transform(self, data: TrainingSet, seed: int) -> Floats:
        schema = data.space.schema
        rows = data.rows
        errors = _errors(data)
        folds = stratified_folds(data, _N_FOLDS, seed)
        self._steps: list[_Step] = []
        blocks = []
        for j, field in enumerate(schema.used):
            step: _Step = partial(_quantity, field)
            block = None
            if field.is_set:
                _, members = occurrences(field, rows.values[:, j], rows.sets)
                most = max(FEW_LEVELS, _MAX_MEMBERS // len(schema.set_columns))
                step = partial(_members, field, _commonest(members, most))
            elif field.is_label:
                levels, block = self._levels(rows.values[:, j], field.n_codes, errors, folds)
                step = partial(_look_up, levels)
            self._steps.append(step)
            blocks.append(step(rows, j) if block is None else block)
        matrix = np.hstack(blocks)
        self._varies = (matrix != matrix[0]).any(axis=0) & ~np.isnan(matrix).all(axis=0)
        return self._kept(matrix)

    def transform(self, rows: Rows) -> Floats:
        return self._kept(np.hstack([step(rows, j) for j, step in enumerate(self._steps)]))

    def _kept(self, matrix: Floats) -> Floats:
        return matrix[:, self._varies] if self._varies.any() else np.zeros((len(matrix), 1))

    def _levels(
        self, cells: Floats, n_codes: int, errors: Floats, folds: Ints
    ) -> tuple[Floats, Floats | None]:
        """What stands for each code, and the training rows' columns if they differ from that."""
        codes = _codes(cells, n_codes)
        size = n_codes + 2
        seen = np.unique(codes)
        if len(seen) <= self._one_hot:
            return (np.arange(size)[:, None] == seen).astype(float), None
        places = codes * _N_FOLDS + folds
        by_fold = np.column_stack([np.bincount(places, e, size * _N_FOLDS) for e in errors.T])
        sums = by_fold.reshape(size, _N_FOLDS, -1).sum(axis=1)
        if len(seen) > FEW_LEVELS:
            return _shrunk_means(sums), _shrunk_means(sums[codes] - by_fold[places])
        # Trees need only an order. For several classes, that along the first principal component.
        means = _shrunk_means(sums)
        axis = np.linalg.svd(means * np.sqrt(sums[:, :1]), full_matrices=False)[2][0]
        ranks = np.argsort(np.argsort(means @ axis, kind="stable"))
        return ranks[:, None].astype(float), None


def _errors(data: TrainingSet) -> Floats:
    """Each row's weight, followed by its weighted outputs less their means."""
    target = data.target
    outputs = target.outputs(np.arange(len(data)))
    weights = target.sample_weights
    outputs = outputs[:, np.argsort(-outputs.sum(axis=0), kind="stable")[:_MAX_OUTPUTS]]
    centred = outputs - np.average(outputs, axis=0, weights=weights)
    return np.column_stack([weights, weights[:, None] * centred])


def _shrunk_means(sums: Floats) -> Floats:
    """From sums of `_errors`."""
    return sums[:, 1:] / (sums[:, :1] + _PRIOR_ROWS)


def _commonest(codes: Ints, most: int) -> Ints:
    distinct, counts = np.unique(codes, return_counts=True)
    order = np.argsort(-counts, kind="stable")[:most]
    return np.sort(distinct[order[counts[order] > 1]])


def _codes(cells: Floats, n_codes: int) -> Ints:
    """All new labels share the code after the known ones, and a missing value has the next."""
    return np.nan_to_num(np.minimum(cells, n_codes), nan=n_codes + 1).astype(np.int64)


def _look_up(levels: Floats, rows: Rows, j: int) -> Floats:
    return levels[_codes(rows.values[:, j], len(levels) - 2)]


def _members(field: Field, members: Ints, rows: Rows, j: int) -> Floats:
    """An indicator for each of these members, and the size of the set."""
    cells = rows.values[:, j]
    owners, _ = occurrences(field, cells, rows.sets)
    sizes = np.where(np.isnan(cells), np.nan, np.bincount(owners, minlength=len(cells)))
    return np.column_stack([indicators(field, cells, rows.sets, members), sizes])


def _quantity(field: Field, rows: Rows, j: int) -> Floats:
    cells = rows.values[:, j]
    if field.period:
        return np.column_stack([cells % field.period, *sine_and_cosine(cells, field.period)])
    if field.kind != "datetime" or field.form in ("duration", "time of day"):
        return cells[:, None]
    days, time_of_day = np.divmod(cells / _MICROSECONDS_A_DAY, 1)
    weekday = (days + 3) % 7  # day 0 was a Thursday
    return np.column_stack([cells, weekday, days % 365.2425, time_of_day])
