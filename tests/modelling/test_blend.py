"""The blends, their built-in models, and the encoding of a raw table for them."""

import datetime as dt
import pickle
from importlib import import_module

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_blobs
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils import estimator_checks

import nearkin as nk
from errors import refused
from nearkin.modelling.baselines import Booster, Forest
from nearkin.modelling.encoding import Encoder
from nearkin.modelling.ensemble import _convex_weights
from nearkin.modelling.splits import TooFewRowsError
from nearkin.supervised.targets import Target, loss
from nearkin.table.frames import Table

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.TableWarning")

RANDOM = np.random.default_rng(0)
N = 240
X = pd.DataFrame(RANDOM.random((N, 2)), columns=["a", "b"])
Y = np.sin(9 * X["a"].to_numpy()) + X["b"].to_numpy() + RANDOM.normal(size=N) / 10
NOISE = RANDOM.normal(size=N)
RAW = X.assign(
    b=X["b"].mask(np.arange(N) == 7),
    kind=RANDOM.choice(["x", "y", None], N),
    day=pd.Timestamp("2024-01-01") + pd.to_timedelta(RANDOM.integers(90, size=N), "D"),
    tags=[["p", "q"][: i % 3] for i in range(N)],
)


def training_set(table, y, **settings):
    table = Table(table)
    return nk.NeighborFeatures(**settings).training_set(table, y, None, None)


class Spy(RegressorMixin, BaseEstimator):
    """Predicts the latest `t` that it was fitted on, and refuses a `g` that it knows."""

    def fit(self, X, y):
        self.seen_ = X
        return self

    def predict(self, X):
        if "g" in X and len(X) < len(self.seen_):
            assert not set(X["g"]) & set(self.seen_["g"])
        return np.full(len(X), self.seen_["t"].max() if "t" in X else 0.0)


def test_the_blend_beats_its_model_and_shows_its_members():
    blend = nk.BlendRegressor(Ridge(), cv=3).fit(X[:160], Y[:160])
    members = blend.members_.set_index("member")
    assert list(members.index) == ["model", "estimate", "model with features"]
    assert members["weight"].sum() == pytest.approx(1)
    assert 0 <= members["weight"]["model"] < 0.1
    assert members["loss"]["model"] > 3 * members["loss"]["estimate"]
    assert blend.loss_ < 1.02 * members["loss"].min()
    assert root_mean_squared_error(Y[160:], blend.predict(X[160:])) < 1.3 * blend.loss_ < 0.25


def test_the_default_takes_a_raw_table_on_any_number_of_threads(monkeypatch):
    monkeypatch.setattr("nearkin.modelling.ensemble._THREADED_ROWS", 0)
    labels = np.array(["low", "mid", "high"])[np.digitize(Y, [0.2, 1])]
    labels[0] = "one"
    one, two = (nk.BlendClassifier(cv=2, n_jobs=n).fit(RAW[:160], labels[:160]) for n in (1, 2))
    new = RAW[160:].assign(kind="unseen")
    assert_array_equal(one.predict_proba(new), two.predict_proba(new))
    assert np.mean(one.predict(new) == labels[160:]) > 0.7
    columns = pickle.loads(pickle.dumps(one)).new_columns(new)
    assert list(columns)[:2] == ["kin_prediction", "kin_probability_high"]
    assert_array_equal(columns.iloc[:, 1:5], one.predict_proba(new))
    assert one.new_columns(new[:0]).shape == (0, 11)


@pytest.mark.parametrize(
    ("module", "prefix", "settings"),
    [
        ("lightgbm", "LGBM", {"verbose": -1, "n_jobs": 1, "early_stopping_round": 5}),
        ("xgboost", "XGB", {"n_jobs": 1, "early_stopping_rounds": 5}),
        ("catboost", "CatBoost", {"verbose": 0, "allow_writing_files": False, "thread_count": 1}),
    ],
)
@pytest.mark.parametrize("table", [RAW, pl.from_pandas(RAW)], ids=["pandas", "polars"])
def test_other_boosters_take_a_raw_table_and_any_labels(module, prefix, settings, table):
    pytest.importorskip(module)
    model = getattr(import_module(module), f"{prefix}Classifier")
    model = model(n_estimators=15, learning_rate=0.3, max_depth=3, **settings)
    labels = np.where(Y > 0.6, "up", "down")
    with pytest.warns(nk.TableWarning, match="cannot take the table as it is"):
        blend = nk.BlendClassifier(model, cv=2, weights="metric").fit(
            table, labels, RANDOM.random(N) + 1
        )
    assert max(blend.members_["loss"]) < 0.55
    assert np.mean(blend.predict(table) == labels) > 0.85


