"""Exact inference over tag sequences, and over projective dependency trees."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import checks
from ssljax._base.numerics import softmax_and_total
from ssljax._base.types import Array, ArrayLike, Count, Flag
from ssljax._linalg.rows import item, with_item
from ssljax._runtime import backends
from ssljax._runtime.programs import compiled

_Pair = tuple[jax.Array, jax.Array]

# Stands for -inf, whose gradients would be NaN. Sums of many are still finite.
_NEVER = -1e30
_MOST_SUMS_AT_ONCE = 2**26


def viterbi(
    scores: ArrayLike, transitions: ArrayLike, length: Count | None = None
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
    return _viterbi(*_checked_chain(scores, transitions, length))


def forward_backward(
    scores: ArrayLike, transitions: ArrayLike, length: Count | None = None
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
    return _forward_backward(*_checked_chain(scores, transitions, length))


def eisner(
    scores: ArrayLike, length: Count | None = None, *, single_root: Flag = True
) -> tuple[jax.Array, jax.Array]:
    r"""The best tree without crossing arcs, in :math:`O(n^3)` steps.

    .. math:: \arg\max_h \sum_i s_{i, h_i}

    Args:
        scores: :math:`s`, `[L, L + 1]`: a row for each word, and a column for each
            head, of which 0 is the root. -inf forbids an arc.
        length: :math:`n`, from 1 to `L`, if the later words are padding. It may be
            traced.
        single_root: Whether just one word may hang from the root. It may be traced.

    Returns:
        The heads, `[L]`, counted from 1 and with -1 for padding, and their score.

    Examples:
        >>> scores = [[2, 0, 1], [3, 0, 0]]
        >>> eisner(scores)[0].tolist(), eisner(scores, single_root=False)[0].tolist()
        ([2, 0], [0, 0])

    References:
        Eisner (1996), Three new probabilistic models for dependency parsing.
    """
    return _eisner(*_checked_tree(scores, length), single_root)


def tree_log_partition(
    scores: ArrayLike, length: Count | None = None, *, single_root: Flag = True
) -> jax.Array:
    r"""The log of the sum of :math:`e^{\text{score}}` over the trees of `eisner`.

    Without `length` it is differentiable, and its gradient is each arc's probability.

    Examples:
        >>> round(float(jnp.exp(tree_log_partition(jnp.zeros((3, 4))))))  # Trees.
        7
    """
    return _log_partition(*_checked_tree(scores, length), single_root)


def _checked_chain(
    scores: ArrayLike, transitions: ArrayLike, length: Count | None
) -> tuple[jax.Array, jax.Array, Count]:
    scores = checks.floats("scores", scores)
    transitions = checks.floats("transitions", transitions)
    if scores.ndim != 2 or not scores.size or transitions.shape != scores.shape[1:] * 2:
        raise ValueError(
            "scores must have shape [words, K] and transitions [K, K], got "
            f"{scores.shape} and {transitions.shape}. Use jax.vmap for a batch."
        )
    _check_scores(scores, length, transitions)
    length = len(scores) if length is None else length
    return checks.on_device(scores), checks.on_device(transitions), length


def _checked_tree(
    scores: ArrayLike, length: Count | None
) -> tuple[jax.Array, Count | None]:
    scores = checks.floats("scores", scores)
    if scores.ndim != 2 or not scores.size or scores.shape[1] != len(scores) + 1:
        raise ValueError(
            f"scores must have shape [words, words + 1], got {scores.shape}. Column 0 "
            "is the root. Use jax.vmap for a batch."
        )
    _check_scores(scores, length)
    return checks.on_device(scores), length


def _check_scores(scores: Array, length: Count | None, *others: Array) -> None:
    """Refuse a concrete `length` outside `scores`, and scores that are no numbers."""
    if checks.is_traced(length):
        return
    value = np.asarray(len(scores) if length is None else length)
    if value.ndim or value.dtype.kind not in "iu" or not 1 <= value <= len(scores):
        raise ValueError(
            f"length must be one integer from 1 to {len(scores)}, the rows of scores; "
            f"got {length!r}."
        )
    if checks.is_traced((scores, others)):
        return
    if not all((array < np.inf).all() for array in (scores[:value], *others)):
        raise ValueError("A score is NaN or +inf. Only -inf is allowed, to forbid.")


def viterbi_is_wide(num_words: int, num_tags: int) -> bool:
    """Whether it takes no step for each word, at `num_tags` times the work."""
    return backends.is_wide() and num_words * num_tags**3 <= _MOST_SUMS_AT_ONCE


def _viterbi_at_once(scores: jax.Array, transitions: jax.Array, length: Count) -> _Pair:
    """Both passes as prefix scans, whose depth is the logarithm of the length."""

    def join(first: jax.Array, second: jax.Array) -> jax.Array:
        return (first[:, :, :, None] + second[:, None]).max(2)

    def follow(later: jax.Array, earlier: jax.Array) -> jax.Array:
        return jnp.take_along_axis(earlier, later, 1, mode="promise_in_bounds")

    words = jnp.arange(len(scores))
    moves = jnp.where(words[:, None, None] > 0, transitions, 0) + scores[:, None]
    best = jax.lax.associative_scan(join, moves)[:, 0]
    last = item(best, length - 1)
    # For each word, its best tag given the next word's.
    choices = (best[:, :, None] + transitions).argmax(1)
    choices = jnp.where(words[:, None] < length - 1, choices, last.argmax())
    tags = jax.lax.associative_scan(follow, choices.astype(jnp.int32), reverse=True)
    return jnp.where(words < length, tags[:, 0], -1), last.max()


@compiled
def _viterbi(
    scores: jax.Array, transitions: jax.Array, length: Count
) -> tuple[jax.Array, jax.Array]:
    if viterbi_is_wide(*scores.shape):
        return _viterbi_at_once(scores, transitions, length)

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
    scores: jax.Array, transitions: jax.Array, length: Count
) -> tuple[jax.Array, jax.Array]:
    present = jnp.arange(len(scores)) < length
    scores = jnp.where(present[:, None], scores, 0)

    def messages(moves: jax.Array, reverse: bool) -> _Pair:
        """What reaches each word from one side, and the log of each word's scale."""

        # Rescaling at each word keeps the digits that a long sum would lose.
        def step(arriving: jax.Array, word: _Pair) -> tuple[jax.Array, _Pair]:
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


