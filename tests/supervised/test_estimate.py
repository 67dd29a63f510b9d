"""The estimate's parts against slow twins, and what it can learn."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import nearkin as nk
from nearkin.gp.kriging import (
    Covariance,
    Gradients,
    Neighborhoods,
    fill_gradients,
    fill_weights,
)
from nearkin.gp.learning import LearningRows, WeightLearner, starting_kernel
from nearkin.gp.warping import DistanceLearner
from nearkin.supervised.design import Design
from nearkin.supervised.ridge import fit_ridge
from nearkin.supervised.trend import fit_trend
from tables import KINDS, make_table, random_case

# Kriging takes a pair of false flags as a match, so its distance is no multiple of Gower's there.
CASE = random_case([kind for kind in KINDS if kind != "asymmetric"], n_train=90, n_query=6)
TRAIN, QUERY = make_table(CASE.train), make_table(CASE.query)


SAMPLE_WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, 90)


def neighborhoods(metric, size):
    """Any rows will do as neighbours. The last slot is empty unless all 64 are used."""
    random = np.random.default_rng(size)
    positions = np.array([[*random.permutation(90)[:size], 90][:64] for _ in range(6)])
    points = metric.space_.points(TRAIN), metric.space_.points(QUERY)
    return Neighborhoods(metric.space_.geometry, *points, positions, SAMPLE_WEIGHTS)


@pytest.mark.parametrize("size", [1, 5, 32, 33, 64])
@pytest.mark.parametrize(
    "metric",
    [nk.Gower(CASE.kinds, missing="expected"), nk.CosineJaccard(CASE.kinds, None, "chord")],
)
def test_weights_solve_the_kriging_system(metric, size):
    near = neighborhoods(metric.fit(TRAIN), size)
    shares = np.zeros(near.positions.shape)
    fill_weights(near, Covariance(0.8, 0.05, 2.0), shares)
    rate = 0.8 * (metric.space_.geometry.total if isinstance(metric, nk.Gower) else 1)
    among, to_query = metric.pairwise(TRAIN), metric.pairwise(QUERY, TRAIN)
    for q, rows in enumerate(near.positions[:, :size]):
        matrix = (
            np.exp(-rate * among[np.ix_(rows, rows)]) + 2.0 + np.diag(0.05 / SAMPLE_WEIGHTS[rows])
        )
        expected = np.linalg.solve(matrix, np.exp(-rate * to_query[q, rows]) + 2.0)
        assert_allclose(shares[q, :size], expected, atol=1e-9)
    assert not shares[:, size:].any()


def test_an_indefinite_system_gets_a_larger_nugget():
    random = np.random.default_rng(0)
    X = pl.DataFrame(random.normal(size=(65, 2))).with_columns(c=random.choice(list("abc"), 65))
    metric = nk.CosineJaccard().fit(X)
    kernel = np.exp(-0.2 * metric.pairwise(X))
    lacking = -np.linalg.eigvalsh(kernel[:64, :64])[0]
    assert lacking > 1e-3
    points = metric.space_.points(X[:64]), metric.space_.points(X[64:])
    near = Neighborhoods(metric.space_.geometry, *points, np.arange(64)[None], np.ones(64))
    shares = np.zeros((1, 64))
    fill_weights(near, Covariance(0.2, lacking / 8, 0.0), shares)
    raised = kernel[:64, :64] + 2 * lacking * np.eye(64)
    assert_allclose(raised @ shares[0], kernel[64, :64], atol=1e-9)


@pytest.mark.parametrize("size", [5, 33, 64])
def test_the_smooth_kernel_is_a_matern_of_the_columns_differences(size):
    metric = nk.Gower(CASE.kinds, missing="expected").fit(TRAIN)
    near, both = neighborhoods(metric, size), pl.concat([TRAIN, QUERY], how="vertical_relaxed")
    weights = np.zeros(near.positions.shape)
    fill_weights(near, Covariance(0.8, 0.5, 2.0, smoothness=0.3, reach=1.7), weights)
    rows = np.append(near.positions[0, :size], 90)
    pairs = both[np.repeat(rows, size + 1)], both[np.tile(rows, size + 1)]
    parts = (
        metric.explain(*pairs).to_numpy().reshape(size + 1, size + 1, -1)
        * metric.space_.geometry.total
    )
    r = 1.7 * np.linalg.norm(parts, axis=2)
    kernel = 0.7 * np.exp(-0.8 * parts.sum(axis=2)) + 0.3 * (1 + r) * np.exp(-r) + 2.0
    noise = np.diag(0.5 / SAMPLE_WEIGHTS[rows[:-1]])
    assert_allclose(
        weights[0, :size], np.linalg.solve(kernel[:-1, :-1] + noise, kernel[-1, :-1]), atol=1e-9
    )


def weight_learner(missing, free):
    metric = nk.Gower(CASE.kinds, scale="rank", missing=missing).fit(TRAIN)
    start = starting_kernel(metric.space_.geometry.weights, metric.space_.mean_differences, free)
    return WeightLearner(metric.space_.geometry, metric.space_.points(TRAIN), start, free)


def distance_learner():
    metric = nk.Gower(CASE.kinds, scale="rank", missing="expected")
    rows = metric.fit(TRAIN).space_.encode(TRAIN)
    return DistanceLearner(metric, metric.space_.geometry.weights, rows, np.random.default_rng(0))


@pytest.mark.parametrize("size", [7, 32])
@pytest.mark.parametrize(
    "make",
    [
        lambda: weight_learner("expected", free=True),
        lambda: weight_learner("skip", free=True),
        lambda: weight_learner("expected", free=False),
        distance_learner,
    ],
)
def test_the_gradient_matches_finite_differences(size, make):
    learner, random = make(), np.random.default_rng(0)
    sample = LearningRows(random.normal(size=(90, 3)), SAMPLE_WEIGHTS, np.arange(90))
    rows, pulls = np.arange(6), random.random(6)
    neighbors = np.array(
        [[*random.permutation(np.arange(6, 90))[:size], *[90] * (32 - size)] for _ in rows]
    )
    learner.parameters += random.normal(size=len(learner.parameters)) / 20
    start = learner.parameters.copy()
    gradient = learner.gradient(learner.errors(rows, neighbors, sample), pulls, rows, neighbors)

    def error(parameters):
        learner.parameters[:] = parameters
        return pulls @ learner.errors(rows, neighbors, sample).errors

    differences = [
        (error(start + step) - error(start - step)) / 2e-7 for step in 1e-7 * np.eye(len(start))
    ]
    assert_allclose(gradient, differences, rtol=1e-4, atol=1e-5)


def test_the_penalty_is_the_gradient_of_the_stated_prior():
    learner = distance_learner()
    start = learner.parameters + np.random.default_rng(0).normal(size=len(learner.parameters))

    def prior(parameters):
        learner.parameters[:] = parameters
        logs, slopes, mixing = learner.parts
        squares = (
            logs - logs.mean(),
            slopes,
            2**0.5 * np.diff(slopes),
            4 * len(mixing) ** 0.5 * mixing,
        )
        return sum(np.sum(each**2) for each in squares) / 2

    differences = [(prior(start + step) - prior(start - step)) / 2 for step in np.eye(len(start))]
    prior(start)
    assert_allclose(learner.penalty(), differences[5:], atol=1e-8)


@pytest.mark.parametrize("logistic", [False, True])
def test_the_ridge_is_at_its_penalised_optimum_and_drops_noise(logistic):
    random = np.random.default_rng(0)
    X = random.normal(size=(500, 12))
    X -= X.mean(axis=0)
    signal = X[:, :6].sum(axis=1) / 3
    y = (
        (random.random(500) < expit(3 * signal)) * 1.0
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
    metric = nk.Gower()
    table = pl.DataFrame({"x": x, "c": [f"c{i}" for i in levels], "t": tags})
    rows = metric.fit(table).space_.encode(table)
    y = (x + np.sin(levels) * x + random.normal(size=700) / 5)[:, None]
    found = []
    for least in (1, 10**9):
        monkeypatch.setattr("nearkin.supervised.trend._MIN_SPARSE_CELLS", least)
        trend, left_out = fit_trend(
            metric.space_.schema,
            np.arange(3),
            rows,
            (y > 0.5) * 1.0 if logistic else y,
            np.linspace(1, 2, 700),
            logistic=logistic,
            n_left_out=600,
        )
        found.append(np.append(trend.scores(rows), left_out))
    assert not np.array_equal(*found)
    assert_allclose(*found, atol=0.01 if logistic else 1e-8)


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


def test_the_second_member_finds_a_slanted_wave_that_the_first_cannot():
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
    with pytest.raises(ValueError, match="sample_weight must hold a finite number, 0 or more"):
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
    assert min(model.predict(X * 3).min() for model in (chosen, linear)) > 0
    assert chosen.fit(X[:200], 10 + X[:200].sum(axis=1)).target_scale_ == "linear"


def test_one_wild_price_makes_no_other_negative():
    X = np.random.default_rng(0).normal(size=(260, 3))
    prices = np.append(99_999, 130 + 10 * X[1:160, 0])
    assert nk.NeighborRegressor(cv=2).fit(X[:160], prices).predict(X[160:]).min() > 0


def test_a_query_without_neighbours_has_an_error_and_no_gradient():
    near = neighborhoods(nk.Gower(CASE.kinds, missing="expected").fit(TRAIN), 32)
    near.positions[1::2] = 90
    shapes = (6,), (6, 5), (6, len(near.geometry.weights)), (6, 0, 32)
    out, values = Gradients(*map(np.zeros, shapes)), np.random.default_rng(0).normal(size=(90, 1))
    fill_gradients(near, Covariance(1.0, 0.1, 0.3, 0.5, 20.0), 1e3 * values, values[:6], out)
    assert out.errors[1::2].tolist() == (values[1:6:2, 0] ** 2).tolist()
    assert out.by_parameter[::2].all()
    assert not out.by_parameter[1::2].any()
