"""Options are checked in one place, whether they are typed or kept in a settings file."""

import datetime as dt

import pytest
from typer.testing import CliRunner

import nearkin as nk
from nearkin.cli import app
from nearkin.files.options import Layout, ReadOptions
from nearkin.runtime.messages import FileError

SETTINGS = """
separator = "tab"
decimal = "comma"
skip_lines = [2]
holes = ["-", -999]
ignore = ["id"]
exact_labels = true

[kinds]
size = ["S", "M", "L"]
tags = "set"

[second]
sheet = 2
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_given_options_lie_over_the_stored_ones(save, encoding):
    path = save(SETTINGS.encode(encoding), ".toml")
    kinds = {"tags": "words"}
    options = ReadOptions.of(
        path, decimal="point", separator=None, skip_lines=range(5, 7), kinds=kinds, ignore="note"
    )
    assert options == ReadOptions(
        Layout(separator="\t", skip_lines=(2, 5, 6)),
        Layout(sheet="2"),
        decimal="point",
        holes=("-", "-999"),
        kinds={"size": ["S", "M", "L"], "tags": "words", "id": "ignore", "note": "ignore"},
        exact_labels=True,
    )
    assert kinds == {"tags": "words"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("decimal = comma", "is not TOML.*line 1"),
        ('decimal = "dot"', "toml: decimal cannot be 'dot'. Use point or comma"),
        ("skip-line = 2", "'skip-line' is not an option.*skip_lines"),
        ("header_line = -1", "header_line cannot be '-1'"),
        ('separator = "ab"', "needs one sign"),
        ('[second]\ndecimal = "comma"', "'decimal' is not an option"),
        ('ignore = "a"\nkinds = {a = "set"}', "two kinds"),
    ],
)
def test_a_wrong_setting_is_named(save, text, message):
    with pytest.raises(FileError, match=message):
        ReadOptions.of(save(text, ".toml"))


MESSY = """town;day;pop;area
Ash;01/02/2024;120;1.234
Elm;03/04/2024;340;2.500
Box;05/04/2024
Oak;05/06/2024;many;3.750
Fir;05/07/2024;7;1.000
Total;;467;
"""


def test_columns_lists_all_problems_and_one_file_settles_them(save):
    path = save(MESSY)
    refused = CliRunner().invoke(app, ["columns", str(path)])
    assert refused.exit_code == 1
    remedies = "--totals", "--ragged", "--date-order", "--hole many", "--decimal"
    for line, remedy in zip(refused.output.splitlines(), remedies, strict=True):
        assert remedy in line
    with pytest.raises(FileError, match=r"(?s)totals=.*ragged=.*date_order=.*holes=.*decimal="):
        nk.describe_columns(path)
    lines = 'totals="skip"', 'ragged="pad"', 'date_order="day"', 'holes="many"', 'decimal="comma"'
    settings = save("\n".join(lines), ".toml")
    shown = CliRunner().invoke(app, ["columns", str(path), "--settings", str(settings)])
    assert "5 rows" in shown.output
    assert "1000 to 3750" in shown.output
    with pytest.warns(nk.TableWarning):
        frame = nk.read_table(path, "polars", settings=settings)
    assert frame.row(3) == ("Oak", dt.date(2024, 6, 5), None, 3750)
