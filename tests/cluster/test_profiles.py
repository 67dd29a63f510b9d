import datetime as dt
import json
from statistics import median_low

import numpy as np
import pytest

import nearkin as nk
from nearkin.cluster.profiles import make_profiles
from nearkin.metrics.estimator import fit_own_metric
from nearkin.table.frames import as_table
from tables import SIZES, make_table, random_case

DAY = dt.timedelta(1)
MAY = dt.date(2024, 5, 1)


def profiles(columns, labels, kinds=None):
    metric, rows = fit_own_metric(nk.Gower(kinds), as_table(make_table(columns)))
    return make_profiles(metric.space_, rows, np.array(labels), np.random.RandomState(0))


def meets(cell, trait):
    """Whether a cell of a plain table meets the trait; None if it does not count."""
    relation, values, column = trait["relation"], trait["values"], trait["column"]
    if relation in ("missing", "present"):
        return (cell is None) == (relation == "missing")
    if cell is None:
        return None
    if relation in ("has", "lacks"):
        return (values[0] in (cell.split() if "words" in column else cell)) == (relation == "has")
    cell, *values = (comparable(each, column) for each in (cell, *values))
    if relation in ("is", "is not"):
        return (cell in values) == (relation == "is")
    return (relation == "at most" or cell >= values[0]) and (
        relation == "at least" or cell <= values[-1]
    )


def comparable(value, column):
    if "datetime" in column:
        return dt.datetime.fromisoformat(str(value))
    return SIZES.index(value) if "ordinal" in column else value


@pytest.mark.parametrize("seed", range(8))
def test_every_trait_is_true_of_the_table(seed):
    case = random_case(n_train=160, levels=[4, 40, 4000][seed % 3], seed=seed)
    columns = case.train
    name = list(columns)[seed]
    present = [i for i, cell in enumerate(columns[name]) if cell is not None]
    labels = np.zeros(160, int)
    for label, part in enumerate(np.array_split(sorted(present, key=columns[name].__getitem__), 3)):
        labels[part] = 1 + label
    labels[np.flatnonzero(labels)[:3]] = 4
    found = profiles(columns, labels, case.kinds)
    assert json.loads(json.dumps(found, allow_nan=False)) == found
    assert found[0]["traits"][0]["condition"] == f"{name} is missing"
    for profile in found:
        inside = labels == profile["cluster"]
        gaps = [trait["share"] - trait["share_elsewhere"] for trait in profile["traits"]]
        assert gaps == sorted(gaps, reverse=True)
        for trait in profile["traits"]:
            for side, suffix in ((inside, ""), (~inside, "_elsewhere")):
                cells = [columns[trait["column"]][i] for i in np.flatnonzero(side)]
                verdicts = [v for cell in cells if (v := meets(cell, trait)) is not None]
                assert trait[f"share{suffix}"] == pytest.approx(np.mean(verdicts))
                if side is inside:
                    assert trait["n_counted"] == len(verdicts)
                    is_part = f"of the {len(verdicts)} with a value" in trait["text"]
                    assert is_part == (len(verdicts) < len(cells))
                if (median := trait[f"median{suffix}"]) is not None:
                    values = [comparable(c, trait["column"]) for c in cells if c is not None]
                    assert comparable(median, trait["column"]) == median_low(values)


@pytest.mark.parametrize(
    ("inside", "outside", "kind", "condition"),
    [
        ([36_120.5, 41_003.25, 52_900], [900.0, 18_000], None, "x is 36,000 or more"),
        ([0.0113, 0.0292, 0.0481], [0.3, 0.7], None, "x is 0.049 or less"),
        ([1975, 1976, 1977], [1970, 1982], None, "x is 1975 to 1977"),
        ([float(np.float32(0.1))], [4.0], None, "x is 0.1"),
        (["23%", "29.5%", "41%"], ["2%", "7%"], None, "x is 23% or more"),
        ([8], [4, 6], None, "x is 8"),
        ([MAY, MAY + 30 * DAY], [MAY - DAY], None, "x is 2024-05-01 or later"),
        ([dt.time(6), dt.time(8, 30)], [dt.time(17)], None, "x is 08:30:00 or earlier"),
        ([9 * DAY, 30 * DAY], [DAY], None, "x is 9 days or more"),
        (["L", "XL"], ["S", "M"], SIZES, "x is L or higher"),
        ([20, 50], [5, 10], "ordinal", "x is 20 or higher"),
        (["a", "b", "c"], ["d", "e"], None, "x is a, b or c"),
        (list("abcdef"), ["z"], None, "x is not z"),
        ([True], [False], None, "x is true"),
        (["Ford Pinto", "ford torino"], ["fiat", "audi"], "words", "x has ford"),
        ([["a"], []], [["a", "b"], ["b"]], None, "x lacks b"),
        ([1.0, 2.0], [None], None, "x is present"),
        (["\x1b[2J"], ["a"], None, r"x is '\x1b[2J'"),
    ],
)
def test_phrases_use_the_tables_own_units(inside, outside, kind, condition):
    labels = [0] * (10 * len(inside)) + [1] * (10 * len(outside))
    found = profiles({"x": inside * 10 + outside * 10}, labels, kind and {"x": kind})
    assert found[0]["traits"][0]["text"] == f"{condition} (100%, against 0% elsewhere)"


def test_noise_and_constant_columns_set_nothing_apart():
    random = np.random.default_rng(0)
    labels = np.arange(900) % 3
    columns = {"signal": labels, "noise": random.random(900), "constant": np.ones(900)}
    for profile in profiles(columns, labels):
        assert [trait["column"] for trait in profile["traits"]] == ["signal"]


def test_the_typical_row_is_the_medoid():
    case = random_case(("numeric", "numeric", "categorical", "set"), n_train=90, holes=0)
    table, labels = make_table(case.train), np.arange(90) % 3
    distances = nk.Gower(case.kinds).fit(table).pairwise(table)
    for profile in profiles(case.train, labels, case.kinds):
        members = np.flatnonzero(labels == profile["cluster"])
        means = distances[np.ix_(members, members)].mean(axis=1)
        assert profile["typical_row"] == members[means.argmin()]


def test_an_empty_row_is_never_typical():
    columns = {"a": [None, "x", "x", "y", "y"], "b": [None, "x", "y", "x", "y"]}
    assert profiles(columns, [0] * 5)[0]["typical_row"] != 0


def test_a_range_on_a_circle_wraps_round():
    hours = [22, 23, 0, 1, 2] * 10 + list(range(3, 22)) * 3
    night, day = profiles({"hour": hours}, [0] * 50 + [1] * 57, {"hour": ("cyclic", 24)})
    assert night["traits"][0]["text"] == "hour is 22 to 2 (100%, against 0% elsewhere)"
    assert day["traits"][0]["condition"] == "hour is 3 to 21"
