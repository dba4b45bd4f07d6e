"""Whether a row sums up other rows."""

import collections
import functools
import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence

from ssljax.cli import cells
from ssljax.cli.cells import Record, Row
from ssljax.features import numbers

_WORD = (
    r"((sub-?|sous-)?tota+l[aeit]?s?|\w*summ[ae]|suma?|somm?[ae]|gesamt\w*|insgesamt"
    r"|ergebnis|i alt|razem|celkem|összesen|toplam|yhteensä|итого?|всего|σύνολο"
    r"|المجموع|합계|소계|총계|\w*[合总總総小][计計])"
)
# Alone, or with the name of what is summed before or after it.
_TITLE = re.compile(
    rf"\W*(all|overall|{_WORD}(\W+\w+){{0,3}}|(\w+\W+){{1,3}}{_WORD})\W*", re.IGNORECASE
)
_PLAIN_TITLE = re.compile(rf"\W*(grand )?{_WORD}( \w+)?\W*", re.IGNORECASE)
_FORMULA = re.compile(r"=(sum|subtotal|average|counta?)\(.*:.*", re.IGNORECASE)
_LONGEST_TITLE, _MOST_TITLE_SPACES = 40, 3
_MOST_GROUPS = 64  # That a subtotal of subtotals may span.
_FEW_ROWS = 8  # Among fewer, one number may add up or stand out by chance.


def is_title(cell: object) -> bool:
    """Whether a total could bear it."""
    if not isinstance(cell, str) or len(cell) > _LONGEST_TITLE:
        return False
    is_figure = cell[:1].isdigit() and cell[-1].isdigit()
    return not is_figure and cell.count(" ") <= _MOST_TITLE_SPACES and _is_title(cell)


@functools.lru_cache(2**12)
def _is_title(text: str) -> bool:
    return bool(_TITLE.fullmatch(text) or _FORMULA.fullmatch(text))


def titles(row: Row) -> list[str]:
    """Its cells that a total could bear, folded."""
    return [cells.folded(cell) for cell in row if is_title(cell)]


def count_worded(row: Row) -> int:
    """How many of its cells hold words."""
    return sum(
        isinstance(cell, str)
        and any(map(str.isalpha, cell))
        and numbers.scan(cell) is None
        and not _FORMULA.fullmatch(cell)
        for cell in row
    )


def has_formula(row: Row) -> bool:
    """Whether it sums up a range, though no result is stored."""
    return any(isinstance(cell, str) and _FORMULA.fullmatch(cell) for cell in row)


def exceeds(row: Row, others: Sequence[Row]) -> bool:
    """Whether each of its numbers is well above theirs, as a sum would be."""
    amounts, theirs = _amounts(row), list(map(_amounts, others))
    return bool(amounts and theirs[2:]) and all(
        abs(amount) > 1.5 * abs(each.get(at, 0))
        for at, amount in amounts.items()
        for each in theirs
    )


