"""What spreadsheets, and the people who keep them, do to a table."""

import datetime as dt

import openpyxl
import polars as pl
import pytest

import nearkin as nk
from nearkin.files.outputs import Outputs
from nearkin.files.reading import read_blocks, read_file, read_second
from nearkin.runtime.messages import Setting

ROWS = "name,price\n" + "".join(f"car {n},{n}00\n" for n in range(1, 7))


def copied(path, *tables):
    with Outputs() as outputs:
        output = outputs.table(path)
        for table in tables:
            output.write(table, pl.DataFrame({"new": range(len(table))}))
    return path


def test_codes_that_lost_their_zeros_match_and_new_ones_are_noticed(read, save):
    first = read("zip,n\n01001,1\n07030,2\n01,3\n001,4\n")
    second = read_second(save("zip,n\n1001,1\n07030,2\n1,3\n"), first.schema)
    assert second.typed["zip"].to_list() == ["01001", "07030", "1"]
    assert "leading zeros" in str(second.notices[0])
    assert "such as '1'" in str(second.notices[1])


@pytest.mark.parametrize("mark", ",. ")
def test_postcodes_lose_the_thousands_mark_that_a_number_format_gave_them(read, save, mark):
    plain = "zip\tn\n" + "98030\t1\n98059\t2\n" * 2
    grouped = plain.replace("98", f"98{mark}")
    for table in read(grouped), read_second(save(grouped), read(plain).schema):
        assert table.typed["zip"].to_list() == ["98030", "98059"] * 2


def test_dates_that_lost_their_format_are_pointed_out(read):
    rows = [["sold", "pay"], *([45322 + n, 40000 + 2000 * n] for n in range(12))]
    (notice,) = read(rows).notices
    assert Setting("kinds", "datetime", "sold") in notice.args
    assert read(rows, kinds={"sold": "datetime"}).typed["sold"][0] == dt.date(2024, 1, 31)


def test_padded_codes_survive_our_own_workbook(save, tmp_path):
    path = save([["zip", "n"], [1001, 1], [7030, 2]], ".xlsx")
    book = openpyxl.load_workbook(path)
    book.active["A2"].number_format = book.active["A3"].number_format = "00000"
    book.save(path)
    again = read_file(copied(tmp_path / "out.xlsx", read_file(path)))
    assert again.typed["zip"].to_list() == ["01001", "07030"]


def test_a_group_is_one_in_any_spelling_though_a_code_is_not(read, save):
    table = read("who,code\nAB1,4a\nab1,4A\nAB1,4a\n", {"group": "who"})
    assert table.typed.rows() == [("AB1", "4a"), ("AB1", "4A"), ("AB1", "4a")]
    assert read_second(save("who,code\nAb1,4a\n"), table.schema).typed["who"][0] == "AB1"


def test_a_later_file_may_have_words_for_a_target(read, save):
    first = read(ROWS, {"target": "price"})
    assert read_second(save("name,price\ncar 1,TBD\n"), first.schema).role("target")[0] is None


@pytest.mark.parametrize("name", ["kin_landmark_0", "kin_cluster", "kin_estimate"])
def test_columns_of_an_earlier_run_stay_out_of_a_targets_neighbours(read, name):
    text = f"x,{name},y\n1.5,0,1\n2.5,1,2\n"
    assert read(text, {"target": "y"}).inputs.columns == ["x"]
    assert (name in read(text).compared) == (name == "kin_landmark_0")


def test_distinct_numbers_that_are_named_like_an_identifier_are_one(read):
    table = read("Stock ID,paid\n" + "".join(f"{n * n},{n * n}\n" for n in range(60)))
    assert table.compared == ["paid"]


@pytest.mark.usefixtures("small_blocks")
def test_columns_that_nothing_typed_are_written_as_what_they_plainly_are(read, save, tmp_path):
    lines = ["1,,,1.10,7\n"] * 6 + ["2,1.5,2024-01-31,1.2,2024-01-31\n"] * 6
    later = save("x,size,day,version,mixed\n" + "".join(lines))
    blocks = list(read_blocks(later, read("x,y\n1,2\n3,4\n", {"target": "y"}).schema))
    assert len(blocks) > 2
    written = pl.read_parquet(copied(tmp_path / "out.parquet", *blocks)).drop("new")
    assert written.row(0) == (1, None, None, "1.10", "7")
    assert written.row(-1) == (2, 1.5, dt.date(2024, 1, 31), "1.2", "2024-01-31")


def test_a_dash_for_no_cents_is_no_minus(tmp_path):
    path = tmp_path / "prices.csv"
    lines = ["euros;francs;ledger", "12,- €;CHF 12.--;12,00-", "1.200,- €;CHF 3.50;7,50"]
    path.write_text("\n".join(lines), encoding="utf-8")
    assert nk.read_table(path, "polars").rows() == [(12, 12, -12), (1200, 3.5, 7.5)]
