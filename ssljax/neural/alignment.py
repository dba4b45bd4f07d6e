"""What the learners that align two domains share."""

import abc
import dataclasses
from collections.abc import Iterable, Mapping

import jax
import jax.numpy as jnp

from ssljax._base.checks import Requirement
from ssljax._base.pytree import pytree
from ssljax._base.types import PyTree
from ssljax.core.rows import Rows, target_rows
from ssljax.neural.augment import Augment, augmentation, augmented
from ssljax.neural.batches import Batch, joined, unlabeled_weight
from ssljax.neural.method import Loss, Outcome
from ssljax.neural.network import GradientModel
from ssljax.neural.training import NetworkLearner


@pytree
class Alignment(NetworkLearner):
    """The second batch is of target rows, and the loss compares the two's features."""

    _ALIGNS_FEATURES = True

    _: dataclasses.KW_ONLY
    augment: Augment | None = augmentation(None)

    def requirements(self, data: Rows) -> Iterable[Requirement]:
        yield from super().requirements(data)
        is_target, is_present = target_rows(data), data.weight > 0
        yield Requirement(
            (is_present & is_target).any()
            & (is_present & data.labeled & ~is_target).any(),
            f"{type(self).__name__} needs labeled source rows and some target rows. "
            "Use Data.from_domains or is_target=, or leave the target unlabeled.",
        )

    @property
    def exempt_checks(self) -> Mapping[str, str]:
        reason = "Data without target rows is refused."
        return {**super().exempt_checks, "no_unlabeled_rows": reason}

    @abc.abstractmethod
    def _distance(
        self, source: jax.Array, target: jax.Array, is_source: jax.Array, memory: PyTree
    ) -> Loss:
        """The loss, from the features.

        Rows of `source` outside `is_source` are labeled target rows, and do not count.
        """

    def _second_batch_weight(self, data: Rows) -> jax.Array:
        if data.is_target is None:
            return unlabeled_weight(data)
        return jnp.where(data.is_target, data.weight, 0)

    def _evaluate(
        self,
        network: GradientModel,
        average: GradientModel,
        batch: Batch,
        memory: PyTree,
    ) -> Outcome:
        augment_key, key = jax.random.split(batch.key)
        rows = augmented(
            self.augment, augment_key, joined(batch.labeled, batch.unlabeled)
        )
        output, cut = network.run(rows, key), [len(batch.is_source)]
        features = output.features
        if not self.textbook:
            # One scale: a weight suits any network, and shrinking gains nothing.
            features -= features.mean(0)
            features *= jax.lax.rsqrt(jnp.square(features).mean() + 1e-12)
        source, target = jnp.split(features, cut)
        loss = self._distance(source, target, batch.is_source, memory)
        labeled, logits = jnp.split(output.logits, cut)
        return Outcome(labeled, logits, output.state, loss)
