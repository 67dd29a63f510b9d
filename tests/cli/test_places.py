"""Places and --within in the commands."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import nearkin as nk

SALES = """\
Lat,Long,sold,sqft
47.60,-122.30,2024-05-01,1500
47.61,-122.31,2023-09-01,1700
47.61,-122.30,2022-01-01,1500
47.70,-122.30,2024-04-01,1500
"""


@pytest.fixture
def sales(nearkin):
    Path("sales.csv").write_text(SALES)
    Path("xy.csv").write_text(SALES.replace("Lat,Long", "y,x"))
    Path("bad.csv").write_text(SALES.replace("47.70", "147.70"))


pytestmark = pytest.mark.usefixtures("sales")


def test_columns_shows_a_place_and_says_why_there_is_none(nearkin):
    assert "the longitude of Lat,Long" in nearkin("columns sales.csv").stdout
    assert "the latitude of y,x" in nearkin("columns xy.csv --kind 'Y, x=place'").stdout
    kept = nearkin("columns bad.csv")
    assert "place" not in kept.stdout
    assert "147.7 is no latitude" in kept.stderr


def test_a_file_and_its_settings_declare_a_place_as_python_does():
    Path("settings.toml").write_text('[kinds]\n"y,x" = "place"\n')
    for options in ({"settings": "settings.toml"}, {"kinds": {("y", "x"): "place"}}):
        assert list(nk.describe_columns("xy.csv", **options)["kind"][:2]) == ["place"] * 2


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ("bad.csv --kind lat,long=place", "line 5, column 'Lat': '147.7' is no latitude"),
        ("sales.csv --kind long,lat=place", "latitude first: Lat,Long"),
        ("sales.csv --kind lat=place", "--kind lat,long=place"),
        ("sales.csv --kind lat,lnog=place", "Did you mean 'Long'"),
        ("sales.csv --within sqft", "COL=LIMIT"),
        ("sales.csv --within sold=365", "span of time"),
        ("sales.csv --within lat,long=near", "kilometres"),
        ("sales.csv --within sqft=1 --within SQFT=2", "two limits"),
        ("sales.csv --weight lat=2 --weight long=3", "two weights"),
        ("sales.csv --weight sold,sqft=2", "no place"),
    ],
)
def test_mistakes_are_named(refused, options, error):
    assert error in refused(f"similar {options}")


def test_columns_lists_an_impossible_value_once(nearkin, refused):
    assert "is no latitude" in refused("columns bad.csv --kind lat,long=place")
    assert "place" in nearkin("columns bad.csv --kind lat,long=place --coerce lat").stdout


@pytest.mark.parametrize(
    "options",
    [
        "sales.csv --within lat,long=2km",
        "sales.csv --within lat,long=2 --ignore lat --ignore long --ignore sold",
        "xy.csv --within y,x=2000m",
    ],
)
def test_within_restricts_the_matches(nearkin, options):
    result = nearkin(f"similar {options} --within sold=1y --within sqft=300 --out a.csv")
    assert pl.read_csv("a.csv").select("row", "similar_row").rows() == [(1, 2), (2, 1)]
    assert "no match for 2 rows" in result.stderr


@pytest.mark.parametrize("weight", ["lat,long=3", "long=3"])
def test_a_place_has_one_weight(nearkin, weight):
    nearkin(f"similar sales.csv -k 3 --weight {weight} --out a.csv")
    table = pl.read_csv("sales.csv", try_parse_dates=True)
    found = nk.similar(table, n_neighbors=3, metric=nk.Gower(weights={("Lat", "Long"): 3}))
    assert_array_equal(pl.read_csv("a.csv")["distance"], found["distance"])


def test_a_difference_in_the_place_shows_both_coordinates(nearkin):
    shown = nearkin("similar sales.csv --row 1").stdout
    assert "Lat,Long 47.70,-122.30 (47.60,-122.30)" in shown


def test_a_saved_model_reads_the_place_of_a_later_file(nearkin):
    random = np.random.default_rng(0)
    table = pl.DataFrame({"lat": random.normal(47, 0.1, 80), "lng": random.normal(-122, 0.1, 80)})
    table.with_columns(price=pl.col("lat") * 100 + random.normal(size=80)).write_csv("train.csv")
    result = nearkin("features train.csv --target price --out a.csv --save m.kin")
    assert "lat,lng 100%" in result.stderr
    new = table[:3] + 0.01
    new.write_csv("new.csv")
    nearkin("apply m.kin new.csv --out b.csv")
    wanted = nk.load("m.kin").new_columns(new)["kin_estimate"]
    assert_array_equal(pl.read_csv("b.csv")["kin_estimate"], wanted)


@pytest.mark.parametrize(
    "command",
    [
        "impute",
        "outliers",
        "embed --metric cosine-jaccard",
        "cluster --weight lat,long=2",
        "features --target sqft --weight balanced --weight lat=2",
    ],
)
def test_every_command_takes_a_place_with_a_missing_half(nearkin, command):
    random = np.random.default_rng(0)
    table = pl.DataFrame(random.normal(50, 1, (60, 4)), ["lat", "long", "age", "sqft"])
    table.with_columns(table["long"].scatter(3, None)).write_csv("gaps.csv")
    assert "place: lat, long" in nearkin(f"{command} gaps.csv --out a.csv").stderr
    numbers = pl.read_csv("a.csv").drop("long").select(pl.selectors.numeric())
    assert np.isfinite(numbers.to_numpy()).all()
