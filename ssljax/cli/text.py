"""The formats that are lines of text: CSV, TSV and JSON Lines."""

import contextlib
import csv
import io
import itertools
import json
import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING

from ssljax._base.streams import through_compression
from ssljax.cli import cells, source
from ssljax.cli.cells import Row
from ssljax.cli.source import Add, NewColumns, Refusal, Source

if TYPE_CHECKING:
    from _csv import Reader

_MOST_LINE_CHARACTERS = 2**24
_BOM = "\ufeff"


class _TextSource(Source):
    """A file of lines, which may be compressed."""

    has_bom = False

    def _lines(self, newline: str) -> Generator[str, None, None]:
        with (
            self.path.open("rb") as file,
            through_compression(file, self.path, "rb") as stream,
            io.TextIOWrapper(stream, self.options.encoding, newline=newline) as text,
        ):
            for number in itertools.count(1):
                line = text.readline(_MOST_LINE_CHARACTERS + 1)
                if len(line) > _MOST_LINE_CHARACTERS:
                    raise Refusal(
                        f"{self.path}, line {number}: it is past the limit of "
                        f"{_MOST_LINE_CHARACTERS:,} characters."
                    )
                if number == 1 and line.startswith(_BOM):
                    self.has_bom, line = True, line[1:]
                if not line:
                    return
                yield line


class Delimited(_TextSource):
    """Its header is the first row that names the wanted columns, by some delimiter.

    It is read by `csv`, strictly. Arrow's reader lets an open quote swallow the rest of
    a file. DuckDB's, like `csv.Sniffer`, guesses a dialect that fits a damaged file,
    where the user should hear of the damage.
    """

    is_typed = False

    def _read_header(self) -> Row:
        csv.field_size_limit(source.MOST_CELL_CHARACTERS)
        with contextlib.closing(self._lines("")) as lines:
            head = list(itertools.islice(lines, source.MOST_TITLE_ROWS + 1))
        if "\0" in "".join(head[:1]):
            raise UnicodeError
        found = []
        for delimiter in dict.fromkeys(_delimiter_for(self.path) + ",;\t|"):
            rows: list[list[str]] = [[] for _ in head] or [[]]
            for start in range(len(head)):
                with contextlib.suppress(csv.Error):
                    rows[start] = next(self._reader(head[start:], delimiter))
            rank, start = self._find_header(rows)
            found.append(((rank, -start), rows[start], delimiter, start))
        _, header, self.delimiter, self._start = max(found, key=lambda each: each[0])
        self.title_rows = sum(
            bool(line.strip(",;|\t\r\n ")) for line in head[: self._start]
        )
        return header

    def _reader(self, lines: Iterable[str], delimiter: str) -> "Reader":
        return csv.reader(
            lines,
            delimiter=delimiter,
            quoting=csv.QUOTE_NONE if self.options.no_quotes else csv.QUOTE_MINIMAL,
            strict=True,
        )

    def _rows(self) -> Iterator[tuple[str, Row]]:
        width, first = len(self.header), None
        for place, row in self._records():
            if cells.is_empty(row):
                if len(row) == width:
                    yield place, row
                continue
            # A spare delimiter must end every row. In only some, it moved their cells.
            first = first or (place, len(row))
            is_even = len(row) == first[1] >= width
            if not is_even or not cells.is_empty(row[width:]):
                place, count = first if len(row) == width else (place, len(row))
                raise Refusal(
                    f"{self.path}, {place}: the row has {count} "
                    f"cell{'s' * (count > 1)}, but the header has {width}. A "
                    f"cell that holds {self.delimiter!r} needs quotes, and an "
                    "empty one its delimiter."
                )
            yield place, row[:width]

    def _records(self) -> Iterator[tuple[str, list[str]]]:
        """Those below the header, each with the line on which it starts."""
        lines = itertools.islice(self._lines(""), self._start, None)
        reader = self._reader(lines, self.delimiter)
        next(reader)
        while True:
            place = f"line {self._start + reader.line_num + 1}"
            try:
                row = next(reader, None)
            except csv.Error as error:
                if "field limit" in str(error):
                    raise self._too_long(place) from error
                raise Refusal(
                    f"{self.path}, {place}: a quote is not closed, or text follows it. "
                    "Mend the cell, or pass --no-quotes if quotes are plain text here."
                ) from error
            if row is None:
                return
            yield place, row


