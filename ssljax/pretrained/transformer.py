"""The transformer encoder, as pure functions of a dict of weights.

It takes tokens end to end, `[T, d]`. Several texts share a row of attention, each under
its own block of the mask, so that little is spent on padding.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Annotated, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import stored
from ssljax._base.types import Array, Count, PyTree

Weights: TypeAlias = dict[str, PyTree]
"""The `"layers"`, stacked along a first axis, and what comes before and after them."""

Attention: TypeAlias = Callable[[jax.Array], jax.Array]
"""Maps the queries, keys and values, `[T, 3 d]`, to their mixtures, `[T, d]`."""

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "gelu": lambda x: x * (0.5 + 0.5 * jax.lax.erf(x * math.sqrt(0.5))),
    "gelu_new": jax.nn.gelu,
    "gelu_pytorch_tanh": jax.nn.gelu,
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "tanh": jnp.tanh,
    "sigmoid": jax.nn.sigmoid,
    "identity": lambda x: x,
}
Activation: TypeAlias = Annotated[str, stored.one_of(*ACTIVATIONS)]

_MASKED = -1e9


@dataclasses.dataclass(frozen=True)
class Architecture:
    """What the weights' shapes do not say.

    Attributes:
        heads: Of attention.
        epsilon: Added to the variance in each normalization.
        activation: Of the feed-forward blocks.
        norm_first: Whether a block normalizes its input, as in ViT, or its sum with the
            input, as in BERT.
    """

    stored_as = "transformer"

    heads: stored.Size
    epsilon: stored.Positive
    activation: Activation
    norm_first: bool


class Packed(NamedTuple):
    """Texts end to end, each field `[T]`.

    Attributes:
        ids: The tokens.
        position: Of each in its text.
        text: A number that only the tokens of one text share; -1 for padding.
        group: The vector that each is pooled into, or -1.
    """

    ids: Array
    position: Array
    text: Array
    group: Array


def depth_of(weights: Weights) -> int:
    """The number of layers."""
    return len(jax.tree.leaves(weights["layers"])[0])


def linear(weights: Weights, x: jax.Array) -> jax.Array:
    return x @ weights["weight"] + weights["bias"]


def normalize(weights: Weights, x: jax.Array, epsilon: float) -> jax.Array:
    x -= x.mean(-1, keepdims=True)
    x *= jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + epsilon)
    return x * weights["weight"] + weights["bias"]


def run_layers(
    shape: Architecture, layers: Weights, x: jax.Array, attend: Attention
) -> tuple[jax.Array, jax.Array]:
    """The last layer's output, `[T, d]`, and those of all, `[layers, T, d]`."""

    def attention(weights: Weights, x: jax.Array) -> jax.Array:
        return attend(linear(weights["in"], x))

    def feed_forward(weights: Weights, x: jax.Array) -> jax.Array:
        return ACTIVATIONS[shape.activation](linear(weights["in"], x))

    def layer(x: jax.Array, blocks: Weights) -> tuple[jax.Array, jax.Array]:
        for name, block in ("attention", attention), ("feed_forward", feed_forward):
            own = blocks[name]
            norm = functools.partial(normalize, own["norm"], epsilon=shape.epsilon)
            change = linear(own["out"], block(own, norm(x) if shape.norm_first else x))
            x += change * own.get("gain", 1)
            x = x if shape.norm_first else norm(x)
        return x, x

    return jax.lax.scan(layer, x, layers)


