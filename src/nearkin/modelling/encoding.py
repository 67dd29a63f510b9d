"""A mixed table as a matrix for scikit-learn's models: one-hot and cross-fitted target encoding."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from nearkin.modelling.splits import stratified_folds
from nearkin.runtime.arrays import Floats, Ints
from nearkin.supervised.terms import Vocabulary, texts_of
from nearkin.supervised.text_ridge import Response, fit_text
from nearkin.supervised.training_set import TrainingSet
from nearkin.table.expansion import calendar, indicators, is_date, occurrences, sine_and_cosine
from nearkin.table.fields import Field
from nearkin.table.prose import Text
from nearkin.table.rows import Rows

FEW_LEVELS = 16

_N_FOLDS = 10
_PRIOR_ROWS = 3  # a level's mean is shrunk as if it had this many more rows of the overall mean
_MAX_OUTPUTS = 10
_MAX_MEMBERS = 300  # of all set columns together

# From a table's rows and the position of a column to the columns that stand for it.
_Step = Callable[[Rows, int], Floats]


class Encoder:
    """Numbers stay, dates add their calendar, sets become indicators, and NaN stays NaN.

    A category of up to `one_hot` levels becomes indicators. Otherwise it becomes its level's mean
    target, which is cross-fitted for the training rows if there are many levels. A text becomes
    its topics, and the cross-fitted prediction of a ridge regression on its terms.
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
            if j in data.derived.vocabularies:
                step, block = self._text(data, j, errors, folds)
            elif field.is_set:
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

    def _text(self, data: TrainingSet, j: int, errors: Floats, folds: Ints) -> tuple[_Step, Floats]:
        """The step for a text, and the training rows' columns, which are cross-fitted."""
        field = data.space.schema.used[j]
        assert isinstance(field, Text)
        places = field.label_places(data.rows.values[:, j], data.rows.sets)
        levels, by_label = self._levels(places, len(field.labels) + 1, errors, folds)
        if by_label is None:
            by_label = _of_cells(levels, places)

        texts = texts_of(data.rows)[j]
        weights = data.target.sample_weights
        outputs = errors[:, 1:] / weights[:, None]
        response = Response(outputs, weights / weights.mean(), data.cv_groups, logistic=False)
        fit = fit_text({j: texts}, response)
        step = _TextStep(field, levels, data.derived.vocabularies[j], fit.weights.get(j))
        if not fit.weights:
            return step, by_label
        return step, np.hstack([by_label, step.vocabulary.coordinates(texts), fit.held_out])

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


@dataclass(frozen=True)
class _TextStep:
    """A text's label as a category; and if its terms tell anything, its topics and their score."""

    field: Text
    levels: Floats
    vocabulary: Vocabulary
    weights: Floats | None

    def __call__(self, rows: Rows, j: int) -> Floats:
        places = self.field.label_places(rows.values[:, j], rows.sets)
        by_label = _of_cells(self.levels, places)
        if self.weights is None:
            return by_label
        texts = texts_of(rows)[j]
        return np.hstack([by_label, self.vocabulary.coordinates(texts), texts.times(self.weights)])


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
    return _of_cells(levels, rows.values[:, j])


def _of_cells(levels: Floats, cells: Floats) -> Floats:
    return levels[_codes(cells, len(levels) - 2)]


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
    if not is_date(field):
        return cells[:, None]
    return np.column_stack([cells, *calendar(cells).values()])
