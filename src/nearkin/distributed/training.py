"""`fit_transform` of a partitioned table."""

from collections.abc import Hashable
from copy import deepcopy
from typing import Any, NamedTuple

import dask
import numpy as np
import pandas as pd
from dask.dataframe.dispatch import concat
from sklearn.base import clone
from sklearn.utils import check_random_state

from nearkin.distributed.applying import feature_frame
from nearkin.distributed.folds import FoldWork, out_of_fold, require_room
from nearkin.distributed.partitions import check_frame, joined, require_repeated, starts_of
from nearkin.distributed.stacking import digest, stacked
from nearkin.distributed.survey import survey
from nearkin.distributed.tasks import Parcel, run, send
from nearkin.runtime.arrays import Floats
from nearkin.supervised.features import NeighborFeatures
from nearkin.supervised.recipe import Recipe
from nearkin.table.frames import Table, require_column
from nearkin.table.rows import Rows
from nearkin.table.schema import Schema


class _Layout(NamedTuple):
    """How partitions are read. `roles` are the target, and the group and the time if any."""

    schema: Schema
    roles: list[Hashable]


class _Part(NamedTuple):
    rows: Rows
    roles: Any
    digest: str


class _Outline(Table):
    """What is left of a table beside its encoding: every name, and its roles' cells."""

    def __init__(self, roles: Any, schema: Schema) -> None:
        super().__init__(roles)
        self.names = [*schema.names, roles.columns[0]]


def fit_transform(features: NeighborFeatures, ddf: Any, target: Hashable) -> Any:
    """Fit `features`, and return the training rows' out-of-fold features, computed by the workers.

    The values and the fitted estimator are those of `features.fit_transform` on the whole table.
    Every worker and the caller hold the table in its encoded form.

    Parameters
    ----------
    features : NeighborFeatures
        Fitted when the call returns.
    ddf : dask.dataframe.DataFrame
        The training table, with its target.
    target : column name

    Returns
    -------
    dask.dataframe.DataFrame
        With the index and the partitions of `ddf`, and with `keep_columns` its columns too.
    """
    if not isinstance(features, NeighborFeatures):
        raise TypeError(f"features must be a NeighborFeatures; got {features!r}.")
    columns = check_frame("ddf", ddf)
    roles = _roles(features, columns, target)
    Recipe.of(features.features, features.n_neighbors)  # a slip should not cost a reading
    kinds = features.new_metric().kinds
    parts = ddf.to_delayed()
    found = survey([dask.delayed(_inputs)(part, target) for part in parts], kinds)
    require_room(sum(found.lengths), len(found.schema.used))
    layout = send(_Layout(found.schema, roles))
    encoded = [dask.delayed(_encode)(part, layout) for part in parts]
    learning = dask.delayed(_learn)(send(_for_worker(features)), layout, *encoded)
    digests = dask.delayed(_digests)(*(part.digest for part in encoded))
    work, digests = run("Learning from the target", [learning, digests], verbose=features.verbose)
    values = out_of_fold(work, verbose=features.verbose)
    features.fit_model(work.compute().open().model, values.compute())
    names = features.model_.column_names
    first = found.schema.names if features.keep_columns else None
    starts = starts_of(found.lengths).tolist()
    outputs = [
        dask.delayed(_output)(part, layout, expected, values, start, names, first)
        for part, expected, start in zip(parts, digests.compute(), starts[:-1], strict=True)
    ]
    meta = feature_frame(ddf._meta, names, np.empty((0, len(names))), first)
    return joined(outputs, meta, ddf.optimize().divisions)


def _roles(features: NeighborFeatures, columns: Table, target: Hashable) -> list[Hashable]:
    if not isinstance(target, str | int | tuple):
        raise TypeError(
            f"target must be the name of a column, not a {type(target).__name__}. "
            "Add the target to the table with assign."
        )
    require_column(target, columns.names, "target")
    others = [name for name in columns.names if name != target]
    roles: list[Hashable] = [target]
    for parameter in ("group_column", "time_column"):
        if (name := getattr(features, parameter)) is not None:
            require_column(name, others, parameter)
            roles.append(name)
    return list(dict.fromkeys(roles))


def _for_worker(features: NeighborFeatures) -> NeighborFeatures:
    """A copy that learns the same model each time, so that lost work can be done again."""
    copy: NeighborFeatures = clone(features).set_params(n_jobs=1, verbose=False)
    random = check_random_state(features.random_state)
    copy.random_state = deepcopy(random)
    random.randint(2**31)  # the caller's generator moves on, as it does in a fit of its own
    return copy


def _inputs(frame: Any, target: Hashable) -> Any:
    return frame.drop(columns=[target])


def _encode(frame: Any, parcel: Parcel[_Layout]) -> _Part:
    schema, roles = parcel.open()
    rows = schema.encode(Table(_inputs(frame, roles[0])), "NeighborFeatures")
    # Rows that differ only in their target must not swap values either.
    labels = pd.util.hash_pandas_object(frame[roles].astype(str), index=False).to_numpy()
    cells = frame[roles].reset_index(drop=True)
    return _Part(rows, cells, digest(rows.identity(schema.set_columns), labels))


def _learn(
    parcel: Parcel[NeighborFeatures], layout: Parcel[_Layout], *parts: _Part
) -> Parcel[FoldWork]:
    features, (schema, roles) = clone(parcel.open()), layout.open()
    rows = stacked([part.rows for part in parts], schema.set_columns)
    cells = concat([part.roles for part in parts if len(part.rows)], uniform=True)
    problem = features.problem(_Outline(cells, schema), cells[roles[0]], None, (schema, rows))
    return Parcel(FoldWork(features.learn_model(problem)))


def _digests(*digests: str) -> list[str]:
    return list(digests)


def _output(
    frame: Any,
    layout: Parcel[_Layout],
    expected: str,
    values: Floats,
    start: int,
    names: list[str],
    first: list[Hashable] | None,
) -> Any:
    require_repeated(_encode(frame, layout).digest == expected)
    return feature_frame(frame, names, values[start : start + len(frame)], first)
