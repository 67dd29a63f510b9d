"""One column of any frame library, read as numbers or as codes of its distinct cells."""

import datetime as dt
import os
import sys
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from itertools import count
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import narwhals as nw
import numpy as np

from nearkin.runtime.arrays import Array, Bools, Floats, Ints
from nearkin.runtime.messages import InputError
from nearkin.table.lists import flattened

Label: TypeAlias = str | int | float | bool

TIME_FAMILIES = ("date", "duration", "time of day")
COLLECTIONS = (list, tuple, set, frozenset, np.ndarray)

EPOCH = dt.datetime(1970, 1, 1)
MICROSECOND = dt.timedelta(microseconds=1)
# So few cells are coded sooner in Python than by a frame library.
_FEW_CELLS = 1000

# A forked child inherits Polars' thread pool without its threads, and would wait for them for ever.
_is_forked = False


def _note_fork() -> None:
    global _is_forked
    _is_forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def is_missing(cell: Any) -> bool:
    if cell is None or ("pandas" in sys.modules and cell is sys.modules["pandas"].NA):
        return True
    return bool(cell != cell)  # Only NaN and NaT differ from themselves.


def family_of(cell: Any) -> str:
    """One of text, boolean, number, set and the time families."""
    if isinstance(cell, str):
        return "text"
    if isinstance(cell, bool | np.bool_):
        return "boolean"
    if isinstance(cell, dt.timedelta | np.timedelta64):
        return "duration"
    if isinstance(cell, Real | Decimal):
        return "number"
    if isinstance(cell, dt.date | np.datetime64) or hasattr(cell, "to_timestamp"):
        return "date"
    if isinstance(cell, dt.time):
        return "time of day"
    return "set" if isinstance(cell, COLLECTIONS) else "text"


def array_microseconds(times: Array) -> Floats:
    """Dates or durations as microseconds, which float64 holds exactly from 1685 to 2255."""
    whole = times.astype(f"{times.dtype.kind}8[us]")
    result = whole.view(np.int64).astype(np.float64)
    if np.datetime_data(times.dtype)[0] == "ns":
        result += times.view(np.int64) % 1000 / 1000
    result[np.isnat(times)] = np.nan
    return result


def microseconds(cell: Any) -> float:
    """A date since 1970 in UTC, a duration, or a time since midnight."""
    if hasattr(cell, "to_timestamp"):  # It is a pandas Period.
        cell = cell.to_timestamp()
    if hasattr(cell, "to_numpy"):  # pandas' own scalars carry nanoseconds.
        cell = cell.to_numpy()
    if isinstance(cell, np.generic):
        return float(array_microseconds(np.array([cell]))[0])
    if isinstance(cell, dt.time):
        cell = dt.datetime.combine(EPOCH, cell)
    elif isinstance(cell, dt.date) and not isinstance(cell, dt.datetime):
        cell = dt.datetime.combine(cell, dt.time())
    if isinstance(cell, dt.datetime):
        cell = cell.replace(tzinfo=None) - EPOCH - (cell.utcoffset() or dt.timedelta())
    return float(cell / MICROSECOND)


def number_of(cell: Any) -> float:
    """A number or a boolean as it is, and a time as microseconds."""
    return microseconds(cell) if family_of(cell) in TIME_FAMILIES else float(cell)


def time_value(value: float, family: str) -> dt.datetime | dt.timedelta | dt.time:
    """The inverse of `microseconds`."""
    elapsed = dt.timedelta(microseconds=value)
    if family == "duration":
        return elapsed
    return EPOCH + elapsed if family == "date" else (EPOCH + elapsed).time()


def as_label(cell: Any) -> Label:
    """A category as a JSON scalar that is the same whichever library held it."""
    if type(cell) is str:
        return cell
    family = family_of(cell)
    if family == "boolean":
        return bool(cell)
    if family == "number":
        return int(cell) if abs(cell) != np.inf and cell == int(cell) else float(cell)
    if family in TIME_FAMILIES:
        return str(time_value(microseconds(cell), family)).removesuffix(" 00:00:00")
    if family == "set":
        return str(sorted(map(as_label, cell), key=repr))
    return str(cell)


_NUMPY_FAMILIES = {
    "b": "boolean",
    "i": "number",
    "u": "number",
    "f": "number",
    "M": "date",
    "m": "duration",
}


