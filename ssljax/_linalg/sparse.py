"""The sparse matrix that compiled code works on."""

import dataclasses
from collections.abc import Callable
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.typing import ArrayLike

from ssljax._base import checks
from ssljax._base.pytree import pytree, static
from ssljax._linalg import chunks
from ssljax._linalg.chunks import Chunks
from ssljax._linalg.sparse_product import product


@pytree
class SparseMatrix:
    """A sparse matrix that `jit`, `vmap` and `grad` accept. `as_matrix` makes one.

    It holds both orientations, so `x @ w` and `x.T @ r` are equally fast, and each
    is the other's gradient.

    Examples:
        >>> x = SparseMatrix.from_scipy(scipy.sparse.csr_array([[1.0, 0], [2, 3]]))
        >>> (x @ jnp.array([1.0, 10.0])).tolist(), (x.T @ jnp.ones(2)).tolist()
        ([1.0, 32.0], [3.0, 3.0])
    """

    by_row: Chunks
    by_column: Chunks
    shape: tuple[int, int] = static()

    ndim = 2
    __array_ufunc__ = None  # Makes NumPy hand `array @ x` to __rmatmul__.

    @classmethod
    def from_scipy(
        cls, matrix: scipy.sparse.sparray | scipy.sparse.spmatrix
    ) -> "SparseMatrix":
        """Convert any SciPy sparse format, adding up duplicate entries."""
        return cls.from_canonical(canonical(matrix))

    @classmethod
    def from_canonical(cls, by_row: scipy.sparse.csr_array) -> "SparseMatrix":
        """Convert CSR that is sorted and has no duplicate or zero, without checks."""
        by_column = by_row.T.tocsr()
        return cls(chunks.from_csr(by_row), chunks.from_csr(by_column), by_row.shape)

    def to_scipy(self) -> scipy.sparse.csr_array:
        """Convert to a SciPy CSR array, on the host."""
        values, indices, owners = map(np.asarray, self.by_row)
        starts = values.shape[1] * np.searchsorted(owners, np.arange(self.shape[0] + 1))
        starts = starts.astype(np.int32 if values.size < 2**31 else np.int64)
        parts = values.flatten(), indices.flatten(), starts
        rows = scipy.sparse.csr_array(parts, shape=self.shape)
        rows.eliminate_zeros()
        rows.sum_duplicates()
        return rows

    def todense(self) -> jax.Array:
        """Convert to a dense array."""
        values, indices, owners = self.by_row
        return (
            jnp.zeros(self.shape, self.dtype).at[owners[:, None], indices].add(values)
        )

    @property
    def dtype(self) -> np.dtype:
        """The type of the entries."""
        return self.by_row.values.dtype

    @property
    def T(self) -> "SparseMatrix":
        """The transpose, at no cost."""
        return SparseMatrix(self.by_column, self.by_row, self.shape[::-1])

    def map_entries(
        self, function: Callable[[jax.Array, jax.Array, jax.Array], jax.Array]
    ) -> "SparseMatrix":
        """Replace each nonzero entry by `function(values, rows, columns)`."""

        def mapped(part: Chunks, rows: jax.Array, columns: jax.Array) -> Chunks:
            is_entry = part.values != 0
            values = function(jnp.where(is_entry, part.values, 1), rows, columns)
            values = jnp.where(is_entry, values, 0).astype(self.dtype)
            return part._replace(values=values)

        by_row, by_column = self.by_row, self.by_column
        return dataclasses.replace(
            self,
            by_row=mapped(by_row, by_row.owners[:, None], by_row.indices),
            by_column=mapped(by_column, by_column.indices, by_column.owners[:, None]),
        )

    def map_rows(
        self, function: Callable[[jax.Array, jax.Array], jax.Array], per_row: jax.Array
    ) -> "SparseMatrix":
        """Replace each nonzero entry by `function(values, per_row[rows])`."""
        return self.map_entries(lambda values, rows, _: function(values, per_row[rows]))

    def sum(self, axis: int | None = None) -> jax.Array:
        """Add up the entries, all of them or along one axis."""
        if axis is None:
            return self.by_row.values.sum()
        part, size = ((self.by_column, self.shape[1]), (self.by_row, self.shape[0]))[
            axis
        ]
        return chunks.sum_by_row(part, part.values.sum(1), size)

    def __matmul__(self, dense: ArrayLike) -> jax.Array:
        def multiply(dense: jax.Array) -> jax.Array:
            return product(self.by_row, self.by_column, dense, self.shape[0])

        return checked_product(self, dense, multiply)

    def __rmatmul__(self, dense: ArrayLike) -> jax.Array:
        return (self.T @ jnp.asarray(dense).T).T

    def __repr__(self) -> str:
        return f"SparseMatrix(shape={self.shape})"


def canonical(
    matrix: scipy.sparse.sparray | scipy.sparse.spmatrix,
) -> scipy.sparse.csr_array:
    """CSR in the working precision: columns ascending, none twice, no stored zero."""
    if max(*matrix.shape, matrix.nnz) >= 2**31:
        raise ValueError(
            f"A sparse matrix of shape {matrix.shape} with {matrix.nnz} entries is "
            "too large: rows, columns and entries must each number under 2**31."
        )
    dtype = checks.float_dtype()
    with np.errstate(over="ignore"):  # `as_matrix` reports the overflow.
        # Cast first: duplicates summed in a small integer type would wrap.
        if matrix.format != "csr":
            matrix = matrix.astype(dtype, copy=False).tocsr()
        parts = matrix.data.astype(dtype), matrix.indices.copy(), matrix.indptr.copy()
    rows = scipy.sparse.csr_array(parts, shape=matrix.shape)
    if rows.nnz > rows.shape[1] and not rows.has_sorted_indices:
        rows = rows.tocsc().tocsr()  # Sorts in linear time.
    rows.sum_duplicates()
    rows.eliminate_zeros()
    return rows


class _Operand(Protocol):
    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def dtype(self) -> np.dtype: ...


def checked_product(
    sparse: _Operand, dense: ArrayLike, multiply: Callable[[jax.Array], jax.Array]
) -> jax.Array:
    """`sparse @ dense` for a vector or a matrix, given `multiply` for matrices."""
    dense = jnp.asarray(dense)
    if dense.ndim not in (1, 2) or dense.shape[0] != sparse.shape[1]:
        raise ValueError(
            f"Cannot multiply a sparse matrix of shape {sparse.shape} by an array of "
            f"shape {dense.shape}. Pass a vector or matrix of {sparse.shape[1]} rows."
        )
    dense = dense.astype(jnp.result_type(sparse.dtype, dense))
    return multiply(dense) if dense.ndim == 2 else multiply(dense[:, None])[:, 0]
