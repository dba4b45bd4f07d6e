"""A file of rows, whatever its format, and the limits on it."""

import abc
import collections
import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from ssljax._base.messages import did_you_mean
from ssljax.cli import cells, exports, headers
from ssljax.cli.arguments import Options
from ssljax.cli.asides import Asides
from ssljax.cli.cells import Record, Row, folded

MOST_COLUMNS, MOST_CELL_CHARACTERS = 4096, 1_000_000
_BATCH_ROWS, _BATCH_CELLS, _BATCH_CHARACTERS = 8192, 2**20, 2**21
_MOST_PLACES = 3
_SIZED = str, bytes

NewColumns: TypeAlias = Mapping[str, Sequence[object]]
"""The columns that a writer adds, each with examples of cells, which show its type."""

Add: TypeAlias = Callable[[Sequence[Row], Sequence[Sequence[object]]], None]
"""Writes one or more rows of a source, and beside them the new columns' cells."""


class Refusal(ValueError):
    """An error about a file that already says all that the user needs."""


class _Places:
    """The first few, and a count. A row counts once, however often it is read."""

    def __init__(self) -> None:
        self._shown: list[str] = []
        self._last = self._count = 0

    def add(self, place: str) -> None:
        if (number := int(place.split()[-1])) > self._last:
            self._shown = [*self._shown, place][:_MOST_PLACES]
            self._last, self._count = number, self._count + 1

    def __str__(self) -> str:
        rest = self._count - _MOST_PLACES
        return ", ".join(self._shown) + f" and {rest:,} more" * (rest > 0)


