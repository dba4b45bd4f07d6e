"""The sparse graph that joins each row to its nearest neighbors."""

import math

import jax
import jax.numpy as jnp

from ssljax._base import checks
from ssljax._base.numerics import safe_divide
from ssljax._linalg import matrix
from ssljax._linalg.chunks import Chunks
from ssljax._linalg.matrix import Matrix
from ssljax._linalg.neighbors import Neighbors, nearest
from ssljax._linalg.repeats import first_copies
from ssljax._linalg.rows import item, with_item
from ssljax._linalg.sparse import SparseMatrix
from ssljax._runtime import backends
from ssljax._runtime.programs import compiled, one_pass

_CHUNK_WIDTH = 8
# The farthest neighbor weighs exp(-2) of the nearest. Accuracy is flat from 0 to 3.
_DECAY = 2.0
# Neighbors whose distances all agree to this share are as good as tied.
_LEAST_SPREAD = 1e-3
# 1 - cosine at a right angle, less rounding.
_RIGHT_ANGLE = 1 - 1e-5


def neighbor_graph(
    x: object, neighbors: int = 10, *, metric: str = "euclidean", exact: bool = False
) -> SparseMatrix:
    r"""Build the graph that the graph learners use when the data has none.

    Passing it as `graph=` lets many fits share one search. Row :math:`i` holds an edge
    to each of its nearest neighbors, at distances :math:`d_1 \le \dots \le d_k`:

    .. math:: A_{ij} = \exp\left(-2 \, \frac{d_j - d_1}{d_k - d_1}\right)

    The weights depend on no scale of the features, and never underflow. Of rows that
    are equal, only the first is anyone's neighbor, or they would fill each other's
    places and be cut off from the rest.

    On a CPU, a large search uses a k-d tree for up to 8 columns. That and the index run
    on the host, so `jax.export` refuses them. On macOS Faiss is never loaded, since its
    OpenMP can crash a process that has another copy. An exact search over all pairs
    takes time quadratic in the rows. Among hundreds of equally distant rows, the
    methods may choose different ones.

    Args:
        x: Features in any form that `as_matrix` takes, `[n, d]`.
        neighbors: The number of edges :math:`k` from each row.
        metric: `"euclidean"`, or `"cosine"`, which joins only rows whose cosine is
            positive.
        exact: Otherwise, past 40,000 dense rows of over 8 columns, an index finds 95%
            of the neighbors or more. Without the extra `faiss`, on macOS and on an
            accelerator, the search is always exact.

    Returns:
        The directed graph :math:`A`, `[n, n]`. The learners make it symmetric.

    Examples:
        >>> neighbor_graph([[0], [1], [9]], 1).todense().tolist()
        [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]
    """
    neighbors = checks.integer("neighbors", neighbors, at_least=1)
    x = matrix.side_by_side(matrix.as_matrix(x))
    return connect(x, None, neighbors=neighbors, metric=metric, exact=exact)


def connect(
    x: Matrix,
    among: jax.Array | None,
    wanted: jax.Array | None = None,
    *,
    neighbors: int,
    metric: str,
    exact: bool = False,
) -> SparseMatrix:
    """`neighbor_graph` without checks, with edges from `wanted` to `among` alone."""
    size = x.shape[0]
    if size * (min(neighbors, size) + 2 * _CHUNK_WIDTH) >= 2**31:
        raise ValueError(
            f"neighbors={neighbors} on {size} rows gives a graph with too many edges: "
            "they must number under 2**31. Use fewer neighbors."
        )
    found = nearest(
        x,
        x,
        neighbors,
        metric=metric,
        wanted=wanted,
        among=_distinct(x, among, metric=metric),
        skip_self=True,
        exact=exact,
    )
    return _graph(found, metric=metric)


@compiled(work=one_pass)
def _distinct(x: Matrix, among: jax.Array | None, *, metric: str) -> jax.Array:
    among = jnp.ones(x.shape[0], bool) if among is None else among
    return first_copies(_directions(x) if metric == "cosine" else x, among)


