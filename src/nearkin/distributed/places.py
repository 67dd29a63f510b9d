"""Whether a table in parts is the whole training table, in order.

Only then may a row that has copies be given the values of one of them.
"""

from collections.abc import Sequence

import numpy as np

from nearkin.distributed.partitions import require_repeated, starts_of
from nearkin.distributed.stacking import digest
from nearkin.runtime.arrays import Floats
from nearkin.supervised.features import NeighborFeatures
from nearkin.supervised.twins import Identities
from nearkin.table.frames import Table
from nearkin.table.rows import rows_equal


def needs_places(features: object) -> bool:
    """Whether the values of a row can depend on its place in the table."""
    return (
        isinstance(features, NeighborFeatures) and features.uses_twins and features.twins.has_copies
    )


def training_starts(
    features: NeighborFeatures, lengths: Sequence[int], digests: Sequence[str]
) -> list[int | None]:
    """Where each part begins in the training table; None for all, unless they make it up."""
    identity, starts = features.twins.identity, starts_of(lengths).tolist()
    is_whole = starts[-1] == len(identity) and all(
        digest(identity[start : start + length]) == expected
        for start, length, expected in zip(starts[:-1], lengths, digests, strict=True)
    )
    return starts[:-1] if is_whole else [None] * len(lengths)


def part_values(features: NeighborFeatures, table: Table, start: int | None) -> Floats:
    """The features that a part has within its table; `start` is from `training_starts`."""
    schema, twins = features.metric_.schema_, None
    rows = schema.encode(table, type(features).__name__)
    if features.uses_twins:
        identity = Identities(features.metric_).of(rows)
        if start is None:
            twins = features.twins.find_each(identity)
        else:
            own = features.twins.identity[start : start + len(rows)]
            require_repeated(len(own) == len(rows) and bool(rows_equal(identity, own).all()))
            twins = np.arange(start, start + len(rows))
    return features.values_of(rows, features.views_of(table, rows, None, twins), twins)
