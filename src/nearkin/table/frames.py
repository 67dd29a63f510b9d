"""Whole tables in, and frames of the same kind out."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from importlib import import_module
from typing import Any

import narwhals as nw
import numpy as np
from scipy.sparse import issparse

from nearkin.runtime.arrays import Array, Ints
from nearkin.runtime.messages import InputError, Setting, counted
from nearkin.table.columns import Column
from nearkin.table.fields import Field, TypedColumn
from nearkin.table.filling import taken, with_cells


class Table:
    """A pandas, Polars or Arrow table, or a two-dimensional array, as named columns.

    Attributes
    ----------
    names : list
        The columns' names. Those of an array are 0, 1, 2, ...
    n_rows : int
    notes : list of str
        Sentences that wait for the one warning of a fit.
    """

    def __init__(self, X: Any) -> None:
        self._frame = _as_frame(X)
        self._columns: dict[Hashable, Column] = {}
        self.notes: list[str] = []
        self.names: list[Hashable]
        if self._frame is not None:
            self.names = list(self._frame.columns)
            self.n_rows = len(self._frame)
        else:
            self._array = _as_array(X)
            self.names = list(range(self._array.shape[1]))
            self.n_rows = len(self._array)

    @property
    def is_frame(self) -> bool:
        return self._frame is not None

    @property
    def has_names(self) -> bool:
        """False where columns are known by position only."""
        return self.names != list(range(len(self.names)))

    def __getitem__(self, name: Hashable) -> Column:
        if name not in self._columns:
            self._columns[name] = Column(name, self._cells(name))
        return self._columns[name]

    def _cells(self, name: Any) -> Any:
        if self._frame is None:
            return self._array[:, name]
        if self._frame.implementation.is_pandas_like():
            array = _backing_array(self._frame.to_native()[name])
            return self._frame.get_column(name) if array is None else array
        return self._frame.get_column(name)

    def cells_at(self, name: Hashable, positions: Ints) -> list[Any]:
        """Some cells of a column, none of them missing, as objects that hold all their digits."""
        cells = self._cells(name)
        if isinstance(cells, np.ndarray):
            cells = cells[positions]
        else:
            cells = nw.from_native(taken(cells.to_native(), positions), series_only=True)
            if not isinstance(cells.dtype, nw.Datetime | nw.Duration):
                return list(cells.to_list())
            cells = cells.to_numpy()
        # `tolist` would turn nanoseconds into integers.
        return list(cells) if cells.dtype.kind in "Mm" else list(cells.tolist())

    def take(self, positions: Array) -> Any:
        """Those rows, as the kind of table that came in."""
        return self._array[positions] if self._frame is None else self._frame[positions].to_native()

    def without(self, names: Sequence[Hashable]) -> Any:
        """The other columns, as the kind of table that came in."""
        kept = [i for i, name in enumerate(self.names) if name not in names]
        return self._array[:, kept] if self._frame is None else self._frame[:, kept].to_native()

    def new_frame(self, columns: Mapping[Any, Any]) -> Any:
        """A frame of this table's library; Polars if the table is an array."""
        return make_frame(columns, self.library)

    @property
    def library(self) -> str:
        return "polars" if self._frame is None else str(self._frame.implementation.value)

    def refuse_taken(self, names: Sequence[str]) -> None:
        """Refuse names for new columns that the table already has."""
        for name in names:
            if name in self.names:
                raise InputError(
                    f"The table already has a column {name!r}. Rename or drop it.", column=name
                )

    def beside(self, names: Sequence[str], values: Array, first: Sequence[Hashable] = ()) -> Any:
        """`with_columns`, for the columns of a matrix and for a model that comes next."""
        table = self.with_columns(dict(zip(names, values.T, strict=True)), first)
        if self._frame is None or all(isinstance(name, str) for name in self.names):
            return table
        # scikit-learn refuses names of mixed types, and calls such columns x0, x1, ...
        return table.set_axis([*(f"x{j}" for j in range(len(self.names))), *names], axis=1)

    def with_columns(self, columns: Mapping[str, Any], first: Sequence[Hashable] = ()) -> Any:
        """This table, led by the columns `first`, then new columns. A pandas index is kept."""
        if self._frame is None:
            is_numeric = self._array.dtype.kind in "biuf"
            own = self._array if is_numeric or not columns else self._array.astype(object)
            return np.column_stack([own, *columns.values()])
        self.refuse_taken(list(columns))
        places = {name: place for place, name in enumerate(first)}
        order = sorted(range(len(self.names)), key=lambda i: places.get(self.names[i], len(places)))
        frame = self._frame if order == sorted(order) else self._frame[:, order]
        new = _from_dict(columns, frame.implementation).iter_columns() if columns else ()
        return frame.with_columns(list(new)).to_native()

    def with_cells(self, cells: Mapping[Any, tuple[Ints, list[Any]]]) -> Any:
        """A copy in which, for some columns, the rows at these positions have these cells."""
        if self._frame is None:
            filled = {j: with_cells(self._array[:, j], *each) for j, each in cells.items()}
            array = self._array.astype(np.result_type(self._array, *filled.values()))
            for j, column in filled.items():
                array[:, j] = column
            return array
        columns = []
        for name, (positions, new_cells) in cells.items():
            native = with_cells(self._frame.get_column(name).to_native(), positions, new_cells)
            columns.append(nw.from_native(native, series_only=True).alias(name))
        return self._frame.with_columns(columns).to_native()

    def text_column(self, texts: Sequence[str | None]) -> Any:
        """A new column for `new_frame` or `with_columns`, which is text even if all is missing."""
        backend: Any = self.library
        return nw.new_series("", texts, nw.String, backend=backend)

    def labels(self) -> Any:
        """A pandas table's index, and any other's positions."""
        index = None if self._frame is None else nw.maybe_get_index(self._frame)
        return np.arange(self.n_rows) if index is None else index.to_flat_index()

    def columns_at(self, positions: Array) -> dict[Any, Any]:
        """Those rows, as columns for `new_frame`. In a frame, -1 gives missing cells."""
        if self._frame is not None and (self.library == "pyarrow" or np.any(positions < 0)):
            columns = self._frame.to_dict().items()
            return {name: taken(cells.to_native(), positions) for name, cells in columns}
        if self._frame is not None:
            return dict(nw.maybe_reset_index(self._frame[positions]).to_dict())
        series = import_module("polars").Series
        arrays = enumerate(self._array[positions].T)
        return {str(j): series(cells.tolist(), strict=False) for j, cells in arrays}

    def indexed_like(self, frame: Any) -> Any:
        """Give a pandas frame of one row per row this table's index."""
        if self._frame is not None and self._frame.implementation.is_pandas_like():
            frame.index = self._frame.to_native().index
        return frame


