"""Gower's distance on tables whose right values are known."""

import json
from pathlib import Path

import narwhals as nw
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import naive
from errors import refused
from nearkin import Gower, NearestNeighbors
from tables import make_table, random_case

DAISY_CASES = json.loads((Path(__file__).parents[1] / "data" / "daisy-cases.json").read_text())


@pytest.mark.parametrize("case", DAISY_CASES, ids=lambda case: case["name"])
def test_matches_daisy(frame, case):
    columns = {column["name"]: column["values"] for column in case["columns"]}
    kinds = {column["name"]: column.get("levels", column["kind"]) for column in case["columns"]}
    weights = case["weights"] and dict(zip(columns, case["weights"], strict=True))
    wanted = np.array(case["distances"], dtype=float)
    only_needed = {n: k for n, k in kinds.items() if k == "asymmetric" or isinstance(k, list)}
    for declared in (kinds, only_needed):
        found = Gower(declared, weights).fit(frame(columns)).pairwise(frame(columns))
        assert_allclose(found, wanted, rtol=0, atol=1e-12)
    twin = np.array(naive.Gower(columns, kinds, weights).pairwise(columns, columns))
    np.fill_diagonal(twin, 0)
    assert_allclose(twin, wanted, rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    ("columns", "wanted"),
    [
        pytest.param({"s": ["a", "b", "a"], "n": [0, 5, 10]}, [0, 0.75, 0.5], id="text"),
        pytest.param({"m": [0, 5, 10], "n": [1, 2, 3]}, [0, 0.5, 1], id="only integers"),
        pytest.param({"s": list("aba"), "t": list("xxy")}, [0, 0.5, 0.5], id="only categories"),
        pytest.param({"n": [0, np.nan, 10], "s": list("xyx")}, [0, 1, 0.5], id="one hole"),
        pytest.param({"m": [1, None], "n": [None, 2]}, [0, np.nan], id="no shared column"),
        pytest.param({"s": [["a", "b"], ["b", "c"], []]}, [0, 2 / 3, 1], id="sets"),
        pytest.param({"s": [[], [], [1]]}, [0, 0, 1], id="empty sets"),
    ],
)
def test_from_the_first_row(frame, columns, wanted):
    table = frame(columns)
    assert_array_equal(Gower().fit(table).pairwise(table)[0], wanted)


@pytest.mark.parametrize(
    ("table", "wanted"),
    [
        (np.array([["a", "x"], ["b", "x"], ["a", "y"]]), [0, 0.5, 0.5]),
        (np.array([[0, 1], [5, 2], [10, 3]]), [0, 0.5, 1]),
        (np.array([[0], [255], [51]], np.uint8), [0, 1, 0.2]),
        (np.array([[True, False], [True, True]]), [0, 0.5]),
        ([["a", 0], ["b", 5], ["a", 10]], [0, 0.75, 0.5]),
        (pd.DataFrame({"x": pd.Categorical(*[["low", "mid", "high"]] * 2, True)}), [0, 0.5, 1]),
    ],
)
def test_arrays_lists_and_ordered_levels(table, wanted):
    assert_allclose(Gower().fit(table).pairwise(table)[0], wanted)


@pytest.mark.parametrize(
    ("train", "query", "wanted"),
    [
        pytest.param(list("abc"), ["b"], [[1, 0, 1]], id="text by value"),
        pytest.param([0, 10], [5, 100], [[0.5, 0.5], [1, 1]], id="frozen range"),
        pytest.param([0, 10], [12], [[1, 0.2]], id="beyond the range"),
        pytest.param([1, 1], [1, 1.001], [[0, 0], [1, 1]], id="constant"),
        pytest.param([["a"], ["b"]], [["a", "y", "z"]], [[2 / 3, 1]], id="unseen members"),
    ],
)
def test_new_rows(frame, train, query, wanted):
    train = frame({"x": train})
    assert_allclose(Gower().fit(train).pairwise(frame({"x": query}), train), wanted)


