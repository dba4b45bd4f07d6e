"""A first-order tagger."""

import dataclasses
import functools
import os
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import settings, stored
from ssljax._base.pytree import pytree, static
from ssljax._base.types import Array
from ssljax._linalg.rows import item
from ssljax.pretrained.hub import canonical_name
from ssljax.semi.pseudo_labels import NO_LABEL
from ssljax.structured import spans
from ssljax.structured.context import WordsInContext
from ssljax.structured.decoders import forward_backward, viterbi, viterbi_is_wide
from ssljax.structured.features import (
    Features,
    check_attributes,
    hash_features,
    is_for_arcs,
    reads_tags,
)
from ssljax.structured.learner import OnlineLearner
from ssljax.structured.model import (
    Removal,
    Structure,
    StructuredModel,
    ask,
    is_kept,
    predict_codes,
    sentence_confidence,
    untrained_model,
)
from ssljax.structured.sentences import (
    Labels,
    Tokens,
    TokensLike,
    as_tokens,
    distinct,
    flat_labels,
    flatten,
    lengths_of,
    split,
)
from ssljax.structured.spans import Span
from ssljax.structured.treebank import Layer, Treebank

_MOST_TAGS = 2048


class _Words(NamedTuple):
    hashes: Array  # [N, templates]
    vectors: Array | None  # [N, width]


