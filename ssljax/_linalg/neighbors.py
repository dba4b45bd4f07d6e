"""Nearest neighbors of dense or sparse rows, a block of queries at a time.

A matrix product screens the points for a few more candidates than were asked for, and
sums of squared differences put the candidates in order. Where rounding in the screen
could have hidden a nearer point, that query is measured against every point.

On a CPU, `host_search` takes the large problems, and all that are not being traced.
"""

import functools
import math
import sys
import warnings
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base.numerics import full_precision, safe_divide
from ssljax._base.types import Array
from ssljax._linalg import chunks, host_search, matrix
from ssljax._linalg.chunks import gather
from ssljax._linalg.distances import squared_distances
from ssljax._linalg.matrix import Matrix
from ssljax._linalg.rows import MatrixRows, SparseRows
from ssljax._linalg.sparse import SparseMatrix
from ssljax._runtime import backends, interrupts
from ssljax._runtime.callbacks import on_host
from ssljax._runtime.programs import compiled
from ssljax._runtime.unstable import is_eager

METRICS = ("euclidean", "cosine")

# Up to this many differences, taking them all is quicker than compiling the screen.
_SMALL_PROBLEM = 2**20
# A program that calls the host is not kept in JAX's cache, so small searches do not.
_PAIRS_FOR_HOST = 2**25
_MOST_TREE_COLUMNS = 8
MOST_EXACT_ROWS = 40_000
# Squared distances that differ by less than this share count as tied.
_TIE = 1e-4

_Pair = tuple[jax.Array, jax.Array]


class _Limits(NamedTuple):
    """The most that one step of the search takes."""

    points_per_tile: int
    queries_per_block: int
    floats_per_block: int


_FOR_CACHE, _WIDE = _Limits(512, 256, 2**24), _Limits(2**15, 2**12, 2**27)


class Neighbors(NamedTuple):
    """Each query's neighbors, nearest first.

    Attributes:
        indices: Row numbers of the points, `[m, k]`; 0 where a neighbor is missing.
        distances: `[m, k]`; infinite where a neighbor is missing.
    """

    indices: jax.Array
    distances: jax.Array


def nearest(
    queries: Matrix,
    points: Matrix,
    k: int,
    *,
    metric: str = "euclidean",
    wanted: Array | None = None,
    among: Array | None = None,
    skip_self: bool = False,
    exact: bool = True,
) -> Neighbors:
    """Find the `k` points nearest to each query. Equal distances go by row number.

    The time is proportional to the wanted queries times the eligible points, and the
    memory to the queries plus the points. The result has no derivative.

    Args:
        queries: `[m, d]`.
        points: `[n, d]`.
        k: How many neighbors to find; cut down to `n`.
        metric: `"euclidean"`, or `"cosine"` for 1 minus the cosine. A row of zeros has
            no angle, so by cosine it neither has nor is a neighbor.
        wanted: Which queries get neighbors, `[m]`; all by default.
        among: Which points are eligible, `[n]`; all by default.
        skip_self: Keep point `i` from being a neighbor of query `i`.
        exact: If `False`, a large search of dense points among themselves may use an
            index that finds 95% of the neighbors or more. That needs Faiss,
            and is never done on macOS.

    Examples:
        >>> x = jnp.array([[0.0], [1.0], [9.0]])
        >>> found = nearest(x, x, 1, skip_self=True)
        >>> found.indices.tolist(), found.distances.tolist()
        ([[1], [0], [1]], [[1.0], [1.0], [8.0]])
    """
    if metric not in METRICS:
        raise ValueError(f"metric must be one of {METRICS}, got {metric!r}.")
    is_at_hand = is_eager((queries, points, wanted, among))
    ones = np.ones if is_at_hand else jnp.ones
    wanted = ones(queries.shape[0], bool) if wanted is None else wanted
    among = ones(points.shape[0], bool) if among is None else among
    k, arrays = min(k, points.shape[0]), (queries, points, wanted, among)
    method = _host_method(queries, points, exact, is_at_hand)
    if method is None:
        return _nearest(*arrays, k=k, metric=metric, skip_self=skip_self)
    search = functools.partial(host_search.nearest, method, metric, k, skip_self)
    if is_at_hand:
        return Neighbors(*jax.device_put(search(*jax.device_get((*arrays, None)))))
    like = tuple(
        jax.ShapeDtypeStruct((queries.shape[0], k), dtype)
        for dtype in (jnp.int32, jnp.result_type(points.dtype))
    )
    arrays = _rows_only(queries), _rows_only(points), wanted, among
    return Neighbors(*on_host(search, like, *arrays, interrupts.watched()))


