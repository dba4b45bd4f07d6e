"""Labels and cells as plain Python values, whichever library held them."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np

from ssljax._base.types import Classes, Label

T = TypeVar("T")

# What people type for a missing value. Any of them could also be a class.
MISSING_AS_TYPED = frozenset(
    ["", "-", "--", "?", "??", "???", "#n/a", "<na>", "n.a.", "n/a", "na", "nan", "nil",
     "none", "null", "tbd", "todo", "unlabeled", "unlabelled"]
)  # fmt: skip


def number_values(
    values: Sequence[Label], skip: Callable[[Label], bool] = lambda _: False
) -> tuple[list[Label], np.ndarray]:
    """The distinct values, and each one's position there; -1 if missing or skipped."""
    if not {*map(type, values)} <= {str, int, float, bool, type(None)}:
        values = plain_list(values)
    positions = dict.fromkeys(values, -1)
    found = [value for value in positions if not (is_missing(value) or skip(value))]
    positions.update(zip(found, itertools.count()))
    return found, np.fromiter(map(positions.__getitem__, values), int, len(values))


def as_list(column: Iterable[T]) -> list[T]:
    """The values of a series or an array, as its own library gives them."""
    for method in "to_pylist", "tolist", "to_list":
        if hasattr(type(column), method):
            return getattr(column, method)()
    return list(column)


def plain_list(values: Iterable[object]) -> list[Label]:
    """NumPy and JAX scalars as Python objects."""
    return list(map(plain, values))


def plain(value: object) -> Label:
    """A NumPy, JAX or Arrow scalar as a Python object."""
    if hasattr(value, "as_py"):  # An Arrow scalar.
        return value.as_py()
    is_scalar = getattr(value, "shape", None) == ()
    return value.item() if is_scalar and hasattr(value, "item") else value


def is_missing(value: object) -> bool:
    """Whether a value is `None`, NaN, NaT or `pandas.NA`."""
    # NaN and NaT differ from themselves; pandas.NA answers with neither bool.
    return value is None or (value == value) is not True


def is_blank(label: object) -> bool:
    """Whether it is text of nothing but white space."""
    return isinstance(label, str | bytes) and not label.strip()


def as_array(classes: Classes) -> np.ndarray:
    """The classes as a NumPy vector that gives each one back unchanged."""
    exact = np.fromiter(classes, dtype=object, count=len(classes))
    if all(isinstance(label, str | bytes | int | float) for label in classes):
        compact = np.array(classes)
        if tuple(compact.tolist()) == classes:
            return compact
    return exact
