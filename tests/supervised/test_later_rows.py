"""Predictions and ranges for rows beyond the training rows, in time or in any number."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import root_mean_squared_error as rmse

import nearkin as nk


def test_a_decline_goes_on_below_the_least_training_price():
    random = np.random.default_rng(0)
    ages = random.uniform(0, 8, 600)
    prices = 30_000 * np.exp(-0.25 * ages + random.normal(0, 0.05, 600))
    model = nk.NeighborRegressor().fit(pd.DataFrame({"age": ages}), prices)
    new = pd.DataFrame({"age": [9, 10, 11, 12]})
    truth = 30_000 * np.exp(-0.25 * new["age"])
    assert_allclose(model.predict(new), truth, rtol=0.25)
    low, high = model.predict_interval(new).T
    assert ((low < truth) & (truth < high)).all()


@pytest.mark.parametrize("time_column", [None, "year"])
def test_a_fee_goes_on_rising(time_column):
    years = np.repeat(np.arange(2000, 2025), 4)
    model = nk.NeighborRegressor(time_column=time_column)
    model.fit(pd.DataFrame({"year": years}), 100 + 10.0 * (years - 2000))
    new = pd.DataFrame({"year": [2030]})
    assert model.predict(new)[0] == pytest.approx(400, abs=3)
    low, high = model.predict_interval(new)[0]
    assert low < 400 < high


def test_a_real_cap_still_holds():
    x = np.random.default_rng(0).uniform(0, 10, 500)
    model = nk.NeighborRegressor().fit(pd.DataFrame({"x": x}), np.minimum(x, 9.5))
    new = pd.DataFrame({"x": [11, 15]})
    assert_array_equal(model.predict_interval(new)[:, 1], 9.5)
    assert (model.predict(new) <= 9.5).all()


SERIES = {
    "growth": lambda days: 100 * np.exp(days / 400),
    "decline": lambda days: 1000 * np.exp(-days / 400),
    "season": lambda days: 100 + 30 * np.sin(days * 2 * np.pi / 180),
}


@pytest.mark.parametrize("time_column", [None, "day"])
@pytest.mark.parametrize("name", SERIES)
def test_ranges_widen_with_the_horizon(name, time_column):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"day": np.arange(1000), "x": random.normal(size=1000)})
    y = SERIES[name](X["day"]) * random.lognormal(0, 0.03, 1000)
    model = nk.NeighborRegressor(time_column=time_column).fit(X[:700], y[:700])
    low, high = model.predict_interval(X[700:]).T
    assert np.mean((low <= y[700:]) & (y[700:] <= high)) > 0.85
    shares = (high - low) / model.predict(X[700:])
    assert shares[-100:].mean() > 1.2 * shares[:5].mean()


def sales(level):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"day": np.repeat(np.arange(200), 8), "x": random.normal(size=1600)})
    return X, X["x"] + level(X["day"].to_numpy()) + random.normal(0, 0.3, 1600)


def test_a_steady_drift_is_carried_on():
    X, y = sales(lambda days: days / 30)
    model = nk.NeighborRegressor(time_column="day").fit(X[:1200], y[:1200])
    assert rmse(y[1200:], model.predict(X[1200:])) < 0.4


def test_a_drift_that_has_ended_is_not_carried_on():
    X, y = sales(lambda days: np.minimum(days, 60) / 15)
    model = nk.NeighborRegressor(time_column="day").fit(X[:1200], y[:1200])
    assert rmse(y[1200:], model.predict(X[1200:])) < 0.4


def test_a_row_of_the_last_training_day_sees_every_earlier_row():
    X, y = sales(lambda days: days / 30)
    model = nk.NeighborRegressor(time_column="day").fit(X, y)
    today = X[-8:]
    seen = model.comparables(today[:1], n_neighbors=len(X))["match"]
    assert sorted(seen) == list(range(len(X) - 8))
    assert_allclose(model.predict(today.assign(day=200)), model.predict(today), atol=0.15)


def test_the_first_period_gets_the_mean_of_its_other_rows_and_no_row_sees_a_later_period():
    X, y = sales(lambda days: days / 30)
    features = nk.NeighborFeatures(time_column="day")
    values = features.fit_transform(X[:80], y[:80])
    assert features.n_blind_rows_ == 8
    changed = features.fit_transform(X[:80], y[:80].mask(X["day"][:80] >= 1, 9.0))
    assert_array_equal(changed[:16], values[:16])


def test_a_recent_change_of_level_is_kept():
    random = np.random.default_rng(1)
    X = pd.DataFrame({"day": np.linspace(0, 1100, 660), "x": random.normal(size=660)})
    y = 10 + 5 * (X["day"] > 850) + random.normal(0, 0.5, 660)
    model = nk.NeighborRegressor(time_column="day").fit(X[:600], y[:600])
    assert model.predict(X[600:]).mean() == pytest.approx(15, abs=1.5)
