"""Comparables: the training rows most like a query in the columns that matter for the target.

The kriging weights say only what the trend leaves unexplained, so under them a house twice the size
may be near. Here a column also counts as far as the trend follows it.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nearkin.gp.learning import MIN_MEAN_DIFFERENCE
from nearkin.metrics.space import MetricSpace
from nearkin.runtime.arrays import Array, Floats, Ints
from nearkin.search.calipers import with_calipers, with_cells
from nearkin.search.index import Index
from nearkin.search.restrictions import Limits, Restriction
from nearkin.search.similar import N_DIFFERENCES, Matches, largest_differences, match_frame
from nearkin.supervised.labels import label_column
from nearkin.supervised.links import Link
from nearkin.supervised.model import NeighborModel, within_budget
from nearkin.supervised.training_set import Inputs
from nearkin.supervised.trend import column_strengths
from nearkin.table.fields import Field
from nearkin.table.prose import Text
from nearkin.table.rows import Rows, SetPool

_STRENGTH_ROWS = 2000
_MIN_FOLDS = 5


UNLIMITED = Limits()


class Found(NamedTuple):
    """Arrays (n_queries, k), nearest first. An empty slot has the distance inf, and NaN."""

    distances: Floats
    rows: Ints
    adjusted: Floats  # each row's target, moved along the trend to the query; NaN for classes


class SplitSearch:
    """The rows of one split, under its distance for comparables.

    `strengths` say how much of the trend's variance each used column gives, and `of_cycles` how
    much the cycles of dates add.
    """

    def __init__(self, model: NeighborModel, split: int, limits: Limits) -> None:
        data = model.data
        self._model = model
        self._limits = limits
        # Plain folds all take the distance and the trend of new rows, as their ranges will.
        self._learned = model.learned[model.folds.full_split if model.folds.is_plain else split]
        self.visible = model.folds.visible(split)
        self.space = data.space
        self.strengths = np.zeros(data.rows.values.shape[1])
        self.of_cycles = 0.0
        trend = self._learned.trend
        if trend is not None and len(self.visible):
            sample = model.shared.expanded.rows.take(self.visible[:_STRENGTH_ROWS])
            strengths = column_strengths(trend, sample)
            self.strengths = data.derived.pooled(strengths)
            self.of_cycles = strengths[data.derived.cycle_columns].sum()
            if model.shared.learns_weights:
                self.space = self._reweighted(trend.scores(sample).var(axis=0).mean())
        self._restriction = None
        if limits.has_ranks and len(self.visible):
            cells = limits.cells(data.space.schema, data.rows.take(self.visible))
            self._restriction = Restriction(*cells)

    def _reweighted(self, explained: float) -> MetricSpace:
        """A column's share of the distance is its share of the kernel plus that of the trend."""
        differences = np.maximum(self.space.mean_differences, MIN_MEAN_DIFFERENCE)
        kernel = self._model.shared.own_weights(self._learned.kernel) * differences
        # A trend that explains little has little say, and none has more than the kernel.
        trend = min(explained, 1) * self.strengths / (self.strengths.sum() or 1)
        weights = (kernel / kernel.sum() + trend) / differences
        return self.space.with_weights(self.space.by_name(weights))

    @cached_property
    def _index(self) -> Index:
        data = self._model.data
        calipers = self._limits.calipers
        geometry = with_calipers(self.space.geometry, calipers, self.space.schema)
        points = with_cells(data.points, calipers, data.rows.values).take(self.visible)
        return Index(geometry, points, restriction=self._restriction)

    @cached_property
    def _link(self) -> Link:
        return Link.of(self._model.data.target, self.visible, self._learned.origin)

    def nearest(self, rows: Rows, k: int, n_jobs: int | None) -> Found:
        ranges = None
        if self._restriction:
            ranges = self._restriction.ranges(*self._limits.cells(self.space.schema, rows))
        points = with_cells(self.space.project(rows, n_jobs), self._limits.calipers, rows.values)
        distances, places = self._index.nearest(points, k, ranges=ranges, n_jobs=n_jobs)
        found = self.visible.take(places, mode="clip")
        adjusted = np.nan if self._model.data.target.n_classes else self._adjusted(rows, found)
        return Found(distances, found, np.where(np.isfinite(distances), adjusted, np.nan))

    def _adjusted(self, rows: Rows, found: Ints) -> Floats:
        """As in an appraiser's sales comparison approach."""
        shared = self._model.shared
        data = shared.data
        trend = self._learned.trend
        stack = self._learned.stack
        assert trend is not None
        assert stack is not None
        distinct, places = np.unique(found.ravel(), return_inverse=True)
        scores = trend.scores(shared.expanded.rows.take(distinct))[places].reshape(found.shape)
        targets = data.target.values[found]
        changes = self.changes(targets, trend.scores(shared.expand(rows)) - scores)
        return np.clip(targets + changes, stack.bounds.low, stack.bounds.high)

    def changes(self, targets: Floats, steps: Floats) -> Floats:
        """What steps of the trend add to targets: the same to any, or in logs a share of each."""
        link = self._link
        if link.origin is None:
            return link.scale * steps
        return (targets - link.origin) * np.expm1(link.scale * steps)


