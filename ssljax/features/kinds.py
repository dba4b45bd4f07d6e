"""Guessing what kind of values a column holds, from all its training cells.

A model keeps the reader that comes out, so a change here changes no saved model.
"""

import math
import re
from collections.abc import Callable, Collection, Sequence

import numpy as np

from ssljax._base.messages import Argument, Message
from ssljax.features import dates, notation, numbers
from ssljax.features.categories import Category, Codes
from ssljax.features.cells import Cells
from ssljax.features.columns import LeftOut, Reader
from ssljax.features.measures import Date, Number
from ssljax.features.words import UNSPACED

KINDS = "number", "decimal-comma", "category", "date", "text", "image", "ignore"

_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key|index|no|number|nr|#)\.?$|^id[\W_]|^unnamed: )"
    r"|[a-z](Id|ID|No|Number)$"
)
_MEASURE_NAME = re.compile(
    r"(?i)(^|[\W_])(age|year|size|amount|price|cost|count|score|rate|level|weight|height"
    r"|length|width|days|hours|minutes|duration|temperature|distance|quantity|qty"
    r"|units|salary|income|speed|total)s?($|[\W_])"
)
# With fewer rows, values that are all different are no surprise.
_ROWS_FOR_IDS = 20
_LEAST_LONG_ID = 1e14  # Past any Unix time in milliseconds.
_WORDS_IN_PROSE, _WORDS_IN_PHRASES = 4, 1.5
# This share of a column's filled cells must be numbers, or dates.
_ENOUGH = 0.9
_SAMPLE = 50
_CONSTANT, _ID = "it is constant", "it looks like an id"


def choose_reader(name: str, cells: Cells, kind: str | None) -> Reader | None:
    """The reader of a column, or `None` for free text. `kind` is the user's choice."""
    if kind is not None and kind not in KINDS and "%" not in str(kind):
        raise ValueError(
            Message(
                Argument("kinds"),
                f" gives {name!r} the kind {kind!r}. Choose one of {KINDS}, or a "
                "date's format, such as '%d/%m/%Y'.",
            )
        )
    if kind == "ignore":
        return LeftOut(name, "it is to be ignored")
    if kind == "text":
        return None
    if cells.are_nested:
        return LeftOut(name, "it holds lists or other nested values")
    if cells.are_empty:
        return LeftOut(name, "it is empty")
    if kind is not None:
        return _as_asked(name, cells, kind)
    if cells.numbers is not None:
        return _as_number(name, cells, None)
    values = cells.values
    if any(isinstance(value, bytes | tuple) for value in values):
        return LeftOut(name, "it holds bytes or nested values")
    if notation.are_lists_of_codes(values, len(cells)):
        return Codes.fit(name, cells, notation.CODE_SEPARATORS)
    are_codes = notation.are_padded_codes(values, len(cells))
    are_codes = are_codes or notation.are_seasons(values)
    are_flags = all(type(value) is bool for value in values)
    if not (cells.is_categorical or are_codes or are_flags):
        for scan, read in (numbers.scan, _as_number), (dates.scan, _as_date):
            if _may_read(cells, scan) and (reader := read(name, cells, None)):
                return reader
    return _category_or_text(name, cells)


def _as_asked(name: str, cells: Cells, kind: str) -> Reader:
    if kind == "category":
        return Category.fit(name, cells)
    read = _as_number if kind in ("number", "decimal-comma") else _as_date
    if reader := read(name, cells, kind):
        return reader
    raise ValueError(
        f"Column {name!r} cannot be read as {kind!r}: it holds {cells.values[0]!r:.60}."
    )


