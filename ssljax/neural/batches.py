"""Drawing rows by weight, so that a plain mean over a batch is a weighted one."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ssljax._base import checks
from ssljax._base.types import Array, Count
from ssljax._linalg.matrix import Features
from ssljax.core.rows import Rows


class Batch(NamedTuple):
    """What one update sees.

    Attributes:
        labeled: Some labeled rows, in the form of `data.x`, and dense.
        unlabeled: Some of the rows that the method learns from without labels.
        is_source: Which of the labeled rows are outside the target domain.
        key: For augmentations and dropout.
    """

    labeled: Features
    unlabeled: Features
    is_source: jax.Array
    key: jax.Array


class Drawn(NamedTuple):
    """The rows of one update, whoever chose them. See `Batch`."""

    labeled: Features
    targets: Array
    unlabeled: Features
    is_source: Array

    @property
    def lacks_a_label(self) -> jax.Array:
        """As where a user's traced `y` holds what is no class."""
        return ~jnp.all(checks.sums_to_one(jnp.asarray(self.targets)))


class Sampler(NamedTuple):
    """Draws with replacement. A row of weight 0 is never drawn, and changes no draw.

    Attributes:
        rows: The numbers of the rows of positive weight, and then filling, `[n]`.
        totals: Their running weight, `[n]`.
        num_rows: How many they are.
    """

    rows: jax.Array
    totals: jax.Array
    num_rows: jax.Array

    @classmethod
    def of(cls, weight: jax.Array) -> "Sampler":
        """Build it once, outside any loop."""
        (rows,), count = jnp.nonzero(weight > 0, size=len(weight)), (weight > 0).sum()
        own = jnp.where(jnp.arange(len(weight)) < count, weight[rows] / weight.max(), 0)
        return cls(rows, jnp.cumsum(own), count)

    def draw(self, key: jax.Array, size: int) -> jax.Array:
        """The numbers of `size` rows."""
        points = self.totals[-1] * jax.random.uniform(key, (size,), self.totals.dtype)
        places = jnp.searchsorted(self.totals, points, "right")
        return self.rows[jnp.minimum(places, self.num_rows - 1)]


Samplers = tuple[Sampler, Sampler]
"""Of the labeled batch, and of the second."""


def key_of_update(key: jax.Array, number: Count) -> jax.Array:
    """The first half of a fit's key makes the weights, and the second all else."""
    return jax.random.fold_in(jax.random.split(key)[1], number)


def labeled_shares(data: Rows) -> jax.Array:
    """Each row's part of the labeled rows' weight."""
    weight = jnp.where(data.labeled, data.weight, 0)
    return weight / weight.sum()


def unlabeled_weight(data: Rows) -> jax.Array:
    """The weights of the unlabeled rows, or of all rows if none is unlabeled."""
    weight = jnp.where(data.labeled, 0, data.weight)
    return jnp.where(weight.any(), weight, data.weight)


def joined(first: Features, second: Features) -> Features:
    """Two batches as one, so that they pass the network together."""
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), first, second)
