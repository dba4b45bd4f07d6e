"""Guessing, from all of a column's training cells, how they are written.

A model keeps the format that comes out, so a change here changes no saved model.
"""

import collections
import dataclasses
import datetime
import decimal
import itertools
import math
import re
from collections.abc import Iterable, Sequence

import numpy as np

from ssljax._base.messages import Argument, Message
from ssljax._base.values import MISSING_AS_TYPED
from ssljax.features import dates, numbers, units
from ssljax.features.dates import DateFormat, Stamp
from ssljax.features.numbers import NumberFormat, Numeral

MANY_VALUES = 20
"""Over so many different numbers measure something, whatever else is in the column."""

# Cells that are rarer than one in so many may be slips, and settle nothing.
_CELLS_PER_SLIP = 20
# A column that stays below this has no use for a thousands mark.
_SMALL = 100
# How far past the largest percentage a number without the sign is still a fraction.
_BARE_REACH = 3
_SEPARATORS = "./-"
_CODES = re.compile(r"(0|[1-9]\d?)(\s*[,;|]\s*(0|[1-9]\d?))*")
CODE_SEPARATORS = ",;|"
_QUARTERS = 4
_SEASON = re.compile(r"\d\d(\d\d)[-/](\d\d)")
_ROWS_PER_CODE = 5  # Measurements repeat less often.
_CODES_PER_LIST = 4  # With fewer lists, these are slips in a column of numbers.


def allowed_units(numerals: Sequence[Numeral | None], is_asked: bool) -> set[str]:
    """The units that the column's numbers may bear. A cell with another is no number.

    Digits before a word or a colon are more often a code, so these must measure one
    thing. One capital, as in "12A", is no unit unless the user asks for numbers.
    """
    counts = collections.Counter(n.unit for n in numerals if n and n.unit)
    signs = {u for u in counts if u == "%" or units.CURRENCY.fullmatch(u)}
    if _common_unit(counts) is None and counts:  # A few slips do not spoil the rest.
        usual = max(counts, key=lambda unit: (counts[unit], unit))
        alike = {u: n for u, n in counts.items() if units.ratio(u, usual) or u in signs}
        if _CELLS_PER_SLIP * (counts.total() - sum(alike.values())) <= counts.total():
            counts = collections.Counter(alike)
    is_likely = counts.total() > MANY_VALUES and not re.fullmatch("[A-Z]", min(counts))
    is_clear = (is_asked or is_likely) and _common_unit(counts) is not None
    return {"", *(counts if is_clear else signs)}


def _common_unit(counts: collections.Counter[str]) -> str | None:
    """The commonest unit to which all can be converted. "m" has two meanings."""
    ranked = sorted(counts, key=lambda unit: (unit == "m", -counts[unit], unit))
    fits = (u for u in ranked if all(units.ratio(other, u) for other in counts))
    return next(fits, None)


def number_format(
    name: str, numerals: dict[object, Numeral], sizes: np.ndarray, kind: str | None
) -> NumberFormat:
    """The format of a column of numbers.

    Args:
        name: The column's.
        numerals: Its different cells that are numbers, unless it is stored as numbers.
        sizes: Their absolute values, or those of all its cells that have one.
        kind: The user's choice.
    """
    counts = collections.Counter(n.unit for n in numerals.values() if n.unit)
    common = _common_unit(counts)
    found = [common] if common else sorted(counts)
    if found[1:] and kind is None:
        raise ValueError(
            Message(
                f"Column {name!r} holds numbers in both {found[0]} and {found[1]}. ",
                "Convert them, or pass ",
                Argument("kinds", {name: "number"}),
                " to take them as they stand.",
            )
        )
    marks = _marks(name, numerals, sizes, kind)
    if found[1:]:
        format = NumberFormat(*marks, hundred_percent=100.0)
    elif found == ["%"]:
        has_sign = np.array([numeral.unit == "%" for numeral in numerals.values()])
        format = NumberFormat(*marks, "%", *_percent(sizes[has_sign], sizes[~has_sign]))
    elif found:
        format = NumberFormat(*marks, found[0])
    elif any(isinstance(c, datetime.time | datetime.timedelta) for c in numerals):
        format = NumberFormat(*marks, units.CLOCK)
    else:
        format = NumberFormat(*marks, hundred_percent=_hundred_percent(sizes))
    is_mixed = format.clash(list(numerals.values())) is not None
    return dataclasses.replace(format, is_mixed=is_mixed)


