"""Minimizing a smooth loss of linear scores plus a squared norm.

This is L-BFGS with two things that a general optimizer cannot know. The scores are
linear in the step length, so the line search never touches `x`, and a step costs two
products however long the search. And the features can be centered and scaled without
changing the problem, so their units and offsets do not slow it.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.scipy.sparse.linalg import cg
from jax.tree_util import Partial

from ssljax._base.numerics import (
    all_finite,
    at_full_precision,
    materialize,
    safe_divide,
)
from ssljax._base.pytree import pytree
from ssljax._base.settings import Real
from ssljax.core.fit import Fit
from ssljax.core.loop import Rounds, Step, iterate
from ssljax.supervised.centered import Centered

# Steps remembered. Of many millions of weights, they would cost more than they save.
_MEMORY, _LEAST_MEMORY, _MOST_REMEMBERED = 10, 3, 2**25
_SEARCH_STEPS = 30
_DERIVATIVE_STEPS = 1000
# A search ends once the slope has shrunk to this share of its first value.
_FLAT_ENOUGH = 0.1
# The curvature assumed of a row's loss when scaling the features. It is low because
# most rows end far from the boundary, where the loss is nearly straight.
_ROW_CURVATURE = 0.01


@pytree
class LinearProblem:
    """`loss(design.scores(params)) + l2 * ‖weights‖²`, over `[d + 1, k]` parameters.

    Attributes:
        design: The features.
        loss: Maps scores, `[n, k]`, to a nonnegative scalar. Twice differentiable.
        l2: The weight of the norm.
        scale: The size of a unit step in each row of the parameters, `[d + 1, 1]`,
            from `step_scale`. A row of scale 0 stays where it starts.
    """

    design: Centered
    loss: Partial
    l2: Real
    scale: jax.Array

    def objective(self, params: jax.Array) -> jax.Array:
        """The value at `params`."""
        return self.loss(self.design.scores(params)) + self.penalty(params, params)

    def penalty(self, first: jax.Array, second: jax.Array) -> jax.Array:
        """The bilinear form of the norm term."""
        return self.l2 * jnp.vdot(first[:-1], second[:-1])


def step_scale(spread: jax.Array, total_weight: jax.Array, l2: Real) -> jax.Array:
    """The inverse root of a guess at the Hessian's diagonal, `[d + 1, 1]`."""
    curvature = jnp.append(
        2 * l2 + _ROW_CURVATURE * spread, _ROW_CURVATURE * total_weight
    )
    scale = safe_divide(1, jnp.sqrt(jax.lax.stop_gradient(curvature)))
    # An overflow must fail the fit, not freeze the feature.
    return jnp.where(jnp.isfinite(curvature), scale, jnp.nan)[:, None]


class _Point(NamedTuple):
    params: jax.Array
    scores: jax.Array
    value: jax.Array
    gradient: jax.Array  # In units of `scale`.
    memory: optax.OptState


