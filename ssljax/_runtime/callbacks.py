"""NumPy code inside a compiled program.

On a CPU it is given the program's own memory, by the experimental `buffer_callback`.
`pure_callback` copies its arguments, so the flag of `interrupts` would never rise. In
JAX 0.10 it copies on XLA's threads, and waits for ever if it holds the only one.
"""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base.types import PyTree
from ssljax._runtime import unstable

A = TypeVar("A", jax.Array, np.ndarray)


def on_host(
    function: Callable[..., object], like: PyTree, *arguments: object
) -> PyTree:
    """`jax.pure_callback`, with NumPy leaves, lanes in turn and no derivative.

    The callback may run on a thread outside the caller's `jax.enable_x64`, where JAX
    would round 64 bits to 32. So those cross as pairs of words.

    Args:
        function: Takes `arguments`. JAX operations in it could deadlock. On a CPU the
            arrays are the program's own memory, and must not be kept.
        like: The shapes and types of its result.
    """
    leaves, tree = jax.tree.flatten(arguments)
    leaves = [jax.lax.stop_gradient(jnp.asarray(leaf)) for leaf in leaves]
    dtypes = [leaf.dtype for leaf in leaves]

    def call(*words: np.ndarray) -> PyTree:
        values = map(_from_words, map(_read_only, words), dtypes)
        return jax.tree.map(_to_words, function(*jax.tree.unflatten(tree, values)))

    shapes = jax.eval_shape(lambda result: jax.tree.map(_to_words, result), like)
    copying = functools.partial(
        jax.pure_callback, call, shapes, vmap_method="sequential"
    )
    words = jax.lax.platform_dependent(
        *map(_to_words, leaves),
        cpu=_in_place(call, shapes) if _can_call_in_place() else copying,
        default=copying,
    )
    return jax.tree.map(lambda part, to: _from_words(part, to.dtype), words, like)


def _in_place(function: Callable[..., object], like: PyTree) -> Callable[..., PyTree]:
    from jax.experimental.buffer_callback import buffer_callback

    def fill(_: object, buffers: PyTree, *arguments: object) -> None:
        jax.tree.map(np.copyto, jax.tree.map(np.asarray, buffers), function(*arguments))

    return buffer_callback(fill, like, vmap_method="sequential")


@functools.cache
def _can_call_in_place() -> bool:
    def trial() -> None:
        one = jax.device_put(np.int32(1), jax.local_devices(backend="cpu")[0])
        negate = _in_place(lambda buffer: -np.asarray(buffer), one)
        if np.asarray(jax.jit(negate)(one)) != -1:
            raise RuntimeError("buffer_callback did not write its result")

    with unstable.or_else("arrays are copied on their way to NumPy code"):
        unstable.in_isolation(trial)
        return True
    return False


def _read_only(buffer: np.typing.ArrayLike) -> np.ndarray:
    array = np.asarray(buffer).view()
    array.flags.writeable = False
    return array


def _to_words(array: A) -> A:
    return array[..., None].view(np.uint32) if array.dtype.itemsize == 8 else array


def _from_words(words: A, dtype: np.dtype) -> A:
    return words if words.dtype == dtype else words.view(dtype)[..., 0]