def test_a_model_that_takes_the_table_gets_it_as_it_is():
    catboost = pytest.importorskip("catboost")
    table = X.assign(kind=RANDOM.choice(["x", "y"], N))
    y = 3.0 * (table["kind"] == "x") + Y
    encoder = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    native = catboost.CatBoostRegressor(10, 0.5, cat_features=["kind"], **quiet)
    for model in (make_pipeline(encoder, Ridge()), native):
        blend = nk.BlendRegressor(model, cv=2).fit(table, y, RANDOM.random(N) + 1)
        assert (blend.members_["loss"] < 0.9).all()
        shuffled = table.assign(note="more")[["note", "kind", "b", "a"]]
        assert_array_equal(blend.predict(shuffled), blend.predict(table))


def test_copies_and_groups_do_not_flatter_the_members():
    rows = np.tile(np.arange(60), 4)
    blend = nk.BlendRegressor(KNeighborsRegressor(1), cv=3).fit(X.iloc[rows], NOISE[rows])
    assert blend.members_["loss"].min() > 0.9 * NOISE[:60].std()
    nk.BlendRegressor(Spy(), cv=3, group_column="g").fit(X.assign(g=rows), Y)


def test_copies_in_training_count_as_far_as_their_targets_agree():
    twice, blend = X.iloc[np.tile(np.arange(120), 2)], nk.BlendRegressor(Ridge(), cv=2)
    agreeing = blend.fit(twice, np.tile(NOISE[:120], 2)).predict(X[:120])
    assert root_mean_squared_error(NOISE[:120], agreeing) < 0.1
    assert blend.fit(twice, NOISE).predict(X[:120]).std() < 0.3


def test_a_row_that_equals_copied_records_by_chance_is_not_given_their_target():
    coarse = pd.DataFrame(RANDOM.choice(list("xyz"), (N, 4))).add_prefix("c")
    rows = np.tile(np.arange(80), 2)
    blend = nk.BlendRegressor(DummyRegressor(), cv=2).fit(coarse.iloc[rows], NOISE[rows])
    assert root_mean_squared_error(NOISE[80:], blend.predict(coarse[80:])) < 1.1 * NOISE[80:].std()