class _Chart(NamedTuple):
    """Scores of spans of the `N` nodes, of which the first is the root.

    A span's head is its first node (`right`) or its last (`left`). In an `arc` span the
    other end is the head's dependent. Tables by start are `[width, start]`. Tables by
    end are `[N - 1 - width, end]` and padded to `[2 N, 2 N]`, so that the other halves
    of all splits of all spans of one width are a single slice.
    """

    right: jax.Array
    left: jax.Array
    right_arc: jax.Array
    right_by_end: jax.Array
    left_by_end: jax.Array
    left_arc_by_end: jax.Array


def _fill(
    scores: jax.Array, length: Count, single_root: Flag, total: Callable[..., jax.Array]
) -> _Chart:
    size = len(scores) + 1
    nodes = jnp.arange(size)
    is_arc = (nodes[1:, None] <= length) & (nodes <= length)
    arcs = jnp.where(is_arc, jnp.maximum(scores, _NEVER), _NEVER)
    arcs = jnp.pad(arcs, ((1, 0), (0, 0)), constant_values=_NEVER)
    ends = jnp.minimum(nodes[:, None] + nodes, size - 1)
    rightward, leftward = arcs[ends, nodes], arcs[nodes, ends]
    # A root that has a dependent already takes no second one.
    barred = jnp.where(single_root & (nodes[:, None] > 0) & (nodes == 0), _NEVER, 0)

    def widen(width: jax.Array, chart: _Chart) -> _Chart:
        row = size - 1 - width

        def join(by_start: jax.Array, by_end: jax.Array, gap: int = 0) -> jax.Array:
            halves = jax.lax.dynamic_slice(
                by_end, (row + gap, width), (size, size), allow_negative_indices=False
            )
            return total(by_start + halves, axis=0)

        def with_ends(by_end: jax.Array, spans: jax.Array) -> jax.Array:
            return jax.lax.dynamic_update_slice(
                by_end, spans[None], (row, width), allow_negative_indices=False
            )

        facing = join(chart.right + barred, chart.left_by_end, gap=1)
        right_arc = with_item(chart.right_arc, width, facing + item(rightward, width))
        left_arc = with_ends(chart.left_arc_by_end, facing + item(leftward, width))
        right, left = join(right_arc, chart.right_by_end), join(chart.left, left_arc)
        return _Chart(
            right=with_item(chart.right, width, right),
            left=with_item(chart.left, width, left),
            right_arc=right_arc,
            right_by_end=with_ends(chart.right_by_end, right),
            left_by_end=with_ends(chart.left_by_end, left),
            left_arc_by_end=left_arc,
        )

    by_start = jnp.full((size, size), _NEVER, scores.dtype)
    by_end = jnp.full((2 * size, 2 * size), _NEVER, scores.dtype)
    words, words_by_end = by_start.at[0].set(0), by_end.at[size - 1].set(0)
    chart = _Chart(words, words, by_start, words_by_end, words_by_end, by_end)
    return jax.lax.fori_loop(1, length + 1, widen, chart)


