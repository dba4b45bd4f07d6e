"""Co-EM: views that take turns to label every row softly for each other."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ssljax._base import settings
from ssljax._base.numerics import safe_divide, times_log
from ssljax._base.pytree import pytree
from ssljax._base.settings import Proportions, Real
from ssljax._base.types import Count
from ssljax._linalg import matrix
from ssljax.core.abilities import Abilities, usual_steps
from ssljax.core.fit import Fit, has_failed
from ssljax.core.loop import Step
from ssljax.core.model import Model
from ssljax.core.rows import Rows
from ssljax.core.trainer import IterativeLearner, Trainer
from ssljax.estimate.proportions import (
    hold_proportions,
    resolve_proportions,
)
from ssljax.semi.views import (
    Bases,
    MultiViewLearner,
    MultiViewModel,
    PerView,
    logit_noise,
    product_logits,
)


class _Student(NamedTuple):
    """One view's model, and what it was taught."""

    model: Model
    logits: jax.Array  # [n, K]: its own scores of the training rows.
    targets: jax.Array  # [n, K]: what it was fitted on.
    offsets: jax.Array  # [K]: what held those targets to the proportions.


@pytree
class CoEM(MultiViewLearner, IterativeLearner[list[_Student], MultiViewModel]):
    """Refit each view in turn on the soft labels that the other views give.

    In one round the first view teaches the second, and the second the first. With
    more views, each learns from the product of all the others, the first one last. The
    model is as in `CoTraining`.

    No objective falls; watch `history["target_change"]`, the mean total variation
    between the soft labels that a view is given in successive rounds. Without
    `class_proportions`, a weak view can pull every row into one class. With them,
    the first round divides a `NaiveBayes` teacher's logits by each row's length, as
    `CoTraining` does.

    Attributes:
        base: A learner that takes soft targets, or a tuple with one for each view.
        num_views: If `x` is one matrix, its columns are dealt at random into this many
            views: by default 2, or one for each base.
        unlabeled_weight: Multiplies the weight of each unlabeled row.
        class_proportions: Holds the mean soft label of the unlabeled rows at these
            shares, or at the labeled rows' with `"labeled"`. Wrong shares do harm.
        max_steps: The most rounds after the fit on the labeled rows alone.
        tol: Stop when the change in targets is at most this. 0 runs every round.
        differentiable: Let `jax.grad` pass through the rounds.
        progress: Show a progress bar.

    Examples:
        >>> from ssljax import NaiveBayes
        >>> page = [[3, 0, 0], [0, 3, 0], [3, 0, 3], [0, 3, 0]]
        >>> link = [[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 1, 0]]
        >>> data = Data.from_labels((page, link), ["course", "staff", None, None])
        >>> CoEM(NaiveBayes()).fit(data).model.views[1].predict([[0, 0, 1]]).tolist()
        ['course']

    References:
        Nigam and Ghani (2000), Analyzing the effectiveness and applicability of
        co-training.
    """

    base: Bases
    _: KW_ONLY
    num_views: int | None = settings.integer(None, at_least=2)
    unlabeled_weight: Real = settings.real(1.0, at_least=0)
    class_proportions: Proportions = settings.proportions(None)
    max_steps: int = settings.integer(20, at_least=0)
    tol: Real = settings.real(1e-4, at_least=0)
    differentiable: bool = settings.flag(False)
    progress: bool = settings.flag(False)

    @property
    def abilities(self) -> Abilities:
        return Abilities(
            uses_unlabeled=True,
            uses_views=True,
            ignores_units=True,
            may_pad=True,
            passes=0,
            refits=usual_steps(self.max_steps),
        )

    def _trainer(
        self, data: Rows, key: jax.Array
    ) -> Trainer[list[_Student], MultiViewModel]:
        deal_key, key = jax.random.split(key)
        schema, per_view = data.schema, PerView.of(self.base, self.num_views, data)
        data, column_view = per_view.deal(data, deal_key)
        unlabeled = jnp.where(data.labeled, 0, data.weight)
        weight = data.weight * jnp.where(data.labeled, 1, self.unlabeled_weight)
        no_offsets = jnp.zeros(len(data.classes))

        def student_of(
            model: Model,
            view: int,
            number: Count,
            targets: jax.Array,
            offsets: jax.Array,
        ) -> _Student:
            x = matrix.views(data.x)[view]
            logits = model.logits(x)
            if self.class_proportions is not None:
                # Held proportions turn a poor first ranking into wrong labels for good.
                # The first view teaches from round 0, and the others from round 1.
                is_first_lesson = number <= min(view, 1)
                noise = jnp.where(is_first_lesson, logit_noise(model, x), 1)
                logits = times_log(1 / noise, logits)
            return _Student(model, logits, targets, offsets)

        def init() -> Step[list[_Student]]:
            fit = per_view.train(data, key)
            students = [
                student_of(model, view, 0, data.targets, no_offsets)
                for view, model in enumerate(fit.model.parts)
            ]
            metrics = {"target_change": jnp.zeros((), weight.dtype)}
            return Step(students, metrics, failed=has_failed(fit.status))

        def step(previous: list[_Student], number: jax.Array) -> Step[list[_Student]]:
            students, failed, moved = list(previous), jnp.array(False), jnp.zeros(())
            for view in [*range(1, len(students)), 0]:
                student, others = students[view], students[:view] + students[view + 1 :]
                targets, offsets = self._teach(others, data, student.offsets)
                rows = data.replace(targets=targets, weight=weight)
                fit = per_view.train_view(view, rows, key, student.model)
                students[view] = student_of(fit.model, view, number, targets, offsets)
                failed |= has_failed(fit.status)
                moved += unlabeled @ jnp.abs(targets - student.targets).sum(1) / 2
            change = safe_divide(moved, len(students) * unlabeled.sum())
            converged = (change <= self.tol) & (self.tol > 0)
            return Step(students, {"target_change": change}, converged, failed)

        def finish(loop: Fit[list[_Student]]) -> Fit[MultiViewModel]:
            parts = tuple(student.model for student in loop.model)
            model = MultiViewModel(parts, column_view, schema=schema)
            return loop.with_model(model, self._teach(loop.model, data, no_offsets)[0])

        return Trainer(init, step, finish)

    def _teach(
        self, teachers: Sequence[_Student], data: Rows, offsets: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Targets from the product of the teachers, and the offsets that held them."""
        logits = product_logits([teacher.logits for teacher in teachers])
        proportions = resolve_proportions(self.class_proportions, data)
        if proportions is not None:
            unlabeled = jnp.where(data.labeled, 0, data.weight)
            logits, offsets = hold_proportions(logits, unlabeled, proportions, offsets)
        soft = jax.nn.softmax(logits)
        return jnp.where(data.labeled[:, None], data.targets, soft), offsets
