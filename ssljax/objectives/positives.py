"""Learning from positives and unlabeled rows."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def nonnegative_pu_loss(
    positive_scores: ArrayLike, unlabeled_scores: ArrayLike, share: ArrayLike
) -> jax.Array:
    r"""The non-negative risk of a classifier that has seen no labeled negative.

    .. math::
        \pi\, \overline{\sigma(-s_P)}
        + \max\left(0,\ \overline{\sigma(s_U)} - \pi\, \overline{\sigma(s_P)}\right)

    The second term is the risk on the negatives. A network that memorizes the positives
    would drive its estimate below 0, which the maximum prevents.

    Args:
        positive_scores: :math:`s_P`, of the labeled rows, `[..., m]`. Above 0 is
            positive.
        unlabeled_scores: :math:`s_U`, `[..., n]`.
        share: :math:`\pi`, that of the positives among the unlabeled rows. `Auto`
            estimates it, given `other=`.

    Returns:
        The risk under the sigmoid loss, shape `[...]`.

    Examples:
        >>> scores = jnp.zeros(3)
        >>> float(nonnegative_pu_loss(scores, scores, 0.25))
        0.5

    References:
        Kiryo, Niu, du Plessis and Sugiyama (2017), Positive-unlabeled learning with
        non-negative risk estimator.
    """
    positives, others = jnp.asarray(positive_scores), jnp.asarray(unlabeled_scores)
    if (
        not positives.ndim == others.ndim > 0
        or positives.shape[:-1] != others.shape[:-1]
        or not positives.size * others.size
    ):
        raise ValueError(
            f"positive_scores has shape {positives.shape} and unlabeled_scores "
            f"{others.shape}. Pass one score for each row, and at least one of each."
        )
    accepted = jax.nn.sigmoid(positives).mean(-1)
    negatives = jax.nn.sigmoid(others).mean(-1) - share * accepted
    return share * jax.nn.sigmoid(-positives).mean(-1) + jnp.maximum(negatives, 0)
