"""Scoring vectors on files of similarity ratings and of analogy questions."""

import csv
import dataclasses
import itertools
import math
import re
from collections.abc import Iterator, Sequence

import numpy as np

from ssljax._base import streams
from ssljax._base.types import FilePath
from ssljax.embeddings import vocabulary
from ssljax.embeddings.search import Space

_MAX_LINE = 1 << 16
# Like gensim, look no further than this for an answer that is not a given word.
_CANDIDATES = 5
_RATING_COLUMNS = ("score", "rating", "similarity", "SimLex999", "Human (mean)")
_QUOTED = re.compile(r'"(.+)"')


@dataclasses.dataclass(frozen=True)
class _Report:
    covered: int
    total: int

    @property
    def coverage(self) -> float:
        """The share of the file's items whose words all have vectors."""
        return self.covered / self.total


@dataclasses.dataclass(frozen=True)
class SimilarityReport(_Report):
    """Agreement with rated similarities, over the pairs that have vectors.

    Attributes:
        covered: How many pairs have vectors.
        total: How many pairs the file holds.
        spearman: The rank correlation, which is the figure usually quoted.
        pearson: The linear correlation.
    """

    spearman: float
    pearson: float

    def __str__(self) -> str:
        return (
            f"Spearman {self.spearman:.3f} on {self.covered:,} of {self.total:,} pairs"
        )


@dataclasses.dataclass(frozen=True)
class AnalogyReport(_Report):
    """Answers to analogy questions, over those whose four words have vectors.

    Attributes:
        covered: How many questions have vectors.
        total: How many questions the file holds.
        correct: How many were answered right.
        sections: A report for each named section of the file.
    """

    correct: int
    sections: dict[str, "AnalogyReport"] = dataclasses.field(repr=False)

    @property
    def accuracy(self) -> float:
        """The share of covered questions answered right; NaN if none is covered."""
        return self.correct / self.covered if self.covered else math.nan

    def __str__(self) -> str:
        questions = f"{self.covered:,} of {self.total:,} questions"
        return f"Accuracy {self.accuracy:.3f} on {questions}"


