"""Reading dates and times as people and programs write them.

`scan` finds what a cell says by itself, and a `DateFormat` holds what its column
settled. Saved models rely on both: they may come to read a cell that they refused, but
never give a cell another value. Neither depends on the machine's date, zone or locale,
unless the user's own pattern does.
"""

import contextlib
import dataclasses
import datetime
import functools
import math
import operator
import re
import zoneinfo
from collections.abc import Sequence
from typing import Annotated, NamedTuple

from ssljax._base import stored
from ssljax._base.messages import Argument, Message
from ssljax._base.values import MISSING_AS_TYPED

# English, German, French, Spanish, Portuguese, Italian and Dutch.
_MONTH_NAMES = (
    "january januar jänner janvier enero janeiro gennaio januari",
    "february februar février febrero fevereiro febbraio februari",
    "march märz mrz mars marzo março maart mrt",
    "april avril abril aprile",
    "may mai mayo maio maggio mei",
    "june juni juin junio junho giugno",
    "july juli juillet julio julho luglio",
    "august août agosto augustus",
    "september septembre septiembre setembro settembre",
    "october oktober octobre octubre outubro ottobre",
    "november novembre noviembre novembro",
    "december dezember décembre diciembre dezembro dicembre",
)
_MONTHS = {
    name[:length]: number
    for number, names in enumerate(_MONTH_NAMES, 1)
    for name in names.split()
    for length in (3, 4, len(name))
    if name[:length] != "jui"
}
# Hours east of UTC. Names that several zones share, such as IST, are not among them.
ZONES = {
    **{"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "bst": 1, "cet": 1, "cest": 2},
    **{"eet": 2, "eest": 3, "msk": 3, "sgt": 8, "hkt": 8, "jst": 9, "kst": 9},
    **{"awst": 8, "acst": 9.5, "acdt": 10.5, "aest": 10, "aedt": 11, "nzst": 12},
    **{"nzdt": 13, "hst": -10, "akst": -9, "akdt": -8, "pst": -8, "pdt": -7},
    **{"mst": -7, "mdt": -6, "cst": -6, "cdt": -5, "est": -5, "edt": -4},
}

_CLOCK = (
    r"(?P<hour>\d{1,2}):(?P<minute>\d{1,2})(:(?P<second>\d{1,2})([.,]\d+)?)?"
    r"( ?(?P<half>[ap])\.?m\b\.?)?"
)
_HOURS = r"( (uhr|hrs?|h)\b)?"
_ZONE = r"( ?\(?(?!oct|sept)(?P<zone>z|utc|msk|[a-z]{1,4}t)(?![a-z])\)?)?"
_OFFSET = r"( ?(?P<east>[+-]\d{1,2}?)(:?(?P<more>\d\d))?(?!\d)( \(.*\)| [a-z]{3,5})?)?"
_TIME = re.compile(
    rf"(^|,? (at |um |à |[-@|] )?|[t:_]){_CLOCK}{_HOURS}{_ZONE}{_OFFSET}"
)
# Each with its usual form: "9.05.30" or "9h05" after a day, "9 pm", and a camera's day.
_RESPELLINGS = [
    (re.compile(pattern), usual)
    for pattern, usual in (
        (r"(\d,?[ _t]\d\d?)([-.])(\d\d)\2(\d\d)(?!\d)", r"\1:\3:\4"),
        (r"(\d,?[ _t]\d\d?)[.h](\d\d)(?![\d.:])", r"\1:\2"),
        (r"( \d\d?) ?([ap]m)\b", r"\1:00\2"),
        (r"^(\d{4}):(\d\d):(\d\d)", r"\1-\2-\3"),
    )
]

_PLACE = re.compile(r"(?<=[\dZM])(?: |\[)([A-Z][a-z]+(?:/[A-Z][\w-]+){1,2})\]?$")

_WEEKDAY = r"((mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_DAY, _YEAR = r"(?P<day>\d{1,2})", r"(?P<year>\d{4}|\d\d)"
_NAME, _ORDINAL = r"(?P<month>[^\W\d_]{3,10})\.?", r"(st|nd|rd|th|er|\.)?"
_LONG_YEAR = r"(?P<year>(19|20)\d\d)"
_DAYS = [
    re.compile(_WEEKDAY + pattern)
    for pattern in (
        rf"{_DAY}(?P<separator>[-/.]) ?(?P<month>\d\d?)(?P=separator) ?{_YEAR}",
        rf"(?P<year>\d{{4}})[-/.年년] ?(?P<month>\d\d?|[a-z]{{3}})[-/.月월] ?"
        rf"{_DAY}[.日일]?",
        rf"{_LONG_YEAR} {_NAME} {_DAY}",
        rf"{_DAY}{_ORDINAL}( of | de |[-/ ])?{_NAME}(,| de)?[-/ ]?{_YEAR}",
        rf"{_NAME}[-/ ]{_DAY}{_ORDINAL},?[-/ ]{_YEAR}",
        rf"{_LONG_YEAR}[-/](?P<month>\d\d)",
        rf"(?P<month>\d\d)/{_LONG_YEAR}",
        rf"{_NAME},?[-/ ]{_LONG_YEAR}",
    )
]
_DAYS_AND_CLOCK = re.compile(r"(?P<days>\d{1,6}) days?,? (?P<clock>.*)")
_SPAN = re.compile(
    " ?".join(rf"(?:(\d{{1,6}}) ?{u})?" for u in ("w", "d", "h", "m(?:in)?", "s"))
)
_SPAN_SECONDS = 604_800, 86_400, 3600, 60, 1
_LONGEST = 100
_EPOCH = datetime.date(1970, 1, 1).toordinal()


class Stamp(NamedTuple):
    """What a cell says by itself.

    Attributes:
        seconds: Since midnight.
        zone: Seconds east of UTC, or a name that is not in `ZONES`, or `""`.
        separator: That of a date such as "03/11/2024". Its `day` and `month` are then
            the first and the second number, whichever they mean.
        lacks_century: Whether the year has only two digits.
    """

    year: int
    month: int
    day: int
    seconds: float = 0
    zone: float | str = ""
    separator: str = ""
    lacks_century: bool = False

    @property
    def is_doubtful(self) -> bool:
        """Whether its day and its month could be the other way round."""
        return bool(self.separator) and 12 >= self.day != self.month <= 12


NO_DATE = Stamp(1, 1, 1, math.nan)
"""For a cell which says that it has no value."""


def scan(cell: object, pattern: str = "") -> Stamp | None:
    """`None` if the cell is no date. A `pattern` for `strptime` is tried first."""
    if not isinstance(cell, str):
        if isinstance(cell, datetime.date):
            return _stamp_of(cell)
        if isinstance(cell, int | float) and cell % 1 == 0:  # Such as 20240131.
            return scan(str(int(cell)), pattern)
        start = getattr(cell, "start_time", None)  # Of a period of pandas.
        return None if start is None else scan(start)
    if len(text := cell.strip()) > _LONGEST:
        return None
    if pattern:
        with contextlib.suppress(ValueError, re.error):
            return _stamp_of(datetime.datetime.strptime(text, pattern))
    if place := _PLACE.search(text):
        return _scan_in_place(text[: place.start()], place[1])
    if text[4:5] == "-" or text[8:9] == "T":
        try:
            return _stamp_of(datetime.datetime.fromisoformat(text))
        except ValueError:
            pass
    text = " ".join(text.casefold().split())
    if text in MISSING_AS_TYPED:
        return NO_DATE
    return _scan_text(text) or _scan_text(_respelled(text))


def clock_seconds(text: str) -> int | None:
    """The seconds in "3:05 PM", "1 day, 1:30:00" or "1h 5m"; `None` for other text."""
    text, days = text.casefold(), 0
    if (span := _SPAN.fullmatch(text)) and any(span.groups()):
        return sum(map(operator.mul, map(int, span.groups("0")), _SPAN_SECONDS))
    if long := _DAYS_AND_CLOCK.fullmatch(text):
        text, days = long["clock"], int(long["days"])
    found = re.fullmatch(_CLOCK, text)
    seconds = _seconds(found) if found else None
    return None if seconds is None else 86_400 * days + seconds


def _scan_in_place(text: str, place: str) -> Stamp | None:
    """A time before a name such as Europe/Paris."""
    stamp = scan(text)
    if stamp is None or stamp is NO_DATE or stamp.zone != "":
        return stamp
    if stamp.separator or stamp.lacks_century:  # The offset depends on the day.
        return None
    try:
        day = datetime.datetime(*stamp[:3], tzinfo=zoneinfo.ZoneInfo(place))
    except (KeyError, OSError, ValueError):
        return None
    return _stamp_of(day + datetime.timedelta(seconds=stamp.seconds))


def _from_unix(cell: object) -> Stamp | None:
    """Milliseconds, as pandas writes dates in JSON. Other numbers could be anything."""
    if not isinstance(cell, int | float) or not 1e12 <= cell < 1e13:
        return None
    return _stamp_of(datetime.datetime.fromtimestamp(cell // 1000, datetime.UTC))


def _stamp_of(date: datetime.date) -> Stamp:
    if not isinstance(date, datetime.datetime):
        return Stamp(date.year, date.month, date.day)
    seconds, offset = (
        3600 * date.hour + 60 * date.minute + date.second,
        date.utcoffset(),
    )
    zone = "" if offset is None else offset.total_seconds()
    return Stamp(date.year, date.month, date.day, seconds, zone)


def _respelled(text: str) -> str:
    for pattern, usual in _RESPELLINGS:
        text = pattern.sub(usual, text)
    return text


def _scan_text(text: str) -> Stamp | None:
    time = _TIME.search(text) if ":" in text else None
    if time:
        text = (text[: time.start()] + text[time.end() :]).lstrip(", ")
    day, seconds = _scan_day(text), _seconds(time) if time else 0
    if day is None or seconds is None or seconds > 86_400:
        return None
    return Stamp(*day[:3], seconds, _zone(time), *day[5:]) if time else day


@functools.lru_cache(maxsize=2**14)  # Many stamps share a day.
def _scan_day(text: str) -> Stamp | None:
    found = next(filter(None, (pattern.fullmatch(text) for pattern in _DAYS)), None)
    if found is None:
        return None
    year, month, day = *found.group("year", "month"), found.groupdict().get("day", 1)
    number = int(month) if month.isdigit() else _MONTHS.get(month)
    if number is None:
        return None
    separator = found.groupdict().get("separator", "")
    stamp = Stamp(int(year), number, int(day), 0, "", separator, len(year) == 2)
    return None if DateFormat().unix_time(stamp) is None else stamp


def _seconds(time: re.Match[str]) -> int | None:
    hour, minute = int(time["hour"]), int(time["minute"])
    second, half = int(time["second"] or 0), time["half"]
    if minute > 59 or second > 60 or (half and hour > 12):
        return None
    if half:
        hour = hour % 12 + 12 * (half == "p")
    return 3600 * hour + 60 * minute + second


def _zone(time: re.Match[str]) -> float | str:
    name, hours, minutes = time.group("zone", "east", "more")
    if hours:
        size = 3600 * abs(int(hours)) + 60 * int(minutes or 0)
        return -size if hours[0] == "-" else size
    return 3600 * ZONES[name] if name in ZONES else name or ""


@dataclasses.dataclass(frozen=True)
class DateFormat:
    """What a column's dates mean, where a cell does not say.

    Attributes:
        day_first: The separators with which "03/11/2024" is in November.
        month_first: Those with which it is in March. With any other it is refused.
        first_year: The earliest year that two digits can name.
        offset: Seconds east of UTC, for a time that names no zone.
        local_zones: Names that are not in `ZONES`, and stand for that offset too.
        pattern: The user's own for `strptime`, if `scan` needs it.
        is_mixed: Whether the training cells had both orders, so that a cell in the
            other one casts no doubt on the rest.
    """

    stored_as = "date_format"

    day_first: str = "."
    month_first: str = ""
    first_year: Annotated[int, stored.within(1, 9900)] = 1969
    offset: Annotated[int, stored.within(-86_400, 86_400)] = 0
    local_zones: stored.Names = ()
    pattern: str = ""
    is_mixed: bool = False

    def read(self, cells: Sequence[object], name: str) -> list[float | None]:
        """Each Unix time: NaN if the cell says that it has none, `None` if no date.

        Raises:
            ValueError: If a cell could mean two things.
        """
        stamps = [scan(cell, self.pattern) or _from_unix(cell) for cell in cells]
        if any(stamp and stamp.separator for stamp in stamps):
            self._check_order(stamps, cells, name)
        return [stamp and self.unix_time(stamp) for stamp in stamps]

    def _check_order(
        self, stamps: list[Stamp | None], cells: Sequence[object], name: str
    ) -> None:
        settled = self.day_first + self.month_first
        for stamp, cell in zip(stamps, cells, strict=True):
            if stamp and stamp.separator not in settled and stamp.is_doubtful:
                raise _doubtful_order(name, cell)
        if not self.is_mixed and (pair := self.clash(stamps)):
            doubtful, other = (cells[position] for position in pair)
            raise ValueError(
                f"Column {name!r} holds {other!r}, whose day and month are not in the "
                f"order of the training data, so {doubtful!r} could mean two things. "
                "Write its dates as in training, or as in 2024-12-25."
            )

    def clash(self, stamps: Sequence[Stamp | None]) -> tuple[int, int] | None:
        """The positions of a doubtful cell, and of one that belies how it is read."""
        found = [(at, s) for at, s in enumerate(stamps) if s and s.separator]
        for contrary, stamp in found:
            if (stamp.day if stamp.separator in self.month_first else stamp.month) > 12:
                return next(((at, contrary) for at, s in found if s.is_doubtful), None)
        return None

    def unix_time(self, stamp: Stamp) -> float | None:
        """In seconds; `None` if there is no such day, or its zone is unknown."""
        year, month, day, seconds, zone, separator, lacks_century = stamp
        if separator and day <= 12 and (month > 12 or separator in self.month_first):
            month, day = day, month
        if lacks_century:
            year = self.first_year + (year - self.first_year) % 100
        if isinstance(zone, str):
            if zone and zone not in self.local_zones:
                return None
            zone = self.offset
        try:
            days = datetime.date(year, month, day).toordinal() - _EPOCH
        except ValueError:
            return None
        return 86_400 * days + seconds - zone

    def describe(self) -> str:
        """For `print(data)`."""
        if self.pattern:
            return f"date, as {self.pattern}"
        if self.month_first:
            return "date, month first"
        return "date, day first" if "/" in self.day_first else "date"


def _doubtful_order(name: str, cell: object) -> ValueError:
    """The refusal of a cell such as "03/11/2024", which its column does not explain."""
    return ValueError(
        Message(
            f"Column {name!r} holds {cell!r}, whose day could come first or second. ",
            "Fit with ",
            Argument("kinds", {name: "%d/%m/%Y"}),
            " for day first, or with ",
            Argument("kinds", {name: "%m/%d/%Y"}),
            " for month first. Or write its dates as in 2024-12-25.",
        )
    )
