"""FixMatch: confident predictions become labels for augmented rows."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ssljax._base import settings
from ssljax._base.checks import Requirement
from ssljax._base.pytree import pytree
from ssljax._base.settings import Proportions, Real
from ssljax.core.rows import Rows
from ssljax.estimate.proportions import proportion_requirements, resolve_proportions
from ssljax.neural.augment import Augment, augmentation, augmented
from ssljax.neural.batches import Batch, joined
from ssljax.neural.network import GradientModel
from ssljax.neural.training import NetworkFit, NetworkLearner, Outcome
from ssljax.objectives import align_distribution, is_confident, pseudo_label_loss

_MEMORY = 0.99  # What a running mean keeps of itself in each update.


class _Seen(NamedTuple):
    proba: jax.Array  # [K]: the running mean of the predictions.
    confidence: jax.Array  # The running mean of their largest probabilities.
    wanted: jax.Array | None  # [K]


@pytree
class FixMatch(NetworkLearner):
    """Teach the network its own confident predictions, on augmented rows.

    The loss is `objectives.pseudo_label_loss`. It helps as far as `augment` changes a
    row the way rows of one class differ. The history also has `"passing"`, the part of
    each unlabeled batch that reached the threshold.

    Attributes:
        base: A `Gradient`. It gives the network, the optimizer, the labeled loss and
            the labeled batch's size, 32 if it has none. Its `max_steps` is not read.
        augment: `augment(key, row)` returns a strongly changed row. Labeled rows get it
            too.
        weak: Likewise, for the rows that are predicted; `None` leaves them as they are.
        threshold: The probability that a prediction must reach.
        adaptive: Follow the network's mean confidence instead, up to `threshold`, and
            ask less of the classes that it predicts less often.
        class_proportions: Align the predictions with these shares, or with the labeled
            rows' for `"labeled"`. Wrong shares do harm.
        updates: How many updates to make.
        unlabeled_batch_size: Unlabeled rows in each.
        unlabeled_weight: Multiplies the loss on them.
        ramp: The part of the updates over which that weight rises from 0.
        average_decay: The model is a running average of the network, which keeps this
            part of itself in each update, or less early on. 0 gives the last network.
        min_minority_share: A fit has collapsed, and fails, if less than this part of
            the unlabeled rows is predicted outside the commonest class. By default, a
            tenth of that part in `class_proportions`, or else in the labels; less
            passes if the rows' nearest labeled ones show the others to be rare.
        progress: Show a progress bar. By default a long fit shows one in a terminal or
            a notebook.

    References:
        Sohn et al. (2020), FixMatch: simplifying semi-supervised learning with
        consistency and confidence. Wang et al. (2023), FreeMatch: self-adaptive
        thresholding for semi-supervised learning.
    """

    _METRICS = ("passing",)

    augment: Augment = augmentation()
    _: dataclasses.KW_ONLY
    weak: Augment | None = augmentation(None)
    threshold: Real = settings.real(0.95, at_least=0, at_most=1)
    adaptive: bool = settings.flag(False)
    class_proportions: Proportions = settings.proportions(None)

    def requirements(self, data: Rows) -> Iterable[Requirement]:
        yield from super().requirements(data)
        yield from proportion_requirements(self.class_proportions, data)

    def _outcome_requirements(
        self, fit: NetworkFit[GradientModel], data: Rows
    ) -> Iterator[Requirement]:
        yield Requirement(
            fit.history["passing"].any() | ~self._uses_unlabeled(data),
            "FixMatch learned nothing from the unlabeled rows, since none ever reached "
            "the threshold. Pass adaptive=True or a lower threshold, or raise updates "
            "or the learning rate.",
        )
        yield from super()._outcome_requirements(fit, data)

    def _first_memory(
        self, network: GradientModel, data: Rows, key: jax.Array
    ) -> _Seen:
        chance = jnp.full(len(data.classes), 1 / len(data.classes), data.targets.dtype)
        return _Seen(
            chance, chance[0], resolve_proportions(self.class_proportions, data)
        )

    def _evaluate(
        self,
        network: GradientModel,
        average: GradientModel,
        batch: Batch,
        memory: _Seen,
    ) -> Outcome:
        keys = jax.random.split(batch.key, 4)
        # Test rows are not augmented, so the running statistics come from this pass.
        weak = jax.lax.stop_gradient(network).run(
            augmented(self.weak, keys[0], batch.unlabeled), keys[1]
        )
        strong = augmented(
            self.augment, keys[2], joined(batch.labeled, batch.unlabeled)
        )
        labeled, logits = jnp.split(
            network.run(strong, keys[3]).logits, [len(batch.is_source)]
        )

        teacher, threshold, proba = (
            weak.logits,
            self.threshold,
            jax.nn.softmax(weak.logits),
        )
        seen = memory._replace(
            proba=_MEMORY * memory.proba + (1 - _MEMORY) * proba.mean(0),
            confidence=_MEMORY * memory.confidence
            + (1 - _MEMORY) * proba.max(1).mean(),
        )
        if seen.wanted is not None:
            teacher = align_distribution(teacher, seen.wanted, seen.proba)
        if self.adaptive:
            threshold = (
                jnp.minimum(threshold, seen.confidence) * seen.proba / seen.proba.max()
            )
        loss = pseudo_label_loss(logits, teacher, threshold=threshold).mean()
        passing = is_confident(teacher, threshold=threshold).mean(dtype=loss.dtype)
        return Outcome(labeled, weak.logits, loss, weak.state, seen, (passing,))
