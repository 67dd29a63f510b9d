"""Bourgain's embedding (1985), for the rows of a table or for any objects with a distance."""

import pickle
from collections.abc import Callable, Hashable, Iterable, Mapping, Set
from dataclasses import dataclass, replace
from itertools import combinations
from math import ceil, inf, log
from typing import Any, Self, TypeAlias

import narwhals as nw
import numpy as np
from scipy.sparse import issparse
from scipy.spatial.distance import squareform
from sklearn.utils import check_random_state

from nearkin.embedding.base import Embedding, Seed, sample_positions
from nearkin.embedding.kernels import fill_minima
from nearkin.metrics.base import Metric
from nearkin.metrics.estimator import load_metric_and_rows, save_metric_and_rows
from nearkin.runtime.arrays import Floats, Ints, require_memory
from nearkin.runtime.checks import check_count
from nearkin.runtime.progress import stage
from nearkin.runtime.state import Node
from nearkin.table.rows import Rows, read_sets

Function: TypeAlias = Callable[[Any, Any], float]

_OBJECT_BLOCK = 16


@dataclass(frozen=True)
class Objects:
    """A sequence with each distinct object held once: item i is `distinct[codes[i]]`."""

    distinct: list[Any]
    codes: Ints

    @classmethod
    def of(cls, X: Any) -> Self:
        """The items of a sequence or series, an array's rows, or a frame's rows as dicts."""
        known: dict[Hashable, tuple[int, Any]] = {}
        codes = [known.setdefault(_key(item), (len(known), item))[0] for item in _items(X)]
        return cls([item for _, item in known.values()], np.array(codes, np.int64))

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, positions: Ints) -> Self:
        kept, codes = np.unique(self.codes[positions], return_inverse=True)
        return replace(self, distinct=[self.distinct[i] for i in kept], codes=codes)

    def pair_distances(self, function: Function) -> Floats:
        """Among the items, in the order of SciPy's `pdist`."""
        among = squareform([_call(function, *pair) for pair in combinations(self.distinct, 2)])
        pairs: Floats = squareform(among[np.ix_(self.codes, self.codes)])
        return pairs


class AnchorDistances:
    """Measures objects against distinct anchors, and a pair of anchors once only."""

    def __init__(self, function: Function, anchors: list[Any]) -> None:
        require_memory(8 * len(anchors) ** 2, f"A pool of {len(anchors):,}", "Lower pool_size.")
        self._function, self._anchors = function, anchors
        self._positions = {_key(anchor): i for i, anchor in enumerate(anchors)}
        self._known: dict[int, Floats] = {}

    def __call__(self, item: Any) -> Floats:
        own = self._positions.get(_key(item))
        if own is None:
            return np.array([_call(self._function, item, anchor) for anchor in self._anchors])
        self._known[own] = np.array([self._between(own, i) for i in range(len(self._anchors))])
        return self._known[own]

    def _between(self, own: int, other: int) -> float:
        if other == own:
            return 0.0
        if other in self._known:
            return float(self._known[other][own])
        # Always the same way round, or the rounding could depend on which of the two came first.
        return _call(self._function, self._anchors[min(own, other)], self._anchors[max(own, other)])


def _items(X: Any) -> Iterable[Any]:
    if nw.dependencies.is_into_dataframe(X):
        return list(nw.from_native(X, eager_only=True).iter_rows(named=True))
    if nw.dependencies.is_into_series(X):
        return list(nw.from_native(X, series_only=True).to_list())
    if isinstance(X, np.ndarray) and X.ndim:
        return iter(X.tolist()) if X.ndim == 1 else map(np.array, X)  # copies, as anchors are kept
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


def _call(function: Function, a: Any, b: Any) -> float:
    distance = function(a, b)
    is_number = hasattr(distance, "__float__") and getattr(distance, "ndim", 0) == 0
    if not is_number or not 0 <= float(distance) < inf:
        raise ValueError(
            f"The metric returned {distance!r} for {a!r:.80} and {b!r:.80}. It must return a "
            "finite number, 0 or more."
        )
    return float(distance)