def _marks(
    name: str, numerals: dict[object, Numeral], sizes: np.ndarray, kind: str | None
) -> tuple[str, str]:
    """The decimal marks and the thousands marks."""
    shown = collections.Counter(n.decimal_mark for n in numerals.values())
    doubtful = {n.doubtful_mark: cell for cell, n in numerals.items()}
    doubtful.pop("", None)
    has_comma = kind == "decimal-comma" or shown[","] > shown["."]
    mark, other = (",", ".") if has_comma else (".", ",")
    if doubtful:
        is_split = _CELLS_PER_SLIP * shown[other] > shown[mark]
        if is_split or (mark in doubtful and _may_be_thousands(numerals, mark)):
            if kind is None:
                asked = mark if mark in doubtful else other
                raise numbers.doubtful_mark(name, doubtful[asked], asked)
            if kind == "number":
                return ".", ","
    if kind is not None or other in doubtful:
        return mark, other
    # The training cells do not show what the other mark will mean in later ones.
    if sizes.max() < _SMALL:
        has_thousandths = not np.allclose(sizes, sizes.round(2), rtol=1e-6, atol=0)
        return (mark + other, "") if has_thousandths else (mark, other)
    is_whole = not shown[mark] and (sizes == sizes.round()).all()
    return ("", other) if is_whole else (mark, other)


def _may_be_thousands(numerals: dict[object, Numeral], mark: str) -> bool:
    """Whether the cells that speak for a decimal mark are too weak to settle it."""
    shown = [str(cell) for cell, n in numerals.items() if n.decimal_mark == mark]
    doubtful = [n.value for n in numerals.values() if n.doubtful_mark == mark]
    if len(shown) >= len(doubtful) or any(re.search(r"[.,]\d{3}", c) for c in shown):
        return False
    if mark == ".":  # It is decimal by custom, unless "950" stands beside "1.200".
        bare = [n for n in numerals.values() if not n.decimal_mark + n.doubtful_mark]
        if not 0 < max((abs(numeral.value) for numeral in bare), default=0) < 1000:
            return False
    # Whoever writes one and a half as "1,5" does not write "1,250".
    has_end_zero = any(round(1000 * value) % 10 == 0 for value in doubtful)
    return has_end_zero or len(doubtful) > _CELLS_PER_SLIP * len(shown)


def _hundred_percent(sizes: np.ndarray) -> float | None:
    """What 100% is among numbers that have no sign, if they show it."""
    if sizes.max() <= 1:
        return 1.0
    return 100.0 if sizes.max() <= 100 and sizes.mean() >= 5 else None


def _percent(signed: np.ndarray, bare: np.ndarray) -> tuple[float | None, float | None]:
    """The value of 100%, and the largest number that may lack the sign."""
    bare = bare[bare > 0]
    if len(bare) >= len(signed):
        return _hundred_percent(bare), None
    if len(bare) and np.median(bare) > np.median(signed) / 10:  # The sign was left out.
        return 100.0, None
    # Rounded up, so that the model keeps no row's value.
    rounding = decimal.Context(2, decimal.ROUND_UP)
    largest = float(rounding.create_decimal(str(signed.max())) / 100)
    # A bare 1 or 2 is likelier a percentage without its sign than a new high.
    return 1.0, max(largest, min(_BARE_REACH * largest, math.nextafter(1, 0)))


def asked_date_format(name: str, pattern: str) -> DateFormat:
    """What the user's pattern settles. It is kept only if its order is not enough."""
    probe = datetime.datetime(2001, 2, 3, 16, 5, 6, tzinfo=datetime.UTC)
    try:
        cell = probe.strftime(pattern)
        meant = dates.scan(datetime.datetime.strptime(cell, pattern))
    except (ValueError, re.error) as error:
        raise ValueError(
            f"Column {name!r} cannot be read as {pattern!r}, which is no format that "
            "Python's strptime takes."
        ) from error
    order = re.match(r"%([dm]).%[dm].%[yY]", pattern)
    month_first = order and (_SEPARATORS if order[1] == "m" else "")
    format, found = DateFormat(*_separators(month_first)), dates.scan(cell)
    is_enough = found and meant and format.unix_time(found) == format.unix_time(meant)
    return format if is_enough else dataclasses.replace(format, pattern=pattern)


def date_format(
    name: str, stamps: dict[object, Stamp], asked: DateFormat | None
) -> DateFormat:
    """The format of a column, from its different cells that are dates."""
    month_first = _order_shown(stamps.values())
    if asked is None:
        _refuse_year_first(name, stamps)
    elif _is_belied(asked, month_first):
        raise ValueError(
            Message(
                f"The dates in column {name!r} have the ",
                f"{'month' if month_first else 'day'} first. Correct its format in ",
                Argument("kinds"),
                ".",
            )
        )
    zones = collections.Counter(stamp.zone for stamp in stamps.values())
    offsets = [zone for zone, _ in zones.most_common() if not isinstance(zone, str)]
    names = sorted(zone for zone in zones if zone and isinstance(zone, str))
    if names and offsets:
        raise ValueError(
            f"Column {name!r} holds times in {names[0].upper()}, which names no one "
            "zone, among others. Write its offset instead, as in +05:30."
        )
    format = asked or DateFormat()
    if month_first is not None and "/" not in format.day_first + format.month_first:
        format = DateFormat(*_separators(month_first), pattern=format.pattern)
    return dataclasses.replace(
        format,
        first_year=_first_year({s.year for s in stamps.values() if s.lacks_century}),
        offset=int(offsets[0]) if offsets else 0,
        local_zones=tuple(names),
        is_mixed=format.clash(list(stamps.values())) is not None,
    )


