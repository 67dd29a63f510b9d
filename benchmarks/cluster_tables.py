"""Random tables with planted clusters, and with none."""

import numpy as np
import pandas as pd

GAP = 4.0  # between centres, in standard deviations


def _simplex(k, random):
    corners = np.linalg.svd(np.eye(5) - 0.2)[0][:k, :4] / np.sqrt(2)
    return corners @ np.linalg.qr(random.normal(size=(4, 4)))[0]


# Ways for k centres to be one unit apart on four numbers.
LAYOUTS = {
    "on each number, in any order": lambda k, random: np.column_stack(
        [random.permutation(k) for _ in range(4)]
    ),
    "on each number, in a line": lambda k, random: np.outer(np.arange(k), np.ones(4)),
    "over the four together": _simplex,
}


def numbers(values):
    return {f"n{j}": column for j, column in enumerate(np.transpose(values))}


def noise_categories(random, n_rows, levels):
    return {f"c{j}": random.integers(m, size=n_rows).astype(str) for j, m in enumerate(levels)}


def with_holes(columns, random):
    table = pd.DataFrame(columns)
    return table.mask(random.random(table.shape) < 0.05)


def planted(seed, layout, *, binary=False, noise=(2, 4), n_rows=600):
    """A table and its labels, for 3 to 5 clusters.

    Two categories follow the cluster in 90% of rows: with a level for each cluster, or `binary`.
    `noise` lists the sizes of the noise categories, and there are as many noise numbers.
    """
    random = np.random.default_rng(seed)
    k = 3 + seed % 3
    labels = random.integers(k, size=n_rows)
    signal = GAP * LAYOUTS[layout](k, random)[labels] + random.normal(size=(n_rows, 4))
    columns = numbers(np.hstack([signal, random.normal(size=(n_rows, len(noise)))]))
    for j in range(2):
        own, m = ((labels >> j) & 1, 2) if binary else (labels, k)
        other = (own + random.integers(1, m, size=n_rows)) % m
        columns[f"follower{j}"] = np.where(random.random(n_rows) < 0.9, own, other).astype(str)
    return with_holes(columns | noise_categories(random, n_rows, noise), random), labels


def _cloud(random, n_rows, width):
    return random.normal(size=(n_rows, width)) + 1.5 * random.normal(size=(n_rows, 1))


STRUCTURELESS = {
    "4 normal numbers": lambda r, n: numbers(r.normal(size=(n, 4))),
    "2 uniform numbers": lambda r, n: numbers(r.random((n, 2))),
    "3 skewed numbers": lambda r, n: numbers(r.lognormal(size=(n, 3))),
    "1 whole number, 0 to 19": lambda r, n: numbers(r.integers(20, size=(n, 1))),
    "4 correlated numbers": lambda r, n: numbers(_cloud(r, n, 4)),
    "6 correlated ratings": lambda r, n: numbers(np.round(_cloud(r, n, 6) / 1.5).clip(-2, 2)),
    "3 categories": lambda r, n: noise_categories(r, n, [2, 3, 4]),
    "3 numbers, 2 binary": lambda r, n: (
        numbers(r.normal(size=(n, 3))) | noise_categories(r, n, [2, 2])
    ),
    "20 numbers, 10 categories": lambda r, n: (
        numbers(r.random((n, 20))) | noise_categories(r, n, [2, 3, 5, 8, 20] * 2)
    ),
}


def structureless(seed, name, n_rows):
    random = np.random.default_rng(seed)
    return with_holes(STRUCTURELESS[name](random, n_rows), random)
