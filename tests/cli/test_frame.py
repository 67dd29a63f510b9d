import os
import subprocess
import sys

import polars as pl
import pytest
import typer
from typer.testing import CliRunner

from nearkin.cli.frame import as_command
from nearkin.cli.options import InputFile, Reading
from nearkin.cli.summary import show_reading, show_writing
from nearkin.cli.terminal import progress
from nearkin.files.options import Layout
from nearkin.files.outputs import Outputs
from nearkin.files.reading import read_table


def run(function, *arguments):
    app = typer.Typer()
    app.command()(as_command(function))
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "nearkin", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "columns" in result.stdout
    assert "typer" in imported
    assert not imported & {"numba", "sklearn", "polars", "numpy"}


def test_a_terminal_without_unicode(tmp_path):
    (path := tmp_path / "a.csv").write_text("歌,b\n1,2\n", encoding="utf-8")
    command = [sys.executable, "-m", "nearkin", "columns", path]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert rb"\u6b4c" in subprocess.check_output(command, env=environment)


def test_shared_options_arrive_as_one_object():
    seen = []

    def command(reading: Reading, count: int = 1):
        seen.extend([reading, count])

    options = (
        "--count 2 --sheet A --sheet second:B --separator second:tab --kind a=b=ordinal:<5|>=5,0"
    )
    assert run(command, *options.split()).exit_code == 0
    reading, count = seen
    assert count == 2
    assert reading.layout == Layout(sheet="A")
    assert reading.second_layout == Layout(sheet="B", separator="\t")
    assert reading.kinds == {"a=b": ["<5", ">=5,0"]}


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (ValueError("two\nlines"), "two lines"),
        (PermissionError(13, "Permission denied", "a.csv"), "a.csv: Permission denied."),
        (MemoryError(), "There is not enough memory"),
        (KeyError("x"), "Unexpected KeyError"),
    ],
)
def test_errors_have_no_traceback(error, message):
    def command():
        raise error

    result = run(command)
    assert result.exit_code == 1
    assert result.stderr.startswith(f"Error: {message}")
    assert result.stderr.count("\n") == 1


def test_summaries(tmp_path):
    def command(file: InputFile, reading: Reading):
        with Outputs(file) as outputs, progress("Working") as bar:
            out = outputs.table(tmp_path / "out.csv")
            table = read_table(file, reading, target="y")
            show_reading(table)
            bar.stage("Writing", 2)(1)
            out.write(table, pl.DataFrame({"kin": [1]}))
        show_writing(outputs, out, None)

    (path := tmp_path / "a.csv").write_text("a,b,c,y\n1,2,=x,3\n")
    lines = run(command, path).stderr.splitlines()
    assert lines[:4] == [
        f"Read 1 row from {path}.",
        "  numeric: a, b",
        "  categorical: c",
        "  target: y",
    ]
    assert "--keep-formulas" in lines[4]
    assert lines[5:] == [f"Wrote 1 row to {tmp_path / 'out.csv'}, adding kin."]
