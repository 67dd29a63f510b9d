"""`precompile`: run every kernel once, on a made-up table, so that Numba caches them all."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from nearkin.embedding.bourgain import BourgainEmbedding
from nearkin.embedding.landmarks import LandmarkEmbedding
from nearkin.embedding.tsne import tsne
from nearkin.metrics.cosine_jaccard import CosineJaccard
from nearkin.metrics.gower import Gower
from nearkin.modelling.blend import BlendRegressor
from nearkin.runtime.compiler import can_cache
from nearkin.runtime.progress import listening, stage
from nearkin.search.index import Index
from nearkin.search.neighbors import NearestNeighbors
from nearkin.search.restrictions import Restriction
from nearkin.search.stages import Strategy
from nearkin.supervised.features import NeighborFeatures
from nearkin.table.frames import make_frame

_N_ROWS = 300
_N_NAMES = 600  # enough for an index to set rare labels apart
_LONG_SHAPE = (70_000, 8)  # too large for the processor's cache, so that queries are sorted
_STRATEGIES: tuple[Strategy, ...] = ("tree", "scan", "bins")


def precompile() -> None:
    """Compile all of nearkin's kernels for this machine, so that no later job waits for that.

    Call it while you build a container or set up a server. It takes under a minute, or a few
    seconds if all is compiled already. ``nearkin compile`` does the same.

    Raises
    ------
    PermissionError
        If there is no folder in which the result can be kept.

    See Also
    --------
    load : Read the model that is to be served.

    Examples
    --------
    >>> import nearkin as nk
    >>> nk.precompile()
    """
    if not can_cache():
        raise PermissionError(
            "No folder can keep the compiled code. Run this as the user who installed nearkin, or "
            "set NUMBA_CACHE_DIR to a folder that can be written."
        )
    random = np.random.default_rng(0)
    numbers = {name: random.random(_N_ROWS) for name in ("a", "b")}
    plain = make_frame(numbers, "polars")
    tags = [["x", "y"][: i % 3] for i in range(_N_ROWS)]
    with_sets = make_frame(numbers | {"tags": tags}, "polars")
    with_names = make_frame({"a": random.random(_N_NAMES), "name": np.arange(_N_NAMES)}, "polars")
    places = make_frame({"latitude": numbers["a"], "longitude": numbers["b"]}, "polars")
    rare_labels = Gower({"name": "categorical"})
    y = np.sin(9 * numbers["a"]) + numbers["b"]

    # Numba compiles a kernel anew for each combination of the parts that a job leaves out.
    jobs: list[Callable[[], Any]] = [
        lambda: _search_every_way(random.random(_LONG_SHAPE)),
        lambda: NearestNeighbors(_N_NAMES - 1, rare_labels).fit(with_names).kneighbors(),
        lambda: NearestNeighbors(within={"a": 0.5}).fit(plain).kneighbors(),
        lambda: BlendRegressor(cv=2).fit(plain, y),
        lambda: BlendRegressor(cv=2).fit(with_sets, y).comparables(with_sets),
        lambda: NeighborFeatures(metric=CosineJaccard(), cv=2).fit(plain, y),
        lambda: NeighborFeatures(cv=2).fit(places, y),
        lambda: LandmarkEmbedding().fit_transform(with_sets),
        lambda: tsne(Gower().fit(plain).pairwise(plain), random.random((_N_ROWS, 2))),
        lambda: BourgainEmbedding(CosineJaccard()).fit_transform(with_sets),
    ]
    advance = stage("Compiling", len(jobs))
    for job in jobs:
        with listening(None), warnings.catch_warnings(action="ignore"):
            job()
        advance(1)


def _search_every_way(table: Any) -> None:
    """Also those that only some tables would choose."""
    space = Gower().fit(table).space_
    points = space.points(table)
    queries = points.take(slice(_N_ROWS))
    for strategy in _STRATEGIES:
        Index(space.geometry, points, strategy).nearest(queries, 1)
    earlier = Restriction(table[:, :0], table[:, 0])
    ranges = earlier.ranges(table[:_N_ROWS, :0], table[:_N_ROWS, 0])
    Index(space.geometry, points, "bins", earlier).nearest(queries, 1, ranges=ranges)
    Index(space.geometry, points, "tree").visit_order(points)
