from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist, squareform

import nearkin as nk
from errors import refused
from tables import KINDS, cases, make_table, random_case

WORDS = ["kin", "king", "kind", "near", "nearly", "nearest", "rear", "", "skin", "year", "early"]


def edit_distance(a, b):
    row = range(len(b) + 1)
    for i, x in enumerate(a, 1):
        above, row = row, [i]
        for j, y in enumerate(b):
            row.append(min(above[j + 1] + 1, row[j] + 1, above[j] + (x != y)))
    return row[-1]


class Counted:
    def __init__(self):
        self.pairs = Counter()

    def __call__(self, a, b):
        self.pairs[frozenset((a, b))] += 1
        return edit_distance(a, b)


def naive_minima(distances, sets):
    return [[min(row[member] for member in members) for members in sets] for row in distances]


@given(cases(), st.sampled_from([nk.Gower, nk.CosineJaccard]))
def test_each_coordinate_is_the_minimum_over_its_set(case, metric):
    train, query = make_table(case.train), make_table(case.query)
    fitted = nk.BourgainEmbedding(metric(case.kinds, case.weights)).fit(train)
    distances = np.nan_to_num(fitted.metric_.pairwise(query, train), nan=1)
    np.testing.assert_array_equal(fitted.transform(query), naive_minima(distances, fitted.sets_))


@pytest.mark.parametrize("metric", [nk.Gower(), nk.CosineJaccard(numeric="chord")])
def test_under_a_true_metric_no_coordinate_moves_further_than_the_rows(metric):
    case = random_case([kind for kind in KINDS if kind != "asymmetric"], n_query=70)
    train, query = make_table(case.train), make_table(case.query)
    fitted = nk.BourgainEmbedding(metric.set_params(kinds=case.kinds), pool_size=100).fit(train)
    placed = fitted.transform(query)
    assert (squareform(pdist(placed, "chebyshev")) <= fitted.metric_.pairwise(query) + 1e-12).all()
    distances = fitted.metric_.pairwise(query, train)
    np.testing.assert_array_equal(placed, naive_minima(distances, fitted.sets_))


@pytest.mark.parametrize(
    ("n_rows", "parameters", "sizes", "copies", "most_anchors"),
    [
        (1, {}, [1], 1, 1),
        (2, {}, [1], 1, 1),
        (398, {}, 2 ** np.arange(9), 6, 398),
        (3000, {}, 2 ** np.arange(10), 7, 1024),
        (3000, {"pool_size": None}, 2 ** np.arange(12), 9, 3000),
        (100, {"max_set_size": 5}, [1, 2, 4, 5, 5, 5, 5], 5, 100),
    ],
)
def test_set_sizes(n_rows, parameters, sizes, copies, most_anchors):
    fitted = nk.BourgainEmbedding(**parameters).fit(np.arange(n_rows)[:, None])
    assert [len(set(members)) for members in fitted.sets_] == np.repeat(sizes, copies).tolist()
    assert fitted.n_components_ == len(fitted.sets_)
    assert len(fitted.anchors_) <= most_anchors


def test_strings_under_edit_distance():
    fitted = nk.BourgainEmbedding(edit_distance).fit(WORDS * 2)
    queries = ["kinder", "near", "x", "kinder", *WORDS * 2]
    distances = [[edit_distance(a, b) for b in WORDS * 2] for a in queries]
    placed = fitted.transform(queries)
    np.testing.assert_array_equal(placed, naive_minima(distances, fitted.sets_))
    assert (
        pdist(placed, "chebyshev") <= pdist(np.c_[queries], lambda a, b: edit_distance(*a, *b))
    ).all()
    assert fitted.faithfulness(WORDS).spearman > 0.5