def test_with_time_a_row_is_predicted_from_earlier_rows_alone():
    timed = X.assign(t=np.arange(N) // 4)
    blend = nk.BlendRegressor(Spy(), cv=2, time_column="t").fit(timed, Y)
    query = X[:4].assign(t=[10, 40, 59, 60])
    inputs = training_set(query, Y[:4]).with_features(["kin_estimate"], np.zeros((4, 1)))
    seen = blend.estimate_.ensemble.members(inputs, query["t"].to_numpy() * 1.0)["model"]
    assert_array_equal(seen, [np.nan, 29, 44, 59])
    assert blend.predict(query)[0] == pytest.approx(blend.features_.transform(query)[0, 0])


def test_sample_weights_reach_the_models_and_zero_drops_a_row():
    is_right = np.arange(N) % 2 == 0
    y, weights = np.where(is_right, Y, -Y), np.where(is_right, 1, 0.01)
    assert (nk.BlendRegressor(cv=2).fit(X, y, weights).members_["loss"] < 0.6).all()
    blend = nk.BlendRegressor(Ridge(), cv=2)
    spoiled = clone(blend).fit(X, np.where(is_right, Y, 1e6), is_right)
    assert_array_equal(spoiled.predict(X), blend.fit(X, Y, is_right).predict(X))
    with refused(setting="sample_weight"):
        nk.BlendRegressor(KNeighborsRegressor(), cv=2).fit(X, y, weights)
    with refused(match="row 1"):
        blend.fit(X, np.where(is_right, Y, np.nan), weights)


def test_a_skewed_amount_never_comes_back_negative():
    prices = np.exp(5 * X["a"] + NOISE / 5)
    cheap = X[:5].assign(a=-1.0)
    assert Ridge().fit(X, prices).predict(cheap).max() < 0
    for model in (Ridge(), None):
        assert nk.BlendRegressor(model, cv=2).fit(X, prices).predict(cheap).min() >= 0


def test_the_logs_of_negligible_shares_do_not_distract_the_forest():
    table, labels = make_blobs(600, 4, centers=30, cluster_std=2, random_state=0)
    sample = training_set(table, labels, target_type="classification")
    noise = np.random.default_rng(0).uniform(-16, -5, (600, 30))
    losses = []
    for each in (sample, sample.with_features(list(map(str, range(30))), noise)):
        train, test = each.take(np.arange(400)), each.take(np.arange(400, 600))
        losses.append(loss(test.target, Forest(0).fitted(train).predict(test)))
    assert losses[1] < 1.1 * losses[0]


def test_many_classes_get_calibrated_probabilities():
    labels = (X["a"] * 12).astype(int)
    blend = nk.BlendClassifier(cv=2).fit(X[:180], labels[:180])
    assert log_loss(labels[180:], blend.predict_proba(X[180:]), labels=range(12)) < 1
    assert blend.members_["loss"][0] < 1.3


def test_the_weights_match_a_search_of_the_simplex():
    y = RANDOM.normal(size=20_000)
    members = y + RANDOM.normal(size=(3, len(y))) * [[1], [2], [0.7]] + [[0], [0], [0.5]]
    grid = np.array([(a, b, 50 - a - b) for a in range(51) for b in range(51 - a)]) / 50
    products = (members - y) @ (members - y).T
    best = grid[np.einsum("ij,jk,ik->i", grid, products, grid).argmin()]
    assert_allclose(_convex_weights(members, Target(y, None, np.ones(len(y)))), best, atol=0.02)


def test_a_rows_own_target_stays_out_of_its_many_levelled_category():
    table = pl.DataFrame({"shop": [f"s{i % 80}" for i in range(N)], "a": X["a"].to_numpy()})
    data = training_set(table, NOISE)
    assert abs(np.corrcoef(Encoder().fit_transform(data, 0)[:, 0], NOISE)[0, 1]) < 0.2
    encoder = Encoder()
    encoder.fit_transform(data, 0)
    sums = (NOISE - NOISE.mean()).reshape(3, 80).sum(axis=0)
    assert_allclose(encoder.transform(data.rows)[:80, 0], sums / (3 + 3))


def test_the_booster_learns_from_sets_weekdays_and_many_levels():
    n = 1200
    days, shops = RANDOM.integers(700, size=n), RANDOM.integers(100, size=n)
    tags = [list(RANDOM.choice(list("pqrs"), 2, replace=False)) for _ in range(n)]
    dates = [dt.date(2024, 1, 1) + dt.timedelta(int(day)) for day in days]
    table = pl.DataFrame({"day": dates, "shop": [f"s{shop}" for shop in shops], "tags": tags})
    parts = np.array([days % 7 > 4, shops % 2, ["p" in each for each in tags]], float)
    sample = training_set(table, parts.sum(axis=0) + 0.5, target_type="regression")
    train, held_out, test = (sample.take(np.arange(*r)) for r in ((900,), (900, 1000), (1000, n)))
    predicted = Booster(0).fitted(train, held_out).predict(test)
    assert (np.linalg.lstsq(np.c_[parts.T[1000:], np.ones(200)], predicted)[0][:3] > 0.7).all()


def test_what_cannot_be_blended_is_refused():
    with pytest.raises(ValueError, match="predict_proba"):
        nk.BlendClassifier(Ridge()).fit(X, Y > 0)
    with pytest.raises(ValueError, match="is a classifier"):
        nk.BlendRegressor(LogisticRegression()).fit(X, Y)
    with pytest.raises(TypeError, match="an instance"):
        nk.BlendRegressor(DummyRegressor).fit(X, Y)
    with pytest.raises(TooFewRowsError):
        nk.BlendRegressor().fit(X, Y, groups=np.zeros(N))


_UNLIKE_REPEATS = "repeated rows are copies, which share a fold and are neighbours of their own"


@estimator_checks.parametrize_with_checks(
    [nk.BlendRegressor(cv=2, weights="metric"), nk.BlendClassifier(cv=2, weights="metric")],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": _UNLIKE_REPEATS
    },
)
def test_estimator_checks(estimator, check, monkeypatch):
    # Many checks use a column of X as y, which is refused as a leak.
    monkeypatch.setattr("nearkin.supervised.training_set.check_target_leak", lambda *_: None)
    monkeypatch.setattr("nearkin.modelling.baselines._MAX_ROUNDS", 5)
    check(estimator)


def test_an_amount_may_be_zero_in_a_whole_fold():
    claims = np.append([500.0, 80.0], np.zeros(38))
    predicted = nk.BlendRegressor(weights="metric").fit(X[:40], claims).predict(X[40:])
    assert predicted.min() >= 0
    assert 0 < predicted.mean() < 80


@pytest.mark.parametrize("names", [[5, 3], [0, 1]])
def test_numbered_columns_reach_the_model_in_the_order_of_fit(names):
    table = X.set_axis(names, axis=1)
    blend = nk.BlendRegressor(Ridge(), weights="metric", cv=2).fit(table, Y)
    assert_array_equal(blend.predict(table[names[::-1]]), blend.predict(table))
