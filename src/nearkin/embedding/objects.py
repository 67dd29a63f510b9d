"""Any objects under the user's distance function, which is called as seldom as possible."""

import pickle
from collections.abc import Callable, Hashable, Iterable, Mapping, Set
from dataclasses import dataclass, replace
from itertools import combinations
from math import inf
from typing import Any, Self, TypeAlias

import narwhals as nw
import numpy as np
from scipy.sparse import issparse
from scipy.spatial.distance import squareform

from nearkin.runtime.arrays import Floats, Ints, require_memory
from nearkin.runtime.messages import InputError

DistanceFunction: TypeAlias = Callable[[Any, Any], float]


@dataclass(frozen=True)
class Objects:
    """A sequence with each distinct object held once: item i is `distinct[codes[i]]`."""

    distinct: list[Any]
    codes: Ints

    @classmethod
    def of(cls, X: Any) -> Self:
        """The items of a sequence or series, an array's rows, or a frame's rows as dicts."""
        code_of: dict[Hashable, int] = {}
        distinct: list[Any] = []
        codes = []
        for item in _items(X):
            code = code_of.setdefault(_key(item), len(distinct))
            if code == len(distinct):
                distinct.append(item)
            codes.append(code)
        return cls(distinct, np.array(codes, np.int64))

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, positions: Ints) -> Self:
        kept, codes = np.unique(self.codes[positions], return_inverse=True)
        return replace(self, distinct=[self.distinct[i] for i in kept], codes=codes)

    def pair_distances(self, function: DistanceFunction) -> Floats:
        """Among the items, in the order of SciPy's `pdist`."""
        among = squareform([_call(function, *pair) for pair in combinations(self.distinct, 2)])
        pairs: Floats = squareform(among[np.ix_(self.codes, self.codes)])
        return pairs


class AnchorDistances:
    """Measures objects against distinct anchors, and a pair of anchors once only."""

    def __init__(self, function: DistanceFunction, anchors: list[Any]) -> None:
        require_memory(8 * len(anchors) ** 2, f"A pool of {len(anchors):,}", "Lower pool_size.")
        self._function = function
        self._anchors = anchors
        self._positions = {_key(anchor): i for i, anchor in enumerate(anchors)}
        self._measured: dict[int, Floats] = {}

    def __call__(self, item: Any) -> Floats:
        own = self._positions.get(_key(item))
        if own is None:
            return np.array([_call(self._function, item, anchor) for anchor in self._anchors])
        self._measured[own] = np.array([self._between(own, i) for i in range(len(self._anchors))])
        return self._measured[own]

    def _between(self, own: int, other: int) -> float:
        if other == own:
            return 0.0
        if other in self._measured:
            return float(self._measured[other][own])
        # Always the same way round, or the rounding could depend on which of the two came first.
        first, second = sorted((own, other))
        return _call(self._function, self._anchors[first], self._anchors[second])


def _items(X: Any) -> Iterable[Any]:
    if nw.dependencies.is_into_dataframe(X):
        return list(nw.from_native(X, eager_only=True).iter_rows(named=True))
    if nw.dependencies.is_into_series(X):
        return list(nw.from_native(X, series_only=True).to_list())
    if isinstance(X, np.ndarray) and X.ndim == 1:
        return list(X.tolist())
    if isinstance(X, np.ndarray) and X.ndim > 1:
        return map(np.array, X)  # copies, because the anchors outlive the user's array
    if isinstance(X, str | bytes | Mapping | Set) or issparse(X) or not isinstance(X, Iterable):
        raise TypeError(
            "With a function as the metric, pass a list, series, dense array or frame of objects, "
            f"not a {type(X).__name__}. Put a single object in a list."
        )
    return X


def _key(item: Any) -> Hashable:
    """Equal only for objects that are the same."""
    try:
        hash(item)
    except TypeError:
        try:
            return pickle.dumps(item)
        except (pickle.PicklingError, TypeError, AttributeError):
            return id(item)
    return type(item).__name__, item


def _call(function: DistanceFunction, a: Any, b: Any) -> float:
    distance = function(a, b)
    is_number = hasattr(distance, "__float__") and getattr(distance, "ndim", 0) == 0
    if not is_number or not 0 <= float(distance) < inf:
        raise InputError(
            f"The metric returned {distance!r} for {a!r:.80} and {b!r:.80}. It must return a "
            "finite number, 0 or more."
        )
    return float(distance)
