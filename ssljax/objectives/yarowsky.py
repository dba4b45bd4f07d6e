"""The objective that the modified Yarowsky algorithm minimizes."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ssljax._base import checks
from ssljax._base.numerics import safe_divide
from ssljax._linalg import matrix
from ssljax.objectives.bregman import Psi, psi_cross_entropy


def yarowsky_objective(
    phi: ArrayLike,
    theta: ArrayLike,
    x: object,
    psi: Psi,
    *,
    weight: ArrayLike | None = None,
) -> jax.Array:
    r"""How much the label of each row disagrees with the predictions of its features.

    .. math::
        K_\psi(\phi, \theta)
        = \sum_x \beta_x \sum_{f \in F_x} H_\psi(\phi_x \| \theta_f)

    The cost is that of one product with `x`; no `[n, d]` array is formed.

    Args:
        phi: The label distribution of each row, `[n, K]`.
        theta: The label distribution that each feature predicts, `[d, K]`.
        x: Features, `[n, d]`, in any form that `as_matrix` takes. :math:`F_x` is the
            columns in which row :math:`x` is positive.
        psi: `square`, `xlogx` or any convex function of a scalar.
        weight: Row weights :math:`\beta`, `[n]`; 1 by default.

    Returns:
        A scalar, differentiable in `phi` and `theta`.

    Examples:
        >>> from ssljax.objectives import square
        >>> phi, theta = jnp.array([[1.0, 0.0]]), jnp.array([[1.0, 0.0], [0.5, 0.5]])
        >>> float(yarowsky_objective(phi, theta, [[1, 1]], square))  # -1 - 1/2
        -1.5

    References:
        Haffari and Sarkar (2007), Analysis of semi-supervised learning with the
        Yarowsky algorithm.
    """
    phi, theta = checks.same_shape(1, phi=phi, theta=theta)
    x = matrix.binarize(matrix.side_by_side(matrix.as_matrix(x)))
    if (*phi.shape[:-1], *theta.shape[:-1]) != x.shape or phi.ndim != 2:
        raise ValueError(
            f"phi has shape {phi.shape} and theta {theta.shape}, but x has shape "
            f"{x.shape}. Give phi one row for each row of x, and theta one for each "
            "column. Use jax.vmap for several."
        )
    weight = checks.optional_weight(weight, phi.shape[:1]) * jnp.ones(len(phi))
    mass = x.T @ weight
    mean_phi = safe_divide(x.T @ (weight[:, None] * phi), mass[:, None])
    return objective_by_feature(mass, mean_phi, theta, psi)


def objective_by_feature(
    mass: jax.Array, mean_phi: jax.Array, theta: jax.Array, psi: Psi
) -> jax.Array:
    """K from the weight `[d]` and the mean label `[d, K]` of each feature's rows.

    The cross-entropy is affine in its targets, so the rows enter through their mean.
    """
    # A feature that no row has counts for nothing, even where its term is infinite.
    theta = jnp.where(mass[:, None] > 0, theta, 0.5)
    return (mass * psi_cross_entropy(mean_phi, theta, psi)).sum()
