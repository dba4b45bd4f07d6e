"""A clear error where reverse-mode differentiation meets a loop of unknown length."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ssljax._base.numerics import at_full_precision

_REMEDY = (
    "jax.grad cannot pass through this fit, whose loop runs until it converges. Pass "
    "differentiable=True to each learner that takes it, as EM does. The others need "
    "forward mode, jax.jacfwd or jax.jvp: SelfTraining and the like choose hard "
    "labels, and LinearSVM and the online learners have corners. LogisticRegression, "
    "naive Bayes and the graph learners take jax.grad as they are."
)


def _refuse(*_: Any) -> Any:
    raise ValueError(_REMEDY)


_identity = Primitive("ssljax_forward_only")
_identity.def_impl(lambda value: value)
_identity.def_abstract_eval(lambda value: value)
ad.deflinear(_identity, _refuse)
batching.defvectorized(_identity)
mlir.register_lowering(_identity, lambda _, value: [value])


def forward_only(tree: Any) -> Any:
    """The same values. A cotangent that reaches them raises, and names the remedy."""

    def mark(leaf: Any) -> Any:
        is_traced = isinstance(leaf, jax.core.Tracer)
        if is_traced and jnp.issubdtype(leaf.dtype, jnp.floating):
            return _identity.bind(leaf)
        return leaf

    return jax.tree.map(mark, tree)


def lane_by_lane(function: Callable[..., Any]) -> Callable[..., Any]:
    """`sequential_vmap`, under which `jax.grad` would fail before any cotangent."""
    sequential = jax.custom_batching.sequential_vmap(function)
    wrapped = jax.custom_jvp(lambda *arguments: sequential(*arguments))

    @wrapped.defjvp
    @at_full_precision
    def _(primals: Any, tangents: Any) -> Any:
        return wrapped(*primals), forward_only(
            jax.jvp(sequential, primals, tangents)[1]
        )

    return wrapped
