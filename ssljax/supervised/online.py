"""Linear learners that update on one row at a time: perceptron, PA and MIRA."""

import abc
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ssljax._base import settings
from ssljax._base.numerics import safe_divide
from ssljax._base.pytree import pytree
from ssljax._base.settings import Real
from ssljax._linalg import matrix
from ssljax._linalg.rows import MatrixRows, item, with_item
from ssljax._runtime.derivatives import lane_by_lane
from ssljax.core.abilities import Abilities, usual_steps
from ssljax.core.fit import Fit
from ssljax.core.learner import Learner, supervised_fit
from ssljax.core.loop import Rounds, Step
from ssljax.core.rows import Rows
from ssljax.supervised.linear import (
    LinearModel,
    free_columns,
    linear_model,
    margin_sharpness,
)
from ssljax.supervised.updates import perceptron_step, smallest_step
from ssljax.supervised.visits import Visits

_FEW_UPDATES = 4  # With fewer for each class, one of them may have had just one.
_Linear = tuple[jax.Array, jax.Array]  # The weights and the intercept.


class _Visit(NamedTuple):
    """What an update rule sees of one row."""

    scores: jax.Array  # [K]; with two classes, (-h, h).
    targets: jax.Array  # [K]
    seen: jax.Array  # [K]: which classes have a labeled row.
    weight: jax.Array
    heaviest: jax.Array  # The largest weight of any labeled row.
    squared_norm: jax.Array  # With 1 for the intercept.

    def against_rivals(self, step_size: Callable[[jax.Array], jax.Array]) -> jax.Array:
        """Move each true class up and the best other one down, by `step_size(lead)`."""
        classes = jnp.arange(len(self.scores))
        scores = jnp.where(self.seen, self.scores, -jnp.inf)
        is_first = classes == scores.argmax()
        others = jnp.where(is_first, -jnp.inf, scores)
        is_second = classes == others.argmax()
        lead = self.scores - jnp.where(is_first, others.max(), scores.max())
        up = self.targets * step_size(lead)
        up_first, up_others = (jnp.where(m, up, 0).sum() for m in (is_first, ~is_first))
        return up - is_first * up_others - is_second * up_first

    def mistake(self) -> jax.Array:
        """The weight of the row's labels that do not have the strictly best score."""
        scores = jnp.where(self.seen, self.scores, -jnp.inf)
        is_best = scores == scores.max()
        wrong = ~is_best | (is_best.sum() > 1)
        return self.weight * jnp.where(wrong, self.targets, 0).sum()


class _State(NamedTuple):
    weights: jax.Array  # As `MatrixRows.orient` lays them out.
    intercept: jax.Array
    # For averaging, [n, K]: each row's steps, times the share of visits they last for.
    lasting_steps: jax.Array | None
    visits: Visits


class _Epoch(NamedTuple):
    """How far an epoch has come, and what it has learned and counted."""

    position: jax.Array
    weights: jax.Array
    intercept: jax.Array
    lasting_steps: jax.Array | None
    mistakes: jax.Array
    updates: jax.Array


@pytree
class OnlineLearner(Learner[LinearModel]):
    """Starts from zero, and applies an update rule to each labeled row in turn."""

    _: KW_ONLY
    max_steps: int = settings.integer(10)
    shuffle: bool = settings.flag(True)
    intercept: bool = settings.flag(True)
    progress: bool = settings.flag(False)

    @property
    def abilities(self) -> Abilities:
        passes = usual_steps(self.max_steps)
        return Abilities(may_pad=True, may_narrow=True, passes=passes)

    @abc.abstractmethod
    def _steps(self, visit: _Visit) -> jax.Array:
        """The multiple of the row that each class's weights gain, `[K]`."""

    @abc.abstractmethod
    def _gap(self, model: LinearModel, data: Rows) -> Real:
        """The lead in score that counts as being on the margin."""

    @property
    def _averages(self) -> bool:
        return False

    @property
    def _learns_from_mistakes_only(self) -> bool:
        return False

    def train(self, data: Rows, key: jax.Array) -> Fit[LinearModel]:
        return self._finish(data, lane_by_lane(_run)(self, data, key))

    def rounds(self, data: Rows, key: jax.Array) -> Rounds[_State, LinearModel]:
        return _epochs(self, data, key).then(lambda loop: self._finish(data, loop))

    def _finish(self, data: Rows, loop: Fit[_Linear]) -> Fit[LinearModel]:
        weights, intercept = loop.model
        model = linear_model(weights, intercept, data, sharpness=1.0)
        sharpness = margin_sharpness(len(data.classes), self._gap(model, data))
        # The weights are a sum of the rows that made an update.
        is_few = loop.history["updates"].sum() < _FEW_UPDATES * len(data.classes)
        model = model.replace(
            sharpness=model.sharpness * sharpness, has_lone_label=is_few
        )
        return supervised_fit(model, data, loop)


