"""Checked reading of a model's JSON and of the arrays that it points to."""

import math
from collections.abc import Collection
from typing import Any, TypeVar

import numpy as np

from nearkin.runtime.arrays import Array, Floats, Ints

T = TypeVar("T")
Shape = tuple[int | None, ...]

LARGEST_COUNT = 2**53  # float64 holds every whole number up to here
_TYPE_NAMES = {
    bool: "true or false",
    int: "a whole number",
    float: "a number with a decimal point",
    str: "text",
    list: "a list",
    dict: "an object",
}


class ModelFileError(ValueError):
    """A file that is not a whole model of a format that this release knows."""


class Numbers:
    """A file's two flat arrays, "floats" and "integers", from which all others are cut."""

    def __init__(self, arrays: dict[str, Array]) -> None:
        self.arrays = arrays
        self.unclaimed = {name: len(array) for name, array in arrays.items()}


class Node:
    """A place in the JSON. Each reader returns what was asked for, or names the place and fault."""

    def __init__(self, data: Any, numbers: Numbers, place: str = "") -> None:
        self.data, self._numbers, self._place = data, numbers, place

    def fault(self, needed: str) -> ValueError:
        return ValueError(f"{self._place or 'the model'} must {needed}")

    def require(self, condition: Any, needed: str) -> None:
        if not condition:
            raise self.fault(needed)

    def of(self, kind: type[T]) -> T:
        if type(self.data) is not kind:
            raise self.fault(f"be {_TYPE_NAMES[kind]}, not {self.data!r:.40}")
        return self.data

    def __getitem__(self, key: str) -> "Node":
        self.require(key in self.of(dict), f"have the entry {key!r}")
        return Node(self.data[key], self._numbers, f"{self._place}.{key}".lstrip("."))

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
        self.require(low <= self.of(int) <= high, f"be from {low} to {high}")
        return self.of(int)

    def number(self, low: float = -math.inf, high: float = math.inf) -> float:
        is_within = math.isfinite(self.of(float)) and low <= self.data <= high
        self.require(is_within, f"be finite, and from {low} to {high}")
        return self.of(float)

    def floats(self, *shape: int | None, low: float = -math.inf, holes: bool = False) -> Floats:
        """A finite array of this shape, in which None is any length. `holes` allows NaN."""
        array = self._array("floats", shape)
        is_bad = np.isinf(array) if holes else ~np.isfinite(array)
        self.require(not is_bad.any(), "hold finite numbers only")
        self.require(not (array < low).any(), f"hold nothing below {low}")
        return array

    def integers(self, *shape: int | None, low: int = 0, below: int = LARGEST_COUNT) -> Ints:
        array = self._array("integers", shape)
        self.require(((low <= array) & (array < below)).all(), f"hold {low} to {below - 1} only")
        return array

    def ascending(self, array: Array) -> Array:
        """The array, which must have entries, each above the last."""
        self.require(len(array) and (array[1:] > array[:-1]).all(), "ascend, and not be empty")
        return array

    def _array(self, source: str, wanted: Shape) -> Array:
        flat, start = self._numbers.arrays[source], self[source].integer()
        shape = [length.integer() for length in self["shape"].entries(len(wanted))]
        expected = [n if want is None else want for n, want in zip(shape, wanted, strict=True)]
        self.require(shape == expected, f"have the shape {expected}, not {shape}")
        size = math.prod(shape)
        # Were arrays allowed to share numbers, a small file could fill any memory.
        self._numbers.unclaimed[source] -= size
        fits = start + size <= len(flat) and self._numbers.unclaimed[source] >= 0
        self.require(fits, f"have a part of {source}.npy to itself")
        return flat[start : start + size].reshape(shape).astype(flat.dtype.newbyteorder("="))