class Coded(NamedTuple):
    """Row i holds `cells[codes[i]]`, or a missing value where its code is -1."""

    codes: Ints
    cells: list[Any]

    @classmethod
    def of(cls, keys: Iterable[Any]) -> "Coded":
        """Keys of which none is missing, coded in the order of their appearance."""
        return cls(*_factorize_keys(keys))

    def spread(self, per_cell: Iterable[float]) -> Floats:
        """A value for each row from a value for each distinct cell."""
        values = per_cell if isinstance(per_cell, np.ndarray) else np.fromiter(per_cell, np.float64)
        # The code -1 picks the last value.
        return np.append(values, np.nan)[self.codes]

    def counts(self) -> Ints:
        """How many rows hold each cell."""
        return np.bincount(self.codes + 1, minlength=len(self.cells) + 1)[1:]

    def text_counts(self) -> dict[str, int]:
        """How many rows hold each cell that is text."""
        pairs = zip(self.cells, self.counts().tolist(), strict=True)
        return {cell: count for cell, count in pairs if isinstance(cell, str)}

    def renamed(self, changes: Mapping[Any, Any]) -> "Coded":
        """As `replaced`, for the cells in `changes` only."""
        return self.replaced(map(changes.get, self.cells, self.cells))

    def replaced(self, cells: Iterable[Any]) -> "Coded":
        """With another value for each distinct cell. Equal ones are joined, and None is missing."""
        known: dict[Any, int] = {None: -1}
        merged = [known.setdefault(cell, len(known) - 1) for cell in cells]
        return Coded(np.array([*merged, -1])[self.codes], list(known)[1:])


class Lists(NamedTuple):
    """Row i holds list `codes[i]`, or is missing where that is -1. Lists go by their first rows.

    The `members` of all lists stand one after another, and each has its list among the `owners`.
    """

    codes: Ints
    n_lists: int
    owners: Ints
    members: Coded


