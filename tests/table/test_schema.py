"""Kinds, matching columns by name, and the errors that bad tables get."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from errors import refused
from nearkin import Gower

TRAIN = {"age": [20, 30, 60], "town": ["Ash", "Elm", "Ash"]}
DAY = dt.date(2024, 5, 1)


def first_row(table, kinds=None):
    return Gower(kinds).fit(table).pairwise(table)[0]


def test_columns_match_by_name_and_others_are_passed_over(frame):
    metric = Gower().fit(frame(TRAIN))
    query = frame({"extra": [1, 2, 3], "town": TRAIN["town"], "age": TRAIN["age"]})
    assert_array_equal(metric.pairwise(query), metric.pairwise(frame(TRAIN)))


@pytest.mark.parametrize("names", [[0, 1], [1, 0], [2020, 2021], [("a", 1), ("a", 2)]])
def test_pandas_names_need_not_be_text(names):
    train = pd.DataFrame([[0, 100], [5, 300], [10, 200]], columns=pd.Index(names))
    metric = Gower(weights={names[0]: 3}).fit(train)
    assert_allclose(metric.pairwise(train[names[::-1]], train)[0], [0, 0.625, 0.875])
    assert list(metric.explain(train, train).columns) == names


def test_an_arrow_record_batch_matches_by_name():
    metric = Gower().fit(pa.table(TRAIN))
    batch = pa.record_batch({"town": TRAIN["town"], "age": TRAIN["age"]})
    assert_allclose(metric.pairwise(batch)[0], [0, 0.625, 0.5])


def test_names_that_look_like_patterns_are_only_names(frame):
    table = frame({"*": [0, 4], "^a$": ["p", "q"], "": [None, 1], "^b$": [True, True]})
    assert_allclose(first_row(table), [0, 2 / 3])


def test_an_ignored_column_may_hold_anything_or_be_absent():
    train = pd.DataFrame({**TRAIN, "junk": [{}, np.inf, "x"]})
    metric = Gower({"junk": "ignore"}).fit(train)
    assert_allclose(metric.pairwise(pd.DataFrame(TRAIN))[0], [0, 0.625, 0.5])
    assert metric.kinds_ == {"age": "numeric", "town": "categorical", "junk": "ignore"}
    assert metric.weights_ == {"age": 1, "town": 1}


def test_a_column_that_was_empty_in_fit_stays_out(frame):
    metric = Gower().fit(frame({**TRAIN, "note": [None] * 3}))
    assert_allclose(metric.pairwise(frame({**TRAIN, "note": [1, 2, 3]}))[0], [0, 0.625, 0.5])
    assert metric.weights_["note"] == 0


def test_ordinal_levels_span_what_fit_saw(frame):
    levels = ["XS", "S", "M", "L", "XL"]
    metric = Gower({"size": levels}).fit(frame({"size": ["S", "L"]}))
    assert_allclose(metric.pairwise(frame({"size": levels}))[0], [0, 0.5, 1, 1, 1])


def test_numbers_declared_ordinal_are_compared_by_position(frame):
    metric = Gower({"x": "ordinal"}).fit(frame({"x": [1, 2, 100]}))
    assert_allclose(metric.pairwise(frame({"x": [1, 2, 7, 100]}))[0], [0, 0.5, 0.75, 1])


def test_intervals_from_cut_are_ordinal():
    table = pd.DataFrame({"band": pd.cut([1, 15, 25], [0, 10, 20, 30])})
    assert_allclose(first_row(table), [0, 0.5, 1])


def test_a_pandas_category_of_numbers_is_not_numeric():
    assert_allclose(first_row(pd.DataFrame({"x": pd.Categorical([1, 2, 9])})), [0, 1, 1])


@pytest.mark.parametrize(
    ("a", "b", "distance"),
    [
        ("Ford, Pinto!", "pinto  FORD ford", 0),
        ("Straße", "STRASSE", 0),
        ("caf\u00e9 noir", "cafe\u0301", 0.5),
        ("हिन्दी भाषा", "हिन्दी", 0.5),
        ("audi 100", "audi 5000", 2 / 3),
        ("", "--", 0),
        ("", "word", 1),
    ],
)
def test_words(a, b, distance):
    assert first_row(pl.DataFrame({"x": [a, b]}), {"x": "words"})[1] == pytest.approx(distance)


def test_the_table_is_left_as_it_was():
    table = np.array([[3.0, np.nan], [1.0, 2.0], [2.0, 5.0]])
    before = table.copy()
    Gower(scale="rank", missing="expected").fit(table).pairwise(table)
    assert_array_equal(table, before)


@pytest.mark.parametrize(
    ("column", "kind", "setting", "cause"),
    [
        ("twon", "words", "kinds", "Did you mean 'town'"),
        ("town", "nominal", None, "unknown kind"),
        ("town", "numeric", "kinds", "row 0: 'Ash' is not a number"),
        ("town", "datetime", "kinds", "row 0: 'Ash' is not a date"),
        ("age", "set", "kinds", "needs lists"),
        ("age", "words", "kinds", "needs text"),
        ("age", "asymmetric", "kinds", "holds 20"),
        ("age", "cyclic", "kinds", "period"),
        ("age", ("cyclic", 0), "kinds", "period"),
        ("age", {"kind": "numeric", "decimal": ","}, None, "decimal"),
        ("town", "ordinal", "kinds", "no order"),
        ("town", ["Ash", "Oak"], "kinds", "row 1: 'Elm'"),
        ("town", ["Ash", "Elm", "Ash"], None, "distinct"),
        ("town", {"Ash", "Elm"}, None, "lowest first"),
        ("town", {"Ash": 2, "Elm": 1}, None, "lowest first"),
    ],
)
def test_a_kind_that_does_not_suit_its_column_is_refused(frame, column, kind, setting, cause):
    with refused(column=column, setting=setting, match=cause):
        Gower({column: kind}).fit(frame(TRAIN))


@pytest.mark.parametrize(
    ("columns", "kinds", "fields"),
    [
        (TRAIN, ["town"], {"setting": "kinds"}),
        (TRAIN, {"town": "ignore", "age": "ignore"}, {"match": "ignored or empty"}),
        ({"age": [1.0, -np.inf]}, None, {"column": "age", "match": "infinity, in row 1"}),
        ({"age": []}, None, {"match": "no rows"}),
        ({}, None, {"match": "no (rows|columns)"}),
    ],
)
def test_a_table_that_cannot_be_fitted_is_refused(frame, columns, kinds, fields):
    with refused(**fields):
        Gower(kinds).fit(frame(columns))


@pytest.mark.parametrize(
    ("train", "query", "column", "cause"),
    [
        (TRAIN, {"age": [1]}, "town", "lacks"),
        (TRAIN, {"age": ["ten"], "town": ["Ash"]}, "age", "row 0: 'ten'"),
        (TRAIN, {"age": [np.inf], "town": ["Ash"]}, "age", "infinity"),
        (TRAIN, {"age": [DAY], "town": ["Ash"]}, "age", "the date"),
        (TRAIN, {"age": [1], "town": [4]}, "town", "same type"),
        ({"ids": [[1]]}, {"ids": [["one"]]}, "ids", "same type"),
        ({"day": [DAY]}, {"day": [dt.timedelta(1)]}, "day", "the duration"),
        ({"day": [DAY]}, {"day": ["May Day"]}, "day", "row 0: 'May Day'"),
        ({"paid": [True]}, {"paid": ["maybe"]}, "paid", "row 0: 'maybe'"),
    ],
)
def test_a_query_that_does_not_suit_the_fit_is_refused(frame, train, query, column, cause):
    metric = Gower().fit(frame(train))
    with refused(column=column, match=cause):
        metric.pairwise(frame(query))


def test_a_date_late_among_numbers_is_refused():
    table = pd.DataFrame({"price": [1.5] * 500 + [DAY]})
    with refused(column="price", setting="kinds", match="mixes"):
        Gower().fit(table)


def test_repeated_column_names_are_refused():
    names = ["a", "b", "a"]
    for table in (pd.DataFrame([[1, 2, 3]], columns=names), pa.table([[1], [2], [3]], names=names)):
        with refused(column="a"):
            Gower().fit(table)


def test_nested_cells_are_refused(frame):
    for cells in ([{"k": 1}], [[[1], [2]]]):
        with pytest.raises(TypeError, match=r"'x' holds cells that cannot be compared.*'ignore'"):
            Gower().fit(frame({"x": cells}))


@pytest.mark.filterwarnings("error")
def test_a_lazy_frame_is_refused():
    with pytest.raises(TypeError, match=r"not a LazyFrame\. Collect"):
        Gower().fit(pl.LazyFrame(TRAIN))


@pytest.mark.parametrize("X", [TRAIN, "cars.csv", None])
def test_what_is_no_table_is_refused(X):
    with pytest.raises(TypeError, match="Pass a pandas, Polars or Arrow table"):
        Gower().fit(X)
