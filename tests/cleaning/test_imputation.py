import datetime as dt
from decimal import Decimal
from zipfile import ZipFile
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from polars.testing import assert_frame_equal
from sklearn.exceptions import NotFittedError
from sklearn.utils import estimator_checks

import nearkin as nk
from errors import refused
from nearkin.cleaning.gaussian import Gaussian
from nearkin.runtime.progress import listening
from output_checks import OUTPUT_CHECKS

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.TableWarning")

PARIS = ZoneInfo("Europe/Paris")
# Each column follows from a row's group, so the right cell is known.
CELLS = {
    "count": [3, 40, 7],
    "size": [0.5, 2.25, -1.0],
    "town": ["Ayr", "Bath", "Cork"],
    "sold": [True, False, True],
    "day": [dt.date(2024, 1, 2), dt.date(2020, 5, 6), dt.date(2022, 2, 2)],
    "when": [dt.datetime(2024, month, 1, 9, tzinfo=PARIS) for month in (1, 7, 3)],
    "clock": [dt.time(23, 50), dt.time(12), dt.time(6, 30)],
    "wait": [dt.timedelta(hours=hours) for hours in (1, 50, 9)],
    "cost": [Decimal("1.10"), Decimal("20.00"), Decimal("3.35")],
    "tags": [["a", "b"], [], ["c"]],
    "price": ["$1,200.50", "$80.00", "$2,615.00"],
    "written": ["13/01/2024", "02/03/2020", "25/12/2022"],
    "answer": ["yes", "no", "no"],
    "note": ["Red fox!", "an owl", "Elk, big"],
}
METRIC = nk.Gower({"note": "words"})


@pytest.fixture(scope="module")
def tables():
    """A complete table, and the same with a cell of each row hidden."""
    n = 3 * len(CELLS) * 2
    whole = pl.DataFrame({name: [cells[i % 3] for i in range(n)] for name, cells in CELLS.items()})
    whole = whole.with_columns(pl.col("town").cast(pl.Categorical))
    hidden = pl.int_range(n) // 3 % len(CELLS)
    return whole, whole.select(pl.when(hidden != j).then(name) for j, name in enumerate(CELLS))


@pytest.fixture(scope="module")
def imputer(tables):
    return nk.NeighborImputer(METRIC).fit(tables[1])


def test_every_kind_is_filled_in_its_own_type(tables, imputer):
    whole, table = tables
    assert_frame_equal(imputer.transform(table), whole)
    assert imputer.transform(table.to_arrow()).to_pylist() == whole.to_arrow().to_pylist()
    assert imputer.transform(table.to_arrow()).schema == table.to_arrow().schema


@pytest.mark.parametrize("extension", [False, True])
def test_pandas_keeps_its_types_and_index(tables, imputer, extension):
    whole, table = (
        each.with_columns(pl.col("town").cast(str))
        .to_pandas(use_pyarrow_extension_array=extension, date_as_object=True)
        .astype({"count": "Int64", "town": "category"})
        .set_axis(np.arange(len(each)) % 5)
        for each in tables
    )
    before = table.copy()
    pd.testing.assert_frame_equal(imputer.transform(table), whole.astype(table.dtypes))
    pd.testing.assert_frame_equal(table, before)


def test_a_single_new_row_whose_missing_cells_have_no_type(tables, imputer):
    row = tables[0].row(1, named=True)
    asked = dict.fromkeys(["count", "town", "day", "tags", "price"])
    expected = row | {"day": dt.datetime(2020, 5, 6)}
    assert imputer.transform(pl.DataFrame([row | asked])).row(0, named=True) == expected
    found = imputer.transform(pd.DataFrame([row | dict.fromkeys(asked, np.nan)]))
    assert found.iloc[0].to_dict() == expected


def test_words_for_missing_are_filled_and_marked_and_other_columns_stay():
    x = np.arange(40) % 8
    table = pd.DataFrame({"x": x, "text": [f"{2 * i}.5" for i in x], "other": np.nan, "skip": "a"})
    table.loc[[3, 12], "text"], table.loc[12, "skip"] = ["n/a", "?"], None
    filled = nk.NeighborImputer(nk.Gower({"skip": "ignore"}), mark=True).fit_transform(table)
    assert filled["text"].tolist() == [f"{2 * i}.5" for i in x]
    assert filled["kin_filled"].dropna().to_dict() == {3: "text", 12: "text"}
    pd.testing.assert_frame_equal(filled[["x", "other", "skip"]], table[["x", "other", "skip"]])


@pytest.fixture(scope="module")
def numbers():
    random = np.random.default_rng(0)
    a, b, noise = random.normal(size=(3, 400))
    whole = np.c_[a, b, a + 2 * b, np.sin(3 * a), noise]
    return whole, np.where(np.arange(5) == random.integers(8, size=(400, 1)), np.nan, whole)


