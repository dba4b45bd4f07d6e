r"""Dual coordinate descent for the linear SVM.

Each row has one signed dual variable :math:`a`, between minus its cost as a negative
and its cost as a positive, and :math:`w = X^\top a` (Hsieh et al., 2008). The classes
take turns, because each needs only the few rows near its own margin.

A free intercept asks for :math:`\sum_i a_i = 0`, which no single coordinate can keep.
So each epoch penalizes the intercept's distance from where the last one left it, and
that penalty vanishes at the solution: the method of multipliers. The few columns that
dwarf the rest, and would stall the descent, are treated the same way.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ssljax._base.numerics import safe_divide
from ssljax._linalg import matrix
from ssljax._linalg.rows import MatrixRows, item, with_item
from ssljax._runtime.interrupts import interruptible
from ssljax.core.fit import Fit
from ssljax.core.loop import Step
from ssljax.supervised.svm_problem import HingeProblem, metrics_at_zero
from ssljax.supervised.visits import Visits

_MOST_LARGE_COLUMNS = 32
# A row rests until the next check if its score could move this far without effect.
_REST_MARGIN = 0.03
# Between checks, the other rows share twice as many visits as there are labeled rows,
# within these limits.
_FEWEST_VISITS = 2000
_MOST_EPOCHS = 20


class _Shared(NamedTuple):
    """What all classes share."""

    rows: MatrixRows  # With the large columns shrunk.
    squared_norms: jax.Array  # [n]
    mean_squared_norm: jax.Array
    labeled: Visits
    large: jax.Array  # The numbers of the largest columns.
    scale: jax.Array  # [d]: what each column was multiplied by.
    cap: jax.Array  # The mean square of a shrunk column.


class _State(NamedTuple):
    weights: jax.Array  # Of the shrunk columns, as `MatrixRows.orient` lays them out.
    intercept: jax.Array
    duals: jax.Array  # [n]
    anchor: jax.Array  # Where the last epoch left the intercept and large columns.
    active: Visits
    best_line: jax.Array  # [d + 1]: the objective does not fall at every step.
    best_objective: jax.Array


class _Tally(NamedTuple):
    """What a check has found in the rows so far."""

    loss: jax.Array
    gap: jax.Array
    active: Visits


def coordinate_descent(problem: HingeProblem, key: jax.Array) -> Fit[jax.Array]:
    """Solve the classes in turn. `key` shuffles the rows."""
    x, row_cost = problem.x, problem.row_cost
    total = jnp.where(row_cost.any(), row_cost.sum(), 1)
    mean_squares = problem.column_means(matrix.squared(x))
    _, large = jax.lax.top_k(mean_squares, min(_MOST_LARGE_COLUMNS, x.shape[1] // 8))
    cap = jnp.maximum(0.1 * mean_squares.at[large].set(0).sum(), 1 / total)
    shrink = jnp.sqrt(cap / jnp.maximum(mean_squares[large], cap))
    scale = jnp.ones_like(mean_squares).at[large].set(shrink)
    x = matrix.map_entries(lambda values, _, columns: values * scale[columns], x)
    shared = _Shared(
        rows=MatrixRows.of(x),
        squared_norms=matrix.squared(x).sum(1),
        mean_squared_norm=mean_squares @ scale**2,
        labeled=Visits.of(row_cost > 0, key),
        large=large,
        scale=scale,
        cap=cap,
    )
    descend = interruptible(lambda cost: _descend(problem, shared, cost))
    return jax.lax.map(descend, problem.costs)


def _descend(problem: HingeProblem, shared: _Shared, cost: jax.Array) -> Fit[jax.Array]:
    rows, squared_norms, mean_squared_norm, labeled, large, scale, cap = shared
    # The intercept acts as a constant feature of this square. A small one keeps it
    # steady, but it must still move when the rows are few or their costs tiny.
    intercept_rate = mean_squared_norm * (0.003 + 2 / jnp.maximum(labeled.size, 1))
    intercept_rate += 1 / jnp.where(cost.any(), cost.sum(0).min(), 1)
    pull = jnp.append(1, 1 - scale[large] ** 2)
    # At a high cost, margins a rounding error short of 1 would dominate the objective.
    # Stretching the solution clears them, and adds at most half of tol otherwise.
    stretch = 1 + problem.tol / 4

    def anchored(state: _State) -> jax.Array:
        return jnp.append(state.intercept, state.weights.ravel()[large])

    def best_dual(row: jax.Array, dual: jax.Array, score: jax.Array) -> jax.Array:
        positive, negative = item(cost, row)
        rate = 1 / (item(squared_norms, row) + intercept_rate)
        low, high = dual - (1 + score) * rate, dual + (1 - score) * rate
        return jnp.clip(jnp.clip(positive - negative, low, high), -negative, positive)

    def epoch(_: jax.Array, state: _State) -> _State:
        active = state.active.shuffle()

        def visit(
            position: jax.Array, carry: tuple[jax.Array, ...]
        ) -> tuple[jax.Array, ...]:
            weights, intercept, duals, old = carry
            row = item(active.order, position)
            new = best_dual(row, old, rows.dot(row, weights)[0] + intercept)
            weights = rows.add(row, weights, (new - old)[None])
            intercept += intercept_rate * (new - old)
            duals = with_item(duals, row, new)
            # Read for the next turn now: a read before the write makes XLA copy.
            following = item(duals, item(active.order, position + 1))
            return weights, intercept, duals, following

        start = *state[:3], item(state.duals, active.order[0])
        weights, intercept, duals, _ = jax.lax.fori_loop(0, active.size, visit, start)
        state = state._replace(weights=weights, intercept=intercept, duals=duals)
        anchor = anchored(state)
        shift = pull * (anchor - state.anchor)
        weights = rows.orient(rows.orient(state.weights).at[large, 0].add(shift[1:]))
        return state._replace(
            weights=weights,
            intercept=intercept + shift[0],
            anchor=anchor,
            active=active,
        )

    def check(state: _State) -> Step[_State]:
        """Measure the duality gap on all labeled rows, and choose the active ones."""

        def visit(position: jax.Array, carry: _Tally) -> _Tally:
            loss, gap, active = carry
            row = item(labeled.order, position)
            score = rows.dot(row, state.weights)[0] + state.intercept
            dual, (positive, negative) = item(state.duals, row), item(cost, row)
            own = positive * jnp.maximum(1 - stretch * score, 0)
            own += negative * jnp.maximum(1 + stretch * score, 0)
            gain = jnp.minimum(2 * positive - dual, 2 * negative + dual)
            lower = best_dual(row, dual, score + _REST_MARGIN)
            upper = best_dual(row, dual, score - _REST_MARGIN)
            active = active.append(row, (lower != dual) | (upper != dual))
            return _Tally(loss + own, gap + (own + dual * score - gain), active)

        start = _Tally(zero, zero, state.active._replace(size=jnp.int32(0)))
        loss, gap, active = jax.lax.fori_loop(0, labeled.size, visit, start)
        weights = state.weights.ravel() * scale
        penalty = jnp.square(weights).sum() / 2
        objective = loss + stretch**2 * penalty
        # What is left of the anchors' force, times a move that changes scores by 1.
        force = abs(pull * (anchored(state) - state.anchor))
        gap += force[0] / intercept_rate + force[1:].sum() / jnp.sqrt(cap)
        gap += (stretch**2 - 1) * penalty
        best = jnp.minimum(objective, state.best_objective)
        gap = safe_divide(gap - (objective - best), best)
        line = stretch * jnp.append(weights, state.intercept)
        line = jnp.where(objective == best, line, state.best_line)
        state = state._replace(active=active, best_line=line, best_objective=best)
        return Step(
            state, {"objective": best, "gap": gap}, converged=gap <= problem.tol
        )

    def step(state: _State, _: jax.Array) -> Step[_State]:
        visits = jnp.maximum(2 * labeled.size, _FEWEST_VISITS)
        epochs = jnp.minimum(visits // jnp.maximum(state.active.size, 1), _MOST_EPOCHS)
        return check(jax.lax.fori_loop(0, epochs, epoch, state))

    zero = jnp.zeros((), cost.dtype)
    start = _State(
        weights=rows.orient(jnp.zeros_like(scale)[:, None]),
        intercept=zero,
        duals=jnp.zeros_like(squared_norms),
        anchor=jnp.zeros_like(pull),
        active=labeled,
        best_line=jnp.zeros(len(scale) + 1, cost.dtype),
        best_objective=zero + jnp.inf,
    )
    overflowed = ~jnp.isfinite(intercept_rate)
    loop = problem.iterate(step, Step(start, metrics_at_zero(cost), failed=overflowed))
    return loop.with_model(loop.model.best_line, loop.targets)
