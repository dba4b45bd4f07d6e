"""Readers of numbers, categories and dates, and the interface of all readers.

A reader holds all that was decided about its column, and gives each cell a value that
depends on no other cell.
"""

import abc
import collections
import dataclasses
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse

from ssljax._base import checks, stored
from ssljax.features.cells import Cells, Table
from ssljax.features.dates import DateFormat
from ssljax.features.numbers import NumberFormat
from ssljax.features.spelling import OF_CATEGORIES, OF_CODES, Spelling, respell

Columns: TypeAlias = np.ndarray | scipy.sparse.csr_array
"""Some columns of `x`, on the host."""

# Past so many values that occur once, they get no column, and are learned as one.
_MOST_LONE_VALUES = 100
NUM_STAND_INS = 16
"""A cell that means nothing to the model is tried as so many typical ones."""
_GAPS = "", "#n/a", "<na>", "n/a", "na", "nan", "null"
_FLAGS = ("false", "true"), ("no", "yes"), ("0", "1")
_INITIALS = ("f", "t"), ("n", "y")
# Past so many standard deviations a number grows only as its logarithm does.
_LINEAR_RANGE = 5.0
_NO_VALUE = re.compile(
    r"\(?(unknown|missing|blank|not available)\)?|[.–—]|nat|#[a-z/0]+[!?]"
)
_STRAY_LENGTH = 40


class Part(NamedTuple):
    """Some columns of `x`: a `Block`'s kind and name, and a name for each column."""

    kind: str
    name: str
    features: tuple[str, ...]


class Gaps(NamedTuple):
    """Rows that a reader left all zero, and its parts of cells that could stand there.

    Attributes:
        rows: A mask.
        stand_ins: Each has `NUM_STAND_INS` rows, which are equally likely.
    """

    rows: np.ndarray
    stand_ins: list[Columns]


class Reader(abc.ABC):
    """Turns a table's columns into those of `x`. A frozen dataclass of plain values."""

    name: str

    @property
    def sources(self) -> tuple[str, ...]:
        """The table's columns that it reads."""
        return (self.name,)

    @abc.abstractmethod
    def parts(self) -> Iterator[Part]:
        """What it makes."""

    @abc.abstractmethod
    def encode(self, table: Table) -> list[Columns]:
        """A matrix for each part."""

    def read(self, table: Table) -> tuple[list[Columns], Gaps | None]:
        """What `encode` gives, and the rows whose cell is like none in training."""
        return self.encode(table), None

    def holds_cell(self, cells: Cells, parts: list[Columns]) -> bool:
        """From the training cells and their parts: whether it keeps one row's alone."""
        return False

    @abc.abstractmethod
    def describe(self) -> str:
        """How it reads, for `print(data)`."""

    def _cells(self, table: Table) -> Cells:
        if table[self.name].are_nested:
            raise TypeError(
                f"Column {self.name!r} holds lists or other nested values. Give each "
                "row one value, as in training."
            )
        return table[self.name]


@dataclasses.dataclass(frozen=True)
class LeftOut(Reader):
    """A column that is not read, and why."""

    stored_as = "left_out"

    name: str
    reason: str

    @property
    def sources(self) -> tuple[str, ...]:
        return ()

    def parts(self) -> Iterator[Part]:
        yield from ()

    def encode(self, table: Table) -> list[Columns]:
        return []

    def describe(self) -> str:
        return f"left out: {self.reason}"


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
        stand_ins = np.searchsorted(ends, _spread(len(cells)), "right").tolist()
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
            gaps = Gaps(codes < 0, [_one_hot(np.array(self.stand_ins), width)])
        return [_one_hot(codes, width)], gaps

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


def _spread(count: int) -> np.ndarray:
    """The middles of `NUM_STAND_INS` equal runs of so many rows."""
    return (2 * np.arange(NUM_STAND_INS) + 1) * count // (2 * NUM_STAND_INS)