def _whole(chart: _Chart, length: Count) -> jax.Array:
    score = item(chart.right[:, 0], length)
    return jnp.where(score < _NEVER / 2, -jnp.inf, score)


@compiled
def _log_partition(
    scores: jax.Array, length: Count | None, single_root: Flag
) -> jax.Array:
    length = len(scores) if length is None else length
    return _whole(_fill(scores, length, single_root, jax.nn.logsumexp), length)


@compiled
def _eisner(
    scores: jax.Array, length: Count | None, single_root: Flag
) -> tuple[jax.Array, jax.Array]:
    length = len(scores) if length is None else length
    chart = _fill(scores, length, single_root, jnp.max)
    size = len(scores) + 1
    nodes = jnp.arange(size, dtype=jnp.int32)
    own, widths = nodes[:, None], abs(nodes[:, None] - nodes)

    def by_head(right: jax.Array, left_by_end: jax.Array) -> jax.Array:
        """`[head, other end]`."""
        left = left_by_end[size - 1 - widths, own]
        return jnp.where(own < nodes, right[widths, own], left)

    spans = by_head(chart.right, chart.left_by_end)
    arcs = by_head(chart.right_arc, chart.left_arc_by_end)

    def best(values: jax.Array, one: jax.Array, other: jax.Array) -> jax.Array:
        inside = (jnp.minimum(one, other) <= nodes) & (nodes <= jnp.maximum(one, other))
        return jax.lax.argmax(jnp.where(inside, values, -jnp.inf), 0, jnp.int32)

    # `reach` holds, for the left and then the right of each node, the far end of the
    # words that are still to be attached below it. Each turn attaches the outermost.
    def attach(_: jax.Array, state: _Pair) -> _Pair:
        heads, reach = state
        place = jax.lax.argmax(reach != owners, 0, jnp.int32)
        head, end, step = item(owners, place), item(reach, place), item(sides, place)
        word = best(item(arcs, head) + item(spans.T, end), head + step, end)
        beyond = jax.lax.dynamic_slice(shiftable, (word, 1 + step), (1, size))[0]
        farthest = jnp.where(single_root & (head == 0), 0, word - step)
        split = best(item(spans, head) + beyond, head, farthest)
        below = jnp.where(sides == step, end, split + step)
        reach = jnp.where(owners == word, below, reach)
        reach = jnp.where((owners == head) & (sides == step), split, reach)
        return with_item(heads, word - 1, head), reach

    owners, sides = jnp.tile(nodes, 2), jnp.repeat(jnp.int32([-1, 1]), size)
    shiftable = jnp.pad(spans, ((0, 0), (1, 1)))
    start = jnp.full(size - 1, -1, jnp.int32), with_item(owners, size, length)
    return jax.lax.fori_loop(0, length, attach, start)[0], _whole(chart, length)
