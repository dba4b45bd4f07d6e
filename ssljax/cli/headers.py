"""Which row names the columns, and which rows below it only describe them."""

import collections
import itertools
import re
import statistics
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ssljax.cli import cells, likeness
from ssljax.cli.cells import Row
from ssljax.cli.likeness import WORDS_IN_PROSE, Column

MOST_TITLE_ROWS = 20
SAMPLE_ROWS = 64
"""So many rows from the top show what a file's columns hold."""

_MOST_SUBHEADERS = _MOST_LONE_TITLES = 3
_UNNAMED = re.compile(r"unnamed: \d+")
_NUMBERED = re.compile(r"(.*) \(\d{1,3}\)")
_ADDED = re.compile(
    r".*(predicted|confidence|accepted|possible|flagged|unfamiliar|_final)"
    r"|(.*_)?(doubt|why|p_.+)|(suggested|row|stratified_row)(_\d+)?"
)
_PERIOD = re.compile(r"(19|20)\d\d([-/].*)?|\d+/\d+/\d+")
_RULE_OR_TYPE = re.compile(
    r"[-=]{3,}|str(ing)?|(int|float)\d*|integer|double|bool(ean)?|numeric|object"
)
_QUESTION_CODE = re.compile(r"(q|qid|v)\d[\w.#]*")


class Found(NamedTuple):
    """A header.

    Attributes:
        at: Its row, from 0; -1 if the file has none.
        named: How many wanted names it has.
        width: How many columns it spans, up to those of a typical row.
    """

    at: int
    named: int
    width: int


def find(head: Sequence[Row], wanted: Collection[str], asked: int | None) -> Found:
    """The first row with the most `wanted` names, or else the first to span the table.

    `asked` is the user's own choice, counted from 1.
    """
    rows = [list(map(likeness.spelled, row)) for row in head]
    wanted = set(map(likeness.spelled, wanted))
    spans = list(map(cells.span, rows))
    width = statistics.median_low([len(row) for row in rows if any(row)] or [0])
    named = [len(wanted.intersection(row) - {""}) for row in rows]
    if asked is not None:
        return Found(asked - 1, sum(named[asked - 1 : asked]), width)
    places = [*range(min(len(rows), MOST_TITLE_ROWS + 1))]
    for at in sorted(places, key=lambda at: (-named[at], _count_filled(rows[at]) < 2)):
        if named[at] > 1 or (named[at] and not _holds_value(rows, spans, at, wanted)):
            return Found(at, named[at], min(spans[at], width))
    typical = statistics.median_low([*filter(None, spans)] or [0])
    widest = min(max(spans, default=0), width)
    while places:
        at = max(places, key=lambda at: min(spans[at], width))
        if not _is_like(rows[at], rows[at + 1 :]):
            return Found(at, 0, widest)
        # A note beside the table may have made that row wider than the header.
        places = [above for above in places if above < at and spans[above] >= typical]
    return Found(-1, 0, widest)


def _count_filled(row: Sequence[str]) -> int:
    return sum(map(bool, row))


def _holds_value(
    rows: list[list[str]], spans: list[int], at: int, wanted: set[str]
) -> bool:
    """Whether the name in row `at` is only a cell of the table."""
    above = [r for r in range(at) if spans[r] >= spans[at]]
    (name,) = wanted.intersection(rows[at])
    recurs = any(
        name in row for row in rows[min(above, default=at) :] if row != rows[at]
    )
    if not above:
        return recurs and _is_like(rows[at], rows[at + 1 :])
    if recurs:
        return True
    # An empty row sets titles apart, unless one follows every row.
    is_apart = not spans[at - 1] and any(spans[at + 1 : at + 2])
    if spans[at] == 1:
        is_titled = is_apart or likeness.count_words(rows[above[0]][0]) > 1
        return not (is_titled and len(above) <= _MOST_LONE_TITLES)
    if likeness.count_words(name) >= WORDS_IN_PROSE - 1:
        return False  # A survey's question, below its code.
    below = [row for row in rows[at + 1 :] if row != rows[at]]
    columns = likeness.columns_of(below, spans[at])
    return any(
        column.has_like(text)
        for row in rows[at if is_apart else above[0] + 1 : at + 1]
        for text, column in zip(row, columns, strict=False)
    )


def _is_like(row: list[str], below: list[list[str]]) -> bool:
    """Whether a first row is just one of the rows."""
    columns = likeness.columns_of([each for each in below if each != row], len(row))
    pairs = [(text, column) for text, column in zip(row, columns, strict=True) if text]
    texts = [text for text, _ in pairs]
    if not any(map(any, below)):
        return min(map(likeness.count_words, texts), default=0) >= WORDS_IN_PROSE
    # A frame without names counts its columns.
    is_count = len(texts) > 1 and all(
        a.isdecimal() and b == str(int(a) + 1) for a, b in itertools.pairwise(texts)
    )
    if is_count or sum(itertools.starmap(_names_a_period, pairs)) > 1:
        return False
    if any(c.holds_figures and c.is_described_by(t) for t, c in pairs):
        return False
    return 2 * sum(column.has_like(text) for text, column in pairs) > len(pairs)