def test_the_function_is_called_once_a_pair_and_only_for_members():
    counted, words = Counted(), [f"{word}{i}" for word in WORDS for i in range(4)] * 2
    fitted = nk.BourgainEmbedding(counted, max_set_size=1).fit(words)
    assert not counted.pairs
    fitted.transform([*words, "new", "new"])
    members = {words[i] for i in np.concatenate(fitted.sets_)}
    assert len(members) < len(set(words))
    needed = {frozenset((a, b)) for a in [*words, "new"] for b in members if a != b}
    assert counted.pairs == dict.fromkeys(needed, 1)


def test_a_function_that_rounds_differently_each_way_gives_the_same_in_any_batch():
    def lopsided(a, b):
        return abs(a - b) * (1 + 1e-15 * (a < b))

    numbers = list(range(20))
    fitted = nk.BourgainEmbedding(lopsided).fit(numbers)
    alone = np.vstack([fitted.transform([number]) for number in numbers])
    np.testing.assert_array_equal(fitted.transform(numbers), alone)


@pytest.mark.parametrize("container", [tuple, iter, np.array, pd.Series, pl.Series])
def test_any_sequence_of_objects(container):
    expected = nk.BourgainEmbedding(edit_distance).fit_transform(WORDS)
    found = nk.BourgainEmbedding(edit_distance).fit_transform(container(WORDS))
    np.testing.assert_array_equal(found, expected)


def test_rows_of_frames_and_arrays_and_unhashable_objects(frame):
    columns = {"x": [0, 3, 3, 7, 9], "y": [1, 4, 4, 0, 2]}
    array = make_table(columns, "numpy").astype(float)
    by_name = nk.BourgainEmbedding(lambda a, b: abs(a["x"] - b["x"]) + abs(a["y"] - b["y"]))
    by_position = nk.BourgainEmbedding(lambda a, b: np.abs(np.subtract(a, b)).sum())
    found = by_name.fit_transform(frame(columns))
    np.testing.assert_array_equal(
        found, naive_minima(squareform(pdist(array, "cityblock")), by_name.sets_)
    )
    np.testing.assert_array_equal(by_position.fit_transform(array.tolist()), found)
    np.testing.assert_array_equal(by_position.fit_transform(array), found)
    query, array[:] = array.copy(), 0
    np.testing.assert_array_equal(by_position.transform(query), found)


def test_objects_that_can_be_neither_hashed_nor_pickled():
    objects = [[lambda: None, i] for i in range(6)]
    fitted = nk.BourgainEmbedding(lambda a, b: abs(a[1] - b[1])).fit(objects)
    distances = np.abs(np.subtract.outer(range(6), range(6)))
    np.testing.assert_array_equal(fitted.transform(objects), naive_minima(distances, fitted.sets_))


def test_no_objects_give_no_rows():
    fitted = nk.BourgainEmbedding(edit_distance).fit(WORDS)
    assert fitted.transform([]).shape == (0, fitted.n_components_)


def test_objects_give_named_columns():
    embedding = nk.BourgainEmbedding(edit_distance).set_output(transform="pandas")
    found = embedding.fit_transform(pd.Series(WORDS))
    assert (found.columns[0], len(found)) == ("kin_bourgain_0", len(WORDS))


@pytest.mark.parametrize("result", [-1, np.nan, np.inf, None, "far", np.ones(2)])
def test_a_bad_distance_is_shown_with_its_pair(result):
    with refused(match="for 'a' and 'b'"):
        nk.BourgainEmbedding(lambda a, b: result).fit_transform(["a", "b"])


def test_bad_input():
    with pytest.raises(TypeError, match="single object in a list"):
        nk.BourgainEmbedding(edit_distance).fit(WORDS).transform("kin")
    with refused():
        nk.BourgainEmbedding(edit_distance).fit([])
    for metric in ("gower", nk.Gower):
        with pytest.raises(TypeError, match="a function of two objects"):
            nk.BourgainEmbedding(metric).fit(np.eye(3))
    for name in ("pool_size", "max_set_size"):
        with refused(setting=name):
            nk.BourgainEmbedding(**{name: 0}).fit(np.eye(3))
