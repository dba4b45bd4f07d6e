"""The batches of a source, read on the host while the device works on earlier ones."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from ssljax._base.pytree import pytree, static
from ssljax._base.types import Array, Count, PyTree
from ssljax._linalg import matrix
from ssljax._linalg.matrix import Features
from ssljax._runtime.programs import compiled
from ssljax.core.rows import Rows
from ssljax.neural.batches import Drawn, Samplers

_MOST_UPDATES, _MOST_BYTES = 64, 2**24  # Of one window.


class Draws(Protocol):
    """A learner, as far as the choice of its batches goes."""

    def _samplers(self, data: Rows) -> Samplers: ...

    def _draw(
        self, samplers: Samplers, key: jax.Array, number: jax.Array
    ) -> tuple[jax.Array, jax.Array]: ...


@pytree
class Window:
    """The batches of some updates in a row, along a first axis.

    Attributes:
        rows: Each update's labeled rows, its unlabeled ones, and any padding.
        num_unlabeled: How many are of the second kind.
    """

    rows: Features
    targets: Array
    is_source: Array
    num_unlabeled: int = static()

    def at(self, place: Count) -> Drawn:
        """The batches of one of them."""
        rows, cut = jax.tree.map(lambda a: a[place], self.rows), self.targets.shape[1]
        labeled = jax.tree.map(lambda a: a[:cut], rows)
        unlabeled = jax.tree.map(lambda a: a[cut:][: self.num_unlabeled], rows)
        return Drawn(labeled, self.targets[place], unlabeled, self.is_source[place])


class Feed:
    """Reads the rows that the learner would draw if it had them all in memory.

    On a mesh, each process reads the part of a batch that goes to its own devices.

    Attributes:
        size: The most updates in a window.
    """

    def __init__(self, learner: Draws, data: Rows, most_updates: int) -> None:
        self._learner, self._source = learner, data.x
        self._targets = np.asarray(data.targets)
        self._is_target = None if data.is_target is None else np.asarray(data.is_target)
        self._samplers = samplers_of(
            learner, dataclasses.replace(data, x=None, graph=None)
        )
        batches = jax.eval_shape(learner._draw, self._samplers, jax.random.key(0), 1)
        row_bytes = data.x.row_bytes if data.encoder else 4 * data.x.shape[1]
        most = _MOST_BYTES // (row_bytes * sum(map(len, batches)))
        self.size = max(min(most, most_updates, _MOST_UPDATES), 1)

    def window(self, key: jax.Array, done: int, end: int) -> Window:
        """Those of the updates after `done`, up to `end`."""
        return self._read(*self._drawn(key, done), end - done)

    def windows(self, key: jax.Array, ends: Sequence[int]) -> Iterator[Window]:
        """Those between each of `ends` and the next. One is always being read ahead."""
        with ThreadPoolExecutor(1, "ssljax-feed") as reader:
            pending = []
            for done, end in itertools.pairwise(ends):
                drawn = self._drawn(key, done)
                pending.append(reader.submit(self._read, *drawn, end - done))
                if len(pending) == 2:
                    yield pending.pop(0).result()
            yield from (future.result() for future in pending)

    def _drawn(self, key: jax.Array, done: int) -> tuple[np.ndarray, np.ndarray]:
        numbers = np.arange(done + 1, done + 1 + self.size, dtype=np.int32)
        return jax.device_get(_draw(self._learner, self._samplers, key, numbers))

    def _read(self, labeled: np.ndarray, others: np.ndarray, count: int) -> Window:
        rows, mesh = np.hstack([labeled, others])[:count], self._source.mesh
        if mesh is None:
            x = jax.device_put(self._rows(rows))
        else:
            x = self._spread(rows, mesh)
        is_source = np.ones(labeled.shape, bool)
        if self._is_target is not None:
            is_source = ~self._is_target[labeled]
        return Window(x, self._targets[labeled], is_source, others.shape[1])

    def _rows(self, numbers: np.ndarray) -> PyTree:
        """`[size, batch, ...]`. The last update stands in for any that are lacking."""
        numbers = np.pad(numbers, [(0, self.size - len(numbers)), (0, 0)], "edge")
        x = self._source.read(numbers.ravel())
        return jax.tree.map(
            lambda part: part.reshape(*numbers.shape, *part.shape[1:]),
            x.toarray() if matrix.is_sparse(x) else x,
        )

    def _spread(self, numbers: np.ndarray, mesh: jax.sharding.Mesh) -> PyTree:
        numbers = np.pad(numbers, [(0, 0), (0, -numbers.shape[1] % mesh.size)], "edge")
        split = NamedSharding(mesh, PartitionSpec(None, mesh.axis_names))
        places = split.addressable_devices_indices_map(numbers.shape)
        parts = [
            jax.device_put(self._rows(numbers[place]), device)
            for device, place in places.items()
        ]

        def joined(*shards: jax.Array) -> jax.Array:
            shape = self.size, numbers.shape[1], *shards[0].shape[2:]
            return jax.make_array_from_single_device_arrays(shape, split, list(shards))

        return jax.tree.map(joined, *parts)


@compiled(work=None)
def samplers_of(learner: Draws, data: Rows) -> Samplers:
    """Built once, on the device."""
    return learner._samplers(data)


@compiled(work=None)
def _draw(
    learner: Draws,
    samplers: Samplers,
    key: jax.Array,
    numbers: Array,
) -> tuple[jax.Array, jax.Array]:
    return jax.lax.map(lambda number: learner._draw(samplers, key, number), numbers)
