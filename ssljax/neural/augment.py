"""A few plain augmentations. Each maps a key and one row to a row of the same form.

Their strengths are real-valued settings, so `grid` varies them as `"augment.std"`.
"""

import abc
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp

from ssljax._base import settings
from ssljax._base.pytree import pytree, static
from ssljax._base.settings import Real, Settings
from ssljax._base.types import PyTree
from ssljax._linalg import arrays
from ssljax._linalg.chunks import gather

Augment: TypeAlias = Callable[[jax.Array, PyTree], PyTree]
"""An `Augmentation`, or a plain function of a key and one row."""


class Augmentation(Settings, abc.ABC):
    """A random change to a row that should not change its class."""

    @abc.abstractmethod
    def __call__(self, key: jax.Array, row: PyTree) -> PyTree:
        """The changed row. For a batch, use `jax.vmap`."""


@pytree
class _Function(Augmentation):
    function: Augment = static()

    def __call__(self, key: jax.Array, row: PyTree) -> PyTree:
        return self.function(key, row)

    def __repr__(self) -> str:
        return repr(self.function)


def _as_augmentation(name: str, value: object) -> Augmentation:
    if not callable(value) or isinstance(value, type):
        raise TypeError(
            f"{name} must be a function of a key and one row, such as "
            f"ssljax.neural.Noise(0.1); got {value!r}."
        )
    return value if isinstance(value, Augmentation) else _Function(value)


def augmentation(default: object = dataclasses.MISSING) -> Any:
    """Declare a setting that holds an `Augmentation`, or a plain function as one."""
    return settings.setting(default, _as_augmentation)


def augmented(augment: Augment | None, key: jax.Array, rows: PyTree) -> PyTree:
    """Each row of a batch, changed under its own key."""
    if augment is None:
        return rows
    keys = jax.random.split(key, len(jax.tree.leaves(rows)[0]))
    changed = jax.vmap(augment)(keys, rows)
    before, after = (
        jax.tree.map(lambda a: f"{a.dtype}{list(a.shape[1:])}", batch)
        for batch in (rows, changed)
    )
    if before != after:
        raise ValueError(
            f"An augmentation must keep a row's shapes and types, but {augment!r} "
            f"makes {after} of {before}. The network has to take both."
        )
    return changed


def first_share_of(rows: PyTree, others: PyTree, share: Real) -> PyTree:
    """The first `share` of a batch from `rows`, and the rest from `others`."""
    count = len(jax.tree.leaves(rows)[0])
    is_first = jnp.arange(count) < share * count
    return jax.tree.map(functools.partial(jax.vmap(jnp.where), is_first), rows, others)


@pytree
class Chain(Augmentation):
    """Several augmentations in turn.

    Attributes:
        steps: A list of them. Plain functions of a key and a row will do.

    Examples:
        >>> both = Chain([lambda key, row: row + 1, Noise(0.0)])
        >>> both(jax.random.key(0), jnp.zeros(2)).tolist()
        [1.0, 1.0]
    """

    steps: Sequence[Augment]

    def __post_init__(self) -> None:
        if not isinstance(self.steps, list | tuple):
            raise TypeError(
                f"steps must be a list of augmentations, got {self.steps!r}."
            )
        steps = tuple(_as_augmentation("Each step", step) for step in self.steps)
        object.__setattr__(self, "steps", steps)

    def __call__(self, key: jax.Array, row: PyTree) -> PyTree:
        for number, step in enumerate(self.steps):
            row = step(jax.random.fold_in(key, number), row)
        return row


@pytree
class Noise(Augmentation):
    """Add Gaussian noise to the real-valued arrays of a row.

    Attributes:
        std: Its standard deviation, in the units of the row.
    """

    std: Real = settings.real(0.1, at_least=0)

    def __call__(self, key: jax.Array, row: PyTree) -> PyTree:
        reals, rebuild = arrays.real_part(row, "The row")
        return rebuild(
            (real + self.std * jax.random.normal(own, real.shape)).astype(real.dtype)
            for own, real in zip(jax.random.split(key, len(reals)), reals, strict=True)
        )


@pytree
class Mask(Augmentation):
    """Replace entries at random: pixels, columns or tokens. The rest are not rescaled.

    Attributes:
        rate: The chance that an entry is replaced.
        value: What replaces it, such as the number of an unknown token.

    Examples:
        >>> Mask(1.0, value=7)(jax.random.key(0), jnp.array([3, 4])).tolist()
        [7, 7]
    """

    rate: Real = settings.real(0.1, at_least=0, at_most=1)
    _: dataclasses.KW_ONLY
    value: Real = settings.real(0.0)

    def __call__(self, key: jax.Array, row: PyTree) -> PyTree:
        row = _one_array(self, row)
        is_masked = jax.random.bernoulli(key, self.rate, row.shape)
        return jnp.where(is_masked, jnp.asarray(self.value).astype(row.dtype), row)


@pytree
class DropTokens(Augmentation):
    """Leave tokens out of a text, for `Gradient.from_pretrained`. The rest close up.

    Attributes:
        rate: The chance that a token is left out. A text never loses them all.
    """

    rate: Real = settings.real(0.07, at_least=0, at_most=1)

    def __call__(self, key: jax.Array, row: PyTree) -> PyTree:
        kept = Mask(self.rate)(key, row)
        return jnp.where(kept.any(), kept, row)


