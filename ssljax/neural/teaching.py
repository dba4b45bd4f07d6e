"""What the learners share whose teacher labels the rows for an augmented student.

The student matches, on augmented rows, what the teacher says of plain ones. Where an
augmentation makes one class look like another, the student must give up some of the
first, and the next teacher inherits the loss, until one class has swallowed the other.
Two things stop that ratchet: labeled rows that are left plain, and a pull on the
teacher's class shares.
"""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ssljax._base import settings
from ssljax._base.checks import Requirement
from ssljax._base.pytree import pytree
from ssljax._base.settings import Proportions, Real
from ssljax.core.learner import Learner
from ssljax.core.rows import Rows
from ssljax.estimate.proportions import (
    labeled_proportions,
    proportion_requirements,
    resolve_proportions,
)
from ssljax.neural.augment import Augment, augmentation, augmented, first_share_of
from ssljax.neural.batches import Batch, joined
from ssljax.neural.network import GradientModel
from ssljax.neural.training import NetworkLearner
from ssljax.objectives import align_distribution

_MEMORY = 0.99  # What a running mean keeps of itself in each update.
# Shares are estimated for this part of the run, and until that mean has settled.
_SURVEY, _LEAST_SURVEY = 0.1, 400
# Plain alignment is too weak for a confident teacher. The limit is in nats: rows of
# which the teacher is surer than that keep their class, so wrong shares give way.
_PULL, _MOST_PULL = 3.0, 2.0


class _Survey(NamedTuple):
    """What `"auto"` estimates the shares with."""

    updates: jax.Array
    equal: jax.Array  # [K]: equal shares for the classes that have labels.
    chance: jax.Array  # The χ² distance from them that so few labels could explain.


class Seen(NamedTuple):
    """What the teacher has predicted so far.

    Attributes:
        proba: The running mean of its probabilities, `[K]`.
        confidence: That of their largest.
        wanted: The shares to hold, `[K]`, or `None`.
        survey: `None` unless those are estimated.
    """

    proba: jax.Array
    confidence: jax.Array
    wanted: jax.Array | None
    survey: _Survey | None


@pytree
class Teaching(NetworkLearner):
    """The base of `FixMatch`, which describes the settings, and of `MeanTeacher`."""

    augment: Augment = augmentation(None)
    _: dataclasses.KW_ONLY
    weak: Augment | None = augmentation(None)
    augmented_share: Real | None = settings.real(None, at_least=0, at_most=1)
    class_proportions: Proportions = settings.proportions("auto")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.augment is None:
            object.__setattr__(self, "augment", self.base._regimen.augmentation())

    def requirements(self, data: Rows) -> Iterable[Requirement]:
        yield from super().requirements(data)
        yield from proportion_requirements(self.class_proportions, data)

    def baseline(self) -> Learner:
        return super().baseline().replace(augmented_share=self._augmented_share)

    @property
    def _augmented_share(self) -> Real:
        usual = None if self.textbook else self.base._regimen.augmented_share
        if self.augmented_share is None and usual is not None:
            return usual
        return self._value("augmented_share")

    @property
    def _weak(self) -> Augment | None:
        return self.weak

    def initial_state(
        self, network: GradientModel, data: Rows, key: jax.Array
    ) -> Seen | None:
        dtype, size = data.targets.dtype, len(data.classes)
        given, survey = self.class_proportions, None
        is_auto = self.is_open("class_proportions")
        if is_auto and self.textbook:
            given = None
        elif is_auto:
            has_labels = (labeled_proportions(data) > 0).astype(dtype)
            num_labels = (data.labeled & (data.weight > 0)).sum(dtype=dtype)
            chance = (has_labels.sum() - 1) / num_labels
            survey = _Survey(jnp.int32(0), has_labels / has_labels.sum(), chance)
        even = jnp.full(size, 1 / size, dtype)
        return Seen(even, even[0], resolve_proportions(given, data), survey)

    def _aligned(self, logits: jax.Array, seen: Seen) -> tuple[jax.Array, Seen]:
        """The teacher's logits, moved toward the shares; and the next memory."""
        proba = jax.nn.softmax(jax.lax.stop_gradient(logits))
        seen = seen._replace(
            proba=_MEMORY * seen.proba + (1 - _MEMORY) * proba.mean(0),
            confidence=_MEMORY * seen.confidence + (1 - _MEMORY) * proba.max(1).mean(),
        )
        if seen.wanted is None:
            return logits, seen
        if seen.survey is None:
            return align_distribution(logits, seen.wanted, seen.proba), seen
        survey = seen.survey._replace(updates=seen.survey.updates + 1)
        # Later predictions are no evidence: they follow what the network taught itself.
        is_early = survey.updates <= max(_SURVEY * self.updates, _LEAST_SURVEY)
        wanted = jnp.where(is_early, _likely_shares(seen.proba, survey), seen.wanted)
        pull = _PULL * align_distribution(jnp.zeros_like(wanted), wanted, seen.proba)
        pull = jax.lax.stop_gradient(pull.clip(-_MOST_PULL, _MOST_PULL))
        return logits + pull, seen._replace(wanted=wanted, survey=survey)

    def _student_logits(
        self, network: GradientModel, batch: Batch, keys: jax.Array
    ) -> list[jax.Array]:
        """For the labeled rows and for the unlabeled ones, from one pass."""
        count, share = len(batch.is_source), self._augmented_share
        strong = augmented(
            self.augment, keys[0], joined(batch.labeled, batch.unlabeled)
        )
        weak = augmented(self._weak, jax.random.fold_in(keys[1], 1), batch.labeled)
        first = jax.tree.map(lambda part: part[:count], strong)
        rest = jax.tree.map(lambda part: part[count:], strong)
        rows = joined(first_share_of(first, weak, share), rest)
        return jnp.split(network.run(rows, keys[1]).logits, [count])


def _likely_shares(proba: jax.Array, survey: _Survey) -> jax.Array:
    """The predicted shares, shrunk toward equal ones as by James and Stein.

    The distance is relative to the predictions, so a rare class is not taken for noise.
    """
    gap, least = proba - survey.equal, jnp.finfo(proba.dtype).eps
    distance = (jnp.square(gap) / (proba + least)).sum()
    return survey.equal + jnp.maximum(1 - survey.chance / (distance + least), 0) * gap
