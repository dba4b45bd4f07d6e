"""Telling what kind of values a column holds."""

import re
import warnings
from typing import Any

import numpy as np

from ssljax._base.messages import Argument, Message
from ssljax.features import parsing
from ssljax.features.cells import Cells
from ssljax.features.columns import Category, Date, LeftOut, Number, Reader
from ssljax.features.words import UNSPACED

KINDS = "number", "decimal-comma", "category", "date", "text", "ignore"

_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key|index|no|number|nr|#)\.?$|^id[\W_]|^unnamed: )"
    r"|[a-z](Id|ID|No|Number)$"
)
# With fewer rows, values that are all different are no surprise.
_ROWS_FOR_IDS = 20
_LEAST_LONG_ID = 1e14  # Past any Unix time in milliseconds.
_WORDS_IN_PROSE, _WORDS_IN_PHRASES = 4, 1.5


def choose_reader(name: str, cells: Cells, kind: str | None) -> Reader | None:
    """The reader of a column, or `None` for free text. `kind` is the user's choice."""
    if kind == "ignore":
        return LeftOut(name, "it is to be ignored")
    if kind == "text":
        return None
    try:
        is_empty = (
            np.isnan(cells.raw).all() if cells.are_numbers else not cells.distinct[0]
        )
    except TypeError:
        return LeftOut(name, "it holds lists or other nested values")
    if is_empty:
        return LeftOut(name, "it is empty")
    if kind == "category":
        return Category.fit(name, cells)
    if kind is not None:
        return _as_asked(name, cells, kind)
    if cells.are_numbers:
        return _number_or_id(name, cells, (".", *parsing.read(cells, ".")))
    values = cells.distinct[0]
    if any(isinstance(value, bytes | tuple) for value in values):
        return LeftOut(name, "it holds bytes or nested values")
    is_flag = all(type(value) is bool for value in values)
    if not (is_flag or cells.is_categorical):
        for styles in parsing.NUMBER_STYLES, parsing.DATE_STYLES:
            readings = parsing.best_readings(cells, styles)
            if readings and parsing.is_enough(cells, readings[0]):
                if styles is parsing.NUMBER_STYLES:
                    return _number_or_id(name, cells, readings[0])
                varies = _varies(readings[0][1])
                return _date(name, readings) if varies else _constant(name)
    return _category_or_text(name, cells)


def _as_asked(name: str, cells: Cells, kind: str) -> Reader:
    styles = {"number": parsing.NUMBER_STYLES, "decimal-comma": (",",)}
    candidates = styles.get(kind, parsing.DATE_STYLES if kind == "date" else (kind,))
    readings = parsing.best_readings(cells, candidates)
    readings = readings or [(candidates[0], *parsing.read(cells, candidates[0]))]
    if np.isnan(readings[0][1]).all():
        raise ValueError(
            f"Column {name!r} cannot be read as {kind!r}: it holds "
            f"{cells.distinct[0][0]!r:.60}."
        )
    return Number.fit(name, readings[0]) if kind in styles else _date(name, readings)


def _date(name: str, readings: list[parsing.Reading]) -> Reader:
    (style, first, _), *others = readings
    for other, values, _ in others:
        if not np.array_equal(first, values, equal_nan=True):
            warnings.warn(
                Message(
                    f"The dates in column {name!r} fit both {style} and {other}, and "
                    "were read by the first. Settle it with ",
                    Argument("kinds", {name: other}),
                    ".",
                ),
                stacklevel=2,
            )
            break
    return Date.fit(name, readings[0])


def _varies(values: np.ndarray) -> bool:
    """A column of one value still varies if some cells lack it."""
    is_missing = np.isnan(values)
    return not is_missing.all() and bool(
        is_missing.any() or values.min() < values.max()
    )


def _constant(name: str) -> Reader:
    return LeftOut(name, "it is constant")


def _id(name: str) -> Reader:
    return LeftOut(name, "it looks like an id")


def _number_or_id(name: str, cells: Cells, reading: parsing.Reading) -> Reader:
    values = reading[1]
    if not _varies(values):
        return _constant(name)
    known = values[~np.isnan(values)]
    if (known == known.round()).all() and _are_numbered(name, cells, known):
        return _id(name)
    return Number.fit(name, reading)


def _are_numbered(name: str, cells: Cells, known: np.ndarray) -> bool:
    """Whether whole numbers tell rows apart, and measure nothing."""
    is_long = known.min() >= _LEAST_LONG_ID
    if not is_long and len(np.unique(known[:200])) < len(known[:200]):
        return False
    values: list[Any] = cells.distinct[0]
    if len(values) < len(known):
        return False
    is_padded = any(isinstance(v, str) and re.match(r"0\d", v) for v in values[:200])
    is_run = np.ptp(known) == len(known) - 1
    is_telling = len(known) >= _ROWS_FOR_IDS and (is_padded or is_run)
    return bool(is_long or is_telling or _ID_NAME.search(name))


def _category_or_text(name: str, cells: Cells) -> Reader | None:
    values, codes = cells.distinct
    filled = np.count_nonzero(codes >= 0)
    sample = [str(value) for value in values[:: len(values) // 200 + 1]]
    # Two characters of Chinese are about one word.
    words = np.mean([len(v.split()) + len(UNSPACED.findall(v)) // 2 for v in sample])
    is_varied = len(values) > min(filled / 2, 200)
    is_text = words >= _WORDS_IN_PROSE or (words >= _WORDS_IN_PHRASES and is_varied)
    if is_text and len(values) > 1 and (is_varied or not cells.is_categorical):
        return None
    could_be_id = filled >= _ROWS_FOR_IDS or _ID_NAME.search(name)
    if could_be_id and len(values) > max(0.9 * filled, 1):
        return _id(name)
    category = Category.fit(name, cells)
    return category if len(values) > 100 or category.values[1:] else _constant(name)
