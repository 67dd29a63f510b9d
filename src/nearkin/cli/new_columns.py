"""The columns that a fitted estimator adds to a file."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TypeAlias

import numpy as np
import polars as pl

from nearkin.cli.feature_columns import (
    class_labels,
    equals_training_rows,
    feature_columns,
    named_columns,
    note_copies,
)
from nearkin.embedding.base import Embedding
from nearkin.embedding.clusters import EmbeddedKMeans
from nearkin.files.reading import Table
from nearkin.files.source import block_rows
from nearkin.runtime.arrays import Floats
from nearkin.supervised.features import NeighborFeatures
from nearkin.supervised.predictors import NeighborClassifier, NeighborRegressor
from nearkin.table.estimator import CLUSTER, PREDICTION, probability_names

Estimator: TypeAlias = (
    NeighborFeatures | NeighborRegressor | NeighborClassifier | Embedding | EmbeddedKMeans
)


def new_columns(estimator: Estimator, inputs: pl.DataFrame) -> pl.DataFrame:
    """Return the new columns of rows that have been typed."""
    if isinstance(estimator, NeighborFeatures):
        return feature_columns(estimator, estimator.transform(inputs))
    if isinstance(estimator, Embedding):
        return coordinate_columns(estimator, estimator.transform(inputs))
    if isinstance(estimator, EmbeddedKMeans):
        return pl.DataFrame({CLUSTER: estimator.predict(inputs)})
    if isinstance(estimator, NeighborRegressor):
        return pl.DataFrame({PREDICTION: estimator.predict(inputs)})
    shares, labels = estimator.predict_proba(inputs), class_labels(estimator)
    names = probability_names(estimator.classes_)
    predicted = labels.gather(shares.argmax(axis=1)).alias(PREDICTION)
    return pl.DataFrame([predicted, *named_columns(shares, names)])


def coordinate_columns(embedding: Embedding, values: Floats) -> pl.DataFrame:
    """Return coordinates under their names, without the padding of zeros."""
    width = max(1, embedding.n_components_)
    return named_columns(values[:, :width], list(embedding.get_feature_names_out()[:width]))


def block_columns(
    estimator: Estimator, blocks: Iterable[Table]
) -> Iterator[tuple[Table, pl.DataFrame]]:
    """Yield each block of a file with the columns that it would get as part of the whole.

    Copies of a training row can be told apart only by their place in the whole training table.
    So blocks wait for as long as the file may be that table, which the model holds anyway.
    """
    if isinstance(estimator, Embedding):  # its columns may far outnumber the file's
        n_rows = block_rows(estimator.n_features_out_)
        blocks = (part for block in blocks for part in block.parts(n_rows))
    blocks, waiting = iter(blocks), list[Table]()
    if isinstance(estimator, NeighborFeatures) and estimator.uses_twins:
        done = 0
        for block in blocks:
            waiting.append(block)
            if not equals_training_rows(estimator, block.inputs, done):
                break
            done += len(block)
        else:
            if done == len(estimator.model_.rows):
                yield from _out_of_fold(estimator, waiting)
                return
    for block in chain((waiting.pop(0) for _ in range(len(waiting))), blocks):
        if isinstance(estimator, NeighborFeatures):
            note_copies(estimator, block)
        yield block, new_columns(estimator, block.inputs)


def _out_of_fold(
    estimator: NeighborFeatures, blocks: list[Table]
) -> Iterator[tuple[Table, pl.DataFrame]]:
    values = estimator.out_of_fold_
    if values is None:
        values = estimator.out_of_fold(estimator.model_)
    parts = np.split(values, np.cumsum([len(block) for block in blocks[:-1]], dtype=np.int64))
    for block, part in zip(blocks, parts, strict=True):
        yield block, feature_columns(estimator, part)
