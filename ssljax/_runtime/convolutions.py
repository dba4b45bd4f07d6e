"""Fast convolutions inside loops on a CPU.

XLA's CPU kernel takes one order of axes. The compiler transposes other convolutions to
it only outside loops; inside one, they run ten to twenty times as slowly. A kernel's
gradient is always such a convolution, so the transposes are written in here.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.extend import core

T = TypeVar("T")


def with_fast_convolutions(function: Callable[[], T]) -> T:
    """Call a traceable function, with its convolutions' axes in the kernel's order."""
    if jax.default_backend() != "cpu":
        return function()
    program, shapes = jax.make_jaxpr(function, return_shape=True)()
    results = core.jaxpr_as_fun(_rewritten(program))()
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _rewritten(program: Any) -> Any:
    """A jaxpr with its convolutions replaced; the same object if it has none."""
    if isinstance(program, core.Jaxpr):
        equations = list(map(_rewritten_equation, program.eqns))
        is_same = all(map(operator.is_, equations, program.eqns))
        return program if is_same else program.replace(eqns=equations)
    if isinstance(program, core.ClosedJaxpr):
        inner = _rewritten(program.jaxpr)
        return program if inner is program.jaxpr else program.replace(jaxpr=inner)
    if type(program) is tuple:  # The branches of a condition.
        parts = tuple(map(_rewritten, program))
        return program if all(map(operator.is_, parts, program)) else parts
    return program


def _rewritten_equation(equation: Any) -> Any:
    if equation.primitive is jax.lax.conv_general_dilated_p:
        convolve = jax.jit(functools.partial(_channels_last, **equation.params))
        (call,) = jax.make_jaxpr(convolve)(*(v.aval for v in equation.invars)).eqns
        return equation.replace(primitive=call.primitive, params=call.params)
    params = {name: _rewritten(value) for name, value in equation.params.items()}
    is_same = all(params[name] is value for name, value in equation.params.items())
    return equation if is_same else equation.replace(params=params)


def _channels_last(
    x: jax.Array, kernel: jax.Array, *, dimension_numbers: Any, **params: Any
) -> jax.Array:
    last = x.ndim - 1
    rows = 0, last, *range(1, last)
    wanted = jax.lax.ConvDimensionNumbers(
        rows, (last, last - 1, *range(last - 1)), rows
    )

    def moved(array: jax.Array, old: Any, new: Any) -> jax.Array:
        return array.transpose(np.array(old)[np.argsort(new)].tolist())

    operands = tuple(map(moved, (x, kernel), dimension_numbers, wanted))
    # Without the barriers, XLA folds the transposes back into the convolution.
    result = jax.lax.conv_general_dilated_p.bind(
        *jax.lax.optimization_barrier(operands), dimension_numbers=wanted, **params
    )
    return moved(jax.lax.optimization_barrier(result), rows, dimension_numbers.out_spec)
