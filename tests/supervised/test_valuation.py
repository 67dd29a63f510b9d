"""Comparables, prediction intervals and cross-validated scores."""

import datetime as dt
import pickle
from pathlib import Path

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression
from storage.specimens import QUERY, fitted

import nearkin as nk
from errors import refused
from nearkin.supervised import intervals

N_TRAINING = 800


def houses(n_rows, seed=0):
    """The price follows the size and the town. Its noise is four times as large in Cork."""
    random = np.random.default_rng(seed)
    table = pl.DataFrame(
        {
            "size": random.uniform(30, 200, n_rows),
            "town": random.choice(["Ayr", "Bath", "Cork"], n_rows),
            "year": random.integers(2000, 2020, n_rows),
            **{f"noise_{j}": random.random(n_rows) for j in range(3)},
        }
    )
    town = table["town"].to_numpy()
    true = 3 * table["size"].to_numpy() + 200 * (town == "Bath") + 400 * (town == "Cork")
    return table, true + random.normal(0, np.where(town == "Cork", 20, 5))


(X, Y), (NEW, NEW_Y) = houses(N_TRAINING), houses(1500, seed=1)


@pytest.fixture(scope="module")
def model():
    return nk.NeighborRegressor(cv=3).fit(X, Y)


def covered(ends, y):
    return (ends[:, 0] <= y) & (y <= ends[:, 1])


@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_intervals_cover_quiet_and_noisy_rows_alike(model, coverage):
    ends, is_noisy = model.predict_interval(NEW, coverage), (NEW["town"] == "Cork").to_numpy()
    for rows in (is_noisy, ~is_noisy):
        assert covered(ends, NEW_Y)[rows].mean() == pytest.approx(coverage, abs=0.07)
    widths = np.diff(ends)[:, 0]
    assert widths[is_noisy].mean() > 2.5 * widths[~is_noisy].mean()
    assert covered(ends, model.predict(NEW)).all()


def test_a_rows_columns_are_those_of_the_methods_in_any_batch(model):
    columns = model.new_columns(NEW[:40])
    assert_array_equal(columns["kin_prediction"], model.predict(NEW[:40]))
    assert_array_equal(columns.select("kin_low", "kin_high"), model.predict_interval(NEW[:40]))
    found = model.comparables(NEW[:40], 3)
    assert_array_equal(columns[:, 3:].to_numpy().reshape(-1, 2), found["match", "target"])
    assert columns[7].equals(pickle.loads(pickle.dumps(model)).new_columns(NEW[7]))
    assert model.new_columns(NEW[:0]).schema == columns.schema
    assert model.new_columns(NEW[:40], "predict_interval").equals(columns[:, 1:3])


@pytest.mark.parametrize(("name", "cell"), [("size", None), ("town", None), ("town", "Troy")])
def test_intervals_hold_where_a_cell_is_unknown_as_none_was_in_training(model, name, cell):
    odd = NEW[:300].with_columns(pl.lit(cell, NEW[name].dtype).alias(name))
    assert covered(model.predict_interval(odd), NEW_Y[:300]).mean() > 0.85


def test_rows_that_are_predicted_exactly_do_not_hide_the_others_misses():
    random = np.random.default_rng(0)
    table = random.random((2400, 1))
    y = (table[:, 0] > 0.6) * random.exponential(size=2400)
    model = nk.NeighborRegressor(cv=2, weights="metric", target_scale="linear")
    ends = model.fit(table[:1200], y[:1200]).predict_interval(table[1200:])
    assert covered(ends, y[1200:])[y[1200:] > 0].mean() > 0.83


@pytest.mark.filterwarnings("ignore:LinearRegression cannot")
def test_a_blend_has_intervals_around_its_own_predictions():
    blend = nk.BlendRegressor(LinearRegression(), cv=2, weights="metric").fit(X, Y)
    ends = blend.predict_interval(NEW)
    assert covered(ends, NEW_Y).mean() == pytest.approx(0.9, abs=0.04)
    assert covered(ends, blend.predict(NEW)).all()
    assert blend.new_columns(NEW[:0], "predict_interval").columns == ["kin_low", "kin_high"]


