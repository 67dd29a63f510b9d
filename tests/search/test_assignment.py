"""Matching without replacement, against `linear_sum_assignment` on the whole matrix."""

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linear_sum_assignment

import nearkin as nk
from errors import refused, warned


@pytest.fixture(params=["dense", "by candidates"])
def solver(request, monkeypatch):
    if request.param != "dense":
        monkeypatch.setattr("nearkin.search.assignment._MAX_DENSE_CELLS", -1)
        monkeypatch.setattr("nearkin.search.assignment._N_SPARE", 1)


def people(random, n, shift=0.0, decimals=3):
    size = np.round(random.normal(shift, size=n), decimals)
    size[1:][random.random(n - 1) < 0.1] = np.nan
    return pl.DataFrame(
        {
            "size": size,
            "age": np.round(random.normal(shift, size=n), decimals),
            "town": random.choice(list("abc"), n),
            "year": random.integers(5, size=n),
        }
    )


def best_total(distances, k):
    """For the whole matrix: how many queries get a first match, a second, ..., and the total."""
    slots = np.tile(distances, (k, 1))
    ranks = np.repeat(np.arange(k), len(distances))
    no_match = np.repeat(1e4 * (k - ranks)[:, None], len(slots), axis=1)
    chosen, rows = linear_sum_assignment(np.hstack([slots, no_match]))
    is_match = rows < distances.shape[1]
    total = slots[chosen[is_match], rows[is_match]].sum()
    return np.bincount(ranks[chosen[is_match]], minlength=k), total


@pytest.mark.filterwarnings("ignore::nearkin.TableWarning")
@pytest.mark.parametrize("seed", range(40))
def test_matches_are_those_of_the_whole_matrix(solver, seed):
    random = np.random.default_rng(seed)
    decimals = random.choice([0, 3])
    table = people(random, random.integers(5, 120), 0, decimals)
    is_own = seed % 5 == 0
    query = table if is_own else people(random, random.integers(1, 60), seed % 3, decimals)
    metric = nk.CosineJaccard() if seed % 4 == 0 else nk.Gower()
    k = int(random.integers(1, 4))

    distances = nk.NearestNeighbors(1, metric).fit(table).metric_.pairwise(query, table)
    own, other = ({name: each[name].to_numpy() for name in each.columns} for each in (query, table))
    barred = {
        "same": ("town", own["town"][:, None] != other["town"]),
        "before": ("year", own["year"][:, None] <= other["year"]),
        "within": ({"age": 1.0005}, np.abs(own["age"][:, None] - other["age"]) > 1.0005),
        "radius": (0.2, distances > 0.2),
    }
    limits = {}
    for name, (value, is_barred) in barred.items():
        if random.random() < 0.3:
            limits[name] = value
            distances[is_barred] = np.inf
    distances[np.isnan(distances)] = np.inf
    if is_own:
        np.fill_diagonal(distances, np.inf)

    found = nk.similar(table, None if is_own else query, k, metric, replace=False, **limits)
    assert found["query"].unique(maintain_order=True).to_list() == list(range(len(query)))
    pairs = found.drop_nulls("match")
    assert pairs["match"].is_unique().all()
    assert_array_equal(pairs["distance"], distances[pairs["query"], pairs["match"]])
    assert pairs.equals(pairs.sort("query", "distance", "match"))
    counts, total = best_total(distances, k)
    assert_array_equal(np.bincount(pairs["rank"], minlength=k + 1)[1:], counts)
    assert_allclose(pairs["distance"].sum(), total, atol=1e-7)


def test_treated_rows_get_controls_of_their_own(solver):
    random = np.random.default_rng(0)
    controls, treated = people(random, 429), people(random, 185, shift=1.5)
    assert nk.similar(controls, treated, 1)["match"].n_unique() < 100
    found = nk.similar(controls, treated, replace=False)
    assert len(found) == found["match"].n_unique() == 185


def test_the_nearest_row_goes_to_the_query_that_needs_it_more(solver):
    found = nk.similar(pl.DataFrame({"x": [0, 10]}), pl.DataFrame({"x": [4, 1]}), replace=False)
    assert found["match"].to_list() == [1, 0]


def test_a_row_without_a_match_is_reported(solver, frame):
    table = frame({"x": [0, 10, 50], "town": ["a", "b", "c"], "code": [2**62 + 1, 2**62 + 3, 5]})
    query = frame({"x": [2, 1, 10], "town": ["a", "a", "b"], "code": [0, 0, 0]})
    metric = nk.Gower({"code": "ignore"})
    with warned(match="1 of 3 rows: 0"):
        found = nk.similar(table, query, metric=metric, same="town", replace=False)
    assert type(found) is type(table)
    found = nw.from_native(found)
    assert found["query"].to_list() == [0, 1, 2]
    assert all(found[name].is_null()[0] for name in found.columns[1:])
    assert found[1:].select("match", "rank", "code").rows() == [
        (0, 1, 2**62 + 1),
        (1, 1, 2**62 + 3),
    ]


def test_no_row_has_a_match(solver):
    table = pd.DataFrame({"x": [0, 10]}, index=["u", "v"])
    query = pd.DataFrame({"x": [4, 5]}, index=["p", "q"])
    with warned():
        found = nk.similar(table, query, radius=0.1, replace=False)
    assert found["query"].tolist() == ["p", "q"]
    assert found["match"].isna().all()
    assert nk.similar(table, query[:0], replace=False).empty


def test_a_radius_also_limits_matches_with_replacement():
    table = pl.DataFrame({"x": [0, 1, 2, 10]})
    found = nk.similar(table, {"x": 0}, metric=nk.Gower(scale="range"), radius=0.1)
    assert found["match"].to_list() == [0, 1]


@pytest.mark.parametrize("given", [{"radius": -1}, {"radius": np.nan}, {"replace": "no"}])
def test_refusals(given):
    with refused(setting=next(iter(given))):
        nk.similar(pl.DataFrame({"x": [0, 1]}), **given)


def test_types_stay_beside_a_row_without_a_match():
    table = pd.DataFrame({"x": [0.0, 9.0], "band": pd.cut([1, 5], [0, 2, 6])})
    with warned():
        found = nk.similar(table[:1], table, replace=False)
    assert found[list(table)].dtypes.equals(table.dtypes)
