"""The contexts of a word in tokenized text, as features."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import NamedTuple

import numpy as np
import scipy.sparse

from ssljax._base import checks
from ssljax._base.types import ArrayLike, Column, Label
from ssljax.inputs.data import Data
from ssljax.inputs.rules import seed_data


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class WordContexts:
    """One row of features for each occurrence of a word. `find_contexts` makes it.

    Attributes:
        x: Which features each occurrence has: a SciPy sparse array, `[n, d]`.
        feature_names: The name of each column.
        documents: The number of the document that holds each occurrence, `[n]`.
        positions: Its place among that document's tokens, `[n]`.
        forms: The tokens that count as the word.
        window: How many tokens on each side give window features.
    """

    x: scipy.sparse.csr_array
    feature_names: tuple[str, ...]
    documents: np.ndarray
    positions: np.ndarray
    forms: frozenset[str]
    window: int

    def seed(self, rules: Mapping[str, Label], *, groups: Column | None = None) -> Data:
        """Label the occurrences by seed rules, as `seed_data` does.

        Args:
            rules: Maps a feature's name to a sense, as in `{"life": "biology"}`.
            groups: Pass `self.documents` for one sense per discourse.
        """
        return seed_data(self.x, rules, feature_names=self.feature_names, groups=groups)

    def find_in(
        self, documents: Iterable[Sequence[str]], *, positions: ArrayLike | None = None
    ) -> "WordContexts":
        """Find the word in new text, and describe it by the same columns.

        The arguments are those of `find_contexts`.
        """
        found = _find(documents, self.forms, positions, self.window)
        return _tabulate(found, self.feature_names, self.forms, self.window)

    def __repr__(self) -> str:
        rows, columns = self.x.shape
        return f"WordContexts({sorted(self.forms)}, {rows} rows, {columns} features)"


def find_contexts(
    documents: Iterable[Sequence[str]],
    word: str | Iterable[str] | None = None,
    *,
    positions: ArrayLike | None = None,
    window: int = 10,
    min_count: int = 2,
) -> WordContexts:
    """Find each occurrence of a word, and describe it by the words around it.

    In `the plant grows fast`, the features of `plant` are the window words `the`,
    `grows` and `fast`, and the collocations `the _`, `_ grows`, `<s> the _`,
    `the _ grows` and `_ grows fast`. `<s>` and `</s>` stand beyond a document's ends.
    If the word has several forms, the one used is a feature too, as in `[plants]`.

    Args:
        documents: Lists of tokens. They are read once, so a generator will do.
        word: The token to find, or several forms of it. Case matters.
        positions: Instead of `word`, the place of one occurrence in each document.
        window: How many tokens on each side give window features.
        min_count: Keep the features of at least this many occurrences.

    Examples:
        >>> text = ["plant life grows", "a steel plant", "plant life in a plant"]
        >>> contexts = find_contexts(map(str.split, text), "plant", window=1)
        >>> contexts.documents.tolist(), contexts.feature_names[-2:]
        ([0, 1, 2, 2], ('_ life', 'life'))

    References:
        Yarowsky (1995), Unsupervised word sense disambiguation rivaling supervised
        methods.
    """
    window = checks.integer("window", window, at_least=0)
    min_count = checks.integer("min_count", min_count, at_least=1)
    if (word is None) == (positions is None):
        raise ValueError(
            "Pass either word, to find all its occurrences, or positions, to name one "
            "in each document."
        )
    forms = frozenset() if word is None else _forms(word)
    found = _find(documents, forms, positions, window)
    counts = collections.Counter(name for one in found for name in one.features)
    used = {one.form for one in found}
    if len(used) == 1:
        del counts[_form_feature(*used)]
    names = tuple(sorted(name for name, count in counts.items() if count >= min_count))
    if not names:
        raise ValueError(
            f"No feature is shared by min_count={min_count} of the word's {len(found)} "
            "occurrences. Lower min_count, or use more text."
        )
    return _tabulate(found, names, forms | used, window)


class _Occurrence(NamedTuple):
    document: int
    position: int
    form: str
    features: set[str]


def _forms(word: str | Iterable[str]) -> frozenset[str]:
    forms = [word] if isinstance(word, str) or not np.iterable(word) else list(word)
    if not all(isinstance(form, str) for form in forms):
        raise TypeError(
            f"word must be a string, or a list of its forms as strings; got {word!r}."
        )
    return frozenset(forms)


def _find(
    documents: Iterable[Sequence[str]],
    forms: frozenset[str],
    positions: ArrayLike | None,
    window: int,
) -> list[_Occurrence]:
    if positions is None:
        places = _places_of(forms, _token_lists(documents))
    else:
        places = _given_places(positions, list(_token_lists(documents)))
    found = [
        _Occurrence(number, place, tokens[place], _features(tokens, place, window))
        for number, tokens, place in places
    ]
    if not found:
        raise ValueError(
            f"No token in documents is one of {sorted(forms)}. Tokens must match "
            "exactly: check their case and the punctuation attached to them."
        )
    return found


def _token_lists(documents: Iterable[Sequence[str]]) -> Iterator[list[str]]:
    for number, document in enumerate(documents):
        if isinstance(document, str | bytes) or not isinstance(document, Iterable):
            raise TypeError(
                f"documents must hold lists of tokens, but item {number} is of type "
                f"{type(document).__name__}. Tokenize each text first, as in "
                "[text.lower().split() for text in texts]."
            )
        if isinstance(document, Set | Mapping):
            raise TypeError(
                f"Item {number} of documents is a {type(document).__name__}, which "
                "does not keep each token in its place. Give each document as a list."
            )
        tokens = list(document)
        for kind in set(map(type, tokens)):
            if not issubclass(kind, str):
                raise TypeError(
                    f"Item {number} of documents has a token of type {kind.__name__}. "
                    "Give each document as one flat list of strings."
                )
        yield tokens


def _places_of(
    forms: frozenset[str], documents: Iterable[list[str]]
) -> Iterator[tuple[int, list[str], int]]:
    for number, tokens in enumerate(documents):
        if not forms.isdisjoint(tokens):
            yield from ((number, tokens, i) for i, t in enumerate(tokens) if t in forms)


def _given_places(
    positions: ArrayLike, documents: list[list[str]]
) -> Iterator[tuple[int, list[str], int]]:
    positions = np.asarray(positions)
    if positions.shape != (len(documents),) or positions.dtype.kind not in "iu":
        raise ValueError(
            f"positions must hold one integer for each of the {len(documents)} "
            f"documents, but has shape {positions.shape} and dtype {positions.dtype}."
        )
    for number, (tokens, place) in enumerate(zip(documents, positions, strict=True)):
        if not 0 <= place < len(tokens):
            raise ValueError(
                f"positions[{number}] is {place}, but that document has {len(tokens)} "
                "tokens. Count tokens, not characters, and start from 0."
            )
        yield number, tokens, int(place)


def _features(tokens: list[str], place: int, window: int) -> set[str]:
    reach = max(window, 2)
    before = tokens[max(0, place - reach) : place]
    after = tokens[place + 1 : place + 1 + reach]
    far_left, left = ["<s>", "<s>", *before][-2:]
    right, far_right = [*after, "</s>", "</s>"][:2]
    return {
        *map(str, before[::-1][:window] + after[:window]),
        f"{left} _",
        f"_ {right}",
        f"{far_left} {left} _",
        f"{left} _ {right}",
        f"_ {right} {far_right}",
        _form_feature(tokens[place]),
    }


def _form_feature(form: str) -> str:
    return f"[{form}]"


def _tabulate(
    found: list[_Occurrence], names: tuple[str, ...], forms: frozenset[str], window: int
) -> WordContexts:
    column = {name: index for index, name in enumerate(names)}
    rows = [sorted(column[f] for f in one.features if f in column) for one in found]
    indices = np.array([index for row in rows for index in row], np.int32)
    starts = np.cumsum([0, *map(len, rows)], dtype=np.int32)
    entries = np.ones(len(indices), np.float32), indices, starts
    return WordContexts(
        x=scipy.sparse.csr_array(entries, shape=(len(rows), len(names))),
        feature_names=names,
        documents=np.array([one.document for one in found]),
        positions=np.array([one.position for one in found]),
        forms=forms,
        window=window,
    )
