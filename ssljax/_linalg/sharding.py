"""Rows spread over the devices of a mesh.

The compiler partitions arithmetic on dense rows by itself. It cannot see that a sparse
row's chunks sit on the device that owns the row, so the sparse product says so.
"""

import hashlib
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.typing import ArrayLike

from ssljax._base.pytree import pytree, static
from ssljax._linalg import chunks
from ssljax._linalg.chunks import Chunks, HostChunks
from ssljax._linalg.sparse import SparseMatrix, checked_product
from ssljax._linalg.sparse_product import product

T = TypeVar("T")


def automatic(mesh: object) -> Mesh:
    """The same devices and names, with the compiler choosing how values are sharded."""
    if not isinstance(mesh, Mesh):
        raise TypeError(
            "mesh must be a jax.sharding.Mesh, such as jax.make_mesh((4,), "
            f"('rows',)); got {mesh!r}."
        )
    kinds = (jax.sharding.AxisType.Auto,) * len(mesh.axis_names)
    return Mesh(mesh.devices, mesh.axis_names, axis_types=kinds)


def along_all_axes(mesh: Mesh) -> NamedSharding:
    """Splits an array's first axis among all the devices."""
    return NamedSharding(mesh, PartitionSpec(mesh.axis_names))


def replicated(mesh: Mesh) -> NamedSharding:
    """Gives every device the whole array."""
    return NamedSharding(mesh, PartitionSpec())


def using(mesh: Mesh) -> AbstractContextManager[object]:
    """A context in which `mesh` takes the place of any that the caller has set."""
    if jax.sharding.get_abstract_mesh().empty:
        return nullcontext()
    return jax.sharding.use_abstract_mesh(mesh.abstract_mesh)


def local_copy(tree: T) -> T:
    """Replicated arrays as ordinary ones, which belong to no mesh."""
    return jax.device_put(jax.device_get(tree))


