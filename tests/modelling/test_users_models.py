"""The user's own LightGBM, XGBoost, CatBoost or scikit-learn model, in a blend or `evaluate`."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor, early_stopping
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import (
    HistGradientBoostingRegressor,
    StackingRegressor,
    VotingRegressor,
)
from sklearn.feature_selection import SelectFromModel
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import make_scorer, mean_absolute_error, recall_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from xgboost import XGBRegressor
from xgboost.callback import EarlyStopping

import nearkin as nk
from errors import refused
from nearkin.modelling.users_model import UsersModel
from nearkin.supervised.targets import loss
from nearkin.table.frames import Table

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.TableWarning")

RANDOM = np.random.default_rng(0)
N = 300
X = pd.DataFrame(RANDOM.random((N, 2)), columns=["a", "b"])
KINDS = RANDOM.choice(["x", "y"], N)
Y = 3 * X["a"].to_numpy() + RANDOM.normal(size=N) / 5
MIXED_Y = Y + 2 * (KINDS == "x")
LIGHTGBM = {"verbose": -1, "n_jobs": 1, "min_child_samples": 5}
CATBOOST = {"verbose": 0, "allow_writing_files": False, "thread_count": 1, "depth": 3}


def lightgbm(n_estimators=15, **settings):
    return LGBMRegressor(n_estimators=n_estimators, learning_rate=0.3, **LIGHTGBM, **settings)


def fitted(estimator, table=X, y=Y, weights=None):
    """As a blend fits it on one split, and its loss on the held-out rows."""
    data = nk.NeighborFeatures().training_set(Table(table), y, None, weights)
    data = data.with_features(["kin_estimate"], RANDOM.random((N, 1)))
    held_out = data.take(np.arange(200, N))
    model = UsersModel(estimator, data, 0).fitted(data.take(np.arange(200)), held_out)
    return model, loss(held_out.target, model.predict(held_out))


def blend(estimator, table, y, weights=None):
    kind = nk.BlendClassifier if hasattr(estimator, "predict_proba") else nk.BlendRegressor
    return kind(estimator, cv=2, weights="metric").fit(table, y, weights)


@pytest.mark.parametrize(
    ("classes", "settings"),
    [([0, 1], {"class_weights": {1: 1.2, 0: 1}}), (["2", "9", "10"], {}), ([False, True], {})],
)
def test_catboosts_probabilities_go_to_their_classes(classes, settings):
    labels = np.array(classes)[(X["a"] * len(classes)).astype(int)]
    model = CatBoostClassifier(20, 0.5, **CATBOOST, **settings)
    assert blend(model, X, labels).members_["loss"].max() < 0.4


@pytest.mark.parametrize("classes", [[1, 2], ["no", "yes"]])
def test_lightgbm_stops_early_on_any_labels_and_weighs_the_class_that_was_named(classes):
    labels = np.array(classes)[(Y > 1.5).astype(int)]
    settings = LIGHTGBM | {
        "early_stopping_round": 3,
        "class_weight": {classes[0]: 1, classes[1]: 3},
    }
    model, error = fitted(LGBMClassifier(**settings), X, labels)
    assert error < 0.3
    assert model._estimator.class_weight == {0: 1, 1: 3}


def test_recall_is_that_of_the_class_1_as_in_scikit_learn():
    labels = np.where(Y + RANDOM.normal(size=N) > 2.7, 1, 2)
    splits = KFold(2)
    expected = cross_val_score(LogisticRegression(), X, labels, cv=splits, scoring="recall")
    for scoring in ("recall", make_scorer(recall_score)):
        result = nk.evaluate(X, labels, LogisticRegression(), splits, scoring=scoring)
        assert_allclose(result.losses["estimator"]["without"], expected)
    assert expected.mean() < 0.6


def test_a_function_that_negates_a_loss_gets_the_named_scorers_verdict():
    def scorer(model, table, y):
        return -mean_absolute_error(y, model.predict(table))

    y = np.sin(9 * X["a"]) / 1000
    own, named = (nk.evaluate(X, y, Ridge(), 2, scoring=each) for each in (scorer, "mae"))
    assert own.verdict.replace("loss", "MAE") == named.verdict
    assert "lowers the MAE by" in named.verdict
    with refused(setting="sample_weight"):
        nk.evaluate(X, y, Ridge(), 2, scoring=scorer, sample_weight=1 + X["a"])
    with refused(setting="sample_weight"):
        search = nk.WeightSearch(nk.NeighborFeatures("mean"), Ridge(), n_iter=1, scoring=scorer)
        search.fit(X, y, sample_weight=1 + X["a"])


def n_rounds(model):
    last = model._estimator
    while hasattr(last, "steps"):
        last = last[-1]
    if isinstance(last, XGBRegressor):
        return last.get_booster().num_boosted_rounds()
    return last.tree_count_ if isinstance(last, CatBoostRegressor) else last.n_iter_


STOPPING = {
    "lightgbm": lightgbm(500, early_stopping_round=3),
    "alias": lightgbm(500, n_iter_no_change=3),
    "lightgbm callback": lightgbm(500, callbacks=[early_stopping(3, verbose=False)]),
    "pipeline": make_pipeline(StandardScaler(), make_pipeline(lightgbm(500, early_stopping=3))),
    "xgboost": XGBRegressor(n_estimators=500, n_jobs=1, max_depth=2, early_stopping_rounds=3),
    "callback": XGBRegressor(
        n_estimators=500, n_jobs=1, max_depth=2, callbacks=[EarlyStopping(rounds=3)]
    ),
    "od_wait": CatBoostRegressor(500, 0.3, od_type="Iter", od_wait=3, **CATBOOST),
}


@pytest.mark.parametrize("name", STOPPING)
def test_early_stopping_works_however_it_is_asked_for_and_passes_over_junk_rows(name):
    is_junk = np.arange(N) % 2 == 0
    y = np.where(is_junk, 9 - 5 * Y, Y)
    model, error = fitted(STOPPING[name], X, y, np.where(is_junk, 1e-6, 1))
    assert 3 < n_rounds(model) < 100
    assert error < 0.35


def test_early_stopping_that_cannot_be_served_is_refused():
    with refused(match="stop early"):
        blend(VotingRegressor([("a", STOPPING["lightgbm"]), ("b", Ridge())]), X, Y)


RAW = pl.DataFrame(
    {
        "a": X["a"].to_numpy(),
        "kind": KINDS,
        "day": [dt.date(2024, 1, 1) + dt.timedelta(i % 50) for i in range(N)],
        "count [n]": pl.Series(RANDOM.integers(9, size=N)).cast(pl.Int128),
    }
)
ENCODER = make_column_transformer(
    (OneHotEncoder(sparse_output=False), ["kind"]), ("passthrough", ["a"])
)
DANGEROUS = {
    "alone": lightgbm(),
    "voting": VotingRegressor([("a", lightgbm()), ("b", Ridge())]),
    "stacking": StackingRegressor([("a", lightgbm())], cv=2),
    "target": TransformedTargetRegressor(lightgbm(), transformer=StandardScaler()),
    "search": GridSearchCV(lightgbm(), {"num_leaves": [4]}, cv=2),
    "scaled": make_pipeline(StandardScaler(), lightgbm()),
    "xgboost": XGBRegressor(n_estimators=15, n_jobs=1),
    "names": CatBoostRegressor(15, 0.5, cat_features=("kind",), **CATBOOST),
    "positions": CatBoostRegressor(
        15, 0.5, cat_features=[1], od_wait=5, od_type="Iter", **CATBOOST
    ),
    "encoded": make_pipeline(ENCODER, lightgbm()),
}


@pytest.mark.parametrize("name", DANGEROUS)
def test_a_booster_takes_polars_text_dates_and_wide_integers(name, request):
    if name == "encoded":
        request.getfixturevalue("polars_by_name")
    arrow = RAW.with_columns(pl.col("count [n]").cast(pl.Int64)).to_arrow()
    for table in (RAW,) if name == "encoded" else (RAW, arrow, arrow.to_pandas()):
        assert fitted(DANGEROUS[name], table, MIXED_Y)[1] < 0.4


def test_wide_integers_alone_need_no_encoding():
    model, _ = fitted(lightgbm(), RAW.select("a", "count [n]"))
    assert list(model._estimator.feature_names_in_) == ["a", "count_(n)", "kin_estimate"]


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(FunctionTransformer(), lightgbm()),
        VotingRegressor([("a", make_pipeline(ENCODER, Ridge())), ("b", lightgbm())]),
    ],
    ids=["pipeline", "voting"],
)
def test_text_that_reaches_a_booster_all_the_same_is_an_error_and_no_crash(model):
    with pytest.raises(ValueError, match="kind"):
        blend(model, RAW, MIXED_Y)


def test_the_weight_search_gives_a_booster_no_polars_either():
    search = nk.WeightSearch(nk.NeighborFeatures("mean"), lightgbm(), n_iter=1, cv=2)
    with pytest.raises(ValueError, match="kind"):
        search.fit(RAW, MIXED_Y)
    numbers = RAW.select("a", "count [n]").rename({"count [n]": "n"})
    assert search.fit(numbers, Y).score(numbers, Y) > 0.9
    assert search.best_estimator_.predict(numbers).shape == (N,)


@pytest.mark.parametrize(
    "model",
    [
        lightgbm(min_data_per_group=5),
        XGBRegressor(n_estimators=15, n_jobs=1, enable_categorical=True),
        HistGradientBoostingRegressor(learning_rate=0.3, max_iter=15),
        HistGradientBoostingRegressor(
            learning_rate=0.3, max_iter=15, categorical_features=[False, False, True]
        ),
    ],
    ids=["lightgbm", "xgboost", "from_dtype", "mask"],
)
@pytest.mark.filterwarnings("error::nearkin.TableWarning")
def test_a_model_that_takes_categories_and_gaps_gets_them(model):
    table = X.assign(b=X["b"].mask(X["b"] < 0.1), kind=pd.Categorical(KINDS))
    fit = blend(model, table, MIXED_Y)
    assert fit.members_["loss"].max() < 0.45
    new = table[:9].assign(kind=pd.Categorical(KINDS[:9], ["z", "y", "x"]))
    assert_array_equal(fit.predict(new), fit.predict(table[:9]))
    assert_array_equal(fit.predict(new.to_dict("records")), fit.predict(new))


def test_a_gap_is_filled_only_for_a_model_that_takes_none():
    gappy = X.assign(b=X["b"].mask(X["b"] < 0.1))
    for model, is_encoded in (
        (Ridge(), True),
        (make_pipeline(StandardScaler(), Ridge()), True),
        (make_pipeline(StandardScaler(), SimpleImputer(), Ridge()), False),
        (GridSearchCV(lightgbm(), {"num_leaves": [4]}, cv=2), False),
    ):
        assert bool(fitted(model, gappy)[0].one_hot) == is_encoded
    assert np.isfinite(blend(Ridge(), X, Y).predict(gappy)).all()


@pytest.mark.parametrize(
    "model",
    [
        VotingRegressor([("a", Ridge(0.01)), ("b", lightgbm())]),
        TransformedTargetRegressor(Ridge(0.01), transformer=StandardScaler()),
        TransformedTargetRegressor(
            make_pipeline(StandardScaler(), Ridge()), func=np.cbrt, inverse_func=lambda y: y**3
        ),
    ],
)
def test_weights_pass_through_a_meta_estimator(model):
    is_junk = np.arange(N) % 2 == 0
    assert fitted(model, X, np.where(is_junk, -Y, Y), np.where(is_junk, 1e-6, 1))[1] < 0.45


def test_weights_are_refused_if_a_member_takes_none():
    with refused(setting="sample_weight"):
        fitted(VotingRegressor([("a", Ridge()), ("b", KNeighborsRegressor())]), weights=1 + Y**2)


@pytest.mark.parametrize(
    "model",
    [
        lightgbm(monotone_constraints=[-1, 0]),
        make_pipeline(StandardScaler(), lightgbm(monotone_constraints=[-1, 0])),
        XGBRegressor(n_estimators=5, n_jobs=1, monotone_constraints=(-1, 0)),
        XGBRegressor(n_estimators=5, n_jobs=1, monotone_constraints="(-1,0)"),
        XGBRegressor(n_estimators=5, n_jobs=1, monotone_constraints={"a": -1}),
        CatBoostRegressor(15, 0.5, monotone_constraints=[-1, 0], **CATBOOST),
        HistGradientBoostingRegressor(max_iter=15, monotonic_cst=[-1, 0]),
    ],
)
def test_constraints_hold_for_the_tables_columns_or_are_refused(model):
    assert fitted(model)[1] > 0.9 * Y.std()  # It may not follow the target's rise.
    with refused(column="b"):
        fitted(model, X.assign(b=KINDS))


def test_a_list_for_each_column_behind_a_transformer_is_named_as_the_cause():
    model = make_pipeline(FunctionTransformer(), lightgbm(monotone_constraints=[1, 0]))
    with refused(match="one entry for each column"):
        blend(model, X, Y)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_dicts_and_contributions_keep_the_dtypes_of_fit(library):
    table = X.assign(kind=pd.Categorical(KINDS, ["z", "y", "x"]), n=np.arange(N) % 7)
    to_codes = FunctionTransformer(lambda X: X.assign(kind=X["kind"].cat.codes))
    rows = table[:3].to_dict("records")
    if library == "polars":
        table = pl.from_pandas(table).cast({"kind": pl.Enum(["z", "y", "x"])})
        to_codes = FunctionTransformer(lambda X: X.with_columns(pl.col("kind").to_physical()))
    model = blend(make_pipeline(to_codes, Ridge(0.01)), table, MIXED_Y)
    expected = model.predict(table[:3])
    assert_allclose(model.predict([row | {"n": str(row["n"])} for row in rows]), expected)
    assert_allclose(model.contributions(table[:3]).to_numpy().sum(axis=1), expected)


def test_a_date_from_json_is_read_for_a_users_model():
    model = blend(lightgbm(), RAW, MIXED_Y)
    row = RAW.row(5, named=True)
    assert_array_equal(model.predict(row | {"day": str(row["day"])}), model.predict(RAW[5]))
    assert np.isfinite(model.predict(row | {"day": None, "kind": None})).all()


def test_a_booster_in_the_middle_of_a_pipeline_gets_no_polars():
    with pytest.raises(ValueError, match="kind"):
        blend(make_pipeline(FunctionTransformer(), SelectFromModel(lightgbm()), Ridge()), RAW, Y)


class OwnRidge(Ridge):
    pass


@pytest.mark.parametrize(
    "model",
    [
        VotingRegressor([("a", DANGEROUS["names"]), ("b", lightgbm())]),
        VotingRegressor([("a", DummyRegressor()), ("b", lightgbm())], weights=[0, 1]),
        GridSearchCV(CatBoostRegressor(15, 0.5, **CATBOOST), {"cat_features": [("kind",)]}, cv=2),
        HistGradientBoostingRegressor(learning_rate=0.3, max_iter=15, interaction_cst="pairwise"),
        CatBoostRegressor(15, 0.5, cat_features=["kind"], ignored_features=["b[m]"], **CATBOOST),
        OwnRidge(),
    ],
)
def test_more_ways_to_build_a_model(model):
    table = X.set_axis(["a", "b[m]"], axis=1).assign(kind=KINDS)
    if "Voting" in str(model):
        table = table.astype({"kind": "category"})
    assert fitted(model, table, MIXED_Y)[1] < 0.45
