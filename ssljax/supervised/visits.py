"""The order in which a learner visits its labeled rows, at no cost for the others."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ssljax._linalg.rows import item, with_item
from ssljax._runtime import backends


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
        if backends.is_wide():
            order = jnp.flatnonzero(mask, size=len(mask)).astype(jnp.int32)
            return cls(order, mask.sum(dtype=jnp.int32), seed | 1)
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
        if backends.is_wide():
            return self._shuffle_at_once()

        # Fisher-Yates on a xorshift stream: jax.random.permutation needs a fixed
        # length, so it would sort the unlabeled rows too, in every epoch.
        def swap(i: jax.Array, carry: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
            order, bits, j, at_i, at_j = carry
            order = with_item(with_item(order, i, at_j), j, at_i)
            bits = _xorshift(bits)
            j = (bits % (i + 2).astype(jnp.uint32)).astype(jnp.int32)
            # Read for the next turn now: a read before the writes makes XLA copy.
            return order, bits, j, item(order, i + 1), item(order, j)

        zero, first = jnp.int32(0), self.order[0]
        start = self.order, self.bits, zero, first, first
        order, bits, *_ = jax.lax.fori_loop(zero, self.size, swap, start)
        return Visits(order, self.size, bits)

    def _shuffle_at_once(self) -> "Visits":
        """The same permutation, in a number of steps that grows with log n."""
        count = len(self.order)
        turns = jnp.arange(count, dtype=jnp.int32)
        stream = _stream(self.bits, count + 1)
        drawn = (stream[:-1] % (turns + 1).astype(jnp.uint32)).astype(jnp.int32)
        partners = jnp.where(turns < self.size, drawn, turns)

        # Turn i puts entry i at its partner's place, and takes what lay there: the
        # entry of the last turn with that partner, or else what the partner took.
        places, by_place = jax.lax.sort_key_val(partners, turns, is_stable=True)
        is_repeat = (places == jnp.roll(places, 1)) & (turns > 0)
        earlier = jnp.where(is_repeat, jnp.roll(by_place, 1), -1)
        earlier = jnp.zeros_like(turns).at[by_place].set(earlier)
        roots = jax.lax.fori_loop(
            0,
            count.bit_length(),
            lambda _, links: links[links],
            jnp.where(earlier < 0, partners, turns),
        )
        taken = jnp.where(earlier < 0, turns, earlier)[roots]
        last = jnp.full_like(turns, -1).at[partners].max(turns)
        order = self.order[jnp.where(last < 0, taken, last)]
        return Visits(order, self.size, stream[self.size])


def _xorshift(bits: jax.Array) -> jax.Array:
    bits ^= bits << 13
    bits ^= bits >> 17
    return bits ^ bits << 5


def _stream(seed: jax.Array, count: int) -> jax.Array:
    """The generator's first states. It is linear in the bits, so it can be squared."""
    units = jnp.uint32(1) << jnp.arange(32, dtype=jnp.uint32)

    def apply(images: jax.Array, states: jax.Array) -> jax.Array:
        terms = jnp.where(states[:, None] & units, images, 0)
        return jax.lax.reduce_xor(terms, [1])

    def leap(power: jax.Array, carry: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        images, states = carry
        is_due = jnp.arange(count) >> power & 1
        return apply(images, images), jnp.where(is_due, apply(images, states), states)

    start: tuple[jax.Array, ...] = _xorshift(units), jnp.full(count, seed)
    return jax.lax.fori_loop(0, count.bit_length(), leap, start)[1]