def lbfgs(
    problem: LinearProblem, start: jax.Array, tol: Real
) -> Rounds[_Point, jax.Array]:
    """Descend until the scaled gradient's norm is at most `tol * sqrt(objective)`.

    The rule does not depend on the start, nor on the units of the features or loss.
    """
    problem, start, tol = jax.lax.stop_gradient((problem, start, tol))
    start = materialize(start)
    design, scale = problem.design, problem.scale
    steps = min(_MEMORY, max(_MOST_REMEMBERED // start.size, _LEAST_MEMORY))
    directions = optax.scale_by_lbfgs(steps)

    def visit(
        params: jax.Array, scores: jax.Array, memory: optax.OptState
    ) -> Step[_Point]:
        loss, residuals = jax.value_and_grad(problem.loss)(scores)
        (gradient,) = jax.linear_transpose(design.scores, params)(residuals)
        gradient = scale * gradient.at[:-1].add(2 * problem.l2 * params[:-1])
        value = loss + problem.penalty(params, params)
        size = jnp.vdot(gradient, gradient)
        return Step(
            _Point(params, scores, value, gradient, memory),
            {"objective": value},
            converged=(size <= tol**2 * value) & (tol > 0),
            failed=~all_finite(size),
        )

    def step(point: _Point, _: jax.Array) -> Step[_Point]:
        position = point.params * safe_divide(1, scale)
        move, memory = directions.update(point.gradient, point.memory, position)
        descent = jnp.vdot(move, point.gradient)
        # Rounding or negative curvature can spoil the memory for a few steps.
        is_sound = (descent > 0) & (descent < jnp.inf)
        descent = jnp.where(is_sound, descent, jnp.vdot(point.gradient, point.gradient))
        move = -scale * jnp.where(is_sound, move, point.gradient)
        change = design.scores(move)
        level = problem.penalty(point.params, point.params)
        cross, bend = problem.penalty(point.params, move), problem.penalty(move, move)

        def along(length: jax.Array) -> jax.Array:
            penalty = level + length * (2 * cross + length * bend)
            return problem.loss(point.scores + length * change) + penalty

        length = _line_search(along, point.value, descent)
        outcome = visit(
            point.params + length * move, point.scores + length * change, memory
        )
        stalled = (length == 0) & (tol > 0)
        return outcome._replace(converged=outcome.converged | stalled)

    return Rounds(
        lambda: visit(start, design.scores(start), directions.init(start)),
        step,
        lambda loop: loop.with_model(loop.model.params, loop.targets),
    )


class _Bracket(NamedTuple):
    low: jax.Array
    trial: jax.Array
    high: jax.Array


def _line_search(
    along: Callable[[jax.Array], jax.Array], value: jax.Array, descent: jax.Array
) -> jax.Array:
    """A length near a minimum of `along`, by Newton's method inside a bracket.

    It steers by the slope, which in float32 stays informative long after differences
    in the value have drowned. At 0 the value is `value` and the slope is `-descent`.
    """
    one = jnp.ones_like(value)
    ceiling = value * (1 + 64 * jnp.finfo(value.dtype).eps)

    def value_and_slope(length: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jax.jvp(along, (length,), (one,))

    def step(bracket: _Bracket, _: jax.Array) -> Step[_Bracket]:
        low, length, high = bracket
        (height, slope), (_, curvature) = jax.jvp(value_and_slope, (length,), (one,))
        is_lower = height <= ceiling
        found = is_lower & (jnp.abs(slope) <= _FLAT_ENOUGH * descent)
        is_short = found | (is_lower & (slope < 0))
        low, high = jnp.where(is_short, length, low), jnp.where(is_short, high, length)
        newton = length - slope / curvature
        limit = jnp.minimum(high, 16 * length)
        halfway = jnp.where(low > 0, (low + limit) / 2, limit / 8)
        length = jnp.where((low < newton) & (newton < limit), newton, halfway)
        return Step(_Bracket(low, length, high), {}, converged=found)

    start = Step(_Bracket(0 * one, one, jnp.inf * one), {})
    return iterate(step, start, max_steps=_SEARCH_STEPS).model.low


def with_derivatives(problem: LinearProblem, fit: Fit[jax.Array]) -> Fit[jax.Array]:
    """Give a minimum the derivatives of the implicit function theorem.

    Rows of scale 0 keep the derivatives that they have. Nothing is computed unless the
    result is differentiated, and no step of the solver is stored.
    """
    params, zero = _follow_minimum(problem, fit.model)
    objective = fit.history["objective"]
    is_final = jnp.arange(len(objective)) >= fit.num_steps
    history = {"objective": objective + zero * is_final}
    return fit.replace(model=params, history=history)


@jax.custom_jvp
def _follow_minimum(
    problem: LinearProblem, params: jax.Array
) -> tuple[jax.Array, jax.Array]:
    return params, jnp.zeros((), params.dtype)


@_follow_minimum.defjvp
@at_full_precision
def _follow_minimum_jvp(
    primals: tuple[LinearProblem, jax.Array], tangents: tuple[LinearProblem, jax.Array]
) -> tuple[tuple[jax.Array, jax.Array], tuple[jax.Array, jax.Array]]:
    params, zero = _follow_minimum(*primals)
    problem = primals[0]
    evaluate = jax.value_and_grad(LinearProblem.objective, argnums=1)
    _, (d_value, d_gradient) = jax.jvp(evaluate, (problem, params), tangents)
    _, hessian = jax.linearize(jax.grad(problem.objective), params)
    tol = float(jnp.finfo(params.dtype).eps) ** 0.7
    # On its own, cg cannot be transposed: its start counts as part of the right side.
    move = jax.lax.custom_linear_solve(
        lambda z: problem.scale * hessian(problem.scale * z),
        problem.scale * d_gradient,
        lambda product, side: cg(product, side, tol=tol, maxiter=_DERIVATIVE_STEPS)[0],
        symmetric=True,
    )
    return (params, zero), (tangents[1] - problem.scale * move, d_value)
