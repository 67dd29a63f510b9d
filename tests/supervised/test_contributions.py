"""Contributions, against Shapley values by their definition."""

from itertools import combinations
from math import comb

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logit
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import nearkin as nk
from nearkin.supervised.contributions import importance
from nearkin.supervised.settings import Runner

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.TableWarning")

RANDOM = np.random.default_rng(0)
N = 400
X = pd.DataFrame(RANDOM.random((N, 6)), columns=[*"abcde", "noise"])
X.insert(3, "kind", RANDOM.choice(["x", "y", "z"], N))
Y = (4 * X["a"] * X["b"] * X["c"] + (X["kind"] == "x") + X["d"] - X["e"] ** 2).to_numpy()
Y = Y + RANDOM.normal(size=N) / 20
CLASSES = np.array(["low", "mid", "top"])[np.digitize(Y, np.quantile(Y, [0.3, 0.7]))]


def exact_shapley(predict, row, background):
    """By every coalition of the columns."""
    names = list(row.index)
    coalitions = [c for size in range(len(names) + 1) for c in combinations(names, size)]
    mixed = pd.concat([background.assign(**row[list(each)]) for each in coalitions])
    means = predict(mixed).reshape(len(coalitions), -1).mean(axis=1)
    worth = dict(zip(map(frozenset, coalitions), means, strict=True))
    values = {"baseline": worth[frozenset()]}
    for name in names:
        values[name] = sum(
            (worth[others | {name}] - worth[others]) / comb(len(names) - 1, len(others))
            for others in worth
            if name not in others
        ) / len(names)
    return pd.Series(values)


@pytest.mark.parametrize("kind", [nk.NeighborRegressor, nk.BlendRegressor])
@pytest.mark.parametrize(("n_columns", "tolerance"), [(4, 1e-9), (7, 0.03)])
def test_they_are_shapley_values(kind, n_columns, tolerance):
    table = X.iloc[:, :n_columns]
    model = kind(cv=2).fit(table[3:], Y[3:])
    found = model.contributions(table[:3])
    assert list(found) == ["baseline", *table]
    assert_allclose(found.sum(axis=1), model.predict(table[:3]))
    background = table[3:].iloc[model.estimate_.background]
    for i in range(3):
        expected = exact_shapley(model.predict, table.iloc[i], background)
        assert_allclose(found.iloc[i], expected, atol=tolerance * Y.std())
    assert_array_equal(model.contributions(table[2:3]), found[2:3])


@pytest.mark.parametrize("kind", [nk.NeighborRegressor, nk.BlendRegressor])
def test_they_find_true_effects_and_give_noise_next_to_nothing(kind):
    model = kind(cv=3).fit(X[20:], Y[20:])
    found = model.contributions(X[:20])
    assert found["noise"].abs().mean() < 0.02 * Y.std()
    assert_allclose(found["d"], X["d"][:20] - X["d"].mean(), atol=0.1)
    assert found["baseline"][0] == pytest.approx(Y.mean(), abs=0.05 * Y.std())
    sizes = importance(model.estimate_, Runner())
    assert (next(iter(sizes)), list(sizes)[-1]) == ("kind", "noise")


@pytest.mark.parametrize("kind", [nk.NeighborClassifier, nk.BlendClassifier])
@pytest.mark.parametrize("labels", [CLASSES, Y > 1], ids=["three", "two"])
def test_for_classes_they_add_up_to_the_predicted_ones_log_odds(kind, labels):
    model = kind(cv=2, weights="metric").fit(X[6:], labels[6:])
    found = model.contributions(X[:6])
    assert_allclose(found.sum(axis=1), logit(model.predict_proba(X[:6]).max(axis=1)), rtol=1e-6)


@pytest.mark.parametrize("kind", [nk.NeighborRegressor, nk.BlendRegressor])
def test_a_place_a_text_and_a_set_are_one_column_each(kind):
    words = RANDOM.choice(["red", "old", "big", "flat", "near", "the", "sea", "town"], (N, 7))
    is_lovely = RANDOM.random(N) < 0.5
    table = pl.DataFrame(
        {
            "id": [f"h{i}" for i in range(N)],
            "lat": 47 + X["a"].to_numpy(),
            "long": -122 - X["b"].to_numpy(),
            "note": [
                " ".join([*w, "lovely" * int(s)]) for w, s in zip(words, is_lovely, strict=True)
            ],
            "extras": [["pool", "shed"][: i % 3] for i in range(N)],
            "baseline": X["noise"].to_numpy(),
            "day": np.arange(N) // 10,
        }
    )
    has_pool = np.arange(N) % 3 > 0
    y = X["a"].to_numpy() + 2 * is_lovely + has_pool
    model = kind(metric=nk.Gower({"note": "text"}), cv=2, time_column="day").fit(table[:-6], y[:-6])
    new = table[-6:].with_columns(day=pl.lit(99))
    found = model.contributions(new)
    assert found.columns == ["baseline", "id", "lat,long", "note", "extras", "baseline_", "day"]
    assert_allclose(found.sum_horizontal(), model.predict(new))
    assert (found["id"] == 0).all()
    assert_allclose(found["note"], 2 * (is_lovely[-6:] - 0.5), atol=0.35)
    assert_allclose(found["extras"], has_pool[-6:] - 2 / 3, atol=0.25)

    odd = new[:2].with_columns(note=pl.Series([None, "zebra"]), extras=pl.Series([["moat"], None]))
    assert_allclose(model.contributions(odd).sum_horizontal(), model.predict(odd))
    assert model.contributions(new[:0]).shape == (0, 7)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas], ids=["pandas", "polars"])
def test_a_users_model_is_explained_by_all_that_it_reads(library, request):
    if library is pl.from_pandas:
        request.getfixturevalue("polars_by_name")
    table = library(X.iloc[:, :5].astype({"kind": "category"}))
    encoder = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    y = Y + 20 * X["d"].to_numpy()
    for own in (make_pipeline(encoder, Ridge(0.01)), Ridge(0.01)):
        ignoring = nk.Gower({"d": "ignore"} if hasattr(own, "steps") else None)
        model = nk.BlendRegressor(own, metric=ignoring, cv=2).fit(table[3:], y[3:])
        found = model.contributions(table[:3])
        assert_allclose(found.to_numpy().sum(axis=1), model.predict(table[:3]))
        assert_allclose(found["d"], 21 * (X["d"][:3] - 0.5), atol=1.5)
        row = X.iloc[0, :5].to_dict()
        assert_allclose(model.contributions(row).row(0), found.to_numpy()[0])


def test_the_columns_of_an_array_go_by_position():
    array = X[["a", "d"]].to_numpy()
    for own in (None, Ridge()):
        model = nk.BlendRegressor(own, cv=2, weights="metric").fit(array, Y)
        found = model.contributions(array[:2] / 2)
        assert found.columns == ["baseline", "0", "1"]
        assert_allclose(found.sum_horizontal(), model.predict(array[:2] / 2))