def _may_read(cells: Cells, scan: Callable[[object], object]) -> bool:
    """Whether half of a sample is read. Most columns plainly hold something else."""
    filled = cells.codes[cells.codes >= 0]
    # Of the rows and of the values: either may be mostly words in a column of numbers.
    by_row = [cells.values[code] for code in filled[:: len(filled) // _SAMPLE + 1]]
    by_value = cells.values[:: len(cells.values) // _SAMPLE + 1]
    for sample in by_value, by_row:
        is_read = {value: scan(value) is not None for value in {*sample}}
        if 2 * sum(map(is_read.__getitem__, sample)) >= len(sample):
            return True
    return False


def _as_number(name: str, cells: Cells, kind: str | None) -> Reader | None:
    """`None` if the column holds something else."""
    if cells.numbers is not None:
        column, strays = cells.numbers, []
        sizes = abs(column[np.isfinite(column)])
        if not len(sizes):
            return None if kind else LeftOut(name, _CONSTANT)
        format = notation.number_format(name, {}, sizes, kind)
    else:
        scanned = list(map(numbers.scan, cells.values))
        units = notation.allowed_units(scanned, kind is not None)
        scanned = [n if n and n.unit in units else None for n in scanned]
        pairs = list(zip(cells.values, scanned, strict=True))
        found = {cell: n for cell, n in pairs if n and math.isfinite(n.value)}
        if not found or not (kind or _is_enough(cells, scanned, found)):
            return None
        sizes = np.abs([numeral.value for numeral in found.values()])
        format = notation.number_format(name, found, sizes, kind)
        values = [n and format.value(n, cell, name) for cell, n in pairs]
        column, strays = cells.by_row(values), _strays(cells, scanned)
    if kind is None and not _varies(column):
        return LeftOut(name, _CONSTANT)
    if kind is None and not format.unit and _are_numbered(name, cells, column):
        return LeftOut(name, _ID)
    return Number.fit(name, format, column, strays)


def _as_date(name: str, cells: Cells, kind: str | None) -> Reader | None:
    """`None` if the column holds something else."""
    asked = notation.asked_date_format(name, kind) if kind and "%" in kind else None
    pattern = asked.pattern if asked else ""
    scanned = [dates.scan(cell, pattern) for cell in cells.values]
    pairs = zip(cells.values, scanned, strict=True)
    found = {cell: s for cell, s in pairs if s and s is not dates.NO_DATE}
    if not found or not (kind or _is_enough(cells, scanned, found)):
        return None
    format = notation.date_format(name, found, asked)
    column = cells.by_row([stamp and format.unix_time(stamp) for stamp in scanned])
    if kind is None and not _varies(column):
        return LeftOut(name, _CONSTANT)
    return Date.fit(name, format, column, _strays(cells, scanned))


def _strays(cells: Cells, scanned: Sequence[object]) -> list[object]:
    return [cell for cell, s in zip(cells.values, scanned, strict=True) if s is None]


def _is_enough(
    cells: Cells, scanned: Sequence[object], found: Collection[object]
) -> bool:
    """Whether so few cells are left unread that they can count as missing."""
    is_stray = [each is None for each in scanned]
    if not any(is_stray):
        return True
    # A few words among many different numbers mark "no value", however common they are.
    if sum(is_stray) <= 3 and len(found) > notation.MANY_VALUES:
        return True
    read = cells.lookup([cell in found for cell in cells.values], False).sum()
    return bool(read >= _ENOUGH * (read + cells.lookup(is_stray, False).sum()))


def _varies(column: np.ndarray) -> bool:
    """A column of one value still varies if some cells lack it."""
    return bool(not np.isfinite(column).all() or column.min() < column.max())


def _are_numbered(name: str, cells: Cells, column: np.ndarray) -> bool:
    """Whether these are whole numbers that tell rows apart, and measure nothing."""
    known = column[np.isfinite(column)]
    if (known != known.round()).any():
        return False
    is_long = known.min() >= _LEAST_LONG_ID
    if not is_long and len(np.unique(known[:200])) < len(known[:200]):
        return False
    values = cells.values
    if len(values) < len(known):
        return False
    is_padded = any(isinstance(v, str) and re.match(r"0\d", v) for v in values[:200])
    is_run = np.ptp(known) == len(known) - 1 and not _MEASURE_NAME.search(name)
    is_telling = len(known) >= _ROWS_FOR_IDS and (is_padded or is_run)
    return bool(is_long or is_telling or _ID_NAME.search(name))


def holds_text(cells: Cells) -> bool:
    """Whether a column is free text. Unlike `choose_reader`, it refuses nothing."""
    if cells.numbers is not None or cells.are_nested or cells.are_empty:
        return False
    is_measure = _may_read(cells, numbers.scan) or _may_read(cells, dates.scan)
    return not is_measure and _is_prose(cells)


def _is_prose(cells: Cells) -> bool:
    values, filled = cells.values, np.count_nonzero(cells.codes >= 0)
    sample = [str(value) for value in values[:: len(values) // 200 + 1]]
    # Two characters of Chinese are about one word.
    words = np.mean([len(v.split()) + len(UNSPACED.findall(v)) // 2 for v in sample])
    is_varied = len(values) > min(filled / 2, 200)
    is_text = words >= _WORDS_IN_PROSE or (words >= _WORDS_IN_PHRASES and is_varied)
    return bool(is_text and len(values) > 1 and (is_varied or not cells.is_categorical))


def _category_or_text(name: str, cells: Cells) -> Reader | None:
    if _is_prose(cells):
        return None
    values, filled = cells.values, np.count_nonzero(cells.codes >= 0)
    could_be_id = filled >= _ROWS_FOR_IDS or _ID_NAME.search(name)
    if could_be_id and len(values) > max(0.9 * filled, 1):
        return LeftOut(name, _ID)
    category = Category.fit(name, cells)
    is_constant = len(values) <= 100 and not category.values[1:]
    return LeftOut(name, _CONSTANT) if is_constant else category
