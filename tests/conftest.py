from functools import partial

import polars as pl
import pytest
from hypothesis import HealthCheck, settings
from sklearn.compose import make_column_transformer

from tables import LIBRARIES, make_table

# The first example may wait for a kernel to compile, so nothing here is timed.
settings.register_profile(
    "nearkin",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.differing_executors],
)
settings.register_profile("thorough", settings.get_profile("nearkin"), max_examples=400)
settings.load_profile("nearkin")


@pytest.fixture(params=LIBRARIES)
def frame(request):
    """`frame({name: cells})` makes a table. The test is repeated for each frame library."""
    return partial(make_table, library=request.param)


@pytest.fixture
def polars_by_name():
    """Skip the test where scikit-learn itself cannot pick a Polars column by name, as in 1.7."""
    try:
        make_column_transformer(("passthrough", ["a"])).fit(pl.DataFrame({"a": [1, 2]}))
    except AttributeError:
        pytest.skip("this scikit-learn cannot pick a Polars column by name")


def pytest_make_parametrize_id(val, argname):
    """Packed bytes hold the time, and parallel workers must agree on each test's name."""
    return argname if isinstance(val, bytes) else None
