"""The supervised baseline of the learners on the shared loop."""

import dataclasses

import jax

from ssljax._base.pytree import pytree
from ssljax._base.types import PyTree
from ssljax.neural.augment import Augment, augmentation, augmented
from ssljax.neural.batches import Batch
from ssljax.neural.network import GradientModel
from ssljax.neural.training import NetworkLearner, Outcome


@pytree
class LabelsOnly(NetworkLearner):
    """Train a network on the labeled rows alone, with or without augmentation.

    It has the loop and the labeled batches of `FixMatch` and its kin, so `compare`
    measures their gain from it. The history's class shares are the labeled batch's.

    Attributes:
        base: A `Gradient`. The settings of the loop are as in `FixMatch`.
        augment: `augment(key, row)` returns a changed row; `None` leaves rows alone.
    """

    _: dataclasses.KW_ONLY
    augment: Augment | None = augmentation(None)

    def baseline(self) -> "LabelsOnly":
        return self

    def _evaluate(
        self,
        network: GradientModel,
        average: GradientModel,
        batch: Batch,
        memory: PyTree,
    ) -> Outcome:
        augment_key, key = jax.random.split(batch.key)
        output = network.run(augmented(self.augment, augment_key, batch.labeled), key)
        return Outcome(output.logits, output.logits, 0.0, output.state)
