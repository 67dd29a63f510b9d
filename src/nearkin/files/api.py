"""`read_table` and `describe_columns`: the commands' reader and their first look at a table."""

import warnings
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import polars as pl

from nearkin.files.cells import unwrapped
from nearkin.files.options import ReadOptions
from nearkin.files.reading import FileTable, inspect_file, read_file
from nearkin.runtime.checks import check_option
from nearkin.runtime.messages import TableWarning, warn
from nearkin.table.fields import Field, written
from nearkin.table.frames import as_table, make_frame
from nearkin.table.notation import Reason
from nearkin.table.policy import joined_sentences
from nearkin.table.schema import Schema, learn_fields

if TYPE_CHECKING:
    from nearkin.metrics.base import Metric


def read_table(
    path: str | PathLike[str],
    library: Literal["auto", "pandas", "polars", "arrow"] = "auto",
    **options: Any,
) -> Any:
    """Read a CSV, TSV, JSON Lines, xlsx or Parquet file, typed as the commands type it.

    Numbers and dates are parsed, words for a missing value become missing, and the spellings of a
    label are merged. One `TableWarning` tells what you should know of that.

    Parameters
    ----------
    path : str or path
        The file. Its format is told from its content, and text may be gzipped.
    library : {"auto", "pandas", "polars", "arrow"}, default="auto"
        The kind of frame. "auto" is pandas if it and PyArrow are installed, and Polars otherwise.
    **options
        The commands' reading options, as keywords. `sheet`, `separator`, `encoding`,
        `header_line`, `skip_lines`, `ragged`, `totals` and `notes` say where the table is.
        `decimal`, `date_order`, `first_year`, `holes`, `not_holes`, `coerce`, `set_separator`
        and `exact_labels` say how its cells are read, and `kinds` and `ignore` what its columns
        are.
        `settings` is the path of a TOML file that holds any of these. A file that needs an option
        is refused with its name.

    Returns
    -------
    DataFrame
        Every column but those to `ignore` and nested ones. Identifiers are among them, and
        estimators leave them out. The index of a Parquet file is a pandas frame's index again,
        and is left out of other frames.

    Raises
    ------
    nearkin.InputError
        If the file cannot be read, or could be read in two ways.

    See Also
    --------
    describe_columns : Shows how each column is read, and why.
    Gower : Takes the kinds that no dtype can carry, such as "words".

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import nearkin as nk
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "sales.csv")
    ...     _ = path.write_text("day;price\\n31.01.2024;1.234,50\\n", encoding="utf-8")
    ...     nk.read_table(path, "polars").row(0)
    (datetime.date(2024, 1, 31), 1234.5)
    """
    check_option("library", library, ("auto", "pandas", "polars", "arrow"))
    table = read_file(Path(path).expanduser(), ReadOptions.of(**options), keep=None)
    _warn_of(table)
    columns = []
    for field in table.schema.fields:
        if field.name in table.found or field.reason is Reason.EMPTY:
            columns.append(_with_dtype(field, table.shown(str(field.name))))
    frame = pl.DataFrame(columns)
    if library == "pandas" or (library == "auto" and _has_pandas()):
        return _with_index(frame, table)
    return frame.to_arrow() if library == "arrow" else frame


def _with_index(frame: pl.DataFrame, table: FileTable) -> Any:
    """Return a pandas frame, with the index that the file stored if there is one."""
    import pandas as pd

    levels = table.source.index
    # A level for which the user declared a kind is a column.
    stored = [each for each in levels if isinstance(each.values, str) and each.values not in frame]
    whole = frame.with_columns(
        unwrapped(table.cells[str(each.values)]) for each in stored
    ).to_pandas()
    if stored:
        whole = whole.set_index([each.values for each in stored])
        whole.index.names = [each.name for each in stored]
    elif levels and isinstance(levels[0].values, range):
        whole.index = pd.RangeIndex.from_range(levels[0].values, name=levels[0].name)
    return whole


def describe_columns(table: Any, metric: "Metric | None" = None, **options: Any) -> Any:
    """Show how estimators and commands read each column of a table, and why.

    This is what `nearkin columns` prints. Look at it before a first fit, to see which columns are
    left out and which need their kind declared.

    Parameters
    ----------
    table : DataFrame, ndarray, str or path
        A table, or a file as `read_table` takes it.
    metric : Gower or CosineJaccard, optional
        Its `kinds` and `weights` count as they would in an estimator. A fitted one, such as an
        estimator's `metric_`, is described as it was fitted.
    **options
        For a file, those of `read_table`.

    Returns
    -------
    DataFrame
        A row for each column, with its name in "column", its "kind", the number of "missing"
        cells, its range or commonest levels in "values", and the "reason" for the kind. It is of
        the table's library, Polars for an array, and as `read_table` would choose for a file.

    Raises
    ------
    nearkin.InputError
        If a column could be read in two ways. For a file, it lists up to 20 problems at once.

    See Also
    --------
    read_table : Reads a file into a frame of these kinds.
    Gower : Takes `kinds`, which overrules them.

    Examples
    --------
    >>> import polars as pl
    >>> import nearkin as nk
    >>> nk.describe_columns(pl.DataFrame({"price": ["$1,200.50", "n/a", "$80"]})).row(0)
    ('price', 'numeric', 1, '80 to 1200.5', 'numbers, in $')
    """
    if isinstance(table, str | PathLike):
        if metric is None:
            file = inspect_file(Path(table).expanduser(), ReadOptions.of(**options))
            _warn_of(file)
            return make_frame(file.describe(), "pandas" if _has_pandas() else "polars")
        table = read_table(table, **options)
    elif options:
        raise TypeError(f"{min(options)} is an option for a file, and this table is not one.")
    table = as_table(table)
    if metric is None:
        schema = Schema(learn_fields(table, None, roles={}))
    elif hasattr(metric, "space_"):
        schema = metric.space_.schema
    else:
        # Only this route waits for Numba.
        from nearkin.metrics.base import metric_schema
        from nearkin.metrics.estimator import own_metric

        with warnings.catch_warnings(action="ignore", category=TableWarning):
            schema = metric_schema(own_metric(metric), table, roles={})
    return table.new_frame(schema.describe(table))


def _has_pandas() -> bool:
    return bool(find_spec("pandas") and find_spec("pyarrow"))


def _warn_of(table: FileTable) -> None:
    if table.notices:
        warn(*joined_sentences((notice.args for notice in table.notices), "\n"))


def _with_dtype(field: Field, values: pl.Series) -> pl.Series:
    """A category dtype says that labels are to be taken as they are, and in what order."""
    is_declared = field.reason in (Reason.DECLARED, Reason.CATEGORIES, Reason.POSTCODES)
    is_told = is_declared or field.notation.spellings == "exact"
    if field.family != "text" or field.is_set or not field.is_used or not is_told:
        return values
    if values.dtype.is_numeric():
        texts = [None if value is None else written(value) for value in values]
        values = pl.Series(values.name, texts)
    if not field.is_quantity:
        return values.cast(pl.Categorical)
    return values.cast(pl.String).cast(pl.Enum(map(str, field.levels)))
