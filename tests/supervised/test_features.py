"""What each feature means, and what comes out for awkward tables."""

import pickle
import statistics
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import naive
import nearkin as nk
from errors import refused
from tables import LIBRARIES, make_table, random_case

CASE = random_case(n_train=200, n_query=150)
Y = np.random.default_rng(0).normal(size=200) + [cell or 0 for cell in CASE.train["numeric0"]]
PLAIN = {
    "nearest": lambda targets, distances: [targets[0]],
    "mean": lambda targets, distances: [statistics.mean(targets)],
    "median": lambda targets, distances: [statistics.median(targets)],
    "mode": lambda targets, distances: [Counter(targets).most_common(1)[0][0]],
    "shares": lambda targets, distances: [targets.count(c) / len(targets) for c in range(3)],
    "distance": lambda targets, distances: [statistics.mean(distances)],
}


@pytest.mark.parametrize("name", PLAIN)
@pytest.mark.parametrize("metric", [nk.Gower, nk.CosineJaccard])
def test_plain_features_match_their_definitions_in_and_out_of_fold(name, metric):
    train, query = make_table(CASE.train), make_table(CASE.query)
    y = np.arange(200) % 3 if name in ("mode", "shares") else Y
    features = nk.NeighborFeatures(name, (4, 7), metric=metric(CASE.kinds), weights="metric")
    on_train = features.fit_transform(train, y)
    folds = features.model_.folds
    others = np.where(folds.folds[:, None] == folds.folds, np.nan, features.metric_.pairwise(train))
    for found, matrix in (
        (on_train, others),
        (features.transform(query), features.metric_.pairwise(query, train)),
    ):
        distances, places = naive.nearest(matrix[:, folds.order], 7)
        targets = y[folds.order][np.array(places)].tolist()
        expected = [
            [
                value
                for k in ((1,) if name == "nearest" else (4, 7))
                for value in PLAIN[name](own[:k], list(near)[:k])
            ]
            for own, near in zip(targets, distances, strict=True)
        ]
        assert_allclose(found, expected, atol=1e-12)


def test_names_follow_the_columns():
    X = pl.DataFrame({"x": range(12)})
    features = nk.NeighborFeatures(("estimate", "mode", "shares"), 3).fit(X, list("abc") * 4)
    assert features.get_feature_names_out().tolist() == [
        *("kin_estimate_a", "kin_estimate_b", "kin_estimate_c", "kin_mode_3"),
        *("kin_shares_3_a", "kin_shares_3_b", "kin_shares_3_c"),
    ]
    assert_allclose(np.exp(features.transform(X)[:, :3]).sum(axis=1), 1)
    assert features.fit(X, [True, False] * 6).get_feature_names_out()[0] == "kin_estimate"


@pytest.mark.parametrize(
    ("y", "features", "classes"),
    [
        (["b", "a"] * 30, "nearest", ["a", "b"]),
        (pd.Series([5, 1, 9] * 20, dtype="category"), "nearest", [1, 5, 9]),
        ([0.5, 2.5] * 30, "nearest", [0.5, 2.5]),
        (list(range(30)) * 2, "nearest", None),
        ([1, 2, 3] * 20, "mean", None),
        (list(range(0, 60, 2)) * 2, "mode", list(range(0, 60, 2))),
        (list(range(100, 130)) * 2, "nearest", None),
        (list(range(60)), "nearest", None),
    ],
)
def test_the_kind_of_target_is_guessed(y, features, classes):
    fitted = nk.NeighborFeatures(features, weights="metric").fit(np.arange(60.0)[:, None] / 7, y)
    assert (fitted.classes_.tolist() if hasattr(fitted, "classes_") else None) == classes


def whole_numbers(kind, n_values, seed, n_rows=500):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 5))
    score = (X[:, 0] + X[:, 1] * X[:, 2] / 2 + np.sin(2 * X[:, 3])) / 1.3
    if kind == "counts":
        return X, np.minimum(random.poisson(n_values / 4 * np.exp(score / 2)), n_values - 1)
    if kind == "ratings":
        felt = score + random.normal(size=n_rows) / 2
        return X, 1 + np.digitize(felt, np.quantile(felt, np.arange(1, n_values) / n_values))
    codes = random.integers(n_values, size=n_rows)
    return X + 1.5 * random.normal(size=(n_values, 5))[codes], codes


