"""The checks of tokens, tags and heads. Each error names its sentence."""

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np

from ssljax._base.values import is_missing, plain_list
from ssljax.semi.pseudo_labels import NO_LABEL
from ssljax.structured.lengths import flatten

Tokens = tuple[tuple[str, ...], ...]
Labels = tuple[tuple[Any, ...] | None, ...]
"""For each sentence a label a word, or `None`. A word's label may be `None` too."""


def name_sentence(tokens: Sequence[Sequence[Any]], number: int) -> str:
    """The start of a message. It counts from 1, as people do."""
    words = " ".join(map(str, tokens[number][:8]))
    shown = words[:60] + " …" * (len(words) > 60 or len(tokens[number]) > 8)
    return f"Sentence {number + 1} of {len(tokens)} ({shown!r})"


def as_tokens(tokens: Any) -> Tokens:
    """Convert a list of words for each sentence."""
    sentences: Any = _nested("tokens", tokens, allow_none=False)
    return _of_type("token", sentences, sentences, str, allow_none=False)  # type: ignore[return-value]


def as_tags(tags: Any, tokens: Tokens) -> Labels:
    """Convert a list of tags, or `None`, for each sentence."""
    return _as_labels("tag", tags, tokens, str)


def as_heads(heads: Any, tokens: Tokens) -> Labels:
    """Convert a list of heads, or `None`, for each sentence, and refuse non-trees."""
    heads = _as_labels("head", heads, tokens, int)
    for number, sentence in enumerate(heads):
        if sentence is not None and (fault := tree_fault(sentence)):
            raise ValueError(f"{name_sentence(tokens, number)}: {fault}")
    return heads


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


def flat_labels(
    labels: Labels, tokens: Tokens, codes: Mapping[Any, int] | None = None
) -> np.ndarray:
    """Each word's label, or its code if `codes` is given, or else `NO_LABEL`."""
    flat = flatten(
        (None,) * len(words) if sentence is None else sentence
        for sentence, words in zip(labels, tokens, strict=True)
    )
    codes = {label: label for label in set(flat)} if codes is None else codes
    codes = {**codes, None: NO_LABEL}
    return np.fromiter(map(codes.__getitem__, flat), np.int32, len(flat))


def _is_series(value: Any) -> bool:
    return (
        isinstance(value, Iterable)
        and not isinstance(value, str | bytes | Mapping | Set)
        and not hasattr(type(value), "columns")  # A frame would yield their names.
    )


def _is_blank(value: Any) -> bool:
    return not isinstance(value, Iterable) and is_missing(value)


def _nested(name: str, value: Any, *, allow_none: bool) -> Labels:
    wanted = f"{name} must hold a list for each sentence, with an entry for each word"
    if not _is_series(value):
        raise TypeError(f"{wanted}; got {value!r:.60}.")
    sentences: list[Any] = []
    for number, sentence in enumerate(plain_list(value), 1):
        if type(sentence) in (list, tuple) or _is_series(sentence):
            sentences.append(tuple(sentence))
        elif allow_none and _is_blank(sentence):
            sentences.append(None)
        else:
            raise TypeError(
                f"{wanted}, but sentence {number} is {sentence!r:.60}. Split text into "
                "words, and put a lone sentence in a list."
            )
    return tuple(sentences)


def _as_labels(kind_name: str, value: Any, tokens: Tokens, kind: type) -> Labels:
    name = f"{kind_name}s"
    if value is None:
        return (None,) * len(tokens)
    labels = _nested(name, value, allow_none=True)
    if len(labels) != len(tokens):
        raise ValueError(
            f"{name} has {len(labels)} sentences, and tokens has {len(tokens)}. Pass "
            "None for each unlabeled sentence."
        )
    for number, (sentence, words) in enumerate(zip(labels, tokens, strict=True)):
        if sentence is not None and len(sentence) != len(words):
            raise ValueError(
                f"{name_sentence(tokens, number)} has {len(words)} words and "
                f"{len(sentence)} {name}. Pass one for each word, or None."
            )
    return tuple(
        None if sentence and sentence.count(None) == len(sentence) else sentence
        for sentence in _of_type(kind_name, labels, tokens, kind)
    )


def _of_type(
    name: str, sentences: Labels, tokens: Any, kind: type, *, allow_none: bool = True
) -> Labels:
    """Refuse entries of another type, and make NumPy's and Arrow's Python's."""
    allowed = {kind, type(None)} if allow_none else {kind}
    if set(map(type, flatten(filter(None, sentences)))) <= allowed:
        return sentences

    def plain(number: int, entry: Any) -> Any:
        if type(entry) in allowed:
            return entry
        if isinstance(entry, str) and kind is str:
            return str.__str__(entry)
        if allow_none and _is_blank(entry):
            return None
        # Integers with a gap among them become floats in NumPy and pandas.
        if kind is int and type(entry) is float and entry.is_integer():
            return int(entry)
        raise TypeError(
            f"{name_sentence(tokens, number)} has the {name} {entry!r:.40}. Each must "
            f"be {'a string' if kind is str else 'an integer'}"
            f"{', or None if it is unknown' * allow_none}."
            f"{' Convert numbers with str.' * (kind is str and type(entry) is int)}"
        )

    return tuple(
        sentence and tuple(plain(number, entry) for entry in plain_list(sentence))
        for number, sentence in enumerate(sentences)
    )
