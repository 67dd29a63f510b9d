"""`similar`, with each form of table and query."""

import narwhals as nw
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nearkin as nk
from errors import refused, warned
from tables import make_table, random_case

HOMES = {
    "town": ["Ash", "Ash", "Elm", "Ash", "Elm"],
    "size": [50.0, 60.0, 52.0, 150.0, None],
    "rooms": [2, 3, 2, 6, 4],
}
LABELLED = pd.DataFrame(HOMES, index=list("vwxyz"))


def columns(frame):
    return nw.from_native(frame).to_dict(as_series=False)


@pytest.mark.parametrize("metric_class", [nk.Gower, nk.CosineJaccard])
def test_it_is_the_search_with_the_matches_cells(frame, metric_class):
    case = random_case(("numeric", "categorical", "datetime", "set"), n_train=40, n_query=9)
    table, query = frame(case.train), frame(case.query)
    index = nk.NearestNeighbors(3, metric_class(case.kinds)).fit(table)
    for asked in (None, query):
        found = nk.similar(table, asked, 3, metric_class(case.kinds))
        assert type(found) is type(table)
        found, (distances, positions) = columns(found), index.kneighbors(asked)
        assert_array_equal(
            [found["distance"], found["match"]], [distances.ravel(), positions.ravel()]
        )
        assert_array_equal(
            np.transpose([found["query"], found["rank"]]),
            np.argwhere(distances >= 0) + np.array([0, 1]),
        )
        wanted = np.array(case.train["numeric0"], float)[positions.ravel()]
        assert_array_equal(np.array(found["numeric0"], float), wanted)


def test_labels_and_differences():
    found = nk.similar(LABELLED, LABELLED[:1].assign(rooms=3).set_axis(["new"]), 3)
    assert found.index.tolist() == [0, 1, 2]
    assert found[["query", "match"]].to_numpy().tolist() == [["new", m] for m in "wvx"]
    differences = found.filter(like="difference").fillna("").to_numpy().tolist()
    assert differences == [["size", "", ""], ["rooms", "", ""], ["town", "rooms", "size"]]
    assert found[list(HOMES)].equals(LABELLED.loc[list("wvx")].reset_index(drop=True))


def test_a_row_of_the_table_is_not_its_own_match_but_a_changed_one_may_be():
    table = LABELLED.set_axis(pd.MultiIndex.from_product([["a"], range(5)]))
    assert nk.similar(table, table.iloc[4], 9)["match"].tolist() == [("a", n) for n in (2, 1, 0, 3)]
    changed = table.iloc[0].replace(50.0, 51.0)
    assert nk.similar(table, changed, 1).loc[0, ["query", "match"]].tolist() == [("a", 0)] * 2


@pytest.mark.parametrize("library", ["pandas", "polars", "arrow", "numpy"])
def test_a_dict_is_compared_in_its_own_columns_and_a_tuple_in_all(library):
    table = make_table(HOMES, library)
    found = columns(nk.similar(table, {1 if library == "numpy" else "size": 59}, 2))
    assert found["match"] == [1, 2]
    assert_allclose(found["distance"], [0.01, 0.07])
    assert columns(nk.similar(table, ("Elm", None, 4), 1))["distance"] == [0]


def test_a_frame_that_lacks_a_column_is_pointed_out():
    with warned(match="without 'town', 'rooms'"):
        found = nk.similar(LABELLED, pd.DataFrame({"size": [59], "Rooms": [6]}), 1)
    assert found["match"].tolist() == ["w"]


def test_too_few_rows_qualify(frame):
    found = columns(nk.similar(frame(HOMES), same="town", before="rooms"))
    assert (found["query"], found["match"]) == ([1, 3, 3, 4], [0, 1, 0, 2])
    nothing = nk.similar(frame(HOMES), {"town": "Oak", "size": 50}, same="town")
    assert columns(nothing) == {name: [] for name in found}


def test_the_tables_columns_give_way_to_the_results(frame):
    found = columns(nk.similar(frame({"distance": [0, 10], "match_distance": [1, 2]}), None, 1))
    assert list(found)[-2:] == ["match_match_distance", "match_distance"]
    assert (found["distance"], found["match_match_distance"]) == ([1, 1], [10, 0])


@pytest.mark.parametrize(
    ("query", "limits", "fields"),
    [
        ({"szie": 5}, {}, {"column": "szie", "match": "Did you mean 'size'"}),
        ({}, {}, {"match": "none of the columns to compare: 'town', 'size', 'rooms'"}),
        ({"size": 5}, {"before": "rooms"}, {"column": "rooms", "setting": "before"}),
        ({"size": "large"}, {}, {"column": "size", "match": "'large'"}),
    ],
)
def test_queries_that_cannot_be_compared(query, limits, fields):
    with refused(**fields):
        nk.similar(LABELLED, query, **limits)


def test_a_tuple_needs_a_cell_for_each_column():
    with pytest.raises(ValueError, match="has 2 cells, and the table 3 columns"):
        nk.similar(LABELLED, ("Ash", 5))


def test_the_recipe_for_near_duplicates_finds_copies_with_slips_and_blanks():
    random, n_people, n_copies = np.random.default_rng(0), 3000, 600

    def names(n_names):
        pool = ["".join(random.choice(list("aeioubdgklmnrst"), 7)) for _ in range(n_names)]
        return random.choice(pool, n_people)

    people = {"first": names(200), "last": names(1000), "street": names(400), "town": names(30)}
    people["born"] = (
        np.datetime64("1940") + random.integers(23_000, size=n_people).astype("m8[D]")
    ).astype(str)
    table = {}
    for name, cells in people.items():
        copies = [cell[:-1] + "1" if random.random() < 0.2 else cell for cell in cells[:n_copies]]
        table[name] = [None if random.random() < 0.05 else str(cell) for cell in [*cells, *copies]]
    metric = nk.Gower({**dict.fromkeys(table, "spelling"), "born": "categorical"})
    found = nk.similar(pd.DataFrame(table), n_neighbors=3, metric=metric).sort_values("distance")
    pairs = pd.DataFrame(np.sort(found[["query", "match"]])).drop_duplicates()[:n_copies]
    assert np.mean(pairs[1] - pairs[0] == n_people) > 0.9
