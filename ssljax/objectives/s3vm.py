"""The objective of the semi-supervised SVM, and its smooth surrogates."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ssljax._base import checks
from ssljax._base.types import Array
from ssljax._linalg import matrix


def s3vm_loss(
    w: ArrayLike,
    b: ArrayLike,
    x: object,
    signs: ArrayLike,
    *,
    unlabeled_weight: ArrayLike = 1.0,
    l2: ArrayLike = 0.5,
    weight: ArrayLike | None = None,
) -> jax.Array:
    r"""The hinge on labeled rows, plus the hat on unlabeled rows, plus a squared norm.

    .. math::
        \sum_{y_i \ne 0} \beta_i \max(0, 1 - y_i h_i)
        + \lambda_1 \sum_{y_i = 0} \beta_i \max(0, 1 - |h_i|)
        + \lambda_2 \lVert w \rVert^2, \qquad h_i = w \cdot x_i + b

    It is not convex, and nothing in it stops all unlabeled rows from landing on one
    side. `ssljax.S3VM` adds annealing and a balance constraint for those reasons. The
    derivative at each kink is taken as 0.

    Args:
        w: Weights, shape `[..., d]`.
        b: The intercept, a scalar or shape `[...]`.
        x: Features, `[n, d]`, in any form that `as_matrix` takes; or a dense
            `[..., n, d]`. Convert sparse features once, outside a training loop.
        signs: :math:`y`, shape `[..., n]`: -1, +1, or 0 for an unlabeled row.
        unlabeled_weight: :math:`\lambda_1`.
        l2: :math:`\lambda_2`.
        weight: Row weights :math:`\beta`, shape `[..., n]`; 1 by default.

    Returns:
        The loss summed over rows, shape `[...]`.

    Examples:
        >>> x, signs = jnp.array([[-2.0], [2.0], [0.5]]), jnp.array([-1, 1, 0])
        >>> float(s3vm_loss(jnp.ones(1), 0.0, x, signs, unlabeled_weight=1, l2=0.25))
        0.75

    References:
        Joachims (1999), Transductive inference for text classification using support
        vector machines.
    """
    w, scores, signs = _scores(w, b, x, signs)
    losses = jnp.where(signs == 0, hat_loss(scores), jax.nn.relu(1 - signs * scores))
    return _total(losses, w, signs, unlabeled_weight, l2, weight)


def smooth_s3vm_loss(
    w: ArrayLike,
    b: ArrayLike,
    x: object,
    signs: ArrayLike,
    *,
    unlabeled_weight: ArrayLike = 1.0,
    l2: ArrayLike = 0.5,
    weight: ArrayLike | None = None,
    sharpness: ArrayLike = 20.0,
) -> jax.Array:
    """`s3vm_loss` with `smooth_hinge_loss` and `smooth_hat_loss`, for L-BFGS.

    The arguments and shapes are those of `s3vm_loss`; `sharpness` is the hinge's.

    Examples:
        >>> x, signs = jnp.array([[-2.0], [2.0], [0.0]]), jnp.array([-1, 1, 0])
        >>> round(float(smooth_s3vm_loss(jnp.ones(1), 0.0, x, signs, l2=0.25)), 4)
        1.25

    References:
        Gieseke, Airola, Pahikkala and Kramer (2014), Fast and simple gradient-based
        optimization for semi-supervised support vector machines.
    """
    w, scores, signs = _scores(w, b, x, signs)
    hinges = smooth_hinge_loss(signs * scores, sharpness=sharpness)
    losses = jnp.where(signs == 0, smooth_hat_loss(scores), hinges)
    return _total(losses, w, signs, unlabeled_weight, l2, weight)


def hat_loss(scores: ArrayLike) -> jax.Array:
    r"""The hinge of an unlabeled row on its better side, :math:`\max(0, 1 - |h|)`.

    Elementwise. It is Balcan and Blum's incompatibility of a row with a margin.

    Examples:
        >>> hat_loss(jnp.array([-2.0, -0.25, 0.0])).tolist()
        [0.0, 0.75, 1.0]
    """
    # Not abs, whose slope at 0 would push every row on the boundary the same way.
    return jax.nn.relu(1 - jnp.sign(scores) * scores)


def smooth_hat_loss(scores: ArrayLike) -> jax.Array:
    r""":math:`e^{-3 h^2}`, elementwise, which is within 0.088 of `hat_loss`.

    Examples:
        >>> float(smooth_hat_loss(0.0))
        1.0

    References:
        Chapelle and Zien (2005), Semi-supervised classification by low density
        separation.
    """
    return jnp.exp(-3 * jnp.square(scores))


def smooth_hinge_loss(margins: ArrayLike, *, sharpness: ArrayLike = 20.0) -> jax.Array:
    r""":math:`\log(1 + e^{s (1 - m)}) / s` of each margin :math:`m = y h`.

    It lies above the hinge by at most :math:`\log(2) / s`, where `sharpness` is
    :math:`s`.

    Examples:
        >>> round(float(smooth_hinge_loss(-1.0)), 4)
        2.0

    References:
        Zhang and Oles (2001), Text categorization based on regularized linear
        classification methods.
    """
    return jax.nn.softplus(sharpness * (1 - jnp.asarray(margins))) / sharpness


def _scores(
    w: ArrayLike, b: ArrayLike, x: object, signs: ArrayLike
) -> tuple[jax.Array, jax.Array, jax.Array]:
    w, b, signs = map(jnp.asarray, (w, b, signs))
    if not isinstance(x, Array) or x.ndim <= 2:  # A stack of matrices stays as it is.
        x = matrix.side_by_side(matrix.as_matrix(x))
    if w.shape[-1:] != x.shape[-1:] or b.shape not in ((), w.shape[:-1]):
        raise ValueError(
            f"w and b have shapes {w.shape} and {b.shape}, but x has {x.shape[-1]} "
            "columns. Pass one weight per column and one intercept, on the last axis."
        )
    if x.ndim == 2:
        flat = x @ w.reshape(-1, w.shape[-1]).T
        products = flat.T.reshape(*w.shape[:-1], x.shape[0])
    else:
        products = jnp.einsum("...nd,...d->...n", x, w)
    scores = products + b[..., None]
    if signs.shape[-1:] != scores.shape[-1:]:
        raise ValueError(
            f"signs has shape {signs.shape}, but x has {scores.shape[-1]} rows. "
            "Pass -1, +1 or 0 for each row, on the last axis."
        )
    return w, scores, signs


def _total(
    losses: jax.Array,
    w: jax.Array,
    signs: jax.Array,
    unlabeled_weight: ArrayLike,
    l2: ArrayLike,
    weight: ArrayLike | None,
) -> jax.Array:
    weight = checks.optional_weight(weight, losses.shape)
    weight = weight * jnp.where(signs == 0, unlabeled_weight, 1)
    return (weight * losses).sum(-1) + l2 * (w * w).sum(-1)