class Comparables:
    """Finds them in a finished model. A row gets only rows of its split, as in `predict`."""

    def __init__(self, model: NeighborModel) -> None:
        self.model = model
        self._searches: dict[tuple[int, Limits], SplitSearch] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_searches": {}}

    def search(self, split: int, limits: Limits = UNLIMITED) -> SplitSearch:
        key = (split, limits)
        search = self._searches.get(key) or SplitSearch(self.model, split, limits)
        width = self.model.data.rows.values.shape[1]
        newest_first = {key: search} | self._searches
        self._searches = within_budget(newest_first, lambda _, each: len(each.visible) * width)
        return search

    def find(self, inputs: Inputs, k: int, n_jobs: int | None, limits: Limits = UNLIMITED) -> Found:
        """The comparables of each row, among the rows from which it is predicted."""
        return self._find_in(self.model.new_splits(inputs), inputs.rows, k, n_jobs, limits)

    def find_others(
        self, inputs: Inputs, k: int, n_jobs: int | None, limits: Limits = UNLIMITED
    ) -> Found:
        """As `find`, but a training row may have any other row, unless groups or times forbid."""
        if inputs.own is None or not self.model.folds.is_plain:
            return self.find(inputs, k, n_jobs, limits)
        found = self.find(replace(inputs, own=None), k + 1, n_jobs, limits)
        is_itself = found.rows == inputs.own[:, None]
        others = np.argsort(is_itself, axis=1, kind="stable")[:, :k]
        kept = np.arange(len(inputs))[:, None], others
        return Found(found.distances[kept], found.rows[kept], found.adjusted[kept])

    def find_as_held_out(self, inputs: Inputs, k: int, n_jobs: int | None) -> Found:
        """Those by which a range is set. A training row's are of the other folds.

        Under few folds those are so sparse that every new row would seem easy. Then a row gets all
        but itself, which errs on the wide side.
        """
        if self.model.folds.n_folds >= _MIN_FOLDS:
            return self.find(inputs, k, n_jobs)
        return self.find_others(inputs, k, n_jobs)

    def _find_in(
        self, splits: Ints, rows: Rows, k: int, n_jobs: int | None, limits: Limits
    ) -> Found:
        """The comparables of each row within the split that is given for it."""
        shape = len(rows), k
        found = Found(np.full(shape, np.inf), np.zeros(shape, np.int64), np.full(shape, np.nan))
        for split in np.unique(splits).tolist():
            search = self.search(split, limits)
            if len(search.visible):
                members = np.flatnonzero(splits == split)
                own = search.nearest(rows.take(members), k, n_jobs)
                for whole, part in zip(found, own, strict=True):
                    whole[members] = part
        return found

    def frame(
        self, inputs: Inputs, k: int, n_jobs: int | None, limits: Limits, labels: Array
    ) -> Any:
        """The result of `comparables`."""
        table = inputs.table
        assert table is not None
        data = self.model.data
        found = self.find(inputs, min(k, len(data)), n_jobs, limits)
        is_match = np.isfinite(found.distances)
        queries, slots = np.nonzero(is_match)
        matched = found.rows[is_match]
        theirs = data.rows.take(matched)
        differences = self._differences(inputs.take(queries), theirs, limits)
        distances = found.distances[is_match]
        columns = list(data.space.schema.compared)
        matches = Matches(queries, matched, slots + 1, distances, differences, columns)

        targets = data.target.take(matched).labels()
        extra = {"target": targets.tolist() if targets.dtype == object else targets}
        if not data.target.n_classes:
            extra["adjusted"] = found.adjusted[is_match]
        cells = {
            field.name: _decoded(field, values, theirs.sets)
            for field, values in zip(data.space.schema.used, theirs.values.T, strict=True)
            if not field.is_set or (isinstance(field, Text) and field.labels)
        }
        return match_frame(
            table,
            matches,
            query_labels=table.labels()[queries],
            match_labels=label_column(table, labels, matched),
            cells=cells,
            extra=extra,
        )

    def _differences(self, queries: Inputs, matched: Rows, limits: Limits) -> Ints:
        """For each pair, the columns that add most to the distance of the query's split."""
        splits = self.model.new_splits(queries)
        differences = np.empty((len(queries), N_DIFFERENCES), np.int64)
        for split in np.unique(splits).tolist():
            own = np.flatnonzero(splits == split)
            space = self.search(split, limits).space
            differences[own] = largest_differences(space, queries.rows.take(own), matched.take(own))
        return differences


def _decoded(field: Field, values: Floats, sets: SetPool) -> Any:
    """Encoded cells as they were read. Levels that mix text with numbers all become text."""
    if field.is_amount:
        return values
    if isinstance(field, Text):
        labels = [*field.labels.values(), None]
        codes = np.nan_to_num(field.label_places(values, sets), nan=-1)
        return [labels[int(code)] for code in codes]
    is_mixed = len({isinstance(level, str) for level in field.levels}) > 1
    decode = field.text_of if is_mixed else field.cell
    distinct, places = np.unique(values, return_inverse=True)
    cells = [None if np.isnan(value) else decode(value) for value in distinct]
    if any(isinstance(cell, float) for cell in cells):  # Polars refuses 1.5 after 1
        return np.array(cells, float)[places]
    return [cells[place] for place in places]
