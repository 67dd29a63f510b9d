"""What holds for both embeddings and for the clusters."""

import pickle
import tracemalloc
from functools import partial

import numpy as np
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import estimator_checks
from threadpoolctl import threadpool_limits

import nearkin as nk
from nearkin.runtime.progress import listening
from output_checks import OUTPUT_CHECKS
from tables import LIBRARIES, make_table, random_case

MAKERS = {
    "landmarks": partial(nk.LandmarkEmbedding, 16),
    "bourgain": nk.BourgainEmbedding,
    "clusters": partial(nk.EmbeddedKMeans, max_clusters=2),
}
CASE = random_case(n_train=150, n_query=150)


@pytest.fixture(params=MAKERS)
def make(request):
    return MAKERS[request.param]


@estimator_checks.parametrize_with_checks([make() for make in MAKERS.values()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:.*feature names")
@pytest.mark.parametrize("name", OUTPUT_CHECKS)
def test_output_and_name_checks(make, name):
    estimator = make()
    getattr(estimator_checks, name)(type(estimator).__name__, estimator)


@pytest.mark.parametrize("metric", [nk.Gower, partial(nk.Gower, missing="skip"), nk.CosineJaccard])
@pytest.mark.parametrize("case", [CASE, random_case(("numeric", "categorical") * 2, n_query=150)])
def test_a_row_gets_the_same_bits_alone_in_any_batch_and_on_any_threads(make, metric, case):
    train, query = make_table(case.train), make_table(case.query)
    fitted = make(metric=metric(case.kinds), n_jobs=1).fit(train)
    whole = fitted.transform(query)
    assert np.isfinite(whole).all()
    for rows in (
        *(slice(i, i + 1) for i in range(0, 150, 15)),
        slice(3, 40),
        slice(None, None, -1),
    ):
        np.testing.assert_array_equal(fitted.transform(query[rows]), whole[rows])
    with threadpool_limits(2):
        threaded = clone(fitted).set_params(n_jobs=3)
        np.testing.assert_array_equal(threaded.fit_transform(train), fitted.transform(train))
        np.testing.assert_array_equal(threaded.transform(query), whole)


def test_every_library_and_column_order_gives_the_same(make):
    query = dict(reversed(CASE.query.items()))
    first, *others = (
        make(metric=nk.Gower(CASE.kinds))
        .fit(make_table(CASE.train, library))
        .transform(make_table(query, library))
        for library in LIBRARIES
    )
    for other in others:
        np.testing.assert_array_equal(other, first)


@pytest.mark.parametrize("metric", [nk.Gower(), nk.CosineJaccard(), nk.Gower(missing="skip")])
@pytest.mark.parametrize(
    "columns",
    [
        {"n": [1.0], "s": ["a"]},
        {"n": [1.0, 2.0], "s": ["a", "b"]},
        {"n": [1.0] * 9, "s": ["a"] * 9},
        {"n": [1.0, 2.0, 4.0] * 9, "s": ["a", "b", "b"] * 9},
        {"n": [1.0, None, None, 3.0], "s": [None, "a", None, None]},
        {"n": [1e150, -1e150, 0, 1e-150, 5], "s": list("abcde")},
    ],
    ids=["one row", "two rows", "all equal", "three distinct", "mostly holes", "extremes"],
)
@pytest.mark.filterwarnings("error")
def test_tiny_and_degenerate_tables(make, metric, columns):
    table = make_table(columns)
    fitted = make(metric=metric).fit(table)
    width = len(fitted.get_feature_names_out())
    for rows in (table, make_table({"n": [None, 9.0], "s": [None, "z"]}), table[:0]):
        found = fitted.transform(rows)
        assert found.shape == (len(rows), width)
        assert np.isfinite(found).all()
    if isinstance(fitted, nk.LandmarkEmbedding):
        assert width == 16
        assert fitted.n_components_ < table.n_unique()
    if hasattr(fitted, "faithfulness") and len(table) > 1:
        assert not np.isnan(fitted.faithfulness(table)).any()


def test_a_failed_fit_leaves_nothing_of_the_last(make):
    fitted = make().fit(np.eye(4))
    with pytest.raises(ValueError, match="no rows"):
        fitted.fit(np.empty((0, 4)))
    with pytest.raises(NotFittedError):
        fitted.transform(np.eye(4))


def test_progress_is_reported_in_full(make):
    remaining = []

    def listen(description, total):
        remaining.append(steps := [-total])
        return steps.append

    with listening(listen):
        make().fit_transform(np.random.default_rng(0).random((200, 2)))
    assert {sum(steps) for steps in remaining} == {0}


@pytest.mark.parametrize("name", ["landmarks", "bourgain"])
def test_neither_all_the_distances_nor_all_the_sets_are_held(name):
    n_rows = 15_000
    tags = np.random.default_rng(0).integers(30, size=(n_rows, 4)).tolist()
    fitted = MAKERS[name](n_jobs=1).fit(pl.DataFrame({"tags": tags}))
    assert len(fitted.anchors_.sets.starts) <= len(fitted.anchors_) + 1
    assert len(pickle.dumps(fitted)) < 400_000

    numbers = np.random.default_rng(0).random((n_rows, 2))
    MAKERS[name]().fit_transform(numbers[:9])  # compiles
    tracemalloc.start()
    out = MAKERS[name](n_jobs=1).fit_transform(numbers)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - out.nbytes < 8 * n_rows * 512 / 3
