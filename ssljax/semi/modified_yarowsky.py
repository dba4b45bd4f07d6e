"""The variant of Yarowsky's algorithm in which all of a row's features vote."""

from collections.abc import Iterable
from dataclasses import KW_ONLY
from typing import NamedTuple, Self, cast

import jax
import jax.numpy as jnp

from ssljax._base import settings, stored
from ssljax._base.checks import Requirement
from ssljax._base.numerics import safe_divide, safe_log
from ssljax._base.pytree import pytree, static
from ssljax._base.settings import Proportions, Real
from ssljax._linalg import matrix
from ssljax._linalg.matrix import Matrix
from ssljax.core.abilities import Abilities
from ssljax.core.encoders import FormKind
from ssljax.core.fit import Fit
from ssljax.core.learner import labeling
from ssljax.core.loop import Step
from ssljax.core.model import Model
from ssljax.core.rows import Rows
from ssljax.estimate.proportions import proportion_requirements
from ssljax.objectives.bregman import Psi, psi_entropy, psi_slope, square
from ssljax.objectives.yarowsky import objective_by_feature
from ssljax.semi.discourse import group_totals, one_sense_per_discourse
from ssljax.semi.guide import Guide
from ssljax.semi.pooled_votes import CREDIT, ROUNDS, Votes, survey, voting
from ssljax.semi.safeguard import Method, SafeLearner
from ssljax.supervised.decision_list import DecisionList

# Stands for an infinite slope. A row's worth of them still has a finite sum.
_VERTICAL = 1e25
_SMOOTHING_IF_VERTICAL = 0.1


def _function(name: str, value: object) -> Psi | None:
    if value is not None and not callable(value):
        raise TypeError(
            f"{name} must be a function of a scalar, such as objectives.square or "
            f"objectives.xlogx; got {value!r}."
        )
    return value


@pytree
class FeatureVoteModel(Model):
    """Every feature of a row votes on its class.

    Attributes:
        theta: The label distribution that each feature predicts, `[d, K]`.
        slopes: ψ′ of `theta`. A row takes the class with the largest sum of these.
        averages: Whether probabilities are the mean of `theta` over a row's features,
            rather than the softmax of that sum.
    """

    stored_as = "feature_vote"

    theta: jax.Array = stored.reals("d K")
    slopes: jax.Array = stored.reals("d K")
    averages: bool = static()

    may_pad = True

    def logits(self, x: Matrix) -> jax.Array:
        if not self.averages:
            return matrix.binarize(x) @ self.slopes
        votes = matrix.binarize(x) @ self.theta
        return safe_log(jnp.where(votes.any(1, keepdims=True), votes, 1))


class _Round(NamedTuple):
    theta: jax.Array  # [d, K]
    slopes: jax.Array  # [d, K]
    phi: jax.Array  # [n, K]
    best_theta: jax.Array  # [d, K]: the optimum for `phi`, and so the next `theta`.


