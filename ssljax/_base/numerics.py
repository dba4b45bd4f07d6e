"""Arithmetic whose values and gradients stay right at probability zero."""

import functools
import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from types import ModuleType
from typing import ParamSpec, TypeVar

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

P = ParamSpec("P")
T = TypeVar("T")


def safe_log(p: ArrayLike) -> jax.Array:
    """`log p`, which is -inf with gradient 0 where `p` is 0."""
    return jnp.where(p == 0, -jnp.inf, jnp.log(jnp.where(p == 0, 1, p)))


def safe_divide(
    numerator: ArrayLike, denominator: ArrayLike, xp: ModuleType = jnp
) -> jax.Array:
    """The quotient, or 0 where the denominator is 0. `xp` may be NumPy."""
    is_zero = denominator == 0
    return xp.where(is_zero, 0, numerator / xp.where(is_zero, 1, denominator))


def times_log(factor: ArrayLike, log_value: ArrayLike) -> jax.Array:
    """`factor * log_value` for `factor >= 0`, where 0 times -inf is 0."""
    impossible = jnp.isneginf(log_value)
    product = factor * jnp.where(impossible, 0, log_value)
    return jnp.where(impossible & jnp.greater(factor, 0), -jnp.inf, product)


def softmax_and_total(logits: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Softmax and log-sum-exp over the last axis, from one pass of exponentials.

    Where every logit is -inf, they are 0 and -inf.
    """
    top = jax.lax.stop_gradient(logits.max(-1, keepdims=True))
    impossible = jnp.isneginf(top)
    unnormalized = jnp.exp(logits - jnp.where(impossible, 0, top))
    total = unnormalized.sum(-1, keepdims=True) + impossible
    return unnormalized / total, (top + jnp.log(total))[..., 0]


def exp_remainder(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Where x is small, and there (exp(x) - 1 - x) / x², by its Taylor series."""
    is_small = jnp.abs(x) < 0.5
    x = jnp.where(is_small, x, 0)
    series = jnp.zeros_like(x)
    for power in range(15 if x.dtype == jnp.float64 else 9, 1, -1):
        series = series * x + 1 / math.factorial(power)
    return is_small, series


def kl_terms(p: jax.Array, q: jax.Array, log_ratio: jax.Array) -> jax.Array:
    """p log(p / q) - p + q. No term is negative, so their sum cancels no digits."""
    is_small, remainder = exp_remainder(-log_ratio)
    small = jnp.where(is_small, log_ratio, 0)
    return jnp.where(is_small, p * small**2 * remainder, p * log_ratio - p + q)


def all_finite(tree: object) -> jax.Array:
    """Whether no floating-point leaf holds a NaN or an infinity."""
    flags = (
        jnp.isfinite(leaf).all()
        for leaf in jax.tree.leaves(tree)
        if jnp.issubdtype(jnp.result_type(leaf), jnp.floating)
    )
    return functools.reduce(jnp.logical_and, flags, jnp.array(True))


def full_precision() -> AbstractContextManager[None]:
    """A context in which accelerators multiply matrices without dropping bits.

    By default GPUs and TPUs round float32 operands, which is too coarse for distances
    and log-likelihoods. A precision that the user has set is kept.
    """
    chosen = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
    return jax.default_matmul_precision(chosen or "highest")


def at_full_precision(rule: Callable[P, T]) -> Callable[P, T]:
    """For a derivative rule, which JAX traces after the caller's context has ended."""

    @functools.wraps(rule)
    def precise(*arguments: P.args, **keywords: P.kwargs) -> T:
        with full_precision():
            return rule(*arguments, **keywords)

    return precise


def materialize(tree: T) -> T:
    """The same arrays, written to memory before anything reads them.

    On a CPU, JAX 0.10 can fuse a constant such as `jnp.zeros` into a matrix product
    that is then reduced, and read uninitialized memory in its place. The branch here is
    always taken, but XLA cannot fuse across it.
    """

    def unlike(leaf: jax.Array) -> jax.Array:
        is_real = jnp.issubdtype(leaf.dtype, jnp.floating)
        return jnp.full_like(leaf, jnp.nan) if is_real else ~leaf

    return jax.lax.cond(
        jax.lax.optimization_barrier(True),
        lambda tree: tree,
        lambda tree: jax.tree.map(unlike, tree),
        tree,
    )


def strongly_typed(tree: T) -> T:
    """Without weak types, which change in a loop, so that it would compile again."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.asarray(leaf).dtype), tree)


def running_total(values: jax.Array, shards: int = 1) -> jax.Array:
    """`cumsum` along the last axis, for which only each shard's total has to travel."""
    if shards == 1:
        return jnp.cumsum(values, -1)
    within = jnp.cumsum(values.reshape(*values.shape[:-1], shards, -1), -1)
    totals = within[..., -1:]
    return (within + (jnp.cumsum(totals, -2) - totals)).reshape(values.shape)
