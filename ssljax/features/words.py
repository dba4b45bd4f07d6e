"""Counts of words, and of runs of characters, made with scikit-learn."""

import dataclasses
import functools
import re
import unicodedata
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse

from ssljax._base import checks, stored
from ssljax.features.cells import Table
from ssljax.features.columns import Part, Reader

MOST_WORDS, MOST_RUNS = 50_000, 30_000
_IDEOGRAPHS = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"
UNSPACED = re.compile(f"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff{_IDEOGRAPHS}]")
"""A character of a script that puts no spaces between words."""

# Saved models count by this pattern, so it is part of the file format. An ideograph is
# a word, and the vowel signs of Indian scripts, which \w lacks, belong to theirs.
_WORD = rf"[\u0900-\u0963\u0966-\u0dff]+|[^\W{_IDEOGRAPHS}]+|[{_IDEOGRAPHS}]"
# From so many texts on, a feature of only one is dropped.
_MANY_TEXTS = 500
# Characters help where a text has few words, or many that no other text has.
_FEW_WORDS, _MANY_LONE_WORDS = 60, 0.05
_SAMPLED_CHARACTERS = 4_000_000


@dataclasses.dataclass(frozen=True)
class Words(Reader):
    """Free text, after Unicode's NFKC and case folding.

    Attributes:
        words: The vocabulary.
        runs: That of the runs of characters within a word and the spaces around it.
    """

    stored_as = "words"

    name: str
    words: stored.Names
    runs: stored.Names

    @classmethod
    def fit(
        cls, name: str, texts: list[str], characters: bool | None
    ) -> tuple["Words", list[Any]]:
        """The reader, and what its `encode` would make of these texts."""
        texts = _folded(texts)
        counter = _counter(token_pattern=_WORD)
        counts = scipy.sparse.csr_array((len(texts), 0))
        if any(map(re.compile(_WORD).search, texts)):
            counts = scipy.sparse.csr_array(counter.fit_transform(texts))
        sample = texts[:: len(texts) // 200 + 1]
        unspaced = len(UNSPACED.findall("".join(sample))) / (sum(map(len, sample)) + 1)
        if characters is None:
            characters = unspaced > 0.1 or _has_few_shared_words(counts)
        words, counts = _commonest(counter, counts, MOST_WORDS)
        if not characters:
            return cls(name, words, ()), [counts] * bool(words)

        counter = _run_counter(2 if unspaced > 0.5 else 4)
        step = sum(map(len, texts)) // _SAMPLED_CHARACTERS + 1
        run_counts = _count_runs(counter.fit_transform, texts[::step])
        runs, run_counts = _commonest(counter, run_counts, MOST_RUNS)
        reader = cls(name, words, runs)
        if step > 1 and runs:
            run_counts = _count_runs(reader._counters[-1].transform, texts)
        return reader, [part for part in (counts, run_counts) if part.shape[1]]

    def parts(self) -> Iterator[Part]:
        if self.words:
            yield Part("counts", self.name, self.words)
        if self.runs:
            yield Part("counts", f"{self.name} characters", self._run_names)

    def encode(self, table: Table) -> list[Any]:
        texts = _folded(table[self.name].texts(self.name))
        return [
            counter.transform(texts)
            if counter.analyzer == "word"
            else _count_runs(counter.transform, texts, len(self.runs))
            for counter in self._counters
        ]

    def describe(self) -> str:
        runs = f" and {len(self.runs):,} runs of characters" if self.runs else ""
        return f"text, as counts of {len(self.words):,} words{runs}"

    @functools.cached_property
    def _run_names(self) -> tuple[str, ...]:
        return tuple(f"[{run}]" for run in self.runs)

    @functools.cached_property
    def _counters(self) -> list[Any]:
        longest = max(map(len, self.runs), default=2)
        counters = (
            _counter(token_pattern=_WORD, vocabulary=self.words),
            _run_counter(longest, vocabulary=self.runs),
        )
        return [counter for counter in counters if counter.vocabulary]

    def check_stored(self) -> None:
        stored.require(
            {*map(len, self.runs)} <= {2, 3, 4}, "a run has 2 to 4 characters."
        )


def _folded(texts: list[str]) -> list[str]:
    return [unicodedata.normalize("NFKC", text).casefold() for text in texts]


def _counter(**options: Any) -> Any:
    from sklearn.feature_extraction.text import CountVectorizer

    return CountVectorizer(lowercase=False, dtype=checks.float_dtype().type, **options)


def _run_counter(longest: int, **options: Any) -> Any:
    return _counter(analyzer="char_wb", ngram_range=(2, longest), **options)


def _count_runs(count: Any, texts: list[str], width: int = 0) -> Any:
    """No run crosses a space, so each different token needs counting only once."""
    if not any(map(str.strip, texts)):
        return scipy.sparse.csr_array((len(texts), width))
    tokens = _counter(analyzer=str.split)
    per_text = tokens.fit_transform(texts)
    return scipy.sparse.csr_array(per_text @ count(tokens.get_feature_names_out()))


def _has_few_shared_words(counts: Any) -> bool:
    total, num_texts = counts.data.sum(), np.count_nonzero(np.diff(counts.indptr))
    is_lone = np.bincount(counts.indices)[counts.indices] == 1
    lone = counts.data[is_lone].sum()
    return bool(total <= _FEW_WORDS * num_texts or lone > _MANY_LONE_WORDS * total)


def _commonest(counter: Any, counts: Any, most: int) -> tuple[tuple[str, ...], Any]:
    """The features that are in the most texts, in their order, and their columns."""
    if not counts.shape[1]:
        return (), counts
    texts = np.bincount(counts.indices, minlength=counts.shape[1])
    least = 2 if counts.shape[0] >= _MANY_TEXTS and texts.max() > 1 else 1
    count = min(most, np.count_nonzero(texts >= least))
    kept = np.sort(np.argsort(-texts, kind="stable")[:count])
    names = np.empty(len(texts), object)
    names[list(counter.vocabulary_.values())] = list(counter.vocabulary_)
    return tuple(names[kept]), counts[:, kept]
