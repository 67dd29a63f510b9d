import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.spatial.distance import pdist, squareform
from sklearn.exceptions import NotFittedError

import nearkin as nk
from errors import refused
from nearkin.embedding import maps
from nearkin.embedding.faithfulness import measure_faithfulness

RANDOM = np.random.default_rng(0)
GROUPS = np.arange(240) % 8
ISLANDS = pd.DataFrame(8 * np.eye(8)[GROUPS] + RANDOM.normal(size=(240, 8))).add_prefix("x")


def draw(estimator, table, *color, **options):
    return nk.MapDisplay.from_estimator(estimator, table, *color, ax=Figure().subplots(), **options)


@pytest.fixture(scope="module")
def clusters():
    return nk.EmbeddedKMeans(8).fit(ISLANDS).rename({0: "$5 to $9", 1: "_x"})


def test_tsne_takes_over_where_mds_loses_neighbours_and_places_further_rows(clusters, monkeypatch):
    monkeypatch.setattr(maps, "_MAX_ROWS", 120)
    table = pd.concat([ISLANDS, ISLANDS[:20]])
    shown, flat = draw(clusters, table), draw(clusters, table, layout="mds")
    assert shown.caption.startswith("t-SNE")
    true = squareform(clusters.metric_.pairwise(table))
    assert shown.faithfulness_ == pytest.approx(
        measure_faithfulness(true, pdist(shown.coordinates), 10), rel=0.01
    )
    assert shown.faithfulness_.recall > flat.faithfulness_.recall + 0.1
    np.testing.assert_array_equal(shown.coordinates[240:], shown.coordinates[:20])
    gaps = squareform(pdist(shown.coordinates[:240])) + np.diag([np.inf] * 240)
    assert (GROUPS[gaps.argmin(axis=1)] == GROUPS).all()


def test_clusters_are_coloured_and_named(clusters):
    shown = draw(clusters, ISLANDS, layout="mds", max_rows=100, s=7)
    labels = np.array(clusters.names_)[clusters.labels_[shown.positions_]]
    names = [text.get_text() for text in shown.ax_.get_legend().get_texts()]
    assert sorted(names) == sorted(clusters.names_)
    for name, points in zip(names, shown.ax_.collections, strict=True):
        np.testing.assert_array_equal(points.get_offsets(), shown.coordinates[labels == name])
    shown.figure_.draw_without_rendering()


def test_a_flat_embedding_is_drawn_as_it_is():
    embedding = nk.LandmarkEmbedding(2).fit(ISLANDS)
    shown = draw(embedding, ISLANDS, ISLANDS["x0"].mask(GROUPS == 1))
    np.testing.assert_array_equal(shown.coordinates, embedding.transform(ISLANDS))
    assert shown.faithfulness_ == pytest.approx(embedding.faithfulness(ISLANDS))
    assert len(shown.ax_.collections[0].get_offsets()) == 30
    assert len(shown.figure_.axes) == 2


def test_any_objects_and_many_levels():
    words = [f"{a}{b}" for a in "abcdef" for b in "uvwxyz"]
    embedding = nk.BourgainEmbedding(lambda a, b: len(set(a) ^ set(b))).fit(words)
    shown = draw(embedding, words, [None, *words[1:]])
    assert [text.get_text() for text in shown.ax_.get_legend().get_texts()][-2:] == [
        "25 others",
        "missing",
    ]


def test_bad_input_is_refused(clusters):
    with refused(setting="color"):
        draw(clusters, ISLANDS, [1, 2])
    with refused():
        draw(clusters, ISLANDS[:1])
    with pytest.raises(NotFittedError):
        draw(nk.EmbeddedKMeans(), ISLANDS)
    with pytest.raises(TypeError, match="embedding"):
        draw(nk.Gower(), ISLANDS)
