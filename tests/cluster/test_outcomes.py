import numpy as np
import pytest

import nearkin as nk
from errors import refused
from nearkin.cluster.outcomes import summarise_target

LABELS = np.repeat([0, 1], [60, 40])
CODES = np.repeat([10, 20, 10, 20, 30], [57, 3, 4, 6, 30])


@pytest.mark.parametrize("target_type", ["auto", "classification"])
def test_codes_get_shares(target_type):
    assert summarise_target(CODES, LABELS, target_type) == [
        "95% are 10 (overall 61%), 5% are 20 (overall 9%)",
        "75% are 30 (overall 30%), 15% are 20 (overall 9%), 10% are 10 (overall 61%)",
    ]


def test_the_type_settles_what_the_numbers_leave_open():
    assert summarise_target(CODES, LABELS, "regression")[0] == "mean 10.50 (overall 16.90)"
    many = np.arange(100) // 5
    assert summarise_target(many, LABELS)[0] == "mean 5.500 (overall 9.500)"
    assert summarise_target(many, LABELS, "classification")[1].startswith("12% are 12 (overall 5%)")
    assert summarise_target(CODES / 4, LABELS)[0].startswith("mean")
    with refused(setting="target_type"):
        summarise_target(CODES, LABELS, "classes")
    with refused(setting="target_type"):
        summarise_target(["a", "b"] * 50, LABELS, "regression")


@pytest.mark.parametrize(
    ("common", "rare", "name"),
    [("No", "Yes", "Yes"), ("stays", "leaves", "leaves"), (False, True, "true"), (0, 1, "are 1")],
)
def test_every_cluster_gives_the_rate_of_the_rarer_of_two_classes(common, rare, name):
    churn = np.repeat([common, rare], [82, 18])
    assert summarise_target(churn, LABELS) == [
        f"0% {name} (overall 18%)",
        f"45% {name} (overall 18%)",
    ]


def test_a_very_rare_class_keeps_its_rate():
    fraud = np.arange(3000) < 4
    assert summarise_target(fraud, np.arange(3000) // 1000)[0] == "0.4% true (overall 0.13%)"


def test_of_many_classes_one_that_gathers_in_the_cluster_is_named():
    target = np.repeat(list("abcabcz"), [30, 15, 15, 16, 10, 10, 4])
    assert "10% z (overall 4%)" in summarise_target(target, LABELS)[1]


def test_classes_that_are_not_in_excess_are_named_by_size():
    target = np.repeat(list("abczbcz"), [40, 12, 7, 1, 20, 18, 2])
    assert [part.split()[1] for part in summarise_target(target, LABELS)[0].split(", ")] == list(
        "abc"
    )


def test_a_count_gets_its_mean_beside_its_shares():
    counts = np.append(np.arange(60) % 2, np.arange(40) % 5)
    assert summarise_target(counts, LABELS)[1].endswith("; as amounts, mean 2.000 (overall 1.100)")
    assert "mean" not in summarise_target(counts, LABELS, "classification")[1]


def test_a_cluster_without_a_known_target():
    assert summarise_target(np.where(LABELS, np.nan, CODES), LABELS)[1] == "missing"
    assert summarise_target([None] * 100, LABELS) == ["missing"] * 2


def test_slices_are_described_only_if_asked_for():
    noise = np.random.default_rng(0).normal(size=(100, 3))
    found = nk.EmbeddedKMeans(max_clusters=4).fit(noise)
    verdict, advice = found.describe().splitlines()
    assert verdict.startswith("No real clusters")
    assert f"n_clusters={found.n_clusters_}" in advice
    asked = nk.EmbeddedKMeans(found.n_clusters_).fit(noise)
    assert asked.describe().startswith(f"{verdict}\nCluster 0: ")
    np.testing.assert_array_equal(asked.labels_, found.labels_)
    assert "\nlow: " in found.rename({0: "low"}).describe()
