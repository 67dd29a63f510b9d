import re

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import nearkin as nk
from nearkin.cli import app


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = ["id;price;day;colour;secret;size;grade;shop"] + [
        f"item{i};{i * i},50 €;{i % 28 + 1:02}/01/2024;{['red', 'blue'][i % 2]};hush{i % 3};"
        f"{i or 'NA'};{'SML'[i // 20]};s{i % 7}"
        for i in range(60)
    ]
    (tmp_path / "<b>.csv").write_text("\n".join(lines), encoding="utf-8")
    return lambda options: CliRunner().invoke(
        app, ["report", "<b>.csv", "--out", "r.html", *options.split()]
    )


def test_the_page_shows_the_file_as_it_is_written(run, tmp_path, data_of):
    result = run(
        "--hide SECRET --ignore size --target Grade --kind grade=ordinal:S,M,L --no-evaluate "
        "--weight price=3 -k 2 --clusters 2 --max-rows 50"
    )
    assert result.exit_code == 0, result.output
    assert "a sample of 50 of the 60 rows" in result.stderr
    html = (tmp_path / "r.html").read_text(encoding="utf-8")
    data = data_of(html)
    columns = data["columns"]
    assert list(columns) == ["id", "price", "day", "colour", "size", "grade", "shop"]
    assert "hush" not in html + str(data)
    assert [name for name in columns if columns[name]["used"]] == ["price", "day", "colour", "shop"]
    assert all(text == f"{i * i},50 €" for i, text in columns["price"]["cells"].items())
    assert columns["id"]["roles"] == ["label"]
    assert columns["size"]["colouring"]["ordered"]
    assert columns["grade"]["colouring"]["names"] == ["S", "M", "L"]
    assert (data["k"], len(data["clusterNames"]), data["firstRow"]) == (2, 2, 1)
    for text in ("<h1>&lt;b&gt;.csv", "in €, with a decimal comma", "multiplied by those given"):
        assert text in html


def test_classes_are_evaluated_by_group(run, tmp_path, data_of):
    result = run("--target colour --group shop --hide id --clusters 1")
    assert result.exit_code == 0, result.output
    html = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "read as 2 classes" in html
    assert "Lowest log-loss" in html
    assert "Which columns matter?" in html
    assert not data_of(html)["columns"]["shop"]["used"]
    assert "item" not in str(data_of(html))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--target prize", "Did you mean 'price'?"),
        ("--label id --hide id", "--label and --hide"),
        ("--group shop", "Give --target"),
        ("--target day", "The target holds a date"),
        ("--out r.csv", "must end in one of .html"),
    ],
)
def test_a_mistake_gets_one_line_and_no_file(options, message, run, tmp_path):
    result = run(options)
    assert result.exit_code == 1
    assert message in result.stderr.splitlines()[-1]
    assert [path.name for path in tmp_path.iterdir()] == ["<b>.csv"]


@pytest.mark.filterwarnings("ignore::nearkin.TableWarning")
def test_python_gives_the_same_page_from_the_raw_text(run, tmp_path, data_of):
    assert run("--label id --target grade --no-evaluate").exit_code == 0
    written = data_of((tmp_path / "r.html").read_text(encoding="utf-8"))
    raw = pl.read_csv(tmp_path / "<b>.csv", separator=";")
    own = data_of(nk.report(raw, "grade", "id", evaluate=False).html)
    assert (own["views"], own["clusters"]) == (written["views"], written["clusters"])


def test_the_page_has_the_figures_of_evaluate(cars, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cars.drop("name").with_columns(
        title=cars["name"].str.split(" ").list.first() + " car"
    ).write_csv("a.csv")
    options = ["a.csv", "--target", "mpg", "--weight", "balanced", "--weight", "year=2"]
    printed = CliRunner().invoke(app, ["evaluate", *options, "--folds", "2"]).stdout
    CliRunner().invoke(app, ["report", *options, "--layout", "mds", "--out", "r.html"])
    html = (tmp_path / "r.html").read_text(encoding="utf-8")
    on_page = re.findall(r"([\d.]+) <small>±&nbsp;([\d.]+)", html)
    assert len(on_page) >= 8
    assert sorted(on_page) == sorted(re.findall(r"([\d.]+) +(?:±|\+/?-) +([\d.]+)", printed)), (
        printed
    )
    assert "balanced weights, multiplied by those given" in html


def test_a_file_of_over_a_thousand_columns(tmp_path, monkeypatch, data_of):
    monkeypatch.chdir(tmp_path)
    pl.DataFrame(np.random.default_rng(0).normal(size=(4, 1001))).write_csv("a.csv")
    result = CliRunner().invoke(app, ["report", "a.csv", "--clusters", "1", "--out", "r.html"])
    assert result.exit_code == 0, result.output
    assert len(data_of((tmp_path / "r.html").read_text(encoding="utf-8"))["columns"]) == 1001
