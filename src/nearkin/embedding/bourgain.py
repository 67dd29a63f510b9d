"""Bourgain's embedding (1985), for the rows of a table or for any objects with a distance."""

from dataclasses import dataclass
from math import ceil, log
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from nearkin.embedding.base import Embedding, Seed
from nearkin.embedding.embedder import Embedder, allocate_output, sample_positions
from nearkin.embedding.kernels import fill_minima
from nearkin.embedding.objects import AnchorDistances, DistanceFunction, Objects
from nearkin.metrics.base import Metric
from nearkin.metrics.estimator import load_metric_and_rows, save_metric_and_rows
from nearkin.metrics.space import MetricSpace
from nearkin.runtime.arrays import Floats, Ints, blocks
from nearkin.runtime.checks import check_count
from nearkin.runtime.messages import InputError
from nearkin.runtime.progress import stage
from nearkin.runtime.state import Node
from nearkin.table.rows import Rows, read_sets

_OBJECT_BLOCK = 16


class ReferenceSets(NamedTuple):
    """Set s holds the anchors `members[starts[s]:starts[s + 1]]`, and gives coordinate s."""

    positions: Ints  # of the anchors in the training table
    starts: Ints
    members: Ints

    @property
    def n_sets(self) -> int:
        return len(self.starts) - 1


@dataclass(frozen=True, eq=False)
class BourgainEmbedder(Embedder):
    """A fitted `BourgainEmbedding` of a table."""

    sets: ReferenceSets

    def fill_coordinates(self, to_anchors: Floats, out: Floats) -> None:
        fill_minima(to_anchors, self.sets.starts, self.sets.members, out)


@dataclass(frozen=True, eq=False)
class ObjectEmbedder:
    """Stands in for an `Embedder` where the metric is a function: it takes `Objects` for `Rows`."""

    function: DistanceFunction
    anchors: Objects
    sets: ReferenceSets

    def embed(self, objects: Objects, n_jobs: int | None) -> Floats:
        """On the caller's thread whatever `n_jobs` is, as the function may not be thread-safe."""
        measure = AnchorDistances(self.function, self.anchors.distinct)
        out = allocate_output(len(objects.distinct), self.sets.n_sets)
        advance = stage("Embedding objects", len(out))
        for block in blocks(len(out), _OBJECT_BLOCK):
            items = objects.distinct[block]
            to_anchors = np.empty((len(items), len(self.anchors)))
            for i, item in enumerate(items):
                to_anchors[i] = measure(item)[self.anchors.codes]
            fill_minima(to_anchors, self.sets.starts, self.sets.members, out[block])
            advance(len(items))
        return out[objects.codes]

    def pair_distances(self, objects: Objects) -> Floats:
        return objects.pair_distances(self.function)

    def estimate_distances(self, euclidean: Floats) -> Floats:
        return euclidean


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
    embedder_ : Embedder
        All of the above as one object, which embeds rows that are already encoded.

    See Also
    --------
    LandmarkEmbedding : Keeps the distances of a table much better.
    MapDisplay : Draws an embedding.

    Notes
    -----
    The method is Bourgain's Lipschitz embedding [1]_, with random sets as in [2]_.

    References
    ----------
    .. [1] J. Bourgain, "On Lipschitz embedding of finite metric spaces in Hilbert space", Israel
       Journal of Mathematics, 1985.
    .. [2] N. Linial, E. London and Y. Rabinovich, "The geometry of graphs and some of its
       algorithmic applications", Combinatorica, 1995.

    Examples
    --------
    >>> from nearkin import BourgainEmbedding
    >>> embedding = BourgainEmbedding(lambda a, b: len(set(a) ^ set(b)))
    >>> embedding.fit_transform(["kin", "king", "near", "nearly"]).shape
    (4, 4)
    """

    output_prefix = "kin_bourgain_"
    saved_as = "bourgain"

    # The metric may be a function, and the embedder is then an `ObjectEmbedder`.
    metric: Any
    metric_: Any
    embedder_: Any

    def __init__(
        self,
        metric: Metric | DistanceFunction | None = None,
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

    def learn_embedder(self, space: MetricSpace, rows: Rows) -> BourgainEmbedder:
        """Learn from encoded rows as `fit` would, without changing this estimator.

        Parameters
        ----------
        space : MetricSpace
            The `space_` of a fitted metric.
        rows : Rows
            The training rows, as that space encodes them.

        Returns
        -------
        Embedder
            What `fit` keeps as `embedder_`.
        """
        sets = self._draw_sets(len(rows))
        anchors = rows.detached(sets.positions, space.schema.set_columns)
        return BourgainEmbedder(space, anchors, sets.n_sets, sets)

    def encode_rows(self, X: Any) -> Any:
        if callable(getattr(self, "metric_", None)):
            return Objects.of(X)
        return super().encode_rows(X)

    def _set_embedder(self, embedder: BourgainEmbedder | ObjectEmbedder) -> None:
        self.embedder_ = embedder
        self.anchors_: Any = embedder.anchors
        self.anchor_positions_ = embedder.sets.positions
        self.set_starts_ = embedder.sets.starts
        self.set_members_ = embedder.sets.members
        self.n_components_ = embedder.sets.n_sets
        self.n_features_out_ = embedder.sets.n_sets

    def save_state(self) -> dict[str, Any]:
        return {
            **save_metric_and_rows(self.metric_, self.anchors_),
            "positions": self.anchor_positions_,
            "subsets": {"starts": self.set_starts_, "members": self.set_members_},
        }

    def load_state(self, node: Node) -> None:
        metric, anchors = load_metric_and_rows(node)
        positions = node["positions"].ascending(node["positions"].integers(len(anchors)))
        starts, members = read_sets(node["subsets"], below=len(anchors))
        node["subsets"].require(len(members) > 0 and np.diff(starts).all(), "each have a member")
        sets = ReferenceSets(positions, starts, members)
        self._set_embedder(BourgainEmbedder(metric.space_, anchors, sets.n_sets, sets))
        self.set_metric(metric)

    def _check_parameters(self) -> None:
        if self.pool_size is not None:
            check_count("pool_size", self.pool_size)
        if self.max_set_size is not None:
            check_count("max_set_size", self.max_set_size)
        is_function = callable(self.metric) and not isinstance(self.metric, type)
        if not (is_function or isinstance(self.metric, Metric | None)):
            raise TypeError(
                "metric must be Gower(...), CosineJaccard(...), a function of two objects or "
                f"None; got {self.metric!r}."
            )

    def _fit_input(self, X: Any) -> Any:
        if not callable(self.metric):
            return super()._fit_input(X)
        objects = Objects.of(X)
        if not len(objects):
            raise InputError("There are no objects (0 samples). Fit on at least one.")
        sets = self._draw_sets(len(objects))
        self._set_embedder(ObjectEmbedder(self.metric, objects.take(sets.positions), sets))
        self.metric_ = self.metric
        return objects

    def _draw_sets(self, n_rows: int) -> ReferenceSets:
        random = check_random_state(self.random_state)
        pool = sample_positions(n_rows, self.pool_size or n_rows, random)
        n = max(2, len(pool))
        n_sizes = (n - 1).bit_length()  # ceil(log2(n)), without rounding errors
        sizes = np.repeat(2 ** np.arange(n_sizes), ceil(log(n)))
        sizes = np.minimum(sizes, self.max_set_size or n)
        drawn = [pool[sample_positions(len(pool), size, random)] for size in sizes.tolist()]
        positions, members = np.unique(np.concatenate(drawn), return_inverse=True)
        return ReferenceSets(positions, np.append(0, np.cumsum(sizes)), members)
