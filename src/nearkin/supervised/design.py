"""A regression's design matrix, in which many rare levels cost little more than their rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from nearkin.runtime.arrays import Array, Floats

_BLOCK_ROWS = 512  # whose temporaries stay in the cache


@dataclass(frozen=True)
class Design:
    """The columns of `sparse`, if there are any, and then those of `dense`."""

    dense: Floats
    sparse: csr_array | None = None

    @property
    def n_sparse(self) -> int:
        return 0 if self.sparse is None else int(self.sparse.shape[1])

    def rows(self, block: slice) -> "Design":
        return Design(self.dense[block], None if self.sparse is None else self.sparse[block])

    def beside(self, columns: Floats) -> "Design":
        return Design(np.hstack([self.dense, columns]), self.sparse)

    def __matmul__(self, right: Floats) -> Floats:
        product = self.dense @ right[self.n_sparse :]
        return product if self.sparse is None else product + self.sparse @ right[: self.n_sparse]

    def sums(self, weights: Floats) -> Floats:
        """weights' X"""
        sums = weights @ self.dense
        return sums if self.sparse is None else np.append(weights @ self.sparse, sums)

    @cached_property
    def _single(self) -> Array:
        return self.dense.astype(np.float32)

    def gram(self, weights: Floats, *, is_rough: bool) -> Floats:
        """X' diag(weights) X, if `is_rough` in float32. The diagonal outweighs the rounding."""
        dense = self._single if is_rough else self.dense
        gram, roots = np.zeros((dense.shape[1],) * 2), np.sqrt(weights).astype(dense.dtype)[:, None]
        for start in range(0, len(dense), _BLOCK_ROWS):
            scaled = dense[start : start + _BLOCK_ROWS] * roots[start : start + _BLOCK_ROWS]
            gram += scaled.T @ scaled
        gram.flat[:: len(gram) + 1] *= 1 + 256 * np.finfo(dense.dtype).eps
        if self.sparse is None:
            return gram
        weighted = (self.sparse * weights[:, None]).T
        across = weighted @ self.dense
        return np.block([[(weighted @ self.sparse).toarray(), across], [across.T, gram]])

    def squared_lengths(self, means: Floats, triangle: Floats, n_rows: int) -> Floats:
        """Of the first rows of (X - means) @ triangle, which is an upper one."""
        k, shift = self.n_sparse, means @ triangle
        upper, lower = np.ascontiguousarray(triangle[:k]), np.ascontiguousarray(triangle[k:, k:])
        lengths = np.empty(min(n_rows, len(self.dense)))
        for start in range(0, len(lengths), _BLOCK_ROWS):
            block = slice(start, min(start + _BLOCK_ROWS, len(lengths)))
            spread = self.dense[block] @ lower
            if self.sparse is not None:
                spread, right = self.sparse[block] @ upper, spread
                spread[:, k:] += right
            spread -= shift
            lengths[block] = np.einsum("ij,ij->i", spread, spread)
        return lengths
