"""Moving rows, on the host: choosing some, reading a source, spreading over a mesh."""

import dataclasses
from typing import TypeVar

import jax
import numpy as np

from ssljax._base import checks
from ssljax._linalg import matrix, sharding
from ssljax._linalg.matrix import Features
from ssljax._linalg.sharding import Layout
from ssljax._linalg.streamed import StreamedMatrix
from ssljax.core.array_rows import keeps_shapes
from ssljax.core.rows import Rows
from ssljax.core.source import Source

R = TypeVar("R", bound=Rows)

_MOST_LOADED_BYTES = 2**31
# A sample has so many labeled rows, and half as many others, if they fit so many bytes.
_SAMPLED_ROWS, _FEWEST_SAMPLED, _SAMPLED_BYTES = 512, 32, 2**26


def taken(data: R, rows: np.ndarray) -> R:
    """The rows of these numbers, with their labels, weights, groups and edges."""
    rest = data.map_fields(lambda array: np.asarray(array)[rows])
    groups, graph = rest.groups, data.graph
    if groups is not None:
        numbers = np.unique(groups, return_inverse=True)[1]
        groups = jax.device_put(numbers.astype(np.int32))
    if graph is not None:
        graph = matrix.as_matrix(matrix.to_host(graph)[rows][:, rows])
    if data.votes is not None:
        rest = dataclasses.replace(rest, votes=data.votes.take(rows))
    if isinstance(data.x, Source):
        x = data.x.take(rows)
    else:
        x = jax.tree.map(
            lambda part: matrix.to_device(matrix.to_host(part)[rows]),
            data.x,
            is_leaf=matrix.is_sparse,
        )
    return checks.on_device(dataclasses.replace(rest, x=x, graph=graph, groups=groups))


def sharded(data: R, mesh: jax.sharding.Mesh) -> R:
    """`Data.shard`. A source only notes the mesh, until its rows are read."""
    mesh = sharding.automatic(mesh)
    is_noted = isinstance(data.x, Source) and data.x.mesh is not None
    if data.layout is not None or is_noted or checks.is_traced(data):
        raise ValueError("Shard data once, and outside jit and vmap.")
    if data.graph is not None:
        raise ValueError("data has a graph, and no graph learner can shard.")
    if data.is_multilabel:
        raise ValueError("data has several labels a row, and OneVsRest cannot shard.")
    data = dataclasses.replace(data, votes=None)  # No learner that shards reads them.
    if isinstance(data.x, Source):
        first = jax.tree.map(_dense, data.x[:1])
        parts = data.targets, data.weight, *jax.tree.leaves(first)
        if mesh.is_multi_process and sharding.count_versions(mesh, *parts) > 1:
            raise ValueError(
                "The processes' sources or labels differ. Pass the same to every "
                "process: each will read only its share."
            )
        return dataclasses.replace(data, x=dataclasses.replace(data.x, mesh=mesh))
    x: Features = data.x if keeps_shapes(data.encoder) else matrix.side_by_side(data.x)
    is_dense = not matrix.is_sparse(x)
    x = jax.device_get(x) if is_dense else x.to_scipy()
    if mesh.is_multi_process:
        data = dataclasses.replace(data, raw=None)  # Each process has only its own.
        has = data.groups is not None, data.is_target is not None
        form = repr((data.classes, sum(data.schema.columns), is_dense, has)).encode()
        entries = jax.tree.leaves(x) if is_dense else [x.data, x.indices, x.indptr]
        sharding.check_parts(mesh, form, data.targets, *entries)
    layout = Layout.agree(mesh, data.num_rows)
    x = jax.tree.map(layout.place, x) if is_dense else layout.place_sparse(x)
    return dataclasses.replace(_laid_out(data, layout), x=x)


def loaded(data: R, reader: str = "This function") -> R:
    """With the rows of any source in memory, and on its mesh."""
    source = data.x
    if not isinstance(source, Source):
        return data
    if (size := len(source) * source.row_bytes) > _MOST_LOADED_BYTES:
        raise ValueError(
            f"{reader} needs its rows in memory, and these take {size / 2**30:.1f} "
            "GiB, over the limit of 2 for a source. Choose some with data.take, pass "
            "them as a plain array, or use a learner that reads a source in parts: "
            "FixMatch and its kin, neural.LabelsOnly, naive Bayes, or EM or "
            "SelfTraining over that."
        )
    if source.mesh is not None:
        data = taken(data, _own_rows(source))
    x = jax.tree.map(matrix.to_device, data.x[:])
    data = dataclasses.replace(data, x=x)
    return data if source.mesh is None else sharded(data, source.mesh)


def streamed(data: R) -> R:
    """With a source's rows as one matrix, which compiled code reads in blocks."""
    source, layout, own = data.x, None, _own_rows(data.x)
    if source.mesh is not None:
        layout = Layout.agree(source.mesh, len(own))
        data = _laid_out(taken(data, own), layout)
    encoder = data.encoder
    if keeps_shapes(encoder):
        encoder = dataclasses.replace(encoder, is_flattened=True)
    x = StreamedMatrix.of(source.spooled(layout, own))
    return dataclasses.replace(data, x=x, encoder=encoder)


def sample_of(data: R) -> R:
    """Some rows of a source, in memory, for what need not see them all.

    They come at even steps from each class and domain, whose weight they keep.
    """
    weight, targets = np.asarray(data.weight), np.asarray(data.targets)
    most = np.clip(_SAMPLED_BYTES // data.x.row_bytes, _FEWEST_SAMPLED, _SAMPLED_ROWS)
    is_labeled = (targets @ np.ones_like(targets[0]) > 0) & (weight > 0)
    kinds, num_labeled = np.zeros(len(weight), np.int32), is_labeled.sum()
    kinds[is_labeled] = 2 * targets[is_labeled].argmax(1) + 2
    kinds += 0 if data.is_target is None else np.asarray(data.is_target)
    kinds[weight == 0] = -1
    rows, factors = [], []
    for kind in np.flatnonzero(np.bincount(kinds[kinds >= 0])):
        members = np.flatnonzero(kinds == kind)
        count = most // 2 if kind < 2 else -(-most * len(members) // num_labeled)
        chosen = members[np.unique(np.arange(count) * len(members) // count)]
        rows.append(chosen)
        factors.append([weight[members].sum() / weight[chosen].sum()] * len(chosen))
    order = np.argsort(np.concatenate(rows))
    sample = taken(data, np.concatenate(rows)[order])
    return loaded(
        sample.replace(
            weight=np.asarray(sample.weight) * np.concatenate(factors)[order]
        )
    )


def _dense(part: matrix.HostMatrix) -> np.ndarray:
    return part if isinstance(part, np.ndarray) else part.toarray()


def _own_rows(source: Source) -> np.ndarray:
    """The numbers of the rows that this process reads."""
    rows = np.arange(len(source))
    if source.mesh is None:
        return rows
    processes = sorted({device.process_index for device in source.mesh.devices.flat})
    return np.array_split(rows, len(processes))[processes.index(jax.process_index())]


def _laid_out(data: R, layout: Layout) -> R:
    """With all but `x` spread over the devices."""
    groups = None if data.groups is None else data.groups + layout.first_rows[0]
    placed = dataclasses.replace(data, groups=groups).map_fields(layout.place)
    return dataclasses.replace(placed, layout=layout)
