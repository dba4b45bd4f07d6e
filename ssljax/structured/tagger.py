"""A first-order tagger."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import stored
from ssljax._base.pytree import pytree, static
from ssljax._linalg.rows import item
from ssljax.structured.chains import forward_backward, viterbi
from ssljax.structured.features import Features
from ssljax.structured.learner import OnlineStructuredLearner
from ssljax.structured.lengths import flatten, lengths_of, split
from ssljax.structured.model import StructuredModel
from ssljax.structured.sentences import Labels, Tokens, as_tokens, flat_labels
from ssljax.structured.structure import Removal, Structure, is_kept
from ssljax.structured.treebank import Treebank

MOST_TAGS = 2048


@pytree
class _Chain(Structure):
    """A feature's weights for all tags lie side by side. The transitions come last."""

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
        self, table: jax.Array, words: Any, removal: Removal | None
    ) -> jax.Array:
        rows = jax.lax.gather(
            table,
            self.place(words.T)[..., None],
            jax.lax.GatherDimensionNumbers((2,), (), (0,)),
            (self.num_tags,),
            mode="promise_in_bounds",
        )
        return jnp.where(is_kept(words.T, removal)[..., None], rows, 0).sum(0)

    def best(self, table: jax.Array, scores: jax.Array, length: Any) -> tuple[Any, Any]:
        return viterbi(scores, self.transitions(table), length)

    def log_partition(self, table: jax.Array, scores: jax.Array, length: Any) -> Any:
        return forward_backward(scores, self.transitions(table), length)[1]

    def entries(
        self, words: Any, start: Any, word: Any, labels: Any, removal: Removal | None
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


def _marginals(chain: Any, table: Any, scores: Any, length: Any) -> jax.Array:
    return forward_backward(scores, chain.transitions(table), length)[0]


@pytree
class TaggerModel(StructuredModel):
    """A fitted `Tagger`. `tokens` is a list of words for each sentence."""

    stored_as = "tagger"

    _TARGET: ClassVar[str] = "tags"
    _MOST_WORDS: ClassVar[int] = 8000

    def predict(self, tokens: Any) -> list[list[str]]:
        """The tags of each sentence."""
        return self._predict(as_tokens(tokens), ())

    def confidence(self, tokens: Any) -> np.ndarray:
        """For each sentence of n words, the n-th root of its tags' probability."""
        return self._confidence(as_tokens(tokens), ())

    def predict_proba(self, tokens: Any) -> list[np.ndarray]:
        """For each sentence, each word's probabilities of `tags`, `[words, K]`."""
        tokens = as_tokens(tokens)
        marginals = self._ask(_marginals, tokens, ()).reshape(-1, len(self.tags))
        return split(marginals, lengths_of(tokens))

    @staticmethod
    def _check_features(features: Features) -> None:
        if features._is_for_arcs or features._reads_tags:
            raise ValueError(
                "features has a template that reads a tag or an arc, as a parser's do. "
                "A tagger's terms are like lower[-1]; it learns tag pairs by itself."
            )

    @property
    def _structure(self) -> Structure:
        return _Chain(self.bits, len(self.tags))

    def _words(self, tokens: Tokens, tags: Labels) -> Any:
        return self.features._hash(tokens, tags, [""])[0]

    def _codes(self, bank: Treebank) -> np.ndarray:
        # A tag that it never saw gets a code that it never predicts.
        codes = dict.fromkeys(flatten(filter(None, bank.tags)), len(self.tags))
        codes |= {tag: code for code, tag in enumerate(self.tags)}
        return flat_labels(bank.tags, bank.tokens, codes)

    def _labels(self, codes: np.ndarray) -> list[Any]:
        return np.array([*self.tags, None], object)[codes].tolist()

    def check_stored(self) -> None:
        stored.require(
            2 <= len(self.tags) <= MOST_TAGS, "tags are too few or too many."
        )
        super().check_stored()


@pytree
class Tagger(OnlineStructuredLearner):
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

    _MODEL: ClassVar[type[StructuredModel]] = TaggerModel
    _MEAN_LOG_ODDS: ClassVar[float] = 6.0

    @property
    def _features(self) -> Features:
        return self.features or Features.for_tagging()

    def _model_fields(self, bank: Treebank) -> dict[str, Any]:
        tags = sorted({*flatten(filter(None, bank.tags))} - {None})
        if not 2 <= len(tags) <= MOST_TAGS:
            raise ValueError(
                f"A tagger needs 2 to {MOST_TAGS:,} different tags, and bank has "
                f"{len(tags):,}, such as {tags[0]!r:.40}. Check what was passed as "
                "tags."
            )
        return {"tags": tuple(tags)}
