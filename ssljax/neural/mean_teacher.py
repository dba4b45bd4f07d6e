"""Mean Teacher: agree with a running average of the network."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import ClassVar

import jax
import jax.numpy as jnp

from ssljax._base import settings
from ssljax._base.checks import Requirement
from ssljax._base.pytree import pytree
from ssljax._base.settings import Real
from ssljax.core.rows import Rows
from ssljax.neural.augment import Augment, augmented
from ssljax.neural.batches import Batch
from ssljax.neural.method import Loss, Outcome
from ssljax.neural.network import GradientModel, row_reader
from ssljax.neural.probe import is_random_in_training, spread_rows
from ssljax.neural.teaching import Seen, Teaching
from ssljax.neural.training import Open
from ssljax.objectives import consistency_loss

_TRIED_ROWS = 256


@pytree
class MeanTeacher(Teaching):
    """Make the network agree, on augmented rows, with its own running average.

    The loss is `objectives.consistency_loss`. The teacher, which `average_decay` sets,
    is also the model.

    Attributes:
        base: A `Gradient`. The settings of the loop, `augmented_share`,
            `class_proportions` and `safeguard` are as in `FixMatch`.
        augment: `augment(key, row)` changes the student's rows.
        weak: Likewise the teacher's; `None` leaves them as they are.
        temperature: Divides the teacher's logits; 0.5 by default. At 1, classes that
            the augmentation confuses blur into each other as the run goes on.
        unlabeled_weight: As in `FixMatch`, but 3 by default, since this loss is small.
        textbook: The paper's algorithm, for the settings that are left open: `augment`
            on all rows, the teacher's too, a temperature of 1, no shares and no
            safeguard.

    References:
        Tarvainen and Valpola (2017), Mean teachers are better role models.
    """

    _OPEN: ClassVar[Mapping[str, Open]] = {
        "augmented_share": Open(0.5, textbook=1.0),
        "temperature": Open(0.5, textbook=1.0),
    }

    _: dataclasses.KW_ONLY
    temperature: Real | None = settings.real(None, above=0)
    unlabeled_weight: Real = settings.real(3.0, at_least=0)

    @property
    def _weak(self) -> Augment | None:
        return self.augment if self.textbook and self.weak is None else self.weak

    def requirements(self, data: Rows) -> Iterable[Requirement]:
        yield from super().requirements(data)
        take, keys = row_reader(data.x, dense=True), jax.random.split(jax.random.key(0))
        rows = take(spread_rows(data.weight, _TRIED_ROWS))
        differences = jax.tree.map(
            lambda strong, weak: (strong != weak).any(),
            augmented(self.augment, keys[0], rows),
            augmented(self._weak, keys[1], rows),
        )
        network = self.base._untrained(data, keys[0])
        yield Requirement(
            jnp.stack(jax.tree.leaves(differences)).any()
            | is_random_in_training(network, take(spread_rows(data.weight)))
            | ~self._uses_unlabeled(data),
            "MeanTeacher would learn nothing from the unlabeled rows: augment gives "
            "the student the teacher's own rows, and the network has no dropout. Pass "
            "an augment that changes them, such as ssljax.neural.Noise(0.1).",
        )

    def initial_state(
        self, network: GradientModel, data: Rows, key: jax.Array
    ) -> Seen | None:
        seen = super().initial_state(network, data, key)
        return None if seen is None or seen.wanted is None else seen

    def _evaluate(
        self,
        network: GradientModel,
        average: GradientModel,
        batch: Batch,
        memory: Seen | None,
    ) -> Outcome:
        keys = jax.random.split(batch.key, 4)
        # As in FixMatch, the running statistics come from the pass over weak rows.
        teacher = average.replace(state=network.state).run(
            augmented(self._weak, keys[0], batch.unlabeled), keys[1]
        )
        labeled, logits = self._student_logits(network, batch, keys[2:])
        aligned = teacher.logits
        if memory is not None:
            aligned, memory = self._aligned(aligned, memory)
        loss = consistency_loss(logits, aligned / self._value("temperature")).mean()
        return Outcome(labeled, teacher.logits, teacher.state, Loss(loss, memory))
