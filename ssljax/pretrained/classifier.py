"""A pretrained encoder with a linear head, as the `apply` of a network.

Its parameters are the top `"layers"` and the `"head"`. Its state never changes: it is
the rest of the encoder, and the `"center"` and `"factor"` that standardize its vectors.
"""

import abc
import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import stored
from ssljax._base.numerics import safe_divide
from ssljax._base.types import Count, PyTree
from ssljax._linalg import matrix
from ssljax._runtime import backends
from ssljax.pretrained import packing, transformer
from ssljax.pretrained.chunks import map_chunks
from ssljax.pretrained.pooling import Pooling
from ssljax.pretrained.transformer import Architecture, Packed, Weights

_SHARPNESS = 8.0  # The head's weights are then of the size of the encoder's.
_NARROWEST_ROW = 256


@dataclasses.dataclass(frozen=True)
class Classifier(abc.ABC):
    """What the encoders of texts and of images share.

    Attributes:
        name: Of the model that it began as.
        revision: On the hub.
    """

    name: str
    revision: str
    architecture: Architecture = dataclasses.field(repr=False)

    def __call__(
        self, params: Weights, state: Weights, x: jax.Array, **_: object
    ) -> tuple[tuple[jax.Array, jax.Array], Weights]:
        """The logits and the features, and the state."""
        features = (self._vectors(params, state, x) - state["center"]) * state["factor"]
        logits = _SHARPNESS * transformer.linear(params["head"], features)
        return (logits, features), state

    def with_head(
        self, params: Weights, state: Weights, x: jax.Array, mass: jax.Array
    ) -> tuple[Weights, Weights]:
        """Start from the means of the classes, in which the rows have `mass`, `[n, K]`.

        The first gradients of a random head would be noise, and spoil the encoder.
        """
        vectors = jax.lax.stop_gradient(self._vectors(params, state, x))
        mass = safe_divide(mass, mass.sum(0))
        share = mass.sum(1) / mass.sum()
        center = share @ vectors
        factor = jax.lax.rsqrt(share @ jnp.square(vectors - center).sum(1) + 1e-12)
        directions = matrix.to_dense(matrix.unit_rows(mass.T @ (vectors - center)))
        head = {"weight": directions.T, "bias": jnp.zeros_like(mass[0])}
        return params | {"head": head}, state | {"center": center, "factor": factor}

    def _vectors(self, params: Weights, state: Weights, x: jax.Array) -> jax.Array:
        state = jax.lax.stop_gradient(state)
        chunks, count, places = self._chunks(jnp.asarray(x))
        middle = map_chunks(self._lower, None, state, chunks, count)
        top = map_chunks(self._upper, params["layers"], state, (chunks, middle), count)
        return top.reshape(-1, top.shape[-1])[places]

    def _lower(self, _: None, state: Weights, chunk: PyTree) -> jax.Array:
        x = self._embed(state, chunk)
        return self._run(state["layers"], state, chunk, x) if "layers" in state else x

    def _upper(self, layers: Weights, state: Weights, pair: PyTree) -> jax.Array:
        vectors = self._pool(state, pair[0], self._run(layers, state, *pair))
        return matrix.to_dense(matrix.unit_rows(vectors))

    @abc.abstractmethod
    def _chunks(self, x: jax.Array) -> tuple[PyTree, Count, jax.Array]:
        """The chunks, how many are in use, and where each row's vector will be."""

    @abc.abstractmethod
    def _embed(self, state: Weights, chunk: PyTree) -> jax.Array: ...

    @abc.abstractmethod
    def _run(
        self, layers: Weights, state: Weights, chunk: PyTree, x: jax.Array
    ) -> jax.Array: ...

    @abc.abstractmethod
    def _pool(self, state: Weights, chunk: PyTree, x: jax.Array) -> jax.Array: ...


