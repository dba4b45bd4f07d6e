"""Columns that give the labels away, and would tell nothing of a row without one."""

import math
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

import jax
import numpy as np

from ssljax._base import frames
from ssljax._base.messages import Argument, Message
from ssljax._base.types import Column
from ssljax.core.rows import Rows
from ssljax.core.source import Source
from ssljax.features.cells import Cells, Table, read_table
from ssljax.features.kinds import holds_text
from ssljax.features.notation import says_none
from ssljax.features.spelling import category

_LABEL_NAMES = "y|labels?|targets?|class(es)?"
# These may as well name a feature, or a coordinate.
# So many labeled rows of a source are read, and so many cannot agree by chance.
_ROWS_OF_A_SOURCE, _TELLING_ROWS = 64, 8
_OPEN_NAMES = "y|outcome|category|sentiment|topic|intent|species|diagnosis|verdict|gold"
_BEFORE = r"((true|gold|actual|orig|original|raw|encoded|is)[\W_]?)?"
_AFTER = (
    r"([\W_]{0,2}(id|idx|index|text|name|label|str|code|enc|encoded|num|int|cat|raw"
    r"|clean|copy|orig|original|true|\d)\)?|_[xy])?"
)
# With fewer rows, numbers may equal the labels, or each other, by chance.
_ROWS_FOR_COPIES, _ROWS_FOR_PLACEHOLDERS = 20, 10
# How unlikely a column's absence from the unlabeled rows must be.
_CHANCE = 0.001
# Shares of the rows that have a column: of each class's, and of the unlabeled ones.
_NEARLY_ALL, _FEW = 0.8, 0.25


class _Labeling(NamedTuple):
    """The numbers of the rows that count, and the labeled ones' classes."""

    labeled: np.ndarray
    unlabeled: np.ndarray
    codes: np.ndarray
    names: list[str]

    @classmethod
    def of(cls, data: Rows) -> "_Labeling":
        is_present, targets = np.asarray(data.weight) > 0, np.asarray(data.targets)
        unlabeled = np.flatnonzero(is_present & ~np.asarray(data.labeled))
        if data.is_multilabel:  # Only what every labeled row has can show.
            labeled = np.flatnonzero(is_present & np.asarray(data.labeled))
            sets = [str(np.flatnonzero(row).tolist()) for row in targets[labeled]]
            return cls(labeled, unlabeled, np.zeros(len(labeled), int), sets)
        labeled, codes = np.nonzero(targets * is_present[:, None])
        names = np.array([_key(label) for label in data.classes], object)
        return cls(labeled, unlabeled, codes, names[codes].tolist())


def check_frame(x: object, data: Rows, labels: Column | None) -> None:
    """Refuse a frame of numbers that still has the column of its labels."""
    names, own = frames.column_names(x) or (), getattr(labels, "name", None)
    for name in names * (not frames.are_numbered(names)):
        if name == own or re.fullmatch(_LABEL_NAMES, name, re.IGNORECASE):
            cells = read_table(x, "x", [name])[name]
            if _is_recoding(name, cells, _Labeling.of(data), is_named=False):
                raise ValueError(
                    f"Column {name!r} of x holds the labels. Drop it, or use "
                    f"Data.from_table(x, label={name!r})."
                )


def leaking_columns(
    table: Table, data: Rows, labels: Column | None, asked: Collection[str]
) -> dict[str, str]:
    """The reason to leave out each such column.

    Args:
        table: Without a column that `labels` names.
        data: The labels of its rows.
        labels: As the user gave them, or their column's name.
        asked: The columns whose kind the user gave, which are read all the same.
    """
    rows, found = _Labeling.of(data), {}
    for name, cells in table.items():
        if name in asked or cells.are_nested:
            continue
        if _is_copy(name, cells, rows, labels):
            found[name] = "it holds the labels"
        elif _is_labeled_only(cells, rows):
            found[name] = "only labeled rows have it"
            _refuse_only_text(name, table)
    return found


def _refuse_only_text(name: str, table: Table) -> None:
    """It may be a reviewer's note, or an answer that was labeled wherever given."""
    others = (cells for other, cells in table.items() if other != name)
    if holds_text(table[name]) and not any(map(holds_text, others)):
        raise ValueError(
            Message(
                f"Only labeled rows have text in column {name!r}. Pass ",
                Argument("kinds", {name: "ignore"}),
                " if it was written with the labels, or ",
                Argument("kinds", {name: "text"}),
                " if it is what they are labels of.",
            )
        )


def _is_copy(name: str, cells: Cells, rows: _Labeling, labels: Column | None) -> bool:
    """Whether it is the labels' own column, or has them under other names.

    Any good column may tell a few labeled rows apart, so it must also look like them.
    """
    if name == getattr(labels, "name", None):
        return True
    is_named = isinstance(labels, str | int)
    stem = re.escape(str(labels)) if is_named else f"{_LABEL_NAMES}|{_OPEN_NAMES}"
    if re.fullmatch(f"{_BEFORE}({stem}){_AFTER}", name, re.IGNORECASE):
        return _is_recoding(name, cells, rows, is_named=is_named)
    dummy = re.fullmatch(f"(?:{stem})[_=](?P<label>.+)", name, re.IGNORECASE)
    if dummy and _is_dummy(_key(dummy["label"]), cells, rows):
        return True
    if is_named:  # A rule's or a model's answers are evidence, even if all are right.
        return False
    least = 2 if cells.numbers is None else _ROWS_FOR_COPIES
    return len(rows.names) >= least and all(a == b for a, b in _pairs(cells, rows))


