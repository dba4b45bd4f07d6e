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


class Centers(NamedTuple):
    """Rows on which kernels are centered.

    Attributes:
        rows: Their numbers, `[m]`.
        exist: False for the padding, where there were too few rows to draw, `[m]`.
        squares: The squared distance from every row to each, `[n, m]`.
    """

    rows: jax.Array
    exist: jax.Array
    squares: jax.Array

    def kernel(self, variance: jax.Array) -> jax.Array:
        """`exp(-squares / (2 * variance))`, and 0 for the padding."""
        return jnp.where(self.exist, jnp.exp(self.squares * (-0.5 / variance)), 0)


class Geometry:
    """Distances between the rows of both domains, in units that cannot overflow.

    Attributes:
        draws: A uniform number for each row, which puts them in a random order, `[n]`.
    """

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

    def centers(self, among: jax.Array, count: int) -> Centers:
        """Draw up to `count` rows from the mask `among`."""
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
        return Centers(rows, among[rows], jnp.where(is_rounding, 0, squares))

    def variance(self, bandwidth: Real | None) -> jax.Array:
        """The square of `bandwidth`, or else of a sample's median nonzero distance."""
        if bandwidth is not None:
            variance = jnp.square(bandwidth / self.unit)
            return jnp.maximum(variance, 1e-30)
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
