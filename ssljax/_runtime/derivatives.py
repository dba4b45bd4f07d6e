"""A clear error where reverse-mode differentiation meets a loop of unknown length.

JAX's own error advises `lax.scan`, which the user of a learner cannot act on. It arises
after the fit has returned, so only a rule for the transpose can come before it.
"""

import functools
from collections.abc import Callable
from typing import NoReturn, TypeVar, TypeVarTuple

import jax
import jax.numpy as jnp

from ssljax._base import checks
from ssljax._base.numerics import at_full_precision
from ssljax._runtime import interrupts
from ssljax._runtime.primitives import LinearMap

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_REMEDY = (
    "jax.grad cannot pass through this fit, whose loop runs until it converges. Pass "
    "differentiable=True to each learner that takes it, as EM does. The others need "
    "forward mode, jax.jacfwd or jax.jvp: SelfTraining and the like choose hard "
    "labels, and LinearSVM and the online learners have corners. LogisticRegression, "
    "naive Bayes and the graph learners take jax.grad as they are."
)


def _refuse(*_: object) -> NoReturn:
    raise ValueError(_REMEDY)


_identity: LinearMap = LinearMap(
    name="ssljax_forward_only",
    apply=lambda value: value,
    transpose=_refuse,
    batch=lambda values, axes: (_identity(*values), axes[0]),
)


def forward_only(tree: T) -> T:
    """The same values. A cotangent that reaches them raises, and names the remedy."""

    def mark(leaf: jax.Array) -> jax.Array:
        if checks.is_traced(leaf) and jnp.issubdtype(leaf.dtype, jnp.floating):
            return _identity(leaf)
        return leaf

    return jax.tree.map(mark, tree)


def lane_by_lane(function: Callable[[*Ts], T]) -> Callable[[*Ts], T]:
    """`sequential_vmap`, under which `jax.grad` would fail before any cotangent."""

    # The flag is an argument, since JAX may trace the derivative's rule much later.
    @jax.custom_batching.sequential_vmap
    def sequential(flag: jax.Array | None, arguments: tuple[*Ts]) -> T:
        with interrupts.watching(flag):
            return function(*arguments)

    wrapped = jax.custom_jvp(lambda flag, arguments: sequential(flag, arguments))

    @wrapped.defjvp
    @at_full_precision
    def _(
        primals: tuple[jax.Array | None, tuple[*Ts]],
        tangents: tuple[object, tuple[*Ts]],
    ) -> tuple[T, T]:
        flag, arguments = primals
        _, change = jax.jvp(
            functools.partial(sequential, flag), (arguments,), (tangents[1],)
        )
        return wrapped(*primals), forward_only(change)

    return lambda *arguments: wrapped(interrupts.watched(), arguments)
