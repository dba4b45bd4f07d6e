"""Minimizing a loss over the cells of `words @ contexts.T`, to the last digits.

With one table fixed, each row of the other is a small convex problem, so the tables
take turns at a Newton step. Only derivatives of the loss are read. A line search would
stall in float32, where the rare cells change the loss by less than its rounding.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ssljax.core import Fit, Step, iterate, safe_divide

# The multiplications to spend on one linear system: small ones are solved exactly.
_SOLVE_BUDGET = 2**28
_LEAST_SOLVE_STEPS = 3


class Tables(NamedTuple):
    """Word vectors `[m, d]` and context vectors `[n, d]`."""

    words: jax.Array
    contexts: jax.Array

    def scores(self) -> jax.Array:
        """Every dot product, `[m, n]`."""
        return self.words @ self.contexts.T


def alternating_newton(
    loss: Callable[[jax.Array], jax.Array],
    start: Tables,
    counts: jax.Array,
    *,
    rank: jax.Array,
    max_steps: int,
    tol: float,
) -> Fit[Tables]:
    """Descend until no step would move the score of a counted cell by more than `tol`.

    Args:
        loss: Maps scores to a sum of one logistic term for each cell.
        start: The first tables, with `d` at most `m` and `n`.
        counts: `[m, n]`, with no empty row or column. Its margins scale the steps.
        rank: How many of the `d` columns to use.
        max_steps: The most rounds, each a step for both tables.
        tol: In units of the scores.
    """
    is_used = jnp.arange(start.words.shape[1]) < rank
    row_mass, column_mass = (counts.sum(axis) / counts.sum() for axis in (1, 0))
    size = counts.size * len(is_used)
    solve_steps = min(max(_SOLVE_BUDGET // size, _LEAST_SOLVE_STEPS), 4 * len(is_used))

    def half_step(
        moving: jax.Array, fixed: jax.Array, flip: bool
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        orient = jnp.transpose if flip else jnp.asarray
        own, other = (column_mass, row_mass) if flip else (row_mass, column_mass)
        # A change of basis keeps the scores, and makes the curvature nearly even.
        root = jnp.sqrt(other)[:, None]
        basis, triangle = jnp.linalg.qr(root * fixed)
        moving, fixed = moving @ triangle.T, is_used * basis / root
        scores = orient(moving @ fixed.T)
        slope, curvature = (
            orient(derivative) / own[:, None]
            for derivative in jax.jvp(
                jax.grad(loss), (scores,), (jnp.ones_like(scores),)
            )
        )

        def by_cell() -> jax.Array:
            # A full basis reaches every change of the scores, so cells are separate.
            return (other * safe_divide(-slope, curvature)) @ fixed

        def by_row() -> jax.Array:
            return _solve_rows(
                lambda move: (curvature * (move @ fixed.T)) @ fixed,
                -slope @ fixed,
                solve_steps,
            )

        move = jax.lax.cond(rank == len(fixed), by_cell, by_row)
        change = jnp.abs(move @ fixed.T)
        # This length lowers any logistic loss (Bach, 2010), and tends to 1.
        reach = change.max(1, keepdims=True)
        moving += safe_divide(jnp.log1p(reach), reach) * move
        return moving, fixed, jnp.where(orient(counts) > 0, change, 0).max()

    def step(tables: Tables, _: jax.Array) -> Step[Tables]:
        words, contexts, first = half_step(*tables, flip=False)
        contexts, words, second = half_step(contexts, words, flip=True)
        change = jnp.maximum(first, second)
        return Step(Tables(words, contexts), {"change": change}, change <= tol)

    start = Tables(start.words * is_used, start.contexts * is_used)
    first = Step(start, {"change": jnp.zeros((), counts.dtype)})
    return iterate(step, first, max_steps=max_steps)


def _solve_rows(
    apply: Callable[[jax.Array], jax.Array], right: jax.Array, steps: int
) -> jax.Array:
    """Conjugate gradients on a separate system for each row."""

    def dot(a: jax.Array, b: jax.Array) -> jax.Array:
        return (a * b).sum(1, keepdims=True)

    floor = jnp.finfo(right.dtype).eps * dot(right, right)

    def step(state: tuple[jax.Array, ...], _: jax.Array) -> Step[tuple[jax.Array, ...]]:
        solution, residual, direction = state
        image, size = apply(direction), dot(residual, residual)
        bend = dot(direction, image)
        is_active = (size > floor) & (bend > 0)
        length = jnp.where(is_active, safe_divide(size, bend), 0)
        residual -= length * image
        turn = jnp.where(is_active, safe_divide(dot(residual, residual), size), 0)
        state = solution + length * direction, residual, residual + turn * direction
        return Step(state, {}, converged=~is_active.any())

    start: tuple[jax.Array, ...] = jnp.zeros_like(right), right, right
    return iterate(step, Step(start, {}), max_steps=steps).model[0]
