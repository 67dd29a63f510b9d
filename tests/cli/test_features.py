import io
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import nearkin as nk
from nearkin.cli.estimators import working
from nearkin.runtime.progress import stage

PLAIN = "--weights metric --feature nearest"


def test_the_defaults_are_those_of_the_library(nearkin, homes):
    new = homes.head(5).with_columns(pl.col("size") + 1).select("town", "age", "size")
    new.write_csv("new.csv", separator=";")
    result = nearkin(
        "features homes.csv --target price --out a.csv --test new.csv --test-out b.csv"
    )
    features = nk.NeighborFeatures()
    expected = features.fit_transform(homes.drop("id", "price"), homes["price"])
    assert_array_equal(pl.read_csv("a.csv")["kin_estimate"], expected[:, 0])
    written = pl.read_csv("b.csv", separator=";")
    assert_array_equal(written["kin_estimate"], features.transform(new)[:, 0])
    lines = [line.rpartition(",")[0] for line in Path("a.csv").read_text().splitlines()]
    assert lines == Path("homes.csv").read_text().splitlines()
    shares = (f"{name} {share:.0%}" for name, share in features.metric_.shares().items())
    assert f"Learned weights: {', '.join(shares)}." in result.stderr
    assert "Wrote 5 rows to b.csv, adding kin_estimate." in result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize(
    ("options", "metric"),
    [
        ("--weight SIZE=3 --scale range", nk.Gower(weights={"size": 3}, scale="range")),
        ("--weight balanced --missing skip", nk.Gower(weights="balanced", missing="skip")),
        ("--metric cosine-jaccard --numeric chord", nk.CosineJaccard(numeric="chord")),
    ],
)
def test_options_reach_the_estimator(nearkin, homes, options, metric):
    nearkin(
        "features homes.csv --target price --out a.parquet --feature mean,distance -k 2 -k 4 "
        f"--weights metric --seed 3 --jobs 1 {options}"
    )
    features = nk.NeighborFeatures(
        ["mean", "distance"], [2, 4], metric=metric, weights="metric", random_state=3
    )
    expected = features.fit_transform(homes.drop("id", "price"), homes["price"])
    written = pl.read_parquet("a.parquet").drop(homes.columns)
    assert written.columns == list(features.get_feature_names_out())
    assert_array_equal(written, expected)


@pytest.mark.parametrize("labels", [("no", "yes"), ("7", "10"), ("007", "08"), ("false", "true")])
def test_classes_are_written_as_labels_and_rows_without_one_get_features(nearkin, labels):
    rows = [f"{x + 100 * side},{labels[side]}" for side in (0, 1) for x in range(12)]
    Path("a.csv").write_text("\n".join(["x,y", *rows, "105,"]))
    result = nearkin(
        f"features a.csv --target y --out b.csv {PLAIN},mode,shares -k 3 --scale range"
    )
    written = pl.read_csv("b.csv", infer_schema=False)
    expected = [labels[0]] * 12 + [labels[1]] * 13
    assert written["kin_nearest"].to_list() == written["kin_mode_3"].to_list() == expected
    assert written.row(-1)[-2:] == ("0.0", "1.0")
    assert "2 classes" in result.stderr
    assert "1 row without a target" in result.stderr


def test_features_of_an_earlier_run_stay_out_of_the_distance(nearkin, homes):
    nearkin("features homes.csv --target price --out a.csv --weights metric --feature mean")
    result = nearkin(f"features a.csv --target price --out b.csv {PLAIN}")
    nearkin(f"features homes.csv --target price --out c.csv {PLAIN}")
    assert pl.read_csv("b.csv").drop("kin_mean_5").equals(pl.read_csv("c.csv"))
    assert "--kind kin_mean_5=numeric keeps it in" in result.stderr


