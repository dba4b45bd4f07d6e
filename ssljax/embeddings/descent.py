"""Stochastic gradient descent that touches only the rows in each minibatch.

An optax update rewrites both tables at every step, which is far too slow for a real
vocabulary. Here a step gathers its rows, and adds the changes back in place.

A row that comes up many times in one step receives many gradients, all taken at its
old value, and would overshoot. So each objective also reports a *load* for each
occurrence, a measure of the curvature that it brings, and a row's step size is capped
by the reciprocal of its total load. Rare words keep the full learning rate.
"""

import functools
from typing import Generic, NamedTuple, Protocol, TypedDict

import jax
import jax.numpy as jnp
import numpy as np
from typing_extensions import TypeVar

from ssljax._base.types import Array, Count, PyTree
from ssljax._linalg.chunks import gather

A = TypeVar("A", bound=Array, default=jax.Array, covariant=True)


class _Indexing(TypedDict):
    mode: str
    wrap_negative_indices: bool


_VALID = _Indexing(mode="promise_in_bounds", wrap_negative_indices=False)


class Tables(NamedTuple, Generic[A]):
    """One row of parameters for each word, and for each context."""

    words: A
    contexts: A


class Batch(NamedTuple, Generic[A]):
    """Row numbers, and whatever else the objective needs to know about them.

    A chunk of training has the leading axes `[steps, lanes]`. The lanes of a step
    share no work until their changes are added, so XLA runs them on different cores.
    """

    words: A
    contexts: A
    details: PyTree


class Evaluation(NamedTuple):
    """What an objective makes of one lane.

    Attributes:
        directions: Minus the gradient, for each gathered row; any positive factor
            must be the same whenever that row comes up.
        loads: The load of each gathered row.
        loss: A sum of losses, and the weight of the terms in that sum, `[2]`.
    """

    directions: Tables
    loads: Tables
    loss: jax.Array


class Objective(Protocol):
    """A pytree that evaluates gathered rows."""

    def evaluate(self, rows: Tables, batch: Batch) -> Evaluation:
        """Evaluate one lane."""


_State = tuple[Tables, Tables, Batch, jax.Array]
"""The tables, their tallies, the next batch and the loss so far."""


def slopes_with_biases(rows: Tables) -> Tables:
    """The gradients of `w · c + b + b'` for rows that end with their bias."""
    is_bias = np.arange(rows.words.shape[-1]) == rows.words.shape[-1] - 1
    return Tables(*(jnp.where(is_bias, 1, side) for side in reversed(rows)))


@functools.partial(jax.jit, donate_argnames="tables")
def descend(
    objective: Objective,
    tables: Tables,
    chunk: Batch,
    learning_rate: float,
    decays: jax.Array,
    stop: int,
    start: int = 0,
) -> tuple[Tables, jax.Array]:
    """Take steps `start` to `stop` of `chunk`; return the tables and summed loss.

    At step `t` a row moves by `min(learning_rate * decays[t], sqrt(decays[t]) / load)`
    times its direction. The cap falls more slowly than the rate, so it lets go as
    training ends, and the last steps are unbiased.
    """

    def batch_at(index: Count) -> Batch:
        return jax.tree.map(lambda array: array[index], chunk)

    def step(index: jax.Array, state: _State) -> _State:
        tables, tallies, batch, loss = state
        lanes = [
            _evaluate_lane(objective, tables, batch, lane)
            for lane in range(len(batch.words))
        ]
        rate = learning_rate * decays[index]
        damping = learning_rate * jnp.sqrt(decays[index])
        moved = [
            _move(
                tables[side],
                tallies[side],
                batch[side].ravel(),
                jnp.concatenate([lane.directions[side] for lane in lanes]),
                jnp.concatenate([lane.loads[side] for lane in lanes]),
                rate,
                damping,
            )
            for side in range(2)
        ]
        tables, tallies = (Tables(*parts) for parts in zip(*moved, strict=True))
        # Slicing the next batch now keeps the slice out of the objective's fused
        # loops, which XLA would otherwise fail to vectorize.
        following = batch_at(jnp.minimum(index + 1, stop - 1))
        return tables, tallies, following, loss + sum(lane.loss for lane in lanes)

    dtype = tables.words.dtype
    tallies = Tables(*(jnp.zeros(len(table), dtype) for table in tables))
    state = tables, tallies, batch_at(start), jnp.zeros(2, dtype)
    tables, _, _, loss = jax.lax.fori_loop(start, stop, step, state)
    return tables, loss


def _evaluate_lane(
    objective: Objective, tables: Tables, batch: Batch, lane: int
) -> Evaluation:
    """Evaluate one lane, and list its rows along one axis."""
    batch = jax.tree.map(lambda array: array[lane], batch)
    rows = Tables(*map(gather, tables, (batch.words, batch.contexts)))
    directions, loads, loss = objective.evaluate(rows, batch)
    return Evaluation(
        Tables(*(side.reshape(-1, side.shape[-1]) for side in directions)),
        Tables(*(side.ravel() for side in loads)),
        loss,
    )


def _move(
    table: jax.Array,
    tally: jax.Array,
    ids: jax.Array,
    directions: jax.Array,
    loads: jax.Array,
    rate: jax.Array,
    damping: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """Update a table. `tally` is scratch space, all zero on entry and on return."""
    tally = tally.at[ids].add(loads, **_VALID)
    totals = gather(tally, ids)
    sizes = rate / jnp.maximum(1, damping * totals)
    changes = directions * sizes[:, None]
    # Clearing with a value computed from `totals` orders it after the read, which
    # lets XLA clear in place rather than copy the whole tally.
    cleared = tally.at[ids].min(jnp.minimum(totals, 0), **_VALID)
    return table.at[ids].add(changes, **_VALID), cleared
