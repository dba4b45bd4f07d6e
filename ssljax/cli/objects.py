"""JSON: an object on each line, or one document that holds a table."""

import collections
import contextlib
import functools
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, TypeAlias

from ssljax.cli import cells, exports, headers
from ssljax.cli.cells import Record, Row
from ssljax.cli.source import Add, NewColumns, Refusal, Source
from ssljax.cli.text import TextSource

MOST_DOCUMENT_CHARACTERS = 2**28

Object: TypeAlias = dict[str, object]


class _Object(Record):
    """A row with the object that it came from.

    Attributes:
        line: Its text, if it had a line of valid JSON to itself.
    """

    original: Object
    line: str


class Json(TextSource):
    """Its columns are the keys of all its objects."""

    def _read_header(self) -> Row:
        self._paths = [*self.wanted, *(name for name, _ in self.options.kinds)]
        keys: dict[str, object] = {}
        for _, found, _ in self._objects():
            keys |= exports.unpacked(found, self._paths)
            self.check_columns(len(keys))
        self._keys = list(keys)
        self._spellings = self._respelled()
        self._keys = [key for key in keys if key not in self._spellings]
        return self._keys

    def _respelled(self) -> dict[str, str]:
        """Keys that differ only in case are one column, unless an object has both."""
        first = {cells.folded(key): key for key in reversed(self._keys)}
        others = {k: first[cells.folded(k)] for k in {*self._keys} - {*first.values()}}
        for _, found, _ in self._objects() if others else ():
            names = collections.Counter(map(cells.folded, found))
            others = {k: v for k, v in others.items() if names[cells.folded(k)] < 2}
        return others

    def _rows(self) -> Iterator[Record]:
        labels = self._label_columns
        for place, found, line in self._objects():
            values = exports.unpacked(found, self._paths)
            if self._spellings:
                values = {self._spellings.get(k, k): v for k, v in values.items()}
            row = _Object(map(values.get, self._keys), place)
            row.original, row.line = found, line
            for at in labels:  # No other format would keep the code 3.10 from 3.1.
                if isinstance(cell := row[at], cells.Written) and cell.text != str(
                    cell
                ):
                    row[at] = cell.text
            yield row

    def _objects(self) -> Iterator[tuple[str, Object, str]]:
        """Each with its place, and with its line if that can be copied."""
        if self._document is not None:
            for number, row in enumerate(self._document, 1):
                yield f"row {number}", row, ""
            return
        decoder = _Decoder()
        for number, line in enumerate(self._lines(), 1):
            if line := line.strip():
                place = f"line {number}"
                found = self._decoded(decoder, line, place)
                if not isinstance(found, dict):
                    raise Refusal(
                        f"{self.path}, {place}: it is not one whole JSON object, as "
                        "each line must be. One document needs the suffix .json."
                    )
                yield place, found, line if decoder.is_valid else ""

    @functools.cached_property
    def _document(self) -> list[Object] | None:
        """The rows, unless each has a line. Zendesk names such a file .json too."""
        if ".json" not in map(str.lower, self.path.suffixes[-2:]):
            return None
        with contextlib.closing(self._lines(MOST_DOCUMENT_CHARACTERS)) as lines:
            parts = list(itertools.islice(filter(str.strip, lines), 2))
            if not parts or (parts[1:] and self._decoded(_Decoder(), parts[0], "")):
                return None
            size = sum(map(len, parts))
            for line in lines:
                parts.append(line)
                if (size := size + len(line)) > MOST_DOCUMENT_CHARACTERS:
                    raise Refusal(
                        f"{self.path} has over {MOST_DOCUMENT_CHARACTERS:,} "
                        "characters, the limit for one document. Save it as JSON Lines."
                    )
        rows = _table(_Decoder().decode("".join(parts)), self.wanted)
        if rows and all(isinstance(row, list) for row in rows):
            rows = self._named(rows)
        if not all(isinstance(row, dict) for row in rows):
            raise Refusal(f"{self.path} holds no table. Give each row a JSON object.")
        return rows

    def _named(self, rows: list[list[object]]) -> list[Object]:
        """Rows that are lists, of which one may be the header."""
        head = rows[: headers.SAMPLE_ROWS]
        found = headers.find(head, self.wanted, self.options.header)
        names = headers.names_of(self._settle_header(head, found))
        return [dict(zip(names, row, strict=True)) for row in rows[found.at + 1 :]]

    def _decoded(self, decoder: "_Decoder", line: str, place: str) -> object:
        try:
            return decoder.decode(line)
        except _RepeatedKey as error:
            raise Refusal(f"{self.path}, {place or 'line 1'}: {error}") from error
        except (RecursionError, ValueError):
            return None


