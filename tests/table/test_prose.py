"""The kind `text`: when it is inferred, and how two texts differ."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import nearkin as nk
from errors import refused, warned
from tables import LIBRARIES, make_table
from texts import addresses, identifiers, job_titles, reviews


def kind_of(cells, *, has_target):
    table = pd.DataFrame({"x": np.arange(len(cells)) / 7, "t": cells})
    if has_target:
        return nk.NeighborFeatures("nearest").fit(table, np.sin(table["x"])).metric_.kinds_["t"]
    return nk.NearestNeighbors().fit(table).metric_.kinds_["t"]


TAMIL = "இந்த உணவு மிகவும் சுவையாக இருந்தது"
COLUMNS = {
    "prose": (reviews(200)[0], "text", "text"),
    "capitals": ([each.upper() for each in reviews(200)[0]], "text", "text"),
    "chinese": (reviews(200, "chinese")[0], "text", "text"),
    "tamil": ([f"{TAMIL} {TAMIL[: 1 + i % 9]}{i}" for i in range(99)], "text", "text"),
    "addresses": (addresses(200), "ignore", "text"),
    "job titles": (job_titles(600)[0], "categorical", "text"),
    "identifiers": (identifiers(200), "ignore", "ignore"),
    "few long answers": (reviews(5)[0] * 40, "categorical", "categorical"),
    "one word each": ([f"town{i % 70}" for i in range(200)], "categorical", "categorical"),
}


@pytest.mark.filterwarnings("ignore::nearkin.TableWarning")
@pytest.mark.parametrize("name", COLUMNS)
def test_what_counts_by_its_words(name):
    cells, without_target, with_target = COLUMNS[name]
    assert kind_of(cells, has_target=False) == without_target
    assert kind_of(cells, has_target=True) == with_target


def slow_distances(train, queries):
    """Jaccard's distance of the words that at most a fifth of the distinct texts have, or ten."""
    distinct = set(train)
    repeats = len(distinct) < 0.9 * len(train)

    def keywords(text):
        counts = {word: sum(word in each.split() for each in distinct) for word in text.split()}
        kept = {word for word, count in counts.items() if count <= max(len(distinct) / 5, 10)}
        return kept | {("whole", text)} if repeats else kept

    def distance(a, b):
        return len(a ^ b) / len(a | b) if a | b else 0.0

    return [[distance(keywords(query), keywords(text)) for text in train] for query in queries]


def sentences(words):
    return st.lists(st.sampled_from(words), min_size=1, max_size=4).map(" ".join)


@given(
    st.lists(sentences(["the", "the", "red", "fox", "owl", "elk"]), min_size=1, max_size=60),
    st.lists(sentences(["the", "red", "fox", "new", "odd"]), min_size=1, max_size=4),
)
def test_the_distance_is_that_of_the_keywords(train, queries):
    tables = [make_table({"t": cells}) for cells in (train, queries)]
    metric = nk.Gower({"t": "text"}).fit(tables[0])
    assert_allclose(metric.pairwise(tables[1], tables[0]), slow_distances(train, queries))


def test_stop_words_do_not_count():
    texts = [f"the cat of number{i}" for i in range(30)]
    metric = nk.Gower({"t": "text"}).fit(make_table({"t": texts}))
    pair = [make_table({"t": [text]}) for text in ("The cat of number3", "number3, or not")]
    assert metric.paired(*pair) == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("query", "near", "far"),
    [
        ("这家餐厅的牛肉面很好吃", "牛肉面非常好吃", "今天的火车晚点了"),
        ("このラーメンはとても美味しい", "ラーメンが美味しかった", "電車が遅れています"),
        ("ก๋วยเตี๋ยวอร่อยมาก", "ก๋วยเตี๋ยวร้านนี้อร่อย", "รถไฟล่าช้า"),
        ("Очень вкусный борщ", "БОРЩ был вкусный", "поезд опоздал"),
        ("Crème brûlée à Łódź", "creme brulee, lodz", "crème à Genève"),
    ],
)
def test_any_script_has_words(query, near, far):
    table = make_table({"t": [near, far]})
    to_near, to_far = (
        nk.Gower({"t": "text"}).fit(table).pairwise(make_table({"t": [query]}), table)[0]
    )
    assert to_near < 0.8
    assert to_near < to_far


@pytest.mark.parametrize(
    ("query", "near", "far"),
    [("Hôtel Génève", "Hotel Geneve", "Hôtel Gérard"), ("Łódź", "Lodz", "Łomża")],
)
def test_spelling_folds_accents(query, near, far):
    table = make_table({"t": [near, far]})
    metric = nk.Gower({"t": "spelling"}).fit(table)
    to_near, to_far = metric.pairwise(make_table({"t": [query]}), table)[0]
    assert to_near == 0
    assert to_far > 0.5


@pytest.mark.parametrize("library", LIBRARIES)
def test_prose_is_one_column_of_the_exact_search(library):
    columns = {"x": (np.arange(150) % 7).tolist(), "t": [None, *reviews(149)[0]]}
    table = make_table(columns, library)
    search = nk.NearestNeighbors(3).fit(table)
    assert search.metric_.weights_ == {"x": 1, "t": 1}
    distances = nk.Gower(missing="expected").fit(make_table(columns)).pairwise(make_table(columns))
    assert_array_equal(search.kneighbors(table)[0], np.sort(distances, axis=1)[:, :3])


def test_a_clone_of_a_learned_metric_gives_its_distances():
    titles, pay = job_titles(400)
    table = make_table({"title": titles})
    learned = nk.NeighborFeatures(cv=2).fit(table, pay).metric_
    assert_array_equal(clone(learned).fit(table).pairwise(table), learned.pairwise(table))


def test_text_that_is_declared_something_else_is_that():
    table = make_table({"t": reviews(100)[0]})
    assert nk.Gower({"t": "words"}).fit(table).kinds_ == {"t": "words"}


def test_lists_are_no_text():
    metric = nk.Gower({"t": "text"}).fit(make_table({"t": ["red fox"]}))
    with refused(column="t", setting="kinds"):
        metric.pairwise(make_table({"t": [["red", "fox"]]}))


def test_the_imputer_reads_text_but_writes_none():
    texts, is_good = reviews(400)
    texts[0] = None
    texts[-60:] = ["no comment"] * 60
    stars = np.where(is_good, 5.0, 1.0)
    table = pd.DataFrame({"review": texts, "stars": np.where(np.arange(400) < 60, np.nan, stars)})
    filled = nk.NeighborImputer().fit_transform(table)
    assert filled["review"].equals(table["review"])
    assert np.abs(filled["stars"] - stars)[1:60].mean() < 1.2


def test_the_imputer_fills_long_labels_that_repeat():
    codes = np.random.default_rng(0).integers(60, size=600)
    labels = np.array(reviews(60)[0], object)[codes]
    table = pd.DataFrame({"code": [f"c{code}" for code in codes], "diagnosis": labels})
    table.loc[:19, "diagnosis"] = None
    imputer = nk.NeighborImputer().fit(table)
    assert imputer.metric_.kinds_["diagnosis"] == "text"
    assert imputer.transform(table)["diagnosis"].tolist() == labels.tolist()


def test_names_stay_out_without_a_target_and_the_notice_says_so():
    with warned(setting="kinds", match="address"):
        nk.NearestNeighbors().fit(make_table({"x": [0.5] * 99, "address": addresses(99)}))