@contextlib.contextmanager
def write_delimited(
    file: IO[bytes], path: Path, origin: Source, added: NewColumns
) -> Iterator[Add]:
    """In UTF-8. A CSV file keeps its delimiter, and any file its byte-order mark."""
    delimiter = _delimiter_for(path)
    if (
        isinstance(origin, Delimited)
        and delimiter == _delimiter_for(origin.path) == ","
    ):
        delimiter = origin.delimiter
    has_bom = isinstance(origin, _TextSource) and origin.has_bom
    encoding = "utf-8-sig" if has_bom else "utf-8"
    text = io.TextIOWrapper(file, encoding, "backslashreplace", newline="")
    writer = csv.writer(text, delimiter=delimiter)

    def add(rows: Sequence[Row], columns: Sequence[Sequence[object]]) -> None:
        for row, *new in zip(rows, *columns, strict=True):
            writer.writerow(map(cells.guarded, [*row, *new]))

    try:
        writer.writerow(map(cells.guarded, [*origin.header, *added]))
        yield add
    finally:
        text.detach()


def _delimiter_for(path: Path) -> str:
    """What a file's name suggests."""
    return "\t" if {".tsv", ".tab"} & {*map(str.lower, path.suffixes[-2:])} else ","


class _Line(list[object]):
    """A row of JSON Lines, with its text."""

    __slots__ = ("text",)

    def __init__(self, values: Iterable[object], text: str) -> None:
        super().__init__(values)
        self.text = text


class JsonLines(_TextSource):
    """Its columns are the keys of all its lines."""

    def _read_header(self) -> Row:
        keys: dict[object, object] = {}
        for _, record, _ in self._records():
            keys |= record
            self.check_columns(len(keys))
        return list(keys)

    def _rows(self) -> Iterator[tuple[str, Row]]:
        for place, record, line in self._records():
            yield place, _Line(map(record.get, self.header), line)

    def _records(self) -> Iterator[tuple[str, dict[object, object], str]]:
        decode = json.JSONDecoder(parse_float=cells.Written).decode
        for number, line in enumerate(self._lines("\n"), 1):
            if line := line.strip():
                try:
                    record = decode(line)
                except (RecursionError, ValueError):
                    record = None
                if not isinstance(record, dict):
                    raise Refusal(
                        f"{self.path}, line {number}: it is not one whole JSON object, "
                        "as each line must be."
                    )
                yield f"line {number}", record, line


@contextlib.contextmanager
def write_json_lines(
    file: IO[bytes], path: Path, origin: Source, added: NewColumns
) -> Iterator[Add]:
    """A line of JSON Lines is copied as it is, and the new keys put at its end."""
    names = origin.unique_names()

    def add(rows: Sequence[Row], columns: Sequence[Sequence[object]]) -> None:
        for row, new in zip(rows, zip(*columns, strict=True), strict=True):
            if isinstance(row, _Line):
                old = row.text[1:-1].strip()
            else:
                old = _members(names, row)
            members = ", ".join(filter(None, [old, _members(added, new)]))
            file.write(f"{{{members}}}\n".encode(errors="backslashreplace"))

    yield add


def _members(names: Iterable[str], row: Row) -> str:
    # JSON has no NaN or infinity.
    row = [str(c) if isinstance(c, float) and not math.isfinite(c) else c for c in row]
    record = dict(zip(names, row, strict=True))
    return json.dumps(record, ensure_ascii=False, default=cells.as_text)[1:-1]
