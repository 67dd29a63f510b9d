import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nearkin as nk
from nearkin.table.expansion import indicators, occurrences, sine_and_cosine
from tables import make_table


@pytest.mark.parametrize(
    ("cells", "rows", "expected"),
    [
        (["a", None, "c", "b", "a"], [0, 2, 3, 4], [[0, 1], [0, 0], [1, 0], [0, 0], [0, 1]]),
        ([["a", "c"], None, [], ["b", "c"]], [0, 0, 3, 3], [[1, 1], [0, 0], [0, 0], [1, 0]]),
    ],
    ids=["labels", "sets"],
)
def test_indicators_follow_the_order_of_the_codes(cells, rows, expected):
    table = make_table({"x": cells})
    space = nk.Gower().fit(table).space_
    (field,) = space.schema.used
    encoded = space.encode(table)
    column = encoded.values[:, 0]
    codes = np.array([field.levels.index("c"), field.levels.index("a")])
    assert occurrences(field, column, encoded.sets)[0].tolist() == rows
    assert_array_equal(indicators(field, column, encoded.sets, codes), expected)
    assert indicators(field, column, encoded.sets, codes[:0]).shape == (len(cells), 0)


def test_hours_go_round_the_circle():
    sines, cosines = sine_and_cosine(np.array([0, 6, 12, np.nan]), 24)
    assert_allclose(sines, [0, 1, 0, np.nan], atol=1e-15)
    assert_allclose(cosines, [1, 0, -1, np.nan], atol=1e-15)
