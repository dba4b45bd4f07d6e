"""What a template may ask of a word: its spelling, or its entry in a table.

None of it knows a language. Saved models depend on every name and hash here.
"""

import collections
import dataclasses
import functools
import itertools
import unicodedata
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Self

import jax
import numpy as np

from ssljax._base import checks, stored
from ssljax._base.types import Array
from ssljax.embeddings.cooccurrences import Cooccurrences
from ssljax.embeddings.pmi_svd import PMISVD
from ssljax.embeddings.vectors import WordVectors
from ssljax.embeddings.vocabulary import composed
from ssljax.structured.sentences import TokensLike, as_tokens, flatten

_LONGEST_AFFIX = 6
_UNKNOWN = -1


def hash_values(values: Iterable[object]) -> np.ndarray:
    """The CRC-32 of each value's text. Python's own `hash` differs between runs."""
    return np.array(
        [zlib.crc32(str(value).encode(errors="surrogatepass")) for value in values],
        np.uint32,
    )


def hash_attributes(values: Iterable[object]) -> np.ndarray:
    """`hash_values` of the user's values, among which sets print in any order."""
    return hash_values(map(_ordered, values))


def _ordered(value: object) -> object:
    if isinstance(value, set | frozenset):
        return sorted(str(_ordered(member)) for member in value)
    if type(value) is list or type(value) is tuple:
        return type(value)(map(_ordered, value))
    return value


def _kind(character: str) -> str:
    category = unicodedata.category(character)
    if category[0] == "P" or (character.isascii() and not character.isalnum()):
        return character
    return {"Lu": "X", "Lt": "X", "Ll": "x", "Nd": "9"}.get(category, category[0])


def shape(word: str) -> str:
    """The kinds of its characters, with each run as one.

    Examples:
        >>> shape("McCoy's"), shape("Über-42"), shape("東京")
        ("XxXx'x", 'Xx-9', 'L')
    """
    return "".join(kind for kind, _ in itertools.groupby(map(_kind, word)))


def _affix(part: slice) -> Callable[[str], str]:
    return lambda word: word.lower()[part]


BUILT_IN: dict[str, Callable[[str], object]] = {
    "word": str,
    "lower": str.lower,
    "shape": shape,
    **{f"prefix{n}": _affix(slice(n)) for n in range(1, _LONGEST_AFFIX + 1)},
    **{f"suffix{n}": _affix(slice(-n, None)) for n in range(1, _LONGEST_AFFIX + 1)},
}


@dataclasses.dataclass(frozen=True, eq=False)
class Lexicon:
    """The values of some attributes for a list of words.

    Attributes:
        names: The `A` attributes.
        words: `V` words. One that is not among them is tried in lower case.
        codes: Stand for the values, `[V, A]`.
    """

    stored_as = "lexicon"

    names: stored.Some[str]
    words: stored.Some[str]
    codes: Array = stored.integers("words names")  # noqa: RUF009

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Lexicon)
            and (self.names, self.words) == (other.names, other.words)
            and np.array_equal(self.codes, other.codes)
        )

    def __hash__(self) -> int:
        return hash(self.names)

    @classmethod
    def of_mapping(cls, name: str, values: Mapping[str, object]) -> Self:
        """One attribute."""
        if not values or not all(isinstance(word, str) for word in values):
            raise ValueError(f"{name} must map one or more strings to their values.")
        codes = hash_attributes(values.values()).view(np.int32)[:, None]
        return cls((name,), tuple(map(str, values)), codes)

    @classmethod
    def of_signs(cls, name: str, vectors: WordVectors) -> Self:
        """For each dimension, whether a word is clearly high in it, or clearly low."""
        table = _directions(vectors)
        table -= table.mean(0)
        high, low = (
            (side * table >= _mean_of_positive(side * table)) & (side * table > 0)
            for side in (1, -1)
        )
        names = tuple(f"{name}{axis}" for axis in range(vectors.dim))
        return cls(names, vectors.words, (high + 2 * low).astype(np.int8))

    @classmethod
    def of_clusters(cls, name: str, vectors: WordVectors, sizes: Sequence[int]) -> Self:
        """For each size, a word's cluster under k-means."""
        from sklearn.cluster import KMeans
        from sklearn.exceptions import ConvergenceWarning

        table = _directions(vectors)
        with warnings.catch_warnings():
            # Words with equal vectors may leave a cluster empty, which does no harm.
            warnings.simplefilter("ignore", ConvergenceWarning)
            codes = [
                KMeans(min(size, len(table)), max_iter=20, random_state=0)
                .fit(table)
                .labels_
                for size in sizes
            ]
        names = tuple(f"{name}{size}" for size in sizes)
        return cls(names, vectors.words, np.stack(codes, 1).astype(np.int32))

    def look_up(self, words: Sequence[str]) -> np.ndarray:
        """The codes of the words as hashes, `[len(words), A]`."""
        find = self._rows.get
        rows = np.array([find(w, find(w.lower(), _UNKNOWN)) for w in words], int)
        codes = np.asarray(self.codes)[rows].astype(np.int32)
        # Inverted, since small numbers stand for the ends of a sentence.
        return ~np.where(rows[:, None] == _UNKNOWN, 2**30, codes).view(np.uint32)

    @functools.cached_property
    def _rows(self) -> dict[str, int]:
        return {composed(word): row for row, word in enumerate(self.words)}

    def check_stored(self) -> None:
        stored.require(self.codes.ndim == 2, "codes must be a matrix.")


def _directions(vectors: WordVectors) -> np.ndarray:
    if not isinstance(vectors, WordVectors):
        raise TypeError(
            "vectors must be an ssljax.embeddings.WordVectors, such as the model of a "
            f"trainer's fit; got {type(vectors).__name__}."
        )
    table = np.array(vectors.vectors)
    if vectors.metric == "cosine":
        norms = np.linalg.norm(table, axis=1, keepdims=True)
        table /= np.where(norms > 0, norms, 1)
    return table


def _mean_of_positive(table: np.ndarray) -> np.ndarray:
    return np.maximum(table, 0).sum(0) / np.maximum((table > 0).sum(0), 1)


def neighbor_vectors(
    tokens: TokensLike,
    *,
    dim: int = 32,
    min_count: int = 2,
    key: jax.Array | None = None,
) -> WordVectors:
    """Vectors of lower-cased words, for `Features.add_clusters` or `add_vectors`.

    They are `ssljax.embeddings.PMISVD` of the word before and the word after. Keeping
    the two sides apart groups words by part of speech, where a window groups by topic.

    Args:
        tokens: The words of each sentence, of both the source and the target.
        dim: The length of a vector.
        min_count: A word that occurs fewer times gets none.
        key: The source of the SVD's randomness; a fixed key by default.

    References:
        Schütze (1995), Distributional part-of-speech tagging.
    """
    lower = [[composed(w).lower() for w in each] for each in as_tokens(tokens)]
    least = checks.integer("min_count", min_count, at_least=1)
    if max(collections.Counter(flatten(lower)).values(), default=0) < least:
        raise ValueError(
            f"No word occurs min_count={least} times. Lower it, or give more text."
        )
    # Each occurrence makes two pairs.
    counts = Cooccurrences.from_pairs(_neighbors(lower), min_count=2 * least)
    return PMISVD(dim=dim).fit(counts, key=key).model


def _neighbors(tokens: list[list[str]]) -> Iterator[tuple[str, str]]:
    for sentence in tokens:
        words = ["", *sentence, ""]
        for before, word, after in zip(words, words[1:], words[2:], strict=False):
            yield word, f"<{before}"
            yield word, f">{after}"
