"""Distances between points, on threads."""

import numpy as np

from nearkin.metrics.geometry import EXPECTED, LABEL, Geometry, Points
from nearkin.metrics.kernels import fill_matrix, fill_paired, fill_parts
from nearkin.runtime.arrays import Floats, require_memory
from nearkin.runtime.threads import run_blocks


def matrix(
    geometry: Geometry, a: Points, b: Points | None = None, n_jobs: int | None = 1
) -> Floats:
    """Every distance from `a` to `b`; without `b`, among `a`, with a diagonal of zeros."""
    other = a if b is None else b
    require_memory(
        8 * a.n_rows * other.n_rows,
        f"A matrix of {a.n_rows:,} x {other.n_rows:,} distances",
        "Use NearestNeighbors.kneighbors, which never holds the matrix, or pass fewer rows.",
    )
    out = np.empty((a.n_rows, other.n_rows))
    is_plain = bool(
        geometry.form <= EXPECTED
        and (geometry.comparisons <= LABEL).all()
        and not (np.isnan(a.coords).any() or np.isnan(other.coords).any())
    )

    def fill(start: int, stop: int) -> None:
        fill_matrix(geometry, a.take(slice(start, stop)), other, is_plain, out[start:stop])

    # A block shares the cost of turning `other` into tiles, unless one row is already long work.
    row_work = 1 + other.coords.size + 10 * len(other.set_members)
    run_blocks(fill, a.n_rows, n_jobs, smallest=max(1, min(64, 10**8 // row_work)))
    if b is None:
        np.fill_diagonal(out, 0.0)
    return out


def paired(geometry: Geometry, a: Points, b: Points) -> Floats:
    """From row i of `a` to row i of `b`."""
    out = np.empty(a.n_rows)
    fill_paired(geometry, a, b, out)
    return out


def parts(geometry: Geometry, a: Points, b: Points) -> Floats:
    """As `fill_parts`."""
    out = np.zeros((a.n_rows, a.coords.shape[1] + 1))
    fill_parts(geometry, a, b, out)
    return out
