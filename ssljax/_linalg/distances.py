"""Squared distances between chosen pairs of rows, without cancellation.

‖q‖² - 2q·p + ‖p‖² is fast, but in float32 nothing is left of it when two rows are
close to each other and far from the origin. These sums of squared differences are
accurate wherever the rows lie.
"""

import jax
import jax.numpy as jnp

from ssljax._linalg.chunks import Chunks, gather
from ssljax._linalg.rows import MatrixRows, SparseRows

# Sparse entries are tallied in bands of magnitude, each spanning a factor of 2**4.
_BANDS = 32
_BITS_PER_BAND = 4


def squared_distances(
    queries: jax.Array | SparseRows,
    columns: jax.Array,
    points: MatrixRows,
    chosen: jax.Array,
) -> jax.Array:
    """The squared distance from each query to each of its chosen points.

    Args:
        queries: `[b, d]`, sparse if `points` is.
        columns: The same rows as the columns of a dense array, `[d, b]`.
        points: The rows to choose from.
        chosen: Row numbers in `points`, `[b, c]`.
    """
    rows = points.take(chosen.ravel())
    if not isinstance(rows, SparseRows):
        differences = rows.reshape(*chosen.shape, -1) - columns.T[:, None]
        return jnp.square(differences).sum(-1)
    assert isinstance(queries, SparseRows)

    def visit(
        sums: tuple[jax.Array, jax.Array], part: Chunks
    ) -> tuple[jax.Array, jax.Array]:
        query = part.owners[:, None] // chosen.shape[1]
        facing = jnp.where(part.values != 0, gather(columns, (part.indices, query)), 0)
        differences = jnp.square(part.values - facing).sum(1)
        return (
            sums[0].at[part.owners].add(differences),
            _tally(sums[1], part._replace(values=facing)),
        )

    def empty_tally(size: int) -> jax.Array:
        return jnp.zeros((size, _BANDS, 2), columns.dtype)

    start = jnp.zeros(chosen.size, columns.dtype), empty_tally(chosen.size)
    on_point, shared = rows.fold(visit, start)
    # What remains are the query's entries in columns that the point lacks: all of its
    # entries, less the shared ones. A band that is wholly shared leaves exactly 0, so
    # the rounding of large entries cannot swamp small ones.
    whole = queries.fold(_tally, empty_tally(len(chosen)))
    rest = whole[:, None] - shared.reshape(*chosen.shape, _BANDS, 2)
    off_point = jnp.where(rest[..., 0] > 0, jnp.maximum(rest[..., 1], 0), 0).sum(-1)
    return on_point.reshape(chosen.shape) + off_point


def _tally(totals: jax.Array, part: Chunks) -> jax.Array:
    """Add each row's count of entries and sum of squares, band by band."""
    band = jnp.frexp(part.values)[1] // _BITS_PER_BAND + _BANDS // 2
    terms = jnp.stack([part.values != 0, jnp.square(part.values)], -1)
    return totals.at[part.owners[:, None], jnp.clip(band, 0, _BANDS - 1)].add(terms)
