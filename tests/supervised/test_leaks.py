"""No row's features may depend on its own target, its group's, or the future's."""

import io
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import HistGradientBoostingRegressor

import nearkin as nk
from errors import refused, warned

N = 600
RECIPES = {
    "default": {},
    "plain": {"features": ("nearest", "mean", "median"), "weights": "metric"},
}


@pytest.fixture(params=RECIPES)
def make(request):
    return lambda **more: nk.NeighborFeatures(**RECIPES[request.param], **more)


def continuous(n=N, width=4, seed=0):
    random = np.random.default_rng(seed)
    return pl.DataFrame(random.normal(size=(n, width))), random.normal(size=n)


def cells(n=N, seed=0):
    random = np.random.default_rng(seed)
    return pl.DataFrame(random.choice(list("abcd"), (n, 3))), random.normal(size=n)


def sorted_cells(n=N):
    X, y = cells(n)
    return X, np.sort(y)


def largest_correlation(features, y):
    return max(abs(np.corrcoef(column, y)[0, 1]) for column in features.T)


@pytest.mark.parametrize("table", [continuous, cells, sorted_cells, lambda: continuous(300, 40)])
def test_noise_does_not_become_signal(make, table):
    X, y = table()
    assert largest_correlation(make().fit_transform(X, y), y) < 4 / np.sqrt(len(y))


@pytest.mark.parametrize("route", ["fit_transform", "transform"])
def test_a_booster_trained_on_large_cells_of_noise_does_no_worse_than_chance(make, route):
    (X, y), (new, new_y) = cells(2000), cells(2000, seed=1)
    features = make()
    values = features.fit_transform(X, y)
    values = features.transform(X.reverse())[::-1] if route == "transform" else values
    a, b = (each.select(pl.all().rank("dense")).to_numpy() for each in (X, new))
    booster = HistGradientBoostingRegressor(max_iter=40, random_state=0, early_stopping=True)
    predicted = booster.fit(np.hstack([a, values]), y).predict(
        np.hstack([b, features.transform(new)])
    )
    assert np.std(new_y - predicted) < 1.02 * new_y.std()


def test_large_cells_keep_their_signal():
    (X, noise), effects = cells(2000), np.random.default_rng(1).normal(size=64)
    signal = effects[(X.select(pl.all().rank("dense")).to_numpy() - 1) @ [1, 4, 16]]
    estimate = nk.NeighborFeatures().fit_transform(X, signal + noise)[:, 0]
    assert np.std(estimate - signal) < 0.3 * signal.std()


def through(write, read):
    def route(frame):
        write(frame, buffer := io.BytesIO())
        return read(io.BytesIO(buffer.getvalue()))

    return route


def as_csv(**options):
    return through(
        lambda frame, file: frame.to_csv(file, index=False, **options),
        lambda file: pd.read_csv(file, parse_dates=["when"]),
    )


# Each keeps the index, by which a row's own target is found again.
ROUTES = {
    "sorted": lambda X: X.sort_values("b"),
    "filtered": lambda X: X.iloc[1:][lambda X: X["kind"] != "u"],
    "concatenated": lambda X: pd.concat([X, X.iloc[::2]]),
    "rounded": lambda X: X.round({"a": 2, "b": 2, "c": 2}),
    "milliseconds": lambda X: X.assign(when=X["when"].dt.floor("ms")),
    "float32 CSV": lambda X: as_csv()(X.astype(dict.fromkeys("abc", "float32"))),
    "six decimals": as_csv(float_format="%.6f"),
    "JSON": through(
        lambda X, file: X.to_json(file, date_format="iso"),
        lambda file: pd.read_json(file).astype({"when": "M8[ns]"}),
    ),
    "Parquet": through(pd.DataFrame.to_parquet, pd.read_parquet),
    "xlsx": through(lambda X, file: X.to_excel(file, index=False), pd.read_excel),
    "weight 0": lambda X: X.assign(idle=-X["idle"]),
}


