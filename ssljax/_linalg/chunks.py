"""One orientation of a sparse matrix, stored so that XLA multiplies it quickly.

Each row's entries are cut into chunks of one width. A product is then an unrolled
gather-multiply-add across the width, which XLA fuses and spreads over threads, and
a segment sum over chunks rather than over entries.
"""

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from ssljax._linalg.arrays import lengthened
from ssljax._runtime import ladder


class Chunks(NamedTuple):
    """Rows cut into chunks. A value of 0 is padding, whatever its index.

    Attributes:
        values: Entries, `[chunks, width]`.
        indices: The column of each entry, `[chunks, width]`.
        owners: The row of each chunk, ascending, `[chunks]`.
    """

    values: jax.Array
    indices: jax.Array
    owners: jax.Array


class HostChunks(NamedTuple):
    """`Chunks` of NumPy arrays, on their way to a device."""

    values: np.ndarray
    indices: np.ndarray
    owners: np.ndarray


def from_csr(matrix: scipy.sparse.csr_array) -> Chunks:
    """Cut a canonical CSR matrix into chunks, on the host, and put them on a device."""
    return Chunks(*jax.device_put(on_ladder(cut(matrix, best_width(matrix)))))


def on_ladder(chunks: HostChunks, *, read_once: bool = False) -> HostChunks:
    """Pad chunks to a common count; a coarser one if they are read only once."""
    count, width = chunks.values.shape
    return padded(chunks, ladder.rung(count, 1 if read_once else width, at_least=64))


def padded(chunks: HostChunks, count: int) -> HostChunks:
    """Extend chunks to `count`, with copies of the last that hold no value."""
    fills = 0, chunks.indices[-1], chunks.owners[-1]
    return HostChunks(*map(lengthened, chunks, [count] * 3, fills))


def best_width(matrix: scipy.sparse.csr_array) -> int:
    """Wide chunks shorten the segment sum; narrow ones waste less on short rows."""
    mean_length = matrix.nnz / max(1, np.count_nonzero(np.diff(matrix.indptr)))
    return 16 if mean_length >= 128 else 8 if mean_length >= 6 else 4


def cut(matrix: scipy.sparse.csr_array, width: int) -> HostChunks:
    """Cut a canonical CSR matrix into chunks of this width."""
    if not matrix.nnz:  # XLA cannot slice an empty array.
        zeros = np.zeros((1, width), np.int32)
        return HostChunks(zeros.astype(matrix.dtype), zeros, zeros[:, 0])

    lengths = np.diff(matrix.indptr)
    counts = -(-lengths // width)
    owners = np.repeat(np.arange(len(lengths), dtype=np.int32), counts)
    filled = np.full(len(owners), width, np.int8)
    filled[np.cumsum(counts)[counts > 0] - 1] = (lengths[counts > 0] - 1) % width + 1
    is_entry = np.arange(width, dtype=np.int8) < filled[:, None]

    values = np.zeros(is_entry.shape, matrix.dtype)
    values[is_entry] = matrix.data
    indices = np.zeros(is_entry.shape, np.int32)
    indices[is_entry] = matrix.indices
    # Padding repeats a column of its own row, so that a non-finite number in the
    # dense operand reaches only the rows that use it.
    indices = np.where(is_entry, indices, indices[:, :1])
    return HostChunks(values, indices, owners)


def from_dense(matrix: jax.Array, width: int) -> Chunks:
    """Cut a dense matrix into chunks; works under tracing."""
    num_rows, num_columns = matrix.shape
    padding = -num_columns % width
    columns = jnp.pad(jnp.arange(num_columns, dtype=jnp.int32), (0, padding), "edge")
    return Chunks(
        jnp.pad(matrix, ((0, 0), (0, padding))).reshape(-1, width),
        jnp.tile(columns, num_rows).reshape(-1, width),
        jnp.repeat(jnp.arange(num_rows, dtype=jnp.int32), len(columns) // width),
    )


def merge(parts: Sequence[Chunks]) -> Chunks:
    """Pool the entries of several parts; works under tracing."""
    width = min(part.values.shape[1] for part in parts)
    narrowed = [
        Chunks(
            part.values.reshape(-1, width),
            part.indices.reshape(-1, width),
            jnp.repeat(part.owners, part.values.shape[1] // width),
        )
        for part in parts
    ]
    pooled = jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *narrowed)
    # Within a row, padding goes last, where `MatrixRows` can skip it.
    order = jnp.lexsort((~pooled.values.any(1), pooled.owners))
    return jax.tree.map(operator.itemgetter(order), pooled)


def transposed(chunks: Chunks) -> Chunks:
    """The other orientation, one entry to a chunk; works under tracing."""
    columns, order = jax.lax.sort_key_val(
        chunks.indices.ravel(), jax.lax.iota(jnp.int32, chunks.indices.size)
    )
    values = gather(chunks.values.ravel(), order)
    rows = gather(chunks.owners, order // chunks.values.shape[1])
    return Chunks(
        jnp.pad(values[:, None], ((0, 0), (0, 3))),
        jnp.broadcast_to(rows[:, None], (len(rows), 4)),
        columns,
    )


def sum_by_row(chunks: Chunks, per_chunk: jax.Array, num_rows: int) -> jax.Array:
    """Add up a `[chunks, ...]` array within each row."""
    return jax.ops.segment_sum(
        per_chunk,
        chunks.owners,
        num_rows,
        indices_are_sorted=True,
        mode="promise_in_bounds",
    )


def gather(array: jax.Array, indices: jax.Array | tuple[jax.Array, ...]) -> jax.Array:
    """`array[indices]` without the bounds handling, for indices known to be valid."""
    if isinstance(indices, tuple):
        at = array.at[indices]
        return at.get(mode="promise_in_bounds", wrap_negative_indices=False)
    # Directly, since indexing takes several times as long to trace.
    rest = tuple(range(indices.ndim, indices.ndim + array.ndim - 1))
    return jax.lax.gather(
        array,
        jax.lax.expand_dims(indices, [indices.ndim]),
        jax.lax.GatherDimensionNumbers(rest, (0,), (0,)),
        (1, *array.shape[1:]),
        mode="promise_in_bounds",
    )


def multiply(chunks: Chunks, dense: jax.Array, num_rows: int) -> jax.Array:
    """The product with a `[columns, k]` matrix."""
    # A Python loop: written as one reduction, this is several times slower on a CPU.
    terms = (
        chunks.values[:, slot, None] * gather(dense, chunks.indices[:, slot])
        for slot in range(chunks.values.shape[1])
    )
    return sum_by_row(chunks, functools.reduce(operator.add, terms), num_rows)
