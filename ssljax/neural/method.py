"""What a method of learning from unlabeled rows is given, and what it returns."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ssljax._base.types import PyTree
from ssljax._linalg.matrix import Features


class UnlabeledBatch(NamedTuple):
    """What `NetworkLearner.unlabeled_loss` is given.

    Attributes:
        rows: In the form of `data.x`, and dense.
        logits: The network's for them, `[rows, K]`. They have a gradient.
        key: For augmentations. Each update has its own.
        predict: Maps other rows to the network's logits, under the same dropout.
        teacher: Likewise for the running average of the network, without a gradient.
    """

    rows: Features
    logits: jax.Array
    key: jax.Array
    predict: Callable[[Features], jax.Array]
    teacher: Callable[[Features], jax.Array]


class Loss(NamedTuple):
    """What `NetworkLearner.unlabeled_loss` returns if a loss is not all.

    Attributes:
        value: A scalar, or one loss for each row.
        state: For the next update, with the shapes and types of `initial_state`.
        metrics: Small arrays for the history, by name.
    """

    value: jax.Array
    state: PyTree = None
    metrics: Mapping[str, jax.Array] = MappingProxyType({})


class Outcome(NamedTuple):
    """What a method makes of both batches.

    Attributes:
        labeled_logits: For the base's loss.
        unlabeled_logits: For the history.
        network_state: The network's next.
        loss: The method's own, with a scalar value.
    """

    labeled_logits: jax.Array
    unlabeled_logits: jax.Array
    network_state: PyTree
    loss: Loss


def checked_loss(given: jax.Array | Loss, memory: PyTree, num_rows: int) -> Loss:
    """What `unlabeled_loss` returned, with a scalar value and a state like `memory`."""
    loss = given if isinstance(given, Loss) else Loss(given)
    if getattr(loss.value, "shape", None) not in ((), (num_rows,)):
        found = getattr(loss.value, "shape", type(loss.value).__name__)
        raise TypeError(
            f"unlabeled_loss must return a scalar or one loss for each row, got "
            f"{found}. With a state, return ssljax.neural.Loss(value, state)."
        )
    state = memory if loss.state is None else loss.state
    before, after = (jax.tree.map(jnp.shape, each) for each in (memory, state))
    if str(before) != str(after):
        raise TypeError(
            f"unlabeled_loss returned a state of shapes {after}, but initial_state "
            f"gave {before}. Return the same form from both."
        )
    state = jax.tree.map(lambda old, new: jnp.asarray(new, old.dtype), memory, state)
    return Loss(loss.value.mean(), state, loss.metrics)
