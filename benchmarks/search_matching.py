"""Two parts of search.py: matching without replacement, and finding near-duplicates."""

import datetime as dt
import multiprocessing
import resource
import string
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import polars as pl
from scipy.optimize import linear_sum_assignment
from timing import header, row

import nearkin as nk

# Queries, rows, the shift of three of the queries' six numbers in standard deviations, and k.
STUDIES = [
    (3_000, 30_000, 1.0, 1),
    (20_000, 200_000, 0.5, 1),
    (20_000, 200_000, 1.0, 1),
    (20_000, 200_000, 0.5, 3),
    (8_000, 8_000, 0.0, 1),
]
MAX_MATRIX_CELLS = 10**8
BLANKS = (0.05, 0.2)


def subjects(random, n_rows, shift):
    numbers = random.normal(size=(n_rows, 6))
    numbers[:, :3] += shift
    labels = {"site": random.choice(list("abcd"), n_rows), "smokes": random.random(n_rows) < 0.3}
    return pl.DataFrame(numbers).hstack(pl.DataFrame(labels))


def study(n_queries, n_rows, shift, k):
    """One line of the table. It runs in a process of its own, for the sake of the peak memory."""
    random = np.random.default_rng(0)
    controls, treated = subjects(random, n_rows, 0), subjects(random, n_queries, shift)
    nk.similar(controls, treated[:10], n_jobs=1)  # to load the kernels
    began = time.process_time()
    found = nk.similar(controls, treated, k, replace=False, n_jobs=1)
    seconds = time.process_time() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    gigabytes = peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
    assert found["match"].n_unique() == k * n_queries
    peer = ""
    if n_queries * n_rows <= MAX_MATRIX_CELLS:
        began = time.process_time()
        distances = nk.Gower().fit(controls).pairwise(treated, controls, n_jobs=1)
        total = distances[linear_sum_assignment(distances)].sum()
        peer = f"{time.process_time() - began:.1f}"
        assert np.isclose(found["distance"].sum(), total, rtol=1e-9)
    sizes = (f"{n_queries:,}", f"{n_rows:,}", f"{shift:g}", str(k))
    return *sizes, f"{seconds:.1f}", f"{gigabytes:.2f}", peer


def matching():
    header("Queries", "Rows", "Shift", "k", "nearkin, s", "Peak, GB", "Whole matrix, s")
    for sizes in STUDIES:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            row(*pool.submit(study, *sizes).result())


def words(random, n_words, n_rows):
    """Made-up names, of which a few are common."""
    syllables = [a + b + c for a in "bdfghjklmnprstw" for b in "aeiou" for c in ("", "n", "r", "l")]
    pool = ["".join(random.choice(syllables, random.integers(2, 4))) for _ in range(n_words)]
    shares = 1 / np.arange(5, n_words + 5)
    return random.choice(pool, n_rows, p=shares / shares.sum()).tolist()


def mistyped(random, cell):
    if isinstance(cell, dt.date):
        return cell + dt.timedelta(int(random.choice([-365, -30, -1, 1, 30, 365])))
    at = random.integers(len(cell))
    letter = random.choice(["", *string.ascii_lowercase])
    return cell[:at] + letter + cell[at + random.integers(2) :]


def customers(seed, blanks, n_people=3000, n_copies=600):
    """A table, and whose each row is. A copy has a slip in a fifth of its cells."""
    random = np.random.default_rng(seed)
    streets = words(random, 400, n_people)
    people = {
        "first": words(random, 300, n_people),
        "last": words(random, 1500, n_people),
        "street": [f"{random.integers(1, 200)} {street} road" for street in streets],
        "town": words(random, 40, n_people),
        "born": [
            dt.date(1940, 1, 1) + dt.timedelta(int(n))
            for n in random.integers(23_000, size=n_people)
        ],
    }
    owners = np.append(np.arange(n_people), random.choice(n_people, n_copies, replace=False))
    table = {}
    for name, cells in people.items():
        copies = [cells[i] for i in owners[n_people:]]
        copies = [mistyped(random, cell) if random.random() < 0.2 else cell for cell in copies]
        table[name] = [None if random.random() < blanks else cell for cell in cells + copies]
    return pl.DataFrame(table), owners


def close_pairs(table, metric):
    """The recipe of docs/jobs.md."""
    found = nk.similar(table, n_neighbors=3, metric=metric)
    ends = ("query", "match")
    pairs = found.select("distance", a=pl.min_horizontal(ends), b=pl.max_horizontal(ends))
    return pairs.unique(["a", "b"]).sort("distance")


def best_cut(pairs, owners):
    """The best F1 score that a limit on the distance can give, and that limit."""
    is_right = owners[pairs["a"]] == owners[pairs["b"]]
    sizes = np.bincount(owners)
    n_true = np.sum(sizes * (sizes - 1) // 2)
    scores = 2 * np.cumsum(is_right) / (np.arange(1, len(pairs) + 1) + n_true)
    distances = pairs["distance"].to_numpy()
    can_cut = np.append(np.diff(distances) > 0, True)
    best = np.where(can_cut, scores, 0).argmax()
    return scores[best], distances[best]


def duplicates():
    names = dict.fromkeys(["first", "last", "street", "town"], "spelling")
    metrics = {
        "Names by spelling": nk.Gower(names),
        "and the date as a label": nk.Gower({**names, "born": "categorical"}),
        'and `missing="skip"`': nk.Gower({**names, "born": "categorical"}, missing="skip"),
    }
    header("Distance", *(f"{share:.0%} blanks: F1, cut" for share in BLANKS))
    for title, metric in metrics.items():
        cells = []
        for share in BLANKS:
            tables = [customers(seed, share) for seed in range(3)]
            results = [best_cut(close_pairs(table, metric), owners) for table, owners in tables]
            cells.append("{:.2f}, {:.2f}".format(*np.mean(results, axis=0)))
        row(title, *cells)
