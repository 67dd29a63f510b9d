"""Learning the hyperparameters of each training split, from the targets of its rows alone."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nearkin.gp import learning
from nearkin.gp.learning import MAX_ROWS, KernelParameters, LearningRows
from nearkin.gp.warping import learn_distance
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.threads import serial_blas
from nearkin.supervised import links
from nearkin.supervised.copies import compared_cells
from nearkin.supervised.drift import learn_carry, split_by_time, time_blocks
from nearkin.supervised.fold_model import FoldModel, Hyperparameters, SharedState
from nearkin.supervised.folds import Folds, deal
from nearkin.supervised.links import Link
from nearkin.supervised.settings import Settings
from nearkin.supervised.stacking import HeldOut, fit_stack
from nearkin.supervised.trend import TREND_ROWS, Trend, TrendFit, column_strengths, fit_trend
from nearkin.table.rows import rows_equal

_GROWTH = 2.5  # a period is tuned anew once it sees this many times the rows
_LAST_GROWTH = 1.05  # the same for the last period, which serves all later rows
_HELD_PARTS = 5
_MAX_HELD = 1200
_MIN_ROWS = 40  # for the learned-metric GP, and to choose logs
_SCALE_ROWS = 3000
_AMPLE_TREND_ROWS = 1500  # from here on, a fold's trend is not fitted again with the held-out rows
_MAX_COLUMNS = 100  # of a wider table, those that the trend finds strongest are compared
_ENSEMBLE_ROWS = 250_000  # rows times distances, since each distance has an index

# By split, number of rows and origin: the trend.
TrendCache = dict[tuple[int, int, float | None], TrendFit]


class Validation(NamedTuple):
    """Hyperparameters from a part of a split, and how they did on the rows that were held out."""

    learned: Hyperparameters
    held: HeldOut | None = None
    n_trend_rows: int = 0

    @property
    def form(self) -> tuple[bool, bool]:
        """Whether the target is in logs, and whether there is a learned-metric GP."""
        return self.learned.origin is not None, bool(self.learned.distances)


def learn_hyperparameters(
    shared: SharedState, folds: Folds, settings: Settings, trends: TrendCache
) -> dict[int, Hyperparameters]:
    """For every split. First the distances are tuned, and then each split is finished."""
    runner = settings.runner
    sources = _tuning_sources(folds)
    to_tune = [split for split, own in sources.items() if own == [split]]
    advance = runner.stage("Learning from the target", 2 * len(folds.all_splits))
    advance(2 * len(folds.all_splits) - len(to_tune) - len(sources))

    data = shared.expanded
    data.points  # noqa: B018  once, before the threads start
    random = np.random.default_rng([settings.seed, 2**32])
    parts = deal(np.bincount(data.cv_groups), _HELD_PARTS, random)[data.cv_groups]
    learner = _Learner(shared, folds, parts, settings.target_scale, settings.seed, trends)

    tuned = runner.map_in_two_steps(
        learner.tune_regression, learner.tune_distance, to_tune, advance
    )
    validations = dict(zip(to_tune, tuned, strict=True))
    tasks = [
        _Finishing(split, [validations[source] for source in own], is_own=own == [split])
        for split, own in sources.items()
    ]
    learned = dict(zip(sources, runner.map(learner.finish, tasks, advance), strict=True))
    for split in folds.all_splits:
        if split not in learned:
            learned[split] = Hyperparameters(learner.start(), prior_rows=folds.earliest(split))
    return learned


def _tuning_sources(folds: Folds) -> dict[int, list[int]]:
    """For each split that has rows, the splits whose tuned distances it takes.

    A split that leaves no fold out pools those of its folds, which is better than one more tuning
    and costs nothing. A period takes over an earlier one's, until it sees many more rows.
    """
    sizes = {split: len(folds.visible(split)) for split in folds.all_splits}
    sources: dict[int, list[int]] = {}
    last_tuned: dict[int, int] = {}  # by fold
    for split, size in sizes.items():
        if not size:
            continue
        pooled = []
        for other in folds.cross_validation_splits(split):
            pooled += sources.get(other, [])
        if pooled:
            sources[split] = pooled
            continue
        fold = folds.fold_of(split)
        is_stale = fold not in last_tuned or size >= _GROWTH * sizes[last_tuned[fold]]
        if not is_stale and folds.is_latest(split + folds.n_folds + 1):
            # The last two periods are tuned afresh, but share a tuning if they differ little.
            is_stale = not folds.is_latest(split) or size > _LAST_GROWTH * sizes[last_tuned[fold]]
        if is_stale:
            last_tuned[fold] = split
        sources[split] = [last_tuned[fold]]
    return sources


class _Tuning(NamedTuple):
    """Halfway through a split's tuning. Without the estimate, no trend was fitted."""

    split: int
    learned: Hyperparameters
    fit: TrendFit | None
    random: np.random.Generator


