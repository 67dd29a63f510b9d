import numpy as np
import pandas as pd
from numpy.testing import assert_array_equal

import nearkin as nk
from nearkin.distributed import fit_transform, kneighbors
from places import random_place_case


def islands():
    case = random_place_case("date line", ("numeric", "categorical"), n_train=200)
    return pd.DataFrame(case.train)


def test_a_place_gives_the_neighbours_of_one_machine(client, cut):
    table = islands()
    search = nk.NearestNeighbors(4).fit(table)
    assert search.metric_.kinds_["lon"] == "place"
    distances, positions = search.kneighbors()
    found = kneighbors(cut(table, 3, 3, 120), n_neighbors=4).compute()
    assert_array_equal(found["neighbor"], positions.ravel())
    assert_array_equal(found["distance"], distances.ravel())


def test_a_place_gives_the_features_of_one_machine(client, cut):
    table = islands()
    y = pd.Series(np.sin(table["lat"].fillna(0)), name="y")
    wanted = nk.NeighborFeatures().set_output(transform="pandas").fit_transform(table, y)
    found = fit_transform(nk.NeighborFeatures(), cut(table.assign(y=y), 70), "y").compute()
    assert_array_equal(found["kin_estimate"], wanted["kin_estimate"])
