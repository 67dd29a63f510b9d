"""The columns beside a predicted row: its reasons and its comparables."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from nearkin.runtime.arrays import Array
from nearkin.supervised.comparables import Found
from nearkin.supervised.contributions import Contributions
from nearkin.supervised.labels import label_column
from nearkin.supervised.targets import Target
from nearkin.table.columns import as_label
from nearkin.table.frames import Table
from nearkin.table.records import number_column

BASELINE_COLUMN = "kin_baseline"


def reason_columns(table: Table, found: Contributions, n_reasons: int) -> dict[str, Any]:
    """The baseline, and the name and the size of each row's largest contributions."""
    titles = np.array([str(title) for title in found.titles], object)
    largest = np.argsort(-np.abs(found.values), axis=1, kind="stable")[:, :n_reasons]
    sizes = np.take_along_axis(found.values, largest, axis=1)
    columns: dict[str, Any] = {BASELINE_COLUMN: found.baselines}
    for slot in range(largest.shape[1]):
        is_reason = sizes[:, slot] != 0
        columns[f"kin_reason_{slot + 1}"] = label_column(table, titles, largest[:, slot], is_reason)
        columns[f"kin_contribution_{slot + 1}"] = sizes[:, slot]
    return columns


def comparable_columns(table: Table, found: Found, labels: Array, target: Target) -> dict[str, Any]:
    """The label and the target of each row's comparables."""
    columns = {}
    for slot, rows in enumerate(found.rows.T):
        is_found = np.isfinite(found.distances[:, slot])
        name = f"kin_comparable_{slot + 1}"
        columns[name] = label_column(table, labels, rows, is_found)
        targets = np.where(is_found, target.values[rows], np.nan)
        if target.classes is None:
            columns[f"{name}_target"] = number_column(table, targets)
        else:
            codes = np.nan_to_num(targets).astype(np.int64)
            columns[f"{name}_target"] = label_column(
                table, _as_labels(target.classes), codes, is_found
            )
    return columns


def amount_columns(names: Iterable[str]) -> list[str]:
    """Those of a regressor's new columns that are in its target's units."""
    return [name for name in names if not re.fullmatch(r"kin_(comparable|reason)_\d+", name)]


def _as_labels(classes: Array) -> Array:
    """Whole numbers, or else text."""
    labels = [as_label(each) for each in classes]
    if all(type(label) is int and abs(label) < 2**63 for label in labels):
        return np.array(labels, np.int64)
    return np.array([str(label) for label in labels], object)
