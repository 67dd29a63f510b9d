"""How well an embedding keeps the distances among some rows."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import squareform

from nearkin.runtime.arrays import Floats


class Faithfulness(NamedTuple):
    """Embedded distances against the metric's, over every pair of some rows.

    Attributes
    ----------
    spearman : float
        Their rank correlation; 1 is best.
    stress : float
        The root of the summed squared errors over the summed squared distances, once the
        embedding has been scaled to fit best; from 0, the best, to 1.
    distortion : float
        The largest ratio of embedded to true distance over the smallest; 1 is best. Infinite if
        two rows that differ fall on one point.
    typical_distortion : float
        The same for the 95th and 5th percentiles of the ratio.
    recall : float
        The share of a row's `n_neighbors` nearest in the embedding that are among its
        `n_neighbors` nearest under the metric, or tie with the last of them.
    n_neighbors : int
        How many nearest rows the recall is about.
    n_rows : int
        How many rows were compared.
    """

    spearman: float
    stress: float
    distortion: float
    typical_distortion: float
    recall: float
    n_neighbors: int
    n_rows: int


def measure_faithfulness(true: Floats, embedded: Floats, n_neighbors: int) -> Faithfulness:
    """Compare two lists of the distances among the same rows, in the order of SciPy's `pdist`."""
    true_matrix = squareform(true)
    embedded_matrix = squareform(embedded)
    # No row is its own neighbour.
    np.fill_diagonal(true_matrix, np.inf)
    np.fill_diagonal(embedded_matrix, np.inf)
    n_rows = len(true_matrix)
    n_neighbors = min(n_neighbors, n_rows - 1)
    ratios = embedded[true > 0] / true[true > 0]
    return Faithfulness(
        spearman=_rank_correlation(true, embedded),
        stress=_stress(true, embedded),
        distortion=_distortion(ratios, tail=0.0),
        typical_distortion=_distortion(ratios, tail=0.05),
        recall=recall(true_matrix, embedded_matrix, n_neighbors),
        n_neighbors=n_neighbors,
        n_rows=n_rows,
    )


def recall(true: Floats, embedded: Floats, k: int) -> float:
    """As `Faithfulness.recall`, from two matrices with a row for each query."""
    kth_distances = np.partition(true, k - 1, axis=1)[:, k - 1 : k]
    found = np.argsort(embedded, axis=1, kind="stable")[:, :k]
    return float(np.mean(np.take_along_axis(true, found, axis=1) <= kth_distances))


def _rank_correlation(true: Floats, embedded: Floats) -> float:
    # Equal distances have no order, which only equal embedded distances keep.
    are_constant = [np.ptp(each) <= 1e-9 * each.max() for each in (true, embedded)]
    if all(are_constant):
        return 1.0
    if any(are_constant):
        return 0.0
    return float(np.corrcoef(_mid_ranks(true), _mid_ranks(embedded))[0, 1])


def _mid_ranks(values: Floats) -> Floats:
    """As SciPy's `rankdata`, whose stable sort takes several times as long."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks: Floats = (np.cumsum(counts) - (counts - 1) / 2)[codes]
    return ranks


def _stress(true: Floats, embedded: Floats) -> float:
    """Kruskal's stress, at the scale of the embedding that fits best."""
    if not true.any() and not embedded.any():
        return 0.0
    if not true.any() or not embedded.any():
        return 1.0
    true = true / true.max()
    embedded = embedded / embedded.max()
    scale = true @ embedded / (embedded @ embedded)
    errors = true - embedded * scale
    return float(np.sqrt(errors @ errors / (true @ true)))


def _distortion(ratios: Floats, tail: float) -> float:
    """The largest ratio over the smallest, without this share of them at each end."""
    if not len(ratios):
        return 1.0
    low, high = np.quantile(ratios, [tail, 1 - tail])
    return float(high / low) if low > 0 else np.inf