def _run(learner: OnlineLearner, data: Rows, key: jax.Array) -> Fit[_Linear]:
    title = type(learner).__name__ if learner.progress else None
    return _epochs(learner, data, key).run(learner.max_steps, progress=title)


def _epochs(
    learner: OnlineLearner, data: Rows, key: jax.Array
) -> Rounds[_State, _Linear]:
    rows = MatrixRows.of(data.x)
    weight = jnp.where(data.labeled, data.weight, 0)
    squared_norms = matrix.squared(data.x).sum(1) + learner.intercept

    # argmax gives a tie to the lowest position. Ordering the classes by their first
    # row keeps the result from depending on their names.
    classes = jnp.arange(len(data.classes))
    if len(classes) > 2:
        classes = jnp.argsort((data.targets * (weight > 0)[:, None]).argmax(0))
    targets = data.targets[:, classes]
    seen, heaviest = weight @ targets > 0, weight.max()
    is_plain = ((targets > 0).sum(1) == 1) & jnp.isfinite(squared_norms)
    sure_labels = jnp.where(is_plain, targets.argmax(1), -1)

    def epoch(state: _State, number: jax.Array) -> Step[_State]:
        visits = state.visits.shuffle() if learner.shuffle else state.visits

        def visit(carry: _Epoch) -> _Epoch:
            position, weights, intercept, lasting_steps, mistakes, updates = carry

            def scored(position: jax.Array) -> tuple[jax.Array, jax.Array]:
                scores = rows.dot(item(visits.order, position), weights) + intercept
                is_pair = len(classes) == 2
                return position, jnp.hstack([-scores, scores]) if is_pair else scores

            def is_right(at: tuple[jax.Array, jax.Array]) -> jax.Array:
                label = item(sure_labels, item(visits.order, at[0]))
                own = item(at[1], label)
                is_beaten = (at[1] < own) | (jnp.arange(len(classes)) == label)
                is_fine = is_beaten & jnp.isfinite(at[1]) & (label >= 0)
                return is_fine.all() & (at[0] + 1 < visits.size)

            position, scores = scored(position)
            if learner._learns_from_mistakes_only:  # Pass over the rows it gets right.
                position, scores = jax.lax.while_loop(
                    is_right, lambda at: scored(at[0] + 1), (position, scores)
                )
            row = item(visits.order, position)
            current = _Visit(
                scores=scores,
                targets=item(targets, row),
                seen=seen,
                weight=item(weight, row),
                heaviest=heaviest,
                squared_norm=item(squared_norms, row),
            )
            steps = free_columns(learner._steps(current))
            steps = jnp.where(current.squared_norm > 0, steps, 0)
            if lasting_steps is not None:
                elapsed = (number - 1 + position / visits.size) / learner.max_steps
                total = item(lasting_steps, row) + jnp.maximum(1 - elapsed, 0) * steps
                lasting_steps = with_item(lasting_steps, row, total)
            weights = rows.add(row, weights, steps)
            intercept += learner.intercept * steps
            # An overflow would otherwise pass for a row that needs no update.
            overflow = ~jnp.isfinite(scores + current.squared_norm).all()
            mistakes += jnp.where(overflow, jnp.nan, current.mistake())
            updates += (steps != 0).any()
            return _Epoch(
                position + 1, weights, intercept, lasting_steps, mistakes, updates
            )

        zero = jnp.int32(0)
        start = _Epoch(zero, *state[:3], jnp.zeros_like(heaviest), zero)
        end = jax.lax.while_loop(lambda at: at.position < visits.size, visit, start)
        state = _State(end.weights, end.intercept, end.lasting_steps, visits)
        metrics = {"objective": end.mistakes, "updates": end.updates}
        return Step(state, metrics, converged=end.updates == 0)

    def init() -> Step[_State]:
        no_steps = jnp.zeros_like(free_columns(targets))
        zeros = jnp.zeros((data.x.shape[1], no_steps.shape[1]), no_steps.dtype)
        start = _State(
            weights=rows.orient(zeros),
            intercept=zeros[0],
            lasting_steps=no_steps if learner._averages else None,
            visits=Visits.of(weight > 0, key),
        )
        return Step(start, {"objective": weight.sum(), "updates": jnp.int32(0)})

    def finish(loop: Fit[_State]) -> Fit[_Linear]:
        weights, intercept, lasting_steps, _ = loop.model
        weights = rows.orient(weights)
        if lasting_steps is not None:
            weights = data.x.T @ lasting_steps
            intercept = learner.intercept * lasting_steps.sum(0)
        if len(classes) > 2:
            places = jnp.argsort(classes)
            weights, intercept = weights[:, places], intercept[places]
        return loop.with_model((weights, intercept), loop.targets)

    return Rounds(init, epoch, finish)


