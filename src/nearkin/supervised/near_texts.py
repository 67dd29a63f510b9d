"""Texts that are one text but for an edit or a cut, found in about linear time.

MinHash and rare words give candidate pairs, whose keywords are then compared.

See Broder (1997), On the resemblance and containment of documents.
"""

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from nearkin.runtime.arrays import Floats, Ints, blocks
from nearkin.supervised.copies import MIN_CELL
from nearkin.table.rows import SetPool

_N_HASHES = 16  # finds 99% of the pairs that share half of their words
_MIN_KEYWORDS = 8  # fewer are a title, which similar things share
_CONTAINMENT = 0.85  # of the shorter text's keywords; one of the fewest may differ
_BLOCK_PAIRS = 50_000


def near_duplicates(cells: Floats, sets: SetPool) -> Ints:
    """Pairs of rows, of which one has nearly all the keywords of the other.

    Many texts that are all alike follow a template, and are no copies.
    """
    rows = np.flatnonzero(~np.isnan(cells))
    rows = rows[np.diff(sets.starts)[cells[rows].astype(np.int64)] >= _MIN_KEYWORDS]
    if len(rows) < 2:
        return np.empty((0, 2), np.int64)
    pool = csr_array((np.ones(len(sets.members), np.int8), sets.members, sets.starts))
    keywords = pool[cells[rows].astype(np.int64)]
    sizes = np.diff(keywords.indptr)

    pairs = np.unique(np.vstack([*_by_hashes(keywords), _by_rare_words(keywords)]), axis=0)
    n_shared = np.empty(len(pairs))
    for block in blocks(len(pairs), _BLOCK_PAIRS):
        one, other = pairs[block].T
        n_shared[block] = np.diff((keywords[one] * keywords[other]).indptr)
    pairs = pairs[n_shared >= _CONTAINMENT * sizes[pairs].min(axis=1)]

    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(rows), len(rows)))
    components = connected_components(graph, directed=False)[1]
    is_few = np.bincount(components)[components[pairs[:, 0]]] < MIN_CELL
    found: Ints = rows[pairs[is_few]]
    return found


def _by_hashes(keywords: csr_array) -> list[Ints]:
    """Rows that agree in two hashes, and stand next to each other when sorted by those and more."""
    random = np.random.default_rng(0)
    hashes = []
    for _ in range(_N_HASHES):
        ranks = random.permutation(keywords.shape[1])
        hashes.append(np.minimum.reduceat(ranks[keywords.indices], keywords.indptr[:-1]))
    pairs = []
    for start in range(_N_HASHES):
        first, second, third, fourth = (hashes[(start + i) % _N_HASHES] for i in range(4))
        order = np.lexsort((fourth, third, second, first))
        same = np.flatnonzero((np.diff(first[order]) == 0) & (np.diff(second[order]) == 0))
        pairs.append(np.column_stack([order[same], order[same + 1]]))
    return pairs


def _by_rare_words(keywords: csr_array) -> Ints:
    """Rows that share a rare word. That finds the short start of a long text, which hashes miss."""
    by_word = keywords.T.tocsr()
    counts = np.diff(by_word.indptr)
    words = np.repeat(np.arange(len(counts)), counts)
    same = np.flatnonzero((np.diff(words) == 0) & (counts[words[1:]] < MIN_CELL))
    return np.column_stack([by_word.indices[same], by_word.indices[same + 1]])