def _rows_only(x: Matrix) -> Matrix:
    """The host reads no other orientation, so the program need not make it."""
    if isinstance(x, SparseMatrix):
        return SparseMatrix(x.by_row, x.by_row, x.shape)
    return x


@compiled(work=None)
def _nearest(
    queries: Matrix,
    points: Matrix,
    wanted: Array,
    among: Array,
    *,
    k: int,
    metric: str,
    skip_self: bool,
) -> Neighbors:
    queries, points = jax.lax.stop_gradient((queries, points))
    wanted, among = jnp.asarray(wanted), jnp.asarray(among)
    if metric == "cosine":
        queries, points = matrix.unit_rows(queries), matrix.unit_rows(points)
        wanted = wanted & (_squared_norms(queries) > 0)
        among = among & (_squared_norms(points) > 0)

    scale = _safe_scale(points, among)
    queries, points = (
        matrix.map_entries(lambda values, _, __: values * scale, x)
        for x in (queries, points)
    )
    search: Callable[..., _Pair]
    if queries.shape[0] * math.prod(points.shape) <= _SMALL_PROBLEM:
        search = functools.partial(_search_all_pairs, k=k, skip_self=skip_self)
    else:  # Side by side, lanes would copy their buffers at every step.
        search = functools.partial(_search_in_blocks, k=k, skip_self=skip_self)
        search = jax.custom_batching.sequential_vmap(interrupts.interruptible(search))
    with full_precision():
        indices, squares = search(queries, points, wanted, among)
    # Between unit vectors, 1 - cosine is half the squared distance.
    is_cosine = metric == "cosine"
    distances = squares / (2 * scale**2) if is_cosine else jnp.sqrt(squares) / scale
    found = wanted[:, None] & jnp.isfinite(distances)
    return Neighbors(jnp.where(found, indices, 0), jnp.where(found, distances, jnp.inf))


def _host_method(
    queries: Matrix, points: Matrix, exact: bool, is_at_hand: bool
) -> host_search.Method | None:
    """The function of `host_search` that suits, or `None`."""
    (count, width), size = queries.shape, points.shape[0]
    kinds = {isinstance(x, SparseMatrix) for x in (queries, points)}
    if backends.is_wide() or kinds == {True, False}:
        return None
    if count * size < _PAIRS_FOR_HOST:
        return host_search.by_products if is_at_hand else None
    if kinds == {False} and width <= _MOST_TREE_COLUMNS:
        return host_search.by_tree
    if kinds == {True} or exact or size <= MOST_EXACT_ROWS or not _find_faiss():
        return host_search.by_products
    return host_search.by_index


@functools.cache
def _find_faiss() -> bool:
    """Whether the index can be used. If only Faiss is missing, it says so, once."""
    # There Faiss brings its own OpenMP. Beside another copy, such as scikit-learn's,
    # merely importing it can crash the process later (faiss-wheels issue 73).
    if sys.platform == "darwin":
        return False
    try:
        import faiss  # noqa: F401
    except ImportError:
        warnings.warn(
            f"The neighbors of over {MOST_EXACT_ROWS:,} rows are being found exactly, "
            "in a time that grows with the square of the rows. An approximate index "
            "can be many times faster: pip install 'ssljax[faiss]'. To keep the exact "
            "search without this warning, pass exact=True.",
            stacklevel=1,
        )
        return False
    return True


def _squared_norms(x: Matrix) -> jax.Array:
    return matrix.squared(x).sum(1)


def _safe_scale(points: Matrix, among: jax.Array) -> jax.Array:
    """A power of two that brings the squares of the entries within float32's range."""
    sizes = matrix.map_entries(lambda values, row, _: abs(values) * among[row], points)
    exponent = jnp.frexp(matrix.stored_values(sizes).max())[1]
    return jnp.ldexp(jnp.ones((), points.dtype), jnp.clip(exponent, 0, 50) - exponent)


