"""Files of lines, and of those, CSV and TSV."""

import collections
import contextlib
import csv
import functools
import io
import itertools
import re
import statistics
from collections.abc import Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING

from ssljax._base.streams import through_compression
from ssljax.cli import cells, headers, likeness, source
from ssljax.cli.cells import Record, Row
from ssljax.cli.source import Add, NewColumns, Refusal, Source

if TYPE_CHECKING:
    from _csv import Reader

_MOST_LINE_CHARACTERS = 2**24
_BOM = "\ufeff"
_END_MARKS = "\x1a\0"  # Ctrl-Z, and padding.
_DECLARED_DELIMITER = re.compile(r'"?sep=(.)"?\W*', re.IGNORECASE)
_HEAD_LINES = 256  # A survey's questions may fill many.
_LINES_IN_DOUBT = 4
_EVEN_SHARE = 0.7

# Before three digits, a mark may as well part thousands.
_FRACTION = re.compile(
    r"[\s€$+-]*(?:0(?=[.,])|[\d\s.,']*\d(?![.,]\d{3}(?!\d)))([.,])\d+[\s%€]*"
)


class TextSource(Source):
    """A file of lines, which may be compressed."""

    has_bom = False

    def _lines(self, limit: int = _MOST_LINE_CHARACTERS) -> Generator[str, None, None]:
        with (
            self.path.open("rb") as file,
            through_compression(file, self.path, "rb") as stream,
            io.TextIOWrapper(stream, self.options.encoding, newline="") as text,
        ):
            for number in itertools.count(1):
                line = text.readline(limit + 1)
                if len(line) > limit:
                    raise Refusal(
                        f"{self.path}, line {number}: it is past the limit of "
                        f"{limit:,} characters."
                    )
                if not line:
                    return
                if number == 1 and "\0" in line.rstrip("\0"):  # As UTF-16 has.
                    raise UnicodeError
                if line[0] == _BOM:  # Files that were joined have one each.
                    self.has_bom, line = True, line[1:]
                is_end = "\x1a" in line and line.strip() == "\x1a"
                yield "" if is_end else line.rstrip(_END_MARKS)


