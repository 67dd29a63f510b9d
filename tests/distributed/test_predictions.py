import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import nearkin as nk
from nearkin.distributed import transform


def test_intervals_are_those_of_the_whole_table(client, cut, houses):
    model = nk.NeighborRegressor(weights="metric", cv=2, coverage=0.8)
    model.fit(houses.drop(columns="price"), houses["price"])
    found = transform(model, cut(houses, 20, 20), method="predict_interval").compute()
    assert list(found.columns) == ["kin_low", "kin_high"]
    assert_array_equal(found, model.predict_interval(houses, 0.8))


def test_a_blend_runs_on_workers(client, cut, houses):
    model = nk.BlendRegressor(weights="metric", cv=2)
    model.fit(houses.drop(columns="price"), houses["price"])
    found = transform(model, cut(houses, 20, 20)).compute()
    assert_array_equal(found["kin_prediction"], model.predict(houses))


@pytest.mark.filterwarnings("ignore:The .future.infer_string")
@pytest.mark.parametrize("infers_strings", [True, False])
def test_new_columns_of_text_can_be_written_to_parquet(cut, houses, tmp_path, infers_strings):
    houses = houses.drop(columns="extras").astype({"town": "string"})
    classifier = nk.NeighborClassifier(weights="metric", cv=2)
    classifier.fit(houses.drop(columns="town"), houses["town"])
    imputer = nk.NeighborImputer(mark=True).fit(houses)
    for model, name in ((classifier, "kin_prediction"), (imputer, "kin_filled")):
        with pd.option_context("future.infer_string", infers_strings):
            transform(model, cut(houses, 20, 20)).to_parquet(tmp_path / name)
            expected = model.new_columns(houses)[name].fillna("")
            found = pd.read_parquet(tmp_path / name)[name].fillna("")
        assert found.tolist() == expected.tolist()
