"""xlsx, through openpyxl."""

import contextlib
import datetime
import decimal
import itertools
import math
import re
import zipfile
from collections.abc import Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

import openpyxl
from openpyxl.cell import Cell, ReadOnlyCell, WriteOnlyCell
from openpyxl.worksheet.worksheet import Worksheet

from ssljax.cli import cells, source
from ssljax.cli.cells import Row
from ssljax.cli.source import Add, NewColumns, Refusal, Source

MOST_UNPACKED_BYTES = 2**29
# Excel's own limits.
_MOST_ROWS, _MOST_CHARACTERS, _MOST_DIGITS = 2**20, 32_767, 15
_FIRST_YEAR = 1900
# What XML cannot hold, or would change, is written as _x000B_.
_UNFIT = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-F]{4}_)")
_ESCAPED = re.compile(r"_x(00[01][0-9A-F]|005F|FFF[EF])_")


class _Formatted(list[object]):
    """A row of a workbook, with the number formats of its first cells."""

    __slots__ = ("formats",)

    def __init__(self, values: Iterable[object], formats: list[str]) -> None:
        super().__init__(values)
        self.formats = formats


class Workbook(Source):
    """One sheet. A formula gives its stored result, or if it has none, its own text."""

    def _read_header(self) -> Row:
        with zipfile.ZipFile(self.path) as archive:
            if sum(part.file_size for part in archive.infolist()) > MOST_UNPACKED_BYTES:
                raise Refusal(
                    f"{self.path} unpacks to over {MOST_UNPACKED_BYTES // 2**20} MB, "
                    "the limit for a workbook. Save it as CSV."
                )
        with contextlib.closing(self._sheet(True)) as rows:
            top = itertools.islice(rows, source.MOST_TITLE_ROWS + 1)
            head = [list(map(_value, row)) for row in top] or [[]]
        width = max(map(len, head))
        _, self._start = self._find_header([_padded(row, width) for row in head])
        self.title_rows = sum(not cells.is_empty(row) for row in head[: self._start])
        return head[self._start]

    def _rows(self) -> Iterator[tuple[str, Row]]:
        width, last = len(self.header), self._start + 1
        results = enumerate(self._sheet(True), 1)  # Opened at the first formula.
        rows = enumerate(self._sheet(False), 1)
        for number, found in itertools.islice(rows, last, None):
            row = list(map(_value, found))
            if any(cell.data_type == "f" for cell in found):
                stored = next(each for n, each in results if n == number)
                for at, cell in enumerate(stored):
                    if _value(cell) is not None:
                        row[at] = _value(cell)
            if not cells.is_empty(row[width:]):
                raise Refusal(
                    f"{self.path}, row {number}: a cell lies to the right of the "
                    f"header's {width} columns. Give its column a name."
                )
            if row:  # Empty rows count only between others.
                yield from itertools.repeat(("", [None] * width), number - last - 1)
                formats = [cell.number_format for cell in found[:width]]
                yield f"row {number}", _Formatted(_padded(row, width), formats)
                last = number

    def _sheet(self, results: bool) -> Generator[list[ReadOnlyCell], None, None]:
        """Each row's cells, up to the last that holds something."""
        with self.path.open("rb") as file:
            book = openpyxl.load_workbook(file, read_only=True, data_only=results)
            name = self.options.sheet
            if name is not None and name not in book.sheetnames:
                raise Refusal(
                    f"{self.path} has no sheet {name!r}, only {book.sheetnames}."
                )
            sheet = book.worksheets[0] if name is None else book[name]
            sheet.reset_dimensions()  # Some programs state a wrong size.
            for row in map(list, itertools.islice(sheet.rows, _MOST_ROWS)):
                while row and _value(row[-1]) is None:
                    row.pop()
                yield row


def _padded(row: Row, width: int) -> Row:
    return [*row, *[None] * width][:width]


def _value(cell: ReadOnlyCell) -> object:
    value = getattr(cell.value, "text", cell.value)  # An array formula is an object.
    if isinstance(value, str):
        return _ESCAPED.sub(lambda found: chr(int(found[1], 16)), value)
    return "" if cell.data_type == "str" else value  # A formula whose result is "".


@contextlib.contextmanager
def write(
    file: IO[bytes], path: Path, origin: Source, added: NewColumns
) -> Iterator[Add]:
    """Text is stored as text, so that no spreadsheet runs it."""
    book = openpyxl.Workbook(write_only=True)
    sheet, numbers = book.create_sheet(), itertools.count(1)

    def append(row: Row, formats: Sequence[str] = ()) -> None:
        number, row = next(numbers), list(map(_storable, row))
        longest = max((len(cell) for cell in row if isinstance(cell, str)), default=0)
        if number > _MOST_ROWS or longest > _MOST_CHARACTERS:
            raise ValueError(
                f"Row {number:,} does not fit in a workbook, which holds "
                f"{_MOST_ROWS:,} rows, and {_MOST_CHARACTERS:,} characters in a cell. "
                "Write CSV instead."
            )
        sheet.append(
            [_cell(sheet, *pair) for pair in itertools.zip_longest(row, formats)]
        )

    def add(rows: Sequence[Row], columns: Sequence[Sequence[object]]) -> None:
        for row, new in zip(rows, zip(*columns, strict=True), strict=True):
            formats = row.formats if isinstance(row, _Formatted) else ()
            if not origin.is_typed:
                row = [cells.as_number(cells.as_text(cell)) for cell in row]
            append([*row, *new], formats)

    try:
        append([*origin.header, *added])
        yield add
        book.save(file)
    finally:
        if not sheet.closed:
            sheet.close()


def _storable(cell: object) -> object:
    """What a spreadsheet would round or refuse becomes text."""
    if isinstance(cell, decimal.Decimal):
        return cells.as_number(cells.as_text(cell))
    is_exact = (
        cell is None
        or (isinstance(cell, int) and abs(cell) < 10**_MOST_DIGITS)
        or (isinstance(cell, float) and math.isfinite(cell))
        or isinstance(cell, datetime.date | datetime.time | datetime.timedelta)
    )
    is_early = getattr(cell, "year", _FIRST_YEAR) < _FIRST_YEAR
    is_fine = getattr(cell, "microsecond", 0) % 1000
    if is_exact and not (is_early or is_fine or getattr(cell, "tzinfo", None)):
        return float(cell) if isinstance(cell, float) else cell
    return (
        _UNFIT.sub(lambda found: f"_x{ord(found[0]):04X}_", cells.as_text(cell)) or None
    )


def _cell(sheet: Worksheet, value: object, number_format: str | None) -> Cell | None:
    if value is None:
        return None
    # openpyxl would round a float to 16 digits.
    cell = WriteOnlyCell(sheet, repr(value) if isinstance(value, float) else value)
    if isinstance(value, str | float):
        cell.data_type = "s" if isinstance(value, str) else "n"
    if number_format not in (None, "General"):
        cell.number_format = number_format
    return cell
