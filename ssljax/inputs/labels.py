"""From the user's labels to positions in a sorted tuple of classes."""

import collections
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ssljax._base import checks, frames
from ssljax._base.messages import Argument, Message
from ssljax._base.types import ArrayLike, Classes, Column, Label, Marks
from ssljax._base.values import as_list, is_missing, number_values, plain, plain_list
from ssljax.inputs import label_lists
from ssljax.inputs.label_marks import marks_among
from ssljax.inputs.label_spellings import folded, same_classes, unwrapped

# With more different numbers than this, the labels are likelier a quantity.
_MOST_FRACTIONS, _MOST_LONE_NUMBERS = 20, 200
_NUMBER = re.compile(r"\s*[+-]?\d{1,15}(\.\d+)?\s*")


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

    codes, cells = np.full(len(keep), -1), array[keep].tolist()
    if {list, np.ndarray} & {*map(type, cells)}:
        cells = [c if isinstance(c, str) else unwrapped(name, c) for c in cells]
    try:
        found, codes[keep] = number_values(cells)
    except TypeError as error:
        raise TypeError(
            f"{name} must hold one string or number per row, but has an {error}."
        ) from error
    return found, codes


def _as_objects(values: Column) -> np.ndarray:
    """NumPy would turn NaN among strings into text, and integers into floats."""
    if isinstance(values, np.ndarray):
        return values
    is_vector = len(getattr(values, "shape", ())) == 1
    if is_vector or isinstance(values, list) or hasattr(type(values), "to_pylist"):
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
    unlabeled: Marks = None,
    known: Classes = (),
) -> tuple[Classes, np.ndarray]:
    """As `read`, with the classes sorted."""
    found, codes = read(
        name, y, num_rows, labeled=labeled, unlabeled=unlabeled, known=known
    )
    classes = sort_classes(name, found)
    return classes, positions(found, codes, classes)


def read(
    name: str,
    y: Column,
    num_rows: int,
    *,
    labeled: ArrayLike | None = None,
    unlabeled: Marks = None,
    known: Classes = (),
) -> tuple[list[Label], np.ndarray]:
    """The classes that the labels name, and each row's position there (-1: unlabeled).

    A `known` class keeps its spelling, and is never taken for a mark of "no label".
    """
    cells, codes = factorize(name, y, _kept(labeled, num_rows))
    sizes = np.bincount(codes[codes >= 0], minlength=len(cells)).tolist()

    def counted(labels: list[Label]) -> dict[Label, int]:
        counts = collections.Counter[Label]()
        for label, size in zip(labels, sizes, strict=True):
            counts[label] += size
        del counts[None]
        return counts

    listed = set(known)
    labels = [cell if cell in listed else unwrapped(name, cell) for cell in cells]
    labels = without_marks(labels, unlabeled, listed)
    meant = same_classes(name, counted(labels), known)
    labels = list(map(meant.get, labels))
    counts = counted(labels)
    marks = marks_among(
        name,
        counts,
        known=listed,
        has_gaps=sum(counts.values()) < num_rows,
        is_vouched=labeled is not None,
    )
    found = [label for label in counts if label not in marks]
    label_lists.refuse_lists(name, found, listed)
    _refuse_quantity(name, {x: counts[x] for x in found if x not in listed})
    return found, positions(labels, codes, found)


def read_sets(
    name: str,
    y: Column,
    num_rows: int,
    *,
    separator: str = "",
    labeled: ArrayLike | None = None,
    unlabeled: Marks = None,
    known: Classes = (),
) -> tuple[Classes, np.ndarray]:
    """Read several labels a row.

    Returns:
        The sorted labels, with the `known` ones; and 1 where a row has each, `[n, K]`.
        An unlabeled row is all NaN.
    """
    keep = _kept(labeled, num_rows)
    cells = _cells_of_ticks(name, y, known) or as_list(y)
    checks.one_per_row(name, (len(cells),), num_rows)
    lists = [
        label_lists.as_labels(cell, separator, known) if is_kept else None
        for cell, is_kept in zip(cells, keep, strict=True)
    ]
    sizes = np.array([len(each or ()) for each in lists])
    items = [item for each in lists for item in each or ()]
    are_numbers = {*map(type, items)} <= {int, bool, float}
    if are_numbers and {*items} == {0, 1} and sizes.max() > 2:
        raise ValueError(
            f"{name} holds lists of 0 and 1. Pass each row's labels, or an array with "
            "a column of 0 and 1 for each label."
        )
    # With a gap, since the rows that lack a label show nothing of what marks one.
    found, codes = read(
        name, [*items, None], len(items) + 1, unlabeled=unlabeled, known=known
    )
    classes = sort_classes(name, {*known, *found})
    codes = positions(found, codes[:-1], classes)
    has = np.zeros((num_rows, len(classes)), checks.float_dtype())
    has[np.repeat(np.arange(num_rows), sizes)[codes >= 0], codes[codes >= 0]] = 1
    is_empty = np.array([each == [] for each in lists])
    return classes, np.where((is_empty | has.any(1))[:, None], has, np.nan)


