"""NearestNeighbors as users call it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import DBSCAN
from sklearn.exceptions import NotFittedError
from sklearn.manifold import TSNE, trustworthiness

import naive
from errors import refused
from nearkin import CosineJaccard, Gower, NearestNeighbors, load, save
from nearkin.datasets import load_auto_mpg
from tables import make_table, random_case


def test_query_text_is_compared_by_value(frame):
    index = NearestNeighbors(1).fit(frame({"x": ["a", "b", "c"]}))
    assert_array_equal(index.kneighbors(frame({"x": ["b"]})), [[[0]], [[1]]])


def test_a_row_does_not_find_itself_among_duplicates(frame):
    index = NearestNeighbors(1).fit(frame({"x": [1, 1, 1, 5]}))
    assert index.kneighbors(return_distance=False).ravel().tolist() == [1, 0, 0, 0]


@pytest.mark.parametrize("k", [1, 2, 3])
def test_tie_order_does_not_change_with_k(frame, k):
    index = NearestNeighbors().fit(frame({"x": [7] * 6}))
    assert index.kneighbors(frame({"x": [7]}), k)[1].tolist() == [list(range(k))]


def test_a_nearly_empty_row_does_not_win(frame):
    train = frame({"a": [0, 10, 5.1, 5], "b": [0, 10, 5.1, None], "c": [0, 10, 5, None]})
    query = frame({"a": [5], "b": [5], "c": [5]})
    assert NearestNeighbors().fit(train).kneighbors(query)[1][0, 0] == 2
    assert NearestNeighbors(metric=Gower(missing="skip")).fit(train).kneighbors(query)[1][0, 0] == 3


def test_a_row_that_shares_no_column_is_no_neighbour():
    index = NearestNeighbors(2, Gower(missing="skip")).fit([[1, None], [None, 2], [3, None]])
    distances, positions = index.kneighbors()
    assert positions.tolist() == [[2, 3], [3, 3], [0, 3]]
    assert distances.tolist() == [[1, np.inf], [np.inf, np.inf], [1, np.inf]]
    assert index.kneighbors_graph(include_self=False).indices.tolist() == [2, 0]


def test_one_training_row_and_no_queries():
    index = NearestNeighbors(2).fit([[1.0]])
    assert_array_equal(index.kneighbors(), [[[np.inf, np.inf]], [[1, 1]]])
    nothing = np.empty((0, 1))
    assert index.kneighbors(nothing)[0].shape == (0, 2)
    assert index.radius_neighbors(nothing)[0].shape == (0,)
    assert index.kneighbors_graph(nothing).shape == index.radius_neighbors_graph(nothing).shape


def graph_rows(graph):
    pairs = list(zip(graph.data.tolist(), graph.indices.tolist(), strict=True))
    return [pairs[graph.indptr[i] : graph.indptr[i + 1]] for i in range(graph.shape[0])]


@pytest.mark.parametrize(("metric_class", "radius"), [(Gower, 0.3), (CosineJaccard, 1.5)])
@pytest.mark.parametrize("own_rows", [False, True])
def test_every_method_is_a_stable_sort_of_pairwise(metric_class, radius, own_rows):
    case = random_case(n_train=150, levels=2)
    train = make_table(case.train)
    X = None if own_rows else make_table(case.query)
    index = NearestNeighbors(4, metric_class(case.kinds), radius=radius).fit(train)
    matrix = index.metric_.pairwise(train if own_rows else X, train).tolist()
    assert_array_equal(index.kneighbors(X), naive.nearest(matrix, 4, own_rows))

    close = naive.within(matrix, radius, own_rows)
    assert any(close)
    found = zip(*index.radius_neighbors(X), strict=True)
    assert [list(zip(*row, strict=True)) for row in found] == close

    nearest = [row[:4] for row in naive.within(matrix, np.inf, own_rows)]
    for make, wanted in ((index.kneighbors_graph, nearest), (index.radius_neighbors_graph, close)):
        assert graph_rows(make(X, include_self=False)) == wanted
        with_self = [[(0, i)] * own_rows + row for i, row in enumerate(wanted)]
        assert graph_rows(make(X)) == with_self
        edges = [[(1, position) for _, position in row] for row in with_self]
        assert graph_rows(make(X, mode="connectivity")) == edges


@pytest.fixture(scope="module")
def cars():
    table = load_auto_mpg().drop(columns="name")
    table = table.iloc[[*range(0, 398, 2), *range(0, 40, 2)]]  # with duplicates, at distance 0
    index = NearestNeighbors().fit(table)
    return index, index.metric_.pairwise(table)


def test_dbscan_finds_the_same_clusters_in_the_radius_graph_as_in_the_matrix(cars):
    index, matrix = cars
    dbscan = DBSCAN(eps=0.06, metric="precomputed")
    wanted = dbscan.fit_predict(matrix)
    assert len(set(wanted)) > 3
    assert_array_equal(dbscan.fit_predict(index.radius_neighbors_graph(radius=0.08)), wanted)


@pytest.mark.filterwarnings("error::sklearn.exceptions.EfficiencyWarning")
def test_tsne_takes_the_neighbour_graph(cars):
    index, matrix = cars
    tsne = TSNE(perplexity=8, metric="precomputed", init="random", max_iter=300, random_state=0)
    picture = tsne.fit_transform(index.kneighbors_graph(n_neighbors=3 * 8 + 1))
    assert trustworthiness(matrix, picture, metric="precomputed") > 0.95


@pytest.mark.parametrize(
    ("name", "value"), [("n_neighbors", 0), ("n_neighbors", 2.5), ("n_jobs", 0)]
)
def test_bad_parameters(name, value):
    with refused(setting=name):
        NearestNeighbors(**{name: value}).fit([[0], [1]])


def test_a_metric_must_be_an_object():
    with pytest.raises(TypeError, match="Gower"):
        NearestNeighbors(metric="gower").fit([[0], [1]])


def test_bad_calls():
    with pytest.raises(NotFittedError):
        NearestNeighbors().kneighbors()
    index = NearestNeighbors().fit([[0], [1]])
    for radius in (-1, np.nan, "far"):
        with refused(setting="radius"):
            index.radius_neighbors(radius=radius)
    with refused(setting="mode"):
        index.kneighbors_graph(mode="weights")
    with pytest.raises(ValueError, match="2 features, but NearestNeighbors is expecting 1"):
        index.kneighbors([[0, 1]])
    with pytest.raises(MemoryError, match="Ask for fewer"):
        index.kneighbors(n_neighbors=10**13)


def test_changing_the_training_array_does_not_change_the_index():
    train = np.array([[0.0], [4.0], [10.0]])
    index = NearestNeighbors(1).fit(train)
    train[:] = 0
    assert_allclose(index.kneighbors()[0].ravel(), [0.4, 0.4, 0.6])


SALES = {
    "town": ["Ash", "Elm", "Ash", "Ash", None, "Ash", "Elm"],
    "sold": [
        "2024-03-01",
        "2024-01-01",
        "2024-01-01",
        "2024-03-01",
        "2024-01-01",
        None,
        "2024-02-01",
    ],
    "size": [50, 51, 90, 60, 50, 55, 52],
}
BY_SIZE = Gower({"town": "ignore", "sold": "ignore"})


@pytest.mark.parametrize(
    ("limits", "wanted"),
    [
        ({"same": "town"}, [[5, 3, 2], [6], [3, 5, 0], [5, 0, 2], [], [0, 3, 2], [1]]),
        ({"before": "sold"}, [[4, 1, 6], [], [], [6, 1, 4], [], [], [1, 4, 2]]),
        ({"same": ["town"], "before": "sold"}, [[2], [], [], [2], [], [], [1]]),
        ({"same": ["town", "sold"]}, [[3], [], [], [0], [], [], []]),
    ],
)
def test_restrictions_by_columns_that_are_not_compared(frame, limits, wanted, tmp_path):
    save(NearestNeighbors(3, BY_SIZE, **limits).fit(frame(SALES)), tmp_path / "index")
    index = load(tmp_path / "index")
    assert [row[row < 7].tolist() for row in index.kneighbors()[1]] == wanted
    assert [row[:3].tolist() for row in index.radius_neighbors(radius=1)[1]] == wanted


def test_new_rows_are_restricted_by_their_own_cells(frame):
    index = NearestNeighbors(2, BY_SIZE, same="town", before="sold").fit(frame(SALES))
    query = frame({"size": [50] * 3, "sold": ["2024-02-15"] * 3, "town": ["ELM", "Ash", "Oak"]})
    assert index.kneighbors(query)[1].tolist() == [[1, 6], [2, 7], [7, 7]]
    with refused(column="town"):
        index.kneighbors(frame({"size": [50], "sold": ["2024-02-15"]}))


@pytest.mark.parametrize(
    ("limits", "column", "setting", "match"),
    [
        ({"same": "twon"}, "twon", "same", "Did you mean 'town'"),
        ({"before": "town"}, "town", "before", "no order"),
        ({"same": "blank"}, "blank", "same", "no values"),
        ({"same": "size", "before": "size"}, "size", "before", "both"),
    ],
)
def test_restrictions_that_cannot_be_met(limits, column, setting, match):
    with refused(column=column, setting=setting, match=match):
        NearestNeighbors(metric=BY_SIZE, **limits).fit(make_table({**SALES, "blank": [None] * 7}))
