"""Exact inference over tag sequences."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ssljax._base import checks
from ssljax._base.numerics import softmax_and_total
from ssljax._linalg.rows import item, with_item
from ssljax._runtime.programs import compiled
from ssljax.structured.lengths import check_scores


def viterbi(
    scores: ArrayLike, transitions: ArrayLike, length: ArrayLike | None = None
) -> tuple[jax.Array, jax.Array]:
    r"""The best tag sequence, in :math:`O(n K^2)` steps. Batch it with `jax.vmap`.

    .. math:: \arg\max_y \sum_i s_{i, y_i} + \sum_{i > 1} t_{y_{i - 1}, y_i}

    Args:
        scores: :math:`s`, each word's score for each tag, `[L, K]`. -inf forbids one.
        transitions: :math:`t`, from a row's tag to a column's, `[K, K]`.
        length: :math:`n`, from 1 to `L`, if the later rows are padding. It may be
            traced.

    Returns:
        The tags, `[L]`, with -1 for padding, and their score.

    Examples:
        >>> tags, score = viterbi([[1, 0], [0, 3]], [[0, -2], [0, 0]])
        >>> tags.tolist(), float(score)
        ([1, 1], 3.0)

    References:
        Viterbi (1967), Error bounds for convolutional codes and an asymptotically
        optimum decoding algorithm.
    """
    return _viterbi(*_checked(scores, transitions, length))


def forward_backward(
    scores: ArrayLike, transitions: ArrayLike, length: ArrayLike | None = None
) -> tuple[jax.Array, jax.Array]:
    r"""Each tag's probability at each word, if :math:`P(y) = e^{\text{score}(y)} / Z`.

    The arguments are those of `viterbi`. The result is differentiable.

    Returns:
        The probabilities, `[L, K]`, with 0 for padding, and :math:`\log Z`.

    Examples:
        >>> marginals, _ = forward_backward([[0, 0], [0, 0]], [[0, -jnp.inf], [0, 0]])
        >>> (3 * marginals).round().tolist()
        [[1.0, 2.0], [2.0, 1.0]]

    References:
        Rabiner (1989), A tutorial on hidden Markov models.
    """
    return _forward_backward(*_checked(scores, transitions, length))


def _checked(scores: Any, transitions: Any, length: Any) -> tuple[Any, Any, Any]:
    scores = checks.floats("scores", scores)
    transitions = checks.floats("transitions", transitions)
    if scores.ndim != 2 or not scores.size or transitions.shape != scores.shape[1:] * 2:
        raise ValueError(
            "scores must have shape [words, K] and transitions [K, K], got "
            f"{scores.shape} and {transitions.shape}. Use jax.vmap for a batch."
        )
    check_scores(scores, length, transitions)
    return scores, transitions, len(scores) if length is None else length


@compiled
def _viterbi(
    scores: jax.Array, transitions: jax.Array, length: jax.Array
) -> tuple[jax.Array, jax.Array]:
    def forward(word: jax.Array, best: jax.Array) -> jax.Array:
        arriving = (item(best, word - 1)[:, None] + transitions).max(0)
        return with_item(best, word, item(best, word) + arriving)

    # Finding one tag's predecessor again is cheaper than keeping those of all tags.
    def backward(step: jax.Array, tags: jax.Array) -> jax.Array:
        word = length - 1 - step
        leaving = item(transitions.T, item(tags, word + 1))
        return with_item(tags, word, (item(best, word) + leaving).argmax())

    best = jax.lax.fori_loop(1, length, forward, scores)
    last = item(best, length - 1)
    tags = with_item(jnp.full(len(scores), -1, jnp.int32), length - 1, last.argmax())
    return jax.lax.fori_loop(1, length, backward, tags), last.max()


@compiled
def _forward_backward(
    scores: jax.Array, transitions: jax.Array, length: jax.Array
) -> tuple[jax.Array, jax.Array]:
    present = jnp.arange(len(scores)) < length
    scores = jnp.where(present[:, None], scores, 0)

    def messages(moves: jax.Array, reverse: bool) -> tuple[jax.Array, jax.Array]:
        """What reaches each word from one side, and the log of each word's scale."""

        # Rescaling at each word keeps the digits that a long sum would lose.
        def step(arriving: jax.Array, word: Any) -> Any:
            own, is_present = word
            _, scale = softmax_and_total(arriving + own)
            shift = jnp.where(jnp.isneginf(scale), 0, scale)
            _, leaving = softmax_and_total(moves + (arriving + own - shift))
            return jnp.where(is_present, leaving, 0), (arriving, scale)

        start = jnp.zeros_like(scores[0])
        return jax.lax.scan(step, start, (scores, present), reverse=reverse)[1]

    before, scales = messages(transitions.T, reverse=False)
    after, _ = messages(transitions, reverse=True)
    marginals, _ = softmax_and_total(before + scores + after)
    return marginals * present[:, None], jnp.where(present, scales, 0).sum()