def test_a_row_sees_neither_its_group_nor_the_future(nearkin):
    rows = [
        f"{i // 2 + 1 / 4 + i % 2 / 8},g{i // 2},2024-01-{i // 2 + 1:02},{100.5 + i // 2}"
        for i in range(40)
    ]
    Path("a.csv").write_text("\n".join(["x,who,day,y", *rows]))
    for option in ("", "--group who", "--time day"):
        nearkin(f"features a.csv --target y --out b.csv {PLAIN} {option}")
        written = pl.read_csv("b.csv")
        assert (written["kin_nearest"] == written["y"]).any() == (not option)
    assert (written["kin_nearest"] < written["y"])[4:].all()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--target prize", "Did you mean 'price'"),
        ("--target price --test homes.csv", "--test-out"),
        ("--target price --save a.csv", "would overwrite the file of --out"),
        ("--target price --save homes.csv", "would overwrite an input"),
        ("--target price --feature best", "--feature must be one of"),
        ("--target price -k 3", "Ask for one with --feature"),
        ("--target price --feature mean -k 0", "-k needs"),
        ("--target town --feature mean", "or set --target-type"),
        ("--target town --target-type regression", "use --target-type classification"),
        ("--target price --time town", "has no order"),
        ("--target price --weight size", "--weight needs COL=W"),
        ("--target price --weight size=-1", "--weight needs COL=W"),
        ("--target price --weight size=1 --weight SIZE=2", "two weights"),
        ("--target price --weight price=2", "is the target"),
        ("--target price --ignore id --weight id=2", "--kind id=KIND"),
        ("--target price --weight equal --weight balanced", "Keep one"),
        ("--target price --numeric chord", "--metric cosine-jaccard only"),
        ("--target price --metric cosine-jaccard --missing skip", "--metric gower only"),
    ],
)
def test_bad_options(refused, homes, options, words):
    assert words in refused(f"features homes.csv --out a.csv {options}")


@pytest.mark.parametrize(
    ("extra", "options", "words"),
    [
        (pl.col("price").alias("cost"), "", "leave it out with --ignore cost."),
        (pl.col("age").alias("KIN_estimate"), "", "already has 'KIN_estimate'"),
        (pl.col("town").shift(-1), "--group town", "line 61, column 'town': the group is missing"),
        (
            pl.lit("NA").alias("price"),
            "--kind price=numeric",
            "The target is missing (NaN) in every row",
        ),
        (pl.col("price") * 1e200, "", "a value too large"),
    ],
)
def test_bad_tables(refused, homes, extra, options, words):
    homes.with_columns(extra).write_csv("a.csv")
    assert words in refused(f"features a.csv --target price --out b.csv --save m.kin {options}")


def test_evaluate_prints_the_figures_and_verdict_of_the_library(nearkin, homes):
    result = nearkin("evaluate homes.csv --target price --folds 2 --weights metric --jobs 1")
    features = nk.NeighborFeatures(weights="metric")
    expected = nk.evaluate(homes.drop("id", "price"), homes["price"], cv=2, features=features)
    assert result.stdout.startswith(expected.method)
    assert result.stdout.endswith(f"{expected.verdict}\n")
    assert f"{expected.losses['linear']['default'].mean():#.4g} ±" in result.stdout


def test_the_first_run_says_that_it_is_compiling(capsys, monkeypatch):
    from numba import njit

    monkeypatch.setattr("nearkin.runtime.compiler._OptionalCache.has_served", False)

    def fresh():
        return 1

    fresh.__module__ = "nearkin.fresh"
    compiled = njit(fresh)
    for times in (1, 0):
        with working("Working"):
            assert compiled() == 1
        assert capsys.readouterr().err.count("Compiling") == times


def test_a_terminal_shows_each_stage(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    monkeypatch.setenv("TERM", "xterm")
    with working("Starting"):
        stage("Counting [red]", 4)(np.int64(1))
    assert "Counting [red]" in terminal.getvalue()
    assert "25%" in terminal.getvalue()
