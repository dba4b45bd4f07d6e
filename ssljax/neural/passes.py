"""A pass of a network over the labeled rows: all at once, or in batches."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import optax

from ssljax._base.keys import row_uniform
from ssljax._base.numerics import all_finite
from ssljax._base.settings import Rate, Real
from ssljax._base.types import PyTree
from ssljax._linalg import matrix
from ssljax._linalg.matrix import Features
from ssljax._runtime import interrupts
from ssljax.core.loop import Step
from ssljax.core.minimize import (
    Optimizer,
    Point,
    descent,
    slope_metrics,
    take_step,
    take_step_with_aux,
)
from ssljax.core.rows import Rows
from ssljax.neural.batches import Drawn, labeled_shares
from ssljax.neural.network import GradientModel, TotalLoss, batch_reader
from ssljax.neural.regimen import Regimen

S = TypeVar("S")


class Descent(NamedTuple):
    """The network and its optimizer. Only a descent on all rows at once has a slope."""

    params: PyTree
    solver_state: optax.OptState
    state: PyTree = None
    slope: tuple[jax.Array, PyTree, jax.Array] | None = None  # As in `Point`.


_Steps: TypeAlias = tuple[
    Callable[[], Step[Descent]], Callable[[Descent, jax.Array], Step[Descent]]
]
_Loss: TypeAlias = Callable[[PyTree], tuple[jax.Array, PyTree]]


@dataclasses.dataclass(frozen=True)
class Passes:
    """Makes the first state of a run, and its step.

    Attributes:
        start: The network before any update.
        room: How many places the labeled rows need, if the host has counted them.
    """

    data: Rows
    start: GradientModel
    total: TotalLoss
    room: int | None

    def all_at_once(self, optimizer: Optimizer, rate: Rate | None, tol: Real) -> _Steps:
        """As `minimize` descends."""
        data, room = self.data, self.room
        x, targets, share = data.x, data.targets, labeled_shares(data)
        is_quicker = room and (room < data.num_rows or not matrix.is_sparse(x))
        if is_quicker and self.start.takes_any_batch(data):
            counts = share > 0
            (rows,) = jnp.nonzero(counts, size=room, fill_value=counts.argmax())
            x, targets = batch_reader(data)(rows), targets[rows]
            share = jnp.where(jnp.arange(len(rows)) < counts.sum(), share[rows], 0)

        def outcome(step: Step[Point]) -> Step[Descent]:
            point = step.state
            return Step(Descent(*point[:2], None, point[2:]), *step[1:])

        def step(state: Descent, number: jax.Array) -> Step[Descent]:
            assert state.slope is not None
            return outcome(rounds.step(Point(*state[:2], *state.slope), number))

        loss = self._loss(None, x, targets, share, None)
        rounds = descent(lambda p: loss(p)[0], self.start.params, optimizer, rate, tol)
        return lambda: outcome(rounds.init()), step

    def in_batches(
        self,
        solver: optax.GradientTransformationExtraArgs,
        key: jax.Array,
        batch_size: int | None,
        regimen: Regimen,
        *,
        differentiable: bool,
    ) -> _Steps:
        """In a new order each time."""
        data, start, share = self.data, self.start, labeled_shares(self.data)
        room, count = self.room or data.num_rows, (share > 0).sum()
        size = min(batch_size or room, data.num_rows)
        (labeled,) = jnp.nonzero(share > 0, size=room)
        is_used, num_batches = jnp.arange(room) < count, -(-count // size)
        # The loop that reads sparse rows has no second derivative.
        take = batch_reader(data, dense=differentiable)

        def batch_loss(
            at: Descent, order: jax.Array, key: jax.Array, number: jax.Array
        ) -> _Loss:
            position = number * size + jnp.arange(size)
            # A short batch is filled with labeled rows, at weight 0. Running statistics
            # would be skewed by copies of the last one.
            fill = position % jnp.maximum(count, 1) if start.stateful else count - 1
            batch = order[jnp.where(position < count, position, fill)]
            # Over a pass, these losses average to the objective.
            weight = jnp.where(position < count, share[batch] * num_batches, 0)
            key = jax.random.fold_in(key, number)
            return self._loss(at.state, take(batch), data.targets[batch], weight, key)

        def each_batch(
            visit: Callable[[jax.Array, S], S], state: S, stop: jax.Array
        ) -> S:
            if not differentiable:
                return interrupts.repeat(stop, visit, state)

            def visit_if_any(number: jax.Array, state: S) -> S:
                return optax.tree.where(number < stop, visit(number, state), state)

            return jax.lax.fori_loop(0, -(-room // size), visit_if_any, state)

        def report(at: Descent, order: jax.Array) -> Step[Descent]:
            def add(number: jax.Array, total: jax.Array) -> jax.Array:
                return total + batch_loss(at, order, key, number)(at.params)[0]

            stop = jnp.minimum(num_batches, regimen.measured_batches)
            mean = each_batch(add, jnp.zeros((), share.dtype), stop) / stop
            is_finite = all_finite((at.params, at.state))
            return Step(at, {"objective": mean}, failed=~is_finite)

        def epoch(first: Descent, number: jax.Array) -> Step[Descent]:
            order_key = jax.random.fold_in(key, number)
            draws = jnp.where(is_used, row_uniform(order_key, is_used), 2)
            order = labeled[jnp.argsort(draws)]
            own_key = jax.random.fold_in(order_key, 0)  # The rows' keys count from 1.

            def update(number: jax.Array, at: Descent) -> Descent:
                number = number if differentiable else number % num_batches
                loss = batch_loss(at, order, own_key, number)
                *moved, _, state = take_step_with_aux(solver, loss, *at[:2])
                return Descent(moved[0], moved[1], state)

            stop = num_batches * regimen.turns(num_batches)
            return report(each_batch(update, first, stop), order)

        def init() -> Step[Descent]:
            first = Descent(start.params, solver.init(start.params), start.state)
            return report(first, labeled)

        return init, epoch

    def update(
        self,
        solver: optax.GradientTransformationExtraArgs,
        old: Descent,
        batch: Drawn,
        key: jax.Array,
    ) -> Step[Descent]:
        """On a batch of the user's. Its slope then stands in for that of all rows."""
        targets = jnp.asarray(batch.targets)
        share = jnp.full(len(targets), 1 / len(targets), targets.dtype)
        loss = self._loss(old.state, batch.labeled, targets, share, key)
        (value, state), gradient = jax.value_and_grad(loss, has_aux=True)(old.params)
        moved = take_step(solver, lambda p: loss(p)[0], *old[:2], value, gradient)
        slope, metrics = None, {"objective": value}
        if old.slope is not None:
            slope = value, gradient, old.slope[2]
            metrics = slope_metrics(Point(*moved, *slope))
        new = Descent(*moved, state, slope)
        return Step(new, metrics, failed=batch.lacks_a_label | ~all_finite(new.params))

    def _loss(
        self,
        state: PyTree,
        x: Features,
        targets: jax.Array,
        weight: jax.Array,
        key: jax.Array | None,
    ) -> _Loss:
        """From the parameters to the loss of these rows, and the next state."""

        def loss(params: PyTree) -> tuple[jax.Array, PyTree]:
            output = self.start.replace(params=params, state=state).run(x, key)
            return self.total(output.logits, targets, weight), output.state

        return loss
