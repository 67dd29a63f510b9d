"""Neighbour features as the columns of a file."""

from typing import Any

import polars as pl

from nearkin.files.reading import Table
from nearkin.runtime.arrays import Floats
from nearkin.supervised.features import NeighborFeatures
from nearkin.supervised.twins import Identities
from nearkin.table.columns import as_label
from nearkin.table.rows import rows_equal


def feature_columns(estimator: NeighborFeatures, values: Floats) -> pl.DataFrame:
    """Return features under their names, with each class as its label."""
    model = estimator.model_
    columns = named_columns(values, model.column_names)
    if model.target.classes is None:
        return columns
    labels = class_labels(estimator)
    return columns.with_columns(
        labels.gather(column.cast(pl.Int64)).alias(column.name)
        for column in columns
        if column.name.startswith(("kin_nearest", "kin_mode_"))
    )


def class_labels(estimator: Any) -> pl.Series:
    """Return the classes as a file should hold them: 1, not 1.0."""
    return pl.Series([as_label(label) for label in estimator.classes_], strict=False)


def equals_training_rows(estimator: NeighborFeatures, inputs: pl.DataFrame, start: int) -> bool:
    """Whether these rows are those of the training table from position `start` on."""
    schema = estimator.metric_.schema_
    known = estimator.model_.rows.take(slice(start, start + len(inputs)))
    if len(known) != len(inputs):
        return False
    identity = Identities(estimator.metric_).of_table(inputs)
    return bool(rows_equal(identity, known.identity(schema.set_columns)).all())


def note_copies(estimator: NeighborFeatures, block: Table) -> None:
    """Point out rows that may see their own targets, in a file made mostly of training rows."""
    if not (estimator.uses_twins and estimator.twins.has_copies):
        return
    identity = Identities(estimator.metric_).of_table(block.inputs)
    n_twins, n_copies = estimator.twins.count_equals(identity)
    if 2 * (n_twins + n_copies) >= len(block):
        block.source.note(
            "some rows equal several training rows, and see all their targets; if they are "
            "training rows, train on the values that features wrote for them",
            n_copies,
            "row",
        )


def named_columns(values: Floats, names: list[str]) -> pl.DataFrame:
    """Return a matrix as a frame."""
    return pl.DataFrame(values, schema=names, orient="row")
