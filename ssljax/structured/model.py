"""What fitted taggers and parsers share: a flat table of weights, and prediction."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Annotated, ClassVar, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import checks, stored
from ssljax._base.pytree import Record, pytree, static
from ssljax._base.types import Array, ArrayLike, Count, Flag, PyTree
from ssljax._linalg.rows import item, with_item
from ssljax._runtime import backends, interrupts, programs
from ssljax.semi.pseudo_labels import NO_LABEL
from ssljax.structured.attributes import hash_values
from ssljax.structured.evaluation import Evaluation, evaluate
from ssljax.structured.features import Features, mix
from ssljax.structured.sentences import (
    Labels,
    Tokens,
    distinct_words,
    lengths_of,
    name_sentence,
    sentence_sums,
    split,
    starts_of,
)
from ssljax.structured.treebank import Layer, Treebank, check_bank, is_labeled

FEWEST_BITS, MOST_BITS = 4, 28
_NARROWEST = 16
_BATCH_WORDS = 2048
_WIDE_BATCH_WORDS, _WIDE_BATCH_PAIRS = 2**14, 2**20


class Removal(NamedTuple):
    """Two random removals of features: for the whole fit, and for one visit.

    Attributes:
        shares: The probability that each removes a feature, `[2]`.
        salts: The draw of each, `[2]` of uint32.
    """

    shares: jax.Array
    salts: jax.Array


def is_kept(features: jax.Array, removal: Removal | None) -> jax.Array:
    """Which features remain, given an integer that stands for each."""
    hashes = features.astype(jnp.uint32)
    kept = jnp.ones(hashes.shape, bool)
    for share, salt in zip(*removal or (), strict=True):
        kept &= mix(hashes ^ salt) >> 8 >= (share * 2**24).astype(jnp.uint32)
    return kept


@pytree
class Structure(abc.ABC):
    """A labeling of a sentence whose score is a sum of entries of one flat table.

    It is the part of a model that compiled code sees, in training and prediction alike.
    `words` is a pytree of arrays with a row for each word: its features.

    Attributes:
        bits: Features are hashed to `2 ** bits` places in the table.
        most_words: The longest sentence that it takes.
        mean_log_odds: Those of a label that has the mean lead. Set on development data.
    """

    most_words: ClassVar[int]
    mean_log_odds: ClassVar[float]

    bits: int = static()

    @property
    def table_size(self) -> int:
        """The length of the table."""
        return 2**self.bits

    def place(self, hashes: jax.Array) -> jax.Array:
        """Where features are in the table."""
        return (hashes >> (32 - self.bits)).astype(jnp.int32)

    @abc.abstractmethod
    def scores(
        self, table: jax.Array, words: PyTree, removal: Removal | None
    ) -> jax.Array:
        """Each label's score at each of a sentence's `L` padded words, `[L, C]`."""

    @abc.abstractmethod
    def best(
        self, table: jax.Array, scores: jax.Array, length: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The best labels, `[L]`, and their score."""

    @abc.abstractmethod
    def log_partition(
        self, table: jax.Array, scores: jax.Array, length: jax.Array
    ) -> jax.Array:
        """The log of the sum of exp(score) over all labelings."""

    @abc.abstractmethod
    def entries(
        self,
        words: PyTree,
        start: jax.Array,
        word: jax.Array,
        labels: jax.Array,
        removal: Removal | None,
    ) -> tuple[jax.Array, jax.Array]:
        """The places that one word adds to a labeling's score, each with its factor.

        Args:
            words: Those of all sentences, end to end.
            start: The row of the sentence's first word.
            word: The word's position in the sentence, from 0.
            labels: Those of the sentence.
            removal: The features to do without.
        """

    def decodes_at_once(self, width: int) -> bool:
        """Whether `best` has no loop over the words of a sentence so padded."""
        return False

    def affected(self, differs: jax.Array) -> jax.Array:
        """The words whose `entries` change with the labels of the words in a mask."""
        return differs

    def choices(self, shape: tuple[int, ...], length: jax.Array) -> Flag:
        """Which entries of `scores` are labels that a word can have."""
        return True


