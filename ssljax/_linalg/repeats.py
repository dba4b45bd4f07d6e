"""Finding repeated rows under tracing."""

import jax
import jax.numpy as jnp

from ssljax._base.types import PyTree
from ssljax._linalg import chunks
from ssljax._linalg.matrix import Matrix, is_sparse
from ssljax._linalg.sparse import SparseMatrix


def first_copies(x: Matrix, among: jax.Array) -> jax.Array:
    """The rows in the mask `among` that equal no earlier one of it, `[n]`.

    Rows are compared by a hash of 64 bits.
    """
    order, is_new = _sorted(_hashes(x), among)
    return among & jnp.zeros_like(among).at[order].set(is_new)


def copy_numbers(x: PyTree, among: jax.Array) -> jax.Array:
    """A number below `n` for each row, which equal rows in the mask `among` share."""
    hashes = jnp.zeros((len(among), 2), jnp.uint32)
    for part in jax.tree.leaves(x, is_leaf=is_sparse):
        if not is_sparse(part):
            part = part.reshape(len(among), -1).astype(jnp.float32)
        hashes = _mix(hashes) + _hashes(part)
    order, is_new = _sorted(hashes, among)
    return order.at[order].set(jnp.cumsum(is_new, dtype=jnp.int32) - 1)


def _sorted(hashes: jax.Array, among: jax.Array) -> tuple[jax.Array, jax.Array]:
    """An order with equal rows side by side, and where in it another row starts."""
    rows = jnp.arange(len(among), dtype=jnp.int32)
    *keys, order = jax.lax.sort((~among, *hashes.T, rows), num_keys=3)
    differs = jnp.stack([key[1:] != key[:-1] for key in keys]).any(0)
    return order, jnp.append(True, differs)


def _hashes(x: Matrix) -> jax.Array:
    """`[n, 2]`. Sums of integers are exact in any order, and zeros add nothing."""
    if isinstance(x, SparseMatrix):
        per_chunk = _hash_entries(x.by_row.values, x.by_row.indices)
        return chunks.sum_by_row(x.by_row, per_chunk, x.shape[0])
    return _hash_entries(x, jnp.arange(x.shape[1]))


def _hash_entries(values: jax.Array, columns: jax.Array) -> jax.Array:
    words = jax.lax.bitcast_convert_type(jax.lax.stop_gradient(values), jnp.uint32)
    words = words.reshape(*values.shape, -1)  # Two for a float64.
    salts = jnp.array([0x9E3779B9, 0x7F4A7C15], jnp.uint32)
    hashed = _mix(columns.astype(jnp.uint32)[..., None] + salts)
    for word in range(words.shape[-1]):
        hashed = _mix(hashed ^ words[..., word, None])
    return jnp.where(values[..., None] != 0, hashed, 0).sum(1, dtype=jnp.uint32)


def _mix(bits: jax.Array) -> jax.Array:
    """The finalizer of MurmurHash3."""
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
