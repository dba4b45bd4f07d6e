"""The Kullback-Leibler importance estimation procedure."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ssljax._base import settings
from ssljax._base.numerics import safe_log
from ssljax._base.pytree import pytree
from ssljax._base.settings import Real
from ssljax._runtime.interrupts import interruptible
from ssljax.core.abilities import Abilities
from ssljax.core.loop import Step, iterate
from ssljax.shift.domains import Domains
from ssljax.shift.estimator import USUAL_PASSES, Estimate, WeightEstimator
from ssljax.shift.kernels import Kernels, draw_kernels

# The variances to try, as shares of the squared median distance.
_NARROWINGS = (1, 1 / 2, 1 / 4, 1 / 8, 1 / 16)
_TRIAL_STEPS = 40
_FIRST_STRIDE = 4
_TINY = 1e-15  # The floor of a kernel's mean over the source, and of a fitted ratio.
_LOG_RANGE = 20.0  # How far a kernel may fall behind, and still come back.


class _Point(NamedTuple):
    logits: jax.Array  # Of each kernel's share of the source's weight.
    velocity: jax.Array
    age: jax.Array  # The steps since the momentum was last dropped.
    stride: jax.Array  # Halved with each drop, down to 1, which never overshoots.
    coefficients: jax.Array  # Those at which the gradient was measured.


@pytree
class KLIEP(WeightEstimator):
    r"""Fit a sum of Gaussian kernels to the density ratio by maximum likelihood.

    .. math::
        \max_{a, b \ge 0}\ \operatorname{mean}_t \log w \quad \text{subject to} \quad
        \operatorname{mean}_s w = 1, \qquad w(x) = b + \sum_l a_l k(x, z_l)

    The solver multiplies each coefficient by its share of the gradient, with momentum.
    Positive kernels can only tilt the source so far: beyond about five dimensions,
    `ULSIF` and `KMM` correct more of a shift.

    Attributes:
        bandwidth: Of the kernel. By default, the best of five, from the median distance
            down to a quarter of it, by the likelihood of a held-out half of the rows.
        centers: The most target rows to draw as the :math:`z_l`.
        intercept: Fit :math:`b`, so that equal weights are among the candidates.
            Without it this is the published method.
        max_steps: The step limit.
        tol: Stop when the objective is proved to be this close to its maximum.

    Examples:
        >>> source, target = [[0], [0], [0], [1]], [[0], [1], [1], [1]]
        >>> weights = KLIEP(bandwidth=0.1).weights(source, target)
        >>> [round(weight, 1) for weight in weights.tolist()]
        [0.3, 0.3, 0.3, 3.0]

    References:
        Sugiyama, Nakajima, Kashima, von Bünau and Kawanabe (2007), Direct importance
        estimation with model selection and its application to covariate shift
        adaptation.
    """

    _: dataclasses.KW_ONLY
    bandwidth: Real | None = settings.real(None, above=0)
    centers: int = settings.integer(100)
    intercept: bool = settings.flag(True)
    max_steps: int = settings.integer(1000)
    tol: Real = settings.real(2e-3, at_least=0)

    abilities = Abilities(may_pad=True, passes=USUAL_PASSES)

    def estimate(self, domains: Domains, key: jax.Array) -> Estimate:
        kernels = draw_kernels(
            domains,
            key,
            among=domains.target > 0,
            count=self.centers,
            bandwidth=self.bandwidth,
        )
        if self.bandwidth is None:
            kernels = kernels._replace(variance=self._best_variance(domains, kernels))
        ratio, status = self._solve(domains, kernels, self.max_steps)
        return Estimate(safe_log(ratio), status)

    def _best_variance(self, domains: Domains, kernels: Kernels) -> jax.Array:
        """The one whose fit to half of the rows best explains the others."""
        fitted = kernels.draws < 0.5
        half, rest = (
            dataclasses.replace(
                domains, source=domains.source * rows, target=domains.target * rows
            )
            for rows in (fitted, ~fitted)
        )
        exist = kernels.exist & fitted[kernels.centers]
        source_share, target_share = rest.shares

        def likelihood(variance: jax.Array) -> jax.Array:
            trial = kernels._replace(exist=exist, variance=variance)
            ratio = self._solve(half, trial, _TRIAL_STEPS)[0] + _TINY
            return target_share @ jnp.log(ratio / (source_share @ ratio + _TINY))

        variances = kernels.variance * jnp.array(_NARROWINGS)
        scores = jax.lax.map(interruptible(likelihood), variances)
        return variances[jnp.argmax(scores >= scores.max() - self.tol)]

    def _solve(
        self, domains: Domains, kernels: Kernels, max_steps: int
    ) -> tuple[jax.Array, jax.Array]:
        """w at every row, `[n]`, and the solver's status."""
        kernel, exist = kernels.values(), kernels.exist
        source_share, target_share = domains.side_shares
        source, target = domains.sides(kernel)
        target = target.T
        # The intercept comes last, as a kernel that is 1 everywhere.
        means = jnp.append(jnp.maximum(source_share @ source, _TINY), 1)
        is_used = jnp.append(exist, self.intercept | ~exist.any())

        def step(point: _Point, _: jax.Array) -> Step[_Point]:
            shares = jax.nn.softmax(point.logits, where=is_used)
            coefficients = shares / means
            ratio = jnp.maximum(coefficients[:-1] @ target + coefficients[-1], _TINY)
            pull = target_share / ratio
            gradient = jnp.append(target @ pull, pull.sum()) / means
            # By Jensen's inequality, the largest of these bounds the gain to be had.
            gains = jnp.where(is_used, jnp.log(jnp.maximum(gradient, _TINY)), 0)
            is_falling = (shares * (gradient - 1)) @ point.velocity < 0
            age = jnp.where(is_falling, 0, point.age)
            stride = jnp.maximum(point.stride / (1 + is_falling), 1)
            velocity = point.velocity * age / (age + 3) + stride * gains
            logits = point.logits + velocity
            logits -= logits.max(where=is_used, initial=-jnp.inf)
            velocity = jnp.where(logits < -_LOG_RANGE, 0, velocity)
            logits = jnp.clip(logits, -_LOG_RANGE, 0)
            point = _Point(logits, velocity, age + 1, stride, coefficients)
            return Step(point, {}, converged=gains.max() <= self.tol)

        zeros, zero = jnp.zeros_like(means), jnp.zeros((), means.dtype)
        # The intercept starts with half of the weight: small shifts are common.
        logits = zeros.at[-1].set(jnp.log1p(exist.sum().astype(means.dtype)))
        start = Step(_Point(logits, zeros, zero, zero + _FIRST_STRIDE, zeros), {})
        fit = iterate(step, start, max_steps=max_steps)
        coefficients = fit.model.coefficients
        return kernel @ coefficients[:-1] + coefficients[-1], fit.status
