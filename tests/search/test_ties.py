"""Many rows at one distance, and restricted scans of many tiles, against sorting the matrix."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import naive
from nearkin import Gower
from nearkin.runtime.vectors import BYTE_LANES, FEW_LANES, TILE_LANES
from nearkin.search.index import Index
from nearkin.search.restrictions import Restriction

each_strategy = pytest.mark.parametrize("strategy", ["tree", "scan", "bins", "auto"])


def check(metric, train, query, strategy, ks, keys=None, own=None):
    """`keys` and `own` hold a group and a time. Without them, query i passes over row i."""
    space = metric.fit(train).space_
    matrix = metric.pairwise(query, train)
    if keys is None:
        restriction, options = None, {"skipped": np.arange(len(query))}
        np.fill_diagonal(matrix, np.nan)
    else:
        restriction = Restriction(keys[:, :1], keys[:, 1])
        options = {"ranges": restriction.ranges(own[:, :1], own[:, 1])}
        matrix[(keys[:, 0] != own[:, :1]) | (keys[:, 1] >= own[:, 1:])] = np.nan
    index = Index(space.geometry, space.points(train), strategy, restriction)
    distances, positions = map(np.array, naive.nearest(matrix.tolist(), max(ks), False))
    for k in ks:
        found = index.nearest(space.points(query), k, **options)
        assert_array_equal(found, (distances[:, :k], positions[:, :k]), f"k={k}")
    return index, distances


def mostly_missing(n_rows):
    """Rows that differ, yet agree in the few columns that both have. Some are copies."""
    random = np.random.default_rng(0)
    table = random.integers(2, size=(n_rows, 12)) * 1.0
    table[random.random(table.shape) < 0.7] = np.nan
    table[::5] = table[random.integers(n_rows, size=len(table[::5]))]
    return table


@each_strategy
@pytest.mark.parametrize("is_restricted", [False, True])
def test_the_first_rows_win_a_tie_at_zero(strategy, is_restricted):
    table = mostly_missing(3000)
    keys = np.random.default_rng(1).integers([2, 50], size=(3000, 2)) * 1.0
    limits = (keys, keys[:40]) if is_restricted else ()
    _, distances = check(Gower(missing="skip"), table, table[:40], strategy, (1, 10, 129), *limits)
    assert np.count_nonzero(distances[:, -1] == 0) >= 10


@pytest.mark.parametrize("n_rows", [3, 300])
def test_brute_force_where_no_cut_parts_the_tied_rows(n_rows):
    table = mostly_missing(300)[:n_rows]
    check(Gower(missing="skip"), table, table[:40], "auto", (1, 2, 10, 129, 301))


@each_strategy
@pytest.mark.parametrize("n_groups", [1, 3])
def test_a_restriction_that_ends_at_the_edge_of_a_tile(strategy, n_groups):
    random = np.random.default_rng(0)
    size = 2 * BYTE_LANES + TILE_LANES + 1  # of a group
    keys = random.permutation(np.argwhere(np.ones((n_groups, size)))) * 1.0
    times = np.add.outer(np.arange(0, size, TILE_LANES), [0, 1, 2]).ravel()
    own = np.array([(group, time) for group in range(n_groups) for time in times], float)
    # Time is a column too, so that the nearest rows lie on both sides of the limit.
    train, query = (np.c_[each[:, 1], random.integers(2, size=len(each))] for each in (keys, own))
    check(Gower(), train, query, strategy, (1, 10), keys, own)


@each_strategy
@pytest.mark.parametrize("is_restricted", [False, True])
def test_a_rare_label_with_more_rows_than_a_vector_has_lanes(strategy, is_restricted):
    random = np.random.default_rng(0)
    sizes = np.tile([1, FEW_LANES - 1, FEW_LANES, FEW_LANES + 1, 2 * FEW_LANES + 3], 40)
    labels = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    table = np.column_stack([labels, random.integers(3, size=len(labels))])
    keys = random.integers([2, 9], size=table.shape) * 1.0
    limits = (keys, keys[:40]) if is_restricted else ()
    index, _ = check(Gower({0: "categorical"}), table, table[:40], strategy, (3, 25), *limits)
    assert index._rare
