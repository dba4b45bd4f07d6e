"""Rows that are no data: further headers, totals and notes.

Each stays in the output, without a prediction. A word alone never sets a row aside: a
total must add up, and a note must be unlike the rows or stand below them all.
"""

import collections
import itertools
import re
from collections.abc import Callable, Iterator, Sequence

from ssljax.cli import cells, headers, likeness, totals
from ssljax.cli.cells import Record, Row
from ssljax.cli.totals import Sums

HEADER, TOTAL, NOTE = "header", "total", "note"

_STATISTIC = re.compile(
    r"(average|avg|mean|median|min(imum)?|max(imum)?|count|std|mittelwert|durchschnitt"
    r"|moyenne|promedio|m[eé]dia|平均)\W*"
)
_DATE = r"(\d[-/.]\w{1,3}[-/.]\d|\d,? ([a-z]+ )?\d{4}|\d:\d\d)"
_OF_A_DATE = r"((?=\S*\d)\S+|([a-z]{2,4}|[a-z]+(uary|ber|day)|march|april|august)\W?)"
_ROWS = r"(rows?|records?|issues|tickets|responses|items|entries)"
# Narrow, since a review too may begin with "Downloaded" or "Total".
_FOOTER = re.compile(
    r"((report|data|file|list|export) )?(generated|exported|printed|downloaded)"
    rf"(?=.*{_DATE}):?( (by|from):?( \S+){{1,3}})?( {_OF_A_DATE}){{1,10}}"
    r"( (by|using|from|with) .*)?"
    r"|sources?:( \S+){1,6}|(applied filters|filters applied):.*"
    r"|©.*|copyright\W+(c\W+)?\d{4}\b.*|confidential( information)?(\W+do not \w+)?\W*"
    r"|page \d+( of \d+)?|\W*end of (report|file)\W*"
    rf"|\(?\d[\d,.]* {_ROWS}( (affected|selected|returned|exported|found|total))?[.)]?"
    rf"|(grand )?total( {_ROWS}| \w+(?=:))?\W+\d[\d,.]*( {_ROWS})?\W*"
)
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
        self._columns = likeness.columns_of(head[count:], len(names))
        self._values = _titles_that_are_values(head[count:])
        # Below the names 0 and 1, the row 0, 1 is just a row.
        rows = ({*map(likeness.spelled, row)} for row in head[count:])
        values = {text for row in rows if not self._own <= row for text in row}
        may_repeat = not all(map(likeness.is_number, self._name_set - values))
        self._initials = {name[:1] for name in self._name_set if may_repeat}

    def marked(self) -> Iterator[Record]:
        """All the rows. The last few are held back until the end is in sight."""
        sums, held = Sums(self._read), collections.deque[tuple[Record, bool]]()
        num_filled, has_data = 0, False
        for number, row in enumerate(self._read()):
            first = [*itertools.islice(filter(cells.is_filled, row), 3)]
            if first and not row.aside:
                if number < self._num_subheaders or self._is_header(row, first[0]):
                    row.aside = HEADER
                elif any(map(totals.is_title, first)) and self._adds_up(
                    row, number, sums if has_data else None
                ):
                    row.aside = TOTAL
                elif not first[1:] and self._is_unlike_a_row(row):
                    row.aside = NOTE
            if row.aside:
                sums.pass_over(number, is_total=row.aside == TOTAL)
            has_data = has_data or bool(first and not row.aside)
            held.append((row, bool(first)))
            num_filled += bool(first)
            while num_filled > _FOOTER_ROWS or len(held) > _MOST_HELD_ROWS:
                row, is_filled = held.popleft()
                num_filled -= is_filled
                yield row
        if last := [row for row, _ in held]:
            self._mark_footer(last, number + 1 - len(last), sums)
        yield from last

    def _is_header(self, row: Record, first: object) -> bool:
        """Whether it repeats the header, as where exports were joined."""
        if self._subheaders and row in self._subheaders:
            return True
        if not isinstance(first, str):
            return False
        if first.lstrip("'").lstrip()[:1].casefold() not in self._initials:
            return False  # This spares most rows the rest.
        if likeness.spelled(first) not in self._name_set:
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

    def _adds_up(self, row: Row, number: int, sums: Sums | None) -> bool:
        """Without `sums`, no data lies above it, so it may sum up the rows below."""
        if self._values.issuperset(totals.titles(row)) or totals.count_worded(row) > 2:
            return False
        if totals.has_formula(row):
            return True
        if sums:
            return sums.above(number).match(row)
        below = Sums(lambda: itertools.islice(self._read(), number + 1, None))
        return below.above(None).match(row)

    def _is_unlike_a_row(self, row: Row) -> bool:
        """Whether its one cell is a phrase where the rows have an id or a value."""
        at = next(at for at, cell in enumerate(row) if cells.is_filled(cell))
        text, column = likeness.spelled(row[at]), self._columns[at]
        num_full = sum(each.is_mostly_full for each in self._columns)
        is_phrase = likeness.count_words(text) > 1 or totals.is_title(text)
        return num_full > 1 and is_phrase and column.is_described_by(text)

    def _mark_footer(self, rows: list[Record], start: int, sums: Sums) -> None:
        """`rows` end the file, and the first of them has the number `start`."""
        top = len(rows)
        while top and (rows[top - 1].aside or totals.count_worded(rows[top - 1]) < 2):
            top -= 1
        has_begun = False
        for at in range(top, len(rows)):
            row = rows[at]
            if cells.is_data(row):
                if self._is_footnote(row, has_begun):
                    row.aside = NOTE
                elif self._is_summary(rows, at, start, sums, has_begun):
                    row.aside = TOTAL
                if row.aside:
                    sums.pass_over(start + at, is_total=False)
            has_begun = has_begun or row.aside in (TOTAL, NOTE)

    def _is_footnote(self, row: Row, has_begun: bool) -> bool:
        first, *rest = filter(None, map(likeness.spelled, row))
        if not row[1:] or (rest and not first.endswith(":")):
            return False
        is_known = _FOOTER.fullmatch(" ".join([first, *rest]))
        return bool(is_known) or (has_begun and self._is_remark(row))

    def _is_summary(
        self, rows: list[Record], at: int, start: int, sums: Sums, has_begun: bool
    ) -> bool:
        """A mean or the like, a stale total, or a total under any word or none."""
        row = rows[at]
        texts = list(filter(None, map(likeness.spelled, row)))
        if texts[1:] and any(map(self._is_new_statistic, texts)):
            is_apart = has_begun or cells.is_empty(rows[max(at - 1, 0)])
            return is_apart or sums.above(start + at).match_means(row)
        # This spares nearly every file a second reading.
        if not totals.exceeds(row, [*filter(cells.is_data, rows[:at])]):
            return False
        sums.above(start + at)
        is_titled = self._values.isdisjoint(texts)
        return sums.match_in_full(row) or (is_titled and sums.are_dwarfed_by(row))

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


def _titles_that_are_values(head: Sequence[Record]) -> set[str]:
    """Such as the answer `All`: it recurs, and its rows add up only by chance."""
    sums, misses = Sums(lambda: iter(head)), collections.Counter[str]()
    for number, row in enumerate(head):
        if titles := totals.titles(row):
            is_total = totals.has_formula(row) or sums.above(number).match(row)
            misses.update(dict.fromkeys(titles, -1 if is_total else 1))
            if is_total:
                sums.pass_over(number, is_total=True)
    return {title for title, count in misses.items() if count > 1}
