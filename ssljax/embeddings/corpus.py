"""A text held as word numbers."""

import array
import dataclasses
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import jax
import numpy as np
import scipy.sparse

from ssljax._base import checks, streams
from ssljax._base.types import FilePath
from ssljax.embeddings import sampling, vocabulary
from ssljax.embeddings.cooccurrences import Cooccurrences, add_up
from ssljax.embeddings.vocabulary import SLICE

LINE_END = -1
# The most characters, and the most tokens, that are held as Python objects at once.
_PIECE = 1 << 16
# Lines are shuffled in runs of about this many tokens.
_RUN = 1 << 10
# Line numbers start again after this many, to stay within int32.
_LINE_CYCLE = 1 << 30
_THROUGH_LAST_SPACE = re.compile(r".*\s", re.DOTALL)


class Stretch(NamedTuple):
    """Consecutive tokens, with a margin of neighbors on both sides.

    Attributes:
        ids: Word numbers.
        lines: Positive, and equal for tokens of one line; 0 where there is no token.
    """

    ids: np.ndarray
    lines: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Corpus:
    """Lines of text as word numbers. Build one with `from_file` or `from_sentences`.

    The input is read once, and takes four bytes for each token and each line. Words
    outside the vocabulary are dropped before windows are formed, as in word2vec.

    Attributes:
        words: The vocabulary, most frequent first.
        counts: How often each word occurs, `[V]`.
        ids: Each token's position in `words`, with -1 after every line.

    Examples:
        >>> lines = ["red fox", "red hen"]
        >>> corpus = Corpus.from_sentences(map(str.split, lines), min_count=1)
        >>> corpus.words, corpus.counts.tolist(), corpus.ids.tolist()
        (('red', 'fox', 'hen'), [2, 1, 1], [0, 1, -1, 0, 2, -1])
    """

    words: tuple[str, ...]
    counts: np.ndarray
    ids: np.ndarray

    @classmethod
    def from_file(
        cls,
        path: FilePath,
        *,
        min_count: int = 5,
        max_words: int | None = None,
        tokenize: Callable[[str], Iterable[str]] = str.split,
        errors: str = "strict",
    ) -> "Corpus":
        """Read UTF-8 text with one sentence or paragraph a line, of any length.

        The text is put in Unicode's composed form, NFC.

        Args:
            path: The file; compressed if its name ends in `.gz`, `.bz2` or `.xz`.
            min_count: Words that occur fewer times are dropped.
            max_words: Keep at most this many of the most frequent words.
            tokenize: Maps text to its tokens. It is given a very long line in parts,
                cut at whitespace. The default changes neither case nor punctuation.
            errors: What to do with bytes that are not UTF-8, as in `bytes.decode`.
                `"strict"` also refuses NUL, the sign of UTF-16 or of a binary file.

        Raises:
            ValueError: If the file is damaged or not UTF-8, naming the line, or if
                no word is frequent enough.
        """
        with streams.open_lines(path, _PIECE, errors) as lines:
            parts = _file_parts(lines, tokenize)
            return cls._build(os.fspath(path), parts, min_count, max_words)

    @classmethod
    def from_sentences(
        cls,
        sentences: Iterable[Iterable[str]],
        *,
        min_count: int = 5,
        max_words: int | None = None,
    ) -> "Corpus":
        """Read token lists in one pass, so a generator will do.

        Args:
            sentences: The tokens of each sentence, paragraph or document.
            min_count: Words that occur fewer times are dropped.
            max_words: Keep at most this many of the most frequent words.

        Raises:
            TypeError: If a sentence is a string, or a token is not.
            ValueError: If no word is frequent enough.
        """
        wanted = "an iterable of token lists (for a path, use Corpus.from_file)"
        vocabulary.check_series("sentences", sentences, wanted)
        return cls._build("sentences", _sentence_parts(sentences), min_count, max_words)

    @classmethod
    def _build(
        cls,
        name: str,
        parts: Iterable[tuple[Iterable[str], bool]],
        min_count: int,
        max_words: int | None,
    ) -> "Corpus":
        """Number the tokens of `parts`, each of which says whether it ends a line."""
        min_count = checks.integer("min_count", min_count, at_least=0)
        if max_words is not None:
            max_words = checks.integer("max_words", max_words, at_least=1)
        numbering, stored = vocabulary.new_numbering(), array.array("i")
        pending: list[int] = []
        for tokens, ends_line in parts:
            try:
                pending += map(numbering.__getitem__, tokens)
            except TypeError as error:
                raise TypeError(
                    f"Each line of {name} must give a flat list of strings: {error}."
                ) from error
            if ends_line and (not pending or pending[-1] != LINE_END):
                pending.append(LINE_END)
            if len(pending) >= _PIECE:
                stored.fromlist(pending)
                pending.clear()
        stored.fromlist(pending)
        ids = np.frombuffer(stored, np.intc)
        words, counts, ranks = vocabulary.rank_words(
            name, numbering, ids, min_count=min_count, max_words=max_words
        )
        ids = _renumber_in_place(ids, ranks)
        ids.flags.writeable = counts.flags.writeable = False
        return cls(words, counts, ids)

    @property
    def num_tokens(self) -> int:
        """How many tokens are in the vocabulary."""
        return int(self.counts.sum())

    def keep_probabilities(self, subsample: float) -> np.ndarray:
        r"""The chance that a token of each word survives subsampling, `[V]`.

        It is :math:`\min(1, \sqrt{t / f})` for a word of relative frequency :math:`f`,
        where :math:`t` is `subsample`. At 0 every token is kept.
        """
        if not 0 <= subsample < np.inf:
            raise ValueError(
                f"subsample must be finite and at least 0, got {subsample}."
            )
        if subsample == 0:
            return np.ones(len(self.words))
        return np.minimum(1, np.sqrt(subsample * self.num_tokens / self.counts))

    def cooccurrences(
        self,
        *,
        window: int = 5,
        weighting: str = "linear",
        subsample: float = 0.0,
        key: jax.Array | None = None,
    ) -> Cooccurrences:
        """Count the pairs of tokens that lie near each other in one line.

        Args:
            window: The greatest distance `R` between a word and its context.
            weighting: What a pair at distance `d` counts for. `"linear"` is
                `(R - d + 1) / R`, the mean of word2vec's dynamic window;
                `"harmonic"` is GloVe's `1 / d`; `"flat"` is 1.
            subsample: Thin out frequent words first; see `keep_probabilities`.
            key: The source of the subsampling; a fixed key by default.

        Examples:
            >>> corpus = Corpus.from_sentences([["a", "b", "a", "c"]], min_count=1)
            >>> corpus.cooccurrences(window=2).counts.toarray().tolist()
            [[1.0, 2.0, 1.0], [2.0, 0.0, 0.5], [1.0, 0.5, 0.0]]
        """
        weights = window_weights(window, weighting)
        check_has_pairs(self)
        keep, random = self.keep_probabilities(subsample), sampling.generator(key)
        parts = stretches(self, keep, random, size=SLICE // window + 1, margin=window)
        size = len(self.words)
        upper = add_up((_upper_counts(p, weights, size) for p in parts), (size, size))
        if not upper.nnz:
            raise ValueError(
                f"subsample={subsample} left no pair of words. For so small a corpus, "
                "pass subsample=0."
            )
        upper = upper.astype(checks.float_dtype())
        return Cooccurrences(upper + upper.T, words=self.words, contexts=self.words)

    def __repr__(self) -> str:
        return f"Corpus({len(self.words):,} words, {self.num_tokens:,} tokens)"


def window_weights(window: int, weighting: str = "linear") -> np.ndarray:
    """What a context counts for at each distance from 1 to `window`."""
    distances = np.arange(1, checks.integer("window", window, at_least=1) + 1)
    options = {
        "linear": (window - distances + 1) / window,
        "harmonic": 1 / distances,
        "flat": np.ones(window),
    }
    if weighting not in options:
        raise ValueError(
            f"weighting must be one of {tuple(options)}, got {weighting!r}."
        )
    return options[weighting]


def check_has_pairs(corpus: Corpus) -> None:
    """Refuse a corpus in which no word has a context."""
    for start in range(0, len(corpus.ids), SLICE):
        is_token = corpus.ids[start : start + SLICE + 1] != LINE_END
        if (is_token[1:] & is_token[:-1]).any():
            return
    raise ValueError(
        "No line of the corpus holds two words of the vocabulary, so no word has a "
        "context. Put a whole sentence on each line, or lower min_count."
    )


def stretches(
    corpus: Corpus,
    keep: np.ndarray,
    random: np.random.Generator,
    *,
    size: int,
    margin: int,
) -> Iterator[Stretch]:
    """Subsample the corpus, shuffle its lines, and cut it into stretches.

    Every surviving token is in the middle of exactly one stretch. The middles have
    `size` tokens, but for the last.
    """
    keep = np.append(keep, 1).astype(np.float32)  # LINE_END reads the last entry.
    padding = np.zeros((2, margin), np.int32)
    held, line = padding, 0
    for ids in _shuffled_lines(corpus.ids, random):
        ids = ids[random.random(len(ids), np.float32) < keep[ids]]
        is_end = ids == LINE_END
        lines = line + np.cumsum(is_end, dtype=np.int32)
        line = (line + int(is_end.sum())) % _LINE_CYCLE
        held = np.hstack([held, [ids[~is_end], 1 + lines[~is_end] % _LINE_CYCLE]])
        while held.shape[1] > size + 2 * margin:
            yield Stretch(*held[:, : size + 2 * margin])
            held = held[:, size:]
    held = np.hstack([held, padding])
    for start in range(0, held.shape[1] - 2 * margin, size):
        yield Stretch(*held[:, start : start + size + 2 * margin])


def _shuffled_lines(
    ids: np.ndarray, random: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield all of `ids` in parts of bounded length, with runs of lines shuffled."""
    cuts = [np.array([0, len(ids)])]
    for start in range(0, len(ids), SLICE):
        ends = np.flatnonzero(ids[start : start + SLICE] == LINE_END) + start + 1
        cuts.append(ends[np.diff(ends // _RUN, prepend=-1) > 0])
    bounds = np.unique(np.concatenate(cuts))
    gathered, length = [], 0
    for run in random.permutation(len(bounds) - 1):
        for start in range(bounds[run], bounds[run + 1], _PIECE):
            gathered.append(ids[start : min(start + _PIECE, bounds[run + 1])])
            length += len(gathered[-1])
            if length >= _PIECE:
                yield np.concatenate(gathered)
                gathered, length = [], 0
    if gathered:
        yield np.concatenate(gathered)


def _upper_counts(
    stretch: Stretch, weights: np.ndarray, size: int
) -> scipy.sparse.csr_array:
    """Count each token with those after it, in the cell above the diagonal."""
    margin, end = len(weights), len(stretch.ids) - len(weights)
    ids, lines = stretch.ids[margin:end], stretch.lines[margin:end]
    entries = []
    for distance, weight in enumerate(weights, 1):
        ahead = slice(margin + distance, end + distance)
        is_pair = lines == stretch.lines[ahead]
        a, b = ids[is_pair], stretch.ids[ahead][is_pair]
        entries.append((np.full(len(a), weight), np.minimum(a, b), np.maximum(a, b)))
    values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
    return scipy.sparse.csr_array((values, (rows, columns)), shape=(size, size))


def _renumber_in_place(ids: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Replace numbers by ranks and close the gaps, without a second long array."""
    ranks, length = np.append(ranks, np.int32(LINE_END)), 0
    for start in range(0, len(ids), SLICE):
        part = ids[start : start + SLICE]
        renumbered = ranks[part]
        renumbered = renumbered[(renumbered >= 0) | (part == LINE_END)]
        ids[length : length + len(renumbered)] = renumbered
        length += len(renumbered)
    return ids[:length]


def _sentence_parts(
    sentences: Iterable[Iterable[str]],
) -> Iterator[tuple[Iterable[str], bool]]:
    for index, tokens in enumerate(sentences):
        vocabulary.check_tokens("sentences", index, tokens)
        yield tokens, True


def _file_parts(
    lines: streams.Lines, tokenize: Callable[[str], Iterable[str]]
) -> Iterator[tuple[Iterable[str], bool]]:
    def tokens(text: str) -> Iterable[str]:
        result = tokenize(vocabulary.composed(text))
        vocabulary.check_series("The result of tokenize", result, "a list of tokens")
        return result

    unfinished: list[str] = []  # The start of a word that the next piece completes.
    for _, piece in lines:
        if piece[-1] in "\r\n":
            yield tokens("".join([*unfinished, piece.rstrip("\r\n")])), True
            unfinished = []
        elif whole_words := _THROUGH_LAST_SPACE.match(piece):
            yield tokens("".join([*unfinished, whole_words[0]])), False
            unfinished = [piece[whole_words.end() :]]
        else:
            unfinished.append(piece)
    yield tokens("".join(unfinished)) if unfinished else (), True
