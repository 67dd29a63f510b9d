"""Comparables: the training rows most like a query in the columns that matter for the target.

The kriging weights say only what the trend leaves unexplained, so under them a house twice the size
may be near. Here a column also counts as far as the trend follows it.
"""

from collections.abc import Hashable
from functools import cached_property
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from nearkin.gp.learning import MIN_MEAN_DIFFERENCE
from nearkin.metrics.base import Metric
from nearkin.metrics.estimator import with_space
from nearkin.runtime.arrays import Array, Floats, Ints
from nearkin.runtime.messages import InputError, Setting
from nearkin.runtime.state import Node, read_labels
from nearkin.search.index import Index
from nearkin.search.restrictions import Restriction
from nearkin.search.similar import N_DIFFERENCES, Matches, beside_cells, largest_differences
from nearkin.supervised.links import Link
from nearkin.supervised.model import NeighborModel, within_budget
from nearkin.supervised.trend import column_strengths
from nearkin.table.fields import Field, written
from nearkin.table.frames import Table, as_column, require_column
from nearkin.table.rows import Rows
from nearkin.table.schema import Schema

_STRENGTH_ROWS = 2000


class Limits(NamedTuple):
    """The columns of `same` and `before`, as positions among the used ones."""

    same: tuple[int, ...] = ()
    before: int | None = None

    @classmethod
    def of(cls, schema: Schema, same: list[Hashable], before: Hashable | None) -> "Limits":
        used = [field.name for field in schema.used]
        roles = [(name, "same") for name in same] + [(before, "before")] * (before is not None)
        for name, parameter in roles:
            require_column(name, schema.names, parameter)
            if name not in used:
                problem: tuple[str | Setting, ...] = (
                    "was left out of fit, so the model lacks its cells. To keep it without "
                    "comparing it, fit with the metric's ",
                    Setting("weights", 0, name),
                    ".",
                )
            elif parameter == "before" and name in same:
                problem = ("is in ", Setting("same"), " too. No row can satisfy both.")
            elif parameter == "before" and not schema.used[used.index(name)].is_quantity:
                problem = ("has no order. Name one of numbers or dates.",)
            else:
                continue
            raise InputError(
                f"Column {name!r}, given as ", Setting(parameter), ", ", *problem, column=name
            )
        return cls(tuple(map(used.index, same)), None if before is None else used.index(before))

    def cells(self, schema: Schema, rows: Rows) -> tuple[Floats, Floats | None]:
        """As `Restriction` takes them."""
        cells = rows.identity(schema.set_columns)
        return cells[:, list(self.same)], None if self.before is None else cells[:, self.before]


UNLIMITED = Limits()


class Found(NamedTuple):
    """Arrays (n_queries, k), nearest first. An empty slot has the distance inf, and NaN."""

    distances: Floats
    rows: Ints
    adjusted: Floats  # each row's target, moved along the trend to the query; NaN for classes


class _Search:
    """The rows that one view sees, under its distance for comparables."""

    def __init__(self, model: NeighborModel, view: int, limits: Limits) -> None:
        self._model, self._limits, self.visible = model, limits, model.folds.visible(view)
        # A fitted model has dropped its folds' own views, unless new rows can fall in them.
        self._learned = model.learned.get(view, model.learned[model.folds.full_view])
        self.metric, self.strengths = model.metric, np.zeros(model.rows.values.shape[1])
        if (trend := self._learned.trend) is not None and len(self.visible):
            sample = model.rows.take(self.visible[:_STRENGTH_ROWS])
            self.strengths = column_strengths(trend, sample)
            if model.training.learns_weights:
                self.metric = self._reweighted(trend.scores(sample).var(axis=0).mean())
        self._restriction = None
        if limits != UNLIMITED and len(self.visible):
            cells = limits.cells(self.metric.space_.schema, model.rows.take(self.visible))
            self._restriction = Restriction(*cells)

    def _reweighted(self, explained: float) -> Metric:
        """A column's share of the distance is its share of the kernel plus that of the trend."""
        differences = np.maximum(self.metric.space_.mean_differences, MIN_MEAN_DIFFERENCE)
        kernel = self._learned.kernel.weights * differences
        # A trend that explains little has little say, and none has more than the kernel.
        trend = min(explained, 1) * self.strengths / (self.strengths.sum() or 1)
        weights = (kernel / kernel.sum() + trend) / differences
        space = self.metric.space_
        return with_space(self.metric, space.with_weights(space.by_name(weights)))

    @cached_property
    def _index(self) -> Index:
        points = self._model.training.points.take(self.visible)
        return Index(self.metric.space_.geometry, points, restriction=self._restriction)

    @cached_property
    def _link(self) -> Link:
        return Link.of(self._model.target, self.visible, self._learned.origin)

    def nearest(self, rows: Rows, k: int, n_jobs: int | None) -> Found:
        ranges = None
        if self._restriction:
            ranges = self._restriction.ranges(*self._limits.cells(self.metric.space_.schema, rows))
        points = self.metric.space_.project(rows, n_jobs)
        distances, places = self._index.nearest(points, k, ranges=ranges, n_jobs=n_jobs)
        found = self.visible.take(places, mode="clip")
        adjusted = np.nan if self._model.target.n_classes else self._adjusted(rows, found)
        return Found(distances, found, np.where(np.isfinite(distances), adjusted, np.nan))

    def _adjusted(self, rows: Rows, found: Ints) -> Floats:
        """As in an appraiser's sales comparison approach."""
        model, trend, stack = self._model, self._learned.trend, self._learned.stack
        assert trend is not None
        assert stack is not None
        distinct, places = np.unique(found.ravel(), return_inverse=True)
        scores = trend.scores(model.rows.take(distinct))[places].reshape(found.shape)
        targets = model.target.values[found]
        changes = self.changes(targets, trend.scores(rows) - scores)
        return np.clip(targets + changes, stack.low, stack.high)

    def changes(self, targets: Floats, steps: Floats) -> Floats:
        """What steps of the trend add to targets: the same to any, or in logs a share of each."""
        scale, origin = self._link.scale, self._link.origin
        return scale * steps if origin is None else (targets - origin) * np.expm1(scale * steps)


