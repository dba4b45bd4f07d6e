"""A matrix that stays on disk, and that compiled code reads a block of rows at a time.

The user's own code never runs inside a program, where an error would lose its meaning
and a call of JAX could deadlock. So unless the rows are a mapped array already, they
are first copied to a temporary file, in the form that the products want.
"""

import dataclasses
import functools
import tempfile
import weakref
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.sharding import PartitionSpec
from jax.typing import ArrayLike

from ssljax._base import checks
from ssljax._base.types import PyTree
from ssljax._linalg import chunks, sharding
from ssljax._linalg.chunks import Chunks, HostChunks
from ssljax._linalg.sharding import Layout
from ssljax._linalg.sparse import SparseMatrix, checked_product
from ssljax._runtime import interrupts
from ssljax._runtime.callbacks import on_host

R = TypeVar("R")
_Block = jax.Array | SparseMatrix
_Change = Callable[[jax.Array, jax.Array, jax.Array], jax.Array]
_Place = tuple[int, tuple[int, ...], np.dtype]  # Of an array in the file.

_CHUNK_WIDTH = 8


class Blocks:
    """This process's rows, in blocks of one size. Each device has as many.

    A device's last block overlaps the one before it, so no array needs padding.

    Args:
        read: Maps the numbers of some rows to a checked dense or sparse matrix.
        shape: That of all the rows.
        most_rows: The limit for a block.
        layout: Where the rows belong, or `None`.
        is_mapped: Whether `read` merely slices a dense array, and so needs no copy.
    """

    def __init__(
        self,
        read: Callable[[np.ndarray], np.ndarray | scipy.sparse.csr_array],
        shape: tuple[int, int],
        most_rows: int,
        layout: Layout | None,
        *,
        is_mapped: bool,
    ) -> None:
        self._read, self._own_rows, self.layout = read, shape[0], layout
        self.share = shape[0] if layout is None else layout.per_device
        self.count = -(-self.share // most_rows)
        self.block_shape = -(-self.share // self.count), shape[1]
        self.dtype, self.least = checks.float_dtype(), 0.0
        self._first_rows = [0] if layout is None else layout.first_rows
        self._places: dict[tuple[int, int], list[_Place]] = {}
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

        longest = np.zeros(2, int)
        for first in self._first_rows:
            for number in range(self.count):
                block = self._from_source(first, number)
                self.least = min(self.least, float(block.min()))
                if not isinstance(block, np.ndarray):
                    cut = [
                        chunks.cut(b.tocsr(), _CHUNK_WIDTH) for b in (block, block.T)
                    ]
                    longest = np.maximum(longest, [len(part.owners) for part in cut])
                    self._places[first, number] = [*map(self._write, cut[0] + cut[1])]
                elif not is_mapped:
                    self._places[first, number] = [self._write(block)]
        self._file.flush()
        if layout is not None:  # All processes must run one program.
            own = *longest, self.least < 0
            *agreed, is_negative = sharding.from_each_process(layout.mesh, own).max(0)
            longest, self.least = np.array(agreed), -float(is_negative)
        self.num_chunks: list[int] = longest.tolist()  # Of each orientation, if sparse.

    def start(self, number: ArrayLike) -> ArrayLike:
        """A block's first row, within its device's."""
        size = self.block_shape[0]
        return checks.namespace(number).minimum(number * size, self.share - size)

    def dense(self, first: int, number: int) -> np.ndarray:
        """A block of the device whose rows start at `first`."""
        if not self._places:
            return self._from_source(first, number)
        return self._mapped(self._places[first, number][0])

    def sparse(self, first: int, number: int, orientation: int) -> HostChunks:
        """Likewise, by row or by column."""
        places = self._places[first, number][3 * orientation :][:3]
        part = HostChunks(*map(self._mapped, places))
        return chunks.padded(part, self.num_chunks[orientation])

    def _from_source(
        self, first: int, number: int
    ) -> np.ndarray | scipy.sparse.csr_array:
        start = self._first_rows.index(first) * self.share + self.start(number)
        # The rows that pad a layout have weight 0, so any will do.
        rows = np.minimum(start + np.arange(self.block_shape[0]), self._own_rows - 1)
        return self._read(rows)

    def _write(self, array: np.ndarray) -> _Place:
        place = self._file.tell(), array.shape, array.dtype
        self._file.write(np.ascontiguousarray(array).data)
        return place

    def _mapped(self, place: _Place) -> np.ndarray:
        offset, shape, dtype = place
        return np.memmap(self._file, dtype, "r", offset, shape)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class StreamedMatrix:
    """It has the products, `sum` and `map_entries` of a `SparseMatrix`.

    Attributes:
        blocks: A weak reference, so that a kept program keeps no file.
        shape: Of all the processes' rows.
        least: Below 0 if any entry is.
        changes: What `map_entries` was given, to apply to each block.
    """

    blocks: weakref.ref[Blocks]
    shape: tuple[int, int]
    least: float
    changes: tuple[_Change, ...] = ()

    ndim = 2
    __array_ufunc__ = None

    @classmethod
    def of(cls, blocks: Blocks) -> "StreamedMatrix":
        """The caller keeps `blocks` alive."""
        size = blocks.share if blocks.layout is None else blocks.layout.padded_rows
        return cls(weakref.ref(blocks), (size, blocks.block_shape[1]), blocks.least)

    @property
    def dtype(self) -> np.dtype:
        """The type of the entries."""
        return _alive(self.blocks).dtype

    @property
    def T(self) -> "_Transposed":
        """For `x.T @ r`."""
        return _Transposed(self)

    def map_entries(self, function: _Change) -> "StreamedMatrix":
        """Replace each entry by `function(values, rows, columns)`, which keeps 0."""
        return dataclasses.replace(self, changes=(*self.changes, function))

    def sum(self, axis: int) -> jax.Array:
        """Add up the entries along one axis."""
        return (self.T, self)[axis] @ jnp.ones(self.shape[axis], self.dtype)

    def by_rows(self, function: Callable[[_Block], R]) -> R:
        """Join the arrays that `function` gives each block, along their first axis."""
        blocks = _alive(self.blocks)

        def on_device(first: jax.Array) -> R:
            def write(number: jax.Array, joined: R) -> R:
                start = blocks.start(number)
                return jax.tree.map(
                    lambda a, b: jax.lax.dynamic_update_slice_in_dim(a, b, start, 0),
                    joined,
                    function(self._block(first, number)),
                )

            like = jax.eval_shape(lambda: function(self._block(first, first)))
            blank = jax.tree.map(
                lambda a: jnp.zeros((blocks.share, *a.shape[1:]), a.dtype), like
            )
            return interrupts.repeat(blocks.count, write, blank)

        return self._on_each_device(on_device)

    def summed(
        self, function: Callable[[_Block, jax.Array], jax.Array], weight: jax.Array
    ) -> jax.Array:
        """Add up `function(block, its rows of weight)` over the blocks."""
        blocks = _alive(self.blocks)
        size = blocks.block_shape[0]

        def on_device(first: jax.Array, weight: jax.Array) -> jax.Array:
            def term(number: jax.Array) -> jax.Array:
                start = blocks.start(number)
                own = jax.lax.dynamic_slice_in_dim(weight, start, size)
                is_new = start + jnp.arange(size) >= number * size
                own = jnp.where(is_new, own.T, 0).T
                return function(self._block(first, number), own)

            like = jax.eval_shape(lambda: term(first))
            total = jnp.zeros(like.shape, like.dtype)
            return interrupts.repeat(blocks.count, lambda i, t: t + term(i), total)[
                None
            ]

        return self._on_each_device(on_device, weight).sum(0)

    def __matmul__(self, dense: ArrayLike) -> jax.Array:
        return checked_product(self, dense, lambda w: self.by_rows(lambda x: x @ w))

    def __rmatmul__(self, dense: ArrayLike) -> jax.Array:
        return (self.T @ jnp.asarray(dense).T).T

    def _on_each_device(self, function: Callable[..., R], *per_row: jax.Array) -> R:
        layout = _alive(self.blocks).layout
        if layout is None:
            return function(jnp.int32(0), *per_row)
        mesh, split = layout.mesh, PartitionSpec(layout.mesh.axis_names)

        def on_device(*own: jax.Array) -> R:
            return function(
                jax.lax.axis_index(mesh.axis_names) * layout.per_device, *own
            )

        return jax.shard_map(
            on_device, mesh=mesh, in_specs=split, out_specs=split, check_vma=False
        )(*per_row)

    def _block(self, first: jax.Array, number: jax.Array) -> _Block:
        start = first + _alive(self.blocks).start(number)

        def changed(block: _Block, change: _Change) -> _Block:
            return map_entries(lambda v, rows, j: change(v, start + rows, j), block)

        block = _fetched(self.blocks, first, number)
        return functools.reduce(changed, self.changes, block)


def map_entries(function: _Change, x: _Block) -> _Block:
    """Replace each entry by `function(values, rows, columns)`, which must keep 0."""
    if isinstance(x, SparseMatrix | StreamedMatrix):
        return x.map_entries(function)
    rows, columns = jnp.indices(x.shape, sparse=True)
    return function(x, rows, columns).astype(jnp.result_type(x, 1.0))


def _fetched(
    reference: weakref.ref[Blocks], first: jax.Array, number: jax.Array
) -> _Block:
    """A block as it is in the file, for compiled code."""
    blocks = _alive(reference)

    def read(method: Callable[..., PyTree], like: PyTree, *more: int) -> PyTree:
        def call(first: np.ndarray, number: np.ndarray) -> PyTree:
            return method(_alive(reference), int(first), int(number), *more)

        return on_host(call, like, first, number)

    # Apart, so that the compiler drops the orientation that is not used.
    def oriented(orientation: int) -> Chunks:
        size = blocks.num_chunks[orientation], _CHUNK_WIDTH
        kinds = (size, blocks.dtype), (size, np.int32), (size[:1], np.int32)
        like = HostChunks._make(jax.ShapeDtypeStruct(*kind) for kind in kinds)
        return Chunks(*read(Blocks.sparse, like, orientation))

    if any(blocks.num_chunks):
        return SparseMatrix(oriented(0), oriented(1), blocks.block_shape)
    return read(Blocks.dense, jax.ShapeDtypeStruct(blocks.block_shape, blocks.dtype))


@dataclasses.dataclass(frozen=True)
class _Transposed:
    T: StreamedMatrix

    @property
    def shape(self) -> tuple[int, int]:
        return self.T.shape[::-1]

    @property
    def dtype(self) -> np.dtype:
        return self.T.dtype

    def __matmul__(self, dense: ArrayLike) -> jax.Array:
        return checked_product(
            self, dense, lambda r: self.T.summed(lambda x, own: x.T @ own, r)
        )


def _alive(reference: weakref.ref[Blocks]) -> Blocks:
    if (blocks := reference()) is None:
        raise ValueError("This program reads a source whose Data no longer exists.")
    return blocks
