"""k-means, and what its silhouettes say about the number of clusters and whether they are real."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import pdist, squareform
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score

from nearkin.runtime.arrays import Floats, Ints
from nearkin.table.rows import group_equal_rows

# A silhouette must beat chance by this share of it, plus one that shrinks as the root of the rows.
_MARGIN, _SAMPLING_MARGIN = 0.1, 2.5


def count_distinct(points: Floats) -> int:
    return len(group_equal_rows(points)[0]) - 1


def k_means(points: Floats, k: int, start: int | Floats, seed: int) -> tuple[Floats, Ints]:
    """Centres and labels: the best of so many random starts, or from these centres."""
    init, n_init = ("k-means++", start) if isinstance(start, int) else (start, 1)
    fitted = KMeans(k, init=init, n_init=n_init, random_state=seed).fit(points)
    return fitted.cluster_centers_, fitted.labels_


def silhouette(distances: Floats, labels: Ints) -> float:
    """The mean silhouette; 0 for a single cluster, or a cluster for each row."""
    if not 1 < len(np.unique(labels)) < len(labels):
        return 0.0
    return float(silhouette_score(distances, labels, metric="precomputed"))


def trials(
    points: Floats, candidates: Sequence[int], n_starts: int, seed: int
) -> tuple[list[Floats], Floats]:
    """Centres and silhouette for each number of clusters, or for as many as the points allow."""
    distances, most = squareform(pdist(points)), count_distinct(points)
    fits = [k_means(points, min(k, most), n_starts, seed) for k in candidates]
    return [centres for centres, _ in fits], np.array(
        [silhouette(distances, labels) for _, labels in fits]
    )


def margin(n_rows: int) -> float:
    """How many times its value by chance a silhouette must be for the clusters to be real."""
    return float(1 + _MARGIN + _SAMPLING_MARGIN / np.sqrt(n_rows))


def best_trial(silhouettes: Floats, by_chance: Floats, n_rows: int) -> int:
    """The trial that beats chance by most, or the highest if none does.

    The highest alone often merges neighbouring clusters: two halves score well in any table.
    """
    is_real = silhouettes > by_chance * margin(n_rows)
    gains = np.where(is_real, silhouettes - by_chance, -np.inf)
    return int(np.argmax(gains if is_real.any() else silhouettes))
