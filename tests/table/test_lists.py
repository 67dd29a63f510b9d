"""A column of lists, read as one column of members, against reading it cell by cell."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from nearkin import Gower
from nearkin.table import columns
from nearkin.table.frames import Table
from tables import make_table

CELLS = {
    "text": [["b", "a"], None, [], ["b", None], ["c", "a", "a"], [None], ["a", "b"]],
    "spellings": [["Red", "red "], ["red"], ["RED", "x"], ["", "NA"]],
    "integers": [[2, 1], [2, None], None, [], [2**60 + 1, 2**60]],
    "floats": [[1.0, 2.5], [np.nan], [None, -0.0], [0.0, np.inf], None],
    "booleans": [[True], [False, True], [None], []],
    "dates": [[dt.date(2021, 1, 1), None], [dt.date(2020, 1, 1)], []],
    "no members": [[], None, []],
    "one row": [["a", "b"]],
}


def arrow(cells):
    return pa.table({"x": cells})


def in_chunks(cells):
    table = arrow(cells)
    return pa.concat_tables([table[:1], table[:0], table[1:]])


def large_lists(cells):
    return arrow(pa.array(cells, pa.large_list(pa.array(cells).type.value_type)))


HOLDERS = {
    "polars": lambda cells: pl.DataFrame({"x": cells}),
    "polars slice": lambda cells: pl.DataFrame({"x": cells[::-1] + cells})[len(cells) :],
    "polars chunks": lambda cells: pl.from_arrow(in_chunks(cells), rechunk=False),
    "arrow": arrow,
    "arrow slice": lambda cells: arrow(cells[::-1] + cells)[len(cells) :],
    "arrow chunks": in_chunks,
    "arrow large": large_lists,
    "arrow from polars": lambda cells: pa.table(pl.DataFrame({"x": cells})),
    "pandas": lambda cells: pd.DataFrame({"x": cells}),
    "pandas of arrays": lambda cells: arrow(cells).to_pandas(),
    "numpy": lambda cells: make_table({"x": cells}, "numpy"),
}


def is_flattened(X):
    table = Table(X)
    return table[table.names[0]].lists is not None


def read(X):
    """The levels, each row's set, the number of distinct sets and that of missing cells."""
    schema = Gower().fit(X).space_.schema
    table = Table(X)
    rows = schema.encode(table, "test")
    sets = [None if np.isnan(at) else rows.sets.get(int(at)).tolist() for at in rows.values[:, 0]]
    levels = list(map(repr, schema.used[0].levels))
    return levels, sets, rows.sets.n_sets, table[table.names[0]].n_missing


def check_against_cells(X, monkeypatch):
    found = read(X)
    monkeypatch.setattr(columns, "flattened", lambda data, is_forked: None)
    assert not is_flattened(X)
    assert found == read(X)


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
@pytest.mark.parametrize("cells", CELLS.values(), ids=CELLS)
def test_both_ways_agree(cells, hold, monkeypatch):
    assert is_flattened(hold(cells))
    check_against_cells(hold(cells), monkeypatch)


@pytest.mark.parametrize("cells", CELLS.values(), ids=CELLS)
def test_so_many_members_that_their_library_codes_them(cells, frame, monkeypatch):
    check_against_cells(frame({"x": cells * columns._FEW_CELLS}), monkeypatch)


def test_members_missing_cells_and_equal_sets(frame):
    sets = [[0, 1], None, [], [1], [0, 2], [], [0, 1]]
    assert read(frame({"x": CELLS["text"]})) == (["'a'", "'b'", "'c'"], sets, 4, 1)


def test_any_collections_side_by_side(monkeypatch):
    cells = [[1, "b"], ("b",), {1.0, 2}, np.array(["a"]), np.nan, frozenset("a"), [pd.NA, pd.NaT]]
    X = make_table({"x": cells}, "numpy")
    assert is_flattened(X)
    check_against_cells(X, monkeypatch)


def test_a_null_hides_the_members_that_lie_under_it():
    is_null = pa.array([False, True, False])
    X = arrow(pa.ListArray.from_arrays([0, 1, 3, 4], ["a", "b", "c", "d"], mask=is_null))
    for held in (X, pl.from_arrow(X)):
        assert read(held) == (["'a'", "'d'"], [[0], None, [1]], 2, 1)


def test_arrays_of_a_fixed_size_are_read_as_lists_are():
    cells = [["a", "b"], None, ["c", "b"]]
    X = arrow(pa.array(cells, pa.list_(pa.string(), 2)))
    for held in (X, pl.from_arrow(X), X.to_pandas(types_mapper=pd.ArrowDtype)):
        assert read(held) == read(arrow(cells))


def test_nested_lists_are_refused(frame):
    with pytest.raises(TypeError, match="flat list"):
        Gower().fit(frame({"x": [[["a"], ["b"]], [["a"]], None]}))


@pytest.mark.parametrize("other", ["a;b", 7, np.ones((2, 2)), [("a", "b")]], ids=repr)
def test_any_other_cell_leaves_the_column_to_the_slow_way(other):
    assert not is_flattened(make_table({"x": [["a"], other, None]}, "numpy"))