class BourgainEmbedding(Embedding):
    """Bourgain's embedding, for the rows of a mixed table or for any objects with a distance.

    From a pool of n training rows, ceil(ln n) random sets are drawn at each of the ceil(log2 n)
    sizes 1, 2, 4, ... A coordinate is the distance to the nearest member of one set, so under a
    true metric it differs between two rows by no more than their distance. No bound on the
    distortion is promised: `faithfulness` measures it.

    Parameters
    ----------
    metric : Gower, CosineJaccard or callable, optional
        One of ours is copied and fitted on the training table; by default `Gower()`. A function
        takes two objects and returns their distance. `X` is then a list or series of objects, an
        array of rows, or a frame, whose rows are passed as dicts. The function must be symmetric
        and 0 for equal objects. `fit` never calls it, and `transform` calls it once for each
        pair of a distinct object and a distinct member of the sets, on the caller's thread.
    random_state : int, RandomState or None, default=0
        For the pool and the sets.
    pool_size : int or None, default=1024
        How many random training rows the sets are drawn from. None means all, which makes the
        time for each row grow with the training table.
    max_set_size : int, optional
        Larger sets are drawn at this size instead. 16 tends to keep distances better.
    n_jobs : int, default=-1
        Threads; -1 means one for each core. Results do not depend on it.

    Attributes
    ----------
    metric_ : Gower, CosineJaccard or callable
        The fitted metric, or the function.
    n_components_, n_features_out_ : int
        The output's width: 70 for a pool of 1,024.
    sets_ : list of ndarray
        For each coordinate, the positions of its set in the training table.
    anchors_ : encoded rows, or objects
        The training rows that are in some set.
    anchor_positions_ : ndarray of shape (n_anchors,)
        Their positions in the training table.
    set_starts_, set_members_ : ndarray
        Set s holds the anchors `set_members_[set_starts_[s]:set_starts_[s + 1]]`.

    Examples
    --------
    >>> from nearkin import BourgainEmbedding
    >>> embedding = BourgainEmbedding(lambda a, b: len(set(a) ^ set(b)))
    >>> embedding.fit_transform(["kin", "king", "near", "nearly"]).shape
    (4, 4)
    """

    _prefix = "kin_bourgain_"

    saved_as = "bourgain"

    def __init__(
        self,
        metric: Metric | Function | None = None,
        random_state: Seed = 0,
        *,
        pool_size: int | None = 1024,
        max_set_size: int | None = None,
        n_jobs: int | None = -1,
    ) -> None:
        self.metric = metric
        self.random_state = random_state
        self.pool_size = pool_size
        self.max_set_size = max_set_size
        self.n_jobs = n_jobs

    @property
    def sets_(self) -> list[Ints]:
        return np.split(self.anchor_positions_[self.set_members_], self.set_starts_[1:-1])

    def _restore(self) -> Self:
        self.n_components_ = self.n_features_out_ = len(self.set_starts_) - 1
        return self if callable(self.metric_) else super()._restore()

    def _embed(self, rows: Rows | Objects) -> Floats:
        if isinstance(rows, Rows):
            return super()._embed(rows)
        measure = AnchorDistances(self.metric_, self.anchors_.distinct)
        out = self._new_output(len(rows.distinct))
        advance = stage("Embedding objects", len(out))
        for start in range(0, len(out), _OBJECT_BLOCK):
            block = slice(start, start + _OBJECT_BLOCK)
            found = np.array([measure(item)[self.anchors_.codes] for item in rows.distinct[block]])
            self._fill(found, out[block])
            advance(len(found))
        return out[rows.codes]

    def save_state(self) -> dict[str, Any]:
        return {
            **save_metric_and_rows(self.metric_, self.anchors_),
            "positions": self.anchor_positions_,
            "subsets": {"starts": self.set_starts_, "members": self.set_members_},
        }

    def load_state(self, node: Node) -> None:
        self.metric_, self.anchors_ = load_metric_and_rows(node)
        n_anchors, positions = len(self.anchors_), node["positions"]
        self.anchor_positions_ = positions.ascending(positions.integers(n_anchors))
        starts, members = read_sets(node["subsets"], below=n_anchors)
        node["subsets"].require(len(members) and np.diff(starts).all(), "each have a member")
        self.set_starts_, self.set_members_ = starts, members
        self._restore()

    def _check_parameters(self) -> None:
        for name in ("pool_size", "max_set_size"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        if isinstance(self.metric, type) or not (
            self.metric is None or isinstance(self.metric, Metric) or callable(self.metric)
        ):
            raise TypeError(
                "metric must be Gower(...), CosineJaccard(...), a function of two objects or "
                f"None; got {self.metric!r}."
            )

    def _fit_checked(self, X: Any) -> Any:
        if not callable(self.metric):
            return super()._fit_checked(X)
        objects = Objects.of(X)
        if not len(objects):
            raise ValueError("There are no objects (0 samples). Fit on at least one.")
        self.metric_, self.anchors_ = self.metric, objects.take(self._draw_sets(len(objects)))
        self._restore()
        return objects

    def _learn(self, rows: Rows) -> None:
        self.anchors_ = rows.detached(
            self._draw_sets(len(rows)), self.metric_.space_.schema.set_columns
        )

    def _draw_sets(self, n_rows: int) -> Ints:
        """Draw the sets, and return the positions of the rows that they use."""
        random = check_random_state(self.random_state)
        pool = sample_positions(n_rows, self.pool_size or n_rows, random)
        n = max(2, len(pool))
        sizes = np.repeat(2 ** np.arange((n - 1).bit_length()), ceil(log(n)))
        sizes = np.minimum(sizes, self.max_set_size or n)
        drawn = np.concatenate([pool[sample_positions(len(pool), int(s), random)] for s in sizes])
        self.anchor_positions_, self.set_members_ = np.unique(drawn, return_inverse=True)
        self.set_starts_ = np.append(0, np.cumsum(sizes))
        positions: Ints = self.anchor_positions_
        return positions

    def _fill(self, to_anchors: Floats, out: Floats) -> None:
        fill_minima(to_anchors, self.set_starts_, self.set_members_, out)

    def encode_rows(self, X: Any) -> Any:
        return Objects.of(X) if callable(getattr(self, "metric_", None)) else super().encode_rows(X)

    def _pair_distances(self, rows: Rows | Objects) -> Floats:
        if isinstance(rows, Rows):
            return super()._pair_distances(rows)
        return rows.pair_distances(self.metric_)
