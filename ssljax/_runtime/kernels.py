"""The CPU kernels that come compiled with JAX, and so are fast in any program."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._runtime import unstable

_ALIGNED_COLUMNS = 8  # With any other count, the sparse kernel is three times as slow.


def multiplies(dtype: np.dtype) -> bool:
    """Whether `sparse_product` can be used on this type."""
    return dtype in (np.float32, np.float64) and _load_sparse()


@functools.cache
def _load_sparse() -> bool:
    with unstable.or_else("a first fit of sparse rows is slower"):
        from jax.experimental.sparse import BCSR, bcsr_dot_general  # noqa: F401

        return True
    return False


def sparse_product(
    values: jax.Array, indices: jax.Array, starts: jax.Array, dense: jax.Array
) -> jax.Array:
    """A CSR matrix times `[d, k]`. It cannot be exported, or split among devices."""
    from jax.experimental.sparse import BCSR, bcsr_dot_general

    depth, width = dense.shape
    # The kernel checks no bounds.
    parts = values.astype(dense.dtype), indices.clip(0, depth - 1), starts
    return bcsr_dot_general(
        BCSR(parts, shape=(len(starts) - 1, depth)),
        jnp.pad(dense, ((0, 0), (0, -width % _ALIGNED_COLUMNS))),
        dimension_numbers=(([1], [0]), ([], [])),
    )[:, :width]


def load_those_of(program: bytes) -> None:
    """For a serialized program. JAX loads a kernel only as it lowers a call of it."""
    if b"lapack_" in program:
        _load_lapack()
    if b"cpu_csr_" in program:
        _load_sparse()


@functools.cache
def _load_lapack() -> None:
    jax.jit(jax.lax.linalg.hessenberg).lower(np.eye(2, dtype=np.float32))