@pytree
class Perceptron(OnlineLearner):
    r"""The perceptron, averaged or plain.

    Let :math:`r` be the best-scoring class other than the row's own, :math:`y`. If it
    scores at least as high, a row :math:`x` of weight :math:`\beta` makes the update

    .. math:: w_y \mathrel{+}= \beta x, \qquad w_r \mathrel{-}= \beta x.

    A soft target makes the expected update. There is no learning rate: from a start at
    zero, it would only scale the scores. A row that leads by the mean lead of the
    labeled rows gets probability 0.9.

    `history["objective"]` is the weight of each epoch's mistakes, and
    `history["updates"]` counts the rows that changed the model. An epoch without any
    ends the fit as `CONVERGED`; `MAX_STEPS` is the usual end on noisy data.

    Attributes:
        averaged: Return the mean of the weights after every visit of all `max_steps`
            epochs, which is steadier than the last weights.
        max_steps: The number of epochs.
        shuffle: Visit the rows in a fresh order each epoch, not in the order given.
        intercept: Learn an intercept, as the weight of a constant feature 1.
        progress: Show a progress bar.

    Examples:
        >>> data = Data.from_labels([[1, 0], [0, 1]], ["spam", "ham"])
        >>> Perceptron().fit(data).model.predict([[3, 1]]).tolist()
        ['spam']

    References:
        Rosenblatt (1958), The perceptron. Collins (2002), Discriminative training
        methods for hidden Markov models.
    """

    _: KW_ONLY
    averaged: bool = settings.flag(True)

    @property
    def _averages(self) -> bool:
        return self.averaged

    @property
    def _learns_from_mistakes_only(self) -> bool:
        return True

    def _steps(self, visit: _Visit) -> jax.Array:
        return visit.against_rivals(lambda lead: perceptron_step(lead, visit.weight))

    def _gap(self, model: LinearModel, data: Rows) -> Real:
        scores = model.logits(data.x)
        is_first = jnp.arange(scores.shape[1]) == scores.argmax(1, keepdims=True)
        lead = scores.max(1) - jnp.where(is_first, -jnp.inf, scores).max(1)
        weight = jnp.where(data.labeled, data.weight, 0)
        gap = safe_divide(weight, weight.sum()) @ jnp.where(weight > 0, lead, 0)
        return jnp.where((gap > 0) & (gap < jnp.inf), gap, 1)


@pytree
class _SmallestStepLearner(OnlineLearner):
    """Takes the smallest step that gives a row margin 1, up to a limit."""

    _: KW_ONLY
    aggressiveness: Real = settings.real(1.0, above=0)
    weighting: str = settings.choice("step", "cost")

    def _step_size(
        self, visit: _Visit, margin: jax.Array, curvature: jax.Array, variant: str
    ) -> jax.Array:
        """`curvature` is what a step of 1 adds to the margin."""
        return smallest_step(
            1 - margin,
            curvature,
            weight=visit.weight,
            heaviest=visit.heaviest,
            aggressiveness=self.aggressiveness,
            weighting=self.weighting,
            variant=variant,
        )


