"""The same cells give the same distances, whatever holds them and whichever was fitted."""

import datetime as dt
import sys
from decimal import Decimal
from itertools import product
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import naive
import nearkin as nk
from errors import refused
from nearkin import CosineJaccard, Gower, NearestNeighbors
from tables import LIBRARIES, make_table, random_case


def in_pandas(cells, *dtypes):
    return [pd.DataFrame({"x": pd.Series(cells, dtype=dtype)}) for dtype in dtypes]


def in_polars(cells, *dtypes):
    return [pl.DataFrame({"x": pl.Series(cells, strict=False).cast(dtype)}) for dtype in dtypes]


def in_arrow(cells, *types):
    """Whole, in two chunks, and behind pandas."""
    whole = [pa.table({"x": pa.array(cells).cast(each)}) for each in types]
    parts = pa.array(cells[:2], pa.array(cells).type), pa.array(cells[2:], pa.array(cells).type)
    chunked = [pa.table({"x": pa.chunked_array(p.cast(each) for p in parts)}) for each in types]
    return whole + chunked + [table.to_pandas(types_mapper=pd.ArrowDtype) for table in chunked]


def in_numpy(cells, *dtypes):
    return [np.array(cells, dtype=dtype)[:, None] for dtype in dtypes]


def with_each_hole(cells):
    holes = (
        None,
        np.nan,
        pd.NA,
        pd.NaT,
        np.float32("nan"),
        np.datetime64("NaT", "s"),
        Decimal("NaN"),
    )
    filled = [{"x": [hole if cell is None else cell for cell in cells]} for hole in holes]
    return [make_table(columns, "numpy") for columns in filled] + [
        pd.DataFrame(columns, dtype=object) for columns in filled
    ]


def numbers():
    cells = [4, 1, None, 9, 4]
    decimals = [None if cell is None else Decimal(cell) for cell in cells]
    with_nan = [4.0, 1.0, np.nan, 9.0, 4.0]
    return cells, [
        *in_pandas(cells, "float64", "float32", "Int64", "UInt8", "Float32", "Sparse[float]"),
        *in_polars(cells, pl.Int8, pl.UInt64, pl.Int128, pl.Float32, pl.Decimal(9, 2)),
        *in_polars(with_nan, pl.Float64),
        *in_arrow(cells, pa.int16(), pa.uint64(), pa.float32(), pa.decimal128(25, 2)),
        *in_arrow(with_nan, pa.float64()),
        *in_numpy(cells, "f8", "f4", ">f8"),
        *in_pandas(decimals, object),
        np.ma.masked_equal([[4], [1], [-1], [9], [4]], -1),
        [[cell] for cell in cells],
    ]


def text():
    cells = ["b", "", None, "NA", "b"]
    coded = pa.dictionary(pa.int8(), pa.string())
    return cells, [
        *in_pandas(cells, "str", "string[python]", "string[pyarrow]", "category"),
        *in_pandas(cells, pd.CategoricalDtype(["unused", "NA", "b", ""])),
        *in_polars(cells, pl.String, pl.Categorical, pl.Enum(["unused", "b", "NA", ""])),
        *in_arrow(cells, pa.string(), pa.large_string(), pa.string_view(), coded),
        pa.table({"x": pa.array(cells).dictionary_encode(null_encoding="encode")}),
        *in_numpy(cells, np.dtypes.StringDType(na_object=None)),
    ]


def flags():
    cells = [True, False, None, False, True]
    return cells, [
        *in_pandas(cells, "boolean"),
        *in_polars(cells, pl.Boolean),
        *in_arrow(cells, pa.bool_()),
    ]


