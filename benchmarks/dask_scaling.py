"""Time one single-threaded Dask worker against two, on two long jobs.

`kneighbors` searches a reference table that is larger than a worker's memory limit, and
`fit_transform` gives a table its out-of-fold features. The target: two workers are at least 1.6
times as fast as one. Run with `python benchmarks/dask_scaling.py` on two idle cores.
"""

import argparse
import os
import resource
import tempfile
import time
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd

import nearkin as nk
from nearkin.distributed import fit_transform, kneighbors, local_cluster

MEMORY_LIMIT = 10**9
PARTITION_ROWS = 250_000
N_QUERIES = 2000


def make_table(rows, seed):
    """Eight numbers that follow three hidden ones, some with holes, and two categories."""
    random = np.random.default_rng(seed)
    hidden = random.normal(size=(rows, 3))
    numbers = hidden @ np.random.default_rng(0).normal(size=(3, 8))
    numbers = (numbers + 0.1 * random.normal(size=(rows, 8))).round(3)
    numbers[random.random(rows) < 0.01, 0] = np.nan
    table = pd.DataFrame(numbers, columns=[f"n{j}" for j in range(8)])
    for name in ("shop", "town"):
        table[name] = pd.array([f"{name} {i}" for i in range(5)]).take(
            random.integers(5, size=rows)
        )
    return table, np.sin(2 * hidden[:, 0]) + hidden[:, 1] * hidden[:, 2]


def write_reference(folder, n_partitions):
    """Return the table's size in memory."""
    size = 0
    for i in range(n_partitions):
        table = make_table(PARTITION_ROWS, seed=10 + i)[0]
        table.to_parquet(folder / f"part.{i}.parquet", index=False, compression=None)
        size += table.memory_usage(deep=True).sum()
    return size


def search(reference):
    queries = dd.from_pandas(make_table(N_QUERIES, seed=1)[0], npartitions=1)
    return kneighbors(reference, queries, 10).compute()


def write_training(folder, rows):
    for i in range(8):
        table, target = make_table(rows // 8, seed=1000 + i)
        table.assign(target=target).to_parquet(folder / f"part.{i}.parquet", index=False)


def add_features(training):
    return fit_transform(nk.NeighborFeatures(), training, "target").compute()


def warm_up():
    """Load the libraries and the kernels, so that neither is timed."""
    table, target = make_table(5000, seed=3)
    nk.NearestNeighbors(n_jobs=1).fit(table).kneighbors(table)
    nk.NeighborFeatures(n_jobs=1).fit_transform(table[:300], target[:300])


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def timed(name, job, n_workers, limit):
    with local_cluster(n_workers, memory_limit=limit) as client:
        client.run(warm_up)
        workers = client.run(os.getpid)
        began = time.perf_counter()
        result = job()
        seconds = time.perf_counter() - began
        assert client.run(os.getpid) == workers, "a worker died"
        peak = max(client.run(peak_bytes).values())
    print(f"{name}, workers: {n_workers}: {seconds:.1f} s, {peak / 1e9:.2f} GB a worker at most")
    return seconds, result


def compare(name, job, limit):
    (one, expected), (two, result) = (timed(name, job, n, limit) for n in (1, 2))
    pd.testing.assert_frame_equal(result, expected, check_exact=True)
    print(f"{name}: two workers are {one / two:.2f} times as fast as one")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--partitions", type=int, default=48, help="of the reference; 0 skips it")
    parser.add_argument("--training-rows", type=int, default=800_000, help="0 skips the features")
    options = parser.parse_args()
    if options.partitions:
        with tempfile.TemporaryDirectory() as folder:
            size = write_reference(Path(folder), options.partitions)
            print(
                f"Reference: {options.partitions * PARTITION_ROWS:,} rows, {size / 1e9:.2f} GB. "
                f"Each worker's limit: {MEMORY_LIMIT / 1e9:.2f} GB."
            )
            compare("kneighbors", lambda: search(dd.read_parquet(folder)), MEMORY_LIMIT)
    if options.training_rows:
        name = f"fit_transform of {options.training_rows:,} rows"
        with tempfile.TemporaryDirectory() as folder:
            write_training(Path(folder), options.training_rows)
            compare(name, lambda: add_features(dd.read_parquet(folder)), "2GB")


if __name__ == "__main__":
    main()
