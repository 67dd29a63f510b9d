"""Restrictions among rows that are already encoded."""

import numpy as np
import pytest

import nearkin as nk
from errors import refused
from nearkin.search.restrictions import Limits, Restriction
from tables import make_table

SALES = make_table(
    {
        "note": ["a", "b", "c", "d"],
        "town": ["Ash", "Elm", "Ash", "Ash"],
        "year": [2003, 2001, 2001, 2002],
    }
)


@pytest.fixture
def space():
    return nk.Gower(kinds={"note": "ignore"}).fit(SALES).space_


def test_limits_allow_the_earlier_rows_of_the_same_group(space):
    limits = Limits.of(space.schema, ["town"], "year")
    cells = limits.cells(space.schema, space.encode(SALES))
    restriction = Restriction(*cells)
    allowed = [
        np.flatnonzero((first <= restriction.ranks) & (restriction.ranks < end)).tolist()
        for first, end in restriction.ranges(*cells)
    ]
    assert allowed == [[2, 3], [], [], [2]]


@pytest.mark.parametrize(
    ("same", "before", "column", "setting"),
    [
        (["twon"], None, "twon", "same"),
        (["note"], None, "note", "weights"),
        (["year"], "year", "year", "same"),
        ([], "town", "town", "before"),
    ],
)
def test_limits_that_cannot_be_met(space, same, before, column, setting):
    with refused(column=column, setting=setting):
        Limits.of(space.schema, same, before)
