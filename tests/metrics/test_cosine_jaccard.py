"""CosineJaccard on tables whose right values are known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.preprocessing import scale

from errors import refused
from nearkin import CosineJaccard, NearestNeighbors
from nearkin.datasets import load_auto_mpg
from tables import make_table, random_case

FORMS = ("cosine", "chord", "euclidean")
SQUARE = [[1, 1], [1, -1], [-1, 1], [-1, -1]]


@pytest.mark.parametrize("form", ["cosine", "euclidean"])
def test_numbers_alone_match_scipy(form):
    X = np.random.default_rng(0).normal(size=(20, 4)) * [1, 10, 1e-3, 1e5]
    found = CosineJaccard(numeric=form).fit(X).pairwise(X)
    assert_allclose(found, cdist(scale(X), scale(X), form), atol=1e-12)


@pytest.mark.parametrize(
    ("form", "wanted"),
    [("cosine", [0, 1, 2]), ("chord", [0, 2**0.5, 2]), ("euclidean", [8**0.5, 2, 8**0.5])],
)
def test_the_three_forms(form, wanted):
    metric = CosineJaccard(numeric=form).fit(SQUARE)
    assert_allclose(metric.pairwise([[1, 1]], [[3, 3], [1, -1], [-1, -1]]), [wanted], atol=1e-12)


@pytest.mark.parametrize(("form", "right_angle"), [("cosine", 1), ("chord", 2**0.5)])
@pytest.mark.parametrize("centre", [0, 0.1, 1e6 + 0.1])
def test_the_zero_vector_is_at_right_angles_to_all_but_itself(form, right_angle, centre):
    train = np.array([[1, 3], [2, -1], [-3, -2]]) / 10 + centre
    metric = CosineJaccard(numeric=form).fit(train)
    found = metric.pairwise([[centre, centre]], [[centre, centre], *train])
    assert_allclose(found, [[0, right_angle, right_angle, right_angle]])


@pytest.mark.parametrize("form", FORMS)
def test_a_single_varying_number_is_compared_by_its_standardised_difference(form):
    metric = CosineJaccard(weights={2: 0}, numeric=form).fit([[0, 7, 1], [4, 7, 2]])
    assert_allclose(metric.pairwise([[3, 7, 1]], [[4, 7, 2], [0, 7, 1]]), [[0.5, 1.5]])


def test_holes_are_the_median_or_a_category_of_their_own(frame):
    train = frame({"n": [0, 1, 8], "c": ["a", "b", "a"], "s": [["x"], [], ["y"]]})
    holes = frame({"n": [None] * 2, "c": [None] * 2, "s": [None] * 2})
    others = frame({"n": [1, 1], "c": [None, "a"], "s": [None, []]})
    assert_allclose(CosineJaccard().fit(train).paired(holes, others), [0, 2**0.5])


@pytest.mark.parametrize("weight", [1e-200, 1e200])
def test_a_weight_that_cannot_be_squared_is_refused(weight):
    with refused(column=1, match="1e-50 to 1e50"):
        CosineJaccard(weights={1: weight}).fit(SQUARE)


def test_a_column_called_numbers_keeps_its_own_part():
    table = make_table({"numbers": ["a", "b"], "n": [0, 2]})
    parts = CosineJaccard().fit(table).explain(table, table.reverse())
    assert parts.row(0, named=True) == {"numbers_": 4, "numbers": 1}


@pytest.mark.parametrize("form", FORMS)
def test_balanced_categories_and_sets_add_about_as_much_as_one_number(form):
    case = random_case(
        ("numeric", "datetime", "categorical", "boolean", "set"), n_train=60, holes=0
    )
    table = make_table(case.train)
    left, right = np.indices((60, 60)).reshape(2, -1)
    metric = CosineJaccard(weights="balanced", numeric=form).fit(table)
    numbers, *others = metric.explain(table[left], table[right]).to_numpy().mean(axis=0)
    assert_allclose(others, numbers / 2, rtol=0.1)


def test_the_monte_carlo_is_among_the_two_cars_nearest_to_the_chevelle():
    cars = load_auto_mpg(library="pandas")
    kinds = dict.fromkeys(["cylinders", "year", "origin"], "categorical")
    metric = CosineJaccard({**kinds, "name": "words", "mpg": "ignore"})
    positions = NearestNeighbors(2, metric).fit(cars).kneighbors(return_distance=False)
    (chevelle,) = cars.query("name == 'chevrolet chevelle malibu' and year == 1970").index
    (monte_carlo,) = cars.query("name == 'chevrolet monte carlo' and year == 1970").index
    assert monte_carlo in positions[chevelle]
