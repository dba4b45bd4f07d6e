"""NumPy code inside a compiled program."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback


class Traced:
    """Counts the callbacks traced, so that a caller can tell if its program has one."""

    count = 0


def on_host(function: Callable[..., Any], like: Any, *arguments: Any) -> Any:
    """`jax.pure_callback`, with NumPy leaves, lanes in turn and no derivative.

    The callback may run on a thread outside the caller's `jax.enable_x64`, where JAX
    would round 64 bits to 32. So those cross as pairs of words.

    Args:
        function: Takes `arguments`. JAX operations in it could deadlock. On a CPU the
            arrays are the program's own memory, and must not be kept.
        like: The shapes and types of its result.
    """
    Traced.count += 1
    leaves, tree = jax.tree.flatten(arguments)
    leaves = [jax.lax.stop_gradient(jnp.asarray(leaf)) for leaf in leaves]
    dtypes = [leaf.dtype for leaf in leaves]

    def call(*words: Any) -> Any:
        values = map(_from_words, map(_read_only, words), dtypes)
        return jax.tree.map(_to_words, function(*jax.tree.unflatten(tree, values)))

    def call_in_place(_: Any, buffers: Any, *words: Any) -> None:
        jax.tree.map(np.copyto, jax.tree.map(np.asarray, buffers), call(*words))

    shapes = jax.eval_shape(lambda result: jax.tree.map(_to_words, result), like)
    # `pure_callback` copies its arguments on XLA's threads, and so waits for ever if it
    # holds the only one. A copy of the flag of `interrupts` would also never rise.
    words = jax.lax.platform_dependent(
        *map(_to_words, leaves),
        cpu=buffer_callback(call_in_place, shapes, vmap_method="sequential"),
        default=lambda *words: jax.pure_callback(
            call, shapes, *words, vmap_method="sequential"
        ),
    )
    return jax.tree.map(lambda part, to: _from_words(part, to.dtype), words, like)


def _read_only(buffer: Any) -> np.ndarray:
    array = np.asarray(buffer).view()
    array.flags.writeable = False
    return array


def _to_words(array: Any) -> Any:
    return array[..., None].view(np.uint32) if array.dtype.itemsize == 8 else array


def _from_words(words: Any, dtype: Any) -> Any:
    return words if words.dtype == dtype else words.view(dtype)[..., 0]
