"""A workbook's sheets as a person sees them, through openpyxl."""

import collections
import contextlib
import functools
import itertools
import re
import weakref
import zipfile
from collections.abc import Generator, Iterable
from pathlib import Path
from typing import IO
from xml.parsers import expat

import openpyxl
from openpyxl.cell.read_only import EMPTY_CELL, ReadOnlyCell
from openpyxl.styles.numbers import is_date_format, is_timedelta_format
from openpyxl.utils import range_boundaries
from openpyxl.utils.datetime import from_excel

from ssljax.cli import cells
from ssljax.cli.cells import Record
from ssljax.cli.source import MOST_COLUMNS, Refusal

MOST_UNPACKED_BYTES = 2**29
# Excel's own limits.
MOST_ROWS, _MOST_CELLS = 2**20, 2**14
_ESCAPED = re.compile(r"_x(00[01][0-9A-F]|005F|FFF[EF])_")
_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]')  # Within a number format.
PADDED = re.compile(r"00+")
# The built-in dates and times of East Asia and Thailand, which openpyxl takes for none.
_LOCAL_DATES = {*range(27, 37), *range(50, 59), *range(71, 82)}
_LOCAL_TIMES = {32, 33, 74, 75, 76, 78, 79, 80}


class SheetRow(Record):
    """Its cells, up to the last that holds something.

    Attributes:
        number: Its own, from 1.
        formats: Their number formats.
        uncomputed: The positions of formulas that have no stored result.
        merged_from: The first row, from 1, of any merged cell that reaches down to it.
    """

    number: int
    formats: list[str]
    uncomputed: tuple[int, ...] = ()
    merged_from = 0


