import datetime as dt
import os
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.spatial.distance import pdist, squareform
from scipy.stats import spearmanr

import nearkin as nk
from errors import refused
from nearkin.embedding import maps
from nearkin.reporting import sample
from tables import make_table, random_case


def words_of(report):
    body = report.html[report.html.index("<body>") : report.html.index("<script")]
    return " ".join(re.sub("<[^>]*>", " ", body).split())


@pytest.mark.parametrize("kind", [nk.Gower, nk.CosineJaccard])
def test_a_sample_has_its_neighbours_from_the_whole_table(kind, data_of):
    case = random_case(n_train=120)
    table, metric = make_table(case.train), kind(case.kinds, {"boolean4": 0})
    report = nk.report(table, metric=metric, max_rows=25, n_neighbors=3, n_clusters=2)
    data = data_of(report.html)
    index = nk.NearestNeighbors(3, metric).fit(table)
    mapped = data["positions"][: data["nMapped"]]
    distances, nearest = (each[mapped].ravel() for each in index.kneighbors())
    assert len(set(mapped)) == report.n_mapped == 25
    assert np.array(data["positions"])[data["neighbours"]].tolist() == nearest.tolist()
    assert not set(nearest) <= set(mapped)
    assert data["distances"] == pytest.approx(distances, rel=1e-5)
    parts = index.metric_.explain(table[np.repeat(mapped, 3)], table[nearest])
    for name in set(parts.columns) - {"boolean4"}:
        shown = data["jointParts"] if name == "numbers" else data["columns"][name]["parts"]
        assert shown == pytest.approx(list(1000 * parts[name] / parts.sum_horizontal()), abs=1)
    assert data["columns"]["boolean4"]["parts"] is None
    assert "sample of 25 of the 120 rows" in words_of(report)
    assert "with the weights given" in words_of(report)


def test_the_page_agrees_with_the_estimators(cars, cars_report, data_of):
    inputs, data, words = cars.drop("mpg", "name"), data_of(cars_report.html), words_of(cars_report)
    clusters = nk.EmbeddedKMeans().fit(inputs)
    assert data["clusters"] == clusters.labels_[data["positions"]].tolist()
    for profile in clusters.profiles_:
        assert profile["traits"][0]["condition"] in words
        assert f"Typical row: {cars['name'][profile['typical_row']]}" in words
    assert cars_report.evaluation.verdict.replace("\n", " ") in words
    learned = nk.NeighborFeatures().fit(inputs, cars["mpg"]).metric_
    weights, positions = learned.weights_, np.array(data["positions"])
    for view, metric in ((1, clusters.metric_), (2, learned)):
        distances = metric.pairwise(inputs)[positions]
        shown = positions[np.reshape(data_of(cars_report.html, view)["neighbours"], (-1, 5))]
        nearest = np.sort(distances, axis=1)[:, 1:6]
        assert np.take_along_axis(distances, shown, axis=1) == pytest.approx(nearest)
    for name, weight in weights.items():
        assert re.search(rf"{name} <?\S+% {weight / np.mean([*weights.values()]):.2f}", words)
    true = nk.Gower(missing="expected").fit(inputs).pairwise(inputs[data["positions"]])
    on_map = pdist(np.column_stack([data["x"], data["y"]]))
    assert f"correlation of {spearmanr(squareform(true), on_map).statistic:.2f}" in words
    assert "7 columns by Gower distance with equal weights" in words
    for cluster in range(clusters.n_clusters_):
        mean = cars["mpg"].filter(clusters.labels_ == cluster).mean()
        assert f"mpg : mean {mean:.2f} (overall {cars['mpg'].mean():.2f})" in words
    assert "sample" not in words


def test_a_target_and_label_may_be_values(cars, cars_report, data_of):
    inputs = cars.drop("name").to_pandas()  # mpg stays out of the distance, by the series' name
    report = nk.report(inputs, inputs["mpg"] * 2, cars["name"].to_list(), evaluate=False)
    data, named = data_of(report.html), data_of(cars_report.html)
    assert report.evaluation is None
    assert not data["columns"]["mpg"]["used"]
    assert data["columns"]["label"]["cells"] == named["columns"]["name"]["cells"]
    assert (data["neighbours"], data["x"]) == (named["neighbours"], named["x"])


