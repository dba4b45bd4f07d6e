"""Absent rows that bring data to a common size for a fit, and their removal after it.

Only a learner that declares `may_pad` is given them.
"""

import dataclasses
import weakref
from collections.abc import Iterator

import jax
import numpy as np

from ssljax._base import checks
from ssljax._base.types import Array, PyTree
from ssljax._linalg import batch, matrix
from ssljax._linalg.chunks import Chunks
from ssljax._linalg.matrix import Matrix
from ssljax._linalg.sparse import SparseMatrix
from ssljax._runtime import ladder
from ssljax.core.rows import Rows

# Larger data is left as it is: a copy would cost more than compiling saves.
_MOST_ROWS, _MOST_DENSE_ENTRIES = 2**17, 2**24

# The padded copy of each dense matrix that is alive, so that refits do not copy it.
_copies: dict[int, jax.Array] = {}


def pad(data: Rows) -> Rows:
    """Concrete, unsharded data with rows of weight 0 up to a size on the ladder."""
    count = data.num_rows
    has_dense_graph = not isinstance(data.graph, SparseMatrix | None)
    width = batch.row_size(data.x) + count * has_dense_graph
    size = ladder.rung(count, width, at_least=64)
    if size == count or count > _MOST_ROWS or count * width > _MOST_DENSE_ENTRIES:
        return data

    def longer(array: Array) -> np.ndarray:
        room = [(0, size - count)] + [(0, 0)] * (np.ndim(array) - 1)
        return np.pad(np.asarray(array), room)

    graph: Matrix | np.ndarray | None = data.graph
    if isinstance(graph, SparseMatrix):
        graph = dataclasses.replace(graph, shape=(size, size))
    elif graph is not None:
        graph = np.pad(np.asarray(graph), (0, size - count))
    groups: Array | None = data.groups
    if groups is not None:
        groups = np.concatenate([groups, np.arange(count, size, dtype=groups.dtype)])
    x = matrix.map_views(lambda view: _longer(view, size), data.x)
    changes: dict[str, PyTree] = {"x": x, "groups": groups, "graph": graph}
    if data.votes is not None:
        changes["votes"] = data.votes.padded(size)
    return dataclasses.replace(data.map_fields(longer), **changes)


def zeros_after(array: np.ndarray, *shape: int) -> jax.Array:
    """Reals on the device, with zeros up to these lengths of the first axes."""
    wanted = (*shape, *array.shape[len(shape) :])
    room = [(0, to - n) for n, to in zip(array.shape, wanted, strict=True)]
    return jax.device_put(np.pad(array, room).astype(checks.float_dtype(), copy=False))


def _longer(view: Matrix | np.ndarray, size: int) -> Matrix | np.ndarray:
    if isinstance(view, SparseMatrix):
        return dataclasses.replace(view, shape=(size, view.shape[1]))
    if not isinstance(view, jax.Array):
        return batch.padded_dense(view, size)
    copy = _copies.get(id(view))
    if copy is None:
        weakref.finalize(view, _copies.pop, id(view), None)
    if copy is None or len(copy) != size:
        copy = _copies[id(view)] = jax.device_put(batch.padded_dense(view, size))
    return copy


def trim(tree: PyTree, num_rows: int) -> PyTree:
    """Cut each field that is declared `per_row`, at any depth, to `num_rows`."""
    if type(tree) is tuple:
        return tuple(trim(item, num_rows) for item in tree)
    if not _is_record(tree):
        return tree
    changed = object.__new__(type(tree))
    for field in dataclasses.fields(tree):
        value, axis = getattr(tree, field.name), field.metadata.get("row_axis")
        if axis is not None and value is not None:
            value = _shorter(value, axis, num_rows)
        elif not field.metadata.get("static"):
            value = trim(value, num_rows)
        vars(changed)[field.name] = value
    return changed


def stored_rows(tree: PyTree) -> Iterator[Matrix]:
    """The values of the fields that are declared `per_row`, at any depth."""
    if type(tree) is tuple:
        for item in tree:
            yield from stored_rows(item)
    elif _is_record(tree):
        for field in dataclasses.fields(tree):
            if "row_axis" in field.metadata:
                yield getattr(tree, field.name)
            elif not field.metadata.get("static"):
                yield from stored_rows(getattr(tree, field.name))


def _is_record(value: object) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def _shorter(value: Matrix, axis: int, size: int) -> Matrix:
    if not isinstance(value, SparseMatrix):
        return jax.device_put(np.asarray(value).take(np.arange(size), axis))
    shape = size, value.shape[1]
    by_row, by_column = jax.device_get((value.by_row, value.by_column))
    if by_row.owners.max() < size:
        return dataclasses.replace(value, shape=shape)
    # A dense block was joined to it, with entries in the padding rows.
    by_row = Chunks(
        by_row.values * (by_row.owners < size)[..., None],
        by_row.indices,
        np.minimum(by_row.owners, size - 1),  # type: ignore[arg-type]
    )
    by_column = Chunks(
        by_column.values * (by_column.indices < size),
        np.minimum(by_column.indices, size - 1),  # type: ignore[arg-type]
        by_column.owners,
    )
    return checks.on_device(SparseMatrix(by_row, by_column, shape))
