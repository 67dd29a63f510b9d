"""What cells mean: numbers, dates, holes, labels and the user's kinds."""

import datetime as dt
from decimal import Decimal

import openpyxl
import polars as pl
import pytest

from errors import refused
from nearkin.files.options import Layout, ReadOptions
from nearkin.files.reading import read_file, read_second

AMOUNTS = [1234.5, -2.25, 1_000_000.0]


@pytest.mark.parametrize(
    "cells",
    [
        ["1234.5", "-2.25", "1e6"],
        ["1234,5", "-2,25", "1000000"],
        ["1,234.5", "-2.25", "1,000,000"],
        ["1,234.5", "-2.25", "10,00,000"],
        ["1.234,5", "-2,25", "1.000.000"],
        ["1 234,5", "\u22122,25", "1\u202f000\xa0000"],
        ["1'234.5", "2.25-", "1'000'000"],
        ["$1,234.50", "-$2.25", "$ 1,000,000"],
        ["$1,234.50", "($2.25)", "1000000"],
        ["1.234,50 €", "-2,25 €", "1.000.000€"],
        ["EUR 1234.5", "EUR -2.25", "EUR 1000000"],
        ["1234.5 kg", "-2.25 kg", "1000000 kg"],
        ["123450%", "-225 %", "100000000%"],
        [" +1234.5", "-2.25 ", "\uff11000000"],
    ],
)
def test_spellings_of_numbers(column, cells):
    assert column(cells) == AMOUNTS


@pytest.mark.parametrize(
    "cells",
    [
        [" $12.00 ", " $-   ", " $(3.50)"],
        ["$ 12.00", "$     -", "-$3.50"],
        ["12,00 €", " -   € ", "-3,50 €"],
        [" 12.00 ", " -   ", " (3.50)"],
    ],
)
def test_an_accountants_dash_is_zero(read, column, cells):
    assert column(cells) == [12, 0, -3.5]
    assert column(cells, holes=(cells[1].strip(),)) == [12, None, -3.5]
    assert str(read("x\ty\n" + "\t1\n".join(cells) + "\t1\n").notices[0]).endswith("(1 cell).")


def test_a_units_singular_is_the_unit(read, save):
    first = read("x,y\n1 year,a\n" + "".join(f"{n} years,b\n" for n in range(2, 90)))
    assert first.typed["x"].to_list() == list(range(1, 90))
    assert read_second(save("x,y\n1 year,a\n"), first.schema).typed["x"][0] == 1


def test_a_late_fraction_is_kept(column):
    assert column(["1"] * 2001 + ["1.5", "1"])[-2] == 1.5


def test_large_whole_numbers_stay_exact(column):
    assert column(["9007199254740993", "1"]) == [9007199254740993, 1]


@pytest.mark.parametrize("cells", [["007", "12"], ["1" * 20, "2" * 20], ["1.2.3", "1.10.2"]])
def test_codes_stay_text(column, cells):
    assert column(cells) == cells


def test_thousands_or_decimals(read, column):
    with refused(column="x", setting="decimal", match="line 3"):
        column(["5", "1,234"])
    assert column(["5", "1,234"], decimal="point") == [5, 1234]
    assert column(["5", "1,234"], decimal="comma") == [5, 1.234]
    assert read("a,b\n1.234,x\n").typed["a"][0] == 1.234
    with refused(column="a", setting="decimal"):
        read("a;b\n1.234;x\n")
    table = read("a;b\n1.234;2,5\n")
    assert table.typed.row(0) == (1234, 2.5)
    assert "as other columns" in str(table.notices[0])


@pytest.mark.parametrize(
    "cells",
    [
        ["1.5", "2.5", "3,5", "4,5"],
        ["$1", "$2", "€3", "€4"],
        ["5%", "6%", "7"],
        ["5", "6", "7 million"],
        ["1", "2", "inf"],
        ["1", "2", "-"],
        ["13/01/2024", "14/01/2024", "01/15/2024", "01/16/2024"],
        ["2024-01-01", "2024-01-02", "2024-02-30"],
    ],
)
def test_cells_that_do_not_agree_are_refused(column, cells):
    with refused(column="x", match="line [24]"):
        column(cells)


def test_a_few_words_among_numbers(column):
    cells = ["1", "2", "unknown", "4"]
    with refused(column="x", setting="holes", match="line 4.*'unknown'.*'categorical'"):
        column(cells)
    assert column(cells, holes=("unknown",)) == [1, 2, None, 4]
    assert column(cells, coerce=("X",)) == [1, 2, None, 4]
    assert column(cells, kinds={"x": "categorical"}) == cells


def test_a_few_numbers_among_words(column):
    cells = ["Alien", "1917", "Heat", "Jaws", "Up"]
    assert column(cells) == cells


def test_holes_in_numbers(column):
    assert column(["1", "NA", "n/a", "?", "NULL", "#N/A", "NaN", " "]) == [1] + [None] * 7
    assert column(["NA"] * 3001 + ["2.5"] + ["NA"] * 3001)[3001] == 2.5


