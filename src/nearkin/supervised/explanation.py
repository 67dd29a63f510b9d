"""The training rows behind a prediction."""

import numpy as np

from nearkin.metrics import distances
from nearkin.runtime.arrays import Array, Ints, blocks
from nearkin.supervised.fold_model import FoldModel
from nearkin.supervised.model import NeighborModel
from nearkin.supervised.training_set import Inputs
from nearkin.table.rows import Rows

_BLOCK_CELLS = 2000  # rows times outputs


def explained(model: NeighborModel, inputs: Inputs, most: int | None) -> dict[str, Array]:
    """The columns of `explain`, with classes as their positions."""
    if len(inputs):
        groups = model.fold_models(model.new_splits(inputs))
    else:  # any model gives the columns their types
        any_model, _ = next(model.fold_models(np.array([model.folds.full_split])))
        groups = iter([(any_model, np.empty(0, np.int64))])
    block_rows = max(1, _BLOCK_CELLS // model.data.target.n_outputs)
    parts = []
    for fold_model, members in groups:
        for block in blocks(len(members), block_rows):
            own = members[block]
            parts.append(_explained(model, fold_model, inputs.rows.take(own), own, most))
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    order = np.argsort(columns["query"], kind="stable")
    return {name: values[order] for name, values in columns.items()}


def _explained(
    model: NeighborModel, fold_model: FoldModel, rows: Rows, positions: Ints, most: int | None
) -> dict[str, Array]:
    data = model.data
    expanded = model.shared.expand(rows)
    expanded_points = model.shared.expanded.space.project(expanded)
    estimate, baseline, kriged, parts = fold_model.decompose(expanded, expanded_points)
    # The output to explain is that of the predicted class. Two classes share one, with a sign.
    outputs = estimate.argmax(axis=1)
    predicted = outputs
    signs = np.ones(len(rows))
    if data.target.n_classes == 2:
        predicted = np.where(estimate[:, 0] > 0, 1, 0)
        signs = np.where(predicted == 1, 1.0, -1.0)
    every = np.arange(len(rows))
    own_parts = signs[:, None] * parts[every, :, outputs]

    # A row that is near under several distances stands once.
    is_found = np.isfinite(kriged.distances)
    pair_codes = every[:, None] * len(data) + kriged.neighbors
    pairs, places = np.unique(pair_codes[is_found], return_inverse=True)
    weights = np.bincount(places, kriged.weights[is_found])
    contributions = np.bincount(places, own_parts[is_found])

    queries, neighbors = np.divmod(pairs, len(data))
    order = np.lexsort((-np.abs(contributions), queries))
    if most is not None:
        ranks = np.arange(len(order)) - np.searchsorted(queries, queries)
        order = order[ranks < most]
    queries = queries[order]
    neighbors = neighbors[order]
    points = data.space.project(rows)
    columns = {
        "query": positions[queries],
        "neighbor": neighbors,
        "distance": distances.paired(
            data.space.geometry, points.take(queries), data.points.take(neighbors)
        ),
        "target": data.target.values[neighbors],
        "weight": weights[order],
        "contribution": contributions[order],
        "trend": (signs * baseline[every, outputs])[queries],
    }
    if data.target.n_classes:
        columns["predicted"] = predicted[queries]
    return columns