@compiled(work=one_pass)
def _graph(found: Neighbors, *, metric: str) -> SparseMatrix:
    size, weights = len(found.indices), edge_weights(found.distances, metric)
    parts = _by_row(found.indices, weights), _by_column(found.indices, weights)
    return SparseMatrix(*parts, (size, size))


def _directions(x: Matrix) -> Matrix:
    """Unit rows, less the last bits, in which multiples of one row can differ."""
    return matrix.map_entries(
        lambda values, _, __: jax.lax.reduce_precision(values, 8, 14),
        matrix.unit_rows(x),
    )


def edge_weights(distances: jax.Array, metric: str) -> jax.Array:
    """The kernel of `neighbor_graph` on `[m, k]` distances; 0 where they are inf."""
    is_edge = distances < (_RIGHT_ANGLE if metric == "cosine" else jnp.inf)
    distances = jnp.where(is_edge, distances, 0)
    least, most = distances[:, :1], distances.max(1, keepdims=True)
    spread = jnp.maximum(most - least, _LEAST_SPREAD * most)
    return jnp.where(
        is_edge, jnp.exp(-_DECAY * safe_divide(distances - least, spread)), 0
    )


def _by_row(ends: jax.Array, weights: jax.Array) -> Chunks:
    size, k = ends.shape
    per_row = math.ceil(k / _CHUNK_WIDTH)
    width = 4 if k <= 4 * per_row else _CHUNK_WIDTH
    padding = (0, 0), (0, per_row * width - k)
    return Chunks(
        jnp.pad(weights, padding).reshape(-1, width),
        jnp.pad(ends, padding).reshape(-1, width),
        jnp.repeat(jnp.arange(size, dtype=jnp.int32), per_row),
    )


def _by_column(ends: jax.Array, weights: jax.Array) -> Chunks:
    """Group the edges by where they end, with room to pad each group's last chunk."""
    size, k = ends.shape
    capacity = size + size * (k - 1) // _CHUNK_WIDTH
    ends = ends.ravel()
    counts = jnp.zeros(size, jnp.int32).at[ends].add(1)
    lengths = counts + -counts % _CHUNK_WIDTH
    find_slots = _slots_by_sort if backends.is_wide() else _slots_in_turn
    slots = find_slots(ends, jnp.cumsum(lengths) - lengths)

    def lay_out(entries: jax.Array, fill: int) -> jax.Array:
        room = jnp.full(capacity * _CHUNK_WIDTH, fill, entries.dtype)
        return room.at[slots].set(entries).reshape(capacity, _CHUNK_WIDTH)

    return Chunks(
        lay_out(weights.ravel(), 0),
        lay_out(jnp.arange(size * k, dtype=jnp.int32) // k, 0),
        lay_out(ends, size - 1)[:, 0],
    )


def _slots_by_sort(groups: jax.Array, starts: jax.Array) -> jax.Array:
    """For each entry, its group's start plus the number of earlier entries in it."""
    numbers = jnp.arange(len(groups), dtype=jnp.int32)
    ordered, order = jax.lax.sort_key_val(groups, numbers)
    ranks = numbers - jax.lax.cummax(
        jnp.where(ordered != jnp.roll(ordered, 1), numbers, 0)
    )
    return jnp.zeros_like(groups).at[order].set(starts[ordered] + ranks)


@jax.custom_batching.sequential_vmap
def _slots_in_turn(groups: jax.Array, starts: jax.Array) -> jax.Array:
    """The same by counting, which on a CPU is many times quicker than XLA's sort."""

    def place(entry: jax.Array, state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        free, slots, slot = state
        free = with_item(free, item(groups, entry), slot + 1)
        # Read for the next turn now: a read before the write makes XLA copy.
        return free, with_item(slots, entry, slot), item(free, item(groups, entry + 1))

    first: tuple[jax.Array, ...] = starts, jnp.zeros_like(groups), starts[groups[0]]
    return jax.lax.fori_loop(0, len(groups), place, first)[1]
