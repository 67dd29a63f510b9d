from functools import partial

import pytest
from hypothesis import HealthCheck, settings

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


def pytest_make_parametrize_id(val, argname):
    """Packed bytes hold the time, and parallel workers must agree on each test's name."""
    return argname if isinstance(val, bytes) else None
