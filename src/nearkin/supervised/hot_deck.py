"""Averaging over missing values that training hardly had, by multiple imputation.

Where training has many gaps of the same sort, the model learns what they mean. Otherwise it has
nothing to go by, and one typical value would bias a curved effect. So the row is predicted with the
cells of several *donors*, and the predictions are averaged.

Donors are chosen by predictive mean matching: a trend predicts the column from the others, and the
donors are the training rows with the nearest prediction. See Little (1988), Missing-data
adjustments in large surveys.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.stats import rankdata

from nearkin.metrics.space import MetricSpace
from nearkin.runtime.arrays import Bools, Floats, Ints, blocks
from nearkin.runtime.threads import serial_blas
from nearkin.supervised.links import Link
from nearkin.supervised.training_set import TrainingSet
from nearkin.supervised.trend import Trend, column_curve, fit_trend
from nearkin.table.rows import Rows

RARE = 0.01  # of a column's cells
_ENOUGH_GAPS = 10  # to learn what a gap means
N_DONORS = 12
_POOL_ROWS = 2000
_MIN_HARM = 1.01  # the trend's squared error without a column, over that with it
_BLOCK_ROWS = 8192


def rarely_missing(space: MetricSpace) -> Bools:
    """For each used column, whether it has a weight, and training had hardly a gap in it."""
    is_rare = [each.n_missing <= RARE * each.counts.sum() for each in space.summaries]
    found: Bools = np.array(is_rare) & (space.weights > 0)
    return found


class GapPatterns:
    """Which missing cells the training table shows. No target plays a part.

    Cells often go missing together, as when a whole form was not returned. A gap beside a cell
    that training hardly ever had beside it is then of another sort, and has no learned meaning.
    """

    def __init__(self, space: MetricSpace, rows: Rows) -> None:
        n_present = np.array([each.counts.sum() for each in space.summaries])
        n_missing = np.array([each.n_missing for each in space.summaries])
        self._with_gaps = np.flatnonzero(n_missing)
        # For a column with gaps and any column: the rows that lack the first and have the second.
        counts = np.zeros((len(self._with_gaps), len(n_present)))
        for block in blocks(len(rows), _BLOCK_ROWS):
            is_missing = np.isnan(rows.values[block]).astype(np.float32)
            counts += is_missing[:, self._with_gaps].T @ (1 - is_missing)
        is_unusual = (counts < _ENOUGH_GAPS) & (counts <= RARE * n_present)
        self._is_unusual = (is_unusual & (space.weights > 0)).astype(np.float32)
        self._is_never_missing = n_missing == 0

    def unfamiliar(self, rows: Rows) -> Bools:
        """The missing cells of other rows, of a sort that training hardly had."""
        is_missing = np.isnan(rows.values)
        is_unfamiliar = np.tile(self._is_never_missing, (len(rows), 1))
        is_unfamiliar[:, self._with_gaps] = ~is_missing @ self._is_unusual.T > 0
        found: Bools = is_missing & is_unfamiliar
        return found


class HotDeck:
    """Donors from among the `visible` rows of a split, whose target follows `trend`."""

    def __init__(self, data: TrainingSet, visible: Ints, trend: Trend, link: Link) -> None:
        self._data = data
        self._pool = visible[:_POOL_ROWS]
        self._trend = trend
        self._link = link
        self._does_matter: dict[int, bool] = {}
        self._column_trends: dict[int, tuple[Trend, Floats]] = {}

    @cached_property
    def _pool_rows(self) -> Rows:
        return self._data.rows.take(self._pool)

    def worth_filling(self, gaps: Bools) -> Bools:
        """Those of these missing cells whose column matters to the trend."""
        gaps = gaps.copy()
        for j in np.flatnonzero(gaps.any(axis=0)).tolist():
            if j not in self._does_matter:
                self._does_matter[j] = self._matters(j)
            gaps[:, j] &= self._does_matter[j]
        return gaps

    def _matters(self, j: int) -> bool:
        space = self._data.space
        if space.schema.used[j].is_set or not space.weights[j]:
            return False
        without = self._pool_rows.values.copy()
        without[:, j] = np.nan
        return self._error(replace(self._pool_rows, values=without)) > _MIN_HARM * self._pool_error

    @cached_property
    def _pool_error(self) -> float:
        return self._error(self._pool_rows)

    def _error(self, pool_rows: Rows) -> float:
        outputs = self._data.target.outputs(self._pool)
        return float(np.sum(self._link.residuals(outputs, self._trend.scores(pool_rows)) ** 2))

    def completed(self, rows: Rows, gaps: Bools) -> list[Rows]:
        """The rows with these gaps filled, once for each of a row's donors."""
        mismatches = np.zeros((len(rows), len(self._pool)))
        for j in np.flatnonzero(gaps.any(axis=0)).tolist():
            trend, of_pool = self._predictor(j)
            lacking = np.flatnonzero(gaps[:, j])
            of_rows = trend.scores(rows.take(lacking))
            for own, others in zip(of_rows.T, of_pool.T, strict=True):
                mismatches[lacking] += np.abs(own[:, None] - others)
        donors = np.argsort(mismatches, axis=1, kind="stable")[:, :N_DONORS]
        cells = self._pool_rows.values
        return [replace(rows, values=np.where(gaps, cells[each], rows.values)) for each in donors.T]

    @serial_blas()
    def _predictor(self, j: int) -> tuple[Trend, Floats]:
        """The trend of column j, and its scores for each row of the pool; inf if that lacks j.

        It predicts the cell's effect on the target, and the rank of a number too.
        """
        if j not in self._column_trends:
            data = self._data
            has_cell = ~np.isnan(self._pool_rows.values[:, j])
            known = self._pool_rows.take(has_cell)
            curves = column_curve(self._trend, known, j)
            response = curves[:, curves.var(axis=0).argmax(), None]
            if data.space.schema.used[j].comparison == "number":
                response = np.column_stack([response, rankdata(known.values[:, j])])
            response = (response - response.mean(axis=0)) / (response.std(axis=0) + 1e-12)
            others = np.setdiff1d(data.space.weighted_columns, [j])
            # CV groups would shape this trend, but a loaded model has none, and must agree.
            by_row = replace(data, cv_groups=np.arange(len(data)))
            trend = fit_trend(
                by_row, self._pool[has_cell], response, logistic=False, n_left_out=0, columns=others
            ).trend
            scores = np.where(has_cell[:, None], trend.scores(self._pool_rows), np.inf)
            self._column_trends[j] = trend, scores
        return self._column_trends[j]
