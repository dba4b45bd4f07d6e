"""FixMatch: confident predictions become labels for augmented rows."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import ClassVar

import jax
import jax.numpy as jnp

from ssljax._base import settings
from ssljax._base.checks import Requirement
from ssljax._base.pytree import pytree
from ssljax._base.settings import Real
from ssljax.core.fit import Status
from ssljax.core.rows import Rows
from ssljax.neural.augment import augmented
from ssljax.neural.batches import Batch
from ssljax.neural.method import Loss, Outcome
from ssljax.neural.network import GradientModel
from ssljax.neural.teaching import Seen, Teaching
from ssljax.neural.training import NetworkFit, Open
from ssljax.objectives import is_confident, pseudo_label_loss


@pytree
class FixMatch(Teaching):
    """Teach the network its own confident predictions, on augmented rows.

    The loss is `objectives.pseudo_label_loss`. It helps as far as `augment` changes a
    row the way rows of one class differ. The history also has `"passing"`, the part of
    each unlabeled batch that reached the threshold.

    Attributes:
        base: A `Gradient`. It gives the network, the optimizer, the labeled loss and
            the labeled batch's size, 32 if it has none. Its `max_steps` is not read.
        augment: `augment(key, row)` returns a strongly changed row. A pretrained base
            has a default.
        weak: Likewise, for the rows that are predicted; `None` leaves them as they are.
        augmented_share: The part of each labeled batch that gets `augment`, a half by
            default, and none for a pretrained base. The rest get `weak`.
        threshold: The probability that a prediction must reach; 0.8 by default.
        adaptive: Follow the network's mean confidence instead, up to `threshold`, and
            ask less of the classes that it predicts less often.
        class_proportions: Align the predictions with these shares, with the labeled
            rows' for `"labeled"`, or with none for `None`. Wrong shares do harm.
            `"auto"` takes the shares that the network predicts early in the run,
            made as equal as chance allows, and pulls toward them by at most 2 nats.
        updates: How many updates to make: 4,000, or 150 for a pretrained base.
        unlabeled_batch_size: Unlabeled rows in each: 128, or 24 for a pretrained base.
        unlabeled_weight: Multiplies the loss on them.
        ramp: The part of the updates over which that weight rises from 0; 0.2 by
            default.
        average_decay: The model is a running average of the network, which keeps this
            part of itself in each update, or less early on. 0 gives the last network.
        min_minority_share: A fit has collapsed if less than this part of the
            unlabeled rows is predicted outside the commonest class. By default, a
            tenth of that part in `class_proportions`, or else in the labels; less
            passes if the rows' nearest labeled ones show the others to be rare.
        textbook: The paper's algorithm, for the settings that are left open: a
            threshold of 0.95, `weak` alone on labeled rows, no shares, no ramp and no
            safeguard.
        safeguard: If the run ends in a collapse, or with several classes starved,
            return its last good model, as `Status.ROLLED_BACK`. That takes room for one
            more copy of the network. Without it a collapse fails the fit.
        progress: Show a progress bar. By default a long fit shows one in a terminal or
            a notebook.

    References:
        Sohn et al. (2020), FixMatch: simplifying semi-supervised learning with
        consistency and confidence. Wang et al. (2023), FreeMatch: self-adaptive
        thresholding for semi-supervised learning.
    """

    _OPEN: ClassVar[Mapping[str, Open]] = {
        "augmented_share": Open(0.5, textbook=0.0),
        "threshold": Open(0.8, textbook=0.95),
        "ramp": Open(0.2, textbook=0.0),
    }

    _: dataclasses.KW_ONLY
    threshold: Real | None = settings.real(None, at_least=0, at_most=1)
    adaptive: bool = settings.flag(False)
    ramp: Real | None = settings.real(None, at_least=0, at_most=1)

    def _outcome_requirements(
        self, fit: NetworkFit[GradientModel], data: Rows
    ) -> Iterator[Requirement]:
        has_passed = fit.history["passing"].any() | (fit.status == Status.ROLLED_BACK)
        yield Requirement(
            has_passed | ~self._uses_unlabeled(data),
            "FixMatch learned nothing from the unlabeled rows, since none ever reached "
            "the threshold. Pass adaptive=True or a lower threshold, or raise updates "
            "or the learning rate.",
        )
        yield from super()._outcome_requirements(fit, data)

    def _evaluate(
        self,
        network: GradientModel,
        average: GradientModel,
        batch: Batch,
        memory: Seen,
    ) -> Outcome:
        keys = jax.random.split(batch.key, 4)
        # Test rows are not augmented, so the running statistics come from this pass.
        weak = jax.lax.stop_gradient(network).run(
            augmented(self.weak, keys[0], batch.unlabeled), keys[1]
        )
        labeled, logits = self._student_logits(network, batch, keys[2:])
        teacher, seen = self._aligned(weak.logits, memory)
        threshold = self._value("threshold")
        if self.adaptive:
            threshold = (
                jnp.minimum(threshold, seen.confidence) * seen.proba / seen.proba.max()
            )
        loss = pseudo_label_loss(logits, teacher, threshold=threshold).mean()
        passing = is_confident(teacher, threshold=threshold).mean(dtype=loss.dtype)
        return Outcome(
            labeled, weak.logits, weak.state, Loss(loss, seen, {"passing": passing})
        )
