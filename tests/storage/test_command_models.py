"""A model that release 0.1.0 saved through a command, with its file's typing in the extras.

`applied.csv` is what that release's `apply` wrote for `new.csv`. Each of the new cells can be read
only by what the training file showed: day first, decimal commas, `--hole=-`, NA and padded codes.
"""

from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

import nearkin as nk
from nearkin.cli import app
from nearkin.storage import load_with_extras

KEPT = Path(__file__).parent / "command-format-1"


@pytest.mark.parametrize("saved_again", [False, True])
def test_apply_writes_what_it_wrote(tmp_path, saved_again):
    model = KEPT / "features.kin"
    out = tmp_path / "out.csv"
    if saved_again:
        features = nk.load(model)
        model = tmp_path / "again.kin"
        nk.save(features, model)
    result = CliRunner().invoke(app, ["apply", str(model), str(KEPT / "new.csv"), f"--out={out}"])
    assert result.exit_code == 0, result.output
    written = pl.read_csv(out, separator=";", decimal_comma=True)
    kept = pl.read_csv(KEPT / "applied.csv", separator=";", decimal_comma=True)
    assert_frame_equal(written, kept, rel_tol=1e-12)


def test_the_typing_moves_into_the_columns_and_a_frames_labels_stay_exact():
    features, extras = load_with_extras(KEPT / "features.kin")
    assert not extras
    row = {"zip": "011", "day": "01.02.2024", "size": "1.234 €", "tags": "a|c", "share": "10%"}
    rows = pl.DataFrame([{**row, "town": town} for town in ("Oslo", "OSLO", "Rome")])
    distances = features.metric_.pairwise(rows)
    assert distances[0, 1] == distances[0, 2] > 0
    described = nk.describe_columns(rows, features.metric_)
    assert described["values"].to_list()[1:3] == ["2024-02-01", "1234"]
