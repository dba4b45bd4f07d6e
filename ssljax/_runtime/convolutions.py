"""Fast convolutions inside loops on a CPU.

XLA's CPU kernel takes one order of axes. The compiler transposes other convolutions to
it only outside loops; inside one, they run ten to twenty times as slowly. A kernel's
gradient is always such a convolution, so the transposes are written in here. JAX makes
that convolution itself, from a user's network, so only the jaxpr can be changed. No
option of XLA's has the same effect.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

import jax
import numpy as np

from ssljax._runtime import unstable
from ssljax._runtime.interrupts import interruptible

if TYPE_CHECKING:
    from jax.extend.core import JaxprEqn

T = TypeVar("T")


def with_fast_convolutions(function: Callable[[], T]) -> T:
    """Call a traceable function, with its convolutions' axes in the kernel's order."""
    if jax.default_backend() != "cpu":
        return function()
    program, shapes = jax.make_jaxpr(interruptible(function), return_shape=True)()
    run = None
    with unstable.or_else("convolutional networks train many times more slowly"):
        from jax.extend.core import jaxpr_as_fun

        run = jaxpr_as_fun(_rewritten(program))
    if run is None:
        return function()
    return jax.tree.unflatten(jax.tree.structure(shapes), run())


def _rewritten(program: T) -> T:
    """A jaxpr with its convolutions replaced; the same object if it has none."""
    from jax.extend import core

    if isinstance(program, core.Jaxpr):
        equations = list(map(_rewritten_equation, program.eqns))
        is_same = all(map(operator.is_, equations, program.eqns))
        return program if is_same else program.replace(eqns=equations)
    if isinstance(program, core.ClosedJaxpr):
        inner = _rewritten(program.jaxpr)
        return program if inner is program.jaxpr else program.replace(jaxpr=inner)
    return program


def _rewritten_parameter(value: object) -> object:
    if type(value) is not tuple:
        return _rewritten(value)
    branches = tuple(map(_rewritten, value))  # As a condition has them.
    return value if all(map(operator.is_, branches, value)) else branches


def _rewritten_equation(equation: "JaxprEqn") -> "JaxprEqn":
    if equation.primitive is jax.lax.conv_general_dilated_p:
        convolve = jax.jit(functools.partial(_channels_last, **equation.params))
        (call,) = jax.make_jaxpr(convolve)(*(v.aval for v in equation.invars)).eqns
        return equation.replace(primitive=call.primitive, params=call.params)
    params = {
        name: _rewritten_parameter(value) for name, value in equation.params.items()
    }
    is_same = all(params[name] is value for name, value in equation.params.items())
    return equation if is_same else equation.replace(params=params)


def _channels_last(
    x: jax.Array,
    kernel: jax.Array,
    *,
    dimension_numbers: jax.lax.ConvDimensionNumbers,
    **params: object,
) -> jax.Array:
    last = x.ndim - 1
    rows = 0, last, *range(1, last)
    wanted = jax.lax.ConvDimensionNumbers(
        rows, (last, last - 1, *range(last - 1)), rows
    )

    def moved(array: jax.Array, old: Sequence[int], new: Sequence[int]) -> jax.Array:
        return array.transpose(np.array(old)[np.argsort(new)].tolist())

    operands = tuple(map(moved, (x, kernel), dimension_numbers, wanted))
    # Without the barriers, XLA folds the transposes back into the convolution.
    result = jax.lax.conv_general_dilated_p.bind(
        *jax.lax.optimization_barrier(operands), dimension_numbers=wanted, **params
    )
    return moved(jax.lax.optimization_barrier(result), rows, dimension_numbers.out_spec)
