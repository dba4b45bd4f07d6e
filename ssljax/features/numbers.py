"""Reading numbers as people write them.

`scan` finds what a cell says by itself, and a `NumberFormat` holds what its column
settled. Saved models rely on both: they may come to read a cell that they refused, but
never give a cell another value.
"""

import dataclasses
import datetime
import functools
import math
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ssljax._base import stored
from ssljax._base.messages import Argument, Message
from ssljax._base.values import MISSING_AS_TYPED
from ssljax.features import dates, units
from ssljax.features.units import CLOCK, CURRENCY

_LONGEST = 64
_SIGN = re.compile(rf"\s*({CURRENCY.pattern}|%)\s*")
_SUFFIX = re.compile(r"(?<=1)\s*(°?[^\W\d_]+(/[^\W\d_]+)?)(?=\)?$)")
_ACCOUNTANTS_ZERO = re.compile(rf"({CURRENCY.pattern})\s*-|-\s*({CURRENCY.pattern})")
_NUMBER = re.compile(
    r"""(?P<before>[^\d.,]*)
    (?: (?P<doubtful> [1-9]\d{0,2} [.,] \d{3} )
      | (?P<plain>    (?: \d+ (?:[.,]\d*)? | [.,]\d+ ) (?:[eE][+-]?\d+)? )
      | (?P<grouped>  (?!0)\d{1,3} (?P<between>[.,'’ ]) (?:\d{2,3}(?P=between))* \d{3}
                      (?: (?!(?P=between)) (?P<mark>[.,]) \d* )? )
    )(?P<after>[^\d.,]*)""",
    re.VERBOSE,
)
_OTHER_MARK = {".": ",", ",": "."}


class Numeral(NamedTuple):
    """What a cell says by itself.

    Attributes:
        value: Without its unit, and with a doubtful mark as a decimal one. NaN if the
            cell says that it has none.
        unit: Such as `"%"`, `"$"`, `"kg"` or `CLOCK`.
        decimal_mark: The one that its writer uses, if the cell shows that.
        doubtful_mark: One that could be decimal or separate thousands, as in "1,375".
    """

    value: float
    unit: str = ""
    decimal_mark: str = ""
    doubtful_mark: str = ""


def scan(cell: object) -> Numeral | None:
    """`None` if the cell is no number."""
    if isinstance(cell, str):
        return _scan_text(cell.strip())
    if isinstance(cell, datetime.time):
        return Numeral(3600 * cell.hour + 60 * cell.minute + cell.second)
    if isinstance(cell, datetime.timedelta):
        return Numeral(cell.total_seconds())
    try:
        return Numeral(float(cell)) if hasattr(cell, "__float__") else None
    except (OverflowError, TypeError, ValueError):
        return None


def _scan_text(text: str) -> Numeral | None:
    if len(text) > _LONGEST:
        return None
    text = unicodedata.normalize("NFKC", text)
    if not (found := _NUMBER.fullmatch(text)):
        if zero := _ACCOUNTANTS_ZERO.fullmatch(text):
            return Numeral(0, units.spelled(zero[1] or zero[2]))
        text = text.casefold()
        if text in MISSING_AS_TYPED or text.lstrip("+-−") in ("inf", "infinity"):
            return Numeral(math.nan)
        seconds = dates.clock_seconds(text)
        return None if seconds is None else Numeral(seconds, CLOCK)
    before, doubtful, plain, grouped, between, mark, after = found.groups()
    if not (meaning := _factor_and_unit(before, after)):
        return None
    factor, unit = meaning
    if doubtful:
        return Numeral(
            factor * float(doubtful.replace(",", ".")), unit, "", doubtful[-4]
        )
    if grouped:
        plain, mark = grouped.replace(between, ""), mark or _OTHER_MARK.get(between, "")
    else:
        mark = "." if "." in plain else "," if "," in plain else ""
    return Numeral(factor * float(plain.replace(",", ".")), unit, mark)


@functools.lru_cache(maxsize=256)
def _factor_and_unit(before: str, after: str) -> tuple[float, str] | None:
    """From what stands around the digits; `None` if that is anything else."""
    text, unit, size = re.sub("[−–]", "-", f"{before}1{after}"), "", 1.0
    if found := _SIGN.search(text):
        text, unit = text[: found.start()] + text[found.end() :], found[1]
    if found := _SUFFIX.search(text):
        text = text[: found.start()] + text[found.end() :]
        if multiplier := units.multiplier(found[1], is_money=unit not in ("", "%")):
            size = multiplier
        elif not unit:
            unit = found[1]
        elif units.spelled(unit) != units.spelled(found[1]):  # As in "$5 USD".
            return None
    sign = {"1": 1, "+1": 1, "-1": -1, "1-": -1, "(1)": -1}.get(text)
    return (sign * size, units.spelled(unit)) if sign else None


