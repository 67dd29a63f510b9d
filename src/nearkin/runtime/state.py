"""Saved state: values as JSON, and checked reading of that JSON and the arrays that it points to.

What JSON lacks is written as `{tag: parts}`.
"""

import datetime as dt
import math
import sys
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from decimal import Decimal
from importlib import import_module
from numbers import Integral, Real
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np

from nearkin.runtime.arrays import Array, Floats, Ints

T = TypeVar("T")
Shape = tuple[int | None, ...]

LARGEST_COUNT = 2**53  # float64 holds every whole number up to here
_LARGEST_FLOAT = sys.float_info.max
_LARGEST_MODERATE = 1e30  # the variance of products of three such numbers is still finite


class Numbers:
    """A file's two flat arrays, "floats" and "integers", from which all others are cut."""

    def __init__(self, arrays: dict[str, Array]) -> None:
        self.arrays = arrays
        self.unclaimed = {name: len(array) for name, array in arrays.items()}


class Node:
    """A place in the JSON. Each reader returns what was asked for, or names the place and fault."""

    def __init__(self, data: Any, numbers: Numbers, place: str = "") -> None:
        self.data = data
        self._numbers = numbers
        self._place = place

    def fault(self, needed: str) -> ValueError:
        return ValueError(f"{self._place or 'the model'} must {needed}")

    def require(self, condition: Any, needed: str) -> None:
        if not condition:
            raise self.fault(needed)

    def of(self, kind: type[T], **limits: Any) -> T:
        """The value as any type that msgspec knows, within the limits of `msgspec.Meta`."""
        if kind in (dict, list) and isinstance(self.data, kind):
            return self.data  # not a copy, since a migration changes it
        try:
            wanted: Any = Annotated[kind, msgspec.Meta(**limits)] if limits else kind
            value: T = msgspec.convert(self.data, wanted)
        except msgspec.ValidationError as error:
            raise self.fault(f"not be {self.data!r:.40}. {error}") from None
        return value

    def __getitem__(self, key: str) -> "Node":
        self.require(isinstance(self.data, dict), f"be an object, not {self.data!r:.40}")
        self.require(key in self.data, f"have the entry {key!r}")
        return Node(self.data[key], self._numbers, f"{self._place}.{key}".lstrip("."))

    def __setitem__(self, key: str, value: Any) -> None:
        """For migrations. The value may hold arrays."""
        self.of(dict)[key] = value

    def optional(self, key: str) -> "Node | None":
        """The entry, unless it is null."""
        node = self[key]
        return None if node.data is None else node

    def entries(self, length: int | None = None) -> list["Node"]:
        items = self.of(list)
        self.require(length in (None, len(items)), f"have {length} entries, not {len(items)}")
        return [Node(item, self._numbers, f"{self._place}[{i}]") for i, item in enumerate(items)]

    def choice(self, options: Collection[str]) -> str:
        self.require(self.of(str) in options, f"be one of {list(options)}, not {self.data!r:.40}")
        return self.of(str)

    def integer(self, low: int = 0, high: int = LARGEST_COUNT) -> int:
        return self.of(int, ge=low, le=high)

    def number(self, low: float = -math.inf, high: float = math.inf) -> float:
        """A finite number."""
        return self.of(float, ge=max(low, -_LARGEST_FLOAT), le=min(high, _LARGEST_FLOAT))

    def floats(self, *shape: int | None, low: float = -math.inf, nan: bool = False) -> Floats:
        """A finite array of this shape, in which None is any length. `nan` allows NaN."""
        array = self._cut_array("floats", shape)
        is_bad = np.isinf(array) if nan else ~np.isfinite(array)
        self.require(not is_bad.any(), "hold finite numbers only")
        self.require(not (array < low).any(), f"hold nothing below {low}")
        return array

    def moderate_floats(self, *shape: int | None) -> Floats:
        """As `floats`, for numbers on a standardised scale, whose products must not overflow."""
        array = self.floats(*shape)
        is_moderate = np.abs(array) <= _LARGEST_MODERATE
        self.require(is_moderate.all(), f"hold no number larger than {_LARGEST_MODERATE}")
        return array

    def integers(self, *shape: int | None, low: int = 0, below: int = LARGEST_COUNT) -> Ints:
        array = self._cut_array("integers", shape)
        self.require(((low <= array) & (array < below)).all(), f"hold {low} to {below - 1} only")
        return array

    def ascending(self, array: Array) -> Array:
        """The array, which must have entries, each above the last."""
        self.require(len(array) and (array[1:] > array[:-1]).all(), "ascend, and not be empty")
        return array

    def _cut_array(self, source: str, wanted: Shape) -> Array:
        if isinstance(self.data, np.ndarray):  # from a migration
            reference = {source: 0, "shape": list(self.data.shape)}
            own = Node(reference, Numbers({source: self.data.ravel()}), self._place)
            return own._cut_array(source, wanted)
        flat = self._numbers.arrays[source]
        start = self[source].integer()
        shape = [length.integer() for length in self["shape"].entries(len(wanted))]
        expected = [n if want is None else want for n, want in zip(shape, wanted, strict=True)]
        self.require(shape == expected, f"have the shape {expected}, not {shape}")
        size = math.prod(shape)
        # Were arrays allowed to share numbers, a small file could fill any memory.
        self._numbers.unclaimed[source] -= size
        fits = start + size <= len(flat) and self._numbers.unclaimed[source] >= 0
        self.require(fits, f"have a part of {source}.npy to itself")
        return flat[start : start + size].reshape(shape).astype(flat.dtype.newbyteorder("="))


