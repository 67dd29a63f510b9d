"""Learning in one view, from the targets of its rows alone."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nearkin.gp import learning
from nearkin.gp.learning import MAX_ROWS, KernelParameters, LearningRows
from nearkin.gp.warping import learn_distance
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.threads import serial_blas
from nearkin.supervised import links
from nearkin.supervised.folds import Structure, deal
from nearkin.supervised.links import Link
from nearkin.supervised.stacking import HeldOut, fit_stack
from nearkin.supervised.trend import TREND_ROWS, Trend, column_strengths, fit_trend
from nearkin.supervised.views import Learned, Training, View

_HELD_PARTS = 5
_MIN_UNITS = 20  # to hold any out
_MAX_HELD = 1200
_MIN_ROWS = 40  # for the second member, and to choose logs
_SCALE_ROWS = 3000
_AMPLE_TREND_ROWS = 1500  # from here on, a fold's trend is not fitted again with the held-out rows
_MAX_COLUMNS = 100  # of a wider table, those that the trend finds strongest are compared
_ENSEMBLE_ROWS = 250_000  # rows times distances, since each distance has an index

# By view, number of rows and origin: the trend, and its first rows' leave-one-out scores.
TrendCache = dict[tuple[int, int, float | None], tuple[Trend, Floats]]


class Tuned(NamedTuple):
    """What other views can take over, and how it did on rows that it had not seen."""

    learned: Learned
    held: HeldOut | None = None
    n_trend_rows: int = 0


@dataclass(frozen=True)
class Tuner:
    """`parts` deal the units into fifths, of which each view holds one out."""

    training: Training
    units: Ints
    parts: Ints
    has_groups: bool
    target_scale: str
    seed: int
    cache: TrendCache

    @classmethod
    def of(
        cls,
        training: Training,
        structure: Structure,
        target_scale: str,
        seed: int,
        cache: TrendCache,
    ) -> "Tuner":
        units, has_groups = structure.units, structure.groups is not None
        parts = deal(np.bincount(units), _HELD_PARTS, np.random.default_rng([seed, 2**32]))[units]
        return cls(training, units, parts, has_groups, target_scale, seed, cache)

    def start(self, weights: Floats | None = None) -> KernelParameters:
        metric, geometry = self.training.metric, self.training.metric.space_.geometry
        differences = np.full(len(geometry.weights), 1 / len(geometry.active))
        return learning.starting_kernel(
            geometry.weights if weights is None else weights,
            metric.space_.mean_differences if metric.space_.is_additive else differences,
            self.training.learns_weights,
        )

    @serial_blas()
    def tune(self, view: int, visible: Ints) -> Tuned:
        """Learn the distances, the slow part, without some rows on which they are then judged."""
        training, random = self.training, np.random.default_rng([self.seed, view])
        target, rows = training.target, visible[:MAX_ROWS]
        if "estimate" not in training.recipe.features:
            if not training.learns_weights:
                return Tuned(Learned(self.start()))
            # Without a trend, the neighbours have the whole target to explain.
            values = Link.of(target, rows).standardised(target.outputs(rows))
            return Tuned(Learned(self._learn_kernel(rows, values, self.start(), random)))
        origin = self._origin(visible, self._prefers_logs(view, visible))
        link, (rest, held) = Link.of(target, visible, origin), self._split(view, visible)
        trend, left_out = self._fit_trend(view, rest, link)
        rows, weights = rest[: len(left_out)], self._screened(trend, rest)
        outputs = target.outputs(rows)
        residuals = link.residuals(outputs, left_out)
        learned = Learned(
            self._learn_kernel(rows, residuals, self.start(weights), random), trend, origin
        )
        if training.learns_weights and len(rows) >= _MIN_ROWS and len(held):
            sample = LearningRows(
                link.standardised(outputs), target.sample_weights[rows], self.units[rows]
            )
            own = training.rows.take(rows)
            distance = learn_distance(training.metric, weights, own, sample, random)
            learned = replace(learned, distances=(distance,))
        judged, asked = View(training, rest[:TREND_ROWS], learned, link), training.rows.take(held)
        members = judged.outputs(asked, judged.krige(asked, training.points.take(held)))
        return Tuned(
            learned, HeldOut(members, target.values[held], target.sample_weights[held]), len(rest)
        )

    @serial_blas()
    def finish(self, view: int, visible: Ints, sources: list[Tuned], is_own: bool) -> Learned:
        """All that a view learns, given its own tuning, an earlier period's, or its folds'."""
        kernel = learning.average([each.learned.kernel for each in sources])
        if sources[0].held is None:
            return Learned(kernel)
        # The folds may disagree on the scale, and one may have been too small for a second member.
        kinds = [
            (each.learned.origin is not None, bool(each.learned.distances)) for each in sources
        ]
        commonest = max(kinds, key=kinds.count)
        sources = [each for each, kind in zip(sources, kinds, strict=True) if kind == commonest]
        target, origin = self.training.target, self._origin(visible, commonest[0])
        link, trend = Link.of(target, visible, origin), sources[0].learned.trend
        if not is_own or sources[0].n_trend_rows < min(len(visible), _AMPLE_TREND_ROWS):
            trend = self._fit_trend(view, visible, link, n_left_out=0)[0]
        held = HeldOut(
            *map(np.concatenate, zip(*(each.held or () for each in sources), strict=True))
        )
        stack = fit_stack(held, link, self._copy_errors(visible))
        if not link.is_classes:
            low, high = links.bounds(target.values[visible])
            stack = stack._replace(
                low=0.0 if self.target_scale == "log" and origin == 0 else low, high=high
            )
        distances = tuple(distance for each in sources for distance in each.learned.distances)
        return Learned(
            kernel, trend, origin, distances[: max(1, _ENSEMBLE_ROWS // len(visible))], stack
        )

    def _split(self, view: int, visible: Ints) -> tuple[Ints, Ints]:
        is_held = self.parts[visible] == view % _HELD_PARTS
        if len(np.unique(self.units[visible[:MAX_ROWS]])) < _MIN_UNITS and not self.has_groups:
            is_held[:] = False
        if is_held.mean() > 0.5:  # a few large groups
            is_held[:] = False
        return visible[~is_held], visible[is_held][:_MAX_HELD]

    def _origin(self, visible: Ints, is_log: bool) -> float | None:
        values = self.training.target.values[visible]
        return links.log_origin(values, self.target_scale == "log") if is_log else None

    def _prefers_logs(self, view: int, visible: Ints) -> bool:
        """Whether a trend of the logs predicts a skewed target better, in its own units."""
        target, rows = self.training.target, visible[:_SCALE_ROWS]
        if target.n_classes or self.target_scale != "auto":
            return not target.n_classes and self.target_scale == "log"
        if len(rows) < _MIN_ROWS or not links.is_skewed(target.values[visible]):
            return False
        values, weights, errors = target.outputs(rows), target.sample_weights[rows], []
        for origin in (None, self._origin(visible, is_log=True)):
            link = Link.of(target, visible, origin)
            found = link.estimate(link.base_and_gain(self._fit_trend(view, rows, link)[1])[0])
            if origin is not None:  # smeared, as the stack will
                stretch = weights @ (values - origin) / (weights @ (found - origin))
                found = origin + (found - origin) * stretch
            errors.append(weights @ ((found - values)[:, 0] / (np.ptp(values) or 1)) ** 2)
        return bool(errors[1] < errors[0])

    def _fit_trend(
        self, view: int, visible: Ints, link: Link, n_left_out: int = MAX_ROWS
    ) -> tuple[Trend, Floats]:
        if (key := (view, len(visible), link.origin)) not in self.cache:
            metric, target, rows = self.training.metric, self.training.target, visible[:TREND_ROWS]
            outputs = target.outputs(rows)
            self.cache[key] = fit_trend(
                metric.space_.schema,
                metric.space_.weighted_columns,
                self.training.rows.take(rows),
                outputs if link.is_classes else link.standardised(outputs),
                target.sample_weights[rows],
                logistic=link.is_classes,
                n_left_out=n_left_out,
            )
        return self.cache[key]

    def _screened(self, trend: Trend, rows: Ints) -> Floats:
        weights = self.training.metric.space_.geometry.weights
        if np.count_nonzero(weights) <= _MAX_COLUMNS or not self.training.learns_weights:
            return weights
        strengths = column_strengths(trend, self.training.rows.take(rows[:2000])) - (weights == 0)
        screened: Floats = weights * (
            np.argsort(np.argsort(-strengths, kind="stable")) < _MAX_COLUMNS
        )
        return screened

    def _learn_kernel(
        self, rows: Ints, values: Floats, start: KernelParameters, random: np.random.Generator
    ) -> KernelParameters:
        training = self.training
        sample = LearningRows(values, training.target.sample_weights[rows], self.units[rows])
        geometry, points = training.metric.space_.geometry, training.points.take(rows)
        return learning.learn_kernel(
            geometry, points, sample, start, training.learns_weights, random
        )

    def _copy_errors(self, visible: Ints) -> Floats:
        """Half the squared difference between the targets of two copies of each copied row."""
        if self.has_groups or not self.training.learns_weights:
            return np.zeros(0)
        rows = visible[np.argsort(self.units[visible], kind="stable")]
        is_next = np.diff(self.units[rows]) == 0
        firsts = np.flatnonzero(is_next & ~np.append(False, is_next[:-1]))
        target = self.training.target
        gaps: Floats = target.values[rows[firsts]] - target.values[rows[firsts + 1]]
        return (gaps != 0) * 1.0 if target.n_classes else gaps**2 / 2