class Sums:
    """Of a file's columns. It reads the rows again, and only as far as it must."""

    def __init__(self, read: Callable[[], Iterator[Record]]) -> None:
        self._rows, self._number = read(), 0
        self._passed: dict[int, bool] = {}
        self._all = _Tally()
        self._groups = collections.deque[_Tally](maxlen=_MOST_GROUPS)

    def pass_over(self, number: int, *, is_total: bool) -> None:
        """That row is no data."""
        self._passed[number] = is_total

    def above(self, number: int | None) -> "Sums":
        """Add up the rows before that one, or all. The numbers must not fall."""
        count = None if number is None else max(number - self._number, 0)
        for row in itertools.islice(self._rows, count):
            is_total = self._passed.pop(self._number, None)
            if is_total:
                self._groups.append(_Tally())
            elif is_total is None and cells.is_data(row):
                amounts = _amounts(row)
                for tally in self._all, *self._groups:
                    tally.add(amounts)
            self._number += 1
        return self

    def match(self, row: Row) -> bool:
        """Whether it sums up all the rows, or those since an earlier total.

        Beside its sums it may have means and the like, or a count of the rows.
        """
        amounts, is_plain = _amounts(row), _is_plain(row)
        is_subtotal = any("subtotal" in t or t.endswith(" total") for t in titles(row))
        is_large = is_plain and any(abs(amount) > 10 for amount in amounts.values())
        for tally in self._all, *self._groups:
            hits = tally.count_sums(amounts, least=3)
            hits += is_plain and tally.is_counted_in(amounts)
            if hits and 3 * hits >= len(amounts):
                return True
            # One or two rows may add up by chance, as the ids 1, 2 and 3 do.
            least = 1 if is_subtotal else 2
            is_told = is_subtotal or is_large or self._groups or len(amounts) > 1
            if is_told and tally.count_sums(amounts, least) == len(amounts) > 0:
                return True
        return False

    def match_in_full(self, row: Row) -> bool:
        """Whether each of its numbers is the sum of all the rows."""
        amounts = _amounts(row)
        least = 3 if len(amounts) > 1 or not cells.is_filled(row[0]) else _FEW_ROWS
        return self._all.count_sums(amounts, least) == len(amounts) > 0

    def match_means(self, row: Row) -> bool:
        """Whether each is their mean."""
        tally, amounts = self._all, _amounts(row)
        return bool(amounts and tally.num_rows > 2) and all(
            math.isclose(amount, tally.sums[at] / tally.num_rows, rel_tol=0.01)
            for at, amount in amounts.items()
        )

    def are_dwarfed_by(self, row: Row) -> bool:
        """A total that was not kept up with its rows is still far above them all."""
        tally, amounts = self._all, _amounts(row)
        return bool(amounts and _is_plain(row)) and all(
            tally.counts[at] >= _FEW_ROWS and abs(amount) > 3 * tally.largest[at]
            for at, amount in amounts.items()
        )


class _Tally:
    def __init__(self) -> None:
        self.num_rows, self.counts = 0, collections.Counter[int]()
        self.sums = collections.defaultdict[int, float](float)
        self.largest = collections.defaultdict[int, float](float)

    def add(self, amounts: dict[int, float]) -> None:
        self.num_rows += 1
        for at, amount in amounts.items():
            self.counts[at] += 1
            self.sums[at] += amount
            self.largest[at] = max(self.largest[at], abs(amount))

    def count_sums(self, amounts: dict[int, float], least: int) -> int:
        """How many are the sum of at least so many numbers."""
        return sum(
            self.counts[at] >= least and _is_close(amount, self.sums[at])
            for at, amount in amounts.items()
        )

    def is_counted_in(self, amounts: dict[int, float]) -> bool:
        """Whether one is the number of rows, and no id that goes on counting."""
        return any(
            amount == self.num_rows > 2 * self.largest[at] + 2
            for at, amount in amounts.items()
        )


def _amounts(row: Row) -> dict[int, float]:
    """Its numbers other than 0, by position."""
    found = {at: _amount(cell) for at, cell in enumerate(row)}
    return {at: value for at, value in found.items() if value and math.isfinite(value)}


def _amount(cell: object) -> float:
    numeral = numbers.scan(cell)
    if numeral is None:
        return 0.0
    return numeral.value * (1000 if numeral.doubtful_mark == "," else 1)


def _is_close(amount: float, total: float) -> bool:
    """A sum may be rounded, and "1.375" may be a thousand times what it seems."""
    slack = 0.0 if float(total).is_integer() else 1e-3
    return any(
        math.isclose(amount * scale, total, rel_tol=slack + 1e-9)
        for scale in (1, 1e3, 1e-3)
    )


def _is_plain(row: Row) -> bool:
    """Whether its only words are a title such as `Total` or `Total sales`."""
    return count_worded(row) == 1 and any(map(_PLAIN_TITLE.fullmatch, titles(row)))