def test_an_unseen_category_equals_itself_alone(frame):
    metric = Gower().fit(frame({"x": ["a"]}))
    found = metric.pairwise(frame({"x": ["y", "z"]}), frame({"x": ["z", "a", "y"]}))
    assert_array_equal(found, [[1, 1, 0], [0, 1, 1]])


def test_ranks_are_not_flattened_by_an_outlier():
    metric = Gower(scale="rank").fit([[1], [2], [2], [3], [1e9]])
    found = metric.pairwise([[1]], [[-50], [1.5], [2], [3], [1e9], [1e12]])
    assert_allclose(found, [[0, 0.1875, 0.375, 0.75, 1, 1]])


@pytest.mark.parametrize(
    ("train", "others", "wanted"),
    [
        ([0, 0, 10, None], [0, 5, 15, 40, None], [1 / 3, 0.5, 5 / 6, 1, 0]),
        (["a", "a", "b", None], ["a", "b", "new", None], [1 / 3, 2 / 3, 1, 0]),
    ],
)
def test_a_missing_value_costs_its_expected_difference(train, others, wanted):
    metric = Gower(missing="expected").fit(make_table({"x": train}))
    assert_allclose(metric.pairwise([[None]], make_table({"x": others})), [wanted])


def test_a_row_with_a_missing_value_finds_itself_first(frame):
    table = frame({"n": [0, 5, 10, None], "s": list("uuvu")})
    distances, positions = NearestNeighbors(1).fit(table).kneighbors(table)
    assert_array_equal(positions.ravel(), range(4))
    assert not distances.any()


def test_nearly_empty_rows_are_not_the_neighbours_of_complete_ones():
    table = np.random.default_rng(0).normal(size=(600, 6))
    table[500:, 1:] = np.nan
    sparse = {}
    for rule in ("skip", "auto"):
        found = NearestNeighbors(5, Gower(missing=rule)).fit(table).kneighbors()[1][:500]
        sparse[rule] = (found >= 500).mean()
    assert sparse["skip"] > 0.9
    assert sparse["auto"] < 0.01


@pytest.mark.parametrize("wild", [[9999999], [-9999999, 9999999], [4e6, 2e6, 7e5], [999999] * 80])
def test_wild_values_leave_the_other_rows_as_they_were(wild):
    random = np.random.default_rng(0)
    incomes = random.normal(np.repeat([30_000, 50_000, 70_000], 40), 2000)
    clean = np.column_stack([incomes, random.random(120)])
    dirty = np.vstack([clean, [[value, 0.5] for value in wild]])
    metric = NearestNeighbors().fit(dirty).metric_
    assert_array_equal(metric.pairwise(clean), Gower().fit(clean).pairwise(clean))
    assert (metric.explain(dirty[-1:], clean).to_numpy()[:, 0] == 0.5).all()


@pytest.mark.parametrize(
    "values",
    [
        pytest.param([1.5, 1.6, 99.5], id="too few to tell"),
        pytest.param([0] * 99 + [1], id="a rare flag"),
        pytest.param([0] * 95 + [100, 300, 500, 1400, 4000], id="mostly zero"),
        pytest.param([0] * 80 + [*range(100, 120)], id="mostly zero, and far from the rest"),
        pytest.param([*range(70), *range(1000, 1030)], id="a second group"),
        pytest.param([2**n for n in range(40)], id="a long tail"),
    ],
)
def test_robust_is_the_range_where_no_value_is_wild(values):
    table = make_table({"x": [*values, None]})
    robust, plain = (Gower(scale=s, missing="expected").fit(table) for s in ("robust", "range"))
    assert_array_equal(robust.pairwise(table), plain.pairwise(table))


def test_missing_rare_flags_do_not_bring_a_row_close_to_every_other():
    flags = np.eye(20)
    metric = Gower(dict.fromkeys(range(20), "asymmetric"), missing="expected").fit(flags)
    assert metric.pairwise(np.full((1, 20), np.nan), flags).min() > 0.9


