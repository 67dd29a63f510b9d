"""Other ways to find the nearest rows under Gower's distance, each on one thread.

A peer takes the reference table and returns a search: a function from queries to their K smallest
distances, and the seconds that took. Putting queries into a peer's own form is not timed.
"""

import shutil
import subprocess
import tempfile
from pathlib import Path

import faiss
import gower
import numpy as np
import pandas as pd
from scipy.spatial import cKDTree
from timing import timed

K = 10

R_PROGRAM = """
arguments <- commandArgs(TRUE)
rows <- read.csv(arguments[1])
labels <- startsWith(names(rows), "label")
rows[labels] <- lapply(rows[labels], factor)  # gower_topn is wrong on character columns
is_query <- seq_len(nrow(rows)) <= as.integer(arguments[2])
queries <- rows[is_query, ]
reference <- rows[!is_query, ]
began <- Sys.time()
found <- gower::gower_topn(queries, reference, n = as.integer(arguments[3]), nthread = 1)
cat(format(c(as.numeric(Sys.time() - began, units = "secs"), found$distance), digits = 17))
"""


def encoder(reference):
    """A function from a table to its numbers, scaled by range, and its label codes."""
    numeric = reference.select_dtypes("number").columns
    low, span = reference[numeric].min(), reference[numeric].max() - reference[numeric].min()
    levels = {name: reference[name].dropna().unique() for name in reference if name not in numeric}

    def encode(table):
        codes = [pd.Index(known).get_indexer(table[name]) for name, known in levels.items()]
        codes = np.reshape(codes, (len(levels), len(table))).T.astype(float)
        numbers = ((table[numeric] - low) / span.replace(0, 1)).to_numpy(float)
        return numbers, np.where(codes < 0, np.nan, codes)

    return encode, [len(known) for known in levels.values()]


def one_hot(reference):
    """Coordinates whose L1 distance is Gower's sum. Medians fill the gaps, which is inexact."""
    encode, sizes = encoder(reference)
    medians = np.nanmedian(encode(reference)[0], axis=0)

    def coordinates(table):
        numbers, codes = encode(table)
        flags = [0.5 * (codes[:, [j]] == np.arange(size)) for j, size in enumerate(sizes)]
        return np.hstack([np.where(np.isnan(numbers), medians, numbers), *flags])

    return coordinates


def r_gower(reference):
    encode, _ = encoder(reference)

    def search(queries):
        numbers, codes = encode(pd.concat([queries, reference]))
        parts = pd.DataFrame(numbers).add_prefix("number"), pd.DataFrame(codes).add_prefix("label")
        with tempfile.TemporaryDirectory() as folder:
            program, rows = Path(folder, "topn.R"), Path(folder, "rows.csv")
            program.write_text(R_PROGRAM)
            pd.concat(parts, axis=1).to_csv(rows, index=False)
            command = ["Rscript", program, rows, str(len(queries)), str(K)]
            output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        seconds, *distances = map(float, output.split())
        return np.reshape(distances, (-1, K)), seconds

    return search


def kd_tree(reference):
    """With the leaf size and the kind of split that are fastest on this table."""
    coordinates = one_hot(reference)
    points = coordinates(reference)
    probe = points[:: len(points) // 40] + 1e-3
    trees = (
        cKDTree(points, leafsize=size, balanced_tree=balanced)
        for size in (8, 16, 32, 64)
        for balanced in (False, True)
    )
    tree = min(trees, key=lambda each: min(timed(each.query, probe, K, 0, 1)[1] for _ in range(2)))

    def search(queries):
        (distances, _), seconds = timed(tree.query, coordinates(queries), K, 0, 1)
        return distances / reference.shape[1], seconds

    return search


def faiss_search(reference, coordinates, metric, divisor):
    faiss.omp_set_num_threads(1)
    points = coordinates(reference).astype(np.float32)
    index = faiss.IndexFlat(points.shape[1], metric)
    index.add(points)

    def search(queries):
        (distances, _), seconds = timed(index.search, coordinates(queries).astype(np.float32), K)
        return distances / divisor, seconds

    return search


def faiss_l1(reference):
    return faiss_search(reference, one_hot(reference), faiss.METRIC_L1, reference.shape[1])


def faiss_gower(reference):
    encode, _ = encoder(reference)

    def coordinates(table):
        numbers, codes = encode(table)
        return np.hstack([numbers, -1 - codes])  # faiss reads negative values as categories

    return faiss_search(reference, coordinates, faiss.METRIC_GOWER, 1)


def gower_matrix(table, other=None):
    """The Python package's matrix. It cannot read pandas' text dtype, so it gets objects."""
    is_label = np.array([not pd.api.types.is_numeric_dtype(kind) for kind in table.dtypes])
    arrays = [None if each is None else each.to_numpy(object) for each in (table, other)]
    return timed(gower.gower_matrix, *arrays, None, is_label)


def python_gower(reference):
    def search(queries):
        matrix, seconds = gower_matrix(queries, reference)
        nearest, more = timed(lambda: np.sort(np.partition(matrix, K)[:, :K]))
        return nearest, seconds + more

    return search


PEERS = {
    **({"R gower_topn": r_gower} if shutil.which("Rscript") else {}),
    "cKDTree": kd_tree,
    "faiss Gower": faiss_gower,
    "faiss L1": faiss_l1,
    "Python gower": python_gower,
}
