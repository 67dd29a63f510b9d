"""The estimate sees the cycles of a date, and takes a cyclic column for a circle."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import root_mean_squared_error as rmse

import nearkin as nk


def sales(n_days=672):
    days = pd.date_range("2022-01-03", periods=n_days)
    weekly = np.array([0, -5, -8, 0, 15, 45, -20])[days.weekday]
    return pd.DataFrame({"day": days}), 100 + weekly + np.random.default_rng(0).normal(0, 2, n_days)


@pytest.mark.parametrize("time_column", [None, "day"])
@pytest.mark.parametrize("weights", ["learn", "metric"])
def test_a_weekly_pattern_goes_on(time_column, weights):
    X, y = sales()
    model = nk.NeighborRegressor(time_column=time_column, weights=weights).fit(X[:560], y[:560])
    assert rmse(y[560:], model.predict(X[560:])) < 2.3


def test_local_midnights_that_lie_on_two_days_in_utc():
    X, y = sales()
    X["day"] = X["day"].dt.tz_localize("Europe/London")
    assert rmse(y[560:], nk.NeighborRegressor().fit(X[:560], y[:560]).predict(X[560:])) < 2.6


def test_the_season_and_the_time_of_day_go_on():
    random = np.random.default_rng(0)
    hours = np.sort(random.uniform(0, 4 * 8766, 1600))
    X = pd.DataFrame({"at": pd.Timestamp("2020-01-01") + pd.to_timedelta(hours, "h")})
    y = 10 * np.sin(2 * np.pi * hours / 8766) + 5 * np.cos(2 * np.pi * hours / 24)
    y += random.normal(size=1600)
    model = nk.NeighborRegressor(time_column="at").fit(X[:1200], y[:1200])
    assert rmse(y[1200:], model.predict(X[1200:])) < 1.3


def test_a_cyclic_hour_does_not_jump_at_midnight():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"hour": random.uniform(0, 24, 300)})
    y = 10 * np.sin(2 * np.pi * X["hour"] / 24) + random.normal(size=300)
    model = nk.NeighborRegressor(nk.Gower({"hour": ("cyclic", 24)})).fit(X, y)
    before, after = model.predict(pd.DataFrame({"hour": [23.9999, 0.0]}))
    assert after == pytest.approx(before, abs=0.02)


def test_cycles_stay_out_of_the_metric_and_come_back_from_a_file(tmp_path):
    X, y = sales(200)
    model = nk.NeighborRegressor(cv=2).fit(X, y)
    assert list(model.metric_.weights_) == ["day"]
    assert sorted(model.comparables(X[100:101], 3)["match"]) == [99, 100, 101]
    nk.save(model, tmp_path / "model.kin")
    assert_array_equal(nk.load(tmp_path / "model.kin").predict(X), model.predict(X))


def test_a_missing_date_gets_the_mean_of_the_week():
    X, y = sales(300)
    model = nk.NeighborRegressor().fit(X, y)
    assert model.predict(X[:1].assign(day=pd.NaT))[0] == pytest.approx(y.mean(), abs=4)
