"""xlsx: the table in a workbook, and a workbook of rows."""

import collections
import contextlib
import datetime
import decimal
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import openpyxl
from openpyxl.cell import Cell, WriteOnlyCell
from openpyxl.worksheet.worksheet import Worksheet

from ssljax.cli import asides, cells, headers, inserting, sheets
from ssljax.cli.cells import Record, Row
from ssljax.cli.sheets import SheetRow
from ssljax.cli.source import Add, NewColumns, Refusal, Source

# Excel's own limits.
_MOST_CHARACTERS, _MOST_DIGITS = 32_767, 15
_FIRST_YEAR = 1900
# What XML cannot hold, or would change, is written as _x000B_.
_UNFIT = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-F]{4}_)")
# Unlike text that merely starts with "=", it refers to a cell or calls a function.
_COMPUTATION = re.compile(r"\b[A-Z]{1,3}\$?\d+\b|[A-Z]\(")
_MOST_STRAY_FORMULAS = 2


class Workbook(Source):
    """The first visible sheet that has the most wanted columns, and rows below them."""

    def _read_header(self) -> Row:
        self._book = book = sheets.Book(self.path)
        asked = self.options.sheet
        names = [n for n in book.names if cells.folded(n) == cells.folded(asked)]
        if asked is not None and not names:
            raise Refusal(f"{self.path} has no sheet {asked!r}, only {book.names}.")
        tried = []
        for name in names or book.visible or book.names:
            head = self._top_rows(name)
            found = headers.find(head, self.wanted, self.options.header)
            count = sum(not cells.is_empty(row) for row in head[found.at + 1 :])
            # A cover sheet has few rows, and a list of the columns has them lower down.
            is_on_top = all(
                len({*row} - {None}) < 2 for row in head[: max(found.at, 0)]
            )
            rank = count > 0, found.named, is_on_top if found.named else count
            tried.append((rank, name, head, found))
            if rank == (True, len(self.wanted) or -1, True):
                break
        _, self._sheet, head, found = max(tried, key=lambda each: each[0])
        self._start = found.at + 1
        header = self._settle_header(head, found)
        # A second row of the header may reach further than the first.
        last = head[: self._start + 1] if self.has_header else head
        width = max(map(cells.span, [header, *last[max(found.at, 0) :]]))
        return _padded(header, width) if self.has_header else headers.stand_in(width)

    def _top_rows(self, name: str) -> list[Row]:
        head = []
        with contextlib.closing(self._book.rows(name)) as rows:
            for row in itertools.islice(rows, headers.SAMPLE_ROWS):
                self.check_columns(len(row))
                head.append(row)
        width = max(map(cells.span, head), default=0)
        return [_padded(row, width) for row in head] or [[]]

    def _rows(self) -> Iterator[Record]:
        width, num_empty = len(self.header), 0
        totals = inserting.rows_of_totals(self.path, self._book.part_of(self._sheet))
        uncomputed = collections.Counter[int]()
        for row in itertools.islice(self._book.rows(self._sheet), self._start, None):
            if cells.is_empty(row):
                num_empty += 1
                continue
            # Empty rows count only between others.
            yield from (Record([None] * width, "") for _ in range(num_empty))
            num_empty = 0
            if not cells.is_empty(row[width:]):
                raise Refusal(
                    f"{self.path}, {row.place}: a cell lies to the right of the "
                    f"header's {width} columns. Give its column a name."
                )
            row[:], row.formats = _padded(row, width), row.formats[:width]
            if 0 < row.merged_from <= self._start:
                row.aside = asides.HEADER
            elif row.number in totals:
                row.aside = asides.TOTAL
            for at in row.uncomputed:
                uncomputed[at] += bool(_COMPUTATION.search(str(row[at])))
                if uncomputed[at] > _MOST_STRAY_FORMULAS * (
                    at not in self._label_columns
                ):
                    row.fault = row.fault or self._lack_of_result(at)
            yield row

    def _lack_of_result(self, at: int) -> str:
        """The fault of formulas that were never computed, if their column is read."""
        name, options = cells.folded(self.names[at]), self.options
        is_ignored = (name, "ignore") in {
            (cells.folded(n), k) for n, k in options.kinds
        }
        is_learned = options.command in ("label", "suggest") and not is_ignored
        if not (is_learned or name in map(cells.folded, self.wanted)):
            return ""
        return (
            f"the formulas in {self.names[at]!r} have no stored results. Open the file "
            "in a spreadsheet and save it, which computes them."
        )

    def check_output(self, path: str) -> None:
        if path.lower().endswith(".xlsx"):
            inserting.check(self.path, self._book.part_of(self._sheet))

    @contextlib.contextmanager
    def copying(self, file: IO[bytes], added: NewColumns) -> Iterator[Add]:
        """Write this workbook, with new columns beside the table."""
        new = {self._start: _fitted([*added], self._start)} if self.has_header else {}

        def add(rows: Sequence[Row], columns: Sequence[Sequence[object]]) -> None:
            for row, *own in zip(rows, *columns, strict=True):
                if isinstance(row, SheetRow):
                    new[row.number] = _fitted(own, row.number)

        yield add
        part = self._book.part_of(self._sheet)
        inserting.insert(file, self.path, part, new, self._start, len(self.header))

    def _choices(self) -> list[str]:
        others = [name for name in self._book.names if name != self._sheet]
        listed = " or ".join(map(repr, others))
        line = f"Read the sheet {self._sheet!r}. For {listed:.200}, pass --sheet."
        is_chosen = others and self.options.sheet is None
        return [line] * bool(is_chosen) + super()._choices()


