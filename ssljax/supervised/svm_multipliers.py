r"""The method of multipliers for the linear SVM, which only ever sums over rows.

Each round minimizes a hinge whose corner is rounded around the present dual variables,
and then moves those to the slopes that it found. The rounding leaves no bias once they
have settled, so it need not be sharp, and L-BFGS can solve each round.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from ssljax._base.numerics import materialize, safe_divide
from ssljax._base.types import Flag
from ssljax.core.fit import Fit, has_failed
from ssljax.core.loop import Step
from ssljax.supervised import linear_solver
from ssljax.supervised.centered import Centered
from ssljax.supervised.svm_problem import HingeProblem

_STEPS_PER_ROUND = 100
_ROUND_TOL = 1e-3
_MOST_SHARPNESS = 16.0


class _State(NamedTuple):
    params: jax.Array  # [d + 1, k]
    duals: jax.Array  # [2, n, k]: as shares of each row's cost, positive and negative.


def multipliers(problem: HingeProblem) -> Fit[jax.Array]:
    """Solve all classes at once."""
    costs, weight = problem.costs.transpose(2, 1, 0), problem.row_cost
    design = Centered.of(problem.x, weight)
    scale = linear_solver.step_scale(design.spread(weight), weight.sum(), 0.5)

    def report(state: _State, failed: Flag) -> Step[_State]:
        hinges = jax.nn.relu(_shortfalls(design.scores(state.params)))
        norm = jnp.square(state.params[:-1]).sum(0) / 2
        objective = norm + (costs * hinges).sum((0, 1))
        up, down = costs * state.duals
        (pull,) = jax.linear_transpose(design.scores, state.params)(up - down)
        dual = (up + down).sum(0) - jnp.square(pull[:-1]).sum(0) / 2
        dual -= jnp.abs(pull[-1] * state.params[-1])
        gap = safe_divide(objective - dual, objective)
        metrics = {"objective": objective, "gap": gap}
        return Step(state, metrics, converged=(gap <= problem.tol).all(), failed=failed)

    def step(state: _State, number: jax.Array) -> Step[_State]:
        sharpness = jnp.minimum(number.astype(costs.dtype), _MOST_SHARPNESS)
        loss = Partial(_rounded_hinge, costs, state.duals, sharpness)
        smooth = linear_solver.LinearProblem(design, loss, 0.5, scale)
        descent = linear_solver.lbfgs(smooth, state.params, _ROUND_TOL)
        fit = descent.run(_STEPS_PER_ROUND)
        duals = state.duals + sharpness * _shortfalls(design.scores(fit.model))
        return report(_State(fit.model, duals.clip(0, 1)), has_failed(fit.status))

    zeros = jnp.zeros((len(scale), costs.shape[2]), costs.dtype), jnp.zeros_like(costs)
    start = report(_State(*materialize(zeros)), False)
    loop = problem.iterate(step, start)
    lines = jnp.vstack(design.split(loop.model.params)).T
    history = jax.tree.map(jnp.transpose, loop.history)
    return Fit.without_targets(lines, loop.status, loop.num_steps, history)


def _shortfalls(scores: jax.Array) -> jax.Array:
    return jnp.stack([1 - scores, 1 + scores])


def _rounded_hinge(
    costs: jax.Array, duals: jax.Array, sharpness: jax.Array, scores: jax.Array
) -> jax.Array:
    pushed = duals + sharpness * _shortfalls(scores)
    slopes = pushed.clip(0, 1)
    return (costs * slopes * (pushed - slopes / 2)).sum() / sharpness