def test_a_number_may_be_declared_a_hole(column):
    assert column(["1", "-999"], holes=("-999",)) == [1, None]


def test_na_in_text_follows_the_numeric_columns(read):
    namibia, holed = "land,n\nNA,1\nZA,2\n", "land,n\nNA,1\nZA,NA\n"
    assert read(namibia).typed["land"][0] == "NA"
    assert "holes=['NA']" in str(read(namibia).notices[0])
    assert read(namibia, holes=("NA",)).typed["land"][0] is None
    assert read(holed).typed["land"][0] is None
    assert "not_holes=['NA']" in str(read(holed).notices[-1])
    assert read(holed, not_holes=("NA",)).typed.rows() == [("NA", 1), ("ZA", None)]


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%y", "%m/%d/%y"),
        *("%d %b %Y", "%d-%b-%y", "%B %d, %Y", "%A, %d %B %Y", "%d%b%Y"),
    ],
)
@pytest.mark.parametrize("clock", ["", " %H:%M", "T%H:%M:%S", " %I:%M:%S %p"])
def test_spellings_of_dates(column, form, clock):
    moments = [dt.datetime(2024, 1, 31, 0, 5), dt.datetime(1999, 2, 3, 13, 30)]
    expected = moments if clock else [moment.date() for moment in moments]
    assert column([*(m.strftime(form + clock) for m in moments), "NA"]) == [*expected, None]


@pytest.mark.parametrize("last", ["2024-01-01T11:00:00Z", "2024-01-01 06:00:00-05"])
def test_zones_become_utc(column, last):
    assert column(["2024-01-01T12:00:00+01:00", last]) == [dt.datetime(2024, 1, 1, 11)] * 2


def test_times_and_durations(column):
    assert column(["9:30", "1:15:20 pm"]) == [dt.time(9, 30), dt.time(13, 15, 20)]
    assert column(["9:30", "30:00"]) == [dt.timedelta(hours=9.5), dt.timedelta(hours=30)]


def test_day_or_month_first(column):
    with refused(column="x", setting="date_order", match="line 3"):
        column(["01/01/2024", "01/02/2024"])
    assert column(["01/02/2024"], date_order="day") == [dt.date(2024, 2, 1)]
    assert column(["01/02/2024"], date_order="month") == [dt.date(2024, 1, 2)]
    with refused(column="x", match="01/13/2024"):
        column(["01/02/2024", "01/13/2024"], date_order="day")


def test_declared_dates_may_be_digits(column):
    assert column(["20240131", "45322"], kinds={"x": "datetime"}) == [dt.date(2024, 1, 31)] * 2


def test_booleans(column):
    assert column(["TRUE", "false", " True", "NA"]) == [True, False, True, None]
    assert column(["Yes", "No"]) == ["Yes", "No"]
    assert column(["Yes", "n", "1"], kinds={"x": "asymmetric"}) == [True, False, True]


def test_spellings_of_labels_are_merged_but_not_codes(read):
    cells = ["new  york", "New York", "New York ", "NEW YORK", "4a", "4A"]
    text = "x,y\n" + "".join(f"{cell},1\n" for cell in cells)
    table = read(text)
    assert table.typed["x"].to_list() == ["New York"] * 4 + ["4a", "4A"]
    assert table.cells["x"].to_list() == cells
    assert "exact_labels" in str(table.notices[0])
    assert read(text, exact_labels=True).typed["x"].n_unique() == 5


def test_labels_that_differ_in_punctuation_are_pointed_out(read):
    assert "'USA' and 'U.S.A.'" in str(read("x,y\nUSA,1\nU.S.A.,2\n").notices[0])
    assert not read("x,y\nA-,1\nA+,2\nA,3\n").notices


def numbered(rows):
    return "id,key,n\n" + "".join(f"{rows - n},k{n},{n * n}\n" for n in range(rows))


def test_identifiers(read):
    assert list(read(numbered(49)).kinds) == ["id", "key", "n"]
    table = read(numbered(50))
    assert table.kinds == {"n": "numeric"}
    assert table.cells.columns == ["id", "key", "n"]
    assert "kinds={'id': 'numeric'}" in str(table.notices[0])
    assert list(read(numbered(50), kinds={"id": "numeric"}).kinds) == ["id", "n"]


@pytest.mark.parametrize("name", ["", "Unnamed: 0", "__index_level_0__"])
def test_the_row_labels_of_a_filtered_frame_stay_out(read, name):
    table = read(f"{name},x\n7,1.5\n2,2.5\n40,0.5\n")
    assert table.inputs.columns == ["x"]
    assert "row labels" in str(table.notices[0])


def test_an_unnamed_first_column_of_data_stays_in(read):
    assert read(",x\n7,1.5\n7,2.5\n40,0.5\n").inputs.width == 2


def test_columns_with_a_role_are_typed_and_never_identifiers(read):
    table = read(numbered(50), {"target": " ID", "label": "Key"})
    assert table.role("target").to_list() == list(range(50, 0, -1))
    assert table.role("label")[0] == "k0"
    assert table.inputs.columns == ["n"]
    table = read(numbered(50), {"time": "id", "group": "key"})
    assert table.kinds == {"id": "numeric", "key": "ignore", "n": "numeric"}


