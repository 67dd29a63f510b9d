"""The background of Shapley values: a few training rows that stand for the whole table.

They are *support points*, which have the least energy distance to the table. Under Gower's distance
that matches each column's distribution, far better than a random sample of their number would. See
Mak and Joseph (2018), Support points.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array, vstack

from nearkin.metrics import distances
from nearkin.runtime.arrays import Floats, Ints
from nearkin.supervised.comparables import Comparables
from nearkin.supervised.model import NeighborModel
from nearkin.supervised.terms import RowsWithTexts, Texts, texts_of
from nearkin.table.rows import Rows, SetPool

N_BACKGROUND_ROWS = 16
_N_CANDIDATES = 500
_N_REFERENCE_ROWS = 2000
_N_PASSES = 3  # the first chooses the rows, and the others exchange them


def background_rows(model: NeighborModel) -> Ints:
    """Their positions among the training rows."""
    search = Comparables(model).search(model.folds.full_split)
    reference = search.visible[:_N_REFERENCE_ROWS]
    if len(reference) <= N_BACKGROUND_ROWS:
        return reference
    points = search.space.project(model.data.rows.take(reference))
    by_cells = distances.matrix(search.space.geometry, points.take(slice(_N_CANDIDATES)), points)
    by_cells = np.nan_to_num(by_cells, nan=1.0)  # two rows that share no column
    # The targets count too, so that the background's mean prediction is about the table's.
    targets = model.data.target.values[reference]
    by_target = np.abs(targets[:_N_CANDIDATES, None] - targets)
    if model.data.target.n_classes:
        by_target = np.sign(by_target)
    both = by_cells / (by_cells.mean() or 1) + by_target / (by_target.mean() or 1)
    chosen: Ints = reference[_support_points(both)]
    return chosen


def _support_points(gaps: Floats) -> list[int]:
    """From the distances of the candidates to all rows, of which they are the first."""
    to_table = gaps.mean(axis=1)
    chosen: list[int] = []
    for _ in range(_N_PASSES * N_BACKGROUND_ROWS):
        if len(chosen) == N_BACKGROUND_ROWS:
            del chosen[0]
        to_chosen = gaps[:, chosen].sum(axis=1) / (len(chosen) + 1)
        chosen.append(int(np.argmin(to_table - to_chosen)))
    return chosen


def stacked(first: Rows, second: Rows, set_columns: Sequence[int]) -> Rows:
    """Rows of two tables as one table, which holds only their own sets and texts."""
    top = first.detached(np.arange(len(first)), set_columns)
    bottom = second.detached(np.arange(len(second)), set_columns)
    bottom.values[:, set_columns] += top.sets.n_sets
    values = np.vstack([top.values, bottom.values])
    starts = np.append(top.sets.starts, bottom.sets.starts[1:] + len(top.sets.members))
    sets = SetPool(starts, np.append(top.sets.members, bottom.sets.members))
    texts = {j: _stacked_texts(own, texts_of(second)[j]) for j, own in texts_of(first).items()}
    return RowsWithTexts(values, sets, texts) if texts else Rows(values, sets)


def _stacked_texts(first: Texts, second: Texts) -> Texts:
    missing = first.tfidf[[-1]]
    tfidf = csr_array(vstack([first.tfidf[first.places], second.tfidf[second.places], missing]))
    is_missing = np.append(first.is_missing, second.is_missing)
    return Texts(tfidf, np.where(is_missing, len(is_missing), np.arange(len(is_missing))))


def recombined(rows: Rows, sources: Ints) -> Rows:
    """New rows, whose cell (i, j) is the one that row `sources[i, j]` has in column j."""
    values = np.take_along_axis(rows.values, sources, axis=0)
    if not isinstance(rows, RowsWithTexts):
        return replace(rows, values=values)
    texts = {j: own.take(sources[:, j]) for j, own in rows.texts.items()}
    return replace(rows, values=values, texts=texts)
