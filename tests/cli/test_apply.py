import datetime as dt
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import nearkin as nk

PLAIN = "--weights metric --feature nearest,mean"


@pytest.fixture
def copies(nearkin):
    """Six distinct rows, many times each, and a target of pure noise."""
    random = np.random.default_rng(1)
    columns = {"a": random.choice(["p", "q", "r"], 120), "b": random.choice(["s;t", "u"], 120)}
    table = pl.DataFrame({**columns, "who": random.integers(0, 9, 120), "y": random.random(120)})
    table.write_csv("copies.csv")
    return table


@pytest.mark.parametrize("options", ["--group who", "--time who"])
def test_the_training_file_gets_what_features_wrote(nearkin, copies, small_blocks, options):
    nearkin(f"features copies.csv --target y --out a.csv --save m.kin {PLAIN} {options}")
    nearkin("apply m.kin copies.csv --out b.csv")
    assert Path("b.csv").read_bytes() == Path("a.csv").read_bytes()


@pytest.mark.parametrize("rows", [range(120), [*range(119), 3]])
def test_any_file_gets_what_transform_gives(nearkin, copies, small_blocks, rows):
    nearkin(f"features copies.csv --target y --out a.csv --save m.kin {PLAIN} --ignore who")
    copies[list(rows)].write_csv("other.csv")
    nearkin("apply m.kin other.csv --out b.csv")
    expected = nk.load("m.kin").transform(copies[list(rows)])
    assert_array_equal(pl.read_csv("b.csv").drop(copies.columns), expected)


def test_groups_that_were_given_apart_from_the_table(nearkin, copies, small_blocks):
    features = nk.NeighborFeatures("nearest", weights="metric")
    features.fit(copies.select("a", "b"), copies["y"], groups=copies["who"])
    expected = features.transform(copies)
    nk.save(features, "m.kin")
    assert "group_column" in nearkin("apply m.kin copies.csv --out b.csv").stderr
    assert_array_equal(pl.read_csv("b.csv")["kin_nearest"], expected[:, 0])


def test_a_file_is_typed_by_the_saved_choices(nearkin, refused):
    rows = [f"0{i % 3}1;{i + 13}/01/2024;{i},5;{10 * (i % 3)}" for i in range(18)]
    Path("a.csv").write_text("\n".join(["zip;day;size;y", *rows]))
    Path("new.csv").write_text("SIZE;extra;zip;day\n1,250;x;021;01/02/2024\n")
    nearkin(
        f"features a.csv --target y --out b.csv --save m.kin {PLAIN} -k 1 --weight zip=9 "
        "--test new.csv --test-out c.csv"
    )
    result = nearkin("apply m.kin new.csv --out d.csv")
    assert Path("d.csv").read_text().splitlines()[1] == "1,250;x;021;01/02/2024;20,0;20,0"
    assert Path("d.csv").read_bytes() == Path("c.csv").read_bytes()
    assert "as the first file has" in result.stderr
    assert "already has 'kin_nearest'" in refused("apply m.kin d.csv --out e.csv")
    assert "would overwrite an input" in refused("apply m.kin new.csv --out new.csv")


def test_a_fault_in_a_late_block_leaves_no_file(nearkin, refused, homes, small_blocks):
    nearkin(f"features homes.csv --target price --out a.csv --save m.kin {PLAIN}")
    Path("new.csv").write_text("size,age,town\n" + "1,2,Ayr\n" * 99 + "big,2,Ayr\n")
    assert "line 101, column 'size'" in refused("apply m.kin new.csv --out b.csv")


@pytest.fixture
def frame(nearkin):
    """A frame with a column of each type, also saved as text and as Parquet."""
    random = np.random.default_rng(2)

    def drawn(*cells):
        return [cells[i] for i in random.integers(0, len(cells), 40)]

    table = pl.DataFrame(
        {
            "x": random.normal(size=40),
            "town": drawn("Paris", "PARIS", " Nice", "NA", "Ne\u0301e", None),
            "code": drawn("01", "1", "2.0"),
            "gears": drawn(3, 4, None),
            "size": drawn("S", "M", "L"),
            "sold": drawn(True, False, None),
            "day": drawn(dt.date(2024, 1, 2), dt.date(2023, 5, 6), None),
            "tags": drawn(["a", "b"], ["b", "c;d"], ["e"]),
            "keys": drawn([1, 2], [2], [3]),
            "text": drawn("red fox", "red hen"),
        }
    )
    table.write_parquet("frame.parquet")
    joined = pl.col("tags", "keys").cast(pl.List(pl.String)).list.join(",")
    table.with_columns(joined).write_csv("frame.csv")
    return table


