"""The trend's regression, and what the estimate can learn."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import nearkin as nk
from errors import refused
from nearkin.supervised.design import Design
from nearkin.supervised.ridge import fit_ridge
from nearkin.supervised.trend import fit_trend
from nearkin.table.frames import Table


@pytest.mark.parametrize("logistic", [False, True])
def test_the_ridge_is_at_its_penalised_optimum_and_drops_noise(logistic):
    random = np.random.default_rng(0)
    X = random.normal(size=(500, 12))
    X -= X.mean(axis=0)
    signal = X[:, :6].sum(axis=1) / 3
    y = (
        (random.random(500) < expit(3 * signal)).astype(float)
        if logistic
        else signal + random.normal(size=500) / 2
    )
    groups, start = np.arange(12) // 6, np.full(2, 0.1)
    fit = fit_ridge(Design(X), y, groups, np.arange(2), start, logistic=logistic, n_left_out=500)
    errors = y - (expit(fit.scores) if logistic else fit.scores)
    noise = 1.0 if logistic else errors.var() * 500 / 493
    assert_allclose(
        X.T @ errors / noise, fit.coefficients / fit.variances[groups], rtol=0.03, atol=0.03
    )
    assert fit.variances[1] < fit.variances[0] / 20
    # A row's left-out score lies further from its target than its fitted one.
    assert ((fit.left_out - fit.scores) * errors <= 0).all()


@pytest.mark.parametrize("logistic", [False, True])
def test_rare_levels_give_the_same_trend_when_held_sparse(logistic, monkeypatch):
    random = np.random.default_rng(0)
    x, levels = random.random(700), np.minimum(random.integers(150, size=700), 100)
    tags = [list(map(str, random.integers(300, size=i % 4))) for i in range(700)]
    table = pl.DataFrame({"x": x, "c": [f"c{i}" for i in levels], "t": tags})
    y = x + np.sin(levels) * x + random.normal(size=700) / 5
    data = nk.NeighborFeatures().training_set(Table(table), y, None, np.linspace(1, 2, 700))
    outputs = data.target.values[:, None]
    if logistic:
        outputs = (outputs > 0.5).astype(float)
    found = []
    for least in (1, 10**9):
        monkeypatch.setattr("nearkin.supervised.basis._MIN_SPARSE_CELLS", least)
        fit = fit_trend(data, np.arange(700), outputs, logistic=logistic, n_left_out=600)
        found.append(np.append(fit.trend.scores(data.rows), fit.left_out))
    assert not np.array_equal(*found)
    assert_allclose(*found, atol=0.01 if logistic else 1e-6)


def test_noise_columns_end_with_far_smaller_weights():
    random = np.random.default_rng(0)
    X = random.random((1500, 32))
    y = np.sin(7 * X[:, 0] * X[:, 1] + 3 * X[:, 1]) + random.normal(size=1500) / 10
    weights = np.array(list(nk.NeighborRegressor().fit(X, y).metric_.weights_.values()))
    assert weights[2:].max() < weights[:2].min() / 10


def test_a_drift_continues_but_a_wild_value_does_not_run_away():
    random = np.random.default_rng(0)
    X = pl.DataFrame({"t": np.arange(400) + 0.5, "x": random.normal(size=400)})
    model = nk.NeighborRegressor().fit(X, X["t"] / 100 + X["x"] + random.normal(size=400) / 10)
    later, wild = model.predict(pl.DataFrame({"t": [500.0, 1e12], "x": [0.0, 0.0]}))
    assert later == pytest.approx(5, abs=0.2)
    assert wild < 8


def test_a_rule_on_two_columns_is_found():
    random = np.random.default_rng(0)
    X = random.random((3000, 12))
    y = (X[:, 0] > 0.5) ^ (X[:, 1] > 0.75)
    assert nk.NeighborClassifier(cv=2).fit(X[:2000], y[:2000]).score(X[2000:], y[2000:]) > 0.93


def test_the_learned_metric_finds_a_slanted_wave_that_regression_kriging_cannot():
    random = np.random.default_rng(0)
    X = random.normal(size=(1500, 6))
    y = np.sin(1.5 * X[:, :4].sum(axis=1)) + random.normal(size=1500) / 20
    errors = [
        np.std(
            nk.NeighborRegressor(weights=weights, cv=2).fit(X[:1200], y[:1200]).predict(X[1200:])
            - y[1200:]
        )
        for weights in ("metric", "learn")
    ]
    assert errors[1] < errors[0] / 2


@pytest.mark.parametrize("is_classes", [False, True])
def test_sample_weights_decide_between_rows_that_disagree(is_classes):
    X, y = np.random.default_rng(0).random((400, 2)), np.arange(400) % 2
    weights = np.where(y, 3.0, 1.0)
    kind = "classification" if is_classes else "regression"
    features = nk.NeighborFeatures(
        ("estimate", "shares" if is_classes else "mean"), 50, target_type=kind, cv=2
    )
    values = features.fit_transform(X, y, sample_weight=weights)
    estimate = expit(values[:, 0]) if is_classes else values[:, 0]
    assert_allclose([estimate.mean(), values[:, -1].mean()], 0.75, atol=0.06)
    assert_allclose(features.fit_transform(X, y, sample_weight=weights * 8), values)


def test_a_row_of_weight_zero_has_no_say():
    X, y = np.random.default_rng(0).random((2, 80, 2))
    weights, model = np.arange(80) % 4, nk.NeighborRegressor(cv=2)
    before = model.fit(X, y[:, 0], sample_weight=weights).predict(X)
    after = model.fit(X, np.where(weights, y[:, 0], 9), sample_weight=weights).predict(X)
    assert_allclose(after, before, rtol=0)
    with refused(setting="sample_weight", match="finite"):
        model.fit(X, y[:, 0], sample_weight=-weights)


def test_a_price_is_learned_in_logs_and_comes_back_positive_and_unbiased():
    random = np.random.default_rng(0)
    X = random.normal(size=(2000, 5))
    prices = 100 * np.exp(X.sum(axis=1) / 2 + random.normal(size=2000) / 4)
    chosen, linear = (
        nk.NeighborRegressor(target_scale=scale, cv=2).fit(X[:800], prices[:800])
        for scale in ("auto", "linear")
    )
    assert (chosen.target_scale_, linear.target_scale_) == ("log", "linear")
    found, other = chosen.predict(X[800:]), linear.predict(X[800:])
    assert np.abs(found / prices[800:] - 1).mean() < 0.9 * np.abs(other / prices[800:] - 1).mean()
    assert found.mean() == pytest.approx(prices[800:].mean(), rel=0.05)
    assert found.min() > 0
    assert min(model.predict(X * 3).min() for model in (chosen, linear)) >= 0
    assert chosen.fit(X[:200], 10 + X[:200].sum(axis=1)).target_scale_ == "linear"


def test_one_wild_price_makes_no_other_negative():
    X = np.random.default_rng(0).normal(size=(260, 3))
    prices = np.append(99_999, 130 + 10 * X[1:160, 0])
    assert nk.NeighborRegressor(cv=2).fit(X[:160], prices).predict(X[160:]).min() > 0
