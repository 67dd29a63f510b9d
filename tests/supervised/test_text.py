"""Text counts in the estimate with nothing declared, and useless text does not."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.metrics import root_mean_squared_error as rmse
from sklearn.pipeline import make_pipeline

import nearkin as nk
from errors import refused, warned
from nearkin.supervised import terms, text_ridge
from nearkin.supervised.terms import Texts
from texts import addresses, identifiers, job_titles, reviews


def review_table(n_rows, script="latin", seed=0):
    texts, is_good = reviews(n_rows, script, seed)
    return pd.DataFrame({"review": texts}), is_good


@pytest.fixture(scope="module")
def classifier():
    return nk.NeighborClassifier().fit(*review_table(600))


@pytest.mark.parametrize("kind", [nk.NeighborClassifier, nk.BlendClassifier])
def test_a_review_alone_is_as_good_as_under_tfidf(kind):
    X, y = review_table(600)
    new, truth = review_table(600, seed=1)
    peer = make_pipeline(TfidfVectorizer(), LogisticRegression(C=10)).fit(X["review"], y)
    of_peer = roc_auc_score(truth, peer.decision_function(new["review"]))
    assert roc_auc_score(truth, kind().fit(X, y).predict_proba(new)[:, 1]) > of_peer - 0.02 > 0.85


@pytest.mark.parametrize("script", ["chinese", "japanese"])
def test_scripts_without_spaces(script):
    model = nk.NeighborClassifier(cv=2).fit(*review_table(600, script))
    new, truth = review_table(600, script, seed=1)
    assert roc_auc_score(truth, model.predict_proba(new)[:, 1]) > 0.88


def test_many_classes():
    titles, _ = job_titles(900)
    trades = np.array([title.split()[1] for title in titles])
    X = pd.DataFrame({"t": [f"{a} {b}" for a, b in zip(addresses(900), titles, strict=True)]})
    model = nk.NeighborClassifier(cv=2).fit(X[:700], trades[:700])
    assert model.score(X[700:], trades[700:]) > 0.95


@pytest.mark.filterwarnings("error::nearkin.TableWarning")
def test_a_job_titles_words_tell_the_pay_of_a_new_title_or_a_typo():
    titles, pay = job_titles(900)
    X = pd.DataFrame({"title": titles})
    is_new = X["title"].isin(X["title"].unique()[:30]).to_numpy()
    model = nk.NeighborRegressor().fit(X[~is_new], pay[~is_new])  # with no advice on groups
    assert rmse(pay[is_new], model.predict(X[is_new])) < 0.35 * pay.std()
    mistyped = X[is_new].assign(title=lambda table: table["title"].str[:-1] + "z")
    assert rmse(pay[is_new], model.predict(mistyped)) < 0.5 * pay.std()


@pytest.mark.parametrize("names", [addresses(100), reviews(100)[0]], ids=["short", "long"])
def test_names_whose_words_say_nothing_are_still_entities(names):
    random = np.random.default_rng(0)
    customers = random.integers(100, size=900)
    X = pd.DataFrame({"name": np.array(names)[customers], "x": random.random(900)})
    with warned(column="name", setting="group_column"):
        model = nk.NeighborRegressor(cv=2).fit(X, random.normal(size=100)[customers])
    assert model.metric_.kinds_["name"] == "text"
    model.predict(X[:20])
    with warned(column="name", match="are new"):
        model.predict(X[:20].assign(name="Nobody Known"))


def test_a_label_still_restricts_and_names_comparables():
    titles, pay = job_titles(500)
    X = pd.DataFrame({"title": titles})
    model = nk.NeighborRegressor(cv=2).fit(X, pay)
    asked = pd.DataFrame({"title": [titles[0].upper(), titles[0] + " Trainee"]})
    found = model.comparables(asked, 50, same="title")
    assert found["query"].tolist() == [0] * titles.count(titles[0])
    assert set(found["title"]) == {titles[0]}


USELESS = {"words": lambda n: reviews(n)[0], "addresses": addresses, "identifiers": identifiers}


@pytest.mark.filterwarnings("ignore::nearkin.TableWarning")
@pytest.mark.parametrize("kind", [nk.NeighborRegressor, nk.BlendRegressor])
@pytest.mark.parametrize("name", USELESS)
def test_useless_text_changes_next_to_nothing(kind, name):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(1000, 3))).add_prefix("x")
    y = np.sin(2 * X["x0"]) + X["x1"] * X["x2"] + random.normal(0, 0.3, 1000)
    losses = [
        rmse(y[500:], kind(cv=3).fit(each[:500], y[:500]).predict(each[500:]))
        for each in (X, X.assign(text=USELESS[name](1000)))
    ]
    assert losses[1] == pytest.approx(losses[0], rel=0.005)


@pytest.mark.filterwarnings("ignore::nearkin.TableWarning")
@pytest.mark.parametrize("pattern", ["CUST-{:05}", "{:05}", "c{:05}"])
def test_serial_numbers_in_a_text_do_not_give_a_sorted_target_away(pattern):
    y = np.sort(np.random.default_rng(0).normal(size=600))
    texts = [f"{street} {pattern.format(i)}" for i, street in enumerate(addresses(600))]
    features = nk.NeighborFeatures()
    estimate = features.fit_transform(pd.DataFrame({"t": texts}), y)[:, 0]
    assert features.metric_.kinds_ == {"t": "text"}
    assert rmse(y, estimate) > 0.98 * y.std()


def test_a_rows_own_target_changes_no_bit_of_its_features():
    X, y = review_table(300)
    before = nk.NeighborFeatures().fit_transform(X, y)
    y[7] = ~y[7]
    after = nk.NeighborFeatures().fit_transform(X, y)
    assert_array_equal(after[7], before[7])
    assert (after != before).any()


def test_a_useless_text_still_tells_a_training_row_that_comes_back():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"size": random.integers(80, size=300), "note": reviews(300)[0]})
    features = nk.NeighborFeatures()
    out_of_fold = features.fit_transform(X, np.sin(X["size"]) + random.normal(size=300))
    assert features.metric_.shares()["note"] < 1e-5
    assert_array_equal(features.transform(X[:50]), out_of_fold[:50])


def test_copies_still_lean_on_each_other_beside_a_useless_text():
    random = np.random.default_rng(0)
    cases = random.integers(60, size=900)
    X = pd.DataFrame(random.integers(6, size=(60, 5))[cases]).add_prefix("x")
    y = random.normal(size=60)[cases]
    X["note"] = reviews(900)[0]
    model = nk.NeighborRegressor().fit(X[:700], y[:700])
    assert rmse(y[700:], model.predict(X[700:])) < 0.2


def test_a_record_that_is_worded_twice_does_not_see_its_target():
    random = np.random.default_rng(0)
    X = pd.DataFrame(np.repeat(random.normal(size=(250, 4)), 2, axis=0)).add_prefix("x")
    y = np.repeat(random.normal(size=250), 2)
    estimate = nk.NeighborFeatures().fit_transform(X.assign(note=reviews(500)[0]), y)[:, 0]
    assert rmse(y, estimate) > 0.98 * y.std()


@pytest.mark.parametrize("change", [lambda text: text + " (edited)", lambda text: text[:255]])
def test_a_text_that_was_edited_or_cut_does_not_see_its_target(change):
    long = [
        " ".join(parts) for parts in zip(*(reviews(200, seed=i)[0] for i in range(3)), strict=True)
    ]
    X = pd.DataFrame({"t": long + list(map(change, long))})
    y = np.tile(np.random.default_rng(0).normal(size=200), 2)
    assert rmse(y, nk.NeighborFeatures().fit_transform(X, y)[:, 0]) > 0.95 * y.std()


def test_texts_from_one_template_are_no_copies():
    templates, _ = reviews(12)
    chosen = np.random.default_rng(0).integers(12, size=480)
    X = pd.DataFrame({"t": [f"{templates[k]} n{i}" for i, k in enumerate(chosen)]})
    y = np.sin(chosen)
    estimate = nk.NeighborFeatures(target_type="regression").fit_transform(X, y)[:, 0]
    assert rmse(y, estimate) < 0.2 * y.std()


def test_a_text_that_equals_the_target_is_refused():
    titles, _ = job_titles(900)
    X = pd.DataFrame({"title": titles, "x": np.arange(900) / 7})
    common = X[X["title"].isin(X["title"].unique()[:60])]
    with refused(column="title", setting="kinds"):
        nk.NeighborClassifier().fit(common, common["title"])


def test_a_placeholder_counts_as_a_missing_text():
    texts, _ = reviews(400)
    lengths = np.random.default_rng(0).integers(12, 21, size=400)
    X = pd.DataFrame({"t": [" ".join(t.split()[:n]) for t, n in zip(texts, lengths, strict=True)]})
    model = nk.NeighborRegressor(cv=2).fit(X, lengths)
    predicted = model.predict(pd.DataFrame({"t": [None, "", "n/a", texts[0].split()[0]]}))
    assert_allclose(predicted, lengths.mean(), atol=1.5)


def test_cosine_jaccard_with_text_comes_back_from_a_file(tmp_path):
    X, y = review_table(300)
    model = nk.NeighborClassifier(nk.CosineJaccard(), cv=2).fit(X, y)
    nk.save(model, tmp_path / "model.kin")
    new, _ = review_table(20, seed=1)
    assert_array_equal(nk.load(tmp_path / "model.kin").predict_proba(new), model.predict_proba(new))


def test_a_text_that_differs_in_a_stop_word_is_a_new_row():
    texts, _ = reviews(300)
    is_negated = np.arange(300) % 2 == 0
    X = pd.DataFrame({"t": np.where(is_negated, np.char.add("not ", texts), texts)})
    features = nk.NeighborFeatures()
    out_of_fold = features.fit_transform(X, is_negated)[:, 0]
    known, negated = features.transform(pd.DataFrame({"t": [texts[1], "not " + texts[1]]}))[:, 0]
    assert known == out_of_fold[1] != negated


def test_a_row_gets_the_same_in_any_batch_and_after_saving(classifier, tmp_path):
    new, _ = review_table(40, seed=1)
    new.loc[:3, "review"] = [None, "", "?!", "words that training never had"]
    whole = classifier.predict_proba(new)
    assert_array_equal(
        np.vstack([classifier.predict_proba(new[i : i + 1]) for i in range(40)]), whole
    )
    assert np.abs(whole[:4, 1] - 0.5).max() < 0.3
    nk.save(classifier, tmp_path / "model.kin")
    for copy in (nk.load(tmp_path / "model.kin"), pickle.loads(pickle.dumps(classifier))):
        assert_array_equal(copy.predict_proba(new), whole)


def test_explain_adds_up_with_text(classifier):
    new, _ = review_table(3, seed=1)
    parts = classifier.explain(new, n_neighbors=None).groupby("query")
    shares = classifier.predict_proba(new).max(axis=1)
    total = parts["trend"].first() + parts["contribution"].sum()
    assert_allclose(total, np.log(shares / (1 - shares)))


def test_a_sample_of_a_long_column_gives_the_terms(monkeypatch):
    monkeypatch.setattr(terms, "_SAMPLE_CHARACTERS", 40_000)
    model = nk.NeighborClassifier(cv=2).fit(*review_table(600))
    new, truth = review_table(600, seed=1)
    assert roc_auc_score(truth, model.predict_proba(new)[:, 1]) > 0.88


@pytest.mark.parametrize("texts", [["a"] * 30, ["", "!"] * 15, [None] * 29 + ["red fox"]])
@pytest.mark.parametrize("kind", [nk.NeighborRegressor, nk.BlendRegressor])
def test_declared_text_with_hardly_a_word(kind, texts):
    X = pd.DataFrame({"t": texts})
    y = np.random.default_rng(0).normal(size=30)
    predicted = kind(metric=nk.Gower({"t": "text"}), cv=2).fit(X, y).predict(X)
    assert np.abs(predicted - y.mean()).max() < 1


def test_conjugate_gradients_agree_with_scikit_learns_ridge(monkeypatch):
    monkeypatch.setattr(text_ridge, "_N_ITERATIONS", 60)
    random = np.random.default_rng(0)
    tfidf = random.random((40, 25)) * (random.random((40, 25)) < 0.2)
    places = random.integers(40, size=90)
    y = random.normal(size=90)
    weights = random.uniform(0.5, 1.5, 90)
    response = text_ridge.Response(y[:, None], weights, np.arange(90), logistic=False)
    found = text_ridge._Ridges(Texts(csr_array(tfidf), places), response).fit(y[:, None])
    centred = y - np.average(y, weights=weights)
    for k, penalty in enumerate(text_ridge._PENALTIES):

        def fitted(rows, penalty=penalty):
            ridge = Ridge(penalty, fit_intercept=False)
            return ridge.fit(tfidf[places[rows]], centred[rows], weights[rows])

        assert_allclose(found.coefficients[:, k], fitted(np.arange(90)).coef_, atol=1e-4)
        is_held = np.arange(90) % 4 == 1
        held_out = fitted(~is_held).predict(tfidf[places[is_held]])
        assert_allclose(found.held_out[is_held, k], held_out, atol=1e-4)
