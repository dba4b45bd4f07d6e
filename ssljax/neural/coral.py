"""Deep CORAL: features with the same first two moments in both domains."""

import dataclasses
from collections.abc import Mapping
from typing import ClassVar

import jax
import jax.numpy as jnp

from ssljax._base import settings
from ssljax._base.pytree import pytree
from ssljax._base.settings import Real
from ssljax._base.types import PyTree
from ssljax.neural.alignment import Alignment
from ssljax.neural.method import Loss
from ssljax.neural.training import Open
from ssljax.objectives import coral_loss


@pytree
class CORAL(Alignment):
    """Give the network's features the same covariance in the source and the target.

    The features are the second of a pair `(logits, features)` that the network returns,
    or else its logits. They are scaled to a mean variance of 1 for
    `objectives.coral_loss`. Like `DANN`, it does harm where the classes' shares differ
    much between the domains.

    Attributes:
        base: A `Gradient`. The settings of the loop are as in `FixMatch`.
        mean_weight: Multiplies the mean squared gap between the features' means, which
            is added to the loss; 1 by default.
        augment: `augment(key, row)` changes the rows of both domains, or `None`.
        textbook: The paper's loss: the features are not scaled, `mean_weight` is 0
            unless given, and there is no safeguard.

    References:
        Sun and Saenko (2016), Deep CORAL: correlation alignment for deep domain
        adaptation.
    """

    _OPEN: ClassVar[Mapping[str, Open]] = {"mean_weight": Open(1.0, textbook=0.0)}

    _: dataclasses.KW_ONLY
    mean_weight: Real | None = settings.real(None, at_least=0)

    def _distance(
        self, source: jax.Array, target: jax.Array, is_source: jax.Array, memory: PyTree
    ) -> Loss:
        gap = is_source @ source / jnp.maximum(is_source.sum(), 1) - target.mean(0)
        loss = coral_loss(source, target, source_weight=is_source)
        loss += self._value("mean_weight") * jnp.square(gap).mean()
        return Loss(is_source.any() * loss)
