"""Sparse matrices to and from plain CSR arrays, which no later layout can outdate."""

import functools
import operator

import jax
import numpy as np
import scipy.sparse

from ssljax._base import checks
from ssljax._base.archive import Csr
from ssljax._linalg import chunks
from ssljax._linalg.chunks import Chunks
from ssljax._linalg.sparse import SparseMatrix


def to_csr(matrix: SparseMatrix) -> Csr:
    """Its `data` is `[*lanes, entries]`, and the lanes share `indices` and `indptr`."""
    lanes, on_host = matrix.by_row.owners.shape[:-1], jax.device_get(matrix)
    each = [
        jax.tree.map(operator.itemgetter(lane), on_host).to_scipy()
        for lane in np.ndindex(lanes)
    ]
    pattern = functools.reduce(operator.add, (lane.astype(bool) for lane in each))
    if lanes and not pattern.nnz:  # Each lane must take some room in the file.
        pattern = scipy.sparse.csr_array(([True], ([0], [0])), shape=matrix.shape)
    places = pattern.tocoo().coords
    data = np.stack([lane[places] for lane in each]) if lanes else each[0].data
    return Csr(
        matrix.shape,
        data.reshape(*lanes, pattern.nnz),
        pattern.indices.astype(np.int32),
        pattern.indptr.astype(np.int32),
    )


def from_csr(csr: Csr) -> SparseMatrix:
    """Check the arrays and convert them, in memory that the width does not affect."""
    shape, data, indices, indptr = csr.shape, csr.data, csr.indices, csr.indptr
    _check(shape, data, indices, indptr)
    used, renumbered = np.unique(indices.astype(np.int32), return_inverse=True)
    used = used if len(used) else np.zeros(1, np.int32)
    # Laying out the entries' numbers serves all lanes at once. 0 marks padding.
    numbers = scipy.sparse.csr_array(
        (np.arange(1, len(indices) + 1, dtype=np.int32), renumbered, indptr),
        shape=(shape[0], len(used)),
    )
    if not numbers.has_canonical_format:
        raise ValueError("the columns of a sparse row must ascend.")
    lanes = data.shape[:-1]
    values = np.pad(checks.floats("data", data), [*[(0, 0)] * len(lanes), (1, 0)])

    def filled(part: Chunks) -> Chunks:
        shared = (np.broadcast_to(a, lanes + a.shape) for a in part[1:])
        return Chunks(*jax.device_put([values[..., part.values], *shared]))

    by_row = jax.device_get(chunks.from_csr(numbers))
    by_column = jax.device_get(chunks.from_csr(numbers.T.tocsr()))
    return SparseMatrix(
        filled(by_row._replace(indices=used[by_row.indices])),
        filled(by_column._replace(owners=used[by_column.owners])),
        (shape[0], shape[1]),
    )


def _check(
    shape: tuple[int, ...], data: np.ndarray, indices: np.ndarray, indptr: np.ndarray
) -> None:
    if len(shape) != 2 or not all(type(n) is int and 0 < n < 2**31 for n in shape):
        raise ValueError(f"a sparse matrix cannot have shape {shape!r:.60}.")
    if not (
        data.dtype.kind == "f"
        and indices.dtype.kind == indptr.dtype.kind == "i"
        and indices.ndim == 1
        and data.shape[-1:] == indices.shape
        and (data.size or data.ndim == 1)
        and indptr.shape == (shape[0] + 1,)
        and (indptr[0], indptr[-1]) == (0, len(indices))
        and (indptr[:-1] <= indptr[1:]).all()
        and ((indices >= 0) & (indices < shape[1])).all()
    ):
        raise ValueError(f"the arrays of a sparse matrix are not CSR of shape {shape}.")
