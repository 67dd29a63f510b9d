from numpy.testing import assert_array_equal

import nearkin as nk
from nearkin.distributed import transform


def test_intervals_are_those_of_the_whole_table(client, cut, houses):
    model = nk.NeighborRegressor(weights="metric", cv=2, coverage=0.8)
    model.fit(houses.drop(columns="price"), houses["price"])
    found = transform(model, cut(houses, 20, 20), method="predict_interval").compute()
    assert list(found.columns) == ["kin_low", "kin_high"]
    assert_array_equal(found, model.predict_interval(houses, 0.8))