class Layout(NamedTuple):
    """Where the rows are. Each process's rows come first on its devices, then padding.

    Attributes:
        mesh: The devices.
        num_rows: The rows of all processes, without the padding.
        per_device: The rows on each device, with it.
    """

    mesh: Mesh
    num_rows: int
    per_device: int

    @classmethod
    def agree(cls, mesh: Mesh, num_rows: int) -> "Layout":
        """The layout for `num_rows` rows of this process, and the others' rows."""
        own = num_rows, -(-num_rows // len(mesh.local_devices))
        counts = from_each_process(mesh, own)
        layout = cls(mesh, int(counts[:, 0].sum()), int(counts[:, 1].max()))
        if layout.padded_rows >= 2**31:
            raise ValueError(
                f"{layout.padded_rows:,} rows with their padding are too many: they "
                "must number under 2**31. Give the processes equal shares."
            )
        return layout

    @property
    def padded_rows(self) -> int:
        """The length of every array that has one entry per row."""
        return self.per_device * self.mesh.size

    @property
    def first_rows(self) -> list[int]:
        """The number of the first row on each of this process's devices."""
        devices = list(self.mesh.devices.flat)
        own = sorted(map(devices.index, self.mesh.local_devices))
        return [place * self.per_device for place in own]

    def place(self, rows: np.typing.ArrayLike) -> jax.Array:
        """Pad this process's `[n, ...]` with zeros, and put it on its devices."""
        rows = np.asarray(rows)
        missing = self.per_device * len(self.first_rows) - len(rows)
        return self._assemble(np.pad(rows, [(0, missing)] + [(0, 0)] * (rows.ndim - 1)))

    def place_sparse(self, rows: scipy.sparse.csr_array) -> "ShardedMatrix":
        """Likewise for sparse rows. Each device gets both orientations of its own."""
        size, starts = self.per_device, self.first_rows
        rows.resize((size * len(starts), rows.shape[1]))
        blocks = [rows[i * size : (i + 1) * size] for i in range(len(starts))]
        by_row = self._cut(blocks)
        by_column = self._cut([block.T.tocsr() for block in blocks])
        by_row = [
            part._replace(owners=part.owners + start)
            for part, start in zip(by_row, starts, strict=True)
        ]
        by_column = [
            part._replace(indices=part.indices + start)
            for part, start in zip(by_column, starts, strict=True)
        ]
        first, second = (
            Chunks(
                *(self._assemble(np.concatenate(a)) for a in zip(*parts, strict=True))
            )
            for parts in (by_row, by_column)
        )
        return ShardedMatrix(
            first, second, (self.padded_rows, rows.shape[1]), self.mesh
        )

    def _cut(self, blocks: list[scipy.sparse.csr_array]) -> list[HostChunks]:
        """Chunks of one width and one count on every device of every process."""
        width = int(from_each_process(self.mesh, [chunks.best_width(blocks[0])]).min())
        parts = [chunks.cut(block, width) for block in blocks]
        most = max(len(part.owners) for part in parts)
        count = int(from_each_process(self.mesh, [most]).max())
        return [chunks.padded(part, count) for part in parts]

    def _assemble(self, own: np.ndarray) -> jax.Array:
        length = len(own) // len(self.first_rows) * self.mesh.size
        return jax.make_array_from_process_local_data(
            along_all_axes(self.mesh), own, (length, *own.shape[1:])
        )


def from_each_process(mesh: Mesh, numbers: np.typing.ArrayLike) -> np.ndarray:
    """The integers that each process passes, `[processes, len(numbers)]`."""
    own = np.asarray(numbers, np.int32)
    if not mesh.is_multi_process:
        return own[None]
    owners = [device.process_index for device in mesh.devices.flat]
    processes, first_devices = np.unique(owners, return_index=True)
    if len(processes) < jax.process_count():
        raise ValueError(
            "mesh must have devices of this process alone, or of them all."
        )
    with jax.set_mesh(None):
        spread = jax.make_array_from_process_local_data(
            along_all_axes(mesh),
            np.tile(own, (len(mesh.local_devices), 1)),
            (mesh.size, len(own)),
        )
        gathered = jax.jit(jnp.copy, out_shardings=replicated(mesh))(spread)
    return np.asarray(gathered)[first_devices]


def count_versions(mesh: Mesh, *arrays: np.typing.ArrayLike) -> int:
    """How many different contents the processes pass."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    prints = from_each_process(mesh, np.frombuffer(digest.digest(), np.int32))
    return len(np.unique(prints, axis=0))


def check_parts(mesh: Mesh, form: bytes, *rows: np.typing.ArrayLike) -> None:
    """Require that the processes hold different rows of one form."""
    if count_versions(mesh, np.frombuffer(form, np.uint8)) > 1:
        raise ValueError(
            "The processes' data differ in their classes, columns or kind. Use one "
            "vocabulary, and pass the same classes= to Data.from_labels in each."
        )
    if count_versions(mesh, *rows) < jax.process_count():
        raise ValueError(
            "Two processes hold the same rows, which would count twice. Give each its "
            "own, as x[jax.process_index() :: jax.process_count()] does."
        )


@pytree
class ShardedMatrix(SparseMatrix):
    """A `SparseMatrix` whose chunks lie with their rows, which they number globally.

    `x @ w` moves nothing between devices, and `x.T @ r` adds up one `[d, k]` from each.
    """

    mesh: Mesh = static()
    is_transposed: bool = static(default=False)

    @property
    def T(self) -> "ShardedMatrix":
        shape, flag = self.shape[::-1], not self.is_transposed
        return ShardedMatrix(self.by_column, self.by_row, shape, self.mesh, flag)

    def map_rows(
        self, function: Callable[[jax.Array, jax.Array], jax.Array], per_row: jax.Array
    ) -> SparseMatrix:
        if self.is_transposed:
            return super().map_rows(function, per_row)

        def on_device(part: SparseMatrix, own: jax.Array) -> SparseMatrix:
            return part.map_entries(
                lambda v, rows, _: function(v, own[rows % len(own)])
            )

        split = along_all_axes(self.mesh).spec
        return jax.shard_map(
            on_device, mesh=self.mesh, in_specs=split, out_specs=split
        )(self, per_row)

    def sum(self, axis: int | None = None) -> jax.Array:
        if axis is None:
            return super().sum()
        oriented = (self.T, self)[axis]
        return oriented @ jnp.ones(oriented.shape[1], self.dtype)

    def __matmul__(self, dense: ArrayLike) -> jax.Array:
        upright = self.T if self.is_transposed else self
        size, width = upright.shape[0] // self.mesh.size, upright.shape[1]
        split, whole = along_all_axes(self.mesh).spec, PartitionSpec()

        def on_device(rows: Chunks, columns: Chunks, dense: jax.Array) -> jax.Array:
            start = jax.lax.axis_index(self.mesh.axis_names) * size
            rows = rows._replace(owners=rows.owners - start)
            columns = columns._replace(indices=columns.indices - start)
            if self.is_transposed:
                return product(columns, rows, dense, width)[None]
            return product(rows, columns, dense, size)

        def multiply(dense: jax.Array) -> jax.Array:
            result = jax.shard_map(
                on_device,
                mesh=self.mesh,
                in_specs=(split, split, split if self.is_transposed else whole),
                out_specs=split,
                check_vma=False,
            )(upright.by_row, upright.by_column, dense)
            return result.sum(0) if self.is_transposed else result

        return checked_product(self, dense, multiply)