class Evaluator:
    """The words that take part in an evaluation, and their vectors."""

    def __init__(
        self, words: Sequence[str], vectors: np.ndarray, metric: str, ignore_case: bool
    ) -> None:
        # gensim's rule. `lower` and `casefold` would group some words differently.
        self._fold = str.upper if ignore_case else str
        folded = list(map(self._fold, words))
        self._rows = vocabulary.first_rows(folded)
        self._first_forms = [self._rows[word] for word in folded]
        self._space = Space(vectors, metric)

    def similarity(self, path: FilePath, errors: str) -> SimilarityReport:
        """Correlate similarities with the ratings in a file."""
        import scipy.stats  # Slow to import, and needed nowhere else.

        with streams.open_lines(path, _MAX_LINE, errors) as lines:
            rated = list(_read_ratings(path, lines))
        pairs, covered = self._look_up(path, [pair for pair, _ in rated])
        ratings = np.array([rating for _, rating in rated])[covered]
        similarities = self._space.between(*pairs.T).astype(float)
        if not (np.ptp(ratings) and np.ptp(similarities)):
            raise ValueError(
                f"{path}: no correlation is defined, as the {len(pairs)} pairs that "
                "have vectors all have one rating or one similarity."
            )
        return SimilarityReport(
            covered=len(pairs),
            total=len(rated),
            spearman=float(scipy.stats.spearmanr(ratings, similarities).statistic),
            pearson=float(np.corrcoef(ratings, similarities)[0, 1]),
        )

    def analogies(self, path: FilePath, method: str, errors: str) -> AnalogyReport:
        """Answer the questions in a file."""
        self._space.check_method(method)
        with streams.open_lines(path, _MAX_LINE, errors) as lines:
            asked = list(_read_questions(path, lines))
        questions, covered = self._look_up(path, [words for words, _ in asked])
        scores = itertools.chain.from_iterable(
            self._space.analogies(questions[:, :3], method)
        )
        answers = list(map(self._answer, scores, questions[:, :3].tolist()))
        correct = covered.copy()
        correct[covered] = questions[:, 3] == answers
        names = np.array([section for _, section in asked])

        def report(
            rows: np.ndarray, sections: dict[str, AnalogyReport]
        ) -> AnalogyReport:
            return AnalogyReport(
                covered=int(covered[rows].sum()),
                total=int(rows.sum()),
                correct=int(correct[rows].sum()),
                sections=sections,
            )

        named = filter(None, dict.fromkeys(names.tolist()))
        sections = {name: report(names == name, {}) for name in named}
        return report(np.ones(len(asked), bool), sections)

    def _answer(self, scores: np.ndarray, given: list[int]) -> int:
        """The first form of the best word that is no form of a given one, or -1."""
        for _ in range(_CANDIDATES):
            best = scores.argmax()
            if self._first_forms[best] not in given:
                return self._first_forms[best]
            scores[best] = -np.inf
        return -1

    def _row(self, word: str) -> int:
        """The row of a word, or else of the word without padding, or -1."""
        for form in (word, word.strip()):
            if (row := vocabulary.find(self._rows, self._fold(form))) is not None:
                return row
        return -1

    def _look_up(
        self, path: FilePath, items: list[list[str]]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The word numbers of the items that have vectors, and which those are."""
        if not items:
            raise ValueError(f"{path} holds nothing to evaluate.")
        ids = np.array([list(map(self._row, item)) for item in items])
        covered = ids.min(axis=1) >= 0
        if not covered.any():
            raise ValueError(
                f"{path}: each of its {len(items)} items has a word with no vector, "
                f"such as {items[0][ids[0].argmin()]!r:.60}."
            )
        return ids[covered], covered


def _content_lines(path: FilePath, lines: streams.Lines) -> streams.Lines:
    for number, line in lines:
        if len(line) == _MAX_LINE:
            raise ValueError(f"{path}, line {number}: too long for a line of words.")
        if line.strip() and not line.lstrip().startswith("#"):
            yield number, line.rstrip("\r\n")


def _read_ratings(
    path: FilePath, lines: streams.Lines
) -> Iterator[tuple[list[str], float]]:
    width, columns = 3, [0, 1, 2]
    for position, (number, line) in enumerate(_content_lines(path, lines)):
        if position == 0:
            names = _fields(line.rstrip())
            if named := _named_columns(names):
                width, columns = len(names), named
                continue
        fields = _fields(line.strip())
        if not any(fields):
            continue
        if len(fields) < width:  # What looked like padding was an outer field.
            fields = _fields(line)
        try:
            rating = float(fields[columns[2]]) if len(fields) == width else math.nan
        except ValueError:
            if position == 0 and fields[2][:1].isalpha():
                continue  # Three columns may have any names.
            rating = math.nan
        if not math.isfinite(rating):
            raise ValueError(
                f"{path}, line {number}: expected two words and a rating such as 7.5 "
                f"in {width} columns, got {line!r:.60}. Start a comment with #. With "
                "more than three columns, name them all in the first line, including "
                f"word1, word2 and one of {', '.join(_RATING_COLUMNS)}."
            )
        yield [fields[columns[0]], fields[columns[1]]], rating


def _fields(line: str) -> list[str]:
    if "\t" not in line:
        delimiter = next((mark for mark in ";," if mark in line), " ")
        fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        return [field.strip(" ") for field in fields]
    # A tab always divides, so that a word may hold a lone quotation mark.
    fields = [field.strip(" ") for field in line.split("\t")]
    return [f[1:-1].replace('""', '"') if _QUOTED.fullmatch(f) else f for f in fields]


def _named_columns(header: list[str]) -> list[int] | None:
    """Where a header puts the two words and the rating, if it names them."""

    def plain(name: str) -> str:
        return re.sub(r"[\W_]", "", name).lower()

    names = list(map(plain, header))
    for rating in _RATING_COLUMNS:
        if set(wanted := ["word1", "word2", plain(rating)]) <= set(names):
            return list(map(names.index, wanted))
    return None


def _read_questions(
    path: FilePath, lines: streams.Lines
) -> Iterator[tuple[list[str], str]]:
    section = ""
    for number, line in _content_lines(path, lines):
        words = re.findall(r"[^ \t]+", line)  # A word may hold a non-breaking space.
        if len(words) != 4:
            words = line.split()
        if len(words) == 4 and words[0] != ":":
            yield words, section
        elif line.lstrip().startswith(":"):
            section = line.lstrip()[1:].strip()
        else:
            raise ValueError(
                f"{path}, line {number}: expected four words or ': section', got "
                f"{line!r:.60}. Start a comment with #."
            )