def _names_a_period(text: str, column: Column) -> bool:
    """Whether it is a year or a date above other figures."""
    count = sum(bool(_PERIOD.fullmatch(each)) for each in column.texts)
    return bool(_PERIOD.fullmatch(text)) and 2 * count < len(column.texts)


def stand_in(width: int) -> list[str]:
    """The header of a file that has none."""
    return [f"column_{number}" for number in range(1, width + 1)]


def names_of(header: Row) -> list[str]:
    """Without outer spaces, with a name for each blank, and repeats as `Labels (2)`."""
    given = [cells.as_text(cells.bare(cell)).strip() for cell in header]
    names, taken, counts = [], set(given), collections.Counter[str]()
    for at, name in enumerate(given):
        counts[name] += 1
        if name and counts[name] > 1:
            numbered = (f"{name} ({n})" for n in itertools.count(counts[name]))
            name = next(each for each in numbered if each not in taken)
            taken.add(name)
        names.append(name or f"Unnamed: {at}")
    return names


def stem(name: str) -> str:
    """A name without the number that `names_of` gives a repeat."""
    found = _NUMBERED.fullmatch(name)
    return found[1] if found else name


def is_unnamed(name: str) -> bool:
    """Whether the name stands for a blank, here or in a file that pandas wrote."""
    return bool(_UNNAMED.match(name.casefold()))


def is_added(name: str) -> bool:
    """Whether these commands give a column such a name."""
    return bool(_ADDED.fullmatch(name))


def count_subheaders(names: Sequence[str], head: Sequence[Row]) -> int:
    """How many of the first rows describe the columns, as a survey's questions do."""
    rows = [list(map(likeness.spelled, row)) for row in head]
    names = list(map(likeness.spelled, names))
    for at, row in enumerate(rows[:2]):
        if any(row) and all(_is_import_id(text) for text in row if text):
            return at + 1
    count = 0
    for at, row in enumerate(rows[:_MOST_SUBHEADERS]):
        below = [each for each in rows[at + 1 :] if each != row]
        if any(row):
            if not _describes(row, names, likeness.columns_of(below, len(names))):
                break
            count = at + 1
    return count


def _is_import_id(text: str) -> bool:
    """Qualtrics ends its header with a row of these."""
    return bool(re.match(r"""\{\s*["']importid["']\s*:""", text))


def _describes(row: list[str], names: list[str], columns: list[Column]) -> bool:
    filled = [each for each in zip(row, names, columns, strict=True) if each[0]]
    texts = [text for text, _, _ in filled]
    unnamed = [column for _, name, column in filled if is_unnamed(name)]
    if row[1:] and all(map(_RULE_OR_TYPE.fullmatch, row)):
        return not any(text in column.texts for text, _, column in filled)
    # The row in which pandas names the index, below a header of several levels.
    if len(unnamed) == len(filled) and is_unnamed(names[0]) and row[0]:
        return columns[0].is_described_by(row[0])
    # SurveyMonkey names the parts of each question, and has no id in that row.
    if "open-ended response" in texts or texts.count("response") == len(texts) > 1:
        return True
    lacks_id = not row[0] and columns[0].is_mostly_full and columns[0].holds_figures
    are_parts = (unnamed or "response" in texts) and columns[0].holds_ids
    if lacks_id and (are_parts or is_unnamed(names[0])):
        return True
    if any(likeness.is_number(t) or t in column.texts for t, _, column in filled):
        return False
    signs = [*itertools.starmap(_signs_of_a_title, filled)]
    if len(filled) == 1 and sum(column.is_mostly_full for column in columns) > 1:
        return bool(signs[0])  # A unit, say, where the rows have more.
    # A value that no row has is common, and counts only beside a surer sign.
    is_new = any(
        column.lacks(text) and not sign
        for (text, _, column), sign in zip(filled, signs, strict=True)
    )
    return sum(signs) + is_new > 1


def _signs_of_a_title(text: str, name: str, column: Column) -> int:
    if text != name and re.sub(r"[\W_]", "", text) == re.sub(r"[\W_]", "", name) != "":
        return 2  # Such as "Start Date" below "StartDate".
    is_question = _QUESTION_CODE.fullmatch(name) and column.is_prompted_by(text)
    return bool(text == name or is_question or column.is_described_by(text))
