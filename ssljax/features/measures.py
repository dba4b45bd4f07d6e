"""Readers of numbers and dates."""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated

import numpy as np

from ssljax._base import stored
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
from ssljax.features.dates import DateFormat
from ssljax.features.numbers import NumberFormat

# Past so many standard deviations a number grows only as its logarithm does.
_LINEAR_RANGE = 5.0
_NO_VALUE = re.compile(
    r"\(?(unknown|missing|blank|not available)\)?|[.–—]|nat|#[a-z/0]+[!?]"
)
_STRAY_LENGTH = 40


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
    typical = known[stand_in_rows(len(known))].clip(low, high) / scale - center / scale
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
            one_hot(np.where(np.isnan(values), -1, of(seconds)), length)
            for length, of in map(_CYCLES.__getitem__, self.cycles)
        ]