def _separators(month_first: str | None) -> tuple[str, str]:
    """Those that put the day first, as points do by custom, and the month."""
    if month_first is None:
        return ".", ""
    return "".join(s for s in _SEPARATORS if s not in month_first), month_first


def _order_shown(stamps: Iterable[Stamp]) -> str | None:
    """The separators that put the month first; `None` if the cells leave that open."""
    days = {(s.day, s.month, s.year, s.separator) for s in stamps if s.separator}
    day_first = sum(first > 12 for first, *_ in days)
    month_first = [separator for _, second, _, separator in days if second > 12]
    if days and not (day_first or month_first):
        firsts, seconds, years, separators = map(set, zip(*days, strict=True))
        # The first of each month, and not the first days of several Januaries.
        if (
            len(years) > 1
            and len(firsts | seconds) >= _QUARTERS
            and {1} in (firsts, seconds)
        ):
            return "" if firsts == {1} else _SEPARATORS if "." in separators else "/-"
    less, more = sorted([day_first, len(month_first)])
    if _CELLS_PER_SLIP * less >= more or _CELLS_PER_SLIP * more < len(days):
        return None
    if day_first == more:
        return ""
    return _SEPARATORS if "." in month_first else "/-"


def _is_belied(asked: DateFormat, month_first: str | None) -> bool:
    if month_first is None:
        return False
    return "/" in (asked.day_first if month_first else asked.month_first)


def _refuse_year_first(name: str, stamps: dict[object, Stamp]) -> None:
    """Dates such as "24/03/12", whose first number varies much less than their last."""
    short = {cell: s for cell, s in stamps.items() if s.separator and s.lacks_century}
    firsts, lasts = {s.day for s in short.values()}, {s.year for s in short.values()}
    if short and min(firsts) > 12 and max(lasts) <= 31 and len(lasts) > 2 * len(firsts):
        cell, stamp = short.popitem()
        raise ValueError(
            Message(
                f"Column {name!r} holds {cell!r}, whose year could come first or ",
                "last. Give its format, as in ",
                Argument("kinds", {name: stamp.separator.join(["%y", "%m", "%d"])}),
                ".",
            )
        )


def _first_year(short_years: set[int]) -> int:
    """That of POSIX, unless it would put a century between 68 and 69."""
    years = sorted(short_years)
    if not (short_years & {*range(59, 69)} and short_years & {*range(69, 79)}):
        return DateFormat.first_year
    pairs = itertools.pairwise([years[-1] - 100, *years])
    gap, first = max((later - earlier, later) for earlier, later in pairs)
    return 1900 + first - gap // 2 if gap > 1 else DateFormat.first_year


def are_lists_of_codes(values: Sequence[object], num_rows: int) -> bool:
    """Whether cells such as "1,3" list the boxes that were ticked in a survey."""
    if not all(_CODES.fullmatch(str(v).strip()) or says_none(v) for v in values):
        return False
    cells = [str(value) for value in values if not says_none(value)]
    lists = [[*map(int, re.findall(r"\d+", cell))] for cell in cells]
    several = [codes for codes in lists if codes[1:]]
    alone = {codes[0] for codes in lists if not codes[1:]}
    if not several or len(alone) > _CODES_PER_LIST * len(several):
        return False
    if any(len({*codes}) < len(codes) for codes in several):
        return False
    if not all(map(numbers.scan, cells)):
        return True
    # Each could be a number with a decimal comma, as ratings of "3,5" are.
    if all(last == 5 for _, last in several):
        return False
    if all(a < b and {a, b} <= alone for a, b in several):
        return True
    # Boxes count up from 1, and the same ones stand before a comma and after it.
    boxes, highest = set[int]().union(*lists), max(codes[0] for codes in lists)
    count_up = boxes == {*range(1, len(boxes) + 1)} and len(boxes) <= highest + 1
    return count_up and num_rows >= _ROWS_PER_CODE * len(lists)


def are_seasons(values: Sequence[object]) -> bool:
    """Whether cells such as "2005-06" each span two years, and name no month."""
    found = (_SEASON.fullmatch(str(v).strip()) for v in values if not says_none(v))
    return all(f and (int(f[1]) + 1) % 100 == int(f[2]) for f in found)


def are_padded_codes(values: Sequence[object], num_rows: int) -> bool:
    """Whether they repeat, and have one length by zeros before, as in "02134"."""
    if num_rows < _ROWS_PER_CODE * len(values):
        return False
    texts = [str(value).strip() for value in values]
    if not any(text[:1] == "0" and text[2:].isdigit() for text in texts):
        return False
    texts = [text for text in texts if not says_none(text)]
    return all(text.isdigit() and len(text) == len(texts[0]) for text in texts)


def says_none(value: object) -> bool:
    """Whether a cell is a mark such as "N/A"."""
    return str(value).strip().casefold() in MISSING_AS_TYPED
