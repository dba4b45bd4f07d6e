"""Cells and rows, and a cell of one format as another format can hold it."""

import decimal
import json
import math
import re
import types
from collections.abc import Iterable, Mapping, Sequence
from typing import Self, TypeAlias

from ssljax._base.values import is_missing
from ssljax.features.spelling import OF_CODES, respell

Row: TypeAlias = Sequence[object]
"""Cells as the file has them."""

NO_COLUMN = -1
"""The position of a column that is empty throughout, and so not in the file."""

_FORMULA = re.compile(r"'*\s*[=+\-@]")
# What starts like a formula but is none: a signed number, or signs alone.
_HARMLESS = re.compile(r"'*\s*([+-][$€£]?[\d.,][\d.,\s]*([eE][+-]?\d+)?[%$€£]?|[+-]+)")


class Record(list[object]):
    """A row of a file. A format's subclass adds what its own writer copies.

    Attributes:
        place: As an error would name it.
        aside: What it is, if it is no data: a total, say.
        fault: Why it cannot be read as data, if it cannot.
        meant: By position, what cells mean where that is not what they hold.
    """

    aside = fault = ""
    meant: Mapping[int, object] = types.MappingProxyType({})

    def __init__(self, values: Iterable[object], place: str) -> None:
        super().__init__(values)
        self.place = place


class Written(float):
    """A number from JSON that remembers how it was written, as `1.10`."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number


class Percentage(str):
    """What a workbook shows of a `fraction` in a format such as `0%`."""

    fraction: float

    def __new__(cls, fraction: float) -> Self:
        text = super().__new__(cls, f"{decimal.Decimal(repr(fraction)).scaleb(2):f}%")
        text.fraction = fraction
        return text


def bare_text(cell: object) -> str:
    """Without the spaces around it, and empty if it is missing."""
    return "" if is_missing(cell) else as_text(cell).strip()


def as_text(cell: object) -> str:
    """The cell as CSV holds it."""
    if type(cell) is str:
        return cell
    if isinstance(cell, Written):
        return cell.text
    if isinstance(cell, bool | list | tuple | dict):
        return as_json(cell)
    if isinstance(cell, decimal.Decimal):
        return f"{cell:f}"
    if isinstance(cell, bytes):
        return cell.hex()
    return "" if _is_absent(cell) else str(cell)


def as_json(cell: object) -> str:
    """Unlike `json.dumps`, it keeps `1.10`, and never writes NaN or Infinity."""
    if isinstance(cell, dict):
        pairs = (f"{as_json(str(k))}: {as_json(v)}" for k, v in cell.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(cell, list | tuple):
        return f"[{', '.join(map(as_json, cell))}]"
    if isinstance(cell, Written):
        return cell.text
    if _is_absent(cell):
        return "null"
    is_number = isinstance(cell, int) or (
        isinstance(cell, float) and math.isfinite(cell)
    )
    return json.dumps(cell if is_number else as_text(cell), ensure_ascii=False)


def as_number(text: str) -> int | float | str:
    """The number that is written exactly so. `007` and `1.10` stay text."""
    for kind in int, float:
        try:
            if len(text) <= 15 and text[-1:].isdigit() and str(kind(text)) == text:
                return kind(text)
        except ValueError:
            continue
    return text


def guarded(cell: object) -> str:
    """An apostrophe keeps a spreadsheet from running text as a formula.

    Text that only looks guarded gets one too, so that `unguarded` gives it back.
    """
    text = as_text(cell)
    return f"'{text}" if _needs_guard(text) else text


def unguarded(text: str) -> str:
    """The text that `guarded` was given."""
    return text[1:] if text[:1] == "'" and _needs_guard(text) else text


def bare(cell: object) -> object:
    """Without any guard. Other programs carry ours along into other formats."""
    if type(cell) is str and cell[:1] == "'" and _needs_guard(cell):
        return cell.lstrip("'")
    return cell


def folded(cell: object) -> str:
    """The cell's text, whatever its case and spacing."""
    return respell([as_text(bare(cell))], OF_CODES)[0]


def is_filled(cell: object) -> bool:
    """Whether it holds anything."""
    return bool(cell.strip()) if isinstance(cell, str) else not _is_absent(cell)


def is_empty(row: Row) -> bool:
    """Whether no cell holds anything."""
    return not any(map(is_filled, row))


def span(row: Row) -> int:
    """How many cells it has, up to the last that holds anything."""
    return max((at for at, cell in enumerate(row, 1) if is_filled(cell)), default=0)


def is_data(row: Row) -> bool:
    """Whether the row is learned from and gets a prediction."""
    return not (isinstance(row, Record) and row.aside) and not is_empty(row)


def filled_columns(rows: Iterable[Row], positions: Iterable[int]) -> list[list[object]]:
    """What some columns mean, in the rows that are data."""
    data = [_meant(row) for row in rows if is_data(row)]
    return [
        [None] * len(data) if at == NO_COLUMN else [bare(row[at]) for row in data]
        for at in positions
    ]


def spread(rows: Iterable[Row], column: Iterable[object]) -> list[object]:
    """From a cell for each row that is data, a cell for every row.

    It takes from an iterator only the cells that it needs.
    """
    cells = iter(column)
    return [next(cells) if is_data(row) else None for row in rows]


def _meant(row: Row) -> Row:
    if isinstance(row, Record) and row.meant:
        return [row.meant.get(at, cell) for at, cell in enumerate(row)]
    return row


def _is_absent(cell: object) -> bool:
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def _needs_guard(text: str) -> bool:
    return bool(_FORMULA.match(text)) and not _HARMLESS.fullmatch(text)
