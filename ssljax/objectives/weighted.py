"""Supervised losses on weighted rows."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ssljax._base import checks
from ssljax._base.numerics import softmax_and_total, times_log


def weighted_hinge_loss(
    scores: ArrayLike, signs: ArrayLike, *, weight: ArrayLike | None = None
) -> jax.Array:
    r"""The weighted hinge loss of each row.

    .. math:: \ell_i = \beta_i \max(0, 1 - y_i s_i)

    The derivative at the kink is taken as 0.

    Args:
        scores: Decision values :math:`s`, shape `[..., n]`.
        signs: Classes :math:`y`, each -1 or +1, shape `[..., n]`.
        weight: Row weights :math:`\beta`, shape `[..., n]`; 1 by default.

    Returns:
        Unreduced losses, shape `[..., n]`.

    Examples:
        >>> scores, signs = jnp.array([2.0, 0.5]), jnp.array([1, -1])
        >>> weighted_hinge_loss(scores, signs, weight=jnp.full(2, 2)).tolist()
        [0.0, 3.0]

    References:
        Cortes and Vapnik (1995), Support-vector networks (the unweighted form).
    """
    rank = min(1, max(np.ndim(scores), np.ndim(signs)))  # 0 for one row under vmap.
    scores, signs = checks.same_shape(rank, scores=scores, signs=signs)
    weight = checks.optional_weight(weight, scores.shape)
    return weight * jax.nn.relu(1 - signs * scores)


def weighted_log_loss(
    logits: ArrayLike,
    targets: ArrayLike,
    *,
    weight: ArrayLike | None = None,
    flattening: ArrayLike = 1.0,
) -> jax.Array:
    r"""Each row's term in Shimodaira's weighted log-likelihood, negated.

    .. math:: \ell_i = -\beta_i^\gamma \sum_c t_{ic} \log \mathrm{softmax}(a_i)_c

    Under covariate shift, the weights :math:`\beta = p_T(x) / p_S(x)` remove the bias
    of a misspecified model and add variance; :math:`\gamma` trades one for the other.

    Args:
        logits: :math:`a`, shape `[..., n, K]`. May be -inf where the target is 0.
        targets: :math:`t`, shape `[..., n, K]`. A row of zeros has loss 0.
        weight: Row weights :math:`\beta`, shape `[..., n]`; 1 by default. A row of
            weight 0 has loss 0 at any :math:`\gamma`.
        flattening: :math:`\gamma`, from 0 (unweighted) to 1.

    Returns:
        Unreduced losses, shape `[..., n]`.

    Examples:
        >>> logits, targets = jnp.zeros((1, 2)), jnp.array([[1.0, 0.0]])
        >>> loss = weighted_log_loss(logits, targets, weight=[9.0], flattening=0.5)
        >>> round(float(loss[0] / jnp.log(2)), 4)
        3.0

    References:
        Shimodaira (2000), Improving predictive inference under covariate shift by
        weighting the log-likelihood function.
    """
    rank = 2 if max(np.ndim(logits), np.ndim(targets)) > 1 else 1
    logits, targets = checks.same_shape(rank, logits=logits, targets=targets)
    weight = checks.optional_weight(weight, logits.shape[:-1])
    is_absent = weight == 0
    power = jnp.where(is_absent, 1, weight) ** flattening
    # At 0 the slope in the weight is 1 without flattening, and otherwise infinite.
    weight = jnp.where(is_absent, weight * (flattening == 1), power)
    total = softmax_and_total(logits)[1][..., None]
    log_proba = logits - jnp.where(jnp.isneginf(total), 0, total)
    return -times_log(weight, times_log(targets, log_proba).sum(-1))
