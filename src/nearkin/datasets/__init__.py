"""Example data."""

from importlib.resources import as_file, files
from importlib.util import find_spec
from typing import Any, Literal

__all__ = ["load_auto_mpg"]


def load_auto_mpg(*, library: Literal["auto", "pandas", "polars"] = "auto") -> Any:
    """Load Auto MPG: 398 cars of 1970 to 1982, six of them without horsepower.

    Parameters
    ----------
    library : {"auto", "pandas", "polars"}, default="auto"
        The kind of frame. "auto" is pandas if it is installed, and Polars otherwise.

    Returns
    -------
    DataFrame of shape (398, 9)
        name, mpg, cylinders, displacement, horsepower, weight, acceleration, year and origin.

    Notes
    -----
    Credit: R. Quinlan (1993), UCI Machine Learning Repository, doi:10.24432/C5859H, from StatLib;
    listed by its redistributors as CC BY 4.0. This copy comes from vega_datasets 0.9.0, without
    the rows that lack mpg, with the year 1981 restored and four garbled names repaired.
    """
    if library not in ("auto", "pandas", "polars"):
        raise ValueError(f"library must be 'auto', 'pandas' or 'polars'; got {library!r}.")
    with as_file(files(__name__) / "auto-mpg.csv") as path:
        if library == "pandas" or (library == "auto" and find_spec("pandas")):
            import pandas as pd

            return pd.read_csv(path)
        import polars as pl

        return pl.read_csv(path, infer_schema_length=None)
