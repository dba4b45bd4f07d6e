"""Rows held as a pytree of arrays `[n, ...]`, each with its own shape and type."""

from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import checks
from ssljax._base.types import Array, ArrayLike, PyTree
from ssljax._runtime.unstable import is_eager


def lengthened(array: np.ndarray, count: int, fill: ArrayLike = 0) -> np.ndarray:
    """With rows of `fill`, up to so many. `np.pad` is slow, and takes no row."""
    longer = np.empty((count, *array.shape[1:]), array.dtype)
    longer[: len(array)], longer[len(array) :] = array, fill
    return longer


def read(x: PyTree, name: str = "x") -> PyTree:
    """Check the arrays, and narrow 64 bits as JAX would. Those on the host are copied.

    A list of numbers, at any depth, is one array. A list of arrays is a pytree.
    """

    def convert(path: jax.tree_util.KeyPath, leaf: object) -> Array:
        return _one_array(leaf, name + jax.tree_util.keystr(path))

    x = jax.tree.map_with_path(convert, x, is_leaf=is_one_array)
    lengths = [len(leaf) for leaf in jax.tree.leaves(x)]
    if len(set(lengths)) != 1:
        raise ValueError(
            f"The arrays in {name} have {lengths!s:.200} rows. Pass one or more arrays "
            "whose first axes describe the same rows in the same order."
        )
    return x


def leaves(x: PyTree) -> list[object]:
    """What `read` would make an array of."""
    return jax.tree.leaves(x, is_leaf=is_one_array)


def is_one_array(node: object) -> bool:
    """Whether this is a number or a list of them, at any depth."""
    first = node
    while type(first) is list and first:
        first = first[0]
    return node is None or np.isscalar(first)


def _one_array(leaf: object, name: str) -> Array:
    array = leaf if isinstance(leaf, jax.Array) else np.asarray(leaf)
    if array.dtype.kind not in "biu" and not is_real(array):
        raise TypeError(
            f"{name} must be an array of real numbers, integers or booleans, got "
            f"{type(leaf).__name__} of {array.dtype}. For sparse rows use "
            "Data.from_labels, and for texts Data.from_texts."
        )
    if not array.ndim or not array.size:
        raise ValueError(
            f"{name} has shape {array.shape}, but needs a first axis of rows, and no "
            "empty axis."
        )
    if isinstance(array, np.ndarray):
        with np.errstate(over="ignore"):  # `finite` reports the overflow.
            given, array = (
                array,
                array.astype(jax.dtypes.canonicalize_dtype(array.dtype)),
            )
        if array.dtype.kind in "iu" and not np.array_equal(array, given):
            raise ValueError(
                f"{name} holds integers past 32 bits. Renumber them, or turn on JAX's "
                "x64 mode."
            )
    if is_real(array) and checks.namespace(array) is np:
        checks.enforce([checks.finite(name, array)])
    return array


def is_real(array: Array) -> bool:
    """Whether an array holds floating-point numbers, of any width."""
    return jnp.issubdtype(array.dtype, jnp.floating)


def flatten(x: PyTree) -> Array:
    """All of each row's numbers side by side, `[n, d]`, in the working precision."""
    leaves = jax.tree.leaves(x)
    xp = checks.namespace(*leaves) if is_eager() else jnp
    parts = [xp.asarray(leaf).reshape(len(leaf), -1) for leaf in leaves]
    return xp.concatenate([part.astype(checks.float_dtype()) for part in parts], 1)


def real_part(
    x: PyTree, name: str
) -> tuple[list[jax.Array], Callable[[Iterable[jax.Array]], PyTree]]:
    """The floating-point arrays, and a function that puts others in their places."""
    leaves, tree = jax.tree.flatten(x)
    leaves = list(map(jnp.asarray, leaves))
    if not any(map(is_real, leaves)):
        raise TypeError(
            f"{name} holds no real-valued array that could be perturbed, only "
            f"{leaves[0].dtype}. Scale images to floats, and embed tokens first."
        )

    def rebuild(reals: Iterable[jax.Array]) -> PyTree:
        others = iter(reals)
        return jax.tree.unflatten(
            tree, [next(others) if is_real(a) else a for a in leaves]
        )

    return list(filter(is_real, leaves)), rebuild
