import shlex
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from nearkin.cli import app


@pytest.fixture
def nearkin(tmp_path, monkeypatch):
    """Run a command line, which must succeed, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        result = CliRunner().invoke(app, shlex.split(line))
        assert result.exit_code == 0, result.output
        return result

    return run


@pytest.fixture
def refused(nearkin):
    """Run a command line that must fail and leave no file, and return its one line of error."""

    def run(line):
        before = set(Path().iterdir())
        result = CliRunner().invoke(app, shlex.split(line))
        assert result.exit_code == 1, result.output
        assert set(Path().iterdir()) == before
        error = result.stderr.splitlines()[-1]
        assert error.startswith("Error: ")
        assert "Unexpected" not in error
        return error

    return run


@pytest.fixture
def homes(nearkin):
    """A small table, also saved as homes.csv, whose price follows its size and town."""
    random = np.random.default_rng(0)
    size, town = random.integers(30, 200, 60), random.choice(["Ayr", "Bath", "Cork"], 60)
    table = pl.DataFrame(
        {
            "id": [f"h{i}" for i in range(60)],
            "size": size,
            "age": random.uniform(0, 90, 60).round(1),
            "town": town,
            "price": (3 * size + 80 * (town == "Bath") + random.normal(0, 5, 60)).round(2),
        }
    )
    table.write_csv("homes.csv")
    return table


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("nearkin.files.source.BLOCK_CELLS", 100)
