"""Neighbor searches that need NumPy arrays: by a tree, by an index, or by SciPy.

Each takes the points and `k`, and returns a function from some queries to their
neighbors' numbers and squared distances, `[m, k]` each, in any order.
"""

import concurrent.futures
import contextlib
import math
import os
import threading
from collections.abc import Callable, Iterator

import numpy as np
import scipy.sparse
import threadpoolctl

from ssljax._linalg.matrix import HostMatrix, Matrix, to_host

Found = tuple[np.ndarray, np.ndarray]
Search = Callable[[HostMatrix], Found]
Method = Callable[[HostMatrix, int], Search]

RECALL = 0.97
"""What the index is set to reach on a sample, so that all rows get 0.95 or more."""

_MOST_TIES = 256
_SAMPLED_QUERIES, _POINTS_PER_CELL = 1000, 32
# Scanning cells is this many times slower, point for point, than a matrix product.
_SCAN_COST = 6
# A column goes into a dense product if it is in this share of the points.
_COMMON, _MOST_COMMON = 0.04, 1024
_SCORES_PER_BLOCK, _SCORES_PER_GROUP = 2**21, 32
# A square below this has lost digits as 2 - 2 cos, and is measured again.
_CLOSE = 1e-2
# A matrix product's error in a squared distance, as a share of a squared norm.
_PRODUCT_ERROR = 4e-6
# The index bears an error of this share of the last neighbor's squared distance.
_BEARABLE_ERROR = 0.04

_blas_lock = threading.Lock()


def run(
    prepare: Method,
    k: int,
    skip_self: bool,
    queries: Matrix | np.ndarray,
    points: Matrix | np.ndarray,
    wanted: np.ndarray,
    among: np.ndarray,
    flag: np.ndarray | None,
) -> Found:
    """As the compiled searches. It stops early once `flag` is raised."""
    queries, points = to_host(queries), to_host(points)
    indices = np.zeros((queries.shape[0], k), np.int32)
    squares = np.full(indices.shape, np.inf, points.dtype)
    rows, eligible = (
        np.flatnonzero(mask & _is_finite(x))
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

    is_sparse = scipy.sparse.issparse(points)
    size = max(_SCORES_PER_BLOCK // len(eligible), 16) if is_sparse else 4096
    if prepare is by_tree:  # Queries that lie near each other share the cache.
        rows = rows[np.argsort(queries[rows, 0])]
    blocks = np.split(rows, range(size, len(rows), size))
    with (
        _serial_blas() if is_sparse else contextlib.nullcontext(),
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
        error = _PRODUCT_ERROR * np.einsum("md,md->m", centered, centered)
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


def by_products(points: scipy.sparse.csr_array, k: int) -> Search:
    """For sparse rows of one length. Common columns go through a dense product."""
    size, width = points.shape
    counts = np.bincount(points.indices, minlength=width)
    most = min(_MOST_COMMON, 2**26 // size)
    common = np.argsort(-counts, kind="stable")[
        : min((counts > _COMMON * size).sum(), most)
    ]
    rare = np.setdiff1d(np.flatnonzero(counts), common)
    dense, sparse = points[:, common].toarray().T, points[:, rare].T.tocsr()
    length = points[:1].power(2).sum()
    count = min(k + 5, size)

    def search(queries: scipy.sparse.csr_array) -> Found:
        scores = (queries[:, rare] @ sparse).toarray()
        scores += queries[:, common].toarray() @ dense
        places = _largest(scores, count)
        squares = 2 * (length - np.take_along_axis(scores, places, 1))

        def measure(rows: np.ndarray, places: np.ndarray) -> np.ndarray:
            return (queries[rows] - points[places]).power(2).sum(1)

        least_unseen = squares[:, -1] - _PRODUCT_ERROR * length
        rows, slots = np.nonzero(squares < _CLOSE * length)
        squares[rows, slots] = measure(rows, places[rows, slots])

        # Among rows that are nearly equal, rounding may have hidden the nearest.
        radius = np.sort(squares)[:, k - 1]
        in_doubt = (least_unseen < radius) & (radius > 0) & (radius < _CLOSE * length)
        for row in np.flatnonzero(in_doubt):
            floor = scores[row, places[row, -1]] - _PRODUCT_ERROR * length
            near = np.flatnonzero(scores[row] >= floor)
            found = measure(np.full(len(near), row), near)
            best = np.argsort(found, kind="stable")[:count]
            places[row], squares[row] = near[best], found[best]
        return places, squares

    return search


def _largest(scores: np.ndarray, count: int) -> np.ndarray:
    """The places of the largest in each row. Equal ones go by their place."""
    size = scores.shape[1]
    groups = max(size // _SCORES_PER_GROUP, count)
    maxima = scores[:, : size - size % groups].reshape(len(scores), -1, groups).max(1)
    # At least `count` scores reach the `count`-th largest of the groups' maxima.
    floor = np.partition(maxima, -count, axis=1)[:, -count, None]
    rows, places = np.divmod(np.flatnonzero(scores >= floor), size)
    order = np.lexsort((-scores[rows, places], rows))
    starts = np.searchsorted(rows, np.arange(len(scores)))
    return places[order][starts[:, None] + np.arange(count)]


@contextlib.contextmanager
def _serial_blas() -> Iterator[None]:
    """The blocks fill the cores. Limits that overlapped would not be undone."""
    with _blas_lock, threadpoolctl.threadpool_limits(1, "blas"):
        yield


def _is_finite(x: HostMatrix) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.isfinite(abs(x).sum(1))


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
