"""Column names, labels and parameters as JSON. What JSON lacks is written as `{tag: parts}`."""

import datetime as dt
import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from decimal import Decimal
from importlib import import_module
from numbers import Integral, Real
from typing import Any

import numpy as np

from nearkin.storage.nodes import Node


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
        if isinstance(value, np.bool_) or not isinstance(value.item(), int):
            return write_value(value.item())
    elif isinstance(value, Integral):
        return int(value)
    elif isinstance(value, Real):
        return float(value) if math.isfinite(value) else {"float": [str(float(value))]}
    elif isinstance(value, list | range | np.ndarray):
        return [write_value(item) for item in value]
    elif tagged := _tag_and_parts(value):
        return {tagged[0]: [write_value(part) for part in tagged[1]]}
    raise TypeError(
        f"A model file cannot hold the {type(value).__name__} {value!r:.80}. Use text, numbers, "
        "dates or tuples of these for column names and parameters."
    )


def _tag_and_parts(value: Any) -> tuple[str, Iterable[Any]] | None:
    is_pandas = type(value).__module__.partition(".")[0] == "pandas"
    match value, type(value).__name__ if is_pandas else None:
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
