"""The sparse product, with its own transpose and batching rules.

Left to itself, JAX would transpose the gathers into per-entry scatters, and batch
them into one product too wide for a CPU's cache. Both are several times slower.
"""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from ssljax._linalg import chunks
from ssljax._linalg.chunks import Chunks
from ssljax._runtime import kernels
from ssljax._runtime.effort import Effort
from ssljax._runtime.primitives import LinearMap
from ssljax._runtime.programs import compiled, effort_in_progress

# On a CPU, lanes share a pass over the matrix only up to this many dense columns.
_CPU_COLUMNS_PER_PASS = 32
_MANY_ENTRIES = 2**14


def product(rows: Chunks, columns: Chunks, dense: jax.Array, size: int) -> jax.Array:
    """Multiply the `size`-row matrix held in both orientations by `[..., d, k]`."""
    return _bind(dense, *rows, *columns, size=size)


def _bind(*operands: jax.Array, size: int) -> jax.Array:
    """The product, wherever on a mesh the operands lie."""
    types = [jax.typeof(operand) for operand in operands]
    if any(any(kind.sharding.spec) for kind in types):
        *lanes, _, k = types[0].sharding.spec
        spec = PartitionSpec(*lanes, None, k)
        specs = spec, *[PartitionSpec()] * (len(operands) - 1)
        return _on_each_device(*operands, size=size, specs=specs, result=spec)
    return _product(*operands, size=size)


def _bind_each(*operands: jax.Array, size: int, batched: tuple[int, ...]) -> jax.Array:
    """One product for each lane of the `batched` operands, if there are any."""

    def one(changed: dict[int, jax.Array]) -> jax.Array:
        merged = (changed.get(i, operand) for i, operand in enumerate(operands))
        return _bind(*merged, size=size)

    return jax.lax.map(one, {i: operands[i] for i in batched}) if batched else one({})


@compiled(work=None)  # Only a jit finds the devices in its operands.
def _on_each_device(
    *operands: jax.Array,
    size: int,
    specs: tuple[PartitionSpec, ...],
    result: PartitionSpec,
    batched: tuple[int, ...] = (),
) -> jax.Array:
    """`_bind_each` on each device's part of operands split on explicit axes."""
    shardings = (jax.typeof(operand).sharding for operand in operands)
    split = next(sharding for sharding in shardings if any(sharding.spec))
    placed = [
        jax.reshard(operand, split.update(spec=spec))
        for operand, spec in zip(operands, specs, strict=True)
    ]
    multiply = functools.partial(_bind_each, size=size, batched=batched)
    if names := set(jax.tree.leaves(tuple(result))):
        multiply = jax.shard_map(
            multiply,
            mesh=split.mesh,
            in_specs=specs,
            out_specs=result,
            axis_names=names,
        )
    return multiply(*placed)


def _lanes_as_columns(
    dense: jax.Array,
    *arrays: jax.Array,
    size: int,
    multiply: Callable[[Chunks, jax.Array, int], jax.Array] = chunks.multiply,
) -> jax.Array:
    *lanes, num_columns, k = dense.shape
    wide = jnp.moveaxis(dense, -2, 0).reshape(num_columns, math.prod(lanes) * k)
    result = multiply(Chunks(*arrays[:3]), wide, size)
    return jnp.moveaxis(result.reshape(size, *lanes, k), 0, -2)


def _on_cpu(dense: jax.Array, *arrays: jax.Array, size: int) -> jax.Array:
    """JAX's own kernel beats the chunks' code where that is unoptimized, or wide."""
    effort, (*lanes, _, k) = effort_in_progress(), dense.shape
    is_slow = effort is Effort.QUICK and arrays[0].size >= _MANY_ENTRIES
    is_wide = effort is not None and k > _CPU_COLUMNS_PER_PASS
    is_better = is_wide or (is_slow and math.prod(lanes) * k > 1)
    if is_better and dense.size and kernels.multiplies(dense.dtype):
        return _lanes_as_columns(dense, *arrays, size=size, multiply=_by_kernel)
    return _lanes_in_sequence(dense, *arrays, size=size)


def _by_kernel(rows: Chunks, dense: jax.Array, size: int) -> jax.Array:
    values, indices, owners = rows
    lengths = chunks.sum_by_row(rows, jnp.full_like(owners, values.shape[1]), size)
    starts = jnp.pad(jnp.cumsum(lengths, dtype=indices.dtype), (1, 0))
    return kernels.sparse_product(values.ravel(), indices.ravel(), starts, dense)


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
            lambda: jnp.zeros_like(dense, shape=(*lanes, size, k)),
        )
    most = max(1, _CPU_COLUMNS_PER_PASS // k)
    group = max(n for n in range(1, most + 1) if count % n == 0)
    result = jax.lax.map(
        lambda block: _lanes_as_columns(block, *arrays, size=size),
        dense.reshape(count // group, group, num_columns, k),
    )
    return result.reshape(*lanes, size, k)


def _values_jvp(
    tangent: jax.Array, dense: jax.Array, *arrays: jax.Array, size: int
) -> jax.Array:
    return _lanes_as_columns(dense, tangent, *arrays[1:], size=size)


def _transpose(
    cotangent: jax.Array, shape: tuple[int, ...], *arrays: jax.Array, size: int
) -> jax.Array:
    return _product(cotangent, *arrays[3:], *arrays[:3], size=shape[-2])


def _batch(
    operands: Sequence[jax.Array], axes: Sequence[int | None], *, size: int
) -> tuple[jax.Array, int | None]:
    batched = tuple(i for i, axis in enumerate(axes) if axis is not None)
    operands = [
        operand if axis is None else jnp.moveaxis(operand, axis, 0)
        for operand, axis in zip(operands, axes, strict=True)
    ]
    if batched in ((), (0,)):
        return _bind(*operands, size=size), 0 if batched else None
    lanes = PartitionSpec(jax.typeof(operands[batched[0]]).sharding.spec[0])
    if not any(lanes):
        return _bind_each(*operands, size=size, batched=batched), 0
    specs = tuple(PartitionSpec() if axis is None else lanes for axis in axes)
    return _on_each_device(
        *operands, size=size, specs=specs, result=lanes, batched=batched
    ), 0


# Operands: dense [..., columns, k], then the three arrays of each orientation.
_product = LinearMap(
    name="ssljax_sparse_product",
    apply=_lanes_as_columns,
    apply_on_cpu=_on_cpu,
    shape=lambda shape, size: (*shape[:-2], size, shape[-1]),
    transpose=_transpose,
    # The result reads the row orientation alone, so the other has no derivative.
    other_jvps=(_values_jvp, *[None] * 5),
    batch=_batch,
)
