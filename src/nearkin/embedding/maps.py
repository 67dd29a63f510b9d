"""Maps: rows laid out in two dimensions, by multidimensional scaling, t-SNE or UMAP."""

import warnings
from collections.abc import Callable
from importlib.util import find_spec
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.spatial.distance import pdist, squareform
from sklearn.manifold import TSNE

from nearkin.embedding.base import defined_distances
from nearkin.embedding.faithfulness import Faithfulness, measure_faithfulness
from nearkin.embedding.landmarks import LandmarkEmbedding
from nearkin.metrics.base import Metric
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.checks import check_option
from nearkin.runtime.progress import listening
from nearkin.runtime.threads import serial_libraries
from nearkin.table.rows import Rows

# The matrix of distances from the rows at some positions to those at others.
Between: TypeAlias = Callable[[Ints, Ints], Floats]

LAYOUT_NAMES = {"mds": "landmark MDS", "tsne": "t-SNE", "umap": "UMAP"}

_FEWEST_ROWS, _MAX_ROWS = 10, 2000  # that t-SNE and UMAP arrange
_JUDGED_ROWS, _N_NEIGHBORS = 1000, 10
_GOOD_RECALL, _WORTHWHILE_RECALL = 0.7, 0.1
_N_GUIDES, _MEDIAN_STEPS = 8, 10
_BLOCK = 1000


class RowMap(NamedTuple):
    """Each row's two coordinates, the layout that gave them, and how well they keep distances."""

    layout: str
    coordinates: Floats
    faithfulness: Faithfulness


def check_layout(layout: str) -> None:
    check_option("layout", layout, ("auto", *LAYOUT_NAMES))
    if layout == "umap" and not find_spec("umap"):
        raise ValueError("A UMAP map needs umap-learn. Install it, or choose tsne or mds.")


def map_rows(metric: Metric, rows: Rows, n_sampled: int, layout: str, seed: int) -> RowMap:
    """A map of encoded rows. The first `n_sampled` shape it, and the others are added to it."""
    with listening(None):
        embedding = LandmarkEmbedding(2, random_state=seed, n_jobs=1)
        flat = embedding._fit_encoded(metric, rows.take(slice(n_sampled)))._embed(rows)
    points = metric.space_.project(rows)

    def between(a: Ints, b: Ints) -> Floats:
        return defined_distances(metric, points.take(a), points.take(b))

    return lay_out(flat, between, n_sampled, layout, seed)


def lay_out(flat: Floats, between: Between, n_sampled: int, layout: str, seed: int) -> RowMap:
    """Improve on `flat`, the rows' coordinates by MDS, as `layout` asks.

    "auto" keeps MDS, whose long distances mean something, unless t-SNE keeps clearly more of each
    row's nearest, or a few far rows squeeze the rest together.
    """
    random = np.random.default_rng(seed)
    # Drawn apart, so that rows which were only placed afterwards are judged in their share.
    judged, arranged = (random.permutation(n_sampled)[:n] for n in (_JUDGED_ROWS, _MAX_ROWS))
    true = squareform(between(judged, judged), checks=False)

    def judge(name: str, places: Floats) -> RowMap:
        k = int(np.clip(len(judged) // 4, 1, _N_NEIGHBORS))
        return RowMap(name, places, measure_faithfulness(true, pdist(places[judged]), k))

    mds = judge("mds", flat)
    bulk = np.ptp(np.quantile(flat[:n_sampled], [0.02, 0.98], axis=0), axis=0).max()
    is_squeezed = bulk < np.ptp(flat, axis=0).max() / 2
    will_do = mds.faithfulness.recall >= _GOOD_RECALL and not is_squeezed
    # Equal rows must share a point, which t-SNE would spread out.
    arranged = arranged[np.sort(np.unique(flat[arranged], axis=0, return_index=True)[1])]
    if layout == "mds" or (layout == "auto" and will_do) or len(arranged) < _FEWEST_ROWS:
        return mds
    name = "tsne" if layout == "auto" else layout
    distances = between(arranged, arranged)
    np.fill_diagonal(distances, 0.0)
    guides = _arrange(distances, flat[arranged], name, seed)
    places = np.empty_like(flat)
    others = np.setdiff1d(np.arange(len(flat)), arranged)
    for block in np.array_split(others, len(others) // _BLOCK + 1):
        places[block] = _place(between(block, arranged), guides)
    places[arranged] = guides
    _, firsts, same = np.unique(flat, axis=0, return_index=True, return_inverse=True)
    same = same.ravel()  # NumPy 2.0.0 gives a column
    firsts[same[arranged]] = arranged
    found = judge(name, places[firsts[same]])
    gain = found.faithfulness.recall - mds.faithfulness.recall
    return found if layout != "auto" or is_squeezed or gain >= _WORTHWHILE_RECALL else mds


def _arrange(distances: Floats, flat: Floats, layout: str, seed: int) -> Floats:
    """Starting from MDS keeps what can be kept of the overall shape."""
    n_others = len(flat) - 1
    if layout == "tsne":
        arranger = TSNE(
            perplexity=min(30, n_others / 3),
            max_iter=500,
            metric="precomputed",
            init=flat * 1e-4 / flat[:, 0].std(),  # the size of scikit-learn's own start
            angle=0.8,
            random_state=seed,
        )
    else:
        from umap import UMAP

        arranger = UMAP(min(15, n_others), metric="precomputed", random_state=seed, n_jobs=1)
    # UMAP warns of settings that its user here cannot change.
    with serial_libraries(), warnings.catch_warnings(action="ignore"):
        return np.asarray(arranger.fit_transform(distances), dtype=np.float64)


def _place(distances: Floats, guides: Floats) -> Floats:
    """Each row at the weighted geometric median of its nearest guides (Weiszfeld's algorithm).

    A mean would fall between two islands.
    """
    nearest = np.argpartition(distances, _N_GUIDES - 1, axis=1)[:, :_N_GUIDES]
    gaps, spots = np.take_along_axis(distances, nearest, axis=1), guides[nearest]
    gaps += 1e-3 * gaps.max(axis=1, keepdims=True) + 1e-30
    pulls = weights = (gaps.min(axis=1, keepdims=True) / gaps) ** 3
    softening = 0.02 * np.ptp(guides, axis=0).max()
    for _ in range(_MEDIAN_STEPS):
        places: Floats = (spots * pulls[..., None]).sum(axis=1) / pulls.sum(axis=1, keepdims=True)
        pulls = weights / np.hypot(np.linalg.norm(spots - places[:, None], axis=2), softening)
    return places
