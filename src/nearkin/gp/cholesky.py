"""Solving small linear systems by Cholesky's method, one system in each lane of a vector.

A positive definite matrix is factorised as A = L L', where L is lower triangular (Golub and Van
Loan, Matrix Computations, chapter 4). A matrix is held as its diagonal and its `lower` triangle,
which is packed row after row: entry (a, b), with b < a, stands at `row_start(a) + b`.
"""

from nearkin.runtime.compiler import inline, natural
from nearkin.runtime.vectors import (
    Vector,
    Vectors,
    few_zeros,
    multiply_add,
    square_root,
)


@inline
def row_start(a: int) -> int:
    return natural(a * (a - 1) >> 1)


@inline
def factorize(lower: Vectors, diagonal: Vectors, size: int) -> Vector:
    """Overwrite `lower` with that of L, and `diagonal` with the inverses of L's.

    Returns the sum of those, which is not finite where the matrix is not positive definite.
    """
    total = few_zeros()
    for b in range(size):
        pivot_row = row_start(b)
        inverse = (few_zeros() + 1.0) / square_root(diagonal[b])
        diagonal[b] = inverse
        total += inverse
        for a in range(b + 1, size):
            row = row_start(a)
            known = few_zeros()
            for i in range(b):
                known = multiply_add(lower[row + i], lower[pivot_row + i], known)
            entry = (lower[row + b] - known) * inverse
            lower[row + b] = entry
            diagonal[natural(a)] -= entry * entry
    return total


@inline
def solve(lower: Vectors, inverse_diagonal: Vectors, size: int, x: Vectors) -> None:
    """Overwrite the right-hand side `x` with the solution, once `factorize` has run."""
    for a in range(size):  # forward substitution
        row = row_start(a)
        known = few_zeros()
        for b in range(a):
            known = multiply_add(lower[row + b], x[b], known)
        x[a] = (x[a] - known) * inverse_diagonal[a]

    for step in range(size):  # back substitution
        a = natural(size - 1 - step)
        row = row_start(a)
        solved = x[a] * inverse_diagonal[a]
        x[a] = solved
        for b in range(a):
            x[b] -= lower[row + b] * solved