class TypedTable(Table):
    """A frame that has been read, as a file hands it to an estimator.

    Its columns carry the `fields` that were learned from them, so that a fit does not choose
    their kinds or parse their text again. `group` is the column that was read as the group.
    """

    def __init__(self, frame: Any, fields: Iterable[Field], group: Hashable | None) -> None:
        super().__init__(frame)
        for field in fields:
            cells = self._cells(field.name)
            self._columns[field.name] = TypedColumn(cells, field, is_group=field.name == group)


class Row(Table):
    """One row of Python values, which no frame library has converted."""

    def __init__(self, cells: Mapping[Hashable, Any]) -> None:
        row = np.fromiter(cells.values(), object)[None]
        super().__init__(row)
        self.names = list(cells)
        self._columns = {name: Column(name, row[:, j]) for j, name in enumerate(cells)}


def cells_of_row(X: Any, names: Sequence[Hashable]) -> dict[Hashable, Any] | None:
    """By name, if `X` is no table but one row with those columns: a dict, pandas row or tuple."""
    if isinstance(X, Mapping):
        for name in X:
            require_column(name, names, "The row")
        return dict(X)
    if nw.dependencies.is_pandas_series(X):
        return dict(X.items())
    is_flat = isinstance(X, tuple) and not all(isinstance(each, list | tuple) for each in X)
    if is_flat or (isinstance(X, np.ndarray) and X.ndim == 1):
        if len(X) != len(names):
            raise InputError(
                f"The row has {counted(len(X), 'cell')}, and the table "
                f"{counted(len(names), 'column')}. Give one for each, or a dict."
            )
        return dict(zip(names, X, strict=True))
    return None


