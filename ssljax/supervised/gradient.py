"""A learner made of the user's own network, trained by optax."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import optax

from ssljax._base import settings
from ssljax._base.keys import row_uniform
from ssljax._base.numerics import all_finite
from ssljax._base.pytree import pytree, static
from ssljax._base.settings import Rate, Real
from ssljax._linalg.matrix import Matrix
from ssljax._linalg.rows import Rows
from ssljax.core.data import Data
from ssljax.core.fit import Fit, Status
from ssljax.core.learner import Learner, supervised_fit
from ssljax.core.loop import Step, iterate
from ssljax.core.minimize import (
    Optimizer,
    build_optimizer,
    check_optimizer,
    has_diverged,
    minimize,
    real_parameters,
    take_step,
)
from ssljax.core.model import Model
from ssljax.objectives.bregman import Psi, psi_cross_entropy, xlogx
from ssljax.objectives.weighted import weighted_log_loss

S = TypeVar("S")


@pytree
class GradientModel(Model):
    """A network and its trained parameters.

    Attributes:
        params: The pytree that `init` returned, after training.
        apply: Maps `params` and rows to logits.
    """

    params: Any
    apply: Callable[[Any, Any], jax.Array] = static()

    def logits(self, x: Matrix) -> jax.Array:
        return self.apply(self.params, x)


@pytree
class Gradient(Learner):
    r"""Train any differentiable classifier on weighted rows with soft targets.

    .. math::
        \min_\theta\ \frac{\sum_i \beta_i H_\psi(t_i \| \mathrm{softmax}\,
        f_\theta(x_i))}{\sum_i \beta_i}

    Both sums run over the labeled rows. The loss is a mean, so one learning rate suits
    any number of rows and any scale of weights. Inside a wrapper such as `EM`, each
    round continues from the parameters of the round before.

    A fit ends as `NONFINITE` if its loss overflows, or ends at over twice both the
    starting loss and that of a uniform guess.

    Attributes:
        init: `init(key, x)` returns the parameters; `x` is a dense row of zeros,
            `[1, d]`. This is the convention of Flax and Haiku.
        apply: `apply(params, x)` returns logits, `[rows, K]`. Sparse rows stay sparse:
            they offer `x @ w`, `x.shape` and `x.todense()`.
        optimizer: An optax optimizer, or a factory such as `optax.adam`.
        learning_rate: A number or a schedule for a factory, as in `minimize`.
        psi: The ψ of `objectives.psi_cross_entropy`. `xlogx` gives the log loss.
        loss: Replaces the cross-entropy: `loss(logits, targets)` returns one value for
            each row, as `optax.softmax_cross_entropy` does.
        batch_size: Labeled rows in each update, or `None` for all of them.
        max_steps: The most passes over the labeled rows.
        tol: The stopping rule of `minimize`. Minibatches run every pass.
        differentiable: Let `jax.grad` pass through the updates.
        progress: Show a progress bar.

    Examples:
        >>> def init(key, x):
        ...     return jnp.zeros((x.shape[1], 2))
        >>> data = Data.from_labels([[1, 0], [0, 1]], ["left", "right"])
        >>> fit = Gradient(init, lambda w, x: x @ w).fit(data)
        >>> fit.model.predict([[3, 1]]).tolist()
        ['left']
    """

    init: Callable[[jax.Array, jax.Array], Any] = static()
    apply: Callable[[Any, Any], jax.Array] = static()
    _: dataclasses.KW_ONLY
    optimizer: Optimizer = settings.setting(optax.adam, check_optimizer, is_static=True)
    learning_rate: Rate | None = settings.real(None, above=0, or_schedule=True)
    psi: Psi = static(default=xlogx)
    loss: Callable[[jax.Array, jax.Array], jax.Array] | None = static(default=None)
    batch_size: int | None = settings.integer(None)
    max_steps: int = settings.integer(200, at_least=0)
    tol: Real = settings.real(1e-5, at_least=0)
    differentiable: bool = settings.flag(False)
    progress: bool = settings.flag(False)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("init", "apply", "psi", *(["loss"] * (self.loss is not None))):
            if not callable(function := getattr(self, name)):
                raise TypeError(f"{name} must be a function, got {function!r}.")
        if self.loss is not None and not self._is_log_loss:
            raise ValueError("psi and loss each set the loss. Pass one of them.")
        build_optimizer(self.optimizer, None if self.learning_rate is None else 1.0)

    @property
    def exempt_checks(self) -> Mapping[str, str]:
        return {
            "renamed_classes": "A random start treats the classes differently.",
            "unused_columns": "The network decides which widths it takes.",
        }

    @property
    def _is_log_loss(self) -> bool:
        return getattr(self.psi, "func", None) is xlogx.func

    def train(self, data: Data, key: jax.Array) -> Fit[GradientModel]:
        row = jnp.zeros((1, data.x.shape[1]), data.x.dtype)
        params = self.init(jax.random.split(key)[0], row)
        return self._descend(data, key, real_parameters("init's result", params))

    def retrain(
        self, data: Data, key: jax.Array, previous: Model
    ) -> Fit[GradientModel]:
        if isinstance(previous, GradientModel):
            return self._descend(data, key, previous.params)
        return self.train(data, key)

    def _descend(self, data: Data, key: jax.Array, params: Any) -> Fit[GradientModel]:
        weight = jnp.where(data.labeled, data.weight, 0)
        share = weight / weight.sum()
        if self.batch_size is None:
            fit = minimize(
                lambda p: self._total(self.apply(p, data.x), data.targets, share),
                params,
                self.optimizer,
                learning_rate=self.learning_rate,
                max_steps=self.max_steps,
                tol=self.tol,
                differentiable=self.differentiable,
                progress=self.progress,
            )
        else:
            size = min(self.batch_size, data.num_rows)
            fit = self._minibatches(data, share, size, jax.random.split(key)[1], params)
        objective = fit.history["objective"]
        guess = self._total(jnp.zeros_like(data.targets), data.targets, share)
        diverged = has_diverged(objective[-1], jnp.maximum(objective[0], guess))
        fit = fit.replace(status=jnp.where(diverged, Status.NONFINITE, fit.status))
        model = GradientModel(fit.model, self.apply, schema=data.schema)
        return supervised_fit(model, data, fit)

    def _minibatches(
        self, data: Data, share: jax.Array, size: int, key: jax.Array, params: Any
    ) -> Fit[Any]:
        solver = build_optimizer(self.optimizer, self.learning_rate)
        rows, counts = Rows.of(data.x), share > 0
        # The loop that reads sparse rows has no second derivative.
        take = rows.take_dense if self.differentiable else rows.take
        num_batches = -(-counts.sum() // size)

        def batch_loss(order: jax.Array, number: jax.Array) -> Callable[[Any], Any]:
            position = number * size + jnp.arange(size)
            batch = order[jnp.minimum(position, counts.sum() - 1)]
            x, targets = take(batch), data.targets[batch]
            # Over a pass, these losses average to the objective.
            weight = jnp.where(position < counts.sum(), share[batch] * num_batches, 0)
            return lambda p: self._total(self.apply(p, x), targets, weight)

        def each_batch(visit: Callable[[jax.Array, S], S], state: S) -> S:
            if not self.differentiable:
                return jax.lax.fori_loop(0, num_batches, visit, state)

            def visit_if_any(number: jax.Array, state: S) -> S:
                return optax.tree.where(
                    number < num_batches, visit(number, state), state
                )

            return jax.lax.fori_loop(0, -(-data.num_rows // size), visit_if_any, state)

        def report(state: tuple[Any, Any], order: jax.Array) -> Step[Any]:
            total = each_batch(
                lambda number, total: total + batch_loss(order, number)(state[0]),
                jnp.zeros((), share.dtype),
            )
            metrics = {"objective": total / num_batches}
            return Step(state, metrics, failed=~all_finite(state[0]))

        def epoch(state: tuple[Any, Any], number: jax.Array) -> Step[Any]:
            draws = row_uniform(jax.random.fold_in(key, number), counts)
            order = jnp.argsort(jnp.where(counts, draws, 2))

            def update(number: jax.Array, state: tuple[Any, Any]) -> tuple[Any, Any]:
                loss = batch_loss(order, number)
                value, gradient = jax.value_and_grad(loss)(state[0])
                return take_step(solver, loss, *state, value, gradient)

            return report(each_batch(update, state), order)

        (in_order,) = jnp.nonzero(counts, size=data.num_rows)
        fit = iterate(
            epoch,
            report((params, solver.init(params)), in_order),
            max_steps=self.max_steps,
            differentiable=self.differentiable,
            progress="Gradient" if self.progress else None,
        )
        return fit.replace(model=fit.model[0])

    def _total(
        self, logits: jax.Array, targets: jax.Array, weight: jax.Array
    ) -> jax.Array:
        """The weighted sum of the rows' losses."""
        if (found := getattr(logits, "shape", type(logits))) != targets.shape:
            raise ValueError(
                "apply must return one logit for each row and class, shape "
                f"{targets.shape}, but returned {found}. Give the last layer one "
                "output for each of data.classes."
            )
        # The loss never sees a row without a target, for which it may be undefined.
        counts = (weight > 0)[:, None]
        logits = jnp.where(counts, logits, 0)
        targets = jnp.where(counts, targets, 1 / targets.shape[1])
        if self.loss is not None:
            losses = self.loss(logits, targets)
        elif self._is_log_loss:  # From the logits, a probability cannot underflow.
            losses = weighted_log_loss(logits, targets)
        else:
            losses = psi_cross_entropy(targets, jax.nn.softmax(logits), self.psi)
        if jnp.shape(losses) != weight.shape:
            raise ValueError(
                f"loss must return one value for each row, shape {weight.shape}, but "
                f"returned {jnp.shape(losses)}. Leave the mean to the learner, which "
                "applies the row weights."
            )
        return weight @ losses