S = TypeVar("S", bound=Structure)
Query: TypeAlias = Callable[[S, jax.Array, jax.Array, jax.Array], jax.Array]
"""Maps the structure, the table, a sentence's scores and its length to `[L, ...]`."""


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
    places: Array = stored.integers("used", repr=False)
    weights: Array = stored.reals("used", repr=False)
    sharpness: Array = stored.reals(repr=False)
    vocabulary: Array = stored.integers("words", repr=False)

    layer: ClassVar[Layer]

    @property
    def holds_rows(self) -> bool:
        """Always: from its hashes of the words, a guessed one can be confirmed."""
        return True

    @property
    @abc.abstractmethod
    def structure(self) -> Structure:
        """How it scores and decodes."""

    @abc.abstractmethod
    def encode_words(self, tokens: Tokens, tags: Labels[str]) -> PyTree:
        """The features of all words, as `structure` takes them."""

    @abc.abstractmethod
    def encode_labels(self, bank: Treebank) -> np.ndarray:
        """Each word's label as a number, or `NO_LABEL`."""

    @abc.abstractmethod
    def decode_labels(self, codes: np.ndarray) -> Sequence[str | int | None]:
        """Undo `encode_labels`, with `None` for `NO_LABEL`."""

    def annotate(self, bank: Treebank) -> Treebank:
        """A copy of `bank` with the predicted tags, or heads, in place of its own."""
        check_bank(bank)
        return with_labels(self, bank, predict_codes(self, bank.tokens, bank.tags))

    def evaluate(self, bank: Treebank) -> Evaluation:
        """Accuracy on the words of `bank` that have a tag; for a parser, a head."""
        check_bank(bank)
        used = is_labeled(bank, self.layer)
        if not used.any():
            raise ValueError(f"bank has no {self.layer} to compare predictions with.")
        # The others need not be fit to predict. Emptied, they keep their numbers.
        tokens = tuple(each if used[i] else () for i, each in enumerate(bank.tokens))
        tags = tuple(each if used[i] else () for i, each in enumerate(bank.tags))
        codes = self.encode_labels(bank.take(used))
        predicted = predict_codes(self, tokens, tags)
        known = np.isin(_hash_words(tokens), self.vocabulary)
        found = evaluate(
            predicted == codes, codes != NO_LABEL, known, lengths_of(tokens)
        )
        span_f1 = self._span_f1(bank.take(used), predicted)
        return dataclasses.replace(found, span_f1=span_f1)

    def _span_f1(self, bank: Treebank, predicted: np.ndarray) -> float | None:
        return None

    def check_sentences(
        self, tokens: Tokens, tags: Labels[str], used: Flag = True
    ) -> None:
        lengths, most = lengths_of(tokens) * used, self.structure.most_words
        if lengths.max(initial=0) > most:
            raise ValueError(
                f"{name_sentence(tokens, int(lengths.argmax()))} has {lengths.max():,} "
                f"words, and the limit is {most:,}. Split it."
            )

    def check_stored(self) -> None:
        bounded = np.r_[-1, self.places, self.structure.table_size]
        stored.require(
            (np.diff(bounded) > 0).all(), "places must ascend, within the table."
        )
        with np.errstate(all="ignore"):
            scaled = np.asarray(self.weights) * np.asarray(self.sharpness)
        stored.require(np.isfinite(scaled).all(), "weights holds NaN or infinity.")
        stored.require(float(self.sharpness) > 0, "sharpness must be positive.")

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_table"}

    @functools.cached_property
    def _table(self) -> jax.Array:
        return jax.device_put(self._dense() * float(self.sharpness))

    def _dense(self) -> np.ndarray:
        table = np.zeros(self.structure.table_size, checks.float_dtype())
        table[np.asarray(self.places)] = np.asarray(self.weights)
        return table


M = TypeVar("M", bound=StructuredModel)


def untrained_model(
    kind: type[M],
    bank: Treebank,
    features: Features,
    bits: int,
    tags: Sequence[str],
    **own_fields: object,
) -> M:
    """A model whose weights are 0. It knows the words of the labeled sentences."""
    known = bank.take(is_labeled(bank, kind.layer)).tokens
    return kind(
        features=features,
        tags=tuple(tags),
        bits=bits,
        places=np.zeros(1, np.int32),
        weights=np.zeros(1, checks.float_dtype()),
        sharpness=np.ones((), checks.float_dtype()),
        vocabulary=np.unique(_hash_words(known)),
        **own_fields,
    )


def with_table(model: M, table: np.ndarray, sharpness: ArrayLike) -> M:
    """The model with these weights, of which it keeps those that are not 0."""
    # A file holds no empty array.
    places = np.flatnonzero(table if table.any() else 1).astype(np.int32)
    return model.replace(
        places=places,
        weights=table[places],
        sharpness=checks.floats("sharpness", sharpness),
    )


def mean_model(models: Sequence[M]) -> M:
    """The mean weights of models that have the same features and tags."""
    table = functools.reduce(np.add, (model._dense() for model in models)) / len(models)
    return with_table(models[0], table, np.mean([model.sharpness for model in models]))