def as_table(X: Any) -> Table:
    return X if isinstance(X, Table) else Table(X)


def as_column(values: Any, name: str) -> Column:
    """A series, list, array or one-column frame, such as a target or groups."""
    if nw.dependencies.is_into_dataframe(values):
        table = Table(values)
        if len(table.names) == 1:
            return table[table.names[0]]
    if hasattr(values, "to_pylist") and not hasattr(values, "chunks"):  # It is an Arrow array.
        values = values.to_pylist()
    if nw.dependencies.is_into_series(values):
        own = _backing_array(values)
        return Column(name, nw.from_native(values, series_only=True) if own is None else own)
    # NumPy would turn a list of mixed cells into text.
    array = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(f"{name} should be a 1d array, got an array of shape {array.shape}.")
    return Column(name, array)


def make_frame(columns: Mapping[Any, Any], library: str) -> Any:
    if library != "pandas":
        columns = {str(name): values for name, values in columns.items()}
    return _from_dict(columns, library).to_native()


def _from_dict(columns: Mapping[Any, Any], backend: Any) -> "nw.DataFrame[Any]":
    # narwhals would pass its own wrapped series through NumPy or PyArrow, which loses their types.
    native = {name: nw.to_native(each, pass_through=True) for name, each in columns.items()}
    return nw.from_dict(native, backend=backend)


def require_column(name: Hashable, names: Sequence[Hashable], wanted_by: str | Setting) -> None:
    """Refuse a column that is not among `names`, with a guess at the one that was meant."""
    if name in names:
        return
    close = get_close_matches(str(name), [str(other) for other in names], n=1)
    shown = ", ".join(map(repr, names[:12]))
    if len(names) > 12:
        shown += ", ..."
    hint = f"Did you mean {close[0]!r}?" if close else f"Use one of {shown}."
    raise InputError(
        wanted_by, f" names the column {name!r}, which the table lacks. {hint}", column=name
    )


def _backing_array(series: Any) -> Array | None:
    """That of a pandas series. It is quicker, and narwhals judges objects by their first cells."""
    series = nw.to_native(series, pass_through=True)
    is_plain = nw.dependencies.is_pandas_like_series(series) and isinstance(series.dtype, np.dtype)
    return series.to_numpy() if is_plain else None


def _as_array(X: Any) -> Array:
    # Imported late, since it takes longer than reading most files does.
    from sklearn.utils import check_array

    # NumPy would turn a list of mixed rows into text.
    cells = np.array(X, dtype=object) if isinstance(X, list | tuple) else X
    array: Array = check_array(cells, dtype=None, ensure_all_finite=False, ensure_min_samples=0)
    if np.ma.is_masked(X):
        missing: Any = None
        return np.where(X.mask, missing, array)
    return array


def _as_frame(X: Any) -> "nw.DataFrame[Any] | None":
    """The frame behind one interface for all libraries, or None for what is to be an array."""
    if isinstance(X, np.ndarray | list | tuple):
        return None
    pyarrow = nw.dependencies.get_pyarrow()
    if pyarrow and isinstance(X, pyarrow.RecordBatch):
        X = pyarrow.table(X)
    if not nw.dependencies.is_into_dataframe(X):
        is_lazy = hasattr(type(X), "collect") or hasattr(type(X), "compute")
        if not is_lazy and (hasattr(X, "__array__") or issparse(X)):
            return None
        message = f"Pass a pandas, Polars or Arrow table or a 2-D array, not a {type(X).__name__}."
        if is_lazy:
            message += " Collect a lazy frame first, or use nearkin.distributed for Dask."
        raise TypeError(message)
    names = getattr(X, "column_names" if nw.dependencies.is_pyarrow_table(X) else "columns", ())
    if not getattr(names, "is_unique", False) and len(set(names)) < len(names):
        name, times = Counter(names).most_common(1)[0]
        raise InputError(
            f"The column name {name!r} occurs {times} times. Rename or drop the copies.",
            column=name,
        )
    frame: nw.DataFrame[Any] = nw.from_native(X, eager_only=True)
    return frame
