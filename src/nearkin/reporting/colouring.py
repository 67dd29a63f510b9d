"""The few groups into which a column divides the map's points."""

from typing import TypedDict

import numpy as np

from nearkin.reporting.cells import LONGEST_NAME, Cells, by_frequency, short
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.messages import counted

_MOST_GROUPS = 8
_N_BANDS = 6


class Colouring(TypedDict):
    """Each row's position in `names`, or -1 for a hole. With `pooled`, the last name is a rest."""

    names: list[str]
    codes: list[int]
    ordered: bool
    pooled: bool


def colouring(cells: Cells, positions: Ints) -> Colouring:
    """Bands of about equal size for an ordered column; otherwise its commonest levels."""
    values = cells.values[positions]
    is_present = ~np.isnan(values)
    codes, pooled = np.full(len(values), -1), False
    if cells.is_ordered:
        names, codes[is_present] = _bands(cells, values[is_present])
    else:
        levels, ranks = by_frequency(values[is_present])
        names = [short(cells.write(level), LONGEST_NAME) for level in levels[:_MOST_GROUPS]]
        codes[is_present] = np.minimum(ranks, _MOST_GROUPS - 1)
        if pooled := len(levels) > _MOST_GROUPS:
            names[-1] = counted(len(levels) - _MOST_GROUPS + 1, "other")
    return Colouring(names=names, codes=codes.tolist(), ordered=cells.is_ordered, pooled=pooled)


def _bands(cells: Cells, present: Floats) -> tuple[list[str], Ints]:
    levels, codes, counts = np.unique(present, return_inverse=True, return_counts=True)
    bands = np.arange(len(levels))
    if len(levels) > _MOST_GROUPS:
        # By mid-rank, so that a value which fills most rows has a band to itself.
        middles = (np.cumsum(counts) - counts / 2) / len(present)
        bands = np.unique((middles * _N_BANDS).astype(np.int64), return_inverse=True)[1]
    members = (levels[bands == band] for band in np.unique(bands))
    return [cells.span(each[0], each[-1]) for each in members], bands[codes]
