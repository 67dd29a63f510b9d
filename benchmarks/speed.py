"""Today's speed beside that of an earlier commit, in one run.

    python benchmarks/speed.py [models] [jobs] [threads] [million] [row] [start] [search]
        [--against COMMIT] [--tables FOLDER]

Each version works in a process of its own, and they take turns. Times are processor times on one
thread, but `threads` and `million` go by the clock. `million` runs only if it is named.
"""

import argparse
import compileall
import contextlib
import io
import multiprocessing
import os
import pickle
import subprocess
import sys
import tarfile
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

import jobs
import lift_models
import numpy as np
import search
from lift import MAX_CLASSES
from lift_tables import load, loss, splits, table_names
from search_tables import FRESH_TABLES, split
from threadpoolctl import threadpool_limits
from timing import fastest, header, row, timed

import nearkin as nk

ROOT = Path(__file__).resolve().parents[1]
RELEASE = "a41e327"
FRESH = ["diamonds", "lending_club", "stackoverflow", "taxi"]  # which shaped no method
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "POLARS_MAX_THREADS": "1"}


class Version:
    """A source tree, and a process that runs it."""

    def __init__(self, source):
        self.environment = {"PYTHONPATH": str(source)}
        compileall.compile_dir(source, quiet=1)  # as an installation does
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        with mock.patch.object(sys, "path", [str(source), *sys.path]):  # which the process takes
            self(warm_up, source)

    def __call__(self, function, *arguments):
        return self._pool.submit(function, *arguments).result()


def warm_up(source):
    assert Path(nk.__file__).is_relative_to(source)
    warnings.simplefilter("ignore")
    jobs.compile_kernels()
    for name in ("Auto", "SwissLabor"):
        lift_models.blend(splits(name)[0])


def time_model(name, own_splits):
    """The seconds, and the mean loss of a model that predicts."""
    runs = [lift_models.timed(getattr(lift_models, name), each) for each in own_splits]
    seconds = sum(seconds for _, seconds in runs)
    if name == "with_features":
        return seconds, np.nan
    return seconds, np.mean([loss(s, p) for s, (p, _) in zip(own_splits, runs, strict=True)])


def models(old, new, folder):
    """On the tables of lift.py, under its seed 1."""
    kinds = {"with_features": "Features", "predictor": "Predictor", "blend": "Blend"}
    gains = [f"{title}, times as fast" for title in kinds.values()]
    losses = ["Predictor's loss", "Blend's loss"]
    header("Table", *gains, *losses, "CatBoost, s", "Features / CatBoost", "Blend / CatBoost")
    rows = []
    for name in table_names(folder):
        if load(name, folder)[2] > MAX_CLASSES:
            continue
        own = splits(name, folder, seed=1)
        before, after = np.transpose(
            [[version(time_model, kind, own) for version in (old, new)] for kind in kinds],
            (1, 2, 0),
        )
        catboost, _ = new(time_model, "catboost", own)
        cells = [*(before[0] / after[0]), *(after[1] / before[1])[1:], catboost]
        rows.append([*cells, *(after[0, ::2] / catboost)])
        row(name, *(f"{cell:.3f}" for cell in rows[-1]))
    row("Geometric mean", *(f"{cell:.3f}" for cell in np.exp(np.log(rows).mean(axis=0))))
    n_quicker = sum(each[-1] < 1 for each in rows)
    print(f"\nThe blend is quicker than CatBoost on {n_quicker} of {len(rows)}.")


def time_job(job, name):
    X, y, n_classes = load(name)
    X, y = X[:5000], y[:5000].astype(str) if n_classes else y[:5000]
    with threadpool_limits(1):
        if job == "evaluate":
            return jobs.processor_time(nk.evaluate, X, y, n_jobs=1)
        return jobs.processor_time(lambda: nk.report(X.assign(y=y), target="y", n_jobs=1).html)


def show_gain(*cells, before, after):
    row(*cells, f"{before:.2f}", f"{after:.2f}", f"{before / after:.2f}")


def judging(old, new, folder):
    header("Job", "Table", "Before, s", "Now, s", "Times as fast")
    for job, name in (("evaluate", FRESH[0]), ("evaluate", FRESH[3]), ("report", FRESH[2])):
        turns = [[version(time_job, job, name) for version in (old, new)] for _ in range(2)]
        before, after = np.min(turns, axis=0)
        show_gain(job, name, before=before, after=after)


def time_threads(kind, n_rows):
    X, y = jobs.make_table(n_rows)
    fits = [getattr(nk, kind)(n_jobs=n_jobs).fit for n_jobs in (1, 2)]
    one, two = np.min([[timed(fit, X, y)[1] for fit in fits] for _ in range(3)], axis=0)
    return one / two


def threads(old, new, folder):
    header("Fit", "Rows", "Gain from two threads, before", "Now")
    for kind in ("NeighborFeatures", "BlendRegressor"):
        for n_rows in (5000, 50_000):
            gains = (version(time_threads, kind, n_rows) for version in (old, new))
            row(kind, f"{n_rows:,}", *(f"{gain:.2f}" for gain in gains))


def time_million():
    X, y = jobs.make_table(1_000_000)
    return timed(nk.NeighborFeatures().fit, X, y)[1], jobs.peak_memory()


