from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose, assert_array_equal

from nearkin import Gower
from nearkin.table.frames import Table
from nearkin.table.rows import SetPool, group_equal_rows
from tables import make_table

CELLS = st.sampled_from([0.0, -0.0, 1.0, -1.0, np.nan])


@given(arrays(float, array_shapes(min_dims=2, max_dims=2, max_side=9), elements=CELLS))
def test_equal_rows_are_grouped_in_order_of_position(values):
    wanted = {}
    for position, row in enumerate(values.tolist()):
        wanted.setdefault(tuple(None if np.isnan(x) else x for x in row), []).append(position)
    starts, positions = group_equal_rows(values)
    groups = [group.tolist() for group in np.split(positions, starts[1:-1])]
    assert sorted(groups) == sorted(wanted.values())


def test_a_set_has_one_identity_in_every_table():
    train = make_table({"tags": [["a", "b"], ["c"], [], None]})
    schema = Gower().fit(train).space_.schema
    forwards, backwards = (
        schema.encode(Table(table), "test").identity([0]) for table in (train, train.reverse())
    )
    assert_array_equal(forwards, backwards[::-1])
    assert len(np.unique(forwards)) == 4


@given(st.lists(st.integers(-5, 5), min_size=1, max_size=20))
def test_a_summary_has_the_quantiles_of_its_column(cells):
    (summary,) = Gower().fit(make_table({"x": [*cells, None]})).space_.summaries
    fractions = np.linspace(0, 1, 9)
    assert_allclose(summary.quantiles(fractions), np.quantile(cells, fractions), atol=1e-12)
    assert summary.n_missing == 1


SETS = st.lists(st.sets(st.integers(0, 3)).map(sorted), max_size=12)


def as_lists(pool):
    return [pool.get(at).tolist() for at in range(pool.n_sets)]


@given(SETS)
def test_distinct_sets_are_kept_in_order_of_appearance(sets):
    pool, places = SetPool.of(sets).distinct()
    wanted = [list(each) for each in dict.fromkeys(map(tuple, sets))]
    assert as_lists(pool) == wanted
    assert places.tolist() == list(map(wanted.index, sets))


@pytest.mark.parametrize("n_hashes", [1, 2, 5])
@given(sets=SETS)
def test_sets_whose_hashes_collide_stay_apart(n_hashes, sets):
    given_pool = SetPool.of(sets)
    with patch.object(SetPool, "hashes", return_value=given_pool.hashes() % n_hashes):
        pool, places = given_pool.distinct()
    assert as_lists(pool.take(places)) == sets


@given(st.lists(SETS, max_size=3))
def test_joined_pools_keep_their_sets(parts):
    joined = SetPool.joined([SetPool.of(sets) for sets in parts])
    assert as_lists(joined) == [each for sets in parts for each in sets]
