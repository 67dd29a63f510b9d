"""Binary search against NumPy's."""

import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_array_equal

from nearkin.runtime.bisection import fill_last_at_most


@njit
def last_at_most(ascending, cells):
    out = np.full(len(cells), -7)
    fill_last_at_most(ascending, cells, out)
    return out


@pytest.mark.parametrize("size", [1, 2, 3, 7, 8, 9, 255, 256])
def test_cells_on_between_and_beyond_repeated_values(size):
    ascending = np.sort(np.random.default_rng(size).integers(size, size=size)) * 1.0
    cells = np.append(np.arange(-1, size + 1, 0.5), [-np.inf, np.inf])
    wanted = np.maximum(np.searchsorted(ascending, cells, "right") - 1, 0)
    assert_array_equal(last_at_most(ascending, cells), wanted)


def test_a_missing_cell_and_an_empty_list_give_zero():
    assert last_at_most(np.array([1.0, 2, np.inf]), np.array([np.nan, 9])).tolist() == [0, 1]
    assert last_at_most(np.empty(0), np.ones(2)).tolist() == [0, 0]