def _pandas() -> Any:
    try:
        return import_module("pandas")
    except ImportError:
        raise ImportError("This model's column names are pandas objects. Install pandas.") from None


def _random_state(
    key: list[int], position: int, has_gauss: int, gauss: float
) -> np.random.RandomState:
    if len(key) != 624 or not 0 <= position <= 624:  # NumPy would read beyond the key
        raise ValueError
    random = np.random.RandomState()
    random.set_state(("MT19937", np.array(key, np.uint32), position, has_gauss, gauss))
    return random


# From a tag's parts to its value.
_READERS: dict[str, Callable[..., Any]] = {
    "tuple": lambda *items: items,
    "set": lambda *items: frozenset(items),
    "dict": lambda *pairs: dict(pairs),
    "float": {"inf": math.inf, "-inf": -math.inf, "nan": np.nan}.__getitem__,
    "decimal": lambda text: Decimal(str(text)),
    "bytes": bytes.fromhex,
    "datetime": dt.datetime.fromisoformat,
    "date": dt.date.fromisoformat,
    "time": dt.time.fromisoformat,
    "duration": dt.timedelta,
    "timestamp": lambda text: _pandas().Timestamp(text),
    "period": lambda start, frequency: _pandas().Period(start, frequency),
    "interval": lambda left, right, closed: _pandas().Interval(left, right, closed),
    "random_state": _random_state,
}


def write_value(value: Any) -> Any:
    """NumPy's scalars become Python's, which are equal to them as names and as parameters."""
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, np.bool_ | np.datetime64 | np.timedelta64):
        # A time in nanoseconds becomes a bare integer, which would lose its meaning.
        if isinstance(value, np.bool_) or not isinstance(value.item(), int):
            return write_value(value.item())
    elif isinstance(value, Integral):
        return int(value)
    elif isinstance(value, Real):
        return float(value) if math.isfinite(value) else {"float": [str(float(value))]}
    elif isinstance(value, list | range | np.ndarray):
        return [write_value(item) for item in value]
    elif tagged := _tag_and_parts(value):
        tag, parts = tagged
        return {tag: [write_value(part) for part in parts]}
    raise TypeError(
        f"A model file cannot hold the {type(value).__name__} {value!r:.80}. Use text, numbers, "
        "dates or tuples of these for column names and parameters."
    )


def _tag_and_parts(value: Any) -> tuple[str, Iterable[Any]] | None:
    is_pandas = type(value).__module__.partition(".")[0] == "pandas"
    pandas_type = type(value).__name__ if is_pandas else None
    match value, pandas_type:
        case _, "Period":
            return "period", [value.start_time, value.freqstr]
        case _, "Interval":
            return "interval", [value.left, value.right, value.closed]
        case _, "Timestamp" if value.nanosecond:
            return "timestamp", [value.isoformat()]
        case _, "Timedelta" if value.nanoseconds:
            return None
        case _, "NaTType":
            return None
        case _, "Index" | "RangeIndex" | "Series":
            return "tuple", value
        case tuple(), _:
            return "tuple", value
        case set() | frozenset(), _:
            return "set", sorted(value, key=repr)
        case Mapping(), _:
            return "dict", map(list, value.items())
        case Decimal(), _:
            return "decimal", [str(value)]
        case bytes(), _:
            return "bytes", [value.hex()]
        case dt.datetime(), _:
            return "datetime", [value.isoformat()]
        case dt.date(), _:
            return "date", [value.isoformat()]
        case dt.time(), _:
            return "time", [value.isoformat()]
        case dt.timedelta(), _:
            return "duration", [value.days, value.seconds, value.microseconds]
        case np.random.RandomState(), _ if "key" in value.get_state(legacy=False)["state"]:
            return "random_state", list(value.get_state())[1:]
    return None


def read_value(node: Node) -> Any:
    try:
        return _value(node.data)
    except (ValueError, TypeError, LookupError, ArithmeticError):
        raise node.fault(f"be a value, not {node.data!r:.40}") from None


def read_name(node: Node) -> Hashable:
    name: Hashable = read_value(node)
    try:
        hash(name)
    except TypeError:
        raise node.fault(f"be a column's name, not {node.data!r:.40}") from None
    return name


def read_labels(node: Node, types: tuple[type, ...] = (str, int, float, bool)) -> list[Any]:
    node.of(list)
    labels: list[Any] = read_value(node)
    are_labels = set(map(type, labels)) <= set(types) and all(each == each for each in labels)
    node.require(are_labels, f"hold {', '.join(kind.__name__ for kind in types)} only")
    return labels


def _value(data: Any) -> Any:
    if isinstance(data, list):
        return [_value(item) for item in data]
    if isinstance(data, dict):
        ((tag, parts),) = data.items()
        return _READERS[tag](*_value(parts))
    return data
