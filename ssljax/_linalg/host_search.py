"""Neighbor searches that need NumPy arrays: by a tree, by an index, or by products.

Each takes the points and `k`, and returns a function from some queries to their
neighbors' numbers and squared distances, `[m, k]` each, in any order.
"""

import concurrent.futures
import contextlib
import itertools
import math
import os
from collections.abc import Callable

import numpy as np
import scipy.sparse

from ssljax._linalg.matrix import HostMatrix, Matrix, to_host
from ssljax._runtime import threads

Found = tuple[np.ndarray, np.ndarray]
Search = Callable[[HostMatrix], Found]
Method = Callable[[HostMatrix, int], Search]

RECALL = 0.97
"""What the index is set to reach on a sample, so that all rows get 0.95 or more."""

PRODUCT_ERROR = 4e-6
"""A product's error in a squared distance, as a share of the query's squared norm."""

SPARE_CANDIDATES = 5
"""How many more points than were asked for pass a screen by products."""

_MOST_TIES = 256
_SAMPLED_QUERIES, _POINTS_PER_CELL = 1000, 32
# Scanning cells is this many times slower, point for point, than a matrix product.
_SCAN_COST = 6
# A column goes into a dense product if it is in this share of the points.
_COMMON, _MOST_COMMON = 0.09, 1024
_SCORES_PER_BLOCK, _SCORES_PER_GROUP = 2**21, 32
_COPIED_PER_BLOCK, _TERMS_AT_ONCE = 2**22, 2**18
# A square below this share of a squared norm has lost digits, and is measured again.
_CLOSE = 1e-2
# The index bears an error of this share of the last neighbor's squared distance.
_BEARABLE_ERROR = 0.04


