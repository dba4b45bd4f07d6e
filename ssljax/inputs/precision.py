"""Columns of a matrix that the working precision would flatten."""

import numpy as np
import scipy.sparse

from ssljax._base import checks, frames
from ssljax._base.types import PyTree
from ssljax._linalg import matrix

_SAMPLED_ROWS = 256
# Closer values than this, beside their size, differ by the rounding of float64.
_LEAST_GAP = 1e-13


def check_precision(x: object, name: str = "x") -> None:
    """Refuse columns whose values float32 cannot tell apart."""
    if checks.float_dtype() != np.float32 or checks.is_traced(x):
        return
    for view in matrix.views(x):
        if getattr(view, "dtype", None) == np.float32:
            continue
        rows, columns = _sample(view)
        exact = np.sort(rows, 0)
        gaps = np.diff(exact, axis=0) > _LEAST_GAP * abs(exact[1:])
        kept = np.diff(exact.astype(np.float32), axis=0) > 0
        if len(merged := columns[2 * kept.sum(0) < gaps.sum(0)]):
            names = frames.column_names(view)
            shown = [names[column] if names else int(column) for column in merged]
            raise ValueError(
                f"float32 cannot tell apart most values in column "
                f"{', '.join(map(repr, shown)):.200} of {name}: they differ too little "
                "beside their size. Subtract a typical value, turn on JAX's x64 mode, "
                "or use Data.from_table, which centers numbers first."
            )


def _sample(view: PyTree) -> tuple[np.ndarray, np.ndarray]:
    """Some rows in float64, and the numbers of their columns that may lose digits."""
    if scipy.sparse.issparse(view):
        entries = scipy.sparse.csr_array(view)
        columns = np.unique(entries.indices[abs(entries.data) > 2**24])
        rows = entries[:: view.shape[0] // _SAMPLED_ROWS + 1][:, columns].toarray()
        return rows.astype(float), columns
    is_dense_frame = frames.column_names(view) and not hasattr(view, "sparse")
    if not (isinstance(view, np.ndarray | list) or is_dense_frame):
        return np.zeros((0, 0)), np.arange(0)
    rows = np.asarray(view[:: len(view) // _SAMPLED_ROWS + 1], float)
    return rows, np.arange(rows.shape[1])
