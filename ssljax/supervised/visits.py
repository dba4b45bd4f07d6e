"""The order in which a learner visits its labeled rows, at no cost for the others."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ssljax._linalg.rows import item, with_item


class Visits(NamedTuple):
    """A list of rows whose length is known only when the program runs.

    Attributes:
        order: Row numbers, `[n]`. Those past `size` are valid but meaningless.
        size: How many rows the list has.
        bits: The state of the generator that shuffles it.
    """

    order: jax.Array
    size: jax.Array
    bits: jax.Array

    @classmethod
    def of(cls, mask: jax.Array, key: jax.Array | None = None) -> "Visits":
        """The rows of a boolean `[n]` mask, ascending. `key` seeds `shuffle`."""
        seed = jnp.uint32(0) if key is None else jax.random.bits(key, dtype=jnp.uint32)
        empty = cls(jnp.zeros(len(mask), jnp.int32), jnp.int32(0), seed | 1)
        return jax.lax.fori_loop(
            0, len(mask), lambda i, visits: visits.append(i, item(mask, i)), empty
        )

    def append(self, row: jax.Array, wanted: jax.Array) -> "Visits":
        """Add `row` if it is `wanted`."""
        order = with_item(self.order, self.size, row)
        return Visits(order, self.size + wanted, self.bits)

    def shuffle(self) -> "Visits":
        """Permute the list, in a way that depends on `bits` and `size` alone."""

        # Fisher-Yates on a xorshift stream: jax.random.permutation needs a fixed
        # length, so it would sort the unlabeled rows too, in every epoch.
        def swap(i: jax.Array, carry: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
            order, bits, j, at_i, at_j = carry
            order = with_item(with_item(order, i, at_j), j, at_i)
            bits ^= bits << 13
            bits ^= bits >> 17
            bits ^= bits << 5
            j = (bits % (i + 2).astype(jnp.uint32)).astype(jnp.int32)
            # Read for the next turn now: a read before the writes makes XLA copy.
            return order, bits, j, item(order, i + 1), item(order, j)

        zero, first = jnp.int32(0), self.order[0]
        start = self.order, self.bits, zero, first, first
        order, bits, *_ = jax.lax.fori_loop(zero, self.size, swap, start)
        return Visits(order, self.size, bits)
