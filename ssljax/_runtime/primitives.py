"""Linear maps with rules of their own for `grad`, `vmap` and the CPU.

Public JAX gives each of those rules, but not together: `custom_vjp` refuses forward
mode, `custom_vmap` reverse mode, and `linear_call` refuses `vmap`.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import jax
import numpy as np

from ssljax._runtime import unstable
from ssljax._runtime.programs import compiled

Rule = Callable[..., jax.Array]


@dataclasses.dataclass(frozen=True, kw_only=True)
class LinearMap:
    """A function of arrays that is linear in the first. Its keywords are static.

    It is a JAX primitive. Where JAX no longer takes one that is made this way, it is
    just `apply`, with the rules that JAX derives. Every rule also gets the keywords.

    Attributes:
        name: What jaxprs call it.
        apply: The function in plain JAX.
        transpose: From the cotangent, the first operand's shape and the other operands
            to the first's cotangent.
        batch: From the operands and their mapped axes to the result and its axis.
        shape: From the first operand's shape to the result's; the same by default.
        other_jvps: For each other operand, from its tangent and all the operands to the
            result's tangent; `None` for zero.
        apply_on_cpu: Takes the place of `apply` on a CPU.
    """

    name: str
    apply: Rule
    transpose: Rule
    batch: Callable[..., tuple[jax.Array, int | None]]
    shape: Callable[..., tuple[int, ...]] | None = None
    other_jvps: tuple[Rule | None, ...] = ()
    apply_on_cpu: Rule | None = None

    def __call__(self, *operands: jax.Array, **static: int) -> jax.Array:
        return self._function(*operands, **static)

    @functools.cached_property
    def _function(self) -> Rule:
        return _register(self) if _can_register() else self.apply


@functools.cache
def _can_register() -> bool:
    """Put a trivial map through each of its rules."""
    with unstable.or_else("sparse products are slower"):
        identity: Rule = _register(
            LinearMap(
                name="ssljax_trial",
                apply=lambda x: x,
                transpose=lambda cotangent, _: cotangent,
                batch=lambda operands, axes: (identity(*operands), axes[0]),
                shape=lambda shape: shape,
            )
        )
        trial = jax.jit(jax.vmap(jax.value_and_grad(identity)))
        unstable.in_isolation(lambda: trial.lower(np.zeros(1, np.float32)))
        return True
    return False


def _register(linear: LinearMap) -> Rule:
    from jax.core import ShapedArray
    from jax.extend.core import Primitive
    from jax.interpreters import ad, batching, mlir

    primitive = Primitive(linear.name)

    def bind(*operands: jax.Array, **static: int) -> jax.Array:
        return primitive.bind(*_vary_alike(operands), **static)

    def result_type(first: ShapedArray, *_: ShapedArray, **static: int) -> ShapedArray:
        if linear.shape is None:
            return first
        return first.update(shape=linear.shape(first.shape, **static), weak_type=False)

    def first_jvp(
        tangent: jax.Array, _: jax.Array, *others: jax.Array, **static: int
    ) -> jax.Array:
        return primitive.bind(tangent, *others, **static)

    def transpose(
        cotangent: jax.Array,
        first: ad.UndefinedPrimal,
        *others: jax.Array,
        **static: int,
    ) -> list[jax.Array | None]:
        if isinstance(cotangent, ad.Zero):
            return [None] * (1 + len(others))
        own = linear.transpose(cotangent, first.aval.shape, *others, **static)
        return [own, *[None] * len(others)]

    def batch(
        _: object,
        operands: Sequence[jax.Array],
        axes: Sequence[int | None],
        **static: int,
    ) -> tuple[jax.Array, int | None]:
        return linear.batch(operands, axes, **static)

    program = compiled(bind, work=None)

    def evaluate(*operands: jax.Array, **static: int) -> jax.Array:
        """Only a compiled program goes by the platform."""
        with jax.disable_jit(False):  # Otherwise this would call itself forever.
            return program(*operands, **static)

    primitive.def_impl(evaluate if linear.apply_on_cpu else linear.apply)
    primitive.def_abstract_eval(result_type)
    ad.defjvp(primitive, first_jvp, *linear.other_jvps)
    ad.primitive_transposes[primitive] = transpose
    batching.fancy_primitive_batchers[primitive] = batch
    for platform, rule in (None, linear.apply), ("cpu", linear.apply_on_cpu):
        if rule is not None:
            lowering = mlir.lower_fun(rule, multiple_results=False)
            mlir.register_lowering(primitive, lowering, platform)
    return bind


def _vary_alike(operands: Sequence[jax.Array]) -> Sequence[jax.Array]:
    """Inside a `shard_map`, mark what is the same on all devices as differing."""
    varying = [jax.typeof(operand).manual_axis_type.varying for operand in operands]
    if not (axes := frozenset().union(*varying)):
        return operands
    return [
        jax.lax.pcast(operand, tuple(sorted(axes - own)), to="varying")
        for operand, own in zip(operands, varying, strict=True)
    ]
