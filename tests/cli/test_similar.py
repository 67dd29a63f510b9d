import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import nearkin as nk

AUTO_MPG = Path(__file__).parents[2] / "examples" / "auto-mpg.csv"


def shown(result):
    return [re.split(r"\s{2,}", line.strip()) for line in result.stdout.splitlines()[5:]]


def test_the_file_holds_the_exact_search_in_any_blocks(nearkin, homes, monkeypatch):
    monkeypatch.setattr("nearkin.search.similar._BLOCK_CELLS", 100)
    nearkin("similar homes.csv --target price -k 3 --out a.csv --weight age=2")
    written, X = pl.read_csv("a.csv"), homes.drop("id", "price")
    index = nk.NearestNeighbors(3, nk.Gower(weights={"age": 2})).fit(X)
    distances, positions = (each.ravel() for each in index.kneighbors())
    own = np.arange(60).repeat(3)
    assert_array_equal(written["row"], own + 1)
    assert_array_equal(written["rank"], [1, 2, 3] * 60)
    assert_array_equal(written["similar_row"], positions + 1)
    assert_array_equal(written["distance"], distances)
    assert_array_equal(written["label"], homes["id"][own])
    assert_array_equal(written["similar_target"], homes["price"][positions])
    largest = index.metric_.explain(X[own], X[positions]).to_numpy().argmax(axis=1)
    assert_array_equal(written["difference_1"], np.array(X.columns)[largest])


def test_copies_find_each_other_and_never_themselves(nearkin):
    Path("a.csv").write_text("x,y\n1,a\n1,a\n1,a\n5,a\n")
    nearkin("similar a.csv -k 1 --out b.csv")
    written = pl.read_csv("b.csv")
    assert written["similar_row"].to_list() == [2, 1, 1, 1]
    assert written["difference_1"].to_list() == [None, None, None, "x"]
    assert "offers only 3 rows" in nearkin("similar a.csv -k 999999999999").stderr


def test_a_second_file_is_matched_against_the_first(nearkin, homes):
    Path("new.csv").write_text(f"TOWN;age;size\n{homes[7, 'town']};;{homes[7, 'size']}\n")
    options = "--query new.csv --target price --weight age=0 -k 1"
    nearkin(f"similar homes.csv {options} --out a.parquet")
    assert pl.read_parquet("a.parquet").row(0)[:6] == (1, 1, 8, "h7", homes[7, "price"], 0)
    assert shown(nearkin(f"similar homes.csv {options}")) == [
        ["8", "h7", str(homes[7, "price"]), "0.0000", "nothing"]
    ]


def test_restricted_and_partial_queries_give_what_python_gives(nearkin, homes):
    queries = homes[:20].select("town", "size", "price")
    queries.rename({"town": "Town"}).write_csv("new.csv")
    options = "--target price --ignore town --same TOWN --before price"
    result = nearkin(f"similar homes.csv --query new.csv {options} --out a.csv")
    assert "without 'age', which the query lacks" in result.stderr
    metric = nk.Gower(dict.fromkeys(["id", "town", "price", "age"], "ignore"))
    wanted = nk.similar(homes, queries, metric=metric, same="town", before="price")
    written = pl.read_csv("a.csv")
    assert len(written) > 40
    assert (written["similar_target"] < written["target"]).all()
    assert_array_equal(written["row", "similar_row"] - 1, wanted["query", "match"])
    assert written["distance", "difference_1"].equals(wanted["distance", "difference_1"])


def test_rows_are_found_by_their_labels(nearkin):
    Path("a.csv").write_text("name,x\nAda Li,1\nada  li,2\nBo,4\nBo,8\n")
    for label, rows in (("'Ada Li'", [1]), ("'ADA LI'", [1, 2]), ("Bo --row 1", [1, 3, 4])):
        output = nearkin(f"similar a.csv --label name --find {label}").stdout
        assert list(map(int, re.findall(r"Most like row (\d)", output))) == rows


def test_the_monte_carlo_is_like_the_malibu(nearkin):
    kinds = "--kind cylinders=categorical --kind year=categorical --kind name=words"
    result = nearkin(
        f"similar '{AUTO_MPG}' --row 1 -k 2 --ignore mpg --metric cosine-jaccard {kinds}"
    )
    assert shown(result)[1][2].startswith(
        "name chevrolet monte carlo (chevrolet chevelle malibu), weight 3761 (3504)"
    )


