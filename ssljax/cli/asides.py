"""Rows that are no data: further headers, totals and notes.

Each stays in the output, without a prediction. A word alone never sets a row aside: a
total must add up, and a note must be unlike the rows or stand below them all.
"""

import collections
import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence

from ssljax.cli import cells, headers, likeness
from ssljax.cli.cells import Record, Row
from ssljax.features import numbers

HEADER, TOTAL, NOTE = "header", "total", "note"

_TOTAL = re.compile(
    r"\b((sub-?|sous-)?tota+l[aeit]?s?|\w*summ[ae]|suma?|somm?[ae]|gesamt\w*"
    r"|insgesamt|ergebnis|all|overall|i alt|razem|celkem|összesen|toplam|yhteensä"
    r"|итого?|всего|σύνολο|المجموع|합계|소계|총계)\b|[合总總総小][计計]",
    re.IGNORECASE,
)
_STATISTIC = re.compile(
    r"(average|avg|mean|median|min(imum)?|max(imum)?|count|std|mittelwert|durchschnitt"
    r"|moyenne|promedio|m[eé]dia|平均)\W*"
)
_SUM_FORMULA = re.compile(r"=(sum|subtotal|average|counta?)\(.*:.*", re.IGNORECASE)
_FOOTER = re.compile(
    r"(\w+ )?(generated|exported|printed|downloaded)( at| on| by|:) .*\d.*"
    r"|(source|applied filters|filters applied):.*|(©|copyright\b).*\d{4}.*"
    r"|confidential( information\b.*)?|page \d+( of \d+)?|\W*end of (report|file)\W*"
    r"|\(?\d[\d,.]* (rows?|records?|issues|tickets|responses)( \w+)?[.)]?"
    r"|(grand )?total( \w+)?\W+\d[\d,.]*( \w+)?\W*"
)
_LONGEST_TITLE = 40
_FOOTER_ROWS, _MOST_HELD_ROWS = 12, 8192


class Asides:
    """Marks them among the rows of one file."""

    def __init__(
        self,
        names: Sequence[str],
        label: str,
        head: Sequence[Record],
        read: Callable[[], Iterator[Record]],
    ) -> None:
        """`head` has the first rows, and `read` gives them all anew."""
        self._read = read
        self._names = [likeness.spelled(headers.stem(name)) for name in names]
        self._name_set = {n for n in self._names if not headers.is_unnamed(n)}
        # Columns that these commands added are empty in a repeat.
        self._own = {n for n in self._name_set if not headers.is_added(n)}
        if len(self._own) > 2:
            self._own.discard(likeness.spelled(label))
        self._num_subheaders = count = headers.count_subheaders(names, head)
        self._subheaders = [list(row) for row in head[:count] if cells.is_data(row)]
        self._head = head[count:]
        self._columns = likeness.columns_of(self._head, len(names))

    def marked(self) -> Iterator[Record]:
        """All the rows. The last few are held back until the end is in sight."""
        sums, held = _Sums(self._read), collections.deque[Record]()
        num_filled, has_data = 0, False
        for number, row in enumerate(self._read()):
            first = list(itertools.islice(filter(cells.is_filled, row), 3))
            if first and not row.aside:
                if number < self._num_subheaders or self._is_header(row, first[0]):
                    row.aside = HEADER
                elif _has_title(first) and self._adds_up(row, number, sums, has_data):
                    row.aside = TOTAL
                elif not first[1:] and self._is_unlike_a_row(row):
                    row.aside = NOTE
            if row.aside:
                sums.pass_over(number, ends_group=row.aside == TOTAL)
            has_data = has_data or bool(first and not row.aside)
            held.append(row)
            num_filled += bool(first)
            while num_filled > _FOOTER_ROWS or len(held) > _MOST_HELD_ROWS:
                num_filled -= not cells.is_empty(held[0])
                yield held.popleft()
        if held:
            self._mark_footer(list(held), number + 1 - len(held), sums)
        yield from held

    def _is_header(self, row: Record, first: object) -> bool:
        """Whether it repeats the header, as where exports were joined."""
        if self._subheaders and row in self._subheaders:
            return True
        if not (isinstance(first, str) and likeness.spelled(first) in self._name_set):
            return False
        texts = list(map(likeness.spelled, row))
        found = {*texts} - {""}
        if len(found) < 2 or not self._own <= found <= self._name_set:
            return False
        if any(t not in ("", n) for t, n in zip(texts, self._names, strict=True)):
            row.fault = (
                "the header comes again, with the columns in another order. Give the "
                "rows below it a file of their own."
            )
        return not row.fault

    def _adds_up(self, row: Row, number: int, sums: "_Sums", has_data: bool) -> bool:
        if any(isinstance(c, str) and _SUM_FORMULA.fullmatch(c) for c in row):
            return _count_words(row) <= 2
        if not _amounts(row) or _count_words(row) > 2:
            return False
        if has_data:
            sums.add_rows_above(number)
            return sums.match(row) or sums.are_dwarfed_by(row)
        below = _Sums(lambda: itertools.islice(self._read(), number + 1, None))
        below.add_rows_above(None)
        return below.match(row)

    def _is_unlike_a_row(self, row: Row) -> bool:
        """Whether its one cell is a phrase where the rows have an id or a value."""
        at = next(at for at, cell in enumerate(row) if cells.is_filled(cell))
        text, column = likeness.spelled(row[at]), self._columns[at]
        num_full = sum(each.is_mostly_full for each in self._columns)
        is_phrase = likeness.count_words(text) > 1
        return num_full > 1 and is_phrase and column.is_described_by(text)

    def _mark_footer(self, rows: list[Record], start: int, sums: "_Sums") -> None:
        """`rows` end the file, and the first of them has the number `start`."""
        top = len(rows)
        while top and (not cells.is_data(rows[top - 1]) or _is_bare(rows[top - 1])):
            top -= 1
        has_begun = False
        for at in range(top, len(rows)):
            row = rows[at]
            if not cells.is_data(row):
                has_begun = has_begun or row.aside in (TOTAL, NOTE)
                continue
            texts = [text for text in map(likeness.spelled, row) if text]
            words = [text for text in texts if not likeness.is_number(text)]
            is_last = not any(map(cells.is_data, rows[at + 1 :]))
            if (
                row[1:]
                and not texts[1:]
                and (
                    _FOOTER.fullmatch(texts[0]) or (has_begun and self._is_remark(row))
                )
            ):
                row.aside = NOTE
            elif texts[1:] and words and self._is_new_statistic(words[0]):
                is_apart = has_begun or (at and cells.is_empty(rows[at - 1]))
                sums.add_rows_above(start + at)
                row.aside = TOTAL if is_apart or sums.match_means(row) else ""
            elif is_last and self._is_large(row):  # A total under any word, or none.
                sums.add_rows_above(start + at)
                row.aside = TOTAL if sums.match(row, every=True) else ""
            has_begun = has_begun or bool(row.aside)

    def _is_remark(self, row: Row) -> bool:
        """Whether a lone cell lacks what other rows have, a label apart."""
        pairs = zip(row, self._columns, strict=True)
        return any(
            column.is_mostly_full and column.holds_figures and not cells.is_filled(cell)
            for cell, column in pairs
        )

    def _is_new_statistic(self, word: str) -> bool:
        """`average` may also be a grade, which other rows would have too."""
        count = sum(column.texts.count(word) for column in self._columns)
        return bool(_STATISTIC.fullmatch(word)) and count <= 1

    def _is_large(self, row: Record) -> bool:
        """Whether it could be a sum, which spares most files a second reading."""
        above = [_amounts(each) for each in self._head if each.place != row.place]
        larger = [
            all(abs(amount) > abs(each.get(at, 0)) for each in above)
            for at, amount in _amounts(row).items()
        ]
        return len(above) > 2 and bool(larger) and all(larger)


