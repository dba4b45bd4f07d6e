"""The variant of Yarowsky's algorithm that is coordinate descent on an objective."""

from collections.abc import Iterable
from dataclasses import KW_ONLY
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ssljax._base import settings, stored
from ssljax._base.checks import Requirement
from ssljax._base.numerics import safe_divide, safe_log
from ssljax._base.pytree import pytree, static
from ssljax._base.settings import Real
from ssljax._linalg import matrix
from ssljax._linalg.matrix import Matrix
from ssljax.core.abilities import Abilities, usual_steps
from ssljax.core.encoders import FormKind
from ssljax.core.fit import Fit
from ssljax.core.loop import Step
from ssljax.core.model import Model
from ssljax.core.rows import Rows
from ssljax.core.trainer import IterativeLearner, Trainer
from ssljax.objectives.bregman import Psi, psi_entropy, psi_slope, square
from ssljax.objectives.yarowsky import objective_by_feature
from ssljax.semi.discourse import group_totals, one_sense_per_discourse

# Stands for an infinite slope. A row's worth of them still has a finite sum.
_VERTICAL = 1e25
_SMOOTHING_IF_VERTICAL = 0.1


def _function(name: str, value: object) -> Psi:
    if not callable(value):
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
class ModifiedYarowsky(IterativeLearner[_Round, FeatureVoteModel]):
    r"""Coordinate descent on `objectives.yarowsky_objective`, with no threshold.

    Unlabeled rows start with uniform labels :math:`\phi`. A round has two half-steps:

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
        max_steps: The most rounds.
        progress: Show a progress bar.

    Examples:
        >>> x = [[1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 0, 1]]
        >>> data = Data.from_labels(x, ["a", None, None, "b"])
        >>> ModifiedYarowsky().fit(data).targets.argmax(1).tolist()
        [0, 0, 0, 1]

    References:
        Abney (2004), Understanding the Yarowsky algorithm. Haffari and Sarkar (2007),
        Analysis of semi-supervised learning with the Yarowsky algorithm.
    """

    psi: Psi = settings.setting(square, _function, is_static=True)
    _: KW_ONLY
    smoothing: Real | None = settings.real(None, at_least=0)
    max_steps: int = settings.integer(200)
    progress: bool = settings.flag(False)

    @property
    def abilities(self) -> Abilities:
        return Abilities(
            uses_unlabeled=True,
            ignores_units=True,
            may_pad=True,
            passes=usual_steps(self.max_steps),
        )

    def requirements(self, data: Rows) -> Iterable[Requirement]:
        slopes = psi_slope(jnp.linspace(0, 1, 17), self.psi)
        yield Requirement(
            (jnp.diff(slopes) > 0).all(),
            "psi must be strictly convex on [0, 1], but its slope does not rise. "
            "Use objectives.square or objectives.xlogx, or check the sign of yours.",
        )
        is_bounded = jnp.isfinite(psi_entropy(jnp.array([0.0, 1.0]), self.psi))
        yield Requirement(
            is_bounded | (self._smoothing() > 0),
            "psi is infinite at 0 or 1, so with smoothing=0 the objective has no "
            "minimum. Make smoothing positive.",
        )

    @property
    def preferred_form(self) -> FormKind:
        return "counts"

    def _trainer(self, data: Rows, key: jax.Array) -> Trainer[_Round, FeatureVoteModel]:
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
            return (1 + smoothing) * objective_by_feature(mass, best, theta, self.psi)

        def init() -> Step[_Round]:
            phi = jnp.where(data.labeled[:, None], data.targets, uniform)
            theta = jnp.full((x.shape[1], len(data.classes)), uniform, phi.dtype)
            start = _Round(theta, jnp.zeros_like(theta), phi, best_theta(phi))
            first = objective(start.best_theta, theta)
            return Step(start, {"objective_after_theta": first, "objective": first})

        def step(previous: _Round, _: jax.Array) -> Step[_Round]:
            theta = previous.best_theta
            slopes = jnp.clip(psi_slope(theta, self.psi), -_VERTICAL, _VERTICAL)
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
            theta, slopes, phi, _ = loop.model
            averages = getattr(self.psi, "func", None) is square.func
            model = FeatureVoteModel(theta, slopes, averages, schema=data.schema)
            return loop.with_model(model, phi)

        return Trainer(init, step, finish)

    def _smoothing(self) -> Real:
        if self.smoothing is not None:
            return self.smoothing
        is_vertical = jnp.isinf(psi_slope(jnp.array([0.0, 1.0]), self.psi)).any()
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