class _Finishing(NamedTuple):
    split: int
    sources: list[Validation]
    is_own: bool  # whether the only source is the split itself


@dataclass(frozen=True)
class _Learner:
    """`parts` deal the rows into fifths, of which each split holds one out."""

    shared: SharedState
    folds: Folds
    parts: Ints
    target_scale: str
    seed: int
    trends: TrendCache

    def start(self, weights: Floats | None = None) -> KernelParameters:
        """The kernel before any learning, under these weights or else the metric's."""
        space = self.shared.expanded.space
        if space.is_additive:
            differences = space.mean_differences
        else:
            differences = np.full(len(space.geometry.weights), 1 / len(space.geometry.active))
        if weights is None:
            weights = space.geometry.weights
        return learning.starting_kernel(weights, differences, self.shared.learns_weights)

    @serial_blas()
    def tune_regression(self, split: int) -> _Tuning:
        """Learn regression kriging, without some rows on which it is later judged."""
        data = self.shared.expanded
        visible = self.folds.visible(split)
        random = np.random.default_rng([self.seed, split])
        if "estimate" not in self.shared.spec.features:
            kernel = self._plain_kernel(visible[:MAX_ROWS], random)
            return _Tuning(split, Hyperparameters(kernel), None, random)

        origin = self._origin(visible, self._prefers_logs(split, visible))
        link = Link.of(data.target, visible, origin)
        rest, _ = self._hold_out(split, visible)
        fit = self._fit_trend(split, rest, link)
        rows = rest[: len(fit.left_out)]
        weights = self._faded(data.space.geometry.weights, fit.trend, fit.relevance, rest)
        residuals = link.residuals(data.target.outputs(rows), fit.left_out)
        kernel = self._learn_kernel(rows, residuals, self.start(weights), random)
        learned = Hyperparameters(kernel, fit.trend, origin, carry=self._carry(visible, link))
        return _Tuning(split, learned, fit, random)

    @serial_blas()
    def tune_distance(self, tuning: _Tuning) -> Validation:
        """Go on to the learned-metric GP, and try both models on the held-out rows."""
        split, learned, fit, random = tuning
        if fit is None:
            return Validation(learned)
        data = self.shared.expanded
        target = data.target
        visible = self.folds.visible(split)
        link = Link.of(target, visible, learned.origin)
        rest, held = self._hold_out(split, visible)
        rows = rest[: len(fit.left_out)]
        if self.shared.learns_weights and len(rows) >= _MIN_ROWS and len(held):
            sample = self._learning_rows(rows, link.standardised(target.outputs(rows)))
            weights = self._faded(self._weights_with_cycles(), fit.trend, fit.relevance, rest)
            distance = learn_distance(data.space, weights, data.rows.take(rows), sample, random)
            learned = replace(learned, distances=(distance,))

        model = FoldModel(self.shared, rest[:TREND_ROWS], learned, link)
        held_rows = data.rows.take(held)
        held_outputs = model.outputs(held_rows, model.krige(held_rows, data.points.take(held)))
        held_out = HeldOut(
            held_outputs, target.values[held], target.sample_weights[held], data.cv_groups[held]
        )
        return Validation(learned, held_out, len(rest))

    @serial_blas()
    def finish(self, task: _Finishing) -> Hyperparameters:
        """All that a split learns, given its own tuning, an earlier period's, or its folds'."""
        split, sources, is_own = task
        kernel = learning.average_kernels([source.learned.kernel for source in sources])
        if sources[0].held is None:
            return Hyperparameters(kernel)
        # The folds may disagree on the scale, and one may have been too small for the GP.
        forms = [source.form for source in sources]
        commonest = max(forms, key=forms.count)
        sources = [source for source in sources if source.form == commonest]

        target = self.shared.expanded.target
        visible = self.folds.visible(split)
        origin = self._origin(visible, is_log=commonest[0])
        link = Link.of(target, visible, origin)
        trend = sources[0].learned.trend
        has_enough = sources[0].n_trend_rows >= min(len(visible), _AMPLE_TREND_ROWS)
        # Later rows matter most to the last period, whose trend therefore gets every row.
        if not (is_own and has_enough) or split == self.folds.full_split:
            trend = self._fit_trend(split, visible, link, n_left_out=0).trend

        held = HeldOut.joined([source.held for source in sources if source.held])
        stack = fit_stack(
            held,
            link,
            target.take(visible),
            self._copy_errors(visible, kernel),
            are_later=self._is_judged_on_later_rows(visible),
        )
        stack = stack._replace(duplicate_share=self._duplicate_share(visible))
        if not link.is_classes:
            bounds = links.bounds(target.values[visible])
            if self.target_scale == "log" and origin == 0:
                bounds = bounds._replace(low=0.0, outer_low=0.0)
            stack = stack._replace(bounds=bounds)
        distances = [distance for source in sources for distance in source.learned.distances]
        n_kept = max(1, _ENSEMBLE_ROWS // len(visible))
        carry = None
        if self.shared.expanded.times is not None:
            carry = float(np.mean([source.learned.carry or 0.0 for source in sources]))
        return Hyperparameters(kernel, trend, origin, tuple(distances[:n_kept]), stack, carry=carry)

    def _carry(self, visible: Ints, link: Link) -> float | None:
        if self.shared.expanded.times is None:
            return None
        return learn_carry(
            self.shared.expanded, visible, link, lambda rows: self._new_trend(rows, link, 0).trend
        )

    def _plain_kernel(self, rows: Ints, random: np.random.Generator) -> KernelParameters:
        """Without a trend, the neighbours have the whole target to explain."""
        if not self.shared.learns_weights:
            return self.start()
        target = self.shared.expanded.target
        values = Link.of(target, rows).standardised(target.outputs(rows))
        return self._learn_kernel(rows, values, self.start(), random)

    def _hold_out(self, split: int, visible: Ints) -> tuple[Ints, Ints]:
        """The rows to learn from, and those to judge on."""
        is_held = self.parts[visible] == split % _HELD_PARTS
        if self._is_judged_on_later_rows(visible):
            earlier, _ = split_by_time(self.folds.times[visible], 1 - 1 / _HELD_PARTS)
            is_held[:] = True
            is_held[earlier] = False
        if is_held.mean() > 0.5:  # a few large groups
            is_held[:] = False
        return visible[~is_held], visible[is_held][:_MAX_HELD]

    def _is_judged_on_later_rows(self, rows: Ints) -> bool:
        """With groups the held-out rows are those of other groups, and one time cannot be cut."""
        return self.shared.expanded.groups is None and bool(np.ptp(self.folds.times[rows]))

    def _origin(self, visible: Ints, is_log: bool) -> float | None:
        values = self.shared.expanded.target.values[visible]
        return links.log_origin(values, self.target_scale == "log") if is_log else None

    def _prefers_logs(self, split: int, visible: Ints) -> bool:
        """Whether a trend of the logs predicts a skewed target better, in its own units."""
        target = self.shared.expanded.target
        if target.n_classes:
            return False
        if self.target_scale != "auto":
            return self.target_scale == "log"
        rows = visible[:_SCALE_ROWS]
        if len(rows) < _MIN_ROWS or not links.is_skewed(target.values[visible]):
            return False
        plain = self._trend_error(split, rows, Link.of(target, visible))
        origin = self._origin(visible, is_log=True)
        return self._trend_error(split, rows, Link.of(target, visible, origin)) < plain

    def _trend_error(self, split: int, rows: Ints, link: Link) -> float:
        """The leave-one-out squared error of a trend on this scale, in the target's units."""
        target = self.shared.expanded.target
        values = target.outputs(rows)
        weights = target.sample_weights[rows]
        left_out = self._fit_trend(split, rows, link).left_out
        predicted = link.estimate(link.base_and_gain(left_out)[0])
        if (origin := link.origin) is not None:  # Duan's smearing, as the stack will apply it
            smearing = weights @ (values - origin) / (weights @ (predicted - origin))
            predicted = origin + (predicted - origin) * smearing
        errors = (predicted - values)[:, 0] / (np.ptp(values) or 1)
        return float(weights @ errors**2)

    def _fit_trend(
        self, split: int, visible: Ints, link: Link, n_left_out: int = MAX_ROWS
    ) -> TrendFit:
        key = (split, len(visible), link.origin)
        if key not in self.trends:
            self.trends[key] = self._new_trend(visible[:TREND_ROWS], link, n_left_out)
        return self.trends[key]

    def _new_trend(self, rows: Ints, link: Link, n_left_out: int) -> TrendFit:
        data = self.shared.expanded
        outputs = data.target.outputs(rows)
        if not link.is_classes:
            outputs = link.standardised(outputs)
        own = self.shared.data
        columns = np.flatnonzero(own.space.weights[own.derived.sources])
        return fit_trend(
            data, rows, outputs, logistic=link.is_classes, n_left_out=n_left_out, columns=columns
        )

    def _weights_with_cycles(self) -> Floats:
        """The metric's weights, in which each cycle of a date has that of the date."""
        derived = self.shared.data.derived
        weights = self.shared.expanded.space.geometry.weights.copy()
        weights[derived.cycle_columns] = weights[derived.sources[derived.cycle_columns]]
        return weights

    def _faded(self, weights: Floats, trend: Trend, relevance: Floats, rows: Ints) -> Floats:
        """The weights, each by its column's relevance; 0 for the weakest of very many."""
        data = self.shared.expanded
        if not self.shared.learns_weights:
            return weights
        schema = data.space.schema
        faded = weights * schema.larger_of_pairs(relevance)
        if faded.any():  # Useless text fades in full, and may be all that there is.
            weights = faded
        if np.count_nonzero(weights) <= _MAX_COLUMNS:
            return weights
        strengths = schema.pooled(column_strengths(trend, data.rows.take(rows[:2000])))
        strengths[weights == 0] = -1
        ranks = np.argsort(np.argsort(-strengths, kind="stable"))
        return np.where(ranks < _MAX_COLUMNS, weights, 0.0)

    def _learning_rows(self, rows: Ints, values: Floats) -> LearningRows:
        data = self.shared.expanded
        cv_groups = data.cv_groups[rows]
        if self._is_judged_on_later_rows(rows):  # which have no neighbour of their own day
            cv_groups = time_blocks(self.folds.times[rows])
        return LearningRows(values, data.target.sample_weights[rows], cv_groups)

    def _learn_kernel(
        self, rows: Ints, values: Floats, start: KernelParameters, random: np.random.Generator
    ) -> KernelParameters:
        data = self.shared.expanded
        return learning.learn_kernel(
            data.space.geometry,
            data.points.take(rows),
            self._learning_rows(rows, values),
            start,
            self.shared.learns_weights,
            random,
        )

    def _duplicate_share(self, visible: Ints) -> float:
        """Of the CV groups of several rows, the share whose targets are all the same."""
        data = self.shared.expanded
        targets = data.target.values[visible]
        _, firsts, codes, sizes = np.unique(
            data.cv_groups[visible], return_index=True, return_inverse=True, return_counts=True
        )
        n_differing = np.bincount(codes, targets != targets[firsts][codes])[sizes > 1]
        return float(np.mean(n_differing == 0)) if len(n_differing) else 1.0

    def _copy_errors(self, visible: Ints, kernel: KernelParameters) -> Floats:
        """Half the squared difference between the targets of two copies of each copied row."""
        data = self.shared.expanded
        if data.groups is not None or not self.shared.learns_weights:
            return np.zeros(0)
        rows = visible[np.argsort(data.cv_groups[visible], kind="stable")]
        has_next = np.diff(data.cv_groups[rows]) == 0
        has_previous = np.append(False, has_next[:-1])
        firsts = np.flatnonzero(has_next & ~has_previous)
        # A prediction leans on exact copies only.
        space = self.shared.copies_space(kernel)
        one, _ = compared_cells(space, data.rows.take(rows[firsts]))
        other, _ = compared_cells(space, data.rows.take(rows[firsts + 1]))
        firsts = firsts[rows_equal(one, other)]
        gaps: Floats = data.target.values[rows[firsts]] - data.target.values[rows[firsts + 1]]
        if data.target.n_classes:
            return np.where(gaps == 0, 0.0, 1.0)
        return gaps**2 / 2
