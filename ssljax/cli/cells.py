"""Cells and rows, and a cell of one format as another format can hold it."""

import decimal
import json
import re
from collections.abc import Iterable, Sequence
from typing import Self, TypeAlias

Row: TypeAlias = Sequence[object]
"""Cells as the file has them. A format's subclass adds what its own writer copies."""

_FORMULA = re.compile(r"\s*[=+\-@]")
# What starts like a formula but is none: a signed number, or signs alone.
_HARMLESS = re.compile(r"\s*([+-][$€£]?[\d.,][\d.,\s]*([eE][+-]?\d+)?[%$€£]?|[+-]+)")


class Written(float):
    """A number from JSON that remembers how it was written, as `1.10`."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number


def as_text(cell: object) -> str:
    """The cell as CSV holds it."""
    if type(cell) is str:
        return cell
    if isinstance(cell, Written):
        return cell.text
    if isinstance(cell, bool | list | dict):
        return json.dumps(cell, ensure_ascii=False, default=as_text)
    if isinstance(cell, decimal.Decimal):
        return f"{cell:f}"
    if isinstance(cell, bytes):
        return cell.hex()
    return "" if cell is None else str(cell)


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
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    text = as_text(cell)
    return f"'{text}" if _is_formula(text) else text


def is_empty(row: Row) -> bool:
    """Whether no cell holds anything."""
    return all(
        cell is None or (isinstance(cell, str) and not cell.strip()) for cell in row
    )


def is_data(row: Row) -> bool:
    """Whether the row is learned from and gets a prediction."""
    return not is_empty(row)


def filled_columns(rows: Iterable[Row], positions: Iterable[int]) -> list[list[object]]:
    """Some columns, of the rows that hold anything, without the guards."""
    filled = [row for row in rows if is_data(row)]
    return [[_unguarded(row[at]) for row in filled] for at in positions]


def spread(rows: Iterable[Row], column: Iterable[object]) -> list[object]:
    """From a cell for each row that holds anything, a cell for every row.

    It takes from an iterator only the cells that it needs.
    """
    cells = iter(column)
    return [next(cells) if is_data(row) else None for row in rows]


def _unguarded(cell: object) -> object:
    if type(cell) is str and cell[:1] == "'" and _is_formula(cell[1:]):
        return cell[1:]
    return cell


def _is_formula(text: str) -> bool:
    return bool(_FORMULA.match(text)) and not _HARMLESS.fullmatch(text)
