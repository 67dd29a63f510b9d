"""Averaging over missing values that training hardly had, by multiple imputation.

Where a column is often missing in training, the model learns what that means. Otherwise it has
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
from nearkin.runtime.arrays import Bools, Floats, Ints
from nearkin.runtime.threads import serial_blas
from nearkin.supervised.training_set import TrainingSet
from nearkin.supervised.trend import Trend, column_curve, column_strengths, fit_trend
from nearkin.table.rows import Rows

RARE = 0.01  # of a column's cells
_ENOUGH_GAPS = 10  # in a column, to learn what a gap means
N_DONORS = 12
_POOL_ROWS = 2000
_MIN_STRENGTH = 0.01  # of all curves' variance; a weaker column is not worth a trend of its own


def rarely_missing(space: MetricSpace) -> Bools:
    """For each used column, whether it has a weight, and training had hardly a gap in it."""
    is_rare = [each.n_missing <= RARE * each.counts.sum() for each in space.summaries]
    found: Bools = np.array(is_rare) & (space.weights > 0)
    return found


class HotDeck:
    """Donors from among the `visible` rows of a split, whose target follows `trend`."""

    def __init__(self, data: TrainingSet, visible: Ints, trend: Trend) -> None:
        self._data = data
        self._pool = visible[:_POOL_ROWS]
        self._trend = trend
        is_set = np.array([field.is_set for field in data.space.schema.used])
        has_few = np.array([each.n_missing < _ENOUGH_GAPS for each in data.space.summaries])
        self._is_candidate = rarely_missing(data.space) & has_few & ~is_set
        self._predictors: dict[int, tuple[Trend, Floats]] = {}

    @cached_property
    def _pool_rows(self) -> Rows:
        return self._data.rows.take(self._pool)

    @cached_property
    @serial_blas()
    def _is_strong(self) -> Bools:
        strengths = column_strengths(self._trend, self._pool_rows)
        is_strong: Bools = strengths > _MIN_STRENGTH * strengths.sum()
        return is_strong

    def gaps(self, rows: Rows) -> Bools:
        """The cells to average over."""
        gaps: Bools = np.isnan(rows.values) & self._is_candidate
        return gaps & self._is_strong if gaps.any() else gaps

    def completed(self, rows: Rows) -> list[Rows]:
        """The rows with their gaps filled, once for each of a row's donors."""
        gaps = self.gaps(rows)
        mismatches = np.zeros((len(rows), len(self._pool)))
        for j in np.flatnonzero(gaps.any(axis=0)).tolist():
            trend, of_pool = self._predictor(j)
            lacking = np.flatnonzero(gaps[:, j])
            mismatches[lacking] += np.abs(trend.scores(rows.take(lacking)) - of_pool)
        donors = np.argsort(mismatches, axis=1, kind="stable")[:, :N_DONORS]
        cells = self._pool_rows.values
        return [replace(rows, values=np.where(gaps, cells[each], rows.values)) for each in donors.T]

    @serial_blas()
    def _predictor(self, j: int) -> tuple[Trend, Floats]:
        """The trend of column j, and its score for each row of the pool; inf if that lacks j."""
        if j not in self._predictors:
            data = self._data
            has_cell = ~np.isnan(self._pool_rows.values[:, j])
            known = self._pool_rows.take(has_cell)
            if data.space.schema.used[j].comparison == "number":
                response = rankdata(known.values[:, j])
            else:  # labels have no order but that of their effect
                curves = column_curve(self._trend, known, j)
                response = curves[:, curves.var(axis=0).argmax()]
            response = (response[:, None] - response.mean()) / (response.std() or 1)
            others = np.setdiff1d(data.space.weighted_columns, [j])
            # A loaded model knows no CV groups, and must choose the same donors.
            by_row = replace(data, cv_groups=np.arange(len(data)))
            trend = fit_trend(
                by_row, self._pool[has_cell], response, logistic=False, n_left_out=0, columns=others
            ).trend
            scores = np.where(has_cell, trend.scores(self._pool_rows)[:, 0], np.inf)
            self._predictors[j] = trend, scores
        return self._predictors[j]
