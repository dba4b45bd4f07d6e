"""Each word's vector in its sentence, from a pretrained encoder."""

import dataclasses
from typing import NamedTuple

import numpy as np

from ssljax._base import stored
from ssljax._base.types import FilePath
from ssljax._linalg.matrix import unit_length
from ssljax._runtime import progress
from ssljax.pretrained import recorded
from ssljax.pretrained.hub import canonical_name
from ssljax.pretrained.store import Store
from ssljax.pretrained.texts import Recipe, TextModel
from ssljax.structured.sentences import Tokens

# Part of the file format. Their words give each dimension its center and its unit, so
# that those are the same in every fit, and models can be averaged.
_PROBES = [
    "The committee met in Geneva on Tuesday , but it could not agree on a budget .",
    "Where did you put my old red umbrella ?",
    "Maria Okafor , who founded Northwind Labs in 1998 , has written three novels .",
    "lol that was so much fun , we should do it again next week !",
    "Cells divide more slowly when the temperature falls below 20 degrees .",
    "Please send us the signed form and a copy of your passport .",
    "Their second album sold poorly , although critics in Japan loved it .",
    "If he had known , he would never have bought those shares from the bank .",
    "A neural network maps each image to one of ten classes .",
    "I am not sure why she left early ; nobody saw her go .",
]
_LENGTH = 8.0  # Of a usual vector. A word's other features have one of about 5.
_SENTENCES_AT_A_TIME = 512


class _Opened(NamedTuple):
    model: TextModel
    center: np.ndarray
    factor: np.ndarray
    fingerprint: tuple[float, ...]
    store: Store  # Wrappers come back to the same sentences in every round.

    @classmethod
    def of(cls, recipe: Recipe, *, download: bool) -> "_Opened":
        model = TextModel.open(recipe, download=download)
        probes = model.word_vectors([text.split() for text in _PROBES]).astype(
            np.float32
        )
        factor = _LENGTH / np.sqrt(probes.shape[1] * (probes.var(0) + 1e-6))
        mark = recorded.fingerprint(unit_length(probes[:3]))
        return cls(model, probes.mean(0), factor, mark, Store(None))


@dataclasses.dataclass(frozen=True)
class WordsInContext(recorded.Holder[_Opened, FilePath]):
    """A tagger's encoder.

    Attributes:
        width: The length of its vectors.
        fingerprint: Projections of those of a few fixed words.
    """

    stored_as = "words_in_context"

    recipe: Recipe
    width: stored.Size
    fingerprint: tuple[float, ...] = dataclasses.field(repr=False)

    @classmethod
    def of(cls, name: str) -> "WordsInContext":
        opened = _Opened.of(Recipe(name, pooling="mean", prompt=""), download=True)
        encoder = cls(opened.model.recipe, opened.model.width, opened.fingerprint)
        return encoder._holding(opened)

    def __call__(self, tokens: Tokens) -> np.ndarray:
        """Standardized, for all words end to end, `[words, width]` in float16."""
        model, center, factor, _, store = self.encoder
        parts = [np.zeros((0, self.width), np.float16)]
        tokens = tuple(filter(None, tokens))
        with progress.bar(None, "Words in context", "sentence", len(tokens)) as bar:
            for start in range(0, len(tokens), _SENTENCES_AT_A_TIME):
                some = tokens[start : start + _SENTENCES_AT_A_TIME]
                vectors = (model.word_vectors(some, store) - center) * factor
                parts.append(vectors.astype(np.float16))
                bar.update(len(some))
        return np.concatenate(parts)

    def check_stored(self) -> None:
        stored.require(self.width <= 2**13, "its vectors are too long.")

    @property
    def _encoder_name(self) -> str:
        return self.recipe.name

    def _found(self, given: bool | FilePath, *, download: bool) -> _Opened:
        recipe = self.recipe
        if not isinstance(given, bool):
            recipe = recipe.moved_to(canonical_name(given))
        opened = _Opened.of(recipe, download=download)
        if not recorded.are_alike(opened.fingerprint, self.fingerprint):
            raise recorded.other_vectors(recipe.name, self.recipe.name)
        return opened
