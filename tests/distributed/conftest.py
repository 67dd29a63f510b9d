from contextlib import ExitStack
from functools import cache
from itertools import pairwise

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from nearkin.distributed import local_cluster

_running = ExitStack()


@cache
def _cluster():
    return _running.enter_context(local_cluster(2))


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(item, nextitem):
    # One cluster serves this folder. A package scope needs an __init__.py, which would hide Dask's
    # own `distributed`.
    if nextitem is None or nextitem.path.parent != item.path.parent:
        _running.close()
        _cluster.cache_clear()


@pytest.fixture
def client():
    """Two worker processes. A test without this fixture runs its tasks in the test's process."""
    return _cluster()


@pytest.fixture(autouse=True)
def _scheduler(request):
    with dask.config.set(scheduler=None if "client" in request.fixturenames else "sync"):
        yield


@pytest.fixture
def cut():
    """`cut(frame, 3, 3, 10)` has the partitions `[:3]`, `[3:3]`, `[3:10]` and `[10:]`."""

    def partitioned(frame, *edges):
        edges = [0, *edges, len(frame)]
        parts = [frame.iloc[start:stop] for start, stop in pairwise(edges)]
        with dask.config.set({"dataframe.convert-string": False}):
            return dd.from_map(lambda i: parts[i], range(len(parts)), meta=frame.iloc[:0])

    return partitioned


@pytest.fixture
def houses():
    """Rows with copies, holes, sets, and a category and an extreme in the last rows only."""
    random, n = np.random.default_rng(0), 150
    frame = pd.DataFrame(
        {
            "area": random.integers(20, 40, n) * 1.0,
            "town": random.choice(["Ayr", "Bath", "Cork"], n),
            "extras": [["pool", "shed", "yard"][: i % 4] for i in range(n)],
            "agent": random.integers(12, size=n),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(6, size=n), "D"),
        }
    )
    frame.loc[::11, "area"] = np.nan
    frame.loc[n - 2 :, ["area", "town"]] = 900.0, "Derry"
    frame = pd.concat([frame[:20], frame], ignore_index=True)
    frame["price"] = frame["area"].fillna(30).clip(upper=50) + random.normal(size=len(frame))
    return frame.set_axis(frame.index[::-1] * 2)