class Delimited(TextSource):
    """Its header is the first row that names the wanted columns, by some delimiter.

    It is read by `csv`, strictly. Arrow's reader lets an open quote swallow the rest of
    a file. DuckDB's, like `csv.Sniffer`, guesses a dialect that fits a damaged file,
    where the user should hear of the damage.
    """

    is_typed = False

    def _read_header(self) -> Row:
        csv.field_size_limit(source.MOST_CELL_CHARACTERS)
        with contextlib.closing(self._lines()) as lines:
            self._top = list(itertools.islice(lines, _HEAD_LINES))
        delimiters = _delimiter_for(self.path) + ",;\t|"
        if declared := _DECLARED_DELIMITER.fullmatch("".join(self._top[:1])):
            delimiters, self._top[0] = declared[1], ""
        is_plain = ".txt" in map(str.lower, self.path.suffixes[-2:]) and not declared
        if is_plain:
            delimiters = "\t" + delimiters  # Its lines may be plain text, with commas.
        tried = []
        for delimiter in dict.fromkeys(delimiters):
            self.delimiter = delimiter
            head, starts = self._top_rows()
            found = headers.find(head, self.wanted, self.options.header)
            fit = _fit(head, found, is_expected=delimiter == delimiters[0])
            rank = found.named, fit, found.width, -max(found.at, 0)
            tried.append((rank, delimiter, head, starts, found))
        _, self.delimiter, head, starts, found = max(tried, key=lambda each: each[0])
        is_guess = self.options.header is None and found == (0, 0, 1)
        if is_plain and is_guess and likeness.count_words(head[0][0]) > 1:
            found = found._replace(at=-1)  # Lines of text seldom have a header.
        header = self._settle_header(head, found)
        self._start = starts[found.at + 1] if self.has_header else int(bool(declared))
        # A spare delimiter after the header alone makes no column.
        width = max(map(len, head[found.at + 1 :]), default=len(header))
        return header[:width] if cells.is_empty(header[width:]) else header

    def _top_rows(self) -> tuple[list[list[str]], list[int]]:
        """The first rows, and the lines where they start. A title may be damaged."""
        rows: list[list[str]] = []
        starts = [0]
        while starts[-1] < len(self._top) and len(rows) < headers.SAMPLE_ROWS:
            reader = self._reader(self._top[starts[-1] :])
            try:
                row, count = next(reader), reader.line_num
            except csv.Error:
                row, count = self._split(self._top[starts[-1]]), 1
            rows.append(list(map(cells.unguarded, row)))
            starts.append(starts[-1] + count)
        return rows or [[]], [*starts, starts[-1]]

    def _reader(self, lines: Iterable[str]) -> "Reader":
        has_quotes = not self.options.no_quotes
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if has_quotes else csv.QUOTE_NONE,
            strict=True,
        )

    def _split(self, line: str) -> list[str]:
        """Its cells, if quotes are plain text."""
        return line.rstrip("\r\n").split(self.delimiter)

    def _rows(self) -> Iterator[Record]:
        width, first = len(self.header), None
        for place, found in self._records():
            row, text = Record(found, place), "".join(found)
            if "'" in text:
                row[:] = map(cells.unguarded, found)
            if len(row) != width:
                row[:] = [*row, *[""] * width][:width]
            if not text or text.isspace():
                if len(found) == width:
                    yield row
                continue
            # A spare delimiter must end every row. In only some, it moved their cells.
            if first is None and len(found) >= width:
                first = place, len(found)
            is_even = first is not None and len(found) == first[1]
            if not is_even or (len(found) > width and "".join(found[width:]).strip()):
                count = len(found)
                if first and count == width:
                    row.place, count = first
                row.fault = (
                    f"the row has {count} cell{'s' * (count > 1)}, but the header has "
                    f"{width}. A cell that holds {self.delimiter!r} needs quotes, and "
                    "an empty one its delimiter."
                )
            yield row

    def _records(self) -> Iterator[tuple[str, list[str]]]:
        """Those below the header, each with the line on which it starts."""
        feed = _Feed(itertools.islice(self._lines(), self._start, None))
        reader, number = self._reader(feed), self._start + 1
        while True:
            place, feed.taken = f"line {number}", []
            try:
                row = next(reader, None)
                is_stray = len(feed.taken) > 1 and self._are_rows(feed.taken, place)
            except csv.Error as error:
                self._check_stray_quote(feed.taken[0], place, error)
                is_stray = True
            if is_stray:
                row = self._split(feed.keep_first())
                self._note("Rows in which a quote is plain text", place)
            if row is None:
                return
            number += len(feed.taken)
            yield place, row

    def _check_stray_quote(self, line: str, place: str, error: csv.Error) -> None:
        """Refuse it unless the line is a whole row, which was not cut short."""
        if len(line) > source.MOST_CELL_CHARACTERS:
            raise self._too_long(place) from error
        is_whole = self.delimiter == "\t" or not line.count('"') % 2
        if self.options.quotes or not (is_whole and self._fits(line)):
            raise Refusal(
                f"{self.path}, {place}: a quote is not closed, or text follows it. "
                "Mend the cell, or pass --no-quotes if quotes are plain text here."
            ) from error

    def _fits(self, line: str) -> bool:
        return len(self._split(line)) == len(self.header)

    def _are_rows(self, lines: list[str], place: str) -> bool:
        """Whether two stray quotes made one cell of several rows."""
        whole = [line for line in lines if line.strip()]
        if self.options.quotes or not all(map(self._fits, whole)):
            return False
        # A program that quotes may end rows unlike lines, and doubles quotes.
        endings = {line[len(line.rstrip("\r\n")) :] for line in whole} - {""}
        if len(endings) > 1 and not whole[2:]:
            return False
        if self.delimiter == "\t" and self.header[1:]:
            # Text has commas in it, but tabs only to indent its lines.
            is_indented = self._plain_columns[0].is_mostly_full and all(
                line[0] == "\t" for line in whole[1:]
            )
            return bool(whole[1:]) and not is_indented
        if self._go_on_as_rows(whole) and (whole[2:] or not self._quotes_delimiters):
            return True
        if len(endings) > 1 or len(whole) < len(lines) or '""' in "".join(lines):
            return False
        typical = max(column.words for column in self._plain_columns)
        are_full = 2 * statistics.median(map(likeness.count_words, lines)) >= typical
        is_long = len(lines) >= _LINES_IN_DOUBT and are_full
        if (is_long or self.delimiter == "\t") and not self._quotes_often:
            raise Refusal(
                f"{self.path}, {place}: quotes make one row of {len(lines)} lines, "
                "each of which could be a row. Pass --no-quotes if they are "
                f"{len(lines)} rows, or --quotes if they are one."
            )
        if are_full:
            self._note("Rows in which quotes join lines, unless --no-quotes", place)
        return False

    def _go_on_as_rows(self, lines: list[str]) -> bool:
        """Whether a column of ids or labels runs on through the lines."""
        columns = zip(*map(self._split, lines), strict=True)
        for column, known in zip(columns, self._plain_columns, strict=True):
            texts = list(filter(None, map(likeness.spelled, column)))
            is_short = known.words < likeness.WORDS_IN_PROSE
            is_unquoted = '"' not in "".join(column)
            if (
                is_short
                and is_unquoted
                and texts[1:]
                and all(map(known.has_like, texts))
            ):
                return True
        return False

    @functools.cached_property
    def _plain_columns(self) -> list[likeness.Column]:
        """As the first lines without any quote show them."""
        lines = [line for line in self._top[self._start :] if '"' not in line]
        rows = [self._split(line) for line in lines if self._fits(line)]
        return likeness.columns_of(rows, len(self.header))

    @functools.cached_property
    def _quotes_delimiters(self) -> bool:
        """Whether an early row has a delimiter in quotes, as programs write."""
        rows = (csv.reader([line], delimiter=self.delimiter) for line in self._top)
        return any(
            len(next(row, ())) == len(self.header) < len(self._split(line))
            for row, line in zip(rows, self._top, strict=True)
        )

    @functools.cached_property
    def _quotes_often(self) -> bool:
        """Whether more than one line opens a quoted cell, and each is closed aright."""
        rows = self._reader(itertools.islice(self._lines(), self._start, None))
        try:
            collections.deque(rows, maxlen=0)
        except csv.Error:
            return False
        mark = self.delimiter + '"'
        opening = (line for line in self._lines() if line[:1] == '"' or mark in line)
        return len(list(itertools.islice(opening, 2))) > 1


