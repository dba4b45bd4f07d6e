"""Checks of the arrays that the bounds take, without JAX."""

import numpy as np
from numpy.typing import ArrayLike


def unit_values(
    name: str, values: ArrayLike, shape: tuple[int | None, ...]
) -> np.ndarray:
    """Numbers from 0 to 1 in `shape`, where `None` is any length."""
    array = _rectangular(name, values)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold numbers, but its dtype is {array.dtype}.")
    if array.ndim != len(shape) or any(
        wanted not in (None, found)
        for wanted, found in zip(shape, array.shape, strict=True)
    ):
        wanted_text = str(shape).replace("None", "any")
        raise ValueError(f"{name} must have shape {wanted_text}, got {array.shape}.")
    outside = np.argwhere(~((array >= 0) & (array <= 1)))
    if len(outside):
        raise ValueError(
            f"{name} must be from 0 to 1, but entry {outside[0].tolist()} is "
            f"{array[tuple(outside[0])]}. Rescale it, and leave out any failed fit."
        )
    return array if array.dtype.kind == "f" else array.astype(float)


def label_array(name: str, values: ArrayLike, axes: tuple[str, ...]) -> np.ndarray:
    """Labels with none missing, and one axis for each name in `axes`."""
    array = _rectangular(name, values)
    if array.ndim != len(axes):
        raise ValueError(
            f"{name} must have shape [{', '.join(axes)}], got {array.shape}."
        )
    if array.dtype.kind == "U":  # NumPy turns a NaN among strings into "nan".
        array = np.asarray(values, object)
    if array.dtype == object:
        has_missing = any(map(is_missing, set(array.flat)))
    else:
        has_missing = bool((array != array).any())
    if has_missing:
        raise ValueError(f"{name} holds missing values. Pass labeled points only.")
    return array


def is_missing(label: object) -> bool:
    """Whether a label is `None`, NaN or `pandas.NA`, which is not equal to itself."""
    equal = label == label
    return label is None or not (isinstance(equal, bool | np.bool_) and equal)


def _rectangular(name: str, values: ArrayLike) -> np.ndarray:
    try:
        return np.asarray(values)
    except ValueError as error:
        raise ValueError(f"The rows of {name} must all have one length.") from error