class Column:
    """A named narwhals series, one-dimensional array, or set of coded cells.

    `parsed` keeps what a `Reader` made of its text, so that a fit parses it once.
    """

    def __init__(self, name: Hashable, data: "nw.Series[Any] | Array | Coded") -> None:
        self.name = name
        self.parsed: dict[Any, Any] = {}
        self._data = data

    def __len__(self) -> int:
        return len(self._data.codes if isinstance(self._data, Coded) else self._data)

    @property
    def native(self) -> Any:
        """The library's own series, the array, or the coded cells."""
        return self._data.to_native() if isinstance(self._data, nw.Series) else self._data

    @cached_property
    def _dtype_family(self) -> str | None:
        """The family of all cells, if the dtype is one that NumPy holds as numbers."""
        if isinstance(self._data, Coded):
            return None
        if isinstance(self._data, np.ndarray):
            if self._data.dtype.kind == "c":
                raise InputError(
                    f"Column {self.name!r} holds complex numbers, which have no order. "
                    "Give their real and imaginary parts a column each.",
                    column=self.name,
                )
            return _NUMPY_FAMILIES.get(self._data.dtype.kind)
        dtype = self._data.dtype
        if isinstance(dtype, nw.Int128 | nw.UInt128):  # NumPy has no such type.
            return None
        if dtype.is_integer() or dtype.is_float():
            return "number"
        if isinstance(dtype, nw.Datetime | nw.Date):
            return "date"
        return "duration" if isinstance(dtype, nw.Duration) else None

    @cached_property
    def _is_string(self) -> bool:
        return isinstance(self._data, nw.Series) and self._data.dtype == nw.String

    @property
    def is_categorical(self) -> bool:
        """Whether the dtype says that the cells are categories, even if they look like numbers."""
        data = self._data
        return isinstance(data, nw.Series) and isinstance(data.dtype, nw.Categorical | nw.Enum)

    @cached_property
    def families(self) -> set[str]:
        """What the cells are (see `family_of`). Empty when neither dtype nor any cell tells."""
        if self._dtype_family:
            return {self._dtype_family}
        if self._is_string:
            return set() if self.is_empty else {"text"}
        if self.lists:
            return {"set"}
        one_per_type = dict(zip(map(type, self.coded.cells), self.coded.cells, strict=True))
        return {family_of(cell) for cell in one_per_type.values()}

    @cached_property
    def is_empty(self) -> bool:
        """Whether every cell is missing."""
        if self._dtype_family:
            return all(np.isnan(part).all() for part in self.growing_numbers())
        if self._is_string and isinstance(self._data, nw.Series) and not _is_forked:
            return bool(self._data.null_count() == len(self))
        return not self.lists and not self.coded.cells

    @property
    def is_all_distinct(self) -> bool:
        """Whether every row has a cell of its own."""
        data = self._data
        is_long = len(self) > _FEW_CELLS
        if self._is_string and isinstance(data, nw.Series) and is_long and not _is_forked:
            # This spares coding a million identifiers, and the first rows mostly settle it.
            parts = (data[:_FEW_CELLS], data)
            return not data.null_count() and all(part.n_unique() == len(part) for part in parts)
        return len(self.coded.cells) == len(self)

    @property
    def n_missing(self) -> int:
        if self._dtype_family:
            return int(np.isnan(self.numbers()).sum())
        return int(np.sum((self.lists or self.coded).codes < 0))

    @property
    def holds_text(self) -> bool:
        """Whether a cell may be a string."""
        if self._dtype_family or self.lists:
            return False
        return self._is_string or any(isinstance(cell, str) for cell in self.coded.cells)

    def ordered_levels(self, *, declared: bool = False) -> list[Any] | None:
        """The levels of an ordered category, lowest first. A Polars Enum must be `declared` one."""
        if not isinstance(self._data, nw.Series) or not self.is_categorical:
            return None
        native = self._data.to_native()
        if self._data.implementation.is_polars():
            is_ordered = declared and isinstance(self._data.dtype, nw.Enum)
            return native.dtype.categories.to_list() if is_ordered else None
        if self._data.implementation.is_pandas_like():
            if hasattr(native.dtype, "ordered"):
                return list(native.dtype.categories) if native.dtype.ordered else None
            native = native.array.__arrow_array__()
        return native.combine_chunks().dictionary.to_pylist() if native.type.ordered else None

    @cached_property
    def lists(self) -> Lists | None:
        """The cells, if all are flat lists or the like. This is far quicker than `coded`."""
        found = None if isinstance(self._data, Coded) else flattened(self._data, _is_forked)
        if found is None:
            return None
        is_present, sizes, cells = found
        try:
            members = Column(self.name, cells).labels()
        except TypeError:  # `coded` will explain
            return None
        owners = np.repeat(np.arange(len(sizes)), sizes)
        if (is_known := members.codes >= 0).all():
            return Lists(_numbered(is_present), len(sizes), owners, members)
        members = Coded(members.codes[is_known], members.cells)
        return Lists(_numbered(is_present), len(sizes), owners[is_known], members)

    @cached_property
    def coded(self) -> Coded:
        """The distinct cells that occur, without missing values, in no set order."""
        codes, cells = self._factorize()
        keep = Coded(codes, cells).counts() > 0
        if set(map(type, cells)) - {str}:
            keep &= [type(cell) is str or not is_missing(cell) for cell in cells]
        if keep.all():
            return Coded(codes, cells)
        renumbered = np.append(_numbered(keep), -1)
        return Coded(renumbered[codes], [cells[i] for i in np.flatnonzero(keep)])

    @cached_property
    def coded_by_appearance(self) -> Coded:
        """As `coded`, in order of first appearance, which is the same in every library."""
        codes, cells = self.coded
        first = np.full(len(cells) + 1, len(codes))
        np.minimum.at(first, codes, np.arange(len(codes)))
        is_in_order = (first[1:-1] > first[:-2]).all()
        if is_in_order:
            return self.coded
        order = np.argsort(first[:-1])
        renumbered = np.append(np.argsort(order), -1)
        return Coded(renumbered[codes], [cells[i] for i in order.tolist()])

    def labels(self) -> Coded:
        """As `coded_by_appearance`, with each cell as a label."""
        coded = self.coded_by_appearance
        is_text = set(map(type, coded.cells)) == {str}
        return coded if is_text else coded.replaced(map(as_label, coded.cells))

    def numbers(self) -> Floats:
        """Numbers and booleans as they are, times as microseconds, missing values as NaN."""
        if self._dtype_family:
            values = self._data.to_numpy() if isinstance(self._data, nw.Series) else self.native
            if values.dtype.kind in "Mm":
                return array_microseconds(values)
            if values.dtype.kind != "O":
                return np.asarray(values, dtype=np.float64)
        convert = microseconds if self.families & set(TIME_FAMILIES) else float
        return self.coded.spread(map(convert, self.coded.cells))

    def growing_numbers(self) -> Iterator[Floats]:
        """Ever more of `numbers`, and at last all: most questions are settled by the first rows."""
        if not isinstance(self._data, Coded) and len(self) > _FEW_CELLS:
            yield Column(self.name, self._data[:_FEW_CELLS]).numbers()
        yield self.numbers()

    def example_outside(self, *families: str) -> Any:
        """A cell that belongs to none of these families, or None."""
        if self.families <= set(families):
            return None
        return next((cell for cell in self.coded.cells if family_of(cell) not in families), None)

    def _factorize(self) -> tuple[Ints, list[Any]]:
        """Codes and distinct cells. Some of the cells may be missing values, or may not occur."""
        data = self._data
        if isinstance(data, Coded):
            return data
        if isinstance(data, np.ndarray):
            if data.dtype.kind in "OT":
                return self._factorize_objects(data.tolist())
            return _factorize_array(data)
        native = data.to_native()
        if data.dtype.is_nested() or isinstance(data.dtype, nw.Object | nw.Unknown):
            return self._factorize_objects(data.to_list())
        if data.implementation.is_polars():
            if _is_forked or len(native) <= _FEW_CELLS:
                return self._factorize_objects(native.to_list())
            return _factorize_polars(native)
        if data.implementation.is_pyarrow():
            return _factorize_arrow(native)
        return _factorize_pandas(native)

    def _factorize_objects(self, cells: list[Any]) -> tuple[Ints, list[Any]]:
        # Most columns hold no collection, and need no look at each cell.
        with suppress(TypeError):
            codes, distinct = _factorize_keys(cells)
            if not any(issubclass(kind, COLLECTIONS) for kind in set(map(type, distinct))):
                return codes, distinct
        try:
            return _factorize_keys(
                frozenset(cell) if isinstance(cell, COLLECTIONS) else cell for cell in cells
            )
        except TypeError as error:
            raise TypeError(
                f"Column {self.name!r} holds cells that cannot be compared ({error}). Each "
                "argument must be a string, a number, a date or a flat list of these; unnest the "
                f"column or leave it out with kinds={{{self.name!r}: 'ignore'}}."
            ) from None


