"""A place in the learned weights, and `within` for comparables."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import LinearRegression

import nearkin as nk
from errors import refused
from places import allowed, kilometres
from tables import START

PLACE = ("lat", "long")
NEAR = {PLACE: 2, "sold": dt.timedelta(days=365), "sqft": 300}


@pytest.fixture(scope="module")
def county():
    """Made-up sales in a county 60 km wide, whose prices follow the latitude far more."""
    random, n = np.random.default_rng(0), 1600
    table = pl.DataFrame(
        {
            "lat": random.normal(47.5, 0.08, n),
            "long": random.normal(-122.2, 0.12, n),
            "sqft": random.integers(700, 3000, n),
            "sold": [START + dt.timedelta(days) for days in random.integers(900, size=n).tolist()],
        }
    )
    price = 3 * table["lat"] + np.sin(30 * table["lat"]) / 3 + table["sqft"].log() / 2
    model = nk.NeighborRegressor().fit(table[100:], (price + random.normal(0, 0.05, n))[100:])
    return model, table[100:], table[:100]


def test_a_place_has_one_learned_weight(county):
    model, _, _ = county
    for metric in (model.metric_, model.comparables_metric_):
        assert metric.weights_.keys() == {PLACE, "sqft", "sold"}
        assert next(iter(metric.shares())) == PLACE


def test_comparables_are_near_in_the_longitude_too(county):
    model, _, new = county
    found = model.comparables(new)
    pairs = zip(new[found["query"]][PLACE].rows(), found[PLACE].rows(), strict=True)
    assert np.mean([kilometres(*pair) > 10 for pair in pairs]) < 0.02
    assert "lat,long" in found["difference_1"]


def test_comparables_within_two_kilometres_and_a_year(county):
    model, train, new = county
    found = model.comparables(new, 3, within=NEAR)
    plain = [each.rename({"long": "lon"}).to_dict(as_series=False) for each in (new, train)]
    limits = {("lat", "lon"): 2, "sold": NEAR["sold"], "sqft": 300}
    distances = np.where(
        allowed(*plain, limits), model.comparables_metric_.pairwise(new, train), np.inf
    )
    nearest = np.argsort(distances, axis=1, kind="stable")[:, :3]
    is_filled = np.take_along_axis(distances, nearest, 1) < np.inf
    assert 0.3 < is_filled.mean() < 1
    assert_array_equal(found["query"], np.nonzero(is_filled)[0])
    assert_array_equal(found["match"], nearest[is_filled])


def test_comparables_need_a_pair_that_was_a_place(county):
    model, _, new = county
    with refused(column="lat", setting="kinds"):
        model.comparables(new, within={("lat", "sqft"): 2})


def test_a_target_that_follows_the_longitude_alone_keeps_the_place():
    random = np.random.default_rng(0)
    table = pl.DataFrame(random.uniform(0, 1, (300, 14)), [*PLACE, *"abcdefghijkl"])
    y = np.sin(9 * table["long"]) + random.normal(0, 0.1, 300)
    assert nk.NeighborFeatures().fit(table, y).metric_.shares()[PLACE] > 0.8


def test_a_weight_search_tries_one_weight_for_a_place(county):
    _, _, table = county
    search = nk.WeightSearch(nk.NeighborFeatures(), LinearRegression(), n_iter=3, cv=2)
    search.fit(table.drop("sold"), table["lat"] * table["sqft"])
    assert search.trials_.columns[3:] == ["weight_lat,long", "weight_sqft"]
    assert search.trials_.row(0)[3:] == (1, 1)
