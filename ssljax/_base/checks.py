"""Input checks.

Shapes and types are known while tracing, so those checks always raise. A check on
values is a `Requirement`: it raises when the values are concrete, and becomes a
flag for `Status.INVALID_INPUT` when they are traced.
"""

import functools
import operator
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import TypeGuard, TypeVar, overload

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base.messages import Argument, Message
from ssljax._base.pytree import pytree, static
from ssljax._base.types import Array, ArrayLike, Flag, PyTree

T = TypeVar("T")

# How far from 1 a rounded probability vector may sum.
_SUM_TOLERANCE = 1e-3


@pytree
class Requirement:
    """A condition on values, and what to tell the user when it does not hold.

    Attributes:
        met: A boolean scalar, concrete or traced.
        message: Names the argument, the cause and the remedy.
    """

    met: Flag
    message: str = static()


def enforce(requirements: Iterable[Requirement]) -> Flag:
    """Raise for an unmet concrete requirement; return whether the traced ones hold."""
    traced = []
    for requirement in requirements:
        if is_traced(requirement.met):
            traced.append(requirement.met)
        elif not np.asarray(requirement.met):
            raise ValueError(requirement.message)
    return functools.reduce(operator.and_, traced, np.True_)


def is_traced(tree: object) -> bool:
    """Whether any leaf is being traced by `jit`, `vmap` or `grad`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def namespace(*arrays: object) -> ModuleType:
    """NumPy where it can read the arrays, since each eager JAX operation compiles."""
    is_spread = any(
        isinstance(array, jax.Array) and len(array.sharding.device_set) > 1
        for array in arrays
        if not is_traced(array)
    )
    return jnp if is_spread or is_traced(arrays) else np


@overload
def on_device(tree: Array) -> jax.Array: ...  # type: ignore[overload-overlap]
@overload
def on_device(tree: T) -> T: ...
def on_device(tree: PyTree) -> PyTree:
    """NumPy leaves as JAX arrays. Unlike `jnp.asarray`, this compiles nothing."""
    return jax.tree.map(
        lambda a: jax.device_put(a) if isinstance(a, np.ndarray | np.generic) else a,
        tree,
    )


def float_dtype() -> np.dtype:
    """float32, or float64 when JAX's x64 mode is on."""
    return jax.dtypes.canonicalize_dtype(np.float64)


def floats(name: str, value: object) -> Array:
    """Convert to the working precision: a private NumPy copy, unless traced."""
    if is_traced(value):
        return jnp.asarray(value, float_dtype())
    try:
        array = value if type(value) is np.ndarray else np.ma.asarray(value)
        is_float = jnp.issubdtype(array.dtype, jnp.floating)  # bfloat16 included
        if array.dtype.kind not in "biuO" and not is_float:
            raise TypeError(f"its dtype is {array.dtype}")
        with np.errstate(over="ignore"):  # `finite` reports the overflow.
            return np.asarray(np.ma.filled(array.astype(float_dtype()), np.nan))
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{name} must be a rectangular array of real numbers, but {error}. Encode "
            "text and categories as numbers, and fill in missing values."
        ) from error


def one_per_row(name: str, shape: tuple[int, ...], num_rows: int) -> None:
    """Refuse anything but a vector with one entry for each row of `x`."""
    if shape != (num_rows,):
        raise ValueError(
            f"{name} has shape {shape}, but x has {num_rows} rows. "
            f"Pass a flat array of length {num_rows}, one entry per row."
        )


def same_shape(rank: int, /, **arrays: ArrayLike) -> tuple[jax.Array, ...]:
    """Convert to real JAX arrays whose last `rank` axes agree; the rest broadcast."""
    converted = [jnp.asarray(array) for array in arrays.values()]
    shapes = [array.shape for array in converted]
    tails = {shape[len(shape) - rank :] for shape in shapes}
    if len(tails) > 1 or min(map(len, shapes)) < rank:
        raise ValueError(
            f"{' and '.join(arrays)} must have the same shape in the last {rank} "
            f"{'axis' if rank == 1 else 'axes'}, got {' and '.join(map(str, shapes))}."
        )
    dtype = jnp.result_type(float, *converted)
    return tuple(array.astype(dtype) for array in converted)


def optional_weight(weight: ArrayLike | None, shape: tuple[int, ...]) -> jax.Array:
    """The row weights of an objective whose rows have `shape`; 1 if `None`."""
    if weight is None:
        return jnp.asarray(1.0)
    weight = jnp.asarray(weight)
    if weight.shape[-1:] != shape[-1:]:
        raise ValueError(
            f"weight has shape {weight.shape}, but the rows have shape {shape}. Pass "
            "one weight per row."
        )
    return weight