def with_labels(model: StructuredModel, bank: Treebank, codes: np.ndarray) -> Treebank:
    """`bank` with a model's codes as the tags, or the heads, of its words."""
    labels = split(model.decode_labels(codes), lengths_of(bank.tokens))
    return bank.replace(**{model.layer: labels})


def predict_codes(
    model: StructuredModel, tokens: Tokens, tags: Labels[str]
) -> np.ndarray:
    """The best label of each word of all sentences, as a number, `[N]`."""
    return ask(model, _best_labels, tokens, tags)


def sentence_confidence(
    model: StructuredModel, tokens: Tokens, tags: Labels[str]
) -> np.ndarray:
    """For each sentence of n words, the n-th root of its prediction's probability."""
    shares, lengths = ask(model, _log_probability, tokens, tags), lengths_of(tokens)
    return np.exp(sentence_sums(shares, lengths) / np.maximum(lengths, 1))


def padded(count: int, at_least: int = _NARROWEST) -> int:
    """The power of two that holds `count` items."""
    return max(1 << (int(count) - 1).bit_length(), at_least)


def buckets(lengths: np.ndarray) -> tuple[tuple[int, ...], np.ndarray]:
    """Doubling widths, and for each sentence the first that exceeds its length."""
    doublings = (padded(lengths.max(initial=1) + 1) // _NARROWEST).bit_length()
    widths = tuple(_NARROWEST << power for power in range(doublings))
    return widths, np.searchsorted(widths, lengths, "right")


def batch_size(width: int) -> int:
    """How many sentences of this width one call, or one wide step, takes."""
    if not backends.is_wide():
        return max(_BATCH_WORDS // width, 1)
    # A parser holds the features of every pair of a sentence's words.
    return max(min(_WIDE_BATCH_WORDS // width, _WIDE_BATCH_PAIRS // width**2), 1)


def ask(
    model: StructuredModel, query: Query[S], tokens: Tokens, tags: Labels[str]
) -> np.ndarray:
    """The answer for each word of all sentences, `[N, ...]`.

    There is one program for each bucket of lengths.
    """
    model.check_sentences(tokens, tags)
    words, lengths = model.encode_words(tokens, tags), lengths_of(tokens)
    structure, table = model.structure, model._table
    (widths, bucket), starts = buckets(lengths), starts_of(lengths)
    answers, places = [], []
    for number, width in enumerate(widths):
        sentences = np.flatnonzero((bucket == number) & (lengths > 0))
        size = batch_size(width)
        for first in range(0, len(sentences), size):
            chosen = sentences[first : first + size]
            counts = np.pad(lengths[chosen], (0, size - len(chosen)))
            present = np.arange(width) < counts[:, None]
            firsts = np.resize(starts[chosen], size)
            rows = (firsts[:, None] + np.arange(width)) * present
            batch = jax.tree.map(lambda array, rows=rows: array[rows], words)
            answer = _ask(structure, table, batch, counts, len(chosen), query=query)
            answers.append(np.asarray(answer)[present])
            places.append(rows[present])
    if not answers:
        return np.zeros(0, int)
    return np.concatenate(answers)[np.argsort(np.concatenate(places), kind="stable")]


@programs.compiled(work=None)
def _ask(
    structure: Structure,
    table: jax.Array,
    batch: PyTree,
    lengths: Array,
    count: Count,
    *,
    query: Callable[..., jax.Array],
) -> jax.Array:
    def answer(sentence: jax.Array) -> jax.Array:
        words = jax.tree.map(lambda array: item(array, sentence), batch)
        scores = structure.scores(table, words, None)
        return query(structure, table, scores, item(jnp.asarray(lengths), sentence))

    if backends.is_wide():
        return jax.vmap(answer)(jnp.arange(len(lengths)))
    one = jax.eval_shape(answer, 0)
    return interrupts.repeat(
        count,
        lambda sentence, answers: with_item(answers, sentence, answer(sentence)),
        jnp.zeros((len(lengths), *one.shape), one.dtype),
    )


def _best_labels(
    structure: Structure, table: jax.Array, scores: jax.Array, length: jax.Array
) -> jax.Array:
    return structure.best(table, scores, length)[0]


def _log_probability(
    structure: Structure, table: jax.Array, scores: jax.Array, length: jax.Array
) -> jax.Array:
    """The prediction's log-probability, shared among its words."""
    _, score = structure.best(table, scores, length)
    log_proba = jnp.minimum(score - structure.log_partition(table, scores, length), 0)
    return jnp.full(len(scores), log_proba / length)


def _hash_words(tokens: Tokens) -> np.ndarray:
    words, places = distinct_words(tokens)
    return hash_values(words).view(np.int32)[places]