def nearest(
    method: Method,
    metric: str,
    k: int,
    skip_self: bool,
    queries: Matrix,
    points: Matrix,
    wanted: np.ndarray,
    among: np.ndarray,
    flag: np.ndarray | None,
) -> Found:
    """What `neighbors.nearest` gives. It stops early once `flag` is raised."""
    left, right = to_host(queries), to_host(points)
    unit = np.ones((), right.dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        if metric == "cosine":
            (left, has_angle), (right, is_eligible) = map(_unit_rows, (left, right))
            wanted, among = wanted & has_angle, among & is_eligible
        else:  # A power of two that brings the squares within float32's range.
            sizes = abs(right).sum(1)
            exponent = np.frexp(sizes.max(where=among & (sizes < np.inf), initial=0))[1]
            if excess := exponent - np.clip(exponent, 0, 50):
                unit = np.ldexp(unit, excess)
                left, right = (_divided(x, unit) for x in (left, right))
        indices, squares = run(method, k, skip_self, left, right, wanted, among, flag)
        distances = squares / 2 if metric == "cosine" else np.sqrt(squares) * unit
    found = np.isfinite(distances)
    return np.where(found, indices, 0), np.where(found, distances, np.inf)


def run(
    prepare: Method,
    k: int,
    skip_self: bool,
    queries: HostMatrix,
    points: HostMatrix,
    wanted: np.ndarray,
    among: np.ndarray,
    flag: np.ndarray | None,
) -> Found:
    """Row numbers and squared distances, nearest first, with a thread for each core."""
    indices = np.zeros((queries.shape[0], k), np.int32)
    squares = np.full(indices.shape, np.inf, points.dtype)
    rows, eligible = (
        np.flatnonzero(mask & np.isfinite(_squared_norms(x)))
        for x, mask in ((queries, wanted), (points, among))
    )
    if not len(rows) or not len(eligible):
        return indices, squares
    search = prepare(points[eligible], min(k + skip_self, len(eligible)))

    def one_block(block: np.ndarray) -> None:
        if flag is not None and flag.any():
            return
        places, found = search(queries[block])
        numbers = eligible[places]
        if skip_self:
            found = np.where(numbers == block[:, None], np.inf, found)
        # Rounded first, so that ties are those of the compiled search.
        found = found.astype(squares.dtype)
        order = np.lexsort((numbers, found))[:, :k]
        for whole, part in (indices, numbers), (squares, found):
            whole[block, : order.shape[1]] = np.take_along_axis(part, order, 1)

    size, multiplies = 4096, prepare is by_products
    if multiplies:  # A query holds its scores, and a copy of each candidate.
        copies = (k + SPARE_CANDIDATES) * (1 + points.size // points.shape[0])
        size = min(size, max(_SCORES_PER_BLOCK // len(eligible), 64))
        size = min(size, 1 + _COPIED_PER_BLOCK // copies)
    if prepare is by_tree:  # Queries that lie near each other share the cache.
        rows = rows[np.argsort(queries[rows, 0])]
    blocks = np.split(rows, range(size, len(rows), size))
    with (
        threads.serial_blas() if multiplies else contextlib.nullcontext(),
        concurrent.futures.ThreadPoolExecutor(_cores()) as pool,
    ):
        list(pool.map(one_block, blocks))
    return indices, squares


def by_tree(points: np.ndarray, k: int) -> Search:
    """A k-d tree. It also returns what ties with the last neighbor, up to a limit."""
    from scipy.spatial import KDTree

    tree = KDTree(points, balanced_tree=False, compact_nodes=False)

    def search(queries: np.ndarray, count: int = k + 1) -> Found:
        count = min(count, len(points))
        distances, places = tree.query(queries, range(1, count + 1))
        places[np.isinf(distances)] = 0  # SciPy gives these a number past the end.
        with np.errstate(over="ignore"):
            squares = np.square(distances).astype(points.dtype)
        is_tied = squares[:, k - 1] == squares[:, -1]
        if is_tied.any() and count < min(k + _MOST_TIES, len(points)):
            wider = search(queries[is_tied], 4 * count)
            order = np.lexsort(wider)[:, :count]
            for whole, part in zip((places, squares), wider, strict=True):
                whole[is_tied] = np.take_along_axis(part, order, 1)
        return places, squares

    return search


def by_index(points: np.ndarray, k: int) -> Search:
    """Faiss's inverted file, probing as many cells as a sample of the points needs."""
    import faiss

    size, width = points.shape
    chosen = np.random.default_rng(0).permutation(size)[:_SAMPLED_QUERIES]
    center = np.median(points[chosen], axis=0)  # One far row would drag the mean off.
    rows = (points - center).astype(np.float32, copy=False)
    cells = max(min(4 * math.isqrt(size), size // _POINTS_PER_CELL), 1)
    index = faiss.IndexIVFFlat(faiss.IndexFlatL2(width), width, cells)
    index.cp.niter, index.cp.min_points_per_centroid = 6, 1
    index.cp.max_points_per_centroid = _POINTS_PER_CELL
    index.train(rows)
    index.add(rows)

    def among_all(centered: np.ndarray) -> np.ndarray:
        squares, places = faiss.knn(centered, rows, k)
        error = PRODUCT_ERROR * _squared_norms(centered)
        if (in_doubt := error > _BEARABLE_ERROR * squares[:, -1]).any():
            # Within cells, Faiss sums squared differences, which do not cancel.
            every_cell = faiss.SearchParametersIVF()
            every_cell.nprobe = cells
            places[in_doubt] = index.search(centered[in_doubt], k, params=every_cell)[1]
        return places

    sample = rows[chosen]
    truth = among_all(sample)[:, min(1, k - 1) :]  # Less the point itself.
    homes = index.quantizer.assign(rows[truth.ravel()], 1).reshape(truth.shape)
    turns = np.argsort(index.quantizer.assign(sample, cells), axis=1)
    index.nprobe = 1 + math.ceil(
        np.quantile(np.take_along_axis(turns, homes, 1), RECALL)
    )
    is_quicker = index.nprobe * _SCAN_COST < cells

    def search(queries: np.ndarray) -> Found:
        faiss.omp_set_num_threads(1)  # For this thread, of which each core has one.
        centered = (queries - center).astype(np.float32)
        places = index.search(centered, k)[1] if is_quicker else among_all(centered)
        if (is_short := (places < 0).any(1)).any():
            places[is_short] = among_all(centered[is_short])
        differences = points[places] - queries[:, None]
        return places, np.einsum("mkd,mkd->mk", differences, differences)

    return search


def by_products(points: HostMatrix, k: int) -> Search:
    """Screen by a matrix product, and measure again what rounding leaves in doubt."""
    products, count = _Products(points), min(k + SPARE_CANDIDATES, points.shape[0])

    def search(queries: HostMatrix) -> Found:
        scores, norms = products(queries)
        places = _largest(scores, count)
        squares = norms[:, None] - 2 * np.take_along_axis(scores, places, 1)

        def measure(rows: np.ndarray, places: np.ndarray) -> np.ndarray:
            return _squared_norms(queries[rows] - points[places])

        error = PRODUCT_ERROR * norms
        least_unseen = squares[:, -1] - error
        # Dense rows cost little to measure, so all of them are.
        close = np.inf if isinstance(points, np.ndarray) else _CLOSE * norms[:, None]
        rows, slots = np.nonzero(squares < close)
        squares[rows, slots] = measure(rows, places[rows, slots])

        # Among rows that are nearly equal, rounding may have hidden the nearest.
        radius = np.sort(squares)[:, k - 1]
        in_doubt = (least_unseen < radius) & (radius > 0) & (radius < _CLOSE * norms)
        for row in np.flatnonzero(in_doubt):
            floor = scores[row, places[row, -1]] - error[row]
            near = np.flatnonzero(scores[row] >= floor)
            found = measure(np.full(len(near), row), near)
            best = np.argsort(found, kind="stable")[:count]
            places[row], squares[row] = near[best], found[best]
        return places, squares

    return search


class _Products:
    """Scores points by q·p - ‖p‖²/2. The common columns are dense, and centered."""

    def __init__(self, points: HostMatrix) -> None:
        size, width = points.shape
        if not isinstance(points, np.ndarray):
            counts = np.bincount(points.indices, minlength=width)
            most = min((counts > _COMMON * size).sum(), _MOST_COMMON, 2**26 // size)
            self.common = np.argsort(-counts, kind="stable")[:most]
            self.rare = np.ones(width, bool)
            self.rare[self.common] = False
        self.center = np.zeros((), points.dtype)
        self.center = np.median(self._split(points[:: 1 + size // 256])[0], axis=0)
        dense, sparse, norms = self._split(points)
        if np.ptp(norms) < PRODUCT_ERROR / 2 * norms[0]:
            norms[:] = norms[0]  # Unit rows that share no column with a query must tie.
        self.dense = np.column_stack([dense, norms / -2]).T
        self.by_column = None if sparse is None else sparse.T.tocsr()

    def __call__(self, queries: HostMatrix) -> Found:
        """The scores, `[m, n]`, and the centered queries' squared norms, `[m]`."""
        dense, sparse, norms = self._split(queries)
        scores = np.column_stack([dense, np.ones_like(norms)]) @ self.dense
        if sparse is not None:
            _add_product(scores, sparse, self.by_column)
        return scores, norms

    def _split(
        self, x: HostMatrix
    ) -> tuple[np.ndarray, scipy.sparse.csr_array | None, np.ndarray]:
        if isinstance(x, np.ndarray):
            dense = x - self.center
            return dense, None, _squared_norms(dense)
        dense = x[:, self.common].toarray() - self.center
        sparse = x.copy()
        sparse.data *= self.rare[x.indices]
        sparse.eliminate_zeros()
        return dense, sparse, _squared_norms(dense) + _squared_norms(sparse)


def _add_product(
    total: np.ndarray, left: scipy.sparse.csr_array, right: scipy.sparse.csr_array
) -> None:
    """`total += left @ right`. SciPy's product takes three times as long."""
    lengths = right.indptr[left.indices + 1] - right.indptr[left.indices]
    terms_before = np.append(0, lengths.cumsum())[left.indptr]
    cuts = np.flatnonzero(np.diff(terms_before[:-1] // _TERMS_AT_ONCE)) + 1
    for start, stop in itertools.pairwise([0, *cuts, len(total)]):
        entries = slice(left.indptr[start], left.indptr[stop])
        terms = right[left.indices[entries]]
        terms.data *= np.repeat(left.data[entries], lengths[entries])
        # Each row gets the terms of its entries. `toarray` adds up repeated places.
        starts = terms.indptr[left.indptr[start : stop + 1] - entries.start]
        rows = total[start:stop]
        rows += scipy.sparse.csr_array(
            (terms.data, terms.indices, starts), rows.shape
        ).toarray()


def _largest(scores: np.ndarray, count: int) -> np.ndarray:
    """The places of the largest in each row. Equal ones go by their place."""
    size = scores.shape[1]
    groups = max(size // _SCORES_PER_GROUP, count)
    maxima = scores[:, : size - size % groups].reshape(len(scores), -1, groups).max(1)
    # At least `count` scores reach the `count`-th largest of the groups' maxima.
    floor = np.partition(maxima, -count, axis=1)[:, -count, None]
    passes = scores >= floor
    if np.count_nonzero(passes) > len(scores) * count * _SCORES_PER_GROUP:
        is_tied = scores == floor  # Too many to sort, and only the first can count.
        passes &= ~is_tied | (is_tied.cumsum(1, dtype=np.int32) <= count)
    rows, places = np.divmod(np.flatnonzero(passes), size)
    order = np.lexsort((-scores[rows, places], rows))
    starts = np.searchsorted(rows, np.arange(len(scores)))
    return places[order][starts[:, None] + np.arange(count)]


def _unit_rows(x: HostMatrix) -> tuple[HostMatrix, np.ndarray]:
    """Each row over its length, and which have one. In two steps, none overflows."""
    sizes = abs(x).sum(1)
    x = _divided(x, np.where(sizes > 0, sizes, 1))
    return _divided(x, np.sqrt(np.where(sizes > 0, _squared_norms(x), 1))), sizes > 0


def _divided(x: HostMatrix, sizes: np.ndarray) -> HostMatrix:
    """Each row over its size, or all over the same."""
    if isinstance(x, np.ndarray):
        return x / sizes[..., None]
    sizes = np.repeat(np.broadcast_to(sizes, x.shape[:1]), np.diff(x.indptr))
    return scipy.sparse.csr_array((x.data / sizes, x.indices, x.indptr), x.shape)


def _squared_norms(x: HostMatrix) -> np.ndarray:
    with np.errstate(over="ignore"):
        if isinstance(x, np.ndarray):
            return np.einsum("nd,nd->n", x, x)
        return scipy.sparse.csr_array((x.data**2, x.indices, x.indptr), x.shape).sum(1)


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
