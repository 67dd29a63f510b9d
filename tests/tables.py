"""Tables for tests. A plain table is a dict from column name to a list of cells, None for holes."""

import datetime as dt
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from hypothesis import strategies as st

LIBRARIES = ("pandas", "polars", "arrow")
SIZES = ["XS", "S", "M", "L", "XL"]
WORDS = ["red", "Red", "fox", "OWL", "owl", "elk", "café", "7"]
START = dt.datetime(2020, 1, 1)


def make_table(columns, library="polars"):
    """A plain table in one of LIBRARIES, or as a "numpy" array of objects."""
    if library == "pandas":
        return pd.DataFrame(columns)
    if library == "polars":
        return pl.DataFrame(columns, strict=False)
    if library == "arrow":
        return pa.table(columns)
    return np.column_stack([np.fromiter(cells, object) for cells in columns.values()])


def take(columns, positions):
    """Those rows of a plain table."""
    return {name: [cells[i] for i in positions] for name, cells in columns.items()}


def n_rows(columns):
    return len(next(iter(columns.values())))


class Case(NamedTuple):
    """Two plain tables, and the `kinds` and `weights` to read them with."""

    train: dict
    query: dict
    kinds: dict
    weights: dict


def _cells(kind, reach):
    """Cells of one kind. With a `reach` of 2, some lie beyond anything drawn with 1."""
    letters = st.sampled_from("abcdefgh"[: 4 * reach])
    return {
        "numeric": st.integers(-40 * reach**2, 40 * reach**2).map(lambda n: n / 8),
        "datetime": st.integers(-9 * reach**2, 9 * reach**2).map(lambda n: START + dt.timedelta(n)),
        "categorical": letters,
        "ordinal": st.sampled_from(SIZES),
        "boolean": st.booleans(),
        "asymmetric": st.booleans(),
        "set": st.lists(letters, max_size=4),
        "words": st.lists(st.sampled_from(WORDS[: 4 * reach]), max_size=3).map(", ".join),
        "cyclic": st.integers(-8, 56).map(lambda n: n / 2),
        "spelling": st.lists(st.sampled_from(WORDS[: 4 * reach]), max_size=2).map(" ".join),
    }[kind]


KINDS = ("numeric", "datetime", "categorical", "ordinal", "boolean", "asymmetric", "set", "words")
EVERY_KIND = ("numeric", *KINDS, "cyclic", "spelling")


def _declared(kinds):
    declarations = {"ordinal": SIZES, "cyclic": ("cyclic", 24)}
    return {f"{kind}{j}": declarations.get(kind, kind) for j, kind in enumerate(kinds)}


@st.composite
def cases(draw, kinds=EVERY_KIND, holes=True):
    """A small Case. The first training column has a value and a weight, so it can be fitted."""
    chosen = draw(st.lists(st.sampled_from(kinds), min_size=1, max_size=5))
    declared = _declared(chosen)
    tables = []
    for reach in (1, 2):
        size, table = draw(st.integers(1, 7)), {}
        for name, kind in zip(declared, chosen, strict=True):
            cells = draw(st.lists(_cells(kind, reach), min_size=size, max_size=size))
            first_hole = int(not tables and not table)
            gone = draw(st.sets(st.integers(first_hole, 7), max_size=3)) if holes else ()
            table[name] = [None if i in gone else cell for i, cell in enumerate(cells)]
        tables.append(table)
    weights = {name: draw(st.sampled_from([1, 0.3, 7, 0])) for name in declared}
    weights[next(iter(declared))] += 0.5
    return Case(*tables, declared, weights)


def _random_cells(random, kind, size, levels, reach):
    codes = random.integers(levels * reach, size=size).tolist()
    if kind == "numeric":
        return [(code - levels * reach / 2) * reach / 7 for code in codes]
    if kind == "cyclic":
        return [code * 24 / levels + 3 for code in codes]
    if kind == "datetime":
        return [START + dt.timedelta(hours=code) for code in codes]
    if kind == "categorical":
        return [f"c{code}" for code in codes]
    if kind == "ordinal":
        return [SIZES[code % len(SIZES)] for code in codes]
    if kind in ("boolean", "asymmetric"):
        return (random.random(size) < 0.3).tolist()
    members = random.integers(levels * reach, size=(size, 4)).tolist()
    sets = [[f"m{member}" for member in row[: random.integers(5)]] for row in members]
    return sets if kind == "set" else [" ".join(row) for row in sets]


def random_case(kinds=KINDS, *, n_train=300, n_query=40, levels=20, holes=0.1, seed=0):
    """A Case of any size, whose queries hold unseen labels and values beyond the range.

    A training column has about `levels` distinct values, so few levels mean many ties.
    """
    random = np.random.default_rng(seed)
    declared = _declared(kinds)
    tables = []
    for size, reach in ((n_train, 1), (n_query, 2)):
        table = {}
        for name, kind in zip(declared, kinds, strict=True):
            cells = _random_cells(random, kind, size, levels, reach)
            for i in np.flatnonzero(random.random(size - 1) < holes):
                cells[i + 1] = None
            table[name] = cells
        tables.append(table)
    return Case(*tables, declared, dict.fromkeys(declared, 1.0))
