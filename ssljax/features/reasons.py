"""Which of a row's own words and columns speak for its class.

Each is taken out in turn, and the model is asked again. So it works for any model, and
what it names really moves the answer. Words are shortlisted by what each gives alone.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from unicodedata import category

import numpy as np
import scipy.sparse

from ssljax.core.encoders import Asking, Reasons
from ssljax.features.words import IDEOGRAPHS, in_brackets

Texts = Mapping[str, Sequence[str]]
"""The columns of text, by name."""

_ALONE = f"[{in_brackets(IDEOGRAPHS)}]"
# Vowel signs and accents are no letters, and an apostrophe may stand inside a word.
_MARKS = "".join(c for c in map(chr, range(0x300, 0x1E00)) if category(c)[0] == "M")
_LETTER = rf"(?:(?!{_ALONE})[\w{_MARKS}])"
_WORD = re.compile(rf"{_ALONE}|{_LETTER}+(?:['’]{_LETTER}+)*")
_SPARE_WORDS, _ROWS_AT_A_TIME = 3, 2048


def reasons(
    texts: Texts,
    spans: Mapping[str, slice],
    chosen: np.ndarray,
    top: int,
    encode: Callable[[np.ndarray, Texts], object],
    predict: Asking,
) -> list[Reasons]:
    """`Model.explain`.

    Args:
        texts: Those of the rows.
        spans: For each other column, the columns of `x` that it makes.
        chosen: The mask of the labels to be explained, `[n, K]`.
        top: The most reasons for a row.
        encode: Gives `x` of the rows of some numbers, with other texts.
        predict: Asks the model.
    """
    found: list[Reasons] = []
    count = len(chosen)
    for start in range(0, count, _ROWS_AT_A_TIME):
        rows = np.arange(start, min(start + _ROWS_AT_A_TIME, count))
        own = {name: column[start : rows[-1] + 1] for name, column in texts.items()}
        found += _of_batch(own, spans, rows, chosen[rows], top, encode, predict)
    return found


def _of_batch(
    texts: Texts,
    spans: Mapping[str, slice],
    rows: np.ndarray,
    chosen: np.ndarray,
    top: int,
    encode: Callable[[np.ndarray, Texts], object],
    predict: Asking,
) -> list[Reasons]:
    x = encode(rows, texts)
    odds = predict(x)
    pairs: list[Reasons] = [[] for _ in rows]

    def note(names: Sequence[str | None], without: object) -> None:
        drops = np.where(chosen, odds - predict(without), 0)
        for own, name, drop in zip(pairs, names, drops.max(1).tolist(), strict=True):
            if name is not None and drop > 1e-4:
                own.append((name, drop))

    for name, span in spans.items():
        note([name] * len(rows), _zeroed(x, span))
    words = [_words(cells) for cells in zip(*texts.values(), strict=True)]
    if vocabulary := {key: None for own in words for key in own}:
        alone = dict.fromkeys(texts, (*vocabulary,))
        scores = predict(encode(np.full(len(vocabulary), rows[0]), alone))
        scores -= scores.mean(0)
        number = {key: n for n, key in enumerate(vocabulary)}
        ranked = []
        for own, mask in zip(words, chosen, strict=True):
            merits = np.where(mask, scores[[number[k] for k in own]], -np.inf).max(1)
            keys = list(own)
            ranked.append(
                [keys[at] for at in np.argsort(-merits)[: top + _SPARE_WORDS]]
            )
        for rank in range(max(map(len, ranked))):
            keys_at = [own[rank] if rank < len(own) else None for own in ranked]
            rest = {name: [*map(_without, own, keys_at)] for name, own in texts.items()}
            names = [key and own[key] for key, own in zip(keys_at, words, strict=True)]
            note(names, encode(rows, rest))
    return [sorted(own, key=lambda pair: -pair[1])[:top] for own in pairs]


def _words(texts: Sequence[str]) -> dict[str, str]:
    """Each different word as it is first written, by its lower case."""
    found: dict[str, str] = {}
    for word in _WORD.findall("\n".join(texts)):
        found.setdefault(word.casefold(), word)
    return found


def _without(text: str, key: str | None) -> str:
    return _WORD.sub(lambda found: "" if found[0].casefold() == key else found[0], text)


def _zeroed(x: object, span: slice) -> object:
    """Zeros stand for a number's usual value, and for no category."""
    assert isinstance(x, np.ndarray | scipy.sparse.csr_array)
    keep = np.ones(x.shape[1], x.dtype)
    keep[span] = 0
    return x * keep
