"""All that the supervised estimators learn, view by view."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress
from typing import Any, TypeVar

import numpy as np

from nearkin.metrics.base import Metric
from nearkin.metrics.estimator import with_space
from nearkin.metrics.geometry import Points
from nearkin.runtime.arrays import Floats, Ints, require_memory
from nearkin.runtime.progress import Advance
from nearkin.runtime.threads import run_blocks
from nearkin.supervised.copies import KnownRows, Tolerance
from nearkin.supervised.folds import Folds
from nearkin.supervised.targets import Target
from nearkin.supervised.tuning import Tuned, Tuner
from nearkin.supervised.views import Learned, Training, View
from nearkin.table.rows import Rows

Task = TypeVar("Task")
Result = TypeVar("Result")

_GROWTH = 2.5  # a period is tuned anew once it sees this many times the rows
_TASK_ROWS = 100_000
_KEPT_CELLS = 2**24  # in the indexes of earlier periods; about 400 MB


@dataclass(frozen=True)
class Runner:
    """Runs independent tasks on this process's threads, or on an executor."""

    n_jobs: int | None
    executor: Executor | None

    def map(
        self, work: Callable[[Task], Result], tasks: Sequence[Task], advance: Advance
    ) -> list[Result]:
        results: dict[int, Result] = {}

        def run(start: int, stop: int) -> None:
            results[start] = work(tasks[start])
            advance(1)

        if self.executor is None:
            run_blocks(run, len(tasks), self.n_jobs, smallest=1, largest=1)
        else:
            for place, result in enumerate(self.executor.map(work, tasks)):
                results[place] = result
                advance(1)
        return [results[place] for place in range(len(tasks))]


def learn_views(tuner: Tuner, folds: Folds, runner: Runner, advance: Advance) -> dict[int, Learned]:
    """Fit each view from its own rows' targets alone. `advance` counts two steps for each view.

    A view that leaves no fold out pools its fold views' tunings, which is better than one more and
    costs nothing. A period takes over an earlier one's, until it sees many more rows.
    """
    sizes = {view: len(folds.visible(view)) for view in folds.all_views}
    sources: dict[int, list[int]] = {}
    latest: dict[int, int] = {}
    for view in filter(sizes.get, sizes):
        if pooled := [each for fold in folds.fold_views(view) for each in sources.get(fold, [])]:
            sources[view] = pooled
            continue
        fold = view % (folds.n_folds + 1)
        if (
            fold not in latest
            or folds.is_latest(view)
            or sizes[view] >= _GROWTH * sizes[latest[fold]]
        ):
            latest[fold] = view
        sources[view] = [latest[fold]]
    own = [view for view, each in sources.items() if each == [view]]
    advance(2 * len(sizes) - len(own) - len(sources))
    tuner.training.points  # noqa: B018  once, before the threads start
    tuned = dict(zip(own, runner.map(partial(_tune, tuner, folds), own, advance), strict=True))
    tasks = [
        (view, [tuned[each] for each in used], used == [view]) for view, used in sources.items()
    ]
    learned = dict(
        zip(sources, runner.map(partial(_finish, tuner, folds), tasks, advance), strict=True)
    )
    return {
        view: learned.get(view) or Learned(tuner.start(), prior_rows=folds.earliest(view))
        for view in sizes
    }


def _tune(tuner: Tuner, folds: Folds, view: int) -> Tuned:
    return tuner.tune(view, folds.visible(view))


def _finish(tuner: Tuner, folds: Folds, task: tuple[int, list[Tuned], bool]) -> Learned:
    view, sources, is_own = task
    # Later rows matter most to the last period, whose trend therefore gets every row.
    is_reused = is_own and view != folds.full_view
    return tuner.finish(view, folds.visible(view), sources, is_reused)


def within_budget(
    indexes: dict[Task, Result], n_cells: Callable[[Task, Result], int]
) -> dict[Task, Result]:
    """The first of them, those that count for nothing, and as many as fit of the others."""
    sizes = list(map(n_cells, indexes, indexes.values()))
    is_kept = (np.cumsum(sizes) <= max(_KEPT_CELLS, sizes[0])) | np.equal(sizes, 0)
    return dict(compress(indexes.items(), is_kept))