@pytest.mark.parametrize("n_values", [3, 5, 12, 30])
@pytest.mark.parametrize("kind", ["counts", "ratings", "codes"])
def test_whole_numbers_are_told_apart_by_evidence(kind, n_values):
    features = nk.NeighborFeatures("nearest", weights="metric").fit(
        *whole_numbers(kind, n_values, 1)
    )
    assert hasattr(features, "classes_") == (kind == "codes")


@pytest.mark.parametrize(
    ("parameters", "y", "message"),
    [
        ({}, ["a"] * 60, "only 1 class"),
        ({}, [None] * 60, "every row"),
        ({}, [np.inf] + [0.5] * 59, "infinity"),
        ({}, [1.5, "high"] * 30, "'high' is not a number"),
        ({"target_type": "classification"}, [1.5, "high"] * 30, "mixes text with numbers"),
        ({}, [1.5] * 59, "60 rows but y has 59"),
        ({"features": "mean"}, ["a", "b"] * 30, "'mean' does not suit classification"),
        ({"features": ("mean", "mode")}, [1, 2] * 30, "'mode' does not suit regression"),
        ({"features": "average"}, Y[:60], "must be one of"),
        ({"features": ()}, Y[:60], "one or more"),
        ({"n_neighbors": 0}, Y[:60], "n_neighbors must be"),
        ({"cv": 1}, Y[:60], "cv must be"),
        ({"weights": {"x": 1}}, Y[:60], "weights must be one of"),
        ({"group_column": "z"}, Y[:60], "group_column names the column 'z'"),
    ],
)
def test_bad_input_is_named(parameters, y, message):
    with pytest.raises(ValueError, match=message):
        nk.NeighborFeatures(**parameters).fit(pl.DataFrame({"x": np.arange(60) / 7}), y)


def test_a_row_with_no_usable_neighbour_gets_the_prior():
    X = pl.DataFrame({"a": [1.0, 2.0, 3.0, 4.0], "b": [1.0, 0.0, 3.0, 2.0]})
    names = ("estimate", "nearest", "mean", "median", "distance")
    features = nk.NeighborFeatures(names, metric=nk.Gower(missing="skip")).fit(X, [1, 2, 3, 10.5])
    assert features.transform(X.clear(1)).tolist() == [[4.125, 4.125, 4.125, 2.5, 1.0]]


@pytest.mark.parametrize("metric", [nk.Gower(CASE.kinds), nk.CosineJaccard(CASE.kinds)])
@pytest.mark.parametrize("y", [Y, np.arange(200) % 3])
def test_the_same_bits_in_any_batch_library_thread_count_and_pickle(metric, y):
    def make(n_jobs):
        return nk.NeighborFeatures(("estimate", "distance"), metric=metric, cv=2, n_jobs=n_jobs)

    train, query = make_table(CASE.train), make_table(CASE.query)
    one, three = make(1), make(3)
    assert_array_equal(one.fit_transform(train, y), three.fit_transform(train.to_arrow(), y))
    with ThreadPoolExecutor(3) as pool:
        found = list(
            pool.map(three.transform, (make_table(CASE.query, each) for each in LIBRARIES))
        )
    expected = one.transform(query)
    assert np.isfinite(expected).all()
    for each in (*found, pickle.loads(pickle.dumps(one)).transform(query)):
        assert_array_equal(each, expected)
    assert_array_equal(np.vstack([one.transform(query[i]) for i in range(20)]), expected[:20])
    assert one.transform(query[:0]).shape == (0, expected.shape[1])


def test_kept_columns_come_in_the_fitted_order_with_the_index(frame):
    features = nk.NeighborFeatures("mean", weights="metric", keep_columns=True)
    X = frame({"a": [1, 2, 3, 4], "b": list("xyxy")})
    assert type(features.fit_transform(X, Y[:4])) is type(X)
    query = pd.DataFrame({"b": ["x"], "a": [9]}, index=["row"])
    result = features.transform(query)
    assert list(result) == list(features.get_feature_names_out()) == ["a", "b", "kin_mean_5"]
    assert result.loc["row"].tolist() == [9, "x", pytest.approx(Y[:4].mean())]
    with pytest.raises(ValueError, match="already has a column 'kin_mean_5'"):
        features.fit(result, [1.5])


