"""Solving one neighbourhood's linear system, by Cholesky's method without square roots.

A positive definite matrix is factorised as

    A = U' D^-1 U,

where U is upper triangular and D is its diagonal, the pivots. This is the LDL' factorisation
(Golub and Van Loan, Matrix Computations, chapter 4). Matrices are laid out as in `neighborhoods`.
"""

from nearkin.gp.neighborhoods import N_NEIGHBORS
from nearkin.runtime.arrays import Floats
from nearkin.runtime.compiler import inline
from nearkin.runtime.vectors import DOUBLE_LANES, load, multiply_add, store


@inline
def factorize(matrix: Floats, size: int, inverse_pivots: Floats) -> bool:
    """Overwrite the matrix with U, and return whether it was positive definite."""
    for a in range(0, size, 2):  # two rows share each load, and wait for each other less
        first = a - a % DOUBLE_LANES
        at = a * N_NEIGHBORS
        for b in range(first, size, DOUBLE_LANES):
            row = load(matrix, at + b)
            below = load(matrix, at + N_NEIGHBORS + b)
            for i in range(a):
                above = load(matrix, i * N_NEIGHBORS + b)
                row = multiply_add(above, -matrix[i, a] * inverse_pivots[i], row)
                below = multiply_add(above, -matrix[i, a + 1] * inverse_pivots[i], below)
            store(matrix, at + b, row)
            if a + 1 < size:
                multiple = -matrix[a, a + 1] / matrix[a, a]
                store(matrix, at + N_NEIGHBORS + b, multiply_add(row, multiple, below))
        for i in range(a, min(a + 2, size)):
            if not matrix[i, i] > 0:
                return False
            inverse_pivots[i] = 1 / matrix[i, i]
    return True


@inline
def solve(factors: Floats, inverse_pivots: Floats, size: int, x: Floats) -> None:
    """Overwrite the right-hand side `x` with the solution."""
    # Forward substitution, one vector at a time.
    for first in range(0, size, DOUBLE_LANES):
        rest = load(x, first)
        for a in range(first):
            row = load(factors, a * N_NEIGHBORS + first)
            rest = multiply_add(row, -x[a] * inverse_pivots[a], rest)
        store(x, first, rest)
        last = min(first + DOUBLE_LANES, size)
        for a in range(first, last):
            multiple = x[a] * inverse_pivots[a]
            for b in range(a + 1, last):
                x[b] -= multiple * factors[a, b]

    # Back substitution.
    for b in range(size - 1, -1, -1):
        solved = x[b] * inverse_pivots[b]
        x[b] = solved
        for a in range(b):
            x[a] -= solved * factors[a, b]