class _Sums:
    """Of the columns. It reads the file again, and only as far as it is asked to."""

    def __init__(self, read: Callable[[], Iterator[Record]]) -> None:
        self._rows, self._number = read(), 0
        self._passed: dict[int, bool] = {}
        self._all, self._group = _Tally(), _Tally()

    def pass_over(self, number: int, *, ends_group: bool) -> None:
        self._passed[number] = ends_group

    def add_rows_above(self, number: int | None) -> None:
        count = None if number is None else max(number - self._number, 0)
        for row in itertools.islice(self._rows, count):
            if self._passed.get(self._number):
                self._group = _Tally()
            elif self._number not in self._passed and cells.is_data(row):
                amounts = _amounts(row)
                self._all.add(amounts)
                self._group.add(amounts)
            self._number += 1

    def match(self, row: Row, *, every: bool = False) -> bool:
        """Whether its numbers sum up all the rows, or those since the last total."""
        amounts = _amounts(row)
        # A group may have one row, which shows nothing until a larger one has a total.
        least = 1 if any(self._passed.values()) and not every else 2
        for tally in self._all, self._group:
            hits = sum(
                (tally.counts[at] >= least and _is_close(amount, tally.sums[at]))
                or (not every and amount == tally.num_rows > 2 and not tally.counts[at])
                for at, amount in amounts.items()
            )
            if hits and hits >= len(amounts) / (1 if every else 3):
                return True
        return False

    def match_means(self, row: Row) -> bool:
        tally = self._all
        return tally.num_rows > 2 and all(
            math.isclose(amount, tally.sums[at] / tally.num_rows, rel_tol=0.01)
            for at, amount in _amounts(row).items()
        )

    def are_dwarfed_by(self, row: Row) -> bool:
        """A total that was not kept up with its rows is still far above them all."""
        tally, amounts = self._all, _amounts(row)
        return _count_words(row) == 1 and all(
            tally.counts[at] > 8 and abs(amount) > 3 * tally.largest[at]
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
    return any(math.isclose(amount * s, total, rel_tol=1e-3) for s in (1, 1e3, 1e-3))


def _has_title(first: list[object]) -> bool:
    return any(
        isinstance(cell, str)
        and len(cell) <= _LONGEST_TITLE
        and (_TOTAL.search(cell) or _SUM_FORMULA.fullmatch(cell))
        for cell in first
    )


def _count_words(row: Row) -> int:
    """Of its cells that hold words."""
    return sum(
        isinstance(cell, str)
        and any(map(str.isalpha, cell))
        and numbers.scan(cell) is None
        and not _SUM_FORMULA.fullmatch(cell)
        for cell in row
    )


def _is_bare(row: Row) -> bool:
    """Whether it has too few words to be surely a row of the table."""
    return _count_words(row) <= 1