def test_a_missing_value_in_a_long_set_column_is_averaged_over_the_whole_of_it():
    train = make_table({"x": [["a"]] * 750 + [["b"]] * 250})
    found = Gower(missing="expected").fit(train).pairwise([[None]], train[[0, -1]])
    assert_allclose(found, [[0.25, 0.75]], atol=0.01)


def test_a_tuple_of_names_shares_one_weight(frame):
    table = frame({"red": [1, 0], "blue": [0, 1], "green": [0, 0], "n": [3, 3]})
    metric = Gower(weights={("red", "blue", "green"): 1}).fit(table)
    assert metric.weights_ == pytest.approx({"red": 1 / 3, "blue": 1 / 3, "green": 1 / 3, "n": 1})
    assert metric.pairwise(table)[0, 1] == pytest.approx(1 / 3)


@pytest.mark.parametrize("size", [1e-300, 1e-3, 1e308])
def test_only_the_ratios_of_weights_matter(size):
    table = [[0, "a"], [5, "b"], [10, "a"]]
    found = Gower(weights={0: size, 1: size / 3}).fit(table).pairwise(table)[0]
    assert_allclose(found, [0, 0.625, 0.75])


@pytest.mark.parametrize("scale", ["range", "rank"])
def test_balanced_columns_add_the_same_to_the_average_distance(scale):
    kinds = ("numeric", "datetime", "categorical", "ordinal", "boolean", "set", "words", "cyclic")
    case = random_case(kinds, n_train=40, holes=0)
    table = make_table(case.train)
    left, right = np.indices((40, 40)).reshape(2, -1)
    metric = Gower(case.kinds, "balanced", scale).fit(table)
    means = metric.explain(table[left], table[right]).to_numpy().mean(axis=0)
    assert_allclose(means, means[0])


def test_explain_gives_the_kind_of_frame_that_came_in(frame):
    X, Y = frame({"s": ["a", "b"], "n": [0, 10]}), frame({"s": ["b", "b"], "n": [5, None]})
    parts = Gower().fit(X).explain(X, Y)
    assert type(parts) is type(X)
    assert nw.from_native(parts).to_dict(as_series=False) == {"s": [0.5, 0], "n": [0.25, 0]}


def test_one_row_is_explained_against_many():
    table = pd.DataFrame({"n": [0, 5, 10]}, index=["p", "q", "r"])
    metric = Gower().fit(table)
    for pair in ((table[:1], table), (table, table.loc["p"]), ({"n": 0}, table), ((0,), table)):
        assert metric.explain(*pair)["n"].to_dict() == {"p": 0, "q": 0.5, "r": 1}
        assert_array_equal(metric.paired(*pair), [0, 0.5, 1])


def test_a_dict_is_matched_by_its_keys_where_columns_are_numbered():
    table = np.array([[0, 0], [1, 10]])
    assert_array_equal(Gower().fit(table).paired({1: 10, 0: 1}, table), [1, 0])


def test_explain_keeps_a_pandas_index():
    table = pd.DataFrame({"n": [0, 10]}, index=["p", "q"])
    assert Gower().fit(table).explain(table, table[::-1])["n"].to_dict() == {"p": 1, "q": 1}


@pytest.mark.parametrize("missing", ["skip", "expected"])
def test_a_log_column_is_compared_as_its_logarithm_would_be(missing):
    table = pd.DataFrame({"x": [0, 2, 20, 200, 2000, None], "s": list("aabbab")})
    query = pd.DataFrame({"x": [-5, 7, 1e4, None], "s": list("abab")})
    logged, logged_query = (each.assign(x=np.arcsinh(each["x"])) for each in (table, query))
    found = Gower(missing=missing, log=["x"]).fit(table).pairwise(query, table)
    assert_allclose(found, Gower(missing=missing).fit(logged).pairwise(logged_query, logged))
    for log, column in (("x", None), (["s"], "s"), (["y"], "y")):
        with refused(column=column, setting="log"):
            Gower(log=log).fit(table)