def test_a_skewed_target_has_intervals_that_grow_and_comparables_adjusted_by_ratio():
    random = np.random.default_rng(0)
    table = random.normal(size=(1600, 2))
    y = np.exp(table[:, 0] + random.normal(0, 0.2, 1600))
    model = nk.NeighborRegressor(cv=2, target_scale="log").fit(table[:600], y[:600])
    ends = model.predict_interval(table[600:])
    for rows in np.array_split(np.argsort(table[600:, 0]), 4):
        assert covered(ends, y[600:])[rows].mean() > 0.82
    assert ends.min() >= 0
    found = model.comparables([[1.0, 0.0]], 600).filter(pl.col("0").is_between(-1, 0))
    assert_allclose(found["adjusted"] / found["target"], np.exp(1 - found["0"]), rtol=0.2)


def test_the_gamma_regression_leaves_a_row_out_as_a_refit_does():
    random = np.random.default_rng(0)
    inputs = random.normal(size=(150, 10))
    errors = random.gamma(4, np.exp(0.3 * inputs[:, 5:].sum(axis=1)) / 4)
    slopes, shifts = intervals._gamma_regression(inputs, errors)
    row = np.abs(shifts).argmax()
    without = intervals._gamma_regression(np.delete(inputs, row, 0), np.delete(errors, row))[0]
    assert (without - slopes) @ (inputs[row] - inputs.mean(axis=0)) == pytest.approx(
        shifts[row], rel=0.4
    )


def test_scores_are_those_of_the_out_of_fold_estimate(model):
    errors = nk.NeighborFeatures(cv=3).fit_transform(X, Y)[:, 0] - Y
    assert model.cv_scores_ == pytest.approx(
        {
            "rmse": np.sqrt(np.mean(errors**2)),
            "mae": np.abs(errors).mean(),
            "baseline_mae": np.abs(Y - np.median(Y)).mean(),
            "n_rows": N_TRAINING,
        }
    )


@pytest.mark.parametrize("same", [(), "town", ["town", "year"]])
@pytest.mark.parametrize("before", [None, "size"])
def test_comparables_are_the_nearest_that_qualify(model, same, before):
    queries = pl.concat([NEW[:30], NEW[:1].with_columns(town=pl.lit("Troy"))])
    distances = model.comparables_metric_.pairwise(queries, X)
    for name in [same] if isinstance(same, str) else same:
        distances[queries[name].to_numpy()[:, None] != X[name].to_numpy()] = np.inf
    if before:
        distances[queries[before].to_numpy()[:, None] <= X[before].to_numpy()] = np.inf
    expected = [
        (query, row, rank + 1)
        for query, own in enumerate(distances)
        for rank, row in enumerate(np.argsort(own)[:5])
        if own[row] < np.inf
    ]
    found = model.comparables(queries, same=same, before=before)
    assert found.select("query", "match", "rank").rows() == expected
    assert_allclose(found["distance"], distances[found["query"], found["match"]])
    assert_array_equal(found["target"], Y[found["match"]])
    assert found.select(X.columns).rows() == X[found["match"]].rows()


def test_comparables_follow_the_trend_and_are_adjusted_along_it(model):
    found = model.comparables(NEW[:200, ::-1])
    queries, truth = NEW[found["query"]], NEW_Y[found["query"]]
    assert (found["town"] == queries["town"]).all()
    assert (found["size"] - queries["size"]).abs().mean() < 10
    assert set(found["difference_1"]) <= set(X.columns) - {"town"}
    assert_allclose(
        found["adjusted"] - found["target"], 3 * (queries["size"] - found["size"]), atol=12
    )
    assert (found["adjusted"] - truth).abs().mean() < (found["target"] - truth).abs().mean()


def test_with_times_a_row_sees_earlier_rows_and_later_targets_change_nothing():
    train, early = X[:200], NEW[:60].filter(pl.col("year") <= 2012)
    first, second = (
        nk.NeighborRegressor(cv=2, time_column="year").fit(train, y)
        for y in (Y[:200], np.where(train["year"] >= 2012, Y[200:400], Y[:200]))
    )
    found = first.comparables(early)
    assert len(found) > 100
    assert (found["year"] < early["year"][found["query"]]).all()
    assert found.equals(second.comparables(early))
    assert first.cv_scores_["n_rows"] < 90
    blind = first.new_columns(early[:1].with_columns(year=1990)).row(0)
    assert blind[1] < blind[0] < blind[2]
    assert blind[3:] == (None,) * 6