METRIC = nk.Gower({"gears": "categorical", "size": ["S", "M", "L"], "text": "words"})


@pytest.mark.parametrize("file", ["frame.csv", "frame.parquet"])
def test_an_embedding_saved_from_python(nearkin, frame, file):
    embedding = nk.LandmarkEmbedding(metric=METRIC).fit(frame)
    nk.save(embedding, "m.kin")
    nearkin(f"apply m.kin {file} --out a.parquet")
    expected = embedding.transform(frame)[:, : embedding.n_components_]
    assert_array_equal(pl.read_parquet("a.parquet").drop(frame.columns), expected)


@pytest.mark.parametrize("output", ["pandas", "polars"])
def test_a_model_saved_under_set_output(nearkin, homes, output):
    X = homes.select("size", "town")
    embedding = nk.LandmarkEmbedding(2).fit(X)
    expected = embedding.transform(X)
    nk.save(embedding.set_output(transform=output), "m.kin")
    nearkin("apply m.kin homes.csv --out a.parquet")
    assert_array_equal(pl.read_parquet("a.parquet").drop(homes.columns), expected)


def test_predictors_and_clusters_saved_from_python(nearkin, homes):
    def applied(estimator):
        nk.save(estimator, "m.kin")
        nearkin("apply m.kin homes.csv --out a.parquet")
        return pl.read_parquet("a.parquet")

    X = homes.select("size", "age")
    regressor = nk.NeighborRegressor(weights="metric").fit(X, homes["price"])
    assert_array_equal(applied(regressor)["kin_prediction"], regressor.predict(X))
    classifier = nk.NeighborClassifier(weights="metric").fit(X, homes["town"])
    written = applied(classifier)
    assert_array_equal(written["kin_prediction"], classifier.predict(X))
    assert_array_equal(written["kin_probability_Bath"], classifier.predict_proba(X)[:, 1])
    clusters = nk.EmbeddedKMeans(2).fit(X)
    assert_array_equal(applied(clusters)["kin_cluster"], clusters.labels_)


def test_features_with_roles_saved_from_python(nearkin, copies):
    features = nk.NeighborFeatures(
        "nearest", weights="metric", group_column="a", time_column="who", keep_columns=True
    )
    expected = features.fit_transform(copies.drop("y"), copies["y"])
    nk.save(features, "m.kin")
    nearkin("apply m.kin copies.csv --out a.csv")
    assert_array_equal(pl.read_csv("a.csv")["kin_nearest"], expected["kin_nearest"])


def test_a_predictor_reads_a_time_column_that_it_does_not_compare(nearkin, homes):
    metric = nk.Gower({"age": "ignore"})
    regressor = nk.NeighborRegressor(metric, weights="metric", time_column="age")
    nk.save(regressor.fit(homes.select("size", "age"), homes["price"]), "m.kin")
    nearkin("apply m.kin homes.csv --out a.parquet")
    assert_array_equal(pl.read_parquet("a.parquet")["kin_prediction"], regressor.predict(homes))


def test_models_that_cannot_be_applied(refused, homes):
    two = pl.DataFrame({"size": [1, 2]})
    for estimator, words in [
        (nk.Gower().fit(homes), "holds a Gower"),
        (nk.NearestNeighbors().fit(homes), "nearkin similar --query"),
        (nk.LandmarkEmbedding().fit(np.eye(3)), "columns without names"),
        (nk.LandmarkEmbedding().fit(homes.rename({"age": "years"})), "lacks 1 column"),
        (
            nk.LandmarkEmbedding(metric=nk.Gower({"size": [1, 2]})).fit(two),
            "not one of the levels",
        ),
        (nk.LandmarkEmbedding().fit(pl.DataFrame({"town": [[1], [2]]})), "held values like 1"),
    ]:
        nk.save(estimator, "m.kin")
        assert words in refused("apply m.kin homes.csv --out a.csv")
    assert "is not a nearkin model" in refused("apply homes.csv m.kin --out a.csv")
    assert "does not exist" in refused("apply none.kin homes.csv --out a.csv")


@pytest.mark.parametrize(
    ("known_rows", "groups", "caution"),
    [("new", None, "would see its own target"), ("out_of_fold", [*range(60)], "its own group")],
)
def test_a_model_that_could_leak_says_so(nearkin, homes, known_rows, groups, caution):
    X, features = homes.select("size", "age"), nk.NeighborFeatures("mean", weights="metric")
    features.set_params(known_rows=known_rows).fit(X, homes["price"], groups=groups)
    nk.save(features, "model.kin")
    assert nearkin("apply model.kin homes.csv --out out.csv").stderr.count(caution) == 1
    with pytest.warns(nk.TableWarning, match=caution):
        features.new_columns(X)