@dataclasses.dataclass(frozen=True)
class TextClassifier(Classifier):
    """A row is a text's own tokens, each plus 1. A 0 is no token, wherever it stands.

    Attributes:
        opening: The tokens that go before each text.
        closing: Those that go after it.
        unpooled: How many of the first are left out of its vector.
    """

    stored_as = "text_classifier"

    pooling: Pooling = dataclasses.field(repr=False)
    opening: tuple[stored.Index, ...] = dataclasses.field(repr=False)
    closing: tuple[stored.Index, ...] = dataclasses.field(repr=False)
    unpooled: stored.Index = dataclasses.field(repr=False)

    def _chunks(self, x: jax.Array) -> tuple[Packed, Count, jax.Array]:
        before, after = (
            np.tile(np.array(ends, np.int32), (len(x), 1))
            for ends in (self.opening, self.closing)
        )
        ids = jnp.hstack([before, x - 1, after])
        position = jnp.cumsum(ids >= 0, 1, dtype=jnp.int32) - 1
        width = max(_NARROWEST_ROW, ids.shape[1])
        rows = packing.batch_size(width) // width if backends.is_wide() else 1
        most = -(-len(x) // (width // ids.shape[1]))
        rows = min(rows, most)

        def place(end: jax.Array, length: jax.Array) -> tuple[jax.Array, jax.Array]:
            start = jnp.where(end % width + length > width, end + -end % width, end)
            return start + length, start

        end, starts = jax.lax.scan(place, jnp.int32(0), position[:, -1] + 1)
        size = -(-most // rows) * rows * width
        places = jnp.where(ids >= 0, starts[:, None] + position, size)
        text = jnp.broadcast_to(starts[:, None] % (rows * width), ids.shape)

        def spread(values: jax.Array, padding: int) -> jax.Array:
            flat = (
                jnp.full(size, padding, jnp.int32).at[places].set(values, mode="drop")
            )
            return flat.reshape(-1, rows, width)

        group = jnp.where(position >= self.unpooled, text, -1)
        packed = Packed(*map(spread, (ids, position, text, group), (0, 0, -1, -1)))
        return packed, -(-end // (rows * width)), starts

    def _embed(self, state: Weights, chunk: Packed) -> jax.Array:
        return transformer.embed_tokens(self.architecture, state, _flat(chunk))

    def _run(
        self, layers: Weights, state: Weights, chunk: Packed, x: jax.Array
    ) -> jax.Array:
        shape, widths = self.architecture, chunk.ids.shape[1:]
        attend = transformer.attention_in_texts(shape, state, _flat(chunk), widths)
        return transformer.run_layers(shape, layers, x, attend)[0]

    def _pool(self, state: Weights, chunk: Packed, x: jax.Array) -> jax.Array:
        _, position, _, group = _flat(chunk)
        return self.pooling(state["dense"], x, group, position)


@dataclasses.dataclass(frozen=True)
class ImageClassifier(Classifier):
    """A row is a square picture, `[side, side, 3]` in uint8."""

    stored_as = "image_classifier"

    def _chunks(self, x: jax.Array) -> tuple[jax.Array, Count, jax.Array]:
        tokens = max(x.shape[1] // 14, 1) ** 2  # About.
        size = min(packing.batch_size(tokens) // tokens, len(x))
        chunks = jnp.pad(x, [(0, -len(x) % size), (0, 0), (0, 0), (0, 0)])
        chunks = chunks.reshape(-1, size, *x.shape[1:])
        return chunks, len(chunks), jnp.arange(len(x))

    def _embed(self, state: Weights, chunk: jax.Array) -> jax.Array:
        return transformer.embed_patches(state, chunk)

    def _run(
        self, layers: Weights, state: Weights, chunk: jax.Array, x: jax.Array
    ) -> jax.Array:
        return transformer.run_on_images(self.architecture, layers, x)

    def _pool(self, state: Weights, chunk: jax.Array, x: jax.Array) -> jax.Array:
        return transformer.normalize(state["norm"], x[:, 0], self.architecture.epsilon)


def _flat(chunk: Packed) -> Packed:
    return Packed(*(field.ravel() for field in chunk))
