import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import nearkin as nk
from errors import refused
from nearkin.distributed import fit_transform, tasks, transform

EDGES = (0, 9, 9, 25, 100)


def plain(**parameters):
    return nk.NeighborFeatures(("nearest", "mean"), weights="metric", **parameters)


def assert_same(result, expected, like):
    found = result.compute()
    assert found.index.equals(like.index)
    assert found.dtypes.equals(result.dtypes)
    np.testing.assert_array_equal(found.to_numpy(), np.reshape(expected, (len(like), -1)))


@pytest.mark.parametrize(
    "features",
    [
        nk.NeighborFeatures(("estimate", "nearest"), cv=3),
        plain(group_column="agent"),
        plain(time_column="day"),
        plain(group_column="agent", time_column="day", metric=nk.CosineJaccard()),
    ],
    ids=["folds", "groups", "time", "both"],
)
def test_the_values_and_the_model_are_those_of_one_machine(client, cut, houses, features):
    houses.iloc[30, -1] = np.nan
    alone, ddf = clone(features), cut(houses, *EDGES)
    expected = alone.fit_transform(houses.drop(columns="price"), houses["price"])
    result = fit_transform(features, ddf, "price")
    assert list(result.columns) == list(alone.get_feature_names_out())
    assert_same(result, expected, houses)
    assert_same(transform(features, ddf), alone.transform(houses), houses)
    new = houses.assign(area=houses["area"] + 0.5, agent=houses["agent"] + 6)
    assert_same(transform(features, cut(new, 50)), alone.transform(new), new)


def test_classes_whose_categories_differ_between_partitions(houses):
    houses["price"] = np.repeat([30, 10, 20], [60, 60, 50])
    ddf = dd.from_pandas(houses.drop(columns="extras").sort_index(), npartitions=4)
    ddf = ddf.astype({"price": "category", "town": "category"})
    whole, features = ddf.compute(), nk.NeighborFeatures("shares", weights="metric")
    expected = clone(features).fit_transform(whole.drop(columns="price"), whole["price"])
    result = fit_transform(features, ddf, "price")
    assert result.divisions == ddf.divisions
    assert_same(result, expected, whole)


def test_kept_columns_stay_as_they_were(client, cut, houses):
    features, ddf = plain(keep_columns=True), cut(houses, *EDGES)
    fitted = fit_transform(features, ddf, "price").compute()
    pd.testing.assert_frame_equal(fitted, features.transform(houses))
    pd.testing.assert_frame_equal(fitted[list(houses)], houses)
    pd.testing.assert_frame_equal(transform(features, ddf).compute(), fitted)


def test_the_training_table_is_read_once(houses):
    readings = []
    ddf = dd.from_map(lambda _: readings.append(1) or houses, [0], meta=houses[:0])
    assert len(fit_transform(plain(keep_columns=True), ddf, "price").compute()) == len(houses)
    assert len(readings) == 1


@pytest.mark.parametrize(
    ("estimator", "target", "method", "names"),
    [
        (nk.NeighborRegressor(weights="metric", cv=2), "price", None, ["kin_prediction"]),
        (nk.NeighborClassifier(weights="metric", cv=2), "size", None, ["kin_prediction"]),
        (
            nk.NeighborClassifier(weights="metric", cv=2),
            "size",
            "predict_proba",
            ["kin_probability_large", "kin_probability_small"],
        ),
        (nk.LandmarkEmbedding(4), "price", None, None),
        (nk.BourgainEmbedding(), "price", None, None),
        (nk.EmbeddedKMeans(2), "price", "predict", ["kin_cluster"]),
    ],
    ids=lambda value: type(value).__name__ if hasattr(value, "fit") else "",
)
def test_other_estimators(client, cut, houses, estimator, target, method, names):
    houses["size"] = np.where(houses["price"] > 30, "large", "small")
    estimator.fit(houses.drop(columns=["price", "size"]), houses[target])
    ddf = cut(houses, *EDGES)
    result = transform(estimator, ddf, method=method)
    assert list(result.columns) == (names or list(estimator.get_feature_names_out()))
    default_method = "predict" if names else "transform"
    expected = getattr(estimator, method or default_method)(houses)
    assert_same(result, expected, houses)
    assert estimator.n_jobs == -1