def _aliases(values: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    """One file has True where the next has yes or 1, and N/A where it has nothing."""
    own = tuple(filter(None, values))
    others = [pair for pair in _FLAGS if pair != own] * (own in _FLAGS + _INITIALS)
    aliases = [alias for pair in others for alias in zip(pair, own, strict=True)]
    if gaps := [gap for gap in _GAPS if gap in values]:
        aliases += [(gap, gaps[0]) for gap in _GAPS if gap not in gaps]
    return tuple(aliases)


def _one_hot(codes: np.ndarray, width: int) -> scipy.sparse.csr_array:
    is_set = codes >= 0
    ones = np.ones(is_set.sum(), checks.float_dtype())
    parts = ones, codes[is_set], np.append(0, np.cumsum(is_set))
    return scipy.sparse.csr_array(parts, shape=(len(codes), width))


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


@dataclasses.dataclass(frozen=True)
class _Measure(Reader):
    """A value, less its median and over its spread. A missing one gets the median.

    Attributes:
        marks_missing: Whether a second column says which cells were missing.
        strays: The unreadable cells of the training data, which count as missing.
        stand_ins: Typical values, scaled, and rounded so that none is a row's. There
            are none if it `marks_missing`, since a model learns what a gap means.
    """

    name: str
    center: float
    scale: stored.Positive
    marks_missing: bool
    strays: tuple[str, ...]
    stand_ins: tuple[float, ...]
    format: NumberFormat | DateFormat

    def parts(self) -> Iterator[Part]:
        yield Part("numbers", self.name, (self.name,))
        if self.marks_missing:
            yield Part("categories", self.name, (f"{self.name} is missing",))

    def encode(self, table: Table) -> list[Columns]:
        return self._columns(self._values(self._cells(table)))

    def read(self, table: Table) -> tuple[list[Columns], Gaps | None]:
        values, gaps = self._values(self._cells(table)), None
        if self.stand_ins and (is_missing := ~np.isfinite(values)).any():
            typical = self.center + self.scale * np.array(self.stand_ins)
            gaps = Gaps(is_missing, self._columns(typical))
        return self._columns(values), gaps

    def holds_cell(self, cells: Cells, parts: list[Columns]) -> bool:
        if not self.marks_missing:
            return False
        if len(cells) - parts[1].sum() == 1:  # The center is the one value.
            return True
        if not (strays := set(self.strays)):
            return False
        rows = np.bincount(cells.codes[cells.codes >= 0])
        return any(
            _stray(cells.values[at]) in strays for at in np.flatnonzero(rows == 1)
        )

    def check_stored(self) -> None:
        stored.require(
            len(self.stand_ins) in (0, NUM_STAND_INS),
            f"stand_ins must be {NUM_STAND_INS} values, or none.",
        )

    def describe(self) -> str:
        shown = ", ".join(map(repr, self.strays[:3]))
        gaps = ", with missing cells" + f" (such as {shown})" * bool(shown)
        return self.format.describe() + gaps * self.marks_missing

    def _values(self, cells: Cells) -> np.ndarray:
        known = cells.values
        if strays := set(self.strays):  # A later version may read what the fit did not.
            known = ["" if type(c) is str and c in strays else c for c in known]
        values = self.format.read(known, self.name)
        for cell, value in zip(known, values, strict=True):
            if value is None and not self._says_none(cell):
                raise ValueError(
                    f"Column {self.name!r} holds {cell!r:.60}, which is no "
                    f"{self.format.describe().split(',')[0]}. Correct that cell, or "
                    "leave it empty."
                )
        return cells.by_row(values)

    def _says_none(self, cell: object) -> bool:
        text = _stray(cell).strip().casefold()
        return text in self._folded_strays or bool(_NO_VALUE.fullmatch(text))

    @functools.cached_property
    def _folded_strays(self) -> set[str]:
        return {stray.strip().casefold() for stray in self.strays}

    def _columns(self, values: np.ndarray) -> list[Columns]:
        is_missing = ~np.isfinite(values)
        with np.errstate(over="ignore"):
            scaled = np.nan_to_num((values - self.center) / self.scale)
        scaled[is_missing] = 0
        if (far := abs(scaled) > _LINEAR_RANGE).any():
            beyond = np.log1p(abs(scaled[far]) - _LINEAR_RANGE)
            scaled[far] = np.sign(scaled[far]) * (_LINEAR_RANGE + beyond)
        return [scaled[:, None], is_missing[:, None]][: 1 + self.marks_missing]


def _stray(cell: object) -> str:
    return str(cell)[:_STRAY_LENGTH]


def _measured(
    values: np.ndarray, strays: Sequence[object]
) -> tuple[float, float, bool, tuple[str, ...], tuple[float, ...]]:
    """A `_Measure`'s fields. A few wild values move neither center nor scale."""
    known = np.sort(values[np.isfinite(values)])
    center = known[len(known) // 2]
    tail = -(-len(known) // 1000) if len(known) > 20 else 0
    low, high = known[tail], known[-1 - tail]
    gaps = (known if low == high else known.clip(low, high)) / 2 - center / 2
    size = abs(gaps).max()  # So that no square overflows.
    scale = 2 * size * (gaps / size).std() if size else 1
    marks_missing = len(known) < len(values)
    typical = known[_spread(len(known))].clip(low, high) / scale - center / scale
    stand_ins = typical.round(1).tolist() * (not marks_missing)
    kept = tuple(map(_stray, strays))
    return float(center), float(scale), marks_missing, kept, tuple(stand_ins)


@dataclasses.dataclass(frozen=True)
class Number(_Measure):
    """A number."""

    stored_as = "number"

    format: NumberFormat

    @classmethod
    def fit(
        cls, name: str, format: NumberFormat, values: np.ndarray, strays: list[object]
    ) -> "Number":
        """From each row's value, and the cells that the format cannot read."""
        return cls(name, *_measured(values, strays), format)

    def _values(self, cells: Cells) -> np.ndarray:
        if cells.numbers is not None:
            return self.format.read_array(cells.numbers, self.name)
        return super()._values(cells)


# For each cycle: its length, and its value from the seconds since 1970.
_CYCLES: dict[str, tuple[int, Callable[[np.ndarray], np.ndarray]]] = {
    "weekday": (7, lambda seconds: (seconds // 86_400 + 3) % 7),
    "month": (12, lambda s: s.astype("M8[s]").astype("M8[M]").astype(int) % 12),
    "hour": (24, lambda seconds: seconds // 3_600 % 24),
}


@dataclasses.dataclass(frozen=True)
class Date(_Measure):
    """A date as a number, and its weekday, month and hour as categories, in UTC.

    Attributes:
        cycles: Those of the three that varied in the training data.
    """

    stored_as = "date"

    format: DateFormat
    cycles: tuple[Annotated[str, stored.one_of(*_CYCLES)], ...]

    @classmethod
    def fit(
        cls, name: str, format: DateFormat, values: np.ndarray, strays: list[object]
    ) -> "Date":
        """From each row's Unix time, and the cells that the format cannot read."""
        seconds = values[~np.isnan(values)].astype(np.int64)
        cycles = (cycle for cycle, (_, of) in _CYCLES.items() if np.ptp(of(seconds)))
        return cls(name, *_measured(values, strays), format, tuple(cycles))

    def parts(self) -> Iterator[Part]:
        yield from super().parts()
        for cycle in self.cycles:
            first, name = int(cycle != "hour"), f"{self.name} {cycle}"
            values = range(first, first + _CYCLES[cycle][0])
            yield Part("categories", name, tuple(f"{name}={value}" for value in values))

    def _columns(self, values: np.ndarray) -> list[Columns]:
        seconds = np.nan_to_num(values).astype(np.int64)
        return super()._columns(values) + [
            _one_hot(np.where(np.isnan(values), -1, of(seconds)), length)
            for length, of in map(_CYCLES.__getitem__, self.cycles)
        ]
