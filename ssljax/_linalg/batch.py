"""Rows to predict, padded on the host so that batches of like size share a program."""

import jax
import numpy as np

from ssljax._base.pytree import pytree, static
from ssljax._base.types import Array, PyTree
from ssljax._linalg import chunks
from ssljax._linalg.arrays import lengthened
from ssljax._linalg.chunks import Chunks
from ssljax._linalg.matrix import (
    Features,
    HostMatrix,
    Matrix,
    is_sparse,
    map_views,
    views,
)
from ssljax._linalg.sparse import SparseMatrix
from ssljax._runtime import ladder

# Below this many entries, one width of chunk serves every batch.
_FEW_ENTRIES = 2**18
_SPARSE_ROW = 64


@pytree
class _RowsOnly:
    """A sparse matrix without its columns' orientation, which few models read."""

    by_row: Chunks
    shape: tuple[int, int] = static()


def row_size(x: Features) -> int:
    """About how many entries a row has, by the shapes alone."""
    dense = (v.shape[1] for v in views(x) if not is_sparse(v))
    return max(_SPARSE_ROW, sum(dense))


def padded_dense(x: Array, num_rows: int) -> np.ndarray:
    """Repeat the last row. Zeros could lie far enough from the data to overflow."""
    x = np.asarray(x)
    return x if num_rows == len(x) else lengthened(x, num_rows, x[-1])


def pack(x: Features, *, add_rows: bool) -> PyTree:
    """Concrete features from `matrix.read`, as arguments for compiled code."""
    num_rows = views(x)[0].shape[0]
    if add_rows:
        num_rows = ladder.rung(num_rows, row_size(x), at_least=4)

    def one(view: Matrix | HostMatrix) -> np.ndarray | _RowsOnly:
        if isinstance(view, SparseMatrix):
            return _RowsOnly(view.by_row, (num_rows, view.shape[1]))
        if isinstance(view, jax.Array | np.ndarray):
            return padded_dense(view, num_rows)
        width = 8 if view.nnz < _FEW_ENTRIES else chunks.best_width(view)
        by_row = chunks.on_ladder(chunks.cut(view, width), read_once=True)
        return _RowsOnly(Chunks._make(by_row), (num_rows, view.shape[1]))

    return map_views(one, x)


def unpack(x: PyTree) -> Features:
    """The features again, under tracing. XLA drops the columns unless they are read."""

    def one(view: jax.Array | _RowsOnly) -> Matrix:
        if isinstance(view, _RowsOnly):
            return SparseMatrix(view.by_row, chunks.transposed(view.by_row), view.shape)
        return view

    return map_views(one, x)