def dates():
    days = [dt.date(2021, 3, 1), dt.date(1969, 7, 20), None, dt.date(2021, 11, 2)]
    days.append(days[0])
    cells = [day and dt.datetime.combine(day, dt.time()) for day in days]
    aware = [cell and cell.replace(tzinfo=dt.UTC) for cell in cells]
    in_tokyo = [cell and cell.astimezone(ZoneInfo("Asia/Tokyo")) for cell in aware]
    return cells, [
        *in_pandas(cells, "M8[s]", "M8[ms]", "M8[ns]", "period[D]"),
        *in_pandas(aware, "datetime64[ns, America/New_York]", object),
        *in_pandas(in_tokyo, object),
        *in_pandas(days, object),
        *in_polars(cells, pl.Date, pl.Datetime("ms"), pl.Datetime("ns")),
        *in_polars(aware, pl.Datetime("us", "Europe/London")),
        *in_arrow(days, pa.date32(), pa.date64()),
        *in_arrow(aware, pa.timestamp("s"), pa.timestamp("ns", "Asia/Tokyo")),
        *in_arrow(aware, pa.timestamp("ms", "+05:30")),
        *in_numpy(cells, "M8[D]", "M8[s]", "M8[ns]"),
    ]


def durations():
    cells = [None if hours is None else dt.timedelta(hours=hours) for hours in (4, -1, None, 90, 4)]
    return cells, [
        *in_pandas(cells, "m8[s]", "m8[ns]"),
        *in_polars(cells, pl.Duration("ms"), pl.Duration("ns")),
        *in_arrow(cells, pa.duration("s"), pa.duration("ns")),
        *in_numpy(cells, "m8[h]", "m8[ns]"),
    ]


def times_of_day():
    cells = [dt.time(4), dt.time(0), None, dt.time(12), dt.time(4)]
    return cells, [*in_polars(cells, pl.Time), *in_arrow(cells, pa.time32("s"), pa.time64("ns"))]


def sets():
    cells = [["a", "b"], [], None, ["b", "c", "c"], ["b", "a"]]
    held_as = [[c if c is None else hold(c) for c in cells] for hold in (set, tuple, np.array)]
    return cells, [
        *(table for each in held_as for table in in_pandas(each, object)),
        *in_polars(cells, pl.List(pl.String), pl.List(pl.Categorical)),
        *in_arrow(cells, pa.list_(pa.string()), pa.large_list(pa.large_string())),
    ]


def as_twin_cells(cells):
    def convert(cell):
        if isinstance(cell, dt.time):
            return cell.hour * 60 + cell.minute
        return cell.total_seconds() if isinstance(cell, dt.timedelta) else cell

    return {"x": [convert(cell) for cell in cells]}


@pytest.mark.parametrize(
    ("holders", "kind", "twin_kind"),
    [
        (numbers, "numeric", "numeric"),
        (text, "categorical", "categorical"),
        (flags, "boolean", "boolean"),
        (dates, "datetime", "datetime"),
        (durations, "datetime", "numeric"),
        (times_of_day, "cyclic", "numeric"),
        (sets, "set", "set"),
    ],
)
@pytest.mark.parametrize("as_category", [False, True], ids=["inferred", "as category"])
def test_every_dtype_is_read_alike(holders, kind, twin_kind, as_category):
    cells, tables = holders()
    plain = as_twin_cells(cells)
    if as_category:
        plain = {"x": [frozenset(cell) if isinstance(cell, list) else cell for cell in cells]}
        kind = twin_kind = "categorical"
    wanted = naive.Gower(plain, {"x": twin_kind}, missing="expected").pairwise(plain, plain)
    reference = make_table({"x": cells})
    for number, table in enumerate(tables + with_each_hole(cells)):
        for train, query in ((table, reference), (reference, table)):
            name = "x" if hasattr(train, "columns") else 0
            metric = Gower({name: kind} if as_category else None, missing="expected").fit(train)
            assert metric.kinds_ == {name: kind}, number
            assert_allclose(metric.pairwise(query, train), wanted, atol=1e-12, err_msg=str(number))


