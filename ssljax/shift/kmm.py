"""Kernel mean matching."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ssljax._base import settings
from ssljax._base.numerics import materialize, safe_log
from ssljax._base.pytree import pytree
from ssljax._base.settings import Real
from ssljax.core.abilities import Abilities
from ssljax.core.loop import Step, iterate
from ssljax.shift.domains import Domains
from ssljax.shift.estimator import USUAL_PASSES, Estimate, WeightEstimator
from ssljax.shift.kernels import draw_kernels


class _Point(NamedTuple):
    weights: jax.Array
    ahead: jax.Array  # Where the momentum leads, and the next gradient is taken.
    age: jax.Array  # The steps since the momentum was last dropped.


@pytree
class KMM(WeightEstimator):
    r"""Weight the source so that its mean in a kernel's feature space is the target's.

    .. math::
        \min_w\ \lVert \operatorname{mean}_s w \phi
        - \operatorname{mean}_t \phi \rVert^2
        \quad \text{subject to} \quad 0 \le w \le B, \quad
        |\operatorname{mean}_s w - 1| \le \epsilon

    The kernel is Gaussian, at low rank: :math:`\phi` is projected on the span of
    `centers` random rows (Nyström's method), which is exact if there are no more rows
    than that. The solver is projected gradient descent with momentum, from equal
    weights. Many weightings match the means almost equally well, so trust weighted
    averages more than single weights.

    Attributes:
        bandwidth: Of the kernel; by default the median distance between rows.
        max_weight: :math:`B`, which holds before the weights are scaled to mean 1.
        slack: :math:`\epsilon`; by default :math:`1 - 1 / \sqrt{n_s}`.
        centers: The rank. A narrow kernel in many dimensions needs more.
        max_steps: The step limit.
        tol: Stop when a gradient step moves the weights by this root mean square.

    Examples:
        >>> weights = KMM().weights([[0], [1], [2]], [[1], [2], [2]])
        >>> [round(weight, 2) for weight in weights.tolist()]
        [0.0, 1.0, 2.0]

    References:
        Huang, Smola, Gretton, Borgwardt and Schölkopf (2007), Correcting sample
        selection bias by unlabeled data.
    """

    _: dataclasses.KW_ONLY
    bandwidth: Real | None = settings.real(None, above=0)
    max_weight: Real = settings.real(1000.0, at_least=1)
    slack: Real | None = settings.real(None, at_least=0, at_most=1)
    centers: int = settings.integer(256)
    max_steps: int = settings.integer(2000)
    tol: Real = settings.real(2e-5, at_least=0)

    abilities = Abilities(may_pad=True, passes=USUAL_PASSES)

    def estimate(self, domains: Domains, key: jax.Array) -> Estimate:
        share, target_share = domains.side_shares
        source, target = domains.sides(self._features(domains, key))
        goal = target_share @ target
        rooted = source * jnp.sqrt(share)[:, None]
        curvature = jnp.maximum(jnp.linalg.eigvalsh(rooted.T @ rooted)[-1], 1e-6)
        slack = 1 - jnp.sqrt(share @ share) if self.slack is None else self.slack

        def step(point: _Point, _: jax.Array) -> Step[_Point]:
            previous, ahead, age = point
            gradient = source @ ((share * ahead) @ source - goal)
            weights = ahead - gradient / curvature
            weights = project(weights, share, self.max_weight, slack)
            move, descent = weights - previous, weights - ahead
            # Momentum that leads uphill is dropped (O'Donoghue and Candès, 2015).
            age = jnp.where(share @ (move * descent) < 0, 0, age + 1)
            point = _Point(weights, weights + age / (age + 3) * move, age)
            return Step(point, {}, converged=share @ descent**2 <= self.tol**2)

        ones = materialize(jnp.ones_like(share))
        start = Step(_Point(ones, ones, jnp.zeros((), share.dtype)), {})
        fit = iterate(step, start, max_steps=self.max_steps)
        return Estimate(domains.pad(safe_log(fit.model.weights)), fit.status)

    def _features(self, domains: Domains, key: jax.Array) -> jax.Array:
        """Rows whose inner products approximate the kernel, `[n, m]`."""
        kernels = draw_kernels(
            domains,
            key,
            among=domains.present,
            count=self.centers,
            bandwidth=self.bandwidth,
        )
        kernel = kernels.values()
        values, vectors = jnp.linalg.eigh(
            kernel[kernels.centers] * kernels.exist[:, None]
        )
        # The inverse root, damped where rounding has swamped the eigenvalue.
        values = jnp.maximum(values, 0)
        damping = 4 * jnp.finfo(values.dtype).eps * values[-1]
        return kernel @ (vectors * jnp.sqrt(values) / (values + damping))


def project(
    values: jax.Array, share: jax.Array, max_weight: Real, slack: Real
) -> jax.Array:
    """The nearest weights in `[0, max_weight]` whose mean is within `slack` of 1.

    They are `clip(values - shift)`, and the shift is found by bisection. The mean and
    the distance are both weighted by `share`.
    """

    def shifted(shift: Real) -> jax.Array:
        return jnp.clip(values - shift, 0, max_weight)

    mean = share @ shifted(0)
    wanted = jnp.clip(mean, 1 - slack, 1 + slack)

    def bisect() -> jax.Array:
        def halve(_: int, ends: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, ...]:
            low, high = ends
            middle = (low + high) / 2
            is_low = share @ shifted(middle) > wanted
            return jnp.where(is_low, middle, low), jnp.where(is_low, high, middle)

        counted = jnp.where(share > 0, values, 1)
        ends = counted.min() - 1, counted.max()
        steps = jnp.finfo(values.dtype).nmant + 8
        return jax.lax.fori_loop(0, steps, halve, ends)[0]

    return shifted(jax.lax.cond(mean == wanted, lambda: jnp.zeros_like(mean), bisect))
