"""From the user's labels to positions in a sorted tuple of classes."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from ssljax._base import checks

Classes = tuple[Any, ...]

# What a missing label becomes when it passes through an array of strings or a file.
_MISSING_AS_TEXT = ("", "-1", "nan", "NaN", "None", "<NA>")


def factorize(name: str, values: Any, keep: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """Number the distinct values in the rows that `keep` marks.

    Returns:
        The distinct values as Python objects, and each row's position among them:
        -1 where the value is missing or the row is not kept.
    """
    if checks.is_traced(values):
        raise TypeError(
            f"{name} is traced, so its values cannot be read. Build the Data outside "
            "jit or vmap, and use data.with_labeled or data.replace inside."
        )
    # As objects, so that NumPy does not turn NaN or -1 among strings into text.
    is_array = isinstance(values, np.ndarray)
    array = values if is_array else np.asarray(values, dtype=object)
    checks.one_per_row(name, array.shape, len(keep))

    positions: dict[Hashable, int] = {}
    codes = np.full(len(keep), -1)
    try:
        codes[keep] = [
            -1 if _is_missing(value) else positions.setdefault(value, len(positions))
            for value in plain_list(array[keep].tolist())
        ]
    except TypeError as error:
        raise TypeError(
            f"{name} must hold one string or number per row, but has an {error}."
        ) from error
    return list(positions), codes


def plain_list(values: Iterable[Any]) -> list[Any]:
    """NumPy and JAX scalars as Python objects."""
    return list(map(_plain, values))


def _plain(value: Any) -> Any:
    return value.item() if getattr(value, "shape", None) == () else value


def _is_missing(value: Any) -> bool:
    # NaN and NaT differ from themselves; pandas.NA answers with neither bool.
    return value is None or (value == value) is not True


def sort_classes(name: str, classes: Iterable[Any]) -> Classes:
    """Sort distinct labels, as Python objects."""
    labels = plain_list(classes)
    if any(map(_is_missing, labels)) or len(set(labels)) != len(labels):
        raise ValueError(f"{name} must be distinct and not missing, got {labels}.")
    try:
        return tuple(sorted(labels))
    except TypeError as error:
        kinds = sorted({type(label).__name__ for label in labels})
        raise TypeError(
            f"{name} mixes labels of types {kinds}, which cannot be sorted. Use one "
            "type, and None for unlabeled rows."
        ) from error


def encode(
    name: str,
    y: Any,
    num_rows: int,
    *,
    labeled: Any = None,
    unlabeled: Any = None,
    known: Classes = (),
) -> tuple[Classes, np.ndarray]:
    """Return the sorted classes, and each row's position in them (-1: unlabeled).

    A label among the `known` classes is never taken for a mark of "no label".
    """
    keep = np.ones(num_rows, bool)
    if checks.is_traced(labeled):
        raise TypeError(
            "labeled is traced, but it decides the classes. Build the Data outside "
            "jit or vmap, and call data.with_labeled(mask) inside."
        )
    if labeled is not None:
        keep = checks.row_mask("labeled", labeled, num_rows)
    found, codes = factorize(name, y, keep)

    if np.ndim(unlabeled):
        raise TypeError(f"unlabeled must be one value, such as -1; got {unlabeled!r}.")
    marker = _plain(unlabeled)
    if not _is_missing(marker):
        # By text too: in an array of strings, -1 has become "-1".
        kept = [v for v in found if v != marker and str(v) != str(marker)]
    else:
        kept = found
    if labeled is None:
        _refuse_ambiguous(name, [label for label in kept if label not in known])
    classes = sort_classes(name, kept)
    position = {label: i for i, label in enumerate(classes)}
    return classes, np.array([*(position.get(label, -1) for label in found), -1])[codes]


def _refuse_ambiguous(name: str, found: list[Any]) -> None:
    if set(found) in ({-1, 1}, {"-1", "1"}, {"-1", "+1"}):
        return
    for marker in (-1, *_MISSING_AS_TEXT):
        if marker in found:
            raise ValueError(
                f"{name} holds {marker!r}, which may be a class or mean 'no label'. "
                f"Pass unlabeled={marker!r} if it marks unlabeled rows, or "
                "build the Data with labeled=<boolean mask> if it is a class."
            )


def as_array(classes: Classes) -> np.ndarray:
    """The classes as a NumPy vector that gives each one back unchanged."""
    exact = np.fromiter(classes, dtype=object, count=len(classes))
    if all(isinstance(label, str | bytes | int | float) for label in classes):
        compact = np.array(classes)
        if tuple(compact.tolist()) == classes:
            return compact
    return exact
