"""What both metrics do as estimators."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from errors import refused
from nearkin import CosineJaccard, Gower, NearestNeighbors
from nearkin.metrics.estimator import with_space
from tables import make_table, random_case

TRAIN = make_table({"age": [20, 30, 60], "town": ["Ash", "Elm", "Ash"]})
each_metric = pytest.mark.parametrize("metric_class", [Gower, CosineJaccard])


@each_metric
@pytest.mark.parametrize(
    ("weights", "fields"),
    [
        ({"age": -1}, {"column": "age", "match": "finite"}),
        ({"age": np.nan}, {"column": "age", "match": "finite"}),
        ({"age": np.inf}, {"column": "age", "match": "finite"}),
        ({"age": "2"}, {"column": "age", "match": "finite"}),
        ({"age": 0, "town": 0}, {"match": "zero.*'age'"}),
        ({"aeg": 2}, {"column": "aeg", "setting": "weights", "match": "Did you mean 'age'"}),
        ({("age", "zip"): 2}, {"column": "zip", "setting": "weights", "match": "'age', 'town'"}),
        ({("age", "town"): 2, "age": 1}, {"column": "age", "match": "two weights"}),
        ([1, 2], {"setting": "weights"}),
        (np.ones(2), {"setting": "weights"}),
        ("equal", {"setting": "weights", "match": "'balanced'"}),
    ],
)
def test_bad_weights(metric_class, weights, fields):
    with refused(**fields):
        metric_class(weights=weights).fit(TRAIN)


@pytest.mark.parametrize(
    ("metric", "setting"),
    [
        (Gower(scale="z"), "scale"),
        (Gower(missing=None), "missing"),
        (Gower(both_missing="skip"), "both_missing"),
        (CosineJaccard(numeric="l1"), "numeric"),
    ],
    ids=repr,
)
def test_bad_options(metric, setting):
    with refused(setting=setting):
        metric.fit(TRAIN)


@each_metric
@pytest.mark.parametrize("method", ["pairwise", "paired", "explain"])
def test_an_unfitted_metric_says_so(metric_class, method):
    with pytest.raises(NotFittedError):
        getattr(metric_class(), method)(TRAIN, TRAIN)


@each_metric
def test_a_refit_that_fails_does_not_leave_two_fits_mixed(metric_class):
    metric = metric_class(weights={"age": 2}).fit(TRAIN)
    with refused(column="age"):
        metric.fit(make_table({"height": [1, 2]}))
    with pytest.raises(NotFittedError):
        metric.pairwise(TRAIN)


@pytest.mark.parametrize("metric", [Gower(), Gower(scale="rank"), CosineJaccard()], ids=repr)
def test_a_range_that_overflows_is_refused(metric):
    with refused(column="age", match="overflows"):
        metric.fit(make_table({"age": [1e308, -1e308]}))


@each_metric
def test_paired_needs_tables_of_one_length(metric_class):
    with refused(match=r"X has 3 rows and Y has 2.*pairwise"):
        metric_class().fit(TRAIN).paired(TRAIN, TRAIN[:2])


@each_metric
def test_a_matrix_too_large_for_memory_is_refused(metric_class):
    metric = metric_class().fit([[0], [1]])
    with pytest.raises(MemoryError, match=r"needs 32,000\.0 GB.*kneighbors"):
        metric.pairwise(np.zeros((2_000_000, 1)))


@each_metric
@pytest.mark.parametrize("weights", ["balanced", {("numeric0", "set6"): 3}])
def test_an_estimators_metric_survives_clone_and_pickle(metric_class, weights):
    case = random_case(n_train=30)
    train, query = make_table(case.train), make_table(case.query)
    given = metric_class({n: k for n, k in case.kinds.items() if n != "numeric0"}, weights)
    fitted = NearestNeighbors(metric=given).fit(train).metric_
    assert not hasattr(given, "kinds_")
    assert given.weights == weights
    assert "auto" not in fitted.get_params().values()
    assert (fitted.kinds, fitted.weights) == (case.kinds, fitted.weights_)
    copies = (
        pickle.loads(pickle.dumps(fitted)),
        clone(fitted).fit(train),
        NearestNeighbors(metric=fitted).fit(train).metric_,
    )
    for copy in copies:
        assert_array_equal(copy.pairwise(query, train), fitted.pairwise(query, train))
    assert clone(fitted).fit(query).weights_ == fitted.weights_


@each_metric
def test_a_metric_that_is_handed_on_compares_its_own_columns_only(metric_class):
    noted = TRAIN.with_columns(note=TRAIN["town"])
    fitted = NearestNeighbors(metric=metric_class({"note": "ignore"})).fit(noted).metric_
    wider = TRAIN.with_columns(target=TRAIN["age"] % 7)
    for metric in (NearestNeighbors(metric=fitted).fit(wider).metric_, clone(fitted).fit(wider)):
        assert metric.weights_ == {"age": 1, "town": 1}
        assert_array_equal(metric.pairwise(wider), fitted.pairwise(TRAIN))


def test_auto_means_skip_alone_and_expected_inside_an_estimator():
    table = [[0, "a"], [None, "a"], [10, "b"]]
    assert Gower().fit(table).pairwise(table)[0, 1] == 0
    inside = NearestNeighbors().fit(table).metric_
    assert (inside.scale, inside.missing) == ("robust", "expected")
    assert inside.pairwise(table)[0, 1] == 0.25


@each_metric
def test_reweighted_equals_a_fresh_fit(metric_class):
    metric = metric_class().fit(TRAIN)
    fresh = metric_class(weights={"age": 3}).fit(TRAIN)
    reweighted = with_space(metric, metric.space_.with_weights({"age": 3}))
    assert_array_equal(reweighted.pairwise(TRAIN), fresh.pairwise(TRAIN))
    assert metric.weights_["age"] == 1
