"""`x.T @ mass` in a loop, at the cost of the entries of `mass` that have changed.

Neal and Hinton (1998), A view of the EM algorithm that justifies incremental, sparse,
and other variants.
"""

from typing import Self

import jax
import jax.numpy as jnp

from ssljax._base.numerics import safe_divide
from ssljax._base.pytree import Record, pytree
from ssljax._base.settings import Real
from ssljax._linalg.matrix import Matrix
from ssljax._linalg.rows import MatrixRows
from ssljax._linalg.sparse import SparseMatrix
from ssljax._runtime import backends

# Under so many multiplications, the products take too little time to matter.
_LEAST_WORK = 2**22
_MOST_CHANGED = 0.03  # Of those. An update makes them one by one, on one thread.
_MOST_UPDATES = 16  # In a row, so that rounding cannot pile up.
# Both are in roundings of a smoothed count, at worst: what the changes that are passed
# over add up to, and what is left of a larger count before it.
_PASSED_OVER, _LEFT_OVER = 64, 2**14


@pytree
class Tally(Record):
    """The product of two matrices without negative entries, and how to update it.

    Attributes:
        counts: `x.T @ mass`, `[d, k]`.
        mass: As it was last counted, `[n, k]`.
        updates: How many were made since the last whole product.
        taken: The most that they can have taken from a count in each column, `[k]`.
        starts: As in `MatrixRows`.
        largest: Each row's largest entry in `x`, `[n]`.
    """

    counts: jax.Array
    mass: jax.Array
    updates: jax.Array
    taken: jax.Array
    starts: jax.Array
    largest: jax.Array

    @classmethod
    def empty(cls, x: Matrix, k: int) -> Self | None:
        """That of a `mass` of zeros; `None` where whole products are the better way."""
        if type(x) is not SparseMatrix or backends.is_wide():
            return None
        values, _, owners = x.by_row
        if values.size * k < _LEAST_WORK:
            return None
        mass, counts = (jnp.zeros((size, k), x.dtype) for size in x.shape)
        starts = MatrixRows.of(x).starts
        assert starts is not None
        largest = mass[:, 0].at[owners].max(jax.lax.stop_gradient(values).max(1))
        return cls(counts, mass, jnp.int32(0), mass[0], starts, largest)

    def updated(self, x: Matrix, mass: jax.Array, smoothing: Real) -> "Tally":
        """That of a new `mass`, whose `counts + smoothing` are right to rounding."""
        return _updated(self, x, mass, smoothing)


def _whole(last: Tally, x: Matrix, mass: jax.Array, _: Real) -> Tally:
    taken = jnp.zeros_like(last.taken)
    return last.replace(counts=x.T @ mass, mass=mass, updates=jnp.int32(0), taken=taken)


@jax.custom_batching.custom_vmap
def _from_changes(last: Tally, x: Matrix, mass: jax.Array, smoothing: Real) -> Tally:
    slack = _PASSED_OVER * jnp.finfo(mass.dtype).eps
    slack *= mass + safe_divide(smoothing, last.largest.sum())
    counted = jnp.where(jnp.abs(mass - last.mass) <= slack, last.mass, mass)
    change = counted - last.mass
    changed = (change != 0).sum(1, dtype=mass.dtype)
    share = changed @ (jnp.diff(last.starts) / last.starts[-1]) / mass.shape[1]
    taken = last.taken + last.largest @ jnp.maximum(-change, 0)
    may_update = (share <= _MOST_CHANGED) & (last.updates < _MOST_UPDATES)
    may_update &= taken.max() <= _LEFT_OVER * smoothing

    among = (changed > 0) & may_update
    counts = MatrixRows(x, last.starts).add_each(last.counts, change, among)
    # `cond` would copy the counts twice. `once` keeps the product inside the loop.
    counts = jax.lax.fori_loop(
        1, 2 - may_update, lambda once, _: x.T @ (once * mass), counts
    )
    return last.replace(
        counts=counts,
        mass=jnp.where(may_update, counted, mass),
        updates=may_update * (last.updates + 1),
        taken=jnp.where(may_update, taken, 0),
    )


@_from_changes.def_vmap
def _(size: int, is_mapped: list[object], *arguments: object) -> tuple[Tally, Tally]:
    """Lanes would take both branches, so they take whole products."""
    axes = jax.tree.map(lambda flag: 0 if flag else None, tuple(is_mapped))
    tally = jax.vmap(_whole, axes, axis_size=size)(*arguments)
    return tally, jax.tree.map(lambda _: True, tally)


_updated = jax.custom_jvp(lambda *arguments: _from_changes(*arguments))
# An entry that has not changed may still have another derivative than before.
_updated.defjvp(lambda primals, tangents: jax.jvp(_whole, primals, tangents))
