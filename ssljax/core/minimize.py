"""Minimizing any loss with an optax optimizer, on the shared loop driver."""

import inspect
from collections.abc import Callable
from typing import NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import optax

from ssljax._base import checks, settings
from ssljax._base.numerics import all_finite, materialize
from ssljax._base.pytree import pytree
from ssljax._base.settings import Rate, Real, Settings
from ssljax._base.types import Flag, PyTree
from ssljax.core.fit import Fit, Status
from ssljax.core.loop import Rounds, Step

P = TypeVar("P")
A = TypeVar("A")

_DEFAULT_LEARNING_RATE = 0.01
_SEARCHES = optax.ScaleByZoomLinesearchState, optax.ScaleByBacktrackingLinesearchState

_Built: TypeAlias = optax.GradientTransformation | optax.MultiSteps
Optimizer: TypeAlias = _Built | Callable[..., _Built]
"""An optax optimizer, or a factory such as `optax.adam` that takes a learning rate."""


def minimize(
    loss: Callable[[P], jax.Array],
    params: P,
    optimizer: Optimizer = optax.lbfgs,
    *,
    learning_rate: Rate | None = None,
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
        optimizer: An optax optimizer that asks for no more than the loss and its
            gradient, with or without a schedule or a line search; or a factory such as
            `optax.adam`. Of `optax.lookahead`, the result is the fast parameters.
        learning_rate: Passed to a factory: a number, which may be traced, or a
            schedule. By default the factory's own; 1 for `optax.lbfgs` and
            `optax.adadelta`, which size their own steps; otherwise 0.01.
        max_steps: The most updates.
        tol: Stop once no entry of the gradient exceeds `tol`, nor `tol` times the
            largest at the start; or once neither a line search nor a step down the
            gradient lowers the loss, which is how rounding ends a descent. 0 runs every
            step.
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
    valid = checks.enforce(jax.tree.map(jnp.asarray, options).setting_requirements())
    rounds = descent(loss, params, optimizer, options.learning_rate, tol)
    fit = rounds.run(
        options.max_steps,
        differentiable=differentiable,
        progress="minimize" if progress else None,
    )
    status = jnp.where(valid, fit.status, Status.INVALID_INPUT).astype(jnp.int32)
    return fit.replace(status=status)


class Point(NamedTuple):
    """Where a descent stands. It ends once the gradient is within `threshold`."""

    params: PyTree
    state: optax.OptState
    value: jax.Array
    gradient: PyTree
    threshold: jax.Array


def descent(
    loss: Callable[[P], jax.Array],
    params: P,
    optimizer: Optimizer,
    learning_rate: Rate | None,
    tol: Real,
) -> Rounds[Point, P]:
    """The rounds of `minimize`."""
    solver = build_optimizer(optimizer, learning_rate)
    params = real_parameters("params", params)
    evaluate = jax.value_and_grad(loss)

    def report(point: Point, settled: Flag) -> Step[Point]:
        metrics = slope_metrics(point)
        settled |= metrics["gradient"] <= point.threshold
        return Step(point, metrics, settled & (tol > 0), ~all_finite(point.params))

    def init() -> Step[Point]:
        value, gradient = evaluate(params)
        threshold = tol * jnp.minimum(1, _largest(gradient))
        start = Point(params, solver.init(params), value, gradient, threshold)
        return report(start, False)

    def step(point: Point, _: jax.Array) -> Step[Point]:
        params, state = take_step(solver, loss, *point[:4])
        search = _find(state, _SEARCHES)
        # Any other optimizer may change the update after its line search.
        if optimizer is optax.lbfgs:
            value, gradient = jnp.asarray(search.value, point.value.dtype), search.grad
        else:
            value, gradient = evaluate(params)
        reached = Point(params, state, value, gradient, point.threshold)
        stalled = search is not None and _has_stalled(loss, point, reached, search)
        return report(reached, stalled)

    def finish(loop: Fit[Point]) -> Fit[P]:
        return loop.with_model(loop.model.params, loop.targets)

    return Rounds(init, step, finish)


def slope_metrics(point: Point) -> dict[str, jax.Array]:
    """What `minimize` records of a point."""
    return {"objective": point.value, "gradient": _largest(point.gradient)}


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


def take_step_with_aux(
    solver: optax.GradientTransformationExtraArgs,
    loss: Callable[[P], tuple[jax.Array, A]],
    params: P,
    state: optax.OptState,
) -> tuple[P, optax.OptState, jax.Array, A]:
    """`take_step` down a loss that returns more than its value. Both come back too."""
    (value, aux), gradient = jax.value_and_grad(loss, has_aux=True)(params)
    moved = take_step(solver, lambda p: loss(p)[0], params, state, value, gradient)
    return *moved, value, aux


def has_diverged(final: jax.Array, reference: jax.Array) -> jax.Array:
    """Whether a loss ended at over twice one that needs no training.

    A loss with a bounded gradient can diverge for ever without overflowing.
    """
    return final > reference + jnp.abs(reference)


def check_optimizer(name: str, optimizer: object) -> Optimizer:
    """Refuse anything but an optax optimizer or a factory of them."""
    if not (isinstance(optimizer, _Built) or callable(optimizer)):
        raise TypeError(
            f"{name} must be an optax optimizer, such as optax.adam(0.01), or a "
            f"factory, such as optax.adam; got {optimizer!r}."
        )
    return optimizer


def build_optimizer(
    optimizer: Optimizer, learning_rate: Rate | None
) -> optax.GradientTransformationExtraArgs:
    """Call a factory, with the learning rate if there is one; keep an optimizer."""
    check_optimizer("optimizer", optimizer)
    if not isinstance(optimizer, _Built):
        optimizer = _call_factory(optimizer, learning_rate)
    elif learning_rate is not None:
        raise ValueError(
            "learning_rate is set, but optimizer is already built with its own. "
            "Pass the factory, optax.adam rather than optax.adam(0.01)."
        )
    if isinstance(optimizer, optax.MultiSteps):
        optimizer = optax.GradientTransformationExtraArgs(
            optimizer.init, optimizer.update
        )
    return _keeping_slow_parameters(optax.with_extra_args_support(optimizer))


def real_parameters(name: str, params: P) -> P:
    """Convert the leaves to floating-point arrays whose type a loop can keep."""
    if not jax.tree.leaves(params):
        raise ValueError(f"{name} holds no array, so there is nothing to optimize.")
    params = jax.tree.map(lambda p: jnp.asarray(p, jnp.result_type(p, float)), params)
    return materialize(params)


@pytree
class _Options(Settings):
    learning_rate: Rate | None = settings.real(None, at_least=0, or_schedule=True)
    max_steps: int = settings.integer(0, at_least=0)
    tol: Real = settings.real(0.0, at_least=0)
    differentiable: bool = settings.flag(False)
    progress: bool = settings.flag(False)


def _largest(gradient: PyTree) -> jax.Array:
    leaves = jax.tree.leaves(jax.lax.stop_gradient(gradient))
    return jnp.stack([jnp.abs(leaf).max(initial=0) for leaf in leaves]).max()


def _has_stalled(
    loss: Callable[[PyTree], jax.Array],
    before: Point,
    after: Point,
    search: optax.OptState,
) -> jax.Array:
    """Whether a step gained nothing because the precision is used up."""
    eps = jnp.finfo(after.value.dtype).eps
    rise, rounding = after.value - before.value, 64 * eps * jnp.abs(after.value)
    is_stuck = (rise >= 0) & (rise <= rounding)
    is_stuck &= search.value >= before.value - rounding
    is_stuck &= _largest(after.gradient) >= _largest(before.gradient)

    # A warm-up, a skipped update or a failed search gains nothing either. If the loss
    # can fall by more than its noise along the gradient, it does so at this length.
    def probe(_: tuple[Flag, Flag]) -> tuple[Flag, Flag]:
        sizes = jax.tree.map(jnp.abs, (after.params, after.gradient))
        noise = rounding + eps * optax.tree.vdot(*sizes)
        length = 2 * noise / optax.tree.vdot(after.gradient, after.gradient)
        moved = optax.apply_updates(
            after.params, optax.tree.scale(-length, after.gradient)
        )
        return False, ~(loss(moved) < after.value - noise)

    # Not lax.cond: under vmap it would batch everything that the loss closes over.
    flags: tuple[Flag, Flag] = is_stuck, False
    return jnp.asarray(jax.lax.while_loop(lambda flags: flags[0], probe, flags)[1])


def _find(state: optax.OptState, kinds: type | tuple[type, ...]) -> optax.OptState:
    # By type: optax's own look-up by name trips over a parameter called "value".
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, kinds))
    return next((node for node in nodes if isinstance(node, kinds)), None)


