"""The cyclic and spelling kinds. tests/metrics and tests/search compare them with their twins."""

import datetime as dt

import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import nearkin as nk

MONDAY = dt.datetime(2024, 1, 1)


@pytest.mark.parametrize(
    ("cells", "kind", "wanted"),
    [
        ([dt.time(23, 50), dt.time(0, 10), dt.time(11, 50)], None, [0, 1 / 36, 1]),
        ([dt.time(23, 50), dt.time(0, 10), dt.time(12)], "datetime", [0, 1, 0.5]),
        ([dt.time(1), dt.time(13), dt.time(4)], ("cyclic", 12), [0, 0, 0.5]),
        ([12, 1, 6, 24], ("cyclic", 12), [0, 1 / 6, 1, 0]),
        ([350, -10, 80, -1e-20], ("cyclic", 360), [0, 0, 0.5, 1 / 18]),
        (["23", "1", "23", "1", "11"], ("cyclic", 24), [0, 1 / 6, 0, 1 / 6, 1]),
        ([MONDAY + dt.timedelta(n) for n in (0, 6, 14)], ("cyclic", 168), [0, 2 / 7, 0]),
        (
            ["Jonathan Smith", "Jonathon Smyth", "SMITH, Jonathan", "Ann Lee"],
            "spelling",
            [0, 4 / 7, 0, 1],
        ),
    ],
)
def test_distances_before_and_after_saving_and_cloning(cells, kind, wanted, tmp_path):
    table = pl.DataFrame({"x": cells}, strict=False)
    nk.save(nk.NearestNeighbors(metric=nk.Gower({"x": kind})).fit(table), tmp_path / "model")
    metric = nk.load(tmp_path / "model").metric_
    for each in (nk.Gower({"x": kind}).fit(table), metric, clone(metric).fit(table)):
        assert_allclose(each.pairwise(table)[0], wanted, atol=1e-12)


def test_times_of_day_have_an_order_as_the_time_column():
    X = pd.DataFrame({"at": [dt.time(hour) for hour in range(24)]})
    features = nk.NeighborFeatures("nearest", weights="metric", time_column="at").fit(X, range(24))
    assert features.metric_.kinds_ == {"at": "datetime"}
