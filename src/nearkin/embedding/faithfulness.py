"""How well an embedding keeps the distances among some rows."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import squareform
from scipy.stats import spearmanr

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
    matrices = squareform(true), squareform(embedded)
    for matrix in matrices:
        np.fill_diagonal(matrix, np.inf)
    n_rows = len(matrices[0])
    k = min(n_neighbors, n_rows - 1)
    ratios = embedded[true > 0] / true[true > 0]
    return Faithfulness(
        _rank_correlation(true, embedded),
        _stress(true, embedded),
        _spread(ratios, 0.0),
        _spread(ratios, 0.05),
        recall(*matrices, k),
        k,
        n_rows,
    )


def recall(true: Floats, embedded: Floats, k: int) -> float:
    """As `Faithfulness.recall`, from two matrices with a row for each query."""
    reach = np.partition(true, k - 1, axis=1)[:, k - 1 : k]
    found = np.argsort(embedded, axis=1, kind="stable")[:, :k]
    return float(np.mean(np.take_along_axis(true, found, axis=1) <= reach))


def _rank_correlation(true: Floats, embedded: Floats) -> float:
    # Equal distances have no order, which only equal embedded distances keep.
    is_flat = [np.ptp(each) <= 1e-9 * each.max() for each in (true, embedded)]
    return float(all(is_flat) if any(is_flat) else spearmanr(true, embedded).statistic)


def _stress(true: Floats, embedded: Floats) -> float:
    if not (true.any() and embedded.any()):
        return float(true.any() or embedded.any())
    true, embedded = true / true.max(), embedded / embedded.max()
    errors = true - embedded * (true @ embedded / (embedded @ embedded))
    return float(np.sqrt(errors @ errors / (true @ true)))


def _spread(ratios: Floats, tail: float) -> float:
    if not len(ratios):
        return 1.0
    low, high = np.quantile(ratios, [tail, 1 - tail])
    return float(high / low) if low > 0 else np.inf
