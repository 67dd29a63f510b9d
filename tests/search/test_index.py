"""Every way to search gives, bit for bit, a stable sort of `pairwise`."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import naive
from nearkin import CosineJaccard, Gower
from nearkin.runtime.vectors import CAN_LOOK_UP
from nearkin.search import stages
from nearkin.search.index import Index
from nearkin.search.restrictions import Restriction
from tables import EVERY_KIND, KINDS, cases, make_table, random_case

STRATEGIES = ("tree", "scan", "bins", "auto")
METRICS = {
    "skip": lambda *given: Gower(*given, missing="skip"),
    "expected": lambda *given: Gower(*given, missing="expected", scale="robust"),
    "rank": lambda *given: Gower(*given, missing="expected", scale="rank"),
    "cosine": lambda *given: CosineJaccard(*given, numeric="cosine"),
    "chord": lambda *given: CosineJaccard(*given, numeric="chord"),
    "euclidean": lambda *given: CosineJaccard(*given, numeric="euclidean"),
}
each_metric = pytest.mark.parametrize("make_metric", METRICS.values(), ids=METRICS)


def stable_sort(matrix, k):
    """`naive.nearest` in NumPy, for matrices too large for plain Python."""
    padded = np.pad(np.nan_to_num(matrix, nan=np.inf), ((0, 0), (0, k)), constant_values=np.inf)
    positions = np.argsort(padded, axis=1, kind="stable")[:, :k]
    distances = np.take_along_axis(padded, positions, axis=1)
    return distances, np.where(np.isinf(distances), matrix.shape[1], positions)


def check_nearest(metric, train, query, ks=(1, 10), n_jobs=1):
    metric.fit(train)
    distances, positions = stable_sort(metric.pairwise(query, train), max(ks))
    for strategy in STRATEGIES:
        index = Index(metric.space_.geometry, metric.space_.points(train), strategy=strategy)
        for k in ks:
            found = index.nearest(metric.space_.points(query), k, n_jobs=n_jobs)
            assert_array_equal(found[0], distances[:, :k], f"{strategy}, k={k}")
            assert_array_equal(found[1], positions[:, :k], f"{strategy}, k={k}")
    return index


def check_case(make_metric, case, weights=None, **options):
    metric = make_metric(case.kinds, weights)
    train = make_table(case.train)
    query = make_table({name: cells + case.train[name][:8] for name, cells in case.query.items()})
    return check_nearest(metric, train, query, **options)


def pairs_within(index, points, radius, **options):
    distances, positions, starts = index.within(points, radius, **options)
    pairs = list(zip(distances.tolist(), positions.tolist(), strict=True))
    return [pairs[starts[i] : starts[i + 1]] for i in range(points.n_rows)]


@given(
    case=cases(),
    name=st.sampled_from(list(METRICS)),
    strategy=st.sampled_from(STRATEGIES),
    k=st.integers(1, 9),
)
def test_small_tables_match_the_twin(case, name, strategy, k):
    train = make_table(case.train)
    metric = METRICS[name](case.kinds, case.weights).fit(train)
    index = Index(metric.space_.geometry, metric.space_.points(train), strategy=strategy)
    for table, skipped in ((make_table(case.query), None), (train, np.arange(len(train)))):
        matrix, points = metric.pairwise(table, train).tolist(), metric.space_.points(table)
        found = index.nearest(points, k, skipped=skipped)
        assert_array_equal(found, naive.nearest(matrix, k, skipped is not None))
        radius = np.nan_to_num(matrix[0][-1])
        wanted = naive.within(matrix, radius, skipped is not None)
        assert pairs_within(index, points, radius, skipped=skipped) == wanted


@each_metric
@given(
    columns=st.lists(
        st.tuples(
            st.sampled_from(("numeric", "cyclic", *EVERY_KIND)),
            st.sampled_from([1, 1, 1, 0, 0.37, 3, 1e-3, 1e-9, 1e6]),
        ),
        min_size=1,
        max_size=8,
    ),
    n_train=st.sampled_from([700, 65, 129, 300]),
    levels=st.sampled_from([1000, 1, 2, 5, 70]),
    holes=st.sampled_from([0, 0.05, 0.6]),
    k=st.sampled_from([3, 1, 20, 130]),
    seed=st.integers(0, 999),
)
def test_random_tables(make_metric, columns, n_train, levels, holes, k, seed):
    kinds, weights = zip(*columns, strict=True)
    case = random_case(kinds, n_train=n_train, n_query=16, levels=levels, holes=holes, seed=seed)
    weights = dict(zip(case.kinds, weights, strict=True)) if any(weights) else None
    check_case(make_metric, case, weights, ks=[k])


@each_metric
def test_k_above_the_sorted_list_and_above_the_table(make_metric):
    check_case(make_metric, random_case(levels=3, holes=0.3), ks=(128, 129, 299, 300, 301, 700))


@pytest.fixture(scope="module")
def deep_case():
    kinds = ("numeric", "numeric", "cyclic", "categorical", "asymmetric", "set")
    return random_case(kinds, n_train=9000, n_query=32, levels=90, holes=0.05)


@each_metric
def test_a_tree_three_levels_high(make_metric, deep_case):
    index = check_case(make_metric, deep_case, ks=(1, 10, 200))
    assert index._sorted_levels()[-1].tree.height >= 3


@each_metric
@pytest.mark.parametrize("n_jobs", [2, 7, -1])
def test_any_thread_count(make_metric, n_jobs):
    case = random_case(KINDS[:4], n_train=200, n_query=900, levels=4)
    check_case(make_metric, case, ks=[6], n_jobs=n_jobs)


@pytest.mark.parametrize("name", ["expected", "cosine"])
def test_more_levels_than_sixteen_bits_hold(name):
    random = np.random.default_rng(0)
    train = pl.DataFrame({"id": np.arange(66_000), "n": random.random(66_000)})
    ids = [0, 1, 464, 65_534, 65_535, 65_536, 65_999, 70_000, None]
    query = pl.DataFrame({"id": ids, "n": random.random(len(ids))})
    check_nearest(METRICS[name]({"id": "categorical"}), train, query, ks=[3])


def test_many_queries_on_a_large_index_come_back_in_their_own_order():
    random = np.random.default_rng(0)
    train, query = random.random((40_000, 14)) ** 8, random.random((1500, 14)) ** 8
    metric = Gower().fit(train)
    index, points = (
        Index(metric.space_.geometry, metric.space_.points(train)),
        metric.space_.points(query),
    )
    order = index.visit_order(points)
    assert_array_equal(np.sort(order), np.arange(1500))
    assert (np.diff(order) < 0).any()
    distances, positions = index.nearest(points, 3, n_jobs=2)
    wanted = stable_sort(metric.pairwise(query[::50], train), 3)
    assert_array_equal((distances[::50], positions[::50]), wanted)


AWKWARD_COLUMNS = {
    "constant": lambda x: np.full_like(x, 3.0),
    "tiny": lambda x: x * 1e-300,
    "huge": lambda x: x * 1e300,
    "far from zero": lambda x: 1e15 + np.round(x * 8),
    "one outlier": lambda x: np.append(x[1:], 1e12),
    "closer than a code": lambda x: np.round(x) + x * 1e-9,
    "signed zeros": lambda x: np.round(x - 0.4),
}


@each_metric
@pytest.mark.parametrize("change", AWKWARD_COLUMNS.values(), ids=AWKWARD_COLUMNS)
def test_awkward_numbers_and_queries_far_beyond_them(make_metric, change):
    random = np.random.default_rng(0)
    train = random.random((400, 3))
    train[:, 0], train[:, 1] = change(train[:, 0]), change(train[:, 1])
    train[::17, 1] = np.nan
    with np.errstate(over="ignore"):
        beyond = [train[:10] * factor for factor in (1, 1.01, -1, 3, 1e6)]
    beyond.append([[1e308, -1e308, 0.5], [np.nan] * 3, [0, 0, 0]])
    check_nearest(make_metric(), train, np.vstack(beyond))


@each_metric
def test_rows_that_are_all_equal_are_within_a_radius_of_zero(make_metric):
    metric = make_metric().fit(table := np.ones((2, 2)))
    points = metric.space_.points(table)
    assert pairs_within(Index(metric.space_.geometry, points), points, 0) == [[(0, 0), (0, 1)]] * 2


@each_metric
def test_tiny_weights_on_numbers_alone(make_metric):
    table = np.random.default_rng(0).random((200, 2))
    check_nearest(make_metric(None, {0: 1e-30, 1: 1e-30}), table, table[:20] + 0.01)


@each_metric
def test_a_wide_table(make_metric):
    random = np.random.default_rng(0)
    table = random.random((230, 600))
    table[:, ::3] = table[:, ::3] > 0.6
    table[:, ::7][random.random((230, 86)) < 0.1] = np.nan
    kinds = dict(zip(range(0, 600, 3), ["categorical", "asymmetric"] * 100, strict=True))
    check_nearest(make_metric(kinds, {1: 40, 3: 9}), table[:200], table[190:])


def cliff(name, n_rows=3000):
    """Rows and queries on which one coarse grid would have to compare nearly every pair."""
    random = np.random.default_rng(0)
    table = np.column_stack([random.integers(3, size=n_rows), random.random((n_rows, 4))])
    if name == "a wild row":
        table[-1, 1:] = 999999
    elif name == "skew":
        table[:, 1:] = random.lognormal(0, 3, (n_rows, 4))
    elif name == "far queries":
        table[:50, 1:] += 5
    else:  # names that occur once, a few times or often, and flags
        table[:, 0] = random.zipf(1.2, n_rows).argsort().argsort() // random.integers(1, 4, n_rows)
        table[::20, 0], table[:, 1:] = 0, table[:, 1:] > 0.9
    table[random.random(n_rows) < 0.03, 0 if name == "rare labels" else 4] = np.nan
    return table[50:], table[:100] if name == "rare labels" else table[:50]


CLIFFS = ["a wild row", "skew", "far queries", "rare labels"]


@each_metric
@pytest.mark.parametrize("name", CLIFFS)
def test_tables_that_defeat_a_single_grid(make_metric, name):
    check_nearest(make_metric({0: "categorical"}), *cliff(name), ks=(1, 10))


@each_metric
@pytest.mark.parametrize("offset", [0, 5])
def test_labels_that_two_rows_share_with_queries_near_and_far(make_metric, offset):
    train = np.column_stack([np.arange(2000) // 2, np.random.default_rng(0).random(2000)])
    check_nearest(
        make_metric({0: "categorical"}), train, train[::40] + np.array([0, offset]), ks=[3]
    )


@each_metric
@pytest.mark.parametrize("name", ["skew", "a wild row"])
def test_a_cycle_beside_squeezed_numbers(make_metric, name):
    metric = make_metric({0: "categorical", 1: ("cyclic", 0.5)}, {1: 1e-3})
    check_nearest(metric, *cliff(name), ks=[10])


@pytest.mark.parametrize("name", CLIFFS)
def test_such_tables_need_no_brute_force(name, monkeypatch):
    train, query = cliff(name, 20_000)
    metric, forced = Gower({0: "categorical"}, missing="expected").fit(train), []

    def count(reference, batch, queries):
        forced.extend(queries)
        return np.ones(len(queries), bool), 0

    monkeypatch.setattr("nearkin.search.index.brute_force", count)
    monkeypatch.setattr("nearkin.search.index._SHORT", 0)  # few distinct rows would excuse it
    Index(metric.space_.geometry, metric.space_.points(train)).nearest(
        metric.space_.points(query), 10
    )
    assert len(forced) <= 0.05 * len(query)


@pytest.mark.skipif(not CAN_LOOK_UP, reason="the processor cannot")
@pytest.mark.parametrize("missing", ["skip", "expected"])
@pytest.mark.parametrize("shape", ["uniform", "skewed", "a wild row", "labels"])
def test_bins_leave_few_rows_for_exact_distances(shape, missing, monkeypatch):
    random = np.random.default_rng(0)
    table = random.random((8040, 20))
    if shape == "skewed":
        table = np.exp(4 * table)
    elif shape == "labels":
        table[:, :10] = np.minimum(random.zipf(1.6, (8040, 10)), 99)
    if shape == "a wild row":
        table[-1] = 999999
    else:
        table[random.random(table.shape) < 0.05] = np.nan
    kinds = dict.fromkeys(range(10), "categorical") if shape == "labels" else None
    metric, counts, scan = Gower(kinds, missing=missing).fit(table[40:]), [], stages.scan

    def counting(reference, on_grid, *arguments):
        counts.append((on_grid is None, scan(reference, on_grid, *arguments)))
        return counts[-1][1]

    monkeypatch.setattr(stages, "scan", counting)
    index = Index(metric.space_.geometry, metric.space_.points(table[40:]), "bins")
    found = index.nearest(metric.space_.points(table[:40]), 10)
    assert_array_equal(found, stable_sort(metric.pairwise(table[:40], table[40:]), 10))
    assert counts[0][0]
    assert sum(n for _, n in counts) < 0.05 * 40 * 8000


def test_a_scan_of_bins_that_refines_several_times(monkeypatch):
    monkeypatch.setitem(stages._MAX_KEPT, np.uint8, 600)
    case = random_case(KINDS[:4], n_train=3000, n_query=40, levels=40, holes=0.3)
    for name in ("skip", "expected"):
        check_case(METRICS[name], case, ks=(1, 20))


@given(
    name=st.sampled_from(list(METRICS)),
    strategy=st.sampled_from(STRATEGIES),
    table=st.sampled_from([*CLIFFS, "copies"]),
    n_values=st.lists(st.sampled_from([1, 3, 40, 900]), max_size=2),
    n_times=st.sampled_from([None, 2, 5000]),
    k=st.sampled_from([5, 1, 140]),
)
def test_a_restriction_equals_filtering_the_matrix(name, strategy, table, n_values, n_times, k):
    train, query = cliff(table.replace("copies", "a wild row"), 1200)
    train = train.round() if table == "copies" else train
    random, sizes = np.random.default_rng(k), [*n_values, n_times or 1]
    keys, own = (random.integers(sizes, size=(len(t), len(sizes))) * 1.0 for t in (train, query))
    keys[::31, 0] = own[::9, 0] = keys[::37, -1] = own[::11, -1] = np.nan
    own[1] = 1e6
    allowed = (keys[:, :-1] == own[:, None, :-1]).all(axis=2)
    allowed &= keys[:, -1] < own[:, -1:] if n_times else True
    restriction = Restriction(keys[:, :-1], keys[:, -1] if n_times else None)
    ranges = restriction.ranges(own[:, :-1], own[:, -1] if n_times else None)

    metric = METRICS[name]({0: "categorical"}).fit(train)
    matrix = np.where(allowed, metric.pairwise(query, train), np.nan)
    index = Index(metric.space_.geometry, metric.space_.points(train), strategy, restriction)
    assert_array_equal(
        index.nearest(metric.space_.points(query), k, ranges=ranges), stable_sort(matrix, k)
    )
    found = pairs_within(index, metric.space_.points(query[:6]), 0.3, ranges=ranges[:6])
    assert found == naive.within(matrix[:6].tolist(), 0.3)


def test_a_restriction_with_more_ranks_than_sixteen_bits_hold():
    random = np.random.default_rng(0)
    table, keys = random.random((140_000, 2)), random.integers([30_000, 9], size=(140_000, 2)) * 1.0
    metric, restriction = Gower().fit(table), Restriction(keys[:, :1], keys[:, 1])
    index = Index(metric.space_.geometry, metric.space_.points(table), restriction=restriction)
    ranges = restriction.ranges(keys[:20, :1], keys[:20, 1])
    positions = index.nearest(metric.space_.points(table[:20]), 20, ranges=ranges)[1]
    for found, (group, time) in zip(positions, keys, strict=False):
        wanted = np.flatnonzero((keys[:, 0] == group) & (keys[:, 1] < time))
        assert sorted(found[found < len(table)]) == wanted.tolist()


@each_metric
def test_sets_with_more_members_than_a_signature_has_bits(make_metric):
    random = np.random.default_rng(0)
    sets = [random.choice(400, size, replace=False).tolist() for size in range(140)]
    table = pl.DataFrame({"tags": sets})
    check_nearest(make_metric(), table[::2], table[::5])


def test_sets_with_more_members_than_a_code_can_count():
    sets = [list(range(size)) for size in (90_000, 60_000, 3)]
    table = pl.DataFrame({"tags": sets}).gather([1] * 3 + [2] * 70 + [0])
    metric = Gower(missing="skip").fit(table)
    index = Index(metric.space_.geometry, metric.space_.points(table), "scan")
    assert index.nearest(metric.space_.points(table[-1:]), 1, radius=0.1)[1].tolist() == [[73]]


@each_metric
@pytest.mark.parametrize("strategy", STRATEGIES[:3])
def test_radius_search(make_metric, strategy):
    case = random_case(n_train=600, n_query=8, levels=3)
    train, query = make_table(case.train), make_table(case.query)
    metric = make_metric(case.kinds).fit(train)
    index = Index(metric.space_.geometry, metric.space_.points(train), strategy=strategy)
    matrix = metric.pairwise(query, train)
    on_the_edge = np.sort(matrix[0])[[0, 31, 32, 127, 128, 400]]
    for radius in (0, *on_the_edge, 1, np.inf):
        found = pairs_within(index, metric.space_.points(query), radius, n_jobs=2)
        assert found == naive.within(matrix.tolist(), radius)
