"""Numbering words as they stream past, then ranking them by frequency."""

import collections
import itertools
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

# Long arrays are walked in slices of this length, which bounds the temporaries.
SLICE = 1 << 20


def composed(text: str) -> str:
    """Unicode's form NFC, so that an accent is the same however it was typed."""
    return unicodedata.normalize("NFC", text)


def first_rows(words: Sequence[str]) -> dict[str, int]:
    """The first position of each word, and of its composed form, for `find`."""
    rows: dict[str, int] = {}
    for spellings in (words, map(composed, words)):
        for row, word in enumerate(spellings):
            rows.setdefault(word, row)
    return rows


def find(rows: Mapping[str, int], word: str) -> int | None:
    """The row of a word as it is, or else with its accents composed."""
    row = rows.get(word)
    return rows.get(composed(word)) if row is None else row


def new_numbering() -> dict[str, int]:
    """A mapping that gives each unseen word the next number, with no Python call."""
    return collections.defaultdict(itertools.count().__next__)


def rank_words(
    name: str,
    numbering: dict[str, int],
    ids: np.ndarray,
    *,
    min_count: int,
    max_words: int | None = None,
) -> tuple[tuple[str, ...], np.ndarray, np.ndarray]:
    """Order the frequent words by falling count, ties by first appearance.

    Args:
        name: What to call the input in messages.
        numbering: The number of each word.
        ids: The numbers of all tokens. Negative entries are not counted.
        min_count: The fewest occurrences of a word that is kept.
        max_words: The most words to keep.

    Returns:
        The kept words, their counts, and the rank of each number: -1 if dropped.
    """
    if not numbering:
        raise ValueError(f"The vocabulary is empty: {name} holds no words.")
    words = _strings(name, numbering)
    counts = np.zeros(len(words), np.int64)
    for start in range(0, len(ids), SLICE):
        part = ids[start : start + SLICE]
        counts += np.bincount(part[part >= 0], minlength=len(words))
    kept = np.argsort(-counts, kind="stable")[: np.sum(counts >= min_count)][:max_words]
    if not len(kept):
        raise ValueError(
            f"The vocabulary is empty: no word of {name} occurs min_count={min_count} "
            f"times; the most frequent, {words[counts.argmax()]!r:.60}, occurs "
            f"{counts.max()}. Lower min_count, or give more text."
        )
    ranks = np.full(len(words), -1, np.int32)
    ranks[kept] = np.arange(len(kept))
    return tuple(words[i] for i in kept), counts[kept], ranks


def distinct_words(name: str, words: Iterable[object], size: int) -> tuple[str, ...]:
    """Check that `words` names `size` rows or columns, each differently."""
    check_series(name, words, "a list of words")
    if isinstance(words, set | frozenset):
        raise TypeError(f"{name} is a set, which has no order. Pass a list of words.")
    result = _strings(name, words)
    if len(result) != size:
        raise ValueError(f"{name} has {len(result)} entries, but must name {size}.")
    if len(set(result)) != size:
        repeated = collections.Counter(result).most_common(1)[0][0]
        raise ValueError(f"{name} repeats {repeated!r:.60}. Name each one differently.")
    return result


def check_series(name: str, value: object, wanted: str) -> None:
    """Refuse what would iterate as its characters, or as its keys alone."""
    if isinstance(value, Mapping):
        raise TypeError(
            f"{name} must be {wanted}, got a {type(value).__name__}, whose values "
            "would be ignored. For counts pass Counter(counts).elements(); for "
            "positions, sorted(positions, key=positions.get)."
        )
    if isinstance(value, str | bytes) or not hasattr(value, "__iter__"):
        raise TypeError(f"{name} must be {wanted}, got {value!r:.60}.")


def check_tokens(name: str, index: int, tokens: object) -> None:
    """Refuse an entry of `name` that is not a token list."""
    if type(tokens) is not list:
        wanted = "a list of tokens, such as text.split()"
        check_series(f"{name}[{index}]", tokens, wanted)


def _strings(name: str, words: Iterable[object]) -> tuple[str, ...]:
    words = tuple(words)
    for word in words:
        if not isinstance(word, str):
            raise TypeError(
                f"Every word of {name} must be a string, got {word!r:.60}. Drop "
                "missing values, and convert others with str."
            )
    return tuple(map(str, words))
