"""The search beside its peers, in one run.

    python benchmarks/search.py [peers] [processors] [options] [hard] [wide] [restricted] [places]
        [within] [pairwise] [matching] [duplicates]

R takes part if `Rscript` is on the path, with its package `gower`.
"""

import multiprocessing
import os
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from unittest import mock

import numpy as np
from numba.core.codegen import get_host_cpu_features
from search_matching import duplicates, matching
from search_peers import PEERS, K, gower_matrix
from search_tables import FRESH_TABLES, TABLES, cliffs, dataset, located, split, uniform
from timing import fastest, header, row, run_parts, timed

import nearkin as nk

SECONDS_A_PEER = 3
TOLERANCE = 1e-5  # two of the peers work in float32


def microseconds(index, queries):
    return 1e6 * fastest(index.kneighbors, queries) / len(queries)


def fitted(reference, metric, n_jobs=1):
    return nk.NearestNeighbors(K, metric, n_jobs).fit(reference)


def published(table):
    """The distance as the peers have it, for which no text is a date."""
    labels = dict.fromkeys(table.select_dtypes(exclude=["number", "bool"]), "categorical")
    return nk.Gower(labels, scale="range", missing="skip")


def familiar(queries, reference):
    """Without values that the reference lacks, which each peer treats in its own way."""
    keep = np.ones(len(queries), bool)
    for name, column in reference.items():
        is_number = column.dtype.kind in "if"
        cells = queries[name]
        known = cells.between(column.min(), column.max()) if is_number else cells.isin(column)
        keep &= known | cells.isna()
    return queries[keep]


def measure(search, queries, expected):
    """Microseconds a query, and the share of queries whose distances are right."""
    size = int(np.clip(SECONDS_A_PEER * 20 / search(queries[:20])[1], 20, len(queries)))
    found, seconds = search(queries[:size])
    if seconds < 1:
        seconds = min(search(queries[:size])[1] for _ in range(5))
    return 1e6 * seconds / size, (np.abs(found - expected[:size]) < TOLERANCE).all(axis=1).mean()


def peers():
    header("Table", "Build, ms", "nearkin, µs", *(f"{name}, µs (ratio)" for name in PEERS))
    for name, make in (TABLES | FRESH_TABLES).items():
        reference, queries = split(make())
        queries, metric = familiar(queries, reference), published(reference)
        index, build = fitted(reference, metric), fastest(fitted, reference, metric, repeats=3)
        expected, own_times, results = index.kneighbors(queries)[0], [], []
        for peer in PEERS.values():  # in turns, since the machine has slow spells
            own_times.append(microseconds(index, queries))
            results.append(measure(peer(reference), queries, expected))
        own, cells = np.median(own_times), []
        for time, right in results:
            note = f", inexact for {1 - right:.0%}" if right < 1 else ""
            cells.append(f"{time:,.0f} ({time / own:,.1f}x){note}")
        size = f"{len(reference):,} x {reference.shape[1]}"
        row(f"{name}, {size}", f"{1e3 * build:.0f}", f"{own:.1f}", *cells)


def own_time(name):
    warnings.simplefilter("ignore")
    reference, queries = split((TABLES | FRESH_TABLES)[name]())
    return microseconds(fitted(reference, published(reference)), familiar(queries, reference))


def processors():
    """The same search, compiled for a processor that has AVX2 and no more."""
    if "+avx512bw" not in get_host_cpu_features():
        return
    header("Table", "AVX-512, µs", "AVX2, µs", "Ratio")
    avx2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi2,+popcnt"}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with mock.patch.dict(os.environ, avx2):
            pool.submit(int).result()  # which starts the process
        for name in TABLES | FRESH_TABLES:
            turns = [(own_time(name), pool.submit(own_time, name).result()) for _ in range(3)]
            wide, narrow = np.min(turns, axis=0)
            row(name, f"{wide:.1f}", f"{narrow:.1f}", f"{narrow / wide:.2f}")


def options():
    header("Table", "skip, µs", "expected / skip", "CosineJaccard, µs", "Two threads / one")
    tables = {name: (make, None) for name, make in TABLES.items()}
    tables["loans with job titles as words"] = (
        lambda: dataset("openintro", "loans_full_schema", ["interest_rate"]),
        {"emp_title": "words"},
    )
    tables["movies: title as words, genres as a set"] = (movies, {"title": "words"})
    for name, (make, kinds) in tables.items():
        reference, queries = split(make())
        metrics = nk.Gower(kinds, missing="skip"), nk.Gower(kinds), nk.CosineJaccard(kinds)
        searches = [partial(fitted(reference, each).kneighbors, queries) for each in metrics]
        skip, expected, cosine = 1e6 * in_turns(searches, 10) / len(queries)
        searches = [fitted(reference, metrics[1], n).kneighbors for n in (1, 2)]
        one, two = in_turns(searches, 3 if skip * len(reference) > 2e6 else 20)
        row(name, f"{skip:.1f}", f"{expected / skip:.2f}", f"{cosine:.1f}", f"{one / two:.2f}")


def hard():
    header("20,000 rows", "Clean, µs", 'Hard / clean, `"robust"`', '`"range"`', "With `fit`")
    for name, *tables in cliffs():
        kinds = {"name": "categorical"} if "name" in tables[0][0] else None
        cases = [(tables[0], "range"), (tables[1], "robust"), (tables[1], "range")]
        jobs = [(rows, nk.Gower(kinds, scale=scale), asked) for (rows, asked), scale in cases]
        clean, *others = in_turns([partial(fitted(r, m).kneighbors, q) for r, m, q in jobs], 5)
        whole = in_turns([lambda j=j: fitted(*j[:2]).kneighbors(j[2]) for j in jobs[::2]], 3)
        ratios = (*(np.array(others) / clean), whole[1] / whole[0])
        row(name, f"{1e6 * clean / len(tables[0][1]):.1f}", *(f"{r:.1f}" for r in ratios))


