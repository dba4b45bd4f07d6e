"""What the learners that rewrite `x` share: choices and edits of columns."""

import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from ssljax._linalg import matrix
from ssljax._linalg.matrix import Features, Matrix


def per_view(x: Features, array: jax.Array) -> list[tuple[Matrix, jax.Array]]:
    """Pair each view with its own rows of an array that has one row per column."""
    views = matrix.views(x)
    ends = list(itertools.accumulate(view.shape[1] for view in views))
    return list(zip(views, jnp.split(array, ends[:-1]), strict=True))


def like(x: Features, views: Sequence[Matrix]) -> Features:
    """`views` as a tuple if `x` is one, and otherwise as a single matrix."""
    return tuple(views) if isinstance(x, tuple) else views[0]


def keep_columns(x: Features, mask: jax.Array) -> Features:
    """Set the columns outside a boolean `[d]` mask to 0."""

    def keep(view: Matrix, mask: jax.Array) -> Matrix:
        return matrix.map_entries(lambda v, _, j: jnp.where(mask[j], v, 0), view)

    return like(x, [keep(*pair) for pair in per_view(x, mask)])


def rows_with_feature(x: Matrix, *weights: jax.Array) -> jax.Array:
    """How many rows of positive weight have each feature, `[len(weights), d]`."""
    rows = (jnp.stack(weights, 1) > 0).astype(x.dtype)
    return (matrix.binarize(x).T @ rows).T


def best_columns(scores: jax.Array, count: int) -> jax.Array:
    """The `count` columns of highest score, in order; -1 in place of a -inf score."""
    scores, columns = jax.lax.top_k(scores, count)
    return jnp.where(scores > -jnp.inf, columns, -1)


def as_mask(columns: jax.Array, size: int) -> jax.Array:
    """The result of `best_columns` as a boolean mask, `[size]`."""
    return jnp.zeros(size, bool).at[columns].max(columns >= 0)