def test_groups_are_held_out_whole():
    random = np.random.default_rng(0)
    group = np.repeat(np.arange(60), 4)
    table, y = (
        random.random((60, 2))[group] + random.normal(0, 1e-3, (240, 2)),
        random.normal(size=60),
    )
    model = nk.NeighborRegressor(cv=2).fit(table, y[group], groups=group)
    assert model.cv_scores_["mae"] > 0.5
    assert np.diff(model.predict_interval(random.random((50, 2)))).mean() > 2


@pytest.mark.parametrize(
    ("library", "index", "label"),
    [
        *((library, range(30, 0, -1), 28) for library in ("pandas", "polars", "arrow")),
        ("pandas", [f"h{i}" for i in range(30)], "h2"),
        ("arrow", pd.date_range("2024-01-01", periods=30), "2024-01-03"),
        ("polars", pd.MultiIndex.from_product([["a"], range(30)]), "('a', 2)"),
    ],
)
def test_labels_and_cells_survive_saving(library, index, label, tmp_path):
    table = pd.DataFrame(
        {
            "rank": np.arange(30) ** 2,
            "day": [dt.datetime(2024, 1, 1 + i // 2) if i != 3 else None for i in range(30)],
            "lift": [i % 2 == 0 for i in range(30)],
            "grade": pd.Categorical([1, 1.5, 2] * 10),
        },
        index=index,
    )
    model = nk.NeighborClassifier(weights="metric", cv=2, n_comparables=31)
    nk.save(model.fit(table, ["no", "no", "yes"] * 10), tmp_path / "model.kin")
    loaded = nk.load(tmp_path / "model.kin")
    query = nw.from_native(table[2:4].reset_index(drop=True).astype({"grade": float}))
    query = getattr(query, f"to_{library}")()
    found = nw.from_native(loaded.comparables(query, 1))
    assert found.rows()[0][:5] == (0, label, 1, 0, "yes")
    assert found.rows()[0][-4:] == (4, dt.datetime(2024, 1, 2), True, 2)
    assert found.columns[-4] == "match_rank"
    assert found["day"].is_null().to_list() == [False, True]
    assert nw.from_native(loaded.comparables(query[:0])).columns == found.columns
    columns = nw.from_native(loaded.new_columns(query))
    assert columns["kin_comparable_1"][0] == label
    assert columns["kin_comparable_31"].is_null().all()
    assert loaded.cv_scores_ == model.cv_scores_


def test_every_kind_of_column_is_served():
    found = fitted("classifier").comparables(QUERY, same="tags")
    assert found.select("query", "match").row(0) == (1, 7)  # the first has no tags
    assert "note" not in found.columns


def test_a_model_of_format_1_has_comparables_but_no_intervals():
    old = nk.load(Path(__file__).parents[1] / "storage/format-1/regressor.kin")
    assert old.new_columns(QUERY).columns == ["kin_prediction"]
    assert old.comparables(QUERY)["match"][0] == 2
    with pytest.raises(nk.InputError, match="Fit it again"):
        old.predict_interval(QUERY)


def test_bad_requests_get_a_remedy(model):
    for coverage in (90, 0, np.nan, "0.9"):
        with refused(setting="coverage"):
            model.predict_interval(NEW[:1], coverage)
    with refused(setting="coverage", match=r"800.*0\.9987"):
        model.predict_interval(NEW[:1], 0.999)
    with pytest.raises(ValueError, match="Did you mean 'town'"):
        model.comparables(NEW[:1], same="twon")
    with refused(column="town", setting="before"):
        model.comparables(NEW[:1], before="town")
    with refused(column="year", setting="same"):
        model.comparables(NEW[:1], same="year", before="year")
    with refused(setting="labels"):
        nk.NeighborRegressor().fit(X, Y, labels=[1, 2])


def test_a_column_restricts_only_if_the_model_keeps_it():
    ignoring, keeping = (
        nk.NeighborRegressor(metric, cv=2).fit(X[:30], Y[:30])
        for metric in (nk.Gower({"town": "ignore"}), nk.Gower(weights={"town": 0}))
    )
    with refused(column="town", setting="weights"):
        ignoring.comparables(NEW[:1], same="town")
    assert set(keeping.comparables(NEW[:1], same="town")["town"]) == {NEW[0, "town"]}
    assert keeping.comparables_metric_.weights_["town"] == 0


def test_a_constant_target_has_intervals_without_width():
    model = nk.NeighborRegressor(cv=2).fit(X[:20], np.full(20, 7.0))
    assert_allclose(model.predict_interval(NEW[:3]), 7)