def test_the_learned_metric_can_be_handed_on():
    X = make_table(CASE.train)
    metric = (
        nk.NeighborFeatures(metric=nk.Gower(CASE.kinds, {"datetime1": 0}), cv=2).fit(X, Y).metric_
    )
    assert metric.weights_["datetime1"] == 0
    assert len(set(metric.weights_.values())) == len(CASE.kinds)
    assert (clone(metric).scale, clone(metric).missing) == ("rank", "expected")
    handed = nk.NearestNeighbors(metric=metric).fit(X).metric_
    assert_array_equal(handed.pairwise(X), metric.pairwise(X))
    as_given = nk.NeighborFeatures(metric=metric, weights="metric", cv=2).fit(X, Y).metric_
    assert as_given.weights_ == metric.weights_


def _numbers(n_rows, n_columns=3):
    X = np.random.default_rng(1).normal(size=(n_rows, n_columns))
    return X, 2 * X[:, 0] + np.random.default_rng(2).normal(size=n_rows) / 2


def _holes():
    X, y = _numbers(400)
    return np.where(np.random.default_rng(3).random(X.shape) < 0.5, np.nan, X), y


def _levels():
    X, y = _numbers(50_000, 1)
    return pl.DataFrame({"x": X[:, 0], "id": [f"r{i}" for i in range(len(y))]}), y


@pytest.mark.parametrize(
    ("table", "least_correlation"),
    [
        (lambda: _numbers(12), 0.5),
        (lambda: _numbers(200, 500), 0.5),
        (_holes, 0.55),
        (_levels, 0.95),
        (lambda: (_numbers(300)[0] * 1e-200, _numbers(300)[1] * 1e100), 0.9),
    ],
    ids=["12 rows", "500 columns", "half missing", "50,000 levels", "extreme sizes"],
)
def test_hard_tables_give_a_useful_estimate(table, least_correlation):
    X, y = table()
    estimate = nk.NeighborFeatures(cv=2 if len(y) > 12 else 5).fit_transform(X, y)[:, 0]
    assert np.corrcoef(estimate, y)[0, 1] > least_correlation


def test_constant_and_heavy_tailed_targets():
    X, y = _numbers(400)
    assert_allclose(nk.NeighborFeatures().fit_transform(X, np.full(400, 0.1)), 0.1)
    heavy = np.exp(1.5 * y)
    estimate = nk.NeighborFeatures().fit_transform(X, heavy)[:, 0]
    assert np.abs(estimate).max() < 2 * heavy.max()
    assert np.corrcoef(estimate, y)[0, 1] > 0.2


def test_rare_and_many_classes():
    X, y = _numbers(1000)
    is_rare = y > np.quantile(y, 0.99)
    odds = nk.NeighborFeatures().fit_transform(X, is_rare)[:, 0]
    assert np.median(odds[is_rare]) > np.quantile(odds, 0.95)
    lonely = np.where(np.arange(1000) == 5, "only", np.where(y > 0, "high", "low"))
    logs = nk.NeighborFeatures(cv=2).fit_transform(X, lonely)
    assert np.isfinite(logs).all()
    assert np.mean(logs.argmax(axis=1) == (y <= 0)) > 0.85
    hundred = np.argsort(np.argsort(y)) // 10
    logs = nk.NeighborFeatures(target_type="classification", cv=2).fit_transform(X, hundred)
    assert logs[np.arange(1000), hundred].mean() > np.log(1 / 100) + 0.3


@pytest.mark.parametrize("n_rows", [1, 2, 3])
def test_tiny_tables_give_finite_features(n_rows):
    X, y = _numbers(n_rows)
    features = nk.NeighborFeatures(("estimate", "mean", "distance"))
    assert np.isfinite(features.fit_transform(X, y)).all()
    assert np.isfinite(features.transform(X + 1)).all()


def test_kept_columns_are_never_mislabelled():
    X = pd.DataFrame({"id": range(4), "a": [1, 2, 3, 5]})
    features = nk.NeighborFeatures("mean", metric=nk.Gower({"id": "ignore"}), keep_columns=True)
    features.set_output(transform="pandas").fit(X, Y[:4])
    with refused(column="id"):
        features.transform(X.rename(columns={"id": "z"}))
