"""Feature matrices: conversion from every input form, and dense-or-sparse helpers."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from ssljax._base import checks
from ssljax._base.numerics import safe_divide
from ssljax._base.types import PyTree
from ssljax._linalg import chunks
from ssljax._linalg.sparse import SparseMatrix, canonical
from ssljax._linalg.streamed import StreamedMatrix
from ssljax._linalg.streamed import map_entries as map_entries
from ssljax._runtime.unstable import is_eager, is_jax_sparse

Matrix: TypeAlias = jax.Array | SparseMatrix
"""Both kinds support `x @ w`, `x.T`, `x.sum(axis)`, `x.shape` and `x.dtype`."""

HostMatrix: TypeAlias = np.ndarray | scipy.sparse.csr_array

Features: TypeAlias = Any
"""A `Matrix`, a tuple of them that are views of the same rows, or a network's arrays.

Which of these a learner gets follows from its abilities, where no type checker looks.
"""

V = TypeVar("V")
H = TypeVar("H", np.ndarray, scipy.sparse.csr_array)


def as_matrix(x: object, *, name: str = "x") -> Features:
    """Convert features to the form that compiled code takes, and check them.

    Args:
        x: A NumPy or JAX array, nested lists, a pandas frame, any SciPy sparse
            format, BCOO or BCSR, of shape `[n, d]`; or a tuple of these, as views.
        name: What to call `x` in error messages.

    Returns:
        A JAX array if `x` is dense, a `SparseMatrix` if it is sparse, or a tuple of
        these. It shares no memory that the caller can change.

    Examples:
        >>> as_matrix(scipy.sparse.eye_array(3))
        SparseMatrix(shape=(3, 3))
    """
    return map_views(to_device, read(x, name))


def read(x: object, name: str = "x") -> Features:
    """The checks of `as_matrix`. What was on the host stays there, as NumPy or CSR."""
    if not isinstance(x, tuple):
        return _one_matrix(x, name)
    blocks = tuple(_one_matrix(view, f"{name}[{i}]") for i, view in enumerate(x))
    lengths = [block.shape[0] for block in blocks]
    if len(set(lengths)) != 1:
        raise ValueError(
            f"The views in {name} have {lengths} rows. Pass one or more views that "
            "describe the same rows in the same order."
        )
    return blocks


def _one_matrix(x: Any, name: str) -> Matrix | HostMatrix:
    if is_jax_sparse(x):
        x = _jax_sparse_to_scipy(x, name)
    elif hasattr(type(x), "sparse") and hasattr(x, "sparse"):
        # A pandas frame whose columns are all sparse.
        if any(dtype.fill_value != 0 for dtype in np.atleast_1d(x.dtypes)):
            raise ValueError(
                f"{name} is a sparse frame whose fill value is not 0. Give its columns "
                "the type pandas.SparseDtype(float, 0), or pass it dense."
            )
        x = x.sparse.to_coo()

    if not (isinstance(x, SparseMatrix) or scipy.sparse.issparse(x)):
        x = checks.floats(name, x)
    elif x.dtype.kind == "c":
        raise TypeError(f"{name} must hold real numbers, but its dtype is {x.dtype}.")
    if len(x.shape) != 2 or 0 in x.shape:
        raise ValueError(
            f"{name} must be a matrix with at least one row and one column, got shape "
            f"{x.shape}. Reshape one feature to (-1, 1) and one row to (1, -1). A "
            "tuple is read as several views."
        )
    if scipy.sparse.issparse(x):
        x = canonical(x)
        checks.enforce([checks.finite(name, x.data)])
    elif not checks.is_traced(x):
        checks.enforce([checks.finite(name, np.asarray(stored_values(x)))])
    return x


def to_device(x: Matrix | HostMatrix) -> Matrix:
    """One matrix from `read` or `to_host`, in the form that compiled code takes."""
    if scipy.sparse.issparse(x):
        with jax.ensure_compile_time_eval():
            return SparseMatrix.from_canonical(x)
    return x if isinstance(x, SparseMatrix) else checks.on_device(x)


def _jax_sparse_to_scipy(x: Any, name: str) -> scipy.sparse.coo_array:
    if checks.is_traced(x):
        raise TypeError(
            f"{name} is a traced {type(x).__name__}, whose layout cannot be read. Call "
            "ssljax.as_matrix on it outside jit or vmap, and pass the result in."
        )
    with jax.ensure_compile_time_eval():
        coo = x.to_bcoo() if hasattr(x, "to_bcoo") else x
        coo = coo.update_layout(n_batch=0, n_dense=0)
    indices = np.asarray(coo.indices)
    is_entry = (indices < coo.shape).all(1)  # JAX pads with indices out of range.
    values = checks.floats(name, coo.data)[is_entry]
    return scipy.sparse.coo_array((values, tuple(indices[is_entry].T)), shape=coo.shape)


def views(x: Features) -> tuple[Matrix, ...]:
    """The views in `x`; a single matrix is one view."""
    return x if isinstance(x, tuple) else (x,)


def widths(x: Features) -> tuple[int, ...]:
    """The number of columns of each view."""
    return tuple(view.shape[-1] for view in views(x))


def map_views(function: Callable[[V], object], x: V | tuple[V, ...]) -> Features:
    """Apply a function to one matrix, or to each view."""
    return tuple(map(function, x)) if isinstance(x, tuple) else function(x)


def is_sparse(x: object) -> bool:
    """Whether this is a sparse matrix, on the host or on a device."""
    return isinstance(x, SparseMatrix) or scipy.sparse.issparse(x)


def num_rows(x: PyTree) -> int:
    """Of a matrix, of views, or of any pytree of arrays."""
    return jax.tree.leaves(x, is_leaf=lambda node: hasattr(node, "shape"))[0].shape[0]


def finite_requirements(x: PyTree) -> Iterator[checks.Requirement]:
    """No matrix or array in `x` holds a NaN or an infinity."""
    for values in map(stored_values, jax.tree.leaves(x, is_leaf=is_sparse)):
        if jnp.issubdtype(values.dtype, jnp.floating):
            yield checks.finite("x", values)


def to_host(x: Matrix | np.ndarray) -> HostMatrix:
    """A NumPy array or a SciPy CSR array with the same entries."""
    return x.to_scipy() if isinstance(x, SparseMatrix) else np.asarray(x)


def to_dense(x: Matrix) -> jax.Array:
    """A JAX array with the same entries."""
    return x.todense() if isinstance(x, SparseMatrix) else x


def stored_values(x: Matrix) -> jax.Array:
    """An array that holds every nonzero entry of `x` once, and otherwise zeros."""
    return x.by_row.values if isinstance(x, SparseMatrix) else x


def least(x: Matrix) -> jax.Array:
    """The least entry of `x`, or 0 if that is less."""
    if isinstance(x, StreamedMatrix):
        return jnp.asarray(x.least)
    values = stored_values(x)
    return checks.namespace(values).asarray(values).min(initial=0)


def by_rows(function: Callable[[Matrix], V], x: Matrix) -> V:
    """`function(x)`, whose arrays have an entry for each row, from that row alone."""
    return x.by_rows(function) if isinstance(x, StreamedMatrix) else function(x)


def summed(
    function: Callable[[Matrix, jax.Array], jax.Array], x: Matrix, weight: jax.Array
) -> jax.Array:
    """`function(x, weight)`, a sum over the rows in which weight 0 adds nothing."""
    if isinstance(x, StreamedMatrix):
        return x.summed(function, weight)
    return function(x, weight)


def binarize(x: Matrix) -> Matrix:
    """1 where `x` is positive, otherwise 0."""
    return map_entries(lambda values, _, __: values > 0, x)


def density(x: Features, present: jax.Array) -> jax.Array:
    """The share of nonzero entries, in the marked rows and columns that have any."""
    counts = jnp.concatenate([occurrences(view, present) for view in views(x)])
    columns = (counts > 0).sum(dtype=counts.dtype)
    return safe_divide(counts.sum(), columns * (present @ has_entries(x)))


def is_like_words(x: Features, present: jax.Array) -> jax.Array:
    """Whether under a tenth of the entries are nonzero, as in texts."""
    return density(x, present) < 0.1


def has_entries(x: Features) -> jax.Array:
    """Which rows are not all zero, `[n]`."""
    marks = (map_entries(lambda values, _, __: values != 0, v) for v in views(x))
    return jnp.stack([view.sum(1) > 0 for view in marks]).any(0)


def occurrences(x: Matrix, present: jax.Array) -> jax.Array:
    """In how many of the rows marked 1 each column is nonzero, `[d]`."""
    return present @ map_entries(lambda values, _, __: values != 0, x)


def squared(x: Matrix) -> Matrix:
    """The square of each entry."""
    return map_entries(lambda values, _, __: values * values, x)


def weighted_squares(x: Matrix, weight: jax.Array) -> jax.Array:
    """Each column's weighted sum of squares, `[d]`. An absent row cannot overflow."""
    if isinstance(x, SparseMatrix):
        return x.map_rows(lambda values, weight: weight * values * values, weight).sum(
            0
        )
    return (weight[:, None] * x * x).sum(0)


