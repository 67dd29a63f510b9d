import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import nearkin as nk


@pytest.mark.parametrize(
    ("options", "embedding"),
    [
        ("", nk.LandmarkEmbedding()),
        ("--components 2", nk.LandmarkEmbedding(2)),
        ("--method bourgain --seed 4", nk.BourgainEmbedding(random_state=4)),
    ],
)
def test_embed_writes_the_coordinates_without_padding(
    nearkin, homes, monkeypatch, options, embedding
):
    monkeypatch.setattr("nearkin.files.source.BLOCK_CELLS", 1500)
    result = nearkin(f"embed homes.csv --target price --label town --out a.csv --save m {options}")
    expected = embedding.fit_transform(homes.select("size", "age"))[:, : embedding.n_components_]
    assert_array_equal(pl.read_csv("a.csv").drop(homes.columns), expected)
    assert expected.any(axis=0).all()
    assert "rank correlation 0.9" in result.stderr or "rank correlation 1.0" in result.stderr
    nearkin("apply m homes.csv --out b.csv")
    assert Path("b.csv").read_bytes() == Path("a.csv").read_bytes()


@pytest.mark.parametrize("rows", ["1,a\n", "1,a\n" * 4, "1,a\n2,b\n"])
def test_tiny_tables(nearkin, rows):
    Path("a.csv").write_text(f"x,y\n{rows}")
    nearkin("embed a.csv --out b.csv")
    assert pl.read_csv("b.csv")["kin_landmark_0"].is_finite().all()
    assert "No real clusters" in nearkin("cluster a.csv --out b.csv").stdout


def test_cluster_finds_and_describes_planted_groups(nearkin):
    random, side = np.random.default_rng(0), np.repeat([0, 1], [50, 30])
    table = pl.DataFrame(
        {
            "name": [f"n{i}" for i in range(80)],
            "x": (random.normal(size=80) + 9 * side).round(2),
            "z": (random.normal(size=80) + 9 * side).round(2),
            "y": np.array(["low", "high"])[side],
        }
    )
    table.write_csv("a.csv")
    options = "--target y --save m.kin --max-clusters 4 --name 1==hi"
    result = nearkin(f"cluster a.csv --out b.csv {options}")
    assert_array_equal(pl.read_csv("b.csv")["kin_cluster"], side)
    assert pl.read_csv("b.csv")["kin_cluster_name"][-1] == "'=hi"
    model = nk.load("m.kin")
    assert list(model.metric_.weights_) == ["x", "z"]
    typical = model.typical_rows_[1]
    for words in (
        "2 clusters (silhouette",
        "Cluster 1, =hi: 30 rows",
        "Columns that counted: ",
        model.profiles_[1]["traits"][0]["text"],
        "Target y: 100% high (overall 38%)",
        f"Typical: row {typical + 1} (n{typical})",
    ):
        assert words in result.stdout
    nearkin("apply m.kin a.csv --out c.csv")
    assert Path("c.csv").read_bytes() == Path("b.csv").read_bytes()


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (["1", "2", "6"], "mean 3.000"),
        (["2024-01-01", "2024-03-01", "2024-02-01"], "median 2024-02"),
    ],
)
def test_cluster_sums_up_a_target_by_its_kind(nearkin, cells, words):
    pl.DataFrame({"x": [1, 2, 3], "y": cells}).write_csv("a.csv")
    assert f"Target y: {words}" in nearkin("cluster a.csv --target y --out b.csv").stdout


@pytest.mark.parametrize(
    ("levels", "target_type", "words"),
    [
        ([10, 20, 30], None, "90% are 10 (overall 54%), 10% are 20"),
        ([10, 20, 30], "classification", "90% are 10 (overall 54%), 10% are 20"),
        ([10, 20, 30], "regression", "mean 11.00 (overall 16.60)"),
        (["No", "Yes", "Yes"], None, "10% Yes (overall 46%)"),
    ],
)
def test_the_command_the_page_and_describe_word_a_target_alike(nearkin, levels, target_type, words):
    x = np.random.default_rng(0).normal(size=(50, 2)) + 20 * (np.c_[:50] >= 30)
    y = np.array(levels)[np.repeat([0, 1, 2], [27, 13, 10])]
    pl.DataFrame(x).with_columns(y=y).write_csv("a.csv")
    options = "a.csv --target y --clusters 2"
    if target_type:
        options += f" --target-type {target_type}"
    described = nk.EmbeddedKMeans(2).fit(x).describe(1, y, target_type or "auto")
    summaries = re.findall("Target: (.*)", described)
    assert summaries[0].startswith(words)
    assert (
        re.findall("Target y: (.*)", nearkin(f"cluster {options} --out b.csv").stdout) == summaries
    )
    nearkin(f"report {options} --no-evaluate --layout mds --out r.html")
    page = Path("r.html").read_text(encoding="utf-8")
    assert re.findall('class="of-target">.*</strong> (.*)</p>', page) == summaries


def test_cluster_says_when_there_are_none(nearkin):
    pl.DataFrame(np.random.default_rng(0).normal(size=(100, 3))).write_csv("a.csv")
    unasked = nearkin("cluster a.csv --out b.csv --max-clusters 4").stdout
    assert unasked.strip().startswith("No real clusters")
    assert "Cluster 0" not in unasked
    assert f"--clusters {pl.read_csv('b.csv')['kin_cluster'].n_unique()}" in unasked
    asked = nearkin("cluster a.csv --out b.csv --clusters 3").stdout
    assert asked.strip().startswith("No real clusters")
    assert "Cluster 2" in asked
    assert pl.read_csv("b.csv")["kin_cluster"].n_unique() == 3


@pytest.mark.parametrize(
    ("options", "parameters"),
    [
        ("", {}),
        ("--clusters 3 --weight age=2 --seed 1", {"emphasis": {"age": 2}, "random_state": 1}),
        ("--clusters 3 --weight equal", {"metric": nk.Gower(weights={})}),
        ("--clusters 3 --weight balanced", {"metric": nk.Gower(weights="balanced")}),
    ],
)
def test_cluster_gives_what_the_estimator_gives(nearkin, homes, options, parameters):
    nearkin(f"cluster homes.csv --out a.csv --save m.kin {options}")
    inputs = homes.drop("id")
    model = nk.EmbeddedKMeans(3 if options else "auto", **parameters).fit(inputs)
    assert nk.load("m.kin").metric_.weights_ == model.metric_.weights_
    assert pl.read_csv("a.csv").drop(homes.columns).equals(model.new_columns(inputs))


def test_refusals(refused, homes):
    assert refused("cluster homes.csv --out a.csv --clusters 61").startswith("Error: --clusters 61")
    assert "--components" in refused("embed homes.csv --out a.csv --method bourgain --components 2")
    assert "N=NAME" in refused("cluster homes.csv --out a.csv --name big")
    homes.rename({"age": "kin_cluster", "size": "kin_landmark_1"}).write_csv("taken.csv")
    for command in ("embed", "cluster"):
        assert "already has" in refused(f"{command} taken.csv --out a.csv --save m.kin")
