"""Gaussian kernels between all rows and a few centers, for dense or sparse rows."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ssljax._base.keys import row_uniform
from ssljax._base.settings import Real
from ssljax._linalg import matrix
from ssljax._linalg.rows import MatrixRows
from ssljax._linalg.sparse import SparseMatrix
from ssljax.shift.domains import Domains

_MEDIAN_SAMPLE = 64
_CENTERS_PER_BLOCK = 32
_FLOATS_PER_BLOCK = 2**24
# Past this, a kernel matrix or the square one of the centers takes over 4 GiB.
_MOST_ENTRIES = 2**30
_MOST_CENTERS = 8192


class Kernels(NamedTuple):
    """Gaussian kernels, each centered on a row.

    Attributes:
        centers: The numbers of those rows, `[m]`.
        exist: False for the padding, where there were too few rows to draw, `[m]`.
        squares: The squared distance from every row to each center, `[n, m]`.
        variance: In the unit of `squares`.
        draws: A uniform number for each row, `[n]`. The centers have the least.
    """

    centers: jax.Array
    exist: jax.Array
    squares: jax.Array
    variance: jax.Array
    draws: jax.Array

    def values(self) -> jax.Array:
        """`exp(-squares / (2 * variance))`, and 0 for the padding, `[n, m]`."""
        return jnp.where(self.exist, jnp.exp(self.squares * (-0.5 / self.variance)), 0)


def draw_kernels(
    domains: Domains,
    key: jax.Array,
    *,
    among: jax.Array,
    count: int,
    bandwidth: Real | None,
) -> Kernels:
    """Center kernels on up to `count` random rows of the mask `among`.

    Without a `bandwidth`, it is the median nonzero distance in a sample of the rows.
    """
    geometry = _Geometry(domains, key)
    centers, exist, squares = geometry.centers(among, count)
    if bandwidth is None:
        variance = geometry.median_square()
    else:
        variance = jnp.maximum(jnp.square(bandwidth / geometry.unit), 1e-30)
    return Kernels(centers, exist, squares, variance, geometry.draws)


class _Geometry:
    """Distances between the rows of both domains, in units that cannot overflow."""

    def __init__(self, domains: Domains, key: jax.Array) -> None:
        self.present = present = domains.present
        self.draws = row_uniform(key, present)
        x = domains.x
        if not isinstance(x, SparseMatrix):
            # From a row rather than the mean, which one outlier would drag away.
            x = x - x[jnp.where(present, self.draws, 2).argmin()]
        x = matrix.map_entries(lambda v, row, _: jnp.where(present[row], v, 0), x)
        largest = jnp.abs(matrix.stored_values(x)).max()
        self.unit = jnp.where(largest > 0, largest, 1)
        self.x = matrix.map_entries(lambda v, _, __: v / self.unit, x)
        self.norms = matrix.squared(self.x).sum(1)

    def centers(
        self, among: jax.Array, count: int
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The first three fields of `Kernels`."""
        size = len(among)
        count = min(count, size)
        if count > _MOST_CENTERS or size * count > _MOST_ENTRIES:
            raise ValueError(
                "The rows and their centers are too many: the limits are "
                f"{_MOST_CENTERS} centers, and 2**30 for rows times centers. Lower "
                "centers, or use DomainClassifier."
            )
        _, rows = jax.lax.top_k(jnp.where(among, -self.draws, -2), count)
        sums = self.norms[:, None] + self.norms[rows]
        squares = sums - 2 * self._products(rows)
        is_rounding = squares <= 8 * jnp.finfo(sums.dtype).eps * sums
        return rows, among[rows], jnp.where(is_rounding, 0, squares)

    def median_square(self) -> jax.Array:
        rows, exist, squares = self.centers(self.present, _MEDIAN_SAMPLE)
        first, second = jnp.triu_indices(len(rows), 1)
        squares = squares[rows[first], second]
        counts = exist[first] & exist[second] & (squares > 0)
        ordered = jnp.sort(jnp.where(counts, squares, jnp.inf))
        return jnp.where(counts.any(), ordered[counts.sum() // 2], 1)

    def _products(self, centers: jax.Array) -> jax.Array:
        if not isinstance(self.x, SparseMatrix):
            return self.x @ self.x[centers].T
        rows, count = MatrixRows.of(self.x), len(centers)
        block = min(max(_FLOATS_PER_BLOCK // self.x.shape[1], 1), _CENTERS_PER_BLOCK)
        blocks = jnp.pad(centers, (0, -count % block)).reshape(-1, block)
        products = jax.lax.map(lambda some: self.x @ rows.take_dense(some).T, blocks)
        return products.transpose(1, 0, 2).reshape(len(self.norms), -1)[:, :count]
