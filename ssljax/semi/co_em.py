"""Co-EM: views that take turns to label every row softly for each other."""

from dataclasses import KW_ONLY
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from ssljax._base import settings
from ssljax._base.numerics import safe_divide, times_log
from ssljax._base.pytree import pytree
from ssljax._base.settings import Proportions, Real
from ssljax._base.types import Count
from ssljax._linalg import matrix
from ssljax.core.abilities import Abilities
from ssljax.core.fit import Fit, has_failed
from ssljax.core.learner import labeling
from ssljax.core.loop import Step
from ssljax.core.model import Model
from ssljax.core.rows import Rows
from ssljax.estimate.proportions import hold_proportions
from ssljax.semi.guide import Guide, progress_of, unlabeled_weights
from ssljax.semi.safeguard import Method, SafeLearner
from ssljax.semi.views import (
    Bases,
    MultiViewLearner,
    MultiViewModel,
    for_unlabeled_rows,
    logit_noise,
    product_logits,
)


class _Student(NamedTuple):
    """One view's model, and what it was taught."""

    model: Model
    logits: jax.Array  # [n, K]: its own scores of the training rows.
    noise: Real  # What divides them when it teaches.
    targets: jax.Array  # [n, K]: what it was fitted on.
    offsets: jax.Array  # [K]: what held those targets to the proportions.


class _Round(NamedTuple):
    students: list[_Student]
    first_proportions: jax.Array  # [K]: as the first models' lessons were held.


@pytree
class CoEM(MultiViewLearner, SafeLearner[_Round, MultiViewModel]):
    """Refit each view in turn on the soft labels that the other views give.

    In one round the first view teaches the second, and the second the first. With
    more views, each learns from the product of all the others, the first one last. The
    model is as in `CoTraining`.

    No objective falls; watch `history["target_change"]`, the mean total variation
    between the soft labels that a view is given in successive rounds. Without
    `class_proportions`, a weak view can pull every row into one class. With them,
    the first round divides a `NaiveBayes` teacher's logits by each row's length, as
    `CoTraining` does. Settings that are left open follow the data, and the teachers'
    logits are annealed, as :doc:`/defaults` describes.

    Attributes:
        base: A learner that takes soft targets, or a tuple with one for each view.
        num_views: If `x` is one matrix, its columns are dealt at random into this many
            views: by default 2, or one for each base.
        unlabeled_weight: As in `EM`, like `class_proportions`.
        max_steps: The most rounds after the fit on the labeled rows alone: 10, or 20
            with `textbook`.
        tol: Stop when the change in targets is at most this. 0 runs every round. Left
            open it is 1e-4; but if the weight is open too, every round is run.
        textbook: Nigam and Ghani's algorithm: a weight of 1, no annealing, no shares
            unless given, the base as it is, and no safeguard.
        safeguard: As in `EM`.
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
    unlabeled_weight: Real | None = settings.real(None, at_least=0)
    class_proportions: Proportions = settings.proportions("auto")
    max_steps: int | None = settings.integer(None, at_least=0)
    tol: Real | None = settings.real(None, at_least=0)
    textbook: bool = settings.flag(False)
    safeguard: bool | None = settings.choice(None, False, True)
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
            refits=self._refits,
        )

    def _settled(self) -> Self:
        if self.textbook:
            return self._filled(
                unlabeled_weight=1.0, class_proportions=None, max_steps=20
            )
        return self._filled(max_steps=10).replace(base=for_unlabeled_rows(self.base))

    def _method(
        self, data: Rows, key: jax.Array, guide: Guide
    ) -> Method[_Round, MultiViewModel]:
        schema, rounds = data.schema, self._rounds
        per_view, data, column_view, key = self._in_views(data, key)
        unlabeled, no_offsets = unlabeled_weights(data), jnp.zeros(len(data.classes))

        def student_of(
            model: Model,
            view: int,
            number: Count,
            targets: jax.Array,
            offsets: jax.Array,
        ) -> _Student:
            x = matrix.views(data.x)[view]
            # Held proportions turn a poor first ranking into wrong labels for good.
            # The first view teaches from round 0, and the others from round 1.
            is_noisy = guide.holds_shares & (number <= min(view, 1))
            noise = jnp.where(is_noisy, logit_noise(model, x), 1)
            return _Student(model, model.logits(x), noise, targets, offsets)

        def logits(state: _Round) -> jax.Array:
            return product_logits([student.logits for student in state.students])

        def lesson(
            teachers: list[_Student], state: _Round, offsets: jax.Array, number: Count
        ) -> tuple[jax.Array, jax.Array]:
            """Targets from the teachers' product, and the offsets that held them."""
            scores = product_logits(
                [times_log(1 / each.noise, each.logits) for each in teachers]
            )
            progress = progress_of(number, rounds)
            if not self.textbook:
                scores = times_log(
                    1 / guide.temperature(scores, data, progress), scores
                )
            if guide.holds_shares:
                first = state.first_proportions
                shares = guide.later_shares(first, logits(state), data, progress)
                scores, offsets = hold_proportions(scores, unlabeled, shares, offsets)
            return labeling(scores, data), offsets

        def init() -> Step[_Round]:
            fit = per_view.train(data, key)
            students = [
                student_of(model, view, 0, data.targets, no_offsets)
                for view, model in enumerate(fit.model.parts)
            ]
            first = product_logits([student.logits for student in students])
            return Step(
                _Round(students, guide.first_shares(first, data)),
                {"target_change": jnp.zeros((), unlabeled.dtype)},
                failed=has_failed(fit.status),
            )

        def step(previous: _Round, number: jax.Array) -> Step[_Round]:
            students = list(previous.students)
            failed, moved = jnp.array(False), jnp.zeros(())
            progress = progress_of(number, rounds)
            factor = guide.unlabeled_weight(self.unlabeled_weight, progress)
            weight = data.weight * jnp.where(data.labeled, 1, factor)
            for view in [*range(1, len(students)), 0]:
                student, others = students[view], students[:view] + students[view + 1 :]
                targets, offsets = lesson(others, previous, student.offsets, number)
                rows = data.replace(targets=targets, weight=weight)
                fit = per_view.train_view(view, rows, key, student.model)
                students[view] = student_of(fit.model, view, number, targets, offsets)
                failed |= has_failed(fit.status)
                moved += unlabeled @ jnp.abs(targets - student.targets).sum(1) / 2
            change = safe_divide(moved, len(students) * unlabeled.sum())
            tol = 1e-4 if self.tol is None else self.tol
            converged = (change <= tol) & (tol > 0)
            if self.unlabeled_weight is None and self.tol is None:
                converged = number >= rounds
            current = previous._replace(students=students)
            return Step(current, {"target_change": change}, converged, failed)

        def finish(loop: Fit[_Round]) -> Fit[MultiViewModel]:
            state = loop.model
            parts = tuple(student.model for student in state.students)
            model = MultiViewModel(parts, column_view, schema=schema)
            if guide.given is None:
                return loop.with_model(model, labeling(logits(state), data))
            targets, _ = lesson(state.students, state, no_offsets, rounds)
            return loop.with_model(model, targets)

        return Method(init, step, finish, logits)