def test_cells_read_the_same_from_every_library(frame, data_of):
    table = {
        "n": [0.1 + 0.2, None, 1234567.891],
        "day": [dt.datetime(2024, 2, 1), dt.datetime(2024, 2, 1, 9, 30), None],
        "flag": [True, False, True],
        "tags": [["b", "a"], [], None],
        "id": [2**62 + 1, 2**62, 5],
        "text": ["a\nb\u202ec\x00", "é" * 300, None],
        "nested": [{"a": 1}] * 3,
    }
    metric = nk.Gower({"id": "ignore", "nested": "ignore"})
    columns = data_of(nk.report(frame(table), metric=metric).html)["columns"]
    assert {name: [each["cells"][i] for i in range(3)] for name, each in columns.items()} == {
        "n": ["0.3", None, "1234567.89"],
        "day": ["2024-02-01", "2024-02-01 09:30:00", None],
        "flag": ["true", "false", "true"],
        "tags": ["a, b", "", None],
        "id": [str(2**62 + 1), str(2**62), "5"],
        "text": ["a b\ufffdc\ufffd", "é" * 199 + "…", None],
        "nested": ["(nested)"] * 3,
    }


def test_colours_are_bands_levels_or_a_rest(data_of):
    table = pd.DataFrame(
        {
            "mostly_zero": [0] * 88 + [*range(1, 13)],
            "many": ["a"] * 50 + [f"c{i}" for i in range(49)] + [None],
            "grade": pd.Categorical(["high", "low"] * 50, ["low", "high"], ordered=True),
        }
    )
    data = data_of(nk.report(table, "grade", evaluate=False, n_clusters=1).html)
    colours = {name: column["colouring"] for name, column in data["columns"].items()}
    assert colours["mostly_zero"]["names"] == ["0", "1 to 12"]
    assert colours["grade"]["names"] == ["low", "high"]
    assert colours["grade"]["codes"] == [1 - position % 2 for position in data["positions"]]
    assert colours["many"]["names"][::7] == ["a", "43 others"]
    assert [colours["many"]["codes"].count(code) for code in (0, 7, -1)] == [50, 43, 1]


def test_noise_is_said_to_have_no_clusters():
    words = words_of(nk.report(np.random.default_rng(0).normal(size=(100, 4))))
    assert "No real clusters were found" in words
    assert "Slice 1" in words
    assert "Cluster 1" not in words


def test_too_few_rows_to_evaluate_still_give_a_page():
    report = nk.report(np.array([[1.0, 0.5], [2.0, 0.7]]), target=1, target_type="regression")
    assert report.evaluation is None
    assert "could not be measured. These 2 rows cannot be split" in words_of(report)


@pytest.mark.parametrize(
    "method",
    [
        "tsne",
        pytest.param(
            "umap", marks=pytest.mark.skipif(not os.environ.get("CI"), reason="slow; set CI=1")
        ),
    ],
)
def test_other_layouts_keep_neighbourhoods(method, cars, data_of):
    if method == "umap":
        pytest.importorskip("umap")
    report = nk.report(cars, label="name", layout=method, max_rows=60, n_clusters=2)
    assert re.search("this (t-SNE|UMAP) map", words_of(report))
    data = data_of(report.html)
    assert len(data["x"]) == len(data["positions"]) > data["nMapped"] == 60
    assert report.faithfulness.recall > 0.6
    assert "MDS map" in words_of(nk.report(np.ones((20, 2)), layout=method))


def test_the_sample_shrinks_until_the_page_fits(monkeypatch):
    random = np.random.default_rng(0)
    table = pl.DataFrame({name: [random.bytes(400).hex() for _ in range(400)] for name in "abc"})
    table = table.with_columns(n=np.arange(400))
    monkeypatch.setattr(sample, "_MAX_PACKED_BYTES", 60_000)
    report = nk.report(table, n_clusters=1, layout="mds")
    assert 10 < report.n_mapped < 400
    assert 30_000 < len(re.search(r'id="data">([^<]*)<', report.html)[1]) <= 60_000
    # It also grows, from a first try that is too small.
    monkeypatch.setattr(sample, "_FIRST_TRY_CELLS", 1)
    assert nk.report(table, n_clusters=1, layout="mds").n_mapped > 0.7 * report.n_mapped
    monkeypatch.setattr(sample, "_MAX_PACKED_BYTES", 1000)
    with refused(match="too much text"):
        nk.report(table, n_clusters=1, layout="mds")


def test_100_000_rows_stay_under_15_mb():
    random = np.random.default_rng(0)
    table = pl.DataFrame(random.random((100_000, 4))).with_columns(
        name=pl.int_range(100_000).hash().cast(str).repeat_by(12).list.join("")
    )
    report = nk.report(table, label="name", n_clusters=1, layout="mds")
    assert len(report.html.encode()) < 15e6
    assert report.n_mapped > 5000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "mgp"}, "Did you mean 'mpg'"),
        ({"layout": "umap"}, "needs umap-learn"),
        ({"n_neighbors": 21}, "at most 20 neighbours"),
        ({"n_clusters": 51}, "at most 50 clusters"),
        ({"X": np.ones((1, 3))}, "needs two"),
        ({"X": np.ones((2, 2001))}, "at most 2,000 columns"),
        ({"X": np.eye(3)[:, :1], "label": 0}, "Every column is ignored"),
        ({"X": np.eye(9)[:, [0, 0]], "target": 0}, "equals the target"),
    ],
)
def test_bad_input_is_refused(options, message, cars, monkeypatch):
    monkeypatch.setattr(maps, "find_spec", lambda name: None)
    with pytest.raises(ValueError, match=message):
        nk.report(**{"X": cars} | options)


