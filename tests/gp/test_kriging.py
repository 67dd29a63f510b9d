"""Kriging weights against plain linear algebra."""

from functools import partial

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nearkin as nk
from nearkin.gp.kriging import (
    N_LEARNING_NEIGHBORS,
    Covariance,
    Gradients,
    fill_gradients,
    fill_weights,
)
from nearkin.gp.neighborhoods import Neighborhoods
from nearkin.metrics.geometry import EXPECTED
from nearkin.runtime.arrays import blocks
from tables import EVERY_KIND, KINDS, make_table, random_case

# Kriging takes a pair of false flags as a match, so its distance is no multiple of Gower's there.
CASE = random_case([kind for kind in KINDS if kind != "asymmetric"], n_train=90, n_query=6)
TRAIN = make_table(CASE.train)
QUERY = make_table(CASE.query)
SAMPLE_WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, 90)


def neighborhoods(metric, size):
    """Any rows will do as neighbours. The last slot is empty unless all 64 are used."""
    random = np.random.default_rng(size)
    positions = np.array([[*random.permutation(90)[:size], 90][:64] for _ in range(6)])
    points = metric.space_.points(TRAIN), metric.space_.points(QUERY)
    return Neighborhoods(metric.space_.geometry, *points, positions, SAMPLE_WEIGHTS)


@pytest.mark.parametrize("size", [1, 5, 16, 17, 48, 64])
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
    fill_weights(
        near, Covariance(0.8, 0.5, 2.0, mixing_weight=0.3, inverse_length_scale=1.7), weights
    )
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


def test_a_query_without_neighbours_has_an_error_and_no_gradient():
    near = neighborhoods(nk.Gower(CASE.kinds, missing="expected").fit(TRAIN), N_LEARNING_NEIGHBORS)
    near.positions[1::2] = 90
    shapes = (6,), (6, 5), (6, len(near.geometry.weights)), (6, N_LEARNING_NEIGHBORS + 1, 0)
    out, values = Gradients(*map(np.zeros, shapes)), np.random.default_rng(0).normal(size=(90, 1))
    fill_gradients(near, Covariance(1.0, 0.1, 0.3, 0.5, 20.0), 1e3 * values, values[:6], out)
    assert out.errors[1::2].tolist() == (values[1:6:2, 0] ** 2).tolist()
    assert out.by_parameter[::2].all()
    assert not out.by_parameter[1::2].any()


def kriged(near, covariance, values, own_values):
    """The weights, and then each part of the gradients."""
    n_queries, size = near.positions.shape
    weights = np.zeros((n_queries, size))
    fill_weights(near, covariance, weights)
    is_sum = near.geometry.form <= EXPECTED  # Only then are the columns' weights learned.
    shapes = (), (5,), (len(near.geometry.weights) if is_sum else 0,), (size + 1, 0)
    gradients = Gradients(*(np.zeros((n_queries, *shape)) for shape in shapes))
    fill_gradients(near, covariance, values, own_values, gradients)
    return weights, *gradients


def check_each_query_alone(near, covariance):
    random = np.random.default_rng(0)
    n_queries = len(near.positions)
    values, own_values = (random.normal(size=(n, 2)) for n in (near.points.n_rows, n_queries))
    together = kriged(near, covariance, values, own_values)
    assert all(np.isfinite(part).all() for part in together)
    assert together[0].any(axis=1).all()
    for block in (*blocks(n_queries, 1), slice(3, None)):
        apart = kriged(near.take(block), covariance, values, own_values[block])
        for found, wanted in zip(apart, together, strict=True):
            assert_array_equal(found, wanted[block])


@pytest.mark.parametrize(
    "make_metric",
    [partial(nk.Gower, missing="skip"), partial(nk.Gower, missing="expected"), nk.CosineJaccard],
)
def test_a_result_depends_on_neither_its_lane_nor_its_batch(make_metric):
    """Holes and levels are few, so a column is often plain or constant for one query alone."""
    case = random_case(EVERY_KIND, n_train=90, n_query=141, levels=2, holes=0.03)
    train = make_table(case.train)
    space = make_metric(case.kinds).fit(train).space_
    positions = np.random.default_rng(0).integers(90, size=(141, 5))
    positions[::4, 2:] = 90
    points = space.points(train), space.points(make_table(case.query))
    near = Neighborhoods(space.geometry, *points, positions, SAMPLE_WEIGHTS)
    check_each_query_alone(near, Covariance(0.8, 0.05, 2.0, 0.3, 1.7))


def test_a_larger_nugget_stays_in_its_lane():
    random = np.random.default_rng(0)
    X = pl.DataFrame(random.normal(size=(73, 2))).with_columns(c=random.choice(list("abc"), 73))
    metric = nk.CosineJaccard().fit(X)
    lacking = -np.linalg.eigvalsh(np.exp(-0.2 * metric.pairwise(X[:64])))[0]
    assert lacking > 1e-3
    positions = np.tile(np.arange(64), (9, 1))
    positions[::2, 2:] = 64  # Two neighbours never need it.
    points = metric.space_.points(X[:64]), metric.space_.points(X[64:])
    near = Neighborhoods(metric.space_.geometry, *points, positions, np.ones(64))
    check_each_query_alone(near, Covariance(0.2, lacking / 8, 0.0))
