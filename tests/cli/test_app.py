import ast
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from nearkin import cli
from nearkin.cli.commands import COMMANDS, Columns
from nearkin.cli.options import worded
from nearkin.cli.reading import read_options
from nearkin.files.options import Layout
from nearkin.runtime.messages import InputError, Setting, warn
from nearkin.table.fields import KINDS

SOURCE = Path(cli.__file__).parent


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "nearkin", "features", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert set(KINDS) <= set(re.findall(r"\w+", result.stdout))
    assert "typer" in imported
    assert not imported & {"numba", "sklearn", "polars", "numpy"}


def help_panels(command):
    """The help of each of a command's options, by the title of its panel, as they are shown."""
    shown = CliRunner().invoke(cli.app, [command, "--help"], env={"COLUMNS": "200"}).stdout
    panels = {}
    for panel in re.sub(r"\x1b\[[\d;]*m", "", shown).split("╭─ ")[1:]:
        _, *parts = re.split(r"^│ [* ]{0,3}(--[\w-]+)", panel, flags=re.MULTILINE)
        texts = [" ".join(text.replace("│", "").split()) for text in parts[1::2]]
        panels[panel.partition(" ─")[0]] = dict(zip(parts[::2], texts, strict=True))
    return panels


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.__name__)
def test_help_begins_with_a_commands_own_options(command):
    panels = help_panels(command.__name__.lower())
    panels.pop("Arguments", None)
    assert next(iter(panels)) == "Options"
    own = {f"--{name.replace('_', '-')}" for name in inspect.get_annotations(command)}
    for options in panels.values():
        are_own = [option in own for option in options]
        assert are_own == sorted(are_own, reverse=True)


def test_help_puts_the_job_before_the_reading_of_files():
    panels = help_panels("features")
    assert list(panels)[:6] == ["Arguments", "Options", "Target", "Features", "Columns", "Distance"]
    assert next(iter(panels["Target"])) == "--target"


@pytest.mark.parametrize("command", ["features", "evaluate", "predict"])
def test_help_tells_weight_from_weights(command):
    (first, weight), (second, weights), *_ = help_panels(command)["Distance"].items()
    assert (first, second) == ("--weight", "--weights")
    assert "--weights metric" in weight
    assert "use --weight." in weights


def test_help_names_no_weights_option_where_there_is_none():
    assert "--weights" not in str(help_panels("similar"))


def test_there_is_one_lazy_boundary():
    for path in SOURCE.glob("*.py"):
        module = ast.parse(path.read_text(encoding="utf-8"))
        imports = [
            each for each in ast.walk(module) if isinstance(each, ast.Import | ast.ImportFrom)
        ]
        assert all(each in module.body for each in imports), path


def test_a_terminal_without_unicode(tmp_path):
    (path := tmp_path / "a.csv").write_text("歌,b\n1,2\n", encoding="utf-8")
    assert r"\u6b4c" in CliRunner(charset="ascii").invoke(cli.app, ["columns", str(path)]).stdout


def test_options_for_the_second_file_and_levels():
    options = Columns(
        file=Path(),
        sheet=["A", "second:B"],
        separator=["second:tab"],
        kind=["a=b=ordinal:<5|>=5,0"],
    )
    reading = read_options(options)
    assert reading.layout == Layout(sheet="A")
    assert reading.second_layout == Layout(sheet="B", separator="\t")
    assert reading.kinds == {"a=b": ["<5", ">=5,0"]}


@pytest.mark.parametrize(
    ("setting", "option"),
    [
        (Setting("target_type"), "--target-type"),
        (Setting("n_clusters", 3), "--clusters 3"),
        (Setting("exact_labels", True), "--exact-labels"),
        (Setting("skip_lines", [2, 3]), "--skip-line 2 --skip-line 3"),
        (Setting("holes", ["-"]), "--hole=-"),
        (Setting("kinds", "ignore", "row id"), "--ignore 'row id'"),
        (Setting("kinds", "words", "$(a)"), "--kind '$(a)=words'"),
        (Setting("kinds", ["S", "M"], "size"), "--kind size=ordinal:S,M"),
        (Setting("weights", 0, "age"), "--weight age=0"),
        (Setting("weights", "metric"), "--weights metric"),
    ],
)
def test_a_setting_is_spelled_as_its_option(setting, option):
    assert worded(InputError("Use ", setting, ".")) == f"Use {option}."


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (ValueError("two\nlines"), "two lines"),
        (PermissionError(13, "Permission denied", "a.csv"), "a.csv: Permission denied."),
        (MemoryError(), "There is not enough memory"),
    ],
)
def test_errors_have_no_traceback(refused, monkeypatch, error, message):
    def command(self):
        raise error

    monkeypatch.setattr("nearkin.cli.columns.ColumnsCommand.run", command)
    assert refused("columns a.csv").startswith(f"Error: {message}")


def test_a_warning_is_one_notice(nearkin, monkeypatch):
    def command(self):
        for _ in range(2):
            warn("Try ", Setting("group_column", "who"), ".")

    monkeypatch.setattr("nearkin.cli.columns.ColumnsCommand.run", command)
    assert nearkin("columns a.csv").stderr == "Note: Try --group who.\n"


def test_summaries(nearkin):
    Path("a.csv").write_text("a,b,c,y\n1,2,=x,3\n")
    lines = nearkin("embed a.csv --target y --out b.csv").stderr.splitlines()
    assert lines[:4] == [
        "Read 1 row from a.csv.",
        "  numeric: a, b",
        "  categorical: c",
        "  target: y",
    ]
    assert "--keep-formulas" in lines[-2]
    assert lines[-1] == "Wrote 1 row to b.csv, adding kin_landmark_0."
