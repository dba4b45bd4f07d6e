"""Attributes that are looked up: from a dict, from word vectors, or their clusters."""

import dataclasses
import functools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from ssljax._base import stored
from ssljax.embeddings.vectors import WordVectors
from ssljax.structured.attributes import normal_form
from ssljax.structured.hashing import hash_attributes

_UNKNOWN = -1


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
    codes: Any = stored.integers("words names")  # noqa: RUF009

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Lexicon)
            and (self.names, self.words) == (other.names, other.words)
            and np.array_equal(self.codes, other.codes)
        )

    def __hash__(self) -> int:
        return hash(self.names)

    @classmethod
    def of_mapping(cls, name: str, values: Mapping[str, Any]) -> Self:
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
        return {normal_form(word): row for row, word in enumerate(self.words)}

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
