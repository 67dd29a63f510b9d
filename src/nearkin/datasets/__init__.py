"""Example data."""

from importlib.resources import as_file, files
from importlib.util import find_spec
from typing import Any, Literal

from nearkin.runtime.messages import InputError, Setting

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
        The columns are name, mpg, cylinders, displacement, horsepower, weight, acceleration, year
        and origin.

    See Also
    --------
    nearkin.read_table : Read a file of your own.
    nearkin.describe_columns : How each column of a table is read.

    Notes
    -----
    Credit: R. Quinlan (1993), UCI Machine Learning Repository, doi:10.24432/C5859H, from StatLib;
    listed by its redistributors as CC BY 4.0. This copy comes from vega_datasets 0.9.0, without
    the rows that lack mpg, with the year 1981 restored and four garbled names repaired.

    Examples
    --------
    >>> import nearkin as nk
    >>> cars = nk.datasets.load_auto_mpg(library="polars")
    >>> cars.shape
    (398, 9)
    >>> cars.select("name", "mpg", "origin").row(0)
    ('chevrolet chevelle malibu', 18.0, 'USA')
    """
    if library not in ("auto", "pandas", "polars"):
        raise InputError(
            Setting("library"), f" must be 'auto', 'pandas' or 'polars'; got {library!r}."
        )
    if library == "auto":
        library = "pandas" if find_spec("pandas") else "polars"
    with as_file(files(__name__) / "auto-mpg.csv") as path:
        if library == "pandas":
            import pandas as pd

            return pd.read_csv(path)
        import polars as pl

        return pl.read_csv(path, infer_schema_length=None)