def _kept(labeled: ArrayLike | None, num_rows: int) -> np.ndarray:
    if labeled is None:
        return np.ones(num_rows, bool)
    if checks.is_traced(labeled):
        raise TypeError(
            "labeled is traced, but it decides the classes. Build the Data outside "
            "jit or vmap, and call data.with_labeled(mask) inside."
        )
    return np.asarray(checks.row_mask("labeled", labeled, num_rows))


def _cells_of_ticks(name: str, y: Column, known: Classes) -> list[object]:
    """The lists of labels of a table with a column of 0 and 1 for each; else `[]`."""
    headers = frames.column_names(y)
    if headers is None and getattr(y, "ndim", 1) != 2:
        return []
    ticks = checks.floats(name, y.toarray() if hasattr(y, "toarray") else y)
    is_open = np.asarray(np.isnan(ticks).all(1))
    names: Sequence[Label] = known or range(ticks.shape[1])
    names = names if headers is None or frames.are_numbered(headers) else headers
    if len(names) != ticks.shape[1] or not np.isin(ticks[~is_open], (0, 1)).all():
        raise ValueError(
            f"{name} is a table, so it needs a column of 0 and 1 for each class. An "
            "unlabeled row is all NaN."
        )
    lists = (list(itertools.compress(names, row)) for row in ticks)
    return [None if skip else each for each, skip in zip(lists, is_open, strict=True)]


def position(name: str, label: Label, classes: Classes) -> int:
    """That of the class that an argument names, in any spelling."""
    meant = same_classes(name, {plain(label): 1}, classes)[plain(label)]
    if meant not in classes:
        raise ValueError(
            Message(
                Argument(name),
                f" names {label!r}, which is none of the classes {classes!s:.200}.",
            )
        )
    return classes.index(meant)


def positions(
    found: Iterable[Label], codes: np.ndarray, classes: Iterable[Label]
) -> np.ndarray:
    """From positions among `found` to those among `classes`; -1 where there is none."""
    position = {label: i for i, label in enumerate(classes)}
    return np.array([*(position.get(label, -1) for label in found), -1])[codes]


def without_marks(
    labels: list[Label], unlabeled: Marks, known: set[Label]
) -> list[Label]:
    """`None` for the user's marks, in any spelling: in a file, -1 has become "-1.0"."""
    given = unlabeled if isinstance(unlabeled, list | tuple | set) else [unlabeled]
    if getattr(unlabeled, "ndim", 0) and given is not unlabeled:
        raise TypeError(
            f"unlabeled must be a label, such as -1, or a list; got {unlabeled!r:.60}."
        )
    if not (given := [mark for mark in plain_list(given) if not is_missing(mark)]):
        return labels
    texts = {folded(str(mark)).removesuffix(".0") for mark in given}

    def is_mark(label: Label) -> bool:
        is_alike = label not in known and folded(str(label)).removesuffix(".0") in texts
        return (
            is_alike or label in given or (type(label) is tuple and label == unlabeled)
        )

    return [None if is_mark(label) else label for label in labels]


def _refuse_quantity(name: str, counts: Mapping[Label, int]) -> None:
    """Prices or scores, each of which would be a class. Codes repeat, or count up."""
    if len(counts) <= _MOST_FRACTIONS:
        return
    numbers = [float(str(x)) for x in counts if _is_number(x)]
    if len(numbers) < len(counts):
        return
    rows, fractions = sum(counts.values()), sum(x % 1 != 0 for x in numbers)
    if fractions > _MOST_FRACTIONS:
        are_stored = not any(isinstance(label, str) for label in counts)
        is_quantity = are_stored or 2 * len(numbers) > rows
    else:
        counts_up = max(numbers) - min(numbers) < 2 * len(numbers)
        is_quantity = (
            len(numbers) > max(_MOST_LONE_NUMBERS, 0.9 * rows) and not counts_up
        )
    if is_quantity:
        raise ValueError(
            Message(
                f"{name} holds {len(numbers):,} different numbers, from "
                f"{min(numbers):g} to {max(numbers):g}. If they are a quantity, cut "
                "them into a few ranges. If each is a class, list them in ",
                Argument("classes", ...),
                ".",
            )
        )


def _is_number(label: Label) -> bool:
    return type(label) in (int, float) or bool(_NUMBER.fullmatch(str(label)))