def wide():
    header("5,000 uniform rows", "µs", "`pairwise` and a sort, µs", "Ratio")
    for n_columns, radius in ((20, None), (200, None), (2000, None), (20, 1.0)):
        table = np.random.default_rng(0).random((5200, n_columns))
        reference, queries = table[200:], table[:200]
        index = fitted(reference, nk.Gower())

        def by_matrix(index=index, queries=queries, reference=reference, radius=radius):
            matrix = index.metric_.pairwise(queries, reference, n_jobs=1)
            return matrix.argsort(kind="stable") if radius else matrix.argpartition(K)

        search = partial(index.radius_neighbors, radius=radius) if radius else index.kneighbors
        own, plain = 1e6 * in_turns([partial(search, queries), by_matrix], 3) / len(queries)
        name = f"{n_columns:,} columns, {'a radius that holds every row' if radius else f'k = {K}'}"
        row(name, f"{own:,.0f}", f"{plain:,.0f}", f"{own / plain:.2f}")


def restricted():
    header("Table", "Unrestricted, µs", "`same`, of 100 groups / that", "`before` / that")
    for name, make in TABLES.items():
        table, random = make(), np.random.default_rng(0)
        keys = {"group": random.integers(100, size=len(table)), "time": random.random(len(table))}
        reference, queries = split(table.assign(**keys))
        metric = nk.Gower(dict.fromkeys(keys, "ignore"))
        limits = {}, {"same": "group"}, {"before": "time"}
        indexes = (nk.NearestNeighbors(K, metric, 1, **each).fit(reference) for each in limits)
        plain, same, before = in_turns([partial(each.kneighbors, queries) for each in indexes], 5)
        row(
            name,
            f"{1e6 * plain / len(queries):.1f}",
            f"{same / plain:.2f}",
            f"{before / plain:.2f}",
        )


def places():
    header("Table, with a place", "As two numbers, µs", "As a place, µs", "Ratio")
    tables = {"the place alone": lambda: uniform()[[]], **TABLES}
    for name, make in tables.items():
        reference, queries = split(located(make()))
        metrics = nk.Gower({"lat": "numeric"}), nk.Gower()
        searches = [partial(fitted(reference, each).kneighbors, queries) for each in metrics]
        numbers, place = 1e6 * in_turns(searches, 7) / len(queries)
        row(name, f"{numbers:.1f}", f"{place:.1f}", f"{place / numbers:.2f}")


def within():
    """Time over that of the unrestricted search, by the share of all pairs that a limit allows."""
    shares = (0.9, 0.5, 0.1, 0.01, 0.001, 0.00001)
    header("Table", "Limit on", "Unrestricted, µs", *(f"{100 * share:g}%" for share in shares))
    for name, make in TABLES.items():
        table = located(make())
        table["time"] = np.random.default_rng(1).random(len(table))
        reference, queries = split(table)
        pairs = (reference.sample(10**6, replace=True, random_state=seed) for seed in (0, 1))
        a, b = (each[["lat", "long", "time"]].to_numpy().T for each in pairs)
        # Within one county the Earth is flat enough for choosing the limits.
        apart = 111.2 * np.hypot(a[0] - b[0], (a[1] - b[1]) * np.cos(np.radians(a[0])))
        cases = {
            "the place": (("lat", "long"), apart, {"time": "ignore"}),
            "a compared number": ("time", np.abs(a[2] - b[2]), None),
            "an ignored number": ("time", np.abs(a[2] - b[2]), {"time": "ignore"}),
        }
        for title, (key, gaps, kinds) in cases.items():
            limits = [None, *({key: limit} for limit in np.quantile(gaps[gaps > 0], shares))]
            indexes = (nk.NearestNeighbors(K, nk.Gower(kinds), 1, within=each) for each in limits)
            searches = [partial(each.fit(reference).kneighbors, queries) for each in indexes]
            plain, *others = in_turns(searches, 7)
            ratios = (f"{each / plain:.2f}" for each in others)
            row(name, title, f"{1e6 * plain / len(queries):.1f}", *ratios)


def in_turns(functions, repeats):
    """Each one's shortest time. Taking turns spreads a slow spell of the machine over all."""
    return np.min([[timed(each)[1] for each in functions] for _ in range(repeats)], axis=0)


def movies():
    table = dataset("ggplot2movies", "movies")
    genres = table[["Action", "Animation", "Comedy", "Drama", "Documentary", "Romance", "Short"]]
    lists = [list(genres.columns[flags]) for flags in genres.to_numpy(bool)]
    return table[["title", "year", "length", "rating", "votes"]].assign(genres=lists)


def pairwise():
    table = TABLES["diamonds"]().sample(10_000, random_state=0)

    def matrix():
        return nk.Gower().fit(table).pairwise(table, n_jobs=1)

    theirs, seconds = gower_matrix(table)
    if np.abs(matrix() - theirs).max() > TOLERANCE:
        sys.exit("The two matrices differ.")
    own = fastest(matrix, repeats=3)
    header("pairwise", "nearkin, s", "Python gower, s", "Ratio")
    row("10,000 rows of diamonds", f"{own:.3f}", f"{seconds:.1f}", f"{seconds / own:.0f}x")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_parts(
        matching,  # first, since its processes start with this one's peak memory
        peers,
        processors,
        options,
        hard,
        wide,
        restricted,
        places,
        within,
        pairwise,
        duplicates,
    )
