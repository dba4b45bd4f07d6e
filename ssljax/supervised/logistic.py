"""Weighted logistic regression."""

from dataclasses import KW_ONLY

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from ssljax._base import settings
from ssljax._base.pytree import pytree
from ssljax._base.settings import Real, is_zero
from ssljax._base.types import PyTree
from ssljax.core.abilities import Abilities, usual_steps
from ssljax.core.fit import Fit
from ssljax.core.learner import Learner, supervised_fit
from ssljax.core.loop import Rounds
from ssljax.core.model import Model
from ssljax.core.rows import Rows
from ssljax.supervised import linear_solver
from ssljax.supervised.centered import Centered
from ssljax.supervised.linear import (
    LinearModel,
    free_columns,
    linear_model,
)


@pytree
class LogisticRegression(Learner[LinearModel]):
    r"""Logistic regression on weighted rows with soft targets.

    .. math::
        \min_{w, b}\ -\sum_i \beta_i \sum_c t_{ic} \log P(c \mid x_i)
        + \lambda \lVert w \rVert^2

    :math:`P` is the sigmoid of one score for two classes, and a softmax for more. The
    loss is a sum, so integer weights equal repeated rows, and scaling all weights
    changes how much the penalty counts. `jax.grad` passes through the fit.

    The solver scales the features itself, and keeps 20 arrays of the weights' size. It
    multiplies unlabeled rows too, so for one fit on few labels, pass the labeled rows
    alone. With two classes the model's `weights` have the columns (-w, w), of which the
    second is scikit-learn's `coef_`.

    Attributes:
        l2: :math:`\lambda`; scikit-learn's `C` is `1 / (2 * l2)`. The intercept
            is not penalized.
        max_steps: The most L-BFGS steps.
        tol: Stop when the gradient, scaled to be free of units, is this small. The
            objective's relative error is then of the order of `tol**2`. 0 runs every
            step.
        progress: Show a progress bar.

    Examples:
        >>> data = Data.from_labels([[-1], [1]], ["no", "yes"], weight=[3, 3])
        >>> model = LogisticRegression().fit(data).model
        >>> round(float(model.weights[0, 1]), 3), model.predict([[2]]).tolist()
        (1.293, ['yes'])

    References:
        Shimodaira (2000), Improving predictive inference under covariate shift by
        weighting the log-likelihood function.
    """

    l2: Real = settings.real(0.5, at_least=0)
    _: KW_ONLY
    max_steps: int = settings.integer(1000, at_least=0)
    tol: Real = settings.real(1e-4, at_least=0)
    progress: bool = settings.flag(False)

    @property
    def abilities(self) -> Abilities:
        return Abilities(
            can_shard=True,
            ignores_units=is_zero(self.l2),
            may_pad=True,
            may_narrow=True,
            passes=usual_steps(self.max_steps),
        )

    def train(self, data: Rows, key: jax.Array) -> Fit[LinearModel]:
        return self._solve(self.rounds(data, key))

    def retrain(self, data: Rows, key: jax.Array, previous: Model) -> Fit[LinearModel]:
        start = previous if isinstance(previous, LinearModel) else None
        return self._solve(self.rounds(data, key, start))

    def _solve(self, rounds: Rounds[PyTree, LinearModel]) -> Fit[LinearModel]:
        title = "LogisticRegression" if self.progress else None
        return rounds.run(self.max_steps, progress=title)

    def rounds(
        self, data: Rows, key: jax.Array, previous: LinearModel | None = None
    ) -> Rounds[PyTree, LinearModel]:
        mass = data.weight[:, None] * data.targets
        weight = mass.sum(1)
        is_binary = len(data.classes) == 2
        # The minimum does not depend on where the features are centered.
        design = Centered.of(data.x, jax.lax.stop_gradient(weight))
        problem = linear_solver.LinearProblem(
            design=design,
            loss=Partial(_sigmoid_loss if is_binary else _softmax_loss, mass),
            l2=self.l2,
            scale=linear_solver.step_scale(
                design.spread(weight), weight.sum(), self.l2
            ),
        )
        if previous is None:
            start = jnp.zeros((data.x.shape[1] + 1, mass.shape[1]), mass.dtype)
        else:
            start = design.join(previous.weights, previous.intercept)

        def finish(fit: Fit[jax.Array]) -> Fit[LinearModel]:
            fit = linear_solver.with_derivatives(problem, fit)
            sharpness = 0.5 if is_binary else 1.0  # The scores (-h, h) differ by 2h.
            model = linear_model(*design.split(fit.model), data, sharpness=sharpness)
            return supervised_fit(model, data, fit)

        return linear_solver.lbfgs(problem, free_columns(start), self.tol).then(finish)


def _sigmoid_loss(mass: jax.Array, scores: jax.Array) -> jax.Array:
    return (mass * jax.nn.softplus(scores * jnp.array([1, -1]))).sum()


def _softmax_loss(mass: jax.Array, scores: jax.Array) -> jax.Array:
    seen = mass.sum(0) > 0
    log_proba = jax.nn.log_softmax(jnp.where(seen, scores, -jnp.inf))
    # The softmax ignores a shift of all classes. This term is 0 at the minimum, and
    # makes that minimum unique, as its derivative needs.
    shift = jnp.where(seen, scores, 0).mean(1)
    return 0.01 * mass.sum(1) @ shift**2 - (mass * jnp.where(seen, log_proba, 0)).sum()
