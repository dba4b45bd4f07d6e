"""The objectives of expectation maximization."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ssljax._base import checks
from ssljax._base.numerics import softmax_and_total, times_log


def em_loss(
    log_joint: ArrayLike,
    targets: ArrayLike,
    *,
    unlabeled_weight: ArrayLike = 1.0,
    weight: ArrayLike | None = None,
    temperature: ArrayLike = 1.0,
) -> jax.Array:
    r"""The negative log-likelihood of labeled and unlabeled rows, which EM lowers.

    .. math::
        -\sum_{i\ \mathrm{labeled}} \beta_i \sum_c t_{ic} a_{ic}
        - \lambda \sum_{i\ \mathrm{unlabeled}} \beta_i T \log \sum_c e^{a_{ic} / T}

    A prior on the parameters is the caller's to add.

    Args:
        log_joint: :math:`a_{ic} = \log p(x_i, c)`, shape `[..., n, K]`. May be -inf.
        targets: :math:`t`, shape `[..., n, K]`. A row of zeros is unlabeled.
        unlabeled_weight: :math:`\lambda`.
        weight: Row weights :math:`\beta`, shape `[..., n]`; 1 by default.
        temperature: :math:`T`, for deterministic annealing.

    Returns:
        The loss summed over rows, shape `[...]`.

    Examples:
        >>> log_joint = jnp.log(jnp.array([[0.5, 0.1], [0.1, 0.15]]))
        >>> loss = em_loss(log_joint, jnp.array([[1.0, 0.0], [0.0, 0.0]]))
        >>> round(float(jnp.exp(-loss)), 4)  # 0.5 * (0.1 + 0.15)
        0.125

    References:
        Nigam, McCallum, Thrun and Mitchell (2000), Text classification from labeled
        and unlabeled documents using EM.
    """
    log_joint, targets = checks.same_shape(2, log_joint=log_joint, targets=targets)
    labeled = (targets > 0).any(-1)
    weight = checks.optional_weight(weight, labeled.shape)
    weight = weight * jnp.where(labeled, 1, unlabeled_weight)

    _, log_total = softmax_and_total(times_log(1 / temperature, log_joint))
    log_marginal = times_log(temperature, log_total)
    return loss_given_marginal(log_joint, log_marginal, targets, weight)


def loss_given_marginal(
    log_joint: jax.Array, log_marginal: jax.Array, targets: jax.Array, weight: jax.Array
) -> jax.Array:
    """`em_loss` for a caller whose E-step has already found each row's log p(x)."""
    labeled = (targets > 0).any(-1)
    per_row = jnp.where(labeled, times_log(targets, log_joint).sum(-1), log_marginal)
    return -times_log(weight, per_row).sum(-1)


def complete_log_likelihood(
    log_joint: ArrayLike,
    responsibilities: ArrayLike,
    *,
    weight: ArrayLike | None = None,
) -> jax.Array:
    r"""The expected complete-data log-likelihood, which an M-step maximizes.

    .. math:: \sum_i \beta_i \sum_c r_{ic} \log p(x_i, c)

    It can fall from one round of EM to the next; `em_loss` is the monotone quantity.

    Args:
        log_joint: Shape `[..., n, K]`. May be -inf where the responsibility is 0.
        responsibilities: :math:`r`, shape `[..., n, K]`.
        weight: Row weights :math:`\beta`, shape `[..., n]`; 1 by default.

    Returns:
        The sum over rows, shape `[...]`. Higher is better.

    Examples:
        >>> log_joint = jnp.array([[-1.0, -3.0], [-2.0, -jnp.inf]])
        >>> float(complete_log_likelihood(log_joint, jnp.array([[0.5, 0.5], [1, 0]])))
        -4.0

    References:
        Dempster, Laird and Rubin (1977), Maximum likelihood from incomplete data via
        the EM algorithm.
    """
    log_joint, responsibilities = checks.same_shape(
        2, log_joint=log_joint, responsibilities=responsibilities
    )
    per_row = times_log(responsibilities, log_joint).sum(-1)
    return times_log(checks.optional_weight(weight, per_row.shape), per_row).sum(-1)