def _fit(head: list[list[str]], found: headers.Found, *, is_expected: bool) -> int:
    """2 if a delimiter makes even columns; 1 if it is expected and makes just one."""
    counts = [len(row) for row in head[max(found.at, 0) :] if row] or [0]
    share = counts.count(counts[0]) / len(counts)
    if share < (_EVEN_SHARE if is_expected or found.at >= 0 else 1):
        return 0
    return 2 if counts[0] > 1 else int(is_expected)


class _Feed:
    """Lines for `csv`, of which it may be given some again.

    Attributes:
        taken: Those of the present row.
    """

    def __init__(self, lines: Iterator[str]) -> None:
        self._lines, self._again = lines, collections.deque[str]()
        self.taken: list[str] = []

    def __iter__(self) -> "_Feed":
        return self

    def __next__(self) -> str:
        self.taken.append(self._again.popleft() if self._again else next(self._lines))
        return self.taken[-1]

    def keep_first(self) -> str:
        """The row's first line. The others will come again."""
        self._again.extendleft(reversed(self.taken[1:]))
        del self.taken[1:]
        return self.taken[0]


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
    has_bom = isinstance(origin, TextSource) and origin.has_bom
    encoding = "utf-8-sig" if has_bom else "utf-8"
    text = io.TextIOWrapper(file, encoding, "backslashreplace", newline="")
    writer = csv.writer(text, delimiter=delimiter)

    has_commas = delimiter == ";" and _has_decimal_commas(origin)

    def add(rows: Sequence[Row], columns: Sequence[Sequence[object]]) -> None:
        for row, *new in zip(rows, *columns, strict=True):
            if has_commas:
                new = [str(c).replace(".", ",") if type(c) is float else c for c in new]
            writer.writerow(map(cells.guarded, [*row, *new]))

    try:
        writer.writerow(map(cells.guarded, [*origin.header, *added]))
        yield add
    finally:
        text.detach()


def _has_decimal_commas(origin: Source) -> bool:
    """Whether more of its first numbers have them than have points."""
    texts = (cell for row in next(origin.batches(), ()) for cell in row)
    marks = [found[1] for text in texts if (found := _FRACTION.fullmatch(str(text)))]
    return marks.count(",") > marks.count(".")


def _delimiter_for(path: Path) -> str:
    """What a file's name suggests."""
    return "\t" if {".tsv", ".tab"} & {*map(str.lower, path.suffixes[-2:])} else ","
