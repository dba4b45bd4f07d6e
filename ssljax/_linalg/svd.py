"""Truncated singular value decomposition of a dense or sparse matrix."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ssljax._base import checks
from ssljax._base.numerics import full_precision
from ssljax._linalg import matrix
from ssljax._linalg.matrix import Matrix
from ssljax._linalg.sparse import SparseMatrix
from ssljax._runtime import interrupts
from ssljax._runtime.programs import compiled

# A sparse product's working memory grows with its width, so wide ones go in passes.
_COLUMNS_PER_PASS = 32


class SVD(NamedTuple):
    """The factors of `x ≈ (u * s) @ vt`, named as in `numpy.linalg.svd`.

    Attributes:
        u: Orthonormal columns, `[n, rank]`.
        s: Singular values, descending, `[rank]`.
        vt: Orthonormal rows, `[rank, d]`. Each row's largest entry is positive.
    """

    u: jax.Array
    s: jax.Array
    vt: jax.Array


def truncated_svd(
    x: object,
    rank: int,
    *,
    key: jax.Array | None = None,
    iterations: int = 5,
    oversample: int = 10,
) -> SVD:
    r"""Find the leading singular triplets by randomized subspace iteration.

    An orthonormal basis :math:`Q` of :math:`(X^\top X)^q X^\top \Omega`, for a random
    :math:`\Omega`, holds nearly all of the leading right singular vectors, and the
    narrow matrix :math:`XQ` is then decomposed exactly. `x` is not centered, and a
    sparse one is never made dense. Works under `jit` and `vmap`.

    Args:
        x: Anything that `as_matrix` takes, `[n, d]`. Views count side by side.
        rank: How many triplets to return, at most `min(n, d)`.
        key: The source of :math:`\Omega`; a fixed key by default.
        iterations: :math:`q`. Each costs two products with `x`. The slower the
            singular values fall, the more it takes to get the last vectors right.
        oversample: The least number of extra basis vectors.

    Returns:
        The factors. `x @ vt.T` equals `u * s`, and projects new rows likewise.

    Examples:
        >>> u, s, vt = truncated_svd([[3.0, 0, 0], [0, 0, -4], [0, 1, 0]], 2)
        >>> [round(value, 3) for value in s.tolist()], vt.argmax(1).tolist()
        ([4.0, 3.0], [2, 0])

    References:
        Halko, Martinsson and Tropp (2011), Finding structure with randomness.
    """
    x = matrix.side_by_side(matrix.as_matrix(x))
    rank = checks.integer("rank", rank, at_least=1)
    if rank > min(x.shape):
        raise ValueError(
            f"rank is {rank}, but x has shape {x.shape}. Use at most {min(x.shape)}."
        )
    width = rank + checks.integer("oversample", oversample, at_least=0)
    width = min(width + -width % _COLUMNS_PER_PASS, *x.shape)
    iterations = checks.integer("iterations", iterations, at_least=0)
    return _decompose(
        x, checks.random_key(key), rank=rank, width=width, iterations=iterations
    )


@compiled
def _decompose(
    x: Matrix, key: jax.Array, *, rank: int, width: int, iterations: int
) -> SVD:
    def scaled(vectors: jax.Array) -> jax.Array:
        largest = jnp.max(abs(vectors))
        return vectors / jnp.where(largest > 0, largest, 1)

    def orthonormal(vectors: jax.Array) -> jax.Array:
        return jnp.linalg.qr(vectors)[0]

    # A QR of the shorter side is enough. Scaling the other keeps it from overflowing.
    is_wide = x.shape[0] < x.shape[1]
    left, right = (orthonormal, scaled) if is_wide else (scaled, orthonormal)

    def next_image(_: jax.Array, image: jax.Array) -> jax.Array:
        return left(x @ right(x.T @ image))

    with full_precision():
        image = jax.random.normal(key, (x.shape[0], width), x.dtype)
        basis = orthonormal(x.T @ interrupts.repeat(iterations, next_image, image))
        u, s, rotation = jnp.linalg.svd(_multiply(x, basis), full_matrices=False)
        vt = rotation[:rank] @ basis.T
    signs = jnp.sign(vt[jnp.arange(rank), abs(vt).argmax(axis=1)])
    return SVD(u[:, :rank] * signs, s[:rank], vt * signs[:, None])


def _multiply(x: Matrix, dense: jax.Array) -> jax.Array:
    if not isinstance(x, SparseMatrix):
        return x @ dense
    return jax.lax.map(x.__matmul__, dense.T, batch_size=_COLUMNS_PER_PASS).T
