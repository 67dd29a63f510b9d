import datetime as dt
from pathlib import Path

import openpyxl
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import nearkin as nk

HEADER = "kind;price;share;day;sold;count;memo"
ROWS = [
    "Flat;1.200,50 €;12,5%;13/01/2024;yes;3;",
    "House;80,00 €;7%;02/03/2020;no;40;x",
    "Barn;615.000,00 €;100%;25/12/2022;no;7;",
]


def hidden(row, position, word=""):
    cells = row.split(";")
    return ";".join([*cells[:position], word, *cells[position + 1 :]])


@pytest.fixture
def whole(nearkin):
    """The lines of a complete file. In gaps.csv, each of the first 18 rows lacks a cell."""
    lines = ROWS * 12
    gaps = [hidden(row, i // 3, "NA" * (i % 2)) if i < 18 else row for i, row in enumerate(lines)]
    Path("gaps.csv").write_text("\n".join([HEADER, *gaps, ""]), encoding="utf-8")
    return [HEADER, *lines]


def test_cells_are_filled_as_the_file_writes_them(nearkin, whole):
    result = nearkin("impute gaps.csv --out a.csv --ignore memo --save m.kin")
    assert Path("a.csv").read_text(encoding="utf-8-sig").splitlines() == whole
    assert "Filled 18 cells: 3 in kind, 3 in price" in result.stderr

    # No cell of this file shows how to write the values that it lacks.
    Path("new.csv").write_text(f"{HEADER}\n{hidden(hidden(ROWS[0], 1), 2)}\n", encoding="utf-8")
    nearkin("apply m.kin new.csv --out b.csv")
    written = Path("b.csv").read_text(encoding="utf-8-sig").splitlines()
    assert written[1] == "Flat;1200,5;12,5%;13/01/2024;yes;3;"


def test_filled_cells_are_marked_and_a_target_is_left_alone(nearkin, whole):
    nearkin("impute gaps.csv --out a.parquet --ignore memo --target count --mark")
    written = pl.read_parquet("a.parquet")
    names = [name for name in HEADER.split(";")[:5] for _ in ROWS]
    assert written["kin_filled"].to_list() == names + [None] * 21
    assert written["count"].cast(str)[15:18].is_in(["3", "40", "7"]).not_().fill_null(True).all()


def test_a_sheet_gets_values_in_its_own_formats(nearkin):
    def write(path, rows):
        book = openpyxl.Workbook()
        for row in [("kind", "share", "day"), *rows]:
            book.active.append(row)
        for _, share, day in book.active.iter_rows(min_row=2):
            if share.value is not None and share.value != "?":
                share.number_format = "0.0%"
            if day.value:
                day.number_format = "dd.mm.yyyy"
        book.save(path)

    a, b = ("a", 0.125, dt.datetime(2024, 1, 13)), ("b", 0.5, dt.datetime(2020, 3, 2))
    write("a.xlsx", [("a", None, a[2]), ("b", "?", None), *[a, b] * 8])
    write("new.xlsx", [("a", "?", a[2]), ("b", 0.5, None)])
    nearkin("impute a.xlsx --out b.xlsx --save m.kin")
    nearkin("apply m.kin new.xlsx --out c.xlsx")
    for path in ("b.xlsx", "c.xlsx"):
        rows = list(openpyxl.load_workbook(path).active.iter_rows(min_row=2, max_row=3))
        assert [tuple(cell.value for cell in row) for row in rows] == [a, b]
        assert {(row[1].number_format, row[2].number_format) for row in rows} == {
            ("0.0%", "dd.mm.yyyy")
        }


def test_impute_gives_what_python_gives(nearkin, homes):
    gaps = homes.with_columns(
        pl.when(pl.int_range(60) % 7 != j).then(name) for j, name in enumerate(homes.columns[1:])
    )
    gaps.write_parquet("a.parquet")
    nearkin("impute a.parquet --out b.parquet")
    with pytest.warns(nk.TableWarning, match="'id'"):
        assert_frame_equal(pl.read_parquet("b.parquet"), nk.NeighborImputer().fit_transform(gaps))


def test_outliers_shows_the_oddest_rows_and_writes_all(nearkin, homes):
    homes[7, "price"] *= 100
    homes.write_csv("a.csv")
    lines = nearkin("outliers a.csv --top 2 --out b.csv --save m.kin").stdout.splitlines()
    assert lines[-3].split() == ["row", "id", "oddness", "odd", "cells"]
    assert lines[-2].split()[:2] == ["8", "h7"]
    assert f"price {homes[7, 'price']}" in lines[-2]
    X, written = homes.drop("id"), pl.read_csv("b.csv")
    assert (
        written["kin_oddness"].to_list()
        == (-nk.NeighborOutlierDetector().fit(X).score_samples(X)).tolist()
    )
    assert written[7, "kin_odd_column_1"] == "price"
    nearkin("apply m.kin a.csv --out c.csv")
    assert Path("c.csv").read_bytes() == Path("b.csv").read_bytes()


def test_the_summary_of_many_filled_columns_counts_the_rest(nearkin):
    rows = [[n % 5 + 1 if n != column else None for column in range(8)] for n in range(20)]
    pl.DataFrame(rows, list("abcdefgh"), orient="row").write_csv("wide.csv")
    assert "1 in f and 2 more.\n" in nearkin("impute wide.csv --out filled.csv").stderr


@pytest.mark.parametrize("command", ["impute", "outliers"])
def test_only_the_options_of_gower_are_offered(nearkin, command):
    offered = set(nearkin(f"{command} --help").stdout.split())
    assert {"--weight", "--scale"} <= offered
    assert not {"--metric", "--numeric"} & offered


@pytest.fixture
def survey(nearkin):
    """Only owners have a mileage, and the first two of them lack it. One age is missing."""
    lines = ["owner,mileage,age"]
    for n in range(60):
        mileage = 100 * (n % 7) if n % 2 and n > 3 else ""
        lines.append(f"{'yes' if n % 2 else 'no'},{mileage},{20 + n % 7 if n else ''}")
    Path("a.csv").write_text("\n".join(lines))


def test_a_question_that_was_not_asked_is_left_unless_the_user_says(nearkin, survey):
    result = nearkin("impute a.csv --out b.csv")
    written = pl.read_csv("b.csv")
    assert written["mileage"].is_null().equals(written["owner"] == "no")
    assert "left 30 cells of 'mileage' empty" in result.stderr
    assert [line.split()[:2] for line in result.stdout.splitlines()[-2:]] == [
        ["mileage", "2"],
        ["age", "1"],
    ]
    nearkin("impute a.csv --out c.csv --inapplicable fill")
    assert not pl.read_csv("c.csv")["mileage"].has_nulls()


def test_only_some_columns_are_filled(nearkin, survey):
    result = nearkin("impute a.csv --out b.csv --only AGE")
    assert pl.read_csv("b.csv").null_count().row(0) == (0, 32, 0)
    assert "left" not in result.stderr


def test_a_new_total_or_date_is_written_as_the_file_writes_the_others(nearkin):
    lines = ["net;tax;total;start;end"]
    for n in range(80):
        net, tax = 1000 + n * n * 1.25, n % 7 * 10
        amounts = [
            f"{each:_.2f} €".replace(".", ",").replace("_", ".") for each in (net, tax, net + tax)
        ]
        start = dt.date(2020, 1, 13) + dt.timedelta(n * 37 % 80 * 11)
        lines.append(";".join([*amounts, *(f"{start + dt.timedelta(d):%d/%m/%Y}" for d in (0, 3))]))
    gaps = [hidden(hidden(line, 2), 4) if i % 9 == 1 else line for i, line in enumerate(lines)]
    Path("a.csv").write_text("\n".join(gaps), encoding="utf-8")
    nearkin("impute a.csv --out b.csv")
    assert Path("b.csv").read_text(encoding="utf-8-sig").splitlines() == lines


def test_long_integers_in_a_file_stay_exact(nearkin):
    whole = pl.DataFrame(
        {"shop": list("abc") * 20, "code": [2**64 - 1, 2**64 - 2, 7] * 20},
        {"shop": pl.String, "code": pl.UInt64},
    )
    whole.with_columns(pl.when(pl.int_range(60) > 5).then("code")).write_parquet("a.parquet")
    nearkin("impute a.parquet --out b.parquet")
    assert_frame_equal(pl.read_parquet("b.parquet"), whole)
