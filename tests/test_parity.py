"""One messy file gives one result by every route: Python, a command, `apply` and Dask.

Each route starts from the file, and none is told anything about its columns.
"""

import shlex
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from typer.testing import CliRunner

import nearkin as nk
from nearkin import distributed
from nearkin.cli import app
from nearkin.runtime.messages import figure

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.TableWarning")


def write_sales(path, n, seed):
    random = np.random.default_rng(seed)
    area, town = random.integers(30, 200, n), random.choice(["Ayr", "Bath", "Cork"], n)
    days, fee = random.integers(700, size=n), random.integers(500, 4000, n) + 0.5
    price = 2000 * area + 90_000 * (town == "Bath") + 40 * days + random.normal(0, 9000, n)
    table = pd.DataFrame(
        {
            "sale_id": 1000 * seed + random.permutation(n),
            "area": area.astype(str),
            "town": np.where(np.arange(n) % 17 == 3, np.char.upper(town), town),
            "sold": (pd.Timestamp("2023-01-01") + pd.to_timedelta(days, "D")).strftime("%d/%m/%Y"),
            "fee": [f"${each:,.2f}" for each in fee],
            "garden": random.choice(["yes", "no"], n),
            "price": [f"${each:,.0f}" for each in price],
        }
    )
    for name, word in {"area": "", "town": "", "sold": "", "fee": "n/a", "garden": ""}.items():
        table.loc[random.random(n) < 0.07, name] = word
    table.to_csv(path, index=False)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_sales("train.csv", 120, seed=1)
    write_sales("new.csv", 40, seed=2)
    with dask.config.set(scheduler="sync"):
        yield


def run(line):
    result = CliRunner().invoke(app, shlex.split(line))
    assert result.exit_code == 0, result.output
    return result.stdout


def added(line):
    """The columns that a command adds."""
    run(f"{line} --out out.csv")
    return pl.read_csv("out.csv").to_pandas().filter(like="kin_")


def partitioned(path):
    ddf = dd.read_csv(path, blocksize=800, dtype={"area": float})
    assert ddf.npartitions > 1
    return ddf


def assert_routes_agree(estimator, method, expected):
    """On new rows: the model from Python and the command's, each by `apply` and on Dask."""
    nk.save(estimator, "python.kin")
    for model in ("python.kin", "command.kin"):
        written = added(f"apply {model} new.csv").select_dtypes("number")
        assert_array_equal(written, expected.reshape(40, -1))
        assert_array_equal(getattr(nk.load(model), method)(pd.read_csv("new.csv")), expected)
        on_dask = distributed.transform(nk.load(model), partitioned("new.csv"), method=method)
        assert_array_equal(on_dask.compute(), expected.reshape(40, -1))


def test_features():
    X, features = pd.read_csv("train.csv"), nk.NeighborFeatures()
    expected = features.fit_transform(X.drop(columns="price"), X["price"])
    assert features.metric_.kinds_ == {
        "sale_id": "ignore",
        "area": "numeric",
        "town": "categorical",
        "sold": "datetime",
        "fee": "numeric",
        "garden": "categorical",
    }
    assert_array_equal(added("features train.csv --target price --save command.kin"), expected)
    assert_array_equal(added("apply command.kin train.csv"), expected)
    on_dask = distributed.fit_transform(nk.NeighborFeatures(), partitioned("train.csv"), "price")
    assert_array_equal(on_dask.compute(), expected)
    assert_routes_agree(features, "transform", features.transform(pd.read_csv("new.csv")))


@pytest.mark.parametrize("n_components", [2, 16])
def test_vectors(n_components):
    embedding = nk.LandmarkEmbedding(n_components)
    expected = embedding.fit_transform(pd.read_csv("train.csv"))
    written = added(f"embed train.csv --components {n_components} --save command.kin")
    assert_array_equal(written, expected)
    assert_routes_agree(embedding, "transform", embedding.transform(pd.read_csv("new.csv")))


def test_clusters():
    clusters = nk.EmbeddedKMeans(max_clusters=4).fit(pd.read_csv("train.csv"))
    written = added("cluster train.csv --max-clusters 4 --save command.kin")
    assert_array_equal(written["kin_cluster"], clusters.labels_)
    assert_routes_agree(clusters, "predict", clusters.predict(pd.read_csv("new.csv")))


def test_neighbours():
    distances, positions = nk.NearestNeighbors().fit(pd.read_csv("train.csv")).kneighbors()
    run("similar train.csv --out out.csv")
    written = pl.read_csv("out.csv")
    on_dask = distributed.kneighbors(partitioned("train.csv")).compute()
    for found in (written["similar_row"] - 1, on_dask["neighbor"]):
        assert_array_equal(found, positions.ravel())
    for found in (written["distance"], on_dask["distance"]):
        assert_array_equal(found, distances.ravel())


def test_odd_rows():
    new, detector = (
        pd.read_csv("new.csv"),
        nk.NeighborOutlierDetector().fit(pd.read_csv("train.csv")),
    )
    run("outliers train.csv --save command.kin")
    assert_array_equal(
        added("apply command.kin new.csv")["kin_oddness"], -detector.score_samples(new)
    )
    on_dask = distributed.transform(detector, partitioned("new.csv")).compute()
    assert_array_equal(on_dask["kin_prediction"], detector.predict(new))


def test_filled_cells():
    imputer = nk.NeighborImputer().fit(pd.read_csv("train.csv"))
    imputer.transform(pd.read_csv("new.csv")).to_csv("python.csv", index=False)
    on_dask = distributed.transform(imputer, partitioned("new.csv"))
    on_dask.compute().to_csv("dask.csv", index=False)
    run("impute train.csv --out out.csv --save command.kin")
    run("apply command.kin new.csv --out command.csv")
    expected, *others = (
        nk.read_table(f"{route}.csv", "pandas") for route in ("python", "dask", "command")
    )
    assert expected.notna().all(axis=None)
    for found in others:
        pd.testing.assert_frame_equal(found, expected, check_dtype=False)


def test_the_evaluation(monkeypatch):
    # Fewer folds are quicker, and every route must follow the library's default.
    monkeypatch.setattr(nk.evaluate, "__defaults__", (None, 2))
    X = pd.read_csv("train.csv")
    expected = nk.evaluate(X.drop(columns="price"), X["price"])
    printed = run("evaluate train.csv --target price")
    run("report train.csv --target price --clusters 2 --out page.html")
    page = Path("page.html").read_text(encoding="utf-8")
    for shown in (printed, page):
        assert all(figure(each["loss"], 4) in shown for each in expected.records())
    assert printed.endswith(f"{expected.verdict}\n")
