"""A cell of one format, as another format can hold it."""

import decimal
import json
from typing import Any, Self


class Written(float):
    """A number from JSON that remembers how it was written, as `1.10`."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number


def as_text(cell: Any) -> str:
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


def as_number(text: str) -> Any:
    """The number that is written exactly so. `007` and `1.10` stay text."""
    for kind in int, float:
        try:
            if len(text) <= 15 and text[-1:].isdigit() and str(kind(text)) == text:
                return kind(text)
        except ValueError:
            continue
    return text
