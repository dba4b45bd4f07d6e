"""Rows with a new category, or with a gap where the training rows had none.

No encoding of such a cell is neutral: a model can be sure of a class on seeing zeros.
So the row is predicted with typical cells in its place, and gets the mean.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy.sparse

from ssljax.core.encoders import Guesses
from ssljax.features.categories import Category
from ssljax.features.cells import Table
from ssljax.features.columns import NUM_STAND_INS, Columns, Gaps, Reader

_LEAST_ROWS_TO_TELL = 10  # Fewer may be chance.


def guess(
    x: Columns, table: Table, readers: Sequence[Reader], gaps: Sequence[Gaps | None]
) -> Guesses | None:
    """From the encoded rows and each reader's gaps; `None` if there are none."""
    if not any(gaps):
        return None
    masks, fills, start = [], [], 0
    notes: list[str] = []
    news, has_news = {}, np.zeros(x.shape[0], bool)
    for place, (reader, found) in enumerate(zip(readers, gaps, strict=True)):
        if found is not None:
            notes += _notes(reader.name, found.rows)
            if isinstance(reader, Category):
                cells = table[reader.name]
                is_new = found.rows & (cells.codes >= 0)  # A gap is nothing new.
                values = (cells.values[code] for code in np.unique(cells.codes[is_new]))
                news[reader.name], has_news = [*map(str, values)], has_news | is_new
            masks.append(found.rows)
            fills.append(_placed(found.stand_ins, start, x, seed=place))
        start += sum(len(part.features) for part in reader.parts())
    lacks = np.stack(masks, 1)
    rows = np.flatnonzero(lacks.any(1))
    versions = _versions(x[rows], scipy.sparse.csr_array(lacks[rows]), fills)
    return Guesses(rows, versions, notes, news, np.flatnonzero(has_news))


def _placed(
    parts: list[Columns], start: int, x: Columns, *, seed: int
) -> scipy.sparse.csr_array:
    """As wide as `x`, and shuffled so that no two columns' stand-ins rise together."""
    own = scipy.sparse.hstack([*map(scipy.sparse.csr_array, parts)], "csr", x.dtype)
    entries = own.data, own.indices + start, own.indptr
    wide = scipy.sparse.csr_array(entries, shape=(NUM_STAND_INS, x.shape[1]))
    # Unlike a Generator's, this order is the same in every version of NumPy.
    return wide[np.random.RandomState(seed).permutation(NUM_STAND_INS)]


def _versions(
    x: Columns, lacks: scipy.sparse.csr_array, fills: list[scipy.sparse.csr_array]
) -> Iterator[tuple[float, Columns]]:
    alike: dict[bytes, list[scipy.sparse.csr_array]] = {}
    for row in range(NUM_STAND_INS):
        fill = scipy.sparse.vstack([each[[row]] for each in fills], "csr")
        key = fill.indices.tobytes() + fill.data.tobytes()
        alike.setdefault(key, []).append(fill)
    for same in alike.values():
        yield len(same) / NUM_STAND_INS, x + lacks @ same[0]


def _notes(name: str, rows: np.ndarray) -> Iterator[str]:
    if rows.sum() >= _LEAST_ROWS_TO_TELL and rows.mean() > 0.5:
        yield (
            f"In most rows, column {name!r} is empty or holds a value that the "
            "training data lacks. Those rows are predicted without it."
        )
