"""CSV and TSV."""

import bz2
import contextlib
import csv
import gzip
import io
import itertools
import lzma
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from ssljax.cli import cells, source
from ssljax.cli.source import Batch, Refusal, Source

OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
MOST_LINE_CHARACTERS = 2**24
_BOM = "\ufeff"
_FORMULA = re.compile(r"\s*[=+\-@]")
# What starts like a formula but is none: a signed number, or signs alone.
_HARMLESS = re.compile(r"\s*([+-][$€£]?[\d.,][\d.,\s]*([eE][+-]?\d+)?[%$€£]?|[+-]+)")


class TextSource(Source):
    """A file of lines, which may be compressed."""

    has_bom = False

    def _lines(self, newline: str) -> Iterator[str]:
        opener = OPENERS.get(self.path.suffix.lower(), open)
        with opener(
            self.path, "rt", encoding=self.options.encoding, newline=newline
        ) as file:
            for number in itertools.count(1):
                line = file.readline(MOST_LINE_CHARACTERS + 1)
                if len(line) > MOST_LINE_CHARACTERS:
                    raise Refusal(
                        f"{self.path}, line {number}: it is past the limit of "
                        f"{MOST_LINE_CHARACTERS:,} characters."
                    )
                if number == 1 and line.startswith(_BOM):
                    self.has_bom, line = True, line[1:]
                if not line:
                    return
                yield line


class Delimited(TextSource):
    """Its header is the first row that names the wanted columns, by some delimiter."""

    def _read_header(self) -> list[Any]:
        csv.field_size_limit(source.MOST_CELL_CHARACTERS)
        with contextlib.closing(self._lines("")) as lines:  # type: ignore[type-var]
            head = list(itertools.islice(lines, source.MOST_TITLE_ROWS + 1))
        if "\0" in "".join(head[:1]):
            raise UnicodeError
        found = []
        for delimiter in dict.fromkeys(delimiter_for(self.path) + ",;\t|"):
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

    def _reader(self, lines: Any, delimiter: str) -> Any:
        quoting: Any = csv.QUOTE_NONE if self.options.no_quotes else csv.QUOTE_MINIMAL
        return csv.reader(lines, delimiter=delimiter, quoting=quoting, strict=True)

    def _batches(self) -> Iterator[Batch]:
        return self._batched(self._rows())

    def _rows(self) -> Iterator[tuple[str, list[str], None]]:
        lines = itertools.islice(self._lines(""), self._start, None)
        reader, width = self._reader(lines, self.delimiter), len(self.header)
        next(reader)
        first = None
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
            if source.is_empty(row):
                if len(row) == width:
                    yield place, row, None
                continue
            # A spare delimiter must end every row. In only some, it moved their cells.
            first = first or (place, len(row))
            is_even = len(row) == first[1] >= width
            if not is_even or not source.is_empty(row[width:]):
                place, count = first if len(row) == width else (place, len(row))
                raise Refusal(
                    f"{self.path}, {place}: the row has {count} "
                    f"cell{'s' * (count > 1)}, but the header has {width}. A "
                    f"cell that holds {self.delimiter!r} needs quotes, and an "
                    "empty one its delimiter."
                )
            yield place, row[:width], None


def delimiter_for(path: Path) -> str:
    """What a file's name suggests."""
    return "\t" if {".tsv", ".tab"} & {*map(str.lower, path.suffixes[-2:])} else ","


@contextlib.contextmanager
def write(
    file: IO[bytes], path: Path, origin: Source, added: dict[str, Any]
) -> Iterator[Any]:
    """In UTF-8. A CSV file keeps its delimiter, and any file its byte-order mark."""
    delimiter = delimiter_for(path)
    if isinstance(origin, Delimited) and delimiter == delimiter_for(origin.path) == ",":
        delimiter = origin.delimiter
    encoding = "utf-8-sig" if getattr(origin, "has_bom", False) else "utf-8"
    text = io.TextIOWrapper(file, encoding, "backslashreplace", newline="")  # type: ignore[type-var]
    writer = csv.writer(text, delimiter=delimiter)

    def add(batch: Batch, *columns: Sequence[Any]) -> None:
        for row, *new in zip(batch.rows, *columns, strict=True):
            writer.writerow(map(_guarded, [*row, *new]))

    try:
        writer.writerow(map(_guarded, [*origin.header, *added]))
        yield add
    finally:
        text.detach()


def _guarded(cell: Any) -> str:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    text = cells.as_text(cell)
    return f"'{text}" if _is_formula(text) else text


def unguarded(cell: Any) -> Any:
    """The text that an apostrophe was put before."""
    is_guarded = type(cell) is str and cell[:1] == "'" and _is_formula(cell[1:])
    return cell[1:] if is_guarded else cell


def _is_formula(text: str) -> bool:
    return bool(_FORMULA.match(text)) and not _HARMLESS.fullmatch(text)
