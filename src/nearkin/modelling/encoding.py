"""A mixed table as a matrix for scikit-learn's models: one-hot and cross-fitted target encoding."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nearkin.modelling.splits import stratified_folds
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.state import Node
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


@dataclass(frozen=True)
class _Step:
    """What stands for the used column `j`.

    Attributes
    ----------
    levels : ndarray or None
        For a category, or a text's label: a row of numbers for each code.
    members : ndarray or None
        For a set: the members that get an indicator.
    vocabulary, term_weights
        For a text whose terms tell anything: its topics and their score.
    """

    j: int
    field: Field
    levels: Floats | None = None
    members: Ints | None = None
    vocabulary: Vocabulary | None = None
    term_weights: Floats | None = None

    def columns(self, rows: Rows) -> Floats:
        if self.members is not None:
            return _members(self.field, self.members, rows, self.j)
        if self.levels is None:
            return _quantity(self.field, rows, self.j)
        by_label = self.levels[_codes(_label_cells(self.field, rows, self.j), len(self.levels) - 2)]
        if self.vocabulary is None or self.term_weights is None:
            return by_label
        texts = texts_of(rows)[self.j]
        topics = self.vocabulary.coordinates(texts)
        return np.hstack([by_label, topics, texts.times(self.term_weights)])

    def save(self) -> dict[str, Any]:
        return {"levels": self.levels, "members": self.members, "terms": self.term_weights}

    @classmethod
    def load(cls, node: Node, data: TrainingSet, j: int) -> "_Step":
        field = data.space.schema.used[j]
        vocabulary = data.derived.vocabularies.get(j)
        if vocabulary is None and field.is_set:
            members = node["members"].integers(None, below=field.n_codes)
            node["members"].require((np.diff(members) > 0).all(), "ascend")
            return cls(j, field, members=members)
        if vocabulary is None and not field.is_label:
            return cls(j, field)
        levels = node["levels"].floats(_n_labels(field) + 2, None)
        weights = None
        if vocabulary is not None and (entry := node.optional("terms")):
            weights = entry.floats(len(vocabulary.terms), None)
        return cls(j, field, levels, vocabulary=vocabulary, term_weights=weights)


class Encoder:
    """Numbers stay, dates add their calendar, sets become indicators, and NaN stays NaN.

    A category of up to `one_hot` levels becomes indicators. Otherwise it becomes its level's mean
    target, which is cross-fitted for the training rows if there are many levels. A text becomes
    its topics, and the cross-fitted prediction of a ridge regression on its terms. The `skipped`
    columns become nothing.
    """

    def __init__(self, one_hot: int = 0, skipped: Collection[Hashable] = ()) -> None:
        self._one_hot = one_hot
        self._skipped = skipped

    def fit_transform(self, data: TrainingSet, seed: int) -> Floats:
        errors = _errors(data)
        folds = stratified_folds(data, _N_FOLDS, seed)
        self._steps: list[_Step] = []
        blocks = [np.empty((len(data), 0))]
        for j, field in enumerate(data.space.schema.used):
            if field.name not in self._skipped:
                step, block = self._learn_step(data, j, errors, folds)
                self._steps.append(step)
                blocks.append(step.columns(data.rows) if block is None else block)
        matrix = np.hstack(blocks)
        self._varies = (matrix != matrix[0]).any(axis=0) & ~np.isnan(matrix).all(axis=0)
        return self._kept(matrix)

    def transform(self, rows: Rows) -> Floats:
        return self._kept(self._all_columns(rows))

    @property
    def width(self) -> int:
        return max(int(self._varies.sum()), 1)

    def _all_columns(self, rows: Rows) -> Floats:
        return np.hstack([np.empty((len(rows), 0)), *(step.columns(rows) for step in self._steps)])

    def _kept(self, matrix: Floats) -> Floats:
        return matrix[:, self._varies] if self._varies.any() else np.zeros((len(matrix), 1))

    def save(self) -> dict[str, Any]:
        steps = [step.save() for step in self._steps]
        return {"steps": steps, "varies": self._varies.astype(np.int64)}

    @classmethod
    def load(cls, node: Node, data: TrainingSet) -> "Encoder":
        """One that skips no column, for rows like those of `data`."""
        encoder = cls()
        entries = node["steps"].entries(len(data.space.schema.used))
        encoder._steps = [_Step.load(entry, data, j) for j, entry in enumerate(entries)]
        n_columns = encoder._all_columns(data.rows.take(slice(1))).shape[1]
        encoder._varies = node["varies"].integers(n_columns, below=2).astype(bool)
        return encoder

    def _learn_step(
        self, data: TrainingSet, j: int, errors: Floats, folds: Ints
    ) -> tuple[_Step, Floats | None]:
        """A column's step, and the training rows' columns if those are cross-fitted."""
        field = data.space.schema.used[j]
        rows = data.rows
        vocabulary = data.derived.vocabularies.get(j)
        if vocabulary is None and field.is_set:
            _, members = occurrences(field, rows.values[:, j], rows.sets)
            most = max(FEW_LEVELS, _MAX_MEMBERS // len(data.space.schema.set_columns))
            return _Step(j, field, members=_commonest(members, most)), None
        if vocabulary is None and not field.is_label:
            return _Step(j, field), None
        cells = _label_cells(field, rows, j)
        levels, by_label = self._levels(cells, _n_labels(field), errors, folds)
        step = _Step(j, field, levels)
        if vocabulary is None:
            return step, by_label

        texts = texts_of(rows)[j]
        weights = data.target.sample_weights
        outputs = errors[:, 1:] / weights[:, None]
        response = Response(outputs, weights / weights.mean(), data.cv_groups, logistic=False)
        fit = fit_text({j: texts}, response)
        if not fit.weights:
            return step, by_label
        if by_label is None:
            by_label = step.columns(rows)
        block = np.hstack([by_label, vocabulary.coordinates(texts), fit.held_out])
        return replace(step, vocabulary=vocabulary, term_weights=fit.weights[j]), block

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
    return np.fmin(np.minimum(cells, n_codes), n_codes + 1).astype(np.int64)


def _n_labels(field: Field) -> int:
    """A text has one more code, for those of its texts that are no label."""
    return len(field.labels) + 1 if isinstance(field, Text) else field.n_codes


def _label_cells(field: Field, rows: Rows, j: int) -> Floats:
    cells = rows.values[:, j]
    return field.label_places(cells, rows.sets) if isinstance(field, Text) else cells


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
