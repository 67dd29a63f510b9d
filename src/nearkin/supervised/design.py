"""A regression's design matrix X = [sparse, dense], with the products that least squares needs.

The indicators of rare levels are the sparse part, so many of them cost little more than their rows.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from nearkin.runtime.arrays import Array, Floats, blocks

_BLOCK_ROWS = 512  # whose temporaries stay in the cache
_BLOCK_COLUMNS = 48


@dataclass(frozen=True)
class Design:
    """The columns of `sparse`, if there are any, and then those of `dense`.

    That is quickest in Fortran's order, in which a column's cells are adjacent.
    """

    dense: Floats
    sparse: csr_array | None = None

    @cached_property
    def n_sparse(self) -> int:
        return 0 if self.sparse is None else int(self.sparse.shape[1])

    def rows(self, block: slice) -> "Design":
        return Design(self.dense[block], None if self.sparse is None else self.sparse[block])

    def beside(self, columns: Floats) -> "Design":
        """With more dense columns at the end."""
        return Design(np.vstack([self.dense.T, np.ascontiguousarray(columns.T)]).T, self.sparse)

    def __matmul__(self, right: Floats) -> Floats:
        product = (right[self.n_sparse :].T @ self.dense.T).T  # which keeps Fortran's order
        return product if self.sparse is None else product + self.sparse @ right[: self.n_sparse]

    def sums(self, weights: Floats) -> Floats:
        """Each column's weighted sum, weights' X."""
        sums = weights @ self.dense
        return sums if self.sparse is None else np.append(weights @ self.sparse, sums)

    @cached_property
    def _dense_float32(self) -> Array:
        return self.dense.astype(np.float32)

    @cached_property
    def _dense_by_row(self) -> Floats:
        """SciPy would make this copy for each product with a sparse matrix."""
        return np.ascontiguousarray(self.dense)

    def gram(self, weights: Floats, *, in_float32: bool) -> Floats:
        """The Gram matrix X' diag(weights) X."""
        dense = self._dense_float32 if in_float32 else self.dense
        n_dense = dense.shape[1]
        root_weights = np.sqrt(weights).astype(dense.dtype)[:, None]
        are_all_one = (weights == 1).all()
        gram = np.zeros((n_dense, n_dense))
        for block in blocks(len(dense), _BLOCK_ROWS):
            scaled = dense[block] if are_all_one else dense[block] * root_weights[block]
            gram += scaled.T @ scaled
        # A slightly larger diagonal keeps rounding from making the matrix indefinite.
        gram.flat[:: n_dense + 1] *= 1 + 256 * np.finfo(dense.dtype).eps
        if self.sparse is None:
            return gram
        weighted = (self.sparse * weights[:, None]).T
        across = weighted @ self._dense_by_row
        return np.block([[(weighted @ self.sparse).toarray(), across], [across.T, gram]])

    def squared_lengths(self, means: Floats, triangle: Floats, n_rows: int) -> Floats:
        """Those of the first rows of (X - means) @ triangle, for an upper triangle."""
        lengths = np.empty(min(n_rows, len(self.dense)))
        if not len(lengths):
            return lengths
        shift = means @ triangle
        for_sparse = np.ascontiguousarray(triangle[: self.n_sparse])
        for_dense = np.asfortranarray(triangle[self.n_sparse :, self.n_sparse :])
        for block in blocks(len(lengths), _BLOCK_ROWS):
            product = _times_triangle(self.dense[block], for_dense)
            if self.sparse is not None:
                dense_product = product
                product = self.sparse[block] @ for_sparse
                product[:, self.n_sparse :] += dense_product  # zeros lie to its left
            product -= shift
            lengths[block] = np.einsum("ij,ij->i", product, product)
        return lengths


def _times_triangle(matrix: Floats, triangle: Floats) -> Floats:
    """The product with an upper triangle, without most of its zeros."""
    product = np.empty(matrix.shape, order="F")
    for columns in blocks(len(triangle), _BLOCK_COLUMNS):
        above = slice(columns.stop)
        np.matmul(triangle[above, columns].T, matrix[:, above].T, out=product[:, columns].T)
    return product
