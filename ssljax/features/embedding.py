"""The reader that holds a sentence encoder, and knows it again after loading."""

import dataclasses
from collections.abc import Iterator, Mapping

from ssljax._base import stored
from ssljax._base.messages import Argument, Message
from ssljax._base.types import Label
from ssljax.features.cells import Table
from ssljax.features.columns import Columns, Part, Reader
from ssljax.features.language import are_english
from ssljax.features.sentences import MULTILINGUAL, Sentences, SentenceSource, Vectors
from ssljax.pretrained import recorded
from ssljax.pretrained.hub import UnsupportedModelError, canonical_name
from ssljax.pretrained.texts import Recipe

# Part of the file format. The long one shows where an encoder cuts texts off.
_PROBES = [
    "Where is my parcel? I ordered it on Monday.",
    "Straße, café, 東京 and 42%",
    " ".join(f"line {number} of a long report" for number in range(100)),
]


@dataclasses.dataclass(frozen=True)
class Embedding(Reader, recorded.Holder[Sentences, SentenceSource]):
    """The sentence vectors of a row's text columns, joined.

    Attributes:
        name: The encoder's.
        columns: The text columns.
        max_tokens: Where it cuts a text off; 0 for a function.
        width: The length of its vectors.
        fingerprint: Projections of its vectors of a few fixed texts. It is empty for a
            function that only looks texts up, which is then known by its name.
        descriptions: Pairs of a class, as text, and what the user says of it.
        recipes: Of its models. A function has none, nor has an ONNX export.
        inner_width: The length of the inner vectors, which come first; 0 for none.
    """

    stored_as = "embedding"
    _ARGUMENT = "sentences"

    name: str
    columns: stored.Some[str]
    max_tokens: stored.Index
    width: stored.Size
    fingerprint: tuple[float, ...]
    descriptions: tuple[tuple[str, str], ...] = ()
    recipes: tuple[Recipe, ...] = ()
    inner_width: stored.Index = 0

    @classmethod
    def fit(
        cls, source: SentenceSource, table: Table, descriptions: Mapping[Label, str]
    ) -> tuple["Embedding", list[Columns]]:
        """The reader of all of `table`, and what its `encode` would make of that."""
        texts = _joined(table, tuple(table))
        if isinstance(source, Sentences):
            encoder = source
        else:
            is_foreign = source is True and not are_english(texts)
            encoder = Sentences(MULTILINGUAL if is_foreign else source)
        vectors = encoder._vectors(texts)
        reader = cls(
            name=encoder.name,
            columns=tuple(table),
            max_tokens=encoder.max_tokens if encoder._recipes else 0,
            width=vectors.final.shape[1],
            fingerprint=_fingerprint(encoder),
            descriptions=tuple((str(c), str(text)) for c, text in descriptions.items()),
            recipes=encoder._recipes,
            inner_width=vectors.inner.shape[1],
        )
        return reader._holding(encoder), reader._wanted(vectors)

    def attach(self, given: SentenceSource) -> None:
        if given is not True or self.max_tokens:  # A function cannot be downloaded.
            super().attach(given)

    @property
    def sources(self) -> tuple[str, ...]:
        return self.columns

    def parts(self) -> Iterator[Part]:
        if self.inner_width:
            names = (f"inner {number}" for number in range(self.inner_width))
            yield Part("layers", "inner layers", tuple(names))
        names = (f"sentence {number}" for number in range(self.width))
        yield Part("embeddings", "sentences", tuple(names))

    def encode(self, table: Table) -> list[Columns]:
        return self._wanted(self.encoder._vectors(_joined(table, self.columns)))

    def describe(self) -> str:
        cut = f", from up to {self.max_tokens:,} tokens" if self.max_tokens else ""
        return f"vectors of {self.width} numbers by {self.name}{cut}"

    def check_stored(self) -> None:
        is_sound = self.width + self.inner_width <= 2**16
        stored.require(is_sound, "its vectors are too long.")

    def __getstate__(self) -> dict[str, object]:
        return vars(self)  # A function could not be found again.

    @property
    def _encoder_name(self) -> str:
        return self.name

    def _wanted(self, vectors: Vectors) -> list[Columns]:
        return [*vectors] if self.inner_width else [vectors.final]

    def _found(self, given: SentenceSource, *, download: bool) -> Sentences:
        if given is True and not self.max_tokens:
            raise ValueError(
                f"This model reads texts with your function {self.name}, which no file "
                f"holds. Pass it again: ssljax.load(path, sentences={self.name})."
            )
        is_function = callable(given) and not getattr(given, "_recipes", ())
        if self.inner_width and is_function:
            raise ValueError(
                f"This model reads the inner layers of {self.name} too, and a function "
                "gives other vectors. Pass that model's name or folder."
            )
        try:
            for encoder in self._candidates(given, download):
                if self._is_same(encoder):
                    return encoder
        except (OSError, UnsupportedModelError) as error:
            if self.recipes or given is not True:
                raise
            raise ValueError(
                Message(
                    f"This model was fitted with the ONNX export {self.name!r}, and "
                    "ssljax runs safetensors. Load it with ",
                    Argument("sentences", ...),
                    " and the name or folder of the model that was exported, or a "
                    f"function that reads the first {self.max_tokens} tokens of each "
                    "text as that did.",
                )
            ) from error
        raise recorded.other_vectors(encoder.name, self.describe().partition(" by ")[2])

    def _candidates(self, given: SentenceSource, download: bool) -> Iterator[Sentences]:
        if callable(given):
            yield given if isinstance(given, Sentences) else Sentences(given)
            return
        name = self.name if isinstance(given, bool) else canonical_name(given)
        # An export got no prompt, and was pooled in one of these ways.
        choices = (
            [self.recipes]
            if self.recipes
            else [
                (Recipe(name, "", "", pooling, self.max_tokens or None),)
                for pooling in ("mean", "cls", None)
            ]
        )
        for recipes in choices:
            if given is not True:
                recipes = tuple(recipe.moved_to(name) for recipe in recipes)
            yield Sentences(
                recipes, max_tokens=self.max_tokens or 128, download=download
            )

    def _is_same(self, encoder: Sentences) -> bool:
        mark = _fingerprint(encoder)
        is_known = bool(mark) or encoder.name == self.name
        return is_known and recorded.are_alike(mark, self.fingerprint)


def _joined(table: Table, columns: tuple[str, ...]) -> list[str]:
    texts = zip(*(table[name].texts(name) for name in columns), strict=True)
    return ["\n".join(filter(None, row)) for row in texts]


def _fingerprint(encoder: Sentences) -> tuple[float, ...]:
    try:
        return recorded.fingerprint(encoder(_PROBES))
    except LookupError:
        return ()