@settings(max_examples=4)
@given(
    seed=st.integers(0, 2**32),
    copies=st.sampled_from([(0.2, 1), (1.0, 1), (0.1, 25)]),
    recipe=st.sampled_from(list(RECIPES)),
)
def test_no_route_lets_a_copied_record_see_its_target(seed, copies, recipe):
    random, n = np.random.default_rng(seed), 150
    X = pd.DataFrame(random.normal(size=(n, 4)), columns=[*"abc", "idle"])
    X["when"] = pd.to_datetime(random.integers(10**18, 2 * 10**18, n) // 1000, unit="us")
    X["kind"] = random.choice(list("uvw"), n)
    X[["a", "kind"]] = X[["a", "kind"]].mask(random.random((n, 2)) < 0.15)
    records = random.permutation([*range(n), *list(range(int(copies[0] * n))) * copies[1]])
    X, y = X.iloc[records].reset_index(drop=True), random.normal(size=n)[records]
    features = nk.NeighborFeatures(**RECIPES[recipe], metric=nk.Gower(weights={"idle": 0}), cv=3)
    values = features.fit_transform(X, y)
    once = np.unique(records, return_index=True)[1]
    assert largest_correlation(values[once], y[once]) < 4 / np.sqrt(n)
    for name, route in ROUTES.items():
        table = route(X)
        assert_array_equal(features.transform(table), values[table.index], err_msg=name)
    others = np.where(records == 0, 50.0, y)
    assert_array_equal(features.fit_transform(X, others)[records == 0], values[records == 0])


def test_a_sorted_table_does_not_bias_ties():
    X, y = pl.DataFrame({"c": ["same"] * 1000}), np.arange(1000) + 0.5
    features = nk.NeighborFeatures("mean", 100, weights="metric").fit(X, y)
    assert 400 < features.transform(X[:1])[0, 0] < 600


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_a_rows_own_target_changes_no_bit_of_its_features(n_classes):
    X, y = continuous(120)
    y = np.arange(120) % n_classes if n_classes else y
    features = nk.NeighborFeatures(("estimate", "nearest", "shares" if n_classes else "mean"))
    before = features.fit_transform(X, y)
    y[7] = (y[7] + 1) % n_classes if n_classes else 100.0
    after = features.fit_transform(X, y)
    assert_array_equal(after[7], before[7])
    assert (after != before).any()


def test_training_rows_get_their_out_of_fold_values_through_transform(make):
    (X, y), (new, _) = continuous(), continuous(50, seed=1)
    features = make()
    expected = features.fit_transform(X, y)
    part = np.random.default_rng(0).permutation(N)[:200]
    assert_array_equal(make().fit(X, y).transform(X), expected)
    assert_array_equal(features.transform(X[part].to_pandas()), expected[part])
    together = features.transform(pl.concat([new, X]))
    assert_array_equal(together, np.vstack([features.transform(new), expected]))


def test_rows_with_sets_and_holes_are_recognised():
    sets = [[f"a{i}", f"b{i % 3}"] if i % 7 else None for i in range(60)]
    X = pl.DataFrame({"s": sets, "n": [None if i == 1 else i // 7 for i in range(60)]})
    features = nk.NeighborFeatures("nearest", weights="metric")
    expected = features.fit_transform(X, np.arange(60) + 0.5)
    assert_array_equal(features.transform(X.reverse()), expected[::-1])


def test_a_rows_features_do_not_depend_on_its_batch(make):
    X, y = cells()
    features = make().fit(X, y)
    assert_array_equal(features.transform(X[:100]), features.transform(X[:-1])[:100])


def test_the_predictors_use_a_rows_copies():
    X, y = continuous(100)
    twice = np.tile(np.arange(100), 2)
    assert np.corrcoef(nk.NeighborRegressor().fit(X[twice], y[twice]).predict(X), y)[0, 1] > 0.7


def test_known_rows_can_be_treated_as_new():
    X, y = continuous(50)
    features = nk.NeighborFeatures("nearest", weights="metric", known_rows="new")
    assert (features.fit_transform(X, y)[:, 0] != y).all()
    assert_array_equal(features.transform(X)[:, 0], y)


@pytest.mark.parametrize(
    "y", [[1.5, 2.5, 4.0, 8.0], ["a", "b", "a", "c"], [True, False, True, True], [0, 1, 1, 0]]
)
def test_a_copy_of_the_target_is_refused(frame, y):
    X = frame({"x": [1, 2, 3, 4], "answer": y})
    with refused(column="answer", setting="kinds"):
        nk.NeighborFeatures().fit(X, y)
    nk.NeighborFeatures(metric=nk.Gower({"answer": "ignore"})).fit(X, y)


PRICES, FLAGS = np.random.default_rng(0).lognormal(size=100), np.arange(100) % 2


@pytest.mark.parametrize(
    ("column", "y"),
    [
        (PRICES.astype(np.float32), PRICES),
        (PRICES.round(4), PRICES),
        (PRICES.round(1), PRICES),
        (np.append(np.nan, PRICES[1:]), PRICES),
        (np.where(FLAGS, "yes", "no"), FLAGS),
        (1 - FLAGS, np.where(FLAGS, "yes", "no")),
    ],
)
def test_a_copy_in_another_form_is_refused(column, y):
    with refused(column="answer", setting="kinds") as caught:
        nk.NeighborFeatures().fit(pd.DataFrame({"x": np.arange(100) % 7, "answer": column}), y)
    assert caught.value.column == "answer"


def test_a_column_that_predicts_the_target_well_is_no_copy():
    X = pd.DataFrame({"count": np.arange(100) % 12, "price": PRICES.round(1)})
    features = nk.NeighborFeatures("nearest", weights="metric")
    for name in X:
        assert features.fit(X, X[name] + FLAGS / 10).metric_.kinds_[name] == "numeric"


@pytest.mark.parametrize("name", ["order_id", "rownames", "index"])
def test_an_identifier_that_is_copied_with_its_rows_stays_out(name):
    copied = np.append(np.arange(100), np.repeat(np.arange(10), 9))
    X = pd.DataFrame({name: copied, "price": PRICES[copied], "flag": FLAGS[copied]})
    features, y = nk.NeighborFeatures("nearest", weights="metric"), copied < 10
    with pytest.warns(nk.TableWarning, match=f"Left '{name}' out"):
        assert features.fit(X, y).metric_.kinds_[name] == "ignore"
    # A customer's number says more than the other columns do, or repeats in rows that differ.
    for other in (X.drop(columns="price"), X.assign(price=np.arange(190) / 7)):
        assert nk.describe_columns(other)["kind"][0] == "numeric"


def test_a_target_in_another_order_is_pointed_out():
    X, y = continuous(30)
    X, y, features = X.to_pandas(), pd.Series(y), nk.NeighborFeatures("mean", weights="metric")
    with pytest.warns(nk.TableWarning, match="matched by position"):
        values = features.fit_transform(X, y[::-1])
    assert_array_equal(values, features.fit_transform(X, y.to_numpy()[::-1]))


def test_a_numeric_copy_declared_categorical_is_refused():
    X = pl.DataFrame({"x": [1, 2, 3], "answer": [1.5, 9.0, 4.0]})
    with refused(column="answer", setting="kinds"):
        nk.NeighborFeatures(metric=nk.Gower({"answer": "categorical"})).fit(X, X["answer"])


def copied_rows():
    """Four similar rows of each customer, with one target."""
    X, y = continuous(150)
    groups = np.tile(np.arange(150), 4)
    return X[groups] + continuous(600, seed=1)[0] / 100, y[groups], groups


def test_related_rows_leak_without_groups_and_not_with_them(make):
    X, y, groups = copied_rows()
    assert largest_correlation(make().fit_transform(X, y), y) > 0.8
    grouped = X.with_columns(who=groups)
    by_column = make(group_column="who")
    expected = by_column.fit_transform(grouped, y)
    assert largest_correlation(expected, y) < 4 / np.sqrt(150)
    assert "who" not in by_column.metric_.weights_
    assert_array_equal(by_column.transform(grouped[:99]), expected[:99])
    by_argument = make().fit(X, y, groups=groups)
    assert_array_equal(by_argument.transform(X[:99]), expected[:99])
    assert_array_equal(by_argument.transform(X[:99], groups=groups[:99]), expected[:99])


def test_a_new_row_sees_nothing_of_its_own_group(make):
    X, y, groups = copied_rows()
    X = X.with_columns(who=groups)
    new = X[:1].with_columns(pl.col("column_0") + 0.01)
    rows = pl.concat([new, new.with_columns(who=pl.lit(-1, pl.Int64))])
    before = make(group_column="who").fit(X, y).transform(rows)
    after = make(group_column="who").fit(X, np.where(groups == 0, 50.0, y)).transform(rows)
    assert_array_equal(after[0], before[0])
    assert (after[1] != before[1]).any()


@pytest.mark.parametrize("group_column", [None, "who"])
def test_later_and_equal_times_change_no_earlier_features(make, group_column):
    X, y = continuous(120)
    days = np.random.default_rng(0).integers(6, size=120)
    X = X.with_columns(day=pl.Series(days).cast(pl.Date), who=np.arange(120) % 9)
    features = make(time_column="day", group_column=group_column, cv=2)
    before = features.fit_transform(X, y)
    assert_array_equal(features.transform(X.reverse()), before[::-1])
    after = features.fit_transform(X, np.where(days >= 3, y + 9, y))
    assert_array_equal(after[days <= 3], before[days <= 3])
    assert (after[days > 3] != before[days > 3]).any()
    first = np.flatnonzero(days == 0)[0]
    assert_array_equal(
        features.fit_transform(X, y + (np.arange(120) == first))[first], before[first]
    )


@pytest.mark.parametrize("group_column", [None, "who"])
@pytest.mark.parametrize("time_column", [None, "day"])
@pytest.mark.parametrize("skew", [lambda y: y, np.exp])
def test_the_estimate_shifts_and_scales_with_the_target(group_column, time_column, skew):
    X, noise = continuous(150, 2)
    y = 10 + skew(X["column_0"].to_numpy() + noise / 4)  # an amount near 0 keeps that origin
    X = X.with_columns(day=np.arange(150) // 40, who=np.arange(150) % 9)
    new = X[::5].with_columns(pl.col("column_0") + 0.3, pl.col("day") * 2 - 1)
    features = nk.NeighborFeatures(group_column=group_column, time_column=time_column, cv=2)
    plain, moved = (
        np.vstack([features.fit_transform(X, each), features.transform(new)])
        for each in (y, 7 * y + 100)
    )
    assert_allclose(moved, 7 * plain + 100, atol=1e-4)


@pytest.mark.parametrize("predictor", [nk.NeighborRegressor, nk.NeighborClassifier])
def test_a_prediction_for_an_earlier_date_uses_nothing_later(predictor):
    X, y = continuous(200, 2)
    X, y = X.with_columns(day=np.arange(200) // 50), (y > 0) * 1
    model, row = predictor(time_column="day", cv=2).fit(X, y), X[120]
    assert model.explain(row)["neighbor"].max() < 100
    method = "predict_proba" if hasattr(model, "classes_") else "predict"
    before = getattr(model, method)(row)
    model.fit(X, np.append(y[:100], 1 - y[100:]))
    assert_array_equal(getattr(model, method)(row), before)


@pytest.mark.parametrize("metric", [None, nk.Gower({"t": "ignore"}), nk.Gower(weights={"t": 0})])
def test_a_rounded_time_is_the_same_and_a_later_one_is_not(metric):
    X, y = continuous(60)
    X = X.with_columns(t=np.arange(60.0))
    features = nk.NeighborFeatures("mean", 60, metric=metric, weights="metric", time_column="t")
    expected = features.fit_transform(X, y)
    assert features.transform(X.with_columns(pl.col("t") + 1e-6)) == pytest.approx(expected)
    assert features.transform(X.with_columns(pl.col("t") + 100)) == pytest.approx(y.mean())


def test_rows_after_the_last_time_see_every_row():
    X, y = pl.DataFrame({"t": np.arange(50)}), np.arange(50) + 0.5
    features = nk.NeighborFeatures("mean", 50, weights="metric", time_column="t").fit(X, y)
    assert features.transform(pl.DataFrame({"t": [50, -1]}))[:, 0].tolist() == [
        y.mean(),
        y[:4].mean(),
    ]


@pytest.mark.parametrize("role", ["group", "time"])
def test_a_missing_group_or_time_is_an_error(role):
    X, y = pl.DataFrame({"x": [1, 2, 3, 4], "r": [1, 1, 2, 2]}), [0.5, 1.5, 2.0, 7.0]
    holed = X.with_columns(r=pl.Series([1, None, 2, 2]))
    features = nk.NeighborFeatures(**{f"{role}_column": "r"})
    with refused(column="r", match="row 1"):
        features.fit(holed, y)
    with refused(column="r", match="row 1"):
        features.fit(X, y).transform(holed)
    with pytest.raises(ValueError, match="lacks the column 'r'"):
        features.transform(X.drop("r"))


def test_times_need_an_order():
    with refused(column="t"):
        nk.NeighborFeatures(time_column="t").fit(pl.DataFrame({"t": ["a", "b"]}), [0.5, 1.0])


def test_a_row_without_a_target_is_nobodys_neighbour():
    X = pl.DataFrame({"x": [0.0, 1.0, 1.1, 5.0]})
    features = nk.NeighborFeatures("nearest", weights="metric", metric=nk.Gower(scale="range"))
    values = features.fit_transform(X, [10.5, None, 30.5, 40.5])
    assert values[:, 0].tolist() == [30.5, 30.5, 10.5, 30.5]


def test_rows_that_see_nothing_are_counted():
    X, y = pl.DataFrame({"x": range(12), "t": [0] * 5 + [1] * 7}), np.arange(12) + 0.5
    assert nk.NeighborFeatures().fit(X, y).n_blind_rows_ == 0
    assert nk.NeighborFeatures(time_column="t").fit(X, y).n_blind_rows_ == 5
    assert nk.NeighborFeatures().fit(X, y, groups=[1] * 12).n_blind_rows_ == 12


def test_few_new_rows_are_taken_for_training_rows():
    (X, y), (new, _) = continuous(), continuous(seed=1)
    found, as_new = (
        nk.NeighborFeatures("mean", weights="metric", known_rows=rule).fit(X, y).transform(new)
        for rule in ("out_of_fold", "new")
    )
    assert np.mean(found != as_new) < 0.02


def customers(seed, as_text, spread=1.0):
    random, who = np.random.default_rng(seed), np.repeat(np.arange(150), 4)
    ids = random.permutation(150)[who] + 1000 * seed
    X = pl.DataFrame({"age": random.integers(18, 99, 150)[who], "x": random.normal(size=600)})
    y = X["x"] + X["age"] / 20 + spread * random.normal(size=150)[who] + random.normal(size=600) / 2
    return X.with_columns(who=pl.Series(ids).cast(str if as_text else int)), y


@pytest.mark.parametrize("as_text", [False, True])
def test_repeated_entities_are_named_and_new_ones_pointed_out(as_text):
    features = nk.NeighborFeatures("mean", weights="metric")
    with warned(column="who", setting="group_column"):
        features.fit(*customers(0, as_text))
    with warned(column="who", setting="group_column"):
        features.transform(customers(1, as_text)[0])
    with warnings.catch_warnings(action="error"):
        features.transform(customers(0, as_text)[0])
        assert features.fit(*customers(0, as_text, spread=0)).entity_column_ is None
        features.set_params(group_column="who").fit(*customers(0, as_text))


@pytest.mark.parametrize(("n_rows", "n_copies"), [(500, 15), (1000, 19), (1000, 8)])
def test_oversampling_is_told_from_the_cells_of_a_coarse_table(n_rows, n_copies):
    X = pl.DataFrame(np.random.default_rng(0).choice(list("abcd"), (n_rows, 4)))
    rows = np.append(np.arange(n_rows), np.repeat(np.arange(n_rows // 20), n_copies))
    y = rows < n_rows // 20
    assert np.corrcoef(nk.NeighborFeatures().fit_transform(X[rows], y)[:, 0], y)[0, 1] < 0.15


def test_single_back_dated_rows_get_their_own_period_within_the_memory_budget(monkeypatch):
    monkeypatch.setattr("nearkin.supervised.model._KEPT_CELLS", 300)
    random = np.random.default_rng(0)
    X = pl.DataFrame({"x": random.random(80), "t": np.arange(80.0) // 2})
    model = nk.NeighborRegressor(weights="metric", cv=2, time_column="t").fit(
        X, X["x"] ** 2 + X["t"]
    )
    new = X.sample(20, seed=0).with_columns(x=0.5)
    assert pl.concat(map(model.new_columns, new.iter_slices(1))).equals(model.new_columns(new))
    sizes = [each.n_cells for each in model.model_._fold_models.values()]
    assert len(sizes) > 1
    assert sum(sizes) <= 300
