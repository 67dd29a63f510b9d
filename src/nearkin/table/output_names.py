"""What predictions are called as columns, in a file and in a Dask frame alike."""

from collections.abc import Iterable
from typing import Any

from nearkin.table.cells import as_label

CLUSTER = "kin_cluster"
PREDICTION = "kin_prediction"


def probability_names(classes: Iterable[Any]) -> list[str]:
    return [f"kin_probability_{as_label(label)}" for label in classes]
