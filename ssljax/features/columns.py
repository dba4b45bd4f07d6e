"""Readers of numbers, categories and dates, and the interface of all readers."""

import abc
import dataclasses
import functools
import warnings
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

import numpy as np
import scipy.sparse

from ssljax._base import checks, stored
from ssljax._base.messages import Argument, Message
from ssljax.features import parsing
from ssljax.features.cells import Cells, Table

MOST_CATEGORIES = 1000
_FEW_CATEGORIES = 100  # Past this, a value that occurs once gets no column.
# Past so many standard deviations a number grows only as its logarithm does.
_LINEAR_RANGE = 5.0


class Part(NamedTuple):
    """Some columns of `x`: a `Block`'s kind and name, and a name for each column."""

    kind: str
    name: str
    features: tuple[str, ...]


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
    def encode(self, table: Table) -> list[Any]:
        """A NumPy or CSR matrix for each part."""

    @abc.abstractmethod
    def describe(self) -> str:
        """How it reads, for `print(data)`."""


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

    def encode(self, table: Table) -> list[Any]:
        return []

    def describe(self) -> str:
        return f"left out: {self.reason}"


@dataclasses.dataclass(frozen=True)
class Category(Reader):
    """A column for each value, with `""` for a missing one. A new value sets none."""

    stored_as = "category"

    name: str
    values: stored.Names

    @classmethod
    def fit(cls, name: str, cells: Cells) -> "Category":
        """Keep the commonest values."""
        spellings = [*map(parsing.category, cells.distinct[0]), ""]
        counts: dict[str, int] = {}
        rows = np.bincount(cells.distinct[1] % len(spellings), minlength=len(spellings))
        for value, count in zip(spellings, rows.tolist(), strict=True):
            counts[value] = counts.get(value, 0) + count
        least = 2 if len(counts) > _FEW_CATEGORIES and max(counts.values()) > 1 else 1
        ranked = sorted((-n, value) for value, n in counts.items() if n >= least)
        return cls(name, tuple(sorted(value for _, value in ranked[:MOST_CATEGORIES])))

    def parts(self) -> Iterator[Part]:
        names = (f"{self.name}={value}" for value in self.values)
        yield Part("categories", self.name, tuple(names))

    def encode(self, table: Table) -> list[Any]:
        cells, position = table[self.name], self._positions.get
        codes = [position(parsing.category(value), -1) for value in cells.distinct[0]]
        return [_one_hot(cells.lookup(codes, position("", -1)), len(self.values))]

    def describe(self) -> str:
        missing = ", and missing cells" if "" in self.values else ""
        return f"category of {len({*self.values} - {''}):,} values{missing}"

    @functools.cached_property
    def _positions(self) -> dict[str, int]:
        return {value: position for position, value in enumerate(self.values)}


def _one_hot(codes: np.ndarray, width: int) -> Any:
    is_set = codes >= 0
    ones = np.ones(is_set.sum(), checks.float_dtype())
    parts = ones, codes[is_set], np.append(0, np.cumsum(is_set))
    return scipy.sparse.csr_array(parts, shape=(len(codes), width))