def attention_in_rows(
    heads: int, width: int, bias: jax.Array | float = 0.0
) -> Attention:
    """Each `width` tokens attend to each other. `bias` is added to the scores."""

    def attend(projected: jax.Array) -> jax.Array:
        rows = projected.reshape(len(projected) // width, width, 3, heads, -1)
        query, key, value = rows.transpose(2, 0, 3, 1, 4)
        scores = query @ key.mT * query.shape[-1] ** -0.5 + bias
        odds = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
        mixed = odds @ value / odds.sum(-1, keepdims=True)
        return mixed.transpose(0, 2, 1, 3).reshape(len(projected), -1)

    return attend


def embed_tokens(shape: Architecture, weights: Weights, packed: Packed) -> jax.Array:
    """The input of the first layer, `[T, d]`."""
    x = weights["words"][packed.ids] + weights["positions"][packed.position]
    return normalize(weights["norm"], x, shape.epsilon)


def attention_in_texts(
    shape: Architecture,
    weights: Weights,
    packed: Packed,
    widths: tuple[int, ...],
    choice: Count = 0,
) -> Attention:
    """No text crosses a multiple of `widths[choice]`, so one program serves all."""

    def attend(width: int, projected: jax.Array) -> jax.Array:
        text = packed.text.reshape(-1, 1, width)
        bias = jnp.where(text[..., None] == text[..., None, :], 0, _MASKED)
        bias = bias.astype(projected.dtype)
        if "distances" in weights:
            bias += weights["distances"].T[:, _distance_buckets(width)]
        return attention_in_rows(shape.heads, width, bias)(projected)

    branches = [functools.partial(attend, width) for width in widths]
    return functools.partial(jax.lax.switch, choice, branches)


def embed_patches(weights: Weights, squares: Array) -> jax.Array:
    """From images `[n, side, side, 3]` to the first layer's `[n, 1 + patches, d]`."""
    size = math.isqrt(len(weights["patches"]["weight"]) // 3)
    count, across = len(squares), squares.shape[1] // size
    x = jnp.asarray(
        squares[:, : across * size, : across * size], weights["first"].dtype
    )
    x = (x - weights["pixels"]["mean"]) / weights["pixels"]["std"]
    x = x.reshape(count, across, size, across, size, 3).transpose(0, 1, 3, 5, 2, 4)
    x = linear(weights["patches"], x.reshape(count, across**2, -1))
    trained = math.isqrt(len(weights["positions"]))
    resize = _bicubic(trained, across).astype(x.dtype)
    grid = weights["positions"].reshape(trained, trained, -1)
    x += jnp.einsum("ia,jb,abd->ijd", resize, resize, grid).reshape(across**2, -1)
    return jnp.hstack([jnp.tile(weights["first"], (count, 1, 1)), x])


def run_on_images(shape: Architecture, layers: Weights, x: jax.Array) -> jax.Array:
    """`run_layers` on `[n, tokens, d]`, for its last output."""
    attend = attention_in_rows(shape.heads, x.shape[1])
    return run_layers(shape, layers, x.reshape(-1, x.shape[2]), attend)[0].reshape(
        x.shape
    )


def _bicubic(size: int, new_size: int) -> np.ndarray:
    """PyTorch's resampling, `[new_size, size]`. JAX's has another kernel."""
    centers = (np.arange(new_size)[:, None] + 0.5) * size / new_size - 0.5
    taps = np.floor(centers).astype(int) + np.arange(-1, 3)
    gap, a = abs(taps - centers), -0.75
    near, far = ((a + 2) * gap - (a + 3)) * gap**2 + 1, a * (gap - 1) * (gap - 2) ** 2
    is_tapped = taps.clip(0, size - 1)[..., None] == np.arange(size)
    return (np.where(gap <= 1, near, far)[..., None] * is_tapped).sum(1)


def _distance_buckets(width: int) -> jax.Array:
    """MPNet's: 8 exact distances and 8 that grow up to 128, in each direction."""
    size = np.arange(width)
    far = 8 + (np.log2(np.maximum(size, 8) / 8) * 2).astype(int)
    bucket = jnp.asarray(np.where(size < 8, size, np.minimum(far, 15)))
    ahead = jnp.arange(width) - jnp.arange(width)[:, None]
    return bucket[abs(ahead)] + 16 * (ahead > 0)
