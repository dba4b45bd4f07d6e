"""Adding columns to a sheet, in a copy of its workbook that is otherwise the same.

openpyxl would drop charts, slicers and the formulas' results. So every other part of
the file is copied byte for byte, and in the sheet's XML only the new cells are put in.
"""

import posixpath
import re
import shutil
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO
from xml.sax.saxutils import escape, quoteattr

from openpyxl.utils import column_index_from_string, get_column_letter, range_boundaries

_ROW = re.compile(rb"<((?:\w+:)?)row\b([^>]*?)(?:/>|>(.*?)</\1row>)", re.DOTALL)
_CELL = re.compile(rb"<((?:\w+:)?)c\b([^>]*?)(?:/>|>(.*?)</\1c>)", re.DOTALL)
_RANGE = rb"""(<(?:\w+:)?(?:%b)\b[^>]*?\sref=["'])([A-Z$]+\d+(?::[A-Z$]+\d+)?)"""
_COLUMNS = re.compile(rb"<(?:\w+:)?col\s[^>]*?(?:/>|>\s*</(?:\w+:)?col>)")
_TABLE = re.compile(rb"""Target=["']([^"']*tables/[^"']*)""")


def check(path: Path, sheet: str) -> None:
    """Refuse a workbook of which something would be lost."""
    with zipfile.ZipFile(path) as book, book.open(sheet) as part:
        if any(name.startswith("_xmlsignatures/") for name in book.namelist()):
            lost = "its digital signature"
        elif re.search(rb"\0|encoding=.(?!utf-8)", part.read(100), re.IGNORECASE):
            lost = "the encoding of its sheet"
        else:
            return
    raise ValueError(
        f"With new columns, {path} could not keep {lost}. Write CSV instead, or save a "
        "copy from a spreadsheet and pass that."
    )


def insert(
    file: IO[bytes],
    path: Path,
    sheet: str,
    rows: Mapping[int, Sequence[object]],
    header: int,
    width: int,
) -> None:
    """Write a copy of a workbook.

    Args:
        file: Where to.
        path: The workbook.
        sheet: The name of the sheet's part.
        rows: The new cells, by the number of their row: text, numbers and booleans.
        header: The number of the row that has their names; 0 if none does.
        width: That of the table. They go to its right.
    """
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(file, "w") as new:
        xml = old.read(sheet)
        last = _last_in_use(xml, rows, width)
        count = max(map(len, rows.values()), default=0)
        changed = {
            sheet: _shown(_with_cells(xml, rows, header, last, count), last, count)
        }
        # Sorting by a filter without the new columns would part them from their rows.
        tags = b"dimension|autoFilter|sortState"
        changed[sheet] = _widened(changed[sheet], tags, width, last + count)
        for table in _tables(old, sheet):
            changed[table] = _wider_table(
                old.read(table), rows.get(header, ()), header, last
            )
        for part in old.infolist():
            entry = zipfile.ZipInfo(part.filename, part.date_time)
            entry.compress_type = zipfile.ZIP_DEFLATED
            if part.filename in changed:
                new.writestr(entry, changed[part.filename])
            else:
                with old.open(part) as source, new.open(entry, "w") as target:
                    shutil.copyfileobj(source, target)


def rows_of_totals(path: Path, sheet: str) -> set[int]:
    """The numbers of the rows that a sheet's tables declare to be their totals."""
    with zipfile.ZipFile(path) as book:
        tables = [book.read(name) for name in _tables(book, sheet)]
    return {
        range_boundaries(span[2].decode())[3]
        for xml in tables
        if _attribute(xml, b"totalsRowCount") == b"1"
        and (span := re.search(_RANGE % b"table", xml))
    }


def _attribute(attributes: bytes, name: bytes) -> bytes:
    found = re.search(rb"""\s%b=["']([^"']*)""" % name, attributes)
    return found[1] if found else b""


def _rows(xml: bytes) -> Iterator[tuple[int, re.Match[bytes]]]:
    number = 0
    for row in _ROW.finditer(xml):
        number = int(float(_attribute(row[2], b"r") or number + 1))
        yield number, row


def _cells(row: re.Match[bytes]) -> Iterator[tuple[int, re.Match[bytes]]]:
    column = 0
    for cell in _CELL.finditer(row[3] or b""):
        letters = _attribute(cell[2], b"r").rstrip(b"0123456789").decode()
        column = column_index_from_string(letters) if letters else column + 1
        yield column, cell


def _last_in_use(xml: bytes, rows: Mapping[int, object], width: int) -> int:
    """A formula may show nothing, and a merged cell reach past the table."""
    for number, row in _rows(xml):
        if number in rows:
            width = max([width, *(column for column, cell in _cells(row) if cell[3])])
    for _, span in re.findall(_RANGE % b"mergeCell", xml):
        _, top, right, bottom = range_boundaries(span.decode())
        if top in rows or bottom in rows:
            width = max(width, right)
    return width