@dataclasses.dataclass(frozen=True)
class Number(Reader):
    """A number, less its median and over its spread. A missing one gets the median.

    Attributes:
        style: How text is read: one of `parsing.NUMBER_STYLES`.
        marks_missing: Whether a second column says which cells were missing.
        strays: A few unreadable values of the training data, which count as missing.
    """

    stored_as = "number"

    name: str
    style: str
    center: float
    scale: stored.Positive
    marks_missing: bool
    strays: tuple[str, ...]

    @classmethod
    def fit(cls, name: str, reading: parsing.Reading) -> "Number":
        """The center and the spread, neither of which a few wild values move."""
        style, values, strays = reading
        known = np.sort(values[~np.isnan(values)])
        center, tail = (
            known[len(known) // 2],
            -(-len(known) // 1000) * (len(known) > 20),
        )
        low, high = known[tail], known[-1 - tail]
        gaps = (known if low == high else known.clip(low, high)) / 2 - center / 2
        size = abs(gaps).max()  # So that no square overflows.
        scale = 2 * size * (gaps / size).std() if size else 1
        shown = tuple(str(value)[:40] for value in strays[:3])
        return cls(
            name, style, float(center), float(scale), len(known) < len(values), shown
        )

    def parts(self) -> Iterator[Part]:
        yield Part("numbers", self.name, (self.name,))
        if self.marks_missing:
            yield Part("categories", self.name, (f"{self.name} is missing",))

    def encode(self, table: Table) -> list[Any]:
        cells = table[self.name]
        if value := parsing.doubtful_fraction(cells, self.style):
            doubt = (
                f"{value!r} in column {self.name!r} was read as a fraction. If its "
                "mark separates thousands, remove it"
            )
            if self.style == ".":
                kinds = Argument("kinds", {self.name: "decimal-comma"})
                doubt = Message(doubt, ", or fit with ", kinds)
            warnings.warn(Message(doubt, "."), stacklevel=2)
        return self._columns(self._read(cells, parsing.NUMBER_STYLES))

    def describe(self) -> str:
        return "number" + ", with a decimal comma" * (self.style == ",") + self._gaps

    @property
    def _gaps(self) -> str:
        strays = (
            f" (such as {', '.join(map(repr, self.strays))})" if self.strays else ""
        )
        return f", with missing cells{strays}" if self.marks_missing else ""

    def _read(self, cells: Cells, styles: tuple[str, ...]) -> np.ndarray:
        """In the training data's style, unless another one reads more."""
        values, strays = parsing.read(cells, self.style)
        if strays and (others := parsing.best_readings(cells, styles)):
            is_clear = all(np.array_equal(o[1], others[0][1], True) for o in others)
            if is_clear and len(others[0][2]) < len(strays):
                style, other, strays = others[0]
                if (values != other)[~np.isnan(values)].any():
                    warnings.warn(
                        f"Column {self.name!r} was read by {self.style!r} in training, "
                        f"but these rows by {style!r}, which fits more of them and "
                        "changes some. Write them all as in training.",
                        stacklevel=2,
                    )
                values = other
        if new := [value for value in strays if str(value)[:40] not in self.strays]:
            warnings.warn(
                f"Column {self.name!r} was read as a {self.describe().split(',')[0]}, "
                f"but now holds {new[0]!r:.60}. Such cells count as missing.",
                stacklevel=2,
            )
        return values

    def _columns(self, values: np.ndarray) -> list[Any]:
        is_missing = np.isnan(values)
        with np.errstate(over="ignore"):
            scaled = np.nan_to_num((values - self.center) / self.scale)
        if (far := abs(scaled) > _LINEAR_RANGE).any():
            beyond = np.log1p(abs(scaled[far]) - _LINEAR_RANGE)
            scaled[far] = np.sign(scaled[far]) * (_LINEAR_RANGE + beyond)
        return [scaled[:, None], is_missing[:, None]][: 1 + self.marks_missing]

    def check_stored(self) -> None:
        stored.require(self.style in parsing.NUMBER_STYLES, "style is no number's.")


# For each cycle: its length, and its value from the seconds since 1970.
_CYCLES: dict[str, tuple[int, Any]] = {
    "weekday": (7, lambda seconds: (seconds // 86_400 + 3) % 7),
    "month": (12, lambda s: s.astype("M8[s]").astype("M8[M]").astype(int) % 12),
    "hour": (24, lambda seconds: seconds // 3_600 % 24),
}


@dataclasses.dataclass(frozen=True)
class Date(Number):
    """A date as a number, and its weekday, month and hour as categories, in UTC.

    Attributes:
        cycles: Those of the three that varied in the training data.
    """

    stored_as = "date"

    cycles: tuple[Annotated[str, stored.one_of(*_CYCLES)], ...]

    @classmethod
    def fit(cls, name: str, reading: parsing.Reading) -> "Date":
        """As for a number of seconds."""
        seconds = reading[1][~np.isnan(reading[1])].astype(np.int64)
        cycles = (cycle for cycle, (_, of) in _CYCLES.items() if np.ptp(of(seconds)))
        return cls(**vars(Number.fit(name, reading)), cycles=tuple(cycles))

    def parts(self) -> Iterator[Part]:
        yield from super().parts()
        for cycle in self.cycles:
            first, name = int(cycle != "hour"), f"{self.name} {cycle}"
            values = range(first, first + _CYCLES[cycle][0])
            yield Part("categories", name, tuple(f"{name}={value}" for value in values))

    def encode(self, table: Table) -> list[Any]:
        values = self._read(table[self.name], parsing.DATE_STYLES)
        seconds = np.nan_to_num(values).astype(np.int64)
        return self._columns(values) + [
            _one_hot(np.where(np.isnan(values), -1, of(seconds)), length)
            for length, of in map(_CYCLES.__getitem__, self.cycles)
        ]

    def describe(self) -> str:
        style = "" if self.style == parsing.DATE_STYLES[0] else f", as {self.style}"
        return f"date{style}{self._gaps}"

    def check_stored(self) -> None:
        stored.require(self.style not in parsing.NUMBER_STYLES, "style is no date's.")
