"""Last in the folder, since new workers have to load everything again."""

import os

import numpy as np
import pandas as pd
import psutil
from sklearn.base import clone

import nearkin as nk
from nearkin.distributed import fit_transform, kneighbors, transform
from nearkin.runtime.progress import listening


def test_dead_workers_lose_and_repeat_no_rows(client, cut, houses, tmp_path):
    armed, doomed = tmp_path / "armed", set(client.run(os.getpid).values())
    victims = [psutil.Process(min(doomed))]

    def kill_one(description, total):
        def advance(steps):
            if description == "Features of the training rows" and victims:
                victims.pop().kill()

        return advance

    def die_when_armed(frame):
        if armed.exists() and os.getpid() in doomed:
            os._exit(1)
        return frame

    ddf = cut(houses, *range(20, 170, 20)).map_partitions(die_when_armed, meta=houses[:0])
    features = nk.NeighborFeatures("mean", weights="metric")
    expected = clone(features).fit_transform(houses.drop(columns="price"), houses["price"])
    neighbors = kneighbors(ddf, None, 3)
    with listening(kill_one):
        fitted = fit_transform(features, ddf, "price")
    assert not victims, "no worker was killed during the fit"
    armed.touch()  # the other worker takes the fitted metric and the features with it
    fitted, again, neighbors = client.compute(
        [fitted, transform(features, ddf), neighbors], sync=True
    )

    assert not doomed & set(client.run(os.getpid).values())
    pd.testing.assert_frame_equal(fitted, pd.DataFrame(expected, houses.index, ["kin_mean_5"]))
    pd.testing.assert_frame_equal(again, fitted)
    positions = nk.NearestNeighbors(3).fit(houses).kneighbors()[1]
    np.testing.assert_array_equal(neighbors["neighbor"], positions.ravel())