def test_ordered_categories_are_ordinal_by_level_and_not_by_code():
    cells, levels = ["mid", "low", None, "top", "mid"], ["none", "low", "mid", "high", "top"]
    (ordered,) = in_pandas(cells, pd.CategoricalDtype(levels, ordered=True))
    arrow = pa.Table.from_pandas(ordered)
    trains = ordered, arrow, pa.concat_tables([arrow[:2], arrow[2:]])
    queries = *in_pandas(cells, "category", "str"), *in_polars(cells, pl.Enum(levels[::-1]))
    for train, query in product((*trains, arrow.to_pandas(types_mapper=pd.ArrowDtype)), queries):
        metric = Gower().fit(train)
        assert metric.kinds_ == {"x": "ordinal"}
        assert_allclose(metric.pairwise(query, train)[0], [0, 1 / 3, np.nan, 2 / 3, 0])


@pytest.mark.parametrize("metric_class", [Gower, CosineJaccard])
def test_a_whole_table_gives_the_same_bits_in_every_library(metric_class):
    case = random_case(n_train=200, n_query=20)
    results = []
    for fitted, asked in product((*LIBRARIES, "numpy"), repeat=2):
        kinds = dict(enumerate(case.kinds.values())) if fitted == "numpy" else case.kinds
        index = NearestNeighbors(metric=metric_class(kinds, "balanced"))
        index.fit(make_table(case.train, fitted))
        results.append(index.kneighbors(make_table(case.query, asked)))
    for result in results[1:]:
        assert_array_equal(result, results[0])


@pytest.mark.parametrize(
    "holes",
    [
        *in_pandas([None] * 3, object, "float64", "str", "M8[ns]", "category", "boolean"),
        *in_polars([None] * 3, pl.Null, pl.String, pl.Int64, pl.Date, pl.List(pl.String)),
        *in_arrow([None] * 3, pa.null(), pa.string(), pa.float64()),
    ],
)
def test_a_column_of_holes_suits_any_kind_whatever_its_dtype(holes):
    case = random_case(n_train=3, holes=0)
    for name, kind in case.kinds.items():
        train = make_table({"x": case.train[name]})
        metric = Gower({"x": kind}).fit(train)
        assert np.isnan(metric.pairwise(holes, train)).all()
        assert metric.pairwise(holes[:0], train).shape == (0, 3)


def test_nanoseconds_count_in_durations():
    for table in (np.array([[0], [1], [4]], "m8[ns]"), *in_pandas([0, 1, 4], "m8[ns]")):
        assert_allclose(Gower().fit(table).pairwise(table)[0], [0, 0.25, 1])


def test_nanoseconds_count_in_recent_dates_to_a_quarter_of_a_microsecond():
    table = np.datetime64("2024-05-01", "ns") + np.array([[0], [250], [1000]])
    assert_allclose(Gower().fit(table).pairwise(table)[0], [0, 0.25, 1])


def test_dates_beyond_the_reach_of_nanoseconds(frame):
    table = frame({"x": [dt.date(1, 1, 1), dt.date(5000, 1, 1), dt.date(9999, 12, 31)]})
    assert_allclose(Gower().fit(table).pairwise(table)[0], [0, 0.5, 1], atol=1e-3)


def test_decimals_keep_their_fractions(frame):
    table = frame({"x": [Decimal("0.10"), Decimal("0.15"), Decimal("0.30")]})
    assert_allclose(Gower().fit(table).pairwise(table)[0], [0, 0.25, 1])


def test_long_identifiers_stay_distinct_as_categories():
    cells = [2**60, 2**60 + 1, None, 2**60]
    tables = *in_pandas(cells, "Int64"), *in_polars(cells, pl.Int64), *in_arrow(cells, pa.int64())
    for table in tables:
        metric = Gower({"x": "categorical"}).fit(table)
        assert_array_equal(metric.pairwise(table)[0], [0, 1, np.nan, 0])


def test_complex_numbers_are_refused():
    with refused(column="z"):
        Gower().fit(pd.DataFrame({"z": [1j, 2]}))


def test_polars_frames_need_no_pyarrow(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    X = pl.DataFrame({"a": [1.0, None, 3.0, 4.5], "b": list("xyxy")})
    assert nk.NeighborImputer(mark=True).fit_transform(X)["kin_filled"][1] == "a"
    assert nk.similar(X, n_neighbors=1)["match"][0] == 2
