"""The tables of differences within neighbourhoods, against each pair on its own."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nearkin as nk
from nearkin.gp.neighborhoods import Neighborhoods
from nearkin.gp.pair_tables import pair_tables, tabulated_columns
from nearkin.runtime.vectors import FEW_LANES
from tables import make_table, take

N_TRAIN = 40
N_QUERIES = 2 * FEW_LANES + 3


def check_tables(metric, columns, size, *twins):
    """Each twin gives a table's difference between two rows, or None where it means nothing."""
    train = make_table(take(columns, range(N_TRAIN)))
    query = make_table(take(columns, range(N_TRAIN, N_TRAIN + N_QUERIES)))
    space = metric.fit(train).space_
    positions = np.random.default_rng(size).integers(N_TRAIN, size=(N_QUERIES, size))
    positions[1::3, size // 2 :] = N_TRAIN
    points = space.points(train), space.points(query)
    near = Neighborhoods(space.geometry, *points, positions, np.ones(N_TRAIN))
    tables = pair_tables(near, tabulated_columns(space.geometry))
    assert tables.shape[1] == len(twins)

    found, wanted = [], []
    for q, neighbors in enumerate(positions):
        rows = [*(row if row < N_TRAIN else None for row in neighbors), N_TRAIN + q]
        pairs = [(rows[a], rows[b]) for a in range(size + 1) for b in range(a)]
        for slot, twin in enumerate(twins):
            for at, pair in enumerate(pairs):
                if None not in pair and (difference := twin(*pair)) is not None:
                    found.append(tables[q // FEW_LANES, slot, at, q % FEW_LANES])
                    wanted.append(difference)
    assert len(set(wanted)) > 1
    assert_allclose(found, wanted, atol=1e-9)


def random_sets(n_labels, largest):
    """Some are empty or missing, and the queries have labels that no training row has."""
    random = np.random.default_rng(n_labels)
    sets = []
    for i in range(N_TRAIN + N_QUERIES):
        reach = n_labels if i < N_TRAIN else n_labels + 5
        members = random.choice(reach, random.integers(1, largest + 1), replace=False).tolist()
        sets.append(None if i % 11 == 5 else [] if i % 7 == 3 else members)
    return sets


def jaccard_of(sets):
    def twin(a, b):
        if sets[a] is None or sets[b] is None:
            return None
        return len({*sets[a]} ^ {*sets[b]}) / max(len({*sets[a], *sets[b]}), 1)

    return twin


@pytest.mark.parametrize("size", [1, 6, 17])
@pytest.mark.parametrize(("n_labels", "largest"), [(64, 64), (65, 65), (130, 9), (900, 200)])
def test_sets_that_take_one_word_of_bits_or_many(n_labels, largest, size):
    large, small = random_sets(n_labels, largest), random_sets(4, 3)
    columns = {"large": large, "x": np.arange(len(large)) / 7, "small": small}
    check_tables(nk.Gower(), columns, size, jaccard_of(large), jaccard_of(small))


@pytest.mark.parametrize("size", [1, FEW_LANES, FEW_LANES + 1])
def test_places(size):
    latitudes, longitudes = np.random.default_rng(0).uniform(40, 50, (2, N_TRAIN + N_QUERIES))
    columns = {"latitude": latitudes, "longitude": longitudes}
    metric = nk.Gower().fit(make_table(take(columns, range(N_TRAIN))))
    matrix = metric.pairwise(make_table(columns))
    check_tables(metric, columns, size, lambda a, b: matrix[a, b])


@pytest.mark.parametrize("size", [1, FEW_LANES, FEW_LANES + 1])
def test_a_distance_that_is_no_sum_has_one_table(size):
    x, y = np.random.default_rng(0).normal(size=(2, N_TRAIN + N_QUERIES))
    columns = {"x": x, "y": y, "tags": random_sets(9, 4)}
    metric = nk.CosineJaccard().fit(make_table(take(columns, range(N_TRAIN))))
    matrix = metric.pairwise(make_table(columns))
    check_tables(metric, columns, size, lambda a, b: matrix[a, b])
