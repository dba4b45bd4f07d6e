"""Which columns are words, a table or embeddings: by their blocks or their values."""

from typing import Literal, NamedTuple

import numpy as np
import scipy.sparse

from ssljax._linalg.matrix import HostMatrix
from ssljax.core.encoders import VECTORS, Block

GroupKind = Literal["embeddings", "table", "words"]

_KINDS: tuple[GroupKind, ...] = "embeddings", "table", "words"
_KIND_OF = {
    "counts": "words",
    "numbers": "table",
    "categories": "table",
    **dict.fromkeys(VECTORS, "embeddings"),
}
# Features with a smaller share of nonzero entries are treated as words are.
_SPARSE_BELOW = 0.25
_MOST_TABLE_COLUMNS, _MOST_TABLE_ENTRIES = 2048, 2**27
# A column in most rows whose entries are this many times the usual one is no word.
_MEASUREMENT_SIZE = 10
_LEAST_EMBEDDING_WIDTH, _FEWEST_WORDS, _SAMPLED_ROWS = 32, 100, 2000


class Group(NamedTuple):
    """Columns of one kind.

    Attributes:
        columns: Their numbers, or `None` if they are all there are.
        block: If they are one encoder's vectors, its block.
    """

    kind: GroupKind
    columns: np.ndarray | None
    block: Block | None = None


def find_groups(
    x: HostMatrix, weight: np.ndarray, blocks: tuple[Block, ...]
) -> list[Group]:
    """By the encoder's blocks, or without any by the rows of positive weight."""
    if blocks:
        kinds = _kinds_of_blocks(blocks, x.shape[0])
    else:
        kinds = _kinds_of_columns(x if weight.all() else x[np.flatnonzero(weight)])
    found = [kind for kind in _KINDS if kind in kinds]
    groups = [Group(k, np.flatnonzero(kinds == k).astype(np.int32)) for k in found]
    # Each encoder has a space of its own. That of sentences comes last, and so first.
    if vectors := [block for block in blocks[::-1] if block.kind in VECTORS]:
        groups[:1] = (
            Group("embeddings", np.arange(b.start, b.stop, dtype=np.int32), b)
            for b in vectors
        )
    return groups if groups[1:] else [groups[0]._replace(columns=None)]


def column_kinds(blocks: tuple[Block, ...]) -> np.ndarray:
    """The kind of each column's block."""
    return np.repeat([b.kind for b in blocks], [b.stop - b.start for b in blocks])


def is_mostly_zero(x: HostMatrix) -> bool:
    """Whether a matrix is as sparse as counts of words are."""
    count = np.count_nonzero(x) if isinstance(x, np.ndarray) else x.nnz
    return count < _SPARSE_BELOW * x.shape[0] * x.shape[1]


def _kinds_of_blocks(blocks: tuple[Block, ...], num_rows: int) -> np.ndarray:
    widths = [block.stop - block.start for block in blocks]
    kinds = np.repeat([_KIND_OF[block.kind] for block in blocks], widths)
    is_too_large_if_dense = (kinds == "table").sum() * num_rows > _MOST_TABLE_ENTRIES
    for block, width in zip(blocks, widths, strict=True):
        if is_too_large_if_dense and block.kind == "categories" and width > 100:
            kinds[block.start : block.stop] = "words"
    return kinds


def _kinds_of_columns(x: HostMatrix) -> np.ndarray:
    """Columns that could be no counts are parted from any words beside them."""
    sample = scipy.sparse.csc_array(x[:: x.shape[0] // _SAMPLED_ROWS + 1])
    counts = np.diff(sample.indptr)
    sizes = abs(sample).sum(0) / np.maximum(counts, 1)
    is_large = sizes > _MEASUREMENT_SIZE**2 * np.median(
        sizes[counts > 0] if counts.any() else 0
    )
    is_dense = (counts > 0.9 * sample.shape[0]) & (is_large | ((sample < 0).sum(0) > 0))
    if is_dense.any() and (~is_dense).sum() >= _FEWEST_WORDS:
        kinds = [
            _kind_of_matrix(x[:, np.flatnonzero(m)]) for m in (is_dense, ~is_dense)
        ]
        if kinds[1] == "words":
            return np.where(is_dense, kinds[0], kinds[1])
    return np.array([_kind_of_matrix(x)])


def _kind_of_matrix(x: HostMatrix) -> GroupKind:
    if not is_mostly_zero(x):
        lengths = np.sqrt((x.astype(float) ** 2).sum(1))
        are_unit = (
            x.shape[1] >= _LEAST_EMBEDDING_WIDTH and abs(lengths - 1).max() < 0.02
        )
        return "embeddings" if are_unit else "table"
    if x.shape[1] > _MOST_TABLE_COLUMNS or np.prod(x.shape) > _MOST_TABLE_ENTRIES:
        return "words"
    sample = scipy.sparse.csr_array(x[:: x.shape[0] // _SAMPLED_ROWS + 1]).toarray()
    sample = sample[:, sample.any(0)]
    is_table = sample.size and (
        _is_largely_one_hot(sample) or _has_measurements(sample)
    )
    return "table" if is_table else "words"


def _is_largely_one_hot(x: np.ndarray) -> bool:
    """Whether half of the columns lie in runs in which most rows have a single 1."""
    is_binary = ((x == 0) | (x == 1)).all(0)
    covered, start, taken = 0, 0, np.zeros(len(x), bool)
    for column in range(x.shape[1] + 1):
        is_usable = column < x.shape[1] and is_binary[column]
        if not is_usable or (taken & (x[:, column] == 1)).any():
            if taken.mean() > 0.9 and column > start + 1:
                covered += column - start
            start, taken = column + (not is_usable), np.zeros(len(x), bool)
        if is_usable:
            taken |= x[:, column] == 1
    return 2 * covered >= x.shape[1]


def _has_measurements(x: np.ndarray) -> bool:
    """Whether a common column is signed, or in another unit than the rare ones."""
    counts = np.count_nonzero(x, axis=0)
    sizes, is_common = abs(x).sum(0, dtype=float) / counts, counts > len(x) / 2
    is_odd = (sizes > _MEASUREMENT_SIZE * np.median(sizes)) | (x < 0).any(0)
    return bool((is_common & is_odd).any())
