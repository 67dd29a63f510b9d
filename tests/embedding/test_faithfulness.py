from itertools import combinations

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from scipy.stats import rankdata, spearmanr

import nearkin as nk
from errors import refused
from nearkin.embedding.faithfulness import measure_faithfulness


def test_each_figure_equals_its_naive_twin():
    points = np.random.default_rng(0).normal(size=(30, 5))
    true, embedded = pdist(points), pdist(points[:, :3])
    found = measure_faithfulness(true, embedded, 4)

    def nearest(distances, row):
        pairs = zip(distances, combinations(range(30), 2), strict=True)
        return {pair for _, pair in sorted(each for each in pairs if row in each[1])[:4]}

    _, (squared_error,), *_ = np.linalg.lstsq(embedded[:, None], true)
    ratios = embedded / true
    assert found == pytest.approx(
        (
            np.corrcoef(rankdata(true), rankdata(embedded))[0, 1],
            np.sqrt(squared_error / np.sum(true**2)),
            ratios.max() / ratios.min(),
            np.percentile(ratios, 95) / np.percentile(ratios, 5),
            np.mean([len(nearest(true, i) & nearest(embedded, i)) / 4 for i in range(30)]),
            4,
            30,
        )
    )


def test_scale_and_ties_cost_nothing():
    true = pdist(np.c_[[0, 0, 1, 1, 1, 2]])
    assert measure_faithfulness(true, 7 * true, 2)[:5] == pytest.approx((1, 0, 1, 1, 1))


def test_a_collapse_is_infinite_distortion():
    found = measure_faithfulness(np.array([1.0, 2, 3]), np.zeros(3), 1)
    assert (found.spearman, found.stress, found.distortion) == (0, 1, np.inf)


def test_long_tables_are_sampled_and_one_row_is_refused():
    cars = nk.datasets.load_auto_mpg()
    fitted = nk.BourgainEmbedding().fit(cars)
    assert fitted.faithfulness(cars, max_rows=50).n_rows == 50
    assert fitted.faithfulness(cars[:3]).n_neighbors == 2
    with refused():
        fitted.faithfulness(cars[:1])


@pytest.mark.parametrize("n_values", [2, 5, 1000])
def test_the_rank_correlation_of_tied_distances_is_scipys(n_values):
    random = np.random.default_rng(0)
    true = random.integers(n_values, size=435) * 1.0
    embedded = true + random.integers(n_values, size=435)
    wanted = spearmanr(true, embedded).statistic
    assert measure_faithfulness(true, embedded, 4).spearman == pytest.approx(wanted, abs=1e-12)
