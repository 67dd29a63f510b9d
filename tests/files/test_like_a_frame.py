"""A frame and its CSV are read alike, and what a file has typed is not typed again."""

import datetime as dt
from collections import Counter

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from typer.testing import CliRunner

import nearkin as nk
from errors import refused
from nearkin.cli import app
from nearkin.files.options import ReadOptions
from nearkin.files.reading import read_file
from nearkin.table.fields import Field

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.TableWarning")
START = dt.datetime(2021, 3, 1)


def day(n):
    return START + dt.timedelta(days=9 * n)


# Each writes a whole number as a cell. Plain whole numbers as text are not among them, since a
# frame's dtype then says that they are codes.
TYPED = {
    "whole": lambda n: n - 3,
    "fraction": lambda n: n / 4 + 0.1,
    "day": lambda n: day(n).date(),
    "moment": lambda n: day(n) + dt.timedelta(minutes=n + 1),
    "flag": lambda n: n % 2 == 0,
}
WRITTEN = {
    "point": lambda n: f"{n / 4 + 0.1:.2f}",
    "comma": lambda n: f"{n / 4 + 0.1:.2f}".replace(".", ","),
    "dollars": lambda n: f"${1234.5 * n:,.2f}",
    "percent": lambda n: f"{n}%",
    "mass": lambda n: f"{n + 1} kg",
    "iso": lambda n: f"{day(n):%Y-%m-%d}",
    "day first": lambda n: f"{day(n):%d/%m/%Y}",
    "month first": lambda n: f"{day(n):%m/%d/%Y %I:%M %p}",
    "month named": lambda n: f"{day(n):%d %b %Y}",
    "clock": lambda n: f"{n % 24}:{n % 60:02}",
    "length": lambda n: f"{20 + n}:30:00",
    "truth": lambda n: ["TRUE", "false"][n % 2],
    "town": lambda n: ["Paris", "PARIS", "Nice", "Köln", "nice"][n % 5],
    "padded code": lambda n: f"{n:05}",
    "code": lambda n: f"k{n}",
    "class": lambda n: ["1", "2", "1B", "4"][n % 4],
    "spelt length": lambda n: f"{n // 60 + 1}h {n % 60}m",
    "stopwatch": lambda n: f"{n // 60:02}:{n % 60:02}.70",
    "rating": lambda n: ["1. Low", "2. Medium", "3. High"][n % 3],
    "stars": lambda n: ["1 star", "2 stars", "3 stars", "4 stars", "5 stars"][n % 5],
}


def random_frame(seed):
    random = np.random.default_rng(seed)
    n_rows = random.choice([6, 30, 120])
    columns = {"row kind": ["plain"] * n_rows}
    for name in random.choice([*TYPED, *WRITTEN], 4, replace=False).tolist():
        numbers = random.integers(random.choice([4, 15, 1000]), size=n_rows).tolist()
        cells = list(map((TYPED | WRITTEN)[name], numbers))
        flaws = [None] if name in TYPED else [None, None, "NA", "n/a", "#N/A", "unknown", "1O"]
        for row in random.choice(range(2, n_rows - 1), random.integers(3), replace=False):
            cells[row] = flaws[random.integers(len(flaws))]
        columns[name] = cells
    return pl.DataFrame(columns)


def outcome(fit):
    """The kinds, levels and encoded cells of a fit, or the column for which it is refused."""
    try:
        metric, table = fit()
    except nk.InputError as error:
        return error.column
    values = metric.space_.encode(table).values
    levels = {field.name: (field.kind, field.levels) for field in metric.space_.schema.used}
    return levels, np.where(np.isnan(values), None, values).tolist()


def as_frame(frame):
    return nk.NearestNeighbors().fit(frame).metric_, frame


def as_file(path):
    file = read_file(path, ReadOptions.of(header_line=1, notes="keep", totals="keep"))
    search = nk.NearestNeighbors(metric=nk.Gower(file.kinds)).fit(file.training_table)
    return search.metric_, file.inputs


def test_a_frame_and_its_csv_get_the_same_kinds_and_values(tmp_path):
    path = tmp_path / "table.csv"
    n_refused = 0
    for seed in range(300):
        frame = random_frame(seed)
        frame.write_csv(path)
        wanted = outcome(lambda frame=frame: as_frame(frame))
        assert outcome(lambda: as_file(path)) == wanted, seed
        if not isinstance(wanted, tuple):
            assert wanted in frame.columns, seed
            n_refused += 1
    assert 30 < n_refused < 150


@pytest.fixture(params=["frame", "file"])
def kind_of(request, tmp_path):
    def kind_of(cells):
        table = pl.DataFrame({"x": cells, "other": "same"})
        if request.param == "file":
            table.write_csv(tmp_path / "table.csv")
            table = tmp_path / "table.csv"
        return nk.describe_columns(table)["kind"][0]

    return kind_of


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("zipcode", [98030, 98059, 98001] * 4, "categorical"),
        ("ZIP CODE", [98030.0, 2134.0, None] * 4, "categorical"),
        ("billingPostcode", [2000, 3000, 0] * 4, "categorical"),
        ("zip", list(range(98001, 98013)), "numeric"),
        ("income_by_zip", [98030, 98059, 98001] * 4, "numeric"),
        ("zip_population", [98030, 98059, 98001] * 4, "numeric"),
        ("population_zip", [98030, 98059, 98001] * 4, "numeric"),
        ("customer_zip", [98030, 98059, 98001] * 4, "categorical"),
        ("zip", [1, 2, 3] * 4, "numeric"),
    ],
)
def test_postcodes_are_labels(tmp_path, name, cells, kind):
    frame = pl.DataFrame({name: cells, "other": "same"})
    frame.write_csv(path := tmp_path / "table.csv")
    assert nk.describe_columns(frame)["kind"][0] == nk.describe_columns(path)["kind"][0] == kind
    assert nk.describe_columns(nk.read_table(path))["kind"][0] == kind
    assert nk.Gower({name: "numeric"}).fit(frame).kinds_[name] == "numeric"


