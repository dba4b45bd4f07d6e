"""The semi-supervised support vector machine."""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from ssljax._base import settings
from ssljax._base.checks import Requirement
from ssljax._base.numerics import materialize, safe_divide
from ssljax._base.pytree import pytree
from ssljax._base.settings import Proportions, Rate, Real
from ssljax.core.abilities import Abilities, usual_steps
from ssljax.core.fit import Fit, Status, has_failed
from ssljax.core.learner import Learner, supervised_fit
from ssljax.core.loop import Step, iterate
from ssljax.core.minimize import Optimizer, check_optimizer, has_diverged, minimize
from ssljax.core.rows import Rows
from ssljax.estimate.proportions import proportion_requirements, resolve_proportions
from ssljax.objectives.s3vm import hat_loss, smooth_hat_loss, smooth_hinge_loss
from ssljax.supervised import linear_solver
from ssljax.supervised.centered import Centered
from ssljax.supervised.linear import (
    LinearModel,
    free_columns,
    linear_model,
    margin_sharpness,
)
from ssljax.supervised.linear_solver import LinearProblem

# The share of the unlabeled weight in each stage, from Gieseke et al. (2014).
_ANNEALING = (0.0, 1e-6, 1e-4, 0.01, 0.1, 0.5, 1.0)
_SHARPNESS = 20.0
# With nothing to anneal, the stages sharpen the hinge instead, to reach the SVM.
_SVM_SHARPNESS = (1.0, 5.0, 20.0, 100.0, 500.0, 2000.0, 10000.0)
_L2_PER_VARIANCE = 0.05


class _Mass(NamedTuple):
    """The weight of each row in the three terms of each one-vs-rest problem."""

    positive: jax.Array  # [n, k]
    negative: jax.Array  # [n, k]
    unlabeled: jax.Array  # [n, 1]


class _Stages(NamedTuple):
    """The latest solution, and for each class the best so far."""

    params: jax.Array  # [d + 1, k]
    best: jax.Array  # [d + 1, k]
    best_loss: jax.Array  # [k]
    best_converged: jax.Array  # [k]