def _call_factory(factory: Callable[..., _Built], learning_rate: Rate | None) -> _Built:
    signature = inspect.signature(factory)
    first = next(iter(signature.parameters.values()), None)
    if learning_rate is None and first is not None:
        # To optax, a rate of None means no scaling, and so not even a change of sign.
        is_rate = "rate" in first.name or first.name == "lr"
        is_unset = first.default is None and first.kind != first.KEYWORD_ONLY
        if first.default is first.empty or (is_unset and is_rate):
            inner = inspect.unwrap(getattr(factory, "func", factory))
            sizes_steps = inner in (optax.lbfgs, optax.adadelta)
            learning_rate = 1.0 if sizes_steps else _DEFAULT_LEARNING_RATE
    arguments = () if learning_rate is None else (learning_rate,)
    remedy = (
        "Pass a factory of the learning rate alone, such as optax.adam, or a built "
        "optimizer, such as optax.MultiSteps(optax.adam(0.01), 4)."
    )
    name = getattr(factory, "__name__", factory)
    try:
        signature.bind(*arguments)
    except TypeError as error:
        raise TypeError(
            f"optimizer is {name}, which takes other arguments ({error}). {remedy}"
        ) from None
    built = factory(*arguments)
    if not (hasattr(built, "init") and hasattr(built, "update")):
        raise TypeError(f"optimizer is {name}, which returns no optimizer. {remedy}")
    return built