def _padded(row: Row, width: int) -> Row:
    return [*row, *[None] * width][:width]


def write(
    file: IO[bytes], path: Path, origin: Source, added: NewColumns
) -> contextlib.AbstractContextManager[Add]:
    """Text is stored as text, so that no spreadsheet runs it."""
    if isinstance(origin, Workbook) and origin.options.command != "draw":
        origin.check_output(str(path))
        return origin.copying(file, added)
    return _new_book(file, origin, added)


@contextlib.contextmanager
def _new_book(file: IO[bytes], origin: Source, added: NewColumns) -> Iterator[Add]:
    book = openpyxl.Workbook(write_only=True)
    sheet, numbers = book.create_sheet(), itertools.count(1)

    def append(row: Row, formats: Sequence[str] = ()) -> None:
        row = _fitted(row, next(numbers))
        sheet.append(
            [_cell(sheet, *pair) for pair in itertools.zip_longest(row, formats)]
        )

    def add(rows: Sequence[Row], columns: Sequence[Sequence[object]]) -> None:
        for row, new in zip(rows, zip(*columns, strict=True), strict=True):
            formats = row.formats if isinstance(row, SheetRow) else ()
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


def _fitted(row: Row, number: int) -> list[object]:
    stored = list(map(_storable, row))
    longest = max((len(cell) for cell in stored if isinstance(cell, str)), default=0)
    if number > sheets.MOST_ROWS or longest > _MOST_CHARACTERS:
        raise ValueError(
            f"Row {number:,} does not fit in a workbook, which holds "
            f"{sheets.MOST_ROWS:,} rows, and {_MOST_CHARACTERS:,} characters in a "
            "cell. Write CSV instead."
        )
    return stored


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
    if sheets.PADDED.fullmatch(number_format or "") and isinstance(value, str):
        value = int(value) if re.fullmatch(r"[0-9]{2,15}", value) else value
    # openpyxl would round a float to 16 digits.
    cell = WriteOnlyCell(sheet, repr(value) if isinstance(value, float) else value)
    if isinstance(value, str | float):
        cell.data_type = "s" if isinstance(value, str) else "n"
    if number_format not in (None, "General"):
        cell.number_format = number_format
    return cell