@pytest.mark.parametrize(
    ("setting", "value"),
    [("label", ["a", "b"]), ("layout", "pca"), ("clusters", 3), ("max_rows", 1)],
)
def test_a_bad_parameter_is_named(setting, value, cars):
    with refused(setting=setting):
        nk.report(cars, **{setting: value})


def test_saving(cars_report, tmp_path):
    cars_report.save(str(tmp_path / "a.html"))
    assert (tmp_path / "a.html").read_bytes() == cars_report.html.encode()
    with refused(match=r"must end in one of \.html"):
        cars_report.save(tmp_path / "cars.csv")
    assert [path.name for path in tmp_path.iterdir()] == ["a.html"]
    assert len(repr(cars_report)) < 100


def test_cards_give_the_target_the_rows_counted_and_one_unit(data_of):
    random, side = np.random.default_rng(0), np.repeat([0, 1], [80, 40])
    table = pl.DataFrame(
        {
            "size": 9 * side + random.normal(size=120),
            "rate": [f"{5 + 20 * s + i % 4}%" if i % 4 else None for i, s in enumerate(side)],
            "same": np.ones(120),
            "status": np.where(np.arange(120) % 20 < 3 + 8 * side, "bad", "good"),
        }
    )
    with pytest.warns(nk.TableWarning) as heard:
        report = nk.report(table, "status", n_clusters=2, layout="mds")
    assert len(heard) == 1
    words, rate = words_of(report), data_of(report.html)["columns"]["rate"]
    assert "status : 55% bad (overall 28%)" in words
    assert "rate is 26% or more of the 30 rows with a value" in words
    assert rate["cells"][81] == rate["colouring"]["names"][3] == "26%"
    assert "6% to 28%" in words
    assert "same" not in words.partition("Learned weights")[2].partition("How much")[0]


def test_a_few_rare_rows_take_neither_a_cluster_nor_the_map(data_of):
    random = np.random.default_rng(0)
    kind, is_rare = np.arange(500) % 2, np.arange(500) < 3
    size = np.exp(0.3 * (4 * kind + random.normal(size=500)))
    price = size * np.exp(0.2 * random.normal(size=500)) * np.where(is_rare, 8, 1)
    table = pl.DataFrame({"size": size, "price": price, "waterfront": is_rare, "pier": is_rare})
    data = data_of(nk.report(table, clusters=nk.EmbeddedKMeans(max_clusters=4)).html)
    assert np.bincount(data["clusters"]).min() > 100
    assert np.ptp(np.quantile([data["x"], data["y"]], [0.02, 0.98], axis=1), axis=0).max() > 0.5


def test_the_page_opens_where_clear_clusters_can_be_seen():
    random, side = np.random.default_rng(0), np.arange(160) % 2
    table = pl.DataFrame(6 * side[:, None] + random.normal(size=(160, 2)))
    noisy = table.hstack(pl.DataFrame({name: random.choice(["f", "m"], 160) for name in "abc"}))
    for each, opening in ((table, "equal weights"), (noisy, "the clusters")):
        assert f" selected>{opening}" in nk.report(each, n_clusters=2).html


def test_fitted_clusters_are_shown_with_their_names(cars, data_of):
    clusters = nk.EmbeddedKMeans(2).fit(cars.drop("name")).rename(["<i>small", "big"])
    report = nk.report(cars, label="name", clusters=clusters, layout="mds")
    assert data_of(report.html)["clusterNames"] == ["<i>small", "big"]
    assert "&lt;i&gt;small" in report.html
    with refused(column="mpg", match="must stay out"):
        nk.report(cars, "mpg", clusters=clusters, evaluate=False)
    with refused(match="other rows"):
        nk.report(cars[::-1], clusters=clusters)


def test_a_targets_type_holds_without_an_evaluation():
    table = pl.DataFrame({"x": np.arange(30), "code": [10, 20, 30] * 10, "word": ["a", "b"] * 15})
    options = {"evaluate": False, "n_clusters": 2, "layout": "mds"}
    words = words_of(nk.report(table, "code", target_type="classification", **options))
    assert "3 levels: 10, 20, 30" in words
    with refused(setting="target_type"):
        nk.report(table, "word", target_type="regression", **options)
