"""`read_table` and `describe_columns` give Python what the commands have."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import nearkin as nk

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.TableWarning")
HEADER = "id;zip;price;sold;at;town;size;rooms;ok;name;none"


@pytest.fixture
def messy(nearkin):
    random = np.random.default_rng(0)
    lines = [
        ";".join(
            [
                str(1000 + 2 * i + i % 2),
                f"0{random.integers(3)}1",
                "NA" if i % 11 == 0 else f"{random.integers(1, 9)}.{random.integers(100, 999)},5 €",
                f"{random.integers(1, 29)}.{random.integers(1, 13)}.2024",
                f"{random.integers(24)}:15",
                random.choice(["Köln", "KÖLN ", "Oslo", "NA", ""]),
                random.choice(list("SML")),
                str(random.integers(1, 5)),
                random.choice(["TRUE", "false"]),
                f"Person {i}",
                "",
            ]
        )
        for i in range(60)
    ]
    Path("a.csv").write_text("\n".join([HEADER, *lines]), encoding="utf-8")


def embedded(nearkin, options=""):
    nearkin(f"embed a.csv --components 4 --seed 0 --out a.parquet --save a.kin {options}")
    return pl.read_parquet("a.parquet").drop(HEADER.split(";")).to_numpy()


def in_python(table, metric=None):
    return nk.LandmarkEmbedding(4, metric, random_state=0).fit(table).transform(table)


@pytest.mark.parametrize("library", ["pandas", "polars", "arrow"])
def test_estimators_give_what_the_command_gives(nearkin, messy, library):
    assert_array_equal(in_python(nk.read_table("a.csv", library)), embedded(nearkin))


def test_so_does_a_frame_of_the_raw_text_and_the_commands_model_reads_it(nearkin, messy):
    raw = pd.read_csv("a.csv", sep=";", dtype={"zip": str})
    wanted = embedded(nearkin)
    assert_array_equal(in_python(raw), wanted)
    assert_array_equal(nk.load("a.kin").transform(raw), wanted)


def test_options_carry_over_in_the_frames_types(nearkin, messy):
    kinds = {"size": ["S", "M", "L"], "rooms": "categorical"}
    table = nk.read_table("a.csv", kinds=kinds, ignore="sold", exact_labels=True, holes=["Oslo"])
    options = "--kind size=ordinal:S,M,L --kind rooms=categorical --ignore sold --exact-labels"
    assert_array_equal(in_python(table), embedded(nearkin, f"{options} --hole Oslo"))


def test_the_new_kinds_and_a_weight_on_an_identifier(nearkin, messy):
    metric = nk.Gower({"rooms": ("cyclic", 4), "name": "spelling"}, {"id": 2})
    options = "--kind rooms=cyclic:4 --kind name=spelling --weight id=2"
    assert_array_equal(in_python(nk.read_table("a.csv"), metric), embedded(nearkin, options))


def test_a_frame_keeps_its_identifiers_and_one_warning_has_the_notices(messy):
    with pytest.warns(nk.TableWarning, match=r"(?s)'NA' in 'price'.*exact_labels=True") as caught:
        table = nk.read_table("a.csv", "polars")
    assert len(caught) == 1
    assert table.columns == HEADER.split(";")
    assert table.dtypes[:5] == [pl.Int64, pl.String, pl.Float64, pl.Date, pl.Time]


def test_the_description_is_that_of_the_command(nearkin, messy):
    shown = [re.split(r"\s{2,}", line) for line in nearkin("columns a.csv").stdout.splitlines()[2:]]
    raw = pl.read_csv("a.csv", separator=";", infer_schema=False).cast({"rooms": int}).drop("none")
    for table in ("a.csv", raw):
        rows = pl.DataFrame(nk.describe_columns(table)).cast(pl.String).rows()
        assert [list(row[:3]) for row in rows[:10]] == [row[:3] for row in shown[:10]]
        assert [row[4] for row in rows[:7]] == [row[4] for row in shown[:7]]
    assert [row[1] for row in shown[:5]] == [
        "ignore",
        "categorical",
        "numeric",
        "datetime",
        "cyclic",
    ]


def test_a_metric_is_described_as_declared_or_as_fitted():
    table = pd.DataFrame({"id": range(60), "x": 0.5, "junk": [{}] * 60})
    metric = nk.Gower({"junk": "ignore"})
    assert list(nk.describe_columns(table, metric)["kind"]) == ["ignore", "numeric", "ignore"]
    assert list(nk.describe_columns(table, metric.fit(table))["values"]) == ["0 to 59", "0.5", ""]
    with pytest.raises(TypeError, match="decimal is an option for a file"):
        nk.describe_columns(table, decimal="comma")
