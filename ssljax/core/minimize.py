"""Minimizing any loss with any optax optimizer, on the shared loop driver."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import optax

from ssljax._base import checks, settings
from ssljax._base.numerics import all_finite, materialize
from ssljax._base.pytree import pytree
from ssljax._base.settings import Real, Settings, setting_requirements
from ssljax.core.fit import Fit, Status
from ssljax.core.loop import Step, iterate

P = TypeVar("P")

_DEFAULT_LEARNING_RATE = 0.01

Optimizer: TypeAlias = (
    optax.GradientTransformation | Callable[..., optax.GradientTransformation]
)
"""An optax optimizer, or a factory such as `optax.adam` that takes a learning rate."""


def minimize(
    loss: Callable[[P], jax.Array],
    params: P,
    optimizer: Optimizer = optax.lbfgs,
    *,
    learning_rate: Real | None = None,
    max_steps: int = 1000,
    tol: Real = 1e-5,
    differentiable: bool = False,
    progress: bool = False,
) -> Fit[P]:
    """Minimize a scalar function of a pytree. Works under `jit` and `vmap`.

    Each call outside `jit` compiles the loop afresh. To solve many problems, call it
    from a jitted function that takes the data as arguments.

    Args:
        loss: Maps the parameters to a scalar.
        params: The starting point, any pytree of real arrays.
        optimizer: Any optax optimizer, with or without a schedule or a line search;
            or a factory such as `optax.adam`.
        learning_rate: Passed to a factory, and may be traced. By default the
            factory's own, or 0.01 if it has none.
        max_steps: The most updates.
        tol: Stop once no entry of the gradient exceeds `tol`, nor `tol` times the
            largest at the start; or once a line search lowers neither the loss nor the
            gradient, which is how rounding ends a descent. 0 runs every step.
        differentiable: Let `jax.grad` pass through the updates. Not for optimizers
            with a line search, whose own loop cannot be reversed.
        progress: Show a progress bar.

    Returns:
        A `Fit` whose `model` is the last parameters. Its history holds `"objective"`
        and `"gradient"`, the largest absolute entry. A NaN or an infinity in these or
        in the parameters ends it as `NONFINITE`.

    Examples:
        >>> fit = minimize(lambda p: (p["x"] - 3) ** 2, {"x": 0.0}, optax.lbfgs())
        >>> round(float(fit.model["x"]), 4), Status(int(fit.status)).name
        (3.0, 'CONVERGED')
    """
    options = _Options(learning_rate, max_steps, tol, differentiable, progress)
    valid = checks.enforce(setting_requirements(jax.tree.map(jnp.asarray, options)))
    solver = build_optimizer(optimizer, options.learning_rate)
    params = real_parameters("params", params)
    evaluate = jax.value_and_grad(loss)

    def report(point: _Point, settled: Any) -> Step[_Point]:
        metrics = {"objective": point.value, "gradient": _largest(point.gradient)}
        settled |= metrics["gradient"] <= threshold
        return Step(point, metrics, settled & (tol > 0), ~all_finite(point.params))

    def step(point: _Point, _: jax.Array) -> Step[_Point]:
        params, state = take_step(solver, loss, *point)
        search = _line_search_state(state)
        if isinstance(search, optax.ScaleByZoomLinesearchState):
            value, gradient = jnp.asarray(search.value, point.value.dtype), search.grad
        else:
            value, gradient = evaluate(params)
        rise = value - point.value
        rounding = 64 * jnp.finfo(value.dtype).eps * jnp.abs(value)
        stalled = (rise >= 0) & (rise <= rounding) & (search is not None)
        stalled &= _largest(gradient) >= _largest(point.gradient)
        return report(_Point(params, state, value, gradient), stalled)

    start = _Point(params, solver.init(params), *evaluate(params))
    threshold = tol * jnp.minimum(1, _largest(start.gradient))
    fit: Fit[Any] = iterate(
        step,
        report(start, False),
        max_steps=options.max_steps,
        differentiable=differentiable,
        progress="minimize" if progress else None,
    )
    status = jnp.where(valid, fit.status, Status.INVALID_INPUT).astype(jnp.int32)
    return fit.replace(model=fit.model.params, status=status)


def take_step(
    solver: optax.GradientTransformationExtraArgs,
    loss: Callable[[P], jax.Array],
    params: P,
    state: optax.OptState,
    value: jax.Array,
    gradient: P,
) -> tuple[P, optax.OptState]:
    """One update, with the extra arguments that line searches and the like need."""
    updates, state = solver.update(
        gradient, state, params, value=value, grad=gradient, value_fn=loss
    )
    return optax.apply_updates(params, updates), state


def has_diverged(final: jax.Array, reference: jax.Array) -> jax.Array:
    """Whether a loss ended at over twice one that needs no training.

    A loss with a bounded gradient can diverge for ever without overflowing.
    """
    return final > reference + jnp.abs(reference)


def check_optimizer(name: str, optimizer: Any) -> Optimizer:
    """Refuse anything but an optax optimizer or a factory of them."""
    if not (isinstance(optimizer, optax.GradientTransformation) or callable(optimizer)):
        raise TypeError(
            f"{name} must be an optax optimizer, such as optax.adam(0.01), or a "
            f"factory, such as optax.adam; got {optimizer!r}."
        )
    return optimizer


def build_optimizer(
    optimizer: Optimizer, learning_rate: Real | None
) -> optax.GradientTransformationExtraArgs:
    """Call a factory, with the learning rate if there is one; keep an optimizer."""
    check_optimizer("optimizer", optimizer)
    if isinstance(optimizer, optax.GradientTransformation):
        if learning_rate is not None:
            raise ValueError(
                "learning_rate is set, but optimizer is already built with its own. "
                "Pass the factory, optax.adam rather than optax.adam(0.01)."
            )
        return optax.with_extra_args_support(optimizer)
    if learning_rate is None:
        first = next(iter(inspect.signature(optimizer).parameters.values()), None)
        if first is None or first.default is not first.empty:
            return optax.with_extra_args_support(optimizer())
        learning_rate = _DEFAULT_LEARNING_RATE
    return optax.with_extra_args_support(optimizer(learning_rate))


def real_parameters(name: str, params: Any) -> Any:
    """Convert the leaves to floating-point arrays whose type a loop can keep."""
    if not jax.tree.leaves(params):
        raise ValueError(f"{name} holds no array, so there is nothing to optimize.")
    params = jax.tree.map(lambda p: jnp.asarray(p, jnp.result_type(p, float)), params)
    return materialize(params)


@pytree
class _Options(Settings):
    learning_rate: Real | None = settings.real(None, at_least=0)
    max_steps: int = settings.integer(0, at_least=0)
    tol: Real = settings.real(0.0, at_least=0)
    differentiable: bool = settings.flag(False)
    progress: bool = settings.flag(False)


class _Point(NamedTuple):
    params: Any
    state: optax.OptState
    value: jax.Array
    gradient: Any


def _largest(gradient: Any) -> jax.Array:
    leaves = jax.tree.leaves(jax.lax.stop_gradient(gradient))
    return jnp.stack([jnp.abs(leaf).max(initial=0) for leaf in leaves]).max()


def _line_search_state(state: optax.OptState) -> Any:
    # By type: optax's own look-up by name trips over a parameter called "value".
    kinds = optax.ScaleByZoomLinesearchState, optax.ScaleByBacktrackingLinesearchState
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, kinds))
    return next((node for node in nodes if isinstance(node, kinds)), None)