def _numbered(is_kept: Bools) -> Ints:
    """0, 1, 2, ... for those that are kept, and -1 for the others."""
    return np.where(is_kept, np.cumsum(is_kept) - 1, -1)


def _factorize_array(array: Array) -> tuple[Ints, list[Any]]:
    cells, codes = np.unique(array, return_inverse=True)
    # `tolist` would turn nanoseconds into integers.
    distinct = list(cells) if cells.dtype.kind in "Mm" else cells.tolist()
    return codes.astype(np.int64), distinct


def _factorize_polars(series: Any) -> tuple[Ints, list[Any]]:
    polars = nw.dependencies.get_polars()
    series = series.alias("cells")  # Polars takes a name such as "^a$" for a pattern.
    if series.dtype == polars.String:
        cells = series.drop_nulls().unique(maintain_order=True)
        if len(cells) == len(series):
            return np.arange(len(cells)), cells.to_list()
        places = series.cast(polars.Enum(cells)).to_physical()
        return places.cast(int).fill_null(-1).to_numpy(), cells.to_list()
    distinct = series.drop_nulls().unique().sort()
    codes = distinct.search_sorted(series).to_numpy().astype(np.int64)
    codes[series.is_null().to_numpy()] = -1
    return codes, distinct.to_list()


def _factorize_arrow(column: Any) -> tuple[Ints, list[Any]]:
    encoded = column.dictionary_encode().combine_chunks()
    codes = encoded.indices.cast("int64").fill_null(-1).to_numpy()
    return codes, encoded.dictionary.to_pylist()


def _factorize_pandas(series: Any) -> tuple[Ints, list[Any]]:
    if hasattr(series.array, "codes"):
        return series.array.codes.astype(np.int64), series.array.categories.tolist()
    codes, distinct = series.array.factorize()
    return codes.astype(np.int64, copy=False), distinct.tolist()


def _factorize_keys(keys: Iterable[Any]) -> tuple[Ints, list[Any]]:
    # A key gets the next free code when it is first looked up.
    known: dict[Any, int] = defaultdict(count().__next__)
    return np.fromiter(map(known.__getitem__, keys), np.int64), list(known)