@pytest.mark.parametrize(
    "cells",
    [
        ["1. Low", "2. High"],
        ["1. Low"] * 30 + ["2. High"],
        ["5 stars", "4 stars", "3 stars", "1 star"] * 3,
        ["3 BHK", "2 BHK", "1 RK"] * 4,
        ["2 years", "3 years", "4 years", "10+ years"] * 4 + ["unknown"],
        ["5 stars", "4 stars"] * 9 + ["1 star"],
        ["2 days", "3 days", "1 month"] * 4,
        ["1 BHK", "2 BHK", "3 BHK"] * 30 + ["1 RK"],
        ["1", "2", "4"] * 30 + ["1B", "2A"] * 3,
        ["1", "2", "4"] * 30 + ["1B"],
        ["0", "1", "2", "3+"] * 9,
        ["none", "1", "2", "many"] * 9,
        ["4", "6", "8"] * 9 + ["rotary"],
        [*map(str, range(100, 200)), "136A"] * 2,
        [*map(str, range(1, 17)), "C", "D"],
        [*map(str, range(100, 200)), "c168", "c203", "c204", "c266"] * 2,
    ],
)
def test_numbered_labels_are_labels(kind_of, cells):
    assert kind_of(cells) == "categorical"


@pytest.mark.parametrize(
    "cells",
    [
        ["1.5", "2.5"] * 20 + ["2.S", "1.5"],
        ["5 kg", "6 kg"] * 20 + ["6 kgg", "5 kg"],
        ["5 kg", "6 kg", "7 kg", "unknown"] * 20,
        ["$5", "$6", "€7"] * 20,
        ["2024-01-31", "2024-02-29"] * 20 + ["2024-02-30", "2024-01-31"],
        [str(age) for age in range(18, 80)] * 3 + ["4O", "40"],
        [str(age) for age in range(18, 80)] * 3 + ["old", "young", "about 40", "25ish", "40"],
        [str(pay) for pay in range(9000, 9090)] * 2 + ["10k", "20k", "30k", "40k", "9000"],
        ["1", "2", "4", "unknown"] * 20,
        ["1", "2", "--", "4"] * 20,
        ["1", "2", "Don't know", "4"] * 20,
        ["1", "2", "4"] * 20 + ["two", "4"],
        ["2018", "2019"] * 20 + ["2019 (est)", "2018"],
        ["1 kg", "2 kg", "3 kg", "500 g"] * 9,
        [*map(str, range(500, 600)), "1000-1200", "2100 - 2850", "900-950", "600-700", "500"],
        [*map(str, range(18, 80)), "X", "M", "F", "U", "18"],
        [*map(str, range(1000, 2000)), "1200A", "1300B", "1000"],
        ["4", "8", "10"] * 20 + ["1O", "4"],
    ],
)
def test_a_slip_among_values_is_refused(kind_of, cells):
    with refused(column="x"):
        kind_of(cells)


MESSY = """\
who;day;size;town;tags;note;stars;at;y
c1;31.01.2024;1.234,5;Köln;a|b;red fox;1;9:30;1
C1;01.02.2024;NA;KÖLN;b;old owl;3;10:00;2
c2;02.02.2024;-999;NA;c|A;new elk;-999,0;23:00;
c3;03.02.2024;7,25;Oslo;;red owl;5;;4
"""


@pytest.mark.parametrize("rows", [[0, 1, 2, 3], [3, 1]])
def test_a_fit_on_a_files_fields_is_that_on_its_cells(save, rows):
    kinds = {"tags": "set", "note": "words", "stars": "ordinal"}
    options = ReadOptions.of(kinds=kinds, holes=-999)
    file = read_file(save(MESSY), options, group="who", time="day", target="y")
    frame = file.inputs[rows]
    search = nk.NearestNeighbors(1, nk.Gower(file.kinds))
    wanted = search.fit(frame).metric_
    found = search.fit(file.with_fields(frame)).metric_
    assert found.space_.schema == wanted.space_.schema
    assert_array_equal(found.pairwise(file.inputs), wanted.pairwise(file.inputs))


@pytest.mark.parametrize(
    "line",
    ["predict a.csv a.csv", "features a.csv", "embed a.csv", "similar a.csv", "impute a.csv"],
)
def test_a_command_chooses_each_kind_once(tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    rows = [f"${n % 7}.50,{'ab'[n % 2]},{n * n / 3}" for n in range(30)]
    (tmp_path / "a.csv").write_text("\n".join(["fee,town,y", *rows]))
    times = Counter()

    def chosen(field, *arguments):
        times[field.name] += 1
        return field

    monkeypatch.setattr(Field, "chosen", chosen)
    result = CliRunner().invoke(app, f"{line} --target y --out b.csv".split())
    assert result.exit_code == 0, result.output
    assert (times["fee"], times["town"]) == (1, 1)
