"""The learners' gradients against finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nearkin as nk
from nearkin.gp.kriging import N_LEARNING_NEIGHBORS
from nearkin.gp.learning import LearningRows, WeightLearner, starting_kernel
from nearkin.gp.warping import DistanceLearner
from tables import KINDS, make_table, random_case

CASE = random_case([kind for kind in KINDS if kind != "asymmetric"], n_train=90, n_query=6)
TRAIN = make_table(CASE.train)
SAMPLE_WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, 90)


def weight_learner(missing, free):
    metric = nk.Gower(CASE.kinds, scale="rank", missing=missing).fit(TRAIN)
    start = starting_kernel(metric.space_.geometry.weights, metric.space_.mean_differences, free)
    return WeightLearner(metric.space_.geometry, metric.space_.points(TRAIN), start, free)


def distance_learner():
    metric = nk.Gower(CASE.kinds, scale="rank", missing="expected")
    rows = metric.fit(TRAIN).space_.encode(TRAIN)
    return DistanceLearner(
        metric.space_, metric.space_.geometry.weights, rows, np.random.default_rng(0)
    )


@pytest.mark.parametrize("size", [7, N_LEARNING_NEIGHBORS])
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
    rows, loss_weights = np.arange(6), random.random(6)
    neighbors = np.array(
        [
            [*random.permutation(np.arange(6, 90))[:size], *[90] * (N_LEARNING_NEIGHBORS - size)]
            for _ in rows
        ]
    )
    learner.parameters += random.normal(size=len(learner.parameters)) / 20
    start = learner.parameters.copy()
    gradient = learner.gradient(learner.errors(rows, neighbors, sample), loss_weights)

    def error(parameters):
        learner.parameters[:] = parameters
        return loss_weights @ learner.errors(rows, neighbors, sample).errors

    differences = [
        (error(start + step) - error(start - step)) / 2e-7 for step in 1e-7 * np.eye(len(start))
    ]
    assert_allclose(gradient, differences, rtol=1e-4, atol=1e-5)


def test_the_prior_gradient_is_that_of_the_stated_prior():
    learner = distance_learner()
    start = learner.parameters + np.random.default_rng(0).normal(size=len(learner.parameters))

    def prior(parameters):
        learner.parameters[:] = parameters
        logs, slopes, projection = learner.parts
        squares = (
            logs - logs.mean(),
            slopes,
            2**0.5 * np.diff(slopes),
            4 * len(projection) ** 0.5 * projection,
        )
        return sum(np.sum(each**2) for each in squares) / 2

    differences = [(prior(start + step) - prior(start - step)) / 2 for step in np.eye(len(start))]
    prior(start)
    assert_allclose(learner.prior_gradient(), differences[5:], atol=1e-8)
