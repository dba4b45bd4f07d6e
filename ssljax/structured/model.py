"""The base of fitted taggers and parsers."""

import abc
import dataclasses
import functools
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Self

import jax
import numpy as np

from ssljax._base import checks, stored
from ssljax._base.pytree import Record, pytree, static
from ssljax.semi.pseudo_labels import NO_LABEL
from ssljax.structured import prediction
from ssljax.structured.attributes import normal_form
from ssljax.structured.evaluation import Evaluation, evaluate
from ssljax.structured.features import Features
from ssljax.structured.hashing import hash_values
from ssljax.structured.lengths import (
    distinct,
    flatten,
    lengths_of,
    sentence_sums,
    split,
)
from ssljax.structured.sentences import Labels, Tokens, name_sentence
from ssljax.structured.structure import Structure
from ssljax.structured.treebank import Treebank, check_bank, has_labels

FEWEST_BITS, MOST_BITS = 4, 28


@pytree
class StructuredModel(Record, abc.ABC):
    """A linear model of whole sentences. Its methods take and return host values.

    Attributes:
        features: The templates and attributes.
        tags: The tags that a tagger predicts, or that a parser counts within an arc.
        bits: Features are hashed to `2 ** bits` weights.
        places: Which weights are not 0.
        weights: Their values.
        sharpness: Scales the scores to log-probabilities.
        vocabulary: The hashes of the words of the labeled training sentences.
    """

    _: dataclasses.KW_ONLY
    features: Features = static()
    tags: stored.Names = static()
    bits: Annotated[int, stored.within(FEWEST_BITS, MOST_BITS)] = static()
    places: Any = stored.integers("used", repr=False)
    weights: Any = stored.reals("used", repr=False)
    sharpness: Any = stored.reals(repr=False)
    vocabulary: Any = stored.integers("words", repr=False)

    _TARGET: ClassVar[str]  # The field of a `Treebank` that it predicts.
    _MOST_WORDS: ClassVar[int]

    @staticmethod
    @abc.abstractmethod
    def _check_features(features: Features) -> None:
        """Refuse templates that are meant for the other kind of model."""

    @property
    @abc.abstractmethod
    def _structure(self) -> Structure:
        """How it scores and decodes."""

    @abc.abstractmethod
    def _words(self, tokens: Tokens, tags: Labels) -> Any:
        """The features of all words, as `_structure` takes them."""

    @abc.abstractmethod
    def _codes(self, bank: Treebank) -> np.ndarray:
        """Each word's label as a number, or `NO_LABEL`."""

    @abc.abstractmethod
    def _labels(self, codes: np.ndarray) -> list[Any]:
        """Undo `_codes`."""

    def annotate(self, bank: Treebank) -> Treebank:
        """A copy of `bank` with the predicted tags, or heads, in place of its own."""
        check_bank(bank)
        return bank.replace(**{self._TARGET: self._predict(bank.tokens, bank.tags)})

    def evaluate(self, bank: Treebank) -> Evaluation:
        """Accuracy on the words of `bank` that have a tag; for a parser, a head."""
        check_bank(bank)
        is_labeled = has_labels(getattr(bank, self._TARGET))
        if not is_labeled.any():
            raise ValueError(f"bank has no {self._TARGET} to compare predictions with.")
        # The others need not be fit to predict. Emptied, they keep their numbers.
        tokens, tags = (
            tuple(
                each if used else ()
                for each, used in zip(part, is_labeled, strict=True)
            )
            for part in (bank.tokens, bank.tags)
        )
        codes, lengths = self._codes(bank.take(is_labeled)), lengths_of(tokens)
        predicted = self._predict_codes(tokens, tags)
        known = np.isin(hash_words(tokens), self.vocabulary)
        return evaluate(predicted == codes, codes != NO_LABEL, known, lengths)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_table"}

    @functools.cached_property
    def _table(self) -> jax.Array:
        return jax.device_put(self._dense() * float(self.sharpness))

    def _dense(self) -> np.ndarray:
        table = np.zeros(self._structure.table_size, checks.float_dtype())
        table[np.asarray(self.places)] = np.asarray(self.weights)
        return table

    def _with_table(self, table: np.ndarray, sharpness: Any) -> Self:
        # A file holds no empty array.
        places = np.flatnonzero(table if table.any() else 1).astype(np.int32)
        sharpness = checks.floats("sharpness", sharpness)
        return self.replace(places=places, weights=table[places], sharpness=sharpness)

    def _check_sentences(self, tokens: Tokens, tags: Labels, used: Any = True) -> None:
        lengths = lengths_of(tokens) * used
        if lengths.max(initial=0) > self._MOST_WORDS:
            raise ValueError(
                f"{name_sentence(tokens, int(lengths.argmax()))} has {lengths.max():,} "
                f"words, and the limit is {self._MOST_WORDS:,}. Split it."
            )

    def _ask(self, query: prediction.Query, tokens: Tokens, tags: Labels) -> np.ndarray:
        self._check_sentences(tokens, tags)
        words, lengths = self._words(tokens, tags), lengths_of(tokens)
        return prediction.ask(query, self._structure, self._table, words, lengths)

    def _predict_codes(self, tokens: Tokens, tags: Labels) -> np.ndarray:
        return self._ask(prediction.best_labels, tokens, tags)

    def _predict(self, tokens: Tokens, tags: Labels) -> list[list[Any]]:
        codes = self._predict_codes(tokens, tags)
        return split(self._labels(codes), lengths_of(tokens))

    def _confidence(self, tokens: Tokens, tags: Labels) -> np.ndarray:
        shares = self._ask(prediction.log_probability, tokens, tags)
        lengths = lengths_of(tokens)
        return np.exp(sentence_sums(shares, lengths) / np.maximum(lengths, 1))

    def check_stored(self) -> None:
        self._check_features(self.features)
        bounded = np.r_[-1, self.places, self._structure.table_size]
        stored.require(
            (np.diff(bounded) > 0).all(), "places must ascend, within the table."
        )
        with np.errstate(all="ignore"):
            scaled = np.asarray(self.weights) * np.asarray(self.sharpness)
        stored.require(np.isfinite(scaled).all(), "weights holds NaN or infinity.")
        stored.require(float(self.sharpness) > 0, "sharpness must be positive.")


def hash_words(tokens: Tokens) -> np.ndarray:
    """For `vocabulary`: a hash for each word of all sentences."""
    words, places = distinct(flatten(tokens))
    return hash_values(map(normal_form, words)).view(np.int32)[places]


def mean_model(models: Sequence[StructuredModel]) -> StructuredModel:
    """The mean weights of models that have the same features and tags."""
    table = functools.reduce(np.add, (model._dense() for model in models)) / len(models)
    return models[0]._with_table(table, np.mean([model.sharpness for model in models]))