@pytree
class ModifiedYarowsky(SafeLearner[_Round | Votes, Model]):
    r"""Label each row by the votes of all its features, count them again, and repeat.

    **By default** the labels :math:`\phi` are soft, and start with the seeds alone.
    With :math:`n_f` the weight of the rows that have feature :math:`f`, and sums over
    the rows :math:`z` other than :math:`x`, the votes of row :math:`x` are

    .. math::
        v_{xj} \propto \sum_{f \in F_x} \frac{1}{n_f + 1}
        \frac{\sum_{z : f \in F_z} w_z \phi_{zj}}{\sum_z w_z \phi_{zj}}

    Scaled to a deviation of 2 and shifted to hold the class proportions, they are the
    logits :math:`s` of the next :math:`\phi`. The model's logits are
    :math:`(1 - \kappa) s + (1 + 2 \kappa) r`, where :math:`r` is the log-odds of the
    seeds' `DecisionList`, and :math:`\kappa` is Cohen's, of the two. The history is as
    in `Yarowsky`.

    **With** `textbook`, `psi` **or** `smoothing` it is coordinate descent on
    `objectives.yarowsky_objective`. Unlabeled rows start with uniform labels, and a
    round has two half-steps:

    .. math::
        \theta_f = \operatorname{mean}_{x : f \in F_x} \phi_x, \qquad
        \phi_x = \operatorname{one\,hot} \arg\max_j \sum_{f \in F_x} \psi'(\theta_{fj})

    A row keeps its :math:`\phi_x` if that is already optimal. Neither half-step raises
    the objective, and the loop ends at a coordinate-wise minimum. That need not be a
    good classifier: the objective favors labelings in which nearly all rows agree.

    `fit.targets` is :math:`\phi` and `fit.model.theta` is :math:`\theta`. In round `t`,
    `history["objective_after_theta"][t]` follows the first half-step and
    `history["objective"][t]` the second. Entry 0 of both has uniform :math:`\theta`.

    If the data has groups, the unlabeled rows of a group share one :math:`\phi`: the
    majority label of its labeled rows, or else the best one for the group as a whole.

    Attributes:
        psi: A convex function of a scalar. `objectives.square` predicts the mean of
            :math:`\theta_f` over a row's features. Any other predicts the softmax of
            the sum above, which for `objectives.xlogx` is their normalized product.
        smoothing: :math:`\delta` in :math:`(\theta_f + \delta / K) / (1 + \delta)`. It
            adds :math:`\delta` times the objective of uniform labels to the objective.
            By default 0, or 0.1 if the slope of `psi` is infinite at 0 or 1.
        class_proportions: For the default votes, as in `Yarowsky`.
        max_steps: The most rounds: 10, or 200 of descent.
        textbook: The sources' algorithm: descent, by default with `objectives.square`,
            and no safeguard.
        safeguard: Whether to roll back the rounds that do harm; see :doc:`/defaults`.
        progress: Show a progress bar.

    Examples:
        >>> x = [[1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 0, 1]]
        >>> data = Data.from_labels(x, ["a", None, None, "b"])
        >>> ModifiedYarowsky(textbook=True).fit(data).targets.argmax(1).tolist()
        [0, 0, 0, 1]

    References:
        Abney (2004), Understanding the Yarowsky algorithm. Haffari and Sarkar (2007),
        Analysis of semi-supervised learning with the Yarowsky algorithm.
    """

    psi: Psi | None = settings.setting(None, _function, is_static=True)
    _: KW_ONLY
    smoothing: Real | None = settings.real(None, at_least=0)
    class_proportions: Proportions = settings.proportions("auto")
    max_steps: int | None = settings.integer(None)
    textbook: bool = settings.flag(False)
    safeguard: bool | None = settings.choice(None, False, True)
    progress: bool = settings.flag(False)

    @property
    def abilities(self) -> Abilities:
        return Abilities(
            uses_unlabeled=True,
            ignores_units=True,
            may_pad=True,
            passes=self._refits,
        )

    def __post_init__(self) -> None:
        super().__post_init__()
        shares = self.class_proportions
        is_open = shares is None or (isinstance(shares, str) and shares == "auto")
        if self._descends and not is_open:
            raise ValueError(
                "class_proportions has no effect with textbook, psi or smoothing, "
                "since the descent holds no shares. Leave out one or the other."
            )

    def requirements(self, data: Rows) -> Iterable[Requirement]:
        if not self._descends:
            yield from proportion_requirements(self.class_proportions, data)
            return
        slopes = psi_slope(jnp.linspace(0, 1, 17), self._psi)
        yield Requirement(
            (jnp.diff(slopes) > 0).all(),
            "psi must be strictly convex on [0, 1], but its slope does not rise. "
            "Use objectives.square or objectives.xlogx, or check the sign of yours.",
        )
        is_bounded = jnp.isfinite(psi_entropy(jnp.array([0.0, 1.0]), self._psi))
        yield Requirement(
            is_bounded | (self._smoothing() > 0),
            "psi is infinite at 0 or 1, so with smoothing=0 the objective has no "
            "minimum. Make smoothing positive.",
        )

    def baseline(self) -> DecisionList:
        return DecisionList()

    @property
    def preferred_form(self) -> FormKind:
        return "counts"

    @property
    def _descends(self) -> bool:
        return self.textbook or self.psi is not None or self.smoothing is not None

    @property
    def _psi(self) -> Psi:
        return square if self.psi is None else self.psi

    @property
    def _credit(self) -> float:
        return CREDIT if not self._descends else 0.0

    def _settled(self) -> Self:
        return self._filled(max_steps=200 if self._descends else ROUNDS)

    def _guide(self, data: Rows, key: jax.Array) -> Guide:
        return survey(data, self.class_proportions, key)

    def _method(
        self, data: Rows, key: jax.Array, guide: Guide
    ) -> Method[_Round | Votes, Model]:
        method = (
            self._descent(data)
            if self._descends
            else voting(self.baseline(), data, key, guide, rounds=self._rounds)
        )
        # A method is only ever handed its own states.
        return cast(Method[_Round | Votes, Model], method)

    def _descent(self, data: Rows) -> Method[_Round, FeatureVoteModel]:
        x, smoothing = matrix.binarize(data.x), self._smoothing()
        if data.groups is not None:
            data = data.replace(targets=one_sense_per_discourse(data.targets, data))
        uniform = 1 / len(data.classes)
        mass = x.T @ data.weight
        lengths = x.sum(1)[:, None]

        def best_theta(phi: jax.Array) -> jax.Array:
            totals = x.T @ (data.weight[:, None] * phi)
            # Divided by their own sum, the totals of a pure feature give exactly 1.
            mean = safe_divide(totals, totals.sum(1, keepdims=True))
            smoothed = (mean + smoothing * uniform) / (1 + smoothing)
            return jnp.where(mass[:, None] > 0, smoothed, uniform)

        def objective(best: jax.Array, theta: jax.Array) -> jax.Array:
            return (1 + smoothing) * objective_by_feature(mass, best, theta, self._psi)

        def slopes_of(theta: jax.Array) -> jax.Array:
            return jnp.clip(psi_slope(theta, self._psi), -_VERTICAL, _VERTICAL)

        def model_of(state: _Round) -> FeatureVoteModel:
            averages = getattr(self._psi, "func", None) is square.func
            theta, slopes = state.theta, state.slopes
            return FeatureVoteModel(theta, slopes, averages, schema=data.schema)

        def init() -> Step[_Round]:
            phi = jnp.where(data.labeled[:, None], data.targets, uniform)
            best = best_theta(phi)
            first = objective(best, jnp.full_like(best, uniform))
            # The model of round 0 is what the seeds alone say.
            start = _Round(best, slopes_of(best), phi, best)
            return Step(start, {"objective_after_theta": first, "objective": first})

        def step(previous: _Round, _: jax.Array) -> Step[_Round]:
            theta = previous.best_theta
            slopes = slopes_of(theta)
            steepest = jnp.where(abs(slopes) < _VERTICAL, abs(slopes), 0).max()
            rounding = 4 * jnp.finfo(theta.dtype).eps * steepest * lengths
            phi = _best_phi(previous.phi, x @ slopes, rounding, data)
            current = _Round(theta, slopes, phi, best_theta(phi))
            metrics = {
                "objective_after_theta": objective(theta, theta),
                "objective": objective(current.best_theta, theta),
            }
            moved = (phi != previous.phi).any(1) & (data.weight > 0)
            return Step(current, metrics, converged=~moved.any())

        def finish(loop: Fit[_Round]) -> Fit[FeatureVoteModel]:
            model = model_of(loop.model)
            first = labeling(model.logits(x), data)
            phi = jnp.where(loop.num_steps > 0, loop.model.phi, first)
            return loop.with_model(model, phi)

        return Method(init, step, finish, lambda state: model_of(state).logits(x))

    def _smoothing(self) -> Real:
        if self.smoothing is not None:
            return self.smoothing
        is_vertical = jnp.isinf(psi_slope(jnp.array([0.0, 1.0]), self._psi)).any()
        return jnp.where(is_vertical, _SMOOTHING_IF_VERTICAL, 0.0)


def _best_phi(
    phi: jax.Array, scores: jax.Array, rounding: jax.Array, data: Rows
) -> jax.Array:
    """Move unlabeled rows to their best class, unless they are within `rounding`."""
    if data.groups is not None:
        own = jnp.hstack([scores, rounding])
        totals = group_totals(jnp.where(data.labeled[:, None], 0, own), data)
        # Where a whole group is absent, each row is labeled as a new row would be.
        totals = jnp.where(totals.any(1, keepdims=True), totals, own)
        scores, rounding = totals[:, :-1], totals[:, -1:]
    is_best = scores >= scores.max(1, keepdims=True) - rounding
    stays = (is_best | (phi == 0)).all(1) | data.labeled
    vertex = jax.nn.one_hot(is_best.argmax(1), phi.shape[1], dtype=phi.dtype)
    return jnp.where(stays[:, None], phi, vertex)
