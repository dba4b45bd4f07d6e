"""Words and their labels by sentence: checked as lists, and end to end as arrays."""

import itertools
from collections.abc import Iterable, Mapping, Sequence, Set, Sized
from typing import Protocol, Self, TypeAlias, TypeGuard, TypeVar

import numpy as np

from ssljax._base.values import is_missing, plain, plain_list
from ssljax.embeddings.vocabulary import composed

T = TypeVar("T")
Flat = TypeVar("Flat", bound="_Sliceable")

Tokens: TypeAlias = tuple[tuple[str, ...], ...]
Labels: TypeAlias = tuple[tuple[T | None, ...] | None, ...]
"""For each sentence a label a word, or `None`. A word's label may be `None` too."""

TokensLike: TypeAlias = Iterable[Iterable[str]]
LabelsLike: TypeAlias = Iterable[Iterable[T | None] | None] | None

_NESTED = "must hold a list for each sentence, with an entry for each word"


class _Sliceable(Protocol):
    def __getitem__(self, part: slice, /) -> Self: ...


def name_sentence(tokens: Sequence[Sequence[object]], number: int) -> str:
    """The start of a message. It counts from 1, as people do."""
    words = " ".join(map(str, tokens[number][:8]))
    shown = words[:60] + " …" * (len(words) > 60 or len(tokens[number]) > 8)
    return f"Sentence {number + 1} of {len(tokens)} ({shown!r})"


def as_tokens(tokens: object) -> Tokens:
    """Convert a list of words for each sentence."""
    given = [_entries("tokens", *each) for each in enumerate(_series("tokens", tokens))]

    def convert(word: object, number: int) -> str:
        if isinstance(word := plain(word), str):
            return str.__str__(word)
        raise TypeError(_wrong_type(given, number, "token", word, str))

    return tuple(
        tuple([word if type(word) is str else convert(word, number) for word in words])
        for number, words in enumerate(given)
    )


def as_tags(tags: object, tokens: Tokens) -> Labels[str]:
    """Convert a list of tags, or `None`, for each sentence."""
    return _as_labels("tag", tags, tokens, str)


def as_heads(heads: object, tokens: Tokens) -> Labels[int]:
    """Convert a list of heads, or `None`, for each sentence, and refuse non-trees."""
    trees = _as_labels("head", heads, tokens, int)
    for number, tree in enumerate(trees):
        if tree is not None and (fault := tree_fault(tree)):
            raise ValueError(f"{name_sentence(tokens, number)}: {fault}")
    return trees


def tree_fault(heads: Sequence[int | None]) -> str | None:
    """Why `heads` is not part of a tree, or `None` if it is."""
    for word, head in enumerate(heads, 1):
        if head is not None and not 0 <= head <= len(heads):
            return (
                f"word {word} has the head {head}, but there are {len(heads)} words. "
                "Heads count from 1, and 0 is the root."
            )
    first_reached_from = [0] * (len(heads) + 1)
    for start in range(1, len(heads) + 1):
        node: int | None = start
        while node and not first_reached_from[node]:
            first_reached_from[node] = start
            node = heads[node - 1]
        if node and first_reached_from[node] == start:
            return (
                f"the heads form a cycle through word {node}. Heads count from 1, and "
                "0 is the root."
            )
    return None


def lengths_of(sentences: Sequence[Sized]) -> np.ndarray:
    """How many words each sentence has."""
    return np.fromiter(map(len, sentences), np.int32, len(sentences))


def starts_of(lengths: np.ndarray) -> np.ndarray:
    """Where each sentence begins in a flat array."""
    return np.cumsum(lengths, dtype=np.int32) - lengths


def flatten(sentences: Iterable[Iterable[T]]) -> list[T]:
    """The entries of all sentences, end to end."""
    return list(itertools.chain.from_iterable(sentences))


def flat_labels(labels: Labels[T], tokens: Tokens) -> list[T | None]:
    """The label of each word, end to end, also in the sentences that have none."""
    return flatten(
        sentence or (None,) * len(words)
        for sentence, words in zip(labels, tokens, strict=True)
    )


