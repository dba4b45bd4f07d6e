"""Counts of words, and of runs of characters."""

import dataclasses
import functools
import re
from collections.abc import Iterator
from typing import Annotated, TypeAlias

import numpy as np
from scipy.sparse import csr_array

from ssljax._base import stored
from ssljax.features.cells import Cells, Table
from ssljax.features.columns import Columns, Part, Reader
from ssljax.features.counting import Counts, Vocabulary, count, count_runs, numbered
from ssljax.features.spelling import OF_TEXTS, Spelling, respell

_CodePoint: TypeAlias = Annotated[int, stored.within(0, 0x10FFFF)]
Scripts: TypeAlias = stored.Some[tuple[_CodePoint, _CodePoint]]
"""Ranges of characters, with both their ends."""

MOST_WORDS, MOST_RUNS = 50_000, 30_000
IDEOGRAPHS = (0x3040, 0x30FF), (0x3400, 0x4DBF), (0x4E00, 0x9FFF), (0xF900, 0xFAFF)
_SOUTHEAST_ASIAN = (0x0E00, 0x0EFF), (0x1000, 0x109F), (0x1780, 0x17FF)
# With their vowel signs, which are no letters, but without their full stops.
_INDIAN = (0x0900, 0x0963), (0x0966, 0x0DFF)


def in_brackets(scripts: Scripts) -> str:
    """For a class of characters in a regular expression."""
    return "".join(f"\\U{first:08x}-\\U{last:08x}" for first, last in scripts)


UNSPACED = re.compile(f"[{in_brackets(_SOUTHEAST_ASIAN + IDEOGRAPHS)}]")
"""A character of a script that puts no spaces between words."""

# From so many texts on, a feature of only one is dropped.
_MANY_TEXTS = 500
# Characters help where a text has few words, or many that no other text has.
_FEW_WORDS, _MANY_LONE_WORDS = 60, 0.05
_SAMPLED_CHARACTERS = 4_000_000


@dataclasses.dataclass(frozen=True)
class Words(Reader):
    """Free text. A word is a run of letters and digits.

    Attributes:
        words: The vocabulary.
        runs: That of the runs of characters within a word and the spaces around it.
        spelling: What is done to a text before it is cut.
        alone: The characters that are each a word.
        joined: Those that make words together, letters or not.
    """

    stored_as = "words"

    name: str
    words: stored.Names
    runs: stored.Names
    spelling: Spelling
    alone: Scripts
    joined: Scripts

    @classmethod
    def fit(
        cls, name: str, texts: list[str], characters: bool | None
    ) -> tuple["Words", list[Columns]]:
        """The reader, and what its `encode` would make of these texts."""
        reader = cls(name, (), (), OF_TEXTS, alone=IDEOGRAPHS, joined=_INDIAN)
        texts = respell(texts, reader.spelling)
        found = count(map(re.compile(reader.pattern).findall, texts))
        sample = texts[:: len(texts) // 200 + 1]
        unspaced = len(UNSPACED.findall("".join(sample))) / (sum(map(len, sample)) + 1)
        if characters is None:
            characters = unspaced > 0.1 or _has_few_shared_words(found.matrix)
        words, counts = _commonest(found, MOST_WORDS)
        reader = dataclasses.replace(reader, words=words)
        if not characters:
            return reader, [counts] * bool(words)

        step = sum(map(len, texts)) // _SAMPLED_CHARACTERS + 1
        found = count_runs(texts[::step], 2 if unspaced > 0.5 else 4)
        runs, run_counts = _commonest(found, MOST_RUNS)
        reader = dataclasses.replace(reader, runs=runs)
        if step > 1 and runs:
            run_counts = reader._count_runs(texts)
        return reader, [part for part in (counts, run_counts) if part.shape[1]]

    @property
    def pattern(self) -> str:
        """The regular expression of a word."""
        alone, joined = in_brackets(self.alone), in_brackets(self.joined)
        return rf"[{joined}]+|[^\W{alone}]+|[{alone}]"

    def parts(self) -> Iterator[Part]:
        if self.words:
            yield Part("counts", self.name, self.words)
        if self.runs:
            name = f"{self.name} characters"
            yield Part("counts", name, self._run_names, is_of_runs=True)

    def encode(self, table: Table) -> list[Columns]:
        texts = respell(table[self.name].texts(self.name), self.spelling)
        parts: list[Columns] = []
        if self.words:
            words = map(re.compile(self.pattern).findall, texts)
            parts.append(count(words, self._vocabularies[0]).matrix)
        if self.runs:
            parts.append(self._count_runs(texts))
        return parts

    def holds_cell(self, cells: Cells, parts: list[Columns]) -> bool:
        texts = cells.texts(self.name)
        last = list({text: row for row, text in enumerate(texts)}.values())
        is_counted = np.bincount(last, minlength=len(texts))  # Copies are one text.
        return any(
            (
                np.bincount(c.indices, np.repeat(is_counted, np.diff(c.indptr))) == 1
            ).any()
            for c in map(csr_array, parts)
        )

    def describe(self) -> str:
        runs = f" and {len(self.runs):,} runs of characters" if self.runs else ""
        return f"text, as counts of {len(self.words):,} words{runs}"

    @functools.cached_property
    def _run_names(self) -> tuple[str, ...]:
        return tuple(f"[{run}]" for run in self.runs)

    @functools.cached_property
    def _vocabularies(self) -> tuple[Vocabulary, Vocabulary]:
        return numbered(self.words), numbered(self.runs)

    def _count_runs(self, texts: list[str]) -> csr_array:
        longest = max(map(len, self.runs))
        return count_runs(texts, longest, self._vocabularies[1]).matrix

    def check_stored(self) -> None:
        stored.require(
            {*map(len, self.runs)} <= {2, 3, 4}, "a run has 2 to 4 characters."
        )
        ranges = self.alone + self.joined
        stored.require(all(a <= b for a, b in ranges), "a range ends before it starts.")


def _has_few_shared_words(counts: csr_array) -> bool:
    total, num_texts = counts.data.sum(), np.count_nonzero(np.diff(counts.indptr))
    is_lone = np.bincount(counts.indices)[counts.indices] == 1
    lone = counts.data[is_lone].sum()
    return bool(total <= _FEW_WORDS * num_texts or lone > _MANY_LONE_WORDS * total)


def _commonest(found: Counts, most: int) -> tuple[tuple[str, ...], csr_array]:
    """The features that are in the most texts, in their order, and their columns."""
    vocabulary, counts = found
    if not vocabulary:
        return (), counts
    names = sorted(vocabulary)
    columns = np.array([vocabulary[name] for name in names])
    texts = np.bincount(counts.indices, minlength=len(names))[columns]
    least = 2 if counts.shape[0] >= _MANY_TEXTS and texts.max() > 1 else 1
    size = min(most, np.count_nonzero(texts >= least))
    kept = np.sort(np.argsort(-texts, kind="stable")[:size])
    return tuple(names[at] for at in kept), counts[:, columns[kept]]
