import re
import shlex
import socket
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

import nearkin as nk
from nearkin.cli import app

NAMES = ["part.2.parquet", "part.10.parquet", "year=2024/part.1.parquet"]
LEARNING = "--target price --feature nearest,mean --weights metric"


def run(line, code=0):
    before = set(Path().rglob("*"))
    result = CliRunner().invoke(app, shlex.split(line))
    assert result.exit_code == code, result.output
    assert not code or set(Path().rglob("*")) == before
    return result.stderr


def write_folder(name, table):
    Path(name, "year=2024").mkdir(parents=True)
    for file, part in zip(NAMES, (table[:7], table[7:100], table[100:]), strict=True):
        part.write_parquet(Path(name, file))
    table[:0].write_parquet(Path(name, "part.3.parquet"))
    Path(name, "_unfinished.parquet").touch()
    table.write_parquet(f"{name}.parquet")


def assert_folder_equals(name, file):
    files = [path for path in Path(name).rglob("*") if path.is_file()]
    assert sorted(files) == sorted(Path(name, each) for each in NAMES)
    found = pl.concat(pl.read_parquet(Path(name, each)) for each in NAMES)
    assert_frame_equal(found, pl.read_parquet(file), check_exact=True)


@pytest.fixture
def table(houses, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pl.from_pandas(houses)
    table[150, "town"] = "AYR"
    write_folder("train", table)
    return table


@pytest.fixture
def cluster(client):
    return f"--scheduler {client.scheduler.address}"


@pytest.mark.parametrize("roles", ["", "--group agent --time day"])
def test_features_are_those_of_one_file(table, cluster, roles):
    write_folder("test", table.drop("price").reverse())
    line = f"features {LEARNING} {roles}"
    run(f"{line} train.parquet --out a.parquet --test test.parquet --test-out b.parquet")
    said = run(f"{line} train --out a --test test --test-out b --save m.kin {cluster}")
    assert "Wrote 170 rows to b, adding kin_nearest, kin_mean_5." in said
    assert "folder names such as 'year=2024'" in said
    assert_folder_equals("a", "a.parquet")
    assert_folder_equals("b", "b.parquet")
    run(f"apply m.kin train --out c {cluster}")
    assert_folder_equals("c", "a.parquet")


def test_apply_an_embedding_on_workers_that_the_command_starts(table):
    run("embed train.parquet --out a.parquet --save m.kin")
    Path("a").mkdir()
    run("apply m.kin train --out a --workers 1")
    assert_folder_equals("a", "a.parquet")


def test_a_stored_index_stays_out_of_the_distance(table, cluster):
    write_folder("indexed", table.with_columns(__null_dask_index__=pl.col("agent") * 3))
    assert "ignored: __null_dask_index__" in run(f"features indexed {LEARNING} --out a {cluster}")


def test_a_warning_on_a_worker_becomes_a_notice(table, cluster):
    who = np.repeat(np.arange(100), 5)
    X = pl.DataFrame({"who": [f"p{i}" for i in who], "x": np.random.default_rng(0).random(500)})
    with pytest.warns(nk.TableWarning, match="'who'"):
        features = nk.NeighborFeatures("mean", weights="metric").fit(X, np.sin(who * 7.0))
    nk.save(features, "m.kin")
    Path("new").mkdir()
    X.with_columns(pl.col("who") + "b").write_parquet("new/a.parquet")
    assert "--group who" in run(f"apply m.kin new --out a {cluster}")


def test_a_fault_in_one_file_leaves_nothing(table, cluster):
    run(f"features train.parquet {LEARNING} --out a.parquet --save m.kin")
    table.drop("town").write_parquet("train/part.11.parquet")
    assert "part.11.parquet lacks 1 column" in run(f"apply m.kin train --out a {cluster}", 1)
    assert "has 'town'" in run(f"features train {LEARNING} --out a {cluster}", 1)
    Path("train/part.11.parquet").write_text("town")
    assert "part.11.parquet is damaged" in run(f"apply m.kin train --out a {cluster}", 1)


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("train --out a", "add --workers N or --scheduler"),
        ("train.parquet --out a.csv --workers 1", "is not a folder"),
        ("empty --out a --workers 1", "holds no Parquet file"),
        ("train --out a --workers 0", "1 or more"),
        ("train --out a --scheduler ''", "needs an address"),
        ("train --out a --dashboard", "--workers starts"),
        ("train --out a.csv --workers 1", "folder of Parquet files"),
        ("train --out train/a --workers 1", "overlaps train"),
        ("train --out . --workers 1", "overlaps train"),
        ("train --out a --test train --test-out a --workers 1", "overlaps a"),
        ("train --out empty --save empty/m.kin --workers 1", "overlaps empty"),
        ("train --out a --save train/part.2.parquet --workers 1", "would overwrite an input"),
        ("train --out train.parquet --workers 1", "exists already"),
        ("train --out no/a --workers 1", "folder does not exist"),
    ],
)
def test_refusals(table, rest, message):
    Path("empty").mkdir()
    assert message in run(f"features {LEARNING} {rest}", 1)


def test_a_scheduler_that_does_not_answer(table, monkeypatch):
    monkeypatch.setattr("nearkin.distributed.cluster._CONNECT_SECONDS", 0.2)
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        line = f"features train {LEARNING} --out a --scheduler 127.0.0.1:{own.getsockname()[1]}"
        assert "no Dask scheduler answers" in run(line, 1)
        assert "Keep one of them" in run(f"{line} --workers 1", 1)


def test_without_dask(table, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    for name in [name for name in sys.modules if re.match(r"nearkin\.(cli\.)?distributed", name)]:
        monkeypatch.delitem(sys.modules, name)
    assert 'pip install ".[dask]"' in run(f"features train {LEARNING} --out a --workers 1", 1)
