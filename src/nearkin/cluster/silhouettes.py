"""k-means, and what its silhouettes say about the number of clusters and whether they are real."""

import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypedDict

import numpy as np
from numpy.random import RandomState
from scipy.spatial.distance import pdist, squareform
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from nearkin.embedding.embedder import draw_seed
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.progress import stage
from nearkin.table.rows import group_equal_rows

N_STARTS = 10  # of k-means
_N_NULL_STARTS = 4
_N_NULL_TABLES = 3
_MARGIN = 0.1  # a silhouette must beat chance by this share of it
_SAMPLING_MARGIN = 2.5  # and by this further share, over the root of the number of rows


class Trial(TypedDict):
    """k-means' silhouette for one number of clusters, and the best of the null model's tables."""

    n_clusters: int
    silhouette: float
    chance_silhouette: float


class KMeansResult(NamedTuple):
    centres: Floats
    labels: Ints


def count_distinct(points: Floats) -> int:
    starts, _ = group_equal_rows(points)
    return len(starts) - 1


def k_means(points: Floats, k: int, start: int | Floats, seed: int) -> KMeansResult:
    """The best of `start` random starts, or the result from the centres in `start`."""
    if isinstance(start, int):
        model = KMeans(k, init="k-means++", n_init=start, random_state=seed)
    else:
        model = KMeans(k, init=start, n_init=1, random_state=seed)
    # Points that differ only by rounding may leave a cluster empty, which callers allow for.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(points)
    return KMeansResult(model.cluster_centers_, model.labels_)


def silhouette(distances: Floats, labels: Ints) -> float:
    """The mean silhouette; 0 for a single cluster. One product is far quicker than scikit-learn."""
    _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        return 0.0
    is_own = labels[:, None] == np.arange(len(sizes))
    sums = distances @ is_own
    n_others = sizes[labels] - 1
    within = sums[is_own] / n_others.clip(1)
    nearest = np.where(is_own, np.inf, sums / sizes).min(axis=1)
    widths = (nearest - within) / np.maximum(within, nearest).clip(1e-300)
    return float(np.mean(np.where(n_others > 0, widths, 0.0)))


def beats_chance(found: float, by_chance: float, n_rows: int) -> bool:
    """Whether a silhouette clearly beats the null model's."""
    return bool(found > by_chance * (1 + _MARGIN + _SAMPLING_MARGIN / np.sqrt(n_rows)))


def run_trials(
    points: Floats, draw_null_points: Callable[[], Floats], ks: Sequence[int], random: RandomState
) -> tuple[list[Trial], list[Floats]]:
    """A trial for each number of clusters, and its centres.

    `points` are embedded rows, and `draw_null_points` embeds a new table of the null model.
    """
    advance = stage("Judging the clusters", 1 + _N_NULL_TABLES)
    centres, found = _try_each_k(points, ks, N_STARTS, draw_seed(random))
    advance(1)
    by_chance = np.zeros(len(ks))
    for _ in range(_N_NULL_TABLES):
        null_points = draw_null_points()
        _, of_null = _try_each_k(null_points, ks, _N_NULL_STARTS, draw_seed(random))
        by_chance = np.maximum(by_chance, of_null)
        advance(1)
    trials = [
        Trial(n_clusters=k, silhouette=own, chance_silhouette=chance)
        for k, own, chance in zip(ks, found, by_chance.tolist(), strict=True)
    ]
    return trials, centres


def best_trial(trials: list[Trial], n_rows: int, find_preferred: Callable[[], int | None]) -> int:
    """The position of the preferred trial, if it passes, or else of the best.

    As with Tibshirani's gap statistic, the best is the one that leads the null model by most. The
    highest silhouette often merges neighbouring clusters, since two halves score well in any table.
    """
    passes = [
        beats_chance(each["silhouette"], each["chance_silhouette"], n_rows) for each in trials
    ]
    if sum(passes) > 1:
        preferred = find_preferred()
        if preferred is not None and passes[preferred]:
            return preferred
    leads = [each["silhouette"] - each["chance_silhouette"] for each in trials]
    return max(range(len(trials)), key=lambda position: (passes[position], leads[position]))


def _try_each_k(
    points: Floats, ks: Sequence[int], n_starts: int, seed: int
) -> tuple[list[Floats], list[float]]:
    """Centres and silhouette for each number of clusters, or for as many as the points allow."""
    distances = squareform(pdist(points))
    n_distinct = count_distinct(points)
    results = [k_means(points, min(k, n_distinct), n_starts, seed) for k in ks]
    centres = [result.centres for result in results]
    silhouettes = [silhouette(distances, result.labels) for result in results]
    return centres, silhouettes
