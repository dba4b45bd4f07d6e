"""A first-order dependency parser."""

import collections
from dataclasses import KW_ONLY
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import settings, stored
from ssljax._base.numerics import materialize
from ssljax._base.pytree import pytree, static
from ssljax._linalg.chunks import gather
from ssljax._linalg.rows import item
from ssljax.semi.pseudo_labels import NO_LABEL
from ssljax.structured.features import Features
from ssljax.structured.hashing import hash_values, mix
from ssljax.structured.learner import OnlineStructuredLearner
from ssljax.structured.lengths import distinct, flatten, lengths_of
from ssljax.structured.model import StructuredModel
from ssljax.structured.sentences import (
    Labels,
    Tokens,
    as_tags,
    as_tokens,
    flat_labels,
    name_sentence,
)
from ssljax.structured.structure import Removal, Structure, is_kept
from ssljax.structured.treebank import Treebank
from ssljax.structured.trees import eisner, tree_log_partition

MOST_COUNTED_TAGS = 24
_DISTANCE_STEPS = 1, 2, 3, 4, 5, 7, 10, 15  # A longer arc than each is in a new class.
_NUM_SPANS = 2 * len(_DISTANCE_STEPS) + 3  # Each class to each side, and the root.
_NUM_COUNTS = 3  # None, one and more.


class _Words(NamedTuple):
    """For each word, `[N, T]` hashes by template and `[N, M]` counts by tag."""

    as_head: Any
    as_dependent: Any
    before: Any  # How many earlier words have each tag.
    through: Any  # The same, with the word itself.


@pytree
class _Tree(Structure):
    """An arc's features are hashed on the device, from the parts of its two words.

    The values of a template's arc terms lie side by side in the table, for the cache.

    Attributes:
        arc_terms: Those of each template.
        single_root: Whether just one word hangs from the root.
    """

    arc_terms: tuple[frozenset[str], ...] = static()
    single_root: Any

    @property
    def table_size(self) -> int:
        return 2**self.bits + _NUM_SPANS * _NUM_COUNTS * MOST_COUNTED_TAGS

    def _places(self, head: _Words, dependent: _Words, offset: Any) -> list[jax.Array]:
        """Groups of the features of arcs, each `[F, ...]`. The root's `offset` is 0."""
        is_root = offset == 0
        direction = jnp.where(is_root, 0, 1 + (offset > 0))
        steps = sum((abs(offset) > step).astype(jnp.int32) for step in _DISTANCE_STEPS)

        def have(*names: str) -> np.ndarray:
            flags = [not terms.isdisjoint(names) for terms in self.arc_terms]
            return np.array(flags, np.int32).reshape(-1, *[1] * offset.ndim)

        spans = have("direction", "distance") * direction + have("distance") * 2 * steps
        pairs = jnp.where(is_root, 0, head.as_head) + dependent.as_dependent
        firsts = self.place(mix(pairs))
        num_plain = len(firsts) - have("tag[between]").sum()
        groups = [(firsts + spans)[:num_plain]]
        # One of the two differences is negative. Nothing lies within a root's arc.
        within = jnp.maximum(
            dependent.before - head.through, head.before - dependent.through
        )
        within = jnp.where(is_root, 0, jnp.clip(within, 0, _NUM_COUNTS - 1))
        tags = jax.lax.broadcasted_iota(jnp.int32, within.shape, 0)
        for row in range(num_plain, len(firsts)):
            counts = (spans[row] * len(within) + tags) * _NUM_COUNTS + within
            groups.append(firsts[row] + counts)
        return groups

    def scores(
        self, table: jax.Array, words: Any, removal: Removal | None
    ) -> jax.Array:
        # A bucket is wider than its sentences, so the root can take the last word's
        # place among the heads. Axes whose length is a power of two run much faster.
        heads = jnp.arange(len(words.as_head), dtype=jnp.int32)
        parts = (
            _Words(*(jnp.roll(part.T, 1, 1)[:, None] for part in words)),
            _Words(*(part.T[:, :, None] for part in words)),
            jnp.where(heads == 0, 0, heads[:, None] + 1 - heads),
        )
        # Fused with its neighbors, the hashing would not be vectorized.
        groups = materialize(self._places(*materialize(parts)))
        weights = [
            jnp.where(is_kept(places, removal), gather(table, places), 0).sum(0)
            for places in groups
        ]
        return sum(weights[1:], weights[0])

    def best(self, table: jax.Array, scores: jax.Array, length: Any) -> tuple[Any, Any]:
        heads, score = eisner(scores[:-1], length, single_root=self.single_root)
        return jnp.append(heads, NO_LABEL), score

    def log_partition(self, table: jax.Array, scores: jax.Array, length: Any) -> Any:
        return tree_log_partition(scores[:-1], length, single_root=self.single_root)

    def entries(
        self, words: Any, start: Any, word: Any, labels: Any, removal: Removal | None
    ) -> tuple[jax.Array, jax.Array]:
        head = item(labels, word)

        def at(position: jax.Array) -> _Words:
            return _Words(*(item(part, start + position) for part in words))

        offset = jnp.where(head == 0, 0, word + 1 - head)
        groups = self._places(at(jnp.maximum(head - 1, 0)), at(word), offset)
        places = jnp.concatenate(groups)
        return places, is_kept(places, removal)

    def choices(self, shape: tuple[int, ...], length: Any) -> Any:
        heads = jnp.arange(shape[1])
        return (heads <= length) & (heads != heads[:, None] + 1)


