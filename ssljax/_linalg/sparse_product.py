"""The sparse product as a JAX primitive, with its own transpose and batching rules.

Left to itself, JAX would transpose the gathers into per-entry scatters, and batch
them into one product too wide for a CPU's cache. Both are several times slower.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ssljax._base.programs import compiled
from ssljax._linalg import chunks
from ssljax._linalg.chunks import Chunks

# On a CPU, lanes share a pass over the matrix only up to this many dense columns.
_CPU_COLUMNS_PER_PASS = 32

# Operands: dense [..., columns, k], then the three arrays of each orientation.
_product = Primitive("ssljax_sparse_product")


def product(rows: Chunks, columns: Chunks, dense: jax.Array, size: int) -> jax.Array:
    """Multiply the `size`-row matrix held in both orientations by `[..., d, k]`."""
    return _product.bind(dense, *rows, *columns, size=size)


def _lanes_as_columns(dense: jax.Array, *arrays: jax.Array, size: int) -> jax.Array:
    *lanes, num_columns, k = dense.shape
    wide = jnp.moveaxis(dense, -2, 0).reshape(num_columns, math.prod(lanes) * k)
    result = chunks.multiply(Chunks(*arrays[:3]), wide, size)
    return jnp.moveaxis(result.reshape(size, *lanes, k), 0, -2)


def _lanes_in_sequence(dense: jax.Array, *arrays: jax.Array, size: int) -> jax.Array:
    *lanes, num_columns, k = dense.shape
    count = math.prod(lanes)
    if count == 1 or count * k <= _CPU_COLUMNS_PER_PASS:
        # The branch is always taken. It stops XLA from fusing whatever computes
        # `dense` into the gathers, where it would run again for every entry; in
        # JAX 0.10 an optimization barrier does not.
        return jax.lax.cond(
            Chunks(*arrays[:3]).owners[0] >= 0,
            lambda: _lanes_as_columns(dense, *arrays, size=size),
            lambda: jnp.zeros((*lanes, size, k), dense.dtype),
        )
    most = max(1, _CPU_COLUMNS_PER_PASS // k)
    group = max(n for n in range(1, most + 1) if count % n == 0)
    result = jax.lax.map(
        lambda block: _lanes_as_columns(block, *arrays, size=size),
        dense.reshape(count // group, group, num_columns, k),
    )
    return result.reshape(*lanes, size, k)


@functools.partial(compiled, work=None)
def _evaluate(*operands: jax.Array, size: int) -> jax.Array:
    return _product.bind(*operands, size=size)


def _impl(*operands: jax.Array, size: int) -> jax.Array:
    with jax.disable_jit(False):  # Otherwise this would call itself forever.
        return _evaluate(*operands, size=size)


def _abstract_eval(dense: Any, *arrays: Any, size: int) -> Any:
    shape = (*dense.shape[:-2], size, dense.shape[-1])
    return jax.core.ShapedArray(shape, dense.dtype)


def _dense_jvp(tangent: Any, dense: Any, *arrays: Any, size: int) -> jax.Array:
    return _product.bind(tangent, *arrays, size=size)


def _values_jvp(tangent: Any, dense: Any, *arrays: Any, size: int) -> jax.Array:
    return _lanes_as_columns(dense, tangent, *arrays[1:], size=size)


def _transpose(cotangent: Any, dense: Any, *arrays: Any, size: int) -> list[Any]:
    flipped = _product.bind(
        ad.instantiate_zeros(cotangent),
        *arrays[3:],
        *arrays[:3],
        size=dense.aval.shape[-2],
    )
    return [flipped, *[None] * len(arrays)]


def _batch(
    operands: Sequence[jax.Array], axes: Sequence[int | None], *, size: int
) -> tuple[jax.Array, int]:
    batched = {
        position: jnp.moveaxis(operands[position], axis, 0)
        for position, axis in enumerate(axes)
        if axis is not None
    }

    def bind(changed: dict[int, jax.Array]) -> jax.Array:
        merged = (changed.get(i, operand) for i, operand in enumerate(operands))
        return _product.bind(*merged, size=size)

    only_dense = batched.keys() == {0}
    return (bind(batched) if only_dense else jax.lax.map(bind, batched)), 0


_product.def_impl(_impl)
_product.def_abstract_eval(_abstract_eval)
# The result reads the row orientation alone, so the other has no derivative.
ad.defjvp(_product, _dense_jvp, _values_jvp, *[None] * 5)
ad.primitive_transposes[_product] = _transpose
batching.primitive_batchers[_product] = _batch
mlir.register_lowering(
    _product, mlir.lower_fun(_lanes_as_columns, multiple_results=False)
)
mlir.register_lowering(
    _product, mlir.lower_fun(_lanes_in_sequence, multiple_results=False), "cpu"
)
