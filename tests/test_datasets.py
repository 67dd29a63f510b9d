from importlib.resources import files
from pathlib import Path

import pandas as pd
import polars as pl
from polars.testing import assert_frame_equal

from errors import refused
from nearkin import datasets


def test_auto_mpg_is_the_same_in_pandas_and_polars():
    cars = datasets.load_auto_mpg(library="polars")
    assert_frame_equal(pl.from_pandas(datasets.load_auto_mpg()), cars, check_dtypes=False)
    assert cars.shape == (398, 9)
    assert {column.name: column.null_count() for column in cars if column.has_nulls()} == {
        "horsepower": 6
    }
    assert cars["year"].unique().sort().to_list() == list(range(1970, 1983))


def test_the_library_is_pandas_only_where_that_is_installed(monkeypatch):
    assert isinstance(datasets.load_auto_mpg(), pd.DataFrame)
    monkeypatch.setattr(datasets, "find_spec", lambda name: None)
    assert isinstance(datasets.load_auto_mpg(), pl.DataFrame)
    with refused(setting="library"):
        datasets.load_auto_mpg(library="excel")


def test_the_example_file_is_the_packaged_table():
    example = Path(__file__).parents[1] / "examples" / "auto-mpg.csv"
    assert example.read_bytes() == (files(datasets) / "auto-mpg.csv").read_bytes()
