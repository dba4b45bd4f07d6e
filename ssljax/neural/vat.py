"""Virtual adversarial training: predictions that no small move of a row can change."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from ssljax._base import settings
from ssljax._base.checks import Requirement
from ssljax._base.pytree import pytree
from ssljax._base.settings import Proportions, Real
from ssljax._linalg import arrays
from ssljax.core.rows import Rows
from ssljax.estimate.proportions import proportion_requirements, resolve_proportions
from ssljax.neural.batches import Sampler
from ssljax.neural.method import Loss, UnlabeledBatch
from ssljax.neural.network import GradientModel, batch_reader
from ssljax.neural.training import NetworkLearner, Open
from ssljax.objectives import class_share_loss, entropy_loss, virtual_adversarial_loss

_RADIUS, _MEASURED_ROWS = 0.3, 512


class _Fixed(NamedTuple):
    radius: jax.Array
    proportions: jax.Array | None


@pytree
class VAT(NetworkLearner):
    """Keep each prediction steady under the small move that would change it most.

    It needs no augmentation, only real-valued rows in which Euclidean distance means
    something. The loss is `objectives.virtual_adversarial_loss`, plus `entropy_loss`
    and `class_share_loss`. The first alone is least for a constant prediction, and
    with few labels it often ends there. The history also has `"radius"`.

    Attributes:
        base: A `Gradient`. The settings of the loop are as in `FixMatch`.
        radius: The Euclidean length of the move. By default, 0.3 times the root mean
            square distance of the rows from their mean.
        entropy_weight: Multiplies the entropy of the predictions; 0.3 by default.
        share_weight: Multiplies the gap between their mean and `class_proportions`; 1
            by default.
        class_proportions: The labeled rows' shares by default. Wrong shares do harm;
            `None` drops the term.
        ramp: As in `FixMatch`, but over the whole run by default. A quick rise fixes
            the classes' boundaries too early.
        power_steps: Rounds of the search for the move.
        textbook: The paper's loss: those two weights and `ramp` are 0 unless given, and
            there is no safeguard.

    References:
        Miyato, Maeda, Koyama and Ishii (2019), Virtual adversarial training: a
        regularization method for supervised and semi-supervised learning.
    """

    _OPEN: ClassVar[Mapping[str, Open]] = {
        "entropy_weight": Open(0.3, textbook=0.0),
        "share_weight": Open(1.0, textbook=0.0),
        "ramp": Open(1.0, textbook=0.0),
    }

    _: dataclasses.KW_ONLY
    radius: Real | None = settings.real(None, above=0)
    entropy_weight: Real | None = settings.real(None, at_least=0)
    share_weight: Real | None = settings.real(None, at_least=0)
    class_proportions: Proportions = settings.proportions("labeled")
    ramp: Real | None = settings.real(None, at_least=0, at_most=1)
    power_steps: int = settings.integer(1, at_least=0)

    def requirements(self, data: Rows) -> Iterable[Requirement]:
        yield from super().requirements(data)
        yield from proportion_requirements(self.class_proportions, data)

    def initial_state(
        self, network: GradientModel, data: Rows, key: jax.Array
    ) -> _Fixed:
        radius = self.radius
        if radius is None:
            rows = Sampler.of(data.weight).draw(key, _MEASURED_ROWS)
            reals, _ = arrays.real_part(batch_reader(data, dense=True)(rows), "x")
            radius = _RADIUS * jnp.sqrt(arrays.flatten(reals).var(0).sum())
        return _Fixed(
            jnp.asarray(radius), resolve_proportions(self.class_proportions, data)
        )

    def unlabeled_loss(self, batch: UnlabeledBatch, state: _Fixed) -> Loss:
        loss = virtual_adversarial_loss(
            batch.predict,
            batch.rows,
            batch.key,
            radius=state.radius,
            steps=self.power_steps,
            logits=batch.logits,
        ).mean()
        loss += self._value("entropy_weight") * entropy_loss(batch.logits).mean()
        if state.proportions is not None:
            gap = class_share_loss(batch.logits, state.proportions)
            loss += self._value("share_weight") * gap
        return Loss(loss, metrics={"radius": state.radius})