class _Lookahead(NamedTuple):
    state: optax.OptState
    slow: PyTree


def _keeping_slow_parameters(
    solver: optax.GradientTransformationExtraArgs,
) -> optax.GradientTransformationExtraArgs:
    """Move the second parameters of any `optax.lookahead` into the state."""

    def init(params: PyTree) -> optax.OptState:
        # Given plain parameters, lookahead starts alike but logs a warning.
        home = getattr(solver.init, "__module__", None)
        pair = optax.LookaheadParams.init_synced(params)
        state = solver.init(pair if home == optax.lookahead.__module__ else params)
        lookahead = _find(state, optax.LookaheadState)
        if lookahead is None:
            return state
        if isinstance(params, optax.LookaheadParams):
            raise TypeError(
                "The parameters are an optax.LookaheadParams. Pass plain ones: the "
                "slow copy that optax.lookahead needs is kept for you."
            )
        if _find(lookahead, _SEARCHES) is not None:
            raise ValueError(
                "optimizer has a line search inside optax.lookahead, which hands no "
                "loss on to it. Wrap an optimizer without one, such as optax.adam."
            )
        return _Lookahead(state, params)

    def update(
        gradient: PyTree, state: optax.OptState, params: PyTree = None, **extra: object
    ) -> tuple[PyTree, optax.OptState]:
        if not isinstance(state, _Lookahead):
            return solver.update(gradient, state, params, **extra)
        pair = optax.LookaheadParams(params, state.slow)
        moves, inner = solver.update(gradient, state.state, pair, **extra)
        return moves.fast, _Lookahead(inner, optax.apply_updates(pair.slow, moves.slow))

    return optax.GradientTransformationExtraArgs(init, update)
