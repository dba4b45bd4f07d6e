"""Unconstrained least-squares importance fitting."""

import dataclasses

import jax
import jax.numpy as jnp

from ssljax._base import settings
from ssljax._base.numerics import safe_log
from ssljax._base.pytree import pytree
from ssljax._base.settings import Real
from ssljax.core.abilities import Abilities
from ssljax.shift.domains import Domains
from ssljax.shift.estimator import USUAL_PASSES, Estimate, WeightEstimator
from ssljax.shift.kernels import draw_kernels

_LEAST_DEFAULT_L2 = 1e-4  # Well above the rounding of the kernels' second moments.


@pytree
class ULSIF(WeightEstimator):
    r"""Fit a sum of Gaussian kernels to the density ratio by least squares.

    .. math::
        \min_{a, b}\ \tfrac12 \operatorname{mean}_s w^2 - \operatorname{mean}_t w
        + \tfrac\lambda2 \lVert a \rVert^2, \qquad w(x) = b + \sum_l a_l k(x, z_l)

    The solution is one linear solve. Negative weights become 0.

    Attributes:
        bandwidth: Of the kernel; by default the median distance between rows.
        l2: :math:`\lambda`; by default :math:`2 / n_s + 2 / n_t`, and at least 1e-4.
        centers: The most target rows to draw as the :math:`z_l`.
        intercept: Fit :math:`b`, so that the penalty pulls the weights toward 1 and
            not toward 0. Without it this is the published method.

    Examples:
        >>> source, target = [[0], [0], [0], [1]], [[0], [1], [1], [1]]
        >>> weights = ULSIF(bandwidth=0.1, l2=1e-4).weights(source, target)
        >>> [round(weight, 2) for weight in weights.tolist()]
        [0.33, 0.33, 0.33, 3.0]

    References:
        Kanamori, Hido and Sugiyama (2009), A least-squares approach to direct
        importance estimation.
    """

    _: dataclasses.KW_ONLY
    bandwidth: Real | None = settings.real(None, above=0)
    l2: Real | None = settings.real(None, above=0)
    centers: int = settings.integer(100)
    intercept: bool = settings.flag(True)

    abilities = Abilities(may_pad=True, passes=USUAL_PASSES)

    def estimate(self, domains: Domains, key: jax.Array) -> Estimate:
        kernel = draw_kernels(
            domains,
            key,
            among=domains.target > 0,
            count=self.centers,
            bandwidth=self.bandwidth,
        ).values()
        source_share, target_share = domains.side_shares
        source, target = domains.sides(kernel)
        l2 = self.l2
        if l2 is None:
            noise = source_share @ source_share + target_share @ target_share
            l2 = jnp.maximum(2 * noise, _LEAST_DEFAULT_L2)
        # The best intercept gives the source a mean weight of 1.
        mean = source_share @ source * self.intercept
        rooted = (source - mean) * jnp.sqrt(source_share)[:, None]
        moments = rooted.T @ rooted + l2 * jnp.eye(len(mean))
        coefficients = jnp.linalg.solve(moments, target_share @ target - mean)
        ratio = kernel @ coefficients + (self.intercept - mean @ coefficients)
        return Estimate(safe_log(jnp.maximum(ratio, 0)))
