"""The estimate's parts against slow twins, and what it can learn."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import nearkin as nk
from nearkin.supervised.kriging import Covariance, Neighborhoods, fill_gradients, fill_shares
from nearkin.supervised.learning import Tuning, weighted
from nearkin.supervised.ridge import fit_ridge
from tables import KINDS, make_table, random_case

# Kriging takes a pair of false flags as a match, so its distance is no multiple of Gower's there.
CASE = random_case([kind for kind in KINDS if kind != "asymmetric"], n_train=90, n_query=6)
TRAIN, QUERY = make_table(CASE.train), make_table(CASE.query)


def neighborhoods(metric, size, geometry=None):
    """Any rows will do as neighbours. The last slot is empty unless all 64 are used."""
    random = np.random.default_rng(size)
    positions = np.array([[*random.permutation(90)[:size], 90][:64] for _ in range(6)])
    points = metric.points(TRAIN), metric.points(QUERY)
    return Neighborhoods(geometry or metric.geometry_, *points, positions)


@pytest.mark.parametrize("size", [1, 5, 32, 33, 64])
@pytest.mark.parametrize(
    "metric",
    [nk.Gower(CASE.kinds, missing="expected"), nk.CosineJaccard(CASE.kinds, None, "chord")],
)
def test_shares_solve_the_kriging_system(metric, size):
    near = neighborhoods(metric.fit(TRAIN), size)
    shares = np.zeros(near.positions.shape)
    fill_shares(near, Covariance(0.8, 0.05, 2.0), shares)
    rate = 0.8 * (metric.geometry_.total if isinstance(metric, nk.Gower) else 1)
    among, to_query = metric.pairwise(TRAIN), metric.pairwise(QUERY, TRAIN)
    for q, rows in enumerate(near.positions[:, :size]):
        matrix = np.exp(-rate * among[np.ix_(rows, rows)]) + 2.0 + 0.05 * np.eye(size)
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
    points = metric.points(X[:64]), metric.points(X[64:])
    near = Neighborhoods(metric.geometry_, *points, np.arange(64)[None])
    shares = np.zeros((1, 64))
    fill_shares(near, Covariance(0.2, lacking / 8, 0.0), shares)
    raised = kernel[:64, :64] + 2 * lacking * np.eye(64)
    assert_allclose(raised @ shares[0], kernel[64, :64], atol=1e-9)


@pytest.mark.parametrize("size", [7, 32, 64])
@pytest.mark.parametrize("missing", ["expected", "skip"])
def test_the_gradient_matches_finite_differences(size, missing):
    metric = nk.Gower(CASE.kinds, scale="rank", missing=missing).fit(TRAIN)
    random = np.random.default_rng(0)
    residuals, own = random.normal(size=(90, 3)), random.normal(size=(6, 3))

    def error_and_gradient(logs):
        tuning = Tuning(np.exp(logs[0] + logs[3:]), *np.exp(logs[1:3]))
        geometry, covariance = weighted(metric.geometry_, tuning, True)
        out = np.zeros((6, 1 + len(logs)))
        fill_gradients(neighborhoods(metric, size, geometry), covariance, residuals, own, True, out)
        return out.sum(axis=0)

    logs = random.normal(-0.5, 0.5, 3 + len(CASE.kinds))
    differences = [
        (error_and_gradient(logs + step)[0] - error_and_gradient(logs - step)[0]) / 2e-5
        for step in 1e-5 * np.eye(len(logs))
    ]
    assert_allclose(error_and_gradient(logs)[1:], differences, rtol=1e-5, atol=1e-7)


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
    fit = fit_ridge(X, y, groups, np.arange(2), start, logistic=logistic, n_left_out=500)
    errors = y - (expit(fit.scores) if logistic else fit.scores)
    noise = 1.0 if logistic else errors.var() * 500 / 493
    assert_allclose(
        X.T @ errors / noise, fit.coefficients / fit.variances[groups], rtol=0.03, atol=0.03
    )
    assert fit.variances[1] < fit.variances[0] / 20
    # A row's left-out score lies further from its target than its fitted one.
    assert ((fit.left_out - fit.scores) * errors <= 0).all()


def test_noise_columns_end_with_far_smaller_weights():
    random = np.random.default_rng(0)
    X = random.random((1500, 32))
    y = np.sin(7 * X[:, 0] * X[:, 1] + 3 * X[:, 1]) + random.normal(size=1500) / 10
    weights = np.array(list(nk.NeighborRegressor().fit(X, y).metric_.weights_.values()))
    assert weights[2:].max() < weights[:2].min() / 10


def test_a_drift_continues_but_a_wild_value_does_not_run_away():
    random = np.random.default_rng(0)
    X = pl.DataFrame({"t": np.arange(400.0), "x": random.normal(size=400)})
    model = nk.NeighborRegressor().fit(X, X["t"] / 100 + X["x"] + random.normal(size=400) / 10)
    later, wild = model.predict(pl.DataFrame({"t": [500.0, 1e12], "x": [0.0, 0.0]}))
    assert later == pytest.approx(5, abs=0.2)
    assert wild < 8


def test_a_rule_on_two_columns_is_found():
    random = np.random.default_rng(0)
    X = random.random((3000, 12))
    y = (X[:, 0] > 0.5) ^ (X[:, 1] > 0.75)
    assert nk.NeighborClassifier(cv=2).fit(X[:2000], y[:2000]).score(X[2000:], y[2000:]) > 0.93
