"""The search with a place, and under `within`, against a sort of the whole matrix."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import naive
import nearkin as nk
from errors import refused
from nearkin.search import index as index_module
from nearkin.search import row_index, stages
from places import PAIR, REGIONS, allowed, place_cases, random_place_case
from tables import START, Case, make_table

METRICS = {
    "skip": lambda case: nk.Gower(case.kinds, case.weights, missing="skip"),
    "expected": lambda case: nk.Gower(case.kinds, case.weights),
    "cosine": lambda case: nk.CosineJaccard(case.kinds, case.weights),
}
KINDS = ("numeric", "datetime", "categorical", "cyclic")
PERIODS = {"cyclic3": 24}
SALES = make_table(
    {
        "lat": [0.0, 0.0, 0.0, 0.0],
        "lon": [179.9, -179.9, 179.0, 179.95],
        "sold": [START + dt.timedelta(days) for days in (0, 365, 10, 366)],
        "sqft": [1000, 1300, 900, 1301],
        "town": ["Ash", "Ash", "Elm", "Elm"],
    }
)


@pytest.fixture(params=["auto", "tree", "scan", "bins"])
def strategy(request, monkeypatch):
    def make_index(*arguments, **options):
        return index_module.Index(*arguments, strategy=request.param, **options)

    monkeypatch.setattr(row_index, "Index", make_index)


def check(case, metric, within, k=7, **restrictions):
    """The k nearest and those within a radius are exactly the allowed ones of the matrix."""
    train, query = make_table(case.train), make_table(case.query)
    search = nk.NearestNeighbors(k, metric, within=within, **restrictions).fit(train)
    matrix = search.metric_.pairwise(query, train)
    is_allowed = allowed(case.query, case.train, within, PERIODS)
    if same := restrictions.get("same"):
        is_allowed &= [
            [a == b and a is not None for b in case.train[same]] for a in case.query[same]
        ]
    matrix = np.where(is_allowed, matrix, np.nan).tolist()
    distances, positions = search.kneighbors(query)
    wanted_distances, wanted_positions = naive.nearest(matrix, k)
    assert_array_equal(positions, wanted_positions)
    assert_array_equal(distances, wanted_distances)
    found = search.radius_neighbors(query, 0.3, return_distance=False)
    wanted = [[position for _, position in row] for row in naive.within(matrix, 0.3)]
    assert [row.tolist() for row in found] == wanted
    return is_allowed


@pytest.mark.parametrize("metric", METRICS)
@given(case=place_cases(), limit=st.sampled_from([None, 0, 7, 130, 3000, 30_000]))
def test_small_tables(metric, case, limit):
    check(case, METRICS[metric](case), {} if limit is None else {PAIR: limit}, k=3)


@pytest.mark.usefixtures("strategy")
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("region", REGIONS)
def test_a_place_in_the_distance(region, metric):
    for kinds, holes, weight in ((("boolean",), 0, 30), (KINDS, 0.1, 2)):
        case = random_place_case(
            region, kinds, n_train=1500, n_query=25, holes=holes, weight=weight
        )
        check(case, METRICS[metric](case), {})


@pytest.mark.usefixtures("strategy")
@pytest.mark.parametrize(
    ("region", "limit"),
    [("city", 3), ("date line", 40), ("north pole", 25), ("south pole", 25), ("world", 1500)],
)
@pytest.mark.parametrize("is_compared", [True, False])
def test_within_kilometres(region, limit, is_compared):
    case = random_place_case(region, KINDS[:3], n_train=1200, n_query=25)
    kinds = case.kinds if is_compared else {**case.kinds, "lat": "ignore", "lon": "ignore"}
    assert 0.002 < check(case, nk.Gower(kinds), {PAIR: limit}).mean() < 0.2


@pytest.mark.usefixtures("strategy")
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    ("within", "restrictions"),
    [
        ({"numeric0": 0}, {}),
        ({"cyclic3": 2.5, "lat": 0.05}, {}),
        ({"numeric0": 1, "datetime1": dt.timedelta(hours=6), PAIR: 15}, {}),
        ({"datetime1": dt.timedelta(hours=3)}, {"same": "categorical2"}),
        ({"numeric0": np.inf}, {}),
    ],
)
def test_within_several_columns(metric, within, restrictions):
    case = random_place_case("city", KINDS, n_train=1000, n_query=25)
    assert check(case, METRICS[metric](case), within, **restrictions).any()


def test_rare_labels_copies_and_far_queries_keep_to_their_limits():
    random = np.random.default_rng(0)
    tables = []
    for size, shift in ((1000, 0), (60, 100)):
        names = [f"name {code}" for code in random.integers(700, size=size)]
        sizes = (random.integers(3, size=size) + shift).tolist()
        tables.append({"name": names, "size": sizes, "day": random.integers(9, size=size).tolist()})
    kinds = {"name": "categorical", "size": "numeric", "day": "ignore"}
    check(Case(*tables, kinds, {}), nk.Gower(kinds), {"day": 1})


@pytest.mark.parametrize("region", REGIONS)
@pytest.mark.parametrize("within", [None, {PAIR: 2}])
def test_bounds_spare_most_exact_distances(region, within, monkeypatch):
    workspaces = []

    def recording(*arguments):
        workspaces.append(make_workspace(*arguments))
        return workspaces[-1]

    make_workspace = stages.make_workspace
    monkeypatch.setattr(stages, "make_workspace", recording)
    case = random_place_case(region, ("numeric",), n_train=6000, n_query=1, holes=0, weight=9)
    table = make_table(case.train)[1::2]
    search = nk.NearestNeighbors(5, nk.Gower(weights=case.weights), within=within).fit(table)
    for row in range(10):
        search.kneighbors(table[row])
    assert 0 < np.mean([each.states["n_compared"].sum() for each in workspaces]) < 40


def matches_of_first(**settings):
    found = nk.similar(SALES, **settings)
    return sorted(found.filter(query=0)["match"])


@pytest.mark.parametrize(
    ("within", "matches"),
    [
        ({PAIR: 22.3}, [1, 3]),
        ({PAIR: 22.2}, [3]),
        ({PAIR: "5600 m"}, [3]),
        ({PAIR: "14 miles"}, [1, 3]),
        ({"sqft": 300}, [1, 2]),
        ({"sold": dt.timedelta(days=365)}, [1, 2]),
        ({"sold": pd.Timedelta(days=364)}, [2]),
        ({"sold": np.timedelta64(366, "D")}, [1, 2, 3]),
        ({"sold": "12 months"}, [1, 2]),
        ({"sold": "240h"}, [2]),
        ({PAIR: 30, "sold": "365d", "sqft": "300"}, [1]),
    ],
)
def test_limits_are_inclusive_and_have_units(within, matches):
    assert matches_of_first(within=within) == matches


def test_within_and_before_give_a_window_of_the_past():
    found = nk.similar(SALES, before="sold", within={"sold": "30d"})
    assert found.select("query", "match").rows() == [(2, 0), (3, 1)]


def test_a_place_is_named_among_the_differences():
    found = nk.similar(SALES.select("lat", "lon", "town"), n_neighbors=1)
    assert found["difference_1"][0] == "lat,lon"


@pytest.mark.parametrize(
    ("within", "column"),
    [
        (["sqft"], None),
        ({"sqtf": 1}, "sqtf"),
        ({("lat", "lng"): 1}, "lng"),
        ({("lon", "lat"): 1}, "lon"),
        ({("lat", "lon", "sqft"): 1}, None),
        ({"town": 1}, "town"),
        ({"sqft": -1}, "sqft"),
        ({"sqft": np.nan}, "sqft"),
        ({"sqft": True}, "sqft"),
        ({"sqft": "2km"}, "sqft"),
        ({"sqft": dt.timedelta(1)}, "sqft"),
        ({"sqft": np.timedelta64(1, "D")}, "sqft"),
        ({"sold": 365}, "sold"),
        ({"sold": "365"}, "sold"),
        ({"sold": "5m"}, "sold"),
        ({"sold": np.timedelta64(1, "M")}, "sold"),
        ({"sold": dt.timedelta(-1)}, "sold"),
        ({PAIR: dt.timedelta(1)}, "lat"),
    ],
)
def test_limits_that_cannot_be_met(within, column):
    with refused(column=column, setting="within"):
        nk.NearestNeighbors(within=within).fit(SALES)


def test_a_pair_that_is_no_place_is_refused():
    with refused(column="sqft", match="is no latitude"):
        nk.NearestNeighbors(within={("sqft", "lon"): 1}).fit(SALES)


def test_a_query_needs_the_columns_of_its_limits():
    with refused(column="lon", setting="within"):
        nk.similar(SALES, {"lat": 0, "sqft": 1000}, within={PAIR: 5})


@pytest.mark.usefixtures("strategy")
@pytest.mark.parametrize("n_numbers", [3, 140])
@pytest.mark.parametrize("within", [{}, {PAIR: 12, "skewed0": 5.0}])
def test_beside_skewed_numbers_on_finer_grids_and_in_several_sums(n_numbers, within):
    case = random_place_case("city", ("boolean",), n_train=700, n_query=20, weight=0.01)
    random = np.random.default_rng(0)
    for table in case[:2]:
        for j in range(n_numbers):
            table[f"skewed{j}"] = random.lognormal(0, 4, len(table["lat"])).tolist()
    check(case, nk.Gower(weights=case.weights, scale="range"), within)