def test_without_a_row_or_a_file_a_few_are_shown(nearkin, homes):
    result = nearkin("similar homes.csv")
    assert re.findall(r"Most like row (\d+) \((\w+)\)", result.stdout)[-1] == ("5", "h4")
    assert "first 5 of 60 rows" in result.stderr


def test_row_numbers_are_not_taken_for_labels(nearkin, homes):
    homes.with_row_index(offset=1).write_csv("a.csv")
    assert "Most like row 3 (h2):" in nearkin("similar a.csv --row 3").stdout


def test_a_row_with_nothing_to_compare_is_reported(nearkin):
    Path("a.csv").write_text("x,y\n1,\n2,\n,3\n")
    assert "no match for 1 row" in nearkin("similar a.csv --missing skip --out b.csv").stderr
    assert pl.read_csv("b.csv")["row"].to_list() == [1, 2]


def test_text_stays_text(nearkin):
    Path("a.csv").write_text("name,=x\n=1+1,\x1b[2J\n[red]b,c\n")
    output = nearkin("similar a.csv --label name").stdout
    assert "\x1b" not in output
    assert "[red]b" in output
    nearkin("similar a.csv --label name --out b.csv")
    assert pl.read_csv("b.csv").select("label", "difference_1").row(0) == ("'=1+1", "'=x")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("homes.csv --row 0", "from 1 to 60"),
        ("homes.csv --query one.csv --row 2 --out a.csv", "one.csv has no row 2"),
        ("homes.csv --query one.csv --out one.csv", "would overwrite an input"),
        ("one.csv", "has one row"),
        ("homes.csv --find h77", "has no row whose 'id' is 'h77'. Did you mean 'h7'"),
        ("homes.csv --ignore id --find h7", "Name one with --label"),
        ("homes.csv --same twon", "no column 'twon' for --same. Did you mean 'town'"),
        ("homes.csv --before town", "'town', given as --before, has no order"),
        (
            "homes.csv --query age.csv --same town",
            "lacks the column 'town'. Add it, or leave out --same",
        ),
        ("homes.csv --query age.csv --ignore age", "age.csv has none of the columns to compare"),
    ],
)
def test_refusals(refused, homes, arguments, words):
    homes.head(1).write_csv("one.csv")
    homes.select("age").write_csv("age.csv")
    assert words in refused(f"similar {arguments}")


@pytest.fixture
def two_files(nearkin):
    Path("controls.csv").write_text("name,x\nu,0\nv,10\nw,100\n")
    Path("treated.csv").write_text("name,x\np,4\nq,50\nr,1\n")
    return "similar controls.csv --query treated.csv --label name --scale range"


def test_one_to_one_is_what_python_gives_and_keeps_a_row_without_a_match(nearkin, two_files):
    result = nearkin(f"{two_files} --one-to-one --radius 0.2 --out a.csv")
    written = pl.read_csv("a.csv")
    assert written.select("row", "label", "similar_label").rows() == [
        (1, "p", "v"),
        (2, "q", None),
        (3, "r", "u"),
    ]
    assert "no match for 1 row (2)" in result.stderr
    controls, treated = (
        pl.read_csv(f"{name}.csv").drop("name") for name in ("controls", "treated")
    )
    with pytest.warns(nk.TableWarning):
        found = nk.similar(
            controls, treated, metric=nk.Gower(scale="range"), radius=0.2, replace=False
        )
    assert written["distance"].equals(found["distance"])


def test_one_to_one_shows_the_first_rows_of_the_whole_assignment(nearkin):
    Path("a.csv").write_text("x\n0\n10\n20\n30\n40\n50\n")
    Path("b.csv").write_text("x\n1\n11\n21\n31\n41\n-1\n")
    result = nearkin("similar a.csv --query b.csv --one-to-one")
    assert shown(result)[0][0] == "2"  # The last query needs the first row.
    assert result.stdout.count("Most like") == 5
    assert shown(nearkin("similar a.csv --query b.csv --one-to-one --row 1"))[0][0] == "2"


def test_a_radius_leaves_out_far_matches(nearkin, two_files):
    nearkin(f"{two_files} --radius 0.05 --out a.csv")
    assert pl.read_csv("a.csv").select("label", "similar_label").rows() == [("p", "u"), ("r", "u")]
