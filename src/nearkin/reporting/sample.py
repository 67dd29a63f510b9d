"""The rows that a page holds: a sample as large as fits, with its exact nearest rows."""

import base64
import json
import zlib
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nearkin.reporting.cells import colouring
from nearkin.reporting.data import ReportData, ShownColumn
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.messages import InputError
from nearkin.search.similar import RowSearch

_MAX_PACKED_BYTES = 9_000_000  # With the rest of the page, this stays under 15 MB.
_MAX_UNPACKED_BYTES = 30_000_000  # A phone must be able to unpack it.
_COORDINATE_BYTES = 16  # A row's place on one map is added later, and takes this much.
_FIRST_TRY_CELLS = 50_000
_PER_MILLE = 1000  # The page has each column's part of a distance in thousandths.


@dataclass(frozen=True)
class PageRows:
    """`positions` lists the map's `n_mapped` rows, then those that are only their neighbours.

    `script_data` has their cells and their neighbours, as the page's scripts read them.
    """

    positions: Ints
    n_mapped: int
    script_data: dict[str, Any]


def pack(script_data: Any) -> str:
    """Compressed JSON in base64, in which no text can end the element that holds it."""
    return base64.b64encode(zlib.compress(_as_json(script_data))).decode()


def _as_json(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()


def choose_sample(data: ReportData, searches: list[RowSearch], wanted: Ints, k: int) -> PageRows:
    """As many of the wanted rows as fit, from the first on, with their `k` nearest in each view.

    How well cells compress shows only by trying. So the sample grows while there is much room
    left, and once it has been too large, the first size that fits is taken.
    """
    size = max(2, _FIRST_TRY_CELLS // (len(data.columns) * (k + 1)))
    was_too_large = False
    while True:
        sample = _page_rows(data, searches, wanted[:size], k)
        room = _room(sample)
        size = int(sample.n_mapped * room * 0.9)
        if room >= 1:
            if was_too_large or sample.n_mapped == len(wanted) or room < 1.25:
                return sample
            size += 1  # A small sample must grow in spite of the rounding.
        elif sample.n_mapped == 2:
            raise InputError(
                "These rows hold too much text for a report. Use fewer columns or neighbours."
            )
        else:
            was_too_large = True
        size = max(2, size)


def _room(sample: PageRows) -> float:
    """How many times the sample would fit."""
    n_places = len(sample.positions) * len(sample.script_data["views"])
    packed = len(pack(sample.script_data)) + _COORDINATE_BYTES * n_places
    unpacked = len(_as_json(sample.script_data))
    return min(_MAX_PACKED_BYTES / packed, _MAX_UNPACKED_BYTES / unpacked)


def _page_rows(data: ReportData, searches: list[RowSearch], mapped: Ints, k: int) -> PageRows:
    # A slot that no row can fill holds the position `n_rows`.
    n_rows = data.table.n_rows
    nearest = [search.nearest(mapped, k) for search in searches]
    all_neighbors = [neighbors for _, neighbors in nearest]
    unmapped = np.setdiff1d(all_neighbors, np.append(mapped, n_rows))
    positions = np.append(mapped, unmapped)
    place_on_page = np.full(n_rows + 1, -1)
    place_on_page[positions] = np.arange(len(positions))

    views = []
    for search, (distances, neighbors) in zip(searches, nearest, strict=True):
        is_filled = neighbors < n_rows
        distances = np.where(is_filled, distances, 0)
        view = {
            "neighbours": place_on_page[neighbors].ravel().tolist(),
            "distances": [float(f"{distance:.6g}") for distance in distances.flat],
        }
        view |= _distance_parts(data, search, mapped, np.where(is_filled, neighbors, 0))
        views.append(view)
    script_data = {
        "positions": positions.tolist(),
        "nMapped": len(mapped),
        "k": k,
        "columns": [_column(data, column, positions, len(mapped)) for column in data.columns],
        "places": _places(data),
        "views": views,
    }
    return PageRows(positions, len(mapped), script_data)


def _places(data: ReportData) -> list[list[int]]:
    """Where the latitude and the longitude of each place stand among the page's columns."""
    shown = {each.field.name: j for j, each in enumerate(data.columns) if each.field.is_used}
    return [[shown[name] for name in place] for place in data.metric.space_.schema.places]


def _distance_parts(
    data: ReportData, search: RowSearch, mapped: Ints, neighbors: Ints
) -> dict[str, Any]:
    """Whether each column of the page is used, and its part in each neighbour's distance."""
    own_shares, joint_shares = _shares_by_column(search, mapped, neighbors)
    used = []
    parts = []
    for column in data.columns:
        name = column.field.compared_as
        is_used = column.is_of_table and bool(search.metric.weights_.get(name))
        used.append(is_used)
        parts.append(own_shares.get(name) if is_used else None)
    return {"used": used, "parts": parts, "jointParts": joint_shares}


def _shares_by_column(
    search: RowSearch, mapped: Ints, neighbors: Ints
) -> tuple[dict[Hashable, list[int]], list[int] | None]:
    """Each column's shares, by row and then by rank, and any that the numbers have jointly."""
    parts_by_rank = []
    for of_one_rank in neighbors.T:
        own, joint = search.parts(mapped, of_one_rank)
        parts = list(own.values())
        if joint is not None:
            parts.append(joint)
        parts_by_rank.append(parts)
    shares = _in_thousandths(np.stack(parts_by_rank, axis=-1))
    flat_shares = shares.reshape(len(shares), -1).tolist()
    joint_shares = None if joint is None else flat_shares.pop()
    return dict(zip(own, flat_shares, strict=True)), joint_shares


def _in_thousandths(parts: Floats) -> Ints:
    """Along the first axis. A part that is not 0 never rounds to 0, which reads as a match."""
    parts = np.nan_to_num(parts)
    totals = parts.sum(axis=0)
    shares: Ints = np.rint(_PER_MILLE * parts / np.where(totals > 0, totals, 1)).astype(np.int64)
    shares[(parts > 0) & (shares < 1)] = 1
    return shares.clip(min=0)


def _column(
    data: ReportData, column: ShownColumn, positions: Ints, n_mapped: int
) -> dict[str, Any]:
    """A column's distinct texts, each row's code among them, and its colours on the map."""
    texts = data.texts(column, positions)
    code_of = {text: code for code, text in enumerate(dict.fromkeys(texts))}
    return {
        "name": data.name_of(column),
        "roles": column.roles,
        "texts": list(code_of),
        "codes": [code_of[text] for text in texts],
        "colouring": colouring(column.cells, positions[:n_mapped]),
    }