def test_a_weight_search_predicts_through_its_features(cut, houses):
    X = houses[["area", "agent"]].fillna(0)
    search = nk.WeightSearch(plain(), Ridge(), n_iter=2, cv=2).fit(X, houses["price"])
    found = transform(search, cut(X, *EDGES)).compute()
    np.testing.assert_allclose(found["kin_prediction"], search.predict(X), rtol=1e-12)


def test_transform_is_lazy_and_keeps_the_model_as_it_was(houses):
    X, readings = houses[["area", "agent"]], []
    embedding = nk.LandmarkEmbedding(2).fit(X)
    ddf = dd.from_map(lambda i: readings.append(i) or X, [0, 1], meta=X[:0])
    result, expected = transform(embedding, ddf), embedding.transform(X)
    embedding.fit(X[:10])
    assert not readings
    beside = ddf.assign(first=result[result.columns[0]]).compute()
    np.testing.assert_array_equal(beside["first"], np.tile(expected[:, 0], 2))


def test_parquet_files_that_dask_reads_several_to_a_partition(tmp_path, houses):
    houses = houses.drop(columns="extras").reset_index(drop=True)
    for i in range(6):
        houses[i * 30 : i * 30 + 30].to_parquet(tmp_path / f"{i}.parquet")
    ddf, features = dd.read_parquet(tmp_path)[["agent", "price"]], plain()
    expected = clone(features).fit_transform(houses[["agent"]], houses["price"])
    fitted, again = dask.compute(fit_transform(features, ddf, "price"), transform(features, ddf))
    np.testing.assert_array_equal(fitted, expected)
    in_parts = [features.transform(part) for part in (houses[:1], houses[1:])]
    np.testing.assert_array_equal(again, np.vstack(in_parts))


def test_a_hive_folder_as_the_time(tmp_path, houses):
    houses = houses[["area", "price"]].assign(year=np.repeat([998, 999, 2024], [60, 60, 50]))
    houses.to_parquet(tmp_path / "sales", partition_cols=["year"], index=False)
    ddf, features = dd.read_parquet(tmp_path / "sales"), plain(time_column="year")
    found, whole = fit_transform(features, ddf, "price").compute(), ddf.compute()
    assert whole["year"].dtype == "category"
    X = whole.drop(columns="price").astype({"year": int})
    np.testing.assert_array_equal(found, clone(features).fit_transform(X, whole["price"]))
    np.testing.assert_array_equal(transform(features, ddf).compute(), found)


def test_a_table_too_large_for_a_worker_is_refused(client, cut, houses, monkeypatch):
    monkeypatch.setattr(tasks, "_PEAK_FACTOR", 10**12)
    with pytest.raises(MemoryError, match="Each worker needs about"):
        fit_transform(plain(), cut(houses), "price")


def test_bad_input_is_refused_at_the_call(cut, houses):
    ddf = cut(houses, 50)
    with pytest.raises(ValueError, match="Did you mean 'price'"):
        fit_transform(plain(), ddf, "prise")
    with pytest.raises(TypeError, match="target must be the name"):
        fit_transform(plain(), ddf, ddf["price"])
    with pytest.raises(ValueError, match="group_column names the column 'price'"):
        fit_transform(plain(group_column="price"), ddf, "price")
    with pytest.raises(ValueError, match="'copy' equals the target"):
        fit_transform(plain(), cut(houses.assign(copy=houses["price"])), "price")
    with pytest.raises(ValueError, match="already has a column 'kin_nearest'"):
        fit_transform(plain(keep_columns=True), ddf.assign(kin_nearest=1), "price")
    with pytest.raises(NotFittedError):
        transform(plain(), ddf)
    with pytest.raises(TypeError, match="step by step"):
        transform(make_pipeline(plain()), ddf)
    embedding = nk.LandmarkEmbedding(2).fit(houses)
    with pytest.raises(ValueError, match="lacks the column 'town'"):
        transform(embedding, ddf.drop(columns="town"))
    with refused(setting="method"):
        transform(embedding, ddf, method="predict")
    with pytest.raises(TypeError, match="must be a Dask DataFrame"):
        transform(embedding, houses)
