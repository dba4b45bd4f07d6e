"""The groups of columns that `Auto` learns from apart, and what kind each is."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from ssljax.core.inputs import Block
from ssljax.features.scaling import is_mostly_zero

_KIND_OF = {
    "counts": "words",
    "numbers": "table",
    "categories": "table",
    "embeddings": "embeddings",
}
_MOST_TABLE_COLUMNS, _MOST_TABLE_ENTRIES = 2048, 2**27
# A column in most rows whose entries are this many times the usual one is no word.
_MEASUREMENT_SIZE = 10
_LEAST_EMBEDDING_WIDTH = 32


class Source(NamedTuple):
    """Columns that get candidates of their own.

    Attributes:
        kind: `"words"`, `"table"`, `"embeddings"`, or `"joint"` for all of several.
        columns: Their numbers, or `None` for all.
    """

    kind: str
    columns: np.ndarray | None = None


def find_sources(x: Any, weight: np.ndarray, blocks: tuple[Block, ...]) -> list[Source]:
    """From the encoder's blocks, or without any from the values of a host matrix."""
    if not blocks:
        return [
            Source(_kind_of_matrix(x if weight.all() else x[np.flatnonzero(weight)]))
        ]
    kinds = np.repeat(
        [_KIND_OF[b.kind] for b in blocks], [b.stop - b.start for b in blocks]
    )
    if (kinds == "table").sum() * x.shape[
        0
    ] > _MOST_TABLE_ENTRIES:  # Too large if dense.
        for block in blocks:
            if block.kind == "categories" and block.stop - block.start > 100:
                kinds[block.start : block.stop] = "words"
    found = [kind for kind in ("embeddings", "table", "words") if kind in kinds]
    if len(found) == 1:
        return [Source(found[0])]
    apart = [
        Source(kind, np.flatnonzero(kinds == kind).astype(np.int32)) for kind in found
    ]
    return [*apart, Source("joint")]


def _kind_of_matrix(x: Any) -> str:
    if not is_mostly_zero(x):
        lengths = np.sqrt((x * x).sum(1, dtype=float))
        are_unit = (
            x.shape[1] >= _LEAST_EMBEDDING_WIDTH and abs(lengths - 1).max() < 0.02
        )
        return "embeddings" if are_unit else "table"
    if x.shape[1] > _MOST_TABLE_COLUMNS or np.prod(x.shape) > _MOST_TABLE_ENTRIES:
        return "words"
    sample = scipy.sparse.csr_array(x[:: x.shape[0] // 2000 + 1]).toarray()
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
            covered += (column - start) * (taken.mean() > 0.9 and column > start + 1)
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
