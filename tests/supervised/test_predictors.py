import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.linear_model import Ridge
from sklearn.utils import estimator_checks

import nearkin as nk
from errors import refused
from output_checks import OUTPUT_CHECKS

CARS = nk.datasets.load_auto_mpg(library="polars").drop("name")
ESTIMATORS = [nk.NeighborFeatures(cv=2), nk.NeighborRegressor(cv=2), nk.NeighborClassifier(cv=2)]
COPYING_CHECKS = (
    "check_dict_unchanged",
    "check_dont_overwrite_parameters",
    "check_estimators_pickle",
    "check_f_contiguous_array_estimator",
    "check_fit2d_1feature",
    "check_fit2d_1sample",
    "check_fit2d_predict1d",
    "check_methods_sample_order_invariance",
    "check_methods_subset_invariance",
    "check_pipeline_consistency",
    "check_regressors_no_decision_function",
)


def expected_failures(estimator):
    name = "check_sample_weight_equivalence_on_dense_data"
    return {name: "folds are drawn by row, so a weight of 2 is not two rows"}


@estimator_checks.parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures)
def test_estimator_checks(estimator, check, monkeypatch):
    if check.func.__name__ in COPYING_CHECKS:
        monkeypatch.setattr("nearkin.supervised.training_set.check_target_leak", lambda *_: None)
    check(estimator)


@pytest.mark.filterwarnings("ignore:.*feature names")
@pytest.mark.parametrize("keep_columns", [False, True])
@pytest.mark.parametrize("name", OUTPUT_CHECKS)
def test_output_and_name_checks(name, keep_columns):
    if keep_columns and name.endswith("output_transform_pandas"):
        pytest.xfail("after a fit on an array, the check expects a frame to lose its names")
    features = nk.NeighborFeatures(
        ("nearest", "distance"), weights="metric", keep_columns=keep_columns
    )
    getattr(estimator_checks, name)("NeighborFeatures", features)


def test_the_regressor_is_the_estimate_with_every_training_row():
    X, y = CARS.drop("mpg"), CARS["mpg"]
    expected = nk.NeighborFeatures(known_rows="new").fit(X, y).transform(X)[:, 0]
    assert_array_equal(nk.NeighborRegressor().fit(X, y).predict(X), expected)


@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_the_predictors_never_guess():
    X = CARS.select("weight", "year")
    assert nk.NeighborRegressor(cv=2).fit(X, CARS["cylinders"]).predict(X[:1])[0] % 1
    assert len(nk.NeighborClassifier(cv=2).fit(X, CARS["mpg"] // 1).classes_) > 30
    with refused(setting="target_type"):
        nk.NeighborRegressor().fit(X, CARS["origin"])
    with refused(match="row 32"):
        nk.NeighborRegressor().fit(X, CARS["horsepower"])


def test_contributions_add_up_to_the_prediction():
    X, y = CARS.drop("mpg"), CARS["mpg"].to_numpy()
    model = nk.NeighborRegressor(cv=2).fit(X[10:], y[10:])
    parts = model.explain(X[:10])
    totals = parts.group_by("query", maintain_order=True).agg(
        pl.col("contribution").sum() + pl.col("trend").first()
    )
    assert_allclose(totals["contribution"], model.predict(X[:10]))
    assert_array_equal(parts["target"], y[10:][parts["neighbor"]])
    paired = model.metric_.paired(X[parts["query"]], X[10:][parts["neighbor"]])
    assert_allclose(parts["distance"], paired, rtol=1e-12)
    assert not parts.select("query", "neighbor").is_duplicated().any()
    top = model.explain(X[:1], n_neighbors=3)["contribution"].abs()
    assert_array_equal(top, parts.filter(query=0)["contribution"].abs().sort(descending=True)[:3])


@pytest.mark.parametrize("y", [CARS["origin"], CARS["origin"] == "USA"], ids=["three", "two"])
def test_contributions_add_up_to_the_log_odds_of_the_predicted_class(y):
    X = CARS.drop("origin")
    model = nk.NeighborClassifier(cv=2).fit(X[40:], y[40:])
    totals = (
        model.explain(X[:40])
        .group_by("query", maintain_order=True)
        .agg(pl.col("contribution").sum() + pl.col("trend").first(), pl.col("predicted").first())
    )
    assert_array_equal(totals["predicted"], model.predict(X[:40]))
    assert_allclose(expit(totals["contribution"]), model.predict_proba(X[:40]).max(axis=1))


def test_a_neighbours_contribution_follows_its_target():
    X, y = np.arange(200.0)[:, None] / 7, np.sin(np.arange(200) / 3)
    parts = nk.NeighborRegressor(cv=2).fit(X, y).explain(X[[5, 14]] + 0.05, n_neighbors=1)
    assert parts["neighbor"].to_list() == [5, 14]
    assert_allclose(
        parts["contribution"], parts["weight"] * (parts["target"] - parts["trend"]), atol=0.1
    )


@pytest.mark.parametrize("n_classes", [2, 4])
def test_probabilities_are_calibrated(n_classes):
    random = np.random.default_rng(0)
    X = random.normal(size=(3000, 4))
    truth = softmax(1.5 * X[:, :n_classes] * X[:, [3]], axis=1)
    y = (random.random((3000, 1)) > truth.cumsum(axis=1)).sum(axis=1)
    found = nk.NeighborClassifier().fit(X[:2000], y[:2000]).predict_proba(X[2000:]).ravel()
    for group in np.array_split(np.argsort(found), 5):
        assert found[group].mean() == pytest.approx(truth[2000:].ravel()[group].mean(), abs=0.05)


def test_cells_that_share_a_fold_are_still_predicted_from_their_own_rows():
    random = np.random.default_rng(0)
    towns, effects = np.arange(600) % 40, random.normal(size=40)
    X = pl.DataFrame({"town": towns, "county": towns // 4}).cast(str)
    y = effects[towns] + random.normal(size=600) / 4
    assert np.std(nk.NeighborRegressor(cv=2).fit(X, y).predict(X[:40]) - effects) < 0.1


@pytest.mark.filterwarnings("ignore:Read the target")
@pytest.mark.parametrize(
    "model",
    [
        nk.NeighborRegressor(weights="metric", cv=2),
        nk.BlendRegressor(Ridge(), weights="metric", cv=2),
        nk.WeightSearch(nk.NeighborFeatures("mean"), Ridge(), n_iter=1, cv=2),
    ],
)
def test_score_reads_prices_held_as_text(model):
    X, prices = CARS[:80].select("weight", "acceleration"), 1000 * CARS["mpg"][:80]
    text = [f"${price:,.2f}" for price in prices]
    assert model.fit(X, text).score(X, text) == model.score(X, prices) > 0.5
