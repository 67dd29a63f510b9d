"""The rows that a page holds: a sample as large as fits, with its exact nearest rows."""

import base64
import json
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from nearkin.reporting.cells import colouring
from nearkin.reporting.subject import ReportData, ShownColumn
from nearkin.runtime.arrays import Floats, Ints
from nearkin.search.similar import RowSearch

# With the rest of the page these stay under 15 MB, and within what a phone can unpack.
_PACKED_BYTES, _UNPACKED_BYTES = 9_000_000, 30_000_000
_PLACE_BYTES = 16  # a row's coordinates in one view, which are added later
_TRIAL_CELLS = 50_000
_WHOLE = 1000  # parts are thousandths of their distance


@dataclass(frozen=True)
class PageRows:
    """`positions` lists the map's `n_mapped` rows, then those that are only their neighbours."""

    positions: Ints
    n_mapped: int
    data: dict[str, Any]


def pack(data: Any) -> str:
    """Compressed JSON in base64, in which no text can end the element that holds it."""
    return base64.b64encode(zlib.compress(_as_json(data))).decode()


def choose_sample(subject: ReportData, views: list[RowSearch], wanted: Ints, k: int) -> PageRows:
    """As many of the wanted rows as fit, from the first on, with their `k` nearest in each view."""
    size = max(2, _TRIAL_CELLS // (len(subject.columns) * (k + 1)))
    has_overshot = False
    while True:  # how well cells compress shows only by trying
        sample = _gather(subject, views, wanted[:size], k)
        size, room = sample.n_mapped, _room(sample)
        if room >= 1 and (has_overshot or size == len(wanted) or room < 1.25):
            return sample
        if room < 1 and size == 2:
            raise ValueError(
                "These rows hold too much text for a report. Use fewer columns or neighbours."
            )
        has_overshot |= room < 1
        size = max(2, int(size * room * 0.9) + (room >= 1))


def _as_json(data: Any) -> bytes:
    return json.dumps(data, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()


def _room(sample: PageRows) -> float:
    """How many times the sample would fit."""
    packed = len(pack(sample.data)) + _PLACE_BYTES * len(sample.positions) * len(
        sample.data["views"]
    )
    return min(_PACKED_BYTES / packed, _UNPACKED_BYTES / len(_as_json(sample.data)))


def _gather(subject: ReportData, views: list[RowSearch], mapped: Ints, k: int) -> PageRows:
    n_rows = subject.table.n_rows
    searches = [view.nearest(mapped, k) for view in views]
    others = np.setdiff1d([found for _, found in searches], np.append(mapped, n_rows))
    positions = np.append(mapped, others)
    places = np.full(n_rows + 1, -1)
    places[positions] = np.arange(len(positions))
    data = {
        "positions": positions.tolist(),
        "nMapped": len(mapped),
        "k": k,
        "columns": [_column(subject, each, positions, len(mapped)) for each in subject.columns],
        "views": [
            {
                "neighbours": places[found].ravel().tolist(),
                "distances": [float(f"{d:.6g}") for d in np.where(found < n_rows, gaps, 0).flat],
                **_parts(subject, view, mapped, np.where(found < n_rows, found, 0)),
            }
            for view, (gaps, found) in zip(views, searches, strict=True)
        ],
    }
    return PageRows(positions, len(mapped), data)


def _parts(subject: ReportData, view: RowSearch, mapped: Ints, found: Ints) -> dict[str, Any]:
    """Whether each column of the page is used, and its part in each neighbour's distance."""
    ranks = [view.parts(mapped, of_rank) for of_rank in found.T]
    parts = [[*own.values(), *([] if joint is None else [joint])] for own, joint in ranks]
    shares = _shares(np.stack(parts, axis=-1)).reshape(len(parts[0]), -1).tolist()
    own = dict(zip(ranks[0][0], shares, strict=False))
    # A label or a target that was given as values may bear the name of a column.
    names = [each.field.name if each.field.is_used else None for each in subject.columns]
    used = [bool(view.metric.weights_.get(name)) for name in names]
    return {
        "used": used,
        "parts": [
            own.get(name) if is_used else None for name, is_used in zip(names, used, strict=True)
        ],
        "jointParts": shares[-1] if len(shares) > len(own) else None,
    }


def _shares(parts: Floats) -> Ints:
    """Along the first axis. A part that is not 0 never rounds to 0, which reads as a match."""
    parts = np.nan_to_num(parts)
    totals = parts.sum(axis=0)
    shares = np.rint(_WHOLE * parts / np.where(totals > 0, totals, 1))
    rounded: Ints = np.maximum(shares, parts > 0).astype(np.int64)
    return rounded


def _column(
    subject: ReportData, column: ShownColumn, positions: Ints, n_mapped: int
) -> dict[str, Any]:
    known: dict[str | None, int] = {}
    codes = [known.setdefault(text, len(known)) for text in subject.texts(column, positions)]
    return {
        "name": column.name,
        "roles": column.roles,
        "texts": list(known),
        "codes": codes,
        "colouring": colouring(column.cells, positions[:n_mapped]),
    }
