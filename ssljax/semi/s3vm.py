"""The semi-supervised support vector machine."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from ssljax._base import checks, settings
from ssljax._base.checks import Requirement
from ssljax._base.numerics import materialize, safe_divide
from ssljax._base.pytree import pytree, static
from ssljax._base.settings import Proportions, Rate, Real
from ssljax._base.types import Array
from ssljax._linalg import matrix
from ssljax.core.abilities import Abilities, usual_steps
from ssljax.core.fit import Fit, Status, has_failed
from ssljax.core.learner import supervised_fit
from ssljax.core.loop import Rounds, Step
from ssljax.core.minimize import Optimizer, check_optimizer, has_diverged, minimize
from ssljax.core.rows import Rows, presence
from ssljax.estimate.proportions import (
    labeled_proportions,
    proportion_requirements,
    resolve_proportions,
)
from ssljax.estimate.shares import are_equal_counts, predicted_shares
from ssljax.objectives.s3vm import hat_loss, smooth_hat_loss, smooth_hinge_loss
from ssljax.semi.safeguard import Guarded
from ssljax.supervised import linear_solver
from ssljax.supervised.centered import Centered
from ssljax.supervised.linear import (
    LinearModel,
    free_columns,
    linear_model,
    margin_sharpness,
)
from ssljax.supervised.linear_solver import LinearProblem

_ANNEALING = (0.1, 0.25, 0.5, 1.0)
_TEXTBOOK_ANNEALING = (1e-6, 1e-4, 0.01, 0.1, 0.5, 1.0)  # Gieseke et al. (2014).
_SHARPNESS = 20.0
# With nothing to anneal, the stages sharpen the hinge up to this, to reach the SVM.
_SVM_SHARPNESS = 1e4
# On two classes, the joint term is then about as wide as the smooth hat.
_JOINT_SHARPNESS = 1.8
_L2_PER_VARIANCE = 0.05
# The share of the rows by which a stage's classes may stray before it is harmful.
_MOST_ASTRAY = 0.05


@pytree
class _Terms:
    """The weight of each row in the three terms of the loss, and their sums."""

    positive: jax.Array  # [n, k]
    negative: jax.Array  # [n, k]
    unlabeled: jax.Array  # [n, 1]
    is_joint: bool = static()

    def smooth(self, sharpness: jax.Array, scores: jax.Array) -> jax.Array:
        hinges = self.positive * smooth_hinge_loss(scores, sharpness=sharpness)
        hinges += self.negative * smooth_hinge_loss(-scores, sharpness=sharpness)
        hats = self._doubt(scores) if self.is_joint else smooth_hat_loss(scores)
        return hinges.sum() + (self.unlabeled * hats).sum()

    def exact(self, design: Centered, l2: Real, params: jax.Array) -> jax.Array:
        """`s3vm_loss` of each problem: `[k]`, or `[1]` where they are joint."""
        scores = design.scores(params)
        hinges = self.positive * jax.nn.relu(1 - scores)
        hinges += self.negative * jax.nn.relu(1 + scores)
        losses = hinges.sum(0) + l2 * (params[:-1] ** 2).sum(0)
        if self.is_joint:
            return losses.sum() + (self.unlabeled * self._doubt(scores)).sum(0)
        return losses + (self.unlabeled * hat_loss(scores)).sum(0)

    def of_classes(self, scores: jax.Array) -> jax.Array:
        """`[n, K]`. A class without labels is far behind, but has a derivative."""
        if scores.shape[1] == 1:
            return jnp.hstack([-scores, scores])
        return jnp.where(self.positive.any(0), scores, -1e4)

    def _doubt(self, scores: jax.Array) -> jax.Array:
        """1 on the boundary of two classes, and 0 where one leads by far; `[n, 1]`."""
        chances = jax.nn.softmax(_JOINT_SHARPNESS * self.of_classes(scores))
        return 2 * (1 - jnp.square(chances).sum(1, keepdims=True))


class _Balance(NamedTuple):
    """Where a solution puts the rows."""

    labeled: jax.Array  # [k]: their mean score.
    unlabeled: jax.Array  # [k]: likewise.
    variance: jax.Array  # Of the unlabeled rows' scores.
    shares: jax.Array  # [K]: of the unlabeled rows, by predicted class.

    @classmethod
    def of(cls, scores: jax.Array, terms: _Terms) -> "_Balance":
        weights = (terms.positive + terms.negative)[:, 0], terms.unlabeled[:, 0]
        labeled, unlabeled = (safe_divide(each, each.sum()) for each in weights)
        mean, classes = unlabeled @ scores, terms.of_classes(scores)
        return cls(
            labeled=labeled @ scores,
            unlabeled=mean,
            variance=(unlabeled @ jnp.square(scores - mean)).sum(),
            shares=predicted_shares(
                classes, unlabeled, jnp.ones(classes.shape[1], bool)
            ),
        )

    def astray(self, first: jax.Array, second: jax.Array) -> jax.Array:
        """The share of the rows by which `shares` lies outside these two estimates."""
        within = self.shares.clip(
            jnp.minimum(first, second), jnp.maximum(first, second)
        )
        return jnp.abs(self.shares - within).sum() / 2

    def mean_to_hold(self, variance: jax.Array, expected: jax.Array) -> jax.Array:
        """The unlabeled rows' mean score, once their scores have this variance.

        With many features the SVM scores all unlabeled rows near one value. Held there
        while the scores spread out, the mean would lose what it says of the shares.
        """
        growth = jnp.sqrt(jnp.maximum(safe_divide(variance, self.variance), 1))
        mean = self.labeled + growth * (self.unlabeled - self.labeled)
        if len(expected) == 2:
            # Two classes that are even by both counts have mean 0 at any scale. Any
            # other mean came from labels that lie off their classes' centers.
            off = jnp.maximum(abs(self.shares - 0.5), abs(expected - 0.5)).max()
            mean = jnp.where(off <= _MOST_ASTRAY, 0, mean)
        return mean.clip(
            jnp.minimum(self.unlabeled, -1), jnp.maximum(self.unlabeled, 1)
        )


class _Stages(NamedTuple):
    """The latest solution, the first one's balance, and each problem's best so far."""

    params: jax.Array  # [d + 1, k]
    latest: _Balance
    first: _Balance
    is_harmful: jax.Array
    best: jax.Array  # [d + 1, k]
    best_loss: jax.Array
    best_converged: jax.Array


def _as_schedule(name: str, value: object) -> Array:
    shares = checks.floats(name, value)
    if not shares.ndim or not shares.shape[-1]:
        raise ValueError(
            f"{name} must list a share of unlabeled_weight for each stage, such as "
            f"[0.1, 0.5, 1]; got {value!r}."
        )
    return shares


def _is_schedule(name: str, shares: Array) -> Requirement:
    return Requirement(
        ((shares >= 0) & (shares <= 1)).all(),
        f"{name} must hold shares of unlabeled_weight, from 0 to 1.",
    )


@pytree
class S3VM(Guarded[LinearModel]):
    r"""A linear SVM whose boundary also avoids the unlabeled rows.

    It lowers `objectives.s3vm_loss`, which is not convex, by solving its smooth form in
    stages while the unlabeled weight grows from 0, and keeps the stage whose exact loss
    is least. It helps when a sparse gap separates the classes, and hurts when the
    widest gap runs through them.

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
            `"auto"` leaves the first stage free, and holds the others to its means,
            moved out from the labeled rows' as the scores spread; or to 0 if it and the
            labels both find two even classes.
        annealing: The share of `unlabeled_weight` in each stage after the first, which
            has none. By default `[0.1, 0.25, 0.5, 1]`.
        multiclass: With `"one_vs_rest"` each of three or more classes has its own
            unlabeled term. With `"joint"`, the default's choice, they share
            :math:`2 (1 - \sum_c p_c^2)` for :math:`p = \mathrm{softmax}(1.8 h)`, so
            that each row goes to just one.
        textbook: The sources' algorithm: open settings are `"labeled"`,
            `[1e-6, 1e-4, 0.01, 0.1, 0.5, 1]` and `"one_vs_rest"`, with no safeguard.
        safeguard: Whether to end, as `ROLLED_BACK`, before a stage whose class shares
            lie over 0.05 outside the span from the first stage's to those of
            `class_proportions`, or of the labeled rows. On texts with equally many
            labels of each class, the first stage's alone count.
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
    class_proportions: Proportions = settings.proportions("auto")
    annealing: Sequence[float] | Array | None = settings.setting(
        None, _as_schedule, require=_is_schedule, ndim=1
    )
    multiclass: Literal["auto", "joint", "one_vs_rest"] = settings.choice(
        "auto", "joint", "one_vs_rest"
    )
    textbook: bool = settings.flag(False)
    safeguard: bool | None = settings.choice(None, False, True)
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
        title, stages = "S3VM" if self.progress else None, len(self._shares())
        return self.rounds(data, key).run(stages, differentiable=True, progress=title)

    def rounds(self, data: Rows, key: jax.Array) -> Rounds[_Stages, LinearModel]:
        terms = self._terms(data)
        has_unlabeled = terms.unlabeled.any()
        labeled = jnp.where(data.labeled, data.weight, 0)
        weight = labeled + terms.unlabeled[:, 0]
        # Centered on the unlabeled rows, their mean score is the last parameter.
        design = Centered.of(
            data.x, jnp.where(has_unlabeled, terms.unlabeled[:, 0], labeled)
        )
        spread = design.spread(weight)
        l2 = self.l2
        if l2 is None:
            variance = spread.sum() / weight.sum()
            l2 = _L2_PER_VARIANCE * jnp.where(variance == 0, 1, variance)
        scale = linear_solver.step_scale(spread, weight.sum(), l2)
        start = jnp.zeros((len(scale), terms.positive.shape[1]), scale.dtype)
        proportions = resolve_proportions(self.class_proportions, data)
        if proportions is not None:
            start = start.at[-1].set(2 * free_columns(proportions) - 1)
        expected = labeled_proportions(data) if proportions is None else proportions
        # Equal labels say nothing of the shares, and in texts any split has a gap.
        present = presence(data)
        has_one_estimate = self._follows_svm & are_equal_counts(present @ data.targets)
        has_one_estimate &= matrix.is_like_words(data.x, present)
        shares = self._shares()
        sharpening = jnp.asarray(np.geomspace(1, _SVM_SHARPNESS, len(shares)))

        def stage(state: _Stages, number: jax.Array) -> Step[_Stages]:
            params, is_held = state.params, has_unlabeled & (proportions is not None)
            if self._follows_svm:
                is_held &= number > 1
                mean = state.first.mean_to_hold(state.latest.variance, expected)
                params = params.at[-1].set(jnp.where(is_held, mean, params[-1]))
            loss = Partial(
                _Terms.smooth,
                dataclasses.replace(
                    terms, unlabeled=shares[number - 1] * terms.unlabeled
                ),
                jnp.where(has_unlabeled, _SHARPNESS, sharpening[number - 1]),
            )
            problem = LinearProblem(design, loss, l2, scale.at[-1].multiply(~is_held))
            fit = self._solve(problem, params)

            latest = _Balance.of(design.scores(fit.model), terms)
            choose = functools.partial(jnp.where, number == 1)
            first = jax.tree.map(choose, latest, state.first)
            other = jnp.where(has_one_estimate, first.shares, expected)
            is_astray = latest.astray(first.shares, other) > _MOST_ASTRAY
            is_harmful = is_astray & has_unlabeled & self._is_guarded
            is_harmful |= state.is_harmful
            exact = terms.exact(design, l2, fit.model)
            better = ((exact <= state.best_loss) & ~is_harmful) | (number == 1)
            converged = fit.status == Status.CONVERGED
            state = _Stages(
                params=fit.model,
                latest=latest,
                first=first,
                is_harmful=is_harmful,
                best=jnp.where(better, fit.model, state.best),
                best_loss=jnp.where(better, exact, state.best_loss),
                best_converged=jnp.where(better, converged, state.best_converged),
            )
            objective = state.best_loss.sum()
            is_last = (number >= len(shares)) | is_harmful
            return Step(
                state,
                {"objective": objective},
                converged=is_harmful | (is_last & state.best_converged.all()),
                failed=has_failed(fit.status)
                | (is_last & has_diverged(objective, ceiling)),
            )

        exact = terms.exact(design, l2, materialize(start))
        ceiling, no = exact.sum(), jnp.zeros(exact.shape, bool)
        level = _Balance(start[-1], start[-1], start[0, 0], expected)
        state = _Stages(start, level, level, no.any(), start, exact, no)

        def finish(fit: Fit[_Stages]) -> Fit[LinearModel]:
            went_back = fit.model.is_harmful & ~has_failed(fit.status)
            fit = fit.replace(
                status=jnp.where(went_back, Status.ROLLED_BACK, fit.status),
                num_steps=fit.num_steps - went_back,
            )
            sharpness = margin_sharpness(len(data.classes))
            best = design.split(fit.model.best)
            model = linear_model(*best, data, sharpness=sharpness)
            return supervised_fit(model, data, fit)

        return Rounds(lambda: Step(state, {"objective": ceiling}), stage, finish)

    @property
    def _follows_svm(self) -> bool:
        return self.is_open("class_proportions") and not self.textbook

    def _shares(self) -> jax.Array:
        """Each stage's share of the unlabeled weight."""
        usual = _TEXTBOOK_ANNEALING if self.textbook else _ANNEALING
        shares = jnp.asarray(usual if self.annealing is None else self.annealing)
        return jnp.pad(shares, (1, 0))

    def _terms(self, data: Rows) -> _Terms:
        labeled = jnp.where(data.labeled, data.weight, 0)[:, None]
        unlabeled = data.weight[:, None] - labeled
        unlabeled_weight = self.unlabeled_weight
        if unlabeled_weight is None:
            unlabeled_weight = safe_divide(labeled.sum(), unlabeled.sum())
        targets = free_columns(data.targets)
        is_auto = self.multiclass == "auto"
        is_joint = not self.textbook if is_auto else self.multiclass == "joint"
        return _Terms(
            positive=labeled * targets,
            negative=labeled * (1 - targets),
            unlabeled=unlabeled_weight * unlabeled,
            is_joint=is_joint and len(data.classes) > 2,
        )

    def _solve(self, problem: LinearProblem, start: jax.Array) -> Fit[jax.Array]:
        if self.optimizer is None:
            fit = linear_solver.lbfgs(problem, start, self.tol).run(self.max_steps)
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