def row_mask(name: str, value: object, num_rows: int) -> Array:
    """Convert to a boolean vector with one entry per row."""
    mask = jnp.asarray(value) if is_traced(value) else np.array(value)
    if mask.dtype != bool:
        raise TypeError(
            f"{name} must be a boolean mask, got dtype {mask.dtype}. For row numbers, "
            f"pass numpy.isin(numpy.arange({num_rows}), rows)."
        )
    one_per_row(name, mask.shape, num_rows)
    return mask


def row_numbers(name: str, value: object, num_rows: int) -> np.ndarray:
    """Convert row numbers, a boolean mask or a slice to numbers from 0."""
    if isinstance(value, slice):
        return np.arange(num_rows)[value]
    rows = np.asarray(value)
    if rows.dtype == bool:
        return np.flatnonzero(row_mask(name, rows, num_rows))
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
        raise TypeError(
            f"{name} must be a list of row numbers, a boolean mask or a slice, got "
            f"{value!r:.60}."
        )
    if (outside := (rows < -num_rows) | (rows >= num_rows)).any():
        raise IndexError(
            f"{name} holds {rows[outside][0]}, but there are only {num_rows} rows, "
            "numbered from 0."
        )
    return rows.astype(int) % num_rows


def integer(name: str, value: object, *, at_least: int) -> int:
    """Convert to a Python integer, for a count that fixes a shape."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(
            f"{name} must be a plain integer, got {value!r}. It fixes a shape, so it "
            "cannot be traced; loop over its values in Python."
        )
    if value < at_least:
        raise ValueError(
            Message(Argument(name), f" must be at least {at_least}, got {value}.")
        )
    return int(value)


def random_key(key: object) -> jax.Array:
    """Convert to one typed PRNG key; `None` gives a fixed default."""
    typed = _typed_keys(key)
    if typed is None or typed.ndim:
        raise TypeError(f"key must be one key, as jax.random.key(0) is; got {key!r}.")
    return typed


def random_keys(key: object) -> jax.Array:
    """Like `random_key`, but it may also be a vector of keys."""
    typed = _typed_keys(key)
    if typed is None or typed.ndim > 1 or not typed.size:
        raise TypeError(
            "key must be one key, as jax.random.key(0) is, or a vector of them from "
            f"jax.random.split; got {key!r}."
        )
    return typed


def is_key(value: object) -> TypeGuard[jax.Array]:
    """Whether this is an array of typed PRNG keys."""
    return isinstance(value, jax.Array) and jnp.issubdtype(
        value.dtype, jax.dtypes.prng_key
    )


def _typed_keys(key: object) -> jax.Array | None:
    if key is None:
        return jax.random.key(0)
    if isinstance(key, jax.Array | np.ndarray) and key.dtype == np.uint32:
        key = jax.random.wrap_key_data(jnp.asarray(key))
    return key if is_key(key) else None


def is_finite(values: Array) -> Array:
    """`isfinite`, by the library that holds the values."""
    return namespace(values).isfinite(values)


def finite(name: str, values: Array) -> Requirement:
    """Require that no value is NaN or infinite."""
    values = namespace(values).asarray(values)
    return Requirement(
        is_finite(values).all(),
        f"{name} holds NaN, infinite or missing values, or ones too large for "
        f"{values.dtype}. Replace them, or drop their rows.",
    )


def nonnegative(name: str, values: Array, remedy: str) -> Requirement:
    """Require that no value is below zero."""
    values = namespace(values).asarray(values)
    return Requirement(~(values < 0).any(), f"{name} holds negative values. {remedy}")


def sums_to_one(probabilities: Array) -> Array:
    """Whether each vector along the last axis sums to 1, up to rounding."""
    return abs(probabilities.sum(-1) - 1) <= _SUM_TOLERANCE


def weight_requirements(weight: Array) -> Iterator[Requirement]:
    """Row weights are finite, nonnegative and not all zero."""
    yield finite("weight", weight)
    yield nonnegative("weight", weight, "Give a row weight 0 to leave it out.")
    yield Requirement(
        (weight > 0).any(), "weight is zero for every row. Make some weights positive."
    )


def target_requirements(targets: Array) -> Iterator[Requirement]:
    """Each row of targets is a probability vector or all zero."""
    yield finite("targets", targets)
    yield nonnegative("targets", targets, "Pass class probabilities.")
    yield Requirement(
        (sums_to_one(targets) | (targets == 0).all(-1)).all(),
        "Each row of targets must sum to 1, or be all zero if unlabeled. Normalize "
        "the rows, and put their importance in weight.",
    )


def label_requirements(name: str, class_is_present: Array) -> Iterator[Requirement]:
    """At least two classes have a labeled row."""
    yield Requirement(
        class_is_present.any(),
        f"{name} has no labeled row of positive weight. Label at least one row in "
        "each of two classes.",
    )
    yield Requirement(
        class_is_present.sum() > 1,
        f"{name} has only one class among its labeled rows of positive weight. Label "
        "at least one row in each of two classes.",
    )