@pytree
class _Chain(Structure):
    """A feature's weights for all tags lie side by side.

    The hashed features come first, then the transitions, then any vector's dimensions.

    Attributes:
        width: The length of the words' vectors, or 0.
        bio: The tags, if it gives only sequences that are valid in that scheme.
    """

    most_words = 8000
    mean_log_odds = 6.0

    num_tags: int = static()
    width: int = static(default=0)
    bio: tuple[str, ...] = static(default=())

    @property
    def table_size(self) -> int:
        return self._first_dimension + self.width * self.num_tags

    @property
    def _first_transition(self) -> int:
        return 2**self.bits + self.num_tags

    @property
    def _first_dimension(self) -> int:
        return self._first_transition + self.num_tags**2

    def lattice(
        self, table: jax.Array, scores: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The scores and the transitions, as the decoders take them."""
        transitions = table[self._first_transition : self._first_dimension]
        transitions = transitions.reshape(self.num_tags, self.num_tags)
        if not self.bio:
            return scores, transitions
        barred = np.where(spans.barred_moves(self.bio), -np.inf, 0).astype(table.dtype)
        return scores.at[0].add(barred[-1]), transitions + barred[:-1]

    def scores(
        self, table: jax.Array, words: _Words, removal: Removal | None
    ) -> jax.Array:
        hashes = jnp.asarray(words.hashes).T
        rows = jax.lax.gather(
            table,
            self.place(hashes)[..., None],
            jax.lax.GatherDimensionNumbers((2,), (), (0,)),
            (self.num_tags,),
            mode="promise_in_bounds",
        )
        scores = jnp.where(is_kept(hashes, removal)[..., None], rows, 0).sum(0)
        if words.vectors is None:
            return scores
        vectors = words.vectors.astype(table.dtype) * self._kept_dimensions(removal)
        weights = table[self._first_dimension :].reshape(self.width, self.num_tags)
        return scores + jnp.matmul(vectors, weights, precision="highest")

    def best(
        self, table: jax.Array, scores: jax.Array, length: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        return viterbi(*self.lattice(table, scores), length)

    def decodes_at_once(self, width: int) -> bool:
        return viterbi_is_wide(width, self.num_tags)

    def log_partition(
        self, table: jax.Array, scores: jax.Array, length: jax.Array
    ) -> jax.Array:
        return forward_backward(*self.lattice(table, scores), length)[1]

    def entries(
        self,
        words: _Words,
        start: jax.Array,
        word: jax.Array,
        labels: jax.Array,
        removal: Removal | None,
    ) -> tuple[jax.Array, jax.Array]:
        hashes, vector = jax.tree.map(lambda part: item(part, start + word), words)
        previous = item(labels, jnp.maximum(word - 1, 0))
        transition = self._first_transition + previous * self.num_tags
        firsts = jnp.append(self.place(hashes), transition)
        values = jnp.append(is_kept(hashes, removal), word > 0)
        if vector is not None:
            dimensions = self.num_tags * np.arange(self.width, dtype=np.int32)
            firsts = jnp.append(firsts, self._first_dimension + dimensions)
            values = jnp.append(values, vector * self._kept_dimensions(removal))
        return firsts + item(labels, word), values

    def _kept_dimensions(self, removal: Removal | None) -> jax.Array:
        return is_kept(jnp.arange(self.width), removal)

    def affected(self, differs: jax.Array) -> jax.Array:
        return differs | jnp.pad(differs[:-1], (1, 0))


def _marginals(
    chain: _Chain, table: jax.Array, scores: jax.Array, length: jax.Array
) -> jax.Array:
    return forward_backward(*chain.lattice(table, scores), length)[0]


@pytree
class TaggerModel(StructuredModel):
    """A fitted `Tagger`. `tokens` is a list of words for each sentence.

    Attributes:
        encoder: What gives each word a vector, or `None`.
        keeps_to_bio: Whether an I tag only ever continues a span of its type.
    """

    stored_as = "tagger"
    layer: ClassVar[Layer] = "tags"

    _: dataclasses.KW_ONLY
    encoder: WordsInContext | None = static(default=None)
    keeps_to_bio: bool = static(default=False)

    def predict(self, tokens: TokensLike) -> list[list[str]]:
        """The tags of each sentence."""
        tokens = as_tokens(tokens)
        tags = np.array(self.tags, object)[predict_codes(self, tokens, ())]
        return split(tags.tolist(), lengths_of(tokens))

    def spans(self, tokens: TokensLike) -> list[list[Span]]:
        """For each sentence, the `(start, stop, type)` of each span in its BIO tags."""
        if not spans.are_bio(self.tags):
            raise ValueError(
                "Spans need BIO tags, such as B-PER, I-PER and O, but the model has "
                f"{self.tags!s:.100}."
            )
        return list(map(spans.spans_of, self.predict(tokens)))

    def confidence(self, tokens: TokensLike) -> np.ndarray:
        """For each sentence of n words, the n-th root of its tags' probability."""
        return sentence_confidence(self, as_tokens(tokens), ())

    def predict_proba(self, tokens: TokensLike) -> list[np.ndarray]:
        """For each sentence, each word's probabilities of `tags`, `[words, K]`."""
        tokens = as_tokens(tokens)
        marginals = ask(self, _marginals, tokens, ()).reshape(-1, len(self.tags))
        return split(marginals, lengths_of(tokens))

    @property
    def structure(self) -> _Chain:
        width = 0 if self.encoder is None else self.encoder.width
        return _Chain(self.bits, len(self.tags), width, self.tags * self.keeps_to_bio)

    def encode_words(self, tokens: Tokens, tags: Labels[str]) -> _Words:
        (hashes,) = hash_features(self.features, tokens, tags, [""])
        return _Words(hashes, None if self.encoder is None else self.encoder(tokens))

    def encode_labels(self, bank: Treebank) -> np.ndarray:
        tags, places = distinct(flat_labels(bank.tags, bank.tokens))
        codes = {None: NO_LABEL} | {tag: code for code, tag in enumerate(self.tags)}
        # A tag that it never saw gets a code that it never predicts.
        return np.array([codes.get(t, len(self.tags)) for t in tags], np.int32)[places]

    def decode_labels(self, codes: np.ndarray) -> list[str | None]:
        return np.array([*self.tags, None], object)[codes].tolist()

    def _span_f1(self, bank: Treebank, predicted: np.ndarray) -> float | None:
        found = split([self.tags[code] for code in predicted], lengths_of(bank.tokens))
        given = ([*filter(None, tags or ())] for tags in bank.tags)
        pairs = [(a, b) for a, b in zip(given, found, strict=True) if len(a) == len(b)]
        is_bio = spans.are_bio({*self.tags, *flatten(tags for tags, _ in pairs)})
        return spans.span_f1(pairs) if is_bio else None

    def check_stored(self) -> None:
        is_bio = spans.are_bio(self.tags)
        stored.require(is_bio or not self.keeps_to_bio, "tags are not BIO.")
        stored.require(
            2 <= len(self.tags) <= _MOST_TAGS, "tags are too few or too many."
        )
        _check_features(self.features)
        super().check_stored()


def _as_name(name: str, value: object) -> str:
    if not isinstance(value, str | os.PathLike):
        raise TypeError(
            f"{name} must be a folder, or a name on the Hugging Face Hub such as "
            f'"google-bert/bert-base-cased"; got {value!r:.60}.'
        )
    return canonical_name(value)


@pytree
class Tagger(OnlineLearner[TaggerModel]):
    r"""Score tag sequences by the features of words and by pairs of adjacent tags.

    It visits the labeled sentences one at a time, decodes a rival :math:`r` to the
    right tags :math:`y`, and adds :math:`\tau \Delta` to the weights, where
    :math:`\Delta = \Phi(y) - \Phi(r)`. With :math:`e` words wrong in :math:`r` and a
    sentence of weight :math:`\beta`:

    - `"perceptron"`: :math:`r` has the best score, and :math:`\tau = \beta`.
    - `"PA"`, `"PA-I"`, `"PA-II"`: the same :math:`r`, and the step of
      `ssljax.PassiveAggressive` for the loss :math:`\sqrt{e} - w \cdot \Delta`.
    - `"MIRA"`: :math:`r` has the best score plus :math:`e`, and the step is that of
      PA-I for the loss :math:`e - w \cdot \Delta`.

    A word without a label teaches nothing. `history["objective"]` is each epoch's sum
    of :math:`\beta e`, and `history["updates"]` counts the sentences that changed the
    model. An epoch without any ends the fit as `CONVERGED`; `MAX_STEPS` is usual.

    Where the tags are BIO, such as `B-PER`, `I-PER` and `O`, it gives only valid
    sequences, and its model has `spans`.

    Attributes:
        features: By default `Features.for_tagging()`.
        encoder: A pretrained model, as `features.Sentences` takes one by its name or
            folder. Each word's vector in its sentence then joins its features.
        update: The rule, as above.
        aggressiveness: The limit :math:`C` on a step of MIRA, PA-I or PA-II.
        weighting: How :math:`\beta` acts on MIRA and PA: `"step"` or `"cost"`, as for
            `ssljax.PassiveAggressive`.
        averaged: Return the mean of the weights after every visit.
        drop: The probability that a visit lacks a feature, so that none is relied on
            alone.
        recase: Also learn from copies of this share of the sentences in lower case,
            capitalized or in upper case, for text whose case cannot be trusted.
        bits: Features are hashed to `2 ** bits` weights, up to 28 bits.
        max_steps: The number of epochs.
        shuffle: Visit the sentences in a fresh order each epoch.
        progress: Show a progress bar.

    Examples:
        >>> tokens = [["the", "dog", "barks"], ["a", "cat", "purrs"]]
        >>> bank = Treebank.from_lists(tokens, tags=[["DET", "NOUN", "VERB"]] * 2)
        >>> Tagger().fit(bank).model.predict([["a", "cow", "moos"]])
        [['DET', 'NOUN', 'VERB']]

    References:
        Collins (2002), Discriminative training methods for hidden Markov models.
        Crammer, Dekel, Keshet, Shalev-Shwartz and Singer (2006), Online
        passive-aggressive algorithms.
    """

    _: dataclasses.KW_ONLY
    encoder: str | None = settings.setting(None, _as_name, is_static=True)

    layer = TaggerModel.layer

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_features(self._features)
        check_attributes(self._features)

    def untrained(self, bank: Treebank) -> TaggerModel:
        tags = sorted(t for t in {*flatten(filter(None, bank.tags))} if t is not None)
        if not 2 <= len(tags) <= _MOST_TAGS:
            raise ValueError(
                f"A tagger needs 2 to {_MOST_TAGS:,} different tags, and bank has "
                f"{len(tags):,}, such as {tags[0]!r:.40}. Check what was passed as "
                "tags."
            )
        is_bio = spans.are_bio(tags) and spans.begin_with_b(filter(None, bank.tags))
        return untrained_model(
            TaggerModel,
            bank,
            self._features,
            self.bits,
            tags,
            encoder=self._context,
            keeps_to_bio=is_bio,
        )

    @functools.cached_property
    def _context(self) -> WordsInContext | None:
        return None if self.encoder is None else WordsInContext.of(self.encoder)

    @property
    def _features(self) -> Features:
        return self.features or Features.for_tagging()


def _check_features(features: Features) -> None:
    if is_for_arcs(features) or reads_tags(features):
        raise ValueError(
            "features has a template that reads a tag or an arc, as a parser's do. "
            "A tagger's terms are like lower[-1]; it learns tag pairs by itself."
        )