def _first(mask: jax.Array, multiple: int) -> jax.Array:
    """The row numbers in `mask`, padded with 0 to a whole multiple of the rows."""
    return jnp.flatnonzero(mask, size=len(mask) + -len(mask) % multiple).astype("int32")


def _even_size(total: int, most: int) -> int:
    """The size of the fewest equal parts of at most `most` that cover `total`."""
    return math.ceil(total / math.ceil(total / max(most, 1)))


class _Screen:
    """Ranks the eligible points by ‖p‖² - 2q·p, a tile of points at a time.

    Scores are kept with the least of each group of them. The best candidates lie in
    the best groups, so only those groups are searched, and `top_k` sees √n numbers.
    """

    def __init__(
        self, points: Matrix, among: jax.Array, candidates: int, largest_tile: int
    ) -> None:
        size = points.shape[0]
        self.candidates, self.count = candidates, among.sum()
        self.group = 2 ** min(round(math.log2(size / candidates) / 2), 9)
        groups = _even_size(-(-size // self.group), largest_tile // self.group)
        self.tile = groups * self.group
        self.order = _first(among, self.tile)
        self.center = None
        if not isinstance(points, SparseMatrix):
            # A point rather than the mean: whole numbers stay whole, and ties exact.
            mean = safe_divide(among, self.count).astype(points.dtype) @ points
            spread = jnp.where(among, _squared_norms(points - mean), jnp.inf)
            self.center = points[spread.argmin()]
            points = points - self.center
        self.rows, self.norms = MatrixRows.of(points), _squared_norms(points)

    def buffers(self, block: int) -> _Pair:
        """Room for the scores and their group minima, to be reused for each block."""
        shape = len(self.order) // self.group, self.group, block
        scores = jnp.full(shape, jnp.inf, jnp.float32)  # top_k is slow in float64.
        return scores, scores[:, 0]

    def score(self, columns: jax.Array, buffers: _Pair) -> _Pair:
        """Fill the buffers for centered queries, `[d, b]`."""

        def one_tile(number: jax.Array, buffers: _Pair) -> _Pair:
            start = number * self.tile
            rows = jax.lax.dynamic_slice_in_dim(self.order, start, self.tile)
            is_point = start + jnp.arange(self.tile) < self.count
            products = self.rows.take(rows) @ columns
            scores = gather(self.norms, rows)[:, None] - 2 * products
            scores = jnp.where(is_point[:, None], scores, jnp.inf)
            scores = scores.astype(jnp.float32).reshape(-1, *buffers[0].shape[1:])

            def write(old: jax.Array, new: jax.Array) -> jax.Array:
                return jax.lax.dynamic_update_slice_in_dim(
                    old, new, number * len(new), 0
                )

            return write(buffers[0], scores), write(buffers[1], scores.min(1))

        return jax.lax.fori_loop(0, -(-self.count // self.tile), one_tile, buffers)

    def best(self, scores: jax.Array, minima: jax.Array) -> _Pair:
        """The candidates' places in `order`, `[b, c]`, and the worst score, `[b]`."""
        _, groups = jax.lax.top_k(-minima.T, min(self.candidates, len(minima)))
        members = jnp.sort(groups)[:, :, None] * self.group + jnp.arange(self.group)
        members = members.reshape(len(groups), -1)
        query = jnp.arange(len(groups))[:, None]
        pooled = gather(scores.reshape(-1, len(groups)), (members, query))
        negated, best = jax.lax.top_k(-pooled, self.candidates)
        return gather(members, (query, best)), -negated.min(1)


def _search_all_pairs(
    queries: Matrix,
    points: Matrix,
    wanted: jax.Array,
    among: jax.Array,
    *,
    k: int,
    skip_self: bool,
) -> _Pair:
    """Return row numbers and squared distances, each `[m, k]`."""
    queries, points = matrix.to_dense(queries), matrix.to_dense(points)
    squares = jnp.square(queries[:, None] - points).sum(-1)
    if skip_self:
        among = among & ~jnp.eye(len(queries), len(points), dtype=bool)
    negated, indices = jax.lax.top_k(jnp.where(among, -squares, -jnp.inf), k)
    return indices, -negated


def _search_in_blocks(
    queries: Matrix,
    points: Matrix,
    wanted: jax.Array,
    among: jax.Array,
    *,
    k: int,
    skip_self: bool,
) -> _Pair:
    """The result of `_search_all_pairs` for the wanted queries."""
    (num_queries, width), size = queries.shape, points.shape[0]
    candidates = min(k + skip_self + host_search.SPARE_CANDIDATES, size)
    limits = _WIDE if backends.is_wide() else _FOR_CACHE
    screen = _Screen(points, among, candidates, limits.points_per_tile)
    is_sparse = isinstance(points, SparseMatrix)
    if is_sparse and not isinstance(queries, SparseMatrix):
        parts = chunks.from_dense(queries, 8), chunks.from_dense(queries.T, 8)
        queries = SparseMatrix(*parts, (num_queries, width))
    floats = max(size, width + 64 * candidates if is_sparse else width * candidates)
    if limits is _WIDE and isinstance(points, SparseMatrix):
        # A tile's product holds a number for each query and chunk.
        floats = max(floats, len(points.by_row.owners) * screen.tile // size)
    most = min(limits.queries_per_block, max(limits.floats_per_block // floats, 8))
    block = _even_size(num_queries, most)
    query_order, query_rows = _first(wanted, block), MatrixRows.of(queries)
    point_rows, query_norms = MatrixRows.of(points), _squared_norms(queries)

    def measure(numbers: jax.Array, columns: jax.Array, places: jax.Array) -> _Pair:
        chosen = gather(screen.order, places)
        batch = query_rows.take(numbers)
        squares = squared_distances(batch, columns, point_rows, chosen)
        eligible = places < screen.count
        if skip_self:
            eligible &= chosen != numbers[:, None]
        negated, best = jax.lax.top_k(jnp.where(eligible, -squares, -jnp.inf), k)
        return jnp.take_along_axis(chosen, best, 1).astype(jnp.int32), -negated

    def one_block(number: jax.Array, state: tuple[_Pair, _Pair]) -> tuple[_Pair, _Pair]:
        results, buffers = state
        numbers = jax.lax.dynamic_slice_in_dim(query_order, number * block, block)
        columns = _as_columns(query_rows.take(numbers))
        if screen.center is None:
            centered, norms = columns, gather(query_norms, numbers)
        else:
            centered = columns - screen.center[:, None]
            norms = jnp.square(centered).sum(0)
        buffers = screen.score(centered, buffers)
        places, worst_score = screen.best(*buffers)
        found = measure(numbers, columns, places)

        error, radius = host_search.PRODUCT_ERROR * norms, found[1][:, -1]
        in_doubt = (worst_score + norms - error < radius) & (error > _TIE * radius)
        in_doubt &= (radius > 0) & (number * block + jnp.arange(block) < wanted.sum())
        doubtful = _first(in_doubt, 1)

        def remeasure(turn: jax.Array, found: _Pair) -> _Pair:
            i = doubtful[turn]
            exact = measure(
                numbers[i, None], columns[:, i, None], jnp.arange(size)[None]
            )
            return jax.tree.map(lambda old, new: old.at[i].set(new[0]), found, exact)

        if candidates < size:
            found = jax.lax.fori_loop(0, in_doubt.sum(), remeasure, found)
        results = jax.tree.map(lambda a, b: a.at[number].set(b), results, found)
        return results, buffers

    shape = len(query_order) // block, block, k
    start = jnp.zeros(shape, jnp.int32), jnp.zeros(shape, points.dtype)
    results, _ = interrupts.repeat(
        -(-wanted.sum() // block), one_block, (start, screen.buffers(block))
    )
    place = jnp.cumsum(wanted) - 1
    return jax.tree.map(lambda result: result.reshape(-1, k)[place], results)


def _as_columns(batch: jax.Array | SparseRows) -> jax.Array:
    """The dense transpose, `[d, b]`."""
    if not isinstance(batch, SparseRows):
        return batch.T
    return batch.fold(
        lambda dense, part: dense.at[part.indices, part.owners[:, None]].add(
            part.values
        ),
        jnp.zeros(batch.shape[::-1], batch.dtype),
    )
