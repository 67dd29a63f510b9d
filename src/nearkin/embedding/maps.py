"""Maps: rows laid out in two dimensions, by multidimensional scaling, t-SNE or UMAP."""

import warnings
from collections.abc import Callable
from importlib.util import find_spec
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.spatial.distance import pdist, squareform

from nearkin.embedding.embedder import defined_distances, distinct_positions
from nearkin.embedding.faithfulness import Faithfulness, measure_faithfulness
from nearkin.embedding.landmarks import LandmarkEmbedding
from nearkin.embedding.tsne import tsne
from nearkin.metrics.space import MetricSpace
from nearkin.runtime.arrays import Floats, Ints, blocks
from nearkin.runtime.checks import check_option
from nearkin.runtime.messages import InputError
from nearkin.runtime.progress import listening
from nearkin.runtime.threads import serial_libraries
from nearkin.table.rows import Rows, group_equal_rows

# The matrix of distances from the rows at some positions to those at others.
Between: TypeAlias = Callable[[Ints, Ints], Floats]

LAYOUT_NAMES = {"mds": "landmark MDS", "tsne": "t-SNE", "umap": "UMAP"}

# How many rows t-SNE and UMAP arrange. Further rows are placed among those.
_MIN_ROWS = 10
_MAX_ROWS = 2000
_JUDGED_ROWS = 1000
_N_NEIGHBORS = 10  # for the recall
_GOOD_RECALL = 0.7  # from here MDS is kept without trying t-SNE
_MIN_RECALL_GAIN = 0.1  # for which t-SNE replaces MDS
_N_GUIDES = 8  # the nearest arranged rows, among which a further row is placed
_MEDIAN_STEPS = 10
_BLOCK = 1000


class RowMap(NamedTuple):
    """Each row's two coordinates, the layout that gave them, and how well they keep distances."""

    layout: str
    coordinates: Floats
    faithfulness: Faithfulness


def check_layout(layout: str) -> None:
    check_option("layout", layout, ("auto", *LAYOUT_NAMES))
    if layout == "umap" and not find_spec("umap"):
        raise InputError("A UMAP map needs umap-learn. Install it, or choose tsne or mds.")


def map_rows(space: MetricSpace, rows: Rows, n_sampled: int, layout: str, seed: int) -> RowMap:
    """A map of encoded rows. The first `n_sampled` shape it, and the others are added to it."""
    embedding = LandmarkEmbedding(2, random_state=seed)
    with listening(None):
        embedder = embedding.learn_embedder(space, rows.take(slice(n_sampled)))
        flat = embedder.embed(rows, n_jobs=1)
    points = space.project(rows)

    def between(a: Ints, b: Ints) -> Floats:
        return defined_distances(space, points.take(a), points.take(b))

    return lay_out(flat, between, n_sampled, layout, seed)


def lay_out(flat: Floats, between: Between, n_sampled: int, layout: str, seed: int) -> RowMap:
    """Improve on `flat`, the rows' coordinates by MDS, as `layout` asks.

    "auto" keeps MDS, whose long distances mean something, unless t-SNE keeps clearly more of each
    row's nearest, or a few far rows squeeze the rest together.
    """
    random = np.random.default_rng(seed)
    # Two separate samples, so that rows which were only placed afterwards are judged too.
    judged = random.permutation(n_sampled)[:_JUDGED_ROWS]
    arranged = random.permutation(n_sampled)[:_MAX_ROWS]
    # Equal rows must share a point, which t-SNE would spread out.
    arranged = arranged[distinct_positions(flat[arranged])]
    true = squareform(between(judged, judged), checks=False)
    n_neighbors = int(np.clip(len(judged) // 4, 1, _N_NEIGHBORS))

    def judged_map(name: str, coordinates: Floats) -> RowMap:
        faithfulness = measure_faithfulness(true, pdist(coordinates[judged]), n_neighbors)
        return RowMap(name, coordinates, faithfulness)

    mds = judged_map("mds", flat)
    if layout == "mds" or len(arranged) < _MIN_ROWS:
        return mds
    if layout != "auto":
        return judged_map(layout, _neighbor_layout(flat, between, arranged, layout, seed))

    is_squeezed = _is_squeezed(flat, n_sampled)
    if mds.faithfulness.recall >= _GOOD_RECALL and not is_squeezed:
        return mds
    by_tsne = judged_map("tsne", _neighbor_layout(flat, between, arranged, "tsne", seed))
    gain = by_tsne.faithfulness.recall - mds.faithfulness.recall
    return by_tsne if is_squeezed or gain >= _MIN_RECALL_GAIN else mds


def _is_squeezed(flat: Floats, n_sampled: int) -> bool:
    """Whether a few far rows take half of the map's width."""
    bulk = np.quantile(flat[:n_sampled], [0.02, 0.98], axis=0)
    return bool(np.ptp(bulk, axis=0).max() < np.ptp(flat, axis=0).max() / 2)


def _neighbor_layout(
    flat: Floats, between: Between, arranged: Ints, layout: str, seed: int
) -> Floats:
    """Arrange some distinct rows by t-SNE or UMAP, and place the others among them."""
    distances = between(arranged, arranged)
    np.fill_diagonal(distances, 0.0)
    guides = _arrange(distances, flat[arranged], layout, seed)
    coordinates = np.empty_like(flat)
    coordinates[arranged] = guides
    others = np.setdiff1d(np.arange(len(flat)), arranged)
    for block in blocks(len(others), _BLOCK):
        coordinates[others[block]] = _place(between(others[block], arranged), guides)
    return coordinates[_representatives(flat, arranged)]


def _representatives(flat: Floats, arranged: Ints) -> Ints:
    """For each row, the one that stands for all its equals: an arranged one, or else the first."""
    starts, positions = group_equal_rows(flat)
    groups = np.empty(len(flat), np.int64)
    groups[positions] = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    chosen = positions[starts[:-1]]
    chosen[groups[arranged]] = arranged
    return chosen[groups]


def _arrange(distances: Floats, flat: Floats, layout: str, seed: int) -> Floats:
    if layout == "tsne":
        return tsne(distances, flat)  # Starting from MDS keeps much of the overall shape.
    from umap import UMAP

    arranger = UMAP(min(15, len(flat) - 1), metric="precomputed", random_state=seed, n_jobs=1)
    # UMAP warns of settings that its user here cannot change.
    with serial_libraries(), warnings.catch_warnings(action="ignore"):
        return np.asarray(arranger.fit_transform(distances), dtype=np.float64)


def _place(distances: Floats, guides: Floats) -> Floats:
    """Each row at the weighted geometric median of its nearest guides (Weiszfeld's algorithm).

    A mean would fall between two islands.
    """
    nearest = np.argpartition(distances, _N_GUIDES - 1, axis=1)[:, :_N_GUIDES]
    neighbors = guides[nearest]
    gaps = np.take_along_axis(distances, nearest, axis=1)
    gaps += 1e-3 * gaps.max(axis=1, keepdims=True) + 1e-30  # so that none is 0
    closeness = (gaps.min(axis=1, keepdims=True) / gaps) ** 3
    softening = 0.02 * np.ptp(guides, axis=0).max()
    weights = closeness
    for _ in range(_MEDIAN_STEPS):
        sums = (neighbors * weights[..., None]).sum(axis=1)
        medians: Floats = sums / weights.sum(axis=1, keepdims=True)
        to_neighbors = np.linalg.norm(neighbors - medians[:, None], axis=2)
        weights = closeness / np.hypot(to_neighbors, softening)
    return medians
