"""Leaving out the columns that no row uses, as most are after hashing."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import checks
from ssljax._base.types import Array
from ssljax._linalg.matrix import Matrix
from ssljax._linalg.sparse import SparseMatrix
from ssljax._runtime import ladder

FEWEST_COLUMNS = 4096
"""Below this width, unused columns cost too little to matter."""


def columns_in_use(x: object) -> np.ndarray | None:
    """Ascending columns that hold every entry; `None` unless they are few."""
    if type(x) is not SparseMatrix or x.shape[1] < FEWEST_COLUMNS:
        return None
    if checks.is_traced(x) or x.by_column.owners.ndim != 1:
        return None
    is_kept = np.zeros(x.shape[1], bool)
    is_kept[np.asarray(x.by_column.owners)] = True
    count = int(is_kept.sum())
    if 4 * count > x.shape[1]:
        return None
    # Some unused ones stay, so that widths repeat.
    spare = ladder.rung(count, 64, at_least=4) - count if count > 16 else 0
    is_kept[np.flatnonzero(~is_kept)[:spare]] = True
    return np.flatnonzero(is_kept).astype(np.int32)


def narrow(x: Matrix, columns: Array) -> Matrix:
    """The given columns, which must ascend. Works under tracing."""
    if not isinstance(x, SparseMatrix):
        return x[:, columns]
    xp = checks.namespace(columns, *jax.tree.leaves(x))
    columns = xp.asarray(columns)

    def renumber(values: jax.Array, old: jax.Array) -> tuple[jax.Array, jax.Array]:
        new = xp.minimum(xp.searchsorted(columns, xp.asarray(old)), len(columns) - 1)
        is_kept = (columns[new] == xp.asarray(old)).reshape(len(values), -1)
        return xp.where(is_kept, values, 0), new.astype(np.int32)

    values, indices = renumber(x.by_row.values, x.by_row.indices)
    by_row = x.by_row._replace(values=values, indices=indices)
    values, owners = renumber(x.by_column.values, x.by_column.owners)
    by_column = x.by_column._replace(values=values, owners=owners)
    return checks.on_device(SparseMatrix(by_row, by_column, (x.shape[0], len(columns))))


def split_columns(x: Matrix, widths: tuple[int, ...]) -> tuple[Matrix, ...]:
    """The inverse of `side_by_side`."""
    ends = itertools.pairwise([0, *itertools.accumulate(widths)])
    return tuple(narrow(x, jnp.arange(*span, dtype=jnp.int32)) for span in ends)


def widen(x: SparseMatrix, columns: np.ndarray, width: int) -> SparseMatrix:
    """The inverse of `narrow`."""
    return dataclasses.replace(
        x,
        by_row=x.by_row._replace(indices=old_numbers(x.by_row.indices, columns)),
        by_column=x.by_column._replace(owners=old_numbers(x.by_column.owners, columns)),
        shape=(x.shape[0], width),
    )


def old_numbers(numbers: Array, columns: np.ndarray) -> jax.Array:
    """What narrow columns were called before. -1 stays."""
    xp = checks.namespace(numbers)
    return checks.on_device(xp.append(columns, np.int32(-1))[xp.asarray(numbers)])


def spread(array: Array, columns: np.ndarray, width: int) -> jax.Array:
    """An array with a row for each narrow column, and now zeros for the others."""
    shape = width, *array.shape[1:]
    if checks.is_traced(array):
        return jnp.zeros(shape, array.dtype).at[columns].set(array)
    wide = np.zeros(shape, array.dtype)
    wide[columns] = array
    return jax.device_put(wide)
