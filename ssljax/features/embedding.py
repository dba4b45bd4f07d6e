"""The reader that holds a sentence encoder, and knows it again after loading."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping

import numpy as np

from ssljax._base import stored
from ssljax._base.messages import Argument, Message
from ssljax._base.types import Label
from ssljax.features.cells import Table
from ssljax.features.columns import Columns, Part, Reader
from ssljax.features.sentences import Sentences, SentenceSource

# Part of the file format. The long one shows where an encoder cuts texts off.
_PROBES = [
    "Where is my parcel? I ordered it on Monday.",
    "Straße, café, 東京 and 42%",
    " ".join(f"line {number} of a long report" for number in range(100)),
]
_TOLERANCE = 0.01  # Of unit vectors' products with directions of length √(d/2).


@dataclasses.dataclass(frozen=True)
class Embedding(Reader):
    """The sentence vector of a row's text columns, joined.

    Attributes:
        name: The encoder's.
        columns: The text columns.
        max_tokens: Where it cuts a text off; 0 for a function.
        width: The length of its vectors.
        fingerprint: Projections of its vectors of a few fixed texts. It is empty for a
            function that only looks texts up, which is then known by its name.
        descriptions: Pairs of a class, as text, and what the user says of it.
    """

    stored_as = "embedding"

    name: str
    columns: stored.Some[str]
    max_tokens: stored.Index
    width: stored.Size
    fingerprint: tuple[float, ...]
    descriptions: tuple[tuple[str, str], ...] = ()

    @classmethod
    def fit(
        cls, encoder: SentenceSource, table: Table, descriptions: Mapping[Label, str]
    ) -> tuple["Embedding", list[Columns]]:
        """The reader of all of `table`, and what its `encode` would make of that."""
        encoder = encoder if isinstance(encoder, Sentences) else Sentences(encoder)
        vectors = encoder(_joined(table, tuple(table)))
        max_tokens = encoder.max_tokens if isinstance(encoder.model, str) else 0
        mark = _fingerprint(encoder)
        described = tuple((str(c), str(text)) for c, text in descriptions.items())
        width = vectors.shape[1]
        reader = cls(encoder.name, tuple(table), max_tokens, width, mark, described)
        vars(reader)["encoder"] = encoder
        return reader, [vectors]

    @functools.cached_property
    def encoder(self) -> Sentences:
        """After loading: the recorded encoder, if this machine has it."""
        if not self.max_tokens:
            raise ValueError(
                f"This model reads texts with your function {self.name}, which no file "
                f"holds. Pass it again: ssljax.load(path, sentences={self.name})."
            )
        try:
            encoder = Sentences(self.name, max_tokens=self.max_tokens, download=False)
            return self._checked(encoder)
        except FileNotFoundError as error:
            raise FileNotFoundError(
                Message(
                    f"This model needs the sentence encoder {self.name!r}, which is "
                    "not on this machine. Load it with ",
                    Argument("sentences", True),
                    " to download that, or with ",
                    Argument("sentences", ...),
                    " and its folder.",
                )
            ) from error

    def attach(self, given: SentenceSource) -> None:
        """Use the encoder that `load` was given. `True` means the recorded one."""
        if given is True and not self.max_tokens:
            return
        if not isinstance(given, Sentences):
            source = self.name if given is True else given
            given = Sentences(source, max_tokens=self.max_tokens or 128)
        vars(self)["encoder"] = self._checked(given)

    @property
    def sources(self) -> tuple[str, ...]:
        return self.columns

    def parts(self) -> Iterator[Part]:
        names = (f"sentence {number}" for number in range(self.width))
        yield Part("embeddings", "sentences", tuple(names))

    def encode(self, table: Table) -> list[Columns]:
        return [self.encoder(_joined(table, self.columns))]

    def describe(self) -> str:
        cut = f", from the first {self.max_tokens} tokens" if self.max_tokens else ""
        return f"vectors of {self.width} numbers by {self.name}{cut}"

    def _checked(self, encoder: Sentences) -> Sentences:
        mark = _fingerprint(encoder)
        is_same = len(mark) == len(self.fingerprint) and np.allclose(
            mark, self.fingerprint, rtol=0, atol=_TOLERANCE
        )
        if not is_same or not (mark or encoder.name == self.name):
            raise ValueError(
                f"The sentence encoder {encoder.name!r} gives other vectors than the "
                f"one that this model was fitted with, which was called {self.name!r}. "
                "Use that one, or fit again."
            )
        return encoder

    def check_stored(self) -> None:
        stored.require(self.width <= 2**16, "its vectors are too long.")


def _joined(table: Table, columns: tuple[str, ...]) -> list[str]:
    texts = zip(*(table[name].texts(name) for name in columns), strict=True)
    return ["\n".join(filter(None, row)) for row in texts]


def _fingerprint(encoder: Sentences) -> tuple[float, ...]:
    try:
        vectors = encoder(_PROBES)
    except LookupError:
        return ()
    directions = np.cos(np.outer(np.arange(1, 1 + vectors.shape[1]) ** 2, range(1, 9)))
    return tuple((vectors @ directions).round(5).ravel().tolist())
