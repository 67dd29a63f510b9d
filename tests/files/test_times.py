"""Durations however they are written, and the century of a two-digit year."""

import datetime as dt

import polars as pl
import pytest

import nearkin as nk
from nearkin.files.applying import with_filled_cells
from nearkin.files.outputs import Outputs
from nearkin.files.reading import read_file, read_second
from nearkin.runtime.messages import Setting

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.TableWarning")


@pytest.fixture(autouse=True)
def in_2026(monkeypatch):
    monkeypatch.setattr("nearkin.table.short_times._this_year", lambda: 2026)


def lines(name, cells):
    return f"{name}\tother\n" + "".join(f"{cell}\tsame\n" for cell in cells)


def seconds(table, name="x"):
    return [length.total_seconds() for length in table.typed[name]]


@pytest.mark.parametrize(
    ("cells", "wanted"),
    [
        (["2h 50m", "19h", "5m"], [10200, 68400, 300]),
        (["2 hours, 5 minutes", "1 Hour", "1.5 hrs", "45 min"], [7500, 3600, 5400, 2700]),
        (["1h30", "1d 2h", "1m30s"], [5400, 93600, 90]),
        (["6H 17M", "19H"], [22620, 68400]),
        (["PT2H50M", "P1DT30S"], [10200, 86430]),
        (["0 days 01:02:03", "1 day, 0:00:01", "-1 days +23:00:00"], [3723, 86401, -3600]),
        (["01:46.70", "59.80", "2:03"], [106.7, 59.8, 123]),
        (["00:36:26", "00:41:02", "01:05:00"], [2186, 2462, 3900]),
        (["36:26", "41:02", "1:05:00"], [2186, 2462, 3900]),
        (["16:26", "23:02", "1:05:00"], [986, 1382, 3900]),
        (["36:30", "6:00", "38:15:30"], [131400, 21600, 137730]),
    ],
)
def test_spellings_of_durations(read, cells, wanted):
    assert seconds(read(lines("x", cells))) == wanted
    assert nk.Gower().fit(pl.DataFrame({"x": cells})).kinds_ == {"x": "datetime"}


@pytest.mark.parametrize(
    "cells",
    [["20s", "30s", "40s"], ["100m", "200m"], ["2D", "3D", "2H"], ["1w", "3m", "1d", "24h"] * 2],
)
def test_decades_metres_and_codes_are_no_durations(column, cells):
    assert column(cells) == cells


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("time", ["00:36:26", "03:10:00", "23:50:00"], "cyclic"),
        ("bedtime", ["00:30", "01:15", "04:00"], "cyclic"),
        ("job run time", ["00:15:00", "23:39:00"], "cyclic"),
        ("time", ["1:30 am", "2:45 am"], "cyclic"),
        ("time", ["09:12:40", "13:40:05"], "cyclic"),
        ("Chip Time", ["09:12:40", "13:40:05"], "datetime"),
    ],
)
def test_times_of_day_or_running_times(read, name, cells, kind):
    assert read(lines(name, cells)).schema.fields[0].kind == kind


def test_a_guess_at_running_times_names_the_other_reading(read):
    text = lines("x", ["00:36:26", "01:05:00"])
    assert Setting("kinds", "cyclic", "x") in read(text).notices[0].args
    assert read(text, kinds={"x": "cyclic"}).typed["x"][0] == dt.time(0, 36, 26)


def test_a_pace_is_in_minutes(read):
    assert seconds(read(lines("pace", ["4:02", "5:30"])), "pace") == [242, 330]


def test_a_sheets_running_times_are_durations(read):
    rows = [["x", "at"], [dt.time(0, 36, 26), dt.time(9)], [dt.time(1, 5), dt.time(23)]]
    table = read(rows)
    assert seconds(table) == [2186, 3900]
    assert table.typed["at"].to_list() == [dt.time(9), dt.time(23)]