def test_an_unknown_column_gets_a_hint(read):
    with refused(match="'prize'.*--target.*Did you mean 'price'"):
        read("price,b\n1,2\n", {"target": "prize"})
    with refused(setting="ignore", match="'price', 'b'"):
        read("price,b\n1,2\n", kinds={"zzz": "ignore"})


def test_an_ignored_column_is_never_ambiguous(read):
    assert read("a,b\n01/02/2024,1\n", kinds={"a": "ignore"}).inputs.columns == ["b"]


def test_nothing_left_to_compare(read):
    with refused(setting="kinds"):
        _ = read("a,b\n1,\n", {"target": "a"}).inputs


def test_ordinal_levels(read, column):
    kinds = {"x": ["S", "M", "L"]}
    assert column(["l", "S", ""], kinds=kinds) == ["L", "S", None]
    assert read("x,y\nS,1\n", kinds=kinds).kinds["x"] == ["S", "M", "L"]
    with refused(column="x", setting="kinds", match="line 3.*'XL'"):
        column(["S", "XL"], kinds=kinds)
    with refused(column="x", setting="kinds", match="no order"):
        column(["S"], kinds={"x": "ordinal"})


def test_sets(column):
    kinds = {"x": "set"}
    cells = ["a; b;", "A;c, d", "", "[]", "['a', 'c, d']"]
    assert column(cells, kinds=kinds) == [["a", "b"], ["a", "c, d"], None, [], ["a", "c, d"]]
    assert column(["a/b;c"], kinds=kinds, set_separator="/") == [["a", "b;c"]]


def test_parquet_types(tmp_path):
    path = tmp_path / "odd [1].parquet"
    pl.DataFrame(
        {
            "small": pl.Series([1, None], dtype=pl.UInt8),
            "money": [Decimal("1.25"), Decimal("2.50")],
            "float": [float("nan"), 0.5],
            "when": [dt.datetime(2024, 1, 1, tzinfo=dt.UTC), None],
            "level": pl.Series(["2", "1"], dtype=pl.Enum(["2", "1"])),
            "tags": [[1, 2], None],
            "nested": [{"a": 1}, {"a": 2}],
            "none": [None, None],
        }
    ).write_parquet(path)
    table = read_file(path)
    moment = dt.datetime(2024, 1, 1, tzinfo=dt.UTC)
    assert table.typed.row(0) == (1, 1.25, None, moment, "2", [1, 2])
    assert list(table.kinds.values()) == [*["numeric"] * 3, "datetime", "categorical", "set"]
    assert read_file(path, ReadOptions(kinds={"level": "ordinal"})).kinds["level"] == ["2", "1"]


def test_a_sheet_with_a_title_and_mixed_columns(read):
    table = read(
        [
            [None, "Report"],
            [],
            [None, "n", "when", "ok", "zip"],
            [None, 1.234, dt.date(2024, 1, 31), True, "01234"],
            [None, "2,5", "13.02.2024", False, 20001],
            [],
            [None, "#N/A", None, "TRUE"],
            [None, 1.5e-12],
        ]
    )
    assert table.typed.rows() == [
        (1.234, dt.date(2024, 1, 31), True, "01234"),
        (2.5, dt.date(2024, 2, 13), False, "20001"),
        (None, None, True, None),
        (1.5e-12, None, None, None),
    ]


@pytest.mark.parametrize(
    ("cell", "message"), [("#DIV/0!", "row 4, column 'a': '#DIV/0!'"), ("=1+1", "cell A4.*formula")]
)
def test_a_sheet_cell_without_a_value_is_not_a_silent_hole(read, cell, message):
    with refused(match=message):
        read([["a", "b"], [1, 2], [3, 4], [cell, 5]])


def test_choosing_a_sheet(tmp_path):
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet("Data")):
        sheet.append(["a", "b"])
        sheet.append([sheet.title, 1])
    book.save(path := tmp_path / "book.xlsx")
    assert "sheet=" in str(read_file(path).notices[0])
    for name in ("data", "2"):
        assert read_file(path, ReadOptions(Layout(sheet=name))).typed["a"][0] == "Data"
    with refused(match="'Sheet', 'Data'"):
        read_file(path, ReadOptions(Layout(sheet="other")))


def test_a_date_may_end_in_a_point(column):
    assert column(["2023.01.15.", "2023. 2. 1."]) == [dt.date(2023, 1, 15), dt.date(2023, 2, 1)]


def test_commas_group_thousands_in_a_file_that_commas_separate(read):
    text = 'town,pop\nAsh,776\nElm,"6,718"\nOak,"26,822"\n'
    assert read(text).typed["pop"].to_list() == [776, 6718, 26822]
    assert read(text, decimal="comma").typed["pop"].to_list() == [776, 6.718, 26.822]
    assert read('a,b\n"1,5","6,718"\n').typed.row(0) == (1.5, 6.718)