def _with_cells(
    xml: bytes, rows: Mapping[int, Sequence[object]], header: int, last: int, count: int
) -> bytes:
    parts, done = [], 0
    for number, row in _rows(xml):
        if number not in rows:
            continue
        cells, space = list(_cells(row)), row[1].decode()
        before = [cell for column, cell in cells if column <= last]
        # Any cells in their place are empty, and have only a style.
        after = [cell[0] for column, cell in cells if column > last + count]
        style = _attribute(before[-1][2], b"s") if number == header and before else b""
        added = (
            _cell(space, f"{get_column_letter(column)}{number}", value, style.decode())
            for column, value in enumerate(rows[number], last + 1)
            if value is not None
        )
        attributes = re.sub(rb"""\sspans=["'][^"']*["']""", b"", row[2])
        parts += [xml[done : row.start()], b"<%brow%b>" % (row[1], attributes)]
        parts += [*(cell[0] for cell in before), *added, *after, b"</%brow>" % row[1]]
        done = row.end()
    return b"".join([*parts, xml[done:]])


def _shown(xml: bytes, last: int, count: int) -> bytes:
    """Some people hide all the columns to the right of their table."""

    def spare(found: re.Match[bytes]) -> bytes:
        first, end = (int(_attribute(found[0], name)) for name in (b"min", b"max"))
        is_hidden = _attribute(found[0], b"hidden") in (b"1", b"true")
        if not is_hidden or end <= last or first > last + count:
            return found[0]
        bare = re.sub(rb"""\s(min|max)=["']\d+["']""", b"", found[0])
        parts = [
            re.sub(rb"col\b", b'col min="%d" max="%d"' % span, bare, count=1)
            for span in [(first, last), (last + count + 1, end)]
            if span[0] <= span[1]
        ]
        # A list of columns may not be empty.
        return b"".join(parts) or re.sub(rb"""\shidden=["']\w+["']""", b"", found[0])

    return _COLUMNS.sub(spare, xml)


def _cell(space: str, place: str, value: object, style: str) -> bytes:
    if not isinstance(value, int | float):
        text = f'<{space}t xml:space="preserve">{escape(str(value))}</{space}t>'
        kind, inner = "inlineStr", f"<{space}is>{text}</{space}is>"
    else:
        kind, shown = ("b", int(value)) if isinstance(value, bool) else ("n", value)
        inner = f"<{space}v>{shown!r}</{space}v>"
    styled = f' s="{style}"' if style else ""
    return f'<{space}c r="{place}"{styled} t="{kind}">{inner}</{space}c>'.encode()


def _widened(xml: bytes, tags: bytes, least: int, end: int) -> bytes:
    """The ranges that reach the column `least`, up to the column `end`."""

    def widen(found: re.Match[bytes]) -> bytes:
        left, top, right, bottom = range_boundaries(found[2].decode())
        if not least <= right < end:
            return found[0]
        corners = get_column_letter(left), get_column_letter(end)
        return found[1] + f"{corners[0]}{top}:{corners[1]}{bottom}".encode()

    return re.sub(_RANGE % tags, widen, xml)


def _tables(book: zipfile.ZipFile, sheet: str) -> list[str]:
    folder, name = posixpath.split(sheet)
    if (links := f"{folder}/_rels/{name}.rels") not in book.namelist():
        return []
    targets = (target.decode() for target in _TABLE.findall(book.read(links)))
    return [posixpath.normpath(posixpath.join(folder, t)).lstrip("/") for t in targets]


def _wider_table(xml: bytes, names: Sequence[object], header: int, last: int) -> bytes:
    """A spreadsheet's own table, with the new columns if they adjoin it."""
    span = re.search(_RANGE % b"table", xml)
    end = re.search(rb"</((?:\w+:)?)tableColumns>", xml)
    if not (span and end) or range_boundaries(span[2].decode())[1] != header:
        return xml
    if range_boundaries(span[2].decode())[2] != last:
        warnings.warn(
            f"The new columns do not adjoin the table {span[2].decode()}. Resize it "
            "before you sort it, or they stay behind.",
            stacklevel=1,
        )
        return xml
    ids = [*map(int, re.findall(rb"""tableColumn\b[^>]*?\sid=["'](\d+)""", xml))]
    columns = "".join(
        f'<{end[1].decode()}tableColumn id="{number}" name={quoteattr(str(name))}/>'
        for number, name in enumerate(names, max(ids) + 1)
    )
    xml = xml[: end.start()] + columns.encode() + xml[end.start() :]
    count = b"%d" % (len(ids) + len(names))
    xml = re.sub(rb"""(tableColumns\b[^>]*?count=["'])\d+""", rb"\g<1>" + count, xml)
    return _widened(xml, b"table|autoFilter|sortState", last, last + len(names))