@dataclass
class NeighborModel:
    """A training table, its folds, and what each view has learned."""

    training: Training
    folds: Folds
    learned: dict[int, Learned]

    def __post_init__(self) -> None:
        self._views: dict[int, View] = {}
        self._known: KnownRows | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Without the indexes, which are larger than all the rest."""
        return vars(self) | {"_views": {}, "_known": None}

    @property
    def metric(self) -> Metric:
        return self.training.metric

    @property
    def rows(self) -> Rows:
        return self.training.rows

    @property
    def target(self) -> Target:
        return self.training.target

    @cached_property
    def column_names(self) -> list[str]:
        return self.training.recipe.column_names(self.target)

    @cached_property
    def own_views(self) -> Ints:
        """Of the training rows."""
        return self.folds.views(self.folds.folds, self.folds.times)

    def finished(self) -> "NeighborModel":
        """With the metric's learned weights, and only the views that later rows can fall in."""
        metric, learned = self.metric, {view: self.learned[view] for view in self.folds.reachable}
        if self.training.learns_weights:
            space = metric.space_
            weights = space.by_name(learned[self.folds.full_view].kernel.weights)
            metric = with_space(metric, space.with_weights(weights))
        return NeighborModel(replace(self.training, metric=metric), self.folds, learned)

    def known_rows(self, leeway: Tolerance) -> KnownRows:
        """Built on first use."""
        self._known = self._known or KnownRows(self.metric, self.rows, self.folds.folds, leeway)
        return self._known

    def views_of(self, views: Ints) -> Iterator[tuple[View, Ints]]:
        """Each view that occurs, with its rows' positions. Two threads may both build one.

        An index is as large as the table. Those of the last period are kept, and within a budget
        the others that served too few rows to repay their building.
        """
        for view in np.unique(views).tolist():
            members = np.flatnonzero(views == view)
            if (built := self._views.get(view)) is None:
                built = View(self.training, self.folds.visible(view), self.learned[view])
                if self.folds.is_latest(view) or 100 * len(members) < built.n_rows + 1000:
                    self._views = within_budget({view: built} | self._views, self._n_cells)
            yield built, members

    def _n_cells(self, view: int, built: View) -> int:
        return 0 if self.folds.is_latest(view) else built.n_cells

    def toward_copies(self, rows: Rows, times: Floats | None, predicted: Floats) -> Floats:
        """Another model's predictions for new rows, drawn towards their copies' targets."""
        drawn = predicted.reshape(len(rows), -1).copy()
        for view, members in self.views_of(self.folds.new_views(len(rows), times)):
            drawn[members] = view.toward_copies(rows.take(members), drawn[members])
        return drawn.reshape(predicted.shape)

    def features(self, rows: Rows, views: Ints, n_jobs: int | None, advance: Advance) -> Floats:
        """The features of each row in its view. `advance` counts rows."""
        out = self._new_output(len(rows))
        for view, members in self.views_of(views):
            own = rows.take(members)
            out[members] = self._fill(view, own, self.metric.space_.project(own), n_jobs, advance)
        return out

    def out_of_fold(
        self, runner: Runner, advance: Advance, positions: Ints | None = None
    ) -> Floats:
        """The features of the training rows, or of some. `advance` counts rows."""
        positions = np.arange(len(self.rows)) if positions is None else positions
        views, out = self.own_views[positions], self._new_output(len(positions))
        tasks = [np.flatnonzero(views == view) for view in np.unique(views)]
        if runner.executor is None:
            for task in tasks:
                out[task] = self._own_features(positions[task], runner.n_jobs, advance)
            return out
        tasks = [
            part for each in tasks for part in np.array_split(each, -(-len(each) // _TASK_ROWS))
        ]
        results = runner.executor.map(self._own_features, [positions[task] for task in tasks])
        for task, values in zip(tasks, results, strict=True):
            out[task] = values
            advance(len(task))
        return out

    def _own_features(
        self, positions: Ints, n_jobs: int | None = 1, advance: Advance | None = None
    ) -> Floats:
        """Of training rows of one view, which is not kept."""
        number, training = int(self.own_views[positions[0]]), self.training
        view = View(training, self.folds.visible(number), self.learned[number])
        return self._fill(
            view, self.rows.take(positions), training.points.take(positions), n_jobs, advance
        )

    def _new_output(self, n_rows: int) -> Floats:
        width = len(self.column_names)
        require_memory(8 * n_rows * width, f"A table of {width:,} features", "Use fewer rows.")
        return np.empty((n_rows, width))

    def _fill(
        self, view: View, rows: Rows, points: Points, n_jobs: int | None, advance: Advance | None
    ) -> Floats:
        order = view.space.index.visit_order(points, n_jobs) if view.space else np.arange(len(rows))
        out = np.empty((len(rows), len(self.column_names)))

        def fill(start: int, stop: int) -> None:
            block = order[start:stop]
            out[block] = view.features(rows.take(block), points.take(block))
            if advance:
                advance(len(block))

        run_blocks(fill, len(rows), n_jobs, smallest=256)
        return out
