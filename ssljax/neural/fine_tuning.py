"""What `Gradient.from_pretrained` is made of, and the defaults that suit it."""

import dataclasses
from collections.abc import Mapping
from typing import ClassVar

import jax
import jax.numpy as jnp

from ssljax._base import checks
from ssljax._base.settings import Rate
from ssljax._base.types import Count, FilePath, PyTree
from ssljax.core.rereading import as_read, originals_of, read_by
from ssljax.core.rows import Rows
from ssljax.features.network_rows import Pixels, Tokens
from ssljax.neural.augment import Augment, Chain, Cutout, DropTokens, Flip, Warp
from ssljax.neural.network import row_reader
from ssljax.neural.regimen import Regimen
from ssljax.pretrained import transformer
from ssljax.pretrained.classifier import Classifier, ImageClassifier, TextClassifier
from ssljax.pretrained.families import Checkpoint
from ssljax.pretrained.hub import Repository, canonical_name
from ssljax.pretrained.images import ImageModel
from ssljax.pretrained.texts import Recipe, TextModel
from ssljax.pretrained.transformer import Weights

_ROWS_FOR_THE_HEAD = 256
_WARM_UP, _SHORTEST_WARM_UP, _LAST_RATE = 0.1, 5, 0.05


@dataclasses.dataclass(frozen=True)
class FineTuning(Regimen):
    """Stands where a network's `init` does, since the head starts from the data."""

    model: TextModel | ImageModel = dataclasses.field(repr=False, compare=False)
    classifier: Classifier

    is_pretrained = True
    fewest_updates = 10
    measured_batches = 4
    passes_in_a_refit = 1  # The wrapper has labeled many more rows.
    swing = 4  # The head is sure from the start, so the batches' losses vary widely.
    sizes: ClassVar = {"updates": 150, "unlabeled_batch_size": 24}
    augmented_share = 0.0  # A text that has lost its telling word teaches wrongly.

    @classmethod
    def of(
        cls, name: FilePath, revision: str, prompt: str | None, max_tokens: int | None
    ) -> "FineTuning":
        repository = Repository.find(canonical_name(name), revision)
        known = repository.name, repository.revision
        if Checkpoint(repository).reads_images:
            if prompt is not None or max_tokens is not None:
                raise ValueError(
                    f"{name} reads images, so it takes no prompt or tokens."
                )
            images = ImageModel.open(*known)
            return cls(images, ImageClassifier(*known, images.architecture))
        if max_tokens is not None:
            max_tokens = checks.integer("max_tokens", max_tokens, at_least=3)
        model = TextModel.open(Recipe(*known, prompt, window=max_tokens))
        tokenizer = model.tokenizer
        ends = tuple(tokenizer.opening), tuple(tokenizer.frame[1])
        unpooled = tokenizer.unpooled(model.pooling.includes_prompt)
        return cls(
            model,
            TextClassifier(*known, model.architecture, model.pooling, *ends, unpooled),
        )

    def start(self, layers: int | None) -> tuple[Weights, Weights]:
        """The top layers, which are trained, and the rest."""
        fixed = dict(self.model.weights)
        depth, stacked = transformer.depth_of(fixed), fixed.pop("layers")
        layers = (
            depth if layers is None else checks.integer("layers", layers, at_least=1)
        )
        if layers > depth:
            raise ValueError(f"layers is {layers}, but the encoder has only {depth}.")
        if layers < depth:
            fixed["layers"] = jax.tree.map(lambda a: a[:-layers], stacked)
            stacked = jax.tree.map(lambda a: a[-layers:], stacked)
        return {"layers": stacked}, fixed

    @property
    def own_defaults(self) -> Mapping[str, object]:
        """For `Gradient`. A wide encoder, and one of images, needs smaller steps."""
        rate = 1e-4 * (384 / max(self.model.width, 384)) ** 1.5
        rate /= 5 if isinstance(self.model, ImageModel) else 1
        return {
            "learning_rate": rate,
            "batch_size": 16,
            "max_steps": 4,
            "progress": None,
        }

    def augmentation(self) -> Augment:
        if isinstance(self.model, ImageModel):
            return Chain([Flip(), Warp(rotation=15, shear=0.1), Cutout(0.3)])
        return DropTokens()

    def reading(self, data: Rows) -> Rows:
        model, encoder = self.model, data.encoder
        if isinstance(model, ImageModel):
            return read_by(Pixels.fit(model.framing), data)
        if isinstance(encoder, Tokens) and encoder.tokenizer == model.tokenizer:
            return data
        texts = originals_of(data, "texts")
        return as_read(*Tokens.fit(model.tokenizer, texts, model.window), data)

    def with_head(self, start: PyTree, data: Rows, room: int | None) -> PyTree:
        """From some labeled rows, of each class in turn. `room` is enough for all."""
        mass = data.weight[:, None] * data.targets
        turn = (jnp.cumsum(mass > 0, 0) * (mass > 0)).max(1)
        count = min(max(_ROWS_FOR_THE_HEAD, mass.shape[1]), room or data.num_rows)
        rows = jnp.argsort(jnp.where(turn > 0, turn, data.num_rows + 1))[:count]
        x = row_reader(data.x)(rows)
        is_labeled = (turn[rows] > 0).reshape(-1, *[1] * (x.ndim - 1))
        x *= is_labeled  # An empty text is quick.
        return self.classifier.with_head(start[0], start[1], x, mass[rows])

    def scheduled(self, rate: Rate | None, updates: Count) -> Rate | None:
        """A number becomes the peak of a quick rise and a long fall."""
        if rate is None or callable(rate):
            return rate

        def schedule(done: jax.Array) -> jax.Array:
            rise = (done + 1) / jnp.maximum(_WARM_UP * updates, _SHORTEST_WARM_UP)
            fall = (1 - done / jnp.maximum(updates, 1)) / (1 - _WARM_UP)
            return rate * jnp.minimum(rise, jnp.clip(fall, _LAST_RATE, 1))

        return schedule
