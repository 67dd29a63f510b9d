"""No row's features may depend on its own target, its group's, or the future's."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.ensemble import HistGradientBoostingRegressor

import nearkin as nk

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


def test_boosting_cannot_decode_the_target_from_a_few_cells(make):
    X, y = cells(2000)
    codes = X.select(pl.all().rank("dense")).to_numpy()
    inputs = np.hstack([codes, make().fit_transform(X, y)])
    fitted = HistGradientBoostingRegressor(max_iter=40, random_state=0).fit(inputs, y)
    assert np.std(y - fitted.predict(inputs)) > 0.85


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


def test_the_whole_table_is_recognised_despite_duplicates(make):
    X, y = cells()
    features = make()
    expected = features.fit_transform(X, y)
    assert_array_equal(features.transform(X), expected)
    as_new = make(known_rows="new").fit(X, y).transform(X[:100])
    assert_array_equal(features.transform(X[:100]), as_new)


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
    with pytest.raises(ValueError, match="'answer' equals the target"):
        nk.NeighborFeatures().fit(X, y)
    nk.NeighborFeatures(metric=nk.Gower({"answer": "ignore"})).fit(X, y)


def test_a_numeric_copy_declared_categorical_is_refused():
    X = pl.DataFrame({"x": [1, 2, 3], "answer": [1.5, 9.0, 4.0]})
    with pytest.raises(ValueError, match="'answer' equals the target"):
        nk.NeighborFeatures(metric=nk.Gower({"answer": "categorical"})).fit(X, X["answer"])


def copied_rows():
    X, y = continuous(150)
    groups = np.tile(np.arange(150), 4)
    return X[groups], y[groups], groups


def test_copies_leak_without_groups_and_not_with_them(make):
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
    assert (before[days == 0] == 0).all()


def test_rows_after_the_last_time_see_every_row():
    X, y = pl.DataFrame({"t": np.arange(50)}), np.arange(50) + 0.5
    features = nk.NeighborFeatures("mean", 50, weights="metric", time_column="t").fit(X, y)
    assert features.transform(pl.DataFrame({"t": [50, -1]}))[:, 0].tolist() == [y.mean(), 0]


@pytest.mark.parametrize("role", ["group", "time"])
def test_a_missing_group_or_time_is_an_error(role):
    X, y = pl.DataFrame({"x": [1, 2, 3, 4], "r": [1, 1, 2, 2]}), [0.5, 1.5, 2.0, 7.0]
    holed = X.with_columns(r=pl.Series([1, None, 2, 2]))
    features = nk.NeighborFeatures(**{f"{role}_column": "r"})
    with pytest.raises(ValueError, match=f"{role} is missing in row 1 of 'r'"):
        features.fit(holed, y)
    with pytest.raises(ValueError, match=f"{role} is missing in row 1 of 'r'"):
        features.fit(X, y).transform(holed)
    with pytest.raises(ValueError, match="lacks the column 'r'"):
        features.transform(X.drop("r"))


def test_times_need_an_order():
    with pytest.raises(ValueError, match="'t' is categorical, which has no order"):
        nk.NeighborFeatures(time_column="t").fit(pl.DataFrame({"t": ["a", "b"]}), [0.5, 1.0])


def test_a_row_without_a_target_is_nobodys_neighbour():
    X = pl.DataFrame({"x": [0.0, 1.0, 1.1, 5.0]})
    features = nk.NeighborFeatures("nearest", weights="metric", metric=nk.Gower(scale="range"))
    values = features.fit_transform(X, [10.5, None, 30.5, 40.5])
    assert values[:, 0].tolist() == [30.5, 30.5, 10.5, 30.5]


def test_rows_that_see_nothing_are_counted():
    X, y = pl.DataFrame({"x": range(12), "t": [0] * 5 + [1] * 7}), np.arange(12) + 0.5
    assert nk.NeighborFeatures().fit(X, y).model_.count_blind_rows() == 0
    assert nk.NeighborFeatures(time_column="t").fit(X, y).model_.count_blind_rows() == 5
    assert nk.NeighborFeatures().fit(X, y, groups=[1] * 12).model_.count_blind_rows() == 12


@pytest.mark.parametrize("saved", [lambda x: float(f"{x:.15g}"), lambda x: float(np.float32(x))])
def test_rounded_training_rows_are_recognised_and_nearby_rows_are_not(saved):
    X, y = continuous(50)
    features = nk.NeighborFeatures("nearest", weights="metric")
    expected = features.fit_transform(X, y)
    rounded = np.vectorize(saved)(X.to_numpy())
    assert (rounded != X.to_numpy()).any()
    assert_array_equal(features.transform(rounded[::-1]), expected[::-1])
    assert_array_equal(features.transform(X.to_numpy() + 1e-9)[:, 0], y)
