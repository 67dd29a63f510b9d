"""How far a drift carries on into the future, as later rows have shown it so far.

One number, the *carry*, places the trend of a later row on a line through three forecasts:

    1    the trend as it is, whose lines go on beyond the training range;
    0    the trend where that range ends, which is the naive forecast;
    -1   the trend's mean over the past times, to which things return.

It is a posterior mean from rolling-origin evaluation, in which the trend is fitted up to a few
earlier times and judged on the rows after each. Compare the damped trend of Gardner and McKenzie
(1985), Forecasting trends in time series.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nearkin.runtime.arrays import Bools, Floats, Ints
from nearkin.supervised.links import Link
from nearkin.supervised.skill import posterior_mean
from nearkin.supervised.stacking import probabilities_of
from nearkin.supervised.training_set import TrainingSet
from nearkin.supervised.trend import Trend
from nearkin.table.rows import Rows

_CARRIES = np.linspace(-1, 1, 9)
_WINDOWS = ((0.5, 0.7), (0.65, 0.85), (0.8, 1.0))  # of test rows, as quantiles of the times
_N_BLOCKS = 10
_MAX_ROWS = 3000
_N_PAST_TIMES = 5


class Forecaster:
    """The trend for rows that may lie beyond the `known` ones, whose time is in `time_column`."""

    def __init__(
        self, trend: Trend, known: Rows, is_number: Bools, time_column: int | None
    ) -> None:
        self._trend = trend
        self._time_column = time_column
        self._lows = np.where(is_number, np.fmin.reduce(known.values), np.nan)
        self._highs = np.where(is_number, np.fmax.reduce(known.values), np.nan)
        if time_column is not None:
            middles = (np.arange(_N_PAST_TIMES) + 0.5) / _N_PAST_TIMES
            self._past_times = np.quantile(known.values[:, time_column], middles, method="lower")

    def within_range(self, rows: Rows) -> Rows:
        """With each number that lies beyond its known range moved to that range's end."""
        values = np.where(rows.values < self._lows, self._lows, rows.values)
        return replace(rows, values=np.where(values > self._highs, self._highs, values))

    def naive(self, rows: Rows) -> Floats:
        return self._trend.scores(self.within_range(rows))

    def forecast(self, rows: Rows, carry: float) -> Floats:
        naive = self.naive(rows)
        end = self._trend.scores(rows) if carry >= 0 else self._past_mean(rows)
        return naive + abs(carry) * (end - naive)

    def _past_mean(self, rows: Rows) -> Floats:
        if self._time_column is None:
            return self.naive(rows)
        moved = self.within_range(rows)
        total = np.zeros((len(rows), len(self._trend.intercepts)))
        for time in self._past_times:
            moved.values[:, self._time_column] = time
            total += self._trend.scores(moved)
        return total / _N_PAST_TIMES


def forecaster(data: TrainingSet, trend: Trend, known: Ints) -> Forecaster:
    space = data.space
    is_number = np.array([field.comparison == "number" for field in space.schema.used])
    assert data.time_field is not None
    name = data.time_field.name
    time_column = space.used_names.index(name) if name in space.used_names else None
    return Forecaster(trend, data.rows.take(known), is_number, time_column)


def learn_carry(
    data: TrainingSet, visible: Ints, link: Link, fit_trend: Callable[[Ints], Trend]
) -> float:
    """From the shuffled rows of a split. Without any row to test on, a drift goes on in full."""
    assert data.times is not None
    times = data.times[visible]
    tested = []
    forecasts = []
    for start, end in _WINDOWS:
        earlier, later = split_by_time(times, start, end)
        if len(np.unique(times[earlier])) < 2 or not len(later):  # one time shows no drift
            continue
        known = visible[earlier][:_MAX_ROWS]
        own = forecaster(data, fit_trend(known), known)
        tested.append(visible[later][:_MAX_ROWS])
        rows = data.rows.take(tested[-1])
        forecasts.append([own.forecast(rows, carry) for carry in (-1, 0, 1)])
    if not tested:
        return 1.0
    past, naive, full = (np.vstack(each) for each in zip(*forecasts, strict=True))
    every = np.concatenate(tested)
    target = data.target.take(every)
    if not link.is_classes:
        target = replace(target, values=link.standardised(target.values))

    def predict(carry: float) -> Floats:
        scores = naive + abs(carry) * ((full if carry >= 0 else past) - naive)
        return probabilities_of(link.estimate(scores)) if link.is_classes else scores[:, 0]

    prior = np.ones(len(_CARRIES))
    return posterior_mean(_CARRIES, prior, predict, target, time_blocks(data.times[every]))


def split_by_time(times: Floats, start: float, end: float = 1.0) -> tuple[Ints, Ints]:
    """The positions up to one quantile of the times, and those from there to another.

    Equal times stay together, and the second part has rows unless all times are equal.
    """
    first, last = np.quantile(times, [start, end], method="higher")
    if first == times.min():
        first = times[times > first].min(initial=np.inf)
    is_later = (times >= first) & (times <= max(first, last))
    return np.flatnonzero(times < first), np.flatnonzero(is_later)


def time_blocks(times: Floats) -> Ints:
    """A number for each row, which rows that are near in time share."""
    edges = np.quantile(times, np.linspace(0, 1, _N_BLOCKS + 1)[1:-1], method="lower")
    return np.searchsorted(edges, times)