def test_linear_and_curved_relations_are_followed(numbers):
    whole, table = numbers
    filled = nk.NeighborImputer().fit_transform(table)
    errors = np.sqrt(np.sum((filled - whole) ** 2, axis=0) / np.isnan(table).sum(axis=0))
    assert (errors < [0.15, 0.15, 0.15, 0.15, 1.25]).all(), errors
    assert_array_equal(filled[~np.isnan(table)], whole[~np.isnan(table)])


def test_new_rows_are_filled_from_the_training_table_alone(numbers):
    train, new = numbers[0][:300], numbers[1][300:]
    imputer = nk.NeighborImputer().fit(train)
    filled = imputer.transform(new)
    assert_array_equal(np.vstack([imputer.transform(part) for part in np.split(new, 10)]), filled)
    assert np.isin(filled[:, 3:][np.isnan(new[:, 3:])], train).all()
    assert_allclose(filled[:, :3], numbers[0][300:, :3], atol=1e-12)  # These three make a sum.


def test_a_column_is_learned_alike_when_first_filled_and_when_saved(tables, tmp_path):
    whole, hidden = (table.select("count", "size", "town") for table in tables)
    stages = []

    def listen(description, total):
        stages.append(description)
        return lambda steps: None

    with listening(listen):
        early = nk.NeighborImputer().fit(whole)
    assert not stages  # no column has a missing value, so none is learned yet
    nk.save(early, tmp_path / "early.kin")

    late = nk.NeighborImputer().fit(whole)
    filled = late.transform(hidden[::-1])
    assert_frame_equal(filled, nk.load(tmp_path / "early.kin").transform(hidden[::-1]))
    nk.save(late, tmp_path / "late.kin")
    with ZipFile(tmp_path / "early.kin") as first, ZipFile(tmp_path / "late.kin") as second:
        assert first.read("floats.npy") == second.read("floats.npy")


def test_a_wild_value_spoils_nothing_but_a_far_group_keeps_its_values(numbers):
    whole, table = (each[:, :3].copy() for each in numbers)
    table[np.flatnonzero(~np.isnan(table[:, 2]))[0], 2] = 999_999
    is_far = np.arange(400) % 16 == 0
    table = np.c_[table, is_far, 1e6 * is_far + whole[:, 0]]
    table[16:40, 4] = np.nan
    filled = nk.NeighborImputer().fit_transform(table)
    assert np.abs(filled - np.c_[whole, is_far, 1e6 * is_far])[np.isnan(table)].max() < 4


def test_conditional_means_are_those_of_the_textbook():
    random = np.random.default_rng(0)
    root = random.normal(size=(6, 6))
    means = random.normal(size=6)
    values = random.normal(size=(30, 6))
    values[random.random(values.shape) < 0.4] = values[0] = np.nan
    covariance = root @ root.T + np.eye(6)
    for row, found in zip(values, Gaussian(means, covariance).completed(values), strict=True):
        seen = ~np.isnan(row)
        pull = np.linalg.solve(covariance[np.ix_(seen, seen)], (row - means)[seen])
        assert_allclose(found, means + covariance[:, seen] @ pull)
    model, is_hidden = Gaussian(means, covariance), np.arange(6) % 3 == 0
    expected = model.completed(np.where(is_hidden, np.nan, values))
    assert_allclose(model.completed_without(values, is_hidden), expected)


def test_too_many_columns_are_refused_and_leave_nothing_of_the_last_fit():
    imputer = nk.NeighborImputer().fit(np.eye(3))
    with refused(setting="kinds"):
        imputer.fit(np.eye(3, 501))
    with pytest.raises(NotFittedError):
        imputer.transform(np.eye(3))


@estimator_checks.parametrize_with_checks([nk.NeighborImputer()])
def test_estimator_checks(estimator, check, no_learning):
    check(estimator)


@pytest.mark.parametrize("name", OUTPUT_CHECKS)
def test_output_checks(name, no_learning, request):
    if name.endswith("transform_pandas"):
        reason = "fitted on an array and given a frame, it returns the frame under its own names"
        request.applymarker(pytest.mark.xfail(reason=reason))
    getattr(estimator_checks, name)("NeighborImputer", nk.NeighborImputer())


def test_set_output_keeps_the_types_of_another_library(no_learning):
    table = pl.DataFrame({"x": [1.5, None, 2.5], "town": ["a", "a", "b"]})
    filled = nk.NeighborImputer().set_output(transform="pandas").fit_transform(table)
    assert filled["x"].dtype == np.float64
