"""Spans in BIO tags: `B-TYPE` begins one, `I-TYPE` goes on with it, `O` is outside."""

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

Span: TypeAlias = tuple[int, int, str]
"""The first word, the one after the last, and the type."""

_TAG = re.compile(r"O|[BI](-.+)?")


def are_bio(tags: Iterable[str]) -> bool:
    """Whether every tag is of that scheme."""
    return all(map(_TAG.fullmatch, tags))


def begin_with_b(sentences: Iterable[Sequence[str | None]]) -> bool:
    """Whether most spans do. In the older IOB1, one begins with I unless two meet."""
    lead = 0
    for tags in sentences:
        for before, tag in itertools.pairwise(["O", *tags]):
            if tag is not None and before is not None:
                lead += (tag[0] == "B") - (not _may_follow(before, tag))
    return lead > 0


def barred_moves(tags: Sequence[str]) -> np.ndarray:
    """Which tag, in a column, cannot follow a row's. The last row is for the start.

    Examples:
        >>> barred_moves(["B-X", "I-X", "O"])[:, 1].tolist()
        [False, False, True, True]
    """
    barred = np.array([[not _may_follow(a, b) for b in tags] for a in (*tags, "O")])
    # A type that no B begins could otherwise never be given.
    return barred & [f"B{tag[1:]}" in tags for tag in tags]


def spans_of(tags: Sequence[str]) -> list[Span]:
    """An I that continues nothing begins a span, as in CoNLL's scoring.

    Examples:
        >>> spans_of(["B-PER", "I-PER", "O", "I-LOC", "B-LOC"])
        [(0, 2, 'PER'), (3, 4, 'LOC'), (4, 5, 'LOC')]
    """
    spans: list[Span] = []
    for word, (before, tag) in enumerate(itertools.pairwise(["O", *tags])):
        if tag[0] == "I" and _may_follow(before, tag):
            spans[-1] = spans[-1][0], word + 1, tag[2:]
        elif tag != "O":
            spans.append((word, word + 1, tag[2:]))
    return spans


def span_f1(pairs: Iterable[tuple[Sequence[str], Sequence[str]]]) -> float | None:
    """From each sentence's true and predicted tags; `None` if neither has any span."""
    right = total = 0
    for tags in pairs:
        true, found = ({*spans_of(each)} for each in tags)
        right, total = right + len(true & found), total + len(true) + len(found)
    return 2 * right / total if total else None


def _may_follow(before: str, tag: str) -> bool:
    return tag[0] != "I" or (before != "O" and before[2:] == tag[2:])
