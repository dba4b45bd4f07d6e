"""Readers of categories, and of lists of codes."""

import collections
import dataclasses
import functools
from collections.abc import Iterator

import numpy as np
import scipy.sparse

from ssljax._base import checks, stored
from ssljax.features.cells import Cells, Table
from ssljax.features.columns import (
    NUM_STAND_INS,
    Columns,
    Gaps,
    Part,
    Reader,
    one_hot,
    stand_in_rows,
)
from ssljax.features.spelling import OF_CATEGORIES, OF_CODES, Spelling, respell

# Past so many values that occur once, they get no column, and are learned as one.
_MOST_LONE_VALUES = 100
_GAPS = "", "#n/a", "<na>", "n/a", "na", "nan", "null"
_FLAGS = ("false", "true"), ("no", "yes"), ("0", "1")
_INITIALS = ("f", "t"), ("n", "y")


@dataclasses.dataclass(frozen=True)
class Category(Reader):
    """A column for each value, with `""` for a missing one. A new value sets none.

    Attributes:
        spelling: What is done to a cell before it is looked up.
        aliases: Pairs of another name for a value, and that value.
        stand_ins: Positions of values, about as often as they occur. There are none if
            some training rows set no column, as a new value then is one of those.
    """

    stored_as = "category"

    name: str
    values: stored.Names
    spelling: Spelling
    aliases: tuple[tuple[str, str], ...]
    stand_ins: tuple[stored.Index, ...]

    @classmethod
    def fit(cls, name: str, cells: Cells) -> "Category":
        """Keep every value, unless many are lone."""
        spelling = _spelling_of(cells)
        spelled = [*respell(map(str, cells.values), spelling), ""]
        rows = np.bincount(cells.codes % len(spelled), minlength=len(spelled))
        counts = collections.Counter[str]()
        for value, count in zip(spelled, rows.tolist(), strict=True):
            counts[value] += count
        lone = [*counts.values()].count(1)
        least = 2 if lone > _MOST_LONE_VALUES and max(counts.values()) > 1 else 1
        values = tuple(sorted(value for value, n in counts.items() if n >= least))
        ends = np.cumsum([counts[value] for value in values])
        stand_ins = np.searchsorted(ends, stand_in_rows(len(cells)), "right").tolist()
        stand_ins *= int(ends[-1]) == len(cells)
        return cls(name, values, spelling, _aliases(values), tuple(stand_ins))

    def parts(self) -> Iterator[Part]:
        names = (f"{self.name}={value}" for value in self.values)
        yield Part("categories", self.name, tuple(names))

    def encode(self, table: Table) -> list[Columns]:
        return self.read(table)[0]

    def read(self, table: Table) -> tuple[list[Columns], Gaps | None]:
        cells, position = self._cells(table), self._positions.get
        found = [
            position(v, -1) for v in respell(map(str, cells.values), self.spelling)
        ]
        codes, width = cells.lookup(found, position("", -1)), len(self.values)
        gaps = None
        if self.stand_ins and codes.min() < 0:
            gaps = Gaps(codes < 0, [one_hot(np.array(self.stand_ins), width)])
        return [one_hot(codes, width)], gaps

    def holds_cell(self, cells: Cells, parts: list[Columns]) -> bool:
        rows = parts[0].sum(0).tolist()
        return any(v and n == 1 for v, n in zip(self.values, rows, strict=True))

    def describe(self) -> str:
        missing = ", and missing cells" if "" in self.values else ""
        return f"category of {len({*self.values} - {''}):,} values{missing}"

    @functools.cached_property
    def _positions(self) -> dict[str, int]:
        positions = {value: position for position, value in enumerate(self.values)}
        return {a: positions.get(value, -1) for a, value in self.aliases} | positions

    def check_stored(self) -> None:
        stored.require(
            len(self.stand_ins) in (0, NUM_STAND_INS)
            and max(self.stand_ins, default=-1) < len(self.values),
            f"stand_ins must be {NUM_STAND_INS} positions of values, or none.",
        )


def _spelling_of(cells: Cells) -> Spelling:
    """Equal numbers are one value, unless "3.1" beside "3.10" shows them as codes."""
    texts = (value for value in cells.values if isinstance(value, str))
    written = {text.removesuffix(".0") for text in respell(texts, OF_CODES)}
    are_codes = len({*respell(written, ("numbers",))}) < len(written)
    return OF_CODES if are_codes else OF_CATEGORIES


def _aliases(values: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    """One file has True where the next has yes or 1, and N/A where it has nothing."""
    own = tuple(filter(None, values))
    others = [pair for pair in _FLAGS if pair != own] * (own in _FLAGS + _INITIALS)
    aliases = [alias for pair in others for alias in zip(pair, own, strict=True)]
    if gaps := [gap for gap in _GAPS if gap in values]:
        aliases += [(gap, gaps[0]) for gap in _GAPS if gap not in gaps]
    return tuple(aliases)


@dataclasses.dataclass(frozen=True)
class Codes(Reader):
    """A column for each code in cells such as "1,3". A new code sets none."""

    stored_as = "codes"

    name: str
    values: stored.Names
    spelling: Spelling
    separators: str

    @classmethod
    def fit(cls, name: str, cells: Cells, separators: str) -> "Codes":
        """Keep every code."""
        reader = cls(name, (), OF_CATEGORIES, separators)
        codes = set[str]().union(*map(reader._split, cells.values))
        return dataclasses.replace(reader, values=tuple(sorted(codes)))

    def parts(self) -> Iterator[Part]:
        names = (f"{self.name} has {value}" for value in self.values)
        yield Part("categories", self.name, tuple(names))

    def encode(self, table: Table) -> list[Columns]:
        cells = self._cells(table)
        lists = [*map(self._split, cells.values), set()]
        has = np.array([[code in codes for code in self.values] for codes in lists])
        return [scipy.sparse.csr_array(has, dtype=checks.float_dtype())[cells.codes]]

    def holds_cell(self, cells: Cells, parts: list[Columns]) -> bool:
        return bool((parts[0].sum(0) == 1).any())

    def describe(self) -> str:
        return f"list of codes, of {len(self.values):,} in all"

    def _split(self, cell: object) -> set[str]:
        spaced = str(cell).translate(dict.fromkeys(map(ord, self.separators), " "))
        return set(respell(spaced.split(), self.spelling))
