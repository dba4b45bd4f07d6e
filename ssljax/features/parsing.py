"""Numbers, dates and categories, as people store and type them."""

import datetime
import decimal
import functools
import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from ssljax._base.values import (
    MISSING_AS_TYPED,
)
from ssljax.features.cells import Cells

NUMBER_STYLES = ".", ","
"""The decimal marks. Where both fit a column, as they fit "1,234", the first wins."""

_DAYS = (
    *(f"%d{s}%m{s}%{y}" for s in "/-." for y in "Yy"),
    *(f"%m{s}%d{s}%{y}" for s in "/-" for y in "Yy"),
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d-%b-%Y", "%d-%b-%y"),
    *("%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
)
_TIMES = "", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"
DATE_STYLES = "ISO 8601", *(day + time for time in _TIMES for day in _DAYS)

# A style must read this share of a column's filled cells. The rest count as missing.
_ENOUGH = 0.9
_SAMPLE = 50
_LONGEST = 64  # No number or date has more characters.
_NUMBER = {
    mark: re.compile(
        rf"[+-]?((?!0)\d{{1,3}}([{other} '’]\d{{2,3}})*[{other} '’]\d{{3}}|\d*)"
        rf"([{mark}]\d*)?([eE][+-]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_ORNAMENTS = re.compile(r"\s*[$€£¥₹%]\s*")
_DIGIT = re.compile(r"\d")
_LIKE_A_DATE = re.compile(r"\d[-/., ]+\w+[-/., ]+\d|\d, \d{4}")
_EPOCH = datetime.datetime(1970, 1, 1)


def parse(value: Any, style: str) -> float | None:
    """A number, or a date's Unix time; NaN if missing, and `None` if unreadable."""
    if isinstance(value, str):
        value = value.strip()
        if value.casefold() in MISSING_AS_TYPED:
            return math.nan
        if len(value) > _LONGEST:
            return None
    try:
        return _number(value, style) if style in NUMBER_STYLES else _date(value, style)
    except (OverflowError, TypeError, ValueError, re.error):  # The last: a bad format.
        return None


def _number(value: Any, mark: str) -> float | None:
    if isinstance(value, datetime.time):
        return 3600 * value.hour + 60 * value.minute + value.second
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if not isinstance(value, str):
        return float(value)
    text = _ORNAMENTS.sub("", unicodedata.normalize("NFKC", value)).replace("−", "-")
    if text[:1] + text[-1:] == "()":
        text = "-" + text[1:-1]
    if not _NUMBER[mark].fullmatch(text):
        return math.nan if text.lower().lstrip("+-") in ("inf", "infinity") else None
    return float(text.translate(_plain_digits(mark)))


@functools.cache
def _plain_digits(mark: str) -> dict[int, Any]:
    return str.maketrans(dict.fromkeys(".,'’ ") | {mark: "."})


def _date(value: Any, style: str) -> float | None:
    if isinstance(value, int | float) and value % 1 == 0:  # Such as 20240131.
        value = str(int(value))
    if isinstance(value, str):
        if style != DATE_STYLES[0]:
            value = datetime.datetime.strptime(value, style)
        elif value[4:5] == "-":
            value = datetime.datetime.fromisoformat(value.removesuffix(" UTC"))
    if not isinstance(value, datetime.date):
        return None
    if not isinstance(value, datetime.datetime):
        return (value - _EPOCH.date()).total_seconds()
    offset = value.utcoffset() or datetime.timedelta()
    return (datetime.datetime(*value.timetuple()[:6]) - _EPOCH - offset).total_seconds()


def read(cells: Cells, style: str) -> tuple[np.ndarray, list[Any]]:
    """Each row's value in float64, NaN where it has none; and the unreadable values."""
    if cells.are_numbers and style in NUMBER_STYLES:
        values, strays = cells.raw.astype(float), []
    else:
        parsed = [parse(value, style) for value in cells.distinct[0]]
        values = cells.lookup([math.nan if v is None else v for v in parsed], math.nan)
        strays = [
            v for v, p in zip(cells.distinct[0], parsed, strict=True) if p is None
        ]
    return np.where(np.isfinite(values), values, np.nan), strays


Reading = tuple[str, np.ndarray, list[Any]]


def best_readings(cells: Cells, styles: Sequence[str]) -> list[Reading]:
    """The styles that read the most, each with the result of `read`, in their order."""
    values, codes = cells.distinct
    filled = codes[codes >= 0]
    # Of the rows and of the values: either may be mostly words in a column of numbers.
    by_row = [values[code] for code in filled[:: len(filled) // _SAMPLE + 1]]
    samples = by_row, values[:: len(values) // _SAMPLE + 1]
    if all(type(value) is str for value in samples[1]):
        # Trying every style is slow, and most columns plainly fit none.
        sign = _LIKE_A_DATE if styles is DATE_STYLES else _DIGIT
        styles = styles if any(map(sign.search, samples[1])) else ()
    found: list[Reading] = []
    for style in styles:
        if any(_reads_half(sample, style) for sample in samples):
            found.append((style, *read(cells, style)))
            if style == styles[0] and not found[0][2]:
                break
    fewest = min((len(strays) for *_, strays in found), default=0)
    return [reading for reading in found if len(reading[2]) == fewest]


def _reads_half(sample: list[Any], style: str) -> bool:
    if all(parse(value, style) is None for value in sample[:: len(sample) // 8 + 1]):
        return False
    return 2 * sum(parse(value, style) is None for value in sample) <= len(sample)


def doubtful_fraction(cells: Cells, mark: str) -> str | None:
    """A value such as "1.200", if all the rest are like it or whole, and some whole."""
    doubtful, has_whole = None, False
    for value in () if cells.are_numbers else cells.distinct[0]:
        if not isinstance(value, str):
            return None
        text = _ORNAMENTS.sub("", value).strip().lstrip("+-")
        if re.fullmatch(rf"[1-9]\d{{0,2}}[{mark}]\d{{3}}", text):
            doubtful = doubtful or value
        elif text.isdigit():
            if len(text) > 3:
                return None
            has_whole = True
        elif re.search(r"[.,]\d", text):
            return None
    return doubtful if has_whole else None


def is_enough(cells: Cells, reading: Reading) -> bool:
    """Whether a reading leaves few enough cells unread to be the column's own."""
    _, parsed, strays = reading
    unread = set(strays)
    count = cells.lookup([value in unread for value in cells.distinct[0]], False).sum()
    known = parsed[~np.isnan(parsed)]
    # A few words among many different numbers mark "no value", however common they are.
    is_mark = 0 < len(unread) <= 3 and len(np.unique(known)) > 20
    return bool(len(known)) and (
        is_mark or len(known) >= _ENOUGH * (len(known) + count)
    )


def category(value: Any) -> str:
    """One spelling for 3, 3.0 and "3", for True and "TRUE", for "Red" and " red"."""
    text = " ".join(unicodedata.normalize("NFKC", str(value)).casefold().split())
    if len(text) <= _LONGEST and re.fullmatch(r"[+-]?\d+(\.\d*)?", text):
        return f"{decimal.Decimal(text).normalize(decimal.Context(_LONGEST)):f}"
    return text
