"""Mean Teacher: agree with a running average of the network."""

import dataclasses
from collections.abc import Iterable

import jax
import jax.numpy as jnp

from ssljax._base import settings
from ssljax._base.checks import Requirement
from ssljax._base.pytree import pytree
from ssljax._base.settings import Real
from ssljax._base.types import PyTree
from ssljax.core.rows import Rows
from ssljax.neural.augment import Augment, augmentation, augmented
from ssljax.neural.batches import Batch, joined
from ssljax.neural.network import GradientModel, row_reader
from ssljax.neural.probe import is_random_in_training, spread_rows
from ssljax.neural.training import NetworkLearner, Outcome
from ssljax.objectives import consistency_loss

_TRIED_ROWS = 256


@pytree
class MeanTeacher(NetworkLearner):
    """Make the network agree, on augmented rows, with its own running average.

    The loss is `objectives.consistency_loss`. The teacher, which `average_decay` sets,
    is also the model.

    Attributes:
        base: A `Gradient`. The settings of the loop are as in `FixMatch`.
        augment: `augment(key, row)` changes the student's rows, labeled or not.
        weak: Likewise the teacher's; `None` leaves them as they are. The paper gives
            both the same.
        unlabeled_weight: As in `FixMatch`, but 3 by default, since this loss is small.

    References:
        Tarvainen and Valpola (2017), Mean teachers are better role models.
    """

    augment: Augment = augmentation()
    _: dataclasses.KW_ONLY
    weak: Augment | None = augmentation(None)
    unlabeled_weight: Real = settings.real(3.0, at_least=0)

    def requirements(self, data: Rows) -> Iterable[Requirement]:
        yield from super().requirements(data)
        take, keys = row_reader(data.x, dense=True), jax.random.split(jax.random.key(0))
        rows = take(spread_rows(data.weight, _TRIED_ROWS))
        differences = jax.tree.map(
            lambda strong, weak: (strong != weak).any(),
            augmented(self.augment, keys[0], rows),
            augmented(self.weak, keys[1], rows),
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

    def _evaluate(
        self,
        network: GradientModel,
        average: GradientModel,
        batch: Batch,
        memory: PyTree,
    ) -> Outcome:
        keys = jax.random.split(batch.key, 4)
        # As in FixMatch, the running statistics come from the pass over weak rows.
        teacher = average.replace(state=network.state).run(
            augmented(self.weak, keys[0], batch.unlabeled), keys[1]
        )
        rows = augmented(self.augment, keys[2], joined(batch.labeled, batch.unlabeled))
        labeled, logits = jnp.split(
            network.run(rows, keys[3]).logits, [len(batch.is_source)]
        )
        loss = consistency_loss(logits, teacher.logits).mean()
        return Outcome(labeled, teacher.logits, loss, teacher.state)
