"""From the user's labels to positions in a sorted tuple of classes."""

import decimal
import re
import unicodedata
import warnings
from collections.abc import Iterable

import numpy as np

from ssljax._base import checks
from ssljax._base.messages import Argument, Message
from ssljax._base.types import ArrayLike, Classes, Column, Label
from ssljax._base.values import (
    MISSING_AS_TYPED,
    as_list,
    is_blank,
    is_missing,
    number_values,
    plain,
    plain_list,
)

# What a missing label becomes when it passes through an array of strings or a file.
_MISSING_AS_TEXT = ("-1", "nan", "NaN", "None", "<NA>")
# With more numbers than this for classes, fractions are likelier a quantity.
_MOST_FRACTIONS, _MOST_LONE_NUMBERS = 20, 200


def factorize(
    name: str, values: Column, keep: np.ndarray
) -> tuple[list[Label], np.ndarray]:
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
    array = _as_objects(values)
    checks.one_per_row(name, array.shape, len(keep))

    codes = np.full(len(keep), -1)
    try:
        found, codes[keep] = number_values(array[keep].tolist())
    except TypeError as error:
        raise TypeError(
            f"{name} must hold one string or number per row, but has an {error}."
        ) from error
    return found, codes


def _as_objects(values: Column) -> np.ndarray:
    """NumPy would turn NaN among strings into text, and integers into floats."""
    if isinstance(values, np.ndarray):
        return values
    if len(getattr(values, "shape", ())) == 1 or hasattr(type(values), "to_pylist"):
        return np.fromiter(as_list(values), object)
    return np.asarray(values, dtype=object)


def sort_classes(name: str, classes: Iterable[object]) -> Classes:
    """Sort distinct labels, as Python objects."""
    labels = plain_list(classes)
    if any(map(is_missing, labels)) or len(set(labels)) != len(labels):
        raise ValueError(f"{name} must be distinct and not missing, got {labels}.")
    try:
        return tuple(sorted(labels))  # type: ignore[type-var]
    except TypeError as error:
        kinds = sorted({type(label).__name__ for label in labels})
        raise TypeError(
            f"{name} mixes labels of types {kinds}, which cannot be sorted. Use one "
            "type, and None for unlabeled rows."
        ) from error


def encode(
    name: str,
    y: Column,
    num_rows: int,
    *,
    labeled: ArrayLike | None = None,
    unlabeled: Label = None,
    known: Classes = (),
    warn: bool = True,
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
        keep = np.asarray(checks.row_mask("labeled", labeled, num_rows))
    found, codes = factorize(name, y, keep)

    if np.iterable(unlabeled) and not isinstance(unlabeled, str | bytes):
        raise TypeError(f"unlabeled must be one value, such as -1; got {unlabeled!r}.")
    marker = plain(unlabeled)
    if not is_missing(marker):
        # By text too: in an array of strings, -1 has become "-1".
        kept = [v for v in found if v != marker and str(v) != str(marker)]
    else:
        kept = found
    if labeled is None:
        kept = [label for label in kept if label in known or not is_blank(label)]
        _refuse_ambiguous(name, [label for label in kept if label not in known])
    classes = sort_classes(name, kept)
    if warn and (doubts := _doubts(classes, known, marker, int((codes >= 0).sum()))):
        listed = Message("; and ").join(doubts)
        warnings.warn(Message(f"{name} holds ", listed, "."), stacklevel=3)
    position = {label: i for i, label in enumerate(classes)}
    return classes, np.array([*(position.get(label, -1) for label in found), -1])[codes]


def _as_meant(label: Label) -> Label:
    """One value for all the ways in which a label can be typed."""
    if not isinstance(label, str):
        return label
    text = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    return decimal.Decimal(text) if re.fullmatch(r"[+-]?\d+(\.\d*)?", text) else text


def _doubts(classes: Classes, known: Classes, marker: Label, count: int) -> list[str]:
    """What looks like a slip among the classes of `count` rows, with the remedy."""
    spellings: dict[Label, list[Label]] = {}
    for label in dict.fromkeys([*known, *classes]):
        spellings.setdefault(_as_meant(label), []).append(label)
    new = set(classes) - set(known)
    doubts: list[str] = []
    if alike := [each for each in spellings.values() if each[1:] and new & {*each}]:
        doubts.append(
            f"labels that differ only in how they are typed, and count as different "
            f"classes: {', '.join(map(str, alike)):.400}. Spell each class one way"
        )
    marks = MISSING_AS_TYPED | {_as_meant(marker)}
    if "+" in classes:
        marks -= {"-"}
    if marked := [c for c in classes if c in new and _as_meant(c) in marks]:
        doubts.append(
            Message(
                f"{marked}, which may mean 'no label' but count as classes. Leave "
                "those labels out or pass ",
                Argument("unlabeled", ...),
                ", or list the true classes in ",
                Argument("classes", ...),
            )
        )
    numbers = [label for label in new if isinstance(label, int | float)]
    if sum(label % 1 != 0 for label in numbers) > _MOST_FRACTIONS or len(numbers) > max(
        _MOST_LONE_NUMBERS, 0.9 * count
    ):
        doubts.append(
            f"{len(numbers):,} different numbers, from {min(numbers)} to "
            f"{max(numbers)}, each of which counts as a class. If they are a quantity, "
            "cut them into a few ranges"
        )
    return doubts


def _refuse_ambiguous(name: str, found: list[Label]) -> None:
    if set(found) in ({-1, 1}, {"-1", "1"}, {"-1", "+1"}):
        return
    for marker in (-1, *_MISSING_AS_TEXT):
        if marker in found:
            raise ValueError(
                f"{name} holds {marker!r}, which may be a class or mean 'no label'. "
                f"Pass unlabeled={marker!r} if it marks unlabeled rows, or "
                "build the Data with labeled=<boolean mask> if it is a class."
            )
