"""Matrices whose rows are small whole numbers times a power of two.

A wide model's weights need no more digits, and a file then holds them in a byte or two.
"""

import numpy as np

LEAST_SIZE = 2**16
"""A smaller matrix is not worth the trouble."""

_TYPES = np.int8, np.int16
_MOST_ERROR = 0.02


def rounded(matrix: np.ndarray) -> np.ndarray:
    """Changed by under a fiftieth of the spread within its rows, or not at all."""
    if not np.isfinite(matrix).all():
        return matrix
    sample = matrix[:: len(matrix) // 1024 + 1]
    allowed = _MOST_ERROR * np.sqrt(sample.var(1).mean())
    for dtype in _TYPES:
        error = joined(*_nearest(sample, dtype), matrix.dtype) - sample
        if np.sqrt(np.square(error).mean()) <= allowed:
            return joined(*_nearest(matrix, dtype), matrix.dtype)
    return matrix


def split(array: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The whole numbers and each row's exponent, if they give the same bits back.

    Examples:
        >>> whole, exponents = split(np.tile([0.5, -0.75], (LEAST_SIZE, 1)))
        >>> whole[0].tolist(), exponents[0].tolist()
        ([64, -96], [-7])
    """
    if array.ndim != 2 or array.dtype.kind != "f" or array.size < LEAST_SIZE:
        return None
    for dtype in _TYPES:
        for part in array[:: len(array) // 64 + 1], array:
            found = _nearest(part, dtype)
            if joined(*found, array.dtype).tobytes() != part.tobytes():
                break
        else:
            return found
    return None


def joined(whole: np.ndarray, exponents: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The inverse of `split`."""
    with np.errstate(all="ignore"):
        return whole.astype(dtype) * np.ldexp(dtype.type(1), exponents)


def _nearest(
    matrix: np.ndarray, dtype: type[np.signedinteger]
) -> tuple[np.ndarray, np.ndarray]:
    limits = np.iinfo(dtype)
    with np.errstate(all="ignore"):  # What is not finite does not come back.
        largest = abs(matrix).max(1, keepdims=True)
        exponents = (np.frexp(largest)[1] - (limits.bits - 1)).clip(-120, 120)
        whole = np.rint(matrix * np.ldexp(matrix.dtype.type(1), -exponents))
        whole = whole.clip(-limits.max, limits.max, out=whole)
        return whole.astype(dtype), exponents.astype(np.int8)
