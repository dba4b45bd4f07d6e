"""`x.T @ mass` in a loop, at the cost of the entries of `mass` that have changed.

Neal and Hinton (1998), A view of the EM algorithm that justifies incremental, sparse,
and other variants.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from ssljax._base.numerics import safe_divide
from ssljax._base.pytree import Record, pytree
from ssljax._base.settings import Real
from ssljax._base.types import PyTree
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
        return self.replace(**_updated(self, x, mass, smoothing)._asdict())


class _Update(NamedTuple):
    counts: jax.Array
    mass: jax.Array
    updates: jax.Array
    taken: jax.Array


def _whole(last: Tally, x: Matrix, mass: jax.Array, _: Real) -> _Update:
    taken = jnp.zeros(mass.shape[1], mass.dtype)
    return _Update(x.T @ mass, mass, jnp.int32(0), taken)


@jax.custom_batching.custom_vmap
def _from_changes(last: Tally, x: Matrix, mass: jax.Array, smoothing: Real) -> _Update:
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
    return _Update(
        counts=counts,
        mass=jnp.where(may_update, counted, mass),
        updates=may_update * (last.updates + 1),
        taken=jnp.where(may_update, taken, 0),
    )


@_from_changes.def_vmap
def _(size: int, is_mapped: list[object], *arguments: PyTree) -> tuple[object, object]:
    """Lanes would take both branches, so they take whole products."""
    # Exactly what `vmap` makes of the derivative's rule, with which it must agree.
    _, of_x, of_mass, _ = (any(jax.tree.leaves(part)) for part in is_mapped)
    has_lanes = _Update._make([of_x or of_mass, of_mass, False, False])
    ins, outs = jax.tree.map(lambda is_so: 0 if is_so else None, (is_mapped, has_lanes))
    return jax.vmap(_whole, tuple(ins), outs, axis_size=size)(*arguments), has_lanes


_updated = jax.custom_jvp(lambda *arguments: _from_changes(*arguments))
# An entry that has not changed may still have another derivative than before.
_updated.defjvp(lambda primals, tangents: jax.jvp(_whole, primals, tangents))
