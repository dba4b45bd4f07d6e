"""Whether a cell is like the others of its column, as a person would judge it."""

import functools
import re
import statistics
from collections.abc import Sequence

from ssljax._base.values import MISSING_AS_TYPED
from ssljax.cli import cells
from ssljax.cli.cells import Row
from ssljax.features.words import UNSPACED

WORDS_IN_PROSE = 4
_MOST, _FEW = 0.8, 0.2  # Shares of a column's cells.
_LEAST_CELLS, _SHORTEST_ID = 3, 4
_LONGEST = 300  # The start of a text shows what it is.
_NUMBER = re.compile(r"\W*\d[\d\Wtze]*([ap]m)?")
_PROMPT = re.compile(r"(please|describe|tell us|what|which|how|why)\b.*|.*[?:]")


def spelled(cell: object) -> str:
    """The form in which cells are compared."""
    return cells.folded(cell[:_LONGEST] if isinstance(cell, str) else cell)


def count_words(text: str) -> int:
    """Two characters of Chinese are about one word."""
    return len(text.split()) + len(UNSPACED.findall(text)) // 2


def is_number(text: str) -> bool:
    """Whether it is a number, a date or a time, in figures alone."""
    return bool(_NUMBER.fullmatch(text))


def _is_figure(text: str) -> bool:
    """Whether it is a number, a date or an id."""
    has_digit = [any(map(str.isdigit, word)) for word in text.split()]
    return any(has_digit) and has_digit.count(False) <= min(sum(has_digit), 2)


def _says_nothing(text: str) -> bool:
    return text in MISSING_AS_TYPED or text == "unknown" or text.startswith("#")


class Column:
    """A sample of a column. Its methods take a cell that is `spelled`.

    Attributes:
        texts: Its filled cells.
        is_mostly_full: Whether it has few others.
    """

    def __init__(self, sample: Sequence[object]) -> None:
        self.texts = [text for text in map(spelled, sample) if text]
        self.is_mostly_full = len(self.texts) >= max(_MOST * len(sample), _LEAST_CELLS)

    @functools.cached_property
    def holds_figures(self) -> bool:
        """Whether it holds numbers, dates or ids."""
        told = [_is_figure(text) for text in self.texts if not _says_nothing(text)]
        return len(told) >= _LEAST_CELLS and statistics.fmean(told) >= _MOST

    @property
    def holds_ids(self) -> bool:
        """Whether each row has a long figure of its own."""
        are_long = all(len(text) >= _SHORTEST_ID for text in self.texts)
        return self.holds_figures and are_long and len({*self.texts}) == len(self.texts)

    @functools.cached_property
    def words(self) -> float:
        """In a typical cell."""
        return statistics.median([*map(count_words, self.texts)] or [0])

    def lacks(self, text: str) -> bool:
        """Whether a few values recur, and this is none of them."""
        are_few = _LEAST_CELLS <= len(self.texts) >= 2 * len({*self.texts})
        return are_few and text not in self.texts and not _says_nothing(text)

    def has_like(self, text: str) -> bool:
        """Whether the cell could well be one of the column's."""
        if text in self.texts:
            return True
        if self.holds_figures:
            return is_number(text)
        # A name seldom has four words, or three where the cells have hardly more.
        least = WORDS_IN_PROSE - (self.words <= WORDS_IN_PROSE)
        is_prose = count_words(text) >= least and self.words >= WORDS_IN_PROSE - 1
        return is_prose and not self.is_prompted_by(text)

    def is_described_by(self, text: str) -> bool:
        """Whether it is words among figures, or a phrase among a few short values."""
        if _says_nothing(text) or text in self.texts:
            return False
        if self.holds_figures:
            return not _is_figure(text)
        return self.lacks(text) and count_words(text) >= self.words + 2

    def is_prompted_by(self, text: str) -> bool:
        """Whether it asks something, as the column's own cells do not."""
        asking = sum(bool(_PROMPT.fullmatch(each)) for each in self.texts)
        return bool(_PROMPT.fullmatch(text)) and asking <= _FEW * len(self.texts)


def columns_of(rows: Sequence[Row], width: int) -> list[Column]:
    """Those of the rows that hold anything."""
    rows = [row for row in rows if not cells.is_empty(row)]
    return [
        Column([row[at] if at < len(row) else None for row in rows])
        for at in range(width)
    ]