def split(flat: Flat, lengths: np.ndarray) -> list[Flat]:
    """Undo `flatten`."""
    bounds = itertools.accumulate(lengths.tolist(), initial=0)
    return [flat[start:stop] for start, stop in itertools.pairwise(bounds)]


def sentence_sums(flat: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Each sentence's total of a value for each word."""
    owners = np.repeat(np.arange(len(lengths)), lengths)
    return np.bincount(owners, flat, len(lengths))


def distinct(flat: Sequence[T]) -> tuple[list[T], np.ndarray]:
    """The different entries in order of appearance, and each entry's place in them."""
    places = {entry: place for place, entry in enumerate(dict.fromkeys(flat))}
    return list(places), np.fromiter(map(places.__getitem__, flat), np.intp, len(flat))


def distinct_words(tokens: Tokens) -> tuple[list[str], np.ndarray]:
    """`distinct` of all words, each then put in Unicode's composed form."""
    words, places = distinct(flatten(tokens))
    return list(map(composed, words)), places


def _as_labels(name: str, value: object, tokens: Tokens, kind: type[T]) -> Labels[T]:
    if value is None:
        return (None,) * len(tokens)
    given = [
        None if _is_blank(sentence) else _entries(f"{name}s", number, sentence)
        for number, sentence in enumerate(_series(f"{name}s", value))
    ]
    if len(given) != len(tokens):
        raise ValueError(
            f"{name}s has {len(given)} sentences, and tokens has {len(tokens)}. Pass "
            "None for each unlabeled sentence."
        )

    def convert(label: object, number: int) -> T | None:
        label = plain(label)
        if _is_blank(label):
            return None
        if isinstance(label, str):
            label = str.__str__(label)
        # Integers with a gap among them become floats in NumPy and pandas.
        elif kind is int and type(label) is float and label.is_integer():
            label = int(label)
        if type(label) is kind:
            return label
        raise TypeError(_wrong_type(tokens, number, name, label, kind))

    def checked(number: int) -> tuple[T | None, ...] | None:
        sentence, size = given[number], len(tokens[number])
        if sentence is None:
            return None
        if len(sentence) != size:
            raise ValueError(
                f"{name_sentence(tokens, number)} has {size} words and "
                f"{len(sentence)} {name}s. Pass one for each word, or None."
            )
        labels = [x if type(x) is kind else convert(x, number) for x in sentence]
        return None if labels and labels.count(None) == size else tuple(labels)

    return tuple(map(checked, range(len(given))))


def _is_series(value: object) -> TypeGuard[Iterable[object]]:
    return type(value) in (list, tuple) or (
        isinstance(value, Iterable)
        and not isinstance(value, str | bytes | Mapping | Set)
        and not hasattr(type(value), "columns")  # A frame would yield their names.
    )


def _is_blank(value: object) -> bool:
    return not isinstance(value, Iterable) and is_missing(value)


def _series(name: str, value: object) -> Sequence[object]:
    if not _is_series(value):
        raise TypeError(f"{name} {_NESTED}; got {value!r:.60}.")
    return plain_list(value)


def _entries(name: str, number: int, sentence: object) -> tuple[object, ...]:
    if not _is_series(sentence):
        raise TypeError(
            f"{name} {_NESTED}, but sentence {number + 1} is {sentence!r:.60}. Split "
            "text into words, and put a lone sentence in a list."
        )
    return tuple(sentence)


def _wrong_type(
    tokens: Sequence[Sequence[object]],
    number: int,
    name: str,
    entry: object,
    kind: type,
) -> str:
    wanted = "a string" if kind is str else "an integer"
    if name != "token":
        wanted += ", or None if it is unknown"
    hint = " Convert numbers with str." if kind is str and type(entry) is int else ""
    return (
        f"{name_sentence(tokens, number)} has the {name} {entry!r:.40}. Each must be "
        f"{wanted}.{hint}"
    )
