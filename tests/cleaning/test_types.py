"""In every type of every library, present cells and the type stay, and a fill is a real cell."""

import datetime as dt
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import nearkin as nk

pytestmark = [
    pytest.mark.filterwarnings("ignore::nearkin.TableWarning"),
    pytest.mark.usefixtures("no_learning"),
]

N_ROWS = 36
NANOSECONDS = [1_700_000_000_123_456_789, 1_600_000_000_000_000_001, 999_999_999_999_999_999]
CODES = [123_456_789_012_345_678, 923_456_789_012_345_679, 523_456_789_012_345_671]
DECIMALS = [Decimal(f"{whole}.123456789012345678") for whole in (10**19 + 1, 3, -(10**15))]
DATES = [dt.date.max, dt.date(2020, 2, 29), dt.date.min]
TIMES = [dt.datetime.max, dt.datetime(2020, 2, 29, 1, 2, 3, 4), dt.datetime.min]
CLOCKS = [dt.time(23, 59, 59, 999_999), dt.time(12), dt.time(6, 30)]
TEXTS = ["Ayr", "Bath", "Cork"]
BYTES = [b"a", b"\xff", b"\x00"]
LISTS = [[3, 1], [2, 2], [5, 4]]
FLOATS = [0.1, -2.5, 1000.0]
FLAGS = [True, False, True]