@dataclasses.dataclass(frozen=True)
class NumberFormat:
    """What a column's numbers mean, where a cell does not say.

    Attributes:
        decimal_marks: The marks that are decimal in "1.375" and "1,375", with the
            column's own first.
        thousands_marks: Those that separate thousands there. Any other is refused.
        unit: That of the values. A cell may bear it, another of the same quantity, or a
            percent sign. Empty for any currency.
        hundred_percent: The value of "100%"; `None` refuses the sign.
        largest_bare: In a column of percentages, a number without the sign is a
            fraction up to this size. A larger one is refused.
        is_mixed: Whether the training cells had both decimal marks, so that a cell
            with the other one casts no doubt on the rest.
    """

    stored_as = "number_format"

    decimal_marks: str
    thousands_marks: str
    unit: str = ""
    hundred_percent: stored.Positive | None = None
    largest_bare: float | None = None
    is_mixed: bool = False

    def read(self, cells: Sequence[object], name: str) -> list[float | None]:
        """Each value: NaN if the cell says that it has none, `None` if it is no number.

        Raises:
            ValueError: If a cell could mean two things.
        """
        numerals = list(map(scan, cells))
        if not self.is_mixed and (pair := self.clash(numerals)):
            doubtful, other = (cells[position] for position in pair)
            raise ValueError(
                f"Column {name!r} holds {other!r}, whose marks are not those of the "
                f"training data, so {doubtful!r} could mean two things. Write its "
                "numbers as in training."
            )
        return [
            numeral and self.value(numeral, cell, name)
            for numeral, cell in zip(numerals, cells, strict=True)
        ]

    def read_array(self, values: np.ndarray, name: str) -> np.ndarray:
        """As `read`, for cells that are stored as numbers."""
        if self.largest_bare is not None:
            self.read(values[abs(values) > self.largest_bare].tolist(), name)
        return values

    def clash(self, numerals: Sequence[Numeral | None]) -> tuple[int, int] | None:
        """The positions of a doubtful cell, and of one that belies how it is read."""
        doubtful = [numeral and numeral.doubtful_mark for numeral in numerals]
        for mark in filter(doubtful.__contains__, _OTHER_MARK):
            shown = [numeral and numeral.decimal_mark for numeral in numerals]
            contrary = _OTHER_MARK[mark] if mark in self.decimal_marks else mark
            if contrary in shown:
                return doubtful.index(mark), shown.index(contrary)
        return None

    def describe(self) -> str:
        """For `print(data)`."""
        if self.unit == CLOCK:
            return "number of seconds, from a time"
        unit = f" in {self.unit}" if self.unit else ""
        has_comma = self.decimal_marks.startswith(",")
        return f"number{unit}" + ", with a decimal comma" * has_comma

    def value(self, numeral: Numeral, cell: object, name: str) -> float | None:
        """As `read`, for one cell that has been scanned."""
        value, unit, _, mark = numeral
        if mark and mark in self.thousands_marks:
            value = round(1000 * value)
        elif mark and mark not in self.decimal_marks:
            raise doubtful_mark(name, cell, mark)
        if unit == "%":
            if self.hundred_percent is None:
                raise ValueError(
                    f"Column {name!r} holds {cell!r} where other numbers have no "
                    f"percent sign, so it could be {value:g} or {value / 100:g}. Write "
                    "it as the others are written."
                )
            return value / (100 / self.hundred_percent)
        if unit:
            if not self.unit:
                return value if CURRENCY.fullmatch(unit) else None
            ratio = units.ratio(unit, self.unit)
            return None if ratio is None else ratio * value
        if self.largest_bare is not None and self.largest_bare < abs(value) < math.inf:
            raise ValueError(
                f"Column {name!r} holds {cell!r} where other numbers have a percent "
                f"sign, so it could be {value:g}% or {100 * value:g}%. Add the sign."
            )
        return value


def doubtful_mark(name: str, cell: object, mark: str) -> ValueError:
    """The refusal of a cell such as "1.200", in a column that does not explain it."""
    kinds = ("number", "decimal-comma")[:: 1 if mark == "." else -1]
    return ValueError(
        Message(
            f"Column {name!r} holds {cell!r}, which could be a fraction or thousands. ",
            "Fit with ",
            Argument("kinds", {name: kinds[0]}),
            " for a fraction, or with ",
            Argument("kinds", {name: kinds[1]}),
            " for thousands.",
        )
    )
