"""A first-order tagger."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import stored
from ssljax._base.pytree import pytree, static
from ssljax._linalg.rows import item
from ssljax.semi.pseudo_labels import NO_LABEL
from ssljax.structured.decoders import forward_backward, viterbi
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
from ssljax.structured.treebank import Layer, Treebank

_MOST_TAGS = 2048


@pytree
class _Chain(Structure):
    """A feature's weights for all tags lie side by side. The transitions come last."""

    most_words = 8000
    mean_log_odds = 6.0

    num_tags: int = static()

    @property
    def table_size(self) -> int:
        return self._first_transition + self.num_tags**2

    @property
    def _first_transition(self) -> int:
        return 2**self.bits + self.num_tags

    def transitions(self, table: jax.Array) -> jax.Array:
        return table[self._first_transition :].reshape(self.num_tags, self.num_tags)

    def scores(
        self, table: jax.Array, words: jax.Array, removal: Removal | None
    ) -> jax.Array:
        rows = jax.lax.gather(
            table,
            self.place(words.T)[..., None],
            jax.lax.GatherDimensionNumbers((2,), (), (0,)),
            (self.num_tags,),
            mode="promise_in_bounds",
        )
        return jnp.where(is_kept(words.T, removal)[..., None], rows, 0).sum(0)

    def best(
        self, table: jax.Array, scores: jax.Array, length: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        return viterbi(scores, self.transitions(table), length)

    def log_partition(
        self, table: jax.Array, scores: jax.Array, length: jax.Array
    ) -> jax.Array:
        return forward_backward(scores, self.transitions(table), length)[1]

    def entries(
        self,
        words: jax.Array,
        start: jax.Array,
        word: jax.Array,
        labels: jax.Array,
        removal: Removal | None,
    ) -> tuple[jax.Array, jax.Array]:
        hashes, tag = item(words, start + word), item(labels, word)
        previous = item(labels, jnp.maximum(word - 1, 0))
        transition = self._first_transition + previous * self.num_tags + tag
        return (
            jnp.append(self.place(hashes) + tag, transition),
            jnp.append(is_kept(hashes, removal), word > 0),
        )

    def affected(self, differs: jax.Array) -> jax.Array:
        return differs | jnp.pad(differs[:-1], (1, 0))


def _marginals(
    chain: _Chain, table: jax.Array, scores: jax.Array, length: jax.Array
) -> jax.Array:
    return forward_backward(scores, chain.transitions(table), length)[0]


@pytree
class TaggerModel(StructuredModel):
    """A fitted `Tagger`. `tokens` is a list of words for each sentence."""

    stored_as = "tagger"
    layer: ClassVar[Layer] = "tags"

    def predict(self, tokens: TokensLike) -> list[list[str]]:
        """The tags of each sentence."""
        tokens = as_tokens(tokens)
        tags = np.array(self.tags, object)[predict_codes(self, tokens, ())]
        return split(tags.tolist(), lengths_of(tokens))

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
        return _Chain(self.bits, len(self.tags))

    def encode_words(self, tokens: Tokens, tags: Labels[str]) -> np.ndarray:
        return hash_features(self.features, tokens, tags, [""])[0]

    def encode_labels(self, bank: Treebank) -> np.ndarray:
        tags, places = distinct(flat_labels(bank.tags, bank.tokens))
        codes = {None: NO_LABEL} | {tag: code for code, tag in enumerate(self.tags)}
        # A tag that it never saw gets a code that it never predicts.
        return np.array([codes.get(t, len(self.tags)) for t in tags], np.int32)[places]

    def decode_labels(self, codes: np.ndarray) -> list[str | None]:
        return np.array([*self.tags, None], object)[codes].tolist()

    def check_stored(self) -> None:
        stored.require(
            2 <= len(self.tags) <= _MOST_TAGS, "tags are too few or too many."
        )
        _check_features(self.features)
        super().check_stored()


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

    Attributes:
        features: By default `Features.for_tagging()`.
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
        return untrained_model(TaggerModel, bank, self._features, self.bits, tags)

    @property
    def _features(self) -> Features:
        return self.features or Features.for_tagging()


def _check_features(features: Features) -> None:
    if is_for_arcs(features) or reads_tags(features):
        raise ValueError(
            "features has a template that reads a tag or an arc, as a parser's do. "
            "A tagger's terms are like lower[-1]; it learns tag pairs by itself."
        )