@pytree
class ParserModel(StructuredModel):
    """A fitted `Parser`. `tokens` and `tags` hold a list for each sentence.

    The tags may be left out only if no template reads them.

    Attributes:
        single_root: Whether just one word of a sentence hangs from the root.
    """

    stored_as = "parser"

    _: KW_ONLY
    single_root: bool = static()

    _TARGET: ClassVar[str] = "heads"
    _MOST_WORDS: ClassVar[int] = 500

    def predict(self, tokens: Any, tags: Any = None) -> list[list[int]]:
        """The heads of each sentence's words, counted from 1; 0 is the root."""
        tokens = as_tokens(tokens)
        return self._predict(tokens, as_tags(tags, tokens))

    def confidence(self, tokens: Any, tags: Any = None) -> np.ndarray:
        """For each sentence of n words, the n-th root of its tree's probability."""
        tokens = as_tokens(tokens)
        return self._confidence(tokens, as_tags(tags, tokens))

    @staticmethod
    def _check_features(features: Features) -> None:
        for template in features._parsed:
            if "" in template.anchors:
                raise ValueError(
                    f"features has the template {template.text!r}, which is a "
                    "tagger's. A parser's terms count from h or d, as in lower[h] or "
                    "tag[d+1]."
                )

    def _check_sentences(self, tokens: Tokens, tags: Labels, used: Any = True) -> None:
        super()._check_sentences(tokens, tags, used)
        lacking = np.array([each is None or None in each for each in tags], bool) & used
        if self.features._reads_tags and lacking.any():
            raise ValueError(
                f"{name_sentence(tokens, int(lacking.argmax()))} lacks a tag, and the "
                "parser's features read tags. Predict them first, with a tagger's "
                "model.predict(tokens) or model.annotate(bank)."
            )

    @property
    def _structure(self) -> Structure:
        arc_terms = tuple(template.arc_terms for template in self.features._parsed)
        return _Tree(self.bits, arc_terms, np.bool_(self.single_root))

    def _words(self, tokens: Tokens, tags: Labels) -> Any:
        lengths = lengths_of(tokens)
        own = np.zeros((lengths.sum(), 0), np.int16)
        if self.tags:
            names, rows = distinct(flatten(filter(None, tags)))
            own = (hash_values(names)[:, None] == hash_values(self.tags))[rows]
        # These wrap around in a long text, but their differences in a sentence do not.
        through = own.cumsum(0, dtype=np.int16)
        as_head, as_dependent = self.features._hash(tokens, tags, "hd")
        return _Words(as_head, as_dependent, through - own, through)

    def _codes(self, bank: Treebank) -> np.ndarray:
        return flat_labels(bank.heads, bank.tokens)

    def _labels(self, codes: np.ndarray) -> list[Any]:
        return np.where(codes == NO_LABEL, None, codes).tolist()  # type: ignore[call-overload]

    def check_stored(self) -> None:
        stored.require(len(self.tags) <= MOST_COUNTED_TAGS, "tags are too many.")
        super().check_stored()


@pytree
class Parser(OnlineStructuredLearner):
    """Score dependency trees by the features of their arcs, and find heads.

    It learns as `Tagger` does, and has all its settings, but by default with MIRA for
    5 epochs. It learns from any trees, but predicts none whose arcs cross, and no
    relation labels.

    Attributes:
        features: By default `Features.for_parsing()`, which read words and tags.
        single_root: Whether just one word of a sentence may hang from the root. By
            default, whether that is so in every training sentence.

    Examples:
        >>> tokens = [["the", "dog", "barks"], ["cats", "purr"]]
        >>> tags = [["DET", "NOUN", "VERB"], ["NOUN", "VERB"]]
        >>> bank = Treebank.from_lists(tokens, tags=tags, heads=[[2, 3, 0], [2, 0]])
        >>> Parser().fit(bank).model.predict([["a", "cow", "moos"]], tags[:1])
        [[2, 3, 0]]

    References:
        McDonald, Crammer and Pereira (2005), Online large-margin training of dependency
        parsers. Søgaard and Haulrich (2011), Sentence-level instance-weighting for
        graph-based and transition-based dependency parsing.
    """

    _: KW_ONLY
    update: str = settings.choice("MIRA", "perceptron", "PA-I", "PA-II", "PA")
    single_root: bool | None = settings.choice(None, True, False)
    max_steps: int = settings.integer(5)

    _MODEL: ClassVar[type[StructuredModel]] = ParserModel
    _MEAN_LOG_ODDS: ClassVar[float] = 2.2

    @property
    def _features(self) -> Features:
        return self.features or Features.for_parsing()

    def _model_fields(self, bank: Treebank) -> dict[str, Any]:
        single_root = self.single_root
        if single_root is None:
            single_root = all(heads.count(0) <= 1 for heads in filter(None, bank.heads))
        counts: Any = collections.Counter()
        if self._features._parsed[-1].counts_tags:
            counts.update(filter(None, flatten(filter(None, bank.tags))))
        tags = sorted(tag for tag, _ in counts.most_common(MOST_COUNTED_TAGS))
        return {"tags": tuple(tags), "single_root": single_root}