class Book:
    """An open workbook.

    Attributes:
        visible: The names of the sheets that are not hidden.
        names: Those of all its sheets of cells.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > MOST_UNPACKED_BYTES:
                raise Refusal(
                    f"{path} unpacks to over {MOST_UNPACKED_BYTES // 2**20} MB, the "
                    "limit for a workbook. Save it as CSV."
                )
            self._merged = {}
            for name in archive.namelist():
                if re.search(r"sheet[^/]*(/[^/]*)?\.xml$", name, re.IGNORECASE):
                    with archive.open(name) as part:
                        self._merged[name] = self._survey(part)
        if not (sheets := self._formulas.worksheets):
            raise Refusal(
                f"{path} has no sheet that can be read, as when it was saved as Strict "
                "Open XML. Save it as an ordinary workbook."
            )
        self.names = [sheet.title for sheet in sheets]
        self.visible = [each.title for each in sheets if each.sheet_state == "visible"]

    def _survey(self, part: IO[bytes]) -> list[str]:
        """A sheet's merged ranges, which openpyxl gives only if it holds all the cells.

        This also stops at rows that would take it minutes, or that it would skip.
        """
        merged, last_row, count = [], 0.0, 0

        def start(tag: str, attributes: dict[str, str]) -> None:
            nonlocal last_row, count
            tag = tag.rpartition(":")[2]
            if tag == "c" and (count := count + 1) > _MOST_CELLS:
                raise Refusal(
                    f"{self._path} has over {MOST_COLUMNS:,} columns, the limit."
                )
            if tag == "row":
                number, count = float(attributes.get("r", last_row + 1)), 0
                if not last_row < number <= MOST_ROWS:
                    raise Refusal(
                        f"{self._path}, row {number:.0f}: it is out of order, or past "
                        f"the limit of {MOST_ROWS:,} rows. Save the sheet as CSV."
                    )
                last_row = number
            elif tag == "mergeCell":
                merged.append(attributes["ref"])

        parser = expat.ParserCreate()
        parser.StartElementHandler = start
        parser.ParseFile(part)
        return merged

    @functools.cached_property
    def _formulas(self) -> openpyxl.Workbook:
        return self._load(results=False)

    @functools.cached_property
    def _results(self) -> openpyxl.Workbook:
        return self._load(results=True)

    def _load(self, *, results: bool) -> openpyxl.Workbook:
        book = openpyxl.load_workbook(self._path, read_only=True, data_only=results)
        weakref.finalize(self, book.close)
        book._date_formats = set()  # It would make "#VALUE!" of a number out of range.
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # Some programs state a wrong size.
        return book

    def part_of(self, name: str) -> str:
        """Where a sheet lies in the file."""
        return self._formulas[name]._worksheet_path

    def rows(self, name: str) -> Generator[SheetRow, None, None]:
        """Every row from the first, with the stored results of its formulas."""
        sheet = self._formulas[name]
        merges = _Merges(self._merged.get(self.part_of(name), ()))
        results = None
        for number, found in enumerate(map(list, sheet.rows), 1):
            while found and found[-1].value is None:
                found.pop()
            formulas = [at for at, cell in enumerate(found) if cell.data_type == "f"]
            if formulas:
                results = results or enumerate(self._results[name].rows, 1)
                stored = next(each for n, each in results if n == number)
                for at in formulas:
                    if stored[at].value is not None or stored[at].data_type == "str":
                        found[at] = stored[at]
            merged_from = merges.fill(number, found)
            row = SheetRow(map(self._value, found), f"row {number}")
            row.formats = list(map(_format_of, found))
            row.number, row.merged_from = number, merged_from
            row.uncomputed = tuple(at for at in formulas if found[at].data_type == "f")
            row.meant = {
                at: cells.Percentage(value)
                for at, value in enumerate(row)
                if isinstance(value, int | float)
                and not isinstance(value, bool)
                and _is_percent(row.formats[at])
            }
            yield row

    def _value(self, cell: ReadOnlyCell) -> object:
        value = cell.value
        if cell.data_type == "f" and not isinstance(value, str):
            value = getattr(value, "text", "=TABLE()")  # An array, or a data table.
        if isinstance(value, str):
            return _ESCAPED.sub(lambda found: chr(int(found[1], 16)), value)
        if cell.data_type != "n" or value is None or not cell.has_style:
            return value
        shown = _format_of(cell)
        if PADDED.fullmatch(shown) and isinstance(value, int) and value >= 0:
            return f"{value:0{len(shown)}}"  # A code, such as 007.
        if _is_date(shown):
            with contextlib.suppress(OverflowError, ValueError):
                return from_excel(value, self._formulas.epoch, _is_duration(shown))
        return value


class _Merges:
    """Gives a merged cell to each row that it spans."""

    def __init__(self, ranges: Iterable[str]) -> None:
        self._starting = collections.defaultdict(list)
        for column, top, _, bottom in map(range_boundaries, ranges):
            if top and bottom > top and column and column <= MOST_COLUMNS:
                self._starting[top].append((column - 1, bottom))
        self._open: dict[int, tuple[ReadOnlyCell, int, int]] = {}

    def fill(self, number: int, row: list[ReadOnlyCell]) -> int:
        """Change a row that has cells of its own, and return its `merged_from`."""
        self._open = {at: each for at, each in self._open.items() if each[2] >= number}
        tops = []
        for at, (cell, top, _) in self._open.items() if row else ():
            row += itertools.repeat(EMPTY_CELL, at + 1 - len(row))
            row[at] = cell
            tops.append(top)
        for at, bottom in self._starting.get(number, ()):
            if at < len(row):
                self._open[at] = row[at], number, bottom
        return min(tops, default=0)


def _format_of(cell: ReadOnlyCell) -> str:
    if cell is not EMPTY_CELL and cell.style_array.numFmtId in _LOCAL_DATES:
        return "h:mm:ss" if cell.style_array.numFmtId in _LOCAL_TIMES else "yyyy-mm-dd"
    return cell.number_format or "General"


_is_date = functools.lru_cache(is_date_format)
_is_duration = functools.lru_cache(is_timedelta_format)


@functools.lru_cache
def _is_percent(number_format: str) -> bool:
    """A sign in quotes is only shown, and multiplies nothing."""
    return "%" in _LITERAL.sub("", number_format)
