import datetime as dt
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import nearkin as nk
from nearkin.distributed import fit_transform, kneighbors
from nearkin.distributed.summaries import merge_summaries, thinned
from nearkin.table.summary import Summary
from tables import random_case


def assert_as_one_machine(result, reference, queries, k, metric=None):
    distances, positions = nk.NearestNeighbors(k, metric).fit(reference).kneighbors(queries)
    found = result.compute()
    assert list(found) == ["query", "rank", "neighbor", "distance"]
    assert found.dtypes.equals(result.dtypes)
    np.testing.assert_array_equal(found["query"], np.repeat(np.arange(len(distances)), k))
    np.testing.assert_array_equal(found["rank"], np.tile(np.arange(k) + 1, len(distances)))
    np.testing.assert_array_equal(found["neighbor"], positions.ravel())
    np.testing.assert_array_equal(found["distance"], distances.ravel())


@pytest.mark.parametrize(
    "metric",
    [
        nk.Gower(),
        nk.Gower(scale="rank", weights="balanced"),
        nk.Gower(missing="skip"),
        nk.CosineJaccard(weights="balanced"),
    ],
    ids=repr,
)
def test_every_kind_gives_the_neighbours_of_one_machine(client, cut, metric):
    case = random_case(levels=3)
    reference, queries = pd.DataFrame(case.train), pd.DataFrame(case.query)
    reference.loc[299, ["numeric0", "categorical2"]] = 1e3, "c5"
    metric = metric.set_params(kinds=case.kinds)
    result = kneighbors(
        cut(reference, 0, 2, 2, 90, 91, 250), cut(queries, 0, 7, 7), 6, metric=metric
    )
    assert_as_one_machine(result, reference, queries, 6, metric)


def test_ties_go_to_the_lower_position_and_a_row_is_left_out_by_position(client, cut):
    frame = pd.DataFrame({"x": np.arange(60) % 3})
    assert_as_one_machine(kneighbors(cut(frame, *range(0, 60, 7)), None, 25), frame, None, 25)


def test_slots_that_no_row_can_fill(cut):
    frame = pd.DataFrame({"x": [1, np.nan, 3], "y": [np.nan, 2, 5]})
    metric = nk.Gower(missing="skip")
    for parts in (cut(frame), cut(frame, 1)):
        assert_as_one_machine(kneighbors(parts, parts, 5, metric=metric), frame, frame, 5, metric)
    assert len(kneighbors(cut(frame), cut(frame[:0], 0)).compute()) == 0


def test_levels_and_sparse_columns_outside_the_sample_are_found(cut, monkeypatch):
    monkeypatch.setattr("nearkin.distributed.summaries._SAMPLE_ROWS", 20)
    n = 200
    columns = {
        "x": np.random.default_rng(0).normal(size=n),
        "late": [None] * (n - 2) + ["b", "a"],
        "town": ["Ayr", "Bath"] * 70 + ["AYR", "Cork", "Cork"] + ["Bath"] * 57,
        "steps": [i * i % 41 for i in range(n)],
        "tags": [["z"], [], None, ["a", "z"]] * 49 + [["q"], ["q", "a"], ["r"], []],
        "never": [None] * n,
    }
    frame, metric = pd.DataFrame(columns, dtype=object), nk.Gower({"steps": "ordinal"})
    expected = nk.NearestNeighbors(3, metric).fit(frame).kneighbors()
    found = kneighbors(cut(frame, 90, 90, 150), None, 3, metric=metric).compute()
    np.testing.assert_array_equal(found["neighbor"], expected[1].ravel())
    np.testing.assert_allclose(found["distance"], expected[0].ravel(), rtol=1e-12)


def test_date_and_decimal_cells_that_dask_makes_text():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "day": [
                dt.date(2024, 1, 1) + dt.timedelta(int(n)) for n in random.integers(90, size=40)
            ],
            "cost": [Decimal(int(n)) / 100 for n in random.integers(9999, size=40)],
        }
    )
    y, ddf = random.normal(size=40), dd.from_pandas(frame, npartitions=3)
    assert set(map(str, ddf.dtypes)) == {"string"}
    assert_as_one_machine(kneighbors(ddf, None, 3), frame, None, 3)
    features = nk.NeighborFeatures("mean", weights="metric")
    found = fit_transform(features, dd.from_pandas(frame.assign(y=y), npartitions=3), "y")
    assert features.metric_.kinds_ == {"day": "datetime", "cost": "numeric"}
    np.testing.assert_array_equal(found.compute(), features.fit_transform(frame, y))


def test_bad_input_is_refused_at_the_call(client, cut):
    frame = pd.DataFrame({"x": [1.0, 2.0], "y": [1.0, np.inf]})
    good = cut(frame[["x"]], 1)
    with pytest.raises(TypeError, match="queries must be a Dask DataFrame"):
        kneighbors(good, frame)
    with pytest.raises(ValueError, match="no rows"):
        kneighbors(cut(frame[:0], 0), good)
    with pytest.raises(ValueError, match="lacks the column 'y'"):
        kneighbors(cut(frame), good)
    with pytest.raises(ValueError, match="'y' holds infinity"):
        kneighbors(cut(frame, 1))
    with pytest.raises(ValueError, match="weights names the column 'z'"):
        kneighbors(good, metric=nk.Gower(weights={"z": 1}))


def test_a_thinned_summary_keeps_extremes_common_values_the_mean_and_nearly_the_ranks():
    random = np.random.default_rng(0)
    column = np.where(random.random(40_000) < 0.2, 1.0, random.lognormal(0, 2, 40_000))
    parts = [Summary(*np.unique(part, return_counts=True), 1) for part in np.split(column, 4)]
    summary = thinned(merge_summaries([thinned(part, 1000) for part in parts]), 1000)
    assert len(summary.values) <= 1000
    assert (np.diff(summary.values) > 0).all()
    assert (summary.counts.sum(), summary.n_missing) == (40_000, 4)
    assert summary.values[[0, -1]].tolist() == [column.min(), column.max()]
    assert summary.counts[summary.values == 1] == np.sum(column == 1)
    assert summary.values @ summary.shares == pytest.approx(column.mean(), rel=1e-12)
    below = np.searchsorted(np.sort(column), summary.values, "right") / 40_000
    assert np.abs(np.cumsum(summary.shares) - below).max() <= 2 * 4 / 1000


def test_thinning_keeps_the_range_without_wild_values():
    ordinary = np.random.default_rng(0).random(5000)
    column = np.append(ordinary, [999999] * 10)
    summary = thinned(Summary(*np.unique(column, return_counts=True), 0), 100)
    assert summary.values[[0, -2]].tolist() == [ordinary.min(), ordinary.max()]


def test_thinning_leaves_complete_rows_exact_and_holes_close(cut):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(6000, 2)), columns=["x", "y"])
    parts, queries = cut(frame, 2500, 4000), frame[:30] + 0.01
    assert_as_one_machine(kneighbors(parts, cut(queries), 3, max_distinct=1000), frame, queries, 3)
    queries.loc[:, "y"] = np.nan
    exact = nk.NearestNeighbors(3).fit(frame).kneighbors(queries)[0].ravel()
    close = kneighbors(parts, cut(queries), 3, max_distinct=1000)["distance"].compute()
    assert 0 < np.abs(close - exact).max() <= 2 * (4 / 1000) ** 2
    assert_as_one_machine(kneighbors(parts, cut(queries), 3, max_distinct=None), frame, queries, 3)
