"""Text under Dask gives what one machine gives."""

import pandas as pd
from numpy.testing import assert_array_equal

import nearkin as nk
from nearkin.distributed import fit_transform, kneighbors
from texts import job_titles, reviews


def test_prose_gives_the_neighbours_of_one_machine(client, cut):
    table = pd.DataFrame({"review": [None, *reviews(199)[0]]})
    distances, positions = nk.NearestNeighbors(4).fit(table).kneighbors()
    found = kneighbors(cut(table, 3, 3, 120), n_neighbors=4).compute()
    assert_array_equal(found["neighbor"], positions.ravel())
    assert_array_equal(found["distance"], distances.ravel())


def test_text_gives_the_features_of_one_machine(client, cut):
    titles, pay = job_titles(300)
    table = pd.DataFrame({"title": titles, "review": reviews(300)[0]})
    wanted = nk.NeighborFeatures(cv=2).fit_transform(table, pay)
    found = fit_transform(nk.NeighborFeatures(cv=2), cut(table.assign(y=pay), 70), "y").compute()
    assert_array_equal(found["kin_estimate"], wanted[:, 0])
