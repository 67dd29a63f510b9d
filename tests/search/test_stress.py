"""One fitted index among threads, processes and interruptions."""

import multiprocessing
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from numba import none
from numpy.testing import assert_array_equal

from nearkin import CosineJaccard, Gower, NearestNeighbors
from nearkin.metrics.distances import fill_matrix
from nearkin.runtime.compiler import USES_INTERNALS
from nearkin.runtime.progress import listening
from tables import make_table, random_case

CASE = random_case(n_train=2500, n_query=300)
TRAIN, QUERY = make_table(CASE.train, "numpy"), make_table(CASE.query, "numpy")
KINDS = dict(enumerate(CASE.kinds.values()))


def fitted(metric_class=Gower):
    return NearestNeighbors(metric=metric_class(KINDS), n_jobs=2).fit(TRAIN)


def kernels_compiled_twice():
    modules = [module for name, module in sys.modules.items() if name.startswith("nearkin.")]
    values = [value for module in modules for value in vars(module).values()]
    kernels = [value.dispatcher for value in values if isinstance(value, type(fill_matrix))]
    assert any(kernel.signatures for kernel in kernels)
    twice = set()
    for kernel in kernels:
        signatures = kernel.signatures
        if not USES_INTERNALS:  # On the public path, a kernel takes its arguments as one tuple.
            signatures = [arguments for (arguments,) in signatures]
        # An argument of None leaves out a part of the code, on purpose.
        variants = {tuple(kind == none for kind in each) for each in signatures}
        if len(variants) < len(signatures):
            twice.add(kernel.__name__)
    return twice


def test_concurrent_callers_get_what_they_would_alone():
    shared, alone = fitted(), fitted()
    calls = [(QUERY[10 * i :], 1 + i % 4) for i in range(12)]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda call: shared.kneighbors(*call), calls))
    for call, result in zip(calls, results, strict=True):
        assert_array_equal(result, alone.kneighbors(*call))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_searches_after_its_parent_has():
    index = fitted()
    wanted = index.kneighbors(QUERY)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_array_equal(index.kneighbors(QUERY), wanted), daemon=True
    )
    child.start()
    child.join(120)
    assert child.exitcode == 0


def test_joblib_workers_search_a_shared_index():
    index = fitted()
    wanted = index.kneighbors(QUERY)
    parallel = joblib.Parallel(n_jobs=2, max_nbytes=1000)
    halves = parallel(joblib.delayed(index.kneighbors)(half) for half in np.split(QUERY, 2))
    assert_array_equal(np.concatenate(halves, axis=1), wanted)


@pytest.mark.parametrize("metric_class", [Gower, CosineJaccard])
def test_an_index_mapped_read_only_from_disk_compiles_nothing_new(metric_class, tmp_path):
    index = fitted(metric_class)
    joblib.dump(index, tmp_path / "index")
    loaded = joblib.load(tmp_path / "index", mmap_mode="r")
    assert_array_equal(loaded.kneighbors(QUERY), index.kneighbors(QUERY))
    assert_array_equal(loaded.kneighbors(), index.kneighbors())
    assert_array_equal(loaded.metric_.pairwise(QUERY), index.metric_.pairwise(QUERY))
    assert not kernels_compiled_twice()


@pytest.mark.parametrize(
    "metric",
    [Gower(missing="skip"), Gower(scale="rank"), Gower(weights={0: 0}), CosineJaccard()],
    ids=repr,
)
def test_no_array_layout_compiles_anything_new(metric):
    plain = np.random.default_rng(0).integers(9, size=(70, 4)).astype(float)
    read_only = plain.copy()
    read_only.flags.writeable = False
    layouts = read_only, np.asfortranarray(plain), plain.repeat(2, axis=1)[:, ::2]
    wanted = NearestNeighbors(metric=metric).fit(plain).kneighbors(plain)
    for X in (*layouts, plain.astype(np.float32), plain.astype(np.int8)):
        index = NearestNeighbors(metric=metric).fit(X)
        assert_array_equal(index.kneighbors(X, np.int8(5)), wanted)
        for rows in (X, X[:1], X[:0]):
            index.radius_neighbors(rows, np.float32(0.1))
            index.metric_.pairwise(rows, X)
            index.metric_.paired(rows, rows)
            index.metric_.explain(rows, rows)
    assert not kernels_compiled_twice()


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_ends_a_long_search_within_a_few_blocks(n_jobs):
    table = np.random.default_rng(0).random((50_000, 20))
    index = NearestNeighbors(n_jobs=n_jobs).fit(table)
    done = []

    def advance(rows):
        done.append(rows)
        if len(done) == 3:
            signal.raise_signal(signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with listening(lambda description, total: advance), pytest.raises(KeyboardInterrupt):
            index.kneighbors()
    finally:
        signal.signal(signal.SIGINT, before)
    assert sum(done) < len(table) / 4
    assert index.kneighbors(table[:1])[1][0, 0] == 0