@pytree
class _OnImages(Augmentation):
    _: dataclasses.KW_ONLY
    channels_first: bool = settings.flag(False)

    def __call__(self, key: jax.Array, row: PyTree) -> PyTree:
        row = _one_array(self, row)
        if row.ndim not in (2, 3):
            raise ValueError(
                f"{type(self).__name__} takes an image, [height, width] with or "
                f"without channels, but a row has shape {row.shape}. Keep the images' "
                "shape with Data.from_arrays."
            )
        if row.ndim == 2:
            return self._change(key, row[..., None])[..., 0]
        axis = 0 if self.channels_first else -1
        image = jnp.moveaxis(row, axis, -1)
        if row.shape[-1 - axis] <= 4 < row.shape[axis]:
            raise ValueError(
                f"A row of shape {row.shape} looks like an image with its channels on "
                f"the other side. Pass channels_first={not self.channels_first}."
            )
        return jnp.moveaxis(self._change(key, image), -1, axis)

    @abc.abstractmethod
    def _change(self, key: jax.Array, image: jax.Array) -> jax.Array:
        """For an image `[height, width, channels]`."""


@pytree
class Flip(_OnImages):
    """Mirror half of the images, left to right.

    Attributes:
        channels_first: Whether an image is `[channels, height, width]`, as in Equinox.
    """

    def _change(self, key: jax.Array, image: jax.Array) -> jax.Array:
        return jnp.where(jax.random.bernoulli(key), image[:, ::-1], image)


@pytree
class Shift(_OnImages):
    """Move an image by whole pixels. Zeros come in at the edges.

    Attributes:
        pixels: The farthest move along each axis.
        channels_first: As in `Flip`.
    """

    pixels: Real = settings.real(2.0, at_least=0)

    def _change(self, key: jax.Array, image: jax.Array) -> jax.Array:
        most = jnp.asarray(self.pixels).astype(jnp.int32)
        down, across = jax.random.randint(key, (2,), -most, most + 1, jnp.int32)
        rows, columns = jnp.indices(image.shape[:2], sparse=True)
        return _pixels(image, rows + down, columns + across)


@pytree
class Cutout(_OnImages):
    """Set a rectangle of an image to 0. Its center lies anywhere in the image.

    Attributes:
        size: Its sides, as a part of the image's.
        channels_first: As in `Flip`.

    References:
        DeVries and Taylor (2017), Improved regularization of convolutional neural
        networks with cutout.
    """

    size: Real = settings.real(0.4, at_least=0, at_most=1)

    def _change(self, key: jax.Array, image: jax.Array) -> jax.Array:
        rows, columns = (
            abs((jnp.arange(length) + 0.5) / length - center) < self.size / 2
            for length, center in zip(
                image.shape[:2], jax.random.uniform(key, (2,)), strict=True
            )
        )
        return jnp.where(
            (rows[:, None] & columns)[..., None], jnp.zeros_like(image), image
        )


@pytree
class Warp(_OnImages):
    """A random affine map about an image's center, with bilinear interpolation.

    Each part is uniform up to its limit, either way. Zeros come in at the edges.

    Attributes:
        rotation: In degrees.
        scale: The logarithm of the stretch, drawn for each axis.
        shear: The sideways move per row.
        shift: As a part of the image's side.
        channels_first: As in `Flip`.

    Examples:
        >>> still = Warp(rotation=0, scale=0, shear=0, shift=0)
        >>> still(jax.random.key(0), jnp.eye(2)).tolist()
        [[1.0, 0.0], [0.0, 1.0]]
    """

    _: dataclasses.KW_ONLY
    rotation: Real = settings.real(20.0, at_least=0)
    scale: Real = settings.real(0.2, at_least=0)
    shear: Real = settings.real(0.3, at_least=0)
    shift: Real = settings.real(0.1, at_least=0)

    def _change(self, key: jax.Array, image: jax.Array) -> jax.Array:
        height, width, _ = image.shape
        draws = jax.random.uniform(key, (6,), minval=-1, maxval=1)
        angle, stretch = (
            jnp.radians(self.rotation * draws[0]),
            jnp.exp(self.scale * draws[1:3]),
        )
        # Else XLA would work these out again at every pixel.
        cos, sin, stretch, draws = jax.lax.optimization_barrier(
            (jnp.cos(angle), jnp.sin(angle), stretch, draws)
        )
        y = stretch[0] * (jnp.arange(height)[:, None] - (height - 1) / 2)
        x = (
            stretch[1] * (jnp.arange(width) - (width - 1) / 2)
            + self.shear * draws[3] * y
        )
        rows = cos * y - sin * x + (height - 1) / 2 + self.shift * height * draws[4]
        columns = sin * y + cos * x + (width - 1) / 2 + self.shift * width * draws[5]

        top, left = jnp.floor(rows), jnp.floor(columns)
        down, across = (rows - top)[..., None], (columns - left)[..., None]
        top, left = top.astype(jnp.int32), left.astype(jnp.int32)
        upper, lower = (
            (1 - across) * _pixels(image, row, left)
            + across * _pixels(image, row, left + 1)
            for row in (top, top + 1)
        )
        warped = (1 - down) * upper + down * lower
        return (warped if arrays.is_real(image) else warped.round()).astype(image.dtype)


def _pixels(image: jax.Array, rows: jax.Array, columns: jax.Array) -> jax.Array:
    """The pixels at whole positions, and 0 outside the image."""
    height, width, channels = image.shape
    is_inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    places = jnp.where(is_inside, rows * width + columns, 0)
    found = gather(image.reshape(-1, channels), places)
    return jnp.where(is_inside[..., None], found, jnp.zeros_like(found))


def _one_array(augment: Augmentation, row: PyTree) -> jax.Array:
    if not hasattr(row, "shape"):
        raise TypeError(
            f"{type(augment).__name__} takes one array, but a row is a "
            f"{type(row).__name__}. Apply it to the right part in a function of your "
            "own."
        )
    return jnp.asarray(row)
