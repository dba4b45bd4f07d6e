"""Importance weights from kernel densities in a few dimensions."""

import dataclasses

import jax
import jax.numpy as jnp

from ssljax._base import settings
from ssljax._base.numerics import safe_divide, safe_log
from ssljax._base.pytree import pytree
from ssljax._base.settings import Real
from ssljax._linalg import matrix
from ssljax._linalg.svd import truncated_svd
from ssljax.core.abilities import Abilities
from ssljax.shift.domains import Domains
from ssljax.shift.estimator import USUAL_PASSES, Estimate, WeightEstimator
from ssljax.shift.robust import effective_sample_size

_FLOATS_PER_BLOCK = 2**19


@pytree
class ReducedDensity(WeightEstimator):
    r"""Project both domains by one truncated SVD, and divide their kernel densities.

    .. math:: w(x) = \operatorname{mean}_t k(x, x_t) / \operatorname{mean}_s k(x, x_s)

    A shift outside the leading directions goes unseen. The rows are taken in blocks,
    so the memory is linear in their number; the time is quadratic.

    Attributes:
        dimensions: How many singular vectors to keep, if the data has that many.
        bandwidth: Of the Gaussian kernel, in standard deviations of each projected
            coordinate. By default Scott's rule, :math:`n^{-1 / (k + 4)}` for :math:`k`
            dimensions and the smaller domain's :math:`n` rows.

    Examples:
        >>> source, target = [[0], [0], [0], [1]], [[0], [1], [1], [1]]
        >>> weights = ReducedDensity(bandwidth=0.1).weights(source, target)
        >>> [round(weight, 2) for weight in weights.tolist()]
        [0.33, 0.33, 0.33, 3.0]

    References:
        Scott (1992), Multivariate density estimation.
    """

    dimensions: int = settings.integer(5)
    _: dataclasses.KW_ONLY
    bandwidth: Real | None = settings.real(None, above=0)

    abilities = Abilities(may_pad=True, passes=USUAL_PASSES)

    def estimate(self, domains: Domains, key: jax.Array) -> Estimate:
        points, dimensions = self._project(domains, key)
        bandwidth = self.bandwidth
        if bandwidth is None:
            size = jnp.minimum(*map(effective_sample_size, domains.shares))
            bandwidth = jnp.maximum(size, 1) ** (-1 / (dimensions + 4))
        source, target = domains.sides(points / bandwidth)
        log_source, log_target = map(safe_log, domains.side_shares)

        def log_ratio(point: jax.Array) -> jax.Array:
            numerator = _log_density(point, target.T, log_target)
            return numerator - _log_density(point, source.T, log_source)

        block = max(_FLOATS_PER_BLOCK // len(points), 1)
        padded = jnp.pad(source, ((0, -len(source) % min(block, len(source))), (0, 0)))
        log_weights = jax.lax.map(log_ratio, padded, batch_size=min(block, len(source)))
        return Estimate(domains.pad(log_weights[: len(source)]))

    def _project(self, domains: Domains, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Standardized coordinates, `[n, k]`, and how many of them vary."""
        share = sum(domains.shares) / 2
        root = jnp.sqrt(share)
        weighted = matrix.map_entries(lambda v, row, _: v * root[row], domains.x)
        rank = min(self.dimensions, *domains.x.shape)
        _, singular_values, basis = truncated_svd(weighted, rank, key=key)
        points = safe_divide(domains.x @ basis.T, singular_values[0])
        points -= share @ points
        points = jnp.where(domains.present[:, None], points, 0)
        spread = jnp.sqrt(share @ jnp.square(points))
        varies = spread > 16 * jnp.finfo(spread.dtype).eps
        points = safe_divide(points, jnp.where(varies, spread, 0))
        return points, varies.sum().astype(points.dtype)


def _log_density(
    point: jax.Array, columns: jax.Array, log_share: jax.Array
) -> jax.Array:
    # A sum over so short an axis is far slower than its terms written out.
    squares = sum(jnp.square(column - point[i]) for i, column in enumerate(columns))
    return jax.nn.logsumexp(log_share - squares / 2)