class Source(abc.ABC):
    """A file that can be read, batch by batch, more than once.

    Attributes:
        header: The columns' names, as the file has them.
        has_header: If not, `header` is made up.
        title_rows: How many rows above the header were passed over.
        indexes: The columns that the file calls the index of a frame.
        is_typed: Whether a cell can be anything but text.
    """

    header: Row
    has_header = True
    title_rows = 0
    indexes: Sequence[str] = ()
    is_typed = True

    def __init__(self, path: Path, wanted: Sequence[str], options: Options) -> None:
        """`wanted` are columns that it should have, by which its header is found."""
        self.path, self.options, self.wanted = path, options, wanted
        self._places = collections.defaultdict[str, _Places](_Places)
        with self._reading():
            self.header = self._read_header()
        self.check_columns(len(self.header))
        if not any(map(folded, self.header)):
            raise ValueError(f"{path} is empty.")

    @abc.abstractmethod
    def _read_header(self) -> Row: ...

    @abc.abstractmethod
    def _rows(self) -> Iterator[Record]:
        """Each row below the header, as wide as it."""

    def batches(self) -> Iterator[list[Row]]:
        """All the rows, in order, in batches of bounded size."""
        most = min(_BATCH_ROWS, _BATCH_CELLS // len(self.header))
        with self._reading():
            rows = self._understood()
            while batch := self._batch(itertools.islice(rows, most)):
                yield batch

    @functools.cached_property
    def _head(self) -> list[Record]:
        with self._reading():
            return list(itertools.islice(self._rows(), headers.SAMPLE_ROWS))

    def _understood(self) -> Iterator[Record]:
        """The rows, with those that are no data marked, and what their labels mean."""
        label, twins = self.options.label, self._label_columns
        asides = Asides(self.names, label, self._head, self._rows)
        verdicts = twins and exports.verdicts(
            self.names, self._head, self.names[twins[0]]
        )
        for row in asides.marked():
            if row.aside:
                self._note(f"Set aside as a {row.aside}", row.place)
            elif row.fault:
                raise Refusal(f"{self.path}, {row.place}: {row.fault}")
            elif verdicts and row[verdicts[0]] in verdicts[1]:
                row.meant = {**row.meant, twins[0]: None}
                self._note(
                    "Rows that have no label until 'answer' is accept", row.place
                )
            elif twins and _holds_objects(row[twins[0]]):
                raise Refusal(
                    f"{self.path}, {row.place}: {label!r} holds objects, not labels. "
                    f"Name a key inside it, as in --label {label}.KEY, or another "
                    f"column: {', '.join(map(repr, self._own_first())):.200}."
                )
            elif twins[1:] and self.options.multilabel:
                given = [row[at] for at in twins if cells.is_filled(row[at])]
                row.meant = {**row.meant, twins[0]: given or None}
            elif twins[1:]:
                row.meant = {**row.meant, twins[0]: self._lone_label(row, twins)}
            yield row

    @functools.cached_property
    def _label_columns(self) -> list[int]:
        """Jira gives each of an issue's labels a column, all under one name."""
        if not (self.options.label and self.has(self.options.label)):
            return []
        first = self.position(self.options.label)
        name = self.names[first]
        later = range(first + 1, len(self.names))
        return [first, *(at for at in later if headers.stem(self.names[at]) == name)]

    def _lone_label(self, row: Record, twins: list[int]) -> object:
        given = {folded(row[at]): row[at] for at in twins if cells.is_filled(row[at])}
        if len(given) > 1:
            raise Refusal(
                f"{self.path}, {row.place}: the {len(twins)} columns named "
                f"{self.names[twins[0]]!r} hold {[*given.values()]!s:.100}, but a row "
                "can have only one label. Keep one, pass --multilabel, "
                "or give each column its own name."
            )
        return next(iter(given.values()), None)

    @functools.cached_property
    def bookkeeping(self) -> list[str]:
        """The columns that are no evidence, such as a frame's index."""
        count = headers.count_subheaders(self.names, self._head)
        found = exports.bookkeeping(self.names, self._head[count:], self.indexes)
        return found + [self.names[at] for at in self._label_columns[1:]]

    def _batch(self, rows: Iterator[Record]) -> list[Row]:
        batch: list[Row] = []
        characters = 0
        for row in rows:
            for cell in row:
                if isinstance(cell, _SIZED):
                    characters += len(cell)
                    if len(cell) > MOST_CELL_CHARACTERS:
                        raise self._too_long(row.place)
            batch.append(row)
            if characters > _BATCH_CHARACTERS:
                break
        return batch

    def _note(self, what: str, place: str) -> None:
        """Keep a row's place for the report."""
        self._places[what].add(place)

    def _choices(self) -> list[str]:
        """What was settled that a flag can overrule."""
        if not self.has_header and self.options.header is None:
            return ["Found no header. If the first row is one, pass --header 1."]
        return []

    def report(self) -> list[str]:
        """What was not simply a header with rows of data below it."""
        lines = self._choices()
        is_guess = self.has_header and self.options.header is None
        if is_guess and self.wanted and not any(map(self.has, self.wanted)):
            lines.append(
                f"Took {', '.join(map(repr, self.names)):.60} for the header. If there "
                "is none, pass --header 0."
            )
        if self.title_rows:
            rows = "row" if self.title_rows == 1 else "rows"
            lines.append(f"Passed over {self.title_rows} {rows} above the header.")
        return lines + [f"{what}: {places}." for what, places in self._places.items()]

    @functools.cached_property
    def names(self) -> list[str]:
        """The header as text, with a name of its own for each column."""
        return headers.names_of(self.header)

    def has(self, name: str) -> bool:
        """Whether a column has that name, in any case."""
        return folded(name) in map(folded, self.names)

    def position(self, name: str) -> int:
        """Of the column with that name, or failing that, with it in another case."""
        for spell in str.strip, folded:
            found = [i for i, n in enumerate(self.names) if spell(n) == spell(name)]
            if found[1:]:
                raise ValueError(
                    f"{self.path} has {len(found)} columns named {name!r}. Give each "
                    "its own name."
                )
            if found:
                return found[0]
        if not (hint := did_you_mean(name, self.names)):
            hint = f"Its columns are {', '.join(map(repr, self._own_first())):.300}."
            if any(folded(name) in map(folded, row) for row in self._head[:3]):
                hint += " If its header is a later row, name that with --header."
        message = f"{self.path} has no column {name!r}. {hint}"
        raise ValueError(" ".join([message, *self._choices()]))

    def _own_first(self) -> list[str]:
        return sorted(self.names, key=self.bookkeeping.__contains__)

    def unique_names(self) -> list[str]:
        """The header as text, for a format that cannot repeat a name."""
        given = map(cells.as_text, self.header)
        pairs = zip(given, self.names, strict=True)
        return [text if folded(text) == folded(name) else name for text, name in pairs]

    def check_columns(self, count: int) -> None:
        """Refuse a file that is too wide."""
        if count > MOST_COLUMNS:
            raise Refusal(f"{self.path} has over {MOST_COLUMNS:,} columns, the limit.")

    def check_output(self, path: str) -> None:  # noqa: B027
        """Refuse, before any work, an output that could not keep all of this file."""

    def _settle_header(self, head: Sequence[Row], found: headers.Found) -> Row:
        """The header that was found among the first rows, or a stand-in."""
        if found.at >= len(head):
            raise Refusal(f"{self.path} has no row {found.at + 1} near its top.")
        self.has_header = found.at >= 0
        self.title_rows = sum(not cells.is_empty(r) for r in head[: max(found.at, 0)])
        return head[found.at] if self.has_header else headers.stand_in(found.width)

    def _too_long(self, place: str) -> Refusal:
        return Refusal(
            f"{self.path}, {place}: a cell is past the limit of "
            f"{MOST_CELL_CHARACTERS:,} characters."
        )

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (Refusal, MemoryError):
            raise
        except UnicodeError as error:
            raise Refusal(
                f"{self.path} is not {self.options.encoding} text. Name its encoding, "
                "as in --encoding cp1252 or --encoding utf-16."
            ) from error
        except Exception as error:  # Each format's library has errors of its own.
            cause = getattr(error, "strerror", None) or error
            raise Refusal(f"Cannot read {self.path}: {cause!s:.200}") from error


def _holds_objects(cell: object) -> bool:
    items = cell if isinstance(cell, list) else [cell]
    return any(isinstance(item, dict) and len(item) > 1 for item in items)
