"""One spelling for texts that mean the same.

Saved encoders name their steps, so a step never changes: add another.
"""

import decimal
import functools
import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import Literal, TypeAlias

Step: TypeAlias = Literal["NFKC", "casefold", "visible", "spaces", "numbers"]
Spelling: TypeAlias = tuple[Step, ...]

OF_TEXTS: Spelling = "NFKC", "casefold"
OF_CODES: Spelling = (*OF_TEXTS, "visible", "spaces")
OF_CATEGORIES: Spelling = (*OF_CODES, "numbers")

# Pasted text brings these along.
_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u2060\ufeff"))
_NUMBER = re.compile(r"[+-]?\d+(\.\d*)?")
_MOST_DIGITS = 64


def _plain_number(text: str) -> str:
    if len(text) > _MOST_DIGITS or not _NUMBER.fullmatch(text):
        return text
    return f"{decimal.Decimal(text).normalize(decimal.Context(_MOST_DIGITS)):f}"


_STEPS: dict[Step, Callable[[str], str]] = {
    "NFKC": functools.partial(unicodedata.normalize, "NFKC"),
    "casefold": str.casefold,
    "visible": lambda text: text.translate(_INVISIBLE),
    "spaces": lambda text: " ".join(text.split()),
    "numbers": _plain_number,
}


def respell(texts: Iterable[str], spelling: Spelling) -> list[str]:
    """The texts after each of the steps."""
    for step in spelling:
        texts = map(_STEPS[step], texts)
    return list(texts)


def category(value: object) -> str:
    """One spelling for 3, 3.0 and "3", for True and "TRUE", for "Red" and " red"."""
    return respell([str(value)], OF_CATEGORIES)[0]
