"""A file of rows, whatever its format, and the limits on it."""

import abc
import contextlib
import difflib
import functools
import itertools
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from ssljax.cli.arguments import Options
from ssljax.cli.cells import Row

MOST_COLUMNS, MOST_CELL_CHARACTERS = 4096, 1_000_000
MOST_TITLE_ROWS = 20
_BATCH_ROWS, _BATCH_CELLS, _BATCH_CHARACTERS = 8192, 2**20, 2**21

NewColumns: TypeAlias = Mapping[str, Sequence[object]]
"""The columns that a writer adds, each with examples of cells, which show its type."""

Add: TypeAlias = Callable[[Sequence[Row], Sequence[Sequence[object]]], None]
"""Writes one or more rows of a source, and beside them the new columns' cells."""


class Refusal(ValueError):
    """An error about a file that already says all that the user needs."""


class Source(abc.ABC):
    """A file that can be read, batch by batch, more than once.

    Attributes:
        header: The columns' names, as the file has them.
        title_rows: How many rows above the header were passed over.
        is_typed: Whether a cell can be anything but text.
    """

    header: Row
    title_rows = 0
    is_typed = True

    def __init__(self, path: Path, wanted: Sequence[str], options: Options) -> None:
        """`wanted` are columns that it should have, by which its header is found."""
        self.path, self.options = path, options
        self._wanted = set(map(_folded, wanted))
        with self._reading():
            self.header = self._read_header()
        self.check_columns(len(self.header))
        if not any(map(_folded, self.header)):
            raise ValueError(f"{path} is empty.")

    @abc.abstractmethod
    def _read_header(self) -> Row: ...

    @abc.abstractmethod
    def _rows(self) -> Iterator[tuple[str, Row]]:
        """Each row below the header, after its place as an error would name it."""

    def batches(self) -> Iterator[list[Row]]:
        """All the rows, in order, in batches of bounded size."""
        most = min(_BATCH_ROWS, _BATCH_CELLS // len(self.header))
        with self._reading():
            rows = self._rows()
            while batch := self._batch(itertools.islice(rows, most)):
                yield batch

    def _batch(self, rows: Iterator[tuple[str, Row]]) -> list[Row]:
        batch, characters = [], 0
        for place, row in rows:
            sizes = [len(cell) for cell in row if isinstance(cell, str | bytes)]
            if max(sizes, default=0) > MOST_CELL_CHARACTERS:
                raise self._too_long(place)
            batch.append(row)
            characters += sum(sizes)
            if characters > _BATCH_CHARACTERS:
                break
        return batch

    def report(self) -> list[str]:
        """A line, if rows above the header were left out."""
        if not self.title_rows:
            return []
        rows = "row" if self.title_rows == 1 else "rows"
        return [f"Passed over {self.title_rows} {rows} above the header."]

    @functools.cached_property
    def names(self) -> list[str]:
        """The header without outer spaces, and with a name for each blank one."""
        names = ("" if cell is None else str(cell).strip() for cell in self.header)
        return [name or f"Unnamed: {number}" for number, name in enumerate(names)]

    def has(self, name: str) -> bool:
        """Whether a column has that name, in any case."""
        return _folded(name) in map(_folded, self.names)

    def position(self, name: str) -> int:
        """Of the column with that name, or failing that, with it in another case."""
        for spell in str.strip, _folded:
            found = [i for i, n in enumerate(self.names) if spell(n) == spell(name)]
            if found[1:]:
                raise ValueError(
                    f"{self.path} has {len(found)} columns named {name!r}. Give each "
                    "its own name."
                )
            if found:
                return found[0]
        spellings = {_folded(n): n for n in self.names}
        near = difflib.get_close_matches(_folded(name), spellings)
        hint = f"Its columns are {', '.join(map(repr, self.names)):.300}."
        if near:
            hint = f"Did you mean {' or '.join(repr(spellings[n]) for n in near)}?"
        raise ValueError(f"{self.path} has no column {name!r}. {hint}")

    def unique_names(self) -> list[str]:
        """The header as text, for a format that cannot repeat a name."""
        pairs = zip(self.header, self.names, strict=True)
        names = [str(cell) if _folded(cell) else name for cell, name in pairs]
        if len(set(names)) < len(names):
            self.position(max(names, key=names.count))
        return names

    def check_columns(self, count: int) -> None:
        """Refuse a file that is too wide."""
        if count > MOST_COLUMNS:
            raise Refusal(f"{self.path} has over {MOST_COLUMNS:,} columns, the limit.")

    def _find_header(self, head: Sequence[Row]) -> tuple[tuple[int, int], int]:
        """The rank and the place of the first row that has the most wanted names.

        Failing that, it is the first that spans the table.
        """
        rows = [list(map(_folded, row)) for row in head]
        spans = [max((i for i, c in enumerate(row, 1) if c), default=0) for row in rows]
        named = [len(self._wanted.intersection(row)) for row in rows]
        width = statistics.median_low([len(row) for row in rows if any(row)] or [0])
        recurs, ranks = sum(map(bool, named)) > 1, []
        for at, row in enumerate(rows):
            # A name that recurs, below a row as wide, is a value in the table.
            is_value = recurs and max(spans[:at], default=0) >= spans[at]
            if named[at] and not is_value:
                ranks.append((named[at], int(sum(map(bool, row)) > 1)))
            else:
                ranks.append((0, min(spans[at], width)))
        return max(ranks), ranks.index(max(ranks))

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
            raise ValueError(
                f"{self.path} is not {self.options.encoding} text. Name its encoding, "
                "as in --encoding cp1252 or --encoding utf-16."
            ) from error
        except Exception as error:  # Each format's library has errors of its own.
            cause = getattr(error, "strerror", None) or error
            raise ValueError(f"Cannot read {self.path}: {cause!s:.200}") from error


def _folded(cell: object) -> str:
    return "" if cell is None else " ".join(str(cell).casefold().split())