class Comparables:
    """Finds them in a fitted model. A row gets only rows that its view sees, as in `predict`."""

    def __init__(self, model: NeighborModel) -> None:
        self.model = model
        self._kept: dict[tuple[int, Limits], _Search] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kept": {}}

    def search(self, view: int, limits: Limits = UNLIMITED) -> _Search:
        search = self._kept.get((view, limits)) or _Search(self.model, view, limits)
        width, newest = self.model.rows.values.shape[1], {(view, limits): search}
        self._kept = within_budget(newest | self._kept, lambda _, each: len(each.visible) * width)
        return search

    def find(
        self, rows: Rows, views: Ints, k: int, n_jobs: int | None, limits: Limits = UNLIMITED
    ) -> Found:
        shape = len(rows), k
        found = Found(np.full(shape, np.inf), np.zeros(shape, np.int64), np.full(shape, np.nan))
        for view in np.unique(views).tolist():
            if len((search := self.search(view, limits)).visible):
                members = np.flatnonzero(views == view)
                own = search.nearest(rows.take(members), k, n_jobs)
                for whole, part in zip(found, own, strict=True):
                    whole[members] = part
        return found

    def frame(
        self,
        table: Table,
        rows: Rows,
        views: Ints,
        k: int,
        n_jobs: int | None,
        limits: Limits,
        labels: Array,
    ) -> Any:
        """The result of `comparables`."""
        model, schema, target = self.model, self.model.metric.space_.schema, self.model.target
        found = self.find(rows, views, min(k, len(model.rows)), n_jobs, limits)
        queries, slots = np.nonzero(is_match := np.isfinite(found.distances))
        matched = found.rows[is_match]
        theirs = model.rows.take(matched)
        differences = np.empty((len(queries), N_DIFFERENCES), np.int64)
        for view in np.unique(views[queries]).tolist():
            own, metric = np.flatnonzero(views[queries] == view), self.search(view, limits).metric
            differences[own] = largest_differences(
                metric, rows.take(queries[own]), theirs.take(own)
            )
        matches = Matches(queries, matched, slots + 1, found.distances[is_match], differences)
        columns = {
            "query": table.labels()[queries],
            "match": label_column(table, labels, matched),
            "rank": matches.ranks,
            "distance": matches.distances,
            "target": target.take(matched).labels(),
            **({} if target.n_classes else {"adjusted": found.adjusted[is_match]}),
            **matches.difference_columns(table, schema.names),
        }
        if columns["target"].dtype == object:
            columns["target"] = columns["target"].tolist()
        cells = {
            field.name: _decoded(field, values)
            for field, values in zip(schema.used, theirs.values.T, strict=True)
            if not field.is_set
        }
        return table.new_frame(beside_cells(columns, cells))


def _decoded(field: Field, values: Floats) -> Any:
    """Encoded cells as they were read."""
    if field.is_amount:
        return values
    distinct, places = np.unique(values, return_inverse=True)
    write = field.text_of if len({isinstance(each, str) for each in field.levels}) > 1 else None
    cells = [None if np.isnan(value) else (write or field.cell)(value) for value in distinct]
    if any(isinstance(cell, float) for cell in cells):  # Polars refuses 1.5 after 1
        return np.array(cells, float)[places]
    return [cells[place] for place in places]


def training_labels(table: Table, labels: Any) -> Array:
    """What names the training rows: whole numbers, or else text, which every file can hold."""
    if labels is None:
        if (own := table.labels()).dtype.kind == "i" and not getattr(own, "hasnans", False):
            return np.array(own, np.int64)
        labels = [str(each) if isinstance(each, tuple) else each for each in own]
    column = as_column(labels, "labels")
    if len(column) != table.n_rows:
        raise InputError(f"X has {table.n_rows} rows but labels has {len(column)}. Give one a row.")
    codes, cells = column.coded
    is_whole = column.families == {"number"} and not column.n_missing
    if is_whole and all(cell % 1 == 0 and abs(cell) < 2**53 for cell in cells):
        return np.array(cells, np.int64)[codes]
    return np.array([*map(written, cells), None], object)[codes]


def label_column(table: Table, labels: Array, rows: Ints, is_found: Any = True) -> Any:
    """Some rows' labels for a frame of the table's library, missing where no row `is_found`."""
    if labels.dtype != object and np.all(is_found):
        return labels[rows]
    cells = np.where(is_found, labels[rows].astype(object), np.array(None)).tolist()
    if labels.dtype == object:
        return table.text_column(cells)
    backend: Any = table.library
    if backend == "pandas":
        return nw.get_native_namespace(table.new_frame({})).array(cells, "Int64")
    return nw.new_series("", cells, nw.Int64, backend=backend)


def write_labels(labels: Array) -> dict[str, Any] | None:
    if labels.dtype == object:
        return {"whole": None, "text": labels.tolist()}
    return None if (labels == np.arange(len(labels))).all() else {"whole": labels, "text": None}


def load_labels(node: Node | None, n_rows: int) -> Array:
    if node is None:
        return np.arange(n_rows)
    if whole := node.optional("whole"):
        return whole.integers(n_rows, low=-(2**63), below=2**63 - 1)
    texts = read_labels(node["text"], (str, type(None)))
    node["text"].require(len(texts) == n_rows, "name each training row")
    return np.array(texts, object)
