"""Out-of-fold predictions, sets, class weights and scores, of the predictors and the blends."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier

import nearkin as nk
from errors import refused
from nearkin.supervised.prediction_sets import PredictionSets
from nearkin.supervised.targets import Target

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.TableWarning")

REGRESSORS = [nk.NeighborRegressor, nk.BlendRegressor]
CLASSIFIERS = [nk.NeighborClassifier, nk.BlendClassifier]
RANDOM = np.random.default_rng(0)
N = 200
X = pd.DataFrame(RANDOM.random((N, 2)), columns=["a", "b"]).assign(
    kind=RANDOM.choice(["x", "y"], N)
)
Y = (np.sin(6 * X["a"]) + (X["kind"] == "x")).to_numpy() + RANDOM.normal(size=N) / 5


def rare_event(n_rows, seed):
    random = np.random.default_rng(seed)
    table = random.normal(size=(n_rows, 3))
    return table, np.where(1.5 * table[:, 0] + random.logistic(size=n_rows) > 3.2, "fraud", "ok")


@pytest.mark.parametrize("kind", REGRESSORS)
@pytest.mark.parametrize("roles", [{}, {"group_column": "g"}, {"time_column": "g"}], ids=str)
def test_a_rows_own_target_stays_out_of_its_cv_prediction(kind, roles, tmp_path):
    table = X.assign(g=np.arange(N) // 5)
    model = kind(cv=3, **roles).fit(table, Y)
    moved = kind(cv=3, **roles).fit(table, Y + 0.8 * (np.arange(N) == 170))
    change = moved.cv_predictions_[170] - model.cv_predictions_[170]
    # A blend's weights are chosen on all the out-of-fold rows.
    assert abs(change) <= (0.05 if kind is nk.BlendRegressor else 1e-9)
    if "time_column" not in roles:
        assert np.abs(Y - model.cv_predictions_).mean() == pytest.approx(model.cv_scores_["mae"])
    assert_allclose(model.new_columns(table, y=Y)["kin_prediction"], model.cv_predictions_)
    nk.save(model, tmp_path / "m.kin")
    assert_allclose(nk.load(tmp_path / "m.kin").cv_predictions_, model.cv_predictions_)


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_rows_of_a_few_categories_come_back_only_as_the_whole_table(kind):
    coarse = pd.DataFrame(RANDOM.choice(list("xy"), (2 * N, 2)), columns=["p", "q"])
    labels = RANDOM.random(2 * N) < np.where(coarse["p"] == "x", 0.8, 0.3)
    model = kind(cv=2).fit(coarse[:N], labels[:N])
    whole = model.new_columns(coarse[:N], "predict_proba", y=labels[:N])
    assert_allclose(whole, model.cv_predictions_)
    new = model.new_columns(coarse[-50:], "predict_proba", y=labels[-50:])
    assert_array_equal(new, model.predict_proba(coarse[-50:]))


def test_a_part_of_a_coarse_table_and_rounded_targets_are_recognised():
    coarse = pd.DataFrame(RANDOM.choice(list("wxyz"), (300, 3)), columns=list("pqr"))
    noise = RANDOM.normal(size=300)
    for model, y, back in (
        (nk.NeighborClassifier(cv=2), noise > 0, noise > 0),
        (nk.NeighborRegressor(cv=2), noise, noise.astype(np.float32)),
    ):
        method = "predict_proba" if y.dtype == bool else "predict"
        found = model.fit(coarse, y).new_columns(coarse[:100], method, y=back[:100])
        assert_allclose(np.squeeze(found.to_numpy()), model.cv_predictions_[:100])
    model.cv_predictions_[:] = 0
    assert model.cv_predictions_.any()


def test_a_blend_finds_no_skill_in_noise():
    correlations = []
    for seed in range(8):
        noise = np.random.default_rng(50 + seed).normal(size=N)
        predicted = nk.BlendRegressor().fit(X, noise).cv_predictions_
        correlations.append(np.corrcoef(predicted, noise)[0, 1] if np.ptp(predicted) else 0)
    assert np.mean(correlations) < 0.04


def test_a_row_with_another_target_is_a_new_sale_of_the_same_house():
    model = nk.NeighborRegressor(cv=2).fit(X, Y)
    found = model.new_columns(X[:3], y=[Y[0], Y[1] + 1, None])
    assert_allclose(found["kin_prediction"], [model.cv_predictions_[0], *model.predict(X[1:3])])
    assert (found["kin_comparable_1"] == [0, 1, 2]).tolist() == [False, True, True]


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_a_rare_event_is_covered_scored_and_weighed(kind):
    table, labels = rare_event(1500, 0)
    new, truth = rare_event(6000, 1)
    model = kind(cv=3).fit(table, labels)
    sets = model.predict_set(new)
    assert sets.dtype == bool
    for code, label in enumerate(model.classes_):
        assert 0.84 < sets[truth == label, code].mean() < 0.96
    assert (sets <= model.predict_set(new, 0.97)).all()

    shares = model.cv_predictions_[:, 0]
    scores = model.cv_scores_
    assert scores["auc"] == pytest.approx(roc_auc_score(labels == "fraud", shares))
    assert scores["average_precision"] == pytest.approx(
        average_precision_score(labels == "fraud", shares)
    )
    assert scores["baseline_average_precision"] == pytest.approx(np.mean(labels == "fraud"))

    balanced = kind(cv=3, class_weight="balanced").fit(table, labels)
    recalls = [
        np.mean(each.predict(new[truth == "fraud"]) == "fraud") for each in (model, balanced)
    ]
    assert recalls[0] < 0.3 < 0.65 < recalls[1]
    assert balanced.cv_scores_["baseline_accuracy"] == scores["baseline_accuracy"]


def test_class_weights_multiply_the_rows_weights():
    labels = np.where(Y > 1, 7, 3)
    weights = RANDOM.random(N) + 0.5
    by_class = nk.NeighborClassifier(cv=2, class_weight={7: 4}).fit(X, labels, weights)
    by_row = nk.NeighborClassifier(cv=2).fit(X, labels, weights * np.where(labels == 7, 4, 1))
    assert_allclose(
        by_class.predict_proba(X[:9][::-1]), by_row.predict_proba(X[:9][::-1]), atol=1e-4
    )
    for wrong in ("balance", {1: 2}, {7: -1}, {7: "2"}, [1, 2]):
        with refused(setting="class_weight"):
            nk.NeighborClassifier(class_weight=wrong).fit(X, labels)


def test_a_long_tables_scores_allow_for_its_rare_class_being_sampled_more(monkeypatch):
    monkeypatch.setattr("nearkin.supervised.held_out._MAX_ROWS", 600)
    table, labels = rare_event(3000, 2)
    model = nk.NeighborClassifier(weights="metric").fit(table, labels)
    is_fraud = labels == "fraud"
    assert 600 < model.cv_scores_["n_rows"] < 600 + is_fraud.sum()
    assert model.cv_scores_["baseline_average_precision"] == pytest.approx(is_fraud.mean())
    of_all = average_precision_score(is_fraud, model.cv_predictions_[:, 0])
    assert model.cv_scores_["average_precision"] == pytest.approx(of_all, abs=0.07)


@pytest.mark.parametrize("n_classes", [2, 5, 60])
def test_sets_cover_exchangeable_rows_as_often_as_asked(n_classes):
    random = np.random.default_rng(n_classes)
    covered = []
    for _ in range(100):
        shares = random.dirichlet(np.linspace(0.1, 1, n_classes), 600)
        classes = (shares.cumsum(axis=1) < random.random((600, 1))).sum(axis=1)
        held = Target(classes[:300] * 1.0, np.arange(n_classes), np.ones(300))
        sets = PredictionSets.fit(held, shares[:300]).of(shares[300:], 0.9)
        covered.append(sets[np.arange(300), classes[300:]].mean())
    assert np.mean(covered) == pytest.approx(0.9, abs=0.012)


def test_a_class_of_too_few_rows_is_never_ruled_out():
    labels = np.where(np.arange(N) < 3, "rare", np.where(Y > 0.5, "up", "down"))
    model = nk.NeighborClassifier(cv=2, weights="metric").fit(X, labels)
    assert model.predict_set(X)[:, 1].all()
    with refused(setting="coverage"):
        model.predict_set(X, 90)


@pytest.mark.parametrize("kind", REGRESSORS)
def test_dicts_are_rows(kind):
    model = kind(cv=2, weights="metric").fit(X, Y)
    new = X[:3].assign(a=[0.5, 1, np.nan])
    rows = [{"kind": row.kind, "b": row.b, "a": row.a, "extra": [1]} for row in new.itertuples()]
    del rows[2]["a"]
    assert_array_equal(model.predict(rows), model.predict(new))
    assert_array_equal(
        model.predict_interval(rows[1] | {"a": "1"}), model.predict_interval(new[1:2])
    )
    assert model.new_columns(rows).equals(model.new_columns(pl.from_pandas(new)))
    assert model.comparables(rows[0])["match"].to_list() == list(
        model.comparables(new[:1])["match"]
    )
    assert model.score(rows, Y[:3]) == model.score(new, Y[:3])
    with refused(column="a"):
        model.predict(rows[2])
    assert model.new_columns(rows[0], y=1.0)["kin_residual"][0] == 1 - model.predict(rows[0])
    for wrong in (new.to_dict("list"), [], {}):
        with refused(match="dict"):
            model.predict(wrong)


@pytest.mark.parametrize("kind", REGRESSORS)
def test_score_reads_prices_that_are_held_as_text(kind):
    prices = (1000 * (Y + 3)).round()
    texts = [f"${price:,.0f}" for price in prices]
    model = kind(cv=2, weights="metric").fit(X, texts)
    assert model.score(X, texts) == model.score(X, prices) > 0.8


def test_a_training_row_has_one_name():
    names = np.array([f"H-{8000 + i}" for i in range(N)])
    model = nk.NeighborRegressor(cv=2).fit(X, Y, labels=names)
    rows = model.explain(X[:1])
    assert rows["match"].tolist() == names[rows["neighbor"]].tolist()
    assert model.comparables(X[:1])["match"][0] in set(rows["match"])


def test_two_targets_get_features_side_by_side(tmp_path):
    first = nk.NeighborFeatures(keep_columns=True, cv=2).fit_transform(X, Y)
    second = nk.NeighborFeatures(("estimate", "mode"), keep_columns=True, cv=2, prefix="sold_")
    both = second.fit_transform(first, np.where(X["b"] > 0.5, "yes", "no"))
    assert list(both) == [*X, "kin_estimate", "sold_estimate", "sold_mode_5"]
    nk.save(second, tmp_path / "m.kin")
    assert set(nk.load(tmp_path / "m.kin").new_columns(first)["sold_mode_5"]) == {"yes", "no"}
    with refused(setting="prefix"):
        nk.NeighborFeatures(prefix=None).fit(X, Y)


@pytest.mark.parametrize(
    "classes",
    [["(0, 2]", "(2, 4]", "[2, 4)"], ["<30", 'a "b":{c}', "under 30"], ["a b", "a_b", "c"]],
)
def test_boosters_accept_the_features_names_whatever_the_classes(classes):
    codes = np.digitize(Y, [0, 1])
    labels = np.array(classes)[codes]
    features = nk.NeighborFeatures(keep_columns=True, weights="metric", cv=2)
    lightgbm = LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1)
    table = X[["a", "b"]]
    assert make_pipeline(features, lightgbm).fit(table, labels).score(table, labels) > 0.6
    xgboost = XGBClassifier(n_estimators=5, n_jobs=1)
    assert xgboost.fit(features.transform(table), codes).n_features_in_ == 5
    blend = nk.BlendClassifier(xgboost, weights="metric", cv=2).fit(table, labels)
    assert blend.score(table, labels) > 0.6
