"""A pretrained model of texts: a vector for each text, or for each word in context."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import stored
from ssljax._base.numerics import full_precision
from ssljax._base.types import Count
from ssljax._runtime import programs, unstable
from ssljax.pretrained import packing, transformer
from ssljax.pretrained.families import Checkpoint
from ssljax.pretrained.hub import Repository, UnsupportedModelError
from ssljax.pretrained.pooling import Mode, Pooling, dense_weights, pool, read_pooling
from ssljax.pretrained.recorded import stand_in
from ssljax.pretrained.store import Store, remembered
from ssljax.pretrained.tokens import Piece, Tokenizer
from ssljax.pretrained.transformer import Architecture, Packed, Weights

_WIDEST_WINDOW = 2048  # Attention takes memory by its square.
# These are part of the file format. A text's inner vector gives so many first tokens
# this share, since they often tell its kind, as of a question.
_FIRST_TOKENS, _THEIR_SHARE = 3, 0.4


@dataclasses.dataclass(frozen=True)
class Recipe:
    """All that fixes a model's vectors. What is `None` is left to the model's files.

    Attributes:
        name: On the hub, or a folder.
        revision: On the hub; empty for the latest.
        prompt: What is put before each text.
        pooling: It replaces the model's own, and any dense layers.
        window: The most tokens that are read at once.
        length: Of the vector, where those of several models are joined.
    """

    stored_as = "recipe"

    name: str
    revision: str = ""
    prompt: str | None = None
    pooling: Mode | None = None
    window: Annotated[int, stored.within(3, 2**16)] | None = None
    length: stored.Positive = 1.0

    def moved_to(self, given: str) -> "Recipe":
        """With the model that the user gave in place of this one."""
        name = stand_in(given, self.name)
        revision = self.revision if name == self.name else ""
        return dataclasses.replace(self, name=name, revision=revision)


class TextModel:
    """Its settings are read at once, and its weights when they are first needed.

    Attributes:
        recipe: With the revision that was found.
        window: The most tokens that it reads at once.
        width: That of its layers.
    """

    def __init__(self, repository: Repository, recipe: Recipe) -> None:
        self.recipe = dataclasses.replace(recipe, revision=repository.revision)
        self._repository, self._checkpoint = repository, Checkpoint(repository)
        if self._checkpoint.reads_images:
            raise UnsupportedModelError(f"{recipe.name} reads images, not texts.")
        self.architecture = self._checkpoint.architecture
        self.width = self._checkpoint.width
        self.pooling, self._dense = Pooling((recipe.pooling or "mean",)), list[str]()
        own = repository.config("sentence_bert_config.json", is_optional=True)
        own.expect("transformer_task", "feature-extraction")
        own.expect("module_output_name", "token_embeddings")
        whole = repository.config("config_sentence_transformers.json", is_optional=True)
        if recipe.pooling is None:
            self.pooling, self._dense = read_pooling(repository)
            kept = whole.get("truncate_dim", 0)
            self.pooling = dataclasses.replace(self.pooling, kept=kept or None)
        prompts = whole.get("prompts", dict[str, str]())
        prompt = prompts.get(whole.get("default_prompt_name", ""), "")
        with repository.reading("tokenizer.json"):
            self.tokenizer = Tokenizer(
                repository.text("tokenizer.json"),
                own.get("do_lower_case", False),
                prompt if recipe.prompt is None else recipe.prompt,
            )
            self.tokenizer.framed([])
        limits = repository.config("tokenizer_config.json", is_optional=True)
        usual = own.get("max_seq_length", 0) or limits.get("model_max_length", np.inf)
        most = min(self._checkpoint.most_tokens, _WIDEST_WINDOW)
        self.window = int(min(recipe.window or usual, most))

    @staticmethod
    def open(recipe: Recipe, *, download: bool = True) -> "TextModel":
        """The last few stay in memory."""
        repository = Repository.find(recipe.name, recipe.revision, download=download)
        return _opened(repository, recipe)

    def __reduce__(self) -> tuple[object, ...]:
        return TextModel.open, (self.recipe,)

    @functools.cached_property
    def weights(self) -> Weights:
        weights = self._checkpoint.text_weights()
        if self.tokenizer.size > len(weights["words"]):
            raise ValueError(
                f"The tokenizer of {self.recipe.name} has {self.tokenizer.size:,} "
                f"tokens, and its weights {len(weights['words']):,}. Get both again."
            )
        weights["dense"] = dense_weights(self._repository, self._dense)
        return unstable.eagerly(lambda: jax.device_put(weights))

    def text_vectors(self, texts: Sequence[str], most: int) -> tuple[np.ndarray, ...]:
        """The model's own, and the inner ones, from at most `most` tokens of each text.

        The last layers are trained to keep what a text is about. The inner vector is of
        the layers before, which still know its form and its tone.
        """

        def make(places: list[int]) -> np.ndarray:
            pieces = self.tokenizer.text_pieces(
                (texts[place] for place in places),
                self.window,
                most,
                self.pooling.includes_prompt,
            )
            start = np.int32(len(self.tokenizer.opening))
            read = functools.partial(_read_texts, pooling=self.pooling)
            return self._pooled(pieces, len(places), read, self.weights, start)

        keys = [text.encode(errors="replace") for text in texts]
        vectors = np.stack(remembered(self._identity("texts", most), keys, make))
        return tuple(np.hsplit(vectors, [-self.width]))

    def word_vectors(
        self, sentences: Sequence[Sequence[str]], store: Store | None = None
    ) -> np.ndarray:
        """Of the inner layers, for all words end to end, `[words, d]` in float16."""
        tokens = self.tokenizer.words(sentences)

        def make(places: list[int]) -> list[np.ndarray]:
            chosen = [tokens[place] for place in places]
            ends = np.cumsum([len(words) for words in chosen])
            pieces = self.tokenizer.word_pieces(chosen, self.window)
            vectors = self._pooled(pieces, ends[-1], _read_words, self.weights)
            return np.split(vectors, ends[:-1])

        keys = [repr(words).encode() for words in tokens]
        found = remembered(self._identity("words"), keys, make, np.float16, store)
        return np.concatenate(found).reshape(-1, self.width)

    def _identity(self, *purpose: object) -> str:
        return repr((self._repository.stamp, self.recipe, purpose))

    def _pooled(
        self,
        pieces: Sequence[Piece],
        count: int,
        read: Callable[..., jax.Array],
        *arguments: object,
    ) -> np.ndarray:
        """For each of `count` owners, the mean over its pieces, by their tokens."""
        widths = packing.row_widths(self.window)
        read = functools.partial(read, shape=self.architecture, widths=widths)
        sums, sizes = np.zeros((count, 0), np.float32), np.zeros((count, 1), np.float32)
        for batch in packing.batches(pieces, widths, packing.batch_size(widths[-1])):
            call = functools.partial(read, batch.packed, batch.choice, *arguments)
            vectors = np.asarray(unstable.eagerly(call))[: len(batch.owners)]
            sums = (
                sums if sums.size else np.zeros((count, vectors.shape[1]), np.float32)
            )
            np.add.at(sums, batch.owners, vectors * np.float32(batch.sizes[:, None]))
            np.add.at(sizes, batch.owners, batch.sizes[:, None])
        return sums / np.maximum(sizes, 1)


_opened = functools.lru_cache(3)(TextModel)


def _inner_layers(depth: int) -> slice:
    """From two thirds of the way up, to five sixths: of 12, the 8th to the 10th."""
    return slice(max(2 * depth // 3 - 1, 0), max(5 * depth // 6, 1))


def _states(
    packed: Packed,
    choice: Count,
    weights: Weights,
    shape: Architecture,
    widths: tuple[int, ...],
) -> jax.Array:
    x = transformer.embed_tokens(shape, weights, packed)
    attend = transformer.attention_in_texts(shape, weights, packed, widths, choice)
    return transformer.run_layers(shape, weights["layers"], x, attend)[1]


@programs.compiled(work=None)
def _read_texts(
    packed: Packed,
    choice: Count,
    weights: Weights,
    start: Count,
    *,
    shape: Architecture,
    widths: tuple[int, ...],
    pooling: Pooling,
) -> jax.Array:
    _, position, _, group = packed
    with full_precision():
        states = _states(packed, choice, weights, shape, widths)
        own = pooling(weights["dense"], states[-1], group, position)
    inner = states[_inner_layers(len(states))].mean(0)
    is_first = (start <= position) & (position < start + _FIRST_TOKENS)
    whole, first = (
        pool("mean", inner, each, position)
        for each in (group, jnp.where(is_first, group, -1))
    )
    return jnp.hstack([own, whole + _THEIR_SHARE * (first - whole)])


@programs.compiled(work=None)
def _read_words(
    packed: Packed,
    choice: Count,
    weights: Weights,
    *,
    shape: Architecture,
    widths: tuple[int, ...],
) -> jax.Array:
    inner = _inner_layers(transformer.depth_of(weights))
    layers = jax.tree.map(lambda stacked: stacked[: inner.stop], weights["layers"])
    with full_precision():
        states = _states(packed, choice, weights | {"layers": layers}, shape, widths)
    return pool("mean", states[inner].mean(0), packed.group, packed.position)