class _RepeatedKey(ValueError):
    pass


class _Decoder:
    """Keeps the spelling of numbers, and loses no value to a later one.

    Attributes:
        is_valid: Whether the last text was free of NaN and Infinity.
    """

    def __init__(self) -> None:
        self._decode = json.JSONDecoder(
            parse_float=cells.Written,
            parse_constant=self._constant,
            object_pairs_hook=self._object,
        ).decode

    def decode(self, text: str) -> object:
        self.is_valid = True
        return self._decode(text)

    def _constant(self, text: str) -> float:
        self.is_valid = False
        return float(text)

    def _object(self, pairs: list[tuple[str, object]]) -> Object:
        found = dict(pairs)
        for key, value in pairs if len(found) < len(pairs) else ():
            if cells.as_json(value) != cells.as_json(found[key]):
                raise _RepeatedKey(f"the key {key!r} has two values. Keep one.")
        return found


def _table(document: object, wanted: Sequence[str]) -> list:
    """Its rows, from an array, an API's reply, or any orient of `pandas.to_json`."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    if {"columns", "data"} <= document.keys() <= {"columns", "index", "data"}:
        names = headers.names_of(document["columns"])
        return [dict(zip(names, row, strict=True)) for row in document["data"]]
    values = list(document.values())
    is_named = bool({*map(cells.folded, wanted)} & {*map(cells.folded, document)})
    if all(isinstance(value, dict) for value in values):
        inner = dict.fromkeys(key for value in values for key in value)
        names_inner = {*map(cells.folded, wanted)} & {*map(cells.folded, inner)}
        if not is_named and (names_inner or all(map(str.isdecimal, document))):
            return values
        return [{n: column.get(key) for n, column in document.items()} for key in inner]
    tables = [v for v in values if isinstance(v, list) and v and isinstance(v[0], dict)]
    if len(tables) == 1 and not is_named:
        return tables[0]
    if all(isinstance(value, list) for value in values) and not tables:
        rows = zip(*values, strict=True)
        return [dict(zip(document, row, strict=True)) for row in rows]
    if tables and not is_named:
        raise ValueError(f"it holds {len(tables)} tables. Give each its own file.")
    return [document]


@contextlib.contextmanager
def write_lines(
    file: IO[bytes], path: Path, origin: Source, added: NewColumns
) -> Iterator[Add]:
    """An object is copied as it is, and the new keys put at its end."""
    names = origin.unique_names()

    def add(rows: Sequence[Row], columns: Sequence[Sequence[object]]) -> None:
        for text in _texts(names, added, rows, columns):
            file.write(text + b"\n")

    yield add


@contextlib.contextmanager
def write_array(
    file: IO[bytes], path: Path, origin: Source, added: NewColumns
) -> Iterator[Add]:
    """The same objects, in one array."""
    names = origin.unique_names()
    marks = itertools.chain([b"\n"], itertools.repeat(b",\n"))

    def add(rows: Sequence[Row], columns: Sequence[Sequence[object]]) -> None:
        for text in _texts(names, added, rows, columns):
            file.write(next(marks) + text)

    file.write(b"[")
    yield add
    file.write(b"\n]\n")


def _texts(
    names: list[str],
    added: Iterable[str],
    rows: Sequence[Row],
    columns: Sequence[Sequence[object]],
) -> Iterator[bytes]:
    for row, new in zip(rows, zip(*columns, strict=True), strict=True):
        if isinstance(row, _Object):
            old = row.line or cells.as_json(row.original)
        else:
            old = cells.as_json(dict(zip(names, row, strict=True)))
        more = cells.as_json(dict(zip(added, new, strict=True)))
        members = ", ".join(filter(None, [old[1:-1].strip(), more[1:-1]]))
        yield f"{{{members}}}".encode(errors="backslashreplace")
