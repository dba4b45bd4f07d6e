"""What stands beside a number: currencies, multipliers and units of one quantity."""

import re

CLOCK = ":"
"""The unit of times of day and of durations, which are read as seconds."""

_SIGNS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "INR": "₹"}
CURRENCY = re.compile(
    r"[A-Z]{0,2}\$|[£¥\u20a0-\u20c0]|(?<![A-Za-z])"
    r"(?:USD|EUR|GBP|INR|AUD|BRL|CAD|CHF|CNY|CZK|DKK|JPY|MXN|NOK|NZD|PLN|SEK|SGD|ZAR)"
    r"(?![A-Za-z])"
)

_MULTIPLIERS = {
    **{"k": 1e3, "K": 1e3, "M": 1e6},
    **{"thousand": 1e3, "million": 1e6, "billion": 1e9},
}
# Without a currency these are meters, bytes or parts of a code.
_OF_MONEY = _MULTIPLIERS | {"m": 1e6, "B": 1e9, "bn": 1e9}

_DAY = 86_400
_QUANTITIES: list[dict[str, float]] = [
    {
        **{CLOCK: 1, "ms": 1e-3, "s": 1, "sec": 1, "second": 1},
        **{"m": 60, "min": 60, "minute": 60, "h": 3600, "hr": 3600, "hrs": 3600},
        **{"hour": 3600, "d": _DAY, "day": _DAY, "w": 7 * _DAY, "week": 7 * _DAY},
        **{"month": 30.4375 * _DAY, "year": 365.25 * _DAY},
    },
    {"mg": 1e-3, "g": 1, "kg": 1e3, "oz": 28.349523125, "lb": 453.59237},
    {"mm": 1e-3, "cm": 1e-2, "m": 1, "km": 1e3, "ft": 0.3048, "mile": 1609.344},
    {"ml": 1, "mL": 1, "cl": 10, "l": 1e3, "L": 1e3},
    {"kB": 1e3, "KB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12},
]


_KNOWN = {
    unit for sizes in _QUANTITIES for unit in sizes if unit[1:] and unit.islower()
}
# The case of one letter matters, and so does that of "M", which may be mega.
_IN_ANY_CASE = {
    **{name: name for name in _KNOWN if name not in ("mg", "mm", "ms")},
    **{"kgs": "kg", "kilo": "kg", "kilogram": "kg", "gram": "g", "lbs": "lb"},
    **{"meter": "m", "metre": "m", "kilometer": "km", "kilometre": "km", "mi": "mile"},
    **{"liter": "l", "litre": "l", "yr": "year", "yrs": "year", "wk": "week"},
}


def spelled(unit: str) -> str:
    """One spelling for "day" and "Days", and for "EUR" and "€"."""
    single = unit[:-1] if len(unit) > 3 and unit[-1] in "sS" else unit
    return _SIGNS.get(unit) or _IN_ANY_CASE.get(single.lower(), single)


def multiplier(suffix: str, *, is_money: bool) -> float | None:
    """What the "k" of "5k" stands for; `None` for any other suffix."""
    return (_OF_MONEY if is_money else _MULTIPLIERS).get(suffix)


def ratio(unit: str, other: str) -> float | None:
    """How many of the `other` make one `unit`; `None` if they measure other things."""
    if unit == other:
        return 1
    sizes = next((q for q in _QUANTITIES if unit in q and other in q), None)
    return None if sizes is None else sizes[unit] / sizes[other]
