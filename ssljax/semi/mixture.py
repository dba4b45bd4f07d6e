"""Several generative components for each class."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import stored
from ssljax._base.checks import Requirement
from ssljax._base.keys import row_uniform
from ssljax._base.numerics import softmax_and_total
from ssljax._base.pytree import pytree, static
from ssljax._linalg.matrix import Features
from ssljax.core.model import JointModel, check_part


def owners(sizes: tuple[int, ...]) -> np.ndarray:
    """The class of each component, when class `c` has `sizes[c]` of them."""
    return np.repeat(np.arange(len(sizes)), sizes)


def _slots(sizes: tuple[int, ...]) -> np.ndarray:
    """Each component's position within its class."""
    return np.concatenate([np.arange(size) for size in sizes])


def pool(logits: jax.Array, sizes: tuple[int, ...]) -> tuple[jax.Array, jax.Array]:
    """Sum components into classes, in log space.

    Returns:
        The logit of each class, `[n, K]`, and each component's share of its class,
        `[n, components]`.
    """
    if max(sizes) == 1:
        return logits, jnp.ones_like(logits)
    place = slice(None), owners(sizes), _slots(sizes)
    table = jnp.full((len(logits), len(sizes), max(sizes)), -jnp.inf, logits.dtype)
    shares, pooled = softmax_and_total(table.at[place].set(logits))
    return pooled, shares[place]


def random_shares(
    key: jax.Array, present: jax.Array, sizes: tuple[int, ...], shards: int = 1
) -> jax.Array:
    """Split each row among each class's components, uniformly over the simplex."""
    draws = -jnp.log1p(-row_uniform(key, present, (max(sizes),), shards))
    return pool(jnp.log(draws)[:, _slots(sizes)], sizes)[1]


@pytree
class MixtureModel(JointModel):
    """A model whose classes are each the sum of several components.

    Attributes:
        components: The base's model. Its classes are the components, class by class.
        sizes: How many components each class has.
    """

    stored_as = "mixture"

    components: JointModel
    sizes: tuple[stored.Size, ...] = static()

    may_pad = True

    def requirements(self, x: Features) -> Iterable[Requirement]:
        return self.components.requirements(x)

    def log_joint(self, x: Features) -> jax.Array:
        return pool(self.components.log_joint(x), self.sizes)[0]

    def logits(self, x: Features) -> jax.Array:
        return pool(self.components.logits(x), self.sizes)[0]

    def log_parameter_prior(self) -> jax.Array:
        return self.components.log_parameter_prior()

    def check_stored(self) -> None:
        stored.require(
            len(self.sizes) == len(self.classes), "sizes needs one for each class."
        )
        check_part(self.components, sum(self.sizes), self.schema.columns)
