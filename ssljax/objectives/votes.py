"""The objective of Dawid and Skene's model of votes, and its two steps."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ssljax._base import checks
from ssljax._linalg.matrix import Matrix
from ssljax.objectives.em import em_loss


def vote_log_likelihood(
    votes: Matrix,
    confusion: ArrayLike,
    *,
    say: ArrayLike = 1.0,
    silence: ArrayLike = 1.0,
) -> jax.Array:
    r"""The log-probability of each row's votes and abstentions, under each class.

    .. math:: \ell_{ic} = \sum_s w_s \log \theta_{s c v_{is}}

    With a prior over the classes, its softmax is the E-step.

    Args:
        votes: Dense or sparse, `[n, S * K]`, as `data.votes.matrix` is: 1 in column
            `s * K + k` where source `s` votes for class `k`.
        confusion: :math:`\theta`, positive, `[S, K, K + 1]`: given the true class, the
            chance of each vote and, last, of none.
        say: :math:`w`, a scalar or `[S]`.
        silence: Multiplies the terms of the abstentions.

    Returns:
        Shape `[n, K]`.

    Examples:
        >>> rule = jnp.array([[[0.05, 0.05, 0.9], [0.1, 0.5, 0.4]]])
        >>> votes = jnp.array([[0.0, 1], [0, 0]])  # It fires on the first row alone.
        >>> likelihood = jnp.exp(vote_log_likelihood(votes, rule))
        >>> [round(value, 2) for value in likelihood.ravel().tolist()]
        [0.05, 0.5, 0.9, 0.4]
    """
    confusion = jnp.asarray(confusion)
    count = confusion.shape[-1] - 1
    if confusion.shape != (votes.shape[1] / max(count, 1), count, count + 1):
        raise ValueError(
            f"votes has shape {votes.shape} and confusion {confusion.shape}, but they "
            "need [n, S * K] and [S, K, K + 1]."
        )
    logs = jnp.reshape(jnp.asarray(say), (-1, 1, 1)) * jnp.log(confusion)
    silent = silence * logs[..., -1:]
    spoken = (logs[..., :-1] - silent).swapaxes(1, 2).reshape(-1, count)
    return votes @ spoken + silent.sum((0, 2))


def vote_confusion(
    votes: Matrix,
    responsibilities: ArrayLike,
    *,
    weight: ArrayLike | None = None,
    pseudo_counts: ArrayLike = 0.01,
) -> jax.Array:
    r"""The M-step: each source's confusion matrix, given soft labels of the rows.

    .. math:: \theta_{sck} \propto a_{sck} + \sum_i \beta_i r_{ic} [v_{is} = k]

    Args:
        votes: As in `vote_log_likelihood`.
        responsibilities: :math:`r`, `[n, K]`.
        weight: Row weights :math:`\beta`, `[n]`; 1 by default.
        pseudo_counts: :math:`a`, positive; it broadcasts to the result.

    Returns:
        Shape `[S, K, K + 1]`, with abstentions last.

    Examples:
        >>> votes, truth = jnp.array([[0.0, 1], [0, 0]]), jnp.array([[0.0, 1], [0, 1]])
        >>> vote_confusion(votes, truth, pseudo_counts=1e-9)[0, 1, 1:].tolist()
        [0.5, 0.5]
    """
    mass = jnp.asarray(responsibilities)
    mass *= jnp.reshape(checks.optional_weight(weight, mass.shape[:1]), (-1, 1))
    count = mass.shape[1]
    spoken = (votes.T @ mass).reshape(-1, count, count).swapaxes(1, 2)
    silent = jnp.maximum(mass.sum(0) - spoken.sum(2), 0)
    counts = jnp.concatenate([spoken, silent[..., None]], 2) + pseudo_counts
    return counts / counts.sum(2, keepdims=True)


def dawid_skene_loss(
    log_prior: ArrayLike,
    votes: Matrix,
    confusion: ArrayLike,
    targets: ArrayLike,
    *,
    weight: ArrayLike | None = None,
) -> jax.Array:
    r"""The negative log-likelihood of the votes, and of any true labels.

    .. math:: -\sum_i \beta_i \log \sum_c p(c \mid x_i) \prod_s \theta_{s c v_{is}}

    For a labeled row, only its own class counts. Minimize it over a network's
    parameters and the confusion matrices together, to train on votes directly.

    Args:
        log_prior: :math:`\log p(c \mid x_i)`, `[n, K]`; or `[K]` for all rows.
        votes: As in `vote_log_likelihood`, like `confusion`.
        targets: `[n, K]`. A row of zeros is unlabeled.
        weight: Row weights :math:`\beta`, `[n]`; 1 by default.

    Examples:
        >>> rule = jnp.array([[[0.05, 0.05, 0.9], [0.1, 0.5, 0.4]]])
        >>> votes, even = jnp.array([[0.0, 1]]), jnp.log(jnp.full(2, 0.5))
        >>> loss = dawid_skene_loss(even, votes, rule, jnp.zeros((1, 2)))
        >>> round(float(jnp.exp(-loss)), 3)  # (0.05 + 0.5) / 2
        0.275

    References:
        Dawid and Skene (1979), Maximum likelihood estimation of observer error-rates
        using the EM algorithm. Raykar et al. (2010), Learning from crowds.
    """
    log_joint = vote_log_likelihood(votes, confusion) + jnp.asarray(log_prior)
    return em_loss(log_joint, targets, weight=weight)
