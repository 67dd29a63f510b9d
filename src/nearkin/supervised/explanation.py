"""The training rows behind a prediction."""

import numpy as np

from nearkin.metrics import distances
from nearkin.runtime.arrays import Array, Ints
from nearkin.supervised.model import NeighborModel
from nearkin.supervised.views import View
from nearkin.table.rows import Rows

_BLOCK_CELLS = 2000  # rows times outputs


def explained(model: NeighborModel, rows: Rows, views: Ints, most: int | None) -> dict[str, Array]:
    """The columns of `explain`, with classes as their positions."""
    step, blocks = max(1, _BLOCK_CELLS // model.target.n_outputs), []
    for view, members in model.views_of(views if len(views) else np.array([model.folds.full_view])):
        for start in range(0, len(members), step):
            own = members[start : start + step] if len(views) else members[:0]
            blocks.append(_explained(model, view, rows.take(own), own, most))
    order = np.argsort(np.concatenate([block["query"] for block in blocks]), kind="stable")
    return {name: np.concatenate([block[name] for block in blocks])[order] for name in blocks[0]}


def _explained(
    model: NeighborModel, view: View, rows: Rows, positions: Ints, most: int | None
) -> dict[str, Array]:
    points, every, n_training = (
        model.metric.space_.project(rows),
        np.arange(len(rows)),
        len(model.rows),
    )
    estimate, trend, kriged, parts = view.contributions(rows, points)
    outputs = predicted = estimate.argmax(axis=1)
    signs = np.ones(len(rows))
    if model.target.n_classes == 2:
        predicted = (estimate[:, 0] > 0) * 1
        signs = 2.0 * predicted - 1
    # A row that is near under several distances stands once.
    is_found = np.isfinite(kriged.distances)
    pairs, places = np.unique(
        (every[:, None] * n_training + kriged.neighbors)[is_found], return_inverse=True
    )
    own = signs[:, None] * parts[every, :, outputs]
    weights, contributions = (np.bincount(places, each[is_found]) for each in (kriged.weights, own))
    order = np.lexsort((-np.abs(contributions), pairs // n_training))
    queries, neighbors = np.divmod(pairs[order], n_training)
    if most is not None:
        is_shown = np.arange(len(order)) - np.searchsorted(queries, queries) < most
        order, queries, neighbors = order[is_shown], queries[is_shown], neighbors[is_shown]
    near = points.take(queries), model.training.points.take(neighbors)
    columns = {
        "query": positions[queries],
        "neighbor": neighbors,
        "distance": distances.paired(model.metric.space_.geometry, *near),
        "target": model.target.values[neighbors],
        "weight": weights[order],
        "contribution": contributions[order],
        "trend": (signs * trend[every, outputs])[queries],
    }
    return columns | ({"predicted": predicted[queries]} if model.target.n_classes else {})
