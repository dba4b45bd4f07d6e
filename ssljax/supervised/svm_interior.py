r"""A primal-dual interior-point method for the linear SVM with few columns.

Each Newton step solves one system in the weights and the intercept (Ferris and Munson,
2002), with Mehrotra's (1992) corrector. The number of steps barely depends on the scale
or the correlation of the columns. Rows are read in blocks, the labeled ones only.

A row is a positive and a negative example, with a cost as each. For sign :math:`y` and
score :math:`h`, the conditions of optimality are

.. math::
    y h + \xi - 1 = s, \qquad \lambda + \eta = 1, \qquad \lambda s = \eta \xi = 0,

where :math:`\lambda` is the share of the cost that the dual variable uses.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve

from ssljax._base.numerics import safe_divide
from ssljax._linalg.rows import MatrixRows, item, with_item
from ssljax._runtime import backends
from ssljax._runtime.interrupts import interruptible
from ssljax.core.fit import Fit
from ssljax.core.loop import Step
from ssljax.supervised.svm_problem import HingeProblem, metrics_at_zero, uncentered
from ssljax.supervised.visits import Visits

_Arrays = tuple[jax.Array, ...]

_BLOCK_ROWS, _WIDE_BLOCK_ROWS = 128, 2**15
_WIDE_FLOATS = 2**27  # For the blocks and systems of the classes that run side by side.
# How much of the way to the nearest bound a step may go.
_STEP_SHARE = 0.99
_EXTRA_STEPS = 2
_NEGLIGIBLE_COST = 1e-12  # Of the mean cost.


class _Block(NamedTuple):
    """Some rows, at one point of the path. Index 0 of an axis of 2 is the positive."""

    x: jax.Array  # [b, d + 1]: centered, with a last column of ones.
    cost: jax.Array  # [2, b]
    slack: jax.Array  # [2, b]
    margin: jax.Array  # [2, b]
    point: jax.Array  # [4, 2, b]: lambda, eta, s and xi, all positive.

    @property
    def start(self) -> jax.Array:
        """A well-centered `point` for scores of 0."""
        half = jnp.full_like(self.slack, 0.5)
        return jnp.stack([half, half, self.slack, self.slack + 1])

    @property
    def products(self) -> jax.Array:
        """Lambda s and eta xi, which the path brings to 0, `[2, 2, b]`."""
        return self.point[:2] * self.point[2:]

    @property
    def curvature(self) -> jax.Array:
        """How fast lambda falls as the margin rises."""
        used, unused, surplus, loss = self.point
        return 1 / (surplus / used + loss / unused)

    def force(self, shares: jax.Array) -> jax.Array:
        """What these values of lambda add to the weights and the intercept."""
        return (self.cost[0] * shares[0] - self.cost[1] * shares[1]) @ self.x

    def direction(self, margin_change: jax.Array, aims: jax.Array) -> jax.Array:
        """The Newton direction of `point` that takes `products` to `aims`."""
        used, unused, surplus, loss = self.point
        wanted = 1 - self.margin - margin_change + aims[0] / used - aims[1] / unused
        change = self.curvature * wanted
        return jnp.stack(
            [
                change,
                -change,
                (aims[0] - surplus * change) / used - surplus,
                (aims[1] + loss * change) / unused - loss,
            ]
        )

    def overshoot(self, direction: jax.Array) -> jax.Array:
        """One over the longest step that keeps `point` positive."""
        return jnp.where(self.cost > 0, -direction / self.point, 0).max()


class _State(NamedTuple):
    line: jax.Array  # [d + 1]: the weights, then the intercept.
    points: jax.Array  # [blocks, 4, 2, b]
    directions: jax.Array  # Likewise: the last Newton direction, not yet taken.
    length: jax.Array  # The length of that step.
    damping: jax.Array
    best_line: jax.Array
    best_objective: jax.Array
    steps_within_tol: jax.Array


class _Labeled(NamedTuple):
    """The rows that count, to be read a block at a time."""

    rows: MatrixRows
    order: jax.Array  # [blocks, b]: their numbers, and then padding.
    size: jax.Array
    mean: jax.Array  # [d]

    def fold(
        self,
        function: Callable[[_Arrays, jax.Array, jax.Array, jax.Array], _Arrays],
        carry: _Arrays,
        cost: jax.Array,
    ) -> _Arrays:
        """Loop over `function(carry, number, x, cost)`, with those of each `_Block`."""
        length = self.order.shape[1]

        def block(number: jax.Array, carry: _Arrays) -> _Arrays:
            chosen = item(self.order, number)
            is_row = number * length + jnp.arange(length) < self.size
            x = jnp.where(is_row[:, None], self.rows.take_dense(chosen) - self.mean, 0)
            x = jnp.pad(x, ((0, 0), (0, 1)), constant_values=1)
            return function(carry, number, x, cost[chosen].T * is_row)

        return jax.lax.fori_loop(0, -(-self.size // length), block, carry)


def interior_point(problem: HingeProblem) -> Fit[jax.Array]:
    """Solve the classes in turn, or in the wide form side by side."""
    visits, (count, width) = Visits.of(problem.row_cost > 0), problem.x.shape
    length, together = min(_BLOCK_ROWS, count), None
    if backends.is_wide():
        length = min(_WIDE_BLOCK_ROWS, _WIDE_FLOATS // (8 * width), count)
        floats = (length + 4 * width) * width + 32 * count
        together = min(max(_WIDE_FLOATS // floats, 1), len(problem.costs))
    labeled = _Labeled(
        rows=MatrixRows.of(problem.x),
        order=jnp.pad(visits.order, (0, -count % length)).reshape(-1, length),
        size=visits.size,
        mean=problem.column_means(problem.x),
    )
    follow = interruptible(lambda cost: _follow_path(problem, labeled, cost))
    fits = jax.lax.map(follow, problem.costs, batch_size=together)
    return uncentered(fits, labeled.mean)


def _follow_path(
    problem: HingeProblem, labeled: _Labeled, cost: jax.Array
) -> Fit[jax.Array]:
    dtype, num_columns, first = cost.dtype, len(labeled.mean), metrics_at_zero(cost)
    total_cost = first["objective"]
    zero, zeros = jnp.zeros((), dtype), jnp.zeros(num_columns + 1, dtype)
    is_penalized = (jnp.arange(num_columns + 1) < num_columns).astype(dtype)

    # Each product is aimed at a common value times its row's slack. Without it, rows
    # of small cost would have no say in the aim, stray from the path, and block steps.
    mean_cost = safe_divide(total_cost, jnp.count_nonzero(cost))
    cost = jnp.where(cost > _NEGLIGIBLE_COST * mean_cost, cost, 0)
    total_slack = jnp.where(cost > 0, jnp.maximum(cost, mean_cost), 0).sum()

    def margins(x: jax.Array, line: jax.Array) -> jax.Array:
        return jnp.array([[1], [-1]], dtype) * (x @ line)

    def step(state: _State, number: jax.Array) -> Step[_State]:
        line = state.line

        def read(point: jax.Array, x: jax.Array, own: jax.Array) -> _Block:
            slack = jnp.maximum(safe_divide(mean_cost, own), 1)
            return _Block(x, own, slack, margins(x, line), point)

        def assemble(
            carry: _Arrays, index: jax.Array, x: jax.Array, own: jax.Array
        ) -> _Arrays:
            points, *sums = carry
            point = item(points, index) + state.length * item(state.directions, index)
            block = read(point, x, own)
            point = jnp.where((block.cost > 0) & (number > 1), point, block.start)
            block = block._replace(point=point)
            stiffness = (block.cost * block.curvature).sum(0)
            terms = (
                (block.x.T * stiffness) @ block.x,
                block.force(point[0]),
                block.force(block.curvature * (1 - block.margin)),
                (block.cost * jax.nn.relu(1 - block.margin)).sum(),
                (block.cost * block.products).sum(),
            )
            return with_item(points, index, point), *map(jnp.add, sums, terms)

        sums = jnp.diag(is_penalized), zeros, zeros, zero, zero
        points, hessian, force, pull, loss, products = labeled.fold(
            assemble, (state.points, *sums), cost
        )
        residual = force - is_penalized * line
        objective = loss + is_penalized @ line**2 / 2

        scale = safe_divide(1, jnp.sqrt(jnp.diag(hessian)))
        damped = scale[:, None] * hessian * scale + state.damping * jnp.eye(len(line))
        factor = jnp.linalg.cholesky(damped)

        def newton(right_side: jax.Array) -> jax.Array:
            return scale * cho_solve((factor, True), scale * right_side)

        # The duality gap, plus about what removing the residual could gain.
        gap = safe_divide(products + abs(residual @ newton(residual)), objective)
        gap = jnp.where(jnp.isfinite(factor[-1, -1]), gap, 1)

        # The predictor aims the products at 0. How far it gets sets the real aim.
        trial = newton(residual + pull)

        def predict(
            carry: _Arrays, index: jax.Array, x: jax.Array, own: jax.Array
        ) -> _Arrays:
            errors, overshoot, *sums = carry
            block = read(item(points, index), x, own)
            direction = block.direction(margins(block.x, trial), jnp.zeros(2))
            error = direction[:2] * direction[2:]
            inverse = (
                block.curvature / block.point[:2] * jnp.array([1, -1])[:, None, None]
            )
            terms = (
                block.force(inverse.sum(0) * block.slack),
                block.force((inverse * error).sum(0)),
                (block.cost * error).sum(),
            )
            return (
                with_item(errors, index, jnp.concatenate([error, error])),
                jnp.maximum(overshoot, block.overshoot(direction)),
                *map(jnp.add, sums, terms),
            )

        errors, overshoot, per_aim, correction, error = labeled.fold(
            predict, (state.directions, zero + 1, zeros, zeros, zero), cost
        )
        left = 1 - 1 / overshoot + safe_divide(error, products) / overshoot**2
        aim = jnp.clip(left, 0, 1) ** 3 * safe_divide(products, 2 * total_slack)
        change = newton(residual + pull + aim * per_aim - correction)

        def correct(
            carry: _Arrays, index: jax.Array, x: jax.Array, own: jax.Array
        ) -> _Arrays:
            directions, overshoot = carry
            block = read(item(points, index), x, own)
            aims = aim * block.slack - item(directions, index)[:2]
            direction = block.direction(margins(block.x, change), aims)
            overshoot = jnp.maximum(overshoot, block.overshoot(direction))
            return with_item(directions, index, jnp.nan_to_num(direction)), overshoot

        directions, overshoot = labeled.fold(
            correct, (errors, zero + _STEP_SHARE), cost
        )
        # Rounding can leave the system indefinite. Then stay, and damp it more.
        solved = jnp.isfinite(overshoot + change.sum())
        length = jnp.where(solved, _STEP_SHARE / overshoot, 0)
        is_best = objective <= state.best_objective
        state = _State(
            line=jnp.where(solved, line + length * change, line),
            points=points,
            directions=directions,
            length=length,
            damping=jnp.where(solved, state.damping, 4 * state.damping),
            best_line=jnp.where(is_best, line, state.best_line),
            best_objective=jnp.minimum(objective, state.best_objective),
            steps_within_tol=state.steps_within_tol + (gap <= problem.tol),
        )
        metrics = {"objective": state.best_objective, "gap": gap}
        # A few steps more than needed are cheap, and gain digits in the weights.
        enough = jnp.where(number < problem.max_steps, 1 + _EXTRA_STEPS, 1)
        overflowed = ~jnp.isfinite(jnp.trace(hessian)) & (number == 1)
        return Step(state, metrics, state.steps_within_tol >= enough, overflowed)

    blocks, length = labeled.order.shape
    no_points = jnp.zeros((blocks, 4, 2, length), dtype)
    start = _State(
        line=zeros,
        points=no_points,
        directions=no_points,
        length=zero,
        damping=zero + jnp.finfo(dtype).eps,
        best_line=zeros,
        best_objective=total_cost,
        steps_within_tol=jnp.int32(0),
    )
    loop = problem.iterate(step, Step(start, first))
    # At a high cost, margins a rounding error short of 1 would dominate the objective.
    line = loop.model.best_line * (1 + 64 * jnp.finfo(dtype).eps)
    return loop.with_model(line, loop.targets)
