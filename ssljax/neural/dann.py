"""Domain-adversarial training: features that hide their domain from a critic."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import optax

from ssljax._base import settings
from ssljax._base.pytree import pytree
from ssljax._base.settings import Real
from ssljax._base.types import PyTree
from ssljax.core.rows import Rows
from ssljax.neural.alignment import Alignment
from ssljax.neural.method import Loss
from ssljax.neural.network import GradientModel, blank_row


@pytree
class DANN(Alignment):
    """Train a critic to tell source from target by the features, and them to defeat it.

    The features are as in `CORAL`. The critic has one hidden layer and its own Adam.
    The network ascends the critic's loss, as through `objectives.reverse_gradient`:
    `"unlabeled_loss"` is log 2 less that loss. The history also has
    `"critic_accuracy"`, which is near one half once the domains are aligned.

    Aligned domains need not have aligned classes, and cannot where the classes' shares
    differ. Check on some labeled target rows if you can.

    Attributes:
        base: A `Gradient`. The settings of the loop are as in `FixMatch`.
        unlabeled_weight: The paper's λ. It rises as in `FixMatch`.
        critic_width: The critic's hidden units.
        critic_learning_rate: Its learning rate.
        augment: `augment(key, row)` changes the rows of both domains, or `None`.
        textbook: As in the paper, the features are not scaled, and there is no
            safeguard.

    References:
        Ganin et al. (2016), Domain-adversarial training of neural networks.
    """

    _: dataclasses.KW_ONLY
    unlabeled_weight: Real = settings.real(0.2, at_least=0)
    critic_width: int = settings.integer(128)
    critic_learning_rate: Real = settings.real(1e-3, above=0)

    def initial_state(
        self, network: GradientModel, data: Rows, key: jax.Array
    ) -> PyTree:
        features = jax.eval_shape(network.run, blank_row(data.x), key).features
        shape, dtype = (features.shape[1], self.critic_width), features.dtype
        hidden = jax.nn.initializers.he_normal()(key, shape, dtype)
        # An output of zeros gives the features no gradient until the critic knows some.
        critic = hidden, *jnp.zeros((2, self.critic_width), dtype), jnp.zeros((), dtype)
        return critic, optax.adam(self.critic_learning_rate).init(critic)

    def _distance(
        self, source: jax.Array, target: jax.Array, is_source: jax.Array, memory: PyTree
    ) -> Loss:
        # Each domain counts for half, whatever the sizes of the batches.
        shares = (
            is_source / jnp.maximum(is_source.sum(), 1),
            jnp.full(len(target), 1 / len(target)),
        )
        weight = jnp.concatenate(shares).astype(source.dtype) / 2
        signs = jnp.where(jnp.arange(len(weight)) < len(source), -1, 1)

        def judge(critic: PyTree) -> tuple[jax.Array, jax.Array]:
            hidden, offsets, output, bias = critic
            units = jax.nn.relu(jnp.concatenate([source, target]) @ hidden + offsets)
            margins = signs * (units @ output + bias)
            return weight @ jax.nn.softplus(-margins), weight @ (margins > 0)

        critic, state = memory
        (loss, accuracy), gradient = jax.value_and_grad(judge, has_aux=True)(critic)
        moves, state = optax.adam(self.critic_learning_rate).update(gradient, state)
        memory = optax.apply_updates(critic, moves), state
        return Loss(math.log(2) - loss, memory, {"critic_accuracy": accuracy})
