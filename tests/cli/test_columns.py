import re
from pathlib import Path

import pytest
from typer.testing import CliRunner

from nearkin.cli import app

AUTO_MPG = Path(__file__).parents[2] / "examples" / "auto-mpg.csv"


def run(*arguments):
    return CliRunner().invoke(app, ["columns", *map(str, arguments)])


def shown(result):
    assert result.exit_code == 0, result.output
    rows = [re.split(r"\s{2,}", line) for line in result.stdout.splitlines()[2:]]
    return {name: rest for name, *rest in rows}


def test_kind_holes_range_and_reason():
    result = run(AUTO_MPG, "--target", "MPG", "--kind", "Cylinders=ordinal:3,4,5,6,8")
    rows = shown(result)
    assert result.stdout.startswith("398 rows, 9 columns")
    assert rows["horsepower"] == ["numeric", "6", "46 to 230", "numbers"]
    assert rows["origin"] == ["categorical", "0", "3 levels: USA, Japan, Europe", "text"]
    assert rows["cylinders"] == ["ordinal", "0", "3 < 4 < 5 < 6 < 8", "as you asked"]
    assert rows["mpg"][-1] == "numbers, the target"


def test_options_settle_what_is_ambiguous(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("n;day;tags;note;id\n1,234 €;01/02/2024;a/b;To be;x\n-;;b;or be;y\nbad\n")
    options = "--decimal comma --date-order day --hole - --ragged skip --kind tags=set"
    result = run(path, *f"{options} --set-separator / --kind note=words --ignore id".split())
    assert shown(result) == {
        "n": ["numeric", "1", "1.234", "numbers, in €, with a decimal comma"],
        "day": ["datetime", "1", "2024-02-01", "dates, with the day first"],
        "tags": ["set", "0", "2 members: b, a", "as you asked, split at '/'"],
        "note": ["words", "0", "3 words: be, to, or", "as you asked"],
        "id": ["ignore", "0", "2 levels: x, y", "as you asked"],
    }
    assert "Note: a.csv: left out rows" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--kind", "year"], "COL=KIND"),
        (["--kind", "year=number"], "The kinds are numeric"),
        (["--kind", "year=ordinal:a,A"], "all different"),
        (["--kind", "year=numeric", "--ignore", "year"], "two kinds"),
        (["--kind", "origin=numeric"], "line 2, column 'origin': 'USA' is not a number"),
        (["--ignore", "yeer"], "Did you mean 'year'?"),
        (["--coerce", "yeer"], "Did you mean 'year'?"),
        (["--separator", ";;"], "one sign"),
        (["--header-line", "top"], "--header-line cannot be"),
        (["--header-line", "999"], "no column names here"),
        (["--encoding", "zip"], "no text encoding"),
    ],
)
def test_a_mistake_gets_one_line(arguments, message):
    result = run(AUTO_MPG, *arguments)
    assert result.exit_code == 1
    assert not result.stdout
    (line,) = result.stderr.splitlines()
    assert line.startswith("Error: ")
    assert message in line


def test_markup_and_control_characters_are_shown_as_text(tmp_path):
    path = tmp_path / "[red]\x1b[2J.csv"
    path.write_text("[bold]a[/x],b\n\x1b]0;hi\x07,:smile:\n\u202eb,NA\n", encoding="utf-8")
    result = run(path)
    for text in ("[bold]a[/x]", r"\x1b]0;hi\x07", ":smile:", r"\u202eb", r"[red]\x1b[2J.csv"):
        assert text in result.output
    assert not re.search("[\x1b\x07\u202e]", result.output)


def test_the_columns_of_an_earlier_run_share_a_notice(tmp_path):
    added = ",".join(f"kin_probability_{n}" for n in range(20))
    (tmp_path / "a.csv").write_text(f"x,{added}\n" + "".join(f"{n}{',0.5' * 20}\n" for n in "13"))
    [notice] = run(tmp_path / "a.csv").stderr.splitlines()
    assert "'kin_probability_2' and 17 more out of the distance" in notice


def test_a_table_of_over_a_thousand_columns(tmp_path):
    lines = [",".join(f"{start}{n}" for n in range(1001)) for start in ("x", "1", "2")]
    (tmp_path / "a.csv").write_text("\n".join(lines))
    assert len(shown(run(tmp_path / "a.csv"))) == 1001