def _is_recoding(name: str, cells: Cells, rows: _Labeling, *, is_named: bool) -> bool:
    """Whether each value has one class, and not by chance or for lack of repeats."""
    pairs = set(_pairs(cells, rows))
    if not 1 < len(pairs) == len(dict(pairs)):
        return False
    if all(a == b for a, b in pairs):
        return True
    if not is_named:  # Its name is only one that labels often have.
        is_one_to_one = len(pairs) == len({*rows.names})
        may_be_feature = re.fullmatch(_OPEN_NAMES, name, re.IGNORECASE) or holds_text(
            cells
        )
        if len(rows.names) < _ROWS_FOR_PLACEHOLDERS or (
            may_be_feature and not is_one_to_one
        ):
            return False
    return 2 * len(pairs) <= len(rows.names)


def _is_dummy(label: str, cells: Cells, rows: _Labeling) -> bool:
    """Whether it marks just the rows of one class, as `pandas.get_dummies` does."""
    pairs = {(value, name == label) for value, name in _pairs(cells, rows)}
    return pairs in ({("1", True), ("0", False)}, {("true", True), ("false", False)})


def _key(value: object) -> str:
    return category(value).replace(" ", "")


def _pairs(cells: Cells, rows: _Labeling) -> Iterator[tuple[str, str]]:
    values = (_key(cells.raw[row]) for row in rows.labeled)
    return zip(values, rows.names, strict=True)


def _is_labeled_only(cells: Cells, rows: _Labeling) -> bool:
    """Whether it was filled in with the label, as an annotator's name or time is."""
    labeled, unlabeled, codes, _ = rows
    if len(labeled) < 2 or len(unlabeled) < 2:
        return False
    values = _values(cells)
    rest = values[unlabeled]
    if len(rest) >= _ROWS_FOR_PLACEHOLDERS and (rest == rest[0]).all():  # Such as 0.
        differs = values[labeled] != rest[0]
        return bool(differs.all() and _is_telling(differs, 0, len(rest)))
    is_open = _says_open(cells, rows)
    is_filled = ~np.isnan(values) & ~is_open
    has, others = is_filled[labeled], int(is_filled[unlabeled].sum())
    if not others and not is_open.any():
        return bool(has.all() or _is_telling(has, 0, len(rest)))
    # An annotator may skip a few rows. But a mark of a rare class is rare among the
    # unlabeled rows too, and so is an answer that most people leave out.
    return bool(
        others <= min(_FEW * len(rest), len(labeled) / 2)
        and (np.bincount(codes, has) >= _NEARLY_ALL * np.bincount(codes)).all()
        and not holds_text(cells)
        and _is_telling(has, others, len(rest))
    )


def _says_open(cells: Cells, rows: _Labeling) -> np.ndarray:
    """The rows with a word such as "pending", which many have, but no labeled one."""
    if cells.numbers is not None or len(rows.labeled) < _ROWS_FOR_PLACEHOLDERS:
        return np.zeros(len(cells), bool)
    codes = np.setdiff1d(cells.codes, [-1, *cells.codes[rows.labeled]])
    sizes = np.bincount(cells.codes + 1)[codes + 1]
    common = codes[sizes >= max(_ROWS_FOR_PLACEHOLDERS, len(rows.unlabeled) / 20)]
    words = [code for code in common if not re.search(r"\d", str(cells.values[code]))]
    words = [code for code in words if not says_none(cells.values[code])]
    return np.isin(cells.codes, words)


def _values(cells: Cells) -> np.ndarray:
    """A number for each row, equal where the cells are; NaN where one is missing."""
    if cells.numbers is not None:
        return cells.numbers
    return cells.by_row(
        [None if says_none(value) else code for code, value in enumerate(cells.values)]
    )


def _is_telling(has: np.ndarray, others: int, num_unlabeled: int) -> bool:
    """Fisher's test of the labeled rows that have a column against the others."""
    if not has.any():
        return False
    from scipy.stats import hypergeom  # It is slow to import.

    rows, filled = len(has) + num_unlabeled, has.sum() + others
    return bool(hypergeom.sf(has.sum() - 1, rows, filled, len(has)) < _CHANCE)


def check_source(source: Source, data: Rows) -> None:
    """Refuse rows that still hold their label, as a pair `(image, label)` does."""
    labeled = np.flatnonzero(np.asarray(data.labeled))
    shapes = () if source.encoder is None else source.encoder.shapes
    most = len(data.classes)  # The size of a one-hot label.
    if len(shapes) < 2 or min(map(math.prod, shapes)) > most or not len(labeled):
        return
    rows = labeled[:: -(-len(labeled) // _ROWS_OF_A_SOURCE)]
    classes = np.asarray(data.targets)[rows].argmax(1).tolist()
    count, names = len({*classes}), [data.classes[c] for c in classes]
    for path, part in jax.tree.leaves_with_path(source.read(rows)):
        if count < 2 or part[0].size > most:
            continue
        values = [row.tobytes() for row in part]
        is_recoded = (
            len({*values}) == len({*zip(values, classes, strict=True)}) == count
        )
        is_copy = part.ravel().tolist() in (classes, names)
        if is_copy or (is_recoded and len(rows) >= count + _TELLING_ROWS):
            raise ValueError(
                f"source[i]{jax.tree_util.keystr(path)} holds the labels, which would "
                "be taken for a feature. Pass select= to pick the rest of each row, "
                "such as select=lambda row: row[0]."
            )