def unit_rows(x: Matrix) -> Matrix:
    """Each row over its Euclidean length; a row of zeros stays as it is."""

    def divide(x: Matrix, size: jax.Array) -> Matrix:
        return map_entries(lambda v, row, _: safe_divide(v, size[row]), x)

    # In two steps, so that no square overflows or underflows.
    x = divide(x, map_entries(lambda values, _, __: abs(values), x).sum(1))
    return divide(x, jnp.sqrt(squared(x).sum(1)))


def unit_length(rows: H) -> H:
    """`unit_rows` on the host."""
    lengths = np.sqrt((rows * rows).sum(1))[:, None]
    scaled = rows / np.where(lengths > 0, lengths, 1)
    return scaled if isinstance(scaled, np.ndarray) else scaled.tocsr()


def side_by_side(x: Features) -> Matrix:
    """Join views into one matrix, which is sparse if any view is."""
    blocks = views(x)
    if len(blocks) == 1:
        return blocks[0]
    if is_eager() and not checks.is_traced(blocks):
        return _join_on_host("hstack", blocks)
    dense = [block for block in blocks if not isinstance(block, SparseMatrix)]
    if len(dense) == len(blocks):
        return jnp.hstack(dense)

    starts = [0, *itertools.accumulate(block.shape[1] for block in blocks)]
    by_row, by_column = [], []
    for start, block in zip(starts, blocks, strict=False):
        if isinstance(block, SparseMatrix):
            rows, columns = block.by_row, block.by_column
        else:
            rows, columns = chunks.from_dense(block, 8), chunks.from_dense(block.T, 16)
        by_row.append(rows._replace(indices=rows.indices + start))
        by_column.append(columns._replace(owners=columns.owners + start))
    shape = blocks[0].shape[0], starts[-1]
    return SparseMatrix(chunks.merge(by_row), chunks.merge(by_column), shape)


def stack_rows(top: Matrix, bottom: Matrix) -> Matrix:
    """Put one matrix above another; the result is sparse if either is."""
    if checks.is_traced((top, bottom)):
        return side_by_side((top.T, bottom.T)).T
    return _join_on_host("vstack", (top, bottom))


def _join_on_host(how: str, blocks: tuple[Matrix, ...]) -> Matrix:
    """This compiles nothing, and cuts sparse rows afresh, with less padding."""
    parts = list(map(to_host, blocks))
    if not any(map(scipy.sparse.issparse, parts)):
        return to_device(getattr(np, how)(parts))
    joined = getattr(scipy.sparse, how)(list(map(scipy.sparse.csr_array, parts)))
    return to_device(canonical(joined))