@pytree
class PassiveAggressive(_SmallestStepLearner):
    r"""Passive-aggressive learning, one class against the rest.

    A row with sign :math:`y = \pm 1` and hinge loss :math:`\ell` adds
    :math:`\tau y x` to the weights, where PA, PA-I and PA-II take

    .. math::
        \tau = \frac{\ell}{\|x\|^2}, \qquad
        \min\left(C, \frac{\ell}{\|x\|^2}\right), \qquad
        \frac{\ell}{\|x\|^2 + 1 / (2C)}.

    A soft target makes the expected update. `history` is as for `Perceptron`.

    Attributes:
        variant: `"PA-I"`, `"PA-II"`, or `"PA"`, which has no limit and so follows
            every wrong label.
        aggressiveness: :math:`C`. Lower it for noisy labels.
        weighting: How a row's weight :math:`\beta` acts. `"step"` multiplies
            :math:`\tau` by :math:`\beta / \max(1, \max \beta)`, so that no step
            overshoots. `"cost"` replaces :math:`C` by :math:`\beta C`; for PA-I that
            equals :math:`\beta` visits in a row, and PA ignores it.
        max_steps: The number of epochs.
        shuffle: Visit the rows in a fresh order each epoch, not in the order given.
        intercept: Learn an intercept, as the weight of a constant feature 1.
        progress: Show a progress bar.

    Examples:
        >>> data = Data.from_labels([[1, 0], [0, 1]], ["spam", "ham"])
        >>> PassiveAggressive().fit(data).model.predict([[3, 1]]).tolist()
        ['spam']

    References:
        Crammer, Dekel, Keshet, Shalev-Shwartz and Singer (2006), Online
        passive-aggressive algorithms.
    """

    _: KW_ONLY
    variant: str = settings.choice("PA-I", "PA-II", "PA")

    def _steps(self, visit: _Visit) -> jax.Array:
        up, down = (
            self._step_size(visit, margin, visit.squared_norm, self.variant)
            for margin in (visit.scores, -visit.scores)
        )
        steps = visit.targets * up - (1 - visit.targets) * down
        return jnp.where(visit.seen, steps, 0)

    def _gap(self, model: LinearModel, data: Rows) -> Real:
        return 2.0


@pytree
class MIRA(_SmallestStepLearner):
    r"""The margin-infused relaxed algorithm, against the best wrong class.

    With :math:`r` the best-scoring class other than the row's own, :math:`y`,

    .. math::
        \tau = \min\left(C, \frac{\max(0, 1 - (w_y - w_r) \cdot x)}{2 \|x\|^2}\right),
        \qquad w_y \mathrel{+}= \tau x, \qquad w_r \mathrel{-}= \tau x.

    A soft target makes the expected update. `history` is as for `Perceptron`.

    Attributes:
        aggressiveness: :math:`C`. Lower it for noisy labels.
        weighting: `"step"` or `"cost"`, as for `PassiveAggressive`.
        max_steps: The number of epochs.
        shuffle: Visit the rows in a fresh order each epoch, not in the order given.
        intercept: Learn an intercept, as the weight of a constant feature 1.
        progress: Show a progress bar.

    Examples:
        >>> data = Data.from_labels([[1, 0], [0, 1], [-1, -1]], ["a", "b", "c"])
        >>> MIRA().fit(data).model.predict([[0, 2], [-2, -1]]).tolist()
        ['b', 'c']

    References:
        Crammer and Singer (2003), Ultraconservative online algorithms for multiclass
        problems.
    """

    def _steps(self, visit: _Visit) -> jax.Array:
        return visit.against_rivals(
            lambda lead: self._step_size(visit, lead, 2 * visit.squared_norm, "PA-I")
        )

    def _gap(self, model: LinearModel, data: Rows) -> Real:
        return 1.0