def extremes(name):
    limits = np.iinfo(name)
    return [int(limits.max) - 1, int(limits.min) + 1, int(limits.max) // 3]


INTEGERS = {
    f"{sign}int{bits}": extremes(f"{sign}int{bits}")
    for sign in ("", "u")
    for bits in (8, 16, 32, 64)
}
ARROW = [
    *(pa.array(cells, name) for name, cells in INTEGERS.items()),
    *(pa.array(np.array(FLOATS, name)) for name in ("float16", "float32", "float64")),
    *(pa.array(TEXTS, kind) for kind in (pa.string(), pa.large_string(), pa.string_view())),
    *(
        pa.array(BYTES, kind)
        for kind in (pa.binary(), pa.large_binary(), pa.binary(1), pa.binary_view())
    ),
    *(
        pa.array(NANOSECONDS, kind)
        for kind in (pa.timestamp("ns"), pa.timestamp("ns", "Asia/Tokyo"), pa.duration("ns"))
    ),
    *(
        pa.array([1, 5000, 70], kind)
        for kind in (pa.timestamp("s"), pa.duration("ms"), pa.time32("s"))
    ),
    *(pa.array(DATES, kind) for kind in (pa.date32(), pa.date64())),
    *(pa.array(CLOCKS, pa.time64(unit)) for unit in ("us", "ns")),
    *(pa.array(DECIMALS, kind) for kind in (pa.decimal128(38, 18), pa.decimal256(50, 20))),
    *(
        pa.array(LISTS, kind)
        for kind in (pa.list_(pa.int8()), pa.large_list(pa.int64()), pa.list_(pa.int64(), 2))
    ),
    pa.array(CODES),
    pa.array(FLAGS),
    pa.array(TIMES),
    pa.array(TEXTS).dictionary_encode(),
    pa.array(CODES).dictionary_encode(),
    pa.array([[each] for each in DATES]),
    pa.array([{"a": n} for n in range(3)]),
    pa.nulls(3),
]
POLARS = [
    *(pl.from_arrow(pa.array(cells, name)) for name, cells in INTEGERS.items()),
    pl.Series([2**100 + 1, -(2**90) - 1, 7], dtype=pl.Int128),
    *(pl.Series(FLOATS, dtype=dtype) for dtype in (pl.Float32, pl.Float64)),
    *(pl.Series(TEXTS, dtype=dtype) for dtype in (pl.String, pl.Categorical, pl.Enum(TEXTS))),
    *(
        pl.Series(NANOSECONDS).cast(dtype)
        for dtype in (pl.Datetime("ns"), pl.Datetime("ns", "Asia/Tokyo"), pl.Duration("ns"))
    ),
    *(pl.Series(LISTS, dtype=dtype) for dtype in (pl.List(pl.UInt8), pl.Array(pl.Int64, 2))),
    *map(pl.Series, (CODES, DECIMALS, DATES, TIMES, CLOCKS, BYTES, FLAGS, [None] * 3)),
    pl.Series([uuid.UUID(int=n) for n in range(3)], dtype=pl.Object),
    pl.Series([{"a": n} for n in range(3)]),
]
STAMPS = pd.Series(np.array(NANOSECONDS, "M8[ns]"))
PANDAS = [
    *(
        pd.Series(cells, dtype=name.replace("ui", "UI").replace("int", "Int"))
        for name, cells in INTEGERS.items()
    ),
    *(
        pd.Series(FLOATS, dtype=name)
        for name in (
            "float16",
            "float32",
            "float64",
            "Float32",
            "Float64",
            "Sparse[float]",
            pd.SparseDtype(float, 0.1),
        )
    ),
    *(
        pd.Series(TEXTS, dtype=name)
        for name in ("str", "string[python]", "string[pyarrow]", "category", "Sparse[object]")
    ),
    *(
        pd.Series(cells, dtype=object)
        for cells in (
            CODES,
            DECIMALS,
            DATES,
            TIMES,
            CLOCKS,
            TEXTS,
            BYTES,
            LISTS,
            FLAGS,
            [uuid.UUID(int=n) for n in range(3)],
        )
    ),
    *(pd.Series(cells, dtype="category") for cells in (CODES, STAMPS, FLAGS, FLOATS)),
    *(
        pd.Series(array, dtype=pd.ArrowDtype(array.type))
        for array in ARROW
        if "view" not in str(array.type)
    ),
    pd.Series(FLAGS, dtype="boolean"),
    pd.Series(np.array(TIMES, "M8[us]")),
    pd.Series(np.array(NANOSECONDS, "m8[ns]")),
    STAMPS,
    STAMPS.dt.tz_localize("Asia/Tokyo"),
    STAMPS.dt.to_period("M"),
    pd.cut(pd.Series([1, 5, 9]), [0, 2, 6, 10]),
    pd.Series(pd.interval_range(0.0, 3.0)),
]


@pytest.fixture
def rows(request):
    """Each row's cell of the three, and whether it is hidden. Each type has its own seed."""
    random = np.random.default_rng(list(request.node.name.encode()))
    groups = np.append([0, 1, 2] * 4, random.integers(3, size=N_ROWS - 12))
    return groups, np.isin(np.arange(N_ROWS), random.choice(np.arange(12, N_ROWS), 4))


def filled_twice(table, dtype, path):
    """By an imputer, and by its saved copy. A struct has no kind, so it is passed through."""
    is_nested = "struct" in str(dtype).lower()
    imputer = nk.NeighborImputer(nk.Gower({"x": "ignore"} if is_nested else None), n_jobs=1)
    nk.save(imputer.fit(table), path / "model.kin")
    imputers = [imputer, nk.load(path / "model.kin")]
    if isinstance(table["x"][0], uuid.UUID):  # A file holds such an object as its text.
        imputers.pop()
    return is_nested, [each.transform(table) for each in imputers]


@pytest.mark.parametrize("cells", ARROW, ids=lambda cells: str(cells.type))
def test_arrow(cells, rows, tmp_path):
    groups, is_hidden = rows
    key = pa.array([TEXTS[group] for group in groups])
    parts = [cells[group : group + 1] for group in groups]
    gaps = [
        pa.nulls(1, cells.type) if hide else part
        for part, hide in zip(parts, is_hidden, strict=True)
    ]
    whole, table = (pa.table({"key": key, "x": pa.concat_arrays(each)}) for each in (parts, gaps))
    is_passed, results = filled_twice(table, cells.type, tmp_path)
    for found in results:
        assert found.schema == table.schema
        assert found.to_pylist() == (table if is_passed else whole).to_pylist()


@pytest.mark.parametrize("cells", POLARS, ids=lambda cells: str(cells.dtype))
def test_polars(cells, rows, tmp_path):
    groups, is_hidden = rows
    whole = pl.DataFrame({"key": pl.Series(TEXTS)[groups], "x": cells[groups]})
    table = whole.with_columns(
        x=cells.gather(pl.Series(groups).scatter(np.flatnonzero(is_hidden), None))
    )
    is_passed, results = filled_twice(table, cells.dtype, tmp_path)
    expected = table if is_passed else whole
    for found in results:
        assert found.schema == table.schema
        if cells.dtype == pl.Object:
            assert found["x"].to_list() == expected["x"].to_list()
        else:
            assert found.equals(expected)


@pytest.mark.parametrize(
    "cells", PANDAS, ids=lambda cells: f"{cells.dtype}-{type(cells[0]).__name__}"
)
def test_pandas(cells, rows, tmp_path):
    groups, is_hidden = rows
    whole = pd.DataFrame({"key": np.array(TEXTS)[groups]})
    table = whole.assign(
        x=pd.Series(
            cells.array.take(np.where(is_hidden, -1, groups), allow_fill=True), dtype=cells.dtype
        )
    )
    whole["x"] = cells.take(groups).reset_index(drop=True)
    is_passed, results = filled_twice(table, cells.dtype, tmp_path)
    for found in results:
        pd.testing.assert_frame_equal(found, table if is_passed else whole, check_exact=True)
