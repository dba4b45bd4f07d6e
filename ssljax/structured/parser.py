"""A first-order dependency parser."""

import collections
from dataclasses import KW_ONLY
from typing import ClassVar, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import settings, stored
from ssljax._base.numerics import materialize
from ssljax._base.pytree import pytree, static
from ssljax._base.types import Flag
from ssljax._linalg.chunks import gather
from ssljax._linalg.rows import item
from ssljax.semi.pseudo_labels import NO_LABEL
from ssljax.structured.attributes import hash_values
from ssljax.structured.decoders import eisner, tree_log_partition
from ssljax.structured.features import (
    Features,
    check_attributes,
    counts_tags,
    hash_features,
    mix,
    parsed,
    reads_tags,
)
from ssljax.structured.learner import OnlineLearner
from ssljax.structured.model import (
    Removal,
    Structure,
    StructuredModel,
    is_kept,
    predict_codes,
    sentence_confidence,
    untrained_model,
)
from ssljax.structured.sentences import (
    Labels,
    LabelsLike,
    Tokens,
    TokensLike,
    as_tags,
    as_tokens,
    distinct,
    flat_labels,
    flatten,
    lengths_of,
    name_sentence,
    split,
)
from ssljax.structured.treebank import Layer, Treebank

A = TypeVar("A", np.ndarray, jax.Array)

_MOST_COUNTED_TAGS = 24
_DISTANCE_STEPS = 1, 2, 3, 4, 5, 7, 10, 15  # A longer arc than each is in a new class.
_NUM_SPANS = 2 * len(_DISTANCE_STEPS) + 3  # Each class to each side, and the root.
_NUM_COUNTS = 3  # None, one and more.


class _Words(NamedTuple, Generic[A]):
    """For each word, `[N, T]` hashes by template and `[N, M]` counts by tag."""

    as_head: A
    as_dependent: A
    before: A  # How many earlier words have each tag.
    through: A  # The same, with the word itself.


@pytree
class _Tree(Structure):
    """An arc's features are hashed on the device, from the parts of its two words.

    The values of a template's arc terms lie side by side in the table, for the cache.

    Attributes:
        arc_terms: Those of each template.
        single_root: Whether just one word hangs from the root.
    """

    most_words = 500
    mean_log_odds = 2.2

    arc_terms: tuple[frozenset[str], ...] = static()
    single_root: Flag

    @property
    def table_size(self) -> int:
        return 2**self.bits + _NUM_SPANS * _NUM_COUNTS * _MOST_COUNTED_TAGS

    def _places(
        self, head: _Words[jax.Array], dependent: _Words[jax.Array], offset: jax.Array
    ) -> list[jax.Array]:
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
        self, table: jax.Array, words: _Words[jax.Array], removal: Removal | None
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

    def best(
        self, table: jax.Array, scores: jax.Array, length: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        heads, score = eisner(scores[:-1], length, single_root=self.single_root)
        return jnp.append(heads, NO_LABEL), score

    def log_partition(
        self, table: jax.Array, scores: jax.Array, length: jax.Array
    ) -> jax.Array:
        return tree_log_partition(scores[:-1], length, single_root=self.single_root)

    def entries(
        self,
        words: _Words[jax.Array],
        start: jax.Array,
        word: jax.Array,
        labels: jax.Array,
        removal: Removal | None,
    ) -> tuple[jax.Array, jax.Array]:
        head = item(labels, word)

        def at(position: jax.Array) -> _Words[jax.Array]:
            return _Words(*(item(part, start + position) for part in words))

        offset = jnp.where(head == 0, 0, word + 1 - head)
        groups = self._places(at(jnp.maximum(head - 1, 0)), at(word), offset)
        places = jnp.concatenate(groups)
        return places, is_kept(places, removal)

    def choices(self, shape: tuple[int, ...], length: jax.Array) -> jax.Array:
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
    layer: ClassVar[Layer] = "heads"

    _: KW_ONLY
    single_root: bool = static()

    def predict(
        self, tokens: TokensLike, tags: LabelsLike[str] = None
    ) -> list[list[int]]:
        """The heads of each sentence's words, counted from 1; 0 is the root."""
        tokens = as_tokens(tokens)
        heads = predict_codes(self, tokens, as_tags(tags, tokens))
        return split(heads.tolist(), lengths_of(tokens))

    def confidence(
        self, tokens: TokensLike, tags: LabelsLike[str] = None
    ) -> np.ndarray:
        """For each sentence of n words, the n-th root of its tree's probability."""
        tokens = as_tokens(tokens)
        return sentence_confidence(self, tokens, as_tags(tags, tokens))

    @property
    def structure(self) -> _Tree:
        arc_terms = tuple(template.arc_terms for template in parsed(self.features))
        return _Tree(self.bits, arc_terms, np.bool_(self.single_root))

    def encode_words(self, tokens: Tokens, tags: Labels[str]) -> _Words[np.ndarray]:
        own = np.zeros((lengths_of(tokens).sum(), 0), np.int16)
        if self.tags:
            names, rows = distinct(flatten(filter(None, tags)))
            own = (hash_values(names)[:, None] == hash_values(self.tags))[rows]
        # These wrap around in a long text, but their differences in a sentence do not.
        through = own.cumsum(0, dtype=np.int16)
        as_head, as_dependent = hash_features(self.features, tokens, tags, "hd")
        return _Words(as_head, as_dependent, through - own, through)

    def encode_labels(self, bank: Treebank) -> np.ndarray:
        heads = flat_labels(bank.heads, bank.tokens)
        return np.array([NO_LABEL if h is None else h for h in heads], np.int32)

    def decode_labels(self, codes: np.ndarray) -> list[int | None]:
        return [None if code == NO_LABEL else code for code in codes.tolist()]

    def check_sentences(
        self, tokens: Tokens, tags: Labels[str], used: Flag = True
    ) -> None:
        super().check_sentences(tokens, tags, used)
        lacking = np.array([each is None or None in each for each in tags], bool) & used
        if reads_tags(self.features) and lacking.any():
            raise ValueError(
                f"{name_sentence(tokens, int(lacking.argmax()))} lacks a tag, and the "
                "parser's features read tags. Predict them first, with a tagger's "
                "model.predict(tokens) or model.annotate(bank)."
            )

    def check_stored(self) -> None:
        stored.require(len(self.tags) <= _MOST_COUNTED_TAGS, "tags are too many.")
        _check_features(self.features)
        super().check_stored()


@pytree
class Parser(OnlineLearner[ParserModel]):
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

    layer = ParserModel.layer

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_features(self._features)
        check_attributes(self._features)

    def untrained(self, bank: Treebank) -> ParserModel:
        single_root = self.single_root
        if single_root is None:
            single_root = all(heads.count(0) <= 1 for heads in filter(None, bank.heads))
        counts = collections.Counter[str]()
        if counts_tags(self._features):
            counts.update(filter(None, flatten(filter(None, bank.tags))))
        tags = sorted(tag for tag, _ in counts.most_common(_MOST_COUNTED_TAGS))
        return untrained_model(
            ParserModel, bank, self._features, self.bits, tags, single_root=single_root
        )

    @property
    def _features(self) -> Features:
        return self.features or Features.for_parsing()


def _check_features(features: Features) -> None:
    for template in parsed(features):
        if "" in template.anchors:
            raise ValueError(
                f"features has the template {template.text!r}, which is a tagger's. A "
                "parser's terms count from h or d, as in lower[h] or tag[d+1]."
            )