def million(old, new, folder):
    """The peak is the process's, so run this part alone."""
    header("Job", "Peak before, MB", "Peak now, MB", "Before, s", "Now, s", "Times as fast")
    (before, old_peak), (after, new_peak) = old(time_million), new(time_million)
    peaks = f"{old_peak:.0f}", f"{new_peak:.0f}"
    show_gain("Features of a million rows", *peaks, before=before, after=after)


def time_row(kind, name):
    """The median milliseconds of a loaded model, for one row of a pandas frame."""
    own = splits(name)[0]
    test = own.test
    if kind == "CatBoost":
        import catboost

        labels = list(own.train.select_dtypes("category"))
        train, test = (X.astype(dict.fromkeys(labels, str)) for X in (own.train, test))
        model = catboost.CatBoostClassifier if own.n_classes else catboost.CatBoostRegressor
        model = model(cat_features=labels, thread_count=1, verbose=0, allow_writing_files=False)
        model.fit(train[:2000], own.y[:2000])  # its trees are as many and as deep on any rows
    else:
        model = getattr(nk, kind + ("Classifier" if own.n_classes else "Regressor"))(n_jobs=1)
        model = pickle.loads(pickle.dumps(model.fit(own.train, own.y)))
    rows = [test[i : i + 1] for i in range(200)]
    return 1e3 * np.median([timed(model.predict, each)[1] for each in rows])


def one_row(old, new, folder):
    header("Table", "Model", "Before, ms", "Now, ms", "CatBoost, ms", "Now / CatBoost")
    for name in (FRESH[0], FRESH[3]):
        peer = new(time_row, "CatBoost", name)
        for kind in ("Neighbor", "Blend"):
            before, after = old(time_row, kind, name), new(time_row, kind, name)
            row(name, kind, *(f"{cell:.2f}" for cell in (before, after, peer, after / peer)))


def save_model():
    cars = nk.datasets.load_auto_mpg(library="polars")
    nk.save(nk.NeighborRegressor().fit(cars.drop("mpg", "name"), cars["mpg"]), "cars.kin")


SERVE = """
import os
import nearkin as nk
nk.load("cars.kin").predict(nk.datasets.load_auto_mpg(library="polars")[:1])
os._exit(0)  # The clock stops at the prediction, before Python tidies up.
"""


def time_start(version):
    """By the clock to a prediction, and the processor time of a command that must compile."""
    environment = os.environ | version.environment
    version(save_model)
    run = partial(subprocess.check_call, [sys.executable, "-c", SERVE], env=environment)
    serving = fastest(run, repeats=3)
    with tempfile.TemporaryDirectory() as empty:
        line = "features cars.csv --target mpg --out out.csv"
        return serving, jobs.command(line, NUMBA_CACHE_DIR=empty, **version.environment)[0]


def start(old, new, folder):
    header("Job", "Before, s", "Now, s", "Times as fast")
    Path("cars.csv").write_bytes(jobs.EXAMPLE.read_bytes())
    before, after = np.min([[time_start(each) for each in (old, new)] for _ in range(3)], axis=0)
    show_gain("A new process to its first prediction", before=before[0], after=after[0])
    show_gain("The first `nearkin features` on a machine", before=before[1], after=after[1])


def time_search(name):
    """Microseconds a query: under the published distance, and then in each other case."""
    table = FRESH_TABLES[name]()
    random = np.random.default_rng(0)
    tags = [
        list(own[: 1 + i % 8]) for i, own in enumerate(random.zipf(1.3, (len(table), 8)) % 5000)
    ]
    timed_rows = table.assign(when=random.random(len(table)))
    metric = search.published(table)
    cases = [
        (table, metric, {}),
        (table, None, {}),
        (table.assign(tags=tags), metric, {}),
        (table.mask(random.random(table.shape) < 0.3), metric, {}),
        (
            timed_rows,
            nk.Gower(metric.kinds | {"when": "ignore"}, scale="range", missing="skip"),
            {"before": "when"},
        ),
    ]
    times = []
    for own, own_metric, limits in cases:
        reference, queries = split(own)
        index = nk.NearestNeighbors(search.K, own_metric, 1, **limits).fit(reference)
        times.append(1e6 * fastest(index.kneighbors, queries, repeats=10) / len(queries))
    return np.array(times)


def searches(old, new, folder):
    ratios = "Defaults", "With sparse sets", "30% missing, skipped", "With `before`"
    header("Table", "Published, µs", "That over before", "Defaults over before", *ratios)
    for name in FRESH_TABLES:
        turns = [[version(time_search, name) for version in (old, new)] for _ in range(4)]
        before, after = np.min(turns, axis=0)
        cells = after[0], *(after / before)[:2], *(after[1:] / after[0])
        row(name, *(f"{cell:.2f}" for cell in cells))


PARTS = {
    "models": models,
    "jobs": judging,
    "threads": threads,
    "row": one_row,
    "start": start,
    "search": searches,
    "million": million,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--against", default=RELEASE, metavar="COMMIT")
    parser.add_argument("--tables", type=lambda text: Path(text).resolve(), metavar="FOLDER")
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}")
    # The earlier source is kept, so that its kernels are compiled once.
    earlier = ROOT / ".venv" / "sources" / given.against
    if not earlier.exists():
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", given.against, "src"])
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(earlier, filter="data")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        with mock.patch.dict(os.environ, ONE_THREAD):
            old, new = Version(earlier / "src"), Version(ROOT / "src")
        for part in given.parts or list(PARTS)[:-1]:
            began = time.perf_counter()
            PARTS[part](old, new, given.tables)
            print(f"\n{part} took {time.perf_counter() - began:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
