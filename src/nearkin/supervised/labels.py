"""What names a training row when it is shown as a comparable."""

from typing import Any

import narwhals as nw
import numpy as np

from nearkin.runtime.arrays import Array, Ints
from nearkin.runtime.messages import InputError, Setting
from nearkin.runtime.state import Node, read_labels
from nearkin.table.fields import written
from nearkin.table.frames import Table, as_column


def training_labels(table: Table, labels: Any) -> Array:
    """What names the training rows: whole numbers, or else text, which every file can hold."""
    if labels is None:
        own = table.labels()
        if own.dtype.kind == "i" and not getattr(own, "hasnans", False):
            return np.array(own, np.int64)
        labels = [str(each) if isinstance(each, tuple) else each for each in own]
    column = as_column(labels, "labels")
    if len(column) != table.n_rows:
        raise InputError(
            f"X has {table.n_rows} rows but ",
            Setting("labels"),
            f" has {len(column)}. Give one a row.",
        )
    codes, cells = column.coded
    is_whole = column.families == {"number"} and not column.n_missing
    if is_whole and all(cell % 1 == 0 and abs(cell) < 2**53 for cell in cells):
        return np.array(cells, np.int64)[codes]
    return np.array([*map(written, cells), None], object)[codes]


def label_column(table: Table, labels: Array, rows: Ints, is_found: Any = True) -> Any:
    """Some rows' labels for a frame of the table's library, missing where no row `is_found`."""
    if labels.dtype != object and np.all(is_found):
        return labels[rows]
    cells = np.where(is_found, labels[rows].astype(object), np.array(None)).tolist()
    if labels.dtype == object:
        return table.text_column(cells)
    backend: Any = table.library
    if backend == "pandas":
        return nw.get_native_namespace(table.new_frame({})).array(cells, "Int64")
    return nw.new_series("", cells, nw.Int64, backend=backend)


def save_labels(labels: Array) -> dict[str, Any] | None:
    if labels.dtype == object:
        return {"whole": None, "text": labels.tolist()}
    if (labels == np.arange(len(labels))).all():
        return None
    return {"whole": labels, "text": None}


def load_labels(node: Node | None, n_rows: int) -> Array:
    if node is None:
        return np.arange(n_rows)
    if whole := node.optional("whole"):
        return whole.integers(n_rows, low=-(2**63), below=2**63 - 1)
    texts = read_labels(node["text"], (str, type(None)))
    node["text"].require(len(texts) == n_rows, "name each training row")
    return np.array(texts, object)
