"""A map over as many chunks as a batch fills, which reverse mode can pass through.

Its time follows the tokens that a batch really has, and its memory is one chunk's: the
backward pass runs each chunk again.
"""

import functools
from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
import optax

from ssljax._base.types import Count, PyTree

Function: TypeAlias = Callable[[PyTree, PyTree, PyTree], jax.Array]
_Saved: TypeAlias = tuple[PyTree, PyTree, PyTree, Count]


def _map(
    function: Function, params: PyTree, fixed: PyTree, chunks: PyTree, count: Count
) -> jax.Array:
    """`function(params, fixed, chunk)` of the first `count` chunks, and then zeros.

    Only `params` get a gradient.
    """

    def result(number: Count) -> jax.Array:
        return function(params, fixed, jax.tree.map(lambda a: a[number], chunks))

    one, size = jax.eval_shape(result, 0), len(jax.tree.leaves(chunks)[0])
    return jax.lax.fori_loop(
        0,
        count,
        lambda number, results: results.at[number].set(result(number)),
        jnp.zeros((size, *one.shape), one.dtype),
    )


def _forward(function: Function, *saved: PyTree) -> tuple[jax.Array, PyTree]:
    return _map(function, *saved), saved


def _backward(function: Function, saved: _Saved, slopes: jax.Array) -> PyTree:
    params, fixed, chunks, count = saved

    def add(number: jax.Array, total: PyTree) -> PyTree:
        chunk = jax.tree.map(lambda a: a[number], chunks)
        _, pull = jax.vjp(functools.partial(_on, function, fixed, chunk), params)
        return optax.tree.add(total, *pull(slopes[number]))

    gradient = jax.lax.fori_loop(0, count, add, optax.tree.zeros_like(params))
    return gradient, None, None, None


def _on(function: Function, fixed: PyTree, chunk: PyTree, params: PyTree) -> jax.Array:
    return function(params, fixed, chunk)


map_chunks = jax.custom_vjp(_map, nondiff_argnums=(0,))
map_chunks.defvjp(_forward, _backward)