@pytree
class S3VM(Learner[LinearModel]):
    r"""A linear SVM whose boundary also avoids the unlabeled rows.

    It lowers `objectives.s3vm_loss`, which is not convex, by solving its smooth form in
    seven stages while the unlabeled weight grows from 0, and keeps the stage whose
    exact loss is least. More than two classes are one-vs-rest. It helps when a sparse
    gap separates the classes, and hurts when the widest gap runs through them.

    `fit.num_steps` counts stages, and `history["objective"]` is the least exact loss so
    far. The status is `MAX_STEPS` if the stage that was kept ran out of steps.

    Attributes:
        unlabeled_weight: :math:`\lambda_1`. By default, the value at which the
            unlabeled rows together weigh as much as the labeled ones. At 0 they are
            ignored, balance included, and the model is the supervised SVM.
        l2: :math:`\lambda_2`. By default 0.05 times the total variance of the rows,
            weighted as in the loss, so that scaling `x` changes no prediction.
        class_proportions: The balance constraint: a class of share :math:`\rho` has
            mean score :math:`2 \rho - 1` on the unlabeled rows. `"labeled"` takes the
            shares from the labeled rows; `None` lets all rows fall on one side.
        optimizer: An optax optimizer or factory for each stage, in place of the
            built-in L-BFGS.
        learning_rate: A number or a schedule for a factory. Each stage starts it anew.
        max_steps: The most updates in each stage.
        tol: The stopping rule of each stage, as in `LogisticRegression`, or with an
            `optimizer` as in `minimize`.
        progress: Show a progress bar.

    Examples:
        >>> x = [[0.0], [1], [2], [3], [4], [9], [10], [11], [12], [13]]
        >>> y = ["a", None, None, None, None, "b", None, None, None, None]
        >>> S3VM().fit(Data.from_labels(x, y)).model.predict([[5.5], [7.5]]).tolist()
        ['a', 'b']

    References:
        Chapelle and Zien (2005), Semi-supervised classification by low density
        separation. Gieseke, Airola, Pahikkala and Kramer (2014), Fast and simple
        gradient-based optimization for semi-supervised support vector machines.
    """

    _: dataclasses.KW_ONLY
    unlabeled_weight: Real | None = settings.real(None, at_least=0)
    l2: Real | None = settings.real(None, above=0)
    class_proportions: Proportions = settings.proportions("labeled")
    optimizer: Optimizer | None = settings.setting(
        None, check_optimizer, is_static=True
    )
    learning_rate: Rate | None = settings.real(None, above=0, or_schedule=True)
    max_steps: int = settings.integer(200)
    tol: Real = settings.real(1e-3, at_least=0)
    progress: bool = settings.flag(False)

    @property
    def abilities(self) -> Abilities:
        return Abilities(
            uses_unlabeled=True,
            can_shard=True,
            may_pad=True,
            may_narrow=True,
            passes=usual_steps(self.max_steps),
        )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.optimizer is None and self.learning_rate is not None:
            raise ValueError(
                "learning_rate is set, but the built-in L-BFGS takes none. Also pass "
                "a factory, such as optimizer=optax.adam."
            )

    def requirements(self, data: Rows) -> Iterable[Requirement]:
        return proportion_requirements(self.class_proportions, data)

    def train(self, data: Rows, key: jax.Array) -> Fit[LinearModel]:
        mass = self._mass(data)
        has_unlabeled = mass.unlabeled.any()
        labeled = jnp.where(data.labeled, data.weight, 0)
        weight = labeled + mass.unlabeled[:, 0]
        # Centered on the unlabeled rows, their mean score is the last parameter.
        design = Centered.of(
            data.x, jnp.where(has_unlabeled, mass.unlabeled[:, 0], labeled)
        )
        spread = design.spread(weight)
        l2 = self.l2
        if l2 is None:
            variance = spread.sum() / weight.sum()
            l2 = _L2_PER_VARIANCE * jnp.where(variance == 0, 1, variance)
        scale = linear_solver.step_scale(spread, weight.sum(), l2)
        start = jnp.zeros((len(scale), mass.positive.shape[1]), scale.dtype)
        proportions = resolve_proportions(self.class_proportions, data)
        if proportions is not None:
            start = start.at[-1].set(2 * free_columns(proportions) - 1)
            scale = scale.at[-1].multiply(~has_unlabeled)

        def stage(state: _Stages, number: jax.Array) -> Step[_Stages]:
            share, svm_sharpness = jnp.array([_ANNEALING, _SVM_SHARPNESS])[
                :, number - 1
            ]
            loss = Partial(
                _smooth_loss,
                mass._replace(unlabeled=share * mass.unlabeled),
                jnp.where(has_unlabeled, _SHARPNESS, svm_sharpness),
            )
            is_last = number == len(_ANNEALING)
            fit = self._solve(LinearProblem(design, loss, l2, scale), state.params)
            exact = _exact_losses(mass, design, l2, fit.model)
            better = (exact <= state.best_loss) | (number == 1)
            converged = fit.status == Status.CONVERGED
            state = _Stages(
                params=fit.model,
                best=jnp.where(better, fit.model, state.best),
                best_loss=jnp.where(better, exact, state.best_loss),
                best_converged=jnp.where(better, converged, state.best_converged),
            )
            objective = state.best_loss.sum()
            return Step(
                state,
                {"objective": objective},
                converged=is_last & state.best_converged.all(),
                failed=has_failed(fit.status)
                | (is_last & has_diverged(objective, ceiling)),
            )

        exact = _exact_losses(mass, design, l2, materialize(start))
        ceiling = exact.sum()
        first = _Stages(start, start, exact, jnp.zeros(exact.shape, bool))
        fit = iterate(
            stage,
            Step(first, {"objective": ceiling}),
            max_steps=len(_ANNEALING),
            differentiable=True,
            progress="S3VM" if self.progress else None,
        )
        sharpness = margin_sharpness(len(data.classes))
        model = linear_model(*design.split(fit.model.best), data, sharpness=sharpness)
        return supervised_fit(model, data, fit)

    def _mass(self, data: Rows) -> _Mass:
        labeled = jnp.where(data.labeled, data.weight, 0)[:, None]
        unlabeled = data.weight[:, None] - labeled
        unlabeled_weight = self.unlabeled_weight
        if unlabeled_weight is None:
            unlabeled_weight = safe_divide(labeled.sum(), unlabeled.sum())
        targets = free_columns(data.targets)
        return _Mass(
            labeled * targets, labeled * (1 - targets), unlabeled_weight * unlabeled
        )

    def _solve(self, problem: LinearProblem, start: jax.Array) -> Fit[jax.Array]:
        if self.optimizer is None:
            fit = linear_solver.lbfgs(
                problem, start, max_steps=self.max_steps, tol=self.tol
            )
        else:
            frozen, origin, rate, tol = jax.lax.stop_gradient(
                (problem, start, self.learning_rate, self.tol)
            )
            fit = minimize(
                lambda p: frozen.objective(jnp.where(frozen.scale == 0, origin, p)),
                origin,
                self.optimizer,
                learning_rate=rate,
                max_steps=self.max_steps,
                tol=tol,
            )
        params = jnp.where(problem.scale == 0, start, fit.model)
        return linear_solver.with_derivatives(problem, fit.replace(model=params))


def _smooth_loss(mass: _Mass, sharpness: jax.Array, scores: jax.Array) -> jax.Array:
    losses = (
        mass.positive * smooth_hinge_loss(scores, sharpness=sharpness)
        + mass.negative * smooth_hinge_loss(-scores, sharpness=sharpness)
        + mass.unlabeled * smooth_hat_loss(scores)
    )
    return losses.sum()


def _exact_losses(
    mass: _Mass, design: Centered, l2: Real, params: jax.Array
) -> jax.Array:
    """`s3vm_loss` of each one-vs-rest problem, `[k]`."""
    scores = design.scores(params)
    losses = (
        mass.positive * jax.nn.relu(1 - scores)
        + mass.negative * jax.nn.relu(1 + scores)
        + mass.unlabeled * hat_loss(scores)
    )
    return losses.sum(0) + l2 * (params[:-1] ** 2).sum(0)
