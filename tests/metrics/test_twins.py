"""Both metrics against their naive twins, and the laws that they promise."""

import narwhals as nw
import numpy as np
import pytest
from hypothesis import example, given
from numpy.testing import assert_allclose, assert_array_equal

import naive
from nearkin import CosineJaccard, Gower
from tables import EVERY_KIND, Case, cases, make_table, n_rows, random_case, take

EXPECTED = [
    (Gower, {"scale": scale, "missing": "expected"}) for scale in ("range", "robust", "rank")
]
GOWERS = [(Gower, {"scale": "range", "missing": "skip"}), *EXPECTED]
COSINES = [(CosineJaccard, {"numeric": form}) for form in ("cosine", "chord", "euclidean")]
TRUE_METRICS = [*EXPECTED, *COSINES[1:]]


def each(variants):
    ids = ["-".join(options.values()) for _, options in variants]
    return pytest.mark.parametrize(("metric_class", "options"), variants, ids=ids)


def fit(metric_class, options, case):
    return metric_class(case.kinds, case.weights, **options).fit(make_table(case.train))


def all_rows(case):
    return {name: cells + case.query[name] for name, cells in case.train.items()}


WILD = Case(
    {"n": [-1e9, 0, 1, 1, 2, 3, 5, 8, 13, 20, 70, None], "flag": [None, None] + [True, False] * 5},
    {"n": [None, 75, -5, 1e9], "flag": [None, False, True, None]},
    {"n": "numeric", "flag": "asymmetric"},
    {},
)


@each(GOWERS + COSINES)
@given(case=cases())
@example(case=WILD)
@example(case=random_case(EVERY_KIND, n_train=12, n_query=6, levels=6, holes=0.25))
def test_distances_and_their_parts_match_the_twin(metric_class, options, case):
    metric = fit(metric_class, options, case)
    twin = getattr(naive, metric_class.__name__)(case.train, case.kinds, case.weights, **options)
    rows = all_rows(case)
    matrix = metric.pairwise(make_table(case.query), make_table(rows))
    assert_allclose(matrix, twin.pairwise(case.query, rows), rtol=1e-12, atol=1e-12)

    backwards = take(rows, range(n_rows(rows))[::-1])
    explained = metric.explain(make_table(rows), make_table(backwards))
    parts = map(twin.parts, twin.rows(rows), twin.rows(backwards))
    for found, wanted in zip(nw.from_native(explained).rows(named=True), parts, strict=True):
        assert found == pytest.approx(wanted, rel=1e-12, abs=1e-12, nan_ok=True)


@each(GOWERS + COSINES)
@given(case=cases())
def test_pairwise_is_symmetric_bounded_and_the_same_in_any_batch(metric_class, options, case):
    metric = fit(metric_class, options, case)
    table = make_table(all_rows(case))
    matrix = metric.pairwise(table, table.clone())
    assert_array_equal(matrix, matrix.T)
    assert not (matrix < 0).any()
    assert not (matrix > 1).any() if metric_class is Gower else np.isfinite(matrix).all()
    assert_array_equal(metric.pairwise(table[-1:], table[1:]), matrix[-1:, 1:])

    left, right = np.indices(matrix.shape).reshape(2, -1)
    assert_array_equal(metric.paired(table[left], table[right]), matrix.ravel())
    sums = metric.explain(table[left], table[right]).to_numpy().sum(axis=1)
    assert_allclose(sums, matrix.ravel() ** (1 if metric_class is Gower else 2), rtol=1e-12)

    assert not np.nan_to_num(matrix.diagonal()).any()
    np.fill_diagonal(matrix, 0)
    assert_array_equal(metric.pairwise(table), matrix)
    assert_array_equal(metric.pairwise(table, table), matrix)


RARE_FLAG = Case(
    {"n": [0, 10, 3, 4], "flag": [False, False, False, True]},
    {"n": [5, 0, 10], "flag": [None, None, None]},
    {"n": "numeric", "flag": "asymmetric"},
    {},
)


@each(TRUE_METRICS)
@given(case=cases())
@example(case=RARE_FLAG)
@example(case=WILD)
@example(case=random_case(EVERY_KIND, n_train=40, n_query=20, levels=4, holes=0.3))
def test_triangle_inequality(metric_class, options, case):
    matrix = fit(metric_class, options, case).pairwise(make_table(all_rows(case)))
    detours = matrix[:, :, None] + matrix[None, :, :]
    assert not (matrix[:, None, :] > detours * (1 + 1e-12) + 1e-12).any()


@given(case=cases(holes=False))
def test_the_missing_rules_agree_on_complete_rows(case):
    table = make_table(all_rows(case))
    skip, expected = (fit(Gower, {"missing": rule}, case) for rule in ("skip", "expected"))
    assert_array_equal(skip.pairwise(table), expected.pairwise(table))


@each(GOWERS + COSINES)
@pytest.mark.parametrize("holes", [0, 0.2])
@pytest.mark.parametrize("n_kinds", [6, 11])
def test_tiles_and_threads_give_the_bits_of_single_pairs(metric_class, options, holes, n_kinds):
    case = random_case(EVERY_KIND, n_train=1100, n_query=150, holes=holes)
    names = list(case.kinds)[:n_kinds]
    train, query = make_table(case.train)[names], make_table(case.query)[names]
    metric = metric_class({name: case.kinds[name] for name in names}, **options).fit(train)
    matrix = metric.pairwise(query, train, n_jobs=3)
    assert_array_equal(matrix, metric.pairwise(query, train, n_jobs=1))
    left = np.arange(1100) % 150
    assert_array_equal(matrix[left, np.arange(1100)], metric.paired(query[left], train))
