"""What a Parquet file's own metadata says, and which files of a folder are its table."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nearkin as nk
from nearkin.distributed.folders import Folder
from nearkin.files.options import ReadOptions
from nearkin.files.outputs import Outputs
from nearkin.files.reading import read_file
from nearkin.runtime.messages import FileError

FRAME = pd.DataFrame(
    {
        "x": [1.5, 2.5, 9.0, 4.0],
        "code": pd.Categorical([30, 1, 2, 1]),
        "size": pd.Categorical(["L", "S", "M", None], ["S", "M", "L", "XL"], ordered=True),
        "stars": pd.Categorical([3, 1, 10, 1], ordered=True),
    },
    index=pd.Index([5, 90, 7, 7], name="key"),
)


def copied(path, suffix=".parquet"):
    table = read_file(path)
    with Outputs() as outputs:
        out = path.with_name(f"out{suffix}")
        outputs.table(out).write(table, pl.DataFrame({"new": range(len(table))}))
    return out


def test_the_index_and_the_order_of_categories_are_written_again(tmp_path):
    FRAME.to_parquet(path := tmp_path / "in[1].parquet", row_group_size=2)
    with path.open("rb") as stream:
        expected = pd.read_parquet(stream)
    pd.testing.assert_frame_equal(pd.read_parquet(copied(path)).drop(columns="new"), expected)


@pytest.mark.parametrize(
    "names",
    [[0, 1], pd.MultiIndex.from_tuples([("a", "x"), ("a", "y")]), pd.CategoricalIndex(["a", "b"])],
)
def test_pandas_opens_the_output_whatever_its_columns_were_called(tmp_path, names):
    frame = pd.DataFrame([[1.5, 2.5], [3.5, 4.5]], index=pd.Index([9, 2], name="id"), columns=names)
    frame.to_parquet(path := tmp_path / "in.parquet")
    again = pd.read_parquet(copied(path))
    assert list(again) == [*map(str, names), "new"]
    assert again.to_numpy().tolist() == [[1.5, 2.5, 0], [3.5, 4.5, 1]]
    pd.testing.assert_index_equal(again.index, frame.index)


@pytest.mark.filterwarnings("ignore::nearkin.TableWarning")
@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(1001, 1004, name="id"),
        pd.RangeIndex(3, name="id"),
        pd.RangeIndex(10, 4, -2),
        pd.RangeIndex(5, 8, name="x"),
        pd.Index([3, 9, 4]),
        pd.MultiIndex.from_arrays([[1, 1, 2], [7, 8, 7]], names=["year", None]),
    ],
)
def test_any_index_comes_back(tmp_path, small_blocks, index):
    frame = pd.DataFrame({"x": [1.5, 2.5, 9.0]}, index=index)
    frame.to_parquet(path := tmp_path / "in.parquet")
    assert read_file(path).compared == ["x"]
    pd.testing.assert_frame_equal(nk.read_table(path), frame)
    pd.testing.assert_frame_equal(pd.read_parquet(copied(path)).drop(columns="new"), frame)


def test_an_index_of_consecutive_keys_is_a_column_of_other_formats(tmp_path, small_blocks):
    frame = pd.DataFrame({"x": 0.5}, index=pd.RangeIndex(1001, 1021, name="id"))
    frame.to_parquet(path := tmp_path / "in.parquet", row_group_size=7)
    assert pd.read_csv(copied(path, ".csv"))["id"].tolist() == list(frame.index)


def test_an_ordered_dictionary_is_ordinal_without_pandas(tmp_path):
    def sizes(*, ordered):
        return pa.DictionaryArray.from_arrays([2, 0, 2], ["S", "M", "L"], ordered=ordered)

    table = pa.table({"size": sizes(ordered=True), "shape": sizes(ordered=False)})
    pq.write_table(table, path := tmp_path / "in.parquet")
    for each in path, copied(path):
        kinds = read_file(each).kinds
        assert (kinds["size"], kinds["shape"]) == (["S", "M", "L"], "categorical")


def test_far_int96_dates_are_kept(tmp_path):
    days = [dt.datetime(9999, 12, 31), dt.datetime(2020, 1, 1), None]
    table = pa.table({"end": days, "start": [dt.datetime(1500, 1, 1), *days[1:]]})
    path = tmp_path / "spark.parquet"
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    assert pq.read_table(copied(path)).drop(["new"]).to_pydict() == table.to_pydict()


def test_a_zone_that_cannot_be_read_is_named(tmp_path, capfd):
    def saved(zone):
        pq.write_table(pa.table({"at": pa.array([0, 1], pa.timestamp("us", zone))}), tmp_path / "z")
        return tmp_path / "z"

    assert len(read_file(saved("+05:00"))) == 2
    with pytest.raises(FileError, match=r"time zone \+05:30.*UTC"):
        read_file(saved("+05:30"))
    assert not capfd.readouterr().err


@pytest.fixture
def folder(tmp_path):
    for name in "table", "elsewhere":
        (tmp_path / name).mkdir()
        FRAME.to_parquet(tmp_path / name / "part.parquet")
    return tmp_path / "table"


@pytest.mark.parametrize(
    ("log", "system"), [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg")]
)
def test_a_table_with_a_log_of_deletions_is_refused(folder, log, system):
    (folder / log).parent.mkdir()
    (folder / log).touch()
    (folder / "year=2024").mkdir()
    for path in folder, folder.parent, folder / "year=2024":
        with pytest.raises(FileError, match=system):
            Folder.open(path)


def test_a_linked_subfolder_is_read_once(folder):
    (folder / "more").symlink_to(folder.with_name("elsewhere"))
    assert sum(Folder.open(folder).lengths.values()) == 2 * len(FRAME)
    (folder / "more" / "loop").symlink_to(folder)
    with pytest.raises(FileError, match="read twice"):
        Folder.open(folder)


def test_a_frame_is_compared_in_a_file_as_it_is_in_python(tmp_path):
    FRAME.to_parquet(path := tmp_path / "in.parquet")
    expected, table = nk.Gower().fit(FRAME).pairwise(FRAME), read_file(path)
    with pytest.warns(nk.TableWarning, match="'key'.*row labels"):
        frame = nk.read_table(path)
    assert frame.index.equals(FRAME.index)
    for metric, rows in (nk.Gower(kinds=table.kinds), table.inputs), (nk.Gower(), frame):
        np.testing.assert_allclose(metric.fit(rows).pairwise(rows), expected)
    assert read_file(path, group="key").role("group").n_unique() == 3
    assert read_file(path, time="key").role("time").to_list() == [5, 90, 7, 7]
    assert "key" in read_file(path, ReadOptions(kinds={"key": "numeric"})).compared


@pytest.mark.parametrize("suffix", [".parquet", ".csv", ".xlsx"])
def test_extension_types_are_read_or_passed_through(tmp_path, suffix):
    frame = pd.DataFrame(
        {"month": pd.PeriodIndex(["2024-01", None], freq="M"), "range": pd.interval_range(0, 2)}
    )
    table = pa.Table.from_pandas(frame)
    if hasattr(pa, "json_"):
        table = table.append_column("json", pa.array(['{"a": 1}', "[]"], pa.json_()))
    pq.write_table(table, path := tmp_path / "in.parquet")
    assert read_file(path).describe()["kind"][:2] == ["datetime", "ignore"]
    out = copied(path, suffix)
    assert read_file(out).typed["month"].to_list() == [dt.date(2024, 1, 1), None]
    if suffix == ".parquet":
        assert pl.read_parquet(out).drop("new").schema == pl.read_parquet(path).schema
        pd.testing.assert_frame_equal(pd.read_parquet(out)[list(frame)], frame)
