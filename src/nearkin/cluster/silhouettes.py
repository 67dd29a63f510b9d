"""k-means, and what its silhouettes say about the number of clusters and whether they are real."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypedDict

import numpy as np
from numpy.random import RandomState
from scipy.spatial.distance import pdist, squareform
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from nearkin.cluster.null_model import null_table
from nearkin.embedding.base import Embedding
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.progress import listening, stage
from nearkin.table.rows import Rows, group_equal_rows

N_STARTS, _NULL_STARTS = 10, 4
_N_NULL_TABLES = 3
# A silhouette must beat chance by this share of it, plus one that shrinks as the root of the rows.
_MARGIN, _SAMPLING_MARGIN = 0.1, 2.5


class Trial(TypedDict):
    """k-means' silhouette for one number of clusters, and the best of the null model's tables."""

    n_clusters: int
    silhouette: float
    chance_silhouette: float


def draw_seed(random: RandomState) -> int:
    return int(random.randint(2**31 - 1))


def count_distinct(points: Floats) -> int:
    return len(group_equal_rows(points)[0]) - 1


def k_means(points: Floats, k: int, start: int | Floats, seed: int) -> tuple[Floats, Ints]:
    """Centres and labels: the best of so many random starts, or from these centres."""
    init, n_init = ("k-means++", start) if isinstance(start, int) else (start, 1)
    # Points that differ only by rounding may leave a cluster empty, which callers allow for.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fitted = KMeans(k, init=init, n_init=n_init, random_state=seed).fit(points)
    return fitted.cluster_centers_, fitted.labels_


def silhouette(distances: Floats, labels: Ints) -> float:
    """The mean silhouette; 0 for a single cluster. One product is far quicker than scikit-learn."""
    _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        return 0.0
    is_own = labels[:, None] == np.arange(len(sizes))
    sums, n_others = distances @ is_own, sizes[labels] - 1
    own, nearest = sums[is_own] / n_others.clip(1), np.where(is_own, np.inf, sums / sizes).min(1)
    return float(np.mean((n_others > 0) * (nearest - own) / np.maximum(own, nearest).clip(1e-300)))


def is_real(silhouette: Any, by_chance: Any, n_rows: int) -> Any:
    """Whether a silhouette clearly beats the null model's."""
    return silhouette > by_chance * (1 + _MARGIN + _SAMPLING_MARGIN / np.sqrt(n_rows))


def run_trials(
    embedding: Embedding, sample: Rows, points: Floats, numbers: Sequence[int], random: RandomState
) -> tuple[list[Trial], list[Floats]]:
    """A trial for each number of clusters, and its centres."""
    advance = stage("Judging the clusters", 1 + _N_NULL_TABLES)
    centres, found = _silhouettes(points, numbers, N_STARTS, draw_seed(random))
    advance(1)
    metric, by_chance = embedding.metric_, np.zeros(len(numbers))
    for _ in range(_N_NULL_TABLES):
        rows = null_table(sample, metric, random)
        with listening(None):
            embedded = clone(embedding)._fit_encoded(metric, rows)._embed(rows)
        _, of_null = _silhouettes(embedded, numbers, _NULL_STARTS, draw_seed(random))
        by_chance = np.maximum(by_chance, of_null)
        advance(1)
    trials = [
        Trial(n_clusters=k, silhouette=own, chance_silhouette=chance)
        for k, own, chance in zip(numbers, found.tolist(), by_chance.tolist(), strict=True)
    ]
    return trials, centres


def best_trial(trials: list[Trial], n_rows: int, preferred: Callable[[], int | None]) -> int:
    """The position of the preferred trial, if it passes, or else of the best.

    As with Tibshirani's gap statistic, the best is the one that beats the null model by most, or
    the highest if none does. The highest alone often merges neighbouring clusters, since two
    halves score well in any table.
    """
    found, by_chance = np.array([(t["silhouette"], t["chance_silhouette"]) for t in trials]).T
    passes = is_real(found, by_chance, n_rows)
    if passes.sum() > 1 and (position := preferred()) is not None and passes[position]:
        return position
    return int(np.argmax(np.where(passes, found - by_chance, -np.inf) if passes.any() else found))


def _silhouettes(
    points: Floats, numbers: Sequence[int], n_starts: int, seed: int
) -> tuple[list[Floats], Floats]:
    """Centres and silhouette for each number of clusters, or for as many as the points allow."""
    distances, most = squareform(pdist(points)), count_distinct(points)
    fits = [k_means(points, min(k, most), n_starts, seed) for k in numbers]
    return [centres for centres, _ in fits], np.array(
        [silhouette(distances, labels) for _, labels in fits]
    )
