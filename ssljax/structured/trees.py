"""Exact inference over projective dependency trees, by Eisner's algorithm."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ssljax._base import checks
from ssljax._linalg.rows import item, with_item
from ssljax._runtime.programs import compiled
from ssljax.structured.lengths import check_scores

# Stands for -inf, whose gradients would be NaN. Sums of many are still finite.
_NEVER = -1e30


def eisner(
    scores: ArrayLike, length: ArrayLike | None = None, *, single_root: Any = True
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
    return _eisner(_checked(scores, length), length, single_root)


def tree_log_partition(
    scores: ArrayLike, length: ArrayLike | None = None, *, single_root: Any = True
) -> jax.Array:
    r"""The log of the sum of :math:`e^{\text{score}}` over the trees of `eisner`.

    Without `length` it is differentiable, and its gradient is each arc's probability.

    Examples:
        >>> round(float(jnp.exp(tree_log_partition(jnp.zeros((3, 4))))))  # Trees.
        7
    """
    return _log_partition(_checked(scores, length), length, single_root)


def _checked(scores: Any, length: Any) -> Any:
    scores = checks.floats("scores", scores)
    if scores.ndim != 2 or not scores.size or scores.shape[1] != len(scores) + 1:
        raise ValueError(
            f"scores must have shape [words, words + 1], got {scores.shape}. Column 0 "
            "is the root. Use jax.vmap for a batch."
        )
    check_scores(scores, length)
    return scores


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
    scores: jax.Array, length: Any, single_root: Any, total: Callable[..., jax.Array]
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


def _whole(chart: _Chart, length: Any) -> jax.Array:
    score = item(chart.right[:, 0], length)
    return jnp.where(score < _NEVER / 2, -jnp.inf, score)


@compiled
def _log_partition(scores: jax.Array, length: Any, single_root: Any) -> jax.Array:
    length = len(scores) if length is None else length
    return _whole(_fill(scores, length, single_root, jax.nn.logsumexp), length)


@compiled
def _eisner(
    scores: jax.Array, length: Any, single_root: Any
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
    def attach(_: jax.Array, state: Any) -> Any:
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
