import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose, assert_array_equal

from nearkin import Gower
from nearkin.table.frames import Table
from nearkin.table.rows import group_equal_rows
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
