"""NumPy code inside a compiled program."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def on_host(function: Callable[..., Any], like: Any, *arguments: Any) -> Any:
    """`jax.pure_callback`, with NumPy leaves, lanes in turn and no derivative.

    The callback may run on a thread outside the caller's `jax.enable_x64`, where JAX
    would round 64 bits to 32. So those cross as pairs of words.

    Args:
        function: Takes `arguments`. JAX operations in it could deadlock.
        like: The shapes and types of its result.
    """
    leaves, tree = jax.tree.flatten(arguments)
    leaves = [jax.lax.stop_gradient(jnp.asarray(leaf)) for leaf in leaves]
    dtypes = [leaf.dtype for leaf in leaves]

    def call(*words: Any) -> Any:
        values = map(_from_words, map(np.asarray, words), dtypes)
        return jax.tree.map(_to_words, function(*jax.tree.unflatten(tree, values)))

    shapes = jax.eval_shape(lambda result: jax.tree.map(_to_words, result), like)
    words = jax.pure_callback(
        call, shapes, *map(_to_words, leaves), vmap_method="sequential"
    )
    return jax.tree.map(lambda part, to: _from_words(part, to.dtype), words, like)


def _to_words(array: Any) -> Any:
    return array[..., None].view(np.uint32) if array.dtype.itemsize == 8 else array


def _from_words(words: Any, dtype: Any) -> Any:
    return words if words.dtype == dtype else words.view(dtype)[..., 0]
