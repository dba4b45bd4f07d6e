"""The loop driver that every iterative method runs on."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from ssljax._base.numerics import all_finite
from ssljax._base.types import Count, Flag
from ssljax._runtime import interrupts
from ssljax._runtime.derivatives import forward_only
from ssljax._runtime.progress import ProgressBar
from ssljax.core.fit import Fit, Status

S = TypeVar("S")
R = TypeVar("R", covariant=True)
T = TypeVar("T")


class Step(NamedTuple, Generic[S]):
    """The outcome of one step, or the starting point.

    Attributes:
        state: Any pytree, with the same shapes and types at every step.
        metrics: Small arrays to record. A non-finite one ends the loop as `NONFINITE`.
        converged: Whether the stopping rule is met.
        failed: Ends the loop as `NONFINITE`, as when an inner fit has failed.
    """

    state: S
    metrics: dict[str, jax.Array]
    converged: Flag = False
    failed: Flag = False


@dataclasses.dataclass(frozen=True)
class Rounds(Generic[S, R]):
    """An iterative method on given rows and a given key, as pure functions.

    Attributes:
        init: Returns the outcome before any step.
        step: Maps a state and the number of the next step, from 1, to its outcome.
        finish: Maps a loop's result, whose `model` is the last state, to the fit.
        blank: If given, `init` is step 0 on the state that this returns, so a loop
            that starts there compiles the step only once. Its metrics are not kept.
    """

    init: Callable[[], Step[S]]
    step: Callable[[S, jax.Array], Step[S]]
    finish: Callable[[Fit[S]], Fit[R]]
    blank: Callable[[], Step[S]] | None = dataclasses.field(default=None, kw_only=True)

    def then(self, function: Callable[[Fit[R]], Fit[T]]) -> "Rounds[S, T]":
        """The same steps, with `function` applied to their fit."""
        return Rounds(
            self.init,
            self.step,
            lambda loop: function(self.finish(loop)),
            blank=self.blank,
        )

    def run(
        self,
        max_steps: int,
        *,
        differentiable: bool = False,
        progress: str | None = None,
    ) -> Fit[R]:
        """The fit."""
        return self.finish(
            self.iterate(max_steps, differentiable=differentiable, progress=progress)
        )

    def iterate(
        self, max_steps: int, *, differentiable: bool, progress: str | None
    ) -> Fit[S]:
        """The loop's result, which `finish` takes."""
        return iterate(
            self.step,
            (self.blank or self.init)(),
            max_steps=max_steps,
            from_zero=self.blank is not None,
            differentiable=differentiable,
            progress=progress,
        )


def iterate(
    step: Callable[[S, jax.Array], Step[S]],
    start: Step[S] | Fit[S],
    *,
    max_steps: int,
    differentiable: bool = False,
    progress: str | None = None,
    until: Count | None = None,
    from_zero: bool = False,
) -> Fit[S]:
    """Repeat `step` until it converges, fails, or has run `max_steps` times.

    Args:
        step: Maps the state and the step's number, from 1, to a `Step`.
        start: The first state, and the metrics to record as entry 0; or the result of
            an earlier call, to go on from.
        max_steps: The step limit.
        differentiable: Use a fixed-length `scan`, which reverse-mode differentiation
            accepts. The result is the same, but stopping early saves no memory.
        progress: The title of a progress bar, or `None` for no bar.
        until: Pause after the step of this number, which may be traced.
        from_zero: First make a step of number 0, which records entry 0.

    Returns:
        A `Fit` whose `model` is the last state and whose `targets` is `None`.

    Examples:
        >>> def halve(value, _):
        ...     return Step(value / 2, {"value": value / 2}, converged=value / 2 < 1)
        >>> fit = iterate(halve, Step(3.0, {"value": jnp.array(3.0)}), max_steps=3)
        >>> int(fit.num_steps), fit.history["value"].tolist()
        (2, [3.0, 1.5, 0.75, 0.75])
    """
    bar = None if progress is None else ProgressBar(progress, max_steps)

    limit = max_steps if until is None else jnp.minimum(until, max_steps)

    @interrupts.interruptible
    def is_running(fit: Fit[S]) -> jax.Array:
        has_steps = (fit.num_steps < limit) & interrupts.may_go_on(fit.num_steps)
        return (fit.status == Status.MAX_STEPS) & has_steps

    @interrupts.interruptible
    def advance(fit: Fit[S]) -> Fit[S]:
        number = fit.num_steps + 1
        outcome = step(fit.model, number)
        if bar:
            bar.show(number)
        history = jax.tree.map(
            lambda past, value: past.at[number].set(value), fit.history, outcome.metrics
        )
        return _after(outcome, number, history)

    fit = start if isinstance(start, Fit) else before_any_step(start, max_steps)
    if from_zero:
        fit = fit.replace(num_steps=jnp.int32(-1))
    if differentiable:
        fit, _ = jax.lax.scan(
            lambda fit, _: (_advance_if(is_running(fit), advance, fit), None),
            fit,
            length=max_steps + from_zero,
        )
    else:
        fit = forward_only(jax.lax.while_loop(is_running, advance, fit))
    if bar:
        bar.close(fit.num_steps)
    last = jnp.minimum(jnp.arange(max_steps + 1), fit.num_steps)
    return fit.replace(history=jax.tree.map(lambda past: past[last], fit.history))


def before_any_step(start: Step[S], max_steps: int) -> Fit[S]:
    """What `iterate` goes on from at first."""
    history = jax.tree.map(
        lambda value: jnp.broadcast_to(value, (max_steps + 1, *jnp.shape(value))),
        start.metrics,
    )
    return _after(start, jnp.int32(0), history)


def _advance_if(
    is_running: jax.Array, advance: Callable[[Fit[S]], Fit[S]], fit: Fit[S]
) -> Fit[S]:
    # Not lax.cond: under vmap it would batch everything that the step closes over.
    return jax.tree.map(functools.partial(jnp.where, is_running), advance(fit), fit)


def _after(
    outcome: Step[S], number: jax.Array, history: dict[str, jax.Array]
) -> Fit[S]:
    failed = outcome.failed | ~all_finite(outcome.metrics)
    status = jnp.where(outcome.converged, Status.CONVERGED, Status.MAX_STEPS)
    status = jnp.where(failed, Status.NONFINITE, status).astype(jnp.int32)
    return Fit.without_targets(outcome.state, status, number, history)