@pytest.mark.parametrize("gap", [None, "NA"])
def test_a_filled_running_time_is_written_as_the_sheets_others_are(read, tmp_path, gap):
    table = read([["x", "n"], [dt.time(0, 36, 26), 1], [gap, 2], [dt.time(1, 5), 4]])
    imputed = table.inputs.with_columns(pl.col("x").fill_null(dt.timedelta(minutes=50)))
    with Outputs() as outputs:
        outputs.table(tmp_path / "out.xlsx").write(*with_filled_cells(table, imputed))
    assert read_file(tmp_path / "out.xlsx").cells["x"][1] == dt.time(0, 50)


@pytest.mark.parametrize(
    ("first", "later", "wanted"),
    [
        (["36:26", "1:05:00"], "20:10", 1210),
        (["36:26", "12:00"], "20:10", 72600),
        (["1:46.70", "2:00.00"], "58.25", 58.25),
        (["2h 50m", "19h"], "5m", 300),
    ],
)
def test_a_later_row_is_read_as_its_column_was(read, save, first, later, wanted):
    schema = read(lines("x", first)).schema
    assert seconds(read_second(save(lines("x", [later])), schema)) == [wanted]


def short_dates(years):
    return [f"31/01/{year % 100:02}" for year in years]


@pytest.mark.parametrize(
    ("name", "years"),
    [
        ("x", range(1940, 2000)),
        ("x", range(1922, 2006)),
        ("x", range(1945, 1966)),
        ("x", range(2020, 2056)),
        ("x", range(2028, 2034)),
        ("x", [1970, 2021, 2024, 2030]),
        ("Date of birth", range(1920, 1961)),
        ("dob", [1928, 1933]),
        ("maturity", range(2038, 2071)),
        ("birth_cert_expiry", range(2024, 2033)),
    ],
)
def test_two_digit_years_stay_together(read, name, years):
    table = read(lines(name, short_dates(years)))
    assert table.typed[name].to_list() == [dt.date(year, 1, 31) for year in years]
    frame = pl.DataFrame({name: short_dates(years)})
    assert nk.describe_columns(frame)["values"][0] == f"{years[0]}-01-31 to {years[-1]}-01-31"


def test_the_notice_of_a_century_offers_the_other(read):
    text = lines("x", short_dates(range(1945, 1980)))
    assert Setting("first_year", 2000) in read(text).notices[0].args
    assert read(text, first_year=2000).typed["x"].dt.year().to_list() == list(range(2045, 2080))


def test_a_chosen_century_is_told_and_four_digits_are_left_alone(read):
    table = read(lines("x", [*short_dates(range(1940, 2000)), "31/01/2050", "29/02/44 10:30"]))
    assert table.typed["x"][-2:].to_list() == [
        dt.datetime(2050, 1, 31),
        dt.datetime(1944, 2, 29, 10, 30),
    ]
    assert "1940 to 1999" in str(table.notices[0])


@pytest.mark.parametrize("first", [short_dates(range(1940, 2000)), ["1940-01-31", "1999-01-31"]])
def test_later_rows_keep_the_century(read, save, tmp_path, first):
    later = read_second(save(lines("x", short_dates([1935, 2004]))), read(lines("x", first)).schema)
    assert later.typed["x"].dt.year().to_list() == [1935, 2004]
    train = pl.DataFrame({"x": first})
    nk.save(nk.Gower().fit(train), tmp_path / "metric")
    assert (
        nk.load(tmp_path / "metric").pairwise(pl.DataFrame({"x": ["31/01/40"]}), train)[0, 0] == 0
    )


def test_a_column_that_chose_no_century_reads_later_years_as_posix_does(read, save):
    later = read_second(save(lines("x", ["31/01/50"])), read(lines("x", ["31/01/24"])).schema)
    assert later.typed["x"][0].year == 2050
    assert "2050" in str(later.notices[0])
