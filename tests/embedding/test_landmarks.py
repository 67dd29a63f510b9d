import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist, squareform
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline

import nearkin as nk
from errors import refused
from nearkin.embedding.kernels import fill_product
from tables import cases, make_table, random_case

CAR_KINDS = {"name": "words", "mpg": "ignore", "cylinders": "categorical", "year": "categorical"}


def naive_gram(among, to_landmarks):
    """Inner products of rows under landmark MDS, which do not depend on the choice of axes."""
    centring = np.eye(len(among)) - 1 / len(among)
    values, vectors = np.linalg.eigh(-0.5 * centring @ among @ centring)
    kept = values > max(1e-6 * values.max(), 1e-12)
    placed = -0.5 * (to_landmarks - among.mean(axis=0)) @ vectors[:, kept] / np.sqrt(values[kept])
    return placed @ placed.T


@given(cases(), st.sampled_from([(nk.Gower, 1), (nk.CosineJaccard, 2)]))
def test_equals_naive_landmark_mds(case, metric_and_power):
    metric, power = metric_and_power
    train, query = make_table(case.train), make_table(case.query)
    fitted = nk.LandmarkEmbedding(8, metric(case.kinds, case.weights), stretch=False).fit(train)
    _, first = np.unique(
        np.nan_to_num(fitted.encode_rows(train).values, nan=1e99),
        axis=0,
        return_index=True,
    )
    among, to_landmarks = (
        np.nan_to_num(fitted.metric_.pairwise(rows, train[first]), nan=1) ** power
        for rows in (train[first], query)
    )
    placed = fitted.transform(query)
    np.testing.assert_allclose(placed @ placed.T, naive_gram(among, to_landmarks), 1e-6, 1e-8)


@pytest.mark.parametrize("shape", [(1, 1, 1), (17, 7, 3), (40, 64, 33), (5, 3, 0)])
def test_product_kernel(shape):
    random = np.random.default_rng(0)
    a = random.normal(size=shape[:2])
    b = random.normal(size=shape[1:])
    out = np.zeros((shape[0], shape[2] + 2))
    fill_product(a, b, out)
    np.testing.assert_allclose(out, np.pad(a @ b, [(0, 0), (0, 2)]), atol=1e-12)


def test_squared_distances_between_complete_landmarks_are_gowers():
    case = random_case(("numeric", "categorical", "ordinal", "set"), n_train=60, holes=0)
    table = make_table(case.train)
    fitted = nk.LandmarkEmbedding(metric=nk.Gower(case.kinds)).fit(table)
    squares = squareform(pdist(fitted.transform(table), "sqeuclidean"))
    np.testing.assert_allclose(squares, fitted.metric_.pairwise(table), atol=1e-6)


def test_a_flat_table_is_mapped_exactly_new_rows_included():
    points = np.random.default_rng(0).normal(size=(200, 2))
    metric = nk.CosineJaccard(numeric="euclidean")
    fitted = nk.LandmarkEmbedding(5, metric, n_landmarks=10).fit(points[:100])
    assert fitted.n_components_ == 2
    placed = fitted.transform(points[100:])
    assert not placed[:, 2:].any()
    np.testing.assert_allclose(pdist(placed), pdist(points[100:] / points[:100].std(axis=0)))


def test_squared_puts_one_gower_column_on_one_axis():
    column = np.arange(11.0)[:, None]
    fitted = nk.LandmarkEmbedding(2, squared=True).fit(column)
    assert fitted.n_components_ == 1
    np.testing.assert_allclose(pdist(fitted.transform(column)), pdist(column) / 10)
    assert fitted.faithfulness(column).stress < 1e-9


def test_axes_come_in_order_so_that_fewer_are_a_prefix_of_more():
    cars = nk.datasets.load_auto_mpg()
    wide = nk.LandmarkEmbedding(20, stretch=False).fit(cars)
    assert (np.diff(wide.eigenvalues_) <= 0).all()
    narrow = nk.LandmarkEmbedding(3, squared=False).fit_transform(cars)
    np.testing.assert_array_equal(narrow, wide.transform(cars)[:, :3])


def test_stretching_moves_rows_out_towards_their_true_distance_from_the_centre():
    points = np.random.default_rng(0).normal(size=(200, 8))
    points = (points - points.mean(axis=0)) / points.std(axis=0)
    metric = nk.CosineJaccard(numeric="euclidean")
    plain = nk.LandmarkEmbedding(4, metric, stretch=False).fit_transform(points)
    factors = np.linalg.norm(points, axis=1) / np.linalg.norm(plain, axis=1)
    assert factors.min() < np.sqrt(2) < factors.max()
    stretched = nk.LandmarkEmbedding(4, metric).fit_transform(points)
    np.testing.assert_allclose(stretched, plain * factors.clip(max=np.sqrt(2))[:, None])


def test_rare_rows_among_ties_become_landmarks():
    column = np.zeros((20_000, 1))
    column[[5, 17_000], 0] = 1, 2
    fitted = nk.LandmarkEmbedding(4, n_landmarks=8).fit(column)
    squares = pdist(fitted.transform(column[[0, 5, 17_000]]), "sqeuclidean")
    np.testing.assert_allclose(squares, [0.5, 1, 0.5])


@pytest.mark.parametrize(("metric", "recall"), [(nk.Gower, 0.85), (nk.CosineJaccard, 0.80)])
def test_held_out_cars_keep_their_distances(metric, recall):
    cars = nk.datasets.load_auto_mpg()
    fitted = nk.LandmarkEmbedding(metric=metric(CAR_KINDS)).fit(cars.drop(index=cars.index[::5]))
    found = fitted.faithfulness(cars[::5])
    assert found.spearman >= 0.97
    assert found.recall >= recall


@pytest.mark.parametrize("metric", [nk.Gower, nk.CosineJaccard])
def test_ridge_predicts_mpg(metric):
    cars = nk.datasets.load_auto_mpg()
    model = make_pipeline(nk.LandmarkEmbedding(metric=metric(CAR_KINDS)), RidgeCV())
    folds = KFold(5, shuffle=True, random_state=0)
    assert cross_val_score(model, cars, cars["mpg"], cv=folds).mean() >= 0.8


@pytest.mark.parametrize(
    "parameters",
    [{"n_components": 0}, {"n_landmarks": 1}, {"squared": "yes"}, {"stretch": 2}, {"n_jobs": 0}],
)
def test_bad_parameters_are_named(parameters):
    with refused(setting=next(iter(parameters))):
        nk.LandmarkEmbedding(**parameters).fit(np.eye(3))


def test_a_function_is_refused():
    with pytest.raises(TypeError, match="metric must be Gower"):
        nk.LandmarkEmbedding(metric=lambda a, b: 0).fit(np.eye(3))
